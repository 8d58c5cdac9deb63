//! Strips times many rows of floats. A few strips at a time are decoded into a panel of floats, which
//! every row then meets.

use std::mem::MaybeUninit;

use claret_kernel::ir::Blocks;

use super::STRIP;
use super::decoder::{Decoder, Integers, Levels};
use super::record::Record;
use crate::microkernel::{Floats, Operands, Step, Widen, tiles};

/// The floats in a decoded panel, which has a longest block of the widest tile.
const PANEL_FLOATS: usize = Blocks::LENGTHS[0] as usize * 64;
/// The most terms in it. A narrow panel then leaves half of the first-level cache to the rows.
const MOST_TERMS: usize = 256;

/// # Safety
/// As for a [`Routine`](crate::microkernel::Routine), and the depth must not be zero.
#[inline(always)]
pub(super) unsafe fn multiply<S: Widen>(simd: S, operands: &Operands) {
    let together = (Floats::<S, 4>::TILE.vectors * S::F32_LANES).div_ceil(STRIP);
    let width = together * STRIP;
    let slice = (PANEL_FLOATS / width).min(MOST_TERMS);
    let length = operands.format.length();
    let mut room = MaybeUninit::<[f32; PANEL_FLOATS]>::uninit();
    let floats = room.as_mut_ptr().cast::<f32>();

    for first_strip in (0..operands.columns).step_by(together) {
        let strips = (operands.columns - first_strip).min(together);
        for first in (0..operands.depth).step_by(slice) {
            let depth = (operands.depth - first).min(slice);
            for strip in 0..strips {
                let start = Record::of(operands, first_strip + strip).after(first / length);
                for block in 0..depth.div_ceil(length) {
                    let record = start.after(block);
                    let to = floats.wrapping_add(block * length * width + strip * STRIP);
                    // SAFETY: the strip has a record for each block, and a slice is whole blocks.
                    unsafe {
                        match operands.format.bits() {
                            _ if operands.format.has_levels() => {
                                decode::<S, Levels>(simd, record, to, width)
                            }
                            2 => decode::<S, Integers<S, 2>>(simd, record, to, width),
                            4 => decode::<S, Integers<S, 4>>(simd, record, to, width),
                            _ => decode::<S, Integers<S, 8>>(simd, record, to, width),
                        }
                    }
                }
            }
            let panel = Operands {
                a: operands.a.cast::<f32>().wrapping_add(first).cast(),
                b: floats.cast(),
                b_stride: width as isize,
                c: operands.c.wrapping_add(first_strip * STRIP),
                depth,
                columns: strips * STRIP,
                accumulate: operands.accumulate | first,
                ..*operands
            };
            // SAFETY: these terms and columns are among the caller's, and have just been decoded.
            unsafe { tiles::multiply(Floats::<S, 4>(simd), &panel) };
        }
    }
}

/// Writes a row of weights for each term of `record`, so many floats apart as `stride`.
///
/// # Safety
/// The record must exist, `D` must be for its codes, and there must be room at `to` for those rows.
#[inline(always)]
unsafe fn decode<S: Widen, D: Decoder<S>>(simd: S, record: Record, to: *mut f32, stride: usize) {
    let per_word = D::PER_WORD;
    for vector in 0..STRIP / S::F32_LANES {
        // SAFETY: the caller promises the record, with a code for each term, and the room.
        unsafe {
            let decoder = D::new(simd, record, vector);
            let scales = record.scales(simd, vector);
            let offsets = record.offsets(simd, vector).unwrap_or(simd.splat_f32s(0.0));
            for word in 0..record.format.length() / per_word {
                let words = record.codes::<S>(word, vector);
                for within in 0..per_word {
                    let unscaled = decoder.decode(simd, words, within);
                    let row = to.add((word * per_word + within) * stride).cast::<S::f32s>();
                    row.add(vector).write_unaligned(simd.mul_add_e_f32s(unscaled, scales, offsets));
                }
            }
        }
    }
}
