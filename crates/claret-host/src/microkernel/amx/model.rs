//! AMX's instructions in plain Rust, after Intel's manual, so that any processor can test the code
//! around them.

use bytemuck::{Zeroable, bytes_of_mut};

use super::unit::{Row, SIDE, Tile, Unit};
use super::{TileRoutines, tile_routines};

pub(in crate::microkernel) const ROUTINES: TileRoutines = tile_routines!(Model,);

struct Model([Tile; 8]);

fn flush(x: f32) -> f32 {
    if x.abs() < f32::MIN_POSITIVE { 0f32.copysign(x) } else { x }
}

/// The two `bf16`s of a word.
fn pair(word: u32) -> [f32; 2] {
    [word << 16, word & 0xffff_0000].map(|bits| flush(f32::from_bits(bits)))
}

impl Unit for Model {
    type Simd = pulp::Scalar;

    unsafe fn configure() -> Self {
        Self(Zeroable::zeroed())
    }

    fn simd(&self) -> pulp::Scalar {
        pulp::Scalar
    }

    fn zero<const TILE: usize>(&mut self) {
        self.0[TILE] = Tile::zeroed();
    }

    unsafe fn load<const TILE: usize>(&mut self, first: *const u8, stride: isize) {
        for (number, row) in (0..).zip(&mut self.0[TILE].0) {
            // SAFETY: the caller promises the rows.
            *row = unsafe { first.offset(number * stride).cast::<Row>().read_unaligned() };
        }
    }

    unsafe fn stream<const TILE: usize>(&mut self, first: *const u8, stride: isize) {
        // SAFETY: the caller makes the same promise.
        unsafe { self.load::<TILE>(first, stride) }
    }

    unsafe fn store<const TILE: usize>(&mut self, first: *mut u8, stride: isize) {
        for (number, row) in (0..).zip(self.0[TILE].0) {
            // SAFETY: the caller promises the rows.
            unsafe { first.offset(number * stride).cast::<Row>().write_unaligned(row) };
        }
    }

    /// The even terms and the odd ones are summed apart, from zero, and only then join `C`.
    fn multiply_pairs<const C: usize, const A: usize, const B: usize>(&mut self) {
        let left = self.0[A].0;
        let right = self.0[B].0.map(|row| row.map(pair));
        for (sums, words) in self.0[C].0.iter_mut().zip(left) {
            let mut partials = [[0.0; 2]; SIDE];
            for (a, columns) in words.map(pair).into_iter().zip(&right) {
                for (partial, b) in partials.iter_mut().zip(columns) {
                    for term in 0..2 {
                        // A product of 16 bits is exact, so this rounds as a fused multiply-add does.
                        let product = f64::from(a[term]) * f64::from(b[term]);
                        partial[term] = flush((f64::from(partial[term]) + product) as f32);
                    }
                }
            }
            for (sum, [even, odd]) in sums.iter_mut().zip(partials) {
                *sum = flush(flush(f32::from_bits(*sum)) + flush(even + odd)).to_bits();
            }
        }
    }

    fn multiply_bytes<const C: usize, const A: usize, const B: usize>(&mut self) {
        let left = self.0[A].0;
        let right = self.0[B].0;
        for (sums, words) in self.0[C].0.iter_mut().zip(left) {
            for (a, columns) in words.into_iter().zip(right) {
                for (sum, b) in sums.iter_mut().zip(columns) {
                    let terms = a.to_le_bytes().into_iter().zip(b.to_le_bytes());
                    let products = terms.map(|(a, b)| i32::from(a) * i32::from(b as i8));
                    *sum = sum.wrapping_add_signed(products.sum());
                }
            }
        }
    }

    unsafe fn read(&self, first: *const u8, bytes: usize) -> Row {
        let mut row = [0; SIDE];
        // SAFETY: the caller promises the bytes, and that they fit.
        unsafe { bytes_of_mut(&mut row).as_mut_ptr().copy_from(first, bytes) };
        row
    }
}
