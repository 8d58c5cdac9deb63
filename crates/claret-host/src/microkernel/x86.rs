//! The microkernels for AVX2 and AVX-512.
//!
//! VNNI multiplies a word of bytes in one instruction. Without it, the instruction for bytes
//! saturates its sums, which [`widened`] avoids.
//! Codes of up to four bits are too small to saturate it.

use std::arch::x86_64::*;

use bytemuck::{Zeroable, cast};
use pulp::x86::{V3, V4};
use pulp::{f32x8, f32x16, u32x8, u32x16};

use super::byte_step::byte_step;
use super::strips::rounded::{Dot, Rounded};
use super::strips::{self, RoundingRoutine};
use super::widened::{self, Widening, spreading};
use super::{Floats, Microkernel, Operands, ROWS, Routine, Step, Widen, tiles};

pub(super) fn available() -> impl Iterator<Item = Microkernel> {
    let avx2 = V3::is_available() && is_x86_feature_detected!("f16c");
    let avx512 = V4::is_available();
    let vnni256 = avx2 && is_x86_feature_detected!("avxvnni");
    let vnni512 = avx512 && is_x86_feature_detected!("avx512vnni");
    let widening = of_256_bits("AVX2", Widening256::routine, Nibbles256::ROUTINE);
    let all = [
        (vnni512, of_512_bits("AVX-512 VNNI", Dot512::routine, Vnni512::ROUTINE)),
        (avx512, of_512_bits("AVX-512", Widening512::routine, Nibbles512::ROUTINE)),
        (vnni256, of_256_bits("AVX-VNNI", Dot256::routine, Vnni256::ROUTINE)),
        (avx2, Microkernel { byte_columns: Some(widened::COLUMNS as u32), ..widening }),
    ];
    all.into_iter().filter_map(|(present, microkernel)| present.then_some(microkernel))
}

/// A function that makes a microkernel with the routines for floats of one vector width.
macro_rules! width {
    ($name:ident, $simd:ident, $lanes:literal, $features:literal) => {
        fn $name(name: &'static str, bytes: Routine, rounding: RoundingRoutine) -> Microkernel {
            #[target_feature(enable = $features)]
            unsafe extern "C" fn floats<const BYTES: usize>(operands: &Operands) {
                // SAFETY: the caller makes a routine's promises, which include these features.
                unsafe { tiles::multiply(Floats::<_, BYTES>($simd::new_unchecked()), operands) }
            }

            #[target_feature(enable = $features)]
            unsafe extern "C" fn exact_strips(operands: &Operands) {
                // SAFETY: as above.
                unsafe { strips::multiply_exactly($simd::new_unchecked(), operands) }
            }

            Microkernel {
                name,
                lanes: $lanes,
                byte_columns: None,
                floats: floats::<4>,
                halves: Some(floats::<2>),
                bytes: Some(bytes),
                pairs: None,
                tiles: None,
                strips: exact_strips,
                rounding: Some(rounding),
            }
        }
    };
}
width!(of_512_bits, V4, 16, "avx512f,avx512dq,avx512vl,avx512bw");
width!(of_256_bits, V3, 8, "avx2,fma,f16c");

impl Widen for V3 {
    #[inline(always)]
    unsafe fn halves(self, first: *const u8) -> f32x8 {
        // SAFETY: the caller promises the halves, and this is only offered where there is F16C.
        cast(unsafe { _mm256_cvtph_ps(_mm_loadu_si128(first.cast())) })
    }

    #[inline(always)]
    fn look_up(self, levels: &[f32; 16], codes: u32x8) -> f32x8 {
        let [first_eight, last_eight]: [__m256; 2] = cast(*levels);
        let low = self.avx2._mm256_permutevar8x32_ps(first_eight, cast(codes));
        let high = self.avx2._mm256_permutevar8x32_ps(last_eight, cast(codes));
        // A blend goes by each lane's sign, so the fourth bit moves there.
        let is_high = self.avx2._mm256_slli_epi32::<28>(cast(codes));
        cast(self.avx._mm256_blendv_ps(low, high, cast(is_high)))
    }
}

impl Widen for V4 {
    #[inline(always)]
    unsafe fn halves(self, first: *const u8) -> f32x16 {
        // SAFETY: the caller promises the halves, and `self` shows that there is AVX-512.
        cast(unsafe { _mm512_cvtph_ps(_mm256_loadu_si256(first.cast())) })
    }

    #[inline(always)]
    fn look_up(self, levels: &[f32; 16], codes: u32x16) -> f32x16 {
        cast(self.avx512f._mm512_permutexvar_ps(cast(codes), cast(*levels)))
    }
}

/// A [`Dot`], and its routine. The brackets hold its vectors of words and of floats.
macro_rules! dot {
    ($name:ident, $features:literal, $simd:ident, [$words:ty, $floats:ty], $most_bits:literal,
     |$codes:ident, $bytes:ident, $sums:ident| $multiply_add:expr, $finish:expr) => {
        /// Made only by its routine, so the processor has its instructions.
        #[derive(Clone, Copy)]
        struct $name;

        impl $name {
            const ROUTINE: RoundingRoutine =
                RoundingRoutine { routine: Self::routine, most_bits: $most_bits };

            #[target_feature(enable = $features)]
            unsafe extern "C" fn routine(operands: &Operands) {
                // SAFETY: the caller makes a routine's promises.
                unsafe { strips::multiply(Rounded(Self, $simd::new_unchecked()), operands) }
            }
        }

        impl Dot for $name {
            type Simd = $simd;

            #[inline(always)]
            fn multiply_add(self, codes: $words, bytes: $words, sums: $words) -> $words {
                let ($codes, $bytes, $sums) = (cast(codes), cast(bytes), cast(sums));
                // SAFETY: `self` shows that the processor has these instructions.
                cast(unsafe { $multiply_add })
            }

            #[inline(always)]
            fn finish(self, sums: $words) -> $floats {
                let $sums = cast(sums);
                // SAFETY: as above.
                cast(unsafe { $finish })
            }
        }
    };
}

dot!(
    Vnni512,
    "avx512f,avx512dq,avx512vl,avx512bw,avx512vnni",
    V4,
    [u32x16, f32x16],
    8,
    |codes, bytes, sums| _mm512_dpbusd_epi32(sums, codes, bytes),
    _mm512_cvtepi32_ps(sums)
);

dot!(
    Vnni256,
    "avx2,fma,f16c,avxvnni",
    V3,
    [u32x8, f32x8],
    8,
    |codes, bytes, sums| _mm256_dpbusd_avx_epi32(sums, codes, bytes),
    _mm256_cvtepi32_ps(sums)
);

// Each half of a word sums 16 products, of at most 15 × 127.
dot!(
    Nibbles512,
    "avx512f,avx512dq,avx512vl,avx512bw",
    V4,
    [u32x16, f32x16],
    4,
    |codes, bytes, sums| _mm512_add_epi16(sums, _mm512_maddubs_epi16(codes, bytes)),
    _mm512_cvtepi32_ps(_mm512_madd_epi16(sums, _mm512_set1_epi16(1)))
);

dot!(
    Nibbles256,
    "avx2,fma,f16c",
    V3,
    [u32x8, f32x8],
    4,
    |codes, bytes, sums| _mm256_add_epi16(sums, _mm256_maddubs_epi16(codes, bytes)),
    _mm256_cvtepi32_ps(_mm256_madd_epi16(sums, _mm256_set1_epi16(1)))
);

byte_step!(
    Dot512,
    "avx512f,avx512vnni",
    __m512i,
    [ROWS, 4],
    _mm512_add_epi32,
    |a, b, accumulator| {
        let a = _mm512_set1_epi32(a as i32);
        _mm512_dpbusd_epi32(accumulator, a, b)
    }
);

byte_step!(Dot256, "avx2,avxvnni", __m256i, [ROWS, 2], _mm256_add_epi32, |a, b, accumulator| {
    let a = _mm256_set1_epi32(a as i32);
    _mm256_dpbusd_avx_epi32(accumulator, a, b)
});

byte_step!(
    Widening512, "avx512f,avx512bw", __m512i, [ROWS, 4], _mm512_add_epi32, 2 in widened,
    |a, b, accumulator| {
        _mm512_add_epi32(accumulator, _mm512_madd_epi16(_mm512_set1_epi32(a as i32), b))
    }
);

byte_step!(
    Widening256, "avx2", __m256i, [ROWS, 2], _mm256_add_epi32, 2 in widened,
    |a, b, accumulator| {
        _mm256_add_epi32(accumulator, _mm256_madd_epi16(_mm256_set1_epi32(a as i32), b))
    }
);

byte_step!(
    Saturating512,
    "avx512f,avx512bw",
    __m512i,
    [ROWS, 4],
    _mm512_add_epi32,
    |a, b, accumulator| {
        let pairs = _mm512_maddubs_epi16(_mm512_set1_epi32(a as i32), b);
        _mm512_add_epi32(accumulator, _mm512_madd_epi16(pairs, _mm512_set1_epi16(1)))
    }
);

byte_step!(Saturating256, "avx2", __m256i, [4, 2], _mm256_add_epi32, |a, b, accumulator| {
    let pairs = _mm256_maddubs_epi16(_mm256_set1_epi32(a as i32), b);
    _mm256_add_epi32(accumulator, _mm256_madd_epi16(pairs, _mm256_set1_epi16(1)))
});

/// Implements [`Widening`] with a shuffle of so many bytes, an arithmetic shift of 16-bit lanes, and a
/// subtraction of words.
macro_rules! widening {
    ($name:ident, $saturating:ident, $bytes:literal, $shuffle:ident, $shift:ident, $subtract:ident) => {
        impl Widening for $name {
            const SATURATING: Routine = $saturating::routine;

            #[inline(always)]
            fn take_back(self, a: u32, b: Self::Vector, accumulator: Self::Vector) -> Self::Vector {
                let added = $saturating.multiply_add(a, b, Self::Vector::zeroed());
                // SAFETY: `self` shows that the processor has this instruction.
                unsafe { $subtract(accumulator, added) }
            }

            #[inline(always)]
            fn split(self, quads: Self::Vector) -> [Self::Vector; 2] {
                let first = cast(const { spreading::<$bytes>(0) });
                let last = cast(const { spreading::<$bytes>(2) });
                // SAFETY: `self` shows that the processor has these instructions.
                unsafe { [$shift::<8>($shuffle(quads, first)), $shift::<8>($shuffle(quads, last))] }
            }
        }
    };
}
widening!(Widening512, Saturating512, 64, _mm512_shuffle_epi8, _mm512_srai_epi16, _mm512_sub_epi32);
widening!(Widening256, Saturating256, 32, _mm256_shuffle_epi8, _mm256_srai_epi16, _mm256_sub_epi32);
