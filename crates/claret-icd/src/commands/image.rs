//! Reads, writes, copies and fills of images.

use claret_clc::runtime::image::Color;
use opencl_sys::*;

use super::{Direction, Links, Triple, as_buffer, as_image, check_host_access};
use crate::abi::{Address, Handle, In};
use crate::memory::Memory;
use crate::queue::Queue;
use crate::schedule::{Command, Region, Work};
use crate::status::{Result, require};

pub fn transfer<D: Direction>(
    queue: Handle<Queue>,
    memory: Handle<Memory>,
    is_blocking: bool,
    [Triple(origin), Triple(extent)]: [Triple; 2],
    pitches: [usize; 2],
    host: Address,
    links: Links,
) -> Result {
    let image = as_image(&memory)?;
    let work = D::work(image.region(origin, extent)?, image.host_region(host, extent, pitches)?);
    check_host_access::<D>(&memory)?;
    Command::new(D::IMAGE, work).holding([memory]).blocking(is_blocking).enqueue(queue, links)
}

pub fn copy(
    queue: Handle<Queue>,
    [source, target]: [Handle<Memory>; 2],
    [Triple(source_origin), Triple(target_origin), Triple(extent)]: [Triple; 3],
    links: Links,
) -> Result {
    require(as_image(&source)?.format == as_image(&target)?.format, CL_IMAGE_FORMAT_MISMATCH)?;
    let from = as_image(&source)?.region(source_origin, extent)?;
    let to = as_image(&target)?.region(target_origin, extent)?;
    Command::copy(CL_COMMAND_COPY_IMAGE, from, to)?.holding([source, target]).enqueue(queue, links)
}

/// Where the pixels of `region` lie in a buffer.
fn packed(region: Region, buffer: &Memory, offset: usize) -> Result<Region> {
    Ok(region.packed_at(as_buffer(buffer)?.range(offset, region.bytes())?.start))
}

pub fn copy_to_buffer(
    queue: Handle<Queue>,
    [image, buffer]: [Handle<Memory>; 2],
    [Triple(origin), Triple(extent)]: [Triple; 2],
    offset: usize,
    links: Links,
) -> Result {
    let from = as_image(&image)?.region(origin, extent)?;
    let command =
        Command::copy(CL_COMMAND_COPY_IMAGE_TO_BUFFER, from, packed(from, &buffer, offset)?)?;
    command.holding([image, buffer]).enqueue(queue, links)
}

pub fn copy_from_buffer(
    queue: Handle<Queue>,
    [buffer, image]: [Handle<Memory>; 2],
    offset: usize,
    [Triple(origin), Triple(extent)]: [Triple; 2],
    links: Links,
) -> Result {
    let to = as_image(&image)?.region(origin, extent)?;
    let command = Command::copy(CL_COMMAND_COPY_BUFFER_TO_IMAGE, packed(to, &buffer, offset)?, to)?;
    command.holding([image, buffer]).enqueue(queue, links)
}

pub fn fill(
    queue: Handle<Queue>,
    memory: Handle<Memory>,
    color: In<Color>,
    [Triple(origin), Triple(extent)]: [Triple; 2],
    links: Links,
) -> Result {
    let image = as_image(&memory)?;
    let pattern = image.format.pixel(color.get().ok_or(CL_INVALID_VALUE)?);
    let work = Work::Fill { pattern, to: image.region(origin, extent)? };
    Command::new(CL_COMMAND_FILL_IMAGE, work).holding([memory]).enqueue(queue, links)
}
