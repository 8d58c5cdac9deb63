//! Attention on a matrix unit, whose scores never leave registers.
//!
//! A sub-group takes one atom's rows of queries through its part of each block of keys. At the end
//! the parts meet in local memory, each with its own largest score and total weight.

use claret_graph::Expr;
use claret_graph::fuse::HeadSize;
use claret_kernel::ir::Space;
use claret_kernel::{BinaryOp, Bit, Buffer, DType, Index, MatrixUnit, Value};
use itertools::{Itertools, iproduct};

use super::block::{Block, OpenKeys, RowResult, Scores};
use super::softmax::{OnlineSoftmax, RunningSum, Weights, combined, weight};
use super::weighted::{STRIP_ATOMS, SecondProduct};
use crate::emit::{Evaluator, Lanes, Mask, Summation};
use crate::matrix::accumulators::{Accumulators, Rounded, Split};
use crate::matrix::tile::Tile;
use crate::matrix::window::{Span, Window};
use crate::task::atom::Atom;
use crate::templates::combine::across_lanes;

/// The most outputs of a work-item that leave it registers to spare.
pub(super) const ROOMY_OUTPUTS: u32 = 64;
/// In sub-groups this narrow, a compiler copies all the outputs that are scaled on their way into the unit.
const COPYING_LANES: u32 = 8;

/// How a work-item copies its share of an operand to local memory.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Copying {
    /// It reads all its vectors, and then writes them, so that it waits only once.
    AtOnce,
    /// It holds one vector at a time.
    InTurn,
}

/// The sizes of a work-group's tiles.
#[derive(Clone, Copy)]
pub(super) struct Tiles {
    atom: Atom,
    queries: u32,
    parts: u32,
    keys: u32,
    stages: u32,
    /// The features of a key and of a value, padded to what the atom takes.
    pub depth: u32,
    pub width: u32,
}

impl Tiles {
    pub fn new(
        atom: Atom,
        head: HeadSize,
        queries: u32,
        parts: u32,
        keys: u32,
        stages: u32,
    ) -> Self {
        let depth = head.key.next_multiple_of(atom.shape().depth);
        let width = head.value.next_multiple_of(STRIP_ATOMS * atom.shape().columns);
        Self { atom, queries, parts, keys, stages, depth, width }
    }

    /// The weighted values that each work-item sums.
    pub fn outputs(self) -> u32 {
        self.width / self.atom.shape().columns * self.atom.sums()
    }

    /// Among the staged elements, the queries come first, then the keys, then the values.
    fn first_key_element(self) -> u32 {
        self.queries * self.atom.copied_stride(self.depth)
    }

    fn first_value_element(self) -> u32 {
        self.first_key_element() + self.stages * self.keys * self.atom.copied_stride(self.depth)
    }

    /// A row of results is followed by its largest score and its total weight.
    fn result_stride(self) -> u32 {
        self.width + 4
    }

    pub fn local_bytes(self) -> u32 {
        let staged =
            self.first_value_element() + self.stages * self.keys * self.atom.stride(self.width);
        let results = self.parts * self.queries * self.result_stride();
        (staged * self.atom.operand_bytes()).max(results * 4)
    }
}

/// One of the rows that a work-item has sums in.
struct Row<'k> {
    /// Its number in the block of queries.
    number: Index,
    /// The registers of an atom that are in it.
    registers: Vec<u32>,
    open: OpenKeys,
    softmax: OnlineSoftmax<'k>,
}

struct Kernel<'b, 'k> {
    block: &'b Block<'b, 'k>,
    tiles: Tiles,
    copying: Copying,
    unit: MatrixUnit,
    second: &'b SecondProduct,
    staged: Buffer<'k>,
    /// In the same memory as the staged operands, once those are done with.
    results: Tile<'k>,
    dots: Accumulators<'b, 'k>,
    rows: Vec<Row<'k>>,
    /// For each atom of the weighted values, its registers.
    outputs: Vec<Vec<RunningSum<'k>>>,
}

pub(super) fn attend<'b, 'k>(
    block: &'b Block<'b, 'k>,
    tiles: Tiles,
    copying: Copying,
    second: &'b SecondProduct,
) {
    let kernel = Kernel::new(block, tiles, copying, second);
    let e = block.e;
    kernel.copy(&block.query_window(0..tiles.depth), &kernel.queries());
    if tiles.stages > 1 {
        kernel.fetch(&0.into());
    }
    e.commit_copies();
    for turn in 1..tiles.stages - 1 {
        kernel.fetch_ahead(&turn.into());
    }
    e.repeat(&block.turns, |turn| kernel.take_turn(&turn));
    e.await_copies(0);
    e.k.barrier();
    kernel.spill();
    e.k.barrier();
    block.each_vector(tiles.width, |row, feature| kernel.store(row, feature));
}

impl<'b, 'k> Kernel<'b, 'k> {
    fn new(
        block: &'b Block<'b, 'k>,
        tiles: Tiles,
        copying: Copying,
        second: &'b SecondProduct,
    ) -> Self {
        let e = block.e;
        let unit = tiles.atom.unit().expect("the atom is a unit");
        let memory = e.k.local(DType::F32, tiles.local_bytes() / 4);
        let teams = [tiles.queries / unit.rows(), tiles.parts, 1];
        let atoms = [1, tiles.keys / tiles.parts / unit.columns()];
        let dots = Accumulators::new(e, tiles.atom, Split::new(teams, atoms));
        let by_row =
            (0..unit.c.elements()).into_group_map_by(|&it| unit.c.known_position(0, it).row);
        let row = |registers: Vec<u32>| {
            let number = dots.position(0, registers[0]).row;
            let open = block.open_keys(&number);
            Row { number, registers, open, softmax: OnlineSoftmax::new(e, e.summation) }
        };
        let output = |_| RunningSum::new(e, DType::F32, e.summation);
        let atom = |_| (0..unit.c.elements()).map(output).collect();
        Self {
            block,
            tiles,
            copying,
            unit,
            second,
            staged: e.k.buffer(tiles.atom.operand(), Space::Alias { of: memory.id() }),
            results: Tile::new(memory, 0, tiles.result_stride()),
            rows: by_row.into_values().sorted().map(row).collect(),
            outputs: (0..tiles.width / unit.columns()).map(atom).collect(),
            dots,
        }
    }

    fn queries(&self) -> Tile<'k> {
        Tile::copied(self.tiles.atom, self.staged, 0, self.tiles.queries, self.tiles.depth)
    }

    fn first_staged_row(&self, turn: &Index) -> Index {
        turn % self.tiles.stages * self.tiles.keys
    }

    fn keys(&self, turn: &Index) -> Tile<'k> {
        let Tiles { atom, keys, stages, depth, .. } = self.tiles;
        let all =
            Tile::copied(atom, self.staged, self.tiles.first_key_element(), stages * keys, depth);
        all.from(self.first_staged_row(turn), 0)
    }

    fn values(&self, turn: &Index) -> Tile<'k> {
        let stride = self.tiles.atom.stride(self.tiles.width);
        let all = Tile::new(self.staged, self.tiles.first_value_element(), stride);
        all.from(self.first_staged_row(turn), 0)
    }

    fn copy(&self, window: &Window<'_>, tile: &Tile<'k>) {
        let e = self.block.e;
        match self.copying {
            Copying::AtOnce => window.fetch_async(e, tile).write(e),
            Copying::InTurn => window.copy_in_turn(e, tile),
        }
    }

    fn fetch(&self, turn: &Index) {
        let block = self.block;
        let span = block.keys(turn);
        self.copy(&block.key_window(&span, 0..self.tiles.depth), &self.keys(turn));
        self.copy(&block.value_window(&span, 0..self.tiles.width), &self.values(turn));
    }

    /// A turn past the last has an empty batch of copies, so that waits count the same.
    fn fetch_ahead(&self, turn: &Index) {
        let e = self.block.e;
        e.when_below(turn, &self.block.turns, || self.fetch(turn));
        e.commit_copies();
    }

    /// The width of the vectors that scores are computed in.
    fn score_lanes(&self) -> Lanes {
        Lanes(self.unit.c.run().min(4))
    }

    /// The vectors of dot products in `row`: each one's atom, and its registers there.
    fn vectors<'r>(&self, row: &'r Row<'k>) -> Vec<(usize, &'r [u32])> {
        let runs = row.registers.chunks(self.score_lanes().0 as usize);
        iproduct!(0..self.dots.sums.len(), runs).collect()
    }

    fn scores(&self, row: &Row<'k>, keys: &Span) -> Vec<Scores> {
        let point = self.block.row_point(&row.number);
        let scores = |(atom, registers): (usize, &[u32])| {
            let column = self.dots.position(atom, registers[0]).column;
            self.block.scores(&point, keys, column, self.score_lanes())
        };
        self.vectors(row).into_iter().map(scores).collect()
    }

    /// Combines `value` over the work-items that have sums in the same rows.
    fn along_row(&self, op: BinaryOp, value: Value<'k>) -> Value<'k> {
        let lane = self.block.e.index(&self.dots.lane).cast(DType::I32);
        let columns = self.unit.c.lane.iter().positions(|bit| matches!(bit, Bit::Column(_)));
        columns.fold(value, |value, bit| {
            value.binary(op, value.shuffle(lane ^ (1_i64 << bit), self.unit.lanes()))
        })
    }

    fn take_turn(&self, turn: &Index) {
        let block = self.block;
        let e = block.e;
        if self.tiles.stages == 1 {
            self.fetch(turn);
            e.commit_copies();
        }
        let span = block.keys(turn);
        let scores = self.rows.iter().map(|row| self.scores(row, &span)).collect_vec();
        let mut loaded = Evaluator::new(e, self.score_lanes(), &[]);
        for Scores { point, present, .. } in scores.iter().flatten() {
            loaded.preload([block.score_inside()], point, present);
        }
        e.await_copies(self.tiles.stages.saturating_sub(2));
        e.k.barrier();
        if self.tiles.stages > 1 {
            self.fetch_ahead(&(turn + (self.tiles.stages - 1)));
        }

        for dot in self.dots.all() {
            dot.set(0);
        }
        self.dots.multiply(&self.queries(), &self.keys(turn), self.tiles.depth, Rounded::NotYet);

        let registers = self.unit.c.elements() as usize;
        let mut weights = vec![e.k.zero(DType::F32); self.dots.sums.len() * registers];
        let mut shrinks = weights[..registers].to_vec();
        for (row, scores) in self.rows.iter().zip(&scores) {
            let weighed = self.weigh(row, scores, &loaded);
            for ((atom, own), vector) in self.vectors(row).into_iter().zip(weighed.weights) {
                for (lane, &register) in (0..).zip(own) {
                    weights[atom * registers + register as usize] = vector.lane(lane);
                    shrinks[register as usize] = weighed.shrink;
                }
            }
        }
        self.add_values(&weights, &shrinks, &self.values(turn));
        if self.tiles.stages == 1 {
            e.k.barrier();
        }
    }

    /// Turns this work-item's dot products in `row` into weights.
    fn weigh(&self, row: &Row<'k>, scores: &[Scores], loaded: &Evaluator<'_, 'k>) -> Weights<'k> {
        let e = self.block.e;
        let vector = |(atom, registers): (usize, &[u32])| {
            let sums = &self.dots.sums[atom];
            e.k.pack(&registers.iter().map(|&at| sums[at as usize].get()).collect_vec())
        };
        let dots = self.vectors(row).into_iter().map(vector).collect_vec();
        let scores = scores
            .iter()
            .zip(&dots)
            .map(|(own, &dots)| self.block.score_within(&row.open, own, dots, loaded));
        let scores = scores.collect_vec();
        if self.tiles.atom.is_hi_lo() {
            // A dot product that is not finite spoils the total, whatever the score makes of it.
            let total = row.softmax.total.sum;
            total.set(combined(BinaryOp::Add, &dots).mul_add(0, total.get()));
        }
        row.softmax.add(e, &scores, self.along_row(BinaryOp::Max, combined(BinaryOp::Max, &scores)))
    }

    /// Adds `weights` times `values` to the outputs, each register of which first `shrinks`.
    fn add_values(&self, weights: &[Value<'k>], shrinks: &[Value<'k>], values: &Tile<'k>) {
        let e = self.block.e;
        let left = self.second.left(e, weights);
        // A unit may truncate, so only rounded products are added to the outputs by the unit itself.
        let is_rounded = self.tiles.atom.rounds() || self.tiles.atom.operand().is_half();
        let would_spill =
            self.unit.lanes() <= COPYING_LANES && self.tiles.outputs() > ROOMY_OUTPUTS;
        let is_in_place = is_rounded && e.summation == Summation::Sequential && !would_spill;
        for (strip, outputs) in (0..).zip(self.outputs.chunks(STRIP_ATOMS as usize)) {
            let initial = |(output, &shrink): (&RunningSum<'k>, &Value<'k>)| match is_in_place {
                true => output.sum.get() * shrink,
                false => e.k.zero(DType::F32),
            };
            let atom =
                |outputs: &Vec<RunningSum<'k>>| outputs.iter().zip(shrinks).map(initial).collect();
            let mut sums = outputs.iter().map(atom).collect_vec();
            let values = values.from(0, strip * self.second.strip());
            self.second.multiply(e, &self.dots, &left, &values, &mut sums);
            let all = outputs.iter().flatten().zip(sums.into_iter().flatten());
            for ((output, sum), &shrink) in all.zip(shrinks.iter().cycle()) {
                if is_in_place { output.sum.set(sum) } else { output.add(shrink, sum) }
            }
        }
    }

    /// Leaves each part's weighted values and statistics in the tile of results.
    fn spill(&self) {
        let e = self.block.e;
        let part = &e.thread / self.unit.lanes() % self.tiles.parts;
        let column = |register: u32| self.unit.c.position(&self.dots.lane, register).column;
        for row in &self.rows {
            let results = self.results.from(&part * self.tiles.queries + &row.number, 0);
            for (strip, outputs) in (0..).zip(self.outputs.chunks(STRIP_ATOMS as usize)) {
                let vectors: Vec<Vec<(u32, u32)>> = match self.second.interleaves_atoms() {
                    true => {
                        let across = |&it: &u32| (0..STRIP_ATOMS).map(|atom| (atom, it)).collect();
                        row.registers.iter().map(across).collect()
                    }
                    false => {
                        let runs = row.registers.chunks(self.score_lanes().0 as usize);
                        let along =
                            |(atom, run): (u32, &[u32])| run.iter().map(|&it| (atom, it)).collect();
                        iproduct!(0..STRIP_ATOMS, runs).map(along).collect()
                    }
                };
                for vector in vectors {
                    let (atom, register) = vector[0];
                    let feature =
                        self.second.feature(atom, column(register)) + strip * self.second.strip();
                    let sum =
                        |&(atom, at): &(u32, u32)| outputs[atom as usize][at as usize].sum.get();
                    let sums = e.k.pack(&vector.iter().map(sum).collect_vec());
                    results.place(e, 0, feature, sums.lanes()).store(sums);
                }
            }
            let total = self.along_row(BinaryOp::Add, row.softmax.total.sum.get());
            let statistics = e.k.pack(&[row.softmax.largest.get(), total]);
            e.when_below(&column(0), 1, || {
                results.place(e, 0, self.tiles.width, 2).store(statistics)
            });
        }
    }

    /// Joins the parts of one vector of results, and stores it.
    fn store(&self, row: &Index, feature: &Index) {
        let e = self.block.e;
        let Tiles { queries, parts, width, .. } = self.tiles;
        let part = |part: u32| {
            let results = self.results.from(row.least(queries - 1) + part * queries, 0);
            let statistics = results.place(e, 0, width, 2).load();
            let sums = results.place(e, 0, feature, 4).load();
            RowResult { sums, largest: statistics.lane(0), total: statistics.lane(1) }
        };
        let all = (0..parts).map(part).collect_vec();
        let largest = combined(BinaryOp::Max, &all.iter().map(|part| part.largest).collect_vec());
        let joined = |of: fn(&RowResult<'k>) -> Value<'k>| {
            let scaled = |part: &RowResult<'k>| match parts {
                1 => of(part),
                _ => of(part) * weight(e, part.largest, largest),
            };
            e.k.variable(all.iter().map(scaled).reduce(|a, b| a + b).expect("there is a part"))
        };
        let sums = joined(|part| part.sums);
        let total = joined(|part| part.total);
        let largest = e.k.variable(largest);

        // The lo part of an infinity is NaN, so what is not finite is computed again.
        if self.tiles.atom.is_hi_lo() {
            let probe = (across_lanes(BinaryOp::Add, sums.get()) + total.get()) * 0.0;
            e.k.when(probe.ne(0), || {
                let again = self.by_plain_loops(row, feature);
                sums.set(again.sums);
                largest.set(again.largest);
                total.set(again.total);
            });
        }
        let result = RowResult { sums: sums.get(), largest: largest.get(), total: total.get() };
        self.block.store(row, feature, result);
    }

    /// The vector of four results in `row` that starts at `feature`, one key at a time.
    fn by_plain_loops(&self, row: &Index, feature: &Index) -> RowResult<'k> {
        let block = self.block;
        let e = block.e;
        let attention = block.attention;
        let (point, mask) = block.result_point(row, feature, Lanes(4));
        let softmax = OnlineSoftmax::new(e, Summation::Compensated);
        let sums = RunningSum::new(e, DType::F32.vector(4), Summation::Compensated);
        let scalar = |expr: Expr, results: &[Value<'k>]| {
            Evaluator::new(e, Lanes(1), results).value(&expr, &Mask::default())
        };
        let take_key = |key: Index| {
            let point = point.with(&attention.axes.k, &key);
            let dot = e.k.variable(e.k.zero(DType::F32));
            e.repeat(attention.depth.extent(), |feature| {
                let point = point.with(std::slice::from_ref(&attention.depth), &feature);
                let query = scalar(point.expr(&attention.query), &[]);
                dot.set(query.mul_add(scalar(point.expr(&attention.key), &[]), dot.get()));
            });
            let score = scalar(point.expr(&attention.score), &[dot.get()]);
            let Weights { weights, shrink } = softmax.add(e, &[score], score);
            let value =
                Evaluator::new(e, Lanes(4), &[]).value(&point.expr(&attention.value), &mask);
            sums.add(shrink, value.splat(4) * weights[0]);
        };
        e.repeat(&block.turns, |turn| {
            let keys = block.keys(&turn);
            e.repeat(keys.inside(), |key| take_key(&keys.origin + key));
        });
        RowResult {
            sums: sums.sum.get(),
            largest: softmax.largest.get(),
            total: softmax.total.sum.get(),
        }
    }
}
