//! Mapping and migration. The memory is the host's already, so these move nothing.

use claret_kernel::lock;
use opencl_sys::*;

use super::{Links, Read, Triple, Write, as_buffer, as_image, check_host_access};
use crate::abi::{Address, Handle, List, Out};
use crate::memory::Memory;
use crate::queue::Queue;
use crate::schedule::{Command, Held, Work};
use crate::status::{Result, require};

pub(super) fn check_map_flags(flags: cl_map_flags) -> Result {
    let is_valid =
        flags == CL_MAP_WRITE_INVALIDATE_REGION || flags & !(CL_MAP_READ | CL_MAP_WRITE) == 0;
    require(is_valid, CL_INVALID_VALUE)
}

pub(super) fn check_migration_flags(flags: cl_mem_migration_flags) -> Result {
    let known = CL_MIGRATE_MEM_OBJECT_HOST | CL_MIGRATE_MEM_OBJECT_CONTENT_UNDEFINED;
    require(flags & !known == 0, CL_INVALID_VALUE)
}

fn check_access(memory: &Memory, flags: cl_map_flags) -> Result {
    check_map_flags(flags)?;
    if flags & CL_MAP_READ != 0 {
        check_host_access::<Read>(memory)?;
    }
    if flags & !CL_MAP_READ != 0 {
        check_host_access::<Write>(memory)?;
    }
    Ok(())
}

pub fn map_buffer(
    queue: Handle<Queue>,
    buffer: Handle<Memory>,
    is_blocking: bool,
    flags: cl_map_flags,
    offset: usize,
    bytes: usize,
    links: Links,
) -> Result<Address> {
    let start = as_buffer(&buffer)?.range(offset, bytes)?.start;
    check_access(&buffer, flags)?;
    let command = Command::new(CL_COMMAND_MAP_BUFFER, Work::Nothing).holding([buffer.clone()]);
    command.blocking(is_blocking).enqueue(queue, links)?;
    lock(&buffer.mappings).push(start);
    Ok(start)
}

pub fn map_image(
    queue: Handle<Queue>,
    memory: Handle<Memory>,
    is_blocking: bool,
    flags: cl_map_flags,
    [Triple(origin), Triple(extent)]: [Triple; 2],
    pitches: [Out<usize>; 2],
    links: Links,
) -> Result<Address> {
    let image = as_image(&memory)?;
    let start = image.region(origin, extent)?.start;
    check_access(&memory, flags)?;
    for (place, pitch) in pitches.into_iter().zip(image.pitches()) {
        require(pitch == 0 || !place.is_null(), CL_INVALID_VALUE)?;
        place.set(pitch);
    }
    let command = Command::new(CL_COMMAND_MAP_IMAGE, Work::Nothing).holding([memory.clone()]);
    command.blocking(is_blocking).enqueue(queue, links)?;
    lock(&memory.mappings).push(start);
    Ok(start)
}

pub fn unmap(queue: Handle<Queue>, memory: Handle<Memory>, start: Address, links: Links) -> Result {
    let mut mappings = lock(&memory.mappings);
    let position = mappings.iter().position(|&mapped| mapped == start).ok_or(CL_INVALID_VALUE)?;
    let command = Command::new(CL_COMMAND_UNMAP_MEM_OBJECT, Work::Nothing);
    command.holding([memory.clone()]).enqueue(queue, links)?;
    mappings.swap_remove(position);
    Ok(())
}

pub fn migrate(
    queue: Handle<Queue>,
    memories: List,
    flags: cl_mem_migration_flags,
    links: Links,
) -> Result {
    require(memories.len > 0, CL_INVALID_VALUE)?;
    let memories: Held = memories.handles()?;
    check_migration_flags(flags)?;
    Command::new(CL_COMMAND_MIGRATE_MEM_OBJECTS, Work::Nothing)
        .holding(memories)
        .enqueue(queue, links)
}
