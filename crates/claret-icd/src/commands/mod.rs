//! The `clEnqueue` calls. Each checks its arguments, and hands its work to `schedule`.

// The parameters are OpenCL's.
#![allow(clippy::too_many_arguments)]

pub mod buffer;
pub mod image;
pub mod launch;
pub mod mapping;
pub mod order;
pub mod svm;

use opencl_sys::*;

use crate::abi::{Address, Argument, Handle, In, List, Out};
use crate::event::Events;
use crate::memory::Memory;
use crate::memory::image::Image;
use crate::queue::Queue;
use crate::schedule::{self, Command, Held, Region, Work};
use crate::status::{Result, require};

/// The last three arguments of such a call: the wait list, and where the command's own event goes.
pub struct Links {
    wait_list: Result<List>,
    event: Out<Address>,
}

impl Argument for Links {
    const WORDS: usize = 3;

    unsafe fn read(words: &[u64]) -> Result<Self> {
        // SAFETY: the caller promises this.
        unsafe { Ok(Self { wait_list: List::read(words), event: Out::read(&words[2..])? }) }
    }
}

/// An origin or an extent.
pub struct Triple([usize; 3]);

impl Argument for Triple {
    unsafe fn read(words: &[u64]) -> Result<Self> {
        // SAFETY: the caller promises this.
        unsafe { In::read(words) }?.get().map(Self).ok_or(CL_INVALID_VALUE)
    }
}

impl Command {
    fn new(kind: cl_command_type, work: Work) -> Self {
        Self { kind, work, held: Held::new(), is_blocking: false }
    }

    /// A copy between regions that must not overlap.
    fn copy(kind: cl_command_type, from: Region, to: Region) -> Result<Self> {
        require(!from.overlaps(&to), CL_MEM_COPY_OVERLAP)?;
        Ok(Self::new(kind, Work::Copy { from, to }))
    }

    /// A fill of plain bytes, with a pattern as large as one of OpenCL C's types.
    fn fill(kind: cl_command_type, pattern: In<u8>, size: usize, to: Region) -> Result<Self> {
        const LARGEST_TYPE: usize = 128;
        require(size.is_power_of_two() && size <= LARGEST_TYPE, CL_INVALID_VALUE)?;
        require(to.bytes().is_multiple_of(size), CL_INVALID_VALUE)?;
        let pattern = pattern.slice(size).ok_or(CL_INVALID_VALUE)?.to_vec();
        Ok(Self::new(kind, if to.bytes() > 0 { Work::Fill { pattern, to } } else { Work::Nothing }))
    }

    fn holding(mut self, memories: impl IntoIterator<Item = Handle<Memory>>) -> Self {
        self.held.extend(memories);
        self
    }

    fn blocking(self, is_blocking: bool) -> Self {
        Self { is_blocking, ..self }
    }

    fn enqueue(self, queue: Handle<Queue>, links: Links) -> Result {
        require(self.held.iter().all(|it| it.context == queue.context), CL_INVALID_CONTEXT)?;
        let wait_list = links.wait_list.and_then(List::handles);
        let wait_list: Events = wait_list.or(Err(CL_INVALID_EVENT_WAIT_LIST))?;
        require(wait_list.iter().all(|it| *it.context() == queue.context), CL_INVALID_CONTEXT)?;
        let event = schedule::enqueue(queue, self, &wait_list)?;
        if !links.event.is_null() {
            links.event.set(event.give());
        }
        Ok(())
    }
}

/// Which way a copy between a memory object and the program's memory goes.
pub trait Direction {
    /// The flags of a memory object that forbid it.
    const FORBIDDEN_BY: cl_mem_flags;
    const BUFFER: cl_command_type;
    const RECTANGLE: cl_command_type;
    const IMAGE: cl_command_type;

    fn work(object: Region, host: Region) -> Work;
}

pub struct Read;
pub struct Write;

impl Direction for Read {
    const FORBIDDEN_BY: cl_mem_flags = crate::memory::flags::NO_HOST_READ;
    const BUFFER: cl_command_type = CL_COMMAND_READ_BUFFER;
    const RECTANGLE: cl_command_type = CL_COMMAND_READ_BUFFER_RECT;
    const IMAGE: cl_command_type = CL_COMMAND_READ_IMAGE;

    fn work(object: Region, host: Region) -> Work {
        Work::Copy { from: object, to: host }
    }
}

impl Direction for Write {
    const FORBIDDEN_BY: cl_mem_flags = crate::memory::flags::NO_HOST_WRITE;
    const BUFFER: cl_command_type = CL_COMMAND_WRITE_BUFFER;
    const RECTANGLE: cl_command_type = CL_COMMAND_WRITE_BUFFER_RECT;
    const IMAGE: cl_command_type = CL_COMMAND_WRITE_IMAGE;

    fn work(object: Region, host: Region) -> Work {
        Work::Copy { from: host, to: object }
    }
}

fn check_host_access<D: Direction>(memory: &Memory) -> Result {
    require(memory.flags & D::FORBIDDEN_BY == 0, CL_INVALID_OPERATION)
}

fn as_buffer(memory: &Memory) -> Result<&Memory> {
    memory.image.is_none().then_some(memory).ok_or(CL_INVALID_MEM_OBJECT)
}

fn as_image(memory: &Memory) -> Result<&Image> {
    memory.image.as_ref().ok_or(CL_INVALID_MEM_OBJECT)
}
