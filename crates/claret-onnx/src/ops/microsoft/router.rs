//! Which experts each token takes, and how much of each.

use claret_graph::opaque::Order;
use claret_graph::{Expr, Graph, Tensor, ops};
use claret_kernel::BinaryOp::{Add, And, Div, Le, Max, Ne, Or};
use claret_kernel::Index;
use claret_kernel::UnaryOp::{Abs, Exp, Not};

use crate::error::{Result, ensure};
use crate::import::node::Node;
use crate::ops::attention::only_if;
use crate::ops::is_at;

/// The SparseMixer counts a rival whose logit is within this share of the chosen one's: twice the
/// jitter that Phi-MoE was trained with.
const RIVAL_MARGIN: f64 = 0.02;

/// Two matrices with a row for each token.
pub(super) struct Choice {
    pub experts: Tensor,
    /// What each expert's result is multiplied by.
    pub weights: Tensor,
}

/// The experts with the largest `logits`. Their weights are a softmax of those, unless they are `given`.
pub(super) fn choose(
    graph: &mut Graph,
    node: &Node,
    logits: Tensor,
    given: Option<Tensor>,
) -> Result<Choice> {
    let count = node.count("k")?.unwrap_or(1);
    let is_normalized = node.flag("normalize_routing_weights", false)?;
    let is_sparse = node.flag("use_sparse_mixer", false)?;
    ensure!(!is_sparse || count == 2, "\"use_sparse_mixer\" needs a \"k\" of 2, not {count}");
    let logits = ops::widen(graph, logits);
    let best = ops::top_k(graph, logits, 1, &count.into(), Order::Descending)?;

    let weights = match given {
        Some(given) => {
            let shape = graph[logits].shape.clone();
            ops::require_shape(graph, "\"router_weights\"", given, &shape)?;
            let chosen = ops::gather_elements(graph, given, best.indices, 1)?;
            let chosen = ops::widen(graph, chosen);
            if is_normalized { shares(graph, chosen)? } else { chosen }
        }
        None if is_sparse => sparse_mixer(graph, logits, best)?,
        None if is_normalized => ops::softmax(graph, best.values, &[1])?,
        None => {
            let all = ops::softmax(graph, logits, &[1])?;
            ops::gather_elements(graph, all, best.indices, 1)?
        }
    };
    Ok(Choice { experts: best.indices, weights })
}

/// Each row of `x`, scaled to sum to 1 unless its sum is 0.
fn shares(graph: &mut Graph, x: Tensor) -> Result {
    let total = ops::reduce(graph, Add, x, &[1], ops::Reduced::Kept)?;
    Ok(ops::zip(graph, [x, total], |[x, total]| {
        total.binary(Ne, total.literal(0.0)).select(x.binary(Div, &total), &x)
    })?)
}

/// Each chosen expert's share of a softmax among its close rivals. The first is no rival to the second.
fn sparse_mixer(graph: &mut Graph, logits: Tensor, best: ops::Sorted) -> Result {
    let experts: [Index; 1] = [graph[logits].shape[1].clone()];
    let shape = graph[best.values].shape.clone();
    let totals = graph.reduce(Add, shape, &experts, |graph, i, rival| {
        let own = graph.load(best.values, i);
        let other = graph.load(logits, [&i[0], &rival[0]]);
        let margin = other.unary(Abs).binary(Max, &own) * own.literal(RIVAL_MARGIN);
        let is_first = is_at(&graph.load(best.indices, [&i[0], &0.into()]), &rival[0]);
        let is_free = is_first.unary(Not).binary(Or, is_at(&Expr::index(0), &i[1]));
        let is_close = (&own - &other).binary(Le, margin);
        only_if(is_free.binary(And, is_close), other - own).unary(Exp)
    });
    Ok(ops::zip(graph, [totals], |[total]| total.literal(1.0) / total)?)
}
