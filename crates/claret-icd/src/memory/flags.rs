//! The rules for `cl_mem_flags`.

use opencl_sys::*;

use crate::status::{Result, require};

pub const KERNEL_ACCESS: cl_mem_flags = CL_MEM_READ_WRITE | CL_MEM_WRITE_ONLY | CL_MEM_READ_ONLY;
const HOST_ACCESS: cl_mem_flags =
    CL_MEM_HOST_WRITE_ONLY | CL_MEM_HOST_READ_ONLY | CL_MEM_HOST_NO_ACCESS;
const STORAGE: cl_mem_flags = CL_MEM_USE_HOST_PTR | CL_MEM_ALLOC_HOST_PTR | CL_MEM_COPY_HOST_PTR;

/// The flags that forbid the host to read.
pub const NO_HOST_READ: cl_mem_flags = CL_MEM_HOST_WRITE_ONLY | CL_MEM_HOST_NO_ACCESS;
/// The flags that forbid the host to write.
pub const NO_HOST_WRITE: cl_mem_flags = CL_MEM_HOST_READ_ONLY | CL_MEM_HOST_NO_ACCESS;

pub fn check(flags: cl_mem_flags) -> Result {
    let is_valid = flags & !(KERNEL_ACCESS | HOST_ACCESS | STORAGE) == 0
        && (flags & KERNEL_ACCESS).count_ones() <= 1
        && (flags & HOST_ACCESS).count_ones() <= 1
        && (flags & CL_MEM_USE_HOST_PTR == 0 || flags & STORAGE == CL_MEM_USE_HOST_PTR);
    require(is_valid, CL_INVALID_VALUE)
}

/// The flags of an object inside one that has `parent`. It may allow less, and never more.
pub(super) fn inherit(flags: cl_mem_flags, parent: cl_mem_flags) -> Result<cl_mem_flags> {
    check(flags)?;
    let own_or_parents = |group| if flags & group != 0 { flags & group } else { parent & group };
    let kernel = own_or_parents(KERNEL_ACCESS);
    let host = own_or_parents(HOST_ACCESS);
    let is_valid = flags & STORAGE == 0
        && (parent & (CL_MEM_READ_ONLY | CL_MEM_WRITE_ONLY) == 0 || parent & kernel != 0)
        && (parent & HOST_ACCESS == 0 || (parent | CL_MEM_HOST_NO_ACCESS) & host != 0);
    require(is_valid, CL_INVALID_VALUE)?;
    Ok(kernel | host | parent & STORAGE)
}
