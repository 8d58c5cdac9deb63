//! Stages the transpose of a window on a CPU, in squares that are transposed in registers.

use claret_kernel::{DType, Index, Value};
use itertools::Itertools;

use super::tile::Tile;
use super::window::Window;
use crate::emit::{Emitter, Evaluator, Lanes, Mask};

/// The side of a square. One fits AVX2's registers.
const SIDE: u32 = 8;

impl Window<'_> {
    /// Copies the part inside the matrix to `tile`, with its rows as the tile's columns, as the only
    /// work-item of its group. It may write any values to the rest of the window's place in the tile.
    pub fn copy_transposed<'k>(self, e: &Emitter<'k>, tile: &Tile<'k>) {
        let lanes = Lanes(SIDE);
        let vector = |row: &Index, chunk: &Index| {
            (self.element)(row, &(&self.columns.origin + lanes.of(chunk)))
        };
        let across = self.columns.inside() / SIDE;
        let has_squares = e.target.panel.is_some_and(|panel| panel.lanes >= SIDE)
            && tile.buffer.dtype() == DType::F32
            && self.rows.size.is_multiple_of(SIDE)
            && self.columns.inside().is_multiple_of(SIDE)
            && lanes.suit(e.task, &vector(&e.any(&self.rows.extent), &e.any(&across)));
        if !has_squares {
            return self.transposed().copy(e, tile, 1);
        }
        e.repeat(self.rows.inside().div_ceil(SIDE), |down| {
            // Rows past the end repeat the last one.
            let row = |next: u32| {
                let row = (&self.rows.origin + &down * SIDE + next).least(&self.rows.extent - 1);
                e.bind(e.index(&row), &self.rows.extent)
            };
            let rows = (0..SIDE).map(row).collect_vec();
            e.repeat(&across, |chunk| {
                let mut evaluator = Evaluator::new(e, lanes, &[]);
                let load = |row| evaluator.value(&vector(row, &chunk), &Mask::default());
                let square = rows.iter().map(load).map(|it| it.cast(DType::F32).splat(SIDE));
                for (next, column) in (0..SIDE).zip(transpose(square.collect())) {
                    tile.place(e, &chunk * SIDE + next, &down * SIDE, SIDE).store(column);
                }
            });
        });
    }
}

/// The columns of a square, given its `rows`. Each round swaps the two blocks that lie off the
/// diagonal of every smaller square, by an exclusive or with their difference.
fn transpose(rows: Vec<Value<'_>>) -> Vec<Value<'_>> {
    let k = rows[0].builder();
    let mut rows = rows.into_iter().map(|row| row.bitcast(DType::I32)).collect_vec();
    for block in (0..SIDE.ilog2()).map(|round| 1 << round) {
        let exchanged = |x| k.pack(&(0..SIDE).map(|it| Value::lane(x, it ^ block)).collect_vec());
        let is_right = |lane: u32| k.int(-i32::from(lane & block != 0));
        let right_blocks = k.pack(&(0..SIDE).map(is_right).collect_vec());
        for upper in (0..SIDE as usize).filter(|row| row & block as usize == 0) {
            let lower = upper + block as usize;
            let difference = (rows[upper] ^ exchanged(rows[lower])) & right_blocks;
            rows[upper] = rows[upper] ^ difference;
            rows[lower] = rows[lower] ^ exchanged(difference);
        }
    }
    rows.into_iter().map(|row| row.bitcast(DType::F32)).collect()
}
