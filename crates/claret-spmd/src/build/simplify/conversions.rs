//! Rules for conversions. Most keep arithmetic in 32 bits, where a vector has twice the lanes.

use crate::Builder;
use crate::build::facts::commutes_with_truncation;
use crate::ir::Sign::{self, Signed, Unsigned};
use crate::ir::{Conversion, Element, Op, Value};

impl Builder {
    /// The `I32` that gives the `I64` `value` when it is extended with `sign`, if that is at hand.
    pub(crate) fn as_extended(&self, value: Value, sign: Sign) -> Option<Value> {
        let node = self.node(value);
        match node.op {
            _ if node.ty.element != Element::I64 => None,
            Op::Convert(Conversion::Extend(own)) => {
                let narrow = node.operands[0];
                (own == sign || self.is_non_negative(narrow)).then_some(narrow)
            }
            Op::Const(bits) => {
                let fits = match sign {
                    Signed => i32::try_from(bits as i64).is_ok(),
                    Unsigned => u32::try_from(bits).is_ok(),
                };
                fits.then(|| self.constant(node.ty.with(Element::I32), bits))
            }
            _ => None,
        }
    }

    pub(super) fn simplify_conversion(
        &self,
        op: Conversion,
        to: Element,
        x: Value,
    ) -> Option<Value> {
        let inner = self.node(x);
        if op == Conversion::Bits && inner.ty.element == to {
            return Some(x);
        }
        if let Some(flag) = self.as_flag(x) {
            let converted = |value| self.convert(op, to, value);
            return Some(self.select(
                flag.condition,
                converted(flag.then),
                converted(flag.otherwise),
            ));
        }
        if let Op::Convert(earlier) = inner.op
            && undoes(op, earlier)
            && self.type_of(inner.operands[0]).element == to
        {
            return Some(inner.operands[0]);
        }
        match (op, inner.op) {
            (Conversion::Extend(Signed), _) if self.is_non_negative(x) => {
                Some(self.convert(Conversion::Extend(Unsigned), to, x))
            }
            (Conversion::ToFloat(Unsigned), _) if self.is_non_negative(x) => {
                Some(self.convert(Conversion::ToFloat(Signed), to, x))
            }
            (Conversion::ToFloat(Signed), Op::Convert(Conversion::Extend(sign))) => {
                Some(self.convert(Conversion::ToFloat(sign), to, inner.operands[0]))
            }
            (Conversion::Truncate, Op::Binary(binary)) if commutes_with_truncation(binary) => {
                let &[a, b] = &inner.operands[..] else { return None };
                let is_cheap =
                    self.facts(x).narrowing_height.is_some() || self.as_constant(b).is_some();
                let truncated = |value| self.convert(op, to, value);
                is_cheap.then(|| self.binary(binary, truncated(a), truncated(b)))
            }
            _ => None,
        }
    }
}

/// Whether `op` gives back what `earlier` was given.
fn undoes(op: Conversion, earlier: Conversion) -> bool {
    use Conversion::*;
    matches!(
        (op, earlier),
        (Bits, Bits) | (Truncate, Extend(_)) | (ToAddress, FromAddress) | (FromAddress, ToAddress)
    )
}
