//! Attention on a CPU: one work-item multiplies by panels, and takes the rows of scores in turn.

use claret_graph::fuse::{HeadSize, volume};
use claret_kernel::ir::Space;
use claret_kernel::{Buffer, Compensated, DType, Index, PanelShape, Place, Value};
use itertools::Itertools;

use super::block::{Block, RowResult};
use super::softmax::{OnlineSoftmax, Weights};
use crate::emit::{Evaluator, Lanes, Summation};
use crate::matrix::panels::{Extents, Panels};
use crate::matrix::tile::Tile;
use crate::matrix::window::Span;
use crate::task::atom::Atom;
use crate::task::packing::panel_columns;
use crate::templates::combine::fold_lanes;

/// The widest vector of any target, which rows are padded to.
const WIDEST: u32 = 16;

/// Values that so few of the microkernel's tiles of rows read are not worth staging.
const FEW_ROW_TILES: u32 = 6;

/// The sizes of a work-group's tiles.
#[derive(Clone, Copy)]
pub(super) struct Tiles {
    shape: PanelShape,
    queries: u32,
    keys: u32,
    /// The features of a key and of a value, padded.
    pub depth: u32,
    pub width: u32,
}

impl Tiles {
    pub fn new(shape: PanelShape, head: HeadSize, queries: u32, keys: u32) -> Self {
        let whole_panels = head.value.next_multiple_of(panel_columns(shape, head.value.into()));
        let depth = head.key.next_multiple_of(WIDEST);
        Self { shape, queries, keys, depth, width: whole_panels.next_multiple_of(WIDEST) }
    }

    fn stride(self, columns: u32) -> u32 {
        Atom::Panels(self.shape).stride(columns)
    }

    /// The bytes of all tiles, with room for a compensated output.
    pub fn local_bytes(self) -> u64 {
        let Self { queries, keys, depth, width, .. } = self;
        let operands =
            queries * self.stride(depth) + depth * self.stride(keys) + keys * self.stride(width);
        let sums = queries * (self.stride(keys) + 2 * self.stride(width));
        u64::from(operands + sums) * 4
    }
}

struct Kernel<'b, 'k> {
    block: &'b Block<'b, 'k>,
    tiles: Tiles,
    tile_parts: Option<u32>,
    lanes: Lanes,
    scores: Tile<'k>,
    /// The weighted values so far. In a compensated sum, only those that are not yet in `totals`.
    output: Tile<'k>,
    totals: Option<Tile<'k>>,
    /// For each row, the variables of its softmax.
    softmax: Buffer<'k>,
}

/// The most variables that a softmax has.
const SOFTMAX_WORDS: u32 = 3;

/// `tile_parts` are those of each operand, if a tile unit multiplies them.
pub(super) fn attend(block: &Block<'_, '_>, tiles: Tiles, tile_parts: Option<u32>) {
    let e = block.e;
    let tile = |rows, columns| Tile::local(e, DType::F32, rows, tiles.stride(columns));
    let queries = tile(tiles.queries, tiles.depth);
    let keys = tile(tiles.depth, tiles.keys);
    let values = tile(tiles.keys, tiles.width);
    let is_compensated = e.summation == Summation::Compensated;
    let kernel = Kernel {
        block,
        tiles,
        tile_parts,
        lanes: Lanes(e.target.vector_lanes),
        scores: tile(tiles.queries, tiles.keys),
        output: tile(tiles.queries, tiles.width),
        totals: is_compensated.then(|| tile(tiles.queries, tiles.width)),
        softmax: e.k.buffer(DType::F32, Space::Private { len: tiles.queries * SOFTMAX_WORDS }),
    };

    block.query_window(0..tiles.depth).copy(e, &queries, 1);
    kernel.each_row(|row| kernel.clear(row));
    e.repeat(&block.turns, |turn| {
        let span = block.keys(&turn);
        block.key_window(&span, 0..tiles.depth).copy_transposed(e, &keys);
        let values = kernel.values(&span, &values);

        let rows = block.queries.inside();
        let depth = block.attention.depth.extent().clone();
        let dots = Extents { rows: rows.clone(), columns: span.inside(), depth };
        let panels = kernel.panels(&keys, tiles.keys);
        panels.multiply(e, &kernel.scores, &queries, &dots, e.k.constant(false));

        let shared = kernel.shared_by_rows(&span);
        kernel.each_row(|row| kernel.weigh(row, &span, &shared, e.holds(&(&turn - 1))));

        let weighted =
            Extents { rows, columns: volume(&block.attention.axes.n), depth: span.inside() };
        let panels = kernel.panels(&values, tiles.width);
        panels.multiply(e, &kernel.output, &kernel.scores, &weighted, e.k.constant(true));
    });
    kernel.each_row(|row| kernel.store(row));
}

impl<'b, 'k> Kernel<'b, 'k> {
    /// The values of `keys`: where they are if few queries read them, and else copied to `room`.
    fn values(&self, keys: &Span, room: &Tile<'k>) -> Tile<'k> {
        let e = self.block.e;
        let Tiles { shape, queries, width, .. } = self.tiles;
        let window = self.block.value_window(keys, 0..width);
        let may_stay = self.tile_parts.is_none()
            && queries <= FEW_ROW_TILES * shape.rows
            && window.columns.extent.is(width.into());
        let in_place = window.in_place(e, DType::F32).filter(|_| may_stay);
        in_place.unwrap_or_else(|| {
            window.copy(e, room, 1);
            room.clone()
        })
    }

    /// `tile` as the widest panels that divide its `columns`.
    fn panels(&self, tile: &Tile<'k>, columns: u32) -> Panels<'k> {
        let shape = self.tiles.shape;
        let mut widths = (1..=shape.columns / shape.lanes).map(|vectors| vectors * shape.lanes);
        // A tile unit's last panel may be narrower than the rest.
        let tile_parts = self.tile_parts;
        let serves = |&width: &u32| tile_parts.is_some() || columns.is_multiple_of(width);
        let width = widths.rfind(serves).expect("tiles are whole vectors wide");
        Panels { first: tile.clone(), step: width.into(), columns: width, shape, tile_parts }
    }

    fn each_row(&self, body: impl FnOnce(&Index)) {
        self.block.e.repeat(self.block.queries.inside(), |row| body(&row));
    }

    /// The first column of each vector in a row of `columns`.
    fn columns(&self, columns: u32) -> impl Iterator<Item = u32> {
        (0..columns).step_by(self.lanes.0 as usize)
    }

    fn vector(&self, tile: &Tile<'k>, row: &Index, column: u32) -> Place<'k> {
        tile.place(self.block.e, row, column, self.lanes.0)
    }

    /// A softmax that has seen no key, and where `row` keeps each of its variables.
    fn softmax(&self, row: &Index) -> SavedSoftmax<'k> {
        let e = self.block.e;
        let softmax = OnlineSoftmax::new(e, e.summation);
        let variables = [softmax.largest, softmax.total.sum].into_iter().chain(softmax.total.lost);
        let place = |word: u32| e.place(self.softmax, &(row * SOFTMAX_WORDS + word), 1);
        SavedSoftmax { softmax, places: variables.zip((0..).map(place)).collect() }
    }

    fn clear(&self, row: &Index) {
        self.softmax(row).save();
        for tile in [&self.output].into_iter().chain(&self.totals) {
            for column in self.columns(self.tiles.width) {
                self.vector(tile, row, column).store(0);
            }
        }
    }

    /// Works out once what all rows' scores have in common, such as a padding mask.
    fn shared_by_rows(&self, keys: &Span) -> Evaluator<'b, 'k> {
        let block = self.block;
        let mut shared = Evaluator::new(block.e, self.lanes, &[]);
        for column in self.columns(self.tiles.keys) {
            let scores = block.scores(&block.point, keys, column.into(), self.lanes);
            let score = scores.point.expr(block.score_inside());
            shared.hoist(&score, &block.attention.axes.m, &scores.present);
        }
        shared
    }

    /// Turns a row of dot products into weights, and rescales what earlier blocks gave, if it
    /// `has_earlier`.
    fn weigh(&self, row: &Index, keys: &Span, shared: &Evaluator<'b, 'k>, has_earlier: Value<'k>) {
        let block = self.block;
        let e = block.e;
        let point = block.point.with(&block.attention.axes.m, &(&block.queries.origin + row));
        let open = block.open_keys(row);
        let score = |column: u32| {
            let dots = self.vector(&self.scores, row, column).load();
            let scores = block.scores(&point, keys, column.into(), self.lanes);
            block.score_within(&open, &scores, dots, shared)
        };
        let scores = self.columns(self.tiles.keys).map(score).collect_vec();

        let saved = self.softmax(row);
        saved.restore();
        let Weights { weights, shrink } = saved.softmax.add(e, &scores, largest(&scores));
        saved.save();
        for (column, weight) in self.columns(self.tiles.keys).zip(weights) {
            self.vector(&self.scores, row, column).store(weight);
        }
        e.k.when(has_earlier, || self.rescale(row, shrink));
    }

    fn rescale(&self, row: &Index, shrink: Value<'k>) {
        for column in self.columns(self.tiles.width) {
            let output = self.vector(&self.output, row, column);
            let Some(totals) = &self.totals else {
                output.store(output.load() * shrink);
                continue;
            };
            let total = self.vector(totals, row, column);
            let Compensated { sum, lost } = Compensated::add(total.load(), output.load());
            total.store(sum * shrink);
            output.store(lost * shrink);
        }
    }

    fn store(&self, row: &Index) {
        let saved = self.softmax(row);
        saved.restore();
        let largest = saved.softmax.largest.get();
        let total = saved.softmax.total.sum.get();
        for column in self.columns(self.tiles.width) {
            let parts = [&self.output].into_iter().chain(&self.totals);
            let sums = parts.map(|tile| self.vector(tile, row, column).load()).reduce(|a, b| a + b);
            let sums = sums.expect("there is an output");
            self.block.store(row, &column.into(), RowResult { sums, largest, total });
        }
    }
}

/// The largest lane of all `scores`. It may miss a NaN, which then still has a weight of NaN, and so
/// it takes one instruction for each pair.
fn largest<'k>(scores: &[Value<'k>]) -> Value<'k> {
    let larger = |a: Value<'k>, b: Value<'k>| a.lt(b).select(b, a);
    let all = scores.iter().copied().tree_reduce(larger);
    fold_lanes(all.expect("a row is not empty"), larger)
}

/// A softmax whose variables are kept in memory between blocks.
struct SavedSoftmax<'k> {
    softmax: OnlineSoftmax<'k>,
    places: Vec<(claret_kernel::Variable<'k>, Place<'k>)>,
}

impl SavedSoftmax<'_> {
    fn save(&self) {
        for (variable, place) in &self.places {
            place.store(variable.get());
        }
    }

    fn restore(&self) {
        for (variable, place) in &self.places {
            variable.set(place.load());
        }
    }
}
