//! The microkernel for AArch64. Plain NEON multiplies bytes exactly no faster than floats, so it
//! has no routine for them.

use pulp::aarch64::Neon;

use super::{Floats, Microkernel, Operands, tiles};

pub(super) fn available() -> Option<Microkernel> {
    Neon::is_available().then_some(Microkernel { name: "NEON", lanes: 4, floats, bytes: None })
}

#[target_feature(enable = "neon")]
unsafe extern "C" fn floats(operands: &Operands) {
    // SAFETY: the caller makes a routine's promises, among which is that there is NEON.
    unsafe { tiles::multiply(Floats(Neon::new_unchecked()), operands) }
}
