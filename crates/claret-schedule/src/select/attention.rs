//! Readies attention for its templates: queries that share a head of keys come together, as in
//! grouped-query attention, and masks that shut out runs of keys become ranges.

use claret_graph::fuse::{Anchor, Group, Store};
use claret_graph::{Attention, Expr, Kind, ZeroRows};
use claret_kernel::index::Factor;
use claret_kernel::{BinaryOp, DType, Index, Scalar, UnaryOp, Var};
use itertools::Itertools;

use super::jobs::Job;
use crate::task::KeyRange;

/// The number of the axis that picks among the queries of a shared head. No graph has so many.
const MEMBER_AXIS: usize = 900;

pub(super) fn prepare(mut job: Job) -> Job {
    let Group { anchor: Anchor::Attention(attention), stores, .. } = &mut job.groups[0] else {
        return job;
    };
    share_heads(attention, stores);
    job.key_range = key_range(attention);
    job
}

/// The `total` of a row's weights, which are relative to its `largest` score, with its sink's.
pub(super) fn total_with_sink(attention: &Attention, total: &Expr, largest: &Expr) -> Expr {
    if !attention.has_sink() {
        return total.clone();
    }
    let sunk = (&attention.sink - largest).unary(UnaryOp::Exp);
    total.binary(BinaryOp::Eq, total.literal(0.0)).select(total, total + sunk)
}

/// A row's result, from its weighted values and the total of its weights.
pub(super) fn weighted_mean(zero_rows: ZeroRows, sums: &Expr, total: &Expr) -> Expr {
    let zero = total.literal(0.0);
    let is_kept = match zero_rows {
        ZeroRows::None => Scalar::from(true).into(),
        ZeroRows::Masked => total.binary(BinaryOp::Ne, &zero),
        ZeroRows::All => zero.binary(BinaryOp::Lt, total),
    };
    is_kept.select(sums * (total.literal(1.0) / total), zero)
}

/// Each constant that `expr` divides `var` by.
fn divisors(expr: &Expr, var: &Var) -> Vec<i64> {
    let divisor = |factor: &Factor| match factor {
        Factor::Div(dividend, divisor) if dividend.uses(var) => divisor.as_constant(),
        _ => None,
    };
    let terms = expr.parts().into_iter().flat_map(Expr::indices).flat_map(Index::terms);
    terms.flat_map(|term| &term.factors).filter_map(divisor).collect()
}

/// If several heads of queries read one head of keys and values, makes them rows of one product.
fn share_heads(attention: &mut Attention, stores: &mut [Store]) {
    let candidates = attention.axes.g.iter().enumerate().flat_map(|(position, head)| {
        divisors(&attention.key, head).into_iter().map(move |members| (position, members))
    });
    for (position, members) in candidates.collect_vec() {
        let head = attention.axes.g[position].clone();
        if !u32::try_from(members).is_ok_and(|members| head.extent().is_multiple_of(members)) {
            continue;
        }
        let shared = Index::from(Var::axis(head.id(), head.extent() / members));
        let member = Var::axis(MEMBER_AXIS, members);
        let split = |var: &Var| (*var == head).then(|| &shared * members + &member);
        let mut grouped = attention.map(|expr| expr.substitute(&split));
        if grouped.key.uses(&member) || grouped.value.uses(&member) {
            continue;
        }
        for store in stores.iter_mut() {
            store.coords = store.coords.iter().map(|at| at.substitute(&split)).collect();
            store.value = store.value.substitute(&split);
        }
        grouped.axes.g.splice(position..=position, shared.as_var().cloned());
        grouped.axes.m.push(member);
        *attention = grouped;
        return;
    }
}

fn conjuncts(condition: &Expr) -> Vec<&Expr> {
    match condition.kind() {
        Kind::Binary(BinaryOp::And, a, b) => [conjuncts(a), conjuncts(b)].concat(),
        _ => vec![condition],
    }
}

/// `score`, less some of the conditions without which it is minus infinity: those that `takes` takes.
fn without_conditions(score: &Expr, takes: &mut impl FnMut(&Expr) -> bool) -> Expr {
    match score.kind() {
        Kind::Cast(inner) if inner.dtype().is_float() => {
            without_conditions(inner, takes).cast(score.dtype())
        }
        Kind::Select(condition, kept, shut) if *shut == shut.literal(f64::NEG_INFINITY) => {
            let left = conjuncts(condition).into_iter().filter(|it| !takes(it)).collect_vec();
            let kept = without_conditions(kept, takes);
            left.into_iter().fold(kept, |kept, condition| condition.select(kept, shut))
        }
        _ => score.clone(),
    }
}

/// An `I64` expression as a sum of two parts.
struct Linear {
    /// What follows from the coordinates.
    index: Index,
    /// The rest.
    data: Expr,
}

impl Linear {
    fn of(expr: &Expr) -> Self {
        match (expr.as_index(), expr.kind()) {
            (Some(index), _) => Self { index, data: Expr::index(0) },
            (_, Kind::Binary(BinaryOp::Add, a, b)) => Self::of(a).plus(Self::of(b)),
            (_, Kind::Binary(BinaryOp::Sub, a, b)) => Self::of(a).minus(Self::of(b)),
            _ => Self { index: 0.into(), data: expr.clone() },
        }
    }

    fn plus(self, other: Self) -> Self {
        Self { index: self.index + other.index, data: self.data + other.data }
    }

    fn minus(self, other: Self) -> Self {
        Self { index: self.index - other.index, data: self.data - other.data }
    }

    /// What is zero or more exactly where `condition` holds, if it compares integers.
    fn slack(condition: &Expr) -> Option<Self> {
        let Kind::Binary(op @ (BinaryOp::Lt | BinaryOp::Le), less, more) = condition.kind() else {
            return None;
        };
        let gap = Expr::index(i64::from(*op == BinaryOp::Lt));
        let slack = || Self::of(more).minus(Self::of(less)).minus(Self::of(&gap));
        (less.dtype() == DType::I64).then(slack)
    }
}

/// The range that the score's masks leave. The axis of queries that it depends on goes outermost, so
/// that the queries of a block have nearly the same range.
fn key_range(attention: &mut Attention) -> KeyRange {
    let key = attention.axes.k[0].clone();
    let mut range = KeyRange::default();
    let mut position: Option<Var> = None;
    let mut take_as_bound = |condition: &Expr| {
        let Some(Linear { index, data }) = Linear::slack(condition) else { return false };
        let rest = index.with(&key, 0);
        let queries = attention.axes.m.iter().filter(|axis| rest.uses(axis)).collect_vec();
        let is_monotonic = match queries[..] {
            [] => true,
            [axis] => {
                let step = rest.with(axis, 1) - rest.with(axis, 0);
                position.as_ref().is_none_or(|known| known == axis)
                    && !(&rest - step * axis).uses(axis)
            }
            _ => false,
        };
        let is_steady = !data.any_var(|var| *var == key || attention.axes.m.contains(var))
            && !data.uses_results();
        if !is_monotonic || !is_steady {
            return false;
        }
        if index == &rest + &key {
            range.starts.push(Expr::index(-rest) - data);
        } else if index == &rest - &key {
            range.ends.push(Expr::index(rest + 1) + data);
        } else {
            return false;
        }
        position = position.take().or(queries.first().copied().cloned());
        true
    };
    let score_inside = without_conditions(&attention.score, &mut take_as_bound);
    if !range.starts.is_empty() || !range.ends.is_empty() {
        range.score_inside = Some(score_inside);
    }
    attention.axes.m.sort_by_key(|axis| Some(axis) != position.as_ref());
    range
}
