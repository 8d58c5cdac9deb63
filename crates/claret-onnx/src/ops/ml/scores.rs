//! From a model's raw scores, `[rows, columns]`, to its probabilities and labels.

use std::f64::consts::{PI, SQRT_2};

use claret_graph::ops::{self, Reduced, Tie};
use claret_graph::{Expr, Graph, Tensor};
use claret_kernel::UnaryOp::{Abs, Exp, Log, Neg, Sqrt};
use claret_kernel::{BinaryOp, DType};

use super::int_array;
use crate::error::{Result, ensure};
use crate::import::node::Node;
use crate::ops::{above, below};

/// The attribute `post_transform`.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Transform {
    None,
    Softmax,
    Logistic,
    /// A softmax that leaves out the scores that are zero.
    SoftmaxZero,
    Probit,
}

impl Transform {
    /// In the order that TreeEnsemble numbers them.
    pub const NAMED: [(&str, Self); 5] = [
        ("NONE", Self::None),
        ("SOFTMAX", Self::Softmax),
        ("LOGISTIC", Self::Logistic),
        ("SOFTMAX_ZERO", Self::SoftmaxZero),
        ("PROBIT", Self::Probit),
    ];

    pub fn of(node: &Node) -> Result<Self> {
        node.choice("post_transform", &Self::NAMED)
    }

    pub fn apply(self, graph: &mut Graph, scores: Tensor) -> Result {
        const ZERO_WITHIN: f64 = 1e-7;
        Ok(match self {
            Self::None => scores,
            Self::Softmax => ops::softmax(graph, scores, &[1])?,
            Self::Logistic => ops::zip(graph, [scores], |[score]| logistic(&score))?,
            Self::Probit => ops::zip(graph, [scores], |[score]| probit(&score))?,
            Self::SoftmaxZero => {
                let most = ops::reduce(graph, BinaryOp::Max, scores, &[1], Reduced::Kept)?;
                let powers = ops::zip(graph, [scores, most], |[score, most]| {
                    let power = (&score - most).unary(Exp);
                    above(&score.unary(Abs), ZERO_WITHIN).select(power, score.literal(0.0))
                })?;
                let sums = ops::reduce(graph, BinaryOp::Add, powers, &[1], Reduced::Kept)?;
                ops::zip(graph, [powers, sums], |[power, sum]| power / sum)?
            }
        })
    }
}

pub(super) fn logistic(x: &Expr) -> Expr {
    x.literal(1.0) / (x.unary(Neg).unary(Exp) + x.literal(1.0))
}

/// The normal quantile, by Winitzki's approximation of the inverse error function, as in ONNX's
/// reference.
fn probit(probability: &Expr) -> Expr {
    const WINITZKI: f64 = 0.147;
    let number = |value| probability.literal(value);
    let x = probability * number(2.0) - number(1.0);
    let log = ((number(1.0) - &x) * (number(1.0) + &x)).unary(Log);
    let centre = number(2.0 / (PI * WINITZKI)) + &log * number(0.5);
    let square = (&centre * &centre - log / number(WINITZKI)).unary(Sqrt) - centre;
    let size = square.binary(BinaryOp::Max, number(0.0)).unary(Sqrt) * number(SQRT_2);
    below(&x, 0.0).select(size.unary(Neg), size)
}

/// What a binary classifier's one score is.
#[derive(Clone, Copy)]
pub(super) enum BinaryScore {
    /// The second class's probability.
    Probability,
    /// Positive for the second class, and negative for the first.
    Margin,
}

impl BinaryScore {
    /// The scores of both classes.
    pub fn paired(self, graph: &mut Graph, second: Tensor) -> Result {
        let first = ops::zip(graph, [second], |[score]| match self {
            Self::Probability => score.literal(1.0) - score,
            Self::Margin => score.unary(Neg),
        })?;
        Ok(ops::concat(graph, &[first, second], 1)?)
    }
}

/// The label of each row's highest score, or of the first of equals.
pub(super) fn best_labels(graph: &mut Graph, scores: Tensor, labels: &[i64]) -> Result {
    let classes = graph[scores].shape[1].clone();
    let count = labels.len();
    ensure!(classes.is(count as i64), "there are {count} labels for {classes} classes");
    let best = ops::arg_reduce(graph, BinaryOp::Max, scores, 1, Tie::First, ops::Nan::Extreme)?;
    let best = ops::reshape(graph, best, graph[scores].shape[..1].to_vec())?;
    let labels = graph.constant(int_array(DType::I64, &[count], labels));
    Ok(ops::gather(graph, labels, best, 0)?)
}

/// A classifier's two results.
pub(super) fn classify(
    graph: &mut Graph,
    scores: Tensor,
    labels: &[i64],
    transform: Transform,
) -> Result<Vec<Tensor>> {
    let best = best_labels(graph, scores, labels)?;
    let transformed = transform.apply(graph, scores)?;
    Ok(vec![best, ops::cast(graph, transformed, DType::F32)])
}
