//! Shared virtual memory (SVM): allocations that the program and its kernels know by one address.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use claret_kernel::lock;
use claret_spmd::abi::is_huge;
use opencl_sys::*;

use super::{Allocation, flags, is_allowed_size};
use crate::abi::{Address, Handle};
use crate::context::Context;
use crate::platform::limits;
use crate::status::{Result, require};

/// A context's live allocations.
#[derive(Default)]
pub struct Allocations {
    /// Each with its size, by its start.
    live: Mutex<BTreeMap<Address, (Allocation, usize)>>,
    huge: AtomicUsize,
}

impl Allocations {
    /// Whether one is huge. A kernel may reach any, through a pointer that it loads.
    pub fn has_huge(&self) -> bool {
        self.huge.load(Relaxed) > 0
    }

    /// The bytes from `address` to the end of the allocation that it is in.
    pub fn room_at(&self, address: Address) -> Option<usize> {
        let live = lock(&self.live);
        let (start, (_, bytes)) = live.range(..=address).next_back()?;
        (start + bytes).checked_sub(address).filter(|&room| room > 0)
    }

    pub fn free(&self, start: Address) {
        if let Some((_, bytes)) = lock(&self.live).remove(&start) {
            self.huge.fetch_sub(is_huge(bytes).into(), Relaxed);
        }
    }
}

pub fn allocate(
    context: Handle<Context>,
    flags: cl_svm_mem_flags,
    bytes: usize,
    alignment: cl_uint,
) -> Result<Address> {
    const MAX_ALIGNMENT: cl_uint = 4096;
    let access = flags & !CL_MEM_SVM_FINE_GRAIN_BUFFER;
    flags::check(access)?;
    require(access & !flags::KERNEL_ACCESS == 0, CL_INVALID_VALUE)?;
    require(is_allowed_size(&context, bytes), CL_INVALID_BUFFER_SIZE)?;
    require(alignment.count_ones() <= 1 && alignment <= MAX_ALIGNMENT, CL_INVALID_VALUE)?;
    let allocation = Allocation::new(bytes, limits::ALIGNMENT.max(alignment as usize))?;
    let start = allocation.start;
    context.svm.huge.fetch_add(is_huge(bytes).into(), Relaxed);
    lock(&context.svm.live).insert(start, (allocation, bytes));
    Ok(start)
}

pub fn free(context: Handle<Context>, start: Address) -> Result {
    context.svm.free(start);
    Ok(())
}
