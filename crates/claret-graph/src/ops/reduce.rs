//! Reductions. 16-bit floats are worked on as `F32`.

use claret_kernel::{BinaryOp, DType, Index, UnaryOp};

use super::{Error, Result, cast, check_axes, check_number, replaced, widen, zip};
use crate::{Expr, Graph, Tensor};

/// What becomes of the axes that are reduced.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reduced {
    /// They stay, with extent 1.
    Kept,
    /// The result lacks them.
    Dropped,
}

/// `body` of the coordinates of `x`, combined along `axes`, which have been checked.
fn reduce_with(
    graph: &mut Graph,
    op: BinaryOp,
    from: &[Index],
    axes: &[usize],
    reduced: Reduced,
    body: impl FnOnce(&Graph, &[Index]) -> Expr,
) -> Tensor {
    let is_reduced = |axis: &usize| axes.contains(axis);
    let extents: Vec<_> = (0..from.len()).filter(is_reduced).map(|a| from[a].clone()).collect();
    let stays = |axis: &usize| reduced == Reduced::Kept || !is_reduced(axis);
    let result_axes: Vec<_> = (0..from.len()).filter(stays).collect();
    let extent = |axis: &usize| if is_reduced(axis) { 1.into() } else { from[*axis].clone() };
    graph.reduce(op, result_axes.iter().map(extent).collect(), &extents, |graph, i, k| {
        let mut coords = from.to_vec();
        let summed = (0..from.len()).filter(is_reduced).zip(k);
        for (axis, at) in result_axes.iter().copied().zip(i).chain(summed) {
            coords[axis] = at.clone();
        }
        body(graph, &coords)
    })
}

/// `x` combined along `axes` by `Add`, `Mul`, `Min` or `Max`.
pub fn reduce(
    graph: &mut Graph,
    op: BinaryOp,
    x: Tensor,
    axes: &[usize],
    reduced: Reduced,
) -> Result {
    let from = check_axes(graph, x, axes)?;
    let dtype = match op {
        BinaryOp::Min | BinaryOp::Max if graph[x].dtype == DType::Bool => DType::Bool,
        BinaryOp::Add | BinaryOp::Mul | BinaryOp::Min | BinaryOp::Max => check_number(graph, &[x])?,
        _ => return Err(Error::Argument(format!("{op:?} is not a reduction"))),
    };
    let wide = if dtype == DType::Bool { cast(graph, x, DType::U8) } else { widen(graph, x) };
    let total = reduce_with(graph, op, &from, axes, reduced, |graph, at| graph.load(wide, at));
    Ok(cast(graph, total, dtype))
}

/// The mean of `x` along `axes`.
pub fn mean(graph: &mut Graph, x: Tensor, axes: &[usize], reduced: Reduced) -> Result {
    let from = check_axes(graph, x, axes)?;
    let dtype = check_number(graph, &[x])?;
    let count = Expr::index(axes.iter().map(|&axis| &from[axis]).product::<Index>());
    if dtype.is_int() && dtype.size() == 8 {
        return long_mean(graph, x, axes, reduced, count.cast(dtype));
    }
    let wide = cast(graph, x, if dtype.is_int() { DType::I64 } else { dtype.accumulator() });
    let sum = reduce(graph, BinaryOp::Add, wide, axes, reduced)?;
    let mean = zip(graph, [sum], |[sum]| &sum / count.cast(sum.dtype()))?;
    Ok(cast(graph, mean, dtype))
}

/// The mean of `count` 64-bit integers, rounded toward zero. No type could hold their sum, so each
/// is divided first, and the quotients and the remainders are summed apart.
fn long_mean(
    graph: &mut Graph,
    x: Tensor,
    axes: &[usize],
    reduced: Reduced,
    count: Expr,
) -> Result {
    use BinaryOp::{Add, And, Div, Lt, Rem};
    let mut sum_of = |op| {
        let terms = zip(graph, [x], |[x]| x.binary(op, &count))?;
        reduce(graph, Add, terms, axes, reduced)
    };
    let sums = [sum_of(Div)?, sum_of(Rem)?];
    zip(graph, sums, |[quotients, remainders]| {
        let whole = quotients + &remainders / &count;
        let rest = remainders.binary(Rem, &count);
        let zero = whole.literal(0.0);
        let straddle = |low: &Expr, high: &Expr| {
            low.binary(Lt, &zero).binary(And, zero.binary(Lt, high)).cast(whole.dtype())
        };
        &whole + straddle(&whole, &rest) - straddle(&rest, &whole)
    })
}

/// Which of several equal elements is picked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Tie {
    First,
    Last,
}

/// What a NaN is to [`arg_reduce`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Nan {
    /// It beats every number.
    Extreme,
    /// It is passed over unless it comes first, as by a scan that compares with the best so far.
    Skipped,
}

/// The `I64` position along `axis` of the `Min` or `Max`. The axis stays, with extent 1.
pub fn arg_reduce(
    graph: &mut Graph,
    op: BinaryOp,
    x: Tensor,
    axis: usize,
    tie: Tie,
    nan: Nan,
) -> Result {
    let from = check_axes(graph, x, &[axis])?;
    let is_float = check_number(graph, &[x])?.is_float();
    if !matches!(op, BinaryOp::Min | BinaryOp::Max) {
        return Err(Error::Argument(format!("{op:?} does not pick an element")));
    }
    let has_results = !replaced(&from, axis, 1).iter().any(|extent| extent.is(0));
    if from[axis].is(0) && has_results {
        return Err(Error::Shape(format!("axis {axis} of {from:?} has no element to pick")));
    }
    let x = widen(graph, x);
    let skips_nan = is_float && nan == Nan::Skipped && has_results;
    let worst = if op == BinaryOp::Max { f64::NEG_INFINITY } else { f64::INFINITY };
    let best = reduce_with(graph, op, &from, &[axis], Reduced::Kept, |graph, at| {
        let value = graph.load(x, at);
        match skips_nan {
            true => value.unary(UnaryOp::IsNan).select(value.literal(worst), &value),
            false => value,
        }
    });
    let (pick, neutral) = match tie {
        Tie::First => (BinaryOp::Min, &from[axis] - 1),
        Tie::Last => (BinaryOp::Max, 0.into()),
    };
    // A CPU has no vectors of 64-bit positions, and a GPU needs two registers for each.
    let is_short = from[axis].as_constant().is_some_and(|extent| i32::try_from(extent).is_ok());
    let dtype = if is_short { DType::I32 } else { DType::I64 };
    let positions = reduce_with(graph, pick, &from, &[axis], Reduced::Kept, |graph, at| {
        let value = graph.load(x, at);
        let mut found = value.binary(BinaryOp::Eq, graph.load(best, at));
        if is_float && !skips_nan {
            found = found.binary(BinaryOp::Or, value.unary(UnaryOp::IsNan));
        }
        found.select(Expr::index(&at[axis]).cast(dtype), Expr::index(neutral).cast(dtype))
    });
    let positions = cast(graph, positions, DType::I64);
    if !skips_nan {
        return Ok(positions);
    }
    Ok(graph.map(graph[positions].shape.clone(), |graph, at| {
        let starts_with_nan = graph.load(x, replaced(at, axis, 0)).unary(UnaryOp::IsNan);
        let position = graph.load(positions, at);
        starts_with_nan.select(position.literal(0.0), &position)
    }))
}
