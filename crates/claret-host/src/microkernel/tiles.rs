//! The loops of every microkernel: strips of columns, tiles of rows, and steps along the sum.

use bytemuck::Zeroable;
use claret_kernel::ir::Panel;

use super::{Operands, ROWS, Step};

const WORD: usize = size_of::<u32>();
pub(super) const CACHE_LINE: usize = 64;

/// # Safety
/// As for a [`Routine`](super::Routine).
#[inline(always)]
pub(super) unsafe fn multiply<S: Step>(step: S, operands: &Operands) {
    let lanes = size_of::<S::Vector>() / WORD;
    let mut rest = Operands {
        a_stride: operands.a_stride * (WORD / S::TERMS) as isize,
        b_stride: operands.b_stride * S::STORED_BYTES as isize,
        ..*operands
    };
    while rest.columns > 0 {
        let vectors = (rest.columns / lanes).min(S::TILE.vectors);
        // SAFETY: these columns are among those that the caller promised.
        unsafe {
            match vectors {
                1 => strip::<S, 1>(step, rest),
                2 => strip::<S, 2>(step, rest),
                3 => strip::<S, 3>(step, rest),
                _ => strip::<S, 4>(step, rest),
            }
        }
        let columns = vectors * lanes;
        rest.b = rest.b.wrapping_add(columns * S::STORED_BYTES);
        rest.c = rest.c.wrapping_add(columns);
        rest.columns -= columns;
    }
}

/// Computes every row of the first `VECTORS` vectors of columns. From here on, the strides of `a`
/// and `b` count bytes.
///
/// # Safety
/// As for `multiply`.
#[inline(always)]
unsafe fn strip<S: Step, const VECTORS: usize>(step: S, mut panel: Operands) {
    let tiles = panel.rows.div_ceil(S::TILE.rows);
    let steps = panel.depth.div_ceil(S::TERMS);
    // Packed weights put the next `b` right after this one. Fetching it is spread over all the
    // tiles, so that memory is busy the whole time.
    let mut ahead = panel.b.wrapping_offset(panel.b_stride.wrapping_mul(steps as isize));
    let pace = (VECTORS * stored_vector::<S>()).div_ceil(tiles.max(1)).min(CACHE_LINE);
    for remaining in (1..=tiles).rev() {
        // The last two tiles split their rows evenly: a tile of one row has too few accumulators
        // to hide their latency.
        let share = if remaining == 2 { panel.rows.div_ceil(2) } else { panel.rows };
        let rows = share.min(S::TILE.rows);
        // SAFETY: `panel` has at least `rows` rows left.
        unsafe {
            match rows {
                1 => tile::<S, 1, VECTORS>(step, &panel, ahead, pace),
                2 => tile::<S, 2, VECTORS>(step, &panel, ahead, pace),
                3 => tile::<S, 3, VECTORS>(step, &panel, ahead, pace),
                4 => tile::<S, 4, VECTORS>(step, &panel, ahead, pace),
                5 => tile::<S, 5, VECTORS>(step, &panel, ahead, pace),
                _ => tile::<S, ROWS, VECTORS>(step, &panel, ahead, pace),
            }
        }
        panel.a = panel.a.wrapping_offset(rows as isize * panel.a_stride);
        panel.c = panel.c.wrapping_offset(rows as isize * panel.c_stride);
        panel.rows -= rows;
        ahead = ahead.wrapping_add(pace * steps);
    }
}

/// Computes the first `HEIGHT` rows in registers, prefetching `pace` bytes from `ahead` per step.
///
/// # Safety
/// As for `multiply`, and there must be that many rows and columns.
#[inline(always)]
#[allow(clippy::needless_range_loop)]
unsafe fn tile<S: Step, const HEIGHT: usize, const VECTORS: usize>(
    step: S,
    panel: &Operands,
    mut ahead: *const u8,
    pace: usize,
) {
    let whole_steps = panel.depth / S::TERMS;
    let odd_bytes = panel.depth % S::TERMS * (WORD / S::TERMS);
    let a = |row: usize, k: usize| {
        panel.a.wrapping_offset(row as isize * panel.a_stride).wrapping_add(k * WORD)
    };
    let block = if S::ROUNDS { Panel::BLOCK_TERMS as usize / S::TERMS } else { whole_steps.max(1) };
    for first in (0..whole_steps.max(1)).step_by(block) {
        let mut accumulators = [[S::Vector::zeroed(); VECTORS]; HEIGHT];
        if odd_bytes > 0 && first == 0 {
            // SAFETY: each row of `a` has `odd_bytes` after its whole words, and `b` has a
            // row for them.
            unsafe {
                let bytes = |row| std::slice::from_raw_parts(a(row, whole_steps), odd_bytes).iter();
                let word = |row| bytes(row).rfold(0, |word, &byte| word << 8 | u32::from(byte));
                advance(step, panel, whole_steps, word, &mut accumulators);
            }
        }
        for k in first..whole_steps.min(first + block) {
            prefetch(ahead);
            ahead = ahead.wrapping_add(pace);
            // SAFETY: each row of `a` has this word, and `b` has a row for it.
            unsafe {
                let word = |row| a(row, k).cast::<u32>().read_unaligned();
                advance(step, panel, k, word, &mut accumulators);
            }
        }
        let adds = panel.accumulate != 0 || first > 0;
        for row in 0..HEIGHT {
            for vector in 0..VECTORS {
                // SAFETY: this vector of this row of `c` is in bounds.
                unsafe {
                    let row_start = panel.c.offset(row as isize * panel.c_stride);
                    let c = row_start.cast::<S::Vector>().add(vector);
                    let sum = accumulators[row][vector];
                    c.write_unaligned(if adds { step.add(c.read_unaligned(), sum) } else { sum });
                }
            }
        }
    }
}

/// Adds the products of each row's `word` with row `k` of `b`.
///
/// # Safety
/// `b` must have that row, of `VECTORS` vectors.
#[inline(always)]
#[allow(clippy::needless_range_loop)]
unsafe fn advance<S: Step, const HEIGHT: usize, const VECTORS: usize>(
    step: S,
    panel: &Operands,
    k: usize,
    word: impl Fn(usize) -> u32,
    accumulators: &mut [[S::Vector; VECTORS]; HEIGHT],
) {
    let start = panel.b.wrapping_offset(k as isize * panel.b_stride);
    let mut b = [S::Vector::zeroed(); VECTORS];
    for vector in 0..VECTORS {
        // SAFETY: the caller promises it.
        b[vector] = unsafe { step.load(start.add(vector * stored_vector::<S>())) };
    }
    for row in 0..HEIGHT {
        let a = word(row);
        for vector in 0..VECTORS {
            accumulators[row][vector] = step.multiply_add(a, b[vector], accumulators[row][vector]);
        }
    }
}

/// The bytes that a vector of `b` takes in memory.
const fn stored_vector<S: Step>() -> usize {
    size_of::<S::Vector>() / WORD * S::STORED_BYTES
}

/// Asks for a line to be brought to the second-level cache.
#[inline(always)]
#[allow(unused_variables)]
pub(super) fn prefetch(line: *const u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch never faults, whatever the address.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T1 }>(line.cast());
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: a prefetch never faults, whatever the address.
    unsafe {
        std::arch::asm!("prfm pldl2keep, [{}]", in(reg) line, options(nostack, readonly, preserves_flags));
    }
}

/// As [`prefetch`], and on x86 to the first-level cache, which streams faster there.
#[inline(always)]
pub(super) fn prefetch_near(line: *const u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch never faults, whatever the address.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(line.cast());
    }
    #[cfg(not(target_arch = "x86_64"))]
    prefetch(line);
}
