//! The integer functions, and those that integers share with floats.

use claret_kernel::math::constant;
use claret_kernel::{BinaryOp, DType, Scalar, UnaryOp};
use claret_spmd::ir::{self, Binary};
use claret_spmd::{Builder, Typed};

use super::convert::saturate;
use super::generic::Body::{Direct, Formula, Unary};
use super::generic::Domain::{Any, Integer, Word};
use super::generic::{Generic, Value, formula, generic};

#[rustfmt::skip]
pub const TABLE: &[Generic] = &[
    generic("min", Any, "T:TT", Direct(|b, x| b.arithmetic(BinaryOp::Min, x[1], x[0]).value)),
    generic("max", Any, "T:TT", Direct(|b, x| b.arithmetic(BinaryOp::Max, x[1], x[0]).value)),
    generic("clamp", Any, "T:TTT", Direct(clamp)),
    generic("mul24", Word, "T:TT", Direct(product)),
    generic("mad24", Word, "T:TTT", Direct(|b, x| b.binary(Binary::Add, product(b, x), x[2].value))),
    generic("rotate", Integer, "T:TT", Direct(rotate)),
    generic("abs", Integer, "U:T", Unary(UnaryOp::Abs)),
    generic("abs_diff", Integer, "U:TT", Formula(|x| x[0].max(x[1]) - x[0].min(x[1]))),
    generic("add_sat", Integer, "T:TT", Formula(|x| add_sat(x[0], x[1]))),
    generic("sub_sat", Integer, "T:TT", Formula(|x| sub_sat(x[0], x[1]))),
    generic("hadd", Integer, "T:TT", Formula(|x| (x[0] & x[1]) + ((x[0] ^ x[1]) >> 1))),
    generic("rhadd", Integer, "T:TT", Formula(|x| (x[0] | x[1]) - ((x[0] ^ x[1]) >> 1))),
    generic("clz", Integer, "T:T", Unary(UnaryOp::Clz)),
    generic("ctz", Integer, "T:T", Formula(|x| (!x[0] & (x[0] - 1)).unary(UnaryOp::Popcount))),
    generic("popcount", Integer, "T:T", Unary(UnaryOp::Popcount)),
    generic("mul_hi", Integer, "T:TT", Formula(|x| x[0].binary(BinaryOp::MulHigh, x[1]))),
    generic("mad_hi", Integer, "T:TTT", Formula(|x| x[0].binary(BinaryOp::MulHigh, x[1]) + x[2])),
    generic("mad_sat", Integer, "T:TTT", Formula(mad_sat)),
    generic("upsample", Integer, "W:TU", Formula(upsample)),
];

fn clamp(b: &Builder, x: &[Typed]) -> ir::Value {
    b.arithmetic(BinaryOp::Min, b.arithmetic(BinaryOp::Max, x[0], x[1]), x[2]).value
}

fn product(b: &Builder, x: &[Typed]) -> ir::Value {
    b.binary(Binary::Mul, x[0].value, x[1].value)
}

fn rotate(b: &Builder, x: &[Typed]) -> ir::Value {
    if x[0].dtype.size() >= 4 {
        return b.binary(Binary::RotateLeft, x[0].value, x[1].value);
    }
    let rotated = formula(b, x, |x| {
        let mask = i64::from(x[0].dtype().bits()) - 1;
        let [bits, count] = [x[0], x[1]].map(unsigned);
        ((bits << (count & mask)) | (bits >> (-count & mask))).bitcast(x[0].dtype())
    });
    rotated.value
}

fn unsigned(x: Value<'_>) -> Value<'_> {
    x.bitcast(x.dtype().unsigned())
}

/// Each bit is the sign of `x`.
fn spread_sign(x: Value<'_>) -> Value<'_> {
    x >> (i64::from(x.dtype().bits()) - 1)
}

/// The greatest value of a signed type, or the least if `x` is negative.
fn limit_towards(x: Value<'_>) -> Value<'_> {
    spread_sign(x) ^ Scalar::highest(x.dtype()).to_i64()
}

fn add_sat<'k>(x: Value<'k>, y: Value<'k>) -> Value<'k> {
    if !x.dtype().is_signed() {
        return x + y.min(!x);
    }
    let sum = x + y;
    ((x ^ sum) & (y ^ sum)).lt(0).select(limit_towards(x), sum)
}

fn sub_sat<'k>(x: Value<'k>, y: Value<'k>) -> Value<'k> {
    if !x.dtype().is_signed() {
        return x - y.min(x);
    }
    let difference = x - y;
    ((x ^ y) & (x ^ difference)).lt(0).select(limit_towards(x), difference)
}

fn mad_sat<'k>(x: &[Value<'k>]) -> Value<'k> {
    let dtype = x[0].dtype();
    if dtype.size() < 8 {
        let wide = if dtype.is_signed() { DType::I64 } else { DType::U64 };
        return saturate(x[0].cast(wide) * x[1].cast(wide) + x[2].cast(wide), dtype);
    }
    let low = x[0] * x[1] + x[2];
    let high = x[0].binary(BinaryOp::MulHigh, x[1]) + unsigned(low).lt(unsigned(x[2])).cast(dtype);
    if !dtype.is_signed() {
        return high.ne(0).select(constant(low, -1), low);
    }
    let high = high + spread_sign(x[2]);
    high.eq(spread_sign(low)).select(low, limit_towards(high))
}

fn upsample<'k>(x: &[Value<'k>]) -> Value<'k> {
    let wide = if x[0].dtype().size() == 4 { DType::I64 } else { DType::I32 };
    (x[0].cast(wide) << i64::from(x[0].dtype().bits())) | x[1].cast(wide)
}
