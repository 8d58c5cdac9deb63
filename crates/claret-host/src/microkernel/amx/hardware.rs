//! Intel's AMX. Its instructions are written as assembly, since their intrinsics are not stable.

use std::arch::asm;
use std::arch::x86_64::*;
use std::sync::OnceLock;

use bytemuck::cast;
use pulp::x86::V4;

use super::unit::{Row, SIDE, Unit};
use super::{TileRoutines, probe, tile_routines};

/// The routines, if the processor has AMX, Linux lets this process use it, and it multiplies rightly.
/// The processor must have AVX-512.
pub(in crate::microkernel) fn routines() -> Option<TileRoutines> {
    const ROUTINES: TileRoutines =
        tile_routines!(Amx, #[target_feature(enable = "avx512f,avx512dq,avx512vl,avx512bw")]);
    static WORKS: OnceLock<bool> = OnceLock::new();
    // SAFETY: the unit is present, and permitted, before it is probed.
    let works = || is_present() && request_permission() && unsafe { probe::passes(ROUTINES) };
    WORKS.get_or_init(works).then_some(ROUTINES)
}

fn is_present() -> bool {
    /// AMX-BF16, AMX-TILE and AMX-INT8, among the extended features.
    const FEATURES: u32 = 1 << 22 | 1 << 24 | 1 << 25;
    __cpuid_count(7, 0).edx & FEATURES == FEATURES
}

/// Linux saves the tiles' 8 KiB only for a process that has asked. It refuses if it does not know
/// AMX, or if a thread's stack for signals is too small for them.
fn request_permission() -> bool {
    const ARCH_PRCTL: i64 = 158;
    const ARCH_REQ_XCOMP_PERM: u64 = 0x1023;
    const XFEATURE_XTILEDATA: u64 = 18;
    let result: i64;
    // SAFETY: this system call touches no memory of the process.
    unsafe {
        asm!(
            "syscall",
            inlateout("rax") ARCH_PRCTL => result,
            in("rdi") ARCH_REQ_XCOMP_PERM,
            in("rsi") XFEATURE_XTILEDATA,
            lateout("rcx") _,
            lateout("r11") _,
            options(nostack),
        );
    }
    result == 0
}

/// What `ldtilecfg` reads. It has room for 16 registers, of which there are eight.
#[repr(C, align(64))]
struct Config {
    palette: u8,
    reserved: [u8; 15],
    row_bytes: [[u16; 8]; 2],
    rows: [[u8; 8]; 2],
}

static WHOLE_TILES: Config = Config {
    palette: 1,
    reserved: [0; 15],
    row_bytes: [[size_of::<Row>() as u16; 8], [0; 8]],
    rows: [[SIDE as u8; 8], [0; 8]],
};

/// This thread's unit, configured. Other libraries configure it too, so none is kept between calls.
struct Amx(());

impl Drop for Amx {
    #[inline(always)]
    fn drop(&mut self) {
        // SAFETY: `self` shows that the unit may be used.
        unsafe { asm!("tilerelease", options(nostack, nomem, preserves_flags)) }
    }
}

impl Unit for Amx {
    type Simd = V4;

    #[inline(always)]
    unsafe fn configure() -> Self {
        // SAFETY: the caller promises the unit, and the config is valid.
        unsafe {
            asm!("ldtilecfg [{}]", in(reg) &WHOLE_TILES, options(nostack, readonly, preserves_flags));
        }
        Self(())
    }

    #[inline(always)]
    fn simd(&self) -> V4 {
        // SAFETY: the unit is offered only where there is AVX-512.
        unsafe { V4::new_unchecked() }
    }

    #[inline(always)]
    fn zero<const TILE: usize>(&mut self) {
        // SAFETY: `self` shows that the unit is configured. The compiler never uses its registers.
        unsafe { asm!("tilezero tmm{}", const TILE, options(nostack, nomem, preserves_flags)) }
    }

    #[inline(always)]
    unsafe fn load<const TILE: usize>(&mut self, first: *const u8, stride: isize) {
        // SAFETY: as above, and the caller promises the rows.
        unsafe {
            asm!(
                "tileloadd tmm{}, [{} + {} * 1]", const TILE, in(reg) first, in(reg) stride,
                options(nostack, readonly, preserves_flags),
            );
        }
    }

    #[inline(always)]
    unsafe fn stream<const TILE: usize>(&mut self, first: *const u8, stride: isize) {
        // SAFETY: as above.
        unsafe {
            asm!(
                "tileloaddt1 tmm{}, [{} + {} * 1]", const TILE, in(reg) first, in(reg) stride,
                options(nostack, readonly, preserves_flags),
            );
        }
    }

    #[inline(always)]
    unsafe fn store<const TILE: usize>(&mut self, first: *mut u8, stride: isize) {
        // SAFETY: as above.
        unsafe {
            asm!(
                "tilestored [{} + {} * 1], tmm{}", in(reg) first, in(reg) stride, const TILE,
                options(nostack, preserves_flags),
            );
        }
    }

    #[inline(always)]
    fn multiply_pairs<const C: usize, const A: usize, const B: usize>(&mut self) {
        // SAFETY: as for `zero`.
        unsafe {
            asm!(
                "tdpbf16ps tmm{}, tmm{}, tmm{}", const C, const A, const B,
                options(nostack, nomem, preserves_flags),
            );
        }
    }

    #[inline(always)]
    fn multiply_bytes<const C: usize, const A: usize, const B: usize>(&mut self) {
        // SAFETY: as for `zero`.
        unsafe {
            asm!(
                "tdpbusd tmm{}, tmm{}, tmm{}", const C, const A, const B,
                options(nostack, nomem, preserves_flags),
            );
        }
    }

    #[inline(always)]
    unsafe fn read(&self, first: *const u8, bytes: usize) -> Row {
        let mask = !u64::MAX.unbounded_shl(bytes as u32);
        // SAFETY: the unit comes with AVX-512, and the mask keeps to the caller's bytes.
        cast(unsafe { _mm512_maskz_loadu_epi8(mask, first.cast()) })
    }
}
