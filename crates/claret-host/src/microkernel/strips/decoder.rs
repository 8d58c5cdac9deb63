//! The ways in which a code becomes a float, before it is scaled.

use claret_kernel::ir::Blocks;

use super::STRIP;
use super::record::Record;
use crate::microkernel::Widen;

/// Decodes one vector of a record's columns.
pub(super) trait Decoder<S: Widen>: Copy {
    /// The bits in a code.
    const BITS: u32;
    /// The codes in a word.
    const PER_WORD: usize = (32 / Self::BITS) as usize;

    /// # Safety
    /// The record must exist, and have codes of this kind.
    unsafe fn new(simd: S, record: Record, vector: usize) -> Self;

    /// The float for the low bits of each lane of `codes`, whatever is above them.
    fn decode_low(self, simd: S, codes: S::u32s) -> S::f32s;

    /// The float for the term that is so far `within` each of `words`.
    #[inline(always)]
    fn decode(self, simd: S, words: S::u32s, within: usize) -> S::f32s {
        let shift = simd.splat_u32s(Blocks::code_shift(Self::BITS, within as u32));
        self.decode_low(simd, simd.wrapping_dyn_shr_u32s(words, shift))
    }
}

/// The power of two whose last bit stands for 1.
const POWER: f32 = (1 << (f32::MANTISSA_DIGITS - 1)) as f32;

/// Whole numbers, less their zero points. They need no conversion: a code is made the low bits of the
/// fraction of a power of two, which is then subtracted with the zero point.
#[derive(Clone, Copy)]
pub(super) struct Integers<S: Widen, const BITS: u32> {
    raised_zeros: S::f32s,
}

impl<S: Widen, const BITS: u32> Decoder<S> for Integers<S, BITS> {
    const BITS: u32 = BITS;

    #[inline(always)]
    unsafe fn new(simd: S, record: Record, vector: usize) -> Self {
        // SAFETY: the caller promises the record.
        let zeros = unsafe { record.zeros(simd, vector) };
        Self { raised_zeros: simd.add_f32s(zeros, simd.splat_f32s(POWER)) }
    }

    #[inline(always)]
    fn decode_low(self, simd: S, codes: S::u32s) -> S::f32s {
        let codes = simd.and_u32s(codes, simd.splat_u32s((1 << BITS) - 1));
        let raised = simd.or_u32s(codes, simd.splat_u32s(POWER.to_bits()));
        simd.sub_f32s(simd.transmute_f32s_u32s(raised), self.raised_zeros)
    }
}

/// Positions in the record's table.
#[derive(Clone, Copy)]
pub(super) struct Levels([f32; STRIP]);

impl<S: Widen> Decoder<S> for Levels {
    const BITS: u32 = Blocks::LEVEL_BITS;

    #[inline(always)]
    unsafe fn new(_: S, record: Record, _: usize) -> Self {
        // SAFETY: the caller promises the record, and that it has levels.
        Self(unsafe { record.levels() })
    }

    #[inline(always)]
    fn decode_low(self, simd: S, codes: S::u32s) -> S::f32s {
        simd.look_up(&self.0, codes)
    }
}
