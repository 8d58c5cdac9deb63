//! The fields of `F32` and `F64`, and the small operations that every function is made of.

use crate::{DType, Operand, Scalar, UnaryOp, Value};

/// An IEEE 754 binary format.
#[derive(Clone, Copy)]
pub struct Format {
    /// The type that has it.
    pub float: DType,
    /// The unsigned integers of the same size.
    pub unsigned: DType,
    /// The signed ones.
    pub signed: DType,
    /// That size.
    pub bits: i64,
    /// The significand's bits, less the implied one.
    pub fraction_bits: i64,
    /// What is added to an exponent to store it, which is also the largest exponent.
    pub bias: i64,
}

impl Format {
    const F32: Self = Self {
        float: DType::F32,
        unsigned: DType::U32,
        signed: DType::I32,
        bits: 32,
        fraction_bits: 23,
        bias: 127,
    };
    const F64: Self = Self {
        float: DType::F64,
        unsigned: DType::U64,
        signed: DType::I64,
        bits: 64,
        fraction_bits: 52,
        bias: 1023,
    };

    /// The format of an `F32` or `F64`.
    pub fn of(x: Value<'_>) -> Self {
        if x.dtype() == DType::F64 { Self::F64 } else { Self::F32 }
    }

    /// The distance from 1 to the next number.
    pub fn epsilon(self) -> f64 {
        0.5_f64.powi(self.fraction_bits as i32)
    }

    /// The least positive number that is not subnormal.
    pub fn least_normal(self) -> f64 {
        if self.float == DType::F64 { f64::MIN_POSITIVE } else { f32::MIN_POSITIVE.into() }
    }

    /// `2^exponent`, which must be a normal number.
    pub fn power_of_two(self, exponent: Value<'_>) -> Value<'_> {
        ((exponent.cast(self.signed) + self.bias) << self.fraction_bits).bitcast(self.float)
    }
}

/// A finite number's size, as `significand * 2^exponent`.
pub(super) struct Unpacked<'k> {
    /// An unsigned integer.
    pub significand: Value<'k>,
    /// A signed integer.
    pub exponent: Value<'k>,
}

impl<'k> Unpacked<'k> {
    pub fn of(x: Value<'k>) -> Self {
        let format = Format::of(x);
        let bits = abs(x).bitcast(format.signed);
        // Subnormals have the exponent of the least normal numbers, and no implied bit.
        let field = (bits >> format.fraction_bits).max(1);
        Self {
            significand: (bits - ((field - 1) << format.fraction_bits)).bitcast(format.unsigned),
            exponent: field - (format.bias + format.fraction_bits),
        }
    }
}

/// `x * 2^exponent`. The power itself may be out of range, so it is applied in halves.
pub fn scale<'k>(x: Value<'k>, exponent: Value<'k>) -> Value<'k> {
    let format = Format::of(x);
    let half = exponent >> 1;
    x * format.power_of_two(half) * format.power_of_two(exponent - half)
}

/// `value`, with the type of `like`.
pub fn constant<'k>(like: Value<'k>, value: impl Operand<'k>) -> Value<'k> {
    value.value(like.builder(), like.ty())
}

/// `|x|`.
pub fn abs(x: Value<'_>) -> Value<'_> {
    x.unary(UnaryOp::Abs)
}

/// `√x`.
pub fn sqrt(x: Value<'_>) -> Value<'_> {
    x.unary(UnaryOp::Sqrt)
}

/// Whether `x` is greater than `limit`, which NaN is not.
pub fn exceeds(x: Value<'_>, limit: f64) -> Value<'_> {
    constant(x, limit).lt(x)
}

/// The lesser of `x` and `limit`, by a selection that lets NaN through.
pub(super) fn at_most(x: Value<'_>, limit: f64) -> Value<'_> {
    let limit = x.builder().constant(Scalar::float(x.dtype(), limit));
    limit.lt(x).select(limit, x)
}

/// Whether `x` is neither infinite nor NaN.
pub fn is_finite(x: Value<'_>) -> Value<'_> {
    abs(x).lt(f64::INFINITY)
}

/// `-x` where `condition` holds, and `x` elsewhere.
pub fn negated_if<'k>(condition: Value<'k>, x: Value<'k>) -> Value<'k> {
    condition.select(-x, x)
}

fn sign_bit(x: Value<'_>) -> Value<'_> {
    let format = Format::of(x);
    x.bitcast(format.unsigned) & (1 << (format.bits - 1))
}

/// `magnitude`, whose sign bit is clear, with the sign of `x`.
pub fn with_sign_of<'k>(x: Value<'k>, magnitude: Value<'k>) -> Value<'k> {
    (sign_bit(x) | magnitude.bitcast(x.dtype().unsigned())).bitcast(x.dtype())
}

/// An odd function of `x`, from its value at `|x|`.
pub fn times_sign_of<'k>(x: Value<'k>, value: Value<'k>) -> Value<'k> {
    (sign_bit(x) ^ value.bitcast(x.dtype().unsigned())).bitcast(x.dtype())
}

/// Whether `condition` holds in any lane.
pub(super) fn any_lane(condition: Value<'_>) -> Value<'_> {
    let flags = condition.select(condition.builder().int(1), 0);
    (1..flags.lanes()).fold(flags.lane(0), |any, lane| any | flags.lane(lane)).ne(0)
}
