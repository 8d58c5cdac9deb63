//! Probes of matrix instructions, which check each unit's record against the hardware.

use claret_kernel::DType::{F32, I32};
use claret_kernel::ir::{
    LOAD_MATRIX_LANES, Orientation, Pipeline, Space, Stmt, TensorAxis, TensorCopy, WarpGroupLeft,
    WarpGroupMma, WarpGroupStep,
};
use claret_kernel::{
    Buffer, Builder, DType, Fragment, Kernel, MatrixUnit, Narrow, Position, Value,
};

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
        words.fold(k.constant(true), |passed, (matrix, word)| {
            passed & word.bitcast(F32).eq((item + matrix * 32).cast(F32))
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
        let a_at =
            |at: Position<_>| element(input, left(unit, at.row, at.column), unit, unit.a_type);
        let b_at =
            |at: Position<_>| element(input, right(unit, at.row, at.column), unit, unit.b_type);
        let a: Vec<_> = positions(&unit.a, lane).into_iter().map(own_rows).map(a_at).collect();
        let b: Vec<_> = positions(&unit.b, lane).into_iter().map(b_at).collect();
        let ones = vec![k.int(1).cast(unit.sum_type); unit.c.elements() as usize];

        let sums = k.mma(unit, &k.registers(&a), &k.registers(&b), &ones);
        let checks = sums.into_iter().zip(positions(&unit.c, lane));
        checks.fold(k.constant(true), |passed, (sum, at)| {
            passed & is_product(unit, sum, &own_rows(at), 0..unit.depth())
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
        let a = WarpGroupLeft::Registers(a);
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

        sums.into_iter().zip(places).fold(k.constant(true), |passed, (sum, at)| {
            let at = Position { row: first_row + at.row, ..at };
            passed & is_product(unit, sum.get(), &at, unit.depth()..2 * unit.depth())
        })
    })
}

/// Two tiles, each of more turns than there are stages. The input's floats are multiplied as halves.
/// `A` is its first four again and again, or in one turn of each tile zeros. `B` is its four rows of 32,
/// and then zeros.
pub(super) fn pipeline() -> Kernel {
    const TILES: i32 = 2;
    const TURNS: i32 = 3;
    const STAGES: u32 = 2;
    const ROW_FLOATS: u32 = TensorCopy::ROW_BYTES / 4;
    let unit = MatrixUnit::NVIDIA_F16;
    let left_rows = WarpGroupMma::LANES / unit.lanes() * unit.rows();
    let left_floats = i64::from(left_rows * ROW_FLOATS);
    let stage_floats = (left_rows + unit.columns()) * ROW_FLOATS;

    let k = Builder::new("probe_pipeline", [WarpGroupMma::LANES, 1, 1]);
    let input = k.input(F32);
    let output = k.output(DType::Bool);
    let floats = k.local(F32, STAGES * stage_floats);
    let halves = k.buffer(unit.b_type, Space::Alias { of: floats.id() });
    let item = k.local_id(0);
    let axis = |extent: u32, stride: u32, length| {
        let [extent, stride, start] = [extent, stride, 0].map(|it| k.int(it as i32).id());
        TensorAxis { extent, stride, start, length }
    };
    let axes = vec![axis(ROW_FLOATS, 1, ROW_FLOATS), axis(4, ROW_FLOATS, unit.columns())];
    k.for_range(k.group_id(0), k.int(TILES), k.group_count(0), |tile| {
        let sums: Vec<_> = (0..unit.c.elements()).map(|_| k.variable(k.zero(F32))).collect();
        let turn = k.declare(I32);
        let stage = k.declare(I32);
        let left = || stage * i64::from(stage_floats);
        let fill = k.block(|| {
            for first in (0..left_floats).step_by(4 * WarpGroupMma::LANES as usize) {
                let to = floats.at(left() + item * 4 + first);
                input.at(k.int(0)).masked(turn.ne(tile)).copy_async(to);
            }
            let to = floats.at(left() + left_floats).address();
            k.push(Stmt::TensorCopy(TensorCopy { to, from: input.id(), axes }.into()));
        });
        let consume = k.block(|| {
            let a = WarpGroupLeft::Local(halves.at(left() * 2).address());
            let steps =
                vec![WarpGroupStep { a, b: halves.at((left() + left_floats) * 2).address() }];
            let sums = sums.iter().map(|sum| sum.id()).collect();
            k.push(Stmt::WarpGroupMma(WarpGroupMma { unit, sums, steps, accumulate: true }.into()));
            k.push(Stmt::WarpGroupMmaWait(1));
        });
        let [turns, turn, stage] = [k.int(TURNS), turn, stage].map(|value| value.id());
        let pipeline = Pipeline { turns, turn, stage, stages: STAGES, fill, consume };
        k.push(Stmt::Pipeline(pipeline.into()));

        // A small whole number's low half is zero.
        let high_half = |float: Value<'_>| {
            let bits = k.value(float.id()).cast(F32).bitcast(DType::U32) >> 16;
            bits.cast(DType::U16).bitcast(unit.b_type).cast(F32)
        };
        let row = (item % i64::from(unit.lanes())).position_in(&unit.c, 0).column;
        let first = row * i64::from(ROW_FLOATS);
        let term = |at: i32| high_half(k.int(at % 4)) * high_half(first + i64::from(at));
        let step = (0..unit.depth() as i32 / 2).map(term).fold(k.zero(F32), |sum, it| sum + it);
        let expected = row.lt(4).select(step * f64::from(TURNS - 1), 0);
        output.at(item).masked((item % 2).eq(tile)).store(sums[0].get().eq(expected));
    });
    k.finish()
}
