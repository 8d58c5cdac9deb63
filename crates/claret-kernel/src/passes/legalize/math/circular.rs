//! The sine, the cosine and the tangent, and their inverses.

use std::f64::consts::{FRAC_PI_4, SQRT_2};

use super::angle::Angle;
use super::format::{abs, constant, exceeds, negated_if, sqrt, times_sign_of};
use super::pair::Precise;
use super::series::{alternating, factorial, odd_series, series};
use crate::Value;

/// The tangents of one and of three sixteenths of a turn.
const LOW_TANGENT: f64 = SQRT_2 - 1.0;
const HIGH_TANGENT: f64 = SQRT_2 + 1.0;

impl<'k> Angle<'k> {
    fn sine_of_offset(&self) -> Value<'k> {
        odd_series(self.offset, FRAC_PI_4, |n| alternating(n + 1) / factorial(2 * n + 3))
    }

    fn cosine_of_offset(&self) -> Value<'k> {
        let square = self.offset * self.offset;
        let coefficient = |n| alternating(n + 1) / factorial(2 * n + 2);
        series(square, FRAC_PI_4 * FRAC_PI_4, coefficient).mul_add(square, 1.0)
    }

    fn is_near_vertical(&self) -> Value<'k> {
        (self.quadrant & 1).ne(0)
    }

    fn sine(&self) -> Value<'k> {
        let size = self.is_near_vertical().select(self.cosine_of_offset(), self.sine_of_offset());
        negated_if((self.quadrant & 2).ne(0), size)
    }
}

/// How an angle that is not negative is reduced.
type Reduction<'k> = fn(Value<'k>) -> Angle<'k>;

pub(super) fn sin<'k>(x: Value<'k>, reduce: Reduction<'k>) -> Value<'k> {
    times_sign_of(x, reduce(abs(x)).sine())
}

pub(super) fn cos<'k>(x: Value<'k>, reduce: Reduction<'k>) -> Value<'k> {
    let angle = reduce(abs(x));
    Angle { quadrant: angle.quadrant + 1, ..angle }.sine()
}

pub(super) fn tan<'k>(x: Value<'k>, reduce: Reduction<'k>) -> Value<'k> {
    let angle = reduce(abs(x));
    let sine = angle.sine_of_offset();
    let cosine = angle.cosine_of_offset();
    let numerator = angle.is_near_vertical().select(-cosine, sine);
    let denominator = angle.is_near_vertical().select(sine, cosine);
    times_sign_of(x, numerator / denominator)
}

/// `quarter_turns · π / 2 + radians`, where `quarter_turns` is zero or a power of two.
fn turned<'k>(quarter_turns: Value<'k>, radians: Value<'k>) -> Value<'k> {
    let half_pi = Precise::HALF_PI.pair(radians);
    quarter_turns.mul_add(half_pi.hi, quarter_turns.mul_add(half_pi.lo, radians))
}

/// For a `size` of at most a half, its arcsine. For a larger one, its arccosine, which is
/// `2 asin √((1 - size) / 2)`.
fn angle_to_nearer_axis(size: Value<'_>) -> Value<'_> {
    let coefficient = |n: i32| {
        let binomial: f64 = (0..=n).map(|i| f64::from(2 * i + 1) / f64::from(2 * i + 2)).product();
        binomial / f64::from(2 * n + 3)
    };
    let is_steep = exceeds(size, 0.5);
    let sine = is_steep.select(sqrt(size.mul_add(-0.5, 0.5)), size);
    let angle = odd_series(sine, 0.5, coefficient);
    is_steep.select(angle + angle, angle)
}

pub(super) fn asin(x: Value<'_>) -> Value<'_> {
    let angle = angle_to_nearer_axis(abs(x));
    times_sign_of(x, exceeds(abs(x), 0.5).select(turned(constant(x, 1.0), -angle), angle))
}

pub(super) fn acos(x: Value<'_>) -> Value<'_> {
    let angle = times_sign_of(x, angle_to_nearer_axis(abs(x)));
    let is_steep = exceeds(abs(x), 0.5);
    let quarter_turns = is_steep.select(x.lt(0.0).select(constant(x, 2.0), 0.0), 1.0);
    turned(quarter_turns, negated_if(!is_steep, angle))
}

/// Measures from the nearest of 0, `π / 4` and `π / 2`, by the tangent of a difference.
pub(super) fn atan(x: Value<'_>) -> Value<'_> {
    let size = abs(x);
    let is_low = size.lt(LOW_TANGENT);
    let is_high = exceeds(size, HIGH_TANGENT);
    let choose = |low, middle, high| is_low.select(low, is_high.select(high, middle));
    let number = |value: f64| constant(x, value);

    let numerator = choose(size, size - 1.0, number(-1.0));
    let denominator = choose(number(1.0), size + 1.0, size);
    let quarter_turns = choose(number(0.0), number(0.5), number(1.0));
    let coefficient = |n| alternating(n + 1) / f64::from(2 * n + 3);
    let difference = odd_series(numerator / denominator, LOW_TANGENT, coefficient);
    times_sign_of(x, turned(quarter_turns, difference))
}
