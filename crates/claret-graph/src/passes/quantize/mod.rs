//! Makes products of quantised operands fast, and those of integers exact.
//!
//! A target that multiplies bytes takes the route in [`bytes`]. On any other, a product of integers
//! takes the one in [`floats`]. 8-bit floats have [their own](float8). Last, small
//! quantised constants are stored decoded.

mod bytes;
mod codes;
mod float8;
mod floats;
mod pooling;
mod small;
mod unsigned;

use claret_kernel::{BinaryOp, DType, DeviceClass, Index, Target};

use self::codes::Coded;
use crate::fuse::Fused;
use crate::{Axes, Expr, Graph, Kind, Node, Op};

/// A sum of products of two quantised operands, which is worth a contraction.
struct Product<'a> {
    dtype: DType,
    shape: &'a [Index],
    axes: Axes,
    a: Coded,
    b: Coded,
}

impl<'a> Product<'a> {
    fn of(graph: &Graph, node: &'a Node) -> Option<Self> {
        let (axes, a, b) = match &node.op {
            Op::Contract { axes, a, b } => (axes.clone(), a, b),
            Op::Reduce { op: BinaryOp::Add, over, body } if node.dtype == DType::I32 => {
                let Kind::Binary(BinaryOp::Mul, a, b) = body.kind() else { return None };
                (Axes::of_product(&node.axes(), over, a, b)?, a, b)
            }
            _ => return None,
        };
        let a = Coded::of(graph, a, &axes.k)?;
        let b = Coded::of(graph, b, &axes.k)?;
        Some(Self { dtype: node.dtype, shape: &node.shape, axes, a, b })
    }

    /// The largest size of one term, before any scale.
    fn largest_term(&self) -> i64 {
        self.a.magnitude * self.b.magnitude
    }
}

/// The part of the pass that needs to see what is stored of a result, and so follows fusion.
pub(super) fn finish(fused: &mut Fused, target: &Target) {
    if target.class != DeviceClass::Cpu {
        for group in &mut fused.groups {
            pooling::pool_codes(group);
        }
    }
}

pub(super) fn run(graph: &mut Graph, target: &Target) {
    let matters = |node: &Node| {
        let is_quantized = |part: &&Expr| matches!(part.kind(), Kind::Dequantize(_));
        Expr::parts_of(node.op.exprs()).iter().any(is_quantized)
            || Product::of(graph, node).is_some()
    };
    if !graph.nodes.iter().any(matters) {
        return;
    }
    if target.multiplies_bytes() {
        graph.rebuild(|graph, node| {
            let node =
                Node { op: node.op.map_exprs(|expr| unsigned::read(graph, expr)), ..node.clone() };
            Some(unsigned::store(graph, &node).unwrap_or(node.op))
        });
    }
    // Readers take in a quantised tensor's definition, which leaves most such nodes unread.
    let live = graph.ancestors(graph.outputs());
    let mut tensors = graph.tensors();
    graph.rebuild(|graph, node| {
        tensors.next().filter(|tensor| live.contains(tensor))?;
        let by_codes = match Product::of(graph, node) {
            Some(product) if target.multiplies_bytes() => bytes::multiply(graph, product),
            Some(product) => floats::multiply(graph, &product),
            None => float8::multiply(graph, node, target),
        };
        by_codes.or_else(|| small::decode(graph, &node.op))
    });
}
