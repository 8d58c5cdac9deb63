//! A contraction's sums on a CPU. Operands are read where they are if their layout allows, and
//! staged if not.

use claret_graph::Tensor;
use claret_kernel::ir::Blocks;
use claret_kernel::{Compensated, DType, Index, PanelShape, Place, Value};

use super::block::Block;
use super::cpu_configs::{panel_width, run};
use super::lines::{Lines, StagedLine};
use super::padding::Padding;
use crate::emit::Summation;
use crate::matrix::panels::{Extents, Panels, Strips, word};
use crate::matrix::tile::Tile;
use crate::matrix::window::{Span, Window};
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
    let padding = Padding::of(block);
    let product = BlockProduct { block, shape, types, sums: &sums, padding };
    let multiply = |turn: Index| product.add_slice(&turn);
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
    // Under split-K, deep slices may be fewer than the pieces, so that some get no turn. And rows
    // that read only padding get none.
    if block.contraction.piece.is_some() || product.padding.is_some() {
        clear(&sums);
    }
    if e.summation == Summation::Sequential {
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

/// A block's product, slice by slice.
struct BlockProduct<'b, 'k> {
    block: &'b Block<'b, 'k>,
    shape: PanelShape,
    types: PanelTypes,
    sums: &'b Tile<'k>,
    padding: Option<Padding<'b, 'k>>,
}

impl<'k> BlockProduct<'_, 'k> {
    fn add_slice(&self, turn: &Index) {
        let block = self.block;
        match (Lines::used(block.contraction, block.layout, block.e.target), &self.padding) {
            (Some(lines), _) => self.add_lines(turn, lines),
            (None, Some(padding)) => padding.trim(turn, |rows| self.add_rows(turn, rows)),
            (None, None) => self.add_rows(turn, block.rows.clone()),
        }
    }

    /// Whether the slice for `turn` is added to the sums, and does not replace them.
    fn adds(&self, turn: &Index) -> Value<'k> {
        let e = self.block.e;
        if self.padding.is_some() { e.k.constant(true) } else { e.holds(&(turn - 1)) }
    }

    /// Multiplies the slice for `turn` for some of the block's `rows`.
    fn add_rows(&self, turn: &Index, rows: Span) {
        let Self { block, shape, types, .. } = *self;
        let e = block.e;
        let sums = self.sums.from(&rows.origin - &block.rows.origin, 0);
        let left = Window { rows, ..block.left(turn) };
        let a = left.in_place(e, types.a).unwrap_or_else(|| stage_left(block, &left, types));
        let extents = Extents {
            rows: left.rows.inside(),
            columns: block.columns.inside(),
            depth: left.columns.inside(),
        };
        let adds = self.adds(turn);
        match block.contraction.b {
            Right::Strips(tensor, blocks) => {
                right_strips(block, turn, tensor, blocks).multiply(e, &sums, &a, &extents, adds);
            }
            _ => right_panels(block, turn, shape, types).multiply(e, &sums, &a, &extents, adds),
        }
    }

    /// Multiplies the slice for `turn` a line of the image at a time.
    fn add_lines(&self, turn: &Index, lines: Lines) {
        let Self { block, shape, types, sums, .. } = *self;
        let e = block.e;
        let right = right_panels(block, turn, shape, types);
        let room = left_room(block, types);
        let add_line = |line: &Index| {
            let StagedLine { left, first_row, rows } = lines.stage(block, turn, line, &room);
            let extents =
                Extents { rows, columns: block.columns.inside(), depth: lines.depth.into() };
            right.multiply(e, &sums.from(first_row, 0), &left, &extents, self.adds(turn));
        };
        block.each_line(|line| match &self.padding {
            Some(padding) => e.k.when(padding.reads_image(turn, line), || add_line(line)),
            None => add_line(line),
        });
    }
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
