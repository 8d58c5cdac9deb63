//! Normalisations. 16-bit floats are worked on as `F32`, whatever `stash_type` allows.

use claret_graph::{Expr, Graph, Op, Tensor, ops};
use claret_kernel::BinaryOp::{Add, Eq, Mul, Pow, Sub};
use claret_kernel::UnaryOp::Sqrt;
use claret_kernel::{DType, Index};

use super::Lowering::{Many, One};
use super::pool::space;
use super::reduce::p_norm;
use super::shape::merge_from;
use super::{Family, along, fit, op};
use crate::error::Result;
use crate::import::node::{Node, axis_set, required};

pub(super) const OPERATORS: Family = &[
    op("BatchNormalization", 1..=15, Many(batch)),
    op("GroupNormalization", 18..=21, One(group)),
    op("InstanceNormalization", 1..=22, One(instance)),
    op("LRN", 1..=13, One(local_response)),
    op("LayerNormalization", 1..=17, Many(layer)),
    op("LpNormalization", 1..=22, One(lp)),
    op("MeanVarianceNormalization", 1..=1, One(first_mean_variance)),
    op("MeanVarianceNormalization", 9..=29, One(mean_variance)),
    op("RMSNormalization", 23..=23, One(rms)),
    op("SimplifiedLayerNormalization", 1..=1, Many(simplified)),
];

fn epsilon(node: &Node) -> Result<f64> {
    node.float("epsilon", 1e-5)
}

/// The axes of the input from the node's `axis` on, over which its other inputs must broadcast.
fn trailing(graph: &mut Graph, node: &Node) -> Result<Vec<usize>> {
    let x = node.input(0)?;
    for (position, name) in [(1, "the scale"), (2, "the bias")] {
        node.optional(position).map(|it| fit(graph, name, it, x)).transpose()?;
    }
    Ok((node.axis(graph, x, -1)?..graph[x].shape.len()).collect())
}

/// The type of the statistics that a node gives.
fn stash_type(node: &Node) -> Result<DType> {
    Ok(node.dtype("stash_type")?.unwrap_or(DType::F32))
}

fn layer(graph: &mut Graph, node: &Node) -> Result<Vec<Tensor>> {
    let [x, scale] = node.first()?;
    let axes = trailing(graph, node)?;
    let epsilon = epsilon(node)?;
    let stash_type = stash_type(node)?;
    // In ONNX Runtime's version, the result has the scale's type, which may not be the input's.
    let wide = ops::widen(graph, x);
    let result = ops::layer_norm(graph, wide, &axes, epsilon, scale, node.optional(2))?;
    let mut results = vec![ops::cast(graph, result, graph[scale].dtype)];
    if node.wants(1) || node.wants(2) {
        let parts = ops::normalize(graph, x, &axes, epsilon)?;
        let statistics = [parts.mean, parts.inverse_deviation];
        results.extend(statistics.map(|it| ops::cast(graph, it, stash_type)));
    }
    Ok(results)
}

fn rms(graph: &mut Graph, node: &Node) -> Result {
    let [x, scale] = node.first()?;
    let axes = trailing(graph, node)?;
    Ok(ops::rms_norm(graph, x, &axes, epsilon(node)?, scale)?)
}

/// ONNX Runtime's RMS norm, which can give the factor that it normalised by.
fn simplified(graph: &mut Graph, node: &Node) -> Result<Vec<Tensor>> {
    let mut results = vec![rms(graph, node)?];
    let stash_type = stash_type(node)?;
    if node.wants(1) {
        let axes = trailing(graph, node)?;
        let factor = ops::inverse_rms(graph, node.input(0)?, &axes, epsilon(node)?)?;
        results.push(ops::cast(graph, factor, stash_type));
    }
    Ok(results)
}

/// The input at `position`, which has a float for each channel of `x`, ready to combine with `x`.
fn per_channel(graph: &mut Graph, node: &Node, position: usize, x: Tensor) -> Result {
    let values = node.input(position)?;
    ops::check_float(graph, &[values])?;
    let values = ops::cast(graph, values, graph[x].dtype.accumulator());
    along(graph, &format!("input {position}"), values, x, 1)
}

/// `x` times the node's scale and plus its bias, which go along axis 1, in its input's type.
fn scale_and_shift(graph: &mut Graph, node: &Node, x: Tensor) -> Result {
    let scale = per_channel(graph, node, 1, x)?;
    let bias = per_channel(graph, node, 2, x)?;
    let dtype = graph[node.input(0)?].dtype;
    Ok(ops::zip(graph, [x, scale, bias], |[x, scale, bias]| (x * scale + bias).cast(dtype))?)
}

fn instance(graph: &mut Graph, node: &Node) -> Result {
    let x = node.input(0)?;
    let space = space(graph, node)?;
    let epsilon = epsilon(node)?;
    let value = match merged_groups(graph, x) {
        Some(MergedGroups { groups, shape }) => {
            let image = ops::reshape(graph, x, shape)?;
            let value = ops::normalize_groups(graph, image, groups, epsilon)?;
            ops::reshape(graph, value, graph[x].shape.clone())?
        }
        None => ops::normalize(graph, x, &space, epsilon)?.value,
    };
    scale_and_shift(graph, node, value)
}

/// An image whose channels have been merged in groups, as PyTorch exports a group norm.
struct MergedGroups {
    groups: u32,
    /// The image's own.
    shape: Vec<Index>,
}

/// What `x` is, if it is a view in which each channel has several of its source's whole planes.
fn merged_groups(graph: &Graph, x: Tensor) -> Option<MergedGroups> {
    let ([batch, groups, length], Op::Map(view)) = (&graph[x].shape[..], &graph[x].op) else {
        return None;
    };
    let source = view.reads().into_iter().find_map(Expr::source)?;
    let space = graph[source].shape.get(2..)?;
    let plane: Index = space.iter().product();
    if !view.is_view() || space.is_empty() || plane.is(0) {
        return None;
    }
    let planes = (length / &plane).as_constant()?;
    if planes < 2 || plane * planes != *length {
        return None;
    }
    Some(MergedGroups {
        groups: u32::try_from(groups.as_constant()?).ok().filter(|&groups| groups > 0)?,
        shape: [&[batch.clone(), groups * planes], space].concat(),
    })
}

/// Before opset 21, the scale and bias are for each group and not for each channel.
fn group(graph: &mut Graph, node: &Node) -> Result {
    let x = node.input(0)?;
    let groups = required(node.count("num_groups")?, "num_groups")?;
    let shape = ops::check_rank(graph, "the input", x, 2..=ops::MAX_RANK)?;
    let split = [&shape[..1], &[groups.into(), &shape[1] / groups], &shape[2..]].concat();
    let mut value = ops::normalize_groups(graph, x, groups, epsilon(node)?)?;
    if node.version < 21 {
        value = ops::reshape(graph, value, split)?;
    }
    let result = scale_and_shift(graph, node, value)?;
    Ok(ops::reshape(graph, result, shape)?)
}

/// The mean of `x` along `axes`, `x` less that, and its variance.
fn moments(graph: &mut Graph, x: Tensor, axes: &[usize]) -> Result<[Tensor; 3]> {
    let x = ops::widen(graph, x);
    let mean = ops::mean(graph, x, axes, ops::Reduced::Kept)?;
    let centred = ops::binary(graph, Sub, x, mean)?;
    let squares = ops::binary(graph, Mul, centred, centred)?;
    Ok([mean, centred, ops::mean(graph, squares, axes, ops::Reduced::Kept)?])
}

/// A list is one channel, and before opset 9 each position can be a channel of its own.
fn batch(graph: &mut Graph, node: &Node) -> Result<Vec<Tensor>> {
    let inputs = node.first::<5>()?;
    let shape = ops::check_rank(graph, "the input", inputs[0], 1..=ops::MAX_RANK)?;
    if shape.len() > 1 && node.flag("spatial", true)? {
        return batch_of_channels(graph, node);
    }
    let mut flat = node.with_inputs([]);
    for (position, x) in inputs.into_iter().enumerate() {
        flat.inputs.push(Some(merge_from(graph, x, usize::from(position == 0))?));
    }
    let mut results = batch_of_channels(graph, &flat)?;
    results[0] = ops::reshape(graph, results[0], shape)?;
    for statistic in &mut results[1..] {
        *statistic = ops::reshape(graph, *statistic, graph[inputs[3]].shape.clone())?;
    }
    Ok(results)
}

fn batch_of_channels(graph: &mut Graph, node: &Node) -> Result<Vec<Tensor>> {
    let x = node.input(0)?;
    let epsilon = epsilon(node)?;
    let dtype = ops::check_float(graph, &[x])?;
    let [scale, bias, mean, variance] = [1, 2, 3, 4].map(|at| per_channel(graph, node, at, x));
    let scale = scale?;
    let bias = bias?;
    let mut mean = mean?;
    let mut variance = variance?;
    let mut running = Vec::new();
    // Before opset 14 a node trains if it gives statistics, the batch's own among them.
    let gives_statistics = node.version < 14 && (1..5).any(|at| node.wants(at));
    let trains = match node.version {
        ..7 => !node.flag("is_test", false)?,
        7..14 => gives_statistics,
        _ => node.flag("training_mode", false)?,
    };
    let momentum = node.float("momentum", 0.9)?;
    if trains {
        let [new_mean, _, new_variance] =
            moments(graph, x, &[vec![0], space(graph, node)?].concat())?;
        for (position, old, new) in [(3, mean, new_mean), (4, variance, new_variance)] {
            let like = graph[node.input(position)?].clone();
            let mixed = ops::zip(graph, [old, new], |[old, new]| {
                (&old * old.literal(momentum) + new * old.literal(1.0 - momentum)).cast(like.dtype)
            })?;
            running.push(ops::reshape(graph, mixed, like.shape)?);
        }
        (mean, variance) = (new_mean, new_variance);
        for saved in [mean, variance].into_iter().filter(|_| gives_statistics) {
            let like = graph[running[0]].clone();
            let saved = ops::cast(graph, saved, like.dtype);
            running.push(ops::reshape(graph, saved, like.shape)?);
        }
    }
    let gain = ops::zip(graph, [scale, variance], |[scale, it]| {
        scale / (&it + it.literal(epsilon)).unary(Sqrt)
    })?;
    let shift = ops::zip(graph, [bias, mean, gain], |[bias, mean, gain]| bias - mean * gain)?;
    let result = ops::zip(graph, [x, gain, shift], |[x, gain, shift]| {
        (x.cast(gain.dtype()) * gain + shift).cast(dtype)
    })?;
    Ok([vec![result], running].concat())
}

fn mean_variance(graph: &mut Graph, node: &Node) -> Result {
    let x = node.input(0)?;
    let given = node.ints("axes")?.or(Some(&[0, 2, 3])).filter(|given| !given.is_empty());
    let axes = axis_set(given, graph[x].shape.len())?;
    standardized(graph, x, &axes, node.float("epsilon", 1e-9)?)
}

/// The form before opset 9, which ONNX has withdrawn and ONNX Runtime still runs.
fn first_mean_variance(graph: &mut Graph, node: &Node) -> Result {
    let x = node.input(0)?;
    let dtype = ops::check_float(graph, &[x])?;
    ops::check_rank(graph, "the input", x, 4..=4)?;
    let axes: &[usize] =
        if node.flag("across_channels", false)? { &[0, 1, 2, 3] } else { &[0, 2, 3] };
    if node.flag("normalize_variance", true)? {
        return standardized(graph, x, axes, 1e-9);
    }
    let [_, centred, _] = moments(graph, x, axes)?;
    Ok(ops::cast(graph, centred, dtype))
}

/// `x` less its mean along `axes`, over its standard deviation plus `epsilon`.
fn standardized(graph: &mut Graph, x: Tensor, axes: &[usize], epsilon: f64) -> Result {
    let dtype = ops::check_float(graph, &[x])?;
    let [_, centred, variance] = moments(graph, x, axes)?;
    Ok(ops::zip(graph, [centred, variance], |[x, variance]| {
        (&x / (variance.unary(Sqrt) + x.literal(epsilon))).cast(dtype)
    })?)
}

fn lp(graph: &mut Graph, node: &Node) -> Result {
    let x = node.input(0)?;
    let dtype = ops::check_float(graph, &[x])?;
    let axis = node.axis(graph, x, -1)?;
    let x = ops::widen(graph, x);
    let p = node.count("p")?.unwrap_or(2);
    let norm = p_norm(graph, x, p, |graph, powers| {
        ops::reduce(graph, Add, powers, &[axis], ops::Reduced::Kept)
    })?;
    Ok(ops::zip(graph, [x, norm], |[x, norm]| {
        norm.binary(Eq, x.literal(0.0)).select(x.literal(0.0), &x / &norm).cast(dtype)
    })?)
}

fn local_response(graph: &mut Graph, node: &Node) -> Result {
    let x = node.input(0)?;
    let size = required(node.count("size")?, "size")?;
    let dtype = ops::check_float(graph, &[x])?;
    let shape = ops::check_rank(graph, "the input", x, 2..=ops::MAX_RANK)?;
    let alpha = node.float("alpha", 1e-4)? / f64::from(size);
    let beta = node.float("beta", 0.75)?;
    let bias = node.float("bias", 1.0)?;
    let x = ops::widen(graph, x);
    let sums = graph.reduce(Add, shape.clone(), &[Index::from(size)], |graph, i, k| {
        let channel = &i[1] + &k[0] - (size - 1) / 2;
        let value = graph.load(x, ops::replaced(i, 1, &channel));
        Expr::guard([&shape[1] - 1 - &channel, channel], &value * &value, value.literal(0.0))
    });
    Ok(ops::zip(graph, [x, sums], |[x, sum]| {
        (&x / (sum * x.literal(alpha) + x.literal(bias)).binary(Pow, x.literal(beta))).cast(dtype)
    })?)
}
