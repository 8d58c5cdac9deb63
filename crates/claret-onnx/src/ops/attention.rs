//! Attention and rotary embeddings. Attention is spelled as two products around a softmax, which
//! fusion makes one kernel.

use claret_graph::{Expr, Graph, Tensor, ops};
use claret_kernel::BinaryOp::{Eq, Le, Lt, Max};
use claret_kernel::UnaryOp::{Sqrt, Tanh};
use claret_kernel::{DType, Index};

use super::Lowering::{Many, One};
use super::{Family, along, fit, op};
use crate::error::{Fault, Result, ensure};
use crate::import::node::{Node, required};

pub(super) const OPERATORS: Family = &[
    op("Attention", 23..=25, Many(attention)),
    op("RotaryEmbedding", 23..=23, One(rotary_embedding)),
];

/// `x` as `[batch, heads, length, size]`. If it is `[batch, length, heads * size]`, the attribute
/// `count` gives the heads.
pub(super) fn split_heads(graph: &mut Graph, node: &Node, x: Tensor, count: &str) -> Result {
    let shape = ops::check_rank(graph, "a query, key or value", x, 3..=4)?;
    let [batch, length, width] = &shape[..] else { return Ok(x) };
    let heads = required(node.count(count)?, count)?;
    let split = vec![batch.clone(), length.clone(), heads.into(), width / heads];
    let split = ops::reshape(graph, x, split)?;
    Ok(ops::transpose(graph, split, &[0, 2, 1, 3])?)
}

/// Undoes [`split_heads`], if that changed `original`.
pub(super) fn join_heads(graph: &mut Graph, x: Tensor, original: Tensor) -> Result {
    if graph[original].shape.len() == 4 {
        return Ok(x);
    }
    let x = ops::transpose(graph, x, &[0, 2, 1, 3])?;
    super::shape::merge_from(graph, x, 2)
}

/// `new` keys or values after the `past` ones.
pub(super) fn appended(graph: &mut Graph, past: Option<Tensor>, new: Tensor) -> Result {
    Ok(past.map_or(Ok(new), |past| ops::concat(graph, &[past, new], 2))?)
}

/// `score` where `allowed`, and minus infinity elsewhere.
pub(super) fn only_if(allowed: Expr, score: Expr) -> Expr {
    allowed.select(&score, score.literal(f64::NEG_INFINITY))
}

/// `score`, unless its key is further than `limits` before or after its query. `ahead` is the key's
/// position less the query's.
pub(super) fn within(score: Expr, ahead: &Expr, [before, after]: [Option<i64>; 2]) -> Expr {
    let tests = [
        before.map(|limit| Expr::index(-limit).binary(Le, ahead)),
        after.map(|limit| ahead.binary(Le, Expr::index(limit))),
    ];
    tests.into_iter().flatten().fold(score, |score, test| only_if(test, score))
}

/// Scores of shape `[batch, heads, queries, keys]`, after each step so far.
pub(super) struct Scores {
    pub steps: Vec<Tensor>,
    /// For each head, the score of one more key whose value is zero: an attention sink.
    pub sinks: Option<Tensor>,
    value: Tensor,
    /// The heads of queries that share a head of keys.
    sharing: Index,
}

impl Scores {
    /// Scales and then caps the dot products, as the node's `scale` and `softcap` say.
    pub fn new(graph: &mut Graph, node: &Node, operands: [Tensor; 3]) -> Result<Self> {
        let [query, key, value] = operands;
        ops::check_float(graph, &[query, key])?;
        ops::check_float(graph, &[value])?;
        let [q, k, v] = operands.map(|x| graph[x].shape.clone());
        let fault = || format!("queries of shape {q:?} cannot share keys of shape {k:?}");
        ops::require(graph, &k[1] - 1, fault)?;
        let sharing = &q[1] / &k[1];
        ops::require_equal(graph, &(&sharing * &k[1]), &q[1], fault)?;
        let like = |size: &Index| [&q[0], &k[1], &k[2], size].map(Index::clone);
        ops::require_shape(graph, "the key", key, &like(&q[3]))?;
        ops::require_shape(graph, "the value", value, &like(&v[3]))?;
        let shape = ops::replaced(&q, 3, &k[2]);
        ops::check_shape(&shape)?;
        let dots = graph.sum_of_products(shape, &q[3..], |graph, i, d| {
            let key = graph.load(key, [&i[0], &(&i[1] / sharing.greatest(1)), &i[3], &d[0]]);
            (graph.load(query, [&i[0], &i[1], &i[2], &d[0]]), key)
        });
        let scale = node.float("scale", 0.0)?;
        let cap = node.float("softcap", 0.0)?;
        let scaled = ops::zip(graph, [dots], |[dot]| match scale {
            0.0 => &dot * (dot.literal(1.0) / Expr::index(&q[3]).cast(dot.dtype()).unary(Sqrt)),
            scale => &dot * dot.literal(scale),
        })?;
        let mut scores =
            Self { steps: vec![scaled], sinks: None, value, sharing: sharing.greatest(1) };
        scores.edit(graph, |_, _, score| match cap > 0.0 {
            true => (&score / score.literal(cap)).unary(Tanh) * score.literal(cap),
            false => score,
        });
        Ok(scores)
    }

    pub fn last(&self) -> Tensor {
        self.steps[self.steps.len() - 1]
    }

    /// Adds a step, given each score's coordinates and value.
    pub fn edit(&mut self, graph: &mut Graph, step: impl FnOnce(&Graph, &[Index], Expr) -> Expr) {
        let last = self.last();
        let shape = graph[last].shape.clone();
        self.steps.push(graph.map(shape, |graph, i| step(graph, i, graph.load(last, i))));
    }

    /// Adds a step that adds `bias`, or that keeps the scores where it is true.
    pub fn bias(&mut self, graph: &mut Graph, bias: Option<Tensor>) -> Result<()> {
        let Some(bias) = bias else { return Ok(()) };
        fit(graph, "the mask or bias", bias, self.last())?;
        self.edit(graph, |graph, i, score| match ops::broadcast_load(graph, bias, i) {
            allowed if allowed.dtype() == DType::Bool => only_if(allowed, score),
            bias => bias.cast(score.dtype()) + score,
        });
        Ok(())
    }

    /// The weighted sums of the values. The weights are the last step. If `may_be_empty`, a query
    /// that is allowed no key gives zeros.
    pub fn attend(&mut self, graph: &mut Graph, may_be_empty: bool) -> Result {
        let scores = ops::widen(graph, self.last());
        self.steps.push(match self.sinks {
            Some(sinks) => {
                let sinks = along(graph, "the list of sinks", sinks, scores, 1)?;
                ops::softmax_with_sink(graph, self.last(), sinks, &[3])?
            }
            None => ops::softmax(graph, self.last(), &[3])?,
        });
        if may_be_empty {
            let largest = ops::reduce(graph, Max, scores, &[3], ops::Reduced::Kept)?;
            self.edit(graph, |graph, i, weight| {
                let largest = ops::broadcast_load(graph, largest, i);
                largest
                    .binary(Eq, largest.literal(f64::NEG_INFINITY))
                    .select(weight.literal(0.0), weight)
            });
        }
        let from = graph[self.last()].shape.clone();
        let value = graph[self.value].clone();
        let shape = ops::replaced(&from, 3, &value.shape[3]);
        let sums = graph.sum_of_products(shape, &from[3..], |graph, i, k| {
            let weight = graph.load(self.last(), [&i[0], &i[1], &i[2], &k[0]]);
            let value = graph.load(self.value, [&i[0], &(&i[1] / &self.sharing), &k[0], &i[3]]);
            (weight.clone(), value.cast(weight.dtype()))
        });
        Ok(ops::cast(graph, sums, value.dtype))
    }
}

/// `mask`, with the keys past its end shut out.
fn padded_mask(graph: &mut Graph, mask: Tensor, keys: &Index) -> Result {
    let shape = ops::check_rank(graph, "the mask", mask, 1..=4)?;
    let mut amounts = vec![(Index::from(0), Index::from(0)); shape.len()];
    amounts[shape.len() - 1].1 = keys - &shape[shape.len() - 1];
    let fault = || format!("a mask of shape {shape:?} is longer than the {keys} keys");
    ops::require(graph, amounts[shape.len() - 1].1.clone(), fault)?;
    let shut = ops::Padding::Constant(claret_kernel::Scalar::lowest(graph[mask].dtype).into());
    Ok(ops::pad(graph, mask, &amounts, &shut)?)
}

fn attention(graph: &mut Graph, node: &Node) -> Result<Vec<Tensor>> {
    let [original, key, value] = node.first()?;
    let query = split_heads(graph, node, original, "q_num_heads")?;
    let new_key = split_heads(graph, node, key, "kv_num_heads")?;
    let value = split_heads(graph, node, value, "kv_num_heads")?;
    let key = appended(graph, node.optional(4), new_key)?;
    let value = appended(graph, node.optional(5), value)?;
    let mut scores = Scores::new(graph, node, [query, key, value])?;
    let shape = graph[scores.last()].shape.clone();
    let mask = node.optional(3).map(|mask| padded_mask(graph, mask, &shape[3])).transpose()?;
    scores.bias(graph, mask)?;

    let past = &shape[3] - &graph[new_key].shape[2];
    let lengths = node.optional(6);
    if let Some(lengths) = lengths {
        ops::check_int(graph, &[lengths])?;
        ops::require_shape(graph, "the list of key counts", lengths, &shape[..1])?;
    }
    let limit = |name| Ok::<_, Fault>(node.int(name)?.filter(|&size| size >= 0));
    let causal = node.flag("is_causal", false)?.then_some(0);
    let limits = [limit("left_window_size")?, causal.or(limit("right_window_size")?)];
    scores.edit(graph, |graph, i, score| {
        let Some(lengths) = lengths else {
            return within(score, &Expr::index(&i[3] - &i[2] - past), limits);
        };
        let length = graph.load(lengths, [&i[0]]).cast(DType::I64);
        let score = only_if(Expr::index(&i[3]).binary(Lt, &length), score);
        within(score, &(Expr::index(&i[3] - &i[2] + &shape[2]) - length), limits)
    });
    let masked = scores.last();
    let result = scores.attend(graph, mask.or(lengths).is_some() || limits[0].is_some())?;

    let mode = node.int("qk_matmul_output_mode")?.unwrap_or(0);
    ensure!((0..4).contains(&mode), "\"qk_matmul_output_mode\" is {mode}, but must be 0 to 3");
    let shown = [scores.steps[0], scores.steps[1], masked, scores.last()][mode as usize];
    let [result, shown] = [result, shown].map(|it| ops::cast(graph, it, graph[query].dtype));
    Ok(vec![join_heads(graph, result, original)?, key, value, shown])
}

/// `x`, whose heads are split, with its leading pairs of features turned. `tables` are the cosines
/// and sines, by batch and position, or else by each of `positions`.
pub(super) fn rotate(
    graph: &mut Graph,
    x: Tensor,
    mut tables: [Tensor; 2],
    positions: Option<Tensor>,
    rotation: &Rotation,
) -> Result {
    let dtype = ops::check_float(graph, &[x, tables[0], tables[1]])?;
    let shape = graph[x].shape.clone();
    let pairs = rotation.pairs(&shape[3]);
    let fault = || format!("cannot turn {pairs} pairs of features in heads of shape {shape:?}");
    ops::require(graph, &pairs - 1, fault)?;
    ops::require(graph, &shape[3] - &pairs * 2, fault)?;
    for table in &mut tables {
        if let Some(positions) = positions {
            *table = ops::gather(graph, *table, positions, 0)?;
        }
        let batch = &ops::check_rank(graph, "a table of angles", *table, 3..=3)?[0];
        let wanted = [if batch.is(1) { batch } else { &shape[0] }, &shape[2], &pairs];
        *table = ops::narrow(graph, *table, 2, &0.into(), &pairs)?;
        ops::require_shape(graph, "a table of angles", *table, &wanted.map(Index::clone))?;
    }
    let wide = dtype.accumulator();
    Ok(graph.map(shape, |graph, i| {
        let (pair, side, partner) = match rotation.pairing {
            Pairing::Interleaved => (&i[3] / 2, &i[3] % 2, &i[3] + 1 - &i[3] % 2 * 2),
            Pairing::Halves => (&i[3] % &pairs, &i[3] / &pairs, (&i[3] + &pairs) % (&pairs * 2)),
        };
        let [cos, sin] = tables.map(|it| graph.load(it, [&i[0], &i[2], &pair]).cast(wide));
        let own = graph.load(x, i);
        let other = graph.load(x, ops::replaced(i, 3, partner));
        let sign = Expr::guard([-side], cos.literal(-1.0), cos.literal(1.0));
        let turned = own.cast(wide) * cos + other.cast(wide) * sin * sign;
        Expr::guard([&pairs * 2 - 1 - &i[3]], turned.cast(dtype), own)
    }))
}

/// Which features along an axis go together.
#[derive(Clone, Copy)]
pub(super) enum Pairing {
    /// Neighbours.
    Interleaved,
    /// One from each half.
    Halves,
}

impl Pairing {
    /// That of a `node` whose attribute with this `name` says whether it is interleaved.
    pub fn of(node: &Node, name: &str) -> Result<Self> {
        Ok(if node.flag(name, false)? { Self::Interleaved } else { Self::Halves })
    }
}

/// What a rotary embedding turns.
pub(super) struct Rotation {
    pub pairing: Pairing,
    /// How many of a head's features, if not all.
    pub features: Option<Index>,
}

impl Rotation {
    pub fn of(node: &Node) -> Result<Self> {
        let features = node.int("rotary_embedding_dim")?.filter(|&count| count != 0);
        let features = features.map(|count| count.clamp(0, ops::MAX_ELEMENTS).into());
        Ok(Self { pairing: Pairing::of(node, "interleaved")?, features })
    }

    /// How many pairs it turns in a head of this `size`.
    pub fn pairs(&self, size: &Index) -> Index {
        self.features.as_ref().unwrap_or(size) / 2
    }
}

fn rotary_embedding(graph: &mut Graph, node: &Node) -> Result {
    let [original, cos, sin] = node.first()?;
    let x = split_heads(graph, node, original, "num_heads")?;
    let turned = rotate(graph, x, [cos, sin], node.optional(3), &Rotation::of(node)?)?;
    join_heads(graph, turned, original)
}
