//! The configs of the GEMM template on a CPU's tile unit, and the model of their cost.

use claret_kernel::Target;
use claret_kernel::ir::Panel;
use itertools::iproduct;
use num_integer::Integer;

use super::cpu_configs::{is_gathered, run, staged_bytes};
use super::tiling::{Instruction, Layout, Problem, Tiling};
use crate::matrix::accumulators::Split;
use crate::task::packing::PanelTypes;
use crate::task::tile_unit::{self, SPLIT_ELEMENT};
use crate::task::{Contraction, Right};

/// The most tiles down a work-group's own, and the panels across it.
const MOST_HEIGHT: u32 = 16;
const PANEL_COUNTS: [u32; 7] = [1, 2, 3, 4, 6, 8, 12];
/// The most words in a slice.
const DEPTHS: [u64; 3] = [512, 256, 128];

// In cycles.
/// Bringing a byte of the left operand from another core's cache.
const LEFT_BYTE: f64 = 0.1;
/// Staging a byte of it.
const GATHERED_BYTE: f64 = 0.1;
/// What is not hidden of fetching a byte of packed weights.
const PACKED_BYTE: f64 = 0.08;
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
    let takes_steps = slices > 1 && u64::from(of_steps) <= most;
    let unit = if takes_steps { of_steps } else { run.lcm(&types.terms_per_word()) };
    (terms.div_ceil(slices) as u32).next_multiple_of(unit)
}

pub(super) fn configs(contraction: &Contraction, target: &Target, problem: Problem) -> Vec<Tiling> {
    let side = Panel::TILE_SIDE;
    let width = Panel::TILE_PANEL_COLUMNS;
    let heights = (1..=MOST_HEIGHT).filter(|it| u64::from((it - 1) * side) < problem.m);
    let panels = PANEL_COUNTS.into_iter().filter(|it| u64::from((it - 1) * width) < problem.n);
    let tiling = |(height, panels, words)| Tiling {
        split: Split::new([1; 3], [height, panels * width / side]),
        depth: slice_depth(contraction, problem.k, words),
        stages: 1,
        instruction: Instruction::Atom,
    };
    let fits = |&tiling: &Tiling| {
        let layout = Layout::new(contraction, tiling);
        let copies = if layout.is_blocked(problem) { 2 } else { 1 };
        let bytes = staged_bytes(contraction, layout) + copies * layout.sum_bytes();
        u64::from(bytes) <= target.local_memory
    };
    iproduct!(heights, panels, DEPTHS).map(tiling).filter(fits).collect()
}

/// An estimate of a launch's time, in cycles.
pub(super) fn cycles(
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
    // Cores do not keep pace with each other, so the last tile runs partly alone.
    let groups = problem.tiles(layout.tile).div_ceil(target.compute_units.into()) as f64 + 0.1;
    groups * group
}
