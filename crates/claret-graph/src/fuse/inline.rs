//! Producer fusion: decides which tensors are stored, and writes the others into the expressions that
//! read them.
//!
//! The graph is walked backwards, so by the time a tensor is reached it is known which groups read
//! it, and at which coordinates.

use std::collections::BTreeSet;

use claret_kernel::index::{flatten, unflatten};
use claret_kernel::{DType, DeviceClass, Index, Var};
use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};

use super::draft::{Draft, Reduction};
use super::group::Group;
use super::lineage::{Lineage, lineages};
use super::typical::typical;
use crate::ir::axes::{extents, radix_order, volume};
use crate::{Expr, Graph, Kind, Op, Tensor};

/// The most nodes in a group, which bounds the size of kernels and the time to build them.
const MAX_MEMBERS: usize = 64;
/// The most arithmetic that is repeated to save storing a tensor.
const MAX_REPEATED_COST: usize = 4;

/// One group for each stored tensor, in the graph's order.
pub(super) fn gather_producers(
    graph: &mut Graph,
    max_tensors: usize,
    class: DeviceClass,
) -> Vec<Group> {
    let outputs: FxHashSet<Tensor> = graph.outputs().iter().copied().collect();
    let mut inliner = Inliner {
        lineages: lineages(graph),
        graph,
        max_tensors,
        class,
        drafts: Vec::new(),
        uses: FxHashMap::default(),
        inlined: BTreeSet::new(),
    };
    for tensor in inliner.graph.tensors().rev() {
        if let Some(uses) = inliner.uses.remove(&tensor) {
            inliner.place(tensor, uses);
        } else if outputs.contains(&tensor) && !inliner.graph[tensor].count().is(0) {
            inliner.start_group(tensor);
        }
    }
    inliner.finish()
}

/// How a group reads a tensor.
enum Use {
    Element(Load),
    /// It must be in memory: it is gathered from, multiplied in tiles, or an opaque operand.
    Memory,
}

/// A group's read of one element at a time.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Load {
    group: usize,
    coords: Vec<Index>,
}

/// How the loads in an expression are carried out.
#[derive(Clone, Copy, PartialEq)]
enum Access {
    ByElement,
    InBulk,
}

struct Inliner<'a> {
    graph: &'a mut Graph,
    max_tensors: usize,
    class: DeviceClass,
    lineages: Vec<Lineage>,
    drafts: Vec<Draft>,
    uses: FxHashMap<Tensor, Vec<Use>>,
    inlined: BTreeSet<Tensor>,
}

impl Inliner<'_> {
    /// Puts `tensor` into the groups that read it, or else into a group of its own.
    fn place(&mut self, tensor: Tensor, uses: Vec<Use>) {
        let loads = self.inlinable_loads(tensor, uses);
        match (self.graph[tensor].op.clone(), loads.as_deref()) {
            (Op::Input(_) | Op::Constant(_), _) => {}
            (Op::Opaque { opaque, result }, _) => {
                // One group makes all of its results.
                for output in opaque.outputs(tensor, result) {
                    self.uses.remove(&output);
                }
                self.start_group(tensor);
            }
            (Op::Map(body), Some(loads)) if self.should_inline(tensor, loads) => {
                self.inlined.insert(tensor);
                for Load { group, coords } in loads {
                    self.take_in(*group, tensor, &body.at(coords));
                }
            }
            (Op::Reduce { over, body, .. }, Some([load]))
                if let Some(row) = self.row_axes(tensor, load, &over) =>
            {
                let position = flatten(&row.iter().map(Index::from).collect_vec(), &extents(&row));
                let at = [load.coords.clone(), unflatten(&position, &extents(&over))].concat();
                self.take_in(load.group, tensor, &body.at(&at));
                let draft = &mut self.drafts[load.group];
                draft.over = Some(row);
                draft.reductions.push(Reduction { tensor, at });
            }
            _ => match self.graph.fold_stored(tensor) {
                Some(array) => self.graph.nodes[tensor.index()].op = Op::Constant(array),
                None => self.start_group(tensor),
            },
        }
    }

    /// The distinct loads of `tensor`, if all its `uses` are loads by groups that have room for it.
    fn inlinable_loads(&self, tensor: Tensor, uses: Vec<Use>) -> Option<Vec<Load>> {
        let as_load = |read| match read {
            Use::Element(load) => Some(load),
            Use::Memory => None,
        };
        let loads: Vec<_> = uses.into_iter().map(as_load).collect::<Option<_>>()?;
        let loads = loads.into_iter().unique().collect_vec();
        loads.iter().all(|load| self.has_room(load.group, tensor)).then_some(loads)
    }

    fn has_room(&self, group: usize, tensor: Tensor) -> bool {
        let draft = &self.drafts[group];
        let sources = self.graph[tensor].op.reads().filter_map(Expr::source).unique();
        let added = sources.filter(|source| !draft.sources.contains(source)).count();
        draft.origins.len() < MAX_MEMBERS
            && draft.sources.len() + added <= self.max_tensors
            && draft.growth.admits(tensor, &self.graph[tensor].op)
    }

    fn should_inline(&self, tensor: Tensor, loads: &[Load]) -> bool {
        let lineage = self.lineages[tensor.index()];
        let node = &self.graph[tensor];
        let count = typical(&node.count());
        let anchor = lineage.anchor.map(|anchor| &self.graph[anchor]);
        // A normalised tensor must be made in the group of its statistics, so it can only move
        // into a reader that takes each element once.
        if let Some(anchor) = anchor
            && matches!(anchor.op, Op::Reduce { .. })
            && typical(&anchor.count()) < count
        {
            let [Load { group, coords }] = loads else { return false };
            let space = &self.drafts[*group].space;
            return volume(space) == node.count()
                && radix_order(&flatten(coords, &node.shape), space).is_some();
        }
        if let [load] = loads {
            let draft = &self.drafts[load.group];
            // A step from a row's statistic, such as a square root, must come into the row's
            // group for the reduction before it to come too.
            if let Some(Op::Reduce { over, .. }) = anchor.map(|anchor| &anchor.op)
                && lineage.is_epilogue
                && self.row_axes(tensor, load, over).is_some()
            {
                return true;
            }
            if typical(&volume(&draft.space)) <= count {
                return !lineage.is_epilogue || self.is_better_in_reader(tensor, draft);
            }
        }
        !lineage.is_epilogue
            && lineage.cost <= MAX_REPEATED_COST
            && self.is_worth_repeating(tensor, loads)
            && !(self.class == DeviceClass::Cpu && self.converts_wide_integers(tensor))
    }

    /// Whether `tensor` is made of as many 64-bit integers, as a mask is. A CPU reads those lane by lane.
    fn converts_wide_integers(&self, tensor: Tensor) -> bool {
        let node = &self.graph[tensor];
        let is_wide_twin = |source: Tensor| {
            self.graph[source].dtype == DType::I64 && self.graph[source].count() == node.count()
        };
        !node.dtype.is_int() && node.op.reads().filter_map(Expr::source).any(is_wide_twin)
    }

    /// Whether `tensor`, which its anchor could store, is better worked out by its one `reader`.
    fn is_better_in_reader(&self, tensor: Tensor, reader: &Draft) -> bool {
        let node = &self.graph[tensor];
        // A cheap step, such as a square, is free where its operands are read anyway.
        let mut sources = node.op.reads().filter_map(Expr::source);
        let is_free = self.lineages[tensor.index()].cost <= MAX_REPEATED_COST
            && sources.all(|source| reader.sources.contains(&source));
        // A rounding stays with its anchor, so that what is stored is narrow.
        let is_wider = |read: &Expr| read.dtype().size() > node.dtype.size();
        let narrows = node.dtype != DType::Bool && node.op.reads().any(is_wider);
        is_free || (reader.over.is_none() && !narrows)
    }

    /// Whether working `tensor` out again at each of its `loads` reads no more than storing it would.
    fn is_worth_repeating(&self, tensor: Tensor, loads: &[Load]) -> bool {
        let node = &self.graph[tensor];
        let count = typical(&node.count());
        let sources = node.op.reads().filter_map(Expr::source);
        let large_sources = sources.filter(|&source| typical(&self.graph[source].count()) >= count);
        let is_concatenation = node.op.exprs().iter().any(|body| body.cost() == 0);
        let is_sliding_window = |Load { group, coords }: &Load| {
            let Draft { root, space, .. } = &self.drafts[*group];
            let is_broadcast = space.iter().any(|var| !coords.iter().any(|at| at.uses(var)));
            matches!(self.graph[*root].op, Op::Reduce { .. })
                && !is_broadcast
                && typical(&volume(space)) > count
        };
        !is_concatenation && !loads.iter().any(is_sliding_window) && large_sources.count() <= 1
    }

    /// If a `load` takes one element of `tensor` for each of its group's rows, and those are as long
    /// as `over`: the group's axes that run along a row.
    fn row_axes(&self, tensor: Tensor, load: &Load, over: &[Var]) -> Option<Vec<Var>> {
        let draft = &self.drafts[load.group];
        let node = &self.graph[tensor];
        let position = flatten(&load.coords, &node.shape);
        let (outer, row): (Vec<_>, Vec<_>) =
            draft.space.iter().cloned().partition(|var| position.uses(var));
        let is_in_range =
            |(at, extent): (&Index, &Index)| at.is_non_negative() && at.is_below(extent);
        let fits = matches!(self.graph[draft.root].op, Op::Map(_) | Op::Reduce { .. })
            && draft.over.as_ref().is_none_or(|settled| *settled == row)
            && volume(&row) == volume(over)
            && volume(&outer) == node.count()
            && load.coords.iter().zip(&node.shape).all(is_in_range)
            && radix_order(&position, &outer).is_some();
        fits.then_some(row)
    }

    fn start_group(&mut self, root: Tensor) {
        let group = self.drafts.len();
        self.drafts.push(Draft::new(self.graph, root));
        let op = self.graph[root].op.clone();
        for expr in op.exprs() {
            let access = match &op {
                Op::Attention(attention) if std::ptr::eq(expr, &attention.score) => {
                    Access::ByElement
                }
                Op::Attention(_) | Op::Contract { .. } | Op::Opaque { .. } => Access::InBulk,
                _ => Access::ByElement,
            };
            self.note_uses(group, expr, access);
        }
    }

    /// Makes `group` work out `tensor` itself, as `body`.
    fn take_in(&mut self, group: usize, tensor: Tensor, body: &Expr) {
        let node = &self.graph[tensor];
        let draft = &mut self.drafts[group];
        draft.sources.remove(&tensor);
        draft.origins.push(node.origin);
        draft.growth.take_in(tensor, &node.op);
        self.note_uses(group, body, Access::ByElement);
    }

    fn note_uses(&mut self, group: usize, expr: &Expr, access: Access) {
        for part in expr.parts() {
            let Some(source) = part.source() else { continue };
            let read = match part.kind() {
                Kind::Load(_, coords) if access == Access::ByElement => {
                    Use::Element(Load { group, coords: coords.clone() })
                }
                _ => Use::Memory,
            };
            self.drafts[group].sources.insert(source);
            self.uses.entry(source).or_default().push(read);
        }
    }

    fn finish(self) -> Vec<Group> {
        let graph = &*self.graph;
        let mut bodies = FxHashMap::default();
        for &tensor in &self.inlined {
            bodies.insert(tensor, expand(&bodies, graph[tensor].op.exprs()[0]));
        }
        let drafts = self.drafts.into_iter().rev();
        drafts.map(|draft| draft.into_group(graph, |expr| expand(&bodies, expr))).collect()
    }
}

/// `expr`, with each load from one of `bodies` written out.
fn expand(bodies: &FxHashMap<Tensor, Expr>, expr: &Expr) -> Expr {
    expr.edit(|part| match part.kind() {
        Kind::Load(source, coords) if let Some(body) = bodies.get(source) => body.at(coords),
        _ => part,
    })
}
