//! Rules for building vectors and taking them apart.

use crate::Builder;
use crate::ir::{Node, Op, Value};

impl Builder {
    pub(super) fn simplify_lanes(&self, node: &Node) -> Option<Value> {
        let first = node.operands[0];
        let from = self.type_of(first);
        match node.op {
            Op::Splat | Op::Extract(_) if from == node.ty => Some(first),
            Op::Splat => self.as_constant(first).map(|bits| self.constant(node.ty, bits)),
            Op::Pack if node.operands.iter().all(|&lane| lane == first) => {
                Some(self.splat(first, node.ty.lanes))
            }
            Op::Pack => self.repacked(node),
            Op::Extract(lane) => {
                let vector = self.node(first);
                match vector.op {
                    Op::Const(bits) => Some(self.constant(node.ty, bits)),
                    Op::Splat => Some(vector.operands[0]),
                    Op::Pack => Some(vector.operands[usize::from(lane)]),
                    _ => None,
                }
            }
            Op::Any | Op::MaskBits => {
                let bits = self.function().constant_bits(first)?;
                Some(self.constant(node.ty, if node.op == Op::Any { bits.min(1) } else { bits }))
            }
            _ => None,
        }
    }

    /// The vector whose lanes `pack` only puts back together.
    fn repacked(&self, pack: &Node) -> Option<Value> {
        let function = self.function();
        let vector = *function[pack.operands[0]].operands.first()?;
        let is_own_lane = |(lane, &value): (u8, &Value)| {
            function[value].op == Op::Extract(lane) && function[value].operands[0] == vector
        };
        (function[vector].ty == pack.ty && (0..).zip(&pack.operands).all(is_own_lane))
            .then_some(vector)
    }
}
