//! The primitives that are opaque to fusion, as no expression of coordinates defines them: scans,
//! sorts, scatters and the like. Each is only described here; the templates write its kernels.
//!
//! Their operands are dense and row-major, so a description gives sizes and not shapes. Positions
//! are `I32`: a run in which an operand is too long for that is refused.

use claret_kernel::{BinaryOp, DType, Index, Scalar};

use super::custom::Custom;
use crate::{Expr, Tensor};

/// A [`Primitive`] applied to tensors. Its results are consecutive nodes, which share this.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Opaque {
    /// The work.
    pub primitive: Primitive,
    /// The type and shape of each result.
    pub results: Vec<(DType, Vec<Index>)>,
    /// A load from each input, so that passes see them as they see any operand.
    pub(crate) inputs: Vec<Expr>,
}

impl Opaque {
    /// The tensors that it reads, in order.
    pub fn inputs(&self) -> impl Iterator<Item = Tensor> {
        self.inputs.iter().filter_map(Expr::source)
    }

    /// The nodes of all its results, given that `node` is result number `result`.
    pub(crate) fn outputs(&self, node: Tensor, result: usize) -> Vec<Tensor> {
        let first = node.0 - result as u32;
        (first..).take(self.results.len()).map(Tensor).collect()
    }
}

/// What an [`Opaque`] node does.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum Primitive {
    /// The running totals of its one input.
    Scan {
        how: Scan,
        lines: Lines,
    },
    /// The logarithms of the running sums of its one input's exponentials.
    LogSumExpScan {
        lines: Lines,
    },
    /// The positions of the true elements among `length`, in order, and then their number.
    Compact {
        length: Index,
    },
    ValidBoxes(ValidBoxes),
    Sort(Sort),
    Scatter(Scatter),
    Suppress(Suppress),
    Recurrent(Recurrent),
    LinearAttention(LinearAttention),
    RegionPool(RegionPool),
    Trees(Trees),
    /// `count` of `U64` bases to the power of as many `F32` exponents, rounded down, and about as
    /// precise as `f64`. A result means nothing unless its base is 2 or more, its exponent is
    /// positive, and it fits its type.
    IntegerPower {
        count: Index,
    },
    /// For each piece of `count` bytes, their `U32` sum and that of their squares: `[2, pieces]`.
    ByteSums(ByteSums),
    Custom(Custom),
}

/// A tensor as `[outer, length, inner]`, to be worked along its middle axis.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub struct Lines {
    pub outer: Index,
    pub length: Index,
    pub inner: Index,
}

impl Lines {
    /// The lines along `axis` of `shape`.
    pub fn along(shape: &[Index], axis: usize) -> Self {
        Self {
            outer: shape[..axis].iter().product(),
            length: shape[axis].clone(),
            inner: shape[axis + 1..].iter().product(),
        }
    }

    /// The rows of a matrix.
    pub fn rows(count: impl Into<Index>, length: impl Into<Index>) -> Self {
        Self { outer: count.into(), length: length.into(), inner: 1.into() }
    }
}

/// Which running total a scan gives.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Scan {
    /// `Add`, `Mul`, `Min` or `Max`.
    pub op: BinaryOp,
    /// Whether each element is left out of its own total.
    pub exclusive: bool,
    /// Whether totals run from the end of the axis.
    pub reverse: bool,
}

impl Scan {
    /// The inclusive, forward sum.
    pub const SUM: Self = Self { op: BinaryOp::Add, exclusive: false, reverse: false };
}

/// See [`ops::valid_boxes`](crate::ops::valid_boxes), which has its operands and results.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub struct ValidBoxes {
    pub batch: Index,
    pub boxes: Index,
    pub fields: Index,
    /// The field that must not be negative.
    pub id: Option<usize>,
    /// The field that must be above the threshold.
    pub score: usize,
}

#[allow(missing_docs)]
impl ValidBoxes {
    pub const DATA: usize = 0;
    pub const THRESHOLD: usize = 1;

    pub const COUNTS: usize = 0;
    pub const MOVED: usize = 1;
    pub const POSITIONS: usize = 2;
}

/// Which elements come first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum Order {
    Ascending,
    Descending,
}

/// A stable sort of each row of its one input, `[rows, length, fields]`. Items are compared field by
/// field, and NaN is the largest. It gives the first field of the first `keep` items of each row,
/// and then their `I64` positions.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub struct Sort {
    pub rows: Index,
    pub length: Index,
    pub fields: Index,
    pub keep: Index,
    pub order: Order,
}

impl Sort {
    /// A sort of single elements that keeps them all.
    pub fn whole(rows: impl Into<Index>, length: &Index, order: Order) -> Self {
        Self {
            rows: rows.into(),
            length: length.clone(),
            fields: 1.into(),
            keep: length.clone(),
            order,
        }
    }
}

/// A copy of `slots` slices of `width` elements, with `count` updates applied to it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub struct Scatter {
    pub slots: Index,
    pub count: Index,
    pub width: Index,
    /// How an update is combined with what is there. With none, the last update wins.
    pub reduction: Option<BinaryOp>,
}

impl Scatter {
    /// `[slots, width]`.
    pub const DATA: usize = 0;
    /// The `I32` slot of each update. A negative one fails the run.
    pub const TARGETS: usize = 1;
    /// `[count, width]`.
    pub const UPDATES: usize = 2;
}

/// Non-maximum suppression in each of `lists` lists: see
/// [`ops::non_max_suppression`](crate::ops::non_max_suppression).
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Suppress {
    /// The batch times the classes.
    pub lists: Index,
    /// The lists that share each set of boxes.
    pub classes: Index,
    /// The boxes in a list.
    pub boxes: Index,
    /// The most that are kept in a list.
    pub limit: Index,
    /// Whether a second threshold gives the score that a box must be above.
    pub has_floor: bool,
    /// The type of the labels, if there are any.
    pub label: Option<DType>,
    /// The form of the results.
    pub picks: Picks,
}

/// How suppression gives the boxes that it kept, best first, and their number. All are `I32`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Picks {
    /// Their numbers with -1 behind them, `[batch, classes, limit]`, and `[batch, classes]` counts.
    Padded,
    /// The batch, class and number of each, `[batch * classes * limit, 3]`, with anything behind
    /// them, and one count.
    Packed,
}

#[allow(missing_docs)]
impl Suppress {
    pub const BOXES: usize = 0;
    pub const SCORES: usize = 1;
    pub const THRESHOLDS: usize = 2;
    pub const LABELS: usize = 3;

    pub const PICKS: usize = 0;
    pub const COUNTS: usize = 1;
}

/// All the steps of a recurrent layer, whose inputs have been projected.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub struct Recurrent {
    pub steps: Index,
    pub batch: Index,
    pub hidden: u32,
    /// How many projected inputs, states and parameters each hidden unit has.
    pub gates: u32,
    pub states: u32,
    pub parameters: u32,
    pub has_lengths: bool,
    pub directions: Vec<Direction>,
    pub phases: Vec<RecurrentPhase>,
}

impl Recurrent {
    /// Weights are stored in panels of this many columns, each of which is read front to back.
    pub const PANEL: u32 = 64;

    /// `[steps, batch, directions, gates, hidden]`.
    pub const PROJECTED: usize = 0;
    /// `[states, directions, batch, hidden]`.
    pub const FIRST_STATES: usize = 1;
    /// `[directions, parameters, hidden]`.
    pub const PARAMETERS: usize = 2;
    /// `I32` `[batch]`.
    pub const LENGTHS: usize = 3;
    /// The first phase's, which the others' follow: `[directions, panels, hidden, PANEL]`.
    pub const WEIGHTS: usize = 4;

    /// State 0 after each step, `[steps, directions, batch, hidden]`.
    pub const OUTPUTS: usize = 0;
    /// The latest states, in the shape of the first.
    pub const STATES: usize = 1;
}

/// The way in which a recurrent layer goes through its steps.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum Direction {
    Forward,
    Reverse,
}

/// A product with recurrent weights, and the update of the states that follows it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct RecurrentPhase {
    /// The product's columns: a whole number for each hidden unit.
    pub columns: u32,
    /// The state that is multiplied.
    pub operand: usize,
    /// For each direction, each new state. In these, [`Expr::result`] numbers a hidden unit's
    /// projected inputs, products, states and parameters, in that order.
    pub updates: Vec<Vec<Expr>>,
}

/// Attention with no softmax, as a recurrence. Each head has a matrix of `depth` × `width` that
/// decays, learns each key's value, and answers each query. All operands are `F32`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub struct LinearAttention {
    pub batch: Index,
    pub steps: Index,
    pub heads: u32,
    /// The queries that each head answers at a step.
    pub queries: u32,
    pub depth: Index,
    pub width: Index,
    /// If the matrix decays: by how many factors, which is 1 or `depth`.
    pub decays: Option<Index>,
    /// Whether a value is learnt at some rate, and less what the matrix already gives for its key.
    pub has_delta_rule: bool,
    /// Whether the matrices after every step are a result.
    pub keeps_history: bool,
}

impl LinearAttention {
    /// `[batch, steps, heads, queries, depth]`.
    pub const QUERY: usize = 0;
    /// `[batch, steps, heads, depth]`.
    pub const KEY: usize = 1;
    /// `[batch, steps, heads, width]`.
    pub const VALUE: usize = 2;
    /// `[batch, heads, depth, width]`.
    pub const FIRST_STATE: usize = 3;
    /// `[batch, steps, heads, decays]`, if there are any.
    pub const DECAY: usize = 4;

    /// `[batch, steps, heads, queries, width]`.
    pub const ANSWERS: usize = 0;
    /// The latest state, in the shape of the first.
    pub const STATE: usize = 1;
    /// `[batch, steps, heads, depth, width]`.
    pub const HISTORY: usize = 2;

    /// The input that holds the delta rule's rates, `[batch, steps, heads]`.
    pub fn rate(&self) -> usize {
        Self::DECAY + usize::from(self.decays.is_some())
    }
}

/// Pools each region of interest into a grid of bins: `[regions, channels, rows, columns]`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub struct RegionPool {
    pub batch: Index,
    pub channels: Index,
    pub height: Index,
    pub width: Index,
    pub regions: Index,
    /// The rows and the columns of bins.
    pub bins: [u32; 2],
    /// What turns a region's edges into pixels.
    pub scale: Scalar,
    pub pooling: RegionPooling,
}

impl RegionPool {
    /// Floats `[batch, channels, height, width]`.
    pub const IMAGES: usize = 0;
    /// `[x1, y1, x2, y2]` for each region, in the images' type.
    pub const EDGES: usize = 1;
    /// The `I64` number of each region's image. One out of range fails the run.
    pub const IMAGE_NUMBERS: usize = 2;
}

/// How a bin is pooled.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum RegionPooling {
    /// The largest of its pixels, with the region's edges rounded to those.
    MaxOfPixels,
    /// From bilinear samples.
    Align(Align),
}

/// The settings of RoI Align.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Align {
    /// The samples along each side of a bin. With none given, there is about one for each pixel.
    pub samples: Option<u32>,
    /// Whether pixels' centres are at halves, and not at whole numbers.
    pub half_pixel: bool,
    /// `Add` for the samples' mean, or `Max` for the largest of their weighted pixels.
    pub op: BinaryOp,
}

/// Takes each row down each of some decision trees, and combines the weights of the leaves that it
/// reaches, in the trees' order. It gives `[rows, targets]`.
///
/// A node is [`Self::NODE_WORDS`] integers, and is known by the position of its first. The leaves
/// come first, and each is its own two children. The tables are trusted: every position in them must
/// exist, and every path must end in a leaf.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub struct Trees {
    pub rows: Index,
    pub columns: u32,
    pub trees: u32,
    /// How many are walked side by side. It divides `trees`.
    pub interleaved: u32,
    pub leaves: u32,
    pub targets: u32,
    pub weights: LeafWeights,
    /// `Add`, `Min` or `Max`.
    pub op: BinaryOp,
}

/// What each leaf of some [`Trees`] has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum LeafWeights {
    /// A weight for every target.
    Dense,
    /// One weight, for the target whose number stands in its threshold's place.
    Single,
}

impl Trees {
    /// Integers `[rows, columns]`.
    pub const KEYS: usize = 0;
    /// `[nodes, NODE_WORDS]`, of the keys' type.
    pub const NODES: usize = 1;
    /// The `I32` first node of each tree.
    pub const ROOTS: usize = 2;
    /// `[leaves, targets]` or `[leaves]`, of the result's type.
    pub const WEIGHTS: usize = 3;

    /// A node's column, its threshold, its child for a key that is at most that, and its other child.
    pub const NODE_WORDS: u32 = 4;
}

/// The sums of bytes and of their squares, in pieces that cannot overflow.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub struct ByteSums {
    pub count: Index,
}

impl ByteSums {
    /// Bytes are taken in runs of this many. The few that fill no run go to the first piece.
    pub const RUN: u32 = 16;
    /// The runs in a piece. With those few bytes, their squares still fit a `u32`.
    pub const PIECE: i64 = 4096;

    /// The number of pieces.
    pub fn pieces(&self) -> Index {
        (&self.count / Self::RUN).div_ceil(Self::PIECE).greatest(1)
    }
}
