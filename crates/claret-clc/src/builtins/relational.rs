//! The relational functions.

use claret_kernel::math::{abs, constant, is_finite};
use claret_kernel::{DType, Scalar, UnaryOp};
use claret_spmd::ir::{self, Comparison, Sign};
use claret_spmd::{Builder, Typed};

use super::generic::Body::{Direct, Formula, Unary};
use super::generic::Domain::{Any, ExactFloat, Float, Integer};
use super::generic::{Generic, Value, generic};
use super::geometric::lanes;
use crate::types::Number;

#[rustfmt::skip]
pub const TABLE: &[Generic] = &[
    generic("select", Any, "T:TTM", Direct(select)),
    generic("bitselect", Any, "T:TTT", Formula(bitselect)),
    generic("isequal", Float, "R:TT", Formula(|x| x[0].eq(x[1]))),
    generic("isnotequal", Float, "R:TT", Formula(|x| x[0].ne(x[1]))),
    generic("isgreater", Float, "R:TT", Formula(|x| x[1].lt(x[0]))),
    generic("isgreaterequal", Float, "R:TT", Formula(|x| x[1].le(x[0]))),
    generic("isless", Float, "R:TT", Formula(|x| x[0].lt(x[1]))),
    generic("islessequal", Float, "R:TT", Formula(|x| x[0].le(x[1]))),
    generic("islessgreater", Float, "R:TT", Formula(|x| x[0].lt(x[1]) | x[1].lt(x[0]))),
    generic("isordered", Float, "R:TT", Formula(|x| x[0].eq(x[0]) & x[1].eq(x[1]))),
    generic("isunordered", Float, "R:TT", Formula(|x| x[0].ne(x[0]) | x[1].ne(x[1]))),
    generic("isfinite", Float, "R:T", Formula(|x| is_finite(x[0]))),
    generic("isinf", Float, "R:T", Unary(UnaryOp::IsInf)),
    generic("isnan", Float, "R:T", Unary(UnaryOp::IsNan)),
    generic("isnormal", ExactFloat, "R:T", Formula(|x| is_normal(x[0]))),
    generic("signbit", ExactFloat, "R:T", Formula(|x| has_sign_bit(x[0]))),
    generic("any", Integer, "i:T", Formula(|x| across(x[0], |p, q| p | q))),
    generic("all", Integer, "i:T", Formula(|x| across(x[0], |p, q| p & q))),
];

/// The signed integer with the same bits.
pub fn bits(x: Value<'_>) -> Value<'_> {
    x.bitcast(Number::scalar(x.dtype()).signed().dtype)
}

pub fn has_sign_bit(x: Value<'_>) -> Value<'_> {
    bits(x).lt(0)
}

fn is_normal(x: Value<'_>) -> Value<'_> {
    let fraction_bits = Scalar::highest(x.dtype()).bits().trailing_zeros();
    let least = Scalar::from_bits(x.dtype(), 1 << fraction_bits).to_f64();
    constant(x, least).le(abs(x)) & is_finite(x)
}

/// The highest bit of each lane, combined.
fn across<'k>(x: Value<'k>, combine: fn(Value<'k>, Value<'k>) -> Value<'k>) -> Value<'k> {
    has_sign_bit(lanes(x).into_iter().reduce(combine).expect("it has a lane"))
}

fn select(b: &Builder, x: &[Typed]) -> ir::Value {
    let mask = x[2];
    let condition = if b.type_of(mask.value).is_vector() {
        let signed = b.reinterpret(mask, Number::scalar(mask.dtype).signed().dtype);
        b.compare_with(Comparison::Lt(Sign::Signed), signed.value, 0)
    } else {
        b.cast(mask, DType::Bool).value
    };
    b.select(condition, x[1].value, x[0].value)
}

fn bitselect<'k>(x: &[Value<'k>]) -> Value<'k> {
    let [cleared, set, mask] = [x[0], x[1], x[2]].map(bits);
    (cleared ^ ((cleared ^ set) & mask)).bitcast(x[0].dtype())
}
