//! Algebraic simplification. Each rule gives a value that stands for the node, or `None`.

mod conditions;
mod conversions;
mod division;
mod integers;
mod lanes;

use smallvec::SmallVec;

use super::{Builder, fold};
use crate::ir::{Binary, Element, Node, Op, Unary, Value, Values};

impl Builder {
    /// It may also put `node` into its canonical form.
    pub(super) fn simplify(&self, node: &mut Node) -> Option<Value> {
        if node.operands.is_empty() {
            return None;
        }
        if let Some(constant) = self.folded(node) {
            return Some(constant);
        }
        self.order_operands(node);
        let ty = node.ty;
        match (node.op, &node.operands[..]) {
            (Op::Unary(op), &[x]) => self.simplify_unary(op, x),
            (Op::Binary(op), &[a, b]) if ty.element.is_float() => self.simplify_float(op, a, b),
            (Op::Binary(op), &[a, b]) if ty.element == Element::Bool => {
                self.simplify_logic(op, a, b)
            }
            (Op::Binary(op), &[a, b]) => self.simplify_integer(op, a, b),
            (Op::Compare(op), &[a, b]) => self.simplify_comparison(op, a, b),
            (Op::Select, &[condition, a, b]) => self.simplify_selection(condition, a, b),
            (Op::Convert(op), &[x]) => self.simplify_conversion(op, ty.element, x),
            (Op::Advance, &[pointer, bytes]) => self.simplify_advance(pointer, bytes),
            (Op::Load(_), &[_, mask]) | (Op::Store(_), &[_, _, mask]) => {
                if self.as_constant(mask) == Some(1) {
                    node.operands.pop();
                }
                None
            }
            _ => self.simplify_lanes(node),
        }
    }

    fn folded(&self, node: &Node) -> Option<Value> {
        let function = self.function();
        let lanes_of = |&operand: &Value| function.constant_lanes(operand);
        let is_constant = |&operand: &Value| function.is_constant(operand);
        if !node.op.is_pure() || node.op == Op::Pack || !node.operands.iter().all(is_constant) {
            return None;
        }
        let operands: SmallVec<[_; 3]> =
            node.operands.iter().map(lanes_of).collect::<Option<_>>()?;
        let from = function[node.operands[0]].ty.element;
        drop(function);
        let lane = |lane: usize| {
            let bits: SmallVec<[u64; 3]> = operands.iter().map(|it| it[lane % it.len()]).collect();
            let result = fold::lane(node.op, from, node.ty.element, &bits)?;
            Some(self.constant(node.ty.scalar(), result))
        };
        let lanes: Values = (0..node.ty.lanes.into()).map(lane).collect::<Option<_>>()?;
        Some(self.pack(&lanes))
    }

    /// Puts a constant on the right, and otherwise what changes less often on the left.
    fn order_operands(&self, node: &mut Node) {
        let commutes = match node.op {
            Op::Binary(op) if node.ty.element.is_float() => matches!(op, Binary::Add | Binary::Mul),
            Op::Binary(op) => op.commutes_on_integers(),
            Op::Fma => true,
            _ => false,
        };
        let rank = |value| (self.function().is_constant(value), self.depth(value), value);
        if commutes && rank(node.operands[1]) < rank(node.operands[0]) {
            node.operands.swap(0, 1);
        }
    }

    fn simplify_unary(&self, op: Unary, x: Value) -> Option<Value> {
        let inner = self.node(x);
        match (op, inner.op) {
            (Unary::Neg, Op::Unary(Unary::Neg)) => Some(inner.operands[0]),
            (Unary::Abs, Op::Unary(Unary::Neg | Unary::Abs)) => {
                Some(self.unary(op, inner.operands[0]))
            }
            (Unary::SpreadSign(bits), Op::Unary(Unary::SpreadSign(fewer))) if fewer <= bits => {
                Some(x)
            }
            (Unary::SpreadSign(bits), _) if self.facts(x).ones >> (bits - 1) == 0 => Some(x),
            (Unary::SpreadSign(bits), Op::Load(access)) => {
                let is_short_enough = 8 * access.stored.size(Element::I32) <= bits.into();
                let is_signed = self.facts(x).ones == Element::I32.all_ones();
                (is_short_enough && is_signed).then_some(x)
            }
            _ => None,
        }
    }

    /// Only rules that change no result.
    fn simplify_float(&self, op: Binary, a: Value, b: Value) -> Option<Value> {
        let ty = self.type_of(a);
        let bits = self.as_constant(b)?;
        let constant = if ty.element == Element::F32 {
            f32::from_bits(bits as u32).into()
        } else {
            f64::from_bits(bits)
        };
        let has_no_fraction = constant.to_bits().trailing_zeros() >= f64::MANTISSA_DIGITS - 1;
        let is_normal = |number: f64| (number as f32).is_normal();
        let is_power_of_two = has_no_fraction && is_normal(constant) && is_normal(constant.recip());
        match op {
            Binary::Mul if constant == 1.0 => Some(a),
            Binary::Div(_) if is_power_of_two => {
                Some(self.binary(Binary::Mul, a, self.float(ty, constant.recip())))
            }
            _ => None,
        }
    }

    fn simplify_advance(&self, pointer: Value, bytes: Value) -> Option<Value> {
        if self.as_constant(bytes) == Some(0) {
            return Some(pointer);
        }
        let inner = self.node(pointer);
        let &[root, earlier] = &inner.operands[..] else { return None };
        (inner.op == Op::Advance)
            .then(|| self.advance(root, self.binary(Binary::Add, earlier, bytes)))
    }
}
