//! Softmax and the norms, which are made of reductions. 16-bit floats are worked on as `F32`.

use claret_kernel::{BinaryOp, DType, UnaryOp};

use super::{Reduced, Result, binary, cast, check_float, mean, reduce, widen, zip};
use crate::{Graph, Tensor};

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
    zip(graph, [mean], |[mean]| {
        mean.literal(1.0) / (&mean + mean.literal(epsilon)).unary(UnaryOp::Sqrt)
    })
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
