//! How far one event has come, and who wants to know.
//!
//! A status only falls: from `CL_QUEUED` to `CL_COMPLETE`, which is 0, or to an error below that.

use std::mem;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicUsize};
use std::sync::{Condvar, Mutex, PoisonError};

use claret_kernel::lock;
use opencl_sys::*;
use smallvec::SmallVec;

use super::{Command, callbacks};
use crate::abi::{Callback, Handle};
use crate::event::Event;
use crate::platform::device::now;
use crate::status::{Result, require};

/// Why one command follows another.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Dependency {
    /// Their queue says so.
    Order,
    /// Its wait list says so, and it fails if the other does.
    Result,
}

type Dependents = SmallVec<[(Handle<Event>, Dependency); 1]>;

pub struct Progress {
    /// It changes only while `state` is locked.
    status: AtomicI32,
    /// The unfinished dependencies, and one more until they have all been counted.
    waits: AtomicUsize,
    has_failed_dependency: AtomicBool,
    state: Mutex<State>,
    ended: Condvar,
}

#[derive(Default)]
struct State {
    command: Option<Command>,
    dependents: Dependents,
    /// Each with the status that it is for.
    callbacks: Vec<(cl_int, Callback)>,
    has_sleepers: bool,
    /// When it reached each status, if it is profiled.
    times: Option<[cl_ulong; 4]>,
}

impl Progress {
    fn new(status: cl_int, state: State) -> Self {
        Self {
            status: status.into(),
            waits: 1.into(),
            has_failed_dependency: false.into(),
            state: state.into(),
            ended: Condvar::new(),
        }
    }

    pub fn of_user_event() -> Self {
        Self::new(CL_SUBMITTED, State::default())
    }

    pub(super) fn of_command(command: Command, is_profiled: bool) -> Self {
        let times = is_profiled.then(|| [now(); 4]);
        Self::new(CL_QUEUED, State { command: Some(command), times, ..State::default() })
    }

    pub fn status(&self) -> cl_int {
        self.status.load(Acquire)
    }

    pub(super) fn has_ended(&self) -> bool {
        self.status() <= CL_COMPLETE
    }

    /// When a command that was profiled, and is complete, reached `status`.
    pub fn time_of(&self, status: cl_int) -> Option<cl_ulong> {
        let state = lock(&self.state);
        state.times.filter(|_| self.status() == CL_COMPLETE).map(|times| times[status as usize])
    }

    /// Takes one from what it waits for, and says whether that was the last.
    pub fn count_down(&self) -> bool {
        self.waits.fetch_update(AcqRel, Acquire, |waits| waits.checked_sub(1)) == Ok(1)
    }

    /// Takes note of how a dependency ended.
    pub(super) fn inherit(&self, status: cl_int, dependency: Dependency) {
        if status < CL_COMPLETE && dependency == Dependency::Result {
            self.has_failed_dependency.store(true, Relaxed);
        }
    }

    /// The command of a ready event, unless it is not to run.
    pub(super) fn take_command(&self) -> Result<Command> {
        let command = lock(&self.state).command.take().ok_or(CL_INVALID_EVENT)?;
        let may_run = !self.has_failed_dependency.load(Relaxed);
        require(may_run, CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST)?;
        Ok(command)
    }

    pub(super) fn sleep_until_ended(&self) -> cl_int {
        if !self.has_ended() {
            let mut state = lock(&self.state);
            state.has_sleepers = true;
            let woken = self.ended.wait_while(state, |_| !self.has_ended());
            drop(woken.unwrap_or_else(PoisonError::into_inner));
        }
        self.status()
    }
}

/// Makes `event` wait for `earlier`.
pub(super) fn follow(event: &Handle<Event>, earlier: &Event, dependency: Dependency) {
    let mut state = lock(&earlier.progress.state);
    if earlier.progress.has_ended() {
        event.progress.inherit(earlier.progress.status(), dependency);
    } else {
        event.progress.waits.fetch_add(1, Relaxed);
        state.dependents.push((event.clone(), dependency));
    }
}

/// Sets the status. If that ends the event, it gives the commands that wait for it.
pub(super) fn advance(event: &Handle<Event>, status: cl_int) -> Dependents {
    let progress = &event.progress;
    let mut state = lock(&progress.state);
    if let Some(times) = &mut state.times {
        times[status.max(CL_COMPLETE) as usize..progress.status() as usize].fill(now());
    }
    progress.status.store(status, Release);
    post_due_callbacks(event, &mut state);
    if status > CL_COMPLETE {
        return Dependents::new();
    }
    if state.has_sleepers {
        progress.ended.notify_all();
    }
    mem::take(&mut state.dependents)
}

/// Has `callback` called once `event` has reached `status`.
pub fn call_at(event: &Handle<Event>, status: cl_int, callback: Callback) -> Result {
    callbacks::start_thread()?;
    let mut state = lock(&event.progress.state);
    let position = state.callbacks.partition_point(|earlier| earlier.0 >= status);
    state.callbacks.insert(position, (status, callback));
    post_due_callbacks(event, &mut state);
    Ok(())
}

fn post_due_callbacks(event: &Handle<Event>, state: &mut State) {
    let status = event.progress.status();
    for (wanted, callback) in state.callbacks.extract_if(.., |it| status <= it.0) {
        callbacks::post(
            callback,
            event.clone(),
            if status < CL_COMPLETE { status } else { wanted },
        );
    }
}
