//! The microkernel for pairs of `bf16`s, with AVX-512's dot product of those.

use std::arch::x86_64::*;
use std::mem::transmute;

use super::{Operands, ROWS, Routine, Step, Tile, tiles};

/// The routine, where it is faster than that for floats. AMD's processors do the dot product as
/// often as a multiply-add, and Intel's at most half as often. The processor must have AVX-512.
pub(super) fn routine() -> Option<Routine> {
    let is_amd = __cpuid(0).ebx.to_le_bytes() == *b"Auth";
    (is_amd && is_x86_feature_detected!("avx512bf16")).then_some(multiply)
}

#[target_feature(enable = "avx512f,avx512bf16")]
unsafe extern "C" fn multiply(operands: &Operands) {
    // SAFETY: the caller makes a routine's promises.
    unsafe { tiles::multiply(Pairs, operands) }
}

/// Made only by its routine, so the processor has its instructions.
#[derive(Clone, Copy)]
struct Pairs;

impl Step for Pairs {
    type Vector = __m512;
    const TERMS: usize = 2;
    const TILE: Tile = Tile { rows: ROWS, vectors: 4 };

    #[inline(always)]
    fn multiply_add(self, a: u32, b: __m512, accumulator: __m512) -> __m512 {
        // SAFETY: `self` shows that the processor has these instructions, and any bits are a pair.
        unsafe {
            let a = transmute::<__m512i, __m512bh>(_mm512_set1_epi32(a.cast_signed()));
            _mm512_dpbf16_ps(accumulator, a, transmute::<__m512, __m512bh>(b))
        }
    }

    #[inline(always)]
    fn add(self, x: __m512, y: __m512) -> __m512 {
        // SAFETY: as above.
        unsafe { _mm512_add_ps(x, y) }
    }
}
