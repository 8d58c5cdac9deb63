//! When a CPU's tile unit serves a product, and how long it takes.

use claret_graph::Axes;
use claret_graph::fuse::volume;
use claret_kernel::DType;
use claret_kernel::ir::Panel;

use crate::Precision;

// In cycles.
/// One instruction, with the waits for its operands.
const INSTRUCTION: f64 = 20.0;
/// What a tile with no neighbour adds, as a share of its own time: it loads more for each instruction.
const LONE_TILE: f64 = 0.4;
/// Splitting an `f32` into parts.
pub(crate) const SPLIT_ELEMENT: f64 = 0.35;

/// With fewer rows, columns or terms, splitting the operands costs more than the unit gains.
const LEAST_SPLIT_ROWS: i64 = 12;
const LEAST_SPLIT_COLUMNS: i64 = 48;
const LEAST_SPLIT_TERMS: i64 = 48;

/// The parts that meet `precision`, for operands whose values are all `stored`s.
pub(crate) fn parts(precision: Precision, stored: DType) -> u32 {
    match precision {
        _ if stored.is_int() || stored == DType::BF16 => 1,
        Precision::Bf16 => 1,
        Precision::Tf32 | Precision::F16 => 2,
        Precision::F32 => 3,
    }
}

/// Whether a product over these `axes` may be large enough to gain from split operands.
pub(crate) fn is_worth_splitting(axes: &Axes) -> bool {
    let least =
        [(&axes.m, LEAST_SPLIT_ROWS), (&axes.n, LEAST_SPLIT_COLUMNS), (&axes.k, LEAST_SPLIT_TERMS)];
    least.into_iter().all(|(axes, least)| !volume(axes).is_below(least))
}

/// The terms that one instruction sums, if the left operand is of this type.
pub(crate) fn step_terms(left: DType) -> u32 {
    Panel::TILE_SIDE * if left.is_int() { 4 } else { 2 }
}

/// The cycles that the unit's own instructions take.
pub(crate) fn cycles(left: DType, parts: u32, [rows, columns, terms]: [u64; 3]) -> f64 {
    let tiles = |extent: u64| {
        let count = extent.div_ceil(Panel::TILE_SIDE.into());
        count as f64 + LONE_TILE * (count % 2) as f64
    };
    let products = parts * (parts + 1) / 2;
    let steps = terms.div_ceil(step_terms(left).into()) * u64::from(products);
    tiles(rows) * tiles(columns) * steps as f64 * INSTRUCTION
}
