//! Attention on a GPU with no matrix unit.
//!
//! The output stays in registers, and keys and values pass through one tile of local memory, a
//! slice of their features at a time. So a head of 256 needs under 16 KiB of it. Each slice is
//! fetched while the one before it is multiplied, unless registers are few.

use std::ops::Range;

use claret_graph::fuse::HeadSize;
use claret_kernel::{BinaryOp, Buffer, DType, Index, Target};
use itertools::{Itertools, iproduct};

use super::block::{Block, RowResult, Scores};
use super::softmax::{OnlineSoftmax, RunningSum, Weights, combined};
use crate::emit::{Evaluator, Lanes};
use crate::matrix::accumulators::{Accumulators, Rounded, Split};
use crate::matrix::tile::Tile;
use crate::matrix::window::{Span, Window};
use crate::task::atom::Atom;
use crate::templates::combine::Teams;

const LANES: Lanes = Lanes(4);
/// The most outputs that a work-item holds, and the most elements that it fetches at once.
const MOST_REGISTERS: u32 = 64;
/// The most work-items that share a row of scores.
const LARGEST_TEAM: u32 = 8;
/// Each row has three numbers in local memory, at these columns.
const SHRINK: u32 = 0;
const LARGEST: u32 = 1;
const TOTAL: u32 = 2;
const ROW_WORDS: u32 = 3;

/// Features, cut into equal slices.
#[derive(Clone, Copy)]
struct Slices {
    count: u32,
    size: u32,
}

impl Slices {
    /// The fewest slices of at most `most` features, each a multiple of `unit`.
    fn new(features: u32, most: u32, unit: u32) -> Self {
        let count = features.div_ceil(most);
        Self { count, size: features.div_ceil(count).next_multiple_of(unit) }
    }

    fn total(self) -> u32 {
        self.count * self.size
    }

    fn nth(self, number: u32) -> Range<u32> {
        number * self.size..(number + 1) * self.size
    }
}

/// How long the queries stay in local memory.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Queries {
    Throughout,
    /// Each slice of them is staged again with each slice of keys.
    ForOneSlice,
}

/// The sizes of a work-group's tiles.
#[derive(Clone, Copy)]
pub(super) struct Tiles {
    pub threads: u32,
    pub queries: u32,
    pub keys: u32,
    depth: Slices,
    width: Slices,
    residence: Queries,
    /// Whether the next slice is held in registers while this one is multiplied.
    prefetches: bool,
}

/// A slice of an operand, and the tile that it goes to.
type Staging<'b, 'k> = (Window<'b>, Tile<'k>);

fn stride(columns: u32) -> u32 {
    Atom::Fma.stride(columns)
}

impl Tiles {
    /// The widest slices that fit `target`, if any do.
    pub fn new(
        target: &Target,
        head: HeadSize,
        threads: u32,
        queries: u32,
        keys: u32,
    ) -> Option<Self> {
        let options = iproduct!([256, 128, 64, 32], [Queries::Throughout, Queries::ForOneSlice]);
        let tiles = |(most, residence)| Self {
            threads,
            queries,
            keys,
            depth: Slices::new(head.key, most, LANES.0),
            width: Slices::new(head.value, most, 32),
            residence,
            prefetches: !target.has_few_registers(),
        };
        let fitting =
            options.map(tiles).filter(|it| it.is_even() && it.local_bytes() <= target.local_memory);
        // The first of those that spill least.
        let limit = target.item_registers.unwrap_or(u32::MAX);
        fitting.min_by_key(|tiles| tiles.live_registers().saturating_sub(limit))
    }

    /// An estimate of the most registers that a work-item needs at once.
    pub fn live_registers(self) -> u32 {
        /// Positions, counters and the softmax.
        const FIXED: u32 = 32;
        let slice = self.depth.size.max(self.width.size);
        let queries = if self.residence == Queries::Throughout { 0 } else { self.queries };
        // Each vector that is on its way to local memory also has its addresses.
        let fetched = 3 * (self.keys + queries) * slice / (2 * self.threads);
        let fetched = if self.prefetches { fetched } else { 0 };
        let sums = self.queries * self.keys.max(self.width.size) / self.threads;
        // Each score may have a mask of its own.
        let masks = self.queries * self.keys / self.threads;
        FIXED + self.outputs() + 4 * sums + masks + fetched
    }

    /// Whether the work-items can share every step evenly, within their registers.
    fn is_even(self) -> bool {
        let divides = |columns: u32| self.split(columns).tile(Atom::Fma).columns == columns;
        (1..=LARGEST_TEAM).contains(&(self.threads / self.queries))
            && divides(self.keys)
            && divides(self.width.size)
            && self.outputs() <= MOST_REGISTERS
            && self.keys * self.depth.size.max(self.width.size) <= MOST_REGISTERS * self.threads
    }

    /// The outputs that each work-item holds.
    pub fn outputs(self) -> u32 {
        self.queries * self.width.total() / self.threads
    }

    /// The features of a key and its value together.
    pub fn features(self) -> u32 {
        self.depth.total() + self.width.total()
    }

    /// The slices that a block of keys takes.
    pub fn phases(self) -> u32 {
        self.depth.count + self.width.count
    }

    /// The elements that are staged for a block of keys.
    pub fn staged_per_block(self) -> u32 {
        let queries = if self.residence == Queries::Throughout { 0 } else { self.queries };
        self.keys * self.features() + queries * self.depth.total()
    }

    fn query_columns(self) -> u32 {
        match self.residence {
            Queries::Throughout => self.depth.total(),
            Queries::ForOneSlice => self.depth.size,
        }
    }

    /// The elements of the tile that holds a slice of keys, of values, or at the end of the output.
    fn shared_elements(self) -> u32 {
        let keys = self.keys * stride(self.depth.size);
        let values = self.width.size * stride(self.keys);
        keys.max(values).max(self.queries * stride(self.width.size))
    }

    pub fn local_bytes(self) -> u64 {
        let rows = self.queries * (stride(self.query_columns()) + stride(self.keys) + ROW_WORDS);
        // Two reductions across teams take a word for each work-item, and so may their shuffles.
        u64::from(rows + self.shared_elements() + 3 * self.threads) * 4
    }

    /// How the work-group divides a product with `columns` columns.
    fn split(self, columns: u32) -> Split {
        let down = self.queries.min(self.threads / 8);
        let across = self.threads / down;
        Split::new([down, across, 1], [self.queries / down, columns / across])
    }
}

struct Kernel<'b, 'k> {
    block: &'b Block<'b, 'k>,
    tiles: Tiles,
    queries: Tile<'k>,
    shared: Buffer<'k>,
    scores: Tile<'k>,
    rows: Tile<'k>,
    /// A team takes one row of scores.
    teams: Teams,
    softmax: OnlineSoftmax<'k>,
    /// For each slice of features, this work-item's outputs.
    outputs: Vec<Vec<RunningSum<'k>>>,
}

pub(super) fn attend(block: &Block<'_, '_>, tiles: Tiles) {
    let e = block.e;
    let output = |_| RunningSum::new(e, DType::F32, e.summation);
    let slice = |_| (0..tiles.outputs() / tiles.width.count).map(output).collect();
    let kernel = Kernel {
        block,
        tiles,
        queries: Tile::local(e, DType::F32, tiles.queries, stride(tiles.query_columns())),
        shared: e.k.local(DType::F32, tiles.shared_elements()),
        scores: Tile::local(e, DType::F32, tiles.queries, stride(tiles.keys)),
        rows: Tile::local(e, DType::F32, tiles.queries, ROW_WORDS),
        teams: Teams::adjacent(e, tiles.threads / tiles.queries),
        softmax: OnlineSoftmax::new(e, e.summation),
        outputs: (0..tiles.width.count).map(slice).collect(),
    };
    let mut first = kernel.key_slice(&block.keys(&0.into()), 0);
    if tiles.residence == Queries::Throughout {
        first.push((block.query_window(0..tiles.depth.total()), kernel.queries.clone()));
    }
    kernel.stage_after(&first, || ());
    e.repeat(&block.turns, |turn| {
        let keys = block.keys(&turn);
        kernel.find_weights(&keys);
        kernel.add_values(&keys, &block.keys(&(turn + 1)));
    });
    kernel.store();
}

impl<'b, 'k> Kernel<'b, 'k> {
    fn shared_tile(&self, columns: u32) -> Tile<'k> {
        Tile::new(self.shared, 0, stride(columns))
    }

    fn key_slice(&self, keys: &Span, slice: u32) -> Vec<Staging<'b, 'k>> {
        let block = self.block;
        let features = self.tiles.depth.nth(slice);
        let tile = self.shared_tile(self.tiles.depth.size);
        let mut operands = vec![(block.key_window(keys, features.clone()), tile)];
        if self.tiles.residence == Queries::ForOneSlice {
            operands.push((block.query_window(features), self.queries.clone()));
        }
        operands
    }

    fn value_slice(&self, keys: &Span, slice: u32) -> Vec<Staging<'b, 'k>> {
        let window = self.block.value_window(keys, self.tiles.width.nth(slice)).transposed();
        vec![(window, self.shared_tile(self.tiles.keys))]
    }

    /// Writes `operands` to their tiles, once `work` is done.
    fn stage_after(&self, operands: &[Staging<'b, 'k>], work: impl FnOnce()) {
        let e = self.block.e;
        if !self.tiles.prefetches {
            work();
            for (window, tile) in operands {
                window.copy_in_turn(e, tile);
            }
            return;
        }
        let fetched = operands.iter().map(|(window, tile)| window.fetch(e, tile)).collect_vec();
        work();
        for operand in fetched {
            operand.write(e);
        }
    }

    /// Runs `multiply` on the slice that has been written, and then writes the `next`.
    fn phase(&self, next: &[Staging<'b, 'k>], multiply: impl FnOnce()) {
        self.stage_after(next, || {
            self.block.e.k.barrier();
            multiply();
            self.block.e.k.barrier();
        });
    }

    /// Leaves the weights of `keys` in the tile of scores, and stages the first slice of values.
    fn find_weights(&self, keys: &Span) {
        let block = self.block;
        let e = block.e;
        let depth = self.tiles.depth;
        let row = &self.teams.team;
        let turns = self.tiles.keys / (LANES.0 * self.teams.size);
        let columns =
            (0..turns).map(|turn| (&self.teams.member + turn * self.teams.size) * LANES.0);
        let columns = columns.collect_vec();
        let point = block.row_point(row);
        let own = columns.iter().map(|column| block.scores(&point, keys, column.clone(), LANES));
        let own = own.collect_vec();
        let mut loaded = Evaluator::new(e, LANES, &[]);
        if self.tiles.prefetches {
            for Scores { point, present, .. } in &own {
                loaded.preload([&block.attention.score], point, present);
            }
        }

        let dots = Accumulators::new(e, Atom::Fma, self.tiles.split(self.tiles.keys));
        for slice in 0..depth.count {
            let is_last = slice + 1 == depth.count;
            let next =
                if is_last { self.value_slice(keys, 0) } else { self.key_slice(keys, slice + 1) };
            let queries = match self.tiles.residence {
                Queries::Throughout => self.queries.from(0, depth.nth(slice).start),
                Queries::ForOneSlice => self.queries.clone(),
            };
            self.phase(&next, || {
                dots.multiply(
                    &queries,
                    &self.shared_tile(depth.size),
                    depth.size,
                    Rounded::Already,
                );
                if is_last {
                    dots.spill(&self.scores);
                }
            });
        }

        let places = columns.iter().map(|it| self.scores.place(e, row, it, LANES.0)).collect_vec();
        let scores =
            own.iter().zip(&places).map(|(own, dots)| block.score(own, dots.load(), &loaded));
        let scores = scores.collect_vec();
        let most = self.teams.combine(e, BinaryOp::Max, combined(BinaryOp::Max, &scores));
        let Weights { weights, shrink } = self.softmax.add(e, &scores, most);
        for (place, weight) in places.iter().zip(weights) {
            place.store(weight);
        }
        e.when_below(&self.teams.member, 1, || self.rows.place(e, row, SHRINK, 1).store(shrink));
    }

    /// Adds the weighted values of `keys` to the outputs, and stages the first slice of `next_keys`.
    fn add_values(&self, keys: &Span, next_keys: &Span) {
        let e = self.block.e;
        let width = self.tiles.width;
        for (slice, outputs) in (0..).zip(&self.outputs) {
            let next = match slice + 1 < width.count {
                true => self.value_slice(keys, slice + 1),
                false => self.key_slice(next_keys, 0),
            };
            self.phase(&next, || {
                let added = Accumulators::new(e, Atom::Fma, self.tiles.split(width.size));
                let values = self.shared_tile(self.tiles.keys);
                added.multiply(&self.scores, &values, self.tiles.keys, Rounded::Already);
                for (atom, (output, sum)) in outputs.iter().zip(added.all()).enumerate() {
                    let shrink = self.rows.place(e, added.position(atom, 0).row, SHRINK, 1).load();
                    output.add(shrink, sum.get());
                }
            });
        }
    }

    /// Runs the stores, a slice of features at a time.
    fn store(&self) {
        let e = self.block.e;
        let width = self.tiles.width;
        let total = self.teams.combine(e, BinaryOp::Add, self.softmax.total.sum.get());
        e.when_below(&self.teams.member, 1, || {
            self.rows.place(e, &self.teams.team, LARGEST, 1).store(self.softmax.largest.get());
            self.rows.place(e, &self.teams.team, TOTAL, 1).store(total);
        });
        let tile = self.shared_tile(width.size);
        for (slice, outputs) in (0..).zip(&self.outputs) {
            let sums = Accumulators::new(e, Atom::Fma, self.tiles.split(width.size));
            for (sum, output) in sums.all().zip(outputs) {
                sum.set(output.sum.get());
            }
            e.k.barrier();
            sums.spill(&tile);
            e.k.barrier();
            self.block.each_vector(width.size, |row: &Index, column: &Index| {
                let result = RowResult {
                    sums: tile.place(e, row, column, LANES.0).load(),
                    largest: self.rows.place(e, row, LARGEST, 1).load(),
                    total: self.rows.place(e, row, TOTAL, 1).load(),
                };
                self.block.store(row, &(column + width.nth(slice).start), result);
            });
        }
    }
}
