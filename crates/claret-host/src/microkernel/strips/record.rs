//! Reads the parts of a strip's records.

use bytemuck::{Pod, Zeroable};
use claret_kernel::ir::{Bias, Blocks};

use super::STRIP;
use crate::microkernel::tiles::prefetch_near;
use crate::microkernel::{Operands, Widen};

/// How far ahead a strip is prefetched, in bytes. It is over a page, whose translation is then ready too.
const AHEAD: usize = 6 << 10;

/// Asks for what is read some time after `part`, if that is the first `vector` of a row of its record.
#[inline(always)]
fn prefetch_after<T>(part: *const T, vector: usize) {
    if vector == 0 {
        prefetch_near(part.cast::<u8>().wrapping_add(AHEAD));
    }
}

/// What a routine needs to know of [`Blocks`], in one word of its operands.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Format {
    record_words: u16,
    zero: i16,
    bits: u8,
    length: u8,
    number_bytes: u8,
    bias: u8,
}

impl From<Blocks> for Format {
    fn from(blocks: Blocks) -> Self {
        Self {
            record_words: blocks.record_words() as u16,
            zero: blocks.zero as i16,
            bits: blocks.bits as u8,
            length: blocks.length as u8,
            number_bytes: blocks.scale_type.size() as u8,
            bias: blocks.bias as u8,
        }
    }
}

impl Format {
    pub(super) fn bits(self) -> u32 {
        self.bits.into()
    }

    pub(super) fn has_levels(self) -> bool {
        self.bias == Bias::Levels as u8
    }

    /// The terms in a block.
    pub(super) fn length(self) -> usize {
        self.length.into()
    }
}

/// One record of a strip. Its methods take a `vector` of the strip's columns by its number.
#[derive(Clone, Copy)]
pub(in crate::microkernel) struct Record {
    start: *const u32,
    pub(super) format: Format,
}

impl Record {
    /// The first of one `strip` of a product's right operand.
    #[inline(always)]
    pub(super) fn of(operands: &Operands, strip: usize) -> Self {
        let start = operands.b.cast::<u32>().wrapping_offset(strip as isize * operands.b_stride);
        Self { start, format: operands.format }
    }

    /// The one that is so many `records` later.
    #[inline(always)]
    pub(super) fn after(self, records: usize) -> Self {
        let words = records * usize::from(self.format.record_words);
        Self { start: self.start.wrapping_add(words), ..self }
    }

    /// # Safety
    /// The record must exist, and have this `row` of words.
    #[inline(always)]
    pub(super) unsafe fn codes<S: Widen>(self, row: usize, vector: usize) -> S::u32s {
        let words = self.start.wrapping_add(row * STRIP).cast::<S::u32s>();
        prefetch_after(words, vector);
        // SAFETY: the caller promises it.
        unsafe { words.add(vector).read_unaligned() }
    }

    /// Where its numbers start.
    #[inline(always)]
    fn numbers(self) -> *const u8 {
        let codes = self.format.length() * usize::from(self.format.bits) / 8 * STRIP;
        self.start.cast::<u8>().wrapping_add(codes)
    }

    /// # Safety
    /// The record must exist, and have this `number`.
    #[inline(always)]
    unsafe fn number<S: Widen>(self, simd: S, number: usize, vector: usize) -> S::f32s {
        let bytes = usize::from(self.format.number_bytes);
        let position = number * STRIP + vector * S::F32_LANES;
        let first = self.numbers().wrapping_add(position * bytes);
        prefetch_after(first, vector);
        // SAFETY: the caller promises it.
        unsafe { simd.floats(first, bytes) }
    }

    /// # Safety
    /// The record must exist.
    #[inline(always)]
    pub(super) unsafe fn scales<S: Widen>(self, simd: S, vector: usize) -> S::f32s {
        // SAFETY: every record has scales.
        unsafe { self.number(simd, 0, vector) }
    }

    /// What the codes stand for.
    ///
    /// # Safety
    /// The record must exist, and its format must have levels.
    #[inline(always)]
    pub(super) unsafe fn levels(self) -> [f32; STRIP] {
        // SAFETY: they follow the scales, which are then floats too.
        unsafe { self.numbers().cast::<[f32; STRIP]>().add(1).read_unaligned() }
    }

    /// What is subtracted from the codes.
    ///
    /// # Safety
    /// The record must exist.
    #[inline(always)]
    pub(super) unsafe fn zeros<S: Widen>(self, simd: S, vector: usize) -> S::f32s {
        if self.format.bias != Bias::ZeroPoint as u8 {
            return simd.splat_f32s(self.format.zero.into());
        }
        // SAFETY: the record has zero points.
        unsafe { self.number(simd, 1, vector) }
    }

    /// What is added after scaling, if anything is.
    ///
    /// # Safety
    /// The record must exist.
    #[inline(always)]
    pub(super) unsafe fn offsets<S: Widen>(self, simd: S, vector: usize) -> Option<S::f32s> {
        if self.format.bias != Bias::Offset as u8 {
            return None;
        }
        // SAFETY: the record has offsets.
        Some(unsafe { self.number(simd, 1, vector) })
    }
}
