//! The thread that calls events' callbacks, and the destructors of memory that a command was the last to hold.
//!
//! They never run inside one of the program's own calls, which may hold a lock that they take, and never
//! hold up the device.

use std::sync::LazyLock;
use std::sync::mpsc::{self, Sender};
use std::thread;

use opencl_sys::*;

use crate::abi::{Callback, Handle};
use crate::event::Event;
use crate::status::{Result, require};

type Call = Box<dyn FnOnce() + Send>;

static CALLS: LazyLock<Option<Sender<Call>>> = LazyLock::new(|| {
    let (sender, calls) = mpsc::channel::<Call>();
    let serve = move || {
        for call in calls {
            call();
        }
    };
    thread::Builder::new().name("claret-events".into()).spawn(serve).ok().and(Some(sender))
});

pub(super) fn start_thread() -> Result {
    require(CALLS.is_some(), CL_OUT_OF_RESOURCES)
}

pub(super) fn post(callback: Callback, event: Handle<Event>, status: cl_int) {
    later(move || callback.about_event(event.address(), status));
}

pub(super) fn later(call: impl FnOnce() + Send + 'static) {
    if let Some(calls) = &*CALLS {
        calls.send(Box::new(call)).expect("the thread never ends");
    }
}
