//! Checks a block's sums of split operands, before they join `c`.
//!
//! The unit flushes subnormal numbers, and the later parts of an infinity are NaN. A block that
//! either may have spoilt is computed again by the vector microkernel.

use bytemuck::cast;

use super::block::{SPAN, Sums};
use super::formats::{Format, right_row};
use super::unit::{Row, SIDE, Unit, vectors, vectors_mut};
use crate::microkernel::{Operands, Routine, Widen};

/// The bits of 2 to this power.
const fn power_of_two(exponent: i32) -> u32 {
    ((127 + exponent) as u32) << 23
}

/// From this size on, a sum loses nothing by the flushing of its few thousand products, nor of the
/// parts of a tiny operand whose partner is below 2³².
const LEAST_TRUSTED_SUM: u32 = power_of_two(-60);
/// Two operands of this size have only parts whose products are multiples of 2⁻¹²⁶, so nothing is flushed.
const LEAST_TRUSTED_OPERAND: u32 = power_of_two(-40);
const MAGNITUDE: u32 = 0x7fff_ffff;

/// A block's sums, as the unit stores them.
#[derive(Clone, Copy)]
#[repr(C, align(64))]
pub(super) struct Partial([[Row; 2]; SPAN]);

/// What is taken from an operand's magnitude, so that zero wraps and is not found to be tiny.
const ZERO_WRAPPING: u32 = 1;

/// The least and the greatest of each lane.
#[derive(Clone, Copy)]
struct Range {
    least: Row,
    greatest: Row,
}

impl Range {
    const EMPTY: Self = Self { least: [u32::MAX; SIDE], greatest: [0; SIDE] };

    /// Takes in the magnitudes of `floats`, each less `offset`, which may wrap.
    #[inline(always)]
    fn include<S: Widen>(&mut self, floats: Row, simd: S, offset: u32) {
        for (at, &bits) in vectors::<S>(&floats).iter().enumerate() {
            let magnitude = simd.and_u32s(bits, simd.splat_u32s(MAGNITUDE));
            let magnitude = simd.sub_u32s(magnitude, simd.splat_u32s(offset));
            let least = &mut vectors_mut::<S>(&mut self.least)[at];
            *least = simd.min_u32s(*least, magnitude);
            let greatest = &mut vectors_mut::<S>(&mut self.greatest)[at];
            *greatest = simd.max_u32s(*greatest, magnitude);
        }
    }

    /// Whether one of the first so many `lanes` went below `limit`.
    #[inline(always)]
    fn is_below(&self, limit: u32, lanes: usize) -> bool {
        (0..SIDE).fold(false, |any, lane| any | (lane < lanes) & (self.least[lane] < limit))
    }

    #[inline(always)]
    fn reaches(&self, limit: u32, lanes: usize) -> bool {
        (0..SIDE).fold(false, |any, lane| any | (lane < lanes) & (self.greatest[lane] >= limit))
    }
}

/// Whether a `range` of magnitudes, each less [`ZERO_WRAPPING`], has one that is small enough for
/// something to be flushed.
#[inline(always)]
fn is_tiny(range: Range, lanes: usize) -> bool {
    range.is_below(LEAST_TRUSTED_OPERAND - ZERO_WRAPPING, lanes)
}

/// # Safety
/// As for a routine.
#[inline(always)]
unsafe fn has_tiny_left(unit: &impl Unit, block: &Operands) -> bool {
    let mut range = Range::EMPTY;
    for row in 0..block.rows {
        let start = block.a.wrapping_offset(row as isize * block.a_stride * 4);
        for first in (0..block.depth).step_by(SIDE) {
            let terms = (block.depth - first).min(SIDE);
            // SAFETY: this row of `a` has these terms.
            range.include(
                unsafe { unit.read(start.add(4 * first), 4 * terms) },
                unit.simd(),
                ZERO_WRAPPING,
            );
        }
    }
    is_tiny(range, SIDE)
}

/// # Safety
/// As for a routine.
#[inline(always)]
unsafe fn has_tiny_right<F: Format>(unit: &impl Unit, block: &Operands) -> bool {
    let stride = block.b_stride * F::RIGHT_BYTES as isize;
    let mut found = false;
    for column in (0..block.columns).step_by(SIDE) {
        let start = block.b.wrapping_add(column * F::RIGHT_BYTES);
        let mut range = Range::EMPTY;
        for k in 0..block.depth {
            // SAFETY: `b` has these rows, and whole tiles of columns.
            let row = unsafe { right_row(unit, start, F::RIGHT_BYTES, stride, block.depth, k) };
            range.include(row, unit.simd(), ZERO_WRAPPING);
        }
        found |= is_tiny(range, block.columns - column);
    }
    found
}

/// What a block's sums show.
enum Verdict {
    Trusted,
    /// They are right unless an operand is tiny. Zeros are common, as where a window is padded.
    Small,
    NotFinite,
}

impl Partial {
    pub const ZERO: Self = Self([[[0; SIDE]; 2]; SPAN]);

    #[inline(always)]
    pub fn as_sums(&mut self) -> Sums {
        let row = size_of::<[Row; 2]>() as isize;
        Sums { first: self.0.as_mut_ptr().cast(), row, accumulate: false }
    }

    #[inline(always)]
    fn verdict(&self, simd: impl Widen, block: &Operands) -> Verdict {
        let mut verdict = Verdict::Trusted;
        for tile in 0..block.columns.min(SPAN).div_ceil(SIDE) {
            let mut range = Range::EMPTY;
            for row in &self.0[..block.rows] {
                range.include(row[tile], simd, 0);
            }
            let lanes = block.columns - tile * SIDE;
            if range.reaches(f32::INFINITY.to_bits(), lanes) {
                return Verdict::NotFinite;
            }
            if range.is_below(LEAST_TRUSTED_SUM, lanes) {
                verdict = Verdict::Small;
            }
        }
        verdict
    }

    /// # Safety
    /// As for a routine, and `c` must have whole tiles of columns.
    #[inline(always)]
    unsafe fn join(&self, simd: impl Widen, block: &Operands) {
        for tile in 0..block.columns.min(SPAN).div_ceil(SIDE) {
            for (number, row) in (0..).zip(&self.0[..block.rows]) {
                // SAFETY: the caller promises this part of `c`.
                unsafe {
                    let to = block.c.offset(number * block.c_stride).cast::<Row>().add(tile);
                    let sums = match block.accumulate {
                        0 => row[tile],
                        _ => add(simd, to.read_unaligned(), &row[tile]),
                    };
                    to.write_unaligned(sums);
                }
            }
        }
    }
}

/// Settles the blocks of one slice. It remembers the operands in which it has found nothing tiny.
pub(super) struct Settler {
    vectors: Routine,
    /// A bit for each of the first spans of rows.
    clean_spans: u64,
    clean_panel: Option<*const u8>,
}

impl Settler {
    /// `vectors` is the vector microkernel for the slice's operands.
    pub fn new(vectors: Routine) -> Self {
        Self { vectors, clean_spans: 0, clean_panel: None }
    }

    /// # Safety
    /// As for a routine.
    #[inline(always)]
    unsafe fn has_clean_operands<F: Format>(
        &mut self,
        unit: &impl Unit,
        block: &Operands,
        row: usize,
    ) -> bool {
        let span = 1_u64.unbounded_shl((row / SPAN) as u32);
        // SAFETY: the caller makes the same promises.
        if self.clean_spans & span == 0 && unsafe { has_tiny_left(unit, block) } {
            return false;
        }
        self.clean_spans |= span;
        // SAFETY: as above.
        if self.clean_panel != Some(block.b) && unsafe { has_tiny_right::<F>(unit, block) } {
            return false;
        }
        self.clean_panel = Some(block.b);
        true
    }

    /// Gives its result to the `block` that starts at this `row`, for which the unit made `sums`.
    ///
    /// # Safety
    /// As for a routine, and `b` and `c` must have whole tiles of columns.
    #[inline(always)]
    pub unsafe fn settle<F: Format>(
        &mut self,
        unit: &impl Unit,
        sums: &Partial,
        block: &Operands,
        row: usize,
    ) {
        // SAFETY: the caller makes the same promises.
        unsafe {
            let is_right = match sums.verdict(unit.simd(), block) {
                Verdict::Trusted => true,
                Verdict::Small => self.has_clean_operands::<F>(unit, block, row),
                Verdict::NotFinite => false,
            };
            if is_right {
                sums.join(unit.simd(), block);
            } else {
                (self.vectors)(&Operands {
                    columns: block.columns.next_multiple_of(SIDE),
                    ..*block
                });
            }
        }
    }
}

#[inline(always)]
fn add<S: Widen>(simd: S, mut sums: Row, more: &Row) -> Row {
    for (sum, &other) in vectors_mut::<S>(&mut sums).iter_mut().zip(vectors::<S>(more)) {
        *sum = cast(simd.add_f32s(cast(*sum), cast(other)));
    }
    sums
}
