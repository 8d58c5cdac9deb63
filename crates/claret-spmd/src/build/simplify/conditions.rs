//! Rules for comparisons, logic and selections. C keeps truth in integers, and these get it out.

use crate::Builder;
use crate::ir::Sign::{Signed, Unsigned};
use crate::ir::{Binary, Comparison, Element, Op, Value};

/// A selection between two constants.
pub(super) struct Flag {
    pub condition: Value,
    pub then: Value,
    pub otherwise: Value,
}

impl Builder {
    pub(super) fn as_flag(&self, value: Value) -> Option<Flag> {
        let function = self.function();
        let node = &function[value];
        let &[condition, then, otherwise] = &node.operands[..] else { return None };
        let is_flag = node.op == Op::Select
            && function[condition].ty.lanes == node.ty.lanes
            && function.as_constant(then).and(function.as_constant(otherwise)).is_some();
        is_flag.then_some(Flag { condition, then, otherwise })
    }

    pub(super) fn bits_of_flags(&self, op: Binary, a: Value, b: Value) -> Option<Value> {
        let a = self.as_flag(a)?;
        let b = self.as_flag(b)?;
        let are_alike = a.then == b.then && a.otherwise == b.otherwise;
        (are_alike && self.as_constant(a.otherwise) == Some(0))
            .then(|| self.select(self.binary(op, a.condition, b.condition), a.then, a.otherwise))
    }

    pub(super) fn simplify_logic(&self, op: Binary, a: Value, b: Value) -> Option<Value> {
        match (op, self.as_constant(b)) {
            (Binary::And, Some(1)) | (Binary::Or | Binary::Xor, Some(0)) => Some(a),
            (Binary::And | Binary::Or, Some(_)) => Some(b),
            (Binary::And | Binary::Or, None) => (a == b).then_some(a),
            (Binary::Xor, Some(_)) => self.opposite(a),
            _ => None,
        }
    }

    fn opposite(&self, condition: Value) -> Option<Value> {
        if let Some(original) = self.function().as_negation(condition) {
            return Some(original);
        }
        let node = self.node(condition);
        let (Op::Compare(op), &[a, b]) = (node.op, &node.operands[..]) else { return None };
        // A mask is cheaper to invert than to compute again.
        if node.ty.is_vector() || self.type_of(a).element.is_float() {
            return None;
        }
        Some(match op {
            Comparison::Eq => self.compare(Comparison::Ne, a, b),
            Comparison::Ne => self.compare(Comparison::Eq, a, b),
            Comparison::Lt(sign) => self.compare(Comparison::Le(sign), b, a),
            Comparison::Le(sign) => self.compare(Comparison::Lt(sign), b, a),
        })
    }

    pub(super) fn simplify_comparison(&self, op: Comparison, a: Value, b: Value) -> Option<Value> {
        let ty = self.type_of(a);
        let truth = |holds: bool| Some(self.constant(ty.with(Element::Bool), holds.into()));
        match (ty.element, op) {
            (Element::Bool, Comparison::Ne) => return Some(self.binary(Binary::Xor, a, b)),
            (Element::Bool, Comparison::Eq) => {
                return Some(self.not(self.binary(Binary::Xor, a, b)));
            }
            (Element::Bool, _) => unreachable!("conditions have no order"),
            (Element::F32 | Element::F64, _) => return None,
            _ if a == b => return truth(matches!(op, Comparison::Eq | Comparison::Le(_))),
            _ => {}
        }
        if let Some(constant) = self.as_constant(b) {
            if let Some(flag) = self.as_flag(a) {
                let test = |value| self.compare(op, value, b);
                return Some(self.select(flag.condition, test(flag.then), test(flag.otherwise)));
            }
            if op == Comparison::Lt(Unsigned) && self.facts(a).ones < constant {
                return truth(true);
            }
        }
        self.narrowed_comparison(op, a, b)
    }

    fn narrowed_comparison(&self, op: Comparison, a: Value, b: Value) -> Option<Value> {
        let narrowed = |sign| self.as_extended(a, sign).zip(self.as_extended(b, sign));
        // Extending with the sign keeps both orders.
        if let Some((a, b)) = narrowed(Signed) {
            return Some(self.compare(op, a, b));
        }
        let (a, b) = narrowed(Unsigned)?;
        let op = match op {
            Comparison::Lt(_) => Comparison::Lt(Unsigned),
            Comparison::Le(_) => Comparison::Le(Unsigned),
            equality => equality,
        };
        Some(self.compare(op, a, b))
    }

    pub(super) fn simplify_selection(&self, condition: Value, a: Value, b: Value) -> Option<Value> {
        let ty = self.type_of(a);
        if let Some(truth) = self.as_constant(condition) {
            return Some(if truth == 0 { b } else { a });
        }
        if a == b {
            return Some(a);
        }
        let original = self.function().as_negation(condition);
        if let Some(original) = original {
            return Some(self.select(original, b, a));
        }
        if ty.element == Element::Bool {
            let condition = self.splat(condition, ty.lanes);
            let and = |a, b| self.binary(Binary::And, a, b);
            let or = |a, b| self.binary(Binary::Or, a, b);
            return Some(match (self.as_constant(a), self.as_constant(b)) {
                (Some(1), _) => or(condition, b),
                (_, Some(1)) => or(self.not(condition), a),
                (_, Some(_)) => and(condition, a),
                _ => or(and(condition, a), and(self.not(condition), b)),
            });
        }
        let test = self.node(condition);
        if !ty.element.is_float() || test.op != Op::Compare(Comparison::Lt(Signed)) {
            return None;
        }
        match test.operands[..] {
            [x, y] if (x, y) == (a, b) => Some(self.binary(Binary::Min(Signed), a, b)),
            [x, y] if (x, y) == (b, a) => Some(self.binary(Binary::Max(Signed), a, b)),
            _ => None,
        }
    }
}
