//! Chooses the order of each tensor's axes in memory, and of each group's loops.
//!
//! A product writes its columns innermost, which makes convolutions channels-last. Everything else
//! follows its largest input, so that order spreads through the network with no transposes. Inputs
//! and outputs stay row-major.

use std::cmp::Reverse;

use claret_kernel::index::{Role, flatten_in};
use claret_kernel::{Index, Var};
use itertools::Itertools;
use rustc_hash::FxHashMap;

use super::group::{Anchor, Group, Rows};
use super::typical::typical;
use crate::{Expr, Graph, Kind, Op, Tensor};

/// The order in memory of each tensor's axes.
#[derive(Debug)]
pub struct Layouts(FxHashMap<Tensor, Vec<usize>>);

impl Layouts {
    /// Layouts in which only the operands of opaque primitives are settled: as row-major.
    pub(super) fn new(graph: &Graph, groups: &[Group]) -> Self {
        let opaque = groups.iter().filter(|group| matches!(group.anchor, Anchor::Opaque { .. }));
        let row_major = |tensor: Tensor| (tensor, (0..graph[tensor].shape.len()).collect());
        Self(opaque.flat_map(Group::sources).map(row_major).collect())
    }

    /// The axes of `tensor`, outermost first.
    pub fn order(&self, graph: &Graph, tensor: Tensor) -> Vec<usize> {
        self.0.get(&tensor).cloned().unwrap_or_else(|| (0..graph[tensor].shape.len()).collect())
    }

    /// The position in memory of an element of `tensor`.
    pub fn address(&self, graph: &Graph, tensor: Tensor, coords: &[Index]) -> Index {
        flatten_in(&self.order(graph, tensor), coords, &graph[tensor].shape)
    }

    /// Lays `tensor` out so that its axes are in the order of `loops`.
    pub(super) fn follow(&mut self, graph: &Graph, tensor: Tensor, loops: &[Var]) {
        if !graph.outputs().contains(&tensor) {
            let depth = |axis: &usize| loops.iter().position(|var| var.id() == *axis);
            let order = (0..graph[tensor].shape.len()).sorted_by_key(depth);
            self.0.entry(tensor).or_insert_with(|| order.collect());
        }
    }

    /// Orders the loops of a group that has one store, and lays that store's tensor out.
    pub(super) fn arrange(&mut self, graph: &Graph, group: &mut Group) {
        let tensor = group.stores[0].tensor;
        let exprs = group.exprs().cloned().collect_vec();
        let loops = match &mut group.anchor {
            Anchor::Rows(rows) => self.arrange_rows(graph, rows, &exprs, tensor),
            Anchor::Contract { axes, a, b } => {
                axes.k = self.memory_order(graph, std::slice::from_ref(a), &axes.k);
                if !b.is_view() {
                    self.lead_constants(graph, [&*b], &[&axes.g[..], &axes.k, &axes.n].concat());
                }
                let first_row = axes.m.first().map_or(usize::MAX, Var::id);
                let (batch, groups) =
                    axes.g.split_at(axes.g.partition_point(|g| g.id() < first_row));
                [batch, &axes.m, groups, &axes.n].concat()
            }
            Anchor::Opaque { .. } => unreachable!("it has no store"),
            // Heads go inside queries, where the projection that follows wants them.
            Anchor::Attention(attention) => {
                let axes = &attention.axes;
                let (batch, heads) = axes.g.split_at(axes.g.partition_point(|g| g.id() == 0));
                [batch, &axes.m, heads, &axes.n].concat()
            }
        };
        // One number for each contiguous row is stored alone in any order, and is likeliest to be
        // read in its own.
        let is_statistic = matches!(&group.anchor, Anchor::Rows(rows)
            if rows.contiguous && !group.stores[0].varies_along(&rows.over));
        if !is_statistic {
            self.follow(graph, tensor, &loops);
        }
    }

    fn arrange_rows(
        &mut self,
        graph: &Graph,
        rows: &mut Rows,
        exprs: &[Expr],
        result: Tensor,
    ) -> Vec<Var> {
        let mut loops = [&rows.axes[..], &rows.over].concat();
        loops.sort();
        if !rows.reductions.is_empty() || !graph.outputs().contains(&result) {
            loops = self.memory_order(graph, exprs, &loops);
        }
        (rows.over, rows.axes) = loops.iter().cloned().partition(|var| rows.over.contains(var));
        let Some(innermost) = loops.last() else { return loops };
        rows.contiguous = rows.over.contains(innermost);
        self.lead_constants(graph, exprs, std::slice::from_ref(innermost));
        loops
    }

    /// Constants can be stored in any order, so those in `exprs` get that of the `inner` loops.
    fn lead_constants<'a>(
        &mut self,
        graph: &Graph,
        exprs: impl IntoIterator<Item = &'a Expr>,
        inner: &[Var],
    ) {
        for part in Expr::parts_of(exprs) {
            if let Kind::Load(source, coords) = part.kind()
                && matches!(graph[*source].op, Op::Constant(_))
            {
                let depth = |&axis: &usize| inner.iter().rposition(|var| coords[axis].uses(var));
                let order = (0..coords.len()).sorted_by_key(depth);
                self.0.entry(*source).or_insert_with(|| order.collect());
            }
        }
    }

    /// `loops`, sorted by how far a step along each moves in the largest tensor that is read.
    /// Those that do not move in it keep their places.
    fn memory_order(&self, graph: &Graph, exprs: &[Expr], loops: &[Var]) -> Vec<Var> {
        let loads = Expr::parts_of(exprs).into_iter().filter_map(|part| match part.kind() {
            Kind::Load(source, coords) => Some((*source, self.address(graph, *source, coords))),
            _ => None,
        });
        let dominant = loads.min_by_key(|(source, address)| {
            let is_constant = matches!(graph[*source].op, Op::Constant(_));
            let moving = loops.iter().filter(|var| address.uses(var)).count();
            Reverse((!is_constant, moving, typical(&graph[*source].count())))
        });
        let Some((_, address)) = dominant else { return loops.to_vec() };
        // The mean step along `var`, with each other loop at `elsewhere` of its extent.
        let stride_at = |var: &Var, elsewhere: fn(i64) -> i64| {
            let last = (typical(var.extent()) - 1).max(1);
            let at = |step: i64| {
                address.eval(&|other| match other.role() {
                    Role::Dim => typical(&other.into()),
                    _ if other == var => step,
                    _ => elsewhere(typical(other.extent())),
                }) as f64
            };
            (at(last) - at(0)).abs() / last as f64
        };
        // A coordinate that is clamped to an edge may not move at the origin.
        let stride = |var: &Var| match stride_at(var, |_| 0) {
            0.0 => stride_at(var, |extent| extent / 2),
            stride => stride,
        };
        let moving = loops.iter().filter(|var| address.uses(var));
        let mut sorted = moving.sorted_by(|a, b| stride(b).total_cmp(&stride(a)));
        let place = |var| if address.uses(var) { sorted.next().unwrap_or(var) } else { var };
        loops.iter().map(place).cloned().collect()
    }
}
