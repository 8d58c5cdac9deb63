//! The pairwise coupling of Wu, Lin and Weng: classes' probabilities from their chances against
//! each other. They are the `p` that sums to 1 and minimises `pᵀ Q p`, for a matrix `Q` of the chances.
//!
//! LIBSVM sweeps over the classes until it is near that minimum, and users expect the very point at
//! which it stops. So its first sweeps are unrolled. A row that needs more gets the minimum itself.

use claret_graph::ops::{self, Reduced};
use claret_graph::{Expr, Graph, Tensor};
use claret_kernel::{BinaryOp, DType, Index, UnaryOp};

use super::vector;
use crate::error::Result;
use crate::ops::below;

/// LIBSVM stops when every residual is less than this over the number of classes.
const TOLERANCE: f64 = 0.005;
const SWEEPS: usize = 6;
/// Each class adds launches to each sweep, and brings LIBSVM's answer nearer to the minimum.
const MOST_SWEPT_CLASSES: usize = 32;

/// `[rows, classes]`, from `chances` of `[rows, classes, classes]`.
pub(super) fn coupled(graph: &mut Graph, chances: Tensor, classes: usize) -> Result {
    let q = quadratic_form(graph, chances)?;
    let exact = minimum(graph, q, classes)?;
    if classes > MOST_SWEPT_CLASSES {
        return Ok(exact);
    }
    let even = vector(graph, DType::F32, &[1.0 / classes as f64]);
    let shape = graph[q].shape[..2].to_vec();
    let even = ops::expand(graph, even, &shape)?;
    let mut estimate = Estimate::new(graph, q, even)?;
    for _ in 0..SWEEPS {
        let is_done = estimate.is_done(graph, classes)?;
        for class in 0..classes {
            estimate = estimate.updated(graph, &class.into(), is_done)?;
        }
    }
    let is_done = estimate.is_done(graph, classes)?;
    Ok(ops::zip(graph, [is_done, estimate.p, exact], |[is_done, p, exact]| {
        is_done.select(p, exact)
    })?)
}

/// The conditions of a guard that holds where `a` is `b`.
fn equal(a: &Index, b: &Index) -> [Index; 2] {
    [a - b, b - a]
}

/// Each row's `Q`.
fn quadratic_form(graph: &mut Graph, chances: Tensor) -> Result {
    let squares = ops::zip(graph, [chances], |[chance]| &chance * &chance)?;
    let diagonal = ops::reduce(graph, BinaryOp::Add, squares, &[1], Reduced::Dropped)?;
    Ok(ops::generate(graph, graph[chances].shape.clone(), |graph, i| {
        let product = graph.load(chances, i) * graph.load(chances, [&i[0], &i[2], &i[1]]);
        let own = graph.load(diagonal, &i[..2]);
        Expr::guard(equal(&i[1], &i[2]), own, product.unary(UnaryOp::Neg))
    })?)
}

/// A point of LIBSVM's iteration.
struct Estimate {
    q: Tensor,
    p: Tensor,
    /// `pᵀ Q p - Q p`, which is zero at the minimum.
    residuals: Tensor,
}

impl Estimate {
    fn new(graph: &mut Graph, q: Tensor, p: Tensor) -> Result<Self> {
        let shape = graph[p].shape.clone();
        let qp = graph.reduce(BinaryOp::Add, shape.clone(), &shape[1..], |graph, i, k| {
            graph.load(q, [&i[0], &i[1], &k[0]]) * graph.load(p, [&i[0], &k[0]])
        });
        let terms = ops::zip(graph, [p, qp], |[p, qp]| p * qp)?;
        let pqp = ops::reduce(graph, BinaryOp::Add, terms, &[1], Reduced::Kept)?;
        let residuals = ops::zip(graph, [pqp, qp], |[pqp, qp]| pqp - qp)?;
        Ok(Self { q, p, residuals })
    }

    /// `[rows, 1]`: whether LIBSVM stops here.
    fn is_done(&self, graph: &mut Graph, classes: usize) -> Result {
        let errors = ops::unary(graph, UnaryOp::Abs, self.residuals)?;
        let worst = ops::reduce(graph, BinaryOp::Max, errors, &[1], Reduced::Kept)?;
        Ok(ops::zip(graph, [worst], |[worst]| below(&worst, TOLERANCE / classes as f64))?)
    }

    /// The estimate after a step along one `class`, in the rows that are not done.
    fn updated(&self, graph: &mut Graph, class: &Index, is_done: Tensor) -> Result<Self> {
        let p = ops::generate(graph, graph[self.p].shape.clone(), |graph, i| {
            let row = &i[0];
            let curvature = graph.load(self.q, [row, class, class]);
            let step = graph.load(self.residuals, [row, class]) / curvature;
            let old = graph.load(self.p, i);
            let moved = &old + Expr::guard(equal(&i[1], class), step.clone(), step.literal(0.0));
            let normalized = moved / (&step + step.literal(1.0));
            graph.load(is_done, [row, &0.into()]).select(old, normalized)
        })?;
        Self::new(graph, self.q, p)
    }
}

/// The minimum, by Gauss-Jordan elimination of `(Q + 1) p = 1`, which is positive definite.
fn minimum(graph: &mut Graph, q: Tensor, classes: usize) -> Result {
    let rows = graph[q].shape[0].clone();
    let left = ops::zip(graph, [q], |[entry]| &entry + entry.literal(1.0))?;
    let one = vector(graph, DType::F32, &[1.0]);
    let right = ops::expand(graph, one, &[rows.clone(), classes.into(), 1.into()])?;
    let mut system = ops::concat(graph, &[left, right], 2)?;
    for pivot in (0..classes).map(Index::from) {
        system = ops::generate(graph, graph[system].shape.clone(), |graph, i| {
            let at = |row: &Index, column: &Index| graph.load(system, [&i[0], row, column]);
            let scaled = at(&pivot, &i[2]) / at(&pivot, &pivot);
            let eliminated = at(&i[1], &i[2]) - at(&i[1], &pivot) * &scaled;
            Expr::guard(equal(&i[1], &pivot), scaled, eliminated)
        })?;
    }
    let solution = ops::generate(graph, vec![rows, classes.into()], |graph, i| {
        graph.load(system, [&i[0], &i[1], &classes.into()])
    })?;
    let sums = ops::reduce(graph, BinaryOp::Add, solution, &[1], Reduced::Kept)?;
    Ok(ops::zip(graph, [solution, sums], |[part, sum]| part / sum)?)
}
