//! Multiplies real numbers on a unit before it is trusted. A hypervisor or an emulator may offer
//! one that does not work.

use super::block::SPAN;
use super::{TileOperands, TileRoutine, TileRoutines};
use crate::microkernel::Operands;
use crate::microkernel::strips::Format;

/// The words in a row of `a`, and the rows of `b`: more than a step, and not whole steps.
const WORDS: usize = 40;

type Matrix = [u32; SPAN * WORDS];

/// The probe's operands never need it, so the result is left wrong.
unsafe extern "C" fn no_vectors(_: &Operands) {}

/// Whether `routine` gives the sums of `product`, for words of `a` and `b` with so many `terms`.
/// They are small enough integers to be exact, and `encode` gives their bits.
///
/// # Safety
/// The process must be allowed to use the unit.
unsafe fn agrees(
    routine: TileRoutine,
    terms: usize,
    [a, b]: [Matrix; 2],
    product: impl Fn(u32, u32) -> i32,
    encode: fn(i32) -> u32,
) -> bool {
    let mut c = [0; SPAN * SPAN];
    let whole = Operands {
        a: a.as_ptr().cast(),
        a_stride: (WORDS * terms) as isize,
        b: b.as_ptr().cast(),
        b_stride: SPAN as isize,
        c: c.as_mut_ptr(),
        c_stride: SPAN as isize,
        rows: SPAN,
        depth: WORDS * terms,
        columns: SPAN,
        accumulate: 0,
        format: <Format as bytemuck::Zeroable>::zeroed(),
    };
    // SAFETY: the caller promises the unit, and the matrices have these sizes.
    unsafe { routine(&TileOperands { whole, panel_step: 0, vectors: no_vectors }) };
    c.iter().enumerate().all(|(at, &sum)| {
        let term = |k: usize| product(a[at / SPAN * WORDS + k], b[k * SPAN + at % SPAN]);
        sum == encode((0..WORDS).map(term).sum())
    })
}

/// A matrix of scrambled words, after `shape`.
fn matrix(seed: u32, shape: impl Fn(u32) -> u32) -> Matrix {
    std::array::from_fn(|at| shape((at as u32 + seed).wrapping_mul(0x9e37_79b9).rotate_left(13)))
}

/// # Safety
/// The process must be allowed to use the unit.
pub(super) unsafe fn passes(routines: TileRoutines) -> bool {
    let bytes = [1, 5000].map(|seed| matrix(seed, |word| word));
    let of_bytes = |a: u32, b: u32| {
        let terms = a.to_le_bytes().into_iter().zip(b.to_le_bytes());
        terms.map(|(a, b)| i32::from(a) * i32::from(b as i8)).sum()
    };
    let float = |integer: i32| (integer as f32).to_bits();
    let of_floats = |a, b| (f32::from_bits(a) * f32::from_bits(b)) as i32;
    // Numbers of 19 bits have three parts.
    let long = matrix(1, |word| float(word as i32 >> 13));
    let signs = matrix(5000, |word| float(word as i32 >> 31 | 1));
    // SAFETY: the caller promises the unit.
    unsafe {
        agrees(routines.bytes, 4, bytes, of_bytes, i32::cast_unsigned)
            && agrees(routines.floats[2], 1, [long, signs], of_floats, float)
            && agrees(routines.floats[2], 1, [signs, long], of_floats, float)
    }
}

#[cfg(test)]
mod tests {
    use super::super::model::ROUTINES;
    use super::*;

    #[test]
    fn the_model_passes_and_a_unit_that_drops_a_part_does_not() {
        let lossy = TileRoutines { floats: [ROUTINES.floats[1]; 3], ..ROUTINES };
        // SAFETY: the model needs no permission.
        let passed = [ROUTINES, lossy].map(|routines| unsafe { passes(routines) });
        assert_eq!(passed, [true, false]);
    }
}
