//! Exact products of bytes on x86 without VNNI.
//!
//! Its instruction for bytes adds two products in 16 bits, and saturates. That cannot happen if the two
//! terms of `a` add up to 256 at most, as nearly all do after a ReLU. So a few rows at a time are
//! tested. If few of their pairs are larger, they take that instruction, and the products of those
//! pairs are mended afterwards. If many are, both operands are widened to 16 bits, which takes four
//! instructions for every three.

use std::arch::x86_64::*;
use std::hint::black_box;
use std::mem::MaybeUninit;

use bytemuck::cast;

use super::tiles::{self, CACHE_LINE, prefetch};
use super::{Operands, ROWS, Routine, Step};

/// The terms in a word of `b` before it is widened.
const QUAD: usize = 4;
/// The most columns in a block. They share the cost of testing and widening `a`.
pub(super) const COLUMNS: usize = 64;
/// The most terms in a block.
const DEPTH: usize = 256;
/// The rows of `a` that are tested together, and the elements from one to the next once widened.
const HEIGHT: usize = 2 * ROWS;
const ROW_STRIDE: usize = DEPTH + CACHE_LINE / size_of::<i16>();
/// The bytes of a row that are read together.
const RUN: usize = size_of::<__m128i>();
/// The largest sum of two terms whose products with any signed bytes add up within 16 bits.
const SAFE_PAIR: i16 = 256;
/// The most words of those rows that are mended. With more, widening is quicker.
const MOST_RISKS: usize = 24;

/// A step whose words hold two 16-bit terms.
pub(super) trait Widening: Step {
    /// Multiplies the bytes as they are, and may saturate.
    const SATURATING: Routine;

    /// `accumulator`, less what that routine adds for the word `a`.
    fn take_back(self, a: u32, b: Self::Vector, accumulator: Self::Vector) -> Self::Vector;

    /// The first two and the last two signed bytes of each word, widened.
    fn split(self, quads: Self::Vector) -> [Self::Vector; 2];
}

/// A byte shuffle that puts two bytes of each word, from the `first` on, at the tops of its halves.
pub(super) const fn spreading<const BYTES: usize>(first: u8) -> [u8; BYTES] {
    let mut sources = [0; BYTES];
    let mut at = 0;
    while at < BYTES {
        // The instruction shuffles each 16 bytes separately.
        sources[at] = (at % 16 / QUAD * QUAD + at % QUAD / 2) as u8 + first;
        at += 1;
    }
    sources
}

#[repr(align(64))]
struct Aligned<const ELEMENTS: usize>(MaybeUninit<[i16; ELEMENTS]>);

/// # Safety
/// As for a [`Routine`].
#[inline(always)]
pub(super) unsafe fn multiply<S: Widening>(step: S, operands: &Operands) {
    let blocks = operands.depth.div_ceil(DEPTH).max(1);
    let terms = operands.depth.div_ceil(blocks).next_multiple_of(RUN);
    for column in (0..operands.columns).step_by(COLUMNS) {
        for block in 0..blocks {
            let first = block * terms;
            let word = (first / QUAD) as isize * operands.b_stride + column as isize;
            let part = Operands {
                a: operands.a.wrapping_add(first),
                b: operands.b.cast::<u32>().wrapping_offset(word).cast(),
                c: operands.c.wrapping_add(column),
                depth: operands.depth.saturating_sub(first).min(terms),
                columns: (operands.columns - column).min(COLUMNS),
                accumulate: operands.accumulate | block,
                ..*operands
            };
            // SAFETY: this is a part of what the caller promised.
            unsafe { multiply_block(step, &part) };
        }
    }
}

/// # Safety
/// As for `multiply`, and it must be no larger than a block.
#[inline(always)]
unsafe fn multiply_block<S: Widening>(step: S, block: &Operands) {
    let mut left = Aligned::<{ HEIGHT * ROW_STRIDE }>(MaybeUninit::uninit());
    let mut right = Aligned::<{ DEPTH * COLUMNS }>(MaybeUninit::uninit());
    let wide_a = left.0.as_mut_ptr().cast::<i16>();
    let wide_b = right.0.as_mut_ptr().cast::<S::Vector>();
    let mut has_wide_b = false;
    let mut risks = [Risk::default(); MOST_RISKS];
    let mut may_be_sparse = true;

    // Packed weights put the next block right after this one. Fetching it is spread over all the rows.
    let words = block.depth.div_ceil(QUAD);
    let mut ahead = right_row(block, words);
    let lines =
        (words * block.columns * QUAD / CACHE_LINE).div_ceil(block.rows.div_ceil(HEIGHT).max(1));

    for first in (0..block.rows).step_by(HEIGHT) {
        for _ in 0..lines {
            prefetch(ahead);
            ahead = ahead.wrapping_add(CACHE_LINE);
        }
        let part = Operands {
            a: left_row(block, first),
            c: block.c.wrapping_offset(first as isize * block.c_stride),
            rows: (block.rows - first).min(HEIGHT),
            ..*block
        };
        // SAFETY: the caller promises these rows. There is room for them and for `b` once they are
        // widened, and all that is read from there is written first.
        unsafe {
            if may_be_sparse && let Some(risks) = find_risks(&part, &mut risks) {
                S::SATURATING(&part);
                for &risk in risks {
                    mend(step, &part, risk);
                }
                continue;
            }
            // Where the first rows fail, as those of signed activations do, the rest are not tested.
            may_be_sparse &= first > 0;
            if !has_wide_b {
                widen_right(step, block, wide_b);
                has_wide_b = true;
            }
            for row in 0..part.rows {
                widen_row(left_row(&part, row), part.depth, wide_a.add(row * ROW_STRIDE));
            }
            let wide = Operands {
                a: wide_a.cast(),
                a_stride: ROW_STRIDE as isize,
                b: wide_b.cast(),
                b_stride: part.columns as isize,
                // If the compiler knows where this came from, it works it out again at every step.
                depth: black_box(part.depth.div_ceil(S::TERMS)) * S::TERMS,
                ..part
            };
            tiles::multiply(step, &wide);
        }
    }
}

#[inline(always)]
fn left_row(operands: &Operands, row: usize) -> *const u8 {
    operands.a.wrapping_offset(row as isize * operands.a_stride)
}

#[inline(always)]
fn right_row(operands: &Operands, word: usize) -> *const u8 {
    operands.b.wrapping_offset((word * QUAD) as isize * operands.b_stride)
}

/// Calls `visit` with the start of each run of so many `terms`, which are at least one run. The last
/// overlaps the one before it.
#[inline(always)]
fn each_run(terms: usize, mut visit: impl FnMut(usize)) {
    for run in 0..(terms - 1) / RUN {
        visit(run * RUN);
    }
    visit(terms - RUN);
}

/// Whether some pair of the terms in `row` is too large. They are even in number, and at least a run.
#[inline(always)]
fn has_large_pair(row: &[u8]) -> bool {
    // SAFETY: `row` has these runs, and every processor that has `Widening` has these instructions.
    unsafe {
        let mut largest = _mm_setzero_si128();
        each_run(row.len(), |at| {
            let run = _mm_loadu_si128(row.as_ptr().add(at).cast());
            largest = _mm_max_epi16(largest, _mm_maddubs_epi16(run, _mm_set1_epi8(1)));
        });
        _mm_movemask_epi8(_mm_cmpgt_epi16(largest, _mm_set1_epi16(SAFE_PAIR))) != 0
    }
}

/// A word of `a` whose products may saturate.
#[derive(Clone, Copy, Default)]
struct Risk {
    row: u8,
    word: u8,
    terms: [u8; QUAD],
}

/// Lists the words of `a` that may saturate in `room`, unless they are too many or the rows are too short.
///
/// # Safety
/// As for `multiply_block`.
#[inline(always)]
unsafe fn find_risks<'a>(operands: &Operands, room: &'a mut [Risk]) -> Option<&'a [Risk]> {
    // A last term that has no partner is safe.
    let paired = operands.depth / 2 * 2;
    if paired < RUN {
        return None;
    }
    let mut count = 0;
    for row in 0..operands.rows {
        // SAFETY: `a` has this row.
        let all = unsafe { std::slice::from_raw_parts(left_row(operands, row), operands.depth) };
        if !has_large_pair(&all[..paired]) {
            continue;
        }
        for (number, run) in all.chunks(RUN).enumerate() {
            if run.len() == RUN && !has_large_pair(run) {
                continue;
            }
            for (word, own) in (number * RUN / QUAD..).zip(run.chunks(QUAD)) {
                let terms = std::array::from_fn(|at| own.get(at).copied().unwrap_or(0));
                let [a, b, c, d] = terms.map(i16::from);
                if (a + b).max(c + d) > SAFE_PAIR {
                    *room.get_mut(count)? = Risk { row: row as u8, word: word as u8, terms };
                    count += 1;
                }
            }
        }
    }
    Some(&room[..count])
}

/// Adds to `c` what saturating took from the products of one word.
///
/// # Safety
/// As for `multiply_block`, and the word must be one of `a`'s.
#[inline(always)]
unsafe fn mend<S: Widening>(step: S, operands: &Operands, risk: Risk) {
    let [first_two, last_two]: [u32; 2] = cast(risk.terms.map(u16::from));
    let sums = operands.c.wrapping_offset(isize::from(risk.row) * operands.c_stride);
    for vector in 0..operands.columns * QUAD / size_of::<S::Vector>() {
        // SAFETY: the caller promises this vector of `b` and of `c`.
        unsafe {
            let weights = right_row(operands, risk.word.into()).cast::<S::Vector>().add(vector);
            let quads = weights.read_unaligned();
            let [low, high] = step.split(quads);
            let sum = sums.cast::<S::Vector>().add(vector);
            let rest = step.take_back(u32::from_le_bytes(risk.terms), quads, sum.read_unaligned());
            let half_mended = step.multiply_add(first_two, low, rest);
            sum.write_unaligned(step.multiply_add(last_two, high, half_mended));
        }
    }
}

/// Writes two rows of pairs for each row of words.
///
/// # Safety
/// As for `multiply_block`, and `wide` must have room for a block.
#[inline(always)]
unsafe fn widen_right<S: Widening>(step: S, block: &Operands, wide: *mut S::Vector) {
    let vectors = block.columns * QUAD / size_of::<S::Vector>();
    for word in 0..block.depth.div_ceil(QUAD) {
        for vector in 0..vectors {
            // SAFETY: the caller promises this vector, and room for its two halves.
            unsafe {
                let quads = step.load(right_row(block, word).add(vector * size_of::<S::Vector>()));
                let [low, high] = step.split(quads);
                wide.add(2 * word * vectors + vector).write(low);
                wide.add((2 * word + 1) * vectors + vector).write(high);
            }
        }
    }
}

/// Widens so many `terms`, and puts a zero after them, which completes a pair.
///
/// # Safety
/// `bytes` must have the terms, and `wide` room for one more.
#[inline(always)]
unsafe fn widen_row(bytes: *const u8, terms: usize, wide: *mut i16) {
    // SAFETY: every run lies within the terms.
    unsafe {
        if terms >= RUN {
            each_run(terms, |at| {
                let run = bytes.add(at).cast::<[u8; RUN]>().read();
                wide.add(at).cast::<[i16; RUN]>().write(run.map(i16::from));
            });
        } else {
            for at in 0..terms {
                wide.add(at).write(bytes.add(at).read().into());
            }
        }
        wide.add(terms).write(0);
    }
}
