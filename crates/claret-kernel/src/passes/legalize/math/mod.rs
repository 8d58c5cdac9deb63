//! The maths library in kernel IR, for targets that have none, or none that is fast on vectors.
//!
//! Each function is written once for `F32` and `F64`: it reduces its argument to a short range,
//! and sums a Taylor series there. Five that models spend their time in also have [fitted] forms
//! for `F32`, which are shorter.
//!
//! Results are within the bounds that OpenCL sets, with the special cases of
//! [`Scalar`](crate::Scalar), whether or not `MulAdd` is fused. They rely on subnormals, and on
//! division and square roots that are correctly rounded.

mod angle;
mod circular;
mod erf;
mod exponential;
pub(super) mod fitted;
mod format;
mod hyperbolic;
mod logarithm;
mod pair;
mod remainder;
mod series;

use self::angle::Angle;
pub use self::format::{
    Format, abs, constant, exceeds, is_finite, negated_if, scale, sqrt, times_sign_of, with_sign_of,
};
use crate::{BinaryOp, DType, UnaryOp, Value};

/// The quickest form of the transcendental function `op` of an `F32` or `F64`, for a target on which
/// `MulAdd` is always fused.
pub fn fused(op: UnaryOp, x: Value<'_>) -> Value<'_> {
    let general = || match op {
        UnaryOp::Exp2 | UnaryOp::Exp2Normal => exponential::exp2(x),
        UnaryOp::RoundTf32 => super::float::round_tf32(x),
        UnaryOp::Sin => circular::sin(x, Angle::fused),
        UnaryOp::Cos => circular::cos(x, Angle::fused),
        UnaryOp::Tan => circular::tan(x, Angle::fused),
        _ => unary(op, x).unwrap_or_else(|| x.unary(op)),
    };
    let fitted = if x.dtype() == DType::F32 { fitted::function(op, x, general) } else { None };
    fitted.unwrap_or_else(general)
}

/// `op` of an `F32` or `F64`, or nothing if it is an instruction.
pub(super) fn unary(op: UnaryOp, x: Value<'_>) -> Option<Value<'_>> {
    use UnaryOp::*;
    Some(match op {
        Exp2 | Exp2Normal if x.dtype() == DType::F32 => return None,
        Exp => exponential::exp(x),
        Exp2 | Exp2Normal => exponential::exp2(x),
        Exp10 => exponential::exp10(x),
        Expm1 => exponential::expm1(x),
        Log => logarithm::log(x),
        Log2 => logarithm::log2(x),
        Log10 => logarithm::log10(x),
        Log1p => logarithm::log1p(x),
        Erf => erf::erf(x),
        Sin => circular::sin(x, Angle::of),
        Cos => circular::cos(x, Angle::of),
        Tan => circular::tan(x, Angle::of),
        Asin => circular::asin(x),
        Acos => circular::acos(x),
        Atan => circular::atan(x),
        Sinh => hyperbolic::sinh(x),
        Cosh => hyperbolic::cosh(x),
        Tanh => hyperbolic::tanh(x),
        Asinh => hyperbolic::asinh(x),
        Acosh => hyperbolic::acosh(x),
        Atanh => hyperbolic::atanh(x),
        Neg | Abs | Not | Clz | Popcount | Floor | Ceil | Trunc | Round | RoundTf32 | Sqrt
        | IsNan | IsInf => return None,
    })
}

/// `op` of two values, or nothing if it is an instruction.
pub fn binary<'k>(op: BinaryOp, a: Value<'k>, b: Value<'k>) -> Option<Value<'k>> {
    match op {
        BinaryOp::Pow => Some(exponential::pow(a, b)),
        BinaryOp::Rem if a.dtype().is_float() => Some(remainder::fmod(a, b)),
        _ => None,
    }
}
