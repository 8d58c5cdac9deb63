//! Command queues. A queue holds no work: it only says which commands a new one must follow.

use std::sync::Mutex;

use claret_kernel::lock;
use opencl_sys::*;
use rustc_hash::FxHashMap;

use crate::abi::{Address, Handle, In, Info, Kind};
use crate::context::Context;
use crate::event::{Event, Events};
use crate::platform::device::{DEVICE, Device};
use crate::schedule;
use crate::status::{Result, require};

pub const SUPPORTED: cl_command_queue_properties =
    CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE | CL_QUEUE_PROFILING_ENABLE;

pub struct Queue {
    pub context: Handle<Context>,
    flags: cl_command_queue_properties,
    properties: Vec<cl_queue_properties>,
    unfinished: Mutex<Unfinished>,
}

#[derive(Default)]
struct Unfinished {
    /// The latest command that all later ones follow. In an in-order queue, each is such a one.
    barrier: Option<Handle<Event>>,
    /// The commands that are no barriers.
    others: FxHashMap<Address, Handle<Event>>,
}

impl Unfinished {
    fn all(&self) -> Events {
        self.barrier.iter().chain(self.others.values()).cloned().collect()
    }
}

impl Kind for Queue {
    const INVALID: cl_int = CL_INVALID_COMMAND_QUEUE;
}

impl Queue {
    pub fn is_profiled(&self) -> bool {
        self.flags & CL_QUEUE_PROFILING_ENABLE != 0
    }

    /// Adds a command, and gives those that the queue makes it follow.
    pub fn add(&self, event: &Handle<Event>, has_wait_list: bool) -> Events {
        let mut unfinished = lock(&self.unfinished);
        let is_barrier = event.command == CL_COMMAND_BARRIER;
        let earlier = match (is_barrier || event.command == CL_COMMAND_MARKER) && !has_wait_list {
            true => unfinished.all(),
            false => unfinished.barrier.iter().cloned().collect(),
        };
        if is_barrier || self.flags & CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE == 0 {
            unfinished.barrier = Some(event.clone());
        } else {
            unfinished.others.insert(event.address(), event.clone());
        }
        earlier
    }

    /// Forgets a command that has ended.
    pub fn remove(&self, event: &Handle<Event>) {
        let mut unfinished = lock(&self.unfinished);
        unfinished.barrier.take_if(|barrier| barrier == event);
        unfinished.others.remove(&event.address());
    }
}

fn new(
    context: Handle<Context>,
    flags: cl_command_queue_properties,
    properties: Vec<cl_queue_properties>,
) -> Result<Handle<Queue>> {
    let known = SUPPORTED | CL_QUEUE_ON_DEVICE | CL_QUEUE_ON_DEVICE_DEFAULT;
    require(flags & !known == 0, CL_INVALID_VALUE)?;
    require(flags & !SUPPORTED == 0, CL_INVALID_QUEUE_PROPERTIES)?;
    Ok(Handle::new(Queue { context, flags, properties, unfinished: Mutex::default() }))
}

pub fn create(
    context: Handle<Context>,
    _: Handle<Device>,
    flags: cl_command_queue_properties,
) -> Result<Handle<Queue>> {
    require(flags & !SUPPORTED == 0, CL_INVALID_VALUE)?;
    new(context, flags, Vec::new())
}

pub fn create_with_properties(
    context: Handle<Context>,
    _: Handle<Device>,
    properties: In<cl_queue_properties>,
) -> Result<Handle<Queue>> {
    let properties = properties.properties(CL_INVALID_VALUE)?;
    let mut flags = 0;
    for &[name, value] in properties.as_chunks().0 {
        match name.try_into() {
            Ok(CL_QUEUE_PROPERTIES) => flags = value,
            Ok(CL_QUEUE_SIZE) => return Err(CL_INVALID_QUEUE_PROPERTIES),
            _ => return Err(CL_INVALID_VALUE),
        }
    }
    new(context, flags, properties)
}

pub fn info(queue: Handle<Queue>, info: Info) -> Result {
    match info.name {
        CL_QUEUE_CONTEXT => info.value(queue.context.address()),
        CL_QUEUE_DEVICE => info.value(DEVICE.address()),
        CL_QUEUE_REFERENCE_COUNT => info.value(queue.references()),
        CL_QUEUE_PROPERTIES => info.value(queue.flags),
        CL_QUEUE_PROPERTIES_ARRAY => info.array(&queue.properties),
        CL_QUEUE_DEVICE_DEFAULT => info.value::<Address>(0),
        // Only a queue on the device has a size.
        CL_QUEUE_SIZE => Err(CL_INVALID_COMMAND_QUEUE),
        _ => Err(CL_INVALID_VALUE),
    }
}

pub fn finish(queue: Handle<Queue>) -> Result {
    let events = lock(&queue.unfinished).all();
    for event in &events {
        schedule::wait(event);
    }
    Ok(())
}
