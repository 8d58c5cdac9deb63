//! Division by a constant as a multiplication, after Granlund and Montgomery.

use crate::Builder;
use crate::ir::Sign::{Signed, Unsigned};
use crate::ir::{Binary, Value};

impl Builder {
    pub(super) fn simplify_division(&self, op: Binary, a: Value, b: Value) -> Option<Value> {
        let are_non_negative = self.is_non_negative(a) && self.is_non_negative(b);
        match op {
            Binary::Div(Signed) if are_non_negative => {
                return Some(self.binary(Binary::Div(Unsigned), a, b));
            }
            Binary::Rem(Signed) if are_non_negative => {
                return Some(self.binary(Binary::Rem(Unsigned), a, b));
            }
            _ => {}
        }
        let divisor = self.as_constant(b).filter(|&divisor| divisor != 0)?;
        let is_narrow = self.as_extended(a, Unsigned).is_some() && divisor <= u32::MAX.into();
        match op {
            Binary::Div(Unsigned) | Binary::Rem(Unsigned) if is_narrow => None,
            Binary::Div(Unsigned) => Some(self.unsigned_quotient(a, divisor)),
            Binary::Div(Signed) => Some(self.signed_quotient(a, self.as_integer(b)?)),
            Binary::Rem(Unsigned) if divisor.is_power_of_two() => {
                Some(self.with(Binary::And, a, (divisor - 1) as i64))
            }
            Binary::Rem(sign) => {
                let multiple = self.binary(Binary::Mul, self.binary(Binary::Div(sign), a, b), b);
                Some(self.binary(Binary::Sub, a, multiple))
            }
            _ => None,
        }
    }

    fn unsigned_quotient(&self, a: Value, divisor: u64) -> Value {
        let shifted = |x, count: u32| self.with(Binary::Shr(Unsigned), x, count.into());
        if divisor.is_power_of_two() {
            return shifted(a, divisor.ilog2());
        }
        let bits = self.type_of(a).element.bits();
        let log = divisor.ilog2();
        let high = |multiplier: u128| self.with(Binary::MulHigh(Unsigned), a, multiplier as i64);
        let scale = 1_u128 << (bits + log);
        let multiplier = scale.div_ceil(divisor.into());
        let excess = multiplier * u128::from(divisor) - scale;
        if self.is_non_negative(a) || excess <= 1 << log {
            return shifted(high(multiplier), log);
        }
        // The multiplier needs one more bit than there is, which is added back as half of `a`.
        let rest = (1_u128 << (log + 1)) - u128::from(divisor);
        let estimate = high((rest << bits) / u128::from(divisor) + 1);
        let half = shifted(self.binary(Binary::Sub, a, estimate), 1);
        shifted(self.binary(Binary::Add, estimate, half), log)
    }

    fn signed_quotient(&self, a: Value, divisor: i64) -> Value {
        let element = self.type_of(a).element;
        let size = divisor.unsigned_abs();
        let log = size.ilog2();
        let shifted = |sign, x, count: u32| self.with(Binary::Shr(sign), x, count.into());
        let sign_mask = shifted(Signed, a, element.bits() - 1);
        let quotient = if size == 1 {
            a
        } else if size.is_power_of_two() {
            let bias = shifted(Unsigned, sign_mask, element.bits() - log);
            shifted(Signed, self.binary(Binary::Add, a, bias), log)
        } else {
            // It has the sign bit set, so the signed product lacks one `a`.
            let multiplier = (1_u128 << (element.bits() + log)) / u128::from(size) + 1;
            let high = self.with(Binary::MulHigh(Signed), a, multiplier as i64);
            self.binary(
                Binary::Sub,
                shifted(Signed, self.binary(Binary::Add, high, a), log),
                sign_mask,
            )
        };
        self.with(Binary::Mul, quotient, divisor.signum())
    }
}
