//! The boundary with the driver: owned handles, and calls on them.

#![allow(unsafe_code)]

mod assembler;
mod events;
mod foreign;
mod launch;
mod mapping;
mod memory;
mod platform;
mod program;
mod queue;
mod recording;
mod staging;
mod text;
mod threading;

use std::ffi::c_void;
use std::sync::{Arc, OnceLock};
use std::{process, ptr};

pub(crate) use assembler::Assembler;
use cl3::context::{create_context, release_context};
pub use foreign::ForeignQueue;
pub use launch::Launch;
pub use mapping::Mapping;
pub use memory::Buffer;
pub(crate) use platform::{DeviceId, device_ids};
pub(crate) use program::Module;
pub use program::Program;
pub use queue::Queue;
pub use recording::{Recorder, Recording};
pub use staging::Staging;
pub use threading::{Threading, Turn};

use crate::{Error, Result};

/// Names the call in a `cl3` result.
fn named<T>(call: &'static str, result: std::result::Result<T, i32>) -> Result<T> {
    result.map_err(|code| Error::of(call, code))
}

/// Remembers, for a context and its queues, the failure that lost the context.
#[derive(Clone, Debug, Default)]
struct Health(Arc<OnceLock<Error>>);

impl Health {
    /// As [`named`].
    fn check<T>(&self, call: &'static str, result: std::result::Result<T, i32>) -> Result<T> {
        named(call, result).inspect_err(|error| self.note(error))
    }

    fn note(&self, error: &Error) {
        if let Error::Lost { .. } = error {
            self.0.get_or_init(|| error.clone());
        }
    }

    fn loss(&self) -> Option<&Error> {
        self.0.get()
    }
}

fn loader() -> Result<&'static cl3::OpenClRuntime> {
    cl3::load_library().as_ref().map_err(|error| Error::NoLoader { reason: error.to_string() })
}

/// The process that started the drivers.
static OWNER: OnceLock<u32> = OnceLock::new();

/// Whether this process is a fork of one that had started the drivers. Their threads are then
/// gone, and a call that waits for them never returns.
pub fn is_inherited() -> bool {
    OWNER.get().is_some_and(|&owner| owner != process::id())
}

type Release = unsafe fn(*mut c_void) -> std::result::Result<(), i32>;

/// One reference to an OpenCL object.
#[derive(Debug)]
struct Handle {
    raw: *mut c_void,
    release: Release,
    threading: Threading,
    /// The host memory that the object uses, which is let go after it.
    _memory: Option<bytes::Bytes>,
}

impl Handle {
    /// Takes over a reference, which `release` lets go of.
    fn new(raw: *mut c_void, release: Release, threading: Threading) -> Self {
        Self { raw, release, threading, _memory: None }
    }

    /// The same for another object of this one's driver.
    fn adopt(&self, raw: *mut c_void, release: Release) -> Self {
        Self::new(raw, release, self.threading)
    }

    /// Makes one `call` to the driver, given the object.
    fn call<T>(&self, call: impl FnOnce(*mut c_void) -> T) -> T {
        self.threading.call(|| call(self.raw))
    }

    fn over(mut self, memory: bytes::Bytes) -> Self {
        self._memory = Some(memory);
        self
    }
}

// SAFETY: OpenCL calls are thread-safe, or else `Handle::call` keeps them apart. The exception is
// setting a kernel's arguments, for which `Launch` takes `&mut self`.
unsafe impl Send for Handle {}
// SAFETY: as above.
unsafe impl Sync for Handle {}

impl Drop for Handle {
    fn drop(&mut self) {
        if is_inherited() {
            return;
        }
        // SAFETY: the handle owns one reference, and `release` is the function for its kind.
        if let Err(code) = self.call(|raw| unsafe { (self.release)(raw) }) {
            tracing::debug!(code, "could not release an OpenCL object");
        }
    }
}

/// A `cl_context` of one device. The driver keeps it for as long as its objects live.
#[derive(Debug)]
pub(crate) struct RawContext {
    handle: Handle,
    device: DeviceId,
    /// The caller's queue, if the context is the caller's too.
    pub(crate) queue: Option<Queue>,
    health: Health,
}

impl RawContext {
    pub(crate) fn new(device: DeviceId, threading: Threading) -> Result<Self> {
        // Naming the platform would make the loader refuse one that it did not find itself.
        let made =
            threading.call(|| create_context(&[device.raw()], ptr::null(), None, ptr::null_mut()));
        let raw = named("clCreateContext", made)?;
        let handle = Handle::new(raw, release_context, threading);
        Ok(Self { handle, device, queue: None, health: Health::default() })
    }

    pub(crate) fn loss(&self) -> Option<&Error> {
        self.health.loss()
    }
}
