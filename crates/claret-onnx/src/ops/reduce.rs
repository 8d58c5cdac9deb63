//! Reductions over axes. 16-bit floats are rounded only at the end.

use claret_graph::{Expr, Graph, Tensor, ops};
use claret_kernel::BinaryOp::{self, Add, Max, Min, Mul, Pow};
use claret_kernel::DType;
use claret_kernel::UnaryOp::{Abs, Exp, IsInf, Log, Sqrt};

use super::Lowering::One;
use super::{Family, op};
use crate::error::Result;
use crate::import::node::{Node, axis_set};

pub(super) const OPERATORS: Family = &[
    op("ArgMax", 1..=13, One(|g, n| position(g, n, Max))),
    op("ArgMin", 1..=13, One(|g, n| position(g, n, Min))),
    op("ReduceL1", 1..=18, One(|g, n| norm(g, n, 1))),
    op("ReduceL2", 1..=18, One(|g, n| norm(g, n, 2))),
    op("ReduceLogSum", 1..=28, One(log_sum)),
    op("ReduceLogSumExp", 1..=28, One(log_sum_exp)),
    op("ReduceMax", 1..=20, One(|g, n| plain(g, n, Max))),
    op("ReduceMean", 1..=18, One(mean)),
    op("ReduceMin", 1..=20, One(|g, n| plain(g, n, Min))),
    op("ReduceProd", 1..=18, One(|g, n| plain(g, n, Mul))),
    op("ReduceSum", 1..=13, One(|g, n| plain(g, n, Add))),
    op("ReduceSumSquare", 1..=18, One(sum_square)),
];

/// The input, the axes to reduce, and whether they are kept.
fn operands(graph: &Graph, node: &Node) -> Result<(Tensor, Vec<usize>, ops::Reduced)> {
    let x = node.input(0)?;
    let given = node.fixed_list(graph, 1, "axes")?.filter(|axes| !axes.is_empty());
    let none = node.flag("noop_with_empty_axes", false)?.then(Vec::new);
    let axes = axis_set(given.or(none).as_deref(), graph[x].shape.len())?;
    let keep =
        if node.flag("keepdims", true)? { ops::Reduced::Kept } else { ops::Reduced::Dropped };
    Ok((x, axes, keep))
}

/// `x` in the type that roots and logarithms of it are computed in.
fn real(x: &Expr) -> Expr {
    x.cast(if x.dtype().is_float() { x.dtype().accumulator() } else { DType::F64 })
}

fn plain(graph: &mut Graph, node: &Node, op: BinaryOp) -> Result {
    let (x, axes, keep) = operands(graph, node)?;
    Ok(ops::reduce(graph, op, x, &axes, keep)?)
}

fn mean(graph: &mut Graph, node: &Node) -> Result {
    let (x, axes, keep) = operands(graph, node)?;
    Ok(ops::mean(graph, x, &axes, keep)?)
}

/// `after(sum(before(x)))`, in the type of `x`.
fn summed(
    graph: &mut Graph,
    x: Tensor,
    before: impl FnOnce(Expr) -> Expr,
    sum: impl FnOnce(&mut Graph, Tensor) -> ops::Result,
    after: impl FnOnce(Expr) -> Expr,
) -> Result {
    let dtype = ops::check_number(graph, &[x])?;
    let terms = ops::zip(graph, [x], |[x]| before(x.cast(dtype.accumulator())))?;
    let total = sum(graph, terms)?;
    Ok(ops::zip(graph, [total], |[total]| after(total).cast(dtype))?)
}

/// The `p`th root of the `sum` of the `p`th powers of the magnitudes of `x`.
pub(super) fn p_norm(
    graph: &mut Graph,
    x: Tensor,
    p: u32,
    sum: impl FnOnce(&mut Graph, Tensor) -> ops::Result,
) -> Result {
    let power = |x: Expr, p: f64| real(&x).binary(Pow, real(&x).literal(p));
    match p {
        1 => summed(graph, x, |x| x.unary(Abs), sum, |total| total),
        2 => summed(graph, x, |x| power(x, 2.0), sum, |total| total.unary(Sqrt)),
        _ => summed(
            graph,
            x,
            |x| power(x.unary(Abs), p.into()),
            sum,
            |it| power(it, 1.0 / f64::from(p)),
        ),
    }
}

fn norm(graph: &mut Graph, node: &Node, p: u32) -> Result {
    let (x, axes, keep) = operands(graph, node)?;
    p_norm(graph, x, p, |graph, terms| ops::reduce(graph, Add, terms, &axes, keep))
}

fn sum_square(graph: &mut Graph, node: &Node) -> Result {
    let (x, axes, keep) = operands(graph, node)?;
    summed(graph, x, |x| &x * &x, |graph, it| ops::reduce(graph, Add, it, &axes, keep), |it| it)
}

fn log_sum(graph: &mut Graph, node: &Node) -> Result {
    let (x, axes, keep) = operands(graph, node)?;
    let sum = |graph: &mut Graph, terms| ops::reduce(graph, Add, terms, &axes, keep);
    summed(graph, x, |x| real(&x), sum, |total| total.unary(Log))
}

fn log_sum_exp(graph: &mut Graph, node: &Node) -> Result {
    let (x, axes, keep) = operands(graph, node)?;
    let dtype = ops::check_number(graph, &[x])?;
    let x = ops::zip(graph, [x], |[x]| real(&x))?;
    let max = ops::reduce(graph, Max, x, &axes, ops::Reduced::Kept)?;
    // Subtracting an infinite maximum would make NaN of a result that is infinite.
    let shift = ops::zip(graph, [max], |[max]| max.unary(IsInf).select(max.literal(0.0), &max))?;
    let terms = ops::zip(graph, [x, shift], |[x, shift]| (x - shift).unary(Exp))?;
    let sum = ops::reduce(graph, Add, terms, &axes, ops::Reduced::Kept)?;
    let result =
        ops::zip(graph, [sum, shift], |[sum, shift]| (sum.unary(Log) + shift).cast(dtype))?;
    if keep == ops::Reduced::Kept { Ok(result) } else { without(graph, result, &axes) }
}

fn position(graph: &mut Graph, node: &Node, op: BinaryOp) -> Result {
    let x = node.input(0)?;
    let axis = node.axis(graph, x, 0)?;
    let tie = if node.flag("select_last_index", false)? { ops::Tie::Last } else { ops::Tie::First };
    let found = ops::arg_reduce(graph, op, x, axis, tie, ops::Nan::Skipped)?;
    if node.flag("keepdims", true)? { Ok(found) } else { without(graph, found, &[axis]) }
}

/// `x` without `axes`, whose extents are 1.
fn without(graph: &mut Graph, x: Tensor, axes: &[usize]) -> Result {
    let kept = graph[x].shape.iter().enumerate().filter(|(axis, _)| !axes.contains(axis));
    let shape = kept.map(|(_, extent)| extent.clone()).collect();
    Ok(ops::reshape(graph, x, shape)?)
}
