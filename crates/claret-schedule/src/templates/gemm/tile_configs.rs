//! The configs of the GEMM template on a CPU's tile unit, and the model of their cost.

use claret_kernel::ir::Panel;
use claret_kernel::{DType, PanelShape, Target};
use itertools::{Itertools, iproduct};
use num_integer::Integer;

use super::cpu_configs::{self, is_gathered, run, staged_bytes};
use super::tiling::{Instruction, Layout, Problem, Tiling};
use crate::matrix::accumulators::Split;
use crate::task::packing::PanelTypes;
use crate::task::tile_unit::{self, SPLIT_ELEMENT};
use crate::task::{Contraction, Right};

/// The most tiles down a work-group's own, and the panels across it.
const MOST_HEIGHT: u32 = 16;
const PANEL_COUNTS: [u32; 7] = [1, 2, 3, 4, 6, 8, 12];
/// The most words in a slice.
const DEPTHS: [u64; 4] = [512, 256, 128, 16];

/// The most elements to split, for each multiply-add, at which the unit still beats vectors.
const MOST_SPLITS_PER_TERM: f64 = 1.0 / 28.0;
/// Checking a sum, as a number of elements that are split.
const CHECK_SPLITS: f64 = 0.7;
/// What the time of the instructions that do not suit a product is multiplied by. The unit's model and
/// that of vectors were fitted on different processors, so they cannot settle it between them.
const UNSUITED: f64 = 4.0;

// In cycles.
/// Bringing a byte of the left operand from another core's cache.
const LEFT_BYTE: f64 = 0.18;
/// Staging a byte of it.
const GATHERED_BYTE: f64 = 0.1;
/// What is not hidden of fetching a byte of packed weights.
const PACKED_BYTE: f64 = 0.16;
/// Staging an element of the right operand.
const STAGED_ELEMENT: f64 = 0.5;
/// Storing a sum and loading it again, after a slice.
const SLICE_END: f64 = 0.2;
/// Finishing and storing a result.
const RESULT: f64 = 0.6;
/// Starting a work-group.
const GROUP_START: f64 = 1000.0;

/// The depth of slices that have about so many `words`. They are whole steps of the unit if they can be.
fn slice_depth(contraction: &Contraction, terms: u64, words: u64) -> u32 {
    let types = PanelTypes::of_product(contraction);
    let run = if is_gathered(contraction) { run(&contraction.axes.k) } else { 16 };
    let most = words * u64::from(types.terms_per_word());
    let slices = terms.div_ceil(most);
    let of_steps = run.lcm(&tile_unit::step_terms(types.a));
    let is_sliced = slices > 1 || contraction.piece.is_some();
    let takes_steps = is_sliced && u64::from(of_steps) <= most;
    let unit = if takes_steps { of_steps } else { run.lcm(&types.terms_per_word()) };
    (terms.div_ceil(slices) as u32).next_multiple_of(unit)
}

/// Whether each core's share of `problem` uses its split operands often enough to pay for them.
fn gains_by_splitting(target: &Target, problem: Problem) -> bool {
    let [m, n, k] = [problem.m, problem.n, problem.k].map(|size| size as f64);
    let share = problem.count as f64 * m * n / f64::from(target.compute_units);
    let rows = share.sqrt().max(share / n).min(m);
    let columns = (share / rows).min(n);
    1.0 / rows + 1.0 / columns + CHECK_SPLITS / k <= MOST_SPLITS_PER_TERM
}

/// Whether the register tile of `vectors` can take the operands as they are packed for the unit.
fn suits_vectors(contraction: &Contraction, vectors: PanelShape) -> bool {
    vectors.columns >= Panel::TILE_PANEL_COLUMNS
        && PanelTypes::of_product(contraction).a != DType::BF16
}

/// Those for the unit, and those for the register tile of `vectors` beside it.
pub(super) fn configs(
    contraction: &Contraction,
    vectors: PanelShape,
    target: &Target,
    problem: Problem,
) -> Vec<Tiling> {
    let mut configs = unit_configs(contraction, target, problem);
    if suits_vectors(contraction, vectors) {
        configs.extend(cpu_configs::configs(contraction, vectors, target, problem));
    }
    configs
}

fn unit_configs(contraction: &Contraction, target: &Target, problem: Problem) -> Vec<Tiling> {
    let side = Panel::TILE_SIDE;
    let width = Panel::TILE_PANEL_COLUMNS;
    let heights = (1..=MOST_HEIGHT).filter(|it| u64::from((it - 1) * side) < problem.m);
    let panels = PANEL_COUNTS.into_iter().filter(|it| u64::from((it - 1) * width) < problem.n);
    let depths = DEPTHS.map(|words| slice_depth(contraction, problem.k, words));
    let tiling = |(height, panels, depth)| Tiling {
        split: Split::new([1; 3], [height, panels * width / side]),
        depth,
        stages: 1,
        instruction: Instruction::Atom,
    };
    let fits = |&tiling: &Tiling| {
        let layout = Layout::new(contraction, tiling);
        let copies = if layout.is_blocked(problem) { 2 } else { 1 };
        let bytes = staged_bytes(contraction, layout) + copies * layout.sum_bytes();
        u64::from(bytes) <= target.local_memory
    };
    iproduct!(heights, panels, depths.into_iter().dedup()).map(tiling).filter(fits).collect()
}

/// An estimate of a launch's time, in cycles, if the unit takes operands in so many `parts`.
pub(super) fn cycles(
    contraction: &Contraction,
    parts: u32,
    layout: Layout,
    target: &Target,
    problem: Problem,
) -> f64 {
    let uses_unit = layout.tiling.instruction == Instruction::Atom;
    let cycles = if uses_unit {
        unit_cycles(contraction, parts, layout, target, problem)
    } else {
        cpu_configs::cycles(contraction, layout, target, problem)
    };
    let suits_unit = parts == 1 || gains_by_splitting(target, problem);
    if uses_unit == suits_unit { cycles } else { cycles * UNSUITED }
}

fn unit_cycles(
    contraction: &Contraction,
    parts: u32,
    layout: Layout,
    target: &Target,
    problem: Problem,
) -> f64 {
    let types = PanelTypes::of_product(contraction);
    let row_tiles = problem.m.div_ceil(layout.tile.rows.into());
    let rows = problem.m.div_ceil(row_tiles).next_multiple_of(Panel::TILE_SIDE.into());
    let columns = problem.n.min(layout.tile.columns.into());
    let slices = problem.k.div_ceil(layout.tiling.depth.into()) as f64;
    let multiplying = tile_unit::cycles(types.a, parts, [rows, columns, problem.k]);

    let bytes = types.a.size() as f64;
    let splitting = if types.terms_per_word() == 1 { SPLIT_ELEMENT } else { 0.0 };
    let gathering = if is_gathered(contraction) { GATHERED_BYTE * bytes } else { 0.0 };
    let left_element = LEFT_BYTE * bytes + gathering + splitting;
    let right_element = match contraction.b {
        Right::Packed(..) => PACKED_BYTE * bytes + splitting,
        _ => STAGED_ELEMENT + splitting,
    };
    let operands = rows as f64 * left_element + columns as f64 * right_element;
    let results = (rows * columns) as f64 * (RESULT + SLICE_END * slices);
    let group = multiplying + operands * problem.k as f64 + results + GROUP_START;
    cpu_configs::groups_in_turn(layout, problem, target) * group
}
