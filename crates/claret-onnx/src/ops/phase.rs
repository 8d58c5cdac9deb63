//! The phase of a Fourier transform's bin, which exporters spell out for want of an `atan2`.
//!
//! They write `Atan(imaginary / real)`, and where `real < 0` they add half a turn if `imaginary > 0`
//! and otherwise take it away. That goes wrong when a part is exactly 0, and whether a sum cancels
//! to that hangs on the order of its terms, which differs between devices and runtimes. So for the
//! parts of a bin whose quotient is taken, and only for those, these two operators give what `atan2` needs.

use claret_graph::{Expr, Graph, Kind, Op, Tensor, ops};
use claret_kernel::BinaryOp::{And, Div, Eq, Lt, Or};
use claret_kernel::UnaryOp::Atan;

use super::Lowering::One;
use super::math::unary;
use super::{Family, below, op};
use crate::error::{Result, describes};
use crate::import::node::Node;

pub(super) const OPERATORS: Family =
    &[op("Atan", 7..=22, One(arc_tangent)), op("Greater", 7..=13, One(greater))];

/// A bin of 0 has the phase 0.
fn arc_tangent(graph: &mut Graph, node: &Node) -> Result {
    let angle = unary(graph, node, Atan)?;
    let quotient = graph[node.input(0)?].clone();
    let Op::Map(body) = &quotient.op else { return Ok(angle) };
    let Kind::Binary(Div, imaginary, real) = body.kind() else { return Ok(angle) };
    if real_part(graph, imaginary).as_ref() != Some(real) {
        return Ok(angle);
    }
    Ok(graph.map(quotient.shape, |graph, i| {
        let zero = real.literal(0.0);
        let is_zero = imaginary.binary(Eq, &zero).binary(And, real.binary(Eq, &zero));
        is_zero.select(zero, graph.load(angle, i))
    }))
}

/// A bin on the negative real axis counts as above it, so that its phase is π and not -π. The first
/// and last bins of a real signal are always on that axis.
fn greater(graph: &mut Graph, node: &Node) -> Result {
    let [x, limit] = node.first()?;
    let is_greater = ops::binary(graph, Lt, limit, x)?;
    let part = graph[x].clone();
    let Op::Map(imaginary) = &part.op else { return Ok(is_greater) };
    let Some(real) = real_part(graph, imaginary) else { return Ok(is_greater) };
    if !is_zero(graph, limit) || !has_slope(graph, imaginary, &real) {
        return Ok(is_greater);
    }
    Ok(graph.map(part.shape, |graph, i| {
        let is_on_axis = imaginary.binary(Eq, imaginary.literal(0.0));
        graph.load(is_greater, i).binary(Or, is_on_axis.binary(And, below(&real, 0.0)))
    }))
}

/// Whether the model has divided these parts of a bin, as the first step to its phase.
fn has_slope(graph: &Graph, imaginary: &Expr, real: &Expr) -> bool {
    let slope = imaginary.binary(Div, real);
    graph.tensors().any(|it| matches!(&graph[it].op, Op::Map(body) if *body == slope))
}

/// Whether `tensor` is the scalar 0.
fn is_zero(graph: &Graph, tensor: Tensor) -> bool {
    let is_scalar = graph[tensor].shape.is_empty();
    is_scalar && graph.array(tensor).is_some_and(|array| array.iter().all(|it| it.to_f64() == 0.0))
}

/// The other part of the bin, if `imaginary` reads the second part of one that a DFT or an STFT gave.
fn real_part(graph: &Graph, imaginary: &Expr) -> Option<Expr> {
    let Kind::Load(spectrum, at) = imaginary.kind() else { return None };
    let origin = graph.describe(graph[*spectrum].origin);
    let (part, bin) = at.split_last()?;
    let is_bin = part.is(1) && (describes(origin, "DFT") || describes(origin, "STFT"));
    is_bin.then(|| graph.load(*spectrum, [bin, &[0.into()]].concat()))
}
