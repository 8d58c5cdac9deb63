//! How compiled code is called, and where it finds things.
//!
//! The entry takes the six [`Input`]s. The *argument block* starts with a [`Header`], and the
//! kernel's own arguments follow. The *scratch memory* is one thread's: local memory, and then a
//! *frame* for each gang, with its private memory and what it keeps across barriers.

use std::mem::offset_of;

/// A parameter of the entry, in order. All are 64 bits wide.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Input {
    /// The address of the argument block.
    Arguments,
    /// The address of the scratch memory.
    Scratch,
    /// The first work-group to run along the variant's axis.
    First,
    /// The end of those work-groups, which is greater.
    End,
    /// Their position along the lower of the two other dimensions.
    Row,
    /// Their position along the higher.
    Plane,
}

/// What describes a launch to its code.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
#[allow(missing_docs)]
pub struct Header {
    pub dimensions: u64,
    pub global_offset: [u64; 3],
    pub global_size: [u64; 3],
    pub local_size: [u64; 3],
    pub group_count: [u64; 3],
    /// Where the frames start in the scratch memory.
    pub frames: u64,
    pub frame_bytes: u64,
    /// The most work-groups whose gangs take turns together.
    pub batch: u64,
}

/// The position in the argument block of each field of the header.
pub(crate) mod field {
    use super::{Header, offset_of};

    pub const DIMENSIONS: usize = offset_of!(Header, dimensions);
    pub const GLOBAL_OFFSET: usize = offset_of!(Header, global_offset);
    pub const GLOBAL_SIZE: usize = offset_of!(Header, global_size);
    pub const LOCAL_SIZE: usize = offset_of!(Header, local_size);
    pub const GROUP_COUNT: usize = offset_of!(Header, group_count);
    pub const BATCH: usize = offset_of!(Header, batch);
    pub const FRAMES: usize = offset_of!(Header, frames);
    pub const FRAME_BYTES: usize = offset_of!(Header, frame_bytes);
}

/// The alignment of the argument block, the scratch memory and each frame: that of a `double16`.
pub const ALIGNMENT: usize = 128;

/// Where a kernel's own arguments start in the argument block.
pub const FIRST_ARGUMENT: usize = size_of::<Header>().next_multiple_of(ALIGNMENT);

/// The most work-items in a work-group.
pub const MAX_GROUP_ITEMS: u64 = 4096;

/// How far an address may be from its object while a constant or a lane is still to be added.
pub(crate) const ADDRESS_MARGIN: i64 = 1 << 24;

/// The largest object whose offsets are computed in 32 bits.
const MAX_SMALL_OBJECT: u64 = (1 << 31) - 4 * ADDRESS_MARGIN as u64;

/// Whether an object of so many `bytes` needs offsets of 64 bits, in any launch that
/// [may meet it](crate::Range::has_huge_objects).
pub fn is_huge(bytes: usize) -> bool {
    bytes as u64 > MAX_SMALL_OBJECT
}

/// The bytes at the start of a frame, which say where the gang is.
pub(crate) const FRAME_HEADER: u32 = ALIGNMENT as u32;

/// A function that code can call. It finds its arguments in the words, and leaves its results there.
pub type Helper = unsafe extern "C" fn(words: *mut u64);
