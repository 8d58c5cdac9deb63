//! The operators that ONNX Runtime's optimisers and quantisers write, in the domain
//! `com.microsoft`. Its CPU kernels define them.

mod attention;
mod blockwise;
mod cache;
mod expert_weights;
mod experts;
mod fused;
mod gated;
mod grouped;
mod integer;
mod norm;
mod precursors;
mod qlinear;
mod rotary;
mod router;

use claret_graph::{Graph, Tensor, ops};
use claret_kernel::BinaryOp::Add;

use super::{Family, fit};
use crate::error::Result;

pub(super) const FAMILIES: &[Family] = &[
    attention::OPERATORS,
    blockwise::OPERATORS,
    experts::OPERATORS,
    fused::OPERATORS,
    gated::OPERATORS,
    grouped::OPERATORS,
    integer::OPERATORS,
    norm::OPERATORS,
    precursors::OPERATORS,
    qlinear::OPERATORS,
    rotary::OPERATORS,
];

/// `x` plus each of the `terms` that is given, which must broadcast to it. 16-bit floats give
/// `F32`, so that the sum neither overflows nor is rounded before its operator's result is.
fn wide_sum<const N: usize>(graph: &mut Graph, x: Tensor, terms: [Option<Tensor>; N]) -> Result {
    let mut sum = ops::widen(graph, x);
    for term in terms.into_iter().flatten() {
        fit(graph, "a bias or residual", term, sum)?;
        let term = ops::widen(graph, term);
        sum = ops::binary(graph, Add, sum, term)?;
    }
    Ok(sum)
}
