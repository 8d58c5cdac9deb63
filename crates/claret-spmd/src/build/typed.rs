//! Arithmetic on numbers of any [`DType`], as C does it.
//!
//! A narrow integer is kept extended in an `I32`, and a 16-bit float as its bits. Division by zero,
//! a shift by the type's bits or more, and a float too large for its integer give some value.

use claret_kernel::{BinaryOp, DType, Scalar};

use super::Builder;
use crate::ir::{Binary, Comparison, Conversion, Element, Sign, Stored, Unary, Value};

/// A value, and the type that its lanes stand for.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub struct Typed {
    pub value: Value,
    pub dtype: DType,
}

impl Builder {
    /// `scalar` in each of so many `lanes`.
    pub fn number(&self, scalar: Scalar, lanes: u8) -> Typed {
        let dtype = scalar.dtype();
        let bits = if dtype.is_signed() { scalar.to_i64() as u64 } else { scalar.bits() };
        Typed { value: self.constant(Element::of(dtype).vector(lanes), bits), dtype }
    }

    /// The `dtype` with the low bits of `value`.
    pub fn wrapped(&self, dtype: DType, value: Value) -> Typed {
        Typed { value: self.wrap(Stored::of(dtype), value), dtype }
    }

    /// The same bits as another type of the same size.
    pub fn reinterpret(&self, x: Typed, to: DType) -> Typed {
        self.wrapped(to, self.bitcast(Element::of(to), x.value))
    }

    /// Converts each lane. `BF16` is only ever reinterpreted.
    pub fn cast(&self, x: Typed, to: DType) -> Typed {
        let element = Element::of(to);
        let lanes = self.type_of(x.value).lanes;
        let value = match (x.dtype, to) {
            (from, _) if from == to => x.value,
            (DType::Bool, _) => {
                let number = |value| self.number(Scalar::int(to, value), lanes).value;
                self.select(x.value, number(1), number(0))
            }
            (DType::F16, _) => {
                let single = self.convert(Conversion::FromHalf, Element::F32, x.value);
                self.cast(Typed { value: single, dtype: DType::F32 }, to).value
            }
            (_, DType::Bool) => self.compare_with(Comparison::Ne, x.value, 0),
            (DType::F64, DType::F16) => {
                self.convert(Conversion::ToHalf, element, self.rounded_to_odd(x.value))
            }
            (_, DType::F16) => {
                self.convert(Conversion::ToHalf, element, self.cast(x, DType::F32).value)
            }
            (from, _) if from.is_float() && to.is_float() => {
                self.convert(Conversion::Resize, element, x.value)
            }
            (from, _) if from.is_float() => {
                let sign = if to.size() < 4 { Sign::Signed } else { Sign::of(to) };
                self.wrap(Stored::of(to), self.convert(Conversion::ToInt(sign), element, x.value))
            }
            (from, _) if to.is_float() => {
                let sign = if from.size() < 4 { Sign::Signed } else { Sign::of(from) };
                self.convert(Conversion::ToFloat(sign), element, x.value)
            }
            (from, _) => self.wrap(Stored::of(to), self.resize(element, Sign::of(from), x.value)),
        };
        Typed { value, dtype: to }
    }

    /// An `F64` as an `F32` whose last bit says whether anything was lost. Rounding that again gives
    /// what rounding the `F64` once would.
    fn rounded_to_odd(&self, x: Value) -> Value {
        let nearest = self.convert(Conversion::Resize, Element::F32, x);
        let back = self.convert(Conversion::Resize, Element::F64, nearest);
        let size = |value| self.unary(Unary::Abs, value);
        let is_less = |a, b| self.compare(Comparison::Lt(Sign::Signed), size(a), size(b));
        let bits = self.bitcast(Element::I32, nearest);
        let towards_zero = self.select(is_less(x, back), self.with(Binary::Add, bits, -1), bits);
        let is_inexact = self.binary(Binary::Or, is_less(x, back), is_less(back, x));
        let odd = self.select(is_inexact, self.with(Binary::Or, towards_zero, 1), bits);
        self.bitcast(Element::F32, odd)
    }

    /// `a op b`, for operands of one type. `Min` and `Max` are [`Binary`]'s.
    ///
    /// # Panics
    /// For `Pow`, and the `Rem` of floats, which are functions.
    pub fn arithmetic(&self, op: BinaryOp, a: Typed, b: Typed) -> Typed {
        let dtype = a.dtype;
        if dtype == DType::F16 {
            let wide = self.arithmetic(op, self.cast(a, DType::F32), self.cast(b, DType::F32));
            return if wide.dtype == DType::Bool { wide } else { self.cast(wide, dtype) };
        }
        let sign = Sign::of(dtype);
        let test = |op| Typed { value: self.compare(op, a.value, b.value), dtype: DType::Bool };
        let op = match op {
            BinaryOp::Eq => return test(Comparison::Eq),
            BinaryOp::Ne => return test(Comparison::Ne),
            BinaryOp::Lt => return test(Comparison::Lt(sign)),
            BinaryOp::Le => return test(Comparison::Le(sign)),
            BinaryOp::MulHigh if dtype.size() < 4 => {
                let product = self.binary(Binary::Mul, a.value, b.value);
                let value = self.with(Binary::Shr(sign), product, dtype.bits().into());
                return Typed { value, dtype };
            }
            BinaryOp::Add => Binary::Add,
            BinaryOp::Sub => Binary::Sub,
            BinaryOp::Mul => Binary::Mul,
            BinaryOp::MulHigh => Binary::MulHigh(sign),
            BinaryOp::Div => Binary::Div(sign),
            BinaryOp::Rem if dtype.is_int() => Binary::Rem(sign),
            BinaryOp::Min => Binary::Min(sign),
            BinaryOp::Max => Binary::Max(sign),
            BinaryOp::And => Binary::And,
            BinaryOp::Or => Binary::Or,
            BinaryOp::Xor => Binary::Xor,
            BinaryOp::Shl => Binary::Shl,
            BinaryOp::Shr => Binary::Shr(sign),
            BinaryOp::Rem | BinaryOp::Pow => unreachable!("{op:?} of {dtype} is a function"),
        };
        let value = self.binary(op, a.value, b.value);
        let may_overflow =
            matches!(op, Binary::Add | Binary::Sub | Binary::Mul | Binary::Shl | Binary::Div(_));
        if may_overflow { self.wrapped(dtype, value) } else { Typed { value, dtype } }
    }

    /// `-x`.
    pub fn negate(&self, x: Typed) -> Typed {
        let zero = Typed { value: self.zero(self.type_of(x.value)), ..x };
        match x.dtype {
            DType::F16 => Typed { value: self.with(Binary::Xor, x.value, 0x8000), ..x },
            dtype if dtype.is_float() => Typed { value: self.unary(Unary::Neg, x.value), ..x },
            _ => self.arithmetic(BinaryOp::Sub, zero, x),
        }
    }

    /// `~x`, or `!x` of a `Bool`.
    pub fn complement(&self, x: Typed) -> Typed {
        let value = self.not(x.value);
        if x.dtype == DType::Bool { Typed { value, ..x } } else { self.wrapped(x.dtype, value) }
    }
}
