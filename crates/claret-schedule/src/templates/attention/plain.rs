//! The configs of attention with no matrix unit, and the model of their cost.

use claret_graph::fuse::HeadSize;
use claret_kernel::{DType, DeviceClass, Index, PanelShape, Target};
use itertools::iproduct;
use serde::{Deserialize, Serialize};

use super::block::Block;
use super::problem::{Problem, head_size, summation};
use super::{cpu, fma};
use crate::emit::{Emitter, Summation};
use crate::task::atom::Atom;
use crate::task::packing::{panel_columns, panel_penalty};
use crate::task::sizes::Sizes;
use crate::task::tile_unit::{self, SPLIT_ELEMENT};
use crate::task::{AttentionWork, Task, Work};
use crate::templates::template::{Cost, Template, max_threads, overloads, spill_factor};

/// The most features in a head. A larger one's outputs would not stay in registers.
const LARGEST_HEAD: u32 = 256;

/// The queries in a block on a CPU, before they are rounded up to whole atoms.
const CPU_QUERIES: [u32; 7] = [1, 32, 64, 100, 128, 196, 256];

/// The blocks that attention is computed in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Config {
    threads: u32,
    queries: u32,
    keys: u32,
}

pub(in crate::templates) struct Plain<'a> {
    work: &'a AttentionWork,
    target: &'a Target,
}

/// Whether heads of this size have a config on `target`.
pub(crate) fn fits(target: &Target, head: HeadSize) -> bool {
    let shape = (target.class == DeviceClass::Cpu).then(|| Atom::panel_shape(target));
    head.key.max(head.value) <= LARGEST_HEAD && !configs(target, shape, head).is_empty()
}

fn cpu_tiles(shape: PanelShape, head: HeadSize, config: Config) -> cpu::Tiles {
    cpu::Tiles::new(shape, head, config.queries, config.keys)
}

fn gpu_tiles(target: &Target, head: HeadSize, config: Config) -> Option<fma::Tiles> {
    fma::Tiles::new(target, head, config.threads, config.queries, config.keys)
}

/// `shape` is that of the panels, on a CPU.
fn configs(target: &Target, shape: Option<PanelShape>, head: HeadSize) -> Vec<Config> {
    let config = |(threads, queries, keys)| Config { threads, queries, keys };
    if let Some(shape) = shape {
        let queries = CPU_QUERIES.map(|count| count.div_ceil(shape.rows) * shape.rows);
        let fits = |&it: &Config| cpu_tiles(shape, head, it).local_bytes() <= target.local_memory;
        return iproduct!([1], queries, (16..=256).step_by(16)).map(config).filter(fits).collect();
    }
    let options = iproduct!([128, 256, 64, 32, 16], [16, 32, 64, 8, 4], [32, 64, 128]).map(config);
    let fits =
        |&it: &Config| it.threads <= max_threads(target) && gpu_tiles(target, head, it).is_some();
    options.filter(fits).collect()
}

// In cycles on a CPU.
/// Turning a score into a weight.
const CPU_SCORE: f64 = 1.5;
/// Finishing one row of a block.
const CPU_ROW: f64 = 80.0;
/// Staging a feature of a key or a value.
const CPU_STAGING: f64 = 0.25;
/// Starting a block's loops and products.
const CPU_BLOCK: f64 = 200.0;

// In cycles on a GPU.
/// The multiply-adds that a core does in one, counting the loads that feed them.
const GPU_RATE: f64 = 120.0;
/// Staging one element.
const GPU_STAGING: f64 = 0.15;
/// One phase between barriers.
const GPU_PHASE: f64 = 1000.0;
/// The registers of a work-item, apart from its outputs.
const GPU_REGISTERS: f64 = 72.0;

impl Plain<'_> {
    /// The share of the blocks that a causal mask leaves: half, and those along the diagonal.
    fn unmasked_share(&self, problem: &Problem, config: Config) -> f64 {
        if !self.work.is_causal() || problem.queries < problem.keys {
            return 1.0;
        }
        let diagonal = f64::from(config.keys) / problem.keys as f64
            + f64::from(config.queries) / problem.queries as f64;
        (0.5 + diagonal / 2.0).min(1.0)
    }

    /// The cycles that one block of keys takes on a CPU.
    fn cpu_block(&self, shape: PanelShape, problem: &Problem, config: Config) -> f64 {
        let tiles = cpu_tiles(shape, problem.head_size, config);
        let features = f64::from(tiles.depth + tiles.width);
        let penalty = panel_penalty(shape, panel_columns(shape, config.keys.into()));
        let rows = f64::from(config.queries).min(problem.queries as f64);
        let keys = f64::from(config.keys);
        let multiplying = match self.work.atom.tile_parts() {
            Some(parts) => {
                let sizes = [rows, keys, features].map(|size| size as u64);
                let split = (rows + keys) * features + rows * keys;
                tile_unit::cycles(DType::F32, parts, sizes) + split * SPLIT_ELEMENT
            }
            None => rows * keys * features * penalty / f64::from(2 * shape.lanes),
        };
        multiplying
            + keys * (rows * CPU_SCORE + features * CPU_STAGING)
            + rows * CPU_ROW
            + CPU_BLOCK
    }

    /// The cycles that one block of keys takes on a GPU, where each core has so many `groups`.
    fn gpu_block(&self, tiles: fma::Tiles, groups: f64) -> f64 {
        let machine = &self.target.machine;
        let threads = f64::from(tiles.threads);
        let by_memory = (self.target.local_memory / tiles.local_bytes()) as f64;
        let by_registers =
            machine.registers / ((GPU_REGISTERS + f64::from(tiles.outputs())) * threads);
        let resident = by_memory.min(by_registers.floor()).clamp(1.0, groups);
        let starved = (2.0 * machine.busy_items / (resident * threads)).max(1.0).sqrt();
        let multiplying = f64::from(tiles.queries * tiles.keys * tiles.features()) / GPU_RATE;
        let staging = f64::from(tiles.staged_per_block()) * GPU_STAGING;
        (multiplying + staging) * starved + f64::from(tiles.phases()) * GPU_PHASE / resident
    }
}

impl<'a> Template<'a> for Plain<'a> {
    type Config = Config;
    type Problem = Problem;

    fn new(task: &'a Task, target: &'a Target) -> Option<Self> {
        let Work::Attention(work) = &task.work else { return None };
        Some(Self { work, target })
    }

    fn problem(&self, sizes: &Sizes<'_>) -> Problem {
        Problem::of(self.work, sizes)
    }

    fn configs(&self, problem: &Problem) -> Vec<Config> {
        configs(self.target, self.work.atom.panels(), problem.head_size)
    }

    fn cost(&self, problem: &Problem, config: Config) -> Cost {
        let groups = problem.groups_per_core(config.queries, self.target.compute_units) as f64;
        let blocks = groups * problem.keys.div_ceil(config.keys.into()) as f64;
        if let Some(shape) = self.work.atom.panels() {
            let share = self.unmasked_share(problem, config);
            return (share * blocks * self.cpu_block(shape, problem, config)).into();
        }
        let tiles = gpu_tiles(self.target, problem.head_size, config).expect("the config fits");
        Cost {
            spills: overloads(self.target, config.threads, tiles.outputs()),
            time: blocks
                * self.gpu_block(tiles, groups)
                * spill_factor(self.target, None, tiles.live_registers()),
        }
    }

    fn threads(&self, config: Config) -> u32 {
        config.threads
    }

    fn summation(&self, config: Config, sizes: &Sizes<'_>) -> Summation {
        summation(self.work, config.keys, sizes)
    }

    fn generate(&self, e: &Emitter<'_>, config: Config) -> Index {
        let block = Block::new(e, self.work, config.queries, config.keys);
        let head = head_size(self.work);
        match self.work.atom.panels() {
            Some(shape) => {
                cpu::attend(&block, cpu_tiles(shape, head, config), self.work.atom.tile_parts())
            }
            None => {
                fma::attend(&block, gpu_tiles(self.target, head, config).expect("the config fits"))
            }
        }
        block.groups
    }
}
