//! What a template is given: a group's work, cut loose from the graph. Nothing here emits code.
//!
//! A task numbers its tensors and its gathers' nodes from zero, so the layers of a network that do
//! the same work are equal tasks, and share one kernel.

pub(crate) mod atom;
mod describe;
pub(crate) mod packing;
pub(crate) mod point;
pub(crate) mod range;
pub(crate) mod records;
pub(crate) mod sizes;
pub(crate) mod tile_unit;

use claret_graph::fuse::{Rows, Store, volume};
use claret_graph::{Attention, Axes, Expr, Kind, Origin, Schedule, Tensor};
use claret_kernel::index::flatten_in;
use claret_kernel::ir::Blocks;
use claret_kernel::{BinaryOp, DType, Index, Var};
use itertools::Itertools;

use self::atom::Atom;
use self::packing::Packing;
use self::range::Range;
use self::records::Records;

/// A tensor as it is stored.
#[derive(Clone, Debug, Hash)]
pub(crate) struct Operand {
    pub dtype: DType,
    pub shape: Vec<Index>,
    /// Its axes, outermost first.
    pub order: Vec<usize>,
    pub written: bool,
}

impl Operand {
    /// A row-major tensor that is only read.
    pub fn dense(dtype: DType, shape: Vec<Index>) -> Self {
        Self { dtype, order: (0..shape.len()).collect(), shape, written: false }
    }

    pub fn address(&self, coords: &[Index]) -> Index {
        flatten_in(&self.order, coords, &self.shape)
    }

    pub fn count(&self) -> Index {
        self.shape.iter().product()
    }

    pub fn bytes(&self, dims: &[i64]) -> u128 {
        crate::module::bytes_at(self.dtype, &self.shape, dims)
    }
}

/// The right operand of a contraction.
#[derive(Clone, Debug, Hash)]
pub(crate) enum Right {
    Computed(Expr),
    /// Constants, repacked at load.
    Packed(Tensor, Packing),
    /// Quantised constants, repacked at load.
    Quantized(Tensor, Records),
    /// The same, in the strips that a CPU's microkernel reads.
    Strips(Tensor, Blocks),
}

/// Which of several packed matrices each position along `g` takes, as in a mixture of experts.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Route {
    /// The matrix's number, which is checked as a gather's index is.
    pub pick: Expr,
    /// How many there are to pick from.
    pub count: u32,
    /// The node to blame for a bad number.
    pub origin: Origin,
}

/// How accurate a product's sums must be.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Accuracy {
    /// Within 1e-5, relative to the sum of the terms' magnitudes.
    Single,
    /// Only to 11 bits, as the operands or the results are rounded to that anyway.
    Half,
}

impl Accuracy {
    /// The most roundings in turn that keep an `F32` sum within 1e-5 of its terms' magnitudes,
    /// whatever those are.
    pub const SINGLE_ROUNDINGS: u64 = 160;

    /// How many times more roundings than that a sum can take.
    pub fn allowance(self) -> u64 {
        match self {
            Self::Single => 1,
            Self::Half => 32,
        }
    }

    pub fn most_roundings(self) -> u64 {
        Self::SINGLE_ROUNDINGS * self.allowance()
    }
}

/// One or more products of the same left operand, such as the three projections before attention.
#[derive(Clone, Debug, Hash)]
pub(crate) struct Contraction {
    pub atom: Atom,
    pub accuracy: Accuracy,
    /// Whether short runs of terms may be added as halves, for want of a matrix unit.
    pub may_sum_halves: bool,
    pub axes: Axes,
    /// Reductions along each row of the left operand, whose results `a` uses, as a norm does.
    pub statistics: Vec<(BinaryOp, Expr)>,
    pub a: Expr,
    pub b: Right,
    /// With none, each position along `g` has a matrix of its own.
    pub route: Option<Route>,
    /// The stores of each product.
    pub siblings: Vec<Vec<Store>>,
    /// How many matrices of `b` each sibling has. Its stores get a result for each, as a gate needs.
    pub results: u32,
    /// Under split-K, an axis along which the terms are dealt out. The stores get partial sums.
    pub piece: Option<Var>,
}

impl Contraction {
    /// Which of the packed matrices gives one `result` of a `sibling`. `batch` is from
    /// [`Emitter::own_matrix`](crate::emit::Emitter::own_matrix).
    pub fn matrix(&self, sibling: &Index, result: &Index, batch: &Index) -> Index {
        let count = self.route.as_ref().map_or(volume(&self.axes.g), |route| route.count.into());
        (sibling * self.results + result) * count + batch
    }

    /// The layout of the weights, if they are quantised for a matrix unit.
    pub fn unit_records(&self) -> Option<Records> {
        match self.b {
            Right::Quantized(_, records) if records.unit.is_some() => Some(records),
            _ => None,
        }
    }

    /// The number of products at each position along `g`.
    pub fn products(&self) -> u32 {
        self.siblings.len() as u32 * self.results
    }
}

/// The keys outside which a query's scores are minus infinity. Each bound is an `I64` that rises or
/// falls along the queries.
#[derive(Clone, Debug, Default, Hash)]
pub(crate) struct KeyRange {
    /// No key below any of these counts.
    pub starts: Vec<Expr>,
    /// No key from any of these on counts.
    pub ends: Vec<Expr>,
    /// The score of a key that is in the range, which needs none of those tests. There is one if there
    /// is any bound.
    pub score_inside: Option<Expr>,
}

/// Attention, and what is stored of it.
#[derive(Clone, Debug, Hash)]
pub(crate) struct AttentionWork {
    pub atom: Atom,
    pub attention: Attention,
    pub key_range: KeyRange,
    pub stores: Vec<Store>,
    /// An axis along which the keys are dealt out, if they are. The stores then get three results:
    /// the weighted values, the largest score, and the total weight.
    pub piece: Option<Var>,
}

impl AttentionWork {
    /// Whether a query's last key depends on the query.
    pub fn is_causal(&self) -> bool {
        self.key_range.ends.iter().any(|end| self.attention.axes.m.iter().any(|it| end.uses(it)))
    }
}

#[derive(Clone, Debug, Hash)]
pub(crate) enum Work {
    Rows(Rows, Vec<Store>),
    Contract(Contraction),
    Attention(Box<AttentionWork>),
    /// A kernel that is already written. Its buffers are the operands.
    Custom(claret_kernel::routine::Launch),
}

#[derive(Clone, Debug, Hash)]
pub(crate) struct Task {
    pub work: Work,
    /// Stores of single elements, which one work-item makes beside the work.
    pub scalars: Vec<Store>,
    pub ranges: Vec<Range>,
    /// `Tensor(i)` in the work is entry `i`.
    pub operands: Vec<Operand>,
    pub schedule: Schedule,
}

impl Task {
    pub fn operand(&self, tensor: Tensor) -> &Operand {
        &self.operands[tensor.index()]
    }

    pub fn stores(&self) -> Vec<&Store> {
        match &self.work {
            Work::Rows(_, stores) => stores.iter().collect(),
            Work::Contract(contraction) => contraction.siblings.iter().flatten().collect(),
            Work::Attention(work) => work.stores.iter().collect(),
            Work::Custom(_) => vec![],
        }
    }

    /// Every distinct part of the task's expressions.
    pub fn parts(&self) -> Vec<&Expr> {
        let anchored = match &self.work {
            Work::Rows(rows, _) => rows.reductions.iter().map(|(_, body)| body).collect(),
            Work::Contract(Contraction { a, b: Right::Computed(b), .. }) => vec![a, b],
            Work::Contract(Contraction { statistics, a, .. }) => {
                statistics.iter().map(|(_, body)| body).chain([a]).collect()
            }
            Work::Attention(work) => work.attention.exprs().into(),
            Work::Custom(_) => vec![],
        };
        let stored = self.stores().into_iter().chain(&self.scalars).map(|store| &store.value);
        let pick = self.route().map(|route| &route.pick);
        Expr::parts_of(anchored.into_iter().chain(stored).chain(pick))
    }

    pub fn route(&self) -> Option<&Route> {
        let Work::Contract(contraction) = &self.work else { return None };
        contraction.route.as_ref()
    }

    /// Whether it indexes by data, and so can fail.
    pub fn gathers(&self) -> bool {
        self.route().is_some()
            || self.parts().iter().any(|part| matches!(part.kind(), Kind::Gather(..)))
    }

    /// Sizes that bound every integer that the kernel computes, apart from data: the tensors, the
    /// loops, and each index that is more than a coordinate.
    pub fn magnitudes(&self) -> Vec<Index> {
        let loops = match &self.work {
            Work::Rows(rows, _) => vec![volume(&rows.axes), volume(&rows.over)],
            Work::Contract(contraction) => vec![volume(&contraction.axes.k)],
            Work::Attention(work) => vec![volume(&work.attention.axes.k)],
            Work::Custom(launch) => launch.params.clone(),
        };
        let indices = self.parts().into_iter().flat_map(Expr::indices);
        let computed = indices.filter(|index| index.as_var().is_none()).cloned();
        self.operands.iter().map(Operand::count).chain(loops).chain(computed).unique().collect()
    }
}
