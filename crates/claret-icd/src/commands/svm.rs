//! Commands on shared virtual memory.

use opencl_sys::*;

use super::Links;
use super::mapping::{check_map_flags, check_migration_flags};
use crate::abi::{Address, Callback, Handle, In, List};
use crate::queue::Queue;
use crate::schedule::{Command, Region, Work};
use crate::status::{Result, require};

/// So many bytes, which must not run out of an allocation that they start in.
fn region(queue: &Queue, start: Address, bytes: usize) -> Result<Region> {
    let room = queue.context.svm.room_at(start).unwrap_or(usize::MAX - start);
    require(start != 0 && bytes <= room, CL_INVALID_VALUE)?;
    Ok(Region::flat(start, bytes))
}

pub fn free(
    queue: Handle<Queue>,
    pointers: List,
    callback: Result<Option<Callback>>,
    links: Links,
) -> Result {
    let mut pointers = pointers.items.slice(pointers.len).unwrap_or_default().to_vec();
    let owner = queue.clone();
    // This call allows data with no function.
    let work = move || match callback.unwrap_or(None) {
        Some(it) => it.to_free(owner.address(), pointers.len() as cl_uint, pointers.as_mut_ptr()),
        None => {
            for pointer in pointers {
                owner.context.svm.free(pointer);
            }
        }
    };
    Command::new(CL_COMMAND_SVM_FREE, Work::Call(Box::new(work))).enqueue(queue, links)
}

pub fn copy(
    queue: Handle<Queue>,
    is_blocking: bool,
    [target, source]: [Address; 2],
    bytes: usize,
    links: Links,
) -> Result {
    let from = region(&queue, source, bytes)?;
    let to = region(&queue, target, bytes)?;
    Command::copy(CL_COMMAND_SVM_MEMCPY, from, to)?.blocking(is_blocking).enqueue(queue, links)
}

pub fn fill(
    queue: Handle<Queue>,
    start: Address,
    pattern: In<u8>,
    pattern_bytes: usize,
    bytes: usize,
    links: Links,
) -> Result {
    let to = region(&queue, start, bytes)?;
    require(start.is_multiple_of(pattern_bytes), CL_INVALID_VALUE)?;
    Command::fill(CL_COMMAND_SVM_MEMFILL, pattern, pattern_bytes, to)?.enqueue(queue, links)
}

pub fn map(
    queue: Handle<Queue>,
    is_blocking: bool,
    flags: cl_map_flags,
    start: Address,
    bytes: usize,
    links: Links,
) -> Result {
    require(region(&queue, start, bytes)?.bytes() > 0, CL_INVALID_VALUE)?;
    check_map_flags(flags)?;
    Command::new(CL_COMMAND_SVM_MAP, Work::Nothing).blocking(is_blocking).enqueue(queue, links)
}

pub fn unmap(queue: Handle<Queue>, start: Address, links: Links) -> Result {
    require(start != 0, CL_INVALID_VALUE)?;
    Command::new(CL_COMMAND_SVM_UNMAP, Work::Nothing).enqueue(queue, links)
}

pub fn migrate(
    queue: Handle<Queue>,
    pointers: List,
    sizes: In<usize>,
    flags: cl_mem_migration_flags,
    links: Links,
) -> Result {
    let pointers = pointers.items.slice(pointers.len).ok_or(CL_INVALID_VALUE)?;
    for (index, &start) in pointers.iter().enumerate() {
        let room = queue.context.svm.room_at(start).ok_or(CL_INVALID_VALUE)?;
        require(sizes.at(index).unwrap_or(0) <= room, CL_INVALID_VALUE)?;
    }
    check_migration_flags(flags)?;
    Command::new(CL_COMMAND_SVM_MIGRATE_MEM, Work::Nothing).enqueue(queue, links)
}
