//! Packs an operand into whole tiles, with zeros past the end of the sum.
//!
//! Two tiles' rows of `a`, or columns of `b`, are packed together: for each step and each part, the
//! first tile and then the second.

use super::block::{SPAN, Tiles};
use super::formats::{Format, Parts};
use super::unit::{Row, SIDE, Tile, Unit};
use crate::microkernel::Operands;

/// The tiles that a span of so many terms takes.
pub(super) fn tile_count<F: Format>(depth: usize) -> usize {
    depth.div_ceil(F::STEP_TERMS) * F::PARTS * 2
}

/// Where the unit finds a span that has been packed into `tiles`.
pub(super) fn packed<F: Format>(tiles: &[Tile]) -> Tiles {
    Tiles {
        first: tiles.as_ptr().cast(),
        row: size_of::<Row>() as isize,
        second: size_of::<Tile>() as isize,
        step: (2 * F::PARTS * size_of::<Tile>()) as isize,
    }
}

/// Writes one `line` of a step: a row of its first tile, or from `SIDE` on, of its second.
#[inline(always)]
fn put<F: Format>(step: &mut [Tile], line: usize, parts: Parts) {
    for part in 0..F::PARTS {
        step[2 * part + line / SIDE % 2].0[line % SIDE] = parts[part];
    }
}

/// Packs the first span of rows of `a`. Rows that it lacks keep what they held.
///
/// # Safety
/// As for a routine.
#[inline(always)]
pub(super) unsafe fn left<F: Format>(unit: &impl Unit, panel: &Operands, tiles: &mut [Tile]) {
    let stride = panel.a_stride * F::LEFT_BYTES as isize;
    let firsts = (0..panel.depth).step_by(F::STEP_TERMS);
    for (first, step) in firsts.zip(tiles.chunks_exact_mut(2 * F::PARTS)) {
        let start = panel.a.wrapping_add(first * F::LEFT_BYTES);
        let terms = (panel.depth - first).min(F::STEP_TERMS);
        for row in 0..panel.rows.min(SPAN) {
            // SAFETY: this row of `a` has these terms.
            let parts = unsafe { F::left(unit, start.offset(row as isize * stride), terms) };
            put::<F>(step, row, parts);
        }
    }
}

/// Packs the first span of columns of `b`.
///
/// # Safety
/// As for a routine.
#[inline(always)]
pub(super) unsafe fn right<F: Format>(unit: &impl Unit, panel: &Operands, tiles: &mut [Tile]) {
    let stride = panel.b_stride * F::RIGHT_BYTES as isize;
    let firsts = (0..panel.depth).step_by(F::STEP_TERMS);
    for (first, step) in firsts.zip(tiles.chunks_exact_mut(2 * F::PARTS)) {
        let start = panel.b.wrapping_offset((first / F::RIGHT_TERMS) as isize * stride);
        let terms = (panel.depth - first).min(F::STEP_TERMS);
        for tile in 0..panel.columns.min(SPAN).div_ceil(SIDE) {
            let start = start.wrapping_add(tile * SIDE * F::RIGHT_BYTES);
            for row in 0..SIDE {
                // SAFETY: `b` has rows for these terms, and whole tiles of columns.
                let parts = unsafe { F::right(unit, start, stride, terms, row) };
                put::<F>(step, tile * SIDE + row, parts);
            }
        }
    }
}
