//! The bytes of memory objects. Array libraries make and free a buffer for each result, and new pages
//! cost more than most of their kernels do. So the latest buffers that were freed are used again.

use std::collections::VecDeque;
use std::sync::Mutex;

use claret_host::Buffer;
use claret_kernel::lock;
use opencl_sys::CL_MEM_OBJECT_ALLOCATION_FAILURE;

use crate::abi::Address;
use crate::status::Result;

/// The sizes that are kept. The heap serves smaller ones as well.
const KEPT_BYTES: std::ops::RangeInclusive<usize> = 64 << 10..=32 << 20;
const MAX_KEPT: usize = 8;

static SPARES: Mutex<VecDeque<Buffer>> = Mutex::new(VecDeque::new());

/// Zeroed bytes.
pub(super) struct Allocation {
    pub start: Address,
    buffer: Option<Buffer>,
}

impl Allocation {
    pub fn new(bytes: usize, alignment: usize) -> Result<Self> {
        let len = bytes + alignment;
        let buffer = spare(len).or_else(|| Buffer::zeroed(len).ok());
        let mut buffer = buffer.ok_or(CL_MEM_OBJECT_ALLOCATION_FAILURE)?;
        let start = (buffer.bytes_mut().as_mut_ptr() as Address).next_multiple_of(alignment);
        Ok(Self { start, buffer: Some(buffer) })
    }
}

fn spare(len: usize) -> Option<Buffer> {
    let mut spares = lock(&SPARES);
    let position = spares.iter().position(|spare| spare.bytes().len() == len)?;
    let mut buffer = spares.remove(position)?;
    drop(spares);
    buffer.bytes_mut().fill(0);
    Some(buffer)
}

impl Drop for Allocation {
    fn drop(&mut self) {
        if let Some(buffer) = self.buffer.take().filter(|it| KEPT_BYTES.contains(&it.bytes().len()))
        {
            let mut spares = lock(&SPARES);
            spares.push_front(buffer);
            spares.truncate(MAX_KEPT);
        }
    }
}
