//! Softmax and the norms, which are made of reductions. 16-bit floats are worked on as `F32`.

use claret_kernel::{BinaryOp, DType, UnaryOp};

use super::{
    Error, MAX_RANK, Reduced, Result, binary, cast, check_float, check_rank, mean, reduce, reshape,
    widen, zip,
};
use crate::{Expr, Graph, Tensor};

/// The maximum along `axes`, and the exponential of `x` less that.
fn exponentials(graph: &mut Graph, x: Tensor, axes: &[usize]) -> Result<[Tensor; 2]> {
    check_float(graph, &[x])?;
    let x = widen(graph, x);
    let max = reduce(graph, BinaryOp::Max, x, axes, Reduced::Kept)?;
    Ok([max, zip(graph, [x, max], |[x, max]| (x - max).unary(UnaryOp::Exp))?])
}

/// `exp(x)`, scaled to sum to 1 along `axes`.
pub fn softmax(graph: &mut Graph, x: Tensor, axes: &[usize]) -> Result {
    let [_, exp] = exponentials(graph, x, axes)?;
    let sum = reduce(graph, BinaryOp::Add, exp, axes, Reduced::Kept)?;
    let result = binary(graph, BinaryOp::Div, exp, sum)?;
    Ok(cast(graph, result, graph[x].dtype))
}

/// [`softmax`] beside one more score, `sink`, which broadcasts to `x`. It takes its share of the
/// total, and is then left out.
pub fn softmax_with_sink(graph: &mut Graph, x: Tensor, sink: Tensor, axes: &[usize]) -> Result {
    let [max, exp] = exponentials(graph, x, axes)?;
    let sum = reduce(graph, BinaryOp::Add, exp, axes, Reduced::Kept)?;
    let dtype = graph[x].dtype;
    zip(graph, [exp, sum, max, sink], |[exp, sum, max, sink]| {
        let sunk = (sink.cast(max.dtype()) - max).unary(UnaryOp::Exp);
        (exp / (sum + sunk)).cast(dtype)
    })
}

/// The logarithm of [`softmax`]. The terms that are 1 are summed apart, so that they do not swamp
/// the others where the result is nearly 0.
pub fn log_softmax(graph: &mut Graph, x: Tensor, axes: &[usize]) -> Result {
    let [max, exp] = exponentials(graph, x, axes)?;
    let ones = zip(graph, [exp], |[exp]| exp.unary(UnaryOp::Floor))?;
    let rest = binary(graph, BinaryOp::Sub, exp, ones)?;
    let ones = reduce(graph, BinaryOp::Add, ones, axes, Reduced::Kept)?;
    let rest = reduce(graph, BinaryOp::Add, rest, axes, Reduced::Kept)?;
    let log = zip(graph, [ones, rest], |[ones, rest]| {
        (&ones - ones.literal(1.0) + rest).unary(UnaryOp::Log1p)
    })?;
    zip(graph, [x, max, log], |[x, max, log]| (x.cast(max.dtype()) - max - log).cast(x.dtype()))
}

/// What [`normalize`] gives. 16-bit floats are still `F32`, and the statistics keep every axis.
#[derive(Clone, Copy, Debug)]
pub struct Normalized {
    /// `(x - mean) * inverse_deviation`.
    pub value: Tensor,
    /// The mean.
    pub mean: Tensor,
    /// `1 / sqrt(variance + epsilon)`.
    pub inverse_deviation: Tensor,
}

/// `1 / sqrt(mean(x²) + epsilon)` along `axes`, which stay. 16-bit floats give `F32`.
pub fn inverse_rms(graph: &mut Graph, x: Tensor, axes: &[usize], epsilon: f64) -> Result {
    check_float(graph, &[x])?;
    let x = widen(graph, x);
    let squares = binary(graph, BinaryOp::Mul, x, x)?;
    let mean = mean(graph, squares, axes, Reduced::Kept)?;
    inverse_root(graph, mean, epsilon)
}

/// `1 / sqrt(x + epsilon)`.
fn inverse_root(graph: &mut Graph, x: Tensor, epsilon: f64) -> Result {
    zip(graph, [x], |[x]| x.literal(1.0) / (&x + x.literal(epsilon)).unary(UnaryOp::Sqrt))
}

/// `x` with mean 0 and variance 1 along `axes`.
pub fn normalize(graph: &mut Graph, x: Tensor, axes: &[usize], epsilon: f64) -> Result<Normalized> {
    check_float(graph, &[x])?;
    let x = widen(graph, x);
    let mean = mean(graph, x, axes, Reduced::Kept)?;
    let centred = binary(graph, BinaryOp::Sub, x, mean)?;
    let inverse_deviation = inverse_rms(graph, centred, axes, epsilon)?;
    let value = binary(graph, BinaryOp::Mul, centred, inverse_deviation)?;
    Ok(Normalized { value, mean, inverse_deviation })
}

/// `x` with mean 0 and variance 1 in each of so many `groups` of channels, which are along axis 1.
///
/// Each channel's moments are found first and then pooled, so that `x` is read in its own order
/// whether or not its channels are innermost.
pub fn normalize_groups(graph: &mut Graph, x: Tensor, groups: u32, epsilon: f64) -> Result {
    check_float(graph, &[x])?;
    let shape = check_rank(graph, "the input", x, 2..=MAX_RANK)?;
    let channels = &shape[1];
    if groups == 0 || channels.as_constant().is_some_and(|count| count % i64::from(groups) != 0) {
        return Err(Error::Shape(format!("{channels} channels do not make {groups} equal groups")));
    }
    let x = widen(graph, x);
    let space: Vec<usize> = (2..shape.len()).collect();
    let squared_difference = |[a, b]: [Expr; 2]| (&a - &b) * (a - b);
    let own_mean = mean(graph, x, &space, Reduced::Kept)?;
    let squares = zip(graph, [x, own_mean], squared_difference)?;
    let own_variance = mean(graph, squares, &space, Reduced::Kept)?;

    let per_group = channels / groups;
    let by_group = vec![shape[0].clone(), groups.into(), per_group.clone()];
    let own_mean = reshape(graph, own_mean, by_group.clone())?;
    let own_variance = reshape(graph, own_variance, by_group)?;
    let pooled_mean = mean(graph, own_mean, &[2], Reduced::Kept)?;
    let between = zip(graph, [own_mean, pooled_mean], squared_difference)?;
    let spread = binary(graph, BinaryOp::Add, own_variance, between)?;
    let variance = mean(graph, spread, &[2], Reduced::Kept)?;
    let factor = inverse_root(graph, variance, epsilon)?;
    Ok(graph.map(shape, |graph, i| {
        let group = &i[1] / per_group.greatest(1);
        let of_group = |values| graph.load(values, [i[0].clone(), group.clone(), 0.into()]);
        (graph.load(x, i) - of_group(pooled_mean)) * of_group(factor)
    }))
}

/// `x * scale + bias`, computed in the type of `x` and given as `dtype`.
fn affine(
    graph: &mut Graph,
    mut x: Tensor,
    scale: Tensor,
    bias: Option<Tensor>,
    dtype: DType,
) -> Result {
    for (op, operand) in [(BinaryOp::Mul, Some(scale)), (BinaryOp::Add, bias)] {
        let Some(operand) = operand else { continue };
        check_float(graph, &[operand])?;
        x = zip(graph, [x, operand], |[x, it]| x.binary(op, it.cast(x.dtype())))?;
    }
    Ok(cast(graph, x, dtype))
}

/// [`normalize`]d `x`, times `scale` and plus `bias`, which broadcast.
pub fn layer_norm(
    graph: &mut Graph,
    x: Tensor,
    axes: &[usize],
    epsilon: f64,
    scale: Tensor,
    bias: Option<Tensor>,
) -> Result {
    let normalized = normalize(graph, x, axes, epsilon)?;
    affine(graph, normalized.value, scale, bias, graph[x].dtype)
}

/// `x` over its root mean square along `axes`, times `scale`, whose type the result has.
pub fn rms_norm(
    graph: &mut Graph,
    x: Tensor,
    axes: &[usize],
    epsilon: f64,
    scale: Tensor,
) -> Result {
    let inverse = inverse_rms(graph, x, axes, epsilon)?;
    let x = widen(graph, x);
    let value = binary(graph, BinaryOp::Mul, x, inverse)?;
    affine(graph, value, scale, None, graph[scale].dtype)
}
