//! The commands that are ready, and whose turn it is to run them.

use std::collections::VecDeque;
use std::sync::{Condvar, LazyLock, Mutex, MutexGuard, PoisonError};
use std::thread;

use claret_kernel::lock;
use opencl_sys::*;

use crate::abi::Handle;
use crate::event::Event;
use crate::status::{Result, require};

struct State {
    ready: VecDeque<Handle<Event>>,
    /// Whether some thread has the turn.
    is_busy: bool,
    /// Whether the device's thread must be woken to see a change.
    is_asleep: bool,
}

static STATE: Mutex<State> =
    Mutex::new(State { ready: VecDeque::new(), is_busy: false, is_asleep: false });
static WAKE: Condvar = Condvar::new();

impl State {
    fn needs_thread(&self) -> bool {
        !self.is_busy && !self.ready.is_empty()
    }
}

/// The right to run commands, which one thread has at a time.
pub(super) struct Turn(());

impl Turn {
    fn take(state: &mut State) -> Self {
        state.is_busy = true;
        Self(())
    }

    pub fn if_idle() -> Option<Self> {
        let mut state = lock(&STATE);
        (!state.is_busy).then(|| Self::take(&mut state))
    }

    pub fn if_nothing_is_ready() -> Option<Self> {
        let mut state = lock(&STATE);
        (!state.is_busy && state.ready.is_empty()).then(|| Self::take(&mut state))
    }

    fn when_needed() -> Self {
        let woken = WAKE.wait_while(lock(&STATE), |state| {
            state.is_asleep = !state.needs_thread();
            state.is_asleep
        });
        Self::take(&mut woken.unwrap_or_else(PoisonError::into_inner))
    }

    pub fn next(&self) -> Option<Handle<Event>> {
        lock(&STATE).ready.pop_front()
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        let mut state = lock(&STATE);
        state.is_busy = false;
        wake_if_needed(state);
    }
}

pub(super) fn push(event: Handle<Event>) {
    let mut state = lock(&STATE);
    state.ready.push_back(event);
    wake_if_needed(state);
}

fn wake_if_needed(mut state: MutexGuard<'_, State>) {
    if state.is_asleep && state.needs_thread() {
        state.is_asleep = false;
        drop(state);
        WAKE.notify_one();
    }
}

/// Starts the device's thread, if it has not been.
pub(super) fn start_thread() -> Result {
    static HAS_STARTED: LazyLock<bool> =
        LazyLock::new(|| thread::Builder::new().name("claret-device".into()).spawn(serve).is_ok());
    require(*HAS_STARTED, CL_OUT_OF_RESOURCES)
}

fn serve() {
    loop {
        let turn = Turn::when_needed();
        while let Some(event) = turn.next() {
            super::run(&event, &turn);
        }
    }
}
