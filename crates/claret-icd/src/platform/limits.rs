//! The limits that the device reports, and that calls check.

use claret_host::Host;

/// The alignment of a buffer, and of a sub-buffer's origin.
pub const ALIGNMENT: usize = claret_spmd::abi::ALIGNMENT;
pub const GROUP_ITEMS: usize = claret_spmd::abi::MAX_GROUP_ITEMS as usize;
pub const LOCAL_BYTES: usize = 1 << 20;
pub const ARGUMENT_BYTES: usize = 4096;
/// The most arguments of one kind, which is as many pointers as fit.
pub const ARGUMENTS: u32 = (ARGUMENT_BYTES / size_of::<u64>()) as u32;
pub const IMAGE_2D_SIDE: usize = 16384;
pub const IMAGE_3D_SIDE: usize = 2048;
pub const IMAGE_LAYERS: usize = 2048;
pub const IMAGE_BUFFER_PIXELS: usize = 1 << 27;

/// The largest memory object. The program needs room for its own copy too.
pub fn allocation_bytes(host: &Host) -> u64 {
    host.target().max_allocation / 2
}
