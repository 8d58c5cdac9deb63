//! Products of each row with the matrices that it picks from a stack: grouped GEMM, as in a mixture
//! of experts.
//!
//! A row and one of its picks are a *pair*. Pairs are multiplied in *tiles*, each with one matrix.
//! While they are few, as in decoding, each pair is a tile. Beyond that a counting sort brings those
//! of one matrix together, so that they share its reading. The number of tiles is a bound that holds
//! for any picks, so no size depends on data. The places that no pair takes are never read back.

use claret_graph::opaque::Scan;
use claret_graph::{Coord, Expr, Graph, Tensor, ops};
use claret_kernel::BinaryOp::{Add, Eq, Le, Lt, Min, Rem};
use claret_kernel::{DType, Index, Scalar};

use crate::error::Result;

/// Up to this many pairs for each matrix, on average, sorting them does not pay.
const MOST_UNSORTED: i64 = 2;
/// A tile takes about half of a matrix's average share, so that at most a third of the rows are padding.
const TILES_PER_MATRIX: i64 = 2;
/// A tile's rows are a multiple of this.
const ROW_STEP: i64 = 4;
const MOST_ROWS: i64 = 128;

/// Where each pair is multiplied.
pub(super) struct Routes {
    /// The extents of the picks: the rows, and the picks of each.
    rows: Index,
    picks: Index,
    /// How many matrices there are.
    count: Index,
    /// For each tile, its matrix.
    matrices: Tensor,
    sorted: Option<Sorted>,
}

struct Sorted {
    /// For each pair, its place among the rows of all the tiles.
    places: Tensor,
    /// For each tile and each of its rows, the row of the input that it holds.
    sources: Tensor,
}

fn int(index: impl Into<Index>) -> Expr {
    Expr::index(index).cast(DType::I32)
}

/// The matrix of each tile, when `pairs` are sorted by the one of `count` matrices that they pick.
fn sort(
    graph: &mut Graph,
    pairs: Tensor,
    picks: &Index,
    count: &Index,
) -> Result<(Tensor, Sorted)> {
    let total = graph[pairs].count();
    let height = (total.div_ceil(count * TILES_PER_MATRIX * ROW_STEP) * ROW_STEP).least(MOST_ROWS);
    let tiles = (&total - count) / &height + count;

    let hits = ops::generate(graph, vec![count.clone(), total.clone()], |graph, i| {
        let pick = graph.load(pairs, [&i[1]]).cast(DType::I64);
        let is_own = |number: Index| pick.binary(Eq, Expr::index(number)).cast(DType::I32);
        is_own(i[0].clone()) + is_own(&i[0] - count)
    })?;
    let ranks = ops::scan(graph, hits, 1, Scan { op: Add, exclusive: false, reverse: false })?;
    let each_matrix = std::slice::from_ref(count);
    let first_tiles = graph.reduce(Add, each_matrix.into(), each_matrix, |graph, i, other| {
        let pairs = graph.load(ranks, [&other[0], &(&total - 1)]);
        Expr::guard([&i[0] - &other[0] - 1], (pairs + int(&height - 1)) / int(&height), int(0))
    });
    let matrices = graph.reduce(Add, vec![tiles.clone()], &[count - 1], |graph, i, k| {
        graph.load(first_tiles, [&k[0] + 1]).binary(Le, int(&i[0])).cast(DType::I32)
    });

    let places = graph.map(vec![total.clone()], |graph, i| {
        let pick = Coord::Data(graph.load(pairs, i));
        let rank = graph.gather(ranks, [pick.clone(), Coord::Index(i[0].clone())]);
        let place = graph.gather(first_tiles, [pick]) * int(&height) + rank - int(1);
        // A bad pick fails the run here, and need not fail it again.
        place.binary(Lt, int(0)).select(int(0), place.binary(Min, int(&tiles * &height - 1)))
    });
    let own_rows = graph.map(vec![total], |_, i| int(&i[0] / picks));
    let blank =
        ops::generate(graph, vec![&tiles * &height], |_, _| Scalar::zero(DType::I32).into())?;
    let sources = ops::scatter_elements(graph, [blank, places, own_rows], 0, None)?;
    let sources = ops::reshape(graph, sources, vec![tiles, height])?;
    Ok((matrices, Sorted { places, sources }))
}

impl Routes {
    /// The routes of rows that each have their own `picks` among `count` matrices.
    pub fn new(graph: &mut Graph, picks: Tensor, count: &Index) -> Result<Self> {
        let shape = graph[picks].shape.clone();
        let total = graph[picks].count();
        let pairs = ops::reshape(graph, picks, vec![total.clone()])?;
        let (matrices, sorted) = if count.is(0) || graph.guess(count * MOST_UNSORTED - total) {
            (pairs, None)
        } else {
            let (matrices, sorted) = sort(graph, pairs, &shape[1], count)?;
            (matrices, Some(sorted))
        };
        let count = count.clone();
        Ok(Self { rows: shape[0].clone(), picks: shape[1].clone(), count, matrices, sorted })
    }

    /// The rows of the matrix `x`, as `[tiles, rows, features]`.
    pub fn dispatch(&self, graph: &mut Graph, x: Tensor) -> Result {
        if let Some(Sorted { sources, .. }) = self.sorted {
            return Ok(ops::gather(graph, x, sources, 0)?);
        }
        let shape = vec![&self.rows * &self.picks, 1.into(), graph[x].shape[1].clone()];
        let picks = self.picks.greatest(1);
        Ok(ops::generate(graph, shape, |graph, i| graph.load(x, [&(&i[0] / picks), &i[2]]))?)
    }

    /// Each of `tiles` times its matrix, plus its row of `bias`. `weight` gives an element of the stack
    /// by its matrix, its row and its column. 16-bit floats give `F32`.
    pub fn multiply(
        &self,
        graph: &mut Graph,
        tiles: Tensor,
        columns: &Index,
        bias: Option<Tensor>,
        weight: impl FnOnce(&Graph, [Coord; 3]) -> Expr,
    ) -> Result {
        let from = graph[tiles].shape.clone();
        let shape = ops::replaced(&from, 2, columns);
        ops::check_shape(&shape)?;
        let matrix = |graph: &Graph, i: &[Index]| Coord::Data(graph.load(self.matrices, &i[..1]));
        let sums = graph.sum_of_products(shape.clone(), &from[2..], |graph, i, k| {
            let at = [matrix(graph, i), Coord::Index(k[0].clone()), Coord::Index(i[2].clone())];
            (graph.load(tiles, [&i[0], &i[1], &k[0]]), weight(graph, at))
        });
        let Some(bias) = bias else { return Ok(sums) };
        ops::require_shape(graph, "the bias", bias, &[self.count.clone(), columns.clone()])?;
        Ok(graph.map(shape, |graph, i| {
            let own = graph.gather(bias, [matrix(graph, i), Coord::Index(i[2].clone())]);
            graph.load(sums, i) + own.cast(graph[sums].dtype)
        }))
    }

    /// The results in `tiles`, as `[rows, picks, features]`.
    pub fn collect(&self, graph: &mut Graph, tiles: Tensor) -> Result {
        let from = graph[tiles].shape.clone();
        let shape = vec![self.rows.clone(), self.picks.clone(), from[2].clone()];
        let Some(Sorted { places, .. }) = self.sorted else {
            return Ok(ops::reshape(graph, tiles, shape)?);
        };
        Ok(ops::generate(graph, shape, |graph, i| {
            let place = graph.load(places, [&i[0] * &self.picks + &i[1]]);
            let tile = Coord::Data(&place / int(&from[1]));
            let row = Coord::Data(place.binary(Rem, int(&from[1])));
            graph.gather(tiles, [tile, row, Coord::Index(i[2].clone())])
        })?)
    }
}
