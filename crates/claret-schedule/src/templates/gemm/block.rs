//! One work-group's part of a contraction: a tile of the result, and the slices of `k` for it.

use claret_graph::fuse::volume;
use claret_graph::{Expr, Kind};
use claret_kernel::{BlockedSum, DType, Index, Value, Variable};

use super::tiling::{Instruction, Layout};
use crate::emit::{Emitter, Summation};
use crate::matrix::window::{Span, Window};
use crate::task::point::Point;
use crate::task::records::Records;
use crate::task::{Contraction, Right};

pub(super) struct Block<'e, 'k> {
    pub e: &'e Emitter<'k>,
    pub contraction: &'e Contraction,
    pub layout: Layout,
    /// Its position along `g`, and its piece under split-K.
    pub point: Point,
    /// Which of the sibling products it makes.
    pub sibling: Index,
    batch: Index,
    pub rows: Span,
    pub columns: Span,
    /// The length of the whole sum.
    pub terms: Index,
    /// The number of slices that it takes.
    pub turns: Index,
    piece: Index,
    pieces: Index,
}

/// The totals of a work-item's sums, if those are added in blocks.
pub(super) struct Totals<'k> {
    sums: Vec<BlockedSum<'k>>,
    summation: Summation,
}

impl Totals<'_> {
    pub fn end_block(&self) {
        for &sum in &self.sums {
            match self.summation {
                Summation::Compensated => sum.end_block(),
                _ => sum.end_block_roughly(),
            }
        }
    }

    /// Leaves each whole sum in its accumulator.
    pub fn finish(self) {
        for sum in self.sums {
            sum.partial.set(sum.total.get());
        }
    }
}

/// The most bytes of right operands that a GPU's shared cache is trusted to keep.
const BAND_BYTES: i64 = 12 << 20;
/// Specialised groups stay in step, and load soonest when neighbours want the same weights.
const SPECIALIZED_BAND_BYTES: i64 = 1 << 20;

/// The bands of columns that a GPU's work-groups go through in turn, each with all the rows, so that
/// large weights are read from memory once. This is known as tile swizzling.
fn bands(contraction: &Contraction, layout: Layout) -> Option<i64> {
    if layout.atom.is_single_item() {
        return None;
    }
    let Contraction { axes, siblings, .. } = contraction;
    let tiles = volume(&axes.n).div_ceil(layout.output.columns).as_constant()?;
    let slices = volume(&axes.k).div_ceil(layout.tiling.depth).as_constant()?;
    let tile_bytes = slices * i64::from(layout.right_slice_bytes()) * siblings.len() as i64;
    let most_bytes = match layout.tiling.instruction {
        Instruction::Specialized => SPECIALIZED_BAND_BYTES,
        _ => BAND_BYTES,
    };
    let widest = (most_bytes / tile_bytes.max(1)).min(tiles).max(1);
    (1..=widest).rev().find(|width| tiles % width == 0).map(|width| (tiles / width).max(1))
}

/// The tiles of a contraction, in the order that they are taken.
pub(super) struct Grid {
    pieces: Index,
    batches: Index,
    bands: Index,
    row_tiles: Index,
    siblings: Index,
    /// The tiles across a band.
    band_width: Index,
}

impl Grid {
    pub fn new(contraction: &Contraction, layout: Layout) -> Self {
        let axes = &contraction.axes;
        let bands = Index::from(bands(contraction, layout).unwrap_or(1));
        Self {
            pieces: volume(contraction.piece.as_slice()),
            batches: volume(&axes.g),
            row_tiles: volume(&axes.m).div_ceil(layout.output.rows),
            siblings: contraction.siblings.len().into(),
            band_width: volume(&axes.n).div_ceil(layout.output.columns) / &bands,
            bands,
        }
    }

    fn shape(&self) -> [Index; 6] {
        let Self { pieces, batches, bands, row_tiles, siblings, band_width } = self;
        [pieces, batches, bands, row_tiles, siblings, band_width].map(Index::clone)
    }

    pub fn tiles(&self) -> Index {
        self.shape().iter().product()
    }
}

impl<'e, 'k> Block<'e, 'k> {
    /// The block of the tile with this `number` in `grid`.
    pub fn new(
        e: &'e Emitter<'k>,
        contraction: &'e Contraction,
        layout: Layout,
        grid: &Grid,
        number: Value<'k>,
    ) -> Self {
        let axes = &contraction.axes;
        let [m, n, terms] = [&axes.m, &axes.n, &axes.k].map(|axes| volume(axes));
        let height = match layout.atom.panels() {
            // With few cores, tiles of even height matter more than a constant one.
            Some(shape) => {
                let even = m.div_ceil(&grid.row_tiles);
                (even.div_ceil(shape.rows) * shape.rows).least(layout.tile.rows)
            }
            None => layout.output.rows.into(),
        };
        let width = layout.output.columns;
        let [piece, batch, band, row_tile, sibling, in_band] = e.coordinates(number, &grid.shape());
        let column_tile = band * &grid.band_width + in_band;
        Self {
            e,
            contraction,
            layout,
            point: Point::default()
                .with(contraction.piece.as_slice(), &piece)
                .with(&axes.g, &batch),
            batch: e.own_matrix(contraction, &batch),
            sibling,
            rows: Span { extent: m, origin: row_tile * &height, size: height },
            columns: Span { extent: n, origin: column_tile * width, size: width.into() },
            turns: (terms.div_ceil(layout.tiling.depth) - &piece).div_ceil(&grid.pieces),
            terms,
            piece,
            pieces: grid.pieces.clone(),
        }
    }

    /// The first `k` of the slice that it takes at `turn`. Pieces take slices in turn.
    pub fn first_term(&self, turn: &Index) -> Index {
        (turn * &self.pieces + &self.piece) * self.layout.tiling.depth
    }

    /// Runs `body` for each turn, and if the sum is in blocks, `end_block` after each of those.
    pub fn each_turn(&self, body: impl FnOnce(Index), end_block: impl FnOnce()) {
        match self.e.summation {
            Summation::Sequential => self.e.repeat(&self.turns, body),
            _ => self.e.repeat_in_blocks(&self.turns, self.layout.block(), body, end_block),
        }
    }

    /// Runs `body` for each line of an image that its rows reach into.
    pub fn each_line(&self, body: impl FnOnce(&Index)) {
        let e = self.e;
        let (x, outer) = self.contraction.axes.m.split_last().expect("an image has lines");
        let lines = volume(outer);
        let first = &self.rows.origin / x.extent();
        let end = (&self.rows.origin + self.rows.inside()).div_ceil(x.extent());
        let count = e.bind(e.index(&(end - &first)), &lines + 1);
        e.repeat(count, |number| body(&e.bind(e.index(&(first + number)), lines)));
    }

    pub fn totals(&self, accumulators: impl Iterator<Item = Variable<'k>>) -> Totals<'k> {
        let summation = self.e.summation;
        let blocked = accumulators.filter(|_| summation != Summation::Sequential);
        Totals { sums: blocked.map(BlockedSum::new).collect(), summation }
    }

    fn slice(&self, turn: &Index, extent: &Index) -> Span {
        let size = self.layout.tiling.depth.into();
        Span { extent: extent.clone(), origin: self.first_term(turn), size }
    }

    /// The element in row `m` and column `k` of the left operand.
    pub fn left_element(&self, m: &Index, k: &Index) -> Expr {
        let Contraction { axes, a, .. } = self.contraction;
        self.point.with(&axes.m, m).with(&axes.k, k).expr(a)
    }

    /// The left operand's slice for `turn`, with `k` along its rows.
    pub fn left(&self, turn: &Index) -> Window<'_> {
        Window {
            element: Box::new(|m, k| self.left_element(m, k)),
            rows: self.rows.clone(),
            columns: self.slice(turn, &self.terms),
        }
    }

    /// Which of the packed matrices gives its `result` with this number.
    pub fn matrix(&self, result: &Index) -> Index {
        self.contraction.matrix(&self.sibling, result, &self.batch)
    }

    /// The element in column `n` and row `k` of the right operand of one `result`.
    pub fn right_element(&self, result: &Index, n: &Index, k: &Index) -> Expr {
        let axes = &self.contraction.axes;
        match &self.contraction.b {
            Right::Quantized(tensor, records) => {
                records.element(*tensor, &self.matrix(result), n, k)
            }
            Right::Strips(..) => unreachable!("only the microkernel reads strips"),
            Right::Computed(b) => self.point.with(&axes.n, n).with(&axes.k, k).expr(b),
            Right::Packed(tensor, _) => {
                let stored = self.e.task.operand(*tensor).dtype;
                let dtype = if stored.is_int() { stored } else { DType::F32 };
                Expr::new(
                    dtype,
                    Kind::Load(*tensor, vec![self.matrix(result), n.clone(), k.clone()]),
                )
            }
        }
    }

    /// The terms of the right operand that can be read.
    pub fn right_terms(&self) -> &Index {
        match &self.contraction.b {
            // Packed rows are padded with zeros to whole vectors.
            Right::Packed(tensor, _) => &self.e.task.operand(*tensor).shape[2],
            _ => &self.terms,
        }
    }

    /// The right operand's slice for `turn`, with `k` along its rows.
    pub fn right(&self, turn: &Index) -> Window<'_> {
        let terms = self.slice(turn, self.right_terms());
        self.for_each_result(self.columns.clone(), terms, |result, n, k| {
            self.right_element(result, n, k)
        })
    }

    /// The same for just one `result`.
    pub fn right_of(&self, result: u32, turn: &Index) -> Window<'_> {
        Window {
            element: Box::new(move |n, k| self.right_element(&result.into(), n, k)),
            rows: self.columns.clone(),
            columns: self.slice(turn, self.right_terms()),
        }
    }

    /// The weights for `turn` as words, with each strip's `records` along a row.
    pub fn records(&self, turn: &Index, records: Records) -> Window<'_> {
        let Right::Quantized(tensor, _) = self.contraction.b else {
            unreachable!("it has records")
        };
        let words = Span {
            extent: self.terms.div_ceil(records.depth) * records.words(),
            origin: self.first_term(turn) / records.depth * records.words(),
            size: self.layout.record_words(records).into(),
        };
        self.for_each_result(
            self.columns.in_units_of(records.columns()),
            words,
            move |result, strip, word| {
                let (record, within) = word.div_mod(&records.words().into());
                Expr::new(
                    DType::U32,
                    Kind::Load(tensor, vec![self.matrix(result), strip.clone(), record, within]),
                )
            },
        )
    }

    /// A window onto these `rows` of each result's matrix, one below the other.
    fn for_each_result<'a>(
        &self,
        rows: Span,
        columns: Span,
        element: impl Fn(&Index, &Index, &Index) -> Expr + 'a,
    ) -> Window<'a> {
        if self.contraction.results == 1 {
            return Window {
                element: Box::new(move |row, column| element(&0.into(), row, column)),
                rows,
                columns,
            };
        }
        let size = &rows.size * self.contraction.results;
        let stacked = move |row: &Index, column: &Index| {
            let (result, within) = row.div_mod(&rows.size);
            let row = &rows.origin + within;
            let value = element(&result, &row, column);
            Expr::guard([&rows.extent - 1 - row], value.clone(), value.literal(0.0))
        };
        Window {
            element: Box::new(stacked),
            rows: Span { extent: size.clone(), origin: 0.into(), size },
            columns,
        }
    }
}
