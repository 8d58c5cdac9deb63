//! Makes buffers and sub-buffers.

use opencl_sys::*;

use super::{Memory, flags, is_allowed_size, read_properties};
use crate::abi::{Address, Handle, In};
use crate::context::Context;
use crate::platform::limits;
use crate::schedule::{Region, Work};
use crate::status::{Result, require};

pub fn create(
    context: Handle<Context>,
    flags: cl_mem_flags,
    bytes: usize,
    host: Address,
) -> Result<Handle<Memory>> {
    create_with_properties(context, In::NULL, flags, bytes, host)
}

pub fn create_with_properties(
    context: Handle<Context>,
    properties: In<cl_mem_properties>,
    flags: cl_mem_flags,
    bytes: usize,
    host: Address,
) -> Result<Handle<Memory>> {
    let properties = read_properties(properties)?;
    flags::check(flags)?;
    require(is_allowed_size(&context, bytes), CL_INVALID_BUFFER_SIZE)?;
    if flags & CL_MEM_USE_HOST_PTR != 0 {
        require(
            context.svm.room_at(host).is_none_or(|room| bytes <= room),
            CL_INVALID_BUFFER_SIZE,
        )?;
    }
    let buffer = Memory { properties, ..Memory::new(context, flags, bytes, host)? };
    if flags & CL_MEM_COPY_HOST_PTR != 0 {
        let copy = Work::Copy { from: Region::flat(host, bytes), to: buffer.range(0, bytes)? };
        copy.run(&buffer.context)?;
    }
    Ok(Handle::new(buffer))
}

pub fn create_within(
    parent: Handle<Memory>,
    flags: cl_mem_flags,
    kind: cl_buffer_create_type,
    region: In<cl_buffer_region>,
) -> Result<Handle<Memory>> {
    require(parent.image.is_none() && parent.parent().is_none(), CL_INVALID_MEM_OBJECT)?;
    require(kind == CL_BUFFER_CREATE_TYPE_REGION, CL_INVALID_VALUE)?;
    let region = region.get().ok_or(CL_INVALID_VALUE)?;
    require(region.size > 0, CL_INVALID_BUFFER_SIZE)?;
    let buffer = Memory::within(parent, flags, region.origin, region.size)?;
    require(region.origin.is_multiple_of(limits::ALIGNMENT), CL_MISALIGNED_SUB_BUFFER_OFFSET)?;
    Ok(Handle::new(buffer))
}
