//! Linear quantisation, and products of quantised tensors in exact integer arithmetic.

use std::ops::RangeInclusive;

use claret_graph::{Expr, Graph, Kind, Quantized, Tensor, ops};
use claret_kernel::BinaryOp::{Eq, Max, Min};
use claret_kernel::UnaryOp::Round;
use claret_kernel::{DType, Narrow, Scalar};

use super::Lowering::{Many, One};
use super::{Family, along, fit, linear, op};
use crate::error::{Result, ensure};
use crate::import::node::{Node, axis};

pub(super) const OPERATORS: Family = &[
    op("ConvInteger", 10..=10, One(|g, n| integer_conv(g, n, [0, 2], [1, 3]))),
    op("DequantizeLinear", 10..=28, One(dequantize)),
    op("DynamicQuantizeLinear", 11..=11, Many(dynamic_quantize)),
    op("MatMulInteger", 10..=10, One(|g, n| integer_matmul(g, n, [0, 2], [1, 3]))),
    op("QLinearConv", 10..=10, One(quantized_conv)),
    op("QLinearMatMul", 10..=21, One(quantized_matmul)),
    op("QuantizeLinear", 10..=28, One(quantize)),
];

/// A scale or zero point, shaped to broadcast over `x`. It has one value, or one for each position
/// or block along the axis `along_axis`.
fn spread(graph: &mut Graph, node: &Node, values: Tensor, x: Tensor, along_axis: i64) -> Result {
    if graph[values].count().is(1) {
        return Ok(ops::reshape(graph, values, Vec::new())?);
    }
    let name = "a scale or zero point";
    let shape = graph[x].shape.clone();
    let axis = axis(along_axis, shape.len())?;
    if node.int("block_size")?.unwrap_or(0) == 0 {
        return along(graph, name, values, x, axis);
    }
    let block = node.count("block_size")?.unwrap_or(1);
    let blocks = ops::replaced(&shape, axis, shape[axis].div_ceil(block));
    ops::require_shape(graph, name, values, &blocks)?;
    Ok(graph.map(shape, |graph, i| graph.load(values, ops::replaced(i, axis, &i[axis] / block))))
}

/// The input at `position`, or a zero of `dtype` if it is left out.
pub(super) fn zero_point(graph: &mut Graph, node: &Node, position: usize, dtype: DType) -> Tensor {
    node.optional(position)
        .unwrap_or_else(|| graph.map(Vec::new(), |_, _| Scalar::zero(dtype).into()))
}

/// The input, with the scale and the zero point that follow it.
fn parameters(graph: &mut Graph, node: &Node, zero_type: DType) -> Result<[Tensor; 3]> {
    let ([x, scale], axis) = (node.first()?, node.int("axis")?.unwrap_or(1));
    let zero = zero_point(graph, node, 2, zero_type);
    Ok([x, spread(graph, node, scale, x, axis)?, spread(graph, node, zero, x, axis)?])
}

/// The integer nearest to `steps`, moved by `zero` and saturated to its type.
fn quantized(steps: Expr, zero: Expr) -> Expr {
    let steps = steps.cast(steps.dtype().accumulator());
    let mut sum = steps.unary(Round) + zero.cast(steps.dtype());
    if let DType::Narrow(format) = zero.dtype()
        && let Some((least, most)) = format.int_range()
    {
        sum = sum.binary(Max, sum.literal(least.into())).binary(Min, sum.literal(most.into()));
    }
    sum.cast(zero.dtype())
}

/// The byte that `x` was dequantised from, if this `scale` and `zero` point would give it back.
/// Quantisers put such a pair around every Reshape, Transpose and Split.
fn original_byte(x: &Expr, scale: &Expr, zero: &Expr) -> Option<Expr> {
    /// Neither a byte's multiple of such a scale, nor its quotient, leaves the normal floats.
    const SAFE_SCALES: RangeInclusive<f64> = 1e-30..=1e30;
    let Kind::Dequantize(quantized) = x.kind() else { return None };
    let is_same = matches!(zero.dtype(), DType::U8 | DType::I8)
        && quantized.code.dtype() == zero.dtype()
        && quantized.is_uniform()
        && !quantized.has_offset()
        && quantized.zero == zero.cast(DType::F32)
        && quantized.scale == *scale
        && SAFE_SCALES.contains(&scale.as_constant()?.to_f64());
    is_same.then(|| quantized.code.clone())
}

/// Checks that `codes` are of one type, which can hold quantised values.
fn check_codes(graph: &Graph, codes: &[Tensor]) -> Result<()> {
    if !ops::common_type(graph, codes)?.is_narrow() {
        ops::check_int(graph, codes)?;
    }
    Ok(())
}

/// The type that a `scale` is applied in.
fn arithmetic(graph: &Graph, scale: Tensor) -> Result<DType> {
    match graph[scale].dtype {
        DType::Narrow(Narrow::F8E8M0) | DType::I32 => Ok(DType::F32),
        _ => Ok(ops::check_float(graph, &[scale])?),
    }
}

pub(super) fn quantize(graph: &mut Graph, node: &Node) -> Result {
    let operands @ [x, scale, zero] =
        parameters(graph, node, node.dtype("output_dtype")?.unwrap_or(DType::U8))?;
    ops::check_number(graph, &[x])?;
    check_codes(graph, &[zero])?;
    let saturate = node.flag("saturate", true)?;
    let precision = node.dtype("precision")?.unwrap_or(arithmetic(graph, scale)?);
    ensure!(precision.is_float(), "\"precision\" must be a float type, not {precision}");
    Ok(ops::zip(graph, operands, |[x, scale, zero]| {
        if let Some(byte) = original_byte(&x.cast(precision), &scale, &zero) {
            return byte;
        }
        let steps = x.cast(precision) / scale.cast(precision);
        match zero.dtype() {
            DType::Narrow(format) if format.int_range().is_none() => {
                (steps.cast(DType::F32) + zero.cast(DType::F32)).narrowed(format, saturate)
            }
            _ => quantized(steps, zero),
        }
    })?)
}

pub(super) fn dequantize(graph: &mut Graph, node: &Node) -> Result {
    let operands = parameters(graph, node, graph[node.input(0)?].dtype)?;
    dequantized(graph, operands, node.dtype("output_dtype")?)
}

/// Codes, less their zero point and times their scale, as a `dtype` or else as the scale's type.
pub(super) fn dequantized(
    graph: &mut Graph,
    operands: [Tensor; 3],
    dtype: Option<DType>,
) -> Result {
    let [x, scale, zero] = operands;
    check_codes(graph, &[x, zero])?;
    let scale_type = arithmetic(graph, scale)?;
    let wide = scale_type.accumulator();
    let dtype = dtype.unwrap_or(scale_type);
    // Decoded here, a constant zero point is folded, and a pass can see that it is zero.
    let is_float8 = matches!(graph[zero].dtype, DType::Narrow(format) if format.is_float8());
    let zero = if is_float8 { ops::cast(graph, zero, wide) } else { zero };
    Ok(ops::zip(graph, [x, scale, zero], |[x, scale, zero]| {
        Quantized::linear(&x, zero.cast(wide), scale.cast(wide)).cast(dtype)
    })?)
}

pub(super) fn dynamic_quantize(graph: &mut Graph, node: &Node) -> Result<Vec<Tensor>> {
    let x = node.input(0)?;
    ops::check_float(graph, &[x])?;
    let all = Vec::from_iter(0..graph[x].shape.len());
    let mut limit = |op| {
        let extreme = ops::reduce(graph, op, x, &all, ops::Reduced::Dropped)?;
        ops::zip(graph, [extreme], |[it]| it.binary(op, it.literal(0.0)))
    };
    let low = limit(Min)?;
    let high = limit(Max)?;
    let scale = ops::zip(graph, [low, high], |[low, high]| {
        low.binary(Eq, &high).select(low.literal(1.0), (high - &low) / low.literal(255.0))
    })?;
    let zero = ops::zip(graph, [low, scale], |[low, scale]| {
        quantized(low.literal(0.0) - low / scale, Scalar::zero(DType::U8).into())
    })?;
    let result = ops::zip(graph, [x, scale, zero], |[x, scale, zero]| quantized(x / scale, zero))?;
    Ok(vec![result, scale, zero])
}

/// A parameter of a product's operand or result `x`: a list goes along `axis`.
pub(super) fn parameter(
    graph: &mut Graph,
    node: &Node,
    values: Tensor,
    x: Tensor,
    axis: i64,
) -> Result {
    if graph[values].shape.len() <= 1 {
        return spread(graph, node, values, x, axis);
    }
    fit(graph, "a scale or zero point", values, x)?;
    Ok(values)
}

/// The `I32` difference of the inputs at two positions: a tensor, and its zero point along `axis`.
fn centred(graph: &mut Graph, node: &Node, [x, zero]: [usize; 2], axis: i64) -> Result {
    let x = node.input(x)?;
    let zero = zero_point(graph, node, zero, graph[x].dtype);
    ops::check_int(graph, &[x, zero])?;
    let zero = parameter(graph, node, zero, x, axis)?;
    Ok(ops::zip(graph, [x, zero], |[x, zero]| {
        let zero = zero.cast(DType::I32);
        Quantized::linear(&x, zero.clone(), zero.literal(1.0))
    })?)
}

pub(super) fn integer_matmul(
    graph: &mut Graph,
    node: &Node,
    a: [usize; 2],
    b: [usize; 2],
) -> Result {
    let a = centred(graph, node, a, -2)?;
    let b = centred(graph, node, b, -1)?;
    Ok(ops::matmul(graph, a, b)?)
}

fn integer_conv(graph: &mut Graph, node: &Node, x: [usize; 2], weights: [usize; 2]) -> Result {
    let x = centred(graph, node, x, 1)?;
    let weights = centred(graph, node, weights, 0)?;
    linear::conv(graph, node, x, weights)
}

/// Quantises a `QLinear` operator's integer `sums`. The operands' scales go along `axes` of them.
fn requantize(graph: &mut Graph, node: &Node, sums: Tensor, axes: [i64; 2]) -> Result {
    let [_, a, _, _, b, _, scale, zero] = node.first()?;
    ops::check_float(graph, &[a, b, scale])?;
    ops::check_int(graph, &[zero])?;
    let [a, b, scale, zero] = [(a, axes[0]), (b, axes[1]), (scale, axes[0]), (zero, axes[0])]
        .map(|(values, axis)| parameter(graph, node, values, sums, axis));
    let gain = ops::zip(graph, [a?, b?, scale?], |all| {
        let [a, b, scale] = all.map(|it| it.cast(DType::F32));
        a * b / scale
    })?;
    Ok(ops::zip(graph, [sums, gain, zero?], |[sum, gain, zero]| {
        quantized(sum.cast(DType::F32) * gain, zero)
    })?)
}

fn quantized_matmul(graph: &mut Graph, node: &Node) -> Result {
    let sums = integer_matmul(graph, node, [0, 2], [3, 5])?;
    requantize(graph, node, sums, [-2, -1])
}

fn quantized_conv(graph: &mut Graph, node: &Node) -> Result {
    let sums = integer_conv(graph, node, [0, 2], [3, 5])?;
    let sums = linear::add_bias(graph, sums, node.optional(8))?;
    requantize(graph, node, sums, [1, 1])
}
