//! Ensembles of decision trees: reading the operators' attributes as a [`Forest`].

use claret_graph::{Expr, Graph, Tensor, ops};
use claret_kernel::{BinaryOp, DType};
use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};

use super::forest::{Branch, Child, Forest, Test, Vote};
use super::scores::{BinaryScore, Transform, classify};
use super::{TEXT_LABELS, check_length, offset, samples};
use crate::error::{Fault, Result};
use crate::import::node::{Node, required};
use crate::ops::Lowering::{Many, One};
use crate::ops::{Family, op};

pub(super) const OPERATORS: Family = &[
    op("TreeEnsemble", 5..=5, One(ensemble)),
    op("TreeEnsembleClassifier", 3..=3, Many(classifier)).without(TEXT_LABELS),
    op("TreeEnsembleRegressor", 3..=3, One(regressor)),
];

/// Makes a test from its threshold.
type MakeTest = fn(f64) -> Test;

/// The tests, in the order that TreeEnsemble numbers them. It has one more, for membership of a set.
const TESTS: [(&str, MakeTest); 6] = [
    ("BRANCH_LEQ", Test::AtMost),
    ("BRANCH_LT", Test::Below),
    ("BRANCH_GTE", Test::AtLeast),
    ("BRANCH_GT", Test::Above),
    ("BRANCH_EQ", |value| Test::OneOf(vec![value])),
    ("BRANCH_NEQ", Test::Differs),
];

/// How the trees' weights are combined.
#[derive(Clone, Copy, PartialEq)]
enum Aggregate {
    Mean,
    By(BinaryOp),
}

impl Aggregate {
    const SUM: Self = Self::By(BinaryOp::Add);
    const MIN: Self = Self::By(BinaryOp::Min);
    const MAX: Self = Self::By(BinaryOp::Max);

    /// The scores of the node's input. They are `F64` if that is, and otherwise `F32`.
    fn scores(self, graph: &mut Graph, node: &Node, forest: &Forest) -> Result {
        let is_double = graph[node.input(0)?].dtype == DType::F64;
        let x = samples(graph, node, if is_double { DType::F64 } else { DType::F32 })?;
        if let Self::By(op) = self {
            return forest.evaluate(graph, x, op);
        }
        let sums = forest.evaluate(graph, x, BinaryOp::Add)?;
        let mean = |[sum]: [Expr; 1]| &sum / sum.literal(forest.roots.len() as f64);
        Ok(ops::zip(graph, [sums], mean)?)
    }
}

/// The one of `options` that the attribute `name` has the number of.
fn numbered<T: Copy>(name: &str, number: i64, options: &[T]) -> Result<T> {
    let found = usize::try_from(number).ok().and_then(|at| options.get(at).copied());
    found.ok_or_else(|| Fault::Invalid(format!("{name:?} cannot be {number}")))
}

/// The forest of the older operators, which name a node by its tree and its number there. The
/// names of the leaves' attributes start with `prefix`.
fn forest_by_ids(node: &Node, prefix: &str, targets: usize) -> Result<Forest> {
    let modes = node.texts("nodes_modes")?;
    let of_nodes = |name| node.int_list_of(name, modes.len());
    let trees = of_nodes("nodes_treeids")?;
    let ids = of_nodes("nodes_nodeids")?;
    let features = of_nodes("nodes_featureids")?;
    let passed = of_nodes("nodes_truenodeids")?;
    let failed = of_nodes("nodes_falsenodeids")?;
    let missing = node.int_list("nodes_missing_value_tracks_true")?;
    let limits = node.float_list("nodes_values")?;
    check_length("nodes_values", &limits, modes.len())?;

    let mut forest =
        Forest { roots: Vec::new(), branches: Vec::new(), leaves: Vec::new(), targets };
    let mut places = FxHashMap::default();
    let mut seen_trees = FxHashSet::default();
    let mut branches = Vec::new();
    for (at, mode) in modes.iter().enumerate() {
        let place = if mode == "LEAF" {
            forest.leaves.push(Vec::new());
            Child::Leaf(forest.leaves.len() - 1)
        } else {
            branches.push(at);
            Child::Branch(branches.len() - 1)
        };
        if places.insert((trees[at], ids[at]), place).is_some() {
            return Err(Fault::Invalid(format!("tree {} has two nodes {}", trees[at], ids[at])));
        }
        if seen_trees.insert(trees[at]) {
            forest.roots.push(place);
        }
    }
    let find = |tree: i64, id: i64| {
        let fault = || Fault::Invalid(format!("tree {tree} has no node {id}"));
        places.get(&(tree, id)).copied().ok_or_else(fault)
    };
    for at in branches {
        let Some((_, test)) = TESTS.iter().find(|(name, _)| *name == modes[at]) else {
            return Err(Fault::Invalid(format!("a node's mode cannot be {:?}", modes[at])));
        };
        forest.branches.push(Branch {
            feature: features[at],
            test: test(limits[at]),
            passes_missing: missing.get(at) == Some(&1),
            passed: find(trees[at], passed[at])?,
            failed: find(trees[at], failed[at])?,
        });
    }

    let weights = node.float_list(&format!("{prefix}_weights"))?;
    let of_votes = |suffix| node.int_list_of(&format!("{prefix}_{suffix}"), weights.len());
    let votes =
        itertools::izip!(of_votes("treeids")?, of_votes("nodeids")?, of_votes("ids")?, &weights);
    for (&tree, &id, &target, &weight) in votes {
        // Early exporters gave weights to branches too.
        if let Child::Leaf(leaf) = find(tree, id)? {
            forest.leaves[leaf].push(Vote { target, weight });
        }
    }
    Ok(forest)
}

fn regressor(graph: &mut Graph, node: &Node) -> Result {
    let aggregates = [
        ("SUM", Aggregate::SUM),
        ("AVERAGE", Aggregate::Mean),
        ("MIN", Aggregate::MIN),
        ("MAX", Aggregate::MAX),
    ];
    let aggregate = node.choice("aggregate_function", &aggregates)?;
    let transform = Transform::of(node)?;
    let bases = node.float_list("base_values")?;
    let forest = forest_by_ids(node, "target", node.count("n_targets")?.unwrap_or(1) as usize)?;
    let scores = aggregate.scores(graph, node, &forest)?;
    let scores = offset(graph, scores, "\"base_values\"", &bases)?;
    let transformed = transform.apply(graph, scores)?;
    Ok(ops::cast(graph, transformed, DType::F32))
}

fn classifier(graph: &mut Graph, node: &Node) -> Result<Vec<Tensor>> {
    let transform = Transform::of(node)?;
    let labels = node.int_list("classlabels_int64s")?;
    let mut bases = node.float_list("base_values")?;
    let mut forest = forest_by_ids(node, "class", labels.len())?;

    // With two classes, exporters give every weight to one, and mean it as the second's.
    let votes = || forest.leaves.iter().flatten();
    let has_one_score = labels.len() == 2 && votes().map(|vote| vote.target).all_equal();
    let is_probability = transform == Transform::None && votes().all(|vote| vote.weight >= 0.0);
    if has_one_score {
        forest.targets = 1;
        for vote in forest.leaves.iter_mut().flatten() {
            vote.target = 0;
        }
        bases.truncate(1);
    }
    let scores = Aggregate::SUM.scores(graph, node, &forest)?;
    let mut scores = offset(graph, scores, "\"base_values\"", &bases)?;
    if has_one_score {
        let meaning = if is_probability { BinaryScore::Probability } else { BinaryScore::Margin };
        scores = meaning.paired(graph, scores)?;
    }
    classify(graph, scores, labels, transform)
}

/// The forest of TreeEnsemble, which lists its branches and its leaves apart.
fn forest_by_positions(node: &Node) -> Result<Forest> {
    let modes = node.tensor_list("nodes_modes")?;
    let of_nodes = |name| node.int_list_of(name, modes.len());
    let children = |ids, are_leaves| {
        let child = |(&at, &is_leaf): (&i64, &i64)| match is_leaf {
            0 => Child::Branch(at as usize),
            _ => Child::Leaf(at as usize),
        };
        Ok::<_, Fault>(of_nodes(ids)?.iter().zip(of_nodes(are_leaves)?).map(child).collect_vec())
    };
    let features = of_nodes("nodes_featureids")?;
    let passed = children("nodes_truenodeids", "nodes_trueleafs")?;
    let failed = children("nodes_falsenodeids", "nodes_falseleafs")?;
    let missing = node.int_list("nodes_missing_value_tracks_true")?;
    let limits = node.tensor_list("nodes_splits")?;
    check_length("nodes_splits", &limits, modes.len())?;
    let members = node.tensor_list("membership_values")?;
    let mut sets = members.split(|value| value.is_nan());

    let mut branches = Vec::new();
    for (at, &mode) in modes.iter().enumerate() {
        let is_membership = mode as usize == TESTS.len();
        let test = if is_membership {
            Test::OneOf(required(sets.next(), "membership_values")?.into())
        } else {
            let (_, make_test) = numbered("nodes_modes", mode as i64, &TESTS)?;
            make_test(limits[at])
        };
        branches.push(Branch {
            feature: features[at],
            test,
            passes_missing: missing.get(at) == Some(&1),
            passed: passed[at],
            failed: failed[at],
        });
    }
    let targets = node.int_list("leaf_targetids")?;
    let weights = node.tensor_list("leaf_weights")?;
    check_length("leaf_weights", &weights, targets.len())?;
    let leaf = |(&target, weight)| vec![Vote { target, weight }];
    Ok(Forest {
        roots: node.int_list("tree_roots")?.iter().map(|&at| Child::Branch(at as usize)).collect(),
        branches,
        leaves: targets.iter().zip(weights).map(leaf).collect(),
        targets: node.count("n_targets")?.unwrap_or(1) as usize,
    })
}

fn ensemble(graph: &mut Graph, node: &Node) -> Result {
    let aggregates = [Aggregate::Mean, Aggregate::SUM, Aggregate::MIN, Aggregate::MAX];
    let aggregate = node.int("aggregate_function")?.unwrap_or(1);
    let aggregate = numbered("aggregate_function", aggregate, &aggregates)?;
    let transform = node.int("post_transform")?.unwrap_or(0);
    let (_, transform) = numbered("post_transform", transform, &Transform::NAMED)?;
    let scores = aggregate.scores(graph, node, &forest_by_positions(node)?)?;
    let transformed = transform.apply(graph, scores)?;
    Ok(ops::cast(graph, transformed, graph[node.input(0)?].dtype))
}
