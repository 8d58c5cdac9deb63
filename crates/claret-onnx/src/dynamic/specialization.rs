//! Specialisation: what is compiled into a stage about its arguments, and what import can ask for.
//!
//! The inputs are those of the stage's graph: see [`declare`](super::declare).

use std::collections::BTreeMap;

use claret_graph::{Array, Expr};
use claret_kernel::{DType, Index, Var};

/// What is fixed about a stage's inputs, by their position, beyond what the model declares.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Specialization {
    /// An input's rank and extents. `None` leaves an axis as it is declared.
    pub shapes: BTreeMap<usize, Vec<Option<usize>>>,
    /// An input's value, which makes it a constant. It keeps its place among the graph's inputs.
    pub values: BTreeMap<usize, Array>,
    /// The elements of an input that holds sizes.
    pub sizes: BTreeMap<usize, Vec<Size>>,
    /// What each argument is, where that is not known beforehand.
    pub forms: BTreeMap<usize, Form>,
    /// The values of inherited dimensions.
    pub dims: BTreeMap<usize, i64>,
    /// Whether each condition on the dimensions is zero or more: see [`Need::Cases`].
    pub cases: BTreeMap<Index, bool>,
    /// The answer to each [`Need::Decision`] in turn.
    pub decisions: Vec<bool>,
}

impl Specialization {
    /// Drops the answers that held only as it was `before`. Fixing anything renumbers the dimensions
    /// that cases and decisions speak of, and a case can change which decisions are met.
    pub fn forget_stale_answers(&mut self, before: &Self) {
        let fixes_the_same = self.shapes == before.shapes
            && self.values == before.values
            && self.sizes == before.sizes
            && self.forms == before.forms
            && self.dims == before.dims;
        if !fixes_the_same {
            self.cases.clear();
        }
        if !fixes_the_same || self.cases != before.cases {
            self.decisions.clear();
        }
    }
}

/// An element of an input that holds sizes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Size {
    /// This value.
    Fixed(i64),
    /// A new symbolic dimension.
    Positive,
    /// One, negated.
    Negative,
}

impl From<i64> for Size {
    /// The most general form of `value`. 0 and -1 have meanings of their own in shapes.
    fn from(value: i64) -> Self {
        match value {
            1..Var::MAX_DIM => Self::Positive,
            ..-1 if value > -Var::MAX_DIM => Self::Negative,
            _ => Self::Fixed(value),
        }
    }
}

/// The kind of an argument. The shapes of its tensors go in [`Specialization::shapes`].
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Form {
    /// An empty optional.
    Absent,
    /// A tensor of this type.
    Tensor(DType),
    /// A sequence of any length, whose items are not inputs of the graph.
    Closed,
    /// A sequence with items of these types.
    Sequence(Vec<DType>),
}

/// Where a run finds the value of a symbolic dimension.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Symbol {
    /// The extent of each `(input, axis)`.
    Axes(Vec<(usize, usize)>),
    /// The magnitude of an element: the input, and the position in it.
    Element(usize, usize),
    /// The inherited dimension of this number.
    Inherited(usize),
}

/// What must be added to the [`Specialization`] for import to go on.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Need {
    /// The whole shape of an input.
    Shape(usize),
    /// The value of an input.
    Value(usize),
    /// The elements of an input, as sizes.
    Sizes(usize),
    /// The value of a dimension.
    Symbol(Symbol),
    /// The items of an argument that is [`Form::Closed`].
    Items(usize),
    /// Whether each of some conditions on these dimensions is zero or more. One graph serves all the
    /// sizes for which the answers are the same.
    Cases(Vec<Symbol>, Vec<Index>),
    /// Whether a formula of these dimensions is true.
    Decision(Vec<Symbol>, Expr),
}
