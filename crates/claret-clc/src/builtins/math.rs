//! The mathematical and the common functions. The elementary ones are `claret_kernel`'s.

use std::f64::consts::PI;

use claret_kernel::math::{
    Format, abs, constant, exceeds, is_finite, negated_if, scale, sqrt, times_sign_of, with_sign_of,
};
use claret_kernel::{BinaryOp, DType, Scalar, UnaryOp as Op};
use claret_spmd::ir::{self, Binary, Comparison, Sign};
use claret_spmd::{Builder, Typed};

use super::generic::Body::{self, Direct, Formula, Library, Pair};
use super::generic::Domain::{ExactFloat, Float, Integer};
use super::generic::{Generic, Value, formula, generic};
use super::relational::{bits, has_sign_bit};
use super::{geometric, library};

/// Those that also have a `half_` and a `native_` name.
pub const RELAXED: &[&str] =
    &["cos", "exp", "exp2", "exp10", "log", "log2", "log10", "powr", "rsqrt", "sin", "sqrt", "tan"];

pub const DIVIDE: Generic = generic("divide", Float, "T:TT", Formula(|x| x[0] / x[1]));
pub const RECIPROCAL: Generic = generic("recip", Float, "T:T", Formula(|x| reciprocal(x[0])));

const fn unary(name: &'static str, op: Op) -> Generic {
    generic(name, Float, "T:T", Body::Unary(op))
}

#[rustfmt::skip]
pub const TABLE: &[Generic] = &[
    generic("mad", Float, "T:TTT", Direct(|b, x| b.fma(x[0].value, x[1].value, x[2].value))),
    generic("fma", ExactFloat, "T:TTT", Direct(fma)),
    generic("fabs", Float, "T:T", Direct(|b, x| b.unary(ir::Unary::Abs, x[0].value))),
    generic("sqrt", Float, "T:T", Direct(|b, x| b.unary(ir::Unary::Sqrt, x[0].value))),
    generic("fmin", Float, "T:TT", Direct(|b, x| ignoring_nan(b, Binary::Min(Sign::Signed), x))),
    generic("fmax", Float, "T:TT", Direct(|b, x| ignoring_nan(b, Binary::Max(Sign::Signed), x))),
    generic("pow", Float, "T:TT", Direct(pow)),
    generic("pown", Float, "T:TI", Direct(pown)),
    unary("acos", Op::Acos), unary("acosh", Op::Acosh), unary("asin", Op::Asin),
    unary("asinh", Op::Asinh), unary("atan", Op::Atan), unary("atanh", Op::Atanh),
    unary("ceil", Op::Ceil), unary("cos", Op::Cos), unary("cosh", Op::Cosh), unary("erf", Op::Erf),
    unary("exp", Op::Exp), unary("exp2", Op::Exp2), unary("exp10", Op::Exp10),
    unary("expm1", Op::Expm1), unary("floor", Op::Floor), unary("log", Op::Log),
    unary("log2", Op::Log2), unary("log10", Op::Log10), unary("log1p", Op::Log1p),
    unary("rint", Op::Round), unary("sin", Op::Sin), unary("sinh", Op::Sinh), unary("tan", Op::Tan),
    unary("tanh", Op::Tanh), unary("trunc", Op::Trunc),
    generic("acospi", Float, "T:T", Formula(|x| x[0].unary(Op::Acos) / PI)),
    generic("asinpi", Float, "T:T", Formula(|x| x[0].unary(Op::Asin) / PI)),
    generic("atanpi", Float, "T:T", Formula(|x| x[0].unary(Op::Atan) / PI)),
    generic("atan2", Float, "T:TT", Formula(|x| atan2(x[0], x[1], PI))),
    generic("atan2pi", Float, "T:TT", Formula(|x| atan2(x[0], x[1], 1.0))),
    generic("cbrt", Float, "T:T", Formula(|x| cbrt(x[0]))),
    generic("copysign", Float, "T:TT", Formula(|x| with_sign_of(x[1], abs(x[0])))),
    generic("cospi", Float, "T:T", Formula(|x| cospi(x[0]))),
    generic("erfc", Float, "T:T", Library(library::erfc)),
    generic("fdim", Float, "T:TT", Formula(|x| fdim(x[0], x[1]))),
    generic("fmod", Float, "T:TT", Formula(|x| x[0] % x[1])),
    generic("fract", ExactFloat, "T:TP", Pair(|x| fract(x[0]))),
    generic("frexp", Float, "T:TQ", Pair(|x| frexp(x[0]))),
    generic("hypot", Float, "T:TT", Formula(hypot)),
    generic("ilogb", Float, "I:T", Formula(|x| ilogb(x[0]))),
    generic("ldexp", Float, "T:TI", Formula(|x| ldexp(x[0], x[1]))),
    generic("lgamma", Float, "T:T", Library(library::lgamma)),
    generic("lgamma_r", Float, "T:TQ", Library(library::lgamma)),
    generic("logb", Float, "T:T", Formula(|x| logb(x[0]))),
    generic("maxmag", Float, "T:TT", Formula(|x| by_magnitude(x, x[0].max(x[1]), [x[1], x[0]]))),
    generic("minmag", Float, "T:TT", Formula(|x| by_magnitude(x, x[0].min(x[1]), [x[0], x[1]]))),
    generic("modf", Float, "T:TP", Pair(|x| modf(x[0]))),
    generic("nan", Integer, "F:T", Formula(|x| nan(x[0]))),
    generic("nextafter", ExactFloat, "T:TT", Formula(|x| next_after(x[0], x[1]))),
    generic("powr", Float, "T:TT", Formula(|x| powr(x[0], x[1]))),
    generic("remainder", Float, "T:TT", Library(library::remquo)),
    generic("remquo", Float, "T:TTQ", Library(library::remquo)),
    generic("rootn", Float, "T:TI", Formula(|x| rootn(x[0], x[1]))),
    generic("round", Float, "T:T", Formula(|x| round(x[0]))),
    generic("rsqrt", Float, "T:T", Formula(|x| reciprocal(sqrt(x[0])))),
    generic("sincos", Float, "T:TP", Pair(|x| [x[0].unary(Op::Sin), x[0].unary(Op::Cos)])),
    generic("sinpi", Float, "T:T", Formula(|x| sinpi(x[0]))),
    generic("tanpi", Float, "T:T", Formula(|x| tanpi(x[0].cast(DType::F64)))),
    generic("tgamma", Float, "T:T", Library(library::tgamma)),

    generic("degrees", Float, "T:T", Formula(|x| x[0] * (180.0 / PI))),
    generic("radians", Float, "T:T", Formula(|x| x[0] * (PI / 180.0))),
    generic("mix", Float, "T:TTT", Formula(|x| (x[1] - x[0]).mul_add(x[2], x[0]))),
    generic("step", Float, "T:TT", Formula(|x| x[1].lt(x[0]).select(constant(x[0], 0.0), 1.0))),
    generic("smoothstep", Float, "T:TTT", Formula(smoothstep)),
    generic("sign", Float, "T:T", Formula(|x| sign(x[0]))),
];

fn reciprocal(x: Value<'_>) -> Value<'_> {
    constant(x, 1.0) / x
}

fn is_nan(x: Value<'_>) -> Value<'_> {
    x.ne(x)
}

pub fn is_infinite(x: Value<'_>) -> Value<'_> {
    abs(x).eq(f64::INFINITY)
}

/// Whether `x` is finite and not zero.
fn is_ordinary(x: Value<'_>) -> Value<'_> {
    is_finite(x) & x.ne(0.0)
}

fn nan_if<'k>(condition: Value<'k>, x: Value<'k>) -> Value<'k> {
    condition.select(constant(x, f64::NAN), x)
}

fn fma(b: &Builder, x: &[Typed]) -> ir::Value {
    let wide = if x[0].dtype == DType::F16 { DType::F64 } else { x[0].dtype };
    let [p, q, r] = [0, 1, 2].map(|position| b.cast(x[position], wide).value);
    b.cast(Typed { value: b.fma(p, q, r), dtype: wide }, x[0].dtype).value
}

/// `op` gives its second operand if either is NaN, so a constant goes there.
fn ignoring_nan(b: &Builder, op: Binary, x: &[Typed]) -> ir::Value {
    let is_swapped = b.as_constant(x[0].value).is_some();
    let [first, second] =
        if is_swapped { [x[1].value, x[0].value] } else { [x[0].value, x[1].value] };
    b.select(b.compare(Comparison::Ne, second, second), first, b.binary(op, first, second))
}

fn constant_of(b: &Builder, x: Typed) -> Option<f64> {
    b.as_constant(x.value).map(|bits| Scalar::from_bits(x.dtype, bits).to_f64())
}

fn pow(b: &Builder, x: &[Typed]) -> ir::Value {
    if constant_of(b, x[1]) == Some(2.0) {
        return b.binary(Binary::Mul, x[0].value, x[0].value);
    }
    formula(b, x, |x| x[0].binary(BinaryOp::Pow, x[1])).value
}

fn pown(b: &Builder, x: &[Typed]) -> ir::Value {
    let base = x[0].value;
    if let Some(exponent @ 1..=8) = b.as_constant(x[1].value) {
        return (1..exponent).fold(base, |power, _| b.binary(Binary::Mul, power, base));
    }
    // Not every `int` is a `float`.
    formula(b, x, |x| {
        x[0].cast(DType::F64).binary(BinaryOp::Pow, x[1].cast(DType::F64)).cast(x[0].dtype())
    })
    .value
}

fn powr<'k>(x: Value<'k>, y: Value<'k>) -> Value<'k> {
    let is_indeterminate = (y.eq(0.0) & !is_ordinary(x)) | (x.eq(1.0) & !is_finite(y));
    nan_if(x.lt(0.0) | is_indeterminate, abs(x).binary(BinaryOp::Pow, y))
}

fn rootn<'k>(x: Value<'k>, n: Value<'k>) -> Value<'k> {
    let size = abs(x).cast(DType::F64);
    let degree = n.cast(DType::F64);
    let exponent = reciprocal(degree);
    let mut root = size.binary(BinaryOp::Pow, exponent);
    if x.dtype() == DType::F64 {
        // What rounding the exponent lost.
        let lost = (-exponent).mul_add(degree, 1.0) * exponent;
        root = is_ordinary(root).select(root.mul_add(lost * size.unary(Op::Log), root), root);
    }
    let root = root.cast(x.dtype());
    let is_odd = (n & 1).ne(0);
    nan_if(n.eq(0) | (x.lt(0.0) & !is_odd), is_odd.select(times_sign_of(x, root), root))
}

/// The angle of `(x, y)`, in units of which a half turn has so many.
fn atan2<'k>(y: Value<'k>, x: Value<'k>, half_turn: f64) -> Value<'k> {
    let is_steep = abs(x).lt(abs(y));
    let ratio = is_steep.select(abs(x), abs(y)) / is_steep.select(abs(y), abs(x));
    let ratio = abs(x).eq(abs(y)).select(x.eq(0.0).select(abs(x), 1.0), ratio);
    let angle = ratio.unary(Op::Atan) / (PI / half_turn);
    let angle = is_steep.select(constant(x, half_turn / 2.0) - angle, angle);
    with_sign_of(y, abs(has_sign_bit(x).select(constant(x, half_turn) - angle, angle)))
}

/// An estimate, and a step of Newton's method.
fn cbrt(x: Value<'_>) -> Value<'_> {
    let estimate = (abs(x).unary(Op::Log) * (1.0 / 3.0)).unary(Op::Exp);
    let root = (abs(x) / (estimate * estimate) - estimate).mul_add(1.0 / 3.0, estimate);
    is_ordinary(x).select(with_sign_of(x, root), x)
}

/// `x` less the nearest even number, which is exact.
fn half_turns(x: Value<'_>) -> Value<'_> {
    (x * 0.5).unary(Op::Round).mul_add(-2.0, x)
}

fn sinpi(x: Value<'_>) -> Value<'_> {
    let turns = half_turns(x);
    let size = abs(turns);
    let folded = exceeds(size, 0.5).select(constant(x, 1.0) - size, size);
    times_sign_of(folded.eq(0.0).select(x, turns), (folded * PI).unary(Op::Sin))
}

fn cospi(x: Value<'_>) -> Value<'_> {
    let size = abs(half_turns(x));
    size.eq(0.0).select(constant(x, 1.0), ((constant(x, 0.5) - size) * PI).unary(Op::Sin))
}

fn tanpi(x: Value<'_>) -> Value<'_> {
    sinpi(x) / cospi(x)
}

fn fdim<'k>(x: Value<'k>, y: Value<'k>) -> Value<'k> {
    x.le(y).select(constant(x, 0.0), x - y)
}

fn round(x: Value<'_>) -> Value<'_> {
    let whole = abs(x).unary(Op::Trunc);
    with_sign_of(x, constant(x, 0.5).le(abs(x) - whole).select(whole + 1.0, whole))
}

fn fract(x: Value<'_>) -> [Value<'_>; 2] {
    let floor = x.unary(Op::Floor);
    let one = Scalar::float(x.dtype(), 1.0);
    let below_one = Scalar::from_bits(x.dtype(), one.bits() - 1).to_f64();
    let fraction = (x - floor).min(below_one);
    [
        (is_infinite(x) | x.eq(0.0))
            .select(negated_if(has_sign_bit(x), constant(x, 0.0)), fraction),
        floor,
    ]
}

fn modf(x: Value<'_>) -> [Value<'_>; 2] {
    let whole = x.unary(Op::Trunc);
    [with_sign_of(x, is_infinite(x).select(constant(x, 0.0), abs(x - whole))), whole]
}

fn frexp(x: Value<'_>) -> [Value<'_>; 2] {
    let format = Format::of(x);
    let is_subnormal = abs(x).lt(format.least_normal());
    let normal = bits(is_subnormal.select(x / format.epsilon(), x));
    let field = (normal >> format.fraction_bits) & (2 * format.bias + 1);
    let exponent = field - (format.bias - 1);
    let fraction = (normal - (exponent << format.fraction_bits)).bitcast(format.float);
    let exponent = is_subnormal.select(exponent - format.fraction_bits, exponent);
    [is_ordinary(x).select(fraction, x), is_ordinary(x).select(exponent.cast(DType::I32), 0)]
}

fn ldexp<'k>(x: Value<'k>, n: Value<'k>) -> Value<'k> {
    let limit = 2 * Format::of(x).bias - 4;
    let [fraction, exponent] = frexp(x);
    // Only the second half of the scaling can round.
    scale(fraction, (exponent + n.max(-2 * limit).min(2 * limit)).max(-limit).min(limit))
}

fn ilogb(x: Value<'_>) -> Value<'_> {
    let exponent = frexp(x)[1] - 1;
    let special = x.eq(0.0).select(constant(exponent, i64::from(i32::MIN)), i64::from(i32::MAX));
    is_ordinary(x).select(exponent, special)
}

fn logb(x: Value<'_>) -> Value<'_> {
    let special = x.eq(0.0).select(constant(x, f64::NEG_INFINITY), abs(x));
    is_ordinary(x).select((frexp(x)[1] - 1).cast(x.dtype()), special)
}

fn hypot<'k>(x: &[Value<'k>]) -> Value<'k> {
    (is_infinite(x[0]) | is_infinite(x[1]))
        .select(constant(x[0], f64::INFINITY), geometric::norm(x))
}

/// The first of `choices` if `x[0]` is the smaller in size, and the second if `x[1]` is.
fn by_magnitude<'k>(x: &[Value<'k>], tied: Value<'k>, choices: [Value<'k>; 2]) -> Value<'k> {
    let tied = is_nan(x[0]).select(x[1], is_nan(x[1]).select(x[0], tied));
    abs(x[0]).lt(abs(x[1])).select(choices[0], abs(x[1]).lt(abs(x[0])).select(choices[1], tied))
}

fn nan(code: Value<'_>) -> Value<'_> {
    let dtype = match code.dtype().size() {
        2 => DType::F16,
        4 => DType::F32,
        _ => DType::F64,
    };
    let quiet = Scalar::float(dtype, f64::NAN).bits() as i64;
    let fraction_bits = Scalar::highest(dtype).bits().trailing_zeros();
    ((code & ((1 << fraction_bits) - 1)) | quiet).bitcast(dtype)
}

fn next_after<'k>(x: Value<'k>, towards: Value<'k>) -> Value<'k> {
    let grows = x.lt(towards) ^ has_sign_bit(x);
    let next = grows.select(bits(x) + 1, bits(x) - 1).bitcast(x.dtype());
    let least = constant(bits(x), 1).bitcast(x.dtype());
    let next = x.eq(0.0).select(negated_if(towards.lt(0.0), least), next);
    nan_if(is_nan(x) | is_nan(towards), x.eq(towards).select(towards, next))
}

fn smoothstep<'k>(x: &[Value<'k>]) -> Value<'k> {
    let t = ((x[2] - x[0]) / (x[1] - x[0])).max(0.0).min(1.0);
    t * t * t.mul_add(-2.0, 3.0)
}

fn sign(x: Value<'_>) -> Value<'_> {
    is_nan(x).select(constant(x, 0.0), x.eq(0.0).select(x, with_sign_of(x, constant(x, 1.0))))
}
