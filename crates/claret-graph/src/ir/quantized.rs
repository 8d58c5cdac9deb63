//! Quantised values: small integer codes, and what turns them into numbers.
//!
//! QDQ, MatMulNBits, bitsandbytes and GGUF all lower to this one form. Where the codes lie in their
//! file, and how long a block is, shows in the expressions' own indices.

use std::sync::Arc;

use claret_kernel::{BinaryOp, DType, Scalar, UnaryOp};

use crate::{Expr, Kind};

/// What a quantised value's code is like.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Format {
    /// There are two to this power codes. It is at most 8.
    pub bits: u32,
    /// The least of them.
    pub least: i32,
    /// The `F32` that each code stands for, from 0 on, if that is not the code itself.
    pub levels: Option<Arc<[Scalar]>>,
    /// The narrowest type that the model lets the other operand of a product be rounded to.
    pub partner: DType,
}

impl Format {
    /// Codes of so many `bits`, from `least` on.
    pub fn integers(bits: u32, least: i32) -> Self {
        Self { bits, least, levels: None, partner: DType::F32 }
    }

    /// Codes that pick one of `levels`, whose number is a power of two.
    pub fn table(levels: impl IntoIterator<Item = f32>) -> Self {
        let levels: Arc<[Scalar]> = levels.into_iter().map(Scalar::from).collect();
        Self { levels: Some(levels.clone()), ..Self::integers(levels.len().ilog2(), 0) }
    }

    /// The format whose codes are the values of `dtype`, if that is an integer of at most 8 bits or an
    /// 8-bit float.
    fn of(dtype: DType) -> Option<Self> {
        match dtype {
            DType::U8 => Some(Self::integers(8, 0)),
            DType::I8 => Some(Self::integers(8, -128)),
            DType::Narrow(narrow) if narrow.is_float8() => Some(Self::integers(8, 0)),
            DType::Narrow(narrow) => Some(Self::integers(narrow.bits(), narrow.int_range()?.0)),
            _ => None,
        }
    }
}

/// The number `(level(code) - zero) * scale + offset`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Quantized {
    /// What the code is like.
    pub format: Format,
    /// An integer in the format's range, or an 8-bit float.
    pub code: Expr,
    /// An `F32` or an `I32`, as is the number.
    pub zero: Expr,
    /// Of the same type.
    pub scale: Expr,
    /// Of the same type.
    pub offset: Expr,
}

/// Entry `code` of `levels`, as a tree of selections.
fn level(levels: &[Scalar], code: &Expr) -> Expr {
    if let &[only] = levels {
        return only.into();
    }
    let (low, high) = levels.split_at(levels.len() / 2);
    let is_high = code.binary(BinaryOp::And, code.literal(low.len() as f64)).cast(DType::Bool);
    is_high.select(level(high, code), level(low, code))
}

impl Quantized {
    /// `(code - zero) * scale`, which have one type.
    pub fn new(format: Format, code: Expr, zero: Expr, scale: Expr) -> Self {
        Self { format, code, offset: zero.literal(0.0), zero, scale }
    }

    /// `(code - zero) * scale`, where the code's type says what its format is. One that has none, such
    /// as `I32` or a 4-bit float, is left to plain arithmetic.
    pub fn linear(code: &Expr, zero: Expr, scale: Expr) -> Expr {
        match Format::of(code.dtype()).filter(|_| zero.dtype() != DType::F64) {
            Some(format) if code.dtype().is_narrow() && format.bits < 8 => {
                Self::new(format, code.cast(DType::I32), zero, scale).into()
            }
            Some(format) => Self::new(format, code.clone(), zero, scale).into(),
            None => (code.cast(zero.dtype()) - zero) * scale,
        }
    }

    /// The code, the zero point, the scale and the offset.
    pub fn parts(&self) -> [&Expr; 4] {
        [&self.code, &self.zero, &self.scale, &self.offset]
    }

    /// The same, with each of those passed through `edit`.
    pub fn map(&self, edit: impl FnMut(&Expr) -> Expr) -> Self {
        let [code, zero, scale, offset] = self.parts().map(edit);
        Self { format: self.format.clone(), code, zero, scale, offset }
    }

    /// Whether its levels are the integers that its codes are.
    pub fn is_uniform(&self) -> bool {
        self.format.levels.is_none() && self.code.dtype().is_int()
    }

    /// Whether the offset is anything but zero.
    pub fn has_offset(&self) -> bool {
        self.offset != self.offset.literal(0.0)
    }

    /// The number, in plain arithmetic.
    pub fn arithmetic(&self) -> Expr {
        let level = match &self.format.levels {
            Some(levels) => level(levels, &self.code),
            None => self.code.cast(self.zero.dtype()),
        };
        let scaled = (level - &self.zero) * &self.scale;
        if self.has_offset() { scaled + &self.offset } else { scaled }
    }
}

impl From<Quantized> for Expr {
    fn from(quantized: Quantized) -> Self {
        if quantized.parts().iter().all(|part| part.as_constant().is_some()) {
            return quantized.arithmetic();
        }
        Self::new(quantized.zero.dtype(), Kind::Dequantize(quantized.into()))
    }
}

impl Expr {
    /// The byte of type `dtype` that is `steps` from `zero`, rounded to even and saturated.
    pub(crate) fn rounding(steps: &Self, zero: f64, dtype: DType) -> Self {
        (steps.unary(UnaryOp::Round) + steps.literal(zero)).cast(dtype)
    }

    /// The `F32` steps and the zero point, if this is such a [rounding](Self::rounding).
    pub(crate) fn as_rounding(&self) -> Option<(&Self, f64)> {
        let Kind::Cast(sum) = self.kind() else { return None };
        let Kind::Binary(BinaryOp::Add, whole, zero) = sum.kind() else { return None };
        let Kind::Unary(UnaryOp::Round, steps) = whole.kind() else { return None };
        let zero = zero.as_constant()?;
        let is_code = matches!(self.dtype(), DType::U8 | DType::I8)
            && zero.cast(self.dtype()).cast(DType::F32) == zero;
        is_code.then_some((steps, zero.to_f64()))
    }

    /// The quantised value that this is, under any casts between floats.
    pub fn as_quantized(&self) -> Option<&Quantized> {
        match self.without_float_casts().kind() {
            Kind::Dequantize(quantized) => Some(quantized),
            _ => None,
        }
    }
}
