//! Operations on whole tensors, written in terms of the primitives.
//!
//! Each checks its operands and gives an [`Error`] for what is certainly wrong. Where symbolic
//! extents leave that open, it takes the usual case and records it with [`Graph::assume`].

mod check;
mod contract;
mod conv;
mod elementwise;
mod gather;
mod movement;
mod normalize;
mod recurrent;
mod reduce;
mod scan;
mod scatter;
mod sort;
mod suppress;
mod window;

pub use check::{
    MAX_ELEMENTS, MAX_RANK, check_axes, check_float, check_int, check_number, check_rank,
    check_shape, common_type, require, require_equal, require_shape,
};
pub use contract::matmul;
pub use conv::{conv, conv_transpose};
pub use elementwise::{binary, broadcast, broadcast_load, cast, select, unary, widen, zip};
pub use gather::{gather, gather_elements, gather_nd};
pub use movement::{Padding, concat, expand, narrow, pad, reshape, slice, transpose};
pub use normalize::{
    Normalized, inverse_rms, layer_norm, log_softmax, normalize, normalize_groups, rms_norm,
    softmax, softmax_with_sink,
};
pub use recurrent::{Cell, Phase, Recurrence, recurrent};
pub use reduce::{Nan, Reduced, Tie, arg_reduce, mean, reduce};
pub use scan::{compact, log_sum_exp_scan, scan, valid_boxes};
pub use scatter::{scatter_elements, scatter_nd};
pub use sort::{Sorted, order_of_rows, sort, top_k};
pub use suppress::{Suppression, non_max_suppression};
pub use window::{Divisor, Steps, Window, average_pool, pool, slid_shape};

use claret_kernel::index::flatten;
use claret_kernel::{DType, Index};

pub use crate::opaque::{Direction, Order, Picks, Scan};
use crate::{Expr, Graph, Tensor};

/// Why an operation cannot be applied.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// The operands' shapes do not fit.
    #[error("{0}")]
    Shape(String),
    /// The operation is not defined on the operands' types.
    #[error("{0}")]
    Type(String),
    /// An axis, a stride, an index or the like is out of range.
    #[error("{0}")]
    Argument(String),
}

/// The result of an operation.
pub type Result<T = Tensor> = std::result::Result<T, Error>;

/// [`Graph::map`] for a shape that has not been checked.
pub fn generate(
    graph: &mut Graph,
    shape: Vec<Index>,
    body: impl FnOnce(&Graph, &[Index]) -> Expr,
) -> Result {
    check_shape(&shape)?;
    Ok(graph.map(shape, body))
}

/// The integer tensor of `shape` whose row-major `elements` depend only on the dimensions.
pub fn listed(graph: &mut Graph, dtype: DType, shape: Vec<Index>, elements: &[Index]) -> Tensor {
    graph.map(shape.clone(), |_, i| {
        let position = flatten(i, &shape);
        let element = |value: &Index| Expr::index(value).cast(dtype);
        let pick = |rest, (at, value)| Expr::guard([-&position + at], element(value), rest);
        elements.iter().enumerate().rfold(element(&0.into()), pick)
    })
}

/// `items` with the one at `position` replaced.
pub fn replaced<T: Clone>(items: &[T], position: usize, item: impl Into<T>) -> Vec<T> {
    let mut items = items.to_vec();
    items[position] = item.into();
    items
}
