//! Rules for integer arithmetic. Sums are reassociated so that a constant is added last, where an
//! address can take it, and so that what a loop does not change is added first, outside the loop.

use crate::Builder;
use crate::ir::Sign::{Signed, Unsigned};
use crate::ir::{Binary, Element, Value};

impl Builder {
    pub(super) fn simplify_integer(&self, op: Binary, a: Value, b: Value) -> Option<Value> {
        let constant = self.as_integer(b);
        if let Some(flag) = constant.and_then(|_| self.as_flag(a)) {
            let applied = |value| self.binary(op, value, b);
            return Some(self.select(flag.condition, applied(flag.then), applied(flag.otherwise)));
        }
        let simpler = match op {
            Binary::Add => self.simplify_sum(a, b),
            Binary::Sub => self.simplify_difference(a, b),
            Binary::Mul => constant.and_then(|factor| self.simplify_product(a, factor)),
            Binary::And | Binary::Or | Binary::Xor => self.simplify_bits(op, a, b),
            Binary::Shl | Binary::Shr(_) | Binary::RotateLeft => self.simplify_shift(op, a, b),
            Binary::Div(_) | Binary::Rem(_) => self.simplify_division(op, a, b),
            Binary::Min(_) | Binary::Max(_) => (a == b).then_some(a),
            Binary::MulHalves => (constant == Some(0)).then_some(b),
            Binary::MulHigh(_) => None,
        };
        simpler.or_else(|| self.narrowed(op, a, b))
    }

    pub(super) fn is_non_negative(&self, x: Value) -> bool {
        self.facts(x).ones & self.type_of(x).element.sign_bit() == 0
    }

    fn simplify_sum(&self, a: Value, b: Value) -> Option<Value> {
        let add = |a, b| self.binary(Binary::Add, a, b);
        match (self.as_binary_with(a, Binary::Add), self.as_integer(b)) {
            (_, Some(0)) => return Some(a),
            (Some((x, first)), Some(second)) => {
                return Some(self.with(Binary::Add, x, first.wrapping_add(second)));
            }
            (None, Some(_)) => return None,
            (Some((x, constant)), None) => {
                return Some(self.with(Binary::Add, add(x, b), constant));
            }
            (None, None) => {}
        }
        if let Some((x, constant)) = self.as_binary_with(b, Binary::Add) {
            return Some(self.with(Binary::Add, add(a, x), constant));
        }
        let (steady, changing) = self.as_binary(b, Binary::Add)?;
        let is_worthwhile = self.depth(a).max(self.depth(steady)) < self.depth(changing);
        is_worthwhile.then(|| add(add(a, steady), changing))
    }

    fn simplify_difference(&self, a: Value, b: Value) -> Option<Value> {
        let difference_plus =
            |a, b, constant| self.with(Binary::Add, self.binary(Binary::Sub, a, b), constant);
        if a == b {
            Some(self.zero(self.type_of(a)))
        } else if let Some(constant) = self.as_integer(b) {
            Some(self.with(Binary::Add, a, constant.wrapping_neg()))
        } else if let Some((x, constant)) = self.as_binary_with(a, Binary::Add) {
            Some(difference_plus(x, b, constant))
        } else {
            let (x, constant) = self.as_binary_with(b, Binary::Add)?;
            Some(difference_plus(a, x, constant.wrapping_neg()))
        }
    }

    fn simplify_product(&self, a: Value, factor: i64) -> Option<Value> {
        let scaled = |x| self.with(Binary::Mul, x, factor);
        let zero = || self.zero(self.type_of(a));
        match factor {
            0 => return Some(zero()),
            1 => return Some(a),
            -1 => return Some(self.binary(Binary::Sub, zero(), a)),
            _ => {}
        }
        let is_steadier = |x, y| self.depth(x) < self.depth(y);
        if let Some((x, y)) = self.as_binary(a, Binary::Mul) {
            return match self.as_constant(y) {
                Some(_) => Some(self.binary(Binary::Mul, x, scaled(y))),
                None => is_steadier(x, y).then(|| self.binary(Binary::Mul, scaled(x), y)),
            };
        }
        let (x, y) = self.as_binary(a, Binary::Add)?;
        let distributes = self.as_constant(y).is_some() || is_steadier(x, y);
        distributes.then(|| self.binary(Binary::Add, scaled(x), scaled(y)))
    }

    fn simplify_bits(&self, op: Binary, a: Value, b: Value) -> Option<Value> {
        let ty = self.type_of(a);
        if a == b {
            return Some(if op == Binary::Xor { self.zero(ty) } else { a });
        }
        let Some(constant) = self.as_constant(b) else { return self.bits_of_flags(op, a, b) };
        let ones = self.facts(a).ones;
        match op {
            Binary::And if ones & constant == 0 => Some(self.zero(ty)),
            Binary::And if ones & !constant == 0 => Some(a),
            Binary::Or | Binary::Xor if constant == 0 => Some(a),
            _ => {
                let (x, earlier) = self.as_binary(a, op)?;
                self.as_constant(earlier)?;
                Some(self.binary(op, x, self.binary(op, earlier, b)))
            }
        }
    }

    fn simplify_shift(&self, op: Binary, a: Value, count: Value) -> Option<Value> {
        let bits = self.type_of(a).element.bits();
        match (op, self.as_constant(count)) {
            (_, Some(0)) => Some(a),
            (Binary::Shl, Some(count)) => {
                Some(self.with(Binary::Mul, a, 1 << (count % u64::from(bits))))
            }
            (Binary::Shr(Signed), _) if self.is_non_negative(a) => {
                Some(self.binary(Binary::Shr(Unsigned), a, count))
            }
            (Binary::Shr(Unsigned), Some(count @ ..64)) if self.facts(a).ones >> count == 0 => {
                Some(self.zero(self.type_of(a)))
            }
            _ => None,
        }
    }

    /// `op` in 32 bits, where that gives the same. Ids are `size_t`s, but are known to be small.
    fn narrowed(&self, op: Binary, a: Value, b: Value) -> Option<Value> {
        let sign = match op {
            Binary::Div(Unsigned)
            | Binary::Rem(Unsigned)
            | Binary::And
            | Binary::Or
            | Binary::Xor => Unsigned,
            Binary::Shr(Unsigned) if self.facts(b).ones < 32 => Unsigned,
            Binary::Min(sign) | Binary::Max(sign) => sign,
            _ => return None,
        };
        let narrow = self.binary(op, self.as_extended(a, sign)?, self.as_extended(b, sign)?);
        Some(self.resize(Element::I64, sign, narrow))
    }
}
