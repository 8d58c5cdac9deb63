//! The microkernel for any processor.

use std::array;

use super::{Floats, Microkernel, Operands, Step, tiles};

pub(super) const MICROKERNEL: Microkernel =
    Microkernel { name: "portable", lanes: 4, floats, bytes: Some(bytes) };

unsafe extern "C" fn floats(operands: &Operands) {
    // SAFETY: the caller makes a routine's promises.
    unsafe { tiles::multiply(Floats(pulp::Scalar), operands) }
}

unsafe extern "C" fn bytes(operands: &Operands) {
    // SAFETY: the caller makes a routine's promises.
    unsafe { tiles::multiply(Bytes, operands) }
}

#[derive(Clone, Copy)]
struct Bytes;

impl Step for Bytes {
    type Vector = [i32; 4];
    const TERMS: usize = 4;
    const TILE: [usize; 2] = [3, 2];

    #[inline(always)]
    fn multiply_add(self, a: u32, b: [i32; 4], sums: [i32; 4]) -> [i32; 4] {
        let product = |b: i32| {
            let pairs = a.to_le_bytes().into_iter().zip(b.to_le_bytes());
            pairs.map(|(a, b)| i32::from(a) * i32::from(b as i8)).sum()
        };
        self.add(sums, b.map(product))
    }

    #[inline(always)]
    fn add(self, x: [i32; 4], y: [i32; 4]) -> [i32; 4] {
        array::from_fn(|lane| x[lane].wrapping_add(y[lane]))
    }
}
