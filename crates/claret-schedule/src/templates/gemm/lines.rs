//! A convolution's left operand on a CPU, staged a line of the image at a time.
//!
//! With channels last, the taps along a line are neighbours in memory, and neighbouring windows share
//! most of them. So where a slice is one line of taps, each pixel is staged once, and the rows that
//! the microkernel reads overlap. That copies a fraction of what im2col does, and it stays in the
//! first-level cache.

use std::slice;

use claret_kernel::{Index, Target, Var};

use super::block::Block;
use super::cpu_configs::run;
use super::tiling::Layout;
use crate::matrix::tile::Tile;
use crate::matrix::window::{Span, Window};
use crate::task::atom::Atom;
use crate::task::{Contraction, Right};

/// The most bytes of weights in a slice. Every line reads them again, so they must stay in cache.
const MOST_WEIGHT_BYTES: u32 = 256 << 10;
/// In a shorter line, too many of the microkernel's tiles are partial.
const SHORTEST_LINE: u32 = 24;
/// The longest stride that is looked for.
const MOST_STRIDE: u32 = 4;

/// How a contraction's left operand slides along a line.
#[derive(Clone, Copy)]
pub(super) struct Lines {
    /// The terms in a line of taps.
    pub depth: u32,
    /// The terms by which one window is past the one before it.
    pub step: u32,
}

/// The left operand for the rows of a block that are in one line.
pub(super) struct StagedLine<'k> {
    pub left: Tile<'k>,
    pub first_row: Index,
    pub rows: Index,
}

/// A span that is all inside its axis.
fn unclipped(origin: Index, size: Index) -> Span {
    Span { extent: &origin + &size, origin, size }
}

impl Lines {
    /// How the left operand slides, if it does, and a microkernel can take its rows as they lie.
    pub fn of(contraction: &Contraction, target: &Target) -> Option<Self> {
        let Contraction { axes, a, b: Right::Packed(..), atom: Atom::Panels(shape), .. } =
            contraction
        else {
            return None;
        };
        let ([.., x], [.., tap, channel]) = (&axes.m[..], &axes.k[..]) else { return None };
        let size = |axis: &Var| u32::try_from(axis.extent().as_constant()?).ok();
        let taps = size(tap)?;
        let channels = size(channel)?;
        if target.panel.is_none()
            || !channels.is_multiple_of(shape.lanes)
            || x.extent().is_below(SHORTEST_LINE)
        {
            return None;
        }
        let moved = |axis: &Var, distance: u32| {
            a.substitute(&|var| (var == axis).then(|| Index::from(var) + distance))
        };
        let next_window = moved(x, 1);
        let stride = (1..taps.min(MOST_STRIDE + 1)).find(|&it| moved(tap, it) == next_window)?;
        Some(Self { depth: taps.checked_mul(channels)?, step: stride * channels })
    }

    /// The same, if a kernel with this `layout` is staged by lines.
    pub fn used(contraction: &Contraction, layout: Layout, target: &Target) -> Option<Self> {
        let depth = layout.tiling.depth;
        let weight_bytes = depth * layout.tile.columns * contraction.a.dtype().size() as u32;
        if weight_bytes > MOST_WEIGHT_BYTES {
            return None;
        }
        Self::of(contraction, target).filter(|lines| lines.depth == depth)
    }

    /// Stages in `room` one `line`'s part of the block's slice for `turn`.
    pub fn stage<'k>(
        self,
        block: &Block<'_, 'k>,
        turn: &Index,
        line: &Index,
        room: &Tile<'k>,
    ) -> StagedLine<'k> {
        let Block { e, contraction, rows, .. } = block;
        let axes = &contraction.axes;
        let (x, outer) = axes.m.split_last().expect("the operand slides along an axis");
        let width = x.extent();
        let bind = |index: Index, extent: Index| e.bind(e.index(&index), extent);
        let start = line * width;
        let end = &rows.origin + rows.inside();
        let first = bind((&rows.origin - &start).greatest(0), width.clone());
        let count = bind((&end - &start).least(width) - &first, width + 1);
        let point = block.point.with(outer, line);
        let stage = |windows: Span, terms: std::ops::Range<u32>, to: &Tile<'k>| {
            let element = |at: &Index, k: &Index| {
                point.with(slice::from_ref(x), at).with(&axes.k, k).expr(&contraction.a)
            };
            let columns = unclipped(block.first_term(turn) + terms.start, terms.len().into());
            let channels = &axes.k[axes.k.len() - 1..];
            let window = Window { element: Box::new(element), rows: windows, columns };
            window.copy(e, to, run(channels));
        };

        let left = Tile::new(room.buffer, 0, self.step);
        stage(unclipped(first.clone(), count.clone()), 0..self.step, &left);
        let last = bind(&first + &count - 1, width.clone());
        stage(unclipped(last, 1.into()), self.step..self.depth, &left.from(&count, 0));
        StagedLine { left, first_row: start + first - &rows.origin, rows: count }
    }
}
