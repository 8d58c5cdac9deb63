//! The microkernel for any processor. Without instructions for bytes, floats are faster.

use super::{Floats, Microkernel, Operands, Widen, strips, tiles};

pub(super) const MICROKERNEL: Microkernel = Microkernel {
    name: "portable",
    lanes: 4,
    byte_columns: None,
    floats,
    halves: None,
    bytes: None,
    pairs: None,
    tiles: None,
    strips: exact_strips,
    rounding: None,
};

impl Widen for pulp::Scalar {}

unsafe extern "C" fn exact_strips(operands: &Operands) {
    // SAFETY: the caller makes a routine's promises.
    unsafe { strips::multiply_exactly(pulp::Scalar, operands) }
}

unsafe extern "C" fn floats(operands: &Operands) {
    // SAFETY: the caller makes a routine's promises.
    unsafe { tiles::multiply(Floats::<_, 4>(pulp::Scalar), operands) }
}
