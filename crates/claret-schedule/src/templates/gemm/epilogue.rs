//! The end of a contraction: from a tile of sums in local memory to the stores, along its rows.

use claret_graph::fuse::Store;
use claret_graph::{Expr, Kind};
use claret_kernel::{Index, Value, Var};
use itertools::Itertools;
use rustc_hash::FxHashSet;

use super::block::Block;
use crate::emit::{Evaluator, Lanes, Mask, Writes};
use crate::matrix::tile::Tile;
use crate::task::point::Point;

/// Vectors that a work-item loads for before it stores any.
const IN_FLIGHT: u32 = 4;
/// The fewest results of a tile for each work-item, at which halves and bytes take twice the lanes.
const LEAST_RESULTS_TO_DOUBLE: u32 = 32;

/// The stores of all of a contraction's sibling products.
pub(super) struct Epilogues<'e, 'k>(Vec<Epilogue<'e, 'k>>);

impl<'e, 'k> Epilogues<'e, 'k> {
    pub fn start(block: &'e Block<'e, 'k>) -> Self {
        let siblings = 0..block.contraction.siblings.len();
        Self(siblings.map(|number| Epilogue::start(block, number)).collect())
    }

    pub fn finish(self, sums: &Tile<'k>) {
        for epilogue in self.0 {
            epilogue.finish(sums);
        }
    }
}

/// The stores of one of them.
struct Epilogue<'e, 'k> {
    block: &'e Block<'e, 'k>,
    parts: ColumnParts<'k>,
    lanes: Lanes,
    /// Whether the work-group's tile belongs to this product.
    mine: Mask,
    /// The work-item's vectors, if it has room to issue their loads at the start.
    early: Option<Vec<Vector<'e, 'k>>>,
}

/// One vector of a tile.
pub(super) struct Vector<'e, 'k> {
    row: Index,
    chunk: Index,
    pub point: Point,
    pub mask: Mask,
    pub evaluator: Evaluator<'e, 'k>,
}

impl<'e, 'k> Vector<'e, 'k> {
    /// The one with the number `chunk` in a `row` of `block`.
    pub fn new(
        block: &'e Block<'e, 'k>,
        lanes: Lanes,
        row: Index,
        chunk: Index,
        mut mask: Mask,
    ) -> Self {
        let Block { e, contraction, rows, columns, .. } = block;
        let is_single_item = block.layout.atom.is_single_item();
        let m = &rows.origin + &row;
        let n = &columns.origin + lanes.of(&chunk);
        // A single work-item's loops stay inside the product, but for a last partial vector.
        if !is_single_item {
            mask = mask.below(&m, &rows.extent);
        }
        if !is_single_item || !columns.extent.is_multiple_of(lanes.0) {
            mask = mask.below(&n, &columns.extent);
        }
        let point = block.point.with(&contraction.axes.m, &m).with(&contraction.axes.n, &n);
        Self { row, chunk, point, mask, evaluator: Evaluator::new(e, lanes, &[]) }
    }

    /// Computes its stores, given its `sums` for each result.
    pub fn prepare(
        mut self,
        sums: impl Iterator<Item = Value<'k>>,
        parts: &ColumnParts<'k>,
    ) -> Writes<'e, 'k> {
        self.evaluator.results.extend(sums.chain(parts.values.iter().copied()));
        self.evaluator.prepare(&parts.stores, &self.point, &self.mask)
    }
}

/// The parts of some stores that are the same down a column, computed once.
pub(super) struct ColumnParts<'k> {
    /// The stores, which read the parts as their results after the sums.
    stores: Vec<Store>,
    values: Vec<Value<'k>>,
}

impl<'k> ColumnParts<'k> {
    /// Leaves `stores` as they are.
    fn none(stores: &[Store]) -> Self {
        Self { stores: stores.into(), values: Vec::new() }
    }

    /// Those of `stores`, for the vectors with the number `chunk` in the rows of `block`.
    pub fn new(block: &Block<'_, 'k>, stores: &[Store], lanes: Lanes, chunk: &Index) -> Self {
        let Block { e, contraction, columns, point, .. } = block;
        let n = &columns.origin + lanes.of(chunk);
        let point = point.with(&contraction.axes.n, &n);
        let mask = Mask::default().below(&n, &columns.extent);

        let mut parts = Vec::new();
        for store in stores {
            steady_parts(&store.value, &contraction.axes.m, &mut parts);
        }
        let mut evaluator = Evaluator::new(e, lanes, &[]);
        let values = parts.iter().map(|part| evaluator.value(&point.expr(part), &mask)).collect();
        let result = |part: &Expr| {
            let number = parts.iter().position(|other| other == part)?;
            Some(Expr::result(contraction.results as usize + number, part.dtype()))
        };
        let store =
            |store: &Store| Store { value: store.value.replace_parts(result), ..store.clone() };
        Self { stores: stores.iter().map(store).collect(), values }
    }
}

/// The width of the vectors that `stores` are written in.
fn store_lanes(block: &Block<'_, '_>, stores: &[Store]) -> Lanes {
    let e = block.e;
    let tile = block.layout.output;
    let is_single_item = block.layout.atom.is_single_item();
    // Twice as many halves or bytes make a fuller store, if the tile has enough for every work-item.
    let is_doubled = !is_single_item
        && stores.iter().all(|store| e.task.operand(store.tensor).dtype.size() <= 2)
        && tile.rows * tile.columns >= LEAST_RESULTS_TO_DOUBLE * e.threads;
    let serves = |lanes: &Lanes| {
        tile.columns.is_multiple_of(lanes.0) && lanes.serves(&block.columns.extent, is_single_item)
    };
    let most = e.target.vector_lanes << u32::from(is_doubled);
    Lanes::up_to(most).find(serves).expect("one lane serves any row")
}

/// Adds to `parts` the outermost ones of `expr` that read memory, but use no sum and none of `rows`.
fn steady_parts(expr: &Expr, rows: &[Var], parts: &mut Vec<Expr>) {
    let mut pending = vec![expr];
    let mut seen = FxHashSet::default();
    while let Some(part) = pending.pop() {
        if !seen.insert(part) || part.reads().is_empty() || parts.contains(part) {
            continue;
        }
        if !part.uses_results() && !part.any_var(|var| rows.contains(var)) {
            parts.push(part.clone());
        } else if !matches!(part.kind(), Kind::Guard(..) | Kind::Gather(..)) {
            pending.extend(part.operands());
        }
    }
}

impl<'e, 'k> Epilogue<'e, 'k> {
    /// The epilogue of the sibling product with this `number`.
    fn start(block: &'e Block<'e, 'k>, number: usize) -> Self {
        let stores = &block.contraction.siblings[number];
        let mine = Mask::default().only_where(&block.sibling, number);
        let mut epilogue = Self {
            block,
            parts: ColumnParts::none(stores),
            lanes: store_lanes(block, stores),
            mine,
            early: None,
        };
        let has_room = !epilogue.is_single_item() && block.e.target.item_registers.is_none();
        if has_room && epilogue.vectors().div_ceil(block.e.threads) <= IN_FLIGHT {
            let mut vectors = epilogue.round(&0.into(), &epilogue.mine);
            for Vector { evaluator, point, mask, .. } in &mut vectors {
                evaluator.preload(stores.iter().map(|store| &store.value), point, mask);
            }
            epilogue.early = Some(vectors);
        }
        epilogue
    }

    fn is_single_item(&self) -> bool {
        self.block.layout.atom.is_single_item()
    }

    /// The number of vectors in the tile.
    fn vectors(&self) -> u32 {
        let tile = self.block.layout.output;
        tile.rows * tile.columns / self.lanes.0
    }

    fn vector(&self, row: Index, chunk: Index, mask: Mask) -> Vector<'e, 'k> {
        Vector::new(self.block, self.lanes, row, chunk, mask)
    }

    /// The vectors that a work-item of a GPU's group takes together.
    fn round(&self, round: &Index, mask: &Mask) -> Vec<Vector<'e, 'k>> {
        let e = self.block.e;
        let total = self.vectors();
        let across = self.block.layout.output.columns / self.lanes.0;
        let vector = |turn| {
            let number = (round * IN_FLIGHT + turn) * e.threads + &e.thread;
            let (row, chunk) = number.div_mod(&across.into());
            self.vector(row, chunk, mask.below(&number, total))
        };
        (0..total.div_ceil(e.threads).min(IN_FLIGHT)).map(vector).collect()
    }

    fn store(&self, sums: &Tile<'k>, vectors: Vec<Vector<'e, 'k>>) {
        let layout = self.block.layout;
        let rows = layout.output.rows;
        let lanes = self.lanes.0;
        let prepare = |vector: Vector<'e, 'k>| {
            let sum = |result: u32| {
                let column = &vector.chunk * lanes + result * layout.output.columns;
                let part = |part: u32| {
                    let row = vector.row.least(rows - 1) + part * rows;
                    sums.place(self.block.e, row, &column, lanes).load()
                };
                (0..layout.tiling.split.teams.depth).map(part).reduce(|sum, part| sum + part)
            };
            let sums = (0..self.block.contraction.results).flat_map(sum).collect_vec();
            vector.prepare(sums.into_iter(), &self.parts)
        };
        for writes in vectors.into_iter().map(prepare).collect_vec() {
            writes.write();
        }
    }

    /// Computes once the parts of the stores that are the same down a column, if all of a work-item's
    /// vectors are in the same columns.
    fn hoist_columns(&mut self) {
        let e = self.block.e;
        let across = self.block.layout.output.columns / self.lanes.0;
        if e.threads.is_multiple_of(across) {
            let chunk = &e.thread % across;
            self.parts = ColumnParts::new(self.block, &self.parts.stores, self.lanes, &chunk);
        }
    }

    fn finish(mut self, sums: &Tile<'k>) {
        let e = self.block.e;
        e.k.when(e.test(Lanes(1), &self.mine), || match self.early.take() {
            Some(vectors) => self.store(sums, vectors),
            None if self.is_single_item() => e.repeat(self.block.rows.inside(), |row| {
                e.repeat(self.block.columns.inside().div_ceil(self.lanes.0), |chunk| {
                    self.store(sums, vec![self.vector(row, chunk, Mask::default())]);
                });
            }),
            None => {
                self.hoist_columns();
                e.repeat(self.vectors().div_ceil(e.threads * IN_FLIGHT), |round| {
                    self.store(sums, self.round(&round, &Mask::default()));
                });
            }
        });
    }
}
