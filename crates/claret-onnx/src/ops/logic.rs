//! Comparisons, logic and bit operations.

use claret_graph::{Graph, ops};
use claret_kernel::BinaryOp::*;
use claret_kernel::Scalar;
use claret_kernel::UnaryOp::{IsNan, Not};

use super::Lowering::One;
use super::math::unary;
use super::{Family, binary, op};
use crate::error::Result;
use crate::import::node::{Node, required};

pub(super) const OPERATORS: Family = &[
    op("And", 7..=7, One(|g, n| binary(g, n, And))),
    op("BitShift", 11..=28, One(bit_shift)),
    op("BitwiseAnd", 18..=18, One(|g, n| binary(g, n, And))),
    op("BitwiseNot", 18..=18, One(|g, n| unary(g, n, Not))),
    op("BitwiseOr", 18..=18, One(|g, n| binary(g, n, Or))),
    op("BitwiseXor", 18..=18, One(|g, n| binary(g, n, Xor))),
    op("Equal", 7..=19, One(|g, n| binary(g, n, Eq))),
    op("GreaterOrEqual", 12..=16, One(greater_or_equal)),
    op("IsInf", 10..=20, One(is_inf)),
    op("IsNaN", 9..=20, One(|g, n| unary(g, n, IsNan))),
    op("Less", 7..=13, One(|g, n| binary(g, n, Lt))),
    op("LessOrEqual", 12..=16, One(|g, n| binary(g, n, Le))),
    op("Not", 1..=1, One(|g, n| unary(g, n, Not))),
    op("Or", 7..=7, One(|g, n| binary(g, n, Or))),
    op("Where", 9..=16, One(|g, n| Ok(ops::select(g, n.input(0)?, n.input(1)?, n.input(2)?)?))),
    op("Xor", 7..=7, One(|g, n| binary(g, n, Xor))),
];

fn greater_or_equal(graph: &mut Graph, node: &Node) -> Result {
    Ok(ops::binary(graph, Le, node.input(1)?, node.input(0)?)?)
}

fn bit_shift(graph: &mut Graph, node: &Node) -> Result {
    required(node.text("direction")?, "direction")?;
    binary(graph, node, node.choice("direction", &[("LEFT", Shl), ("RIGHT", Shr)])?)
}

fn is_inf(graph: &mut Graph, node: &Node) -> Result {
    let x = node.input(0)?;
    ops::check_float(graph, &[x])?;
    let wanted = [node.flag("detect_negative", true)?, node.flag("detect_positive", true)?];
    Ok(ops::zip(graph, [x], |[x]| {
        let is =
            |value, wanted: bool| x.binary(Eq, x.literal(value)).binary(And, Scalar::from(wanted));
        is(f64::NEG_INFINITY, wanted[0]).binary(Or, is(f64::INFINITY, wanted[1]))
    })?)
}
