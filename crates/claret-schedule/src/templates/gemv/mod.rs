//! The matrix-vector template, for products of a few rows with packed weights, as in decoding.
//!
//! Each weight is used once, so the limit is the speed of memory. Weights go straight to registers,
//! where quantised ones are decoded, and only the left operand is staged. A matrix unit takes the
//! weights as its `A` and the few rows as its `B`.

mod division;
mod left;
mod multiply;
mod weights;
mod work_group;

use claret_graph::Axes;
use claret_graph::fuse::volume;
use claret_kernel::{DeviceClass, Index, Target};
use itertools::{Itertools, iproduct};

pub(super) use self::division::Config;
use self::division::Division;
use self::weights::{Encoding, Weights};
use self::work_group::WorkGroup;
use super::template::{Cost, Template, max_threads, overloads, spill_factor};
use crate::emit::Emitter;
use crate::module::Streamed;
use crate::task::sizes::Sizes;
use crate::task::{Contraction, Task, Work};

/// The most rows of a product that this template is the best for, with and with no matrix unit.
pub(crate) const MOST_ROWS: i64 = 16;
const MOST_PLAIN_ROWS: i64 = 8;
/// The rows that plain multiply-adds take at once, if not one.
const PLAIN_ROWS: u32 = 4;
/// The longest sums and the most columns, which keep every count here within 32 bits.
const MOST_TERMS: i64 = 1 << 17;
const MOST_COLUMNS: i64 = 1 << 24;
/// The fewest weights that are worth streaming.
const FEWEST_WEIGHTS: i64 = 1 << 12;
/// The most bytes of weights that a work-item has in a step, and the most weights.
const MOST_STEP_BYTES: u32 = 256;
const MOST_STEP_WEIGHTS: u32 = 256;
/// The most that it decodes to floats in a step. Drivers' compilers give each a register.
const MOST_DECODED_WEIGHTS: u32 = 64;
/// The most vectors of the left operand that a work-item stages at once.
const MOST_STAGED_VECTORS: u32 = 32;

// The instructions for each weight, with a matrix unit and with plain multiply-adds.
const UNIT_DECODE: f64 = 2.0;
const UNIT_LOAD: f64 = 0.5;
const PLAIN_DECODE: f64 = 2.2;
const PLAIN_LOAD: f64 = 1.0;
/// For each row.
const PLAIN_MULTIPLY: f64 = 1.25;
/// The share of issuing, waiting and loading that the longest of them does not hide.
const UNHIDDEN_SHARE: f64 = 0.3;
/// The local memory that a driver keeps of each work-group's.
const RESERVED_LOCAL_BYTES: u64 = 1024;

pub(super) struct Gemv<'a> {
    contraction: &'a Contraction,
    target: &'a Target,
    source: Weights,
}

/// The size classes of a product of few rows.
pub(super) struct Problem {
    /// The rows, if they are few enough.
    rows: Option<u32>,
    /// The matrices that are multiplied by their own work-groups.
    products: u32,
}

/// Whether weights with these `axes` are of a size to be streamed on `target`.
fn streams(target: &Target, axes: &Axes) -> bool {
    let (Some(terms), Some(columns)) =
        (volume(&axes.k).as_constant(), volume(&axes.n).as_constant())
    else {
        return false;
    };
    target.class != DeviceClass::Cpu
        && terms <= MOST_TERMS
        && columns <= MOST_COLUMNS
        && terms * columns >= FEWEST_WEIGHTS
}

/// Whether packed weights with these `axes` give enough work-groups without split-K.
pub(crate) fn shares_out(target: &Target, axes: &Axes) -> bool {
    streams(target, axes) && !volume(&axes.n).is_below(4 * target.compute_units)
}

/// Whether one row with so many `statistics`, times packed weights with these `axes`, has a config.
pub(crate) fn takes_statistics(target: &Target, axes: &Axes, statistics: usize) -> bool {
    /// What the slots of one strip take at most, and each statistic's exchange.
    const SLOT_BYTES: i64 = 8 << 10;
    const EXCHANGE_BYTES: i64 = 2 << 10;
    /// What a row is padded to at most, and the terms of it that a work-item can keep in registers.
    const PADDING: i64 = 256;
    const OWN_TERMS: i64 = 64;

    let threads = i64::from(max_threads(target)).min(256);
    let room = target.local_memory as i64 - SLOT_BYTES - EXCHANGE_BYTES * statistics as i64;
    let terms = volume(&axes.k) + PADDING;
    streams(target, axes) && threads >= 64 && terms.is_at_most((room / 4).min(threads * OWN_TERMS))
}

impl Gemv<'_> {
    fn division(&self, config: Config) -> Division<'_> {
        Division::new(self.contraction, &self.source, config, self.target)
    }

    fn fits(&self, config: Config) -> bool {
        let division = self.division(config);
        let has_empty_slice = volume(&self.contraction.axes.k)
            .is_at_most((config.slices - 1) * division.slice_terms());
        (config.slices == 1 || (self.contraction.statistics.is_empty() && !has_empty_slice))
            && division.staged_vectors() <= MOST_STAGED_VECTORS
            && division.local_bytes() <= self.target.local_memory
            && division.roundings() <= self.contraction.accuracy.most_roundings()
    }

    /// An estimate of the most registers that a work-item needs at once, with no async copies.
    fn live_registers(&self, division: &Division<'_>) -> u32 {
        /// Positions, counters and sums.
        const FIXED: u32 = 24;
        let Config { records, rows, .. } = division.config;
        let step_words = records * self.source.bytes() / self.source.lanes() / 4;
        let staging =
            4 * division.staged_vectors() * (1 + self.contraction.statistics.len() as u32);
        let multiplying = step_words.max(4 * rows);
        FIXED + division.steps_ahead() * step_words + staging.max(multiplying)
    }

    /// The most rows that plain multiply-adds take at once. A phone's compiler may finish one row
    /// before the next, and keep a whole record decoded meanwhile.
    fn plain_rows(&self) -> u32 {
        let is_exceeded = |limit: u32| self.source.layout.elements() > limit;
        let would_spill = self.target.class == DeviceClass::Mobile
            && matches!(self.source.encoding, Encoding::Records(_))
            && self.target.item_registers.is_some_and(is_exceeded);
        if would_spill { 1 } else { PLAIN_ROWS }
    }

    /// A work-item's instructions for one record.
    fn record_instructions(&self, rows: u32) -> f64 {
        let multiplying = PLAIN_MULTIPLY * f64::from(rows);
        let per_weight = match (self.source.unit, self.source.encoding) {
            (Some(_), Encoding::Records(_)) => UNIT_DECODE,
            (Some(_), Encoding::Rows(_)) => UNIT_LOAD,
            (None, Encoding::Records(_)) => PLAIN_DECODE + multiplying,
            (None, Encoding::Rows(_)) => PLAIN_LOAD + multiplying,
        };
        f64::from(self.source.layout.elements()) * per_weight
    }
}

impl<'a> Template<'a> for Gemv<'a> {
    type Config = Config;
    type Problem = Problem;

    fn new(task: &'a Task, target: &'a Target) -> Option<Self> {
        let Work::Contract(contraction) = &task.work else { return None };
        let source = Weights::of(contraction)?;
        let applies = contraction.piece.is_none() && streams(target, &contraction.axes);
        applies.then_some(Self { contraction, target, source })
    }

    fn problem(&self, sizes: &Sizes<'_>) -> Problem {
        let axes = &self.contraction.axes;
        let classes = match self.source.unit {
            Some(unit) => vec![1, unit.columns().into(), MOST_ROWS],
            None => vec![1, PLAIN_ROWS.into(), MOST_PLAIN_ROWS],
        };
        let rows = classes.into_iter().find(|&rows| sizes.is_at_most(&volume(&axes.m), rows));
        let products = sizes.volume(&axes.g) * self.contraction.siblings.len() as u64;
        Problem { rows: rows.map(|rows| rows as u32), products: products.min(1 << 20) as u32 }
    }

    fn configs(&self, problem: &Problem) -> Vec<Config> {
        let Some(all_rows) = problem.rows else { return Vec::new() };
        let rows =
            if self.source.unit.is_some() { all_rows } else { all_rows.min(self.plain_rows()) };
        let lanes = self.source.lanes();
        let threads = [256, 128, 64, 32, 16]
            .into_iter()
            .filter(|it| (lanes..=max_threads(self.target)).contains(it));
        let uses = if self.source.unit.is_some() { 1 } else { rows };
        let most_weights = match (self.source.unit, self.source.encoding) {
            (None, Encoding::Records(_)) => MOST_DECODED_WEIGHTS,
            _ => MOST_STEP_WEIGHTS,
        };
        // Longer steps of quantised weights only delay the first products.
        let lengths: &[u32] = match self.source.encoding {
            Encoding::Records(_) => &[4, 2, 1],
            Encoding::Rows(_) => &[8, 4, 2, 1],
        };
        let fits_registers = |records: u32| {
            records * self.source.bytes() / lanes <= MOST_STEP_BYTES
                && records * self.source.layout.elements() * uses <= most_weights
        };
        let records = lengths.iter().copied().filter(|&it| it == 1 || fits_registers(it));
        let all_strips =
            volume(&self.contraction.axes.n).div_ceil(self.source.columns()).offset() as u64;
        let all_strips = all_strips * u64::from(problem.products);
        let for_each_core = |groups: u64| {
            all_strips.div_ceil(groups * u64::from(self.target.compute_units)).min(256) as u32
        };
        let strips = [1, 2, 3, 4, 6, 8, 16, 64]
            .map(for_each_core)
            .into_iter()
            .chain([1])
            .dedup()
            .collect_vec();

        let with_fewest_slices = |(threads, strips, records)| {
            let config = |slices| Config { threads, rows, strips, records, slices };
            [1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 64]
                .map(config)
                .into_iter()
                .find(|&config| self.fits(config))
        };
        iproduct!(threads.take(3), strips, records).filter_map(with_fewest_slices).collect()
    }

    fn cost(&self, problem: &Problem, config: Config) -> Cost {
        /// The registers of a work-item, apart from the weights in flight.
        const REGISTERS: f64 = 64.0;
        /// The work-items whose instructions a core issues in a cycle.
        const ISSUE_WIDTH: f64 = 90.0;
        /// A work-item's instructions for each step, apart from its records.
        const STEP: f64 = 40.0;
        /// The same for each vector that it stages, and for each pass over that.
        const STAGED_VECTOR: f64 = 30.0;

        let machine = &self.target.machine;
        let division = self.division(config);
        let threads = f64::from(config.threads);
        let row_blocks = problem.rows.unwrap_or(1).div_ceil(config.rows);
        let all_groups = f64::from(division.all_strips.div_ceil(config.strips) * row_blocks)
            * f64::from(problem.products);
        let groups = (all_groups / f64::from(self.target.compute_units)).ceil();
        let ahead = f64::from(division.steps_ahead());
        let step_bytes = f64::from(config.records * self.source.bytes() / self.source.lanes());
        let in_flight = ahead * step_bytes;
        let by_memory = machine.core_local_bytes.max(self.target.local_memory as f64)
            / (division.local_bytes() + RESERVED_LOCAL_BYTES) as f64;
        let by_registers = machine.registers / ((REGISTERS + in_flight / 4.0) * threads);
        let by_worker =
            self.target.persistent_items.map_or(groups, |items| f64::from(items) / threads);
        let resident = by_memory.min(by_registers).min(by_worker).floor().clamp(1.0, groups);

        let slices = f64::from(config.slices);
        let turns = f64::from(division.turns()) * slices;
        let step = f64::from(config.records) * self.record_instructions(config.rows) + STEP;
        let passes = 1.0 + self.contraction.statistics.len() as f64;
        let staging = f64::from(division.staged_vectors()) * STAGED_VECTOR * passes;
        let issuing = groups * (turns * step + slices * staging) * threads / ISSUE_WIDTH;
        let waits = if division.is_staggered() { turns - slices } else { turns / ahead };
        let waiting = groups / resident * (waits + slices) * machine.memory_latency;
        let loading = groups * turns * step_bytes * threads / machine.core_memory_bytes_per_cycle;
        let times = [issuing, waiting, loading];
        // A group that decodes with no unit waits and issues in turn, so only other groups hide its waits.
        let in_turn = match (self.source.unit, self.source.encoding) {
            (None, Encoding::Records(_)) => waiting + issuing / resident,
            _ => waiting,
        };
        let time = issuing.max(in_turn).max(loading) + UNHIDDEN_SHARE * times.iter().sum::<f64>();
        let time = time
            + groups * machine.streaming_group_start
            + machine.cold_instruction * ahead * step / 2.0;
        Cost {
            spills: overloads(self.target, config.threads, in_flight as u32 / 4),
            time: time
                * spill_factor(self.target, self.source.unit, self.live_registers(&division)),
        }
    }

    fn threads(&self, config: Config) -> u32 {
        config.threads
    }

    fn streamed(&self, task: &Task) -> Option<Streamed> {
        if task.route().is_some() {
            return None;
        }
        let weights = task.operand(self.source.tensor);
        let matrices = weights.shape[0].offset() as u64;
        Some(Streamed {
            argument: self.source.tensor.index(),
            bytes: weights.bytes(&[]) as u64,
            matrices,
        })
    }

    fn generate(&self, e: &Emitter<'_>, config: Config) -> Index {
        let division = self.division(config);
        let group = WorkGroup::new(e, &division);
        group.run();
        group.groups
    }
}
