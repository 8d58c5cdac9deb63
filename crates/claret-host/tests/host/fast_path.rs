//! Work-groups of one: the microkernels, and the liberties taken with addresses and loads.

use std::num::NonZeroUsize;

use claret_host::{Host, Microkernel};
use claret_kernel::DType::{Bool, I32};
use claret_kernel::ir::{IndexOp, Matrix, Panel, PanelColumns, Space, Stmt};
use claret_kernel::{Builder, DType, Kernel};

use crate::{bytes, ints, output, run_on, values};

const STRIDES: [usize; 3] = [301, 70, 67];
/// The rows of each matrix.
const ROWS: usize = 304;

fn panel([a, b, c]: [DType; 3], columns: u32) -> Kernel {
    let k = Builder::new("panel", [1, 1, 1]);
    let matrices = [k.input(a), k.input(b), k.output(c)];
    let [rows, depth, accumulate] = [(); 3].map(|()| k.param(I32));
    let [a, b, c] = [0, 1, 2].map(|i| Matrix {
        start: matrices[i].at(k.int(1)).address(),
        stride: k.int(STRIDES[i] as i32).id(),
    });
    let rows = rows.id();
    let depth = depth.id();
    let accumulate = accumulate.cast(Bool).id();
    let columns = PanelColumns::Values(columns);
    k.push(Stmt::Panel(Box::new(Panel { a, b, c, rows, depth, columns, accumulate })));
    k.finish()
}

/// Checks each microkernel that has these `types`, at every shape. `sum` gives an element of the
/// result from what it is added to, the positions of its row and its column, and the depth.
fn check_panels<C: bytemuck::Pod + PartialEq>(
    types: [DType; 3],
    operands: [Vec<u8>; 2],
    c: &[C],
    sum: impl Fn(C, [usize; 2], usize) -> C,
) {
    for microkernel in Microkernel::available() {
        let host = Host::with_microkernel(NonZeroUsize::new(1), microkernel).unwrap();
        let lacks_bytes = types == Panel::BYTES && !host.target().byte_panels;
        let lacks_halves = types == Panel::HALVES && !host.target().half_panels;
        let lacks_pairs = types == Panel::PAIRS && !host.target().pair_panels;
        if lacks_bytes || lacks_halves || lacks_pairs {
            eprintln!("skipped: {} does not multiply {types:?}", microkernel.name());
            continue;
        }
        let shape = host.target().panel.unwrap();
        let wider = host.target().byte_panel_columns.filter(|_| types == Panel::BYTES);
        for columns in (shape.lanes..=wider.unwrap_or(shape.columns)).step_by(shape.lanes as usize)
        {
            let kernel = panel(types, columns);
            let _shared = host.build(&[&kernel]).unwrap();
            let sizes = (0..20).flat_map(|r| [(r, 0, 0), (r, 1, 1), (r, 36 + r % 4, r % 3 % 2)]);
            for (rows, depth, add) in sizes.chain([(27, 299, 0), (13, 258, 1)]) {
                let mut expected = c.to_vec();
                for (i, j) in (0..rows).flat_map(|i| (0..columns as usize).map(move |j| (i, j))) {
                    let element = &mut expected[1 + i * STRIDES[2] + j];
                    let start = if add == 1 { *element } else { C::zeroed() };
                    *element = sum(start, [1 + i * STRIDES[0], 1 + j], depth);
                }
                let mut data = [operands[0].clone(), operands[1].clone(), bytes(c)];
                let params = ints(&[rows, depth, add].map(|n| n as i32));
                run_on(&host, &kernel, [1; 3], &mut data, &params);
                let name = microkernel.name();
                assert!(values::<C>(&data[2]) == expected, "{name}: {rows}×{columns}×{depth}");
            }
        }
    }
}

#[test]
fn every_microkernel_multiplies_floats() {
    let [a, b, c] = STRIDES.map(|stride| {
        (0..ROWS * stride).map(|i| (i * stride % 13) as f32 - 6.0).collect::<Vec<_>>()
    });
    let halves = Vec::from_iter(b.iter().map(|&x| half::f16::from_f32(x).to_bits()));
    for (types, right) in [(Panel::FLOATS, bytes(&b)), (Panel::HALVES, bytes(&halves))] {
        check_panels(types, [bytes(&a), right], &c, |start, [row, column], depth| {
            (0..depth).fold(start, |sum, k| sum + a[row + k] * b[column + k * STRIDES[1]])
        });
    }
}

#[test]
fn some_microkernels_multiply_pairs() {
    let [a, b, c] = STRIDES.map(|stride| {
        (0..ROWS * stride).map(|i| (i * stride % 13) as f32 - 6.0).collect::<Vec<_>>()
    });
    let narrow = |floats: &[f32]| Vec::from_iter(floats.iter().map(|x| (x.to_bits() >> 16) as u16));
    let operands = [bytes(&narrow(&a)), bytes(&narrow(&b))];
    check_panels(Panel::PAIRS, operands, &c, |start, [row, column], depth| {
        let right = |k: usize| b[2 * (column + k / 2 * STRIDES[1]) + k % 2];
        (0..depth).fold(start, |sum, k| sum + a[row + k] * right(k))
    });
}

#[test]
fn a_copy_of_halves_takes_what_was_there_at_the_load() {
    let k = Builder::new("test", [1, 1, 1]);
    let out = k.output(DType::U16);
    let at = |vector: i64| out.at(k.param(I32) + 16 * vector).lanes(16);
    at(2).store(at(0).load());
    let before = at(1).load();
    at(1).store(before + before);
    at(0).store(before);
    let numbers = Vec::from_iter(0..48_u16);
    let expected = Vec::from_iter((16..32).chain((16..32).map(|it| 2 * it)).chain(0..16));
    assert_eq!(output(&k.finish(), 1, &[&numbers], &[0; 5]), expected);
}

/// Most operands are extremes, whose pairs overflow 16 bits, and the sums start where they wrap.
#[test]
fn every_microkernel_multiplies_bytes_exactly() {
    let pick = |i: usize, extremes: [u8; 2]| match i / 6 % 3 {
        2 => (i * 37) as u8,
        other => extremes[other],
    };
    let a = Vec::from_iter((0..ROWS * STRIDES[0]).map(|i| pick(i, [255, 254])));
    let b = Vec::from_iter((0..ROWS * STRIDES[1] * 4).map(|i| pick(i, [127, 128])));
    check_bytes(&a, &b);
}

/// With the least weights, terms of 128 just fit the instruction that saturates, and one of 129 does not.
#[test]
fn one_large_pair_of_bytes_among_small_ones_stays_exact() {
    let is_large = |i: usize| i % (7 * STRIDES[0] + 5) == 36;
    let a = Vec::from_iter((0..ROWS * STRIDES[0]).map(|i| 128 + u8::from(is_large(i) && i > 36)));
    check_bytes(&a, &vec![128; ROWS * STRIDES[1] * 4]);
}

fn check_bytes(a: &[u8], b: &[u8]) {
    let c = [i32::MAX, i32::MIN, 7].repeat(20 * STRIDES[2]);
    check_panels(Panel::BYTES, [a.to_vec(), b.to_vec()], &c, |start, [row, column], depth| {
        let right = |k: usize| b[4 * (column + k / 4 * STRIDES[1]) + k % 4] as i8;
        (0..depth)
            .map(|k| i32::from(a[row + k]) * i32::from(right(k)))
            .fold(start, i32::wrapping_add)
    });
}

#[test]
fn a_load_stays_ahead_of_a_store_to_the_same_bytes() {
    let k = Builder::new("test", [1, 1, 1]);
    let out = k.output(I32);
    let local = k.local(I32, 16);
    let alias = k.buffer(I32, Space::Alias { of: local.id() });
    let [first, second] = [k.param(I32), k.param(I32)];
    local.at(first).store(out.at(first).lanes(16).load());
    let before = local.at(second).lanes(16).load();
    alias.at(first).store(before * 10);
    out.at(first).store(local.at(first).lanes(16).load() + before);
    assert_eq!(output(&k.finish(), 1, &[&[1; 16]], &[0, 0]), [11; 16]);
}

#[test]
fn masked_and_guarded_loads_leave_wild_addresses_alone() {
    let k = Builder::new("test", [1, 1, 1]);
    let input = k.input(I32);
    let out = k.output(I32);
    let index = k.param(I32);
    let inside = index.eq(0);
    let place = input.at(index.index(IndexOp::Mul, 4)).lanes(4);
    k.for_range(0, k.int(2), 1, |i| {
        out.at(i * 4).store(place.masked(inside).load());
        k.when(inside, || out.at(i * 4).store(place.load() * 2));
    });
    let kernel = k.finish();
    for (index, expected) in [(0, 6), (i32::MAX / 4, 0), (i32::MIN / 4, 0)] {
        assert_eq!(output(&kernel, 1, &[&[3; 4], &[1; 8]], &[index]), [expected; 8]);
    }
}

#[test]
fn index_division_never_traps() {
    let k = Builder::new("test", [1, 1, 1]);
    let out = k.output(I32);
    let a = k.param(I32);
    let b = k.param(I32);
    let pairs =
        [IndexOp::Div, IndexOp::Rem].map(|op| [b, k.int(7), k.int(0)].map(|b| a.index(op, b)));
    for (i, value) in (0..).zip(pairs.concat()) {
        out.at(k.int(i)).store(value);
    }
    let kernel = k.finish();
    for (a, b) in [(100, 9), (i32::MAX, 0), (i32::MIN, -1)] {
        let found = output(&kernel, 1, &[&[0; 6]], &[a, b]);
        assert!(a < 0 || (found[1], found[4]) == (a / 7, a % 7));
        assert!(b <= 0 || (found[0], found[3]) == (a / b, a % b));
    }
}

#[test]
fn a_loop_ends_even_if_its_last_step_would_wrap() {
    let k = Builder::new("test", [1, 1, 1]);
    let out = k.output(I32);
    let trips = k.variable(k.int(0));
    k.for_range(0, k.param(I32), 1 << 30, |_| trips.set(trips.get() + 1));
    out.at(k.int(0)).store(trips.get());
    assert_eq!(output(&k.finish(), 1, &[&[0]], &[i32::MAX]), [2]);
}
