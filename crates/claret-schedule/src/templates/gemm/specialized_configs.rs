//! The [specialised](super::specialized) configs of the GEMM template, and the model of their cost.

use claret_kernel::Target;
use claret_kernel::ir::{Pipeline, WarpGroupMma};
use itertools::iproduct;

use super::register_epilogue;
use super::specialized::{Feed, Feeds};
use super::tiling::{Instruction, Layout, Problem, Tiling};
use crate::matrix::accumulators::Split;
use crate::task::atom::{Atom, Form};
use crate::task::{Contraction, Task};

/// The most registers of a work-item that hold sums, in two teams and in one.
const MOST_SUMS_IN_TURN: u32 = 192;
const MOST_SUMS_TOGETHER: u32 = 128;
const LEAST_STAGES: u32 = 3;
const MOST_STAGES: u32 = 8;
/// With fewer multiply-adds and fewer results for each core, a persistent kernel is quicker.
const LEAST_MULTIPLY_ADDS: u64 = 15 << 20;
const LEAST_RESULTS: u64 = 30 << 10;

/// The configs that fit, if [their operands can be fed](super::specialized::feeds).
pub(super) fn configs(
    task: &Task,
    contraction: &Contraction,
    target: &Target,
    problem: Problem,
) -> Vec<Tiling> {
    let Atom::Mma(unit, Form::Whole) = contraction.atom else { return Vec::new() };
    let all_results = problem.count.saturating_mul(problem.m).saturating_mul(problem.n);
    let results = all_results / u64::from(target.compute_units);
    let applies = target.warp_specialization
        && target.launch_flops.is_none()
        && unit.warp_group_rate.is_some()
        && contraction.atom.takes_staged()
        && contraction.unit_records().is_none()
        && contraction.route.is_none()
        && (results >= LEAST_RESULTS || results.saturating_mul(problem.k) >= LEAST_MULTIPLY_ADDS);
    // With one slice and a residual it is all epilogue, which wants the many warps of other configs.
    let is_one_slice = problem.k <= WarpGroupMma::row_length(unit).into();
    if !applies || (is_one_slice && has_residual(contraction)) {
        return Vec::new();
    }

    let room = (target.local_memory as u32).saturating_sub(Pipeline::RESERVED_BYTES);
    let tiling = |(items, down, across): (u32, u32, u32)| {
        let split = Split::new([items / unit.lanes(), 1, 1], [down, across]);
        let depth = WarpGroupMma::row_length(unit);
        let one = Tiling { split, depth, stages: 1, instruction: Instruction::Specialized };
        let stages = room / Layout::new(contraction, one).staged_bytes();
        Tiling { stages: stages.min(MOST_STAGES), ..one }
    };
    let fits = |&tiling: &Tiling| {
        let layout = Layout::new(contraction, tiling);
        let most_sums = if layout.threads() < Pipeline::CONSUMERS {
            MOST_SUMS_IN_TURN
        } else {
            MOST_SUMS_TOGETHER
        };
        sum_registers(layout) <= most_sums
            && tiling.stages >= LEAST_STAGES
            && layout.is_even()
            && !layout.is_blocked(problem)
            && register_epilogue::lanes(task, contraction, layout).is_some()
    };
    let all = iproduct!([WarpGroupMma::LANES, Pipeline::CONSUMERS], [1, 2], [8, 12, 16, 24, 32]);
    all.map(tiling).filter(fits).collect()
}

fn has_residual(contraction: &Contraction) -> bool {
    !register_epilogue::row_loads(contraction, 0).is_empty()
}

fn sum_registers(layout: Layout) -> u32 {
    layout.tiling.split.atoms.count() * layout.atom.sums()
}

/// The share of a unit's rate that it sustains, in the cycles that the other configs' model counts.
const SUSTAINED_SHARE: f64 = 0.61;
/// The bytes that a core stages in a cycle.
const STAGED_BYTES_PER_CYCLE: f64 = 34.0;
/// What a slice takes longer, if all of it is moved by async copies.
const ASYNC_SLOWDOWN: f64 = 0.2;
/// How many times longer a slice takes with so few columns, which read the left operand too often.
const NARROW_SLOWDOWN: f64 = 1.12;
const NARROW_COLUMNS: u32 = 64;
/// Finding a tile, and waiting for its epilogue's first loads.
const TILE_START: f64 = 300.0;
/// Storing one sum, when all the consumers do.
const STORE_PER_SUM: f64 = 0.16;
/// How many times longer half of them take.
const LONE_TEAM_SLOWDOWN: f64 = 1.5;
/// How many times longer it takes to store so many sums for each work-item, if too few registers are
/// then left to load a residual early. With more, too few are left to convert integers.
const CROWDED_SLOWDOWN: f64 = 2.0;
const CROWDED_SUMS: u32 = 128;
/// A launch of its own, where another config might have been part of a persistent kernel.
const OWN_LAUNCH: f64 = 4000.0;

/// An estimate of a launch's time in cycles, given how its left and right operands are fed.
pub(super) fn cycles(
    contraction: &Contraction,
    layout: Layout,
    feeds: Feeds,
    target: &Target,
    problem: Problem,
) -> f64 {
    let unit = layout.atom.unit().expect("the atom is a unit");
    let rows = f64::from(layout.tile.rows);
    let columns = f64::from(layout.tile.columns);
    let rate = f64::from(unit.warp_group_rate.unwrap_or(unit.rate)) * SUSTAINED_SHARE;
    let multiplying = rows * columns * f64::from(layout.tiling.depth) / rate;
    let loading = f64::from(layout.slice_bytes()) / STAGED_BYTES_PER_CYCLE;
    let if_async = |feed, lines| if feed == Feed::AsyncCopies { lines } else { 0.0 };
    let async_lines = if_async(feeds.left, rows) + if_async(feeds.right, columns);
    let slice = multiplying.max(loading) * (1.0 + ASYNC_SLOWDOWN * async_lines / (rows + columns));

    let slice = if layout.tile.columns <= NARROW_COLUMNS { slice * NARROW_SLOWDOWN } else { slice };

    let summing = problem.k.div_ceil(layout.tiling.depth.into()) as f64 * slice;
    let sums = sum_registers(layout);
    let is_crowded = (sums >= CROWDED_SUMS && has_residual(contraction))
        || (sums > CROWDED_SUMS && unit.sum_type.is_int());
    let per_sum = if is_crowded { STORE_PER_SUM * CROWDED_SLOWDOWN } else { STORE_PER_SUM };
    let storing = TILE_START + rows * columns * per_sum;
    let tiles = problem.tiles(layout.output).div_ceil(target.compute_units.into()) as f64;
    let all_tiles = if layout.threads() == Pipeline::CONSUMERS {
        tiles * (summing + storing)
    } else {
        // One team stores while the other multiplies.
        let whole = summing + storing * LONE_TEAM_SLOWDOWN;
        whole + (tiles - 1.0) * summing.max(whole / 2.0).max(storing)
    };
    let own_launch = if tiles > 1.0 { 0.0 } else { OWN_LAUNCH };
    target.machine.group_start + own_launch + all_tiles
}
