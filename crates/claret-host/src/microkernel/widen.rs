//! Floats that may be stored as halves, or as positions in a table.

use bytemuck::Zeroable;
use half::f16;

/// An instruction set, with its ways to make floats of what is narrower.
pub(super) trait Widen: pulp::Simd {
    /// # Safety
    /// `first` must point to as many halves as a vector has lanes.
    #[inline(always)]
    unsafe fn halves(self, first: *const u8) -> Self::f32s {
        let mut vector = [Self::f32s::zeroed()];
        for (lane, float) in bytemuck::cast_slice_mut(&mut vector).iter_mut().enumerate() {
            // SAFETY: the caller promises it.
            *float = unsafe { first.cast::<f16>().add(lane).read_unaligned() }.to_f32();
        }
        vector[0]
    }

    /// The level that the low four bits of each lane of `codes` pick.
    #[inline(always)]
    fn look_up(self, levels: &[f32; 16], codes: Self::u32s) -> Self::f32s {
        let mut vector = [Self::f32s::zeroed()];
        let codes = [codes];
        let codes: &[u32] = bytemuck::cast_slice(&codes);
        for (float, &code) in bytemuck::cast_slice_mut(&mut vector).iter_mut().zip(codes) {
            *float = levels[code as usize % levels.len()];
        }
        vector[0]
    }

    /// # Safety
    /// `first` must point to as many floats of so many `bytes` as a vector has lanes.
    #[inline(always)]
    unsafe fn floats(self, first: *const u8, bytes: usize) -> Self::f32s {
        // SAFETY: the caller promises it.
        unsafe {
            if bytes == 2 {
                self.halves(first)
            } else {
                first.cast::<Self::f32s>().read_unaligned()
            }
        }
    }
}
