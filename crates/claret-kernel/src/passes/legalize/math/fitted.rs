//! `exp`, `erf`, `tanh`, `sin` and `cos` on `F32`, with no table, so that they run on whole vectors.
//!
//! The first three rest on `e^x = 2^n · e^r` with `|r| ≤ ln 2 / 2`. The coefficients are weighted
//! minimax fits, rounded to `f32` one at a time with the rest refitted. The results are within
//! 3 ULP whether or not `MulAdd` is fused. Each clamp is a selection that lets NaN through.

use std::f64::consts::{FRAC_1_PI, LN_2, LOG2_E};

use super::format::{any_lane, at_most, with_sign_of};
use super::series::polynomial;
use crate::DType::{F32, U32};
use crate::{UnaryOp, Value};

/// `(e^r - 1 - r) / r²`, lowest power first.
const EXP_HIGHER_TERMS: [f64; 5] = [0.49999997, 0.16666546, 0.04166743, 0.008366264, 0.0013871065];

/// `-ln(erfc a) / a - 1` for `a` from 0 to 4, lowest power first.
const ERF_EXPONENT: [f64; 9] = [
    0.12837917,
    0.63661957,
    0.102776304,
    -0.01914782,
    -0.00016951174,
    0.0016756874,
    -0.00063737086,
    0.00011886366,
    -9.388234e-6,
];

/// `(sin r - r) / r³` in powers of `r²`, for `|r| ≤ π / 2`.
const SINE_HIGHER_TERMS: [f64; 5] =
    [-0.16666667, 0.008333331, -0.00019840879, 2.7525864e-6, -2.3896222e-8];

/// π / 2 in parts. All but the last have 11 bits, so that their multiples are exact up to 2¹³.
const QUARTER_TURN: [f64; 4] =
    [1.5703125, 0.0004837512969970703, 7.549533620476723e-8, 2.5633440682570896e-12];

const LARGEST_ANGLE: f32 = 8192.0;

/// The leading bits of ln 2, few enough that a product with any `n` is exact.
const LN_2_HI: f64 = 355.0 / 512.0;

/// Adding this to a small float rounds it to an integer, which lands in the low bits.
const ROUNDER: f64 = (3 << 22) as f64;

const EXPONENT_BIAS: f64 = 127.0;

/// `op` of an `F32`, if it has a fitted form. `general` is its other form.
pub fn function<'k>(
    op: UnaryOp,
    x: Value<'k>,
    general: impl FnOnce() -> Value<'k>,
) -> Option<Value<'k>> {
    Some(match op {
        UnaryOp::Exp => exp(x),
        UnaryOp::Erf => erf(x),
        UnaryOp::Tanh => tanh(x),
        UnaryOp::Sin | UnaryOp::Cos => sinusoid(op, x, general),
        _ => return None,
    })
}

fn exp(x: Value<'_>) -> Value<'_> {
    // Results that round to zero are selected, since computing them is slow on some processors.
    let vanishes = x.lt(-104.0);
    let zero = x.builder().zero(x.ty());
    let (n, rest) = reduce(vanishes.select(zero, at_most(x, 89.0)), 2.0 * EXPONENT_BIAS);
    // 2^n itself may be out of range, so it is applied in halves.
    let half = n >> 1;
    vanishes.select(zero, (rest + 1.0) * power_of_two(half) * power_of_two(n - half))
}

fn erf(x: Value<'_>) -> Value<'_> {
    let a = at_most(x.unary(UnaryOp::Abs), 4.0);
    let exponent = polynomial(a, &ERF_EXPONENT).mul_add(a, a);
    with_sign_of(x, exp_minus_one(-exponent).unary(UnaryOp::Abs))
}

fn tanh(x: Value<'_>) -> Value<'_> {
    let a = at_most(x.unary(UnaryOp::Abs), 10.0);
    let grown = exp_minus_one(a + a);
    with_sign_of(x, grown / (grown + 2.0))
}

/// `Sin` or `Cos`. For angles too large to reduce this way, `general` takes over.
fn sinusoid<'k>(op: UnaryOp, x: Value<'k>, general: impl FnOnce() -> Value<'k>) -> Value<'k> {
    let k = x.builder();
    let a = x.unary(UnaryOp::Abs);
    let lead = f64::from(op == UnaryOp::Cos);
    let shifted = a.mul_add(FRAC_1_PI, lead / 2.0) + ROUNDER;
    let quarters = (shifted - ROUNDER).mul_add(2.0, -lead);
    let r = QUARTER_TURN.iter().fold(a, |rest, part| quarters.mul_add(-part, rest));
    let sine = (polynomial(r * r, &SINE_HIGHER_TERMS) * (r * r)).mul_add(r, r);
    let mut sign = shifted.bitcast(U32) << 31;
    if op == UnaryOp::Sin {
        sign = sign ^ (x.bitcast(U32) & 0x8000_0000);
    }
    let result = k.variable((sine.bitcast(U32) ^ sign).bitcast(F32));
    let is_far = k.constant(LARGEST_ANGLE).lt(a);
    k.when(any_lane(is_far), || result.set(is_far.select(general(), result.get())));
    result.get()
}

/// `e^x - 1`, where `e^x` is a normal number.
fn exp_minus_one(x: Value<'_>) -> Value<'_> {
    let (n, rest) = reduce(x, EXPONENT_BIAS);
    let scale = power_of_two(n);
    rest.mul_add(scale, scale - 1.0)
}

/// A `U32` whose low bits are `n + bias`, and `e^r - 1`.
fn reduce(x: Value<'_>, bias: f64) -> (Value<'_>, Value<'_>) {
    let shifted = x.mul_add(LOG2_E, ROUNDER + bias);
    let n = shifted - (ROUNDER + bias);
    let r = n.mul_add(LN_2_HI - LN_2, n.mul_add(-LN_2_HI, x));
    (shifted.bitcast(U32), polynomial(r, &EXP_HIGHER_TERMS).mul_add(r * r, r))
}

fn power_of_two(biased: Value<'_>) -> Value<'_> {
    (biased << 23).bitcast(F32)
}
