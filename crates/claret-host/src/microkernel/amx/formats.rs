//! How operands in memory become rows of tiles.
//!
//! An `f32` is split into up to three `bf16` *parts*, each of which is what the earlier ones left.
//! Three hold it exactly.

use bytemuck::cast;
use pulp::Simd;

use super::unit::{Row, SIDE, Unit, vectors, vectors_mut};
use crate::microkernel::Widen;

pub(super) const MOST_PARTS: usize = 3;

/// One row of the tile of each part. Those past a format's own mean nothing.
pub(super) type Parts = [Row; MOST_PARTS];

/// The types of a product's operands. A *step* is as many terms as one instruction sums.
pub(super) trait Format {
    const PARTS: usize;
    const STEP_TERMS: usize;
    /// The bytes in an element of `a`, and of `b`.
    const LEFT_BYTES: usize;
    const RIGHT_BYTES: usize;
    /// The terms in an element of `b`.
    const RIGHT_TERMS: usize;
    /// Whether the unit takes both operands as they are.
    const IS_NATIVE: bool;

    fn multiply<const C: usize, const A: usize, const B: usize>(unit: &mut impl Unit);

    /// One row of `a`, in a step of so many `terms`.
    ///
    /// # Safety
    /// `first` must point to those terms.
    unsafe fn left(unit: &impl Unit, first: *const u8, terms: usize) -> Parts;

    /// The tiles' row with this `number`, in a step of so many `terms`.
    ///
    /// # Safety
    /// `first` must point to a tile's width of `b`, with rows for those terms `stride` bytes apart.
    unsafe fn right(
        unit: &impl Unit,
        first: *const u8,
        stride: isize,
        terms: usize,
        number: usize,
    ) -> Parts;
}

/// `bf16`s or bytes, so many `TERMS` of which make a word.
pub(super) struct Native<const TERMS: usize>;

impl<const TERMS: usize> Format for Native<TERMS> {
    const PARTS: usize = 1;
    const STEP_TERMS: usize = SIDE * TERMS;
    const LEFT_BYTES: usize = 4 / TERMS;
    const RIGHT_BYTES: usize = 4;
    const RIGHT_TERMS: usize = TERMS;
    const IS_NATIVE: bool = true;

    #[inline(always)]
    fn multiply<const C: usize, const A: usize, const B: usize>(unit: &mut impl Unit) {
        if TERMS == 4 { unit.multiply_bytes::<C, A, B>() } else { unit.multiply_pairs::<C, A, B>() }
    }

    #[inline(always)]
    unsafe fn left(unit: &impl Unit, first: *const u8, terms: usize) -> Parts {
        // SAFETY: the caller promises it.
        [unsafe { unit.read(first, terms * Self::LEFT_BYTES) }; MOST_PARTS]
    }

    #[inline(always)]
    unsafe fn right(
        unit: &impl Unit,
        first: *const u8,
        stride: isize,
        terms: usize,
        number: usize,
    ) -> Parts {
        let rows = terms.div_ceil(TERMS);
        // SAFETY: the caller promises it.
        [unsafe { right_row(unit, first, 4, stride, rows, number) }; MOST_PARTS]
    }
}

/// `f32`s in so many `PARTS`. Those of `b` are stored in so many `BYTES`.
///
/// Word `i` of a step holds terms `i` and `i + 16`, so that no lane is moved.
pub(super) struct Split<const PARTS: usize, const BYTES: usize>;

impl<const PARTS: usize, const BYTES: usize> Format for Split<PARTS, BYTES> {
    const PARTS: usize = PARTS;
    const STEP_TERMS: usize = 2 * SIDE;
    const LEFT_BYTES: usize = 4;
    const RIGHT_BYTES: usize = BYTES;
    const RIGHT_TERMS: usize = 1;
    const IS_NATIVE: bool = false;

    #[inline(always)]
    fn multiply<const C: usize, const A: usize, const B: usize>(unit: &mut impl Unit) {
        unit.multiply_pairs::<C, A, B>();
    }

    #[inline(always)]
    unsafe fn left(unit: &impl Unit, first: *const u8, terms: usize) -> Parts {
        // SAFETY: together these are the caller's terms.
        unsafe {
            let early = unit.read(first, 4 * terms.min(SIDE));
            let late = unit.read(first.wrapping_add(4 * SIDE), 4 * terms.saturating_sub(SIDE));
            split_rows::<_, PARTS>(unit.simd(), early, late)
        }
    }

    #[inline(always)]
    unsafe fn right(
        unit: &impl Unit,
        first: *const u8,
        stride: isize,
        terms: usize,
        number: usize,
    ) -> Parts {
        // SAFETY: the caller promises it.
        unsafe {
            let early = right_row(unit, first, BYTES, stride, terms, number);
            let late = right_row(unit, first, BYTES, stride, terms, number + SIDE);
            split_rows::<_, PARTS>(unit.simd(), early, late)
        }
    }
}

/// The row of `b` with this `number`, or zeros if that is past its `rows`. Halves are widened.
///
/// # Safety
/// `first` must point to those rows, which are `stride` bytes apart.
#[inline(always)]
pub(super) unsafe fn right_row<U: Unit>(
    unit: &U,
    first: *const u8,
    element_bytes: usize,
    stride: isize,
    rows: usize,
    number: usize,
) -> Row {
    let mut row = [0; SIDE];
    if number >= rows {
        return row;
    }
    let start = first.wrapping_offset(number as isize * stride);
    for (at, vector) in vectors_mut::<U::Simd>(&mut row).iter_mut().enumerate() {
        let offset = at * U::Simd::F32_LANES * element_bytes;
        // SAFETY: the caller promises this row.
        *vector = cast(unsafe { unit.simd().floats(start.add(offset), element_bytes) });
    }
    row
}

/// The bits of an `f32` that a `bf16` has.
const KEPT: u32 = 0xffff_0000;
const HALF_OF_LAST_KEPT: u32 = 0x8000;

/// The parts of an `f32`, each in the upper half of a word.
///
/// The first is rounded and the others are cut short. So the products that are left out, of the
/// second and third parts, are below 2⁻²³ of the whole, and have either sign. The second part of
/// whatever is not finite, or rounds to an infinity, is not finite.
#[inline(always)]
fn split<S: Simd, const PARTS: usize>(simd: S, bits: S::u32s) -> [S::u32s; MOST_PARTS] {
    let value: S::f32s = cast(bits);
    let rounded = simd.add_u32s(bits, simd.splat_u32s(HALF_OF_LAST_KEPT));
    if PARTS == 1 {
        // Rounding could carry a NaN's payload into its sign.
        let nan = simd.splat_u32s(f32::NAN.to_bits());
        return [simd.select_u32s(simd.equal_f32s(value, value), rounded, nan); MOST_PARTS];
    }
    let kept = simd.splat_u32s(KEPT);
    let first = simd.and_u32s(rounded, kept);
    let rest = simd.sub_f32s(value, cast(first));
    let second = simd.and_u32s(cast(rest), kept);
    [first, second, cast(simd.sub_f32s(rest, cast(second)))]
}

#[inline(always)]
#[allow(clippy::needless_range_loop)]
fn split_rows<S: Widen, const PARTS: usize>(simd: S, early: Row, late: Row) -> Parts {
    let mut parts = [[0; SIDE]; MOST_PARTS];
    for at in 0..SIDE / S::F32_LANES {
        let low = split::<S, PARTS>(simd, vectors::<S>(&early)[at]);
        let high = split::<S, PARTS>(simd, vectors::<S>(&late)[at]);
        for part in 0..PARTS {
            let low = simd.wrapping_dyn_shr_u32s(low[part], simd.splat_u32s(16));
            let high = simd.and_u32s(high[part], simd.splat_u32s(KEPT));
            vectors_mut::<S>(&mut parts[part])[at] = simd.or_u32s(low, high);
        }
    }
    parts
}
