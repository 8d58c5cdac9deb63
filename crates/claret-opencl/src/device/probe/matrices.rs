//! Probes of matrix instructions, which check each unit's record against the hardware.

use claret_kernel::DType::{F32, I32};
use claret_kernel::ir::{LOAD_MATRIX_LANES, Orientation, Stmt, WarpGroupMma, WarpGroupStep};
use claret_kernel::{Buffer, DType, Fragment, Kernel, MatrixUnit, Narrow, Position, Value};

use super::kernels::{probe, probe_with};

/// The sub-groups that multiply side by side. No specification says which work-items share one.
pub(super) const TEAMS: u32 = 2;

/// Four matrices whose words are numbered in order.
pub(super) fn load_matrix() -> Kernel {
    probe("probe_load_matrix", |input, item| {
        let k = item.builder();
        let tile = k.local(F32, 4 * LOAD_MATRIX_LANES);
        tile.at(item * 4).store(input.at(item * 4).lanes(4).load());
        k.barrier();
        let words = (0..).zip(tile.at(item * 4).load_matrix(Orientation::Plain));
        words.fold(k.constant(true), |right, (matrix, word)| {
            right & word.bitcast(F32).eq((item + matrix * 32).cast(F32))
        })
    })
}

/// Where each of a work-item's elements of `fragment` is.
fn positions<'k>(fragment: &Fragment, lane: Value<'k>) -> Vec<Position<Value<'k>>> {
    (0..fragment.elements()).map(|element| lane.position_in(fragment, element)).collect()
}

/// An element of `A`. It differs along each row and each column, and every type holds it exactly.
/// As an integer it may have the top bit of its byte set.
fn left<'k>(unit: MatrixUnit, row: Value<'k>, k: Value<'k>) -> Value<'k> {
    (row * 3 + k) % 13 + if unit.sum_type.is_int() { 120 } else { 0 }
}

/// An element of `B`. As an integer it has either sign.
fn right<'k>(unit: MatrixUnit, row: Value<'k>, k: Value<'k>) -> Value<'k> {
    (row + k * k) % 11 - if unit.sum_type.is_int() { 4 } else { 0 }
}

/// A small whole `number` as `unit` takes it in a `dtype`, by way of the input so that no compiler
/// knows it.
fn element<'k>(input: Buffer<'k>, number: Value<'k>, unit: MatrixUnit, dtype: DType) -> Value<'k> {
    /// The bits of an `f32`'s fraction, and the bias of its exponent.
    const FRACTION: u32 = 23;
    const BIAS: i32 = 127;

    let float = input.at(number & 15).load() + (number & !15).cast(F32);
    let Some(layout) = unit.encoding.and_then(Narrow::minifloat) else { return float.cast(dtype) };
    let upper_bits = float.bitcast(I32) >> i64::from(FRACTION - layout.fraction);
    (upper_bits - i64::from((BIAS - layout.bias) << layout.fraction)).max(0).cast(dtype)
}

/// Whether `sum` is 1 more than the product of two rows over `depth`.
fn is_product<'k>(
    unit: MatrixUnit,
    sum: Value<'k>,
    at: &Position<Value<'k>>,
    depth: std::ops::Range<u32>,
) -> Value<'k> {
    let k = sum.builder();
    let expected = k.variable(k.int(1));
    k.for_range(i64::from(depth.start), k.int(depth.end as i32), 1, |step| {
        expected.set(expected.get() + left(unit, at.row, step) * right(unit, at.column, step));
    });
    sum.eq(expected.get().cast(sum.dtype()))
}

pub(super) fn matrix_product(unit: MatrixUnit) -> Kernel {
    probe_with(TEAMS * unit.lanes(), "probe_matrix_product", |input, item| {
        let k = item.builder();
        let lane = item % i64::from(unit.lanes());
        let first_row = item / i64::from(unit.lanes()) * i64::from(unit.rows());
        let own_rows = |at: Position<_>| Position { row: first_row + at.row, ..at };
        let a = positions(&unit.a, lane).into_iter().map(own_rows);
        let a: Vec<_> =
            a.map(|at| element(input, left(unit, at.row, at.column), unit, unit.a_type)).collect();
        let b = positions(&unit.b, lane).into_iter();
        let b: Vec<_> =
            b.map(|at| element(input, right(unit, at.row, at.column), unit, unit.b_type)).collect();
        let ones = vec![k.int(1).cast(unit.sum_type); unit.c.elements() as usize];

        let sums = k.mma(unit, &k.registers(&a), &k.registers(&b), &ones);
        let checks = sums.into_iter().zip(positions(&unit.c, lane));
        checks.fold(k.constant(true), |right, (sum, at)| {
            right & is_product(unit, sum, &own_rows(at), 0..unit.depth())
        })
    })
}

/// The second step of a row of `B`, for two of the unit's sums side by side.
pub(super) fn warp_group_product(unit: MatrixUnit) -> Kernel {
    probe_with(WarpGroupMma::LANES, "probe_warp_group_product", |input, item| {
        let k = item.builder();
        let depth = i64::from(unit.depth());
        let row_length = i64::from(WarpGroupMma::row_length(unit));
        let piece_length = row_length / 8;
        let tile = k.local(unit.b_type, 16 * row_length as u32);
        let row = item / 8;
        let piece = item % 8;
        for within in 0..piece_length {
            let value =
                element(input, right(unit, row, piece * piece_length + within), unit, unit.b_type);
            tile.at(row * row_length + (piece ^ (row % 8)) * piece_length + within).store(value);
        }
        k.barrier();

        let lane = item % i64::from(unit.lanes());
        let first_row = item / i64::from(unit.lanes()) * i64::from(unit.rows());
        let a = positions(&unit.a, lane).into_iter();
        let a = a.map(|at| {
            element(input, left(unit, first_row + at.row, at.column + depth), unit, unit.a_type)
        });
        let a = k.registers(&a.collect::<Vec<_>>()).iter().map(Value::id).collect();
        let places = positions(&unit.c.side_by_side(2), lane);
        let sums: Vec<_> =
            places.iter().map(|_| k.variable(k.int(1).cast(unit.sum_type))).collect();
        let mma = WarpGroupMma {
            unit,
            sums: sums.iter().map(|sum| sum.id()).collect(),
            steps: vec![WarpGroupStep { a, b: tile.at(k.zero(I32) + depth).address() }],
            accumulate: true,
        };
        k.push(Stmt::WarpGroupMma(mma.into()));
        k.push(Stmt::WarpGroupMmaWait(0));

        sums.into_iter().zip(places).fold(k.constant(true), |right, (sum, at)| {
            let at = Position { row: first_row + at.row, ..at };
            right & is_product(unit, sum.get(), &at, unit.depth()..2 * unit.depth())
        })
    })
}
