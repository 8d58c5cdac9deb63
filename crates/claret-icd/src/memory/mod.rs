//! Memory objects. The host and the device share one memory, so each is only an address and a size.

mod allocation;
pub mod buffer;
pub mod flags;
pub mod image;
mod layout;
pub mod svm;

use std::sync::Mutex;

use opencl_sys::*;

use self::allocation::Allocation;
use self::image::Image;
pub use self::layout::Layout;
use crate::abi::{Address, Callback, Destructors, Handle, In, Info, Kind};
use crate::context::Context;
use crate::platform::limits;
use crate::schedule::Region;
use crate::status::{Result, require};

pub struct Memory {
    pub context: Handle<Context>,
    pub flags: cl_mem_flags,
    pub start: Address,
    pub bytes: usize,
    pub image: Option<Image>,
    /// What each mapping that is still open returned.
    pub mappings: Mutex<Vec<Address>>,
    source: Source,
    properties: Vec<cl_mem_properties>,
    destructors: Destructors,
}

/// Whose bytes a memory object has.
enum Source {
    Own { _allocation: Allocation },
    Program,
    Parent(Handle<Memory>),
}

impl Memory {
    /// Whether freeing it could call the program.
    pub fn has_destructors(&self) -> bool {
        !self.destructors.is_empty()
            || matches!(&self.source, Source::Parent(parent) if parent.has_destructors())
    }
}

impl Kind for Memory {
    const INVALID: cl_int = CL_INVALID_MEM_OBJECT;

    fn destroy(&self, handle: Address) {
        self.destructors.call(handle);
    }
}

fn is_allowed_size(context: &Context, bytes: usize) -> bool {
    (1..=limits::allocation_bytes(context.host)).contains(&(bytes as u64))
}

/// Reads a list of properties, of which this driver knows none.
fn read_properties(properties: In<cl_mem_properties>) -> Result<Vec<cl_mem_properties>> {
    require(properties.get().unwrap_or(0) == 0, CL_INVALID_PROPERTY)?;
    properties.properties(CL_INVALID_PROPERTY)
}

impl Memory {
    fn at(
        context: Handle<Context>,
        flags: cl_mem_flags,
        start: Address,
        bytes: usize,
        source: Source,
    ) -> Self {
        Self {
            context,
            flags,
            start,
            bytes,
            image: None,
            mappings: Mutex::default(),
            source,
            properties: Vec::new(),
            destructors: Destructors::default(),
        }
    }

    /// Allocates, or uses the bytes at `host`, as `flags` say. It copies nothing.
    fn new(
        context: Handle<Context>,
        flags: cl_mem_flags,
        bytes: usize,
        host: Address,
    ) -> Result<Self> {
        let takes_pointer = flags & (CL_MEM_USE_HOST_PTR | CL_MEM_COPY_HOST_PTR) != 0;
        require(takes_pointer == (host != 0), CL_INVALID_HOST_PTR)?;
        if flags & CL_MEM_USE_HOST_PTR != 0 {
            return Ok(Self::at(context, flags, host, bytes, Source::Program));
        }
        let allocation = Allocation::new(bytes, limits::ALIGNMENT)?;
        Ok(Self::at(
            context,
            flags,
            allocation.start,
            bytes,
            Source::Own { _allocation: allocation },
        ))
    }

    /// Some of `parent`'s bytes.
    fn within(
        parent: Handle<Self>,
        flags: cl_mem_flags,
        offset: usize,
        bytes: usize,
    ) -> Result<Self> {
        let flags = flags::inherit(flags, parent.flags)?;
        let start = parent.range(offset, bytes)?.start;
        Ok(Self::at(parent.context.clone(), flags, start, bytes, Source::Parent(parent)))
    }

    fn parent(&self) -> Option<&Handle<Self>> {
        match &self.source {
            Source::Parent(parent) => Some(parent),
            Source::Own { .. } | Source::Program => None,
        }
    }

    /// Some of its bytes, which must be more than none.
    pub fn range(&self, offset: usize, bytes: usize) -> Result<Region> {
        let is_inside = offset.checked_add(bytes).is_some_and(|end| end <= self.bytes);
        require(bytes > 0 && is_inside, CL_INVALID_VALUE)?;
        Ok(Region::flat(self.start + offset, bytes))
    }
}

pub fn info(memory: Handle<Memory>, info: Info) -> Result {
    let host = if memory.flags & CL_MEM_USE_HOST_PTR != 0 { memory.start } else { 0 };
    match info.name {
        CL_MEM_TYPE => info.value(memory.image.as_ref().map_or(CL_MEM_OBJECT_BUFFER, |it| it.kind)),
        CL_MEM_FLAGS => info.value(memory.flags),
        CL_MEM_SIZE => info.value(memory.bytes),
        CL_MEM_HOST_PTR => info.value(host),
        CL_MEM_MAP_COUNT => info.value(claret_kernel::lock(&memory.mappings).len() as cl_uint),
        CL_MEM_REFERENCE_COUNT => info.value(memory.references()),
        CL_MEM_CONTEXT => info.value(memory.context.address()),
        CL_MEM_ASSOCIATED_MEMOBJECT => info.value(memory.parent().map_or(0, Handle::address)),
        CL_MEM_OFFSET => {
            info.value(memory.parent().map_or(0, |parent| memory.start - parent.start))
        }
        CL_MEM_USES_SVM_POINTER => info.flag(memory.context.svm.room_at(host).is_some()),
        CL_MEM_PROPERTIES => info.array(&memory.properties),
        _ => Err(CL_INVALID_VALUE),
    }
}

pub fn add_destructor(memory: Handle<Memory>, callback: Callback) -> Result {
    memory.destructors.add(callback)
}
