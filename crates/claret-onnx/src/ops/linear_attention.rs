//! LinearAttention, whose operands are laid out by head for one recurrent primitive.

use claret_graph::opaque::{LinearAttention, Primitive};
use claret_graph::{Expr, Graph, Tensor, ops};
use claret_kernel::UnaryOp::{Exp, Sqrt};
use claret_kernel::{DType, Index, Scalar};

use super::Lowering::Many;
use super::{Family, op};
use crate::error::{Fault, Result, ensure};
use crate::import::node::{Node, required};

pub(super) const OPERATORS: Family = &[op("LinearAttention", 27..=29, Many(linear_attention))];

/// What a step does besides adding to the state.
#[derive(Clone, Copy)]
struct UpdateRule {
    gated: bool,
    delta: bool,
}

const UPDATE_RULES: [(&str, UpdateRule); 4] = [
    ("gated_delta", UpdateRule { gated: true, delta: true }),
    ("linear", UpdateRule { gated: false, delta: false }),
    ("gated", UpdateRule { gated: true, delta: false }),
    ("delta", UpdateRule { gated: false, delta: true }),
];

/// How an input of `[batch, steps, own * size]` is read as `F32` `[batch, steps, heads, size]`, with
/// each of its `own` heads repeated.
#[derive(Clone, Copy)]
struct ByHead<'a> {
    /// The batch and the steps.
    outer: &'a [Index],
    own: u32,
    heads: u32,
    size: &'a Index,
}

impl ByHead<'_> {
    /// `finish` is applied to each element.
    fn read(self, graph: &mut Graph, x: Tensor, finish: impl FnOnce(Expr) -> Expr) -> Result {
        let Self { outer, own, heads, size } = self;
        ops::check_float(graph, &[x])?;
        ops::require_shape(graph, "an input", x, &[outer, &[size * own]].concat())?;
        ensure!(heads.is_multiple_of(own), "{own} heads cannot be shared among {heads}");
        Ok(ops::generate(graph, [outer, &[heads.into(), size.clone()]].concat(), |graph, i| {
            let feature = &i[2] / (heads / own) * size + &i[3];
            finish(graph.load(x, [&i[0], &i[1], &feature]).cast(DType::F32))
        })?)
    }
}

/// The last extent of an input, which must be constant.
fn features(graph: &Graph, x: Tensor) -> Result<Index> {
    let features = ops::check_rank(graph, "an input", x, 3..=3)?.remove(2);
    features.as_constant().map(|_| features).ok_or(Fault::NeedsShape(x))
}

pub(super) fn linear_attention(graph: &mut Graph, node: &Node) -> Result<Vec<Tensor>> {
    let [query, key, value] = node.first()?;
    let past = node.optional(3);
    let count = |name| required(node.count(name)?, name);
    let own_queries = count("q_num_heads")?;
    let shared = count("kv_num_heads")?;
    let expanded = node.int("v_num_heads")?.filter(|&it| it != 0).map(|_| count("v_num_heads"));
    let expanded = expanded.transpose()?;
    let heads = expanded.unwrap_or(shared);
    // Qwen3.5 has more heads of values than of queries and keys.
    let readers = expanded.unwrap_or(own_queries.max(heads));
    ensure!(readers.is_multiple_of(heads), "{heads} heads cannot be shared among {readers}");
    let depth = features(graph, query)? / own_queries;
    let key_heads = (features(graph, key)? / depth.greatest(1)).offset();
    let own_keys = key_heads.clamp(1, shared.into()) as u32;
    let width = features(graph, value)? / heads;
    let outer = graph[query].shape[..2].to_vec();
    let rule = node.choice("update_rule", &UPDATE_RULES)?;
    let scale = node.float("scale", 0.0)?;

    let scaled = |query: Expr| match scale {
        0.0 => query / Expr::index(&depth).cast(DType::F32).unary(Sqrt),
        scale => &query * query.literal(scale),
    };
    let state = vec![outer[0].clone(), heads.into(), depth.clone(), width.clone()];
    let blank = ops::generate(graph, state.clone(), |_, _| Scalar::zero(DType::F32).into())?;
    ops::require_shape(graph, "the state", past.unwrap_or(blank), &state)?;
    let by_head = ByHead { outer: &outer, own: heads, heads, size: &depth };
    let mut inputs = vec![
        ByHead { own: own_queries, heads: readers, ..by_head }.read(graph, query, scaled)?,
        ByHead { own: own_keys, ..by_head }.read(graph, key, |it| it)?,
        ByHead { size: &width, ..by_head }.read(graph, value, |it| it)?,
        ops::cast(graph, past.unwrap_or(blank), DType::F32),
    ];
    let mut decays = None;
    if rule.gated {
        let logs = node.input(4)?;
        let size = if features(graph, logs)? == heads.into() { 1.into() } else { depth.clone() };
        inputs.push(ByHead { size: &size, ..by_head }.read(graph, logs, |it| it.unary(Exp))?);
        decays = Some(size);
    }
    if rule.delta {
        let rates = node.input(5)?;
        let own = if features(graph, rates)?.is(1) { 1 } else { heads };
        inputs.push(ByHead { own, size: &1.into(), ..by_head }.read(graph, rates, |it| it)?);
    }

    let keeps_history = node.wants(2);
    let mut shapes = vec![[&outer[..], &[&width * readers]].concat(), state.clone()];
    if keeps_history {
        shapes.push([&outer[..], &state[1..]].concat());
    }
    shapes.iter().try_for_each(|shape| ops::check_shape(shape))?;
    let results: Vec<_> = shapes.into_iter().map(|shape| (DType::F32, shape)).collect();
    let layer = LinearAttention {
        batch: outer[0].clone(),
        steps: outer[1].clone(),
        heads,
        queries: readers / heads,
        depth,
        width,
        decays,
        has_delta_rule: rule.delta,
        keeps_history,
    };
    let results = graph.opaque(Primitive::LinearAttention(layer), &inputs, &results);
    let state_type = graph[past.unwrap_or(query)].dtype;
    let types = [graph[query].dtype, state_type, state_type];
    Ok(results.into_iter().zip(types).map(|(it, dtype)| ops::cast(graph, it, dtype)).collect())
}
