//! Runs commands, in an order that their events allow.
//!
//! A command counts its unfinished dependencies, and is *ready* when there are none. The device runs
//! one command at a time, on all its cores. The device's thread takes the ready ones in turn. But waking
//! it costs more than a short command does, so while the device is idle, a thread of the program's runs
//! a short command that it enqueues, and any command while it would only be waiting.

mod callbacks;
mod progress;
mod ready;
mod transfer;
mod work;

use std::panic::{AssertUnwindSafe, catch_unwind};

use opencl_sys::*;

use self::progress::{Dependency, advance, follow};
pub use self::progress::{Progress, call_at};
use self::ready::Turn;
pub use self::transfer::Region;
pub use self::work::{Held, Pace, Work};
use crate::abi::Handle;
use crate::event::{Event, Owner};
use crate::queue::Queue;
use crate::status::Result;

pub struct Command {
    pub kind: cl_command_type,
    pub work: Work,
    /// What must live until the work is done.
    pub held: Held,
    pub is_blocking: bool,
}

/// Adds a command to `queue`. If it is blocking, it has ended when this returns.
pub fn enqueue(
    queue: Handle<Queue>,
    command: Command,
    wait_list: &[Handle<Event>],
) -> Result<Handle<Event>> {
    ready::start_thread()?;
    let is_blocking = command.is_blocking;
    let is_worth_running = is_blocking || command.work.is_short();
    let event = Handle::new(Event {
        command: command.kind,
        progress: Progress::of_command(command, queue.is_profiled()),
        owner: Owner::Queue(queue.clone()),
    });
    for earlier in &queue.add(&event, !wait_list.is_empty()) {
        follow(&event, earlier, Dependency::Order);
    }
    for earlier in wait_list {
        follow(&event, earlier, Dependency::Result);
    }
    if event.progress.count_down() {
        match is_worth_running.then(Turn::if_nothing_is_ready).flatten() {
            Some(turn) => run(&event, &turn),
            None => submit(event.clone()),
        }
    }
    if is_blocking && wait(&event) != CL_COMPLETE {
        return Err(event.progress.status());
    }
    Ok(event)
}

/// Waits until `event` has ended, and gives its status.
pub fn wait(event: &Handle<Event>) -> cl_int {
    let progress = &event.progress;
    if !progress.has_ended()
        && event.queue().is_some()
        && let Some(turn) = Turn::if_idle()
    {
        while !progress.has_ended()
            && let Some(next) = turn.next()
        {
            run(&next, &turn);
        }
    }
    progress.sleep_until_ended()
}

fn submit(event: Handle<Event>) {
    advance(&event, CL_SUBMITTED);
    ready::push(event);
}

fn run(event: &Handle<Event>, _: &Turn) {
    let status = match event.progress.take_command() {
        Ok(command) => {
            advance(event, CL_RUNNING);
            let outcome = catch_unwind(AssertUnwindSafe(|| command.work.run(event.context())));
            if command.held.iter().any(|memory| memory.has_destructors())
                && callbacks::start_thread().is_ok()
            {
                callbacks::later(move || drop(command.held));
            }
            outcome.unwrap_or(Err(CL_OUT_OF_RESOURCES)).err().unwrap_or(CL_COMPLETE)
        }
        Err(status) => status,
    };
    end(event, status);
}

/// Gives `event` its last status, and submits the commands that waited only for it.
pub fn end(event: &Handle<Event>, status: cl_int) {
    let dependents = advance(event, status);
    if let Some(queue) = event.queue() {
        queue.remove(event);
    }
    for (dependent, dependency) in dependents {
        dependent.progress.inherit(status, dependency);
        if dependent.progress.count_down() {
            submit(dependent);
        }
    }
}
