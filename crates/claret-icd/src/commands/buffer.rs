//! Reads, writes, copies and fills of buffers.

use opencl_sys::*;

use super::{Direction, Links, Triple, as_buffer, check_host_access};
use crate::abi::{Address, Handle, In};
use crate::memory::{Layout, Memory};
use crate::queue::Queue;
use crate::schedule::{Command, Region};
use crate::status::{Result, require};

fn layout(extent: [usize; 3], pitches: [usize; 2]) -> Result<Layout> {
    require(!extent.contains(&0), CL_INVALID_VALUE)?;
    let layout = Layout::new(1, extent, pitches).ok_or(CL_INVALID_VALUE)?;
    require(layout.0[2].is_multiple_of(layout.0[1]), CL_INVALID_VALUE)?;
    Ok(layout)
}

fn rectangle(
    buffer: &Memory,
    layout: Layout,
    origin: [usize; 3],
    extent: [usize; 3],
) -> Result<Region> {
    layout.region(as_buffer(buffer)?.start, buffer.bytes, origin, extent)
}

pub fn transfer<D: Direction>(
    queue: Handle<Queue>,
    buffer: Handle<Memory>,
    is_blocking: bool,
    offset: usize,
    bytes: usize,
    host: Address,
    links: Links,
) -> Result {
    let region = as_buffer(&buffer)?.range(offset, bytes)?;
    require(host != 0, CL_INVALID_VALUE)?;
    check_host_access::<D>(&buffer)?;
    let command = Command::new(D::BUFFER, D::work(region, region.packed_at(host)));
    command.holding([buffer]).blocking(is_blocking).enqueue(queue, links)
}

pub fn transfer_rectangle<D: Direction>(
    queue: Handle<Queue>,
    buffer: Handle<Memory>,
    is_blocking: bool,
    [Triple(origin), Triple(host_origin), Triple(extent)]: [Triple; 3],
    [pitches, host_pitches]: [[usize; 2]; 2],
    host: Address,
    links: Links,
) -> Result {
    let region = rectangle(&buffer, layout(extent, pitches)?, origin, extent)?;
    let host = layout(extent, host_pitches)?.host_region(host, host_origin, extent)?;
    check_host_access::<D>(&buffer)?;
    let command = Command::new(D::RECTANGLE, D::work(region, host));
    command.holding([buffer]).blocking(is_blocking).enqueue(queue, links)
}

pub fn copy(
    queue: Handle<Queue>,
    [source, target]: [Handle<Memory>; 2],
    [source_offset, target_offset]: [usize; 2],
    bytes: usize,
    links: Links,
) -> Result {
    let from = as_buffer(&source)?.range(source_offset, bytes)?;
    let to = as_buffer(&target)?.range(target_offset, bytes)?;
    Command::copy(CL_COMMAND_COPY_BUFFER, from, to)?.holding([source, target]).enqueue(queue, links)
}

pub fn copy_rectangle(
    queue: Handle<Queue>,
    [source, target]: [Handle<Memory>; 2],
    [Triple(source_origin), Triple(target_origin), Triple(extent)]: [Triple; 3],
    [source_pitches, target_pitches]: [[usize; 2]; 2],
    links: Links,
) -> Result {
    let from = rectangle(&source, layout(extent, source_pitches)?, source_origin, extent)?;
    let to = rectangle(&target, layout(extent, target_pitches)?, target_origin, extent)?;
    let shares_a_pitch = from.row_pitch == to.row_pitch || from.slice_pitch == to.slice_pitch;
    require(source != target || shares_a_pitch, CL_INVALID_VALUE)?;
    let command = Command::copy(CL_COMMAND_COPY_BUFFER_RECT, from, to)?;
    command.holding([source, target]).enqueue(queue, links)
}

pub fn fill(
    queue: Handle<Queue>,
    buffer: Handle<Memory>,
    pattern: In<u8>,
    pattern_bytes: usize,
    offset: usize,
    bytes: usize,
    links: Links,
) -> Result {
    require(offset <= as_buffer(&buffer)?.bytes, CL_INVALID_VALUE)?;
    require(offset.is_multiple_of(pattern_bytes), CL_INVALID_VALUE)?;
    let to = if bytes > 0 { buffer.range(offset, bytes)? } else { Region::flat(buffer.start, 0) };
    let command = Command::fill(CL_COMMAND_FILL_BUFFER, pattern, pattern_bytes, to)?;
    command.holding([buffer]).enqueue(queue, links)
}
