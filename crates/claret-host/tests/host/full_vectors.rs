//! The code generator for AVX2's and AVX-512's vectors, with each that this processor has.

use std::cell::Cell;
use std::num::NonZeroUsize;

use claret_host::{Host, Microkernel};
use claret_kernel::DType::{Bool, F16, F32, I8, I16, I32, I64, U8, U16, U32, U64};
use claret_kernel::ir::{Address, BufferDecl, BufferId, Op, Space, Stmt, ValueId};
use claret_kernel::{BinaryOp, Builder, Kernel, Scalar, Target};
use claret_testing::conformance as suite;
use half::f16;
use itertools::iproduct;

use crate::{bytes, run_on, values};

/// A device for each instruction set with more than four lanes, and those lanes.
fn hosts() -> Vec<(Host, u32)> {
    let host = |it| Host::with_microkernel(NonZeroUsize::new(1), it).unwrap();
    let with_lanes = |host: Host| host.target().panel.map(|panel| (host, panel.lanes));
    let all = Microkernel::available().into_iter().map(host).filter_map(with_lanes);
    let mut all: Vec<_> = all.filter(|&(_, lanes)| lanes > 4).collect();
    all.dedup_by_key(|(_, lanes)| *lanes);
    all
}

/// `kernel` with a wide store added, so that even a scalar one goes to this generator.
fn widened(kernel: &Kernel) -> Kernel {
    let mut kernel = kernel.clone();
    let [index, value] = [0, 1].map(|next| ValueId(kernel.values.len() as u32 + next));
    let to = Address { buffer: BufferId(kernel.buffers.len() as u32), index, aligned: false };
    kernel.buffers.push(BufferDecl { dtype: I32, space: Space::Private { len: 16 } });
    kernel.values.extend([I32.into(), I32.vector(16)]);
    kernel.body.extend([index, value].map(|it| Stmt::Let(it, Op::Const(Scalar::zero(I32)))));
    kernel.body.push(Stmt::Store { to, value });
    kernel
}

/// Runs `checks`, of whose kernels at least the share `covered` must get full vectors.
fn check(covered: f64, checks: impl Fn(suite::Run<'_>, &Target)) {
    for (host, lanes) in hosts() {
        let full = Cell::new(0.0);
        let all = Cell::new(0.0);
        let run = |kernel: &Kernel, grid, data: &mut [Vec<u8>], params: &[Scalar]| {
            let kernel = widened(kernel);
            let program = &host.build(&[&kernel]).unwrap()[0];
            full.set(full.get() + f64::from(program.register_lanes() == Some(lanes)));
            all.set(all.get() + 1.0);
            run_on(&host, &kernel, grid, data, params);
        };
        checks(&run, host.target());
        assert!(full.get() >= covered * all.get(), "{lanes} lanes: {full:?} of {all:?}");
    }
}

#[test]
fn operations_on_vectors() {
    check(0.6, |run, target| {
        for ty in [F32, I32, U32].into_iter().flat_map(|it| [4, 8, 16].map(|n| it.vector(n))) {
            suite::check_each_operation(run, target, ty);
        }
    });
}

#[test]
fn operations_on_narrow_lanes() {
    check(0.8, |run, target| {
        for ty in [Bool, I8, U8, I16, U16, F16].map(|it| it.vector(16)) {
            suite::check_each_operation(run, target, ty);
        }
        for dtype in [U8, I16] {
            suite::check_each_operation(run, target, dtype.vector(4));
        }
    });
}

#[test]
fn operations_on_scalars() {
    check(0.8, |run, target| {
        for dtype in [Bool, I8, U16, F16, F32, I32, U32, I64, U64] {
            suite::check_each_operation(run, target, dtype.into());
        }
    });
}

#[test]
fn hot_math() {
    check(1.0, |run, target| suite::check_hot_math(run, target, 65_537));
}

#[test]
fn control_flow() {
    check(1.0, suite::check_grid);
    check(1.0, suite::check_control_flow);
}

/// Quantising is mostly this cast. The other checks cover its values.
#[test]
fn casts_to_integers_keep_full_vectors() {
    let k = Builder::new("test", [1, 1, 1]);
    let x = k.input(F32).at(k.int(0));
    let y = k.output(U8);
    y.at(k.int(0)).store(x.lanes(16).load().cast(U8));
    y.at(k.int(16)).store(x.load().cast(U8));
    let kernel = k.finish();
    check(1.0, |run, _| {
        let mut data = [bytes(&[3e9, -1.0, f32::NAN, 7.9].repeat(4)), vec![0; 17]];
        run(&kernel, [1; 3], &mut data, &[]);
        assert_eq!(data[1], [255, 0, 0, 7].repeat(5)[..17]);
    });
}

/// Cranelift's optimiser can prove many of these constant, but cannot build so wide a constant.
#[test]
fn vectors_that_are_constant_in_disguise() {
    use BinaryOp::*;
    let inner = [Add, Sub, Mul, And, Or, Xor, Min, Max];
    let outer = [Sub, And, Xor, Eq, Lt, Le];
    let forms = |op| [(op, 0), (op, 1), (op, 2), (op, 3)];
    let cases = || inner.into_iter().flat_map(forms).flat_map(|it| outer.map(|op| (it, op)));
    /// `x op y` beside its mirror image, an operand, its complement or zero.
    fn apply<T: Copy>(
        ((op, form), last): ((BinaryOp, usize), BinaryOp),
        [x, y, zero, ones]: [T; 4],
        binary: impl Fn(T, BinaryOp, T) -> T,
    ) -> T {
        let first = binary(x, op, y);
        binary(first, last, [binary(y, op, x), x, binary(first, Xor, ones), zero][form])
    }
    for dtype in [I32, U32] {
        let k = Builder::new("test", [1, 1, 1]);
        let input = k.input(dtype);
        let output = k.output(dtype);
        let [x, y] = [0, 16].map(|at| input.at(k.int(at)).lanes(16).load());
        let operands = [x, y, k.zero(x.ty()), !k.zero(x.ty())];
        for (at, case) in (0..).step_by(16).zip(cases()) {
            output
                .at(k.int(at))
                .store(apply(case, operands, |a, op, b| a.binary(op, b)).cast(dtype));
        }
        let kernel = k.finish();
        let numbers = Vec::from_iter((0..32).map(|at| at * at % 7 - 3));
        let lane = |case, at: usize| {
            let operands =
                [numbers[at], numbers[at + 16], 0, -1].map(|it: i32| Scalar::int(dtype, it.into()));
            apply(case, operands, Scalar::binary).to_i64() as i32
        };
        let expected = Vec::from_iter(cases().flat_map(|it| (0..16).map(move |at| lane(it, at))));
        check(1.0, |run, _| {
            let mut data = [bytes(&numbers), vec![0; 4 * expected.len()]];
            run(&kernel, [1; 3], &mut data, &[]);
            assert_eq!(values::<i32>(&data[1]), expected);
        });
    }
}

/// More live vectors than fit in registers or in a page of stack, each made by a permutation.
#[test]
fn spilled_and_permuted_vectors() {
    const COUNT: i32 = 100;
    let k = Builder::new("test", [1, 1, 1]);
    let data = k.output(I32);
    let turned = |row: i32| {
        let vector = data.at(k.int(16 * row)).lanes(16).load();
        k.pack(&Vec::from_iter((0..16).map(|lane| vector.lane((lane + row as u32) % 16))))
    };
    let sums = Vec::from_iter((0..COUNT).map(|row| k.variable(turned(row))));
    k.for_range(0, k.group_count(0) + 2, 1, |i| {
        for sum in &sums {
            sum.set(sum.get() + i);
        }
    });
    for (row, sum) in (0..).zip(&sums) {
        data.at(k.int(16 * row)).store(sum.get());
    }
    let kernel = k.finish();
    check(1.0, |run, _| {
        let mut data = [bytes(&Vec::from_iter(0..16 * COUNT))];
        run(&kernel, [1; 3], &mut data, &[]);
        let expected = (0..16 * COUNT).map(|at| at / 16 * 16 + (at + at / 16) % 16 + 3);
        assert_eq!(values::<i32>(&data[0]), Vec::from_iter(expected));
    });
}

/// Every half is widened, multiplied so that some fall on a tie or overflow, and rounded again.
#[test]
fn halves_are_converted_in_whole_vectors() {
    const FACTORS: [f32; 4] = [1.0, 1.0 + 1.0 / 4096.0, 1.0 + 1.0 / 2048.0, 1.5];
    let halves: Vec<u16> = (0..=u16::MAX).collect();
    let hosts = hosts();
    for ((host, _), lanes, factor) in iproduct!(&hosts, [4, 8, 16], FACTORS) {
        let k = Builder::new("test", [1, 1, 1]);
        let at = k.group_id(0) * k.int(lanes as i32);
        let floats = k.input(F16).at(at).lanes(lanes).load().cast(F32) * f64::from(factor);
        k.output(F16).at(at).store(floats.cast(F16));
        let mut data = [bytes(&halves), bytes(&halves)];
        let groups = [halves.len() as u32 / lanes, 1, 1];
        run_on(host, &widened(&k.finish()), groups, &mut data, &[]);
        for (&bits, got) in halves.iter().zip(values::<u16>(&data[1])) {
            let expected = f16::from_f32(f16::from_bits(bits).to_f32() * factor);
            let is_nan_too = expected.is_nan() && f16::from_bits(got).is_nan();
            assert!(got == expected.to_bits() || is_nan_too, "{bits:#x} times {factor}: {got:#x}");
        }
    }
}
