//! What work-items do together: shuffles, staged copies and matrix instructions.

use claret_kernel::DType::{Bool, F16, F32, F64, I32, I64, U8, U32};
use claret_kernel::ir::Orientation;
use claret_kernel::ir::Stmt;
use claret_kernel::{BinaryOp, Builder, Fragment, MatrixUnit, Position, Scalar, Target};
use itertools::{Itertools, iproduct};

use super::{Run, assert_numbers, decode, dtypes, encode, numbers, poison};

/// Checks shuffles of every type, at widths with and without an instruction.
pub fn check_shuffles(run: Run<'_>, target: &Target) {
    let widths = [1, 3, 4, 16, 32, 96];
    for dtype in dtypes(target) {
        let k = Builder::new("shuffles", [16, 3, 2]);
        let input = k.input(dtype);
        let output = k.output(dtype);
        let item = (k.local_id(2) * 3 + k.local_id(1)) * 16 + k.local_id(0);
        let value = input.at(item).load();
        for (row, width) in (0..).zip(widths) {
            output.at(item + row * 96).store(value.shuffle(item * 5 - 7, width));
        }
        let element = |i: i64| match dtype {
            Bool => (i % 3 == 0).into(),
            _ => Scalar::from_bits(dtype, i as u64 * 0x0101_0101_0101_0101),
        };
        let mut buffers = [encode((0..96).map(element)), poison(dtype, 96 * widths.len())];
        run(&k.finish(), [1; 3], &mut buffers, &[]);
        for (width, got) in widths.map(i64::from).iter().zip(decode(dtype, &buffers[1]).chunks(96))
        {
            let source = |i: i64| i / width * width + (i * 5 - 7).rem_euclid(*width);
            let expected: Vec<_> = (0..96).map(source).map(element).collect();
            assert_eq!(got, expected, "width {width}");
        }
    }
}

/// Checks reductions over sub-groups, at widths with and without an instruction.
pub fn check_reductions(run: Run<'_>, target: &Target) {
    use BinaryOp::{Add, Max, Min, Or, Xor};
    let widths = [1, 3, 4, 16, 32, 48, 96];
    let cases = [(F32, Add), (F32, Max), (F16, Min), (I32, Add), (I32, Min), (U32, Max)];
    let rarer = [(U8, Xor), (I64, Add), (F64, Max), (Bool, Or)];
    let is_present = |&(dtype, _): &_| dtypes(target).contains(&dtype);
    for (dtype, op) in cases.into_iter().chain(rarer).filter(is_present) {
        let k = Builder::new("reductions", [32, 3, 1]);
        let input = k.input(dtype);
        let output = k.output(dtype);
        let item = k.local_id(1) * 32 + k.local_id(0);
        for (row, width) in (0..).zip(widths) {
            output.at(item + row * 96).store(input.at(item).load().reduce(op, width));
        }
        let element = |i: i64| match dtype {
            Bool => (i % 37 == 0).into(),
            F32 | F64 if op == Max && i == 70 => Scalar::float(dtype, f64::NAN),
            _ => Scalar::int(dtype, i * i % 101 - 50),
        };
        let mut buffers = [encode((0..96).map(element)), poison(dtype, 96 * widths.len())];
        run(&k.finish(), [1; 3], &mut buffers, &[]);
        let rows = decode(dtype, &buffers[1]);
        for (width, got) in widths.map(i64::from).into_iter().zip(rows.chunks(96)) {
            let members = |i: i64| (0..width).map(move |lane| element(i / width * width + lane));
            let totals = (0..96).flat_map(|i| members(i).reduce(|a, b| a.binary(op, b)));
            // As text, all NaNs are equal.
            let expected = format!("{:?}", Vec::from_iter(totals));
            assert_eq!(format!("{got:?}"), expected, "{op:?} over {width}");
        }
    }
}

/// Checks two batches of copies to local memory, of which one fills in zeros.
pub fn check_async_copy(run: Run<'_>, _: &Target) {
    for dtype in [F32, F16] {
        let lanes = 128 / dtype.bits();
        let len = 32 * 128 / dtype.bits();
        let width = i64::from(lanes);
        let batch_len = i64::from(len);
        let k = Builder::new("async_copy", [32, 1, 1]);
        let input = k.input(dtype);
        let output = k.output(dtype);
        let tile = k.local(dtype, 2 * len);
        let item = k.local_id(0);
        let own = item * width;
        let neighbour = (item ^ 1) * width;
        tile.at(own + batch_len).lanes(lanes).store(9.0);
        k.barrier();
        input.at(own).copy_async(tile.at(neighbour));
        k.push(Stmt::AsyncCommit);
        input.at(own + batch_len).masked(item.lt(20)).copy_async(tile.at(neighbour + batch_len));
        k.push(Stmt::AsyncCommit);
        for (pending, offset) in [(1, 0), (0, batch_len)] {
            k.push(Stmt::AsyncWait(pending));
            k.barrier();
            output.at(neighbour + offset).store(tile.at(own + offset).lanes(lanes).load());
        }
        let copied = batch_len + 20 * width;
        let mut buffers = [numbers(dtype, 1..=copied), poison(dtype, 2 * len as usize)];
        run(&k.finish(), [1; 3], &mut buffers, &[]);
        let expected = (1..=2 * batch_len).map(|i| if i <= copied { i } else { 0 });
        assert_numbers("copies", dtype, &buffers[1], expected);
    }
}

/// Checks `LoadMatrix`, and each of the target's matrix units against its record.
pub fn check_matrices(run: Run<'_>, target: &Target) {
    if target.load_matrix {
        check_load_matrix(run, Orientation::Plain);
        check_load_matrix(run, Orientation::Transposed);
    }
    for &unit in &target.matrix_units {
        check_mma(run, unit);
    }
}

/// The tile is rewritten between two loads from one address, which must not be merged or moved.
fn check_load_matrix(run: Run<'_>, orientation: Orientation) {
    // The halves of each word are numbered in turn.
    let half = |round: i64, word: i64, place: i64| round * 1000 + word * 2 + place;
    let k = Builder::new("load_matrix", [64, 1, 1]);
    let output = k.output(U32);
    let tile = k.local(U32, 256);
    let item = k.local_id(0);
    for round in 0..2 {
        for word in 0..4 {
            let low = (item * 8 + half(round, word, 0)).cast(U32);
            tile.at(item * 4 + word).store((low + 1) << 16 | low);
        }
        k.barrier();
        output
            .at(item * 4 + round * 256)
            .store(k.pack(&tile.at((item ^ 37) * 4).load_matrix(orientation)));
        k.barrier();
    }
    let mut buffers = [poison(U32, 512)];
    run(&k.finish(), [1; 3], &mut buffers, &[]);
    let expected = (0..512).map(|i| {
        let round = i / 256;
        let item = i / 4 % 64;
        let matrix = i % 4;
        let row = |number| ((item / 32 * 32 + matrix * 8 + number) ^ 37) * 4;
        let quad = item % 32 / 4;
        let member = item % 4;
        let [low, high] = [0, 1].map(|place| match orientation {
            Orientation::Plain => half(round, row(quad) + member, place),
            Orientation::Transposed => half(round, row(member * 2 + place), quad),
        });
        high << 16 | low
    });
    assert_numbers("fragments", U32, &buffers[0], expected);
}

/// For two sub-groups, each of their elements of `fragment` in turn: its sub-group and position.
fn elements(fragment: &Fragment, lanes: u32) -> impl Iterator<Item = (u32, Position<u32>)> {
    let all = iproduct!(0..2, 0..lanes, 0..fragment.elements());
    all.map(|(group, lane, element)| (group, fragment.known_position(lane, element)))
}

fn check_mma(run: Run<'_>, unit: MatrixUnit) {
    let lanes = unit.lanes();
    let k = Builder::new("mma", [2 * lanes, 1, 1]);
    let own = |count: u32| (0..count).map(move |at| (i64::from(count), i64::from(at)));
    let load = |dtype, count| {
        let buffer = k.input(dtype);
        own(count).map(|(count, at)| buffer.at(k.local_id(0) * count + at).load()).collect_vec()
    };
    let a = load(U32, unit.a_registers());
    let b = load(U32, unit.b_registers());
    let c = load(unit.sum_type, unit.c.elements());
    let d = k.output(unit.sum_type);
    for ((count, at), sum) in own(unit.c.elements()).zip(k.mma(unit, &a, &b, &c)) {
        d.at(k.local_id(0) * count + at).store(sum);
    }

    // Small whole numbers, whose sums are exact, and which differ between the two sub-groups. As
    // integers, some of each operand have their top bits set.
    let least = if unit.sum_type.is_int() { 120 } else { 0 };
    let a = |group: u32, row: u32, k: u32| i64::from((row * 7 + k * k + group) % 13) + least;
    let b = |group: u32, row: u32, k: u32| i64::from((k * 5 + row * 3 + group) % 19) - 9;
    let c = |at: &Position<u32>| i64::from(at.row * unit.columns() + at.column);
    let mut buffers = [
        numbers(
            unit.value_type(unit.a_type),
            elements(&unit.a, lanes).map(|(group, at)| a(group, at.row, at.column)),
        ),
        numbers(
            unit.value_type(unit.b_type),
            elements(&unit.b, lanes).map(|(group, at)| b(group, at.row, at.column)),
        ),
        numbers(unit.sum_type, elements(&unit.c, lanes).map(|(_, at)| c(&at))),
        poison(unit.sum_type, elements(&unit.c, lanes).count()),
    ];
    run(&k.finish(), [1; 3], &mut buffers, &[]);
    let expected = elements(&unit.c, lanes).map(|(group, at)| {
        let products = (0..unit.depth()).map(|k| a(group, at.row, k) * b(group, at.column, k));
        products.sum::<i64>() + c(&at)
    });
    assert_numbers(unit.name, unit.sum_type, &buffers[3], expected);
}
