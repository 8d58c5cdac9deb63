//! The processor's floating-point mode. Work-groups also run on the caller's thread, which may have been
//! told to flush subnormals or to round another way.

/// While it lives, this thread rounds to the nearest, has subnormals, and traps on nothing.
pub(super) struct Standard {
    before: u64,
}

impl Standard {
    pub fn enter() -> Self {
        let before = register::get();
        if before & register::CONTROL != register::STANDARD {
            register::set(register::STANDARD);
        }
        Self { before }
    }
}

impl Drop for Standard {
    fn drop(&mut self) {
        if self.before & register::CONTROL != register::STANDARD {
            register::set(self.before);
        }
    }
}

/// MXCSR, whose low bits only record exceptions.
#[cfg(target_arch = "x86_64")]
mod register {
    use std::arch::asm;

    pub const CONTROL: u64 = 0xffc0;
    pub const STANDARD: u64 = 0x1f80;

    pub fn get() -> u64 {
        let mut mode = 0;
        // SAFETY: it writes the low half of `mode`.
        unsafe { asm!("stmxcsr [{}]", in(reg) &raw mut mode, options(nostack)) };
        mode
    }

    pub fn set(mode: u64) {
        // SAFETY: the mode is the one that Rust assumes, or the one that the thread had.
        unsafe { asm!("ldmxcsr [{}]", in(reg) &raw const mode, options(nostack)) };
    }
}

/// FPCR.
#[cfg(target_arch = "aarch64")]
mod register {
    use std::arch::asm;

    pub const CONTROL: u64 = u64::MAX;
    pub const STANDARD: u64 = 0;

    pub fn get() -> u64 {
        let mode;
        // SAFETY: it only reads the register.
        unsafe { asm!("mrs {}, fpcr", out(reg) mode, options(nostack)) };
        mode
    }

    pub fn set(mode: u64) {
        // SAFETY: the mode is the one that Rust assumes, or the one that the thread had.
        unsafe { asm!("msr fpcr, {}", in(reg) mode, options(nostack)) };
    }
}

/// Other processors are left as they are.
#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
mod register {
    pub const CONTROL: u64 = 0;
    pub const STANDARD: u64 = 0;

    pub fn get() -> u64 {
        STANDARD
    }

    pub fn set(_: u64) {}
}

#[cfg(all(test, target_arch = "x86_64"))]
mod tests {
    use std::hint::black_box;

    use super::*;

    #[test]
    fn subnormals_come_back_and_go_again() {
        const FLUSHING: u64 = register::STANDARD | 0x8000;
        let tiny = || black_box(black_box(f32::MIN_POSITIVE) * black_box(0.5)).to_bits();
        register::set(FLUSHING);
        let mode = Standard::enter();
        let inside = tiny();
        drop(mode);
        let after = tiny();
        register::set(register::STANDARD);
        assert_eq!([inside, after], [1 << 22, 0]);
    }
}
