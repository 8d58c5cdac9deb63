//! Turns decision trees into the tables of [`Trees`], in which every test is `key <= threshold`.
//!
//! A key is an integer in the order of a feature's floats, with NaN as the greatest. So a missing
//! value fails each such test. Where it must pass, the opposite test is made and the children are
//! exchanged. A lower bound reads the negated feature, and equality takes two tests.

use claret_graph::opaque::{LeafWeights, Primitive, Trees};
use claret_graph::{Expr, Graph, Tensor, ops};
use claret_kernel::{BinaryOp, DType, Scalar, UnaryOp, identity};
use itertools::Itertools;

use super::{MAX_TABLE, check_table, float_array, int_array};
use crate::error::{Result, ensure};

const NODE_WORDS: usize = Trees::NODE_WORDS as usize;
/// As many walks as x86 has registers to spare for.
const MOST_INTERLEAVED: usize = 8;

pub(super) struct Forest {
    pub roots: Vec<Child>,
    pub branches: Vec<Branch>,
    pub leaves: Vec<Vec<Vote>>,
    pub targets: usize,
}

/// A position among the branches or the leaves.
#[derive(Clone, Copy)]
pub(super) enum Child {
    Branch(usize),
    Leaf(usize),
}

pub(super) struct Branch {
    pub feature: i64,
    pub test: Test,
    /// Whether NaN passes.
    pub passes_missing: bool,
    pub passed: Child,
    pub failed: Child,
}

pub(super) enum Test {
    AtMost(f64),
    Below(f64),
    AtLeast(f64),
    Above(f64),
    OneOf(Vec<f64>),
    Differs(f64),
}

#[derive(Clone, Copy)]
pub(super) struct Vote {
    pub target: i64,
    pub weight: f64,
}

impl Forest {
    /// For each row of `x`, which is `F32` or `F64`, its leaves' weights combined by `op`.
    pub fn evaluate(&self, graph: &mut Graph, x: Tensor, op: BinaryOp) -> Result {
        self.check()?;
        let dtype = graph[x].dtype;
        let rows = graph[x].shape[0].clone();
        let given = graph[x].shape[1].clone();
        let features = self.branches.iter().map(|branch| branch.feature + 1).max().unwrap_or(1);
        let fault = || format!("the input has {given} features, and the trees read {features}");
        ops::require(graph, &given - features, fault)?;

        // A last leaf, with no votes, is the tree that fills up the last interleaved group.
        let leaves = self.leaves.len() + 1;
        let is_single = self.targets > 1 && self.leaves.iter().all(|votes| votes.len() <= 1);
        let layout = if is_single { LeafWeights::Single } else { LeafWeights::Dense };
        let weights = self.weights(layout, op)?;
        let table = Table::of(self, dtype, features)?;
        let mut roots = self.roots.iter().map(|&root| table.position(root)).collect_vec();
        let groups = roots.len().div_ceil(MOST_INTERLEAVED);
        let interleaved = roots.len().div_ceil(groups);
        let trees = groups * interleaved;
        roots.resize(trees, table.position(Child::Leaf(leaves - 1)));

        let sides = 1 + i64::from(table.negates);
        let keys =
            ops::generate(graph, vec![rows.clone(), sides.into(), features.into()], |graph, i| {
                let value = graph.load(x, [&i[0], &i[2]]);
                key(&Expr::guard([-&i[1]], value.clone(), value.unary(UnaryOp::Neg)))
            })?;
        let words = table.nodes.as_flattened();
        let inputs = [
            keys,
            graph.constant(int_array(graph[keys].dtype, &[words.len()], words)),
            graph.constant(int_array(DType::I32, &[trees], &roots)),
            graph.constant(float_array(dtype, &[weights.len()], &weights)),
        ];
        let shape = vec![rows.clone(), self.targets.into()];
        ops::check_shape(&shape)?;
        let primitive = Primitive::Trees(Trees {
            rows,
            columns: (sides * features) as u32,
            trees: trees as u32,
            interleaved: interleaved as u32,
            leaves: leaves as u32,
            targets: self.targets as u32,
            weights: layout,
            op,
        });
        let totals = graph.opaque(primitive, &inputs, &[(dtype, shape)])[0];
        if op == BinaryOp::Add {
            return Ok(totals);
        }
        Ok(ops::zip(graph, [totals], |[total]| {
            let has_no_vote = total.binary(BinaryOp::Eq, identity(op, dtype));
            has_no_vote.select(total.literal(0.0), &total)
        })?)
    }

    /// Checks all that the kernel takes on trust.
    fn check(&self) -> Result<()> {
        ensure!(!self.roots.is_empty(), "it has no trees");
        let targets = self.targets;
        ensure!(targets > 0, "it has no targets or labels");
        for Vote { target, .. } in self.leaves.iter().flatten() {
            ensure!(
                (0..targets as i64).contains(target),
                "there is no target {target} among {targets}"
            );
        }
        for Branch { feature, .. } in &self.branches {
            ensure!((0..MAX_TABLE as i64).contains(feature), "there is no feature {feature}");
        }
        let children = |branch: &Branch| [branch.passed, branch.failed];
        for child in self.branches.iter().flat_map(children).chain(self.roots.iter().copied()) {
            let (kind, at, count) = match child {
                Child::Branch(at) => ("node", at, self.branches.len()),
                Child::Leaf(at) => ("leaf", at, self.leaves.len()),
            };
            ensure!(at < count, "there is no {kind} {} among {count}", at as i64);
        }
        ensure!(!self.has_cycle(), "a tree's nodes form a cycle");
        Ok(())
    }

    /// By Kahn's algorithm: a cycle is what is left once branches with no parent have been removed.
    fn has_cycle(&self) -> bool {
        let below = |at: usize| {
            let children = [self.branches[at].passed, self.branches[at].failed].into_iter();
            children.filter_map(|child| if let Child::Branch(at) = child { Some(at) } else { None })
        };
        let mut parents = vec![0_usize; self.branches.len()];
        for child in (0..self.branches.len()).flat_map(below) {
            parents[child] += 1;
        }
        let mut free = parents.iter().positions(|&count| count == 0).collect_vec();
        while let Some(at) = free.pop() {
            for child in below(at) {
                parents[child] -= 1;
                if parents[child] == 0 {
                    free.push(child);
                }
            }
        }
        parents.iter().any(|&count| count > 0)
    }

    fn weights(&self, layout: LeafWeights, op: BinaryOp) -> Result<Vec<f64>> {
        let width = if layout == LeafWeights::Dense { self.targets } else { 1 };
        check_table(self.leaves.len() + 1, width)?;
        let mut weights = vec![identity(op, DType::F64); (self.leaves.len() + 1) * width];
        for (row, votes) in weights.chunks_mut(width).zip(&self.leaves) {
            for vote in votes {
                let total = &mut row[vote.target as usize % width];
                *total = total.binary(op, Scalar::float(DType::F64, vote.weight));
            }
        }
        Ok(weights.into_iter().map(Scalar::to_f64).collect())
    }
}

/// The integer that stands for a float. Below zero, the bits of its magnitude are inverted.
fn key(value: &Expr) -> Expr {
    let dtype = if value.dtype() == DType::F64 { DType::I64 } else { DType::I32 };
    let bits = value.bitcast(dtype);
    let greatest = Scalar::highest(dtype);
    let ordered = crate::ops::below(&bits, 0.0).select(bits.binary(BinaryOp::Xor, greatest), &bits);
    value.unary(UnaryOp::IsNan).select(greatest, ordered)
}

/// Whether a bound is itself within it.
#[derive(Clone, Copy, PartialEq)]
enum End {
    Closed,
    Open,
}

/// The test `feature * sign < limit`, or `<=`. NaN fails it.
#[derive(Clone, Copy)]
struct Bound {
    sign: f64,
    limit: f64,
    end: End,
}

impl Bound {
    fn upper(limit: f64, end: End) -> Self {
        Self { sign: 1.0, limit, end }
    }

    fn lower(limit: f64, end: End) -> Self {
        Self { sign: -1.0, limit: -limit, end }
    }

    /// The test that every other number passes.
    fn complement(self) -> Self {
        if self.limit.is_nan() {
            return Self::upper(f64::INFINITY, End::Closed);
        }
        let end = if self.end == End::Closed { End::Open } else { End::Closed };
        Self { sign: -self.sign, limit: -self.limit, end }
    }

    /// The greatest key that passes, for features of `dtype`.
    fn threshold(self, dtype: DType) -> i64 {
        if self.limit.is_nan() {
            return if dtype == DType::F64 { i64::MIN } else { i32::MIN.into() };
        }
        let nearest = Scalar::float(dtype, self.limit);
        let is_within = match self.end {
            End::Closed => nearest.to_f64() <= self.limit,
            End::Open => nearest.to_f64() < self.limit,
        };
        // The two zeros are equal, but have the keys -1 and 0.
        if nearest.to_f64() == 0.0 {
            return if is_within { 0 } else { -2 };
        }
        let key = key(&nearest.into()).as_constant().expect("constants are folded").to_i64();
        key - i64::from(!is_within)
    }
}

/// The nodes of [`Trees`]: the leaves, the first test of each branch, and then any further tests.
struct Table {
    nodes: Vec<[i64; NODE_WORDS]>,
    leaves: usize,
    dtype: DType,
    features: i64,
    /// Whether any node reads a negated feature. Those follow the others in a row of keys.
    negates: bool,
}

impl Table {
    fn of(forest: &Forest, dtype: DType, features: i64) -> Result<Self> {
        let leaves = forest.leaves.len() + 1;
        let mut table = Self { nodes: Vec::new(), leaves, dtype, features, negates: false };
        for leaf in 0..leaves {
            let vote = forest.leaves.get(leaf).and_then(|votes| votes.first());
            let own = table.position(Child::Leaf(leaf));
            table.nodes.push([0, vote.map_or(0, |vote| vote.target), own, own]);
        }
        table.nodes.resize(leaves + forest.branches.len(), [0; NODE_WORDS]);
        for (at, branch) in forest.branches.iter().enumerate() {
            table.nodes[leaves + at] = table.first_test(branch);
        }
        check_table(table.nodes.len(), NODE_WORDS)?;
        Ok(table)
    }

    fn position(&self, child: Child) -> i64 {
        let number = match child {
            Child::Leaf(at) => at,
            Child::Branch(at) => self.leaves + at,
        };
        (number * NODE_WORDS) as i64
    }

    fn test(&mut self, feature: i64, bound: Bound, passed: i64, failed: i64) -> [i64; NODE_WORDS] {
        let is_negated = bound.sign < 0.0;
        self.negates |= is_negated;
        let column = if is_negated { self.features + feature } else { feature };
        [column, bound.threshold(self.dtype), passed, failed]
    }

    /// Appends `node`, and gives its position.
    fn add(&mut self, node: [i64; NODE_WORDS]) -> i64 {
        self.nodes.push(node);
        ((self.nodes.len() - 1) * NODE_WORDS) as i64
    }

    fn first_test(&mut self, branch: &Branch) -> [i64; NODE_WORDS] {
        let feature = branch.feature;
        let passed = self.position(branch.passed);
        let failed = self.position(branch.failed);
        let bound = match branch.test {
            Test::AtMost(limit) => Bound::upper(limit, End::Closed),
            Test::Below(limit) => Bound::upper(limit, End::Open),
            Test::AtLeast(limit) => Bound::lower(limit, End::Closed),
            Test::Above(limit) => Bound::lower(limit, End::Open),
            Test::Differs(value) => return self.search(feature, &[value], failed, passed, passed),
            Test::OneOf(ref values) => {
                let missing = if branch.passes_missing { passed } else { failed };
                return self.search(feature, values, passed, failed, missing);
            }
        };
        match branch.passes_missing {
            true => self.test(feature, bound.complement(), failed, passed),
            false => self.test(feature, bound, passed, failed),
        }
    }

    /// The first test of a linear search among `values`, with the positions that it can end at.
    fn search(
        &mut self,
        feature: i64,
        values: &[f64],
        found: i64,
        absent: i64,
        missing: i64,
    ) -> [i64; NODE_WORDS] {
        let mut first =
            self.test(feature, Bound::upper(f64::INFINITY, End::Closed), absent, missing);
        for &value in values.iter().sorted_by(|a, b| b.total_cmp(a)) {
            let greater = self.add(first);
            let is_equal = self.test(feature, Bound::upper(value, End::Open), absent, found);
            let at_most = self.add(is_equal);
            first = self.test(feature, Bound::upper(value, End::Closed), at_most, greater);
        }
        first
    }
}
