//! Stages a window on a CPU whose rows are contiguous only in short runs, like the taps of a
//! convolution along a line of an image whose channels come first.
//!
//! Away from the edges a run is copied in vectors of four, the last of which overlaps the one before.
//! A run of three takes one element too many, which the next run overwrites.

use claret_graph::{Expr, Kind};
use claret_kernel::Index;
use itertools::Itertools;

use super::tile::Tile;
use super::window::Window;
use crate::emit::{Emitter, Evaluator, Lanes, Mask};

const LANES: u32 = 4;
const SHORTEST: u32 = LANES - 1;

/// Neighbouring columns that are neighbours in memory too.
struct Run<'k> {
    /// The tensor from its first element on.
    source: Tile<'k>,
    /// Where all of these are zero or more, its vectors can be read, and hold its elements.
    conditions: Vec<Index>,
}

impl<'k> Run<'k> {
    /// The run that `elements` are, if they are one, and `tile` can take them as they are.
    fn of(e: &Emitter<'k>, elements: &[Expr], tile: &Tile<'k>) -> Option<Self> {
        let mut conditions = Vec::new();
        let mut loads = Vec::new();
        for mut element in elements {
            if let Kind::Guard(own, inside, _) = element.kind() {
                conditions.extend(own.iter().cloned());
                element = inside;
            }
            let Kind::Load(tensor, coords) = element.kind() else { return None };
            loads.push((*tensor, coords));
        }
        let (tensor, first) = loads[0];
        let operand = e.task.operand(tensor);
        let start = operand.address(first);
        let follows = |(next, (own, coords)): (usize, &(_, &Vec<Index>))| {
            *own == tensor && (operand.address(coords) - &start).is(next as i64)
        };
        if operand.dtype != tile.buffer.dtype() || !loads.iter().enumerate().all(follows) {
            return None;
        }
        if elements.len() < LANES as usize {
            let innermost = *operand.order.last()?;
            conditions.push(&operand.shape[innermost] - &first[innermost] - LANES);
        }
        let is_possible = !conditions.iter().any(|condition| condition.is_below(0));
        is_possible.then(|| Self { source: Tile::new(e.buffer(tensor), start, 0), conditions })
    }

    /// Whether its conditions are known to hold. Each is tested, so that an interior notes them all.
    fn is_inside(&self, e: &Emitter<'k>) -> bool {
        let tests = self.conditions.iter().unique().map(|it| e.holds(it)).collect_vec();
        tests.iter().all(|test| test.as_constant() == Some(true.into()))
    }
}

impl Window<'_> {
    /// As [`Self::copy`], which it leaves the work to unless its rows have runs of this `length`.
    /// `unrolled` columns are copied with no loop.
    pub fn copy_runs<'k>(&self, e: &Emitter<'k>, tile: &Tile<'k>, length: u32, unrolled: u32) {
        let elements = |row: &Index, first: &Index| {
            let row = &self.rows.origin + row;
            let column = &self.columns.origin + first;
            (0..length).map(|next| (self.element)(&row, &(&column + next))).collect_vec()
        };
        let some_run = || {
            let first = e.any(self.columns.size.div_ceil(length)) * length;
            Run::of(e, &elements(&e.any(&self.rows.size), &first), tile)
        };
        let has_runs = (SHORTEST..2 * LANES).contains(&length)
            && length != LANES
            && unrolled.is_multiple_of(length)
            && self.columns.size.is_multiple_of(unrolled)
            && self.columns.extent.is_multiple_of(unrolled)
            && self.columns.inside().is_below(&tile.stride)
            && some_run().is_some();
        if !has_runs {
            return self.copy(e, tile, unrolled);
        }

        let copy_run = |row: &Index, first: Index| {
            let elements = elements(row, &first);
            if let Some(run) = Run::of(e, &elements, tile).filter(|run| run.is_inside(e)) {
                for offset in [0, length.saturating_sub(LANES)].into_iter().dedup() {
                    let vector = run.source.place(e, 0, offset, LANES).load();
                    tile.place(e, row, &first + offset, LANES).store(vector);
                }
                return;
            }
            for (next, element) in (0..length).zip(&elements) {
                let value = Evaluator::new(e, Lanes(1), &[]).value(element, &Mask::default());
                e.write(
                    Lanes(1),
                    tile.buffer,
                    &tile.at(row, &first + next),
                    &Mask::default(),
                    value,
                );
            }
        };
        let copy_row = |row: &Index| {
            e.repeat(self.columns.inside() / unrolled, |turn| {
                for first in (0..unrolled).step_by(length as usize) {
                    copy_run(row, &turn * unrolled + first);
                }
            });
        };
        e.repeat(self.rows.inside(), |row| e.with_interior(|| copy_row(&row)));
    }
}
