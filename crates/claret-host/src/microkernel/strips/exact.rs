//! Strips times a few rows of floats, with each weight decoded in a register.

// Arrays that are indexed by constants stay in registers.
#![allow(clippy::needless_range_loop)]

use bytemuck::{Pod, Zeroable};
use claret_kernel::ir::{Blocks, Panel};

use super::decoder::{Decoder, Integers, Levels};
use super::record::Record;
use super::{Accumulators, Method, STRIP, WIDEST, padded};
use crate::microkernel::Widen;

/// The terms in a run, which are those of the shortest block.
const TERMS: usize = 16;
/// A tile of few rows keeps each sum in pieces, for this many in all, so that none waits for itself.
const CHAINS: usize = 4;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(in crate::microkernel) struct Run {
    terms: [f32; TERMS],
    sum: f32,
}

#[derive(Clone, Copy)]
pub(in crate::microkernel) struct Exact<S>(pub S);

impl<S: Widen> Exact<S> {
    /// Adds the products of one block's `runs` with one `vector` of `record` to `totals`.
    ///
    /// # Safety
    /// The record must exist, and `D` must be for its codes.
    #[inline(always)]
    unsafe fn add_block<D: Decoder<S>, const HEIGHT: usize>(
        self,
        runs: &[[Run; HEIGHT]],
        record: Record,
        vector: usize,
        totals: &mut [S::f32s; HEIGHT],
    ) {
        let Self(simd) = self;
        let per_word = D::PER_WORD;
        let chains = CHAINS.div_ceil(HEIGHT);
        // SAFETY: the caller promises it.
        let decoder = unsafe { D::new(simd, record, vector) };
        let mut sums = [[S::f32s::zeroed(); CHAINS]; HEIGHT];
        for (number, run) in runs.iter().enumerate() {
            for word in 0..TERMS / per_word {
                // SAFETY: the record has a code for each term of the block.
                let words =
                    unsafe { record.codes::<S>(number * (TERMS / per_word) + word, vector) };
                for within in 0..per_word {
                    let unscaled = decoder.decode(simd, words, within);
                    for row in 0..HEIGHT {
                        let term = simd.splat_f32s(run[row].terms[word * per_word + within]);
                        let sum = &mut sums[row][within % chains];
                        *sum = simd.mul_add_e_f32s(term, unscaled, *sum);
                    }
                }
            }
        }

        // SAFETY: the caller promises it.
        let (scales, offsets) =
            unsafe { (record.scales(simd, vector), record.offsets(simd, vector)) };
        for row in 0..HEIGHT {
            let mut sum = sums[row][0];
            for chain in 1..chains {
                sum = simd.add_f32s(sum, sums[row][chain]);
            }
            totals[row] = simd.mul_add_e_f32s(sum, scales, totals[row]);
        }
        let Some(offsets) = offsets else { return };
        for row in 0..HEIGHT {
            let sum = runs.iter().map(|run| run[row].sum).sum();
            totals[row] = simd.mul_add_e_f32s(simd.splat_f32s(sum), offsets, totals[row]);
        }
    }
}

impl<S: Widen> Method for Exact<S> {
    type Run = Run;
    const TERMS: usize = TERMS;

    #[inline(always)]
    fn stage(self, terms: &[f32]) -> Run {
        let terms = padded(terms);
        Run { terms, sum: terms.iter().sum() }
    }

    #[inline(always)]
    unsafe fn add<const BITS: u32, const HEIGHT: usize>(
        self,
        runs: &[[Run; HEIGHT]],
        [mut first, _]: [Record; WIDEST],
        sums: &mut Accumulators<HEIGHT>,
    ) {
        let Self(simd) = self;
        let per_block = first.format.length() / TERMS;
        for group in runs.chunks(Panel::BLOCK_TERMS as usize / TERMS) {
            let mut record = first;
            for vector in 0..STRIP / S::F32_LANES {
                let mut totals = [S::f32s::zeroed(); HEIGHT];
                record = first;
                for block in group.chunks(per_block) {
                    // SAFETY: the caller promises a record for each block.
                    unsafe {
                        let totals = &mut totals;
                        if BITS == Blocks::LEVEL_BITS && record.format.has_levels() {
                            self.add_block::<Levels, HEIGHT>(block, record, vector, totals);
                        } else {
                            self.add_block::<Integers<S, BITS>, HEIGHT>(
                                block, record, vector, totals,
                            );
                        }
                    }
                    record = record.after(1);
                }
                for row in 0..HEIGHT {
                    let sum = super::vector_of::<S>(&mut sums[row][0], vector);
                    *sum = simd.add_f32s(*sum, totals[row]);
                }
            }
            first = record;
        }
    }
}
