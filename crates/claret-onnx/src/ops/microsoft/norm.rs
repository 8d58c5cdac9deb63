//! Norms of a sum: of a residual connection, or of a token's embeddings.

use claret_graph::{Expr, Graph, Tensor, ops};
use claret_kernel::BinaryOp::{Add, Eq};
use claret_kernel::{DType, Scalar};

use super::wide_sum;
use crate::error::Result;
use crate::import::node::Node;
use crate::ops::Lowering::Many;
use crate::ops::quantize::dequantize;
use crate::ops::{Family, fit, op};

pub(super) const OPERATORS: Family = &[
    op("EmbedLayerNormalization", 1..=1, Many(embed)),
    op("QEmbedLayerNormalization", 1..=1, Many(quantized_embed)),
    op("SkipLayerNormalization", 1..=1, Many(skip_layer_norm)),
    op("SkipSimplifiedLayerNormalization", 1..=1, Many(skip_rms_norm)),
];

fn epsilon(node: &Node) -> Result<f64> {
    node.float("epsilon", 1e-12)
}

/// The last axis of `x`, over which each of `operands` must broadcast.
fn features(graph: &mut Graph, x: Tensor, operands: &[Option<Tensor>]) -> Result<[usize; 1]> {
    let rank = ops::check_rank(graph, "the input", x, 1..=ops::MAX_RANK)?.len();
    for &operand in operands.iter().flatten() {
        fit(graph, "the scale or bias", operand, x)?;
    }
    Ok([rank - 1])
}

/// What a skip norm takes the norm of. If that is an output too, it is as rounded there, so that it is
/// stored only once.
fn residual(graph: &mut Graph, node: &Node, x: Tensor, terms: [Option<Tensor>; 2]) -> Result {
    let sum = wide_sum(graph, x, terms)?;
    if !node.wants(3) {
        return Ok(sum);
    }
    let rounded = ops::cast(graph, sum, graph[x].dtype);
    Ok(ops::widen(graph, rounded))
}

/// Gives the result, the mean, the inverse deviation and the sum.
fn skip_layer_norm(graph: &mut Graph, node: &Node) -> Result<Vec<Tensor>> {
    let [x, skip, scale] = node.first()?;
    let shift = node.optional(3);
    let dtype = graph[x].dtype;
    let sum = residual(graph, node, x, [Some(skip), node.optional(4)])?;
    let axes = features(graph, sum, &[Some(scale), shift])?;
    let result = ops::layer_norm(graph, sum, &axes, epsilon(node)?, scale, shift)?;
    let parts = ops::normalize(graph, sum, &axes, epsilon(node)?)?;
    let [result, sum] = [result, sum].map(|it| ops::cast(graph, it, dtype));
    Ok(vec![result, parts.mean, parts.inverse_deviation, sum])
}

/// As [`skip_layer_norm`], with a mean that is taken to be 0.
fn skip_rms_norm(graph: &mut Graph, node: &Node) -> Result<Vec<Tensor>> {
    let [x, skip, scale] = node.first()?;
    let sum = residual(graph, node, x, [Some(skip), node.optional(3)])?;
    let axes = features(graph, sum, &[Some(scale)])?;
    let result = ops::rms_norm(graph, sum, &axes, epsilon(node)?, scale)?;
    let factor = ops::inverse_rms(graph, sum, &axes, epsilon(node)?)?;
    let mean = ops::zip(graph, [factor], |[factor]| factor.literal(0.0))?;
    Ok(vec![result, mean, factor, ops::cast(graph, sum, graph[x].dtype)])
}

/// Gives the result, the number of tokens that each row of the mask keeps, and the sum.
fn embed(graph: &mut Graph, node: &Node) -> Result<Vec<Tensor>> {
    let tokens = node.input(0)?;
    let shape = ops::check_rank(graph, "the list of tokens", tokens, 2..=2)?;
    let mut look_up = |table: Tensor, ids: Option<Tensor>| -> Result {
        ops::check_rank(graph, "an embedding table", table, 2..=2)?;
        let ids = ids.unwrap_or_else(|| graph.map(shape[1..].to_vec(), |_, i| Expr::index(&i[0])));
        Ok(ops::gather(graph, table, ids, 0)?)
    };
    let words = look_up(node.input(2)?, Some(tokens))?;
    let positions = look_up(node.input(3)?, node.optional(8))?;
    let segments = node.optional(1).map(|ids| look_up(node.input(4)?, Some(ids))).transpose()?;

    let sum = wide_sum(graph, words, [Some(positions), segments])?;
    let scale = node.input(5)?;
    let shift = node.optional(6);
    let axes = features(graph, sum, &[Some(scale), shift])?;
    let result = ops::layer_norm(graph, sum, &axes, epsilon(node)?, scale, shift)?;
    let [result, sum] = [result, sum].map(|it| ops::cast(graph, it, graph[words].dtype));

    let lengths = match node.optional(7) {
        Some(mask) => {
            let kept =
                ops::zip(graph, [mask], |[it]| it.binary(Eq, it.literal(1.0)).cast(DType::I32))?;
            ops::reduce(graph, Add, kept, &[1], ops::Reduced::Dropped)?
        }
        None => graph.map(shape[..1].to_vec(), |_, _| Scalar::zero(DType::I32).into()),
    };
    Ok(vec![result, lengths, sum])
}

/// The three tables, the scale and the shift are quantised. Their scales come after the mask, and
/// then their zero points.
fn quantized_embed(graph: &mut Graph, node: &Node) -> Result<Vec<Tensor>> {
    const FIRST_CODES: usize = 2;
    const FIRST_SCALE: usize = 8;
    const FIRST_ZERO: usize = 13;
    let mut floats = node.with_inputs((0..FIRST_SCALE).map(|at| node.optional(at)));
    for number in (0..5).filter(|number| node.optional(FIRST_CODES + number).is_some()) {
        let operands = [FIRST_CODES, FIRST_SCALE, FIRST_ZERO].map(|at| node.optional(at + number));
        floats.inputs[FIRST_CODES + number] = Some(dequantize(graph, &node.with_inputs(operands))?);
    }
    embed(graph, &floats)
}
