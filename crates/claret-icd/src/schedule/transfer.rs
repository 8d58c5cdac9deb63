//! Copies and fills of up to three dimensions.

use std::ops::Range;
use std::thread;

use crate::abi::Address;

/// A thread is worth starting for this many bytes.
const THREAD_BYTES: usize = 4 << 20;
/// So many threads use all of the memory's bandwidth.
const MAX_THREADS: usize = 8;
/// A fill repeats a block of this size, which stays in the first cache. Every pattern's size divides it.
const BLOCK_BYTES: usize = 4096;

/// Slices of rows of bytes. Its end is within the address space.
#[derive(Clone, Copy)]
pub struct Region {
    pub start: Address,
    /// The bytes of a row, the rows of a slice, and the slices.
    pub extent: [usize; 3],
    pub row_pitch: usize,
    pub slice_pitch: usize,
}

impl Region {
    pub fn flat(start: Address, bytes: usize) -> Self {
        Self { start, extent: [bytes, 1, 1], row_pitch: bytes, slice_pitch: bytes }
    }

    /// The same extent, with no gaps.
    pub fn packed_at(&self, start: Address) -> Self {
        let [width, height, _] = self.extent;
        Self { start, extent: self.extent, row_pitch: width, slice_pitch: width * height }
    }

    pub fn bytes(&self) -> usize {
        self.extent.iter().product()
    }

    fn end(&self) -> Address {
        let [width, height, depth] = self.extent;
        self.start + (depth - 1) * self.slice_pitch + (height - 1) * self.row_pitch + width
    }

    fn is_packed(&self) -> bool {
        self.end() - self.start == self.bytes()
    }

    /// The start of each row, in rising order.
    fn rows(self) -> impl Iterator<Item = Address> {
        let slices = (0..self.extent[2]).map(move |slice| self.start + slice * self.slice_pitch);
        slices
            .flat_map(move |start| (0..self.extent[1]).map(move |row| start + row * self.row_pitch))
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        if self.end() <= other.start || other.end() <= self.start {
            return false;
        }
        let mut other_rows = other.rows().peekable();
        self.rows().any(|row| {
            while other_rows.next_if(|start| start + other.extent[0] <= row).is_some() {}
            other_rows.peek().is_some_and(|&start| start < row + self.extent[0])
        })
    }
}

/// Shares out `0..bytes`, in parts that start on a block.
fn in_parts(bytes: usize, threads: usize, work: impl Fn(Range<usize>) + Sync) {
    let threads = threads.min(MAX_THREADS).min(bytes / THREAD_BYTES);
    if threads < 2 {
        return work(0..bytes);
    }
    let share = bytes.div_ceil(threads).next_multiple_of(BLOCK_BYTES);
    thread::scope(|scope| {
        for start in (share..bytes).step_by(share) {
            let part = || start..bytes.min(start + share);
            let (work, own) = (&work, part());
            if thread::Builder::new().spawn_scoped(scope, move || work(own)).is_err() {
                work(part());
            }
        }
        work(0..share);
    });
}

/// # Safety
/// Both regions must be live and of one extent, and nothing else may use `to`.
pub(super) unsafe fn copy(from: Region, to: Region, threads: usize) {
    let copy_bytes = |from: Address, to: Address, bytes| {
        // SAFETY: each call is for a part of the regions.
        unsafe { (to as *mut u8).copy_from(from as *const u8, bytes) }
    };
    if from.is_packed() && to.is_packed() {
        let threads = if from.overlaps(&to) { 1 } else { threads };
        return in_parts(to.bytes(), threads, |part| {
            copy_bytes(from.start + part.start, to.start + part.start, part.len());
        });
    }
    for (from_row, to_row) in from.rows().zip(to.rows()) {
        copy_bytes(from_row, to_row, to.extent[0]);
    }
}

/// # Safety
/// The region must be live, and nothing else may use it.
pub(super) unsafe fn fill(pattern: &[u8], to: Region, threads: usize) {
    let to = if to.is_packed() { Region::flat(to.start, to.bytes()) } else { to };
    let is_one_byte = pattern.iter().all(|&byte| byte == pattern[0]);
    let block = pattern.repeat(BLOCK_BYTES.min(to.extent[0]) / pattern.len());
    for row in to.rows() {
        in_parts(to.extent[0], threads, |part| {
            let start = (row + part.start) as *mut u8;
            if is_one_byte {
                // SAFETY: it is a part of the region.
                return unsafe { start.write_bytes(pattern[0], part.len()) };
            }
            for offset in (0..part.len()).step_by(block.len()) {
                let bytes = block.len().min(part.len() - offset);
                // SAFETY: it is a part of the region.
                unsafe { start.add(offset).copy_from_nonoverlapping(block.as_ptr(), bytes) };
            }
        });
    }
}
