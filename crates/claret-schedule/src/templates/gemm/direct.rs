//! The configs of products with no local memory, and the model of their cost.
//!
//! On a phone's GPU, local memory is the cache or little faster, and barriers are dear. So the
//! work-items share nothing but that cache. No number here was fitted to a measurement.

use claret_graph::Schedule;
use claret_graph::fuse::volume;
use claret_kernel::{DeviceClass, Index, Target, Var};
use itertools::iproduct;

use super::Gemm;
use super::block::{Block, Grid};
use super::register_tile::{RegisterTile, Share};
use super::tiling::{Instruction, Layout, Problem, Tiling};
use crate::emit::{Emitter, Lanes, Summation};
use crate::matrix::accumulators::Split;
use crate::task::atom::Atom;
use crate::task::point::Point;
use crate::task::sizes::Sizes;
use crate::task::{Contraction, Right, Task};
use crate::templates::template::{Cost, Template, max_threads, overloads, spill_factor};

/// The deepest slice whose terms are added as halves. Each half of a pair takes every other term.
const MOST_PAIRED_TERMS: u32 = 32;

/// The terms in a slice, deepest first.
const DEPTHS: [u32; 5] = [64, 32, 16, 8, 4];
/// The sums in one store of the epilogue, which are a pixel.
const STORED_LANES: u32 = 4;
/// A work-group of fewer work-items than this takes as long as one of this many.
const WAVE_ITEMS: f64 = 32.0;

// Costs, in a work-item's instructions.
/// Finding and loading one register of an operand.
const LOADED_REGISTER: f64 = 1.5;
/// Decoding one quantised weight.
const DECODE: f64 = 3.0;
/// Finding one row's place in a convolution's window, and whether that is padding.
const WINDOW: f64 = 10.0;
/// Adding a pair of halves to its `F32` sum.
const WIDEN: f64 = 2.0;
/// The rest of a slice.
const SLICE: f64 = 8.0;
/// One store of the epilogue.
const STORE: f64 = 30.0;
/// Bringing one byte into a core's cache.
const CACHED_BYTE: f64 = 1.0;

pub(in crate::templates) struct Direct<'a> {
    gemm: Gemm<'a>,
    /// Whether each term of the left operand takes a load of its own, as in a model's first convolution.
    is_gathered: bool,
}

fn is_gathered(task: &Task, contraction: &Contraction) -> bool {
    const LANES: Lanes = Lanes(4);
    let terms = volume(&contraction.axes.k);
    let k = LANES.of(&Var::local(0, terms.div_ceil(LANES.0)).into());
    !LANES.suit(task, &Point::default().with(&contraction.axes.k, &k).expr(&contraction.a))
}

impl Direct<'_> {
    fn instructions(&self) -> Vec<Instruction> {
        let mut instructions = vec![Instruction::Atom];
        if self.gemm.contraction.may_sum_halves && !self.is_quantized() {
            instructions.push(Instruction::Pairs);
        }
        instructions
    }

    fn splits(&self) -> Vec<Split> {
        let split = |(&teams, &atoms)| Split::new(teams, atoms);
        if self.gemm.contraction.atom.unit().is_some() {
            let teams = [[2, 2, 1], [4, 2, 1], [4, 1, 1], [1, 4, 1], [1, 1, 1]];
            return iproduct!(&teams, &[[2, 4], [2, 2], [1, 2], [1, 1]]).map(split).collect();
        }
        let teams = [[8, 8, 1], [16, 8, 1], [16, 4, 1], [64, 1, 1], [2, 32, 1], [2, 4, 1]];
        let atoms = [[4, 8], [8, 4], [4, 4], [3, 4], [2, 4], [1, 4], [2, 2]];
        iproduct!(&teams, &atoms).map(split).collect()
    }

    fn is_convolution(&self) -> bool {
        self.gemm.contraction.axes.k.len() > 1
    }

    fn is_quantized(&self) -> bool {
        matches!(self.gemm.contraction.b, Right::Quantized(..))
    }

    /// An estimate of the most registers that a work-item needs at once.
    fn live_registers(&self, layout: Layout, problem: Problem) -> u32 {
        /// Counters, and what addresses are worked out in.
        const FIXED: u32 = 12;
        /// What is kept of each row's place in a convolution.
        const WINDOW_ROW: u32 = 3;
        /// The counters of a sum that is added in blocks.
        const BLOCKING: u32 = 2;
        /// The address of each of a step's terms, if it has its own.
        const GATHERED_TERM: u32 = 3;
        /// What each row then adds: its terms arrive one by one, each with its test for padding.
        const GATHERED_ROW: u32 = 3;
        /// The scales of quantised weights, and their addresses.
        const DECODING: u32 = 16;

        let share = Share::of(layout);
        let is_paired = layout.tiling.instruction == Instruction::Pairs;
        let copies = 1 + u32::from(layout.is_blocked(problem)) + u32::from(is_paired);
        let sums = share.rows * share.columns * copies;
        let operands = (share.columns + 1) * share.registers;
        let per_row = if self.is_convolution() { WINDOW_ROW } else { 1 };
        let addresses = share.rows * per_row + share.columns;
        let blocking = if layout.is_blocked(problem) { BLOCKING } else { 0 };
        let gathering = share.depth * GATHERED_TERM + share.rows * GATHERED_ROW;
        let gathering = if self.is_gathered { gathering } else { 0 };
        let decoding = if self.is_quantized() { DECODING } else { 0 };
        FIXED + sums + operands + addresses + blocking + gathering + decoding
    }

    /// A work-item's instructions for one slice.
    fn slice_instructions(&self, layout: Layout) -> f64 {
        let contraction = self.gemm.contraction;
        let share = Share::of(layout);
        let depth = layout.tiling.depth;
        let sums = f64::from(share.rows * share.columns);
        let loads = f64::from(share.rows + share.columns) * LOADED_REGISTER;
        let decoding = if self.is_quantized() { f64::from(share.columns) * DECODE } else { 0.0 };
        let steps = f64::from(depth / share.depth);
        let multiplying = steps * f64::from(share.registers) * (sums + loads + decoding);

        // A slice that stays at one position of the window finds that only once.
        let stays = contraction.axes.k.last().is_some_and(|it| it.extent().is_multiple_of(depth));
        let windows = match (self.is_convolution(), stays) {
            (false, _) => 0.0,
            (true, true) => 1.0,
            (true, false) => steps,
        };
        let is_paired = layout.tiling.instruction == Instruction::Pairs;
        let widening = if is_paired { WIDEN * sums } else { 0.0 };
        multiplying + windows * f64::from(share.rows) * WINDOW + widening + SLICE
    }
}

impl<'a> Template<'a> for Direct<'a> {
    type Config = Tiling;
    type Problem = Problem;

    fn new(task: &'a Task, target: &'a Target) -> Option<Self> {
        let gemm = Gemm::new(task, target).filter(|_| target.class == DeviceClass::Mobile)?;
        let takes_operands = match gemm.contraction.atom {
            Atom::Mma(unit, _) => unit.ignored_bits == 0 && unit.encoding.is_none(),
            _ => true,
        };
        let applies = takes_operands && gemm.contraction.unit_records().is_none();
        applies.then(|| Self { is_gathered: is_gathered(task, gemm.contraction), gemm })
    }

    fn problem(&self, sizes: &Sizes<'_>) -> Problem {
        self.gemm.problem(sizes)
    }

    fn configs(&self, problem: &Problem) -> Vec<Tiling> {
        let tiling = |(instruction, split, depth)| Tiling { split, depth, stages: 0, instruction };
        let fits = |&tiling: &Tiling| {
            let layout = self.gemm.layout(tiling);
            let step = Share::of(layout).depth;
            let is_mostly_filled = u64::from(tiling.depth / 2) < problem.k;
            let is_useful_depth = tiling.depth == step || (tiling.depth > step && is_mostly_filled);
            let is_accurate =
                tiling.instruction != Instruction::Pairs || tiling.depth <= MOST_PAIRED_TERMS;
            tiling.split.atoms.across.is_multiple_of(self.gemm.contraction.results)
                && is_useful_depth
                && is_accurate
                && layout.threads() <= max_threads(self.gemm.target)
        };
        let all = iproduct!(self.instructions(), self.splits(), DEPTHS);
        all.map(tiling).filter(fits).collect()
    }

    fn cost(&self, &problem: &Problem, tiling: Tiling) -> Cost {
        let target = self.gemm.target;
        let layout = self.gemm.layout(tiling);
        let share = Share::of(layout);
        let slices = problem.k.div_ceil(tiling.depth.into()) as f64;
        let threads = f64::from(layout.threads());
        let vectors = (share.columns / self.gemm.contraction.results).div_ceil(STORED_LANES);
        let stores = f64::from(share.rows * vectors) * STORE;
        let per_item = slices * self.slice_instructions(layout) + stores;
        let caching = slices * f64::from(layout.slice_bytes()) * CACHED_BYTE;

        let groups = problem.tiles(layout.output).div_ceil(target.compute_units.into()) as f64;
        let items = (groups * threads.max(WAVE_ITEMS)).max(target.machine.busy_items);
        let registers = self.live_registers(layout, problem);
        Cost {
            spills: overloads(target, layout.threads(), share.rows * share.columns),
            time: (items * per_item + groups * caching) * spill_factor(target, None, registers),
        }
    }

    fn threads(&self, tiling: Tiling) -> u32 {
        self.gemm.threads(tiling)
    }

    fn summation(&self, tiling: Tiling, sizes: &Sizes<'_>) -> Summation {
        self.gemm.summation(tiling, sizes)
    }

    fn schedule(&self, tiling: Tiling) -> Schedule {
        self.gemm.schedule(tiling)
    }

    fn generate(&self, e: &Emitter<'_>, tiling: Tiling) -> Index {
        let layout = self.gemm.layout(tiling);
        let grid = Grid::new(self.gemm.contraction, layout);
        let block = Block::new(e, self.gemm.contraction, layout, &grid, e.k.group_id(0));
        let tile = RegisterTile::new(&block);
        tile.sum();
        tile.store();
        grid.tiles()
    }
}
