//! Combines partial results across a vector's lanes and across work-items, in a fixed order.

use claret_graph::{Expr, Kind, identity};
use claret_kernel::{BLOCK_TERMS, BinaryOp, BlockedSum, DType, Index, Type, Value, Variable};
use itertools::Itertools;

use crate::emit::Emitter;

/// The most partials that a work-item reads between two barriers.
const RUN: u32 = 16;

/// One work-item's running result of a reduction.
#[derive(Clone, Copy)]
pub(super) struct Accumulator<'k> {
    op: BinaryOp,
    /// What terms are combined with.
    partial: Variable<'k>,
    /// The whole sum, if it is long enough to be taken in blocks.
    blocked: Option<BlockedSum<'k>>,
}

impl<'k> Accumulator<'k> {
    /// An accumulator for so many `terms` of type `ty`.
    pub fn new(e: &Emitter<'k>, op: BinaryOp, ty: Type, terms: &Index) -> Self {
        let partial = e.k.variable(e.k.constant(identity(op, ty.dtype)).splat(ty.lanes));
        let rounds = op == BinaryOp::Add && ty.dtype == DType::F32;
        let is_long = rounds && !terms.is_at_most(BLOCK_TERMS);
        Self { op, partial, blocked: is_long.then(|| BlockedSum::new(partial)) }
    }

    /// Takes in `term` where it `exists`. `value` computes its parts.
    pub fn take(self, term: &Expr, exists: Value<'k>, mut value: impl FnMut(&Expr) -> Value<'k>) {
        let is_float_sum = self.op == BinaryOp::Add && term.dtype() == DType::F32;
        let next = match term.kind() {
            Kind::Binary(BinaryOp::Mul, a, b) if is_float_sum => {
                value(a).mul_add(value(b), self.partial.get())
            }
            _ => self.partial.get().binary(self.op, value(term)),
        };
        self.partial.set(exists.select(next, self.partial.get()));
    }

    pub fn get(self) -> Value<'k> {
        self.blocked.map_or_else(|| self.partial.get(), BlockedSum::get)
    }
}

/// A loop over `0..count` whose turns each give `terms` terms to each of `accumulators`.
pub(super) fn accumulate(
    e: &Emitter<'_>,
    accumulators: &[Accumulator<'_>],
    count: &Index,
    terms: u32,
    body: impl FnOnce(Index),
) {
    let sums = accumulators.iter().filter_map(|it| it.blocked).collect_vec();
    if sums.is_empty() {
        return e.repeat(count, body);
    }
    let end_block = || sums.iter().for_each(|sum| sum.end_block());
    e.repeat_in_blocks(count, (BLOCK_TERMS / terms).max(1), body, end_block);
}

/// Combines the lanes of `value` pairwise.
pub(super) fn across_lanes(op: BinaryOp, value: Value<'_>) -> Value<'_> {
    fold_lanes(value, |a, b| a.binary(op, b))
}

/// The same, by any function.
pub(super) fn fold_lanes<'k>(
    mut value: Value<'k>,
    combine: impl Fn(Value<'k>, Value<'k>) -> Value<'k>,
) -> Value<'k> {
    while value.lanes() > 1 {
        let half = value.lanes() / 2;
        let part = |first| {
            value.builder().pack(&(first..first + half).map(|it| value.lane(it)).collect_vec())
        };
        value = combine(part(0), part(half));
    }
    value
}

/// The work-items of a group, in teams that each share one row.
pub(super) struct Teams {
    /// Work-items in a team; a power of two.
    pub size: u32,
    /// This work-item's team.
    pub team: Index,
    /// Its place in that team.
    pub member: Index,
    /// How many neighbouring members can exchange values without local memory.
    shuffled: u32,
}

impl Teams {
    /// Teams whose members are neighbouring work-items.
    pub fn adjacent(e: &Emitter<'_>, size: u32) -> Self {
        let (team, member) = e.thread.div_mod(&size.into());
        let width = e.target.shuffle_width.filter(|&width| e.threads.is_multiple_of(width));
        Self { size, team, member, shuffled: size.min(width.unwrap_or(1)) }
    }

    /// Teams whose members are spread evenly over the group.
    pub fn spread(e: &Emitter<'_>, size: u32) -> Self {
        let (member, team) = e.thread.div_mod(&(e.threads / size).into());
        Self { size, team, member, shuffled: 1 }
    }

    /// Gives every member the combination of their values. The whole group must get here.
    pub fn combine<'k>(&self, e: &Emitter<'k>, op: BinaryOp, mut value: Value<'k>) -> Value<'k> {
        let shuffled = if value.lanes() == 1 { self.shuffled } else { 1 };
        if shuffled > 1 {
            value = value.reduce(op, shuffled);
        }
        let (mut parts, teams, lanes) =
            (self.size / shuffled, e.threads / self.size, value.lanes());
        let (mut part, mut rest) = self.member.div_mod(&shuffled.into());
        // In each round every member combines a run of partials, and one member of a run keeps it.
        while parts > 1 {
            let shared = e.k.local(value.dtype(), parts * teams * lanes);
            let place =
                |part: Index| e.place(shared, &((part * teams + &self.team) * lanes), lanes);
            e.when_below(&rest, 1, || place(part.clone()).store(value));
            e.k.barrier();
            let length = parts.min(RUN);
            let (run, within) = part.div_mod(&length.into());
            let partials = (0..length).map(|at| place(&run * length + at).load());
            value = partials.tree_reduce(|a, b| a.binary(op, b)).expect("a run is not empty");
            (parts, part, rest) = (parts / length, run, rest + within);
        }
        value
    }
}
