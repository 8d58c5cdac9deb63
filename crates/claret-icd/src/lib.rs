//! An OpenCL 3.0 installable client driver (ICD) for claret's CPU device.
//!
//! A loader finds the platform through the two functions that this library exports, and makes every
//! other call through the table in `dispatch.rs`.
//!
//! - `abi` makes C functions of Rust ones, and handles of objects. The rest is written against it.
//! - `platform`, `context`, `queue`, `event`, `memory`, `sampler`, `program` and `kernel` are the
//!   objects, each with the calls that make and query it.
//! - `commands` checks the `clEnqueue` calls, and says what work each asks for.
//! - `schedule` does that work, in an order that the events allow.

#![allow(unsafe_code)]

mod abi;
mod commands;
mod context;
mod dispatch;
mod event;
mod kernel;
mod memory;
mod platform;
mod program;
mod queue;
mod sampler;
mod schedule;
mod status;

use std::ffi::{c_char, c_void};

use opencl_sys::{cl_int, cl_platform_id, cl_uint};

use crate::dispatch::TABLE;

/// Gives the loader the platform.
///
/// # Safety
/// As for `clGetPlatformIDs`.
#[unsafe(no_mangle)]
pub unsafe extern "system" fn clIcdGetPlatformIDsKHR(
    room: cl_uint,
    platforms: *mut cl_platform_id,
    count: *mut cl_uint,
) -> cl_int {
    // SAFETY: no slot is null, and the caller vouches for the arguments.
    unsafe { TABLE.clGetPlatformIDs.unwrap_unchecked()(room, platforms, count) }
}

/// Gives the loader the functions that it needs before it has a platform.
///
/// # Safety
/// `name` must be null or a C string.
#[unsafe(no_mangle)]
pub unsafe extern "system" fn clGetExtensionFunctionAddress(name: *const c_char) -> *mut c_void {
    // SAFETY: no slot is null, and the caller vouches for the argument.
    unsafe { TABLE.clGetExtensionFunctionAddress.unwrap_unchecked()(name) }
}
