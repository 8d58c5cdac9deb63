//! Warp-group matrix instructions, as the sub-group ones that they are made of.

use crate::ir::{Address, Op, Stmt, WarpGroupLeft, WarpGroupMma, WarpGroupStep};
use crate::{Builder, DType, Fragment, MatrixUnit, Position, Value};

/// This work-item's registers in `layout`, from `first_row` on, of the matrix of `dtype`s at `start`.
fn fragment<'k>(
    unit: MatrixUnit,
    (layout, dtype): (&Fragment, DType),
    lane: Value<'k>,
    matrix: Address,
    first_row: Value<'k>,
) -> Vec<Value<'k>> {
    let k = lane.builder();
    let row_length = i64::from(WarpGroupMma::row_length(unit));
    let piece_length = row_length / 8;
    let start = k.value(matrix.index).cast(DType::I32);
    let element = |number: u32| {
        let Position { row, column } = lane.position_in(layout, number);
        let row = row + first_row;
        let column = column + start % row_length;
        let piece = (column / piece_length) ^ (row % 8);
        let at =
            (start / row_length + row) * row_length + piece * piece_length + column % piece_length;
        let from = Address { index: at.id(), aligned: false, ..matrix };
        k.define(dtype.carrier(), Op::Load { from, mask: None })
    };
    k.registers(&(0..layout.elements()).map(element).collect::<Vec<_>>())
}

pub(super) fn as_sub_group_mmas(k: &Builder, group_size: [u32; 3], mma: &WarpGroupMma) {
    let unit = mma.unit;
    let [width, height, _] = group_size.map(i64::from);
    let item = (k.local_id(2) * height + k.local_id(1)) * width + k.local_id(0);
    let lane = item & i64::from(unit.lanes() - 1);
    let sub_group = item % i64::from(WarpGroupMma::LANES) / i64::from(unit.lanes());
    let left = |step: &WarpGroupStep| match step.a {
        WarpGroupLeft::Registers(ref a) => a.iter().map(|&id| k.value(id)).collect(),
        WarpGroupLeft::Local(a) => {
            fragment(unit, (&unit.a, unit.a_type), lane, a, sub_group * i64::from(unit.rows()))
        }
    };
    let left: Vec<Vec<_>> = mma.steps.iter().map(left).collect();
    for (block, variables) in (0..).zip(mma.sums.chunks(unit.c.elements() as usize)) {
        let initial = |&variable| {
            if mma.accumulate {
                k.define(unit.sum_type, Op::Read(variable))
            } else {
                k.zero(unit.sum_type)
            }
        };
        let mut accumulators: Vec<_> = variables.iter().map(initial).collect();
        let first_row = k.int(block * unit.columns() as i32);
        for (step, a) in mma.steps.iter().zip(&left) {
            let b = fragment(unit, (&unit.b, unit.b_type), lane, step.b, first_row);
            accumulators = k.mma(unit, a, &b, &accumulators);
        }
        for (&variable, accumulator) in variables.iter().zip(accumulators) {
            k.push(Stmt::Assign(variable, accumulator.id()));
        }
    }
}
