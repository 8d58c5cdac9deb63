//! The GEMM template: `out(g, m, n) = epilogue(Σk a(g, m, k) · b(g, k, n))`, for every matrix
//! product, and for convolutions as implicit GEMM.
//!
//! A work-group makes one tile of sums. It stages and multiplies the operands one slice of `k` at
//! a time, leaves the sums in local memory, and runs the epilogue along their rows, so that stores
//! are whole vectors whatever the atom's layout. [`direct`] is its form for a phone, with no
//! local memory.

mod block;
mod cpu;
mod cpu_configs;
pub(super) mod direct;
mod epilogue;
mod gpu_configs;
mod lines;
mod padding;
mod pipeline;
mod register_epilogue;
mod register_tile;
mod specialized;
mod specialized_configs;
mod tile_configs;
pub(super) mod tiling;

use std::cell::OnceCell;

use claret_graph::Schedule;
use claret_graph::fuse::volume;
use claret_kernel::{Builder, DType, Index, Target};

use self::block::{Block, Grid};
use self::epilogue::Epilogues;
use self::specialized::Feeds;
use self::tiling::{Instruction, Layout, Problem, Tiling};
use super::template::{Cost, Template, overloads, spill_factor};
use crate::emit::{Emitter, Summation};
use crate::task::atom::{Atom, VECTOR_BYTES};
use crate::task::sizes::Sizes;
use crate::task::{Contraction, Task, Work};

/// What `ask` finds out in a kernel of this `layout` that is then thrown away.
fn in_trial_kernel<T>(
    task: &Task,
    target: &Target,
    layout: Layout,
    ask: impl FnOnce(&Emitter) -> T,
) -> T {
    let threads = layout.threads();
    let k = Builder::new("", [threads, 1, 1]);
    ask(&Emitter::new(&k, task, target, threads, DType::I32, Summation::Sequential))
}

pub(super) struct Gemm<'a> {
    task: &'a Task,
    contraction: &'a Contraction,
    target: &'a Target,
    feeds: OnceCell<Option<Feeds>>,
    left_lanes: OnceCell<u32>,
}

impl Gemm<'_> {
    fn layout(&self, tiling: Tiling) -> Layout {
        Layout::new(self.contraction, tiling)
    }

    /// How a specialised kernel would feed its operands, which is much the same with any `tiling`.
    fn feeds(&self, tiling: Tiling) -> Option<Feeds> {
        let find =
            || specialized::feeds(self.task, self.contraction, self.target, self.layout(tiling));
        *self.feeds.get_or_init(find)
    }

    /// The elements of the left operand that are read at once, which is much the same with any `layout`.
    fn left_lanes(&self, layout: Layout) -> u32 {
        let find = || {
            in_trial_kernel(self.task, self.target, layout, |e| {
                let grid = Grid::new(self.contraction, layout);
                let block = Block::new(e, self.contraction, layout, &grid, e.k.int(0));
                let most = VECTOR_BYTES / self.contraction.atom.operand_bytes();
                block.left(&e.any(&block.turns)).read_lanes(e, most)
            })
        };
        *self.left_lanes.get_or_init(find)
    }

    /// The [`spill_factor`] of `layout`.
    fn spilling(&self, layout: Layout, problem: Problem) -> f64 {
        if self.target.item_registers.is_none() {
            return 1.0;
        }
        let left_lanes = self.left_lanes(layout);
        let registers = gpu_configs::live_registers(self.contraction, layout, problem, left_lanes);
        spill_factor(self.target, layout.atom.unit(), registers)
    }

    fn pieces(&self) -> Index {
        volume(self.contraction.piece.as_slice())
    }

    /// The most terms that one work-group sums.
    fn terms(&self) -> Index {
        volume(&self.contraction.axes.k).div_ceil(self.pieces())
    }
}

impl<'a> Template<'a> for Gemm<'a> {
    type Config = Tiling;
    type Problem = Problem;

    fn new(task: &'a Task, target: &'a Target) -> Option<Self> {
        let Work::Contract(contraction) = &task.work else { return None };
        let gemm =
            Self { task, contraction, target, feeds: OnceCell::new(), left_lanes: OnceCell::new() };
        contraction.statistics.is_empty().then_some(gemm)
    }

    fn problem(&self, sizes: &Sizes<'_>) -> Problem {
        let axes = &self.contraction.axes;
        let products = self.contraction.siblings.len() as u64 * sizes.class(&self.pieces());
        Problem {
            count: sizes.volume(&axes.g) * products,
            m: sizes.volume(&axes.m),
            n: sizes.volume(&axes.n),
            k: sizes.class(&self.terms()),
        }
    }

    fn configs(&self, &problem: &Problem) -> Vec<Tiling> {
        match self.contraction.atom {
            Atom::Panels(shape) => {
                cpu_configs::configs(self.contraction, shape, self.target, problem)
            }
            Atom::Tiles { vectors, .. } => {
                tile_configs::configs(self.contraction, vectors, self.target, problem)
            }
            _ => {
                let mut all =
                    specialized_configs::configs(self.task, self.contraction, self.target, problem);
                all.retain(|&tiling| self.feeds(tiling).is_some());
                all.extend(gpu_configs::configs(self.contraction, self.target, problem));
                all
            }
        }
    }

    fn cost(&self, &problem: &Problem, tiling: Tiling) -> Cost {
        let layout = self.layout(tiling);
        if let Some(parts) = self.contraction.atom.tile_parts() {
            return tile_configs::cycles(self.contraction, parts, layout, self.target, problem)
                .into();
        }
        if layout.atom.is_single_item() {
            return cpu_configs::cycles(self.contraction, layout, self.target, problem).into();
        }
        if tiling.instruction == Instruction::Specialized {
            let feeds = self.feeds(tiling).expect("the config fits");
            return specialized_configs::cycles(
                self.contraction,
                layout,
                feeds,
                self.target,
                problem,
            )
            .into();
        }
        Cost {
            spills: overloads(self.target, layout.threads(), tiling.split.atoms.count()),
            time: gpu_configs::cycles(layout, self.target, problem)
                * self.spilling(layout, problem),
        }
    }

    fn threads(&self, tiling: Tiling) -> u32 {
        self.layout(tiling).threads()
    }

    fn summation(&self, tiling: Tiling, sizes: &Sizes<'_>) -> Summation {
        let layout = self.layout(tiling);
        let is_within = |slices: u64| {
            sizes.is_at_most(&self.terms(), (slices * u64::from(tiling.depth)) as i64)
        };
        let is_exact = self.contraction.a.dtype().is_int() && !layout.atom.is_encoded();
        if is_exact || is_within(layout.longest_chain()) {
            Summation::Sequential
        } else if is_within(layout.longest_blocked()) {
            Summation::Blocks
        } else {
            Summation::Compensated
        }
    }

    fn schedule(&self, tiling: Tiling) -> Schedule {
        let layout = self.layout(tiling);
        Schedule {
            tile: Some([layout.output.rows, layout.output.columns]),
            depth: Some(tiling.depth),
            stages: Some(tiling.stages),
            group_size: Some(layout.threads()),
            vector_width: None,
        }
    }

    fn generate(&self, e: &Emitter<'_>, tiling: Tiling) -> Index {
        let layout = self.layout(tiling);
        if tiling.instruction == Instruction::Specialized {
            return specialized::generate(e, self.contraction, layout);
        }
        let grid = Grid::new(self.contraction, layout);
        let block = Block::new(e, self.contraction, layout, &grid, e.k.group_id(0));
        match block.layout.atom.panels() {
            Some(shape) => Epilogues::start(&block).finish(&cpu::sum(&block, shape)),
            None => pipeline::run(&block),
        }
        grid.tiles()
    }
}
