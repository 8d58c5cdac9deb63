//! A contraction's sums on a GPU, by a multi-stage pipeline: slices of the operands go round stages
//! in local memory, with later ones loading while the first is multiplied.

use claret_kernel::ir::{Space, Stmt};
use claret_kernel::{Buffer, DType, Index, Position, Value};
use itertools::Itertools;

use super::block::Block;
use super::epilogue::Epilogues;
use crate::emit::{Evaluator, Lanes};
use crate::matrix::accumulators::{Accumulators, Left, Rounded};
use crate::matrix::decode::{self, Record};
use crate::matrix::tile::Tile;
use crate::matrix::warp_group::{SharedOperand, write_lo_parts};
use crate::matrix::window::{Fetched, Window};
use crate::task::Right;

/// The stages of the right operand come first, then its lo parts, then the left operand's stages.
struct Pipeline<'b, 'k> {
    block: &'b Block<'b, 'k>,
    /// The same memory, as each operand's type.
    left_memory: Buffer<'k>,
    right_memory: Buffer<'k>,
    /// Whether each slice has a stage of its own.
    all_fit: bool,
    /// The slices that are fetched before the first is multiplied.
    ahead: u32,
}

/// Where a slice is staged.
struct Stage<'k> {
    left: Tile<'k>,
    right: SharedOperand<'k>,
}

/// Runs the whole of `block`. Its sums go through a tile of local memory, which takes the stages' place.
pub(super) fn run<'k>(block: &Block<'_, 'k>) {
    let e = block.e;
    let layout = block.layout;
    let atom = layout.atom;
    let memory = e.k.local(atom.sum_type(), layout.local_bytes() / 4);
    let pipeline = Pipeline::new(block, memory);
    let epilogues = pipeline.fill(|| Epilogues::start(block));

    let sums = Accumulators::new(e, atom, layout.tiling.split);
    let totals = block.totals(sums.all());
    let take_turn = |turn: Index| {
        pipeline.await_slice(&turn);
        pipeline.multiply(&sums, &turn);
    };
    block.each_turn(take_turn, || {
        pipeline.await_products();
        totals.end_block();
    });
    pipeline.drain();
    totals.finish();

    let c = Tile::new(memory, 0, layout.sum_stride());
    if layout.records.is_some() {
        sums.spill_transposed(&c);
    } else if atom.is_hi_lo() {
        let steps = &block.turns * (layout.tiling.depth / layout.tile.depth);
        sums.spill_hi_lo(&c, &steps, &|position, k| pipeline.term(position, k));
    } else {
        sums.spill(&c);
    }
    e.k.barrier();
    epilogues.finish(&c);
}

impl<'b, 'k> Pipeline<'b, 'k> {
    fn new(block: &'b Block<'b, 'k>, memory: Buffer<'k>) -> Self {
        let layout = block.layout;
        let alias = |dtype| block.e.k.buffer(dtype, Space::Alias { of: memory.id() });
        let left_memory =
            alias(if layout.records.is_some() { DType::U32 } else { layout.atom.operand() });
        let right_memory = match layout.atom.unit() {
            Some(unit) if unit.b_type != left_memory.dtype() => alias(unit.b_type),
            _ => left_memory,
        };
        let all_fit = block.turns.is_at_most(layout.tiling.stages);
        // One stage is being multiplied, and overlapped products may still be reading the one before.
        let in_use = if all_fit { 0 } else { 1 + u32::from(layout.overlaps()) };
        Self { block, left_memory, right_memory, all_fit, ahead: layout.tiling.stages - in_use }
    }

    fn stage(&self, turn: &Index) -> Stage<'k> {
        let layout = self.block.layout;
        let atom = layout.atom;
        let depth = layout.tiling.depth;
        let tile = |memory, first_row: Index, rows| {
            Tile::copied(atom, memory, first_row * atom.copied_stride(depth), rows, depth)
        };
        let stages = layout.tiling.stages;
        let lo_stages = layout.lo_stages();
        let rows = layout.tile.rows;
        let columns = layout.tile.columns;
        let right = |number: Index| tile(self.right_memory, number * columns, columns);
        let left = match layout.records {
            Some(records) => {
                let words = layout.record_words(records);
                let start =
                    turn % stages * (rows / records.columns() * words) + layout.right_bytes() / 4;
                Tile::new(self.left_memory, start, words)
            }
            None => {
                tile(self.left_memory, turn % stages * rows + (stages + lo_stages) * columns, rows)
            }
        };
        Stage {
            left,
            right: SharedOperand {
                whole: right(turn % stages),
                lo: (lo_stages > 0).then(|| right(turn % lo_stages + stages)),
            },
        }
    }

    /// Starts staging the product's right operand for `turn`.
    fn fetch_right(&self, turn: &Index) -> Fetched<'k> {
        let e = self.block.e;
        let stage = self.stage(turn);
        match self.block.layout.records {
            Some(records) => self.block.records(turn, records).fetch_async(e, &stage.left),
            None => self.block.right(turn).fetch_async(e, &stage.right.whole),
        }
    }

    /// The same for its left operand, which ends the slice's batch of copies.
    fn fetch_left(&self, turn: &Index) -> Fetched<'k> {
        let e = self.block.e;
        let Stage { left, right } = self.stage(turn);
        let tile = if self.block.layout.records.is_some() { right.whole } else { left };
        let fetched = self.block.left(turn).fetch_async(e, &tile);
        e.commit_copies();
        fetched
    }

    /// Starts staging the slice for `turn`.
    fn fetch(&self, turn: &Index) -> Vec<Fetched<'k>> {
        vec![self.fetch_right(turn), self.fetch_left(turn)]
    }

    /// Ends the staging of what async copies could not move.
    fn write(&self, fetched: Vec<Fetched<'k>>) {
        for operand in fetched {
            operand.write(self.block.e);
        }
    }

    /// Waits for this work-item's own copies of the oldest slice.
    fn await_copies(&self) {
        self.block.e.await_copies(if self.all_fit { 0 } else { self.ahead.max(1) - 1 });
    }

    fn make_lo_parts(&self, turn: &Index) {
        let SharedOperand { whole, lo } = self.stage(turn).right;
        if let (Some(lo), Some(unit)) = (lo, self.block.layout.atom.unit()) {
            self.await_copies();
            write_lo_parts(self.block.e, unit, &self.block.right(turn), &whole, &lo);
        }
    }

    /// Starts on the first slices, and runs `meanwhile`. Weights come first, since they need not wait
    /// for the kernel before this one.
    fn fill<T>(&self, meanwhile: impl FnOnce() -> T) -> T {
        let turns = || (0..self.ahead).map(Index::from);
        let mut fetched = turns().map(|turn| self.fetch_right(&turn)).collect_vec();
        fetched.extend(turns().map(|turn| self.fetch_left(&turn)));
        let result = meanwhile();
        self.write(fetched);
        self.make_lo_parts(&0.into());
        result
    }

    fn await_slice(&self, turn: &Index) {
        let k = self.block.e.k;
        if self.ahead == 0 {
            k.barrier();
            self.write(self.fetch(turn));
            self.make_lo_parts(turn);
        }
        self.await_copies();
        k.barrier();
    }

    /// Starts filling the stage that is free during `turn`.
    fn refill(&self, turn: &Index) -> Vec<Fetched<'k>> {
        if self.all_fit || self.ahead == 0 { Vec::new() } else { self.fetch(&(turn + self.ahead)) }
    }

    /// The unit's `A` in a `tile` of a stage. Records are read into registers now.
    fn left_operand(&self, sums: &Accumulators<'_, 'k>, tile: Tile<'k>) -> Left<'k> {
        let layout = self.block.layout;
        let Some(records) = layout.records else { return Left::Staged(tile) };
        let record = |repeat: u32, number: u32| {
            let own =
                tile.from(sums.first_row(repeat) / records.columns(), number * records.words());
            let vectors = decode::vectors(records, &sums.lane).into_iter();
            let loaded =
                vectors.map(|(word, length)| own.place(self.block.e, 0, word, length).load());
            Record::new(records, &loaded.collect_vec())
        };
        let row = |repeat| {
            (0..layout.tiling.depth / records.depth).map(|number| record(repeat, number)).collect()
        };
        Left::Quantized((0..layout.tiling.split.atoms.down).map(row).collect())
    }

    /// Adds a slice's products to `sums`, and meanwhile refills the stage that is free.
    fn multiply(&self, sums: &Accumulators<'_, 'k>, turn: &Index) {
        let layout = self.block.layout;
        let Stage { left, right } = self.stage(turn);
        if layout.is_warp_group() && layout.records.is_none() && layout.atom.takes_staged() {
            let started = sums.start_staged(&left, &right.whole, layout.tiling.depth);
            self.write(self.refill(turn));
            return if layout.overlaps() { sums.await_earlier(started) } else { started.finish() };
        }
        let left = self.left_operand(sums, left);
        let own_terms = layout.tiling.depth / layout.tiling.split.teams.depth;
        let instructions = layout.atom.unit().map_or(0, |unit| own_terms / unit.depth());
        let start = |instructions: std::ops::Range<u32>| {
            sums.start_warp_group(
                &sums.load_left(&left, instructions.clone()),
                &right,
                instructions,
            )
        };
        if layout.overlaps() {
            // One half of the slice runs while the registers of the next are loaded.
            let half = instructions / 2;
            let first = start(0..half);
            let fetched = self.refill(turn);
            sums.await_earlier(first);
            let second = start(half..2 * half);
            self.write(fetched);
            sums.await_earlier(second);
        } else if layout.is_warp_group() {
            let pending = start(0..instructions);
            self.write(self.refill(turn));
            if self.ahead > 0 && !self.block.turns.is(1) {
                self.make_lo_parts(&(turn + 1));
            }
            pending.finish();
        } else {
            let rounded = match self.block.contraction.b {
                Right::Packed(..) => Rounded::Already,
                _ => Rounded::NotYet,
            };
            let fetched = self.refill(turn);
            sums.multiply_left(&left, &right.whole, layout.tiling.depth, rounded);
            self.write(fetched);
        }
    }

    /// Waits until the accumulators hold all that has been multiplied.
    fn await_products(&self) {
        if self.block.layout.overlaps() {
            self.block.e.k.push(Stmt::WarpGroupMmaWait(0));
        }
    }

    /// Waits until nothing uses the stages.
    fn drain(&self) {
        self.await_products();
        self.block.e.await_copies(0);
        self.block.e.k.barrier();
    }

    /// The two factors of the block's own term number `k` at a position in the tile, from global
    /// memory.
    fn term(&self, position: &Position, k: &Index) -> [Value<'k>; 2] {
        let (turn, column) = k.div_mod(&self.block.layout.tiling.depth.into());
        let factor = |window: Window<'_>, row: &Index| {
            let (element, inside) =
                window.at(&Position { row: row.clone(), column: column.clone() });
            Evaluator::new(self.block.e, Lanes(1), &[]).value_or_zero(&element, &inside, DType::F32)
        };
        [
            factor(self.block.left(&turn), &position.row),
            factor(self.block.right(&turn), &position.column),
        ]
    }
}
