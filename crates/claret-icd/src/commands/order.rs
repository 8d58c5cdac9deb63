//! Markers and barriers. The queue knows what each waits for.

use opencl_sys::*;

use super::Links;
use crate::abi::{Address, Handle, List, Out};
use crate::event::Events;
use crate::queue::Queue;
use crate::schedule::{Command, Work};
use crate::status::{Result, require};

pub fn marker(queue: Handle<Queue>, links: Links) -> Result {
    Command::new(CL_COMMAND_MARKER, Work::Nothing).enqueue(queue, links)
}

pub fn barrier(queue: Handle<Queue>, links: Links) -> Result {
    Command::new(CL_COMMAND_BARRIER, Work::Nothing).enqueue(queue, links)
}

pub fn marker_after_all(queue: Handle<Queue>, event: Out<Address>) -> Result {
    require(!event.is_null(), CL_INVALID_VALUE)?;
    marker(queue, Links { wait_list: Ok(List::EMPTY), event })
}

pub fn barrier_after_all(queue: Handle<Queue>) -> Result {
    barrier(queue, Links { wait_list: Ok(List::EMPTY), event: Out::NULL })
}

pub fn barrier_after(queue: Handle<Queue>, events: List) -> Result {
    let checked: Events = events.handles()?;
    require(!checked.is_empty(), CL_INVALID_VALUE)?;
    barrier(queue, Links { wait_list: Ok(events), event: Out::NULL })
}
