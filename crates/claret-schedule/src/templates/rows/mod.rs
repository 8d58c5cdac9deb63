//! The row template: elementwise work, pooling, depthwise convolution, softmax and norms.
//!
//! A team of work-items makes one pass along a row for each reduction, and a last one for the
//! stores. Vectors lie along the row if memory does, and otherwise across neighbouring rows.

pub(super) mod channels;
mod passes;
pub(super) mod sliding;
mod walk;

use claret_graph::fuse::{Rows, Store, volume};
use claret_kernel::{DeviceClass, Index, Target};
use itertools::{Itertools, iproduct};
use serde::{Deserialize, Serialize};

use self::passes::RowKernel;
use self::walk::{Spot, Walk, accesses};
use super::combine::Teams;
use super::template::{Cost, Template, max_threads, overloads};
use crate::emit::{Emitter, Lanes};
use crate::task::atom::VECTOR_BYTES;
use crate::task::sizes::Sizes;
use crate::task::{Task, Work};

/// How rows are divided among work-items.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Config {
    /// The width of vectors.
    lanes: u32,
    /// Whether vectors lie along rows.
    along: bool,
    /// Work-items that share a row.
    team: u32,
    /// Teams in a work-group.
    teams: u32,
    /// Rows, or vectors of rows, that a team takes in turn.
    batch: u32,
    /// Whether passes along a row have no loop, which keeps the row in registers between them.
    unrolled: bool,
}

pub(super) struct RowPasses<'a> {
    task: &'a Task,
    rows: &'a Rows,
    stores: &'a [Store],
    target: &'a Target,
}

/// The size classes of a task of rows, and the vectors that follow from them.
pub(super) struct Problem {
    lanes: u32,
    along: bool,
    /// The rows, or vectors of rows.
    count: u64,
    /// The elements, or vectors, in each.
    steps: u64,
    has_constant_length: bool,
}

impl Problem {
    /// Whether a work-item of a `team` has at most `most` steps, and a constant number of them.
    fn can_unroll(&self, team: u32, most: u64) -> bool {
        self.has_constant_length && self.steps.div_ceil(team.into()) <= most
    }
}

/// The most steps with no loop, for vectors along a row and across rows.
const MOST_UNROLLED_ALONG: u64 = 8;
const MOST_UNROLLED_ACROSS: u64 = 25;
/// The registers to allow for each lane of such a step: its operands, and a share of all else.
const STEP_REGISTERS_PER_LANE: u32 = 4;
/// In a longer vector, neighbouring work-items' accesses are too far apart to coalesce.
const MOST_COALESCED_BYTES: u32 = 32;
/// With fewer, a launch takes as long as one work-item does, so shorter vectors are faster.
const LEAST_VECTORS_PER_CORE: u64 = 1024;

impl<'a> RowPasses<'a> {
    /// The walk from row to row, and the one along a row.
    fn walks(&self, lanes: u32, along: bool) -> (Walk<'a>, Walk<'a>) {
        let walk = |axes, has_vectors| {
            Walk::new(self.task, axes, Lanes(if has_vectors { lanes } else { 1 }))
        };
        (walk(&self.rows.axes, !along), walk(&self.rows.over, along))
    }

    fn is_on_cpu(&self) -> bool {
        self.target.class == DeviceClass::Cpu
    }

    /// The bytes in an element, for each access that takes whole vectors.
    fn streamed_sizes(&self, along: bool) -> impl Iterator<Item = u32> {
        let innermost = if along { &self.rows.over } else { &self.rows.axes }.last();
        accesses(self.task).into_iter().filter_map(move |(operand, address)| {
            let axis = innermost?;
            (!(address - axis).uses(axis)).then_some(operand.dtype.size() as u32)
        })
    }

    /// The widest vectors. Halves and bytes take more lanes to fill an access, if there are enough of
    /// them to fill the device even so.
    fn most_lanes(&self, sizes: &Sizes<'_>, along: bool) -> u32 {
        let usual = self.target.vector_lanes;
        let has_room = self.target.class == DeviceClass::Discrete
            && self.target.item_registers.is_none()
            && !self.target.prefers_images
            && self.task.schedule.vector_width.is_none();
        let bytes = self.streamed_sizes(along).minmax().into_option();
        let Some((narrowest, widest)) = bytes.filter(|_| has_room) else { return usual };
        // Windows read each element many times, so the cache's speed is their limit.
        let has_windows = !along && !self.rows.reductions.is_empty();
        let most_bytes = if has_windows { VECTOR_BYTES } else { MOST_COALESCED_BYTES };
        let wide = (VECTOR_BYTES / narrowest).min(most_bytes / widest);
        if wide <= usual {
            return usual;
        }
        let row = if along { sizes.volume(&self.rows.over) } else { 1 };
        let vectors = sizes.volume(&self.rows.axes).saturating_mul(row) / u64::from(wide);
        let is_enough = vectors >= LEAST_VECTORS_PER_CORE * u64::from(self.target.compute_units);
        if is_enough { wide } else { usual }
    }

    /// The problem, in the longest vectors that serve, of at most `most_lanes`.
    fn problem_in(&self, sizes: &Sizes<'_>, along: bool, most_lanes: u32) -> Problem {
        let (across, row) = self.walks(1, along);
        let length = volume(if along { row.inner } else { across.inner });
        let mut widths = Lanes::up_to(most_lanes);
        let Lanes(lanes) =
            widths.find(|it| it.serves(&length, self.is_on_cpu())).expect("one lane serves");
        let (across, row) = self.walks(lanes, along);
        Problem {
            lanes,
            along,
            count: sizes.class(&across.count()),
            steps: sizes.class(&row.count()),
            has_constant_length: row.count().as_constant().is_some(),
        }
    }

    fn cpu_configs(&self, problem: &Problem) -> Vec<Config> {
        let Problem { lanes, along, .. } = *problem;
        let passes = self.rows.reductions.len() as u64 + 1;
        let per_row = problem.steps * u64::from(lanes) * passes;
        let batch =
            |elements: u64| (elements / per_row).clamp(1, 1 << 16).next_power_of_two() as u32;
        let unrolled = !along && problem.can_unroll(1, MOST_UNROLLED_ACROSS);
        let config = |batch| Config { lanes, along, team: 1, teams: 1, batch, unrolled };
        [16 << 10, 4 << 10, 64 << 10].into_iter().map(batch).dedup().map(config).collect()
    }

    fn gpu_configs(&self, problem: &Problem) -> Vec<Config> {
        let Problem { lanes, along, .. } = *problem;
        let fits = |&(threads, team): &(u32, u32)| {
            let exchanged = u64::from(threads * lanes * 9) * self.rows.reductions.len() as u64;
            let can_share =
                u64::from(team) < 2 * problem.steps && exchanged <= self.target.local_memory;
            threads <= max_threads(self.target) && team <= threads && (team == 1 || can_share)
        };
        let config = |(threads, team): (u32, u32)| {
            let most = if along { MOST_UNROLLED_ALONG } else { MOST_UNROLLED_ACROSS };
            let most = self.target.item_registers.map_or(most, |registers| {
                most.min((registers / (STEP_REGISTERS_PER_LANE * lanes)).into())
            });
            let unrolled = problem.can_unroll(team, most);
            Config { lanes, along, team, teams: threads / team, batch: 1, unrolled }
        };
        let teams = (0..=8).map(|power| 1 << power);
        iproduct!([128, 256, 64, 32, 16, 4, 1], teams).filter(fits).map(config).collect()
    }

    /// The cycles that a team takes to combine one result.
    fn exchange_cycles(&self, config: Config) -> f64 {
        /// Reading each partial of a round.
        const PARTIAL: f64 = 6.0;
        let shuffled = if config.along { self.target.shuffle_width.unwrap_or(1) } else { 1 };
        let parts = f64::from(config.team.div_ceil(shuffled));
        let rounds = parts.log(16.0).ceil();
        rounds * (self.target.machine.exchange + PARTIAL * parts.min(16.0))
    }

    /// An estimate of a launch's time, in cycles: a work-item's own chain of loads, and the time to
    /// move all rows' data.
    fn gpu_cycles(&self, problem: &Problem, config: Config) -> f64 {
        /// Starting a work-group.
        const GROUP: f64 = 20.0;
        /// One work-item's access to memory, when many are in flight.
        const ACCESS: f64 = 0.25;
        /// The accesses that a cycle of exchange keeps a work-item from.
        const ACCESSES_PER_EXCHANGE_CYCLE: f64 = 0.02;

        let machine = &self.target.machine;
        let reductions = self.rows.reductions.len() as f64;
        let own_steps = problem.steps.div_ceil(config.team.into()) as f64;
        let loads = own_steps * if config.unrolled { 1.0 } else { reductions + 1.0 };
        let per_load = match (config.unrolled, config.along) {
            (false, _) => machine.looped_load,
            (true, true) => machine.unrolled_row_load,
            (true, false) => machine.unrolled_column_load,
        };
        let exchange = self.exchange_cycles(config);
        let latency = loads * per_load + exchange * reductions;

        let adjacent = if config.along { config.team } else { config.teams };
        let scattered = (32.0 / f64::from(adjacent * config.lanes)).max(1.0);
        // A long row in registers leaves room for fewer work-items.
        let crowded =
            if config.unrolled && config.along { (own_steps / 3.0).max(1.0) } else { 1.0 };
        let accesses = loads * scattered * crowded + ACCESSES_PER_EXCHANGE_CYCLE * exchange;
        let group = GROUP + f64::from(self.threads(config).max(32)) * accesses * ACCESS;
        let groups =
            problem.count.div_ceil(config.teams.into()).div_ceil(self.target.compute_units.into());
        latency + groups as f64 * group
    }
}

impl<'a> Template<'a> for RowPasses<'a> {
    type Config = Config;
    type Problem = Problem;

    fn new(task: &'a Task, target: &'a Target) -> Option<Self> {
        let Work::Rows(rows, stores) = &task.work else { return None };
        Some(Self { task, rows, stores, target })
    }

    fn problem(&self, sizes: &Sizes<'_>) -> Problem {
        let rows = self.rows;
        let is_short = rows.over.last().is_none_or(|innermost| innermost.extent().is_below(8));
        let along =
            rows.contiguous && (!is_short || rows.axes.is_empty() || sizes.volume(&rows.over) > 64);
        self.problem_in(sizes, along, self.target.vector_lanes)
    }

    /// Those with longer vectors than usual come first, if there are any.
    fn ranked(&self, sizes: &Sizes<'_>) -> Vec<Config> {
        let usual = self.problem(sizes);
        let most_lanes = self.most_lanes(sizes, usual.along);
        let wide = (most_lanes > self.target.vector_lanes)
            .then(|| self.problem_in(sizes, usual.along, most_lanes));
        let wide = wide.filter(|wide| wide.lanes > usual.lanes);
        wide.iter().chain([&usual]).flat_map(|problem| self.by_cost(problem)).collect()
    }

    fn configs(&self, problem: &Problem) -> Vec<Config> {
        if self.is_on_cpu() { self.cpu_configs(problem) } else { self.gpu_configs(problem) }
    }

    fn cost(&self, problem: &Problem, config: Config) -> Cost {
        Cost {
            spills: overloads(self.target, self.threads(config), 0),
            // A CPU's few configs are listed in order.
            time: if self.is_on_cpu() { 0.0 } else { self.gpu_cycles(problem, config) },
        }
    }

    fn threads(&self, config: Config) -> u32 {
        config.team * config.teams
    }

    fn generate(&self, e: &Emitter<'_>, config: Config) -> Index {
        let (across, along) = self.walks(config.lanes, config.along);
        let teams = match config.along {
            true => Teams::adjacent(e, config.team),
            false => Teams::spread(e, config.team),
        };
        let is_unrolled = config.unrolled;
        let kernel = RowKernel {
            e,
            rows: self.rows,
            stores: self.stores,
            across,
            along,
            teams,
            is_unrolled,
        };
        if config.batch > 1 {
            return in_batches(&kernel, config.batch);
        }
        let groups = kernel.across.count().div_ceil(config.teams);
        let [group] = e.group(std::array::from_ref(&groups));
        kernel
            .run(kernel.across.nth(&Spot::default(), &(group * config.teams + &kernel.teams.team)));
        groups
    }
}

/// Gives each work-group a `batch` of rows, and gives the number of groups. A batch is whole runs of
/// the innermost axis, or a piece of one, so that the inner loop does no division.
fn in_batches(kernel: &RowKernel<'_, '_>, batch: u32) -> Index {
    let e = kernel.e;
    let all_runs = volume(kernel.across.outer);
    let chunks = kernel.across.chunks();
    let runs = chunks.as_constant().map_or(1, |chunks| (i64::from(batch) / chunks).max(1));
    let grid = [all_runs.div_ceil(runs), chunks.div_ceil(batch)];
    let [run_group, chunk_group] = e.group(&grid);
    let first_run = run_group * runs;
    let first_chunk = chunk_group * batch;
    let own_chunks = (&chunks - &first_chunk).least(chunks.least(batch));
    e.repeat((all_runs - &first_run).least(runs), |run| {
        let outer = &first_run + run;
        e.with_interior(|| {
            e.repeat(&own_chunks, |chunk| {
                kernel.run(kernel.across.at(&Spot::default(), &outer, &(&first_chunk + chunk)));
            });
        });
    });
    grid.iter().product()
}
