//! Determinants and inverses, by Gaussian elimination with partial pivoting. Each step is a few
//! maps over the whole batch of matrices.

use claret_graph::{Coord, Expr, Graph, Tensor, ops};
use claret_kernel::{BinaryOp, DType, Index, Scalar, UnaryOp};

use super::Lowering::One;
use super::{Family, is_at, op};
use crate::error::{Fault, Result};
use crate::import::node::Node;

pub(super) const OPERATORS: Family = &[op("Det", 11..=22, One(determinant))];

/// The most rows of a matrix, since each adds launches.
const MAX_SIZE: i64 = 256;

/// The shape of the batch in `x`, and the size of its matrices, which are square.
fn square_matrices(graph: &mut Graph, x: Tensor) -> Result<(Vec<Index>, i64)> {
    ops::check_float(graph, &[x])?;
    let shape = ops::check_rank(graph, "the input", x, 2..=ops::MAX_RANK)?;
    let row_axis = shape.len() - 2;
    let size = shape[row_axis].as_constant().ok_or(Fault::NeedsShape(x))?;
    ops::require_shape(graph, "the input", x, &ops::replaced(&shape, row_axis + 1, size))?;
    if size > MAX_SIZE {
        return Err(Fault::Unsupported(format!("matrices over {MAX_SIZE} wide are not supported")));
    }
    Ok((shape[..row_axis].to_vec(), size))
}

/// One step of elimination, which clears the first column of each matrix. `batch` is always the
/// coordinates of one matrix.
struct Step {
    matrices: Tensor,
    /// The row that the pivot is put in. Those above it have had their turn.
    target: i64,
    /// Where each pivot is, counting from `target`.
    offsets: Tensor,
}

impl Step {
    fn new(graph: &mut Graph, matrices: Tensor, target: i64) -> Result<Self> {
        let row_axis = graph[matrices].shape.len() - 2;
        let rows_left = &graph[matrices].shape[row_axis] - target;
        let column = ops::narrow(graph, matrices, row_axis + 1, &0.into(), &1.into())?;
        let column = ops::narrow(graph, column, row_axis, &target.into(), &rows_left)?;
        let sizes = ops::unary(graph, UnaryOp::Abs, column)?;
        let offsets = ops::arg_reduce(
            graph,
            BinaryOp::Max,
            sizes,
            row_axis,
            ops::Tie::First,
            ops::Nan::Extreme,
        )?;
        Ok(Self { matrices, target, offsets })
    }

    fn pivot_row(&self, graph: &Graph, batch: &[Index]) -> Expr {
        graph.load(self.offsets, [batch, &[0.into(), 0.into()]].concat()) + Expr::index(self.target)
    }

    fn entry(&self, graph: &Graph, batch: &[Index], row: &Expr, column: &Index) -> Expr {
        let outer = batch.iter().cloned().map(Coord::Index);
        graph.gather(
            self.matrices,
            outer.chain([Coord::Data(row.clone()), Coord::Index(column.clone())]),
        )
    }

    /// An entry of the pivot's row.
    fn leading(&self, graph: &Graph, batch: &[Index], column: &Index) -> Expr {
        self.entry(graph, batch, &self.pivot_row(graph, batch), column)
    }

    /// An entry of another row, once rows have been swapped and the pivot's has been subtracted.
    fn reduced(&self, graph: &Graph, batch: &[Index], row: &Index, column: &Index) -> Expr {
        let is_swapped = is_at(&self.pivot_row(graph, batch), row);
        let source = is_swapped.select(Expr::index(self.target), Expr::index(row));
        let pivot = self.leading(graph, batch, &0.into());
        let first = self.entry(graph, batch, &source, &0.into());
        let factor = pivot.cast(DType::Bool).select(first / &pivot, &pivot);
        self.entry(graph, batch, &source, column) - factor * self.leading(graph, batch, column)
    }
}

/// The product of the pivots. Each step leaves a matrix one smaller.
fn determinant(graph: &mut Graph, node: &Node) -> Result {
    let x = node.input(0)?;
    let (batch, size) = square_matrices(graph, x)?;
    let dtype = graph[x].dtype;
    let rank = batch.len();
    let mut matrices = ops::widen(graph, x);
    let mut product = graph.map(batch.clone(), |_, _| Scalar::int(dtype.accumulator(), 1).into());
    for left in (0..size).rev() {
        let step = Step::new(graph, matrices, 0)?;
        product = graph.map(batch.clone(), |graph, i| {
            let pivot = step.leading(graph, i, &0.into());
            let stays = is_at(&step.pivot_row(graph, i), &0.into());
            graph.load(product, i) * stays.select(&pivot, pivot.unary(UnaryOp::Neg))
        });
        matrices = graph.map([&batch[..], &[left.into(), left.into()]].concat(), |graph, i| {
            step.reduced(graph, &i[..rank], &(&i[rank] + 1), &(&i[rank + 1] + 1))
        });
    }
    Ok(ops::cast(graph, product, dtype))
}

/// Gauss-Jordan elimination of each matrix beside an identity. Each step drops the column that it
/// has cleared, so the inverse is what is left.
pub(super) fn inverse(graph: &mut Graph, node: &Node) -> Result {
    let x = node.input(0)?;
    let (batch, size) = square_matrices(graph, x)?;
    let rank = batch.len();
    let wide = ops::widen(graph, x);
    let with_columns = |count: i64| [&batch[..], &[size.into(), count.into()]].concat();
    let identity = graph.map(with_columns(size), |graph, i| {
        is_at(&Expr::index(&i[rank]), &i[rank + 1]).cast(graph[wide].dtype)
    });
    let mut matrices = ops::concat(graph, &[wide, identity], rank + 1)?;
    for target in 0..size {
        let step = Step::new(graph, matrices, target)?;
        matrices = graph.map(with_columns(2 * size - target - 1), |graph, i| {
            let matrix = &i[..rank];
            let row = &i[rank];
            let column = &(&i[rank + 1] + 1);
            let scaled =
                step.leading(graph, matrix, column) / step.leading(graph, matrix, &0.into());
            let reduced = step.reduced(graph, matrix, row, column);
            Expr::guard([row - target, -row + target], scaled, reduced)
        });
    }
    Ok(ops::cast(graph, matrices, graph[x].dtype))
}
