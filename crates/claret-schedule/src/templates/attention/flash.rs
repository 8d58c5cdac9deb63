//! The configs of attention on a matrix unit, and the model of their cost.

use claret_graph::fuse::volume;
use claret_kernel::{Index, MatrixUnit, Target};
use itertools::iproduct;
use serde::{Deserialize, Serialize};

use super::block::Block;
use super::flash_kernel::{Copying, ROOMY_OUTPUTS, Tiles, attend};
use super::problem::{Problem, head_size, summation};
use super::weighted::{STRIP_ATOMS, SecondProduct};
use crate::emit::{Emitter, Summation};
use crate::task::atom::{Atom, Form, VECTOR_BYTES};
use crate::task::sizes::Sizes;
use crate::task::{AttentionWork, Task, Work};
use crate::templates::template::{Cost, Template, max_threads, register_limit, spill_factor};

/// The most outputs of a work-item, where registers are limited. With more, every config would spill,
/// so such heads take plain multiply-adds.
const MOST_OUTPUTS: u32 = 128;

/// The blocks that attention is computed in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Config {
    queries: u32,
    /// Sub-groups that share a query.
    parts: u32,
    keys: u32,
    /// Blocks of keys that are staged at once: from 1 to 3.
    stages: u32,
}

pub(in crate::templates) struct Flash<'a> {
    work: &'a AttentionWork,
    target: &'a Target,
    unit: MatrixUnit,
    form: Form,
}

impl Flash<'_> {
    fn tiles(&self, Config { queries, parts, keys, stages }: Config) -> Tiles {
        Tiles::new(self.work.atom, head_size(self.work), queries, parts, keys, stages)
    }

    /// Whether it reads a long cache once, straight from memory.
    fn streams(&self) -> bool {
        self.work.piece.is_some() && self.target.async_copy
    }

    /// The share of all blocks of keys that the mask leaves.
    fn unmasked_share(&self, problem: &Problem) -> f64 {
        match self.work.is_causal() {
            true => 1.0 - 0.5 * (problem.queries as f64 / problem.keys as f64).min(1.0),
            false => 1.0,
        }
    }

    /// The vectors that a work-item copies of a block's keys or values, which have so many `features`.
    fn own_vectors(&self, config: Config, features: u32) -> u32 {
        (config.keys * self.row_vectors(features)).div_ceil(self.threads(config))
    }

    fn row_vectors(&self, features: u32) -> u32 {
        (features * self.work.atom.operand_bytes()).div_ceil(VECTOR_BYTES)
    }

    fn copying(&self, config: Config) -> Copying {
        let is_wide = self.tiles(config).outputs() > ROOMY_OUTPUTS;
        let is_exceeded = |limit: u32| self.live_registers(config, Copying::AtOnce) > limit;
        match is_wide && self.register_limit().is_some_and(is_exceeded) {
            true => Copying::InTurn,
            false => Copying::AtOnce,
        }
    }

    fn register_limit(&self) -> Option<u32> {
        register_limit(self.target, Some(self.unit))
    }

    /// An estimate of the most registers that a work-item needs at once, with no async copies.
    fn live_registers(&self, config: Config, copying: Copying) -> u32 {
        /// Positions, counters and the softmax.
        const FIXED: u32 = 24;
        /// A vector that is on its way to local memory.
        const VECTOR: u32 = VECTOR_BYTES / 4;
        /// Its addresses, which are its own unless the group copies whole rows at a time.
        const ADDRESSES: u32 = 4;

        let unit = self.unit;
        let tiles = self.tiles(config);
        let own_keys = config.keys / config.parts;
        let sums = |columns: u32| columns / unit.columns() * unit.c.elements();
        let instructions = own_keys / unit.depth();
        let operands = instructions * (unit.a_registers() + STRIP_ATOMS * unit.b_registers());
        // Lanes that hold copies of the operands also have their partners' weights, and regroup a
        // whole strip of values.
        let repeated =
            if unit.repeats_a() { sums(own_keys) + STRIP_ATOMS * unit.b_registers() } else { 0 };
        let staged = |features: u32| {
            let has_whole_rows = self.threads(config).is_multiple_of(self.row_vectors(features));
            self.own_vectors(config, features)
                * (VECTOR + if has_whole_rows { 0 } else { ADDRESSES })
        };
        let staging = match copying {
            Copying::AtOnce => staged(tiles.depth) + staged(tiles.width),
            Copying::InTurn => VECTOR + ADDRESSES,
        };
        FIXED + tiles.outputs() + 2 * sums(own_keys) + operands + repeated + staging
    }

    fn second_product(&self, own_keys: u32) -> Option<SecondProduct> {
        SecondProduct::new(self.unit, self.form, own_keys, self.target)
    }
}

// In a work-item's instructions.
/// One of its keys, for each feature, in hi and lo products.
const HI_LO_FEATURE: f64 = 0.13;
/// The same for each byte of a feature, in whole products.
const WHOLE_FEATURE_BYTE: f64 = 0.012;
/// Turning one of its keys' scores into weights.
const SCORE: f64 = 5.0;
/// The rest of a block of keys, apart from rescaling.
const BLOCK: f64 = 130.0;
/// Storing one output, and joining each part to it.
const OUTPUT: f64 = 10.0;
const OUTPUT_PART: f64 = 3.0;

/// The work-items whose instructions a core issues in a cycle.
const ISSUE_WIDTH: f64 = 100.0;
/// The cycles from one of a work-item's instructions to the next.
const ISSUE_LATENCY: f64 = 4.0;
/// The bytes of operands that a core stages in a cycle.
const BYTES_PER_CYCLE: f64 = 50.0;

impl<'a> Template<'a> for Flash<'a> {
    type Config = Config;
    type Problem = Problem;

    fn new(task: &'a Task, target: &'a Target) -> Option<Self> {
        let Work::Attention(work) = &task.work else { return None };
        let Atom::Mma(unit, form) = work.atom else { return None };
        Some(Self { work, target, unit, form })
    }

    fn problem(&self, sizes: &Sizes<'_>) -> Problem {
        let mut problem = Problem::of(self.work, sizes);
        let rows = self.unit.rows();
        if sizes.is_at_most(&volume(&self.work.attention.axes.m), rows.into()) {
            problem.queries = problem.queries.min(rows.into());
        }
        problem
    }

    fn configs(&self, _: &Problem) -> Vec<Config> {
        // A unit may truncate, so a sum of hi and lo products must be short.
        let most_own_keys = if self.form == Form::HiLo { 32 } else { 64 };
        let mut own_keys = vec![16, 32, 64];
        own_keys.retain(|&keys| keys <= most_own_keys && self.second_product(keys).is_some());
        let config = |(blocks, parts, own, stages): (u32, u32, u32, u32)| Config {
            queries: blocks * self.unit.rows(),
            parts,
            keys: parts * own,
            stages,
        };
        let fits = |&config: &Config| {
            matches!(config.queries / self.unit.rows() * config.parts, 4 | 8)
                && self.threads(config) <= max_threads(self.target)
                && u64::from(self.tiles(config).local_bytes()) <= self.target.local_memory
                && (self.register_limit().is_none() || self.tiles(config).outputs() <= MOST_OUTPUTS)
        };
        let most_stages = if self.streams() { 3 } else { 2 };
        let all = iproduct!([1, 2, 4, 8], [1, 2, 4, 8], own_keys, 1..=most_stages);
        all.map(config).filter(fits).collect()
    }

    fn cost(&self, problem: &Problem, config: Config) -> Cost {
        let machine = &self.target.machine;
        let tiles = self.tiles(config);
        let groups = problem.groups_per_core(config.queries, self.target.compute_units) as f64;
        let blocks = problem.keys.div_ceil(config.keys.into()) as f64;
        let rows = f64::from(config.queries);
        let parts = f64::from(config.parts);
        let own_keys = f64::from(config.keys) / parts;
        let threads = f64::from(self.threads(config));
        let width = f64::from(tiles.width);
        let features = f64::from(tiles.depth) + width;
        let element_bytes = f64::from(self.work.atom.operand_bytes());
        let is_hi_lo = self.form == Form::HiLo;
        let copying = self.copying(config);
        let live_registers = self.live_registers(config, copying);
        let spilling = spill_factor(self.target, Some(self.unit), live_registers);

        let registers = (60.0 + own_keys + width * 0.75 + 20.0 * f64::from(is_hi_lo)).min(255.0);
        let by_memory = self.target.local_memory as f64 / f64::from(tiles.local_bytes() + 1024);
        let resident =
            by_memory.min(machine.registers / (registers * threads)).floor().clamp(1.0, groups);

        let per_feature = if is_hi_lo { HI_LO_FEATURE } else { WHOLE_FEATURE_BYTE * element_bytes };
        let per_block = own_keys * (features * per_feature + SCORE) + width + BLOCK;
        let instructions =
            blocks * per_block + rows * width / threads * (OUTPUT + OUTPUT_PART * parts);
        let issue = |resident: f64| (threads / ISSUE_WIDTH).max(ISSUE_LATENCY / resident);
        let block_bytes = f64::from(config.keys) * features * element_bytes;
        if self.streams() {
            let computing = instructions * issue(resident) / blocks;
            let loading = block_bytes / machine.core_memory_bytes_per_cycle;
            let turn = match config.stages {
                1 => computing + loading + machine.memory_latency,
                2 => computing.max(loading + machine.memory_latency),
                _ => computing.max(loading),
            };
            // The first block overlaps nothing, and a length seldom deals out evenly.
            return (groups * (blocks + 1.0) * turn).into();
        }
        let query_bytes = rows * f64::from(tiles.depth) * element_bytes;
        let loading = (query_bytes + blocks * block_bytes) / BYTES_PER_CYCLE;
        let vectors = self.own_vectors(config, tiles.depth) + self.own_vectors(config, tiles.width);
        let waits = match copying {
            Copying::InTurn => blocks * f64::from(vectors),
            Copying::AtOnce if config.stages == 1 => blocks,
            Copying::AtOnce => 1.2,
        };
        let group = |resident: f64| {
            let waiting = waits * machine.key_block_wait / resident;
            (instructions * issue(resident) + loading + waiting) * spilling
        };
        let all = groups * self.unmasked_share(problem) * group(resident);
        if !self.work.is_causal() {
            return all.into();
        }
        // A mask shortens most groups, but not the longest.
        let longest = group((1.0 + resident) / 2.0);
        // Groups that are too many for a persistent kernel cut it in three, which is two more launches.
        let fills_workers = |items: u32| groups * threads > f64::from(items);
        let launches =
            if self.target.persistent_items.is_some_and(fills_workers) { 2.0 } else { 0.0 };
        (all.max(longest) + launches * machine.group_start).into()
    }

    fn threads(&self, config: Config) -> u32 {
        config.queries / self.unit.rows() * config.parts * self.unit.lanes()
    }

    fn summation(&self, config: Config, sizes: &Sizes<'_>) -> Summation {
        summation(self.work, config.keys, sizes)
    }

    fn generate(&self, e: &Emitter<'_>, config: Config) -> Index {
        let block = Block::new(e, self.work, config.queries, config.keys);
        let second = self.second_product(config.keys / config.parts).expect("the config fits");
        attend(&block, self.tiles(config), self.copying(config), &second);
        block.groups
    }
}
