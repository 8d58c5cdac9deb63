//! Payne and Hanek's reduction of an angle of any size to within an eighth of a turn of an axis.
//!
//! An angle is `m · 2^e` radians, or `m · 2^e / 2π` turns. The bits of `1 / 2π` that `2^e` moves
//! above the binary point add only whole turns. So three words from there on, times the integer
//! `m`, give the part of a turn in fixed point. Words are as wide as the float. No float is nearer
//! to an axis than two words can tell, with a whole significand to spare.

use std::f64::consts::{FRAC_2_PI, FRAC_PI_2, FRAC_PI_4};
use std::iter::once;

use super::format::{Format, Unpacked, any_lane, constant, exceeds, is_finite, negated_if};
use crate::{BinaryOp, DType, UnaryOp, Value};

/// `π / 2` as sums of three floats, and the largest angles that those reduce to full precision.
const SINGLE_QUARTER_TURN: ([f64; 3], f64) =
    ([1.5707963705062866, -4.371138828673793e-8, -1.7151245100058819e-15], 1e4);
const DOUBLE_QUARTER_TURN: ([f64; 3], f64) =
    ([FRAC_PI_2, 6.123233995736766e-17, -1.4973849048591698e-33], 1e9);

/// The bits of `1 / 2π` after the binary point, as far as the largest `f64` needs them.
const TURNS_PER_RADIAN: [u64; 19] = [
    0x28be_60db_9391_054a,
    0x7f09_d5f4_7d4d_3770,
    0x36d8_a566_4f10_e410,
    0x7f94_58ea_f7ae_f158,
    0x6dc9_1b8e_9093_74b8,
    0x0192_4bba_8274_6487,
    0x3f87_7ac7_2c4a_69cf,
    0xba20_8d7d_4bae_d121,
    0x3a67_1c09_ad17_df90,
    0x4e64_758e_60d4_ce7d,
    0x2721_17e2_ef7e_4a0e,
    0xc7fe_25ff_f781_6603,
    0xfbcb_c462_d682_9b47,
    0xdb4d_9fb3_c9f2_c26d,
    0xd3d1_8fd9_a797_fa8b,
    0x5d49_eeb1_faf9_7c5e,
    0xcf41_ce7d_e294_a4ba,
    0x9afe_d7ec_47e3_5742,
    0x1580_cc11_bf1e_daea,
];

/// The bits of `π / 4` after the binary point.
const EIGHTH_TURN: u64 = 0xc90f_daa2_2168_c234;

/// `quadrant · π / 2 + offset`, less whole turns.
pub(super) struct Angle<'k> {
    /// An unsigned integer, of which only the low two bits count.
    pub quadrant: Value<'k>,
    /// At most `π / 4` in size, or NaN if the angle was not finite.
    pub offset: Value<'k>,
}

/// A fraction in fixed point, as two unsigned words.
struct Fraction<'k> {
    high: Value<'k>,
    low: Value<'k>,
}

impl<'k> Angle<'k> {
    /// As [`Self::of`], by Cody and Waite's shorter way unless an angle is huge. It needs `MulAdd` fused.
    pub fn fused(radians: Value<'k>) -> Self {
        let k = radians.builder();
        let format = Format::of(radians);
        let (parts, limit) =
            if format.float == DType::F64 { DOUBLE_QUARTER_TURN } else { SINGLE_QUARTER_TURN };
        // Adding this rounds to an integer, which lands in the low bits.
        let rounder = 1.5 / format.epsilon();
        let shifted = radians.mul_add(FRAC_2_PI, rounder);
        let quarters = shifted - rounder;
        let quadrant = k.variable(shifted.bitcast(format.unsigned));
        let offset =
            k.variable(parts.iter().fold(radians, |rest, part| quarters.mul_add(-part, rest)));
        let is_huge = exceeds(radians, limit);
        k.when(any_lane(is_huge), || {
            let exact = Self::of(radians);
            quadrant.set(is_huge.select(exact.quadrant, quadrant.get()));
            offset.set(is_huge.select(exact.offset, offset.get()));
        });
        Self { quadrant: quadrant.get(), offset: offset.get() }
    }

    /// Reduces `radians`, which is not negative.
    pub fn of(radians: Value<'k>) -> Self {
        let format = Format::of(radians);
        let turn = part_of_turn(radians);
        // The top two bits count quarter turns. The rest is signed, from the nearest of those.
        let quadrant = (turn.high + (1 << (format.bits - 3))) >> (format.bits - 2);
        let high = shifted_left(turn.high, turn.low, constant(turn.high, 2));
        let is_negative = high.bitcast(format.signed).lt(0);
        let size = |word: Value<'k>| is_negative.select(!word, word);
        let quarter_turns = Fraction { high: size(high), low: size(turn.low << 2) };
        let offset = negated_if(is_negative, in_radians(quarter_turns, format));

        let is_reduced = radians.lt(FRAC_PI_4);
        Self {
            quadrant: is_reduced.select(constant(quadrant, 0), quadrant),
            offset: is_reduced.select(radians, is_finite(radians).select(offset, f64::NAN)),
        }
    }
}

/// The high word of two, after they are shifted left together by less than a word.
fn shifted_left<'k>(high: Value<'k>, low: Value<'k>, count: Value<'k>) -> Value<'k> {
    let bits = i64::from(high.dtype().bits());
    high << count | low >> (constant(count, bits) - count)
}

/// `1 / 2π` in words of the format's size, from the one before the binary point.
fn table(format: Format) -> Vec<i64> {
    let words = |bits: u64| {
        (0..64 / format.bits).rev().map(move |place| (bits >> (place * format.bits)) as i64)
    };
    once(0).chain(TURNS_PER_RADIAN.into_iter().flat_map(words)).collect()
}

/// The first three words of the fraction of `2^exponent / 2π`.
fn window(exponent: Value<'_>, format: Format) -> [Value<'_>; 3] {
    let first_bit = (exponent + format.bits).bitcast(format.unsigned);
    let first_word = first_bit >> i64::from(format.bits.ilog2());
    let last_first_word = (format.bias - format.fraction_bits + format.bits) / format.bits;
    let table = table(format);
    // Kernels have no constant arrays, so a word is looked up by selections.
    let word = |offset: usize| {
        let candidate = |start: i64| constant(first_word, table[start as usize + offset]);
        (1..=last_first_word)
            .fold(candidate(0), |other, start| first_word.eq(start).select(candidate(start), other))
    };
    [0, 1, 2].map(|at| shifted_left(word(at), word(at + 1), first_bit & (format.bits - 1)))
}

/// How far `radians` is past a whole turn. It must be at least a half.
fn part_of_turn(radians: Value<'_>) -> Fraction<'_> {
    let Unpacked { significand, exponent } = Unpacked::of(radians);
    let [first, second, third] = window(exponent, Format::of(radians));
    let from_third = significand.binary(BinaryOp::MulHigh, third);
    let low = significand * second + from_third;
    let carry = low.lt(from_third).cast(low.dtype());
    let high = significand * first + significand.binary(BinaryOp::MulHigh, second) + carry;
    Fraction { high, low }
}

/// The nearest float. The product with `π / 2` is taken on integers, so there is one rounding.
fn in_radians(quarter_turns: Fraction<'_>, format: Format) -> Value<'_> {
    let zeros = quarter_turns.high.unary(UnaryOp::Clz);
    let normalised = shifted_left(quarter_turns.high, quarter_turns.low, zeros);
    let product = normalised.binary(BinaryOp::MulHigh, (EIGHTH_TURN >> (64 - format.bits)) as i64);
    let exponent = -zeros.bitcast(format.signed) + (1 - format.bits);
    product.cast(format.float) * format.power_of_two(exponent)
}
