//! Jobs, each of which is one launch or one opaque primitive, at the sizes that it takes part in.

use std::sync::Arc;

use claret_graph::fuse::{Group, Store};
use claret_graph::{Expr, Graph, Tensor};
use claret_kernel::{BinaryOp, DType, Index, Narrow, Var};

use super::halves::round_results;
use super::siblings::Storage;
use crate::module::TensorType;
use crate::task::range::Range;
use crate::task::sizes::Sizes;
use crate::task::{KeyRange, Route};

/// A condition on the sizes at which a job takes part in a run.
#[derive(Clone)]
pub(super) struct When {
    /// Each of these is zero or more, or some is not, as is `expected`.
    pub conditions: Arc<[Index]>,
    pub expected: bool,
}

impl When {
    pub fn holds(&self, sizes: &Sizes<'_>) -> bool {
        sizes.all_hold(&self.conditions) == self.expected
    }

    /// Whether it is certain not to hold.
    pub fn is_impossible(&self) -> bool {
        match self.expected {
            true => self.conditions.iter().any(|condition| condition.is_below(0)),
            false => self.conditions.iter().all(Index::is_non_negative),
        }
    }
}

/// One group, or several that are sibling products.
#[derive(Clone)]
pub(super) struct Job {
    pub groups: Vec<Group>,
    /// How the weights of its products are kept, if they are packed.
    pub storage: Option<Storage>,
    /// The 8-bit float whose codes the operands of its products are, if they are.
    pub encoding: Option<Narrow>,
    /// Which of the packed matrices its products take, if data picks them.
    pub route: Option<Route>,
    /// How many products in turn share one epilogue, which is the last one's.
    pub results: u32,
    /// The reductions along a row whose results its products' left operand uses.
    pub statistics: Vec<(BinaryOp, Expr)>,
    /// Whether the model rounds its results to 16 bits.
    pub is_rounded: bool,
    /// The axis along which its sum is dealt out among work-groups, if it is.
    pub piece: Option<Var>,
    pub key_range: KeyRange,
    /// Stores of single elements, which it makes beside its own work.
    pub scalars: Vec<Store>,
    /// The ranges that it takes of the tensors that it stores.
    pub ranges: Vec<Range>,
    pub when: Vec<When>,
}

impl Job {
    pub fn new(groups: Vec<Group>) -> Self {
        let is_rounded = groups.iter().all(|group| round_results(&group.stores));
        Self {
            groups,
            storage: None,
            encoding: None,
            route: None,
            results: 1,
            statistics: Vec::new(),
            is_rounded,
            piece: None,
            key_range: KeyRange::default(),
            scalars: Vec::new(),
            ranges: Vec::new(),
            when: Vec::new(),
        }
    }

    /// Whether one of its groups has a store to `tensor`.
    pub fn stores(&self, tensor: Tensor) -> bool {
        self.groups.iter().flat_map(|group| &group.stores).any(|store| store.tensor == tensor)
    }

    /// No fewer than the tensors that it reads and writes.
    pub fn tensors(&self) -> usize {
        let own = self.groups.iter().map(|group| group.sources().len() + group.stores.len());
        let beside = self.scalars.iter().map(|store| store.value.reads().len() + 1);
        own.chain(beside).sum::<usize>() + self.ranges.len()
    }
}

/// Row-major tensors that jobs need beside the graph's, and are numbered after those.
pub(super) struct Scratch {
    first: u32,
    types: Vec<TensorType>,
}

impl Scratch {
    pub fn new(graph: &Graph) -> Self {
        Self { first: graph.tensors().len() as u32, types: Vec::new() }
    }

    pub fn add(&mut self, dtype: DType, shape: Vec<Index>) -> Tensor {
        self.types.push(TensorType { dtype, shape });
        Tensor(self.first + self.types.len() as u32 - 1)
    }

    pub fn get(&self, tensor: Tensor) -> Option<&TensorType> {
        self.types.get(tensor.0.checked_sub(self.first)? as usize)
    }
}
