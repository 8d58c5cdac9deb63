//! Support vector machines, in the form that LIBSVM gives them.

use claret_graph::ops::{self, Reduced};
use claret_graph::{Expr, Graph, Tensor};
use claret_kernel::{BinaryOp, DType, UnaryOp};
use itertools::Itertools;

use super::coupling::coupled;
use super::scores::{BinaryScore, Transform, best_labels, classify, logistic};
use super::{
    TEXT_LABELS, check_features, check_length, check_table, float_array, int_array, matrix, offset,
    products, samples, vector,
};
use crate::error::{Result, ensure};
use crate::import::node::Node;
use crate::ops::Lowering::{Many, One};
use crate::ops::{Family, above, op};

pub(super) const OPERATORS: Family = &[
    op("SVMClassifier", 1..=1, Many(classifier)).without(TEXT_LABELS),
    op("SVMRegressor", 1..=1, One(regressor)),
];

/// The most classes that are set against each other in pairs.
const MAX_CLASSES: usize = 1 << 10;

#[derive(Clone, Copy, PartialEq)]
enum Kernel {
    Linear,
    Polynomial,
    RadialBasis,
    Sigmoid,
}

/// What classifiers and regressors share.
struct Machine {
    kernel: Kernel,
    /// Gamma, the constant term and the degree.
    parameters: Vec<f64>,
    vectors: Vec<f64>,
    coefficients: Vec<f64>,
    rho: Vec<f64>,
    transform: Transform,
}

impl Machine {
    fn of(node: &Node) -> Result<Self> {
        let kernels = [
            ("LINEAR", Kernel::Linear),
            ("POLY", Kernel::Polynomial),
            ("RBF", Kernel::RadialBasis),
            ("SIGMOID", Kernel::Sigmoid),
        ];
        Ok(Self {
            kernel: node.choice("kernel_type", &kernels)?,
            parameters: node.float_list("kernel_params")?,
            vectors: node.float_list("support_vectors")?,
            coefficients: node.float_list("coefficients")?,
            rho: node.float_list("rho")?,
            transform: Transform::of(node)?,
        })
    }

    /// The kernel of each row of `x` with each of the `count` support vectors.
    fn kernels(&self, graph: &mut Graph, x: Tensor, count: usize) -> Result {
        let parameter = |at: usize| self.parameters.get(at).copied().unwrap_or(0.0);
        let vectors = matrix(graph, "support_vectors", &self.vectors, count)?;
        let measures = match self.kernel {
            Kernel::RadialBasis => squared_distances(graph, x, vectors)?,
            _ => products(graph, x, vectors)?,
        };
        Ok(ops::zip(graph, [measures], |[measure]| {
            let scaled = &measure * measure.literal(parameter(0));
            let shifted = &scaled + measure.literal(parameter(1));
            match self.kernel {
                Kernel::Linear => measure,
                Kernel::Polynomial => shifted.binary(BinaryOp::Pow, measure.literal(parameter(2))),
                Kernel::RadialBasis => scaled.unary(UnaryOp::Neg).unary(UnaryOp::Exp),
                Kernel::Sigmoid => shifted.unary(UnaryOp::Tanh),
            }
        })?)
    }

    /// So many `columns` of weighted sums of `terms`.
    fn scores(&self, graph: &mut Graph, terms: Tensor, weights: &[f64], columns: usize) -> Result {
        let weights = matrix(graph, "coefficients", weights, columns)?;
        let sums = products(graph, terms, weights)?;
        offset(graph, sums, "\"rho\"", &self.rho)
    }
}

fn squared_distances(graph: &mut Graph, x: Tensor, vectors: Tensor) -> Result {
    let features = check_features(graph, x, vectors)?;
    let shape = vec![graph[x].shape[0].clone(), graph[vectors].shape[0].clone()];
    ops::check_shape(&shape)?;
    Ok(graph.reduce(BinaryOp::Add, shape, &[features], |graph, i, k| {
        let difference = graph.load(x, [&i[0], &k[0]]) - graph.load(vectors, [&i[1], &k[0]]);
        &difference * &difference
    }))
}

fn regressor(graph: &mut Graph, node: &Node) -> Result {
    let machine = Machine::of(node)?;
    let is_one_class = node.flag("one_class", false)?;
    let count = node.int("n_supports")?.unwrap_or(0);
    let mut terms = samples(graph, node, DType::F32)?;
    if count > 0 {
        check_length("coefficients", &machine.coefficients, count as usize)?;
        terms = machine.kernels(graph, terms, count as usize)?;
    }
    let scores = machine.scores(graph, terms, &machine.coefficients, 1)?;
    if !is_one_class {
        return machine.transform.apply(graph, scores);
    }
    let sign =
        |[score]: [Expr; 1]| above(&score, 0.0).select(score.literal(1.0), score.literal(-1.0));
    Ok(ops::zip(graph, [scores], sign)?)
}

fn classifier(graph: &mut Graph, node: &Node) -> Result<Vec<Tensor>> {
    let machine = Machine::of(node)?;
    let labels = node.int_list("classlabels_ints")?;
    let counts = node.int_list("vectors_per_class")?;
    let slopes = node.float_list("prob_a")?;
    let intercepts = node.float_list("prob_b")?;
    let x = samples(graph, node, DType::F32)?;
    let classes = labels.len();
    if counts.iter().all(|&count| count == 0) {
        let scores = machine.scores(graph, x, &machine.coefficients, classes)?;
        return classify(graph, scores, labels, machine.transform);
    }

    ensure!(
        (2..=MAX_CLASSES).contains(&classes),
        "it has {classes} labels, not 2 to {MAX_CLASSES}"
    );
    check_length("vectors_per_class", counts, classes)?;
    let decisions = decisions(graph, &machine, x, counts)?;
    let wins = ops::zip(graph, [decisions], |[it]| above(&it, 0.0).cast(DType::F32))?;
    let wins = against_each_other(graph, wins, classes)?;
    let votes = ops::reduce(graph, BinaryOp::Add, wins, &[2], Reduced::Dropped)?;
    let scores = if !slopes.is_empty() {
        let chances = platt(graph, decisions, &slopes, &intercepts)?;
        let chances = against_each_other(graph, chances, classes)?;
        coupled(graph, chances, classes)?
    } else if classes == 2 {
        BinaryScore::Margin.paired(graph, decisions)?
    } else {
        decisions
    };
    Ok(vec![best_labels(graph, votes, labels)?, machine.transform.apply(graph, scores)?])
}

fn pairs(classes: usize) -> impl Iterator<Item = (usize, usize)> {
    (0..classes).flat_map(move |first| (first + 1..classes).map(move |second| (first, second)))
}

/// For each pair of classes, a score that is positive if the first wins. The support vectors are in
/// the order of their classes, and each has a coefficient for every other class.
fn decisions(graph: &mut Graph, machine: &Machine, x: Tensor, counts: &[i64]) -> Result {
    let classes = counts.len();
    let total = machine.coefficients.len() / (classes - 1);
    let mut starts = vec![0];
    for &count in counts {
        ensure!(
            (0..=total as i64).contains(&count),
            "a class cannot have {count} of {total} vectors"
        );
        starts.push(starts[starts.len() - 1] + count as usize);
    }
    check_length("coefficients", &machine.coefficients, starts[classes] * (classes - 1))?;
    let columns = pairs(classes).count();
    check_table(columns, total)?;
    let mut weights = vec![0.0; columns * total];
    for (row, (first, second)) in weights.chunks_mut(total).zip(pairs(classes)) {
        for (class, rival) in [(first, second - 1), (second, first)] {
            let own = starts[class]..starts[class + 1];
            row[own.clone()].copy_from_slice(&machine.coefficients[rival * total..][own]);
        }
    }
    let kernels = machine.kernels(graph, x, total)?;
    machine.scores(graph, kernels, &weights, columns)
}

/// Platt scaling: the chance that the first class of each pair wins.
fn platt(graph: &mut Graph, decisions: Tensor, slopes: &[f64], intercepts: &[f64]) -> Result {
    const LEAST_CHANCE: f64 = 1e-7;
    check_length("prob_b", intercepts, slopes.len())?;
    let slopes = vector(graph, DType::F32, slopes);
    crate::ops::fit(graph, "\"prob_a\"", slopes, decisions)?;
    let intercepts = vector(graph, DType::F32, intercepts);
    Ok(ops::zip(graph, [decisions, slopes, intercepts], |[decision, slope, intercept]| {
        let chance = logistic(&(&decision * slope + intercept).unary(UnaryOp::Neg));
        let chance = chance.binary(BinaryOp::Max, decision.literal(LEAST_CHANCE));
        chance.binary(BinaryOp::Min, decision.literal(1.0 - LEAST_CHANCE))
    })?)
}

/// `[rows, classes, classes]`: each class's share against each other, and 0 against itself, from
/// the first one's share in each pair.
fn against_each_other(graph: &mut Graph, shares: Tensor, classes: usize) -> Result {
    let mut numbers = vec![0; classes * classes];
    for (number, (first, second)) in (0..).zip(pairs(classes)) {
        numbers[first * classes + second] = number;
        numbers[second * classes + first] = number;
    }
    let cells = (0..classes).cartesian_product(0..classes);
    let signs = cells.map(|(own, other)| f64::from(other.cmp(&own) as i8)).collect_vec();
    let numbers = graph.constant(int_array(DType::I32, &[classes, classes], &numbers));
    let signs = graph.constant(float_array(DType::F32, &[classes, classes], &signs));
    let shares = ops::gather(graph, shares, numbers, 1)?;
    Ok(ops::zip(graph, [shares, signs], |[share, sign]| {
        crate::ops::below(&sign, 0.0).cast(DType::F32) + share * sign
    })?)
}
