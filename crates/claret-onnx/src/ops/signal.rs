//! DFT, STFT and mel filters. A last axis of 2 holds complex numbers.

use std::ops::RangeInclusive;

use claret_graph::{Expr, Graph, Tensor, ops};
use claret_kernel::BinaryOp::{Eq, Le, Lt, Max, Mul};
use claret_kernel::{DType, Index, Scalar, UnaryOp};

use super::Lowering::One;
use super::fourier::{Direction, transform};
use super::{Family, op};
use crate::error::{Fault, Result, ensure};
use crate::import::node::{Node, axis, extent, scalar};

pub(super) const OPERATORS: Family = &[
    op("DFT", 17..=20, One(dft)),
    op("MelWeightMatrix", 17..=17, One(mel_weights)),
    op("STFT", 17..=17, One(stft)),
];

/// The shape of a real or complex signal.
fn signal_shape(graph: &Graph, x: Tensor, ranks: RangeInclusive<usize>) -> Result<Vec<Index>> {
    ops::check_float(graph, &[x])?;
    let shape = ops::check_rank(graph, "the signal", x, ranks)?;
    let parts = shape[shape.len() - 1].as_constant().ok_or(Fault::NeedsShape(x))?;
    ensure!(matches!(parts, 1 | 2), "the signal has shape {shape:?}, but must end in 1 or 2");
    Ok(shape)
}

fn dft(graph: &mut Graph, node: &Node) -> Result {
    let x = node.input(0)?;
    let from = signal_shape(graph, x, 2..=ops::MAX_RANK)?;
    let dtype = graph[x].dtype;
    let given = node.optional(2).map(|it| scalar(graph, it)).transpose()?.map(Scalar::to_i64);
    let given = given.or(node.int("axis")?).unwrap_or(if node.version < 20 { 1 } else { -2 });
    let along = axis(given, from.len())?;
    let last = from.len() - 1;
    ensure!(along != last, "the last axis holds the parts of complex numbers");
    let inverse = node.flag("inverse", false)?;
    let onesided = node.flag("onesided", false)?;
    let mirrored = inverse && onesided;
    let wide = dtype.accumulator();
    let length = match node.optional(1) {
        Some(length) => extent(graph, length)?,
        None if mirrored => (&from[along] - 1) * 2,
        None => from[along].clone(),
    };
    ops::require(graph, &length - 1, || format!("cannot transform a length of {length}"))?;

    // Swapping two axes twice puts them back.
    let mut order = Vec::from_iter(0..from.len());
    order.swap(along, last - 1);
    let x = ops::transpose(graph, x, &order)?;
    let outer = graph[x].shape[..last - 1].to_vec();
    let flat = vec![outer.iter().product(), from[along].clone(), from[last].clone()];
    let x = ops::reshape(graph, x, flat.clone())?;
    let used = if mirrored { from[along].least(&length / 2 + 1) } else { from[along].clone() };
    let x = ops::generate(graph, ops::replaced(&flat, 1, &length), |graph, i| {
        let mut value = graph.load(x, i).cast(wide);
        if mirrored {
            // A bin stands for its mirror image too, unless it is that itself.
            let has_image = [&i[1] - 1, &length - 1 - &i[1] * 2];
            value = &value * Expr::guard(has_image, value.literal(2.0), value.literal(1.0));
        }
        Expr::guard([&used - 1 - &i[1]], value.clone(), value.literal(0.0))
    })?;
    let bins = if onesided && !inverse { &length / 2 + 1 } else { length.clone() };
    let direction = if inverse { Direction::Inverse } else { Direction::Forward };
    let sums = transform(graph, x, &bins, direction)?;
    let parts = Index::from(if mirrored { 1 } else { 2 });
    let sums = ops::narrow(graph, sums, 2, &0.into(), &parts)?;
    let divisor = Expr::index(if inverse { length } else { 1.into() }).cast(wide);
    let result = ops::zip(graph, [sums], |[sum]| (sum / divisor).cast(dtype))?;
    let result = ops::reshape(graph, result, [outer, vec![bins, parts]].concat())?;
    Ok(ops::transpose(graph, result, &order)?)
}

fn stft(graph: &mut Graph, node: &Node) -> Result {
    let [mut x, step] = node.first()?;
    let window = node.optional(2);
    // PyTorch exports a real signal without its last axis, and ONNX Runtime accepts that.
    if let [batch, samples] = &graph[x].shape[..] {
        x = ops::reshape(graph, x, vec![batch.clone(), samples.clone(), 1.into()])?;
    }
    let from = signal_shape(graph, x, 3..=3)?;
    let dtype = graph[x].dtype;
    let length = match (node.optional(3), window) {
        (Some(length), _) => extent(graph, length)?,
        (None, Some(window)) => graph[window].count(),
        (None, None) => from[1].clone(),
    };
    let step = extent(graph, step)?;
    let fault = || format!("a signal of shape {from:?} has no frames of {length}, {step} apart");
    for condition in [&step - 1, &length - 1, &from[1] - &length] {
        ops::require(graph, condition, fault)?;
    }
    let count = (&from[1] - &length) / &step + 1;
    let shape = vec![&from[0] * &count, length.clone(), from[2].clone()];
    let mut frames = ops::generate(graph, shape, |graph, i| {
        let (batch, frame) = i[0].div_mod(&count);
        graph.load(x, [batch, frame * step + &i[1], i[2].clone()]).cast(dtype.accumulator())
    })?;
    if let Some(window) = window {
        let window = ops::widen(graph, window);
        let window = super::along(graph, "the window", window, frames, 1)?;
        frames = ops::binary(graph, Mul, frames, window)?;
    }
    let bins = if node.flag("onesided", true)? { length / 2 + 1 } else { length };
    let sums = transform(graph, frames, &bins, Direction::Forward)?;
    let sums = ops::cast(graph, sums, dtype);
    Ok(ops::reshape(graph, sums, vec![from[0].clone(), count, bins, 2.into()])?)
}

/// Triangles whose corners are whole bins, evenly spaced on the mel scale.
fn mel_weights(graph: &mut Graph, node: &Node) -> Result {
    let inputs = node.first::<5>()?;
    let [bands, length, rate, low, high] = inputs.map(|it| scalar(graph, it).map(Scalar::to_f64));
    let bands = bands?;
    let length = length?;
    let rate = rate?;
    ensure!((0.0..65536.0).contains(&bands), "cannot make {bands} mel bands");
    let low = (low? / 700.0).ln_1p();
    let high = (high? / 700.0).ln_1p();
    let count = bands as usize + 2;
    let corner = |number: usize| {
        let hertz = 700.0 * (low + (high - low) * number as f64 / count as f64).exp_m1();
        Scalar::float(DType::F32, ((length + 1.0) * hertz / rate).floor())
    };
    let corners =
        claret_graph::Array::from_scalars(DType::F32, vec![count], (0..count).map(corner));
    let corners = graph.constant(corners);
    let dtype = node.dtype("output_datatype")?.unwrap_or(DType::F32);
    let shape = vec![(length as i64 / 2 + 1).into(), (count - 2).into()];
    Ok(ops::generate(graph, shape, |graph, i| {
        let [left, peak, right] = [0, 1, 2].map(|at| graph.load(corners, [&i[1] + at]));
        let bin = Expr::index(&i[0]).cast(DType::F32);
        let foot = bin.binary(Le, &peak).select(left, right);
        let zero = bin.literal(0.0);
        let one = bin.literal(1.0);
        let slope = ((&bin - &foot) / (&peak - &foot)).binary(Max, &zero);
        let slope = (&peak - foot).unary(UnaryOp::Abs).binary(Lt, &one).select(zero, slope);
        bin.binary(Eq, peak).select(one, slope).cast(dtype)
    })?)
}
