//! A contraction's sums on a CPU. Operands are read where they are if their layout allows, and
//! staged if not.

use claret_graph::Tensor;
use claret_kernel::ir::Blocks;
use claret_kernel::{Compensated, DType, Index, PanelShape, Place};

use super::block::Block;
use super::cpu_configs::{panel_width, run};
use super::lines::Lines;
use crate::emit::Summation;
use crate::matrix::panels::{Extents, Panels, Strips, word};
use crate::matrix::tile::Tile;
use crate::matrix::window::Window;
use crate::task::Right;
use crate::task::packing::PanelTypes;

/// Leaves the block's sums in a tile of local memory.
pub(super) fn sum<'k>(block: &Block<'_, 'k>, shape: PanelShape) -> Tile<'k> {
    let e = block.e;
    let tile = block.layout.tile;
    let types = PanelTypes::of_product(block.contraction);
    let new_tile =
        || Tile::local(e, types.c, tile.rows, block.layout.atom.sum_stride(tile.columns));
    let sums = new_tile();
    let multiply = |turn: Index| {
        if let Some(lines) = Lines::used(block.contraction, block.layout, e.target) {
            return multiply_lines(block, &turn, lines, &sums, shape, types);
        }
        let left = block.left(&turn);
        let a = left.in_place(e, types.a).unwrap_or_else(|| stage_left(block, &left, types));
        let extents = Extents {
            rows: block.rows.inside(),
            columns: block.columns.inside(),
            depth: left.columns.inside(),
        };
        let adds = e.holds(&(&turn - 1));
        match block.contraction.b {
            Right::Strips(tensor, blocks) => {
                right_strips(block, &turn, tensor, blocks).multiply(e, &sums, &a, &extents, adds);
            }
            _ => right_panels(block, &turn, shape, types).multiply(e, &sums, &a, &extents, adds),
        }
    };
    let each_vector = |totals: &Tile<'k>, update: &dyn Fn(Place<'k>, Place<'k>)| {
        e.repeat(block.rows.inside(), |row| {
            e.repeat(block.columns.inside().div_ceil(shape.lanes), |vector| {
                let place =
                    |tile: &Tile<'k>| tile.place(e, &row, &vector * shape.lanes, shape.lanes);
                update(place(totals), place(&sums));
            });
        });
    };
    let clear = |tile: &Tile<'k>| each_vector(tile, &|total, _| total.store(0));
    if e.summation == Summation::Sequential {
        // Under split-K, deep slices may be fewer than the pieces, so that some get no turn.
        if block.contraction.piece.is_some() {
            clear(&sums);
        }
        block.each_turn(multiply, || ());
        return sums;
    }

    // After each block, `sums` keeps only what adding it to the totals rounded off.
    let totals = new_tile();
    let end_block = |total: Place<'k>, partial: Place<'k>| {
        let Compensated { sum, lost } = Compensated::add(total.load(), partial.load());
        total.store(sum);
        partial.store(lost);
    };
    clear(&totals);
    block.each_turn(multiply, || each_vector(&totals, &end_block));
    totals
}

/// Multiplies the slice for `turn` into `sums`, a line of the image at a time.
fn multiply_lines<'k>(
    block: &Block<'_, 'k>,
    turn: &Index,
    lines: Lines,
    sums: &Tile<'k>,
    shape: PanelShape,
    types: PanelTypes,
) {
    let e = block.e;
    let right = right_panels(block, turn, shape, types);
    lines.each(block, turn, &left_room(block, types), |left, first_row, rows| {
        let extents = Extents {
            rows: rows.clone(),
            columns: block.columns.inside(),
            depth: lines.depth.into(),
        };
        right.multiply(e, &sums.from(first_row, 0), left, &extents, e.holds(&(turn - 1)));
    });
}

/// A tile of local memory with room for so many `rows` of 32-bit `words`.
fn staging<'k>(block: &Block<'_, 'k>, dtype: DType, rows: u32, words: u32) -> Tile<'k> {
    Tile::local(block.e, dtype, rows, block.layout.atom.stride(words) * 4 / dtype.size() as u32)
}

fn left_room<'k>(block: &Block<'_, 'k>, types: PanelTypes) -> Tile<'k> {
    let words = block.layout.tiling.depth / types.terms_per_word();
    staging(block, types.a, block.layout.tile.rows, words)
}

fn stage_left<'k>(block: &Block<'_, 'k>, window: &Window<'_>, types: PanelTypes) -> Tile<'k> {
    let tile = left_room(block, types);
    let terms = &block.contraction.axes.k;
    let innermost = terms.last().and_then(|axis| axis.extent().as_constant());
    let length = innermost.and_then(|it| u32::try_from(it).ok()).unwrap_or(1);
    window.copy_runs(block.e, &tile, length, run(terms));
    tile
}

fn right_strips<'k>(
    block: &Block<'_, 'k>,
    turn: &Index,
    tensor: Tensor,
    blocks: Blocks,
) -> Strips<'k> {
    let packed = block.e.task.operand(tensor);
    let strip = &block.columns.origin / Blocks::STRIP;
    let record = block.first_term(turn) / blocks.length;
    let start = packed.address(&[block.matrix(&0.into()), strip, record, 0.into()]);
    let stride = &packed.shape[2] * blocks.record_words();
    Strips { words: Tile::new(block.e.buffer(tensor), start, stride), blocks }
}

fn right_panels<'k>(
    block: &Block<'_, 'k>,
    turn: &Index,
    shape: PanelShape,
    types: PanelTypes,
) -> Panels<'k> {
    let e = block.e;
    let columns = panel_width(block.contraction, shape);
    let terms = types.terms_per_word();
    let tile_parts = block.layout.atom.tile_parts();
    if let Right::Packed(tensor, _) = &block.contraction.b {
        let packed = e.task.operand(*tensor);
        let panel = &block.columns.origin / columns;
        let first_word = block.first_term(turn) / terms;
        let start = packed.address(&[block.matrix(&0.into()), panel, first_word, 0.into()]);
        let first = Tile::new(e.buffer(*tensor), start, columns);
        return Panels { first, step: &packed.shape[2] * columns, columns, shape, tile_parts };
    }
    let words = Window {
        element: Box::new(|number, n| {
            word(|k| block.right_element(&0.into(), n, k), number, &block.terms)
        }),
        rows: block.right(turn).columns.in_units_of(terms),
        columns: block.columns.clone(),
    };
    let first =
        staging(block, types.b, block.layout.tiling.depth / terms, block.layout.tile.columns);
    words.copy(e, &first, 1);
    Panels { first, step: columns.into(), columns, shape, tile_parts }
}
