//! Operations on each element, with NumPy's broadcasting.

use claret_kernel::{BinaryOp, DType, Index, UnaryOp};

use super::{Error, Result, common_type, generate};
use crate::{Expr, Graph, Tensor};

/// The shape that `a` and `b` broadcast to. Extents that might be equal are assumed to be. Of two
/// that cannot be, the one that might be 1 must be fixed, since only a plain 1 broadcasts.
pub fn broadcast(graph: &mut Graph, a: &[Index], b: &[Index]) -> Result<Vec<Index>> {
    let (long, short) = if a.len() >= b.len() { (a, b) } else { (b, a) };
    let mut shape = long.to_vec();
    for (extent, other) in shape.iter_mut().rev().zip(short.iter().rev()) {
        if other.is(1) || extent == other {
            continue;
        }
        let is_never_one = |extent: &Index| extent.is(0) || Index::from(1).is_below(extent);
        let differ = extent.is_below(other) || other.is_below(&*extent);
        *extent = match (is_never_one(extent), is_never_one(other)) {
            _ if extent.is(1) => other.clone(),
            (true, true) if differ => {
                return Err(Error::Shape(format!("the shapes {a:?} and {b:?} do not broadcast")));
            }
            (true, false) if differ => {
                graph.insist_on_fixing(other);
                extent.clone()
            }
            (false, true) if differ => {
                graph.insist_on_fixing(extent);
                other.clone()
            }
            _ => graph.assume_equal(extent, other),
        };
    }
    Ok(shape)
}

/// The element of `x` at `coords` of a shape that `x` broadcasts to.
pub fn broadcast_load(graph: &Graph, x: Tensor, coords: &[Index]) -> Expr {
    graph.load(x, &coords[coords.len() - graph[x].shape.len()..])
}

/// `body` of the corresponding elements of `operands`, whose types the caller has checked.
pub fn zip<const N: usize>(
    graph: &mut Graph,
    operands: [Tensor; N],
    body: impl FnOnce([Expr; N]) -> Expr,
) -> Result {
    let shapes = operands.map(|x| graph[x].shape.clone());
    let shape = shapes.iter().try_fold(Vec::new(), |all, next| broadcast(graph, &all, next))?;
    generate(graph, shape, |graph, i| body(operands.map(|x| broadcast_load(graph, x, i))))
}

fn undefined(op: impl std::fmt::Debug, dtype: DType) -> Error {
    Error::Type(format!("{op:?} is not defined on {dtype}"))
}

/// `op` of each element.
pub fn unary(graph: &mut Graph, op: UnaryOp, x: Tensor) -> Result {
    let dtype = graph[x].dtype;
    op.result(dtype).ok_or_else(|| undefined(op, dtype))?;
    zip(graph, [x], |[x]| x.unary(op))
}

/// `op` of each pair of elements.
pub fn binary(graph: &mut Graph, op: BinaryOp, a: Tensor, b: Tensor) -> Result {
    let dtype = common_type(graph, &[a, b])?;
    op.result(dtype).ok_or_else(|| undefined(op, dtype))?;
    zip(graph, [a, b], |[a, b]| a.binary(op, b))
}

/// `then` where `condition` is true, and `otherwise` elsewhere.
pub fn select(graph: &mut Graph, condition: Tensor, then: Tensor, otherwise: Tensor) -> Result {
    common_type(graph, &[then, otherwise])?;
    match graph[condition].dtype {
        DType::Bool => zip(graph, [condition, then, otherwise], |[it, a, b]| it.select(a, b)),
        dtype => Err(Error::Type(format!("a condition must be bool, not {dtype}"))),
    }
}

/// Each element converted to the type `to`.
pub fn cast(graph: &mut Graph, x: Tensor, to: DType) -> Tensor {
    if graph[x].dtype == to {
        return x;
    }
    graph.map(graph[x].shape.clone(), |graph, i| graph.load(x, i).cast(to))
}

/// `x` as `F32` if it holds 16-bit floats, and unchanged otherwise.
pub fn widen(graph: &mut Graph, x: Tensor) -> Tensor {
    cast(graph, x, graph[x].dtype.accumulator())
}
