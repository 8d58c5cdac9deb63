//! Random numbers. Each is a hash of a key and the element's position, so every device gives the
//! same ones. The key is an input of the graph, and is new for each run.

use std::f64::consts::TAU;

use claret_graph::{Expr, Graph, Tensor, ops};
use claret_kernel::BinaryOp::{Lt, Max, Shr, Xor};
use claret_kernel::UnaryOp::{Cos, Log, Neg, Sqrt};
use claret_kernel::index::flatten;
use claret_kernel::{DType, Index, Scalar, fingerprint};

use super::Lowering::One;
use super::{Family, op};
use crate::error::{Result, ensure};
use crate::import::node::{Node, required};

pub(super) const OPERATORS: Family = &[
    op("Bernoulli", 15..=22, One(bernoulli)),
    op("Multinomial", 7..=22, One(multinomial)),
    op("RandomNormal", 1..=22, One(|g, n| normal(g, n, declared(n)?))),
    op("RandomNormalLike", 1..=22, One(|g, n| normal(g, n, like(g, n)?))),
    op("RandomUniform", 1..=22, One(|g, n| uniform(g, n, declared(n)?))),
    op("RandomUniformLike", 1..=22, One(|g, n| uniform(g, n, like(g, n)?))),
];

/// The type and shape of a result.
type Layout = (DType, Vec<Index>);

fn declared(node: &Node) -> Result<Layout> {
    let shape = required(node.ints("shape")?, "shape")?.iter().map(|&extent| extent.into());
    Ok((node.dtype("dtype")?.unwrap_or(DType::F32), shape.collect()))
}

fn like(graph: &Graph, node: &Node) -> Result<Layout> {
    let x = &graph[node.input(0)?];
    Ok((node.dtype("dtype")?.unwrap_or(x.dtype), x.shape.clone()))
}

/// Makes each bit of a `U32` depend on all the others, with the constants of MurmurHash3.
fn scramble(x: Expr) -> Expr {
    let fold = |x: Expr, shift: f64| x.binary(Xor, x.binary(Shr, x.literal(shift)));
    let times = |x: Expr, factor: u32| &x * x.literal(factor.into());
    fold(times(fold(times(fold(x, 16.0), 0x85eb_ca6b), 13.0), 0xc2b2_ae35), 16.0)
}

/// `N` independent tensors of `F32` numbers strictly between 0 and 1.
fn noise<const N: usize>(graph: &mut Graph, node: &Node, shape: &[Index]) -> Result<[Tensor; N]> {
    ops::check_shape(shape)?;
    let word = |bits: u128| Expr::from(Scalar::from_bits(DType::U32, bits as u64));
    let key = graph.input(DType::U32, vec![3.into()]);
    let [count, low, high] = [0, 1, 2].map(|at| graph.load(key, [at]));
    let seed = node.raw_attribute("seed").map(|it| fingerprint(&(it.f.to_bits(), it.i)));
    let (low, high) = seed.map_or((low, high), |seed| (word(seed), word(seed >> 32)));
    Ok(std::array::from_fn(|stream| {
        let first = scramble(scramble(&count + &low).binary(Xor, word(stream as u128)));
        let second = scramble(&first + &high);
        graph.map(shape.to_vec(), |_, i| {
            let position = Expr::index(flatten(i, shape));
            let far = position.binary(Shr, position.literal(32.0)).cast(DType::U32);
            let near = scramble(position.cast(DType::U32) + first);
            let bits = scramble(near.binary(Xor, far + second));
            let steps = bits.binary(Shr, bits.literal(9.0)).cast(DType::I32).cast(DType::F32);
            (&steps + steps.literal(0.5)) * steps.literal(0.5_f64.powi(23))
        })
    }))
}

/// `x * factor + offset`, as a `dtype`.
fn stretch(graph: &mut Graph, x: Tensor, factor: f64, offset: f64, dtype: DType) -> Result {
    ensure!(dtype.is_float(), "random numbers must be floats, not {dtype}");
    Ok(ops::zip(graph, [x], |[x]| (&x * x.literal(factor) + x.literal(offset)).cast(dtype))?)
}

fn uniform(graph: &mut Graph, node: &Node, (dtype, shape): Layout) -> Result {
    let low = node.float("low", 0.0)?;
    let high = node.float("high", 1.0)?;
    let [unit] = noise(graph, node, &shape)?;
    stretch(graph, unit, high - low, low, dtype)
}

/// By the transform of Box and Muller.
fn normal(graph: &mut Graph, node: &Node, (dtype, shape): Layout) -> Result {
    let pair = noise(graph, node, &shape)?;
    let unit = ops::zip(graph, pair, |[a, b]| {
        (a.unary(Log) * a.literal(-2.0)).unary(Sqrt) * (b * a.literal(TAU)).unary(Cos)
    })?;
    stretch(graph, unit, node.float("scale", 1.0)?, node.float("mean", 0.0)?, dtype)
}

fn bernoulli(graph: &mut Graph, node: &Node) -> Result {
    let chances = node.input(0)?;
    let (dtype, shape) = like(graph, node)?;
    ops::check_float(graph, &[chances])?;
    let [unit] = noise(graph, node, &shape)?;
    Ok(ops::zip(graph, [unit, chances], |[it, p]| it.binary(Lt, p.cast(it.dtype())).cast(dtype))?)
}

/// The likeliest class once each has Gumbel noise added.
fn multinomial(graph: &mut Graph, node: &Node) -> Result {
    let logits = node.input(0)?;
    let samples = node.count("sample_size")?.unwrap_or(1);
    ops::check_float(graph, &[logits])?;
    let from = ops::check_rank(graph, "the input", logits, 2..=2)?;
    let shape = vec![from[0].clone(), samples.into(), from[1].clone()];
    let [unit] = noise(graph, node, &shape)?;
    let scores = graph.map(shape.clone(), |graph, i| {
        let logit = graph.load(logits, [&i[0], &i[2]]).cast(DType::F32);
        logit - graph.load(unit, i).unary(Log).unary(Neg).unary(Log)
    });
    let picked = ops::arg_reduce(graph, Max, scores, 2, ops::Tie::First, ops::Nan::Extreme)?;
    let picked = ops::reshape(graph, picked, shape[..2].to_vec())?;
    Ok(ops::cast(graph, picked, node.dtype("dtype")?.unwrap_or(DType::I32)))
}

/// Dropout while training: its result, and where that keeps the input.
pub(super) fn drop_out(graph: &mut Graph, node: &Node, ratio: f64) -> Result<[Tensor; 2]> {
    let x = node.input(0)?;
    let dtype = ops::check_float(graph, &[x])?;
    let [unit] = noise(graph, node, &graph[x].shape.clone())?;
    let kept = ops::zip(graph, [unit], |[unit]| unit.literal(ratio).binary(Lt, &unit))?;
    let result = ops::zip(graph, [x, kept], |[x, kept]| {
        let wide = x.cast(dtype.accumulator());
        kept.select((&wide / wide.literal(1.0 - ratio)).cast(dtype), x.literal(0.0))
    })?;
    Ok([result, kept])
}
