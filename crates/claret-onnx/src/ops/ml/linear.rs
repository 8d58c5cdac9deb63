//! Linear models.

use claret_graph::{Graph, Tensor};
use claret_kernel::DType;

use super::scores::{BinaryScore, Transform, best_labels, classify};
use super::{TEXT_LABELS, matrix, offset, products, samples};
use crate::error::Result;
use crate::import::node::Node;
use crate::ops::Lowering::{Many, One};
use crate::ops::{Family, op};

pub(super) const OPERATORS: Family = &[
    op("LinearClassifier", 1..=1, Many(classifier)).without(TEXT_LABELS),
    op("LinearRegressor", 1..=1, One(regressor)),
];

fn scores(graph: &mut Graph, node: &Node, columns: usize) -> Result {
    let intercepts = node.float_list("intercepts")?;
    let weights = matrix(graph, "coefficients", &node.float_list("coefficients")?, columns)?;
    let x = samples(graph, node, DType::F32)?;
    let products = products(graph, x, weights)?;
    offset(graph, products, "\"intercepts\"", &intercepts)
}

fn regressor(graph: &mut Graph, node: &Node) -> Result {
    let transform = Transform::of(node)?;
    let scores = scores(graph, node, node.count("targets")?.unwrap_or(1) as usize)?;
    transform.apply(graph, scores)
}

fn classifier(graph: &mut Graph, node: &Node) -> Result<Vec<Tensor>> {
    let transform = Transform::of(node)?;
    let labels = node.int_list("classlabels_ints")?;
    let has_one_score = labels.len() == 2 && node.float_list("intercepts")?.len() == 1;
    let scores = scores(graph, node, if has_one_score { 1 } else { labels.len() })?;
    if !has_one_score {
        return classify(graph, scores, labels, transform);
    }
    let margins = BinaryScore::Margin.paired(graph, scores)?;
    if transform != Transform::None {
        return classify(graph, margins, labels, transform);
    }
    Ok(vec![best_labels(graph, margins, labels)?, BinaryScore::Probability.paired(graph, scores)?])
}
