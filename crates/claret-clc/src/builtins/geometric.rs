//! The geometric functions.

use claret_kernel::DType;
use claret_kernel::math::{abs, constant, exceeds, sqrt, with_sign_of};
use claret_spmd::ir::{self, Binary};
use claret_spmd::{Builder, Typed};

use super::generic::Body::{Direct, Formula};
use super::generic::Domain::Float;
use super::generic::{Generic, Value, generic};
use super::math::is_infinite;

pub const TABLE: &[Generic] = &[
    generic("dot", Float, "S:TT", Direct(dot)),
    generic("cross", Float, "T:XX", Formula(|x| cross(x[0], x[1]))),
    generic("length", Float, "S:T", Formula(|x| norm(&lanes(x[0])))),
    generic("distance", Float, "S:TT", Formula(|x| norm(&lanes(x[0] - x[1])))),
    generic("normalize", Float, "T:T", Formula(|x| normalize(x[0]))),
    generic("fast_length", Float, "S:T", Formula(|x| plain_norm(&lanes(x[0])))),
    generic("fast_distance", Float, "S:TT", Formula(|x| plain_norm(&lanes(x[0] - x[1])))),
    generic("fast_normalize", Float, "T:T", Formula(|x| plain_normalize(x[0]))),
];

pub fn lanes(x: Value<'_>) -> Vec<Value<'_>> {
    (0..x.lanes()).map(|lane| x.lane(lane)).collect()
}

fn dot(b: &Builder, x: &[Typed]) -> ir::Value {
    let [left, right] = [0, 1].map(|position| b.unpack(x[position].value));
    let first = b.binary(Binary::Mul, left[0], right[0]);
    left.iter().zip(&right).skip(1).fold(first, |sum, (&p, &q)| b.fma(p, q, sum))
}

fn cross<'k>(x: Value<'k>, y: Value<'k>) -> Value<'k> {
    let minor = |i, j| x.lane(i) * y.lane(j) - x.lane(j) * y.lane(i);
    let lanes = [minor(1, 2), minor(2, 0), minor(0, 1), constant(x.lane(0), 0.0)];
    x.builder().pack(&lanes[..x.lanes() as usize])
}

fn plain_norm<'k>(x: &[Value<'k>]) -> Value<'k> {
    sqrt(x[1..].iter().fold(x[0] * x[0], |sum, &it| it.mul_add(it, sum)))
}

/// A power of two that keeps the greatest square among `x` from overflow and underflow, and its
/// reciprocal.
fn safe_scale<'k>(x: &[Value<'k>]) -> [Value<'k>; 2] {
    let (safe, shift) = if x[0].dtype() == DType::F64 { (450, 600) } else { (50, 90) };
    let size = x[1..].iter().fold(abs(x[0]), |sum, &it| sum + abs(it));
    [shift, -shift].map(|shift| {
        let if_small = size.lt(2_f64.powi(-safe)).select(constant(size, 2_f64.powi(shift)), 1.0);
        exceeds(size, 2_f64.powi(safe)).select(constant(size, 2_f64.powi(-shift)), if_small)
    })
}

/// The root of the sum of the squares of `x`.
pub fn norm<'k>(x: &[Value<'k>]) -> Value<'k> {
    let [scale, back] = safe_scale(x);
    plain_norm(&x.iter().map(|&it| it * scale).collect::<Vec<_>>()) * back
}

fn plain_normalize(x: Value<'_>) -> Value<'_> {
    let length = plain_norm(&lanes(x));
    x / length.eq(0.0).select(constant(length, 1.0), length)
}

fn normalize(x: Value<'_>) -> Value<'_> {
    let is_any_infinite =
        lanes(x).into_iter().map(is_infinite).reduce(|p, q| p | q).expect("it has a lane");
    let direction = is_infinite(x).select(with_sign_of(x, constant(x, 1.0)), x * 0.0);
    let x = is_any_infinite.select(direction, x);
    plain_normalize(x * safe_scale(&lanes(x))[0])
}
