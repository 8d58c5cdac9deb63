//! The outer loops: slices of the sum, then panels of `b`, then spans of rows.
//!
//! A panel's slice stays near the core while the rows of `a` stream past it.

use std::cell::Cell;

use bytemuck::Zeroable;

use super::TileOperands;
use super::block::{Ahead, Block, SPAN, Sums, Tiles};
use super::formats::Format;
use super::pack;
use super::settle::{Partial, Settler};
use super::unit::{Row, SIDE, Tile, Unit};
use crate::microkernel::Operands;

/// The steps in a slice of whole operands, and in one of split operands. The latter's sums round
/// less often than [`Panel::BLOCK_TERMS`](claret_kernel::ir::Panel::BLOCK_TERMS) terms in turn do.
const WHOLE_STEPS: usize = 16;
const SPLIT_STEPS: usize = 8;
/// With fewer rows, splitting `b` takes longer than multiplying it with vectors.
const LEAST_SPLIT_ROWS: usize = 12;

thread_local! {
    /// Room for packed operands, which is kept from call to call.
    static SCRATCH: Cell<Vec<Tile>> = const { Cell::new(Vec::new()) };
}

impl TileOperands {
    /// The product with the panel that starts at `column`.
    #[inline(always)]
    fn panel<F: Format>(&self, column: usize) -> Operands {
        let Self { whole, panel_step, .. } = *self;
        let offset = (column / SPAN * F::RIGHT_BYTES) as isize * panel_step;
        Operands {
            b: whole.b.wrapping_offset(offset),
            c: whole.c.wrapping_add(column),
            columns: whole.columns.saturating_sub(column).min(SPAN),
            ..whole
        }
    }

    /// The part of the sum that has up to so many `terms`, from `first` on.
    #[inline(always)]
    fn slice<F: Format>(&self, first: usize, terms: usize) -> Self {
        let whole = self.whole;
        let offset = (first / F::RIGHT_TERMS * F::RIGHT_BYTES) as isize * whole.b_stride;
        let whole = Operands {
            a: whole.a.wrapping_add(first * F::LEFT_BYTES),
            b: whole.b.wrapping_offset(offset),
            depth: whole.depth.saturating_sub(first).min(terms),
            accumulate: whole.accumulate | usize::from(first > 0),
            ..whole
        };
        Self { whole, ..*self }
    }
}

/// The part of `panel` that has the span of rows from `row` on.
#[inline(always)]
fn span<F: Format>(panel: &Operands, row: usize) -> Operands {
    Operands {
        a: panel.a.wrapping_offset((row * F::LEFT_BYTES) as isize * panel.a_stride),
        c: panel.c.wrapping_offset(row as isize * panel.c_stride),
        rows: (panel.rows - row).min(SPAN),
        ..*panel
    }
}

#[inline(always)]
fn left_in_place<F: Format>(span: &Operands) -> Tiles {
    let row = span.a_stride * F::LEFT_BYTES as isize;
    Tiles { first: span.a, row, second: row * SIDE as isize, step: size_of::<Row>() as isize }
}

#[inline(always)]
fn right_in_place<F: Format>(panel: &Operands) -> Tiles {
    let row = panel.b_stride * F::RIGHT_BYTES as isize;
    Tiles { first: panel.b, row, second: size_of::<Row>() as isize, step: row * SIDE as isize }
}

/// # Safety
/// As for a [`TileRoutine`](super::TileRoutine).
#[inline(always)]
pub(super) unsafe fn multiply<U: Unit, F: Format>(operands: &TileOperands) {
    let whole = &operands.whole;
    if !F::IS_NATIVE && whole.rows < LEAST_SPLIT_ROWS {
        for column in (0..whole.columns).step_by(SPAN) {
            let panel = operands.panel::<F>(column);
            let columns = panel.columns.next_multiple_of(SIDE);
            // SAFETY: the caller's promises include whole tiles of columns.
            unsafe { (operands.vectors)(&Operands { columns, ..panel }) };
        }
        return;
    }

    let terms = F::STEP_TERMS * if F::PARTS == 1 { WHOLE_STEPS } else { SPLIT_STEPS };
    let mut scratch = SCRATCH.take();
    let needed = (1 + whole.rows.div_ceil(SPAN)) * pack::tile_count::<F>(terms.min(whole.depth));
    if scratch.len() < needed {
        scratch.resize(needed, Tile::zeroed());
    }
    // SAFETY: the caller promises the unit.
    let mut unit = unsafe { U::configure() };
    let mut partials = [Partial::ZERO; 2];
    for first in (0..whole.depth.max(1)).step_by(terms) {
        let slice = operands.slice::<F>(first, terms);
        // After the last slice, the next call most likely takes the weights that follow these.
        let is_last = first + terms >= whole.depth;
        let is_whole_sum =
            whole.depth.div_ceil(F::RIGHT_TERMS) as isize * whole.b_stride == operands.panel_step;
        let following = if is_last && is_whole_sum {
            operands.panel::<F>(whole.columns.next_multiple_of(SPAN)).b
        } else {
            operands.slice::<F>(first + slice.whole.depth, terms).whole.b
        };
        // SAFETY: the slice is part of what the caller promised.
        unsafe { multiply_slice::<F>(&mut unit, &slice, following, &mut scratch, &mut partials) };
    }
    SCRATCH.set(scratch);
}

/// `following` is the panel to fetch during the last one.
///
/// # Safety
/// As for [`multiply`].
#[inline(always)]
unsafe fn multiply_slice<F: Format>(
    unit: &mut impl Unit,
    slice: &TileOperands,
    following: *const u8,
    scratch: &mut [Tile],
    [current, previous]: &mut [Partial; 2],
) {
    let whole = &slice.whole;
    let steps = whole.depth.div_ceil(F::STEP_TERMS);
    let span_tiles = pack::tile_count::<F>(whole.depth);
    let (right_tiles, left_tiles) = scratch.split_at_mut(span_tiles);
    let is_in_place = F::IS_NATIVE && whole.depth.is_multiple_of(F::STEP_TERMS);
    let is_left_in_place = |span: &Operands| is_in_place && span.rows.is_multiple_of(SIDE);
    let rows_ahead = (F::STEP_TERMS / F::RIGHT_TERMS).div_ceil(whole.rows.div_ceil(SPAN).max(1));

    // A block is settled after the next has been started, so that nothing waits for its stores.
    let (mut current, mut previous) = (current, previous);
    let mut unsettled = None;
    let mut settler = Settler::new(slice.vectors);
    // SAFETY: each panel and span is part of what the caller promised. One that is not whole
    // tiles is packed, and `c` has room for whole tiles.
    unsafe {
        for column in (0..whole.columns).step_by(SPAN) {
            let panel = slice.panel::<F>(column);
            let b = if is_in_place {
                right_in_place::<F>(&panel)
            } else {
                pack::right::<F>(unit, &panel, right_tiles);
                pack::packed::<F>(right_tiles)
            };
            let is_last = column + SPAN >= whole.columns;
            let mut ahead = Ahead {
                next: if is_last { following } else { slice.panel::<F>(column + SPAN).b },
                row: whole.b_stride * F::RIGHT_BYTES as isize,
                rows_per_step: rows_ahead,
            };
            for row in (0..whole.rows).step_by(SPAN) {
                let span = span::<F>(&panel, row);
                let a = if is_left_in_place(&span) {
                    left_in_place::<F>(&span)
                } else {
                    let tiles = &mut left_tiles[row / SPAN * span_tiles..][..span_tiles];
                    if column == 0 {
                        pack::left::<F>(unit, &span, tiles);
                    }
                    pack::packed::<F>(tiles)
                };
                let c = if F::PARTS == 1 { in_result(&span) } else { current.as_sums() };
                let block = Block { a, b, c, rows: span.rows, columns: span.columns, steps };
                block.multiply::<F>(unit, &mut ahead);
                if F::PARTS > 1 {
                    if let Some((earlier, row)) = unsettled.replace((span, row)) {
                        settler.settle::<F>(unit, previous, &earlier, row);
                    }
                    std::mem::swap(&mut current, &mut previous);
                }
            }
        }
        if let Some((last, row)) = unsettled {
            settler.settle::<F>(unit, previous, &last, row);
        }
    }
}

#[inline(always)]
fn in_result(span: &Operands) -> Sums {
    Sums { first: span.c.cast(), row: span.c_stride * 4, accumulate: span.accumulate != 0 }
}
