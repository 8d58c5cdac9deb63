//! Sums of products of 8-bit floats, for the targets that have a matrix unit for those. It takes their
//! codes as they are, and their scales are applied to its sums.

use claret_kernel::{DType, Scalar, Target, Var};

use super::codes::{is_finite, only_value};
use crate::{Expr, Graph, Kind, Node, Op, axis_coords};

/// An operand as `codes * scale`, with one finite scale throughout each sum.
struct Scaled {
    codes: Expr,
    scale: Expr,
}

impl Scaled {
    /// An operand of a sum along `over`, if it is made of 8-bit floats.
    fn of(graph: &Graph, operand: &Expr, over: &[Var]) -> Option<Self> {
        if let Kind::Guard(conditions, inside, fill) = operand.without_float_casts().kind() {
            let Self { codes, scale } = Self::of(graph, inside, over)?;
            let padding = Scalar::zero(codes.dtype()).into();
            let codes = Expr::guard(conditions.clone(), codes, padding);
            let is_safe = *fill == fill.literal(0.0) && graph.is_in_range(&scale);
            return is_safe.then_some(Self { codes, scale });
        }
        let quantized = operand.as_quantized()?;
        let scale = &quantized.scale;
        let applies = quantized.code.dtype().is_narrow()
            && only_value(graph, &quantized.zero) == Some(0.0)
            && !over.iter().any(|axis| scale.uses(axis))
            && is_finite(graph, scale);
        applies.then(|| Self { codes: quantized.code.clone(), scale: scale.clone() })
    }
}

/// If `node` is such a product: its definition by a contraction of codes, which is added to `graph`.
pub(super) fn multiply(graph: &mut Graph, node: &Node, target: &Target) -> Option<Op> {
    let Op::Contract { axes, a, b } = &node.op else { return None };
    let a = Scaled::of(graph, a, &axes.k)?;
    let b = Scaled::of(graph, b, &axes.k)?;
    if a.codes.dtype() != b.codes.dtype() || !target.has_unit_for(a.codes.dtype()) {
        return None;
    }
    let contraction = Op::Contract { axes: axes.clone(), a: a.codes, b: b.codes };
    let sums = graph.push(DType::F32, node.shape.clone(), contraction);
    Some(Op::Map(graph.load(sums, axis_coords(&node.shape)) * (a.scale * b.scale)))
}
