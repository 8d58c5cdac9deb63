//! The configs of the GEMM template on a GPU, and the model of their cost.

use claret_kernel::ir::WarpGroupMma;
use claret_kernel::{Machine, MatrixUnit, Target};
use itertools::{Itertools, iproduct};

use super::tiling::{Instruction, Layout, Problem, Tiling};
use crate::matrix::accumulators::Split;
use crate::task::atom::{Atom, LINE_BYTES, VECTOR_BYTES};
use crate::task::{Contraction, Right};
use crate::templates::template::max_threads;

/// The most registers of a work-item that hold sums.
const MOST_SUM_REGISTERS: u32 = 128;

pub(super) fn configs(contraction: &Contraction, target: &Target, problem: Problem) -> Vec<Tiling> {
    let atom = contraction.atom;
    let depth = contraction.unit_records().map_or(1, |records| records.depth);
    let problem = Problem { k: problem.k.next_multiple_of(depth.into()), ..problem };
    let splits = if atom.unit().is_some() { unit_splits(atom, target) } else { fma_splits(target) };
    let mut options = sliced(atom, splits, Instruction::Atom, depth, target, problem);
    if let Some(unit) = atom.unit() {
        if target.warp_group_mma && unit.warp_group_rate.is_some() {
            options.extend(warp_group_tilings(atom, unit, depth, problem));
        }
        if unit.sum_type.is_float() && contraction.unit_records().is_none() {
            options.extend(sliced(
                Atom::Fma,
                fma_splits(target),
                Instruction::Fma,
                depth,
                target,
                problem,
            ));
        }
    }
    let fits = |&tiling: &Tiling| {
        let layout = Layout::new(contraction, tiling);
        layout.is_even()
            && layout.threads() <= max_threads(target)
            && u64::from(layout.local_bytes()) <= target.local_memory
    };
    if !options.iter().any(fits) {
        // Local memory that is too small for a pipeline of records may still hold one slice.
        for tiling in &mut options {
            tiling.stages = 1;
        }
    }
    options.into_iter().unique().filter(fits).collect()
}

fn fma_splits(target: &Target) -> Vec<Split> {
    let teams = [
        [16, 16, 1],
        [8, 16, 1],
        [16, 8, 1],
        [8, 8, 1],
        [8, 8, 4],
        [4, 8, 4],
        [1, 16, 8],
        [2, 4, 1],
        [1, 1, 1],
    ];
    let mut atoms = vec![[8, 8], [8, 4], [4, 4], [2, 2], [1, 2]];
    if target.has_few_registers() {
        atoms.push([4, 2]);
    }
    iproduct!(teams, atoms).map(|(teams, atoms)| Split::new(teams, atoms)).collect()
}

/// Whether a work-item has room for the sums of `split`. Hi and lo products hold each twice, and so
/// do those of 8-bit floats.
fn has_registers(atom: Atom, split: &Split) -> bool {
    let copies = if atom.is_hi_lo() || atom.is_encoded() { 2 } else { 1 };
    split.atoms.count() * atom.sums() * copies <= MOST_SUM_REGISTERS
}

fn unit_splits(atom: Atom, target: &Target) -> Vec<Split> {
    let is_narrow = atom.lanes() < 32;
    let rows = [4, 2, 1].into_iter().chain(is_narrow.then_some(8));
    let teams = iproduct!(rows, [1, 2, 4], [1, 2, 4, 8]).map(<[u32; 3]>::from);
    let mut atoms = vec![[4, 8], [4, 4], [2, 4], [2, 2], [1, 4], [1, 2]];
    if target.item_registers.is_some() {
        atoms.extend([[4, 2], [2, 1], [1, 1]]);
    }
    let least_threads = if is_narrow { 64 } else { 128 };
    let suits = |split: &Split| {
        (least_threads..=256).contains(&split.threads(atom)) && has_registers(atom, split)
    };
    iproduct!(teams, atoms).map(|(teams, atoms)| Split::new(teams, atoms)).filter(suits).collect()
}

/// The stages that a pipeline of at most `most` needs, for slices of `depth`.
fn stages_for(problem: Problem, depth: u32, most: u32) -> u32 {
    problem.k.div_ceil(depth.into()).min(most.into()) as u32
}

/// Each of `splits`, with each depth of slices and of the pipeline that is worth trying. One of
/// those depths holds a record of `record_depth` terms, however deep that is.
fn sliced(
    atom: Atom,
    splits: Vec<Split>,
    instruction: Instruction,
    record_depth: u32,
    target: &Target,
    problem: Problem,
) -> Vec<Tiling> {
    let stages: &[u32] = if target.async_copy { &[3, 4, 6] } else { &[2] };
    // Rows shorter than this waste bandwidth, unless the sum itself is as short.
    // With no async copies they pass through registers, which whole lines would crowd.
    let is_copied = atom != Atom::Fma && target.async_copy;
    let line = if is_copied { LINE_BYTES } else { LINE_BYTES / 2 } / atom.operand_bytes();
    let tiling = |(split, steps, &stages): (Split, u32, &u32)| {
        let depth = split.tile(atom).depth * steps;
        let is_too_deep = steps > 1 && u64::from(depth / 2) >= problem.k;
        let is_too_shallow = depth < line && u64::from(depth) < problem.k;
        let stages = stages_for(problem, depth, stages);
        (!is_too_deep && !is_too_shallow).then_some(Tiling { split, depth, stages, instruction })
    };
    // Plain multiply-adds have short steps, and spend less at barriers with eight if registers allow.
    let has_room = atom == Atom::Fma && !target.async_copy && target.item_registers.is_none();
    let record_steps = record_depth.div_ceil(atom.shape().depth);
    let steps = [1, 2, 4].into_iter().chain(has_room.then_some(8)).chain([record_steps]).unique();
    iproduct!(splits, steps, stages).filter_map(tiling).collect()
}

fn warp_group_tilings(
    atom: Atom,
    unit: MatrixUnit,
    least_depth: u32,
    problem: Problem,
) -> Vec<Tiling> {
    let together = WarpGroupMma::LANES / unit.lanes();
    let teams = [[together, 1, 1], [2 * together, 1, 1], [together, 1, 2]];
    let splits = iproduct!(teams, [1, 2], [4, 8, 12, 16, 24, 32]);
    let splits = splits.map(|(teams, down, across)| Split::new(teams, [down, across]));
    let tiling = |(split, stages): (Split, u32)| {
        let depth = split.teams.depth * WarpGroupMma::row_length(unit).max(least_depth);
        let stages = stages_for(problem, depth, stages);
        Tiling { split, depth, stages, instruction: Instruction::WarpGroup }
    };
    iproduct!(splits.filter(|it| has_registers(atom, it)), [3, 4, 5, 6]).map(tiling).collect()
}

/// An estimate of the most registers that a work-item needs at once, with no async copies. It reads
/// the left operand `left_lanes` elements at a time.
pub(super) fn live_registers(
    contraction: &Contraction,
    layout: Layout,
    problem: Problem,
    left_lanes: u32,
) -> u32 {
    /// Positions and counters.
    const FIXED: u32 = 16;
    /// A vector that is on its way to local memory, with its addresses.
    const FETCHED_VECTOR: u32 = 8;
    /// Each further piece of one that is read in several: its value, address and bounds.
    const FURTHER_PIECE: u32 = 5;

    let Split { atoms, .. } = layout.tiling.split;
    let sums = atoms.count() * layout.atom.sums() * if layout.is_blocked(problem) { 2 } else { 1 };
    let fetched = layout.slice_bytes().div_ceil(VECTOR_BYTES * layout.threads());
    let left_elements = (layout.output.rows * layout.tiling.depth).div_ceil(layout.threads());
    let left_vectors = left_elements.div_ceil(VECTOR_BYTES / layout.atom.operand_bytes());
    let pieces = left_elements.div_ceil(left_lanes).saturating_sub(left_vectors) * FURTHER_PIECE;
    let operands = match layout.atom.unit() {
        Some(unit) => 2 * (unit.a_registers() + atoms.across * unit.b_registers()),
        None => layout.atom.shape().depth * (atoms.down.min(atoms.across) + 1),
    };
    // A quantised one also has its scale, and the addresses of that.
    let decodes = matches!(contraction.b, Right::Quantized(..));
    FIXED + sums + fetched * FETCHED_VECTOR * if decodes { 2 } else { 1 } + pieces + operands
}

/// What a vector from local memory takes, over the multiply-adds of one pair of vectors.
const FMA_LOAD: f64 = 2.3;
/// What loading adds with more sums than these, which leave no registers to load a step ahead.
const CROWDED_FEEDING: f64 = 0.35;
const ROOMY_FMA_SUMS: f64 = 32.0;

/// What a work-item's inner loop is like.
struct InnerLoop {
    /// Multiply-adds of a core in a cycle.
    rate: f64,
    /// The registers of a work-item.
    registers: f64,
    /// The share of time that loading its operands adds.
    feeding: f64,
    /// Its instructions, which are fetched cold.
    code: f64,
}

impl InnerLoop {
    fn of(layout: Layout, machine: &Machine, slices: f64) -> Self {
        let atom = layout.atom;
        let down = f64::from(layout.tiling.split.atoms.down);
        let across = f64::from(layout.tiling.split.atoms.across);
        let atoms = down * across;
        let sums = atoms * f64::from(atom.sums());
        let totals = if slices > layout.longest_chain() as f64 { sums } else { 0.0 };
        let steps = f64::from(layout.tiling.depth / layout.tile.depth);
        let products = f64::from(atom.products());
        // A warp that spans fewer rows reads the left operand mostly by broadcast.
        let left_share = if layout.tiling.split.teams.columns >= 16 { 0.5 } else { 1.0 };
        let crowding = if sums > ROOMY_FMA_SUMS { CROWDED_FEEDING } else { 0.0 };
        let sustained = |rate: u32, split_efficiency: f64| match atom.is_hi_lo() {
            true => f64::from(rate) / products * split_efficiency,
            false => f64::from(rate),
        };
        match atom.unit() {
            Some(unit) if layout.is_warp_group() => Self {
                rate: sustained(
                    unit.warp_group_rate.unwrap_or(unit.rate),
                    machine.warp_group_split_efficiency,
                ),
                registers: 60.0 + sums * if atom.is_hi_lo() { 2.25 } else { 1.0 } + totals,
                feeding: 1.4 / across + 7.0 / f64::from(layout.tile.rows),
                code: atoms,
            },
            Some(unit) => Self {
                rate: sustained(unit.rate, machine.split_efficiency),
                registers: 70.0 + sums * 1.5 + totals,
                feeding: 0.43 / down + 0.85 / across,
                code: steps * atoms * products,
            },
            None => Self {
                rate: machine.fma_rate,
                registers: 40.0 + sums * 2.0 + totals,
                feeding: FMA_LOAD / down + FMA_LOAD * left_share / across + crowding,
                code: steps * atoms / 2.0,
            },
        }
    }
}

/// The share of the shorter of loading and multiplying that the longer does not hide.
const UNHIDDEN_SHARE: f64 = 0.26;
/// The share of the first slices' loading that a group's start waits for.
const START_LOADING_SHARE: f64 = 0.56;
/// What a last group costs beyond its share, in groups, if it has its core to itself.
const LONE_GROUP: f64 = 0.4;
/// The local memory that a driver adds to each group's, in bytes.
const GROUP_OVERHEAD_BYTES: u32 = 1024;

/// An estimate of a launch's time, in cycles.
pub(super) fn cycles(layout: Layout, target: &Target, problem: Problem) -> f64 {
    let machine = &target.machine;
    let tiling = layout.tiling;
    let rows = f64::from(layout.tile.rows);
    let columns = f64::from(layout.tile.columns);
    let depth = f64::from(tiling.depth);
    let threads = f64::from(layout.threads());
    let stages = f64::from(tiling.stages);
    let slices = problem.k.div_ceil(tiling.depth.into()) as f64;
    let inner = InnerLoop::of(layout, machine, slices);

    // The groups that each core takes, and how many of them it holds at once.
    let mean_groups = problem.tiles(layout.output) as f64 / f64::from(target.compute_units);
    let groups = mean_groups.ceil();
    let core_bytes = machine.core_local_bytes.max(target.local_memory as f64);
    let by_memory = core_bytes / f64::from(layout.local_bytes() + GROUP_OVERHEAD_BYTES);
    let by_registers = machine.registers / (inner.registers * threads);
    let resident = by_memory.min(by_registers).floor().clamp(1.0, groups);

    // One slice.
    let overlap = f64::from(layout.overlaps());
    let ahead = (stages - 1.0 - overlap).max(1.0);
    let bytes = f64::from(layout.slice_bytes());
    let multiplying = rows * columns * depth / inner.rate * (1.0 + inner.feeding);
    let busy_cores = mean_groups / groups;
    let loading =
        bytes / machine.core_bytes_per_cycle + bytes * busy_cores / machine.shared_bytes_per_cycle;
    // With no async copies, only other work-items hide the wait for a slice.
    let (hunger, wait) = match target.async_copy {
        true => (0.2, machine.async_slice_wait + machine.async_late_wait / ahead),
        false => (1.15, machine.slice_wait),
    };
    let starved = (machine.busy_items / (threads * resident)).max(1.0).powf(hunger);
    // Overlap hides the start of each slice, if the products take long enough to cover it.
    let hidden = overlap * (0.2 * multiplying - 80.0).clamp(0.0, 100.0);
    let unhidden = UNHIDDEN_SHARE * multiplying.min(loading);
    let slice = loading.max(multiplying) * starved + unhidden + wait / resident - hidden;

    // One group. Other resident groups multiply while it starts and stores.
    let per_sum =
        machine.store_per_sum + machine.store_per_part * f64::from(tiling.split.teams.depth);
    let storing = rows * columns * per_sum / resident.sqrt();
    let first_loads = START_LOADING_SHARE * loading * ahead.min(slices);
    let starting = (machine.group_start + first_loads) / resident;
    let group = slices * slice + storing + starting;

    let copies = (bytes / f64::from(VECTOR_BYTES) / threads).ceil() * (stages + 1.0);
    let uneven = if groups % resident > 0.0 { LONE_GROUP } else { 0.0 };
    machine.cold_instruction * (inner.code + copies) + (groups + uneven) * group
}
