//! Events, as the program sees them. `schedule` moves them on.

use opencl_sys::*;
use smallvec::SmallVec;

use crate::abi::{Callback, Handle, Info, Kind, List};
use crate::context::Context;
use crate::queue::Queue;
use crate::schedule::{self, Progress};
use crate::status::{Result, require};

/// A command that has been enqueued, or a user event.
pub struct Event {
    pub command: cl_command_type,
    pub owner: Owner,
    pub progress: Progress,
}

pub enum Owner {
    Queue(Handle<Queue>),
    User(Handle<Context>),
}

pub type Events = SmallVec<[Handle<Event>; 2]>;

impl Kind for Event {
    const INVALID: cl_int = CL_INVALID_EVENT;
}

impl Event {
    pub fn queue(&self) -> Option<&Handle<Queue>> {
        match &self.owner {
            Owner::Queue(queue) => Some(queue),
            Owner::User(_) => None,
        }
    }

    pub fn context(&self) -> &Handle<Context> {
        match &self.owner {
            Owner::Queue(queue) => &queue.context,
            Owner::User(context) => context,
        }
    }
}

pub fn create_user(context: Handle<Context>) -> Result<Handle<Event>> {
    let progress = Progress::of_user_event();
    Ok(Handle::new(Event { command: CL_COMMAND_USER, owner: Owner::User(context), progress }))
}

pub fn set_user_status(event: Handle<Event>, status: cl_int) -> Result {
    require(event.command == CL_COMMAND_USER, CL_INVALID_EVENT)?;
    require(status <= CL_COMPLETE, CL_INVALID_VALUE)?;
    require(event.progress.count_down(), CL_INVALID_OPERATION)?;
    schedule::end(&event, status);
    Ok(())
}

pub fn add_callback(event: Handle<Event>, status: cl_int, callback: Callback) -> Result {
    require(matches!(status, CL_SUBMITTED | CL_RUNNING | CL_COMPLETE), CL_INVALID_VALUE)?;
    schedule::call_at(&event, status, callback)
}

pub fn wait_for_all(events: List) -> Result {
    let events: Events = events.handles()?;
    let context = events.first().ok_or(CL_INVALID_VALUE)?.context();
    require(events.iter().all(|event| event.context() == context), CL_INVALID_CONTEXT)?;
    let mut have_completed = true;
    for event in &events {
        have_completed &= schedule::wait(event) == CL_COMPLETE;
    }
    require(have_completed, CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST)
}

pub fn info(event: Handle<Event>, info: Info) -> Result {
    match info.name {
        CL_EVENT_COMMAND_QUEUE => info.value(event.queue().map_or(0, Handle::address)),
        CL_EVENT_CONTEXT => info.value(event.context().address()),
        CL_EVENT_COMMAND_TYPE => info.value(event.command),
        CL_EVENT_COMMAND_EXECUTION_STATUS => info.value(event.progress.status()),
        CL_EVENT_REFERENCE_COUNT => info.value(event.references()),
        _ => Err(CL_INVALID_VALUE),
    }
}

pub fn profiling_info(event: Handle<Event>, info: Info) -> Result {
    let status = match info.name {
        CL_PROFILING_COMMAND_QUEUED => CL_QUEUED,
        CL_PROFILING_COMMAND_SUBMIT => CL_SUBMITTED,
        CL_PROFILING_COMMAND_START => CL_RUNNING,
        CL_PROFILING_COMMAND_END | CL_PROFILING_COMMAND_COMPLETE => CL_COMPLETE,
        _ => return Err(CL_INVALID_VALUE),
    };
    info.value(event.progress.time_of(status).ok_or(CL_PROFILING_INFO_NOT_AVAILABLE)?)
}
