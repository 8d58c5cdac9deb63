//! Strips times floats that are rounded to bytes, with a scale for each run, so that integer dot
//! instructions do the work.

// Arrays that are indexed by constants stay in registers.
#![allow(clippy::needless_range_loop)]

use std::arch::x86_64::*;
use std::hint::black_box;

use bytemuck::{Pod, Zeroable, cast};
use pulp::Simd;

use super::record::Record;
use super::{Accumulators, Method, ROUNDED_RUN, STRIP, WIDEST, padded, vector_of};
use crate::microkernel::Widen;

/// The most vectors of columns that share each word of the left operand: a strip, or two of wider vectors.
const VECTORS: usize = 2;

type Words<D> = <<D as Dot>::Simd as Simd>::u32s;
type Floats<D> = <<D as Dot>::Simd as Simd>::f32s;

/// An instruction set's sums of the products of a run's bytes with codes.
pub(in crate::microkernel) trait Dot: Copy {
    type Simd: Widen;

    /// Adds the products of four unsigned `codes` and four signed `bytes` to each word of `sums`.
    fn multiply_add(self, codes: Words<Self>, bytes: Words<Self>, sums: Words<Self>)
    -> Words<Self>;

    fn finish(self, sums: Words<Self>) -> Floats<Self>;
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(in crate::microkernel) struct Run {
    bytes: [u32; ROUNDED_RUN / 4],
    scale: f32,
    /// The sum of the bytes.
    sum: f32,
}

#[derive(Clone, Copy)]
pub(in crate::microkernel) struct Rounded<D: Dot>(pub D, pub D::Simd);

impl<D: Dot> Rounded<D> {
    /// The vectors of columns that a tile of so many rows meets at once.
    #[inline(always)]
    fn vectors(height: usize) -> usize {
        Self::strips(height) * STRIP / D::Simd::F32_LANES
    }

    /// The strip of a `vector`, and its number there.
    #[inline(always)]
    fn locate(vector: usize) -> (usize, usize) {
        let per_strip = STRIP / D::Simd::F32_LANES;
        (vector / per_strip, vector % per_strip)
    }

    /// Each row's sums of products with the codes in `records` that go with the run of this `number`.
    ///
    /// # Safety
    /// The records must exist, and have that run.
    #[inline(always)]
    unsafe fn dots<const BITS: u32, const HEIGHT: usize>(
        self,
        run: &[Run; HEIGHT],
        records: [Record; WIDEST],
        number: usize,
    ) -> [[Words<D>; VECTORS]; HEIGHT] {
        let Self(dot, simd) = self;
        let fields = (8 / BITS) as usize;
        let mask = simd.splat_u32s(0x0101_0101 * ((1 << BITS) - 1));
        let mut dots = [[Words::<D>::zeroed(); VECTORS]; HEIGHT];
        let words = ROUNDED_RUN / 4 / fields;
        // Unrolled, a tall tile's additions would be reordered until they spilled from 16 registers.
        let is_rolled = HEIGHT > 2 && D::Simd::REGISTER_COUNT < 32;
        let turns = if is_rolled { black_box(words) } else { words };
        for word in 0..turns {
            for field in 0..fields {
                let shift = simd.splat_u32s(field as u32 * BITS);
                let mut codes = [Words::<D>::zeroed(); VECTORS];
                for vector in 0..Self::vectors(HEIGHT) {
                    let (strip, within) = Self::locate(vector);
                    // SAFETY: the caller promises it.
                    let all =
                        unsafe { records[strip].codes::<D::Simd>(number * words + word, within) };
                    codes[vector] = simd.and_u32s(simd.wrapping_dyn_shr_u32s(all, shift), mask);
                }
                for row in 0..HEIGHT {
                    let bytes = simd.splat_u32s(run[row].bytes[word * fields + field]);
                    for vector in 0..Self::vectors(HEIGHT) {
                        dots[row][vector] =
                            dot.multiply_add(codes[vector], bytes, dots[row][vector]);
                    }
                }
            }
        }
        dots
    }

    /// Adds the products of the run of this `number` in its block to `sums`.
    ///
    /// # Safety
    /// As for [`Self::dots`].
    #[inline(always)]
    unsafe fn add_run<const BITS: u32, const HEIGHT: usize>(
        self,
        run: &[Run; HEIGHT],
        records: [Record; WIDEST],
        number: usize,
        sums: &mut Accumulators<HEIGHT>,
    ) {
        let Self(dot, simd) = self;
        // All that branches on the format comes first. A branch among the products would have the
        // compiler put half of them off, and spill their operands.
        let mut zeros = [Floats::<D>::zeroed(); VECTORS];
        let mut scales = zeros;
        for vector in 0..Self::vectors(HEIGHT) {
            let (strip, within) = Self::locate(vector);
            let record = records[strip];
            // SAFETY: the caller promises it.
            let offsets = unsafe {
                zeros[vector] = record.zeros(simd, within);
                scales[vector] = record.scales(simd, within);
                record.offsets(simd, within)
            };
            let Some(offsets) = offsets else { continue };
            for row in 0..HEIGHT {
                let terms = simd.splat_f32s(run[row].sum * run[row].scale);
                let sum = vector_of::<D::Simd>(&mut sums[row][strip], within);
                *sum = simd.mul_add_e_f32s(terms, offsets, *sum);
            }
        }

        // SAFETY: as above.
        let dots = unsafe { self.dots::<BITS, HEIGHT>(run, records, number) };
        for row in 0..HEIGHT {
            let bytes = simd.splat_f32s(run[row].sum);
            let own_scale = simd.splat_f32s(run[row].scale);
            for vector in 0..Self::vectors(HEIGHT) {
                let (strip, within) = Self::locate(vector);
                let products = dot.finish(dots[row][vector]);
                let steps = simd.negate_mul_add_e_f32s(zeros[vector], bytes, products);
                let sum = vector_of::<D::Simd>(&mut sums[row][strip], within);
                *sum = simd.mul_add_e_f32s(steps, simd.mul_f32s(scales[vector], own_scale), *sum);
            }
        }
    }
}

impl Run {
    /// `terms`, rounded to bytes.
    #[inline]
    #[target_feature(enable = "avx2")]
    fn of(terms: [f32; ROUNDED_RUN]) -> Self {
        // Compared as bits, a NaN is the largest, and so reaches the results.
        let [a, b, c, d]: [__m256i; 4] = cast(terms);
        let size = |bits| _mm256_and_si256(bits, _mm256_set1_epi32(i32::MAX));
        let larger = |x, y| _mm256_max_epi32(x, y);
        let sizes = larger(larger(size(a), size(b)), larger(size(c), size(d)));
        let scale = f32::from_bits(across_lanes(sizes, larger) as u32) / f32::from(i8::MAX);
        if !scale.is_normal() {
            return Self { scale, ..Self::zeroed() };
        }

        let inverse = _mm256_set1_ps(scale.recip());
        let round = |bits| _mm256_cvtps_epi32(_mm256_mul_ps(cast(bits), inverse));
        let [a, b, c, d] = [round(a), round(b), round(c), round(d)];
        let add = |x, y| _mm256_add_epi32(x, y);
        let sum = across_lanes(add(add(a, b), add(c, d)), add);
        // Packing keeps the two halves of a vector apart, so the words are then put back in order.
        let packed = _mm256_packs_epi16(_mm256_packs_epi32(a, b), _mm256_packs_epi32(c, d));
        let bytes = _mm256_permutevar8x32_epi32(packed, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));
        Self { bytes: cast(bytes), scale, sum: sum as f32 }
    }
}

/// The lanes of `x`, combined pairwise.
#[inline]
#[target_feature(enable = "avx2")]
fn across_lanes(x: __m256i, combine: impl Fn(__m256i, __m256i) -> __m256i) -> i32 {
    let fours = combine(x, _mm256_permute2x128_si256::<1>(x, x));
    let twos = combine(fours, _mm256_srli_si256::<8>(fours));
    _mm256_cvtsi256_si32(combine(twos, _mm256_srli_si256::<4>(twos)))
}

impl<D: Dot> Method for Rounded<D> {
    type Run = Run;
    const TERMS: usize = ROUNDED_RUN;

    /// One row is bound by memory, which is fastest when read in order.
    #[inline(always)]
    fn strips(height: usize) -> usize {
        if height == 1 { 1 } else { VECTORS * D::Simd::F32_LANES / STRIP }
    }

    #[inline(always)]
    fn stage(self, terms: &[f32]) -> Run {
        // SAFETY: every processor that has a `Dot` has AVX2.
        unsafe { Run::of(padded(terms)) }
    }

    #[inline(always)]
    unsafe fn add<const BITS: u32, const HEIGHT: usize>(
        self,
        runs: &[[Run; HEIGHT]],
        mut records: [Record; WIDEST],
        sums: &mut Accumulators<HEIGHT>,
    ) {
        for block in runs.chunks(records[0].format.length() / ROUNDED_RUN) {
            for (number, run) in block.iter().enumerate() {
                // SAFETY: the caller promises a record for each block.
                unsafe { self.add_run::<BITS, HEIGHT>(run, records, number, sums) };
            }
            records = records.map(|record| record.after(1));
        }
    }
}
