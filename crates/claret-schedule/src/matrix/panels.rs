//! Products on a CPU: one work-item multiplies rows of `A` by panels of `B` into a tile in memory.
//!
//! A panel is as many columns as fit in vector registers. `B` has its columns along its rows, and
//! in a product of bytes, four of those rows share each of its words.

use claret_graph::Expr;
use claret_kernel::ir::{Blocks, Matrix, Panel, PanelColumns, Stmt, ValueId};
use claret_kernel::{BinaryOp, DType, Index, PanelShape, Scalar, Value};
use itertools::Itertools;

use super::tile::Tile;
use crate::emit::Emitter;

/// Word `number` of a column of `B`, which has `depth` elements.
pub(crate) fn word(element: impl Fn(&Index) -> Expr, number: &Index, depth: &Index) -> Expr {
    let whole = element(number);
    if whole.dtype().is_float() {
        return whole;
    }
    let byte = |place: i64| {
        let k = number * 4 + place;
        let byte = element(&k).bitcast(DType::U8).cast(DType::U32);
        let present = (place > 0 && !depth.is_multiple_of(4)).then(|| depth - 1 - k);
        let byte = Expr::guard(present, byte, Scalar::zero(DType::U32).into());
        byte.binary(BinaryOp::Shl, Scalar::int(DType::U32, 8 * place))
    };
    (1..4).fold(byte(0), |word, place| word.binary(BinaryOp::Or, byte(place)))
}

/// The sizes of one product.
pub(crate) struct Extents {
    pub rows: Index,
    pub columns: Index,
    pub depth: Index,
}

/// The right operand of a product, panel by panel.
pub(crate) struct Panels<'k> {
    pub first: Tile<'k>,
    /// Elements from the start of one panel to the next.
    pub step: Index,
    /// The width of each.
    pub columns: u32,
    pub shape: PanelShape,
    /// The parts of each operand, if a tile unit multiplies them.
    pub tile_parts: Option<u32>,
}

/// A product with one panel.
struct Product<'a, 'k> {
    a: &'a Tile<'k>,
    b: Tile<'k>,
    c: Tile<'k>,
    extents: &'a Extents,
    /// Whether it is added to `c`, or replaces it.
    adds: Value<'k>,
}

fn int(e: &Emitter<'_>, index: &Index) -> ValueId {
    e.index(index).cast(DType::I32).id()
}

impl<'k> Product<'_, 'k> {
    fn call_microkernel(&self, e: &Emitter<'k>, columns: PanelColumns) {
        let matrix = |tile: &Tile<'k>| Matrix {
            start: e.place(tile.buffer, &tile.start, 1).address(),
            stride: int(e, &tile.stride),
        };
        let panel = Panel {
            a: matrix(self.a),
            b: matrix(&self.b),
            c: matrix(&self.c),
            rows: int(e, &self.extents.rows),
            depth: int(e, &self.extents.depth),
            columns,
            accumulate: self.adds.id(),
        };
        e.k.push(Stmt::Panel(panel.into()));
    }
}

/// A quantised right operand, for a target that has a microkernel.
pub(crate) struct Strips<'k> {
    /// A row for each strip.
    pub words: Tile<'k>,
    pub blocks: Blocks,
}

impl<'k> Strips<'k> {
    /// As [`Panels::multiply`]. `c` has room for whole strips.
    pub fn multiply(
        self,
        e: &Emitter<'k>,
        c: &Tile<'k>,
        a: &Tile<'k>,
        extents: &Extents,
        adds: Value<'k>,
    ) {
        let count = int(e, &extents.columns.div_ceil(Blocks::STRIP));
        let product = Product { a, b: self.words, c: c.clone(), extents, adds };
        product.call_microkernel(e, PanelColumns::Strips { count, blocks: self.blocks });
    }
}

impl<'k> Panels<'k> {
    /// Sets `c` to `a·self`, or `adds` that to it. `c` has room for whole panels, and for rows up to
    /// a multiple of the atom's.
    pub fn multiply(
        &self,
        e: &Emitter<'k>,
        c: &Tile<'k>,
        a: &Tile<'k>,
        extents: &Extents,
        adds: Value<'k>,
    ) {
        if let Some(parts) = self.tile_parts {
            let product = Product { a, b: self.first.clone(), c: c.clone(), extents, adds };
            let count = int(e, &extents.columns);
            let step = int(e, &self.step);
            return product.call_microkernel(e, PanelColumns::Tiles { count, step, parts });
        }
        e.repeat(extents.columns.div_ceil(self.columns), |panel| {
            let b = self.first.from(0, &self.step * &panel);
            let product = Product { a, b, c: c.from(0, panel * self.columns), extents, adds };
            if e.target.panel.is_some() {
                return product.call_microkernel(e, PanelColumns::Values(self.columns));
            }
            let blocks = extents.rows.div_ceil(self.shape.rows);
            e.repeat(blocks, |block| self.register_tile(e, &product, &block));
        });
    }

    /// One `block` of rows, written out as vector multiply-adds.
    fn register_tile(&self, e: &Emitter<'k>, product: &Product<'_, 'k>, block: &Index) {
        let Product { a, b, c, extents, .. } = product;
        let lanes = self.shape.lanes;
        let rows = (0..self.shape.rows).map(|row| block * self.shape.rows + row).collect_vec();
        let columns = (0..self.columns).step_by(lanes as usize).collect_vec();
        let positions = rows.iter().cartesian_product(&columns);
        let places = positions.map(|(row, &column)| c.place(e, row, column, lanes)).collect_vec();
        let zero = e.k.zero(DType::F32.vector(lanes));
        let sums = places.iter().map(|_| e.k.variable(zero)).collect_vec();
        // Rows past the end repeat the last one, so the loop needs no test.
        let sources = rows.iter().map(|row| a.from(row.least(&extents.rows - 1), 0)).collect_vec();

        let add_term = |k: Index| {
            let right = columns.iter().map(|&column| b.place(e, &k, column, lanes).load());
            let right = right.collect_vec();
            for (source, sums) in sources.iter().zip(sums.chunks(right.len())) {
                let left = source.place(e, 0, &k, 1).load();
                for (&right, sum) in right.iter().zip(sums) {
                    sum.set(left.mul_add(right, sum.get()));
                }
            }
        };
        let adds = e.k.variable(product.adds);
        let store = |earlier: &dyn Fn(usize) -> Value<'k>| {
            for (at, (place, sum)) in places.iter().zip(&sums).enumerate() {
                place.store(earlier(at) + sum.get());
                sum.set(zero);
            }
        };
        let end_block = || {
            e.k.branch(adds.get(), || store(&|at| places[at].load()), || store(&|_| zero));
            adds.set(e.k.constant(true));
        };
        e.repeat_in_blocks(&extents.depth, Panel::BLOCK_TERMS, add_term, end_block);
    }
}
