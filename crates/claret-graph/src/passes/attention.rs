//! Finds `softmax(f(Q·K)) · V` among the primitives, however an exporter spelled it.

use std::ops::RangeInclusive;

use claret_kernel::{BinaryOp, Index, UnaryOp, Var};

use crate::fuse::HeadSize;
use crate::{Attention, Axes, Expr, Graph, Kind, Op, Tensor, ZeroRows};

/// Past this many parts, an expression is not the few steps between two products.
const MAX_PARTS: usize = 128;
/// The sizes of the factors that may be moved from an operand to the scores.
const MODERATE_FACTORS: RangeInclusive<f64> = 1e-3..=1e3;

pub(super) fn recognize(graph: &mut Graph, fits: &dyn Fn(HeadSize) -> bool) {
    let mut scored = Vec::with_capacity(graph.nodes.len());
    for tensor in graph.tensors() {
        let found = Matcher { graph, scored: &scored }.attention(tensor);
        if let Some(attention) = found.filter(|attention| attention.head_size().is_some_and(fits)) {
            graph.nodes[tensor.index()].op = Op::Attention(attention.into());
        }
        scored.push(match &graph[tensor].op {
            Op::Contract { b, .. } => !graph.is_constant(b),
            op @ (Op::Map(_) | Op::Reduce { .. }) => {
                op.reads().filter_map(Expr::source).any(|source| scored[source.index()])
            }
            _ => false,
        });
    }
}

struct Matcher<'a> {
    graph: &'a Graph,
    /// Whether each tensor follows from a product of two activations, with no other in between.
    scored: &'a [bool],
}

/// What a softmax is taken of, and which of its rows are then made zero.
struct Softmax {
    score: Expr,
    sink: Expr,
    zero_rows: ZeroRows,
}

/// A load from a product of queries and keys.
struct DotProduct {
    read: Expr,
    /// The axis that it sums over.
    depth: Var,
    query: Expr,
    key: Expr,
}

/// An operand, as `rest * factor`.
struct Scaled {
    rest: Expr,
    factor: Expr,
}

impl Matcher<'_> {
    fn attention(&self, tensor: Tensor) -> Option<Attention> {
        let node = &self.graph[tensor];
        let Op::Contract { axes, a: weights, b: value } = &node.op else { return None };
        let [keys] = &axes.k[..] else { return None };
        let Softmax { score, sink, zero_rows } = self.softmax(weights, keys)?;
        let dot = score.reads().into_iter().find_map(|read| self.dot_product(read, keys))?;
        let Scaled { rest: query, factor: query_scale } = self.split_scale(dot.query);
        let Scaled { rest: key, factor: key_scale } = self.split_scale(dot.key);
        let scaled = Expr::result(0, dot.read.dtype()) * (query_scale * key_scale);
        let score = score.edit(|part| if part == dot.read { scaled.clone() } else { part });

        let outer = node.axes().into_iter().filter(|var| !axes.n.contains(var));
        let (g, m) = outer.partition(|var| key.uses(var) || value.uses(var));
        let axes = Axes { g, m, n: axes.n.clone(), k: axes.k.clone() };
        Some(Attention {
            axes,
            depth: dot.depth,
            query,
            key,
            value: value.clone(),
            score,
            sink,
            zero_rows,
        })
    }

    /// `expr` with the steps that lead to it from the scores written out.
    fn expand(&self, expr: &Expr) -> Option<Expr> {
        let mut expr = expr.clone();
        for _ in 0..MAX_PARTS {
            let next = expr.edit(|part| match part.kind() {
                Kind::Load(source, coords) if self.scored[source.index()] => {
                    if let Op::Map(body) = &self.graph[*source].op { body.at(coords) } else { part }
                }
                _ => part,
            });
            if next == expr || next.parts().len() > MAX_PARTS {
                return (next == expr).then_some(expr);
            }
            expr = next;
        }
        None
    }

    /// `weights`, if it is a softmax along `keys`.
    fn softmax(&self, weights: &Expr, keys: &Var) -> Option<Softmax> {
        let weights = self.expand(weights)?;
        let (softmax, test) = match weights.without_float_casts().kind() {
            Kind::Select(test, zero, kept) if *zero == kept.literal(0.0) => (kept, Some(test)),
            _ => (&weights, None),
        };
        let Kind::Binary(BinaryOp::Div, exp, sum) = softmax.without_float_casts().kind() else {
            return None;
        };
        let Kind::Unary(UnaryOp::Exp, shifted) = exp.kind() else { return None };
        let Kind::Binary(BinaryOp::Sub, score, max) = shifted.kind() else { return None };
        let zero_rows = match test {
            None => ZeroRows::None,
            Some(test) if *test == softmax.unary(UnaryOp::IsNan) => ZeroRows::All,
            Some(test) if *test == max.binary(BinaryOp::Eq, max.literal(f64::NEG_INFINITY)) => {
                ZeroRows::Masked
            }
            Some(_) => return None,
        };
        let with_sink = self.without_sink(sum, max, keys).filter(|_| zero_rows == ZeroRows::Masked);
        let (sum, sink) = with_sink.unwrap_or((sum, score.literal(f64::NEG_INFINITY)));
        let matches = self.reduced(sum, BinaryOp::Add, keys)? == *exp
            && self.reduced(max, BinaryOp::Max, keys)? == *score
            && score.dtype() == weights.dtype();
        matches.then(|| Softmax { score: score.clone(), sink, zero_rows })
    }

    /// The `sum` and the `sink`, if `total` is `sum + exp(sink - max)`.
    fn without_sink<'e>(
        &self,
        total: &'e Expr,
        max: &Expr,
        keys: &Var,
    ) -> Option<(&'e Expr, Expr)> {
        let Kind::Binary(BinaryOp::Add, sum, weight) = total.kind() else { return None };
        let Kind::Unary(UnaryOp::Exp, shifted) = weight.kind() else { return None };
        let Kind::Binary(BinaryOp::Sub, sink, own_max) = shifted.kind() else { return None };
        let mut sources = sink.reads().into_iter().filter_map(Expr::source);
        let is_apart = !sink.uses(keys) && !sources.any(|source| self.scored[source.index()]);
        (own_max == max && is_apart).then(|| (sum, sink.clone()))
    }

    /// If `read` loads a reduction by `op` along the whole of `keys`: what was reduced.
    fn reduced(&self, read: &Expr, op: BinaryOp, keys: &Var) -> Option<Expr> {
        let Kind::Load(source, coords) = read.kind() else { return None };
        let Op::Reduce { op: found, over, body } = &self.graph[*source].op else { return None };
        let along_keys = matches!(&over[..], [var] if var.extent() == keys.extent());
        if *found != op || !along_keys || read.uses(keys) {
            return None;
        }
        self.expand(&body.at(&[coords, &[keys.into()][..]].concat()))
    }

    fn dot_product(&self, read: &Expr, keys: &Var) -> Option<DotProduct> {
        let Kind::Load(source, coords) = read.kind() else { return None };
        let node = &self.graph[*source];
        let Op::Contract { axes, a, b } = &node.op else { return None };
        let [summed] = &axes.k[..] else { return None };
        // The product is computed for every key, so it cannot be one that a guard keeps in range.
        let in_range = |(at, extent): (&Index, &Index)| at.is_non_negative() && at.is_below(extent);
        let depth = Var::axis(keys.id() + 1, summed.extent());
        let at = [coords, &[Index::from(&depth)][..]].concat();
        let a = a.at(&at);
        let b = b.at(&at);
        let (query, key) = if a.uses(keys) { (b, a) } else { (a, b) };
        (coords.iter().zip(&node.shape).all(in_range) && !query.uses(keys)).then(|| DotProduct {
            read: read.clone(),
            depth,
            query,
            key,
        })
    }

    /// Splits a moderate constant factor off an operand, so that it needs no kernel of its own.
    fn split_scale(&self, operand: Expr) -> Scaled {
        let split = || {
            let Kind::Load(source, coords) = operand.without_float_casts().kind() else {
                return None;
            };
            let Op::Map(body) = &self.graph[*source].op else { return None };
            let body = body.at(coords);
            let (rest, factor) = match body.kind() {
                Kind::Binary(BinaryOp::Mul, a, b) if a.as_constant().is_some() => {
                    (b, a.as_constant()?.to_f64())
                }
                Kind::Binary(BinaryOp::Mul, a, b) => (a, b.as_constant()?.to_f64()),
                Kind::Binary(BinaryOp::Div, a, b) => (a, b.as_constant()?.to_f64().recip()),
                _ => return None,
            };
            let same_precision = rest.dtype().accumulator() == operand.dtype();
            (same_precision && MODERATE_FACTORS.contains(&factor.abs())).then(|| Scaled {
                rest: rest.cast(operand.dtype()),
                factor: operand.literal(factor),
            })
        };
        split().unwrap_or_else(|| Scaled { rest: operand.clone(), factor: operand.literal(1.0) })
    }
}
