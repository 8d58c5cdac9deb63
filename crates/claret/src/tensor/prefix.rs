//! A tensor that is the start, along one axis, of a larger one that has room to grow.
//!
//! Appending changes no old element. So such a tensor can share its memory with one longer successor,
//! and still never change.

use std::sync::{Arc, Mutex, OnceLock};

use super::{Shape, Storage, Tensor};
use crate::Result;
use crate::parallel::lock;

/// A tensor as rows, each of which is one position of the axes before some axis.
#[derive(Clone, Copy)]
pub struct Rows {
    pub count: usize,
    /// The bytes at one position along that axis.
    pub step: usize,
}

impl Rows {
    pub fn of(element_bytes: usize, shape: &[usize], axis: usize) -> Self {
        Self {
            count: shape[..axis].iter().product(),
            step: element_bytes * shape[axis + 1..].iter().product::<usize>(),
        }
    }
}

struct Room {
    whole: Tensor,
    axis: usize,
    /// The length of each tensor that is in it.
    lengths: Mutex<Vec<usize>>,
}

pub struct Prefix {
    room: Arc<Room>,
    length: usize,
    /// A copy with no gaps, for those who need one.
    dense: OnceLock<Tensor>,
}

impl Prefix {
    /// The first `length` positions along `axis` of `whole`, which nothing else holds.
    pub fn new(whole: Tensor, axis: usize, length: usize) -> Self {
        let room = Room { whole, axis, lengths: vec![length].into() };
        Self { room: room.into(), length, dense: OnceLock::new() }
    }

    pub fn whole(&self) -> &Tensor {
        &self.room.whole
    }

    pub fn axis(&self) -> usize {
        self.room.axis
    }

    /// The positions that there is room for.
    pub fn capacity(&self) -> usize {
        self.whole().shape[self.axis()]
    }

    /// A longer prefix whose new positions are the caller's to write, unless there is no room for it, or
    /// another has them.
    pub fn extended(&self, length: usize) -> Option<Self> {
        let mut lengths = lock(&self.room.lengths);
        if length > self.capacity() || lengths.iter().any(|&other| other > self.length) {
            return None;
        }
        lengths.push(length);
        Some(Self { room: self.room.clone(), length, dense: OnceLock::new() })
    }

    fn shape(&self) -> Shape {
        let mut shape = Shape::from_slice(&self.whole().shape);
        shape[self.axis()] = self.length;
        shape
    }

    pub fn into_tensor(self) -> Tensor {
        Tensor::from_storage(self.whole().dtype, self.shape(), Storage::Prefix(self))
    }

    /// A copy in host memory.
    pub(super) fn to_host(&self) -> Result<Tensor> {
        let whole = self.whole();
        let Rows { step, .. } = Rows::of(whole.dtype.size(), &whole.shape, self.axis());
        let starts = (0..).step_by(self.capacity() * step);
        Tensor::filled(whole.dtype, self.shape(), |bytes| {
            // What lies between the rows is not read, as a run may be writing it.
            for (row, start) in bytes.chunks_mut(self.length * step).zip(starts) {
                match whole.storage() {
                    Storage::Host(buffer) => {
                        row.copy_from_slice(buffer.slice(start..start + row.len()))
                    }
                    Storage::OpenCl(buffer, transfers) => transfers.download(buffer, start, row)?,
                    _ => unreachable!("a room is a device's memory"),
                }
            }
            Ok(())
        })
    }

    /// The same elements with no gaps, on the same device.
    pub(super) fn dense(&self) -> Result<&Tensor> {
        if let Some(dense) = self.dense.get() {
            return Ok(dense);
        }
        let mut dense = self.to_host()?;
        if let Storage::OpenCl(_, transfers) = self.whole().storage() {
            dense = dense.uploaded(transfers.clone())?;
        }
        Ok(self.dense.get_or_init(|| dense))
    }
}

impl Drop for Prefix {
    fn drop(&mut self) {
        // In a forked child the lock may be held for ever. A length that stays listed only costs a copy.
        if let Ok(mut lengths) = self.room.lengths.try_lock()
            && let Some(position) = lengths.iter().position(|&length| length == self.length)
        {
            lengths.swap_remove(position);
        }
    }
}
