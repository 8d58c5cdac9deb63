//! The instructions of a tile unit, which the processor or a model of it carries out.

use bytemuck::{Pod, Zeroable};

use crate::microkernel::Widen;

/// The rows of a tile, and the 32-bit words in each.
pub(super) const SIDE: usize = 16;

/// One row of a tile.
pub(super) type Row = [u32; SIDE];

/// A tile's contents, in memory.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(64))]
pub(super) struct Tile(pub [Row; SIDE]);

/// Eight registers, each of which holds a [`Tile`]. The const parameters are their numbers.
pub(super) trait Unit: Sized {
    /// The vector instructions that come with it.
    type Simd: Widen;

    /// Takes this thread's unit, until the result is dropped.
    ///
    /// # Safety
    /// The process must be allowed to use the unit.
    unsafe fn configure() -> Self;

    fn simd(&self) -> Self::Simd;

    fn zero<const TILE: usize>(&mut self);

    /// # Safety
    /// `first` must point to the rows of a tile, which are `stride` bytes apart.
    unsafe fn load<const TILE: usize>(&mut self, first: *const u8, stride: isize);

    /// As [`Self::load`], for rows that need not stay in the first-level cache.
    ///
    /// # Safety
    /// As for `load`.
    unsafe fn stream<const TILE: usize>(&mut self, first: *const u8, stride: isize);

    /// # Safety
    /// As for [`Self::load`], and the rows must be writable.
    unsafe fn store<const TILE: usize>(&mut self, first: *mut u8, stride: isize);

    /// Adds `A`·`B` to the `f32`s of `C`. A word holds two terms, as `bf16`s. Subnormal numbers
    /// count as zero, going in and coming out.
    fn multiply_pairs<const C: usize, const A: usize, const B: usize>(&mut self);

    /// Adds `A`·`B` to the `i32`s of `C`. A word holds four terms: `u8`s in `A`, and `i8`s in `B`.
    fn multiply_bytes<const C: usize, const A: usize, const B: usize>(&mut self);

    /// A row that starts with so many `bytes`, and goes on with zeros.
    ///
    /// # Safety
    /// `first` must point to those bytes, which must be no more than a row has.
    unsafe fn read(&self, first: *const u8, bytes: usize) -> Row;
}

/// `row`, as vectors of `S`.
#[inline(always)]
pub(super) fn vectors<S: Widen>(row: &Row) -> &[S::u32s] {
    bytemuck::cast_slice(row)
}

#[inline(always)]
pub(super) fn vectors_mut<S: Widen>(row: &mut Row) -> &mut [S::u32s] {
    bytemuck::cast_slice_mut(row)
}
