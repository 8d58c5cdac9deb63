//! The configs of the GEMM template on a CPU, and the model of their cost.

use claret_graph::fuse::volume;
use claret_kernel::ir::{Blocks, Panel};
use claret_kernel::{PanelShape, Target, Var};
use itertools::{Itertools, iproduct};
use num_integer::Integer;

use super::lines::Lines;
use super::tiling::{Instruction, Layout, Problem, Tiling};
use crate::matrix::accumulators::Split;
use crate::task::packing::{Packing, PanelTypes, panel_columns};
use crate::task::{Contraction, Right};

/// The most bytes of tiles that stay in a core's own cache.
const CACHED_BYTES: u64 = 512 << 10;

/// The panels in a tile, and the most words in a slice.
const PANEL_COUNTS: [u32; 6] = [1, 2, 3, 4, 6, 8];
const PANEL_DEPTHS: [u64; 4] = [512, 256, 128, 32];
/// The same for quantised strips.
const STRIP_COUNTS: [u32; 10] = [1, 2, 4, 6, 8, 12, 16, 18, 24, 32];
const STRIP_DEPTHS: [u64; 4] = [4096, 2048, 1024, 512];

/// Strips with so few rows are taken to be decoding, whose real rows are these. No smaller size has a
/// class of its own.
const FEW_ROWS: u64 = 32;
const DECODING_ROWS: u64 = 2;

/// How many times as fast as floats a product with strips is, if it rounds its left operand.
const ROUNDED_GAIN: f64 = 2.5;

// In cycles.
/// What ending a slice costs each sum, as a number of its terms.
const SLICE_END_TERMS: f64 = 6.0;
/// Staging an element of the left operand.
const GATHERED_ELEMENT: f64 = 0.4;
/// Reading a word of the left operand in place.
const PLAIN_WORD: f64 = 0.08;
/// Reading a word of packed weights.
const PACKED_WORD: f64 = 0.1;
/// Staging an element of the right operand.
const STAGED_ELEMENT: f64 = 0.5;
/// Staging an element of the left operand for strips.
const STRIP_TERM: f64 = 1.0;
/// Reading a weight of a strip from memory.
const STRIP_WEIGHT: f64 = 0.1;
/// Starting a work-group.
const GROUP_START: f64 = 500.0;

/// The width of a contraction's panels.
pub(super) fn panel_width(contraction: &Contraction, shape: PanelShape) -> u32 {
    match (&contraction.b, volume(&contraction.axes.n).as_constant()) {
        (Right::Packed(_, Packing::Panels { columns, .. } | Packing::Pairs { columns }), _) => {
            *columns
        }
        (Right::Strips(..), _) => Blocks::STRIP,
        _ if contraction.atom.tile_parts().is_some() => Panel::TILE_PANEL_COLUMNS,
        (_, Some(total)) => panel_columns(shape, total as u64),
        (_, None) => shape.columns,
    }
}

/// How many neighbours along `axes` are staged together: whole inner axes, and a part of the next
/// that divides it and suits vectors.
pub(super) fn run(axes: &[Var]) -> u32 {
    const MOST: u32 = 64;
    let mut run = 1;
    for extent in axes.iter().rev().map(Var::extent) {
        let parts = (1..=MOST / run).filter(|&part| extent.is_multiple_of(part));
        let part = parts.max_by_key(|part| ((run * part).trailing_zeros().min(4), *part));
        run *= part.unwrap_or(1);
        if !part.is_some_and(|part| extent.is(part.into())) {
            break;
        }
    }
    run
}

/// Whether the left operand is likely to need staging.
pub(super) fn is_gathered(contraction: &Contraction) -> bool {
    contraction.axes.k.len() > 1 || contraction.a.parts().len() > 1
}

fn is_decoding(contraction: &Contraction, problem: Problem) -> bool {
    matches!(contraction.b, Right::Strips(..)) && problem.m <= FEW_ROWS
}

fn terms_per_word(contraction: &Contraction) -> u32 {
    PanelTypes::of_product(contraction).terms_per_word()
}

/// The bytes of the tiles of the two operands.
pub(super) fn staged_bytes(contraction: &Contraction, layout: Layout) -> u32 {
    let words = layout.tiling.depth / terms_per_word(contraction);
    let left = layout.tile.rows * layout.atom.stride(words);
    let right = match contraction.b {
        Right::Packed(..) | Right::Strips(..) => 0,
        Right::Computed(_) | Right::Quantized(..) => {
            (words + 16) * layout.atom.stride(layout.tile.columns)
        }
    };
    (left + right) * 4
}

pub(super) fn configs(
    contraction: &Contraction,
    shape: PanelShape,
    target: &Target,
    problem: Problem,
) -> Vec<Tiling> {
    let width = panel_width(contraction, shape);
    let instruction = match contraction.atom.tile_parts() {
        Some(_) => Instruction::Fma,
        None => Instruction::Atom,
    };
    let terms = terms_per_word(contraction);
    let unit = if is_gathered(contraction) { run(&contraction.axes.k) } else { 16 };
    let unit = if unit.is_multiple_of(terms) { unit } else { unit * terms };

    // Each call of the microkernel stages its rows anew for strips, which suits wide, deep tiles.
    let (unit, panels, depths): (u32, &[u32], &[u64]) = match contraction.b {
        Right::Strips(_, blocks) => (unit.lcm(&blocks.length), &STRIP_COUNTS, &STRIP_DEPTHS),
        _ => (unit, &PANEL_COUNTS, &PANEL_DEPTHS),
    };

    let blocks = [1, 2, 4, 6, 9, 12, 17, 24, 33].into_iter();
    let least_rows = if is_decoding(contraction, problem) { problem.m } else { 0 };
    let heights = least_rows..2 * problem.m + 12;
    let blocks = blocks.filter(|blocks| heights.contains(&u64::from(blocks * shape.rows)));
    let panels = panels.iter().copied();
    let panels = panels.filter(|panels| u64::from((panels - 1) * width) < problem.n);
    let even_depth = |&most_words: &u64| {
        let slices = problem.k.div_ceil(most_words * u64::from(terms));
        (problem.k.div_ceil(slices) as u32).next_multiple_of(unit)
    };
    let line = Lines::of(contraction, target).map(|lines| lines.depth);
    let line = line.filter(|&depth| u64::from(depth / terms) <= depths[0]);
    let depths = depths.iter().map(even_depth).chain(line).unique().collect_vec();
    let tiling = |(blocks, panels, depth): (u32, u32, u32)| Tiling {
        split: Split::new([1; 3], [blocks, panels * width / shape.lanes]),
        depth,
        stages: 1,
        instruction,
    };
    let fits = |&tiling: &Tiling| {
        let layout = Layout::new(contraction, tiling);
        let cached = staged_bytes(contraction, layout) + layout.sum_bytes();
        let is_long = problem.k.div_ceil(tiling.depth.into()) > layout.longest_chain();
        let totals =
            if is_long && contraction.a.dtype().is_float() { layout.sum_bytes() } else { 0 };
        u64::from(cached) <= CACHED_BYTES && u64::from(cached + totals) <= target.local_memory
    };
    iproduct!(blocks, panels, depths).map(tiling).filter(fits).collect()
}

/// An estimate of a launch's time, in cycles.
pub(super) fn cycles(
    contraction: &Contraction,
    layout: Layout,
    target: &Target,
    problem: Problem,
) -> f64 {
    let step = layout.atom.shape();
    let row_tiles = problem.m.div_ceil(layout.tile.rows.into());
    let has_strips = matches!(contraction.b, Right::Strips(..));
    let row_step = if has_strips { 1 } else { step.rows.into() };
    let all_rows = if is_decoding(contraction, problem) { DECODING_ROWS } else { problem.m };
    let rows = all_rows.div_ceil(row_tiles).next_multiple_of(row_step) as f64;
    let columns = f64::from(layout.tile.columns);
    let terms = problem.k as f64;
    let words = terms / f64::from(terms_per_word(contraction));
    let slices = problem.k.div_ceil(layout.tiling.depth.into()) as f64;

    // A core does two vectors of multiply-adds in a cycle.
    let per_sum = (words + SLICE_END_TERMS * slices) / (2.0 * f64::from(step.columns));
    let is_rounded = matches!(contraction.b, Right::Strips(_, blocks) if blocks.rounds_partner);
    let per_sum = if is_rounded { per_sum / ROUNDED_GAIN } else { per_sum };
    let per_row =
        if is_gathered(contraction) { GATHERED_ELEMENT * terms } else { PLAIN_WORD * words };
    let lines = Lines::used(contraction, layout, target);
    let per_row = per_row * lines.map_or(1.0, |it| f64::from(it.step) / f64::from(it.depth));
    let per_row = if has_strips { per_row + STRIP_TERM * terms } else { per_row };
    let per_column = match contraction.b {
        Right::Packed(..) => PACKED_WORD * words,
        Right::Strips(..) => STRIP_WEIGHT * terms,
        Right::Computed(_) | Right::Quantized(..) => STAGED_ELEMENT * terms,
    };
    let group = rows * columns * per_sum + rows * per_row + columns * per_column + GROUP_START;
    groups_in_turn(layout, problem, target) * group
}

/// How many work-groups' time a product takes, when the cores share its tiles.
pub(super) fn groups_in_turn(layout: Layout, problem: Problem, target: &Target) -> f64 {
    /// Cores do not keep pace with each other, so this share of the last work-group runs alone.
    const STRAGGLING_SHARE: f64 = 0.1;

    let per_core = problem.tiles(layout.tile).div_ceil(target.compute_units.into());
    per_core as f64 + STRAGGLING_SHARE
}
