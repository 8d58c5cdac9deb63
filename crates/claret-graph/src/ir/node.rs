//! The nodes of a graph, and the primitives that define them.

use std::sync::Arc;

use claret_kernel::{BinaryOp, DType, Index, Var};

use super::axes::{Axes, axis_coords, volume};
use super::opaque::Opaque;
use crate::{Array, Expr};

/// A node of a [`Graph`](crate::Graph), and the tensor that it gives.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Tensor(pub u32);

impl Tensor {
    /// The node's position in the graph.
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// The part of the user's model that a node came from: see [`Graph::describe`](crate::Graph::describe).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Origin(pub u32);

/// A primitive. In its expressions, [`Var::axis`] `i` is coordinate `i` of the result, and the
/// numbers after those are the axes that it sums over.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum Op {
    /// An entry of [`Graph::inputs`](crate::Graph::inputs).
    Input(usize),
    Constant(Array),
    Map(Expr),
    /// `body` combined over the axes `over`, by `Add`, `Mul`, `Min` or `Max`.
    Reduce {
        op: BinaryOp,
        over: Vec<Var>,
        body: Expr,
    },
    /// The sum of `a * b` over `axes.k`: in `F32`, or in `I32` if `a` is `U8` and `b` is `I8`.
    Contract {
        axes: Axes,
        a: Expr,
        b: Expr,
    },
    Attention(Box<Attention>),
    /// An output of which only `length` positions from `start` along `axis` are written, as a map of
    /// that shape would be. The rest keeps what the runtime has put there.
    Update {
        axis: usize,
        start: Index,
        length: Index,
        body: Expr,
    },
    /// One of the results of a scan, a sort, a scatter or the like.
    Opaque {
        opaque: Arc<Opaque>,
        result: usize,
    },
}

impl Op {
    /// The expressions that define the result.
    pub fn exprs(&self) -> Vec<&Expr> {
        match self {
            Self::Input(_) | Self::Constant(_) => vec![],
            Self::Map(body) | Self::Reduce { body, .. } | Self::Update { body, .. } => vec![body],
            Self::Contract { a, b, .. } => vec![a, b],
            Self::Attention(attention) => attention.exprs().into(),
            Self::Opaque { opaque, .. } => opaque.inputs.iter().collect(),
        }
    }

    /// The loads and gathers in those expressions.
    pub fn reads(&self) -> impl Iterator<Item = &Expr> {
        Expr::parts_of(self.exprs()).into_iter().filter(|part| part.source().is_some())
    }
}

/// `softmax(score(query · key)) · value` in `F32`, with queries along `axes.m`, the values'
/// features along `axes.n`, and keys along the one axis of `axes.k`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub struct Attention {
    pub axes: Axes,
    /// The features that queries and keys share.
    pub depth: Var,
    pub query: Expr,
    pub key: Expr,
    pub value: Expr,
    /// Scales and masks a dot product, which is [`Kind::Result`](crate::Kind::Result) 0.
    pub score: Expr,
    /// The score of an attention sink: one more key, whose value is zero. Minus infinity if there is none.
    pub sink: Expr,
    pub zero_rows: ZeroRows,
}

impl Attention {
    /// The query, the key, the value, the score and the sink.
    pub fn exprs(&self) -> [&Expr; 5] {
        [&self.query, &self.key, &self.value, &self.score, &self.sink]
    }

    /// The same, with each of those passed through `edit`.
    pub fn map(&self, edit: impl FnMut(&Expr) -> Expr) -> Self {
        let [query, key, value, score, sink] = self.exprs().map(edit);
        Self { query, key, value, score, sink, ..self.clone() }
    }

    /// Whether a sink takes a share of the weights.
    pub fn has_sink(&self) -> bool {
        self.sink != self.sink.literal(f64::NEG_INFINITY)
    }

    /// The features of a head, if they are constant.
    pub fn head_size(&self) -> Option<HeadSize> {
        let size = |features: &Index| u32::try_from(features.as_constant()?).ok();
        Some(HeadSize { key: size(self.depth.extent())?, value: size(&volume(&self.axes.n))? })
    }
}

/// The features in a head of attention.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct HeadSize {
    /// Those of a query or a key.
    pub key: u32,
    /// Those of a value.
    pub value: u32,
}

/// The rows of an [`Attention`] that give zeros where their softmax is NaN.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ZeroRows {
    /// None of them.
    None,
    /// Those in which every score is minus infinity.
    Masked,
    /// All of them, including those with a score of NaN.
    All,
}

/// A tensor's type and definition.
#[derive(Clone, Debug)]
#[allow(missing_docs)]
pub struct Node {
    pub dtype: DType,
    /// Uniform indices. Each is a constant, or is at least 1 wherever the assumptions hold.
    pub shape: Vec<Index>,
    pub op: Op,
    pub origin: Origin,
}

impl Node {
    /// The number of elements.
    pub fn count(&self) -> Index {
        self.shape.iter().product()
    }

    /// The shape, if it is constant.
    pub fn static_shape(&self) -> Option<Vec<usize>> {
        self.shape.iter().map(|extent| extent.as_constant()?.try_into().ok()).collect()
    }

    /// The coordinates that its expressions range over.
    fn own_coords(&self) -> Vec<Index> {
        let mut shape = self.shape.clone();
        if let Op::Update { axis, length, .. } = &self.op {
            shape[*axis] = length.clone();
        }
        axis_coords(&shape)
    }

    /// The variables of those whose extent is not 1.
    pub fn axes(&self) -> Vec<Var> {
        self.own_coords().iter().filter_map(Index::as_var).cloned().collect()
    }

    /// The element that its expressions give, in terms of those variables.
    pub(crate) fn written_coords(&self) -> Vec<Index> {
        let mut coords = self.own_coords();
        if let Op::Update { axis, start, .. } = &self.op {
            coords[*axis] = start + &coords[*axis];
        }
        coords
    }
}
