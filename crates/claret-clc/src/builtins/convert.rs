//! `convert_type` and `as_type`.

use claret_kernel::math::constant;
use claret_kernel::{BinaryOp, DType, Scalar, UnaryOp};
use claret_spmd::ir::{self, Values};
use claret_spmd::{Builder, Typed};

use super::Signature;
use super::generic::{Value, formula};
use super::relational::{bits, has_sign_bit};
use crate::types::{Number, Type};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Rounding {
    Nearest,
    TowardsZero,
    Up,
    Down,
}

impl Rounding {
    /// Takes a rounding's suffix off `name`.
    pub fn split(name: &str) -> (&str, Option<Self>) {
        match name.rsplit_once('_') {
            Some((stem, "rte")) => (stem, Some(Self::Nearest)),
            Some((stem, "rtz")) => (stem, Some(Self::TowardsZero)),
            Some((stem, "rtp")) => (stem, Some(Self::Up)),
            Some((stem, "rtn")) => (stem, Some(Self::Down)),
            _ => (name, None),
        }
    }
}

#[derive(Clone, Copy)]
pub struct Convert {
    pub to: Number,
    pub is_saturating: bool,
    pub rounding: Option<Rounding>,
}

/// Converts as a cast does. A scalar is splatted, and `true` is -1 in a vector.
pub fn convert_number(b: &Builder, x: Typed, to: Number) -> ir::Value {
    if x.dtype == DType::Bool && to.is_vector() && to.dtype != DType::Bool {
        let [set, clear] = [-1, 0].map(|it| b.number(Scalar::int(to.dtype, it), to.lanes).value);
        return b.select(x.value, set, clear);
    }
    let value = b.cast(x, to.dtype).value;
    if b.type_of(value).lanes < to.lanes { b.splat(value, to.lanes) } else { value }
}

/// The nearest integer of type `to`. NaN gives 0.
pub fn saturate(mut x: Value<'_>, to: DType) -> Value<'_> {
    let from = x.dtype();
    if from.is_int() && Scalar::highest(to).bits() < Scalar::highest(from).bits() {
        x = x.min(Scalar::highest(to).to_i64());
    }
    if from.is_int() && Scalar::lowest(from).to_i64() < Scalar::lowest(to).to_i64() {
        x = x.max(Scalar::lowest(to).to_i64());
    }
    x.cast(to)
}

impl Convert {
    pub fn named(name: &str) -> Option<Self> {
        let (name, rounding) = Rounding::split(name.strip_prefix("convert_")?);
        let stem = name.strip_suffix("_sat");
        let to = Number::named(stem.unwrap_or(name))?;
        let is_valid = to.dtype.is_int() || (to.dtype.is_float() && stem.is_none());
        is_valid.then_some(Self { to, is_saturating: stem.is_some(), rounding })
    }

    pub fn signature(self, given: &[Type]) -> Option<Signature> {
        let from = given.first()?.number()?;
        let dtype = if from.dtype == DType::Bool { DType::I32 } else { from.dtype };
        Signature::new(&[self.to.with(dtype).into()], self.to)
    }

    pub fn emit(self, b: &Builder, mut x: Typed) -> ir::Value {
        let to = self.to.dtype;
        let op = match self.rounding {
            None => None,
            Some(Rounding::Nearest) => Some(UnaryOp::Round),
            Some(Rounding::TowardsZero) => Some(UnaryOp::Trunc),
            Some(Rounding::Up) => Some(UnaryOp::Ceil),
            Some(Rounding::Down) => Some(UnaryOp::Floor),
        };
        if let Some(op) = op.filter(|_| x.dtype.is_float() && to.is_int()) {
            x = formula(b, &[x], |x| x[0].unary(op));
        }
        if self.is_saturating {
            return formula(b, &[x], |x| saturate(x[0], to)).value;
        }
        let nearest = b.cast(x, to);
        let is_exact = x.dtype.size() < to.size() || x.dtype == to;
        match self.rounding {
            Some(rounding) if rounding != Rounding::Nearest && to.is_float() && !is_exact => {
                formula(b, &[x, nearest], |x| redirect(x[0], x[1], rounding)).value
            }
            _ => nearest.value,
        }
    }
}

/// The float that `rounding` makes of `x`, from the `nearest` one.
fn redirect<'k>(x: Value<'k>, nearest: Value<'k>, rounding: Rounding) -> Value<'k> {
    let back = nearest.cast(x.dtype());
    let mut is_over = x.lt(back);
    let mut is_under = back.lt(x);
    if x.dtype().is_int() {
        // Converting back saturates.
        let beyond = Scalar::highest(x.dtype()).to_f64() + 1.0;
        is_over = is_over | constant(nearest, beyond).le(nearest);
        is_under = is_under | nearest.eq(f64::NEG_INFINITY);
    }
    let is_negative = has_sign_bit(nearest);
    let never = constant(is_negative, 0);
    let (grows, shrinks) = match rounding {
        Rounding::Up => (is_under & !is_negative, is_under & is_negative),
        Rounding::Down => (is_over & is_negative, is_over & !is_negative),
        _ => (never, (is_under & is_negative) | (is_over & !is_negative)),
    };
    let bits = bits(nearest);
    grows.select(bits + 1, shrinks.select(bits - 1, bits)).bitcast(nearest.dtype())
}

/// The bytes of `x` as a `to`, which has as many.
pub fn reinterpret(b: &Builder, x: Typed, to: Number) -> ir::Value {
    if b.type_of(x.value).lanes == to.lanes {
        return b.reinterpret(x, to.dtype).value;
    }
    let from = x.dtype.unsigned();
    let unsigned = to.dtype.unsigned();
    let lanes = b.unpack(b.reinterpret(x, from).value);
    // A vector of three has room for a fourth lane.
    let lane = |position: usize| Typed { value: lanes[position.min(lanes.len() - 1)], dtype: from };
    let shifted = |op, x: Typed, bytes: usize| {
        b.arithmetic(op, x, b.number(Scalar::int(x.dtype, 8 * bytes as i64), 1))
    };
    let result = |position: usize| {
        let start = position * unsigned.size();
        let first = start / from.size();
        let mut bits = b.cast(shifted(BinaryOp::Shr, lane(first), start % from.size()), unsigned);
        for next in 1..unsigned.size() / from.size() {
            let part =
                shifted(BinaryOp::Shl, b.cast(lane(first + next), unsigned), next * from.size());
            bits = b.arithmetic(BinaryOp::Or, bits, part);
        }
        b.reinterpret(bits, to.dtype).value
    };
    b.pack(&(0..to.lanes.into()).map(result).collect::<Values>())
}
