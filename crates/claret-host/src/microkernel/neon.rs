//! The microkernels for AArch64.
//!
//! Plain NEON multiplies bytes exactly no faster than floats, so it has no routine for them. The
//! dot products are written as assembly, since their intrinsics are not stable.

use std::arch::aarch64::*;
use std::arch::{asm, is_aarch64_feature_detected};

use pulp::aarch64::Neon;

use super::byte_step::byte_step;
use super::{Floats, Microkernel, Operands, ROWS, Routine, Widen, strips, tiles};

pub(super) fn available() -> impl Iterator<Item = Microkernel> {
    let all: [(_, _, Option<Routine>); _] = [
        (is_aarch64_feature_detected!("i8mm"), "NEON I8MM", Some(MixedDot::routine)),
        (is_aarch64_feature_detected!("dotprod"), "NEON DotProd", Some(SignedDot::routine)),
        (true, "NEON", None),
    ];
    all.into_iter().filter_map(|(present, name, bytes)| {
        (present && Neon::is_available()).then_some(Microkernel {
            name,
            lanes: 4,
            byte_columns: None,
            floats,
            halves: None,
            bytes,
            pairs: None,
            tiles: None,
            strips: exact_strips,
            rounding: None,
        })
    })
}

impl Widen for Neon {}

#[target_feature(enable = "neon")]
unsafe extern "C" fn exact_strips(operands: &Operands) {
    // SAFETY: the caller makes a routine's promises, among which is that there is NEON.
    unsafe { strips::multiply_exactly(Neon::new_unchecked(), operands) }
}

#[target_feature(enable = "neon")]
unsafe extern "C" fn floats(operands: &Operands) {
    // SAFETY: the caller makes a routine's promises, among which is that there is NEON.
    unsafe { tiles::multiply(Floats::<_, 4>(Neon::new_unchecked()), operands) }
}

/// A function that adds to each accumulator the products of the bytes of a word and of `b`'s lane.
macro_rules! dot {
    ($name:ident, $feature:literal, $instruction:literal) => {
        #[inline]
        #[target_feature(enable = $feature)]
        fn $name(mut accumulator: int32x4_t, word: u32, b: int32x4_t) -> int32x4_t {
            // SAFETY: the instruction belongs to this feature, and changes only `accumulator`.
            unsafe {
                asm!(
                    concat!($instruction, " {:v}.4s, {:v}.16b, {:v}.16b"),
                    inout(vreg) accumulator,
                    in(vreg) vdupq_n_u32(word),
                    in(vreg) b,
                    options(pure, nomem, nostack, preserves_flags),
                );
            }
            accumulator
        }
    };
}
dot!(usdot, "i8mm", "usdot");
dot!(sdot, "dotprod", "sdot");

byte_step!(MixedDot, "i8mm", int32x4_t, [ROWS, 4], vaddq_s32, |a, b, accumulator| {
    usdot(accumulator, a, b)
});

// `a·b = (a - 128)·b + 128·b`, where all rows share the last term.
byte_step!(SignedDot, "dotprod", int32x4_t, [5, 4], vaddq_s32, |a, b, accumulator| {
    let minus_last = sdot(vdupq_n_s32(0), 0x8080_8080, b);
    sdot(vsubq_s32(accumulator, minus_last), a ^ 0x8080_8080, b)
});
