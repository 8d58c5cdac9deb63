//! Products with [quantised strips](claret_kernel::ir::Blocks), which are decoded in registers.
//!
//! A tile of rows is staged once, in *runs* of a few terms, and then meets every strip in turn. A
//! product of one tile thus reads its weights once, in the order that they are stored.

mod decoded;
mod decoder;
mod exact;
mod record;
#[cfg(target_arch = "x86_64")]
pub(super) mod rounded;

use std::mem::MaybeUninit;

use bytemuck::Zeroable;
use claret_kernel::ir::Blocks;

use self::exact::Exact;
pub(crate) use self::record::Format;
use self::record::Record;
use super::{Operands, Routine, Widen};

const STRIP: usize = Blocks::STRIP as usize;
/// The terms in a run of the left operand that is rounded to bytes. They share a scale.
const ROUNDED_RUN: usize = 32;
/// The room for a tile's runs, which leaves some of the first-level cache to the weights.
const STAGED_WORDS: usize = 6 << 10;

/// The most rows in a tile.
const TALLEST: usize = 4;

/// A routine that rounds the left operand to bytes.
#[derive(Clone, Copy, Debug)]
pub(super) struct RoundingRoutine {
    pub routine: Routine,
    /// The widest codes whose sums it keeps exact.
    pub most_bits: u32,
}

impl RoundingRoutine {
    pub fn takes(self, blocks: Blocks) -> bool {
        blocks.rounds_partner
            && blocks.bits <= self.most_bits
            && blocks.length as usize >= ROUNDED_RUN
    }
}

/// The most strips that a tile meets at once.
const WIDEST: usize = 2;

/// A tile's sums for the strips that it meets at once.
type Accumulators<const HEIGHT: usize> = [[[f32; STRIP]; WIDEST]; HEIGHT];

/// A way to multiply rows by strips.
pub(super) trait Method: Copy {
    /// The staged form of some terms of a row. It is made of words.
    type Run: Copy + Zeroable;
    /// The terms in a run.
    const TERMS: usize;

    /// The strips that a tile of so many rows meets at once.
    #[inline(always)]
    fn strips(_height: usize) -> usize {
        1
    }

    /// The run of these `terms`, with zeros after them if they are too few.
    fn stage(self, terms: &[f32]) -> Self::Run;

    /// Adds the products of `runs` with its strips, each from its record in `first` on, to `sums`.
    ///
    /// # Safety
    /// `runs` must fill whole blocks, and each strip must have a record for each.
    unsafe fn add<const BITS: u32, const HEIGHT: usize>(
        self,
        runs: &[[Self::Run; HEIGHT]],
        first: [Record; WIDEST],
        sums: &mut Accumulators<HEIGHT>,
    );
}

/// Multiplies with the left operand as it is.
///
/// # Safety
/// As for a [`Routine`].
#[inline(always)]
pub(super) unsafe fn multiply_exactly<S: Widen>(simd: S, operands: &Operands) {
    // SAFETY: the caller makes a routine's promises.
    unsafe {
        if operands.rows > TALLEST && operands.depth > 0 {
            decoded::multiply(simd, operands);
        } else {
            multiply(Exact(simd), operands);
        }
    }
}

/// # Safety
/// As for a [`Routine`].
#[inline(always)]
pub(super) unsafe fn multiply<M: Method>(method: M, operands: &Operands) {
    let mut rest = *operands;
    while rest.rows > 0 {
        let height = rest.rows.min(TALLEST);
        let panel = Operands { rows: height, ..rest };
        // SAFETY: these rows are among those that the caller promised.
        unsafe {
            match height {
                1 => tile::<M, 1>(method, &panel),
                2 => tile::<M, 2>(method, &panel),
                _ => tile::<M, TALLEST>(method, &panel),
            }
        }
        rest.a = rest.a.cast::<f32>().wrapping_offset(height as isize * rest.a_stride).cast();
        rest.c = rest.c.wrapping_offset(height as isize * rest.c_stride);
        rest.rows -= height;
    }
}

/// Computes a `panel` of at most `HEIGHT` rows, as many terms at a time as can be staged.
///
/// # Safety
/// As for `multiply`.
#[inline(always)]
#[allow(clippy::needless_range_loop)]
unsafe fn tile<M: Method, const HEIGHT: usize>(method: M, panel: &Operands) {
    let mut room = MaybeUninit::<[u32; STAGED_WORDS]>::uninit();
    let capacity = size_of_val(&room) / size_of::<[M::Run; HEIGHT]>() * M::TERMS;
    let longest_block = Blocks::LENGTHS[0] as usize;
    let slice = capacity / longest_block * longest_block;
    let staged = room.as_mut_ptr().cast::<[M::Run; HEIGHT]>();
    let length = panel.format.length();

    for first in (0..panel.depth.max(1)).step_by(slice) {
        let count = (panel.depth - first).min(slice).next_multiple_of(length) / M::TERMS;
        // SAFETY: there is room for these runs, and each is written before any is read.
        let runs = unsafe {
            for number in 0..count {
                staged.add(number).write(stage::<M, HEIGHT>(
                    method,
                    panel,
                    first + number * M::TERMS,
                ));
            }
            std::slice::from_raw_parts(staged, count)
        };
        let adds = panel.accumulate != 0 || first > 0;
        for strip in (0..panel.columns).step_by(M::strips(HEIGHT)) {
            // A last strip that has no partner is taken twice.
            let strips = [strip, (strip + 1).min(panel.columns - 1)];
            let records = strips.map(|strip| Record::of(panel, strip).after(first / length));
            let c = |row: usize, part: usize| {
                let row = panel.c.wrapping_offset(row as isize * panel.c_stride);
                row.cast::<[f32; STRIP]>().wrapping_add(strips[part])
            };
            let mut sums = [[[0.0; STRIP]; WIDEST]; HEIGHT];
            // SAFETY: `c` has these rows of these strips, and `b` has a record for each block of them.
            unsafe {
                for (row, own) in sums.iter_mut().enumerate() {
                    for part in 0..M::strips(HEIGHT) {
                        if adds && row < panel.rows {
                            own[part] = c(row, part).read_unaligned();
                        }
                    }
                }
                match panel.format.bits() {
                    2 => method.add::<2, HEIGHT>(runs, records, &mut sums),
                    4 => method.add::<4, HEIGHT>(runs, records, &mut sums),
                    _ => method.add::<8, HEIGHT>(runs, records, &mut sums),
                }
                for (row, own) in sums.iter().enumerate() {
                    for part in 0..M::strips(HEIGHT) {
                        if row < panel.rows {
                            c(row, part).write_unaligned(own[part]);
                        }
                    }
                }
            }
        }
    }
}

/// Each row's run from the term `first` on, with zeros past the ends of the rows and of the tile.
///
/// # Safety
/// As for `multiply`.
#[inline(always)]
unsafe fn stage<M: Method, const HEIGHT: usize>(
    method: M,
    panel: &Operands,
    first: usize,
) -> [M::Run; HEIGHT] {
    let mut runs = [M::Run::zeroed(); HEIGHT];
    for (row, run) in runs.iter_mut().enumerate() {
        if row < panel.rows && first < panel.depth {
            // SAFETY: `a` has this row, with so many terms.
            let terms = unsafe {
                let start = panel.a.cast::<f32>().offset(row as isize * panel.a_stride);
                std::slice::from_raw_parts(start, panel.depth)
            };
            *run = method.stage(&terms[first..]);
        }
    }
    runs
}

/// The first `N` of `terms`, with zeros after them if they are too few.
#[inline(always)]
fn padded<const N: usize>(terms: &[f32]) -> [f32; N] {
    terms.first_chunk().copied().unwrap_or_else(|| {
        let mut all = [0.0; N];
        all[..terms.len()].copy_from_slice(terms);
        all
    })
}

/// One vector of a row of sums.
#[inline(always)]
fn vector_of<S: pulp::Simd>(row: &mut [f32; STRIP], vector: usize) -> &mut S::f32s {
    &mut S::as_mut_simd_f32s(row).0[vector]
}
