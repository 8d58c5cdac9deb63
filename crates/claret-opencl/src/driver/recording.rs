//! Launches that are recorded once and enqueued by one call: `cl_khr_command_buffer`.
//!
//! Loaders do not export an extension's functions, so each is asked of the platform.

use std::ffi::c_void;
use std::ptr::{null, null_mut};

use super::{DeviceId, Launch, Queue, is_inherited, named};
use crate::Result;

type Object = *mut c_void;
type Create = unsafe extern "system" fn(u32, *const Object, *const u64, *mut i32) -> Object;
type Apply = unsafe extern "system" fn(Object) -> i32;
type Enqueue =
    unsafe extern "system" fn(u32, *mut Object, Object, u32, *const Object, *mut Object) -> i32;
type AddLaunch = unsafe extern "system" fn(
    buffer: Object,
    queue: Object,
    properties: *const u64,
    kernel: Object,
    dimensions: u32,
    offset: *const usize,
    global: *const usize,
    local: *const usize,
    waits: u32,
    wait_list: *const u32,
    sync_point: *mut u32,
    mutable: *mut Object,
) -> i32;

/// A driver's functions for command buffers.
#[derive(Clone, Copy, Debug)]
pub struct Recorder {
    create: Create,
    add_launch: AddLaunch,
    finalize: Apply,
    enqueue: Enqueue,
    release: Apply,
}

/// Some launches in order, with the arguments that they had when they were recorded.
#[derive(Debug)]
pub struct Recording {
    raw: Object,
    recorder: Recorder,
    queue: Queue,
}

// SAFETY: a command buffer may be used on any thread.
unsafe impl Send for Recording {}

fn status(code: i32) -> std::result::Result<(), i32> {
    if code == 0 { Ok(()) } else { Err(code) }
}

impl Recorder {
    pub(crate) fn of(device: DeviceId) -> Option<Self> {
        // SAFETY: every version of the extension gives these functions these signatures.
        unsafe {
            Some(Self {
                create: device.function(c"clCreateCommandBufferKHR")?,
                add_launch: device.function(c"clCommandNDRangeKernelKHR")?,
                finalize: device.function(c"clFinalizeCommandBufferKHR")?,
                enqueue: device.function(c"clEnqueueCommandBufferKHR")?,
                release: device.function(c"clReleaseCommandBufferKHR")?,
            })
        }
    }

    /// Records `launches` for `queue`, each on its grid.
    pub fn record<'a>(
        self,
        queue: &Queue,
        launches: impl IntoIterator<Item = (&'a Launch, [u32; 3])>,
    ) -> Result<Recording> {
        let mut code = 0;
        // SAFETY: there is one live queue, and no property.
        let raw = queue.handle().call(|raw| unsafe { (self.create)(1, &raw, null(), &mut code) });
        named("clCreateCommandBufferKHR", status(code))?;
        let recording = Recording { raw, recorder: self, queue: queue.clone() };
        let mut previous = None;
        for (launch, grid) in launches.into_iter().filter(|(_, grid)| !grid.contains(&0)) {
            previous = Some(recording.add(launch, grid, previous)?);
        }
        // SAFETY: the command buffer is live.
        let code = queue.handle().call(|_| unsafe { (self.finalize)(raw) });
        named("clFinalizeCommandBufferKHR", status(code))?;
        Ok(recording)
    }
}

impl Recording {
    /// Gives the launch's sync point. Early versions keep no order but that of those.
    fn add(&self, launch: &Launch, grid: [u32; 3], previous: Option<u32>) -> Result<u32> {
        let range = launch.range(grid);
        let mut own = 0;
        // SAFETY: the handles are live, and the arrays are as long as their counts.
        let code = launch.handle().call(|kernel| unsafe {
            (self.recorder.add_launch)(
                self.raw,
                null_mut(),
                null(),
                kernel,
                range.dimensions,
                null(),
                range.global.as_ptr(),
                range.local(),
                previous.is_some().into(),
                previous.as_ref().map_or(null(), std::ptr::from_ref),
                &mut own,
                null_mut(),
            )
        });
        named("clCommandNDRangeKernelKHR", status(code)).map(|()| own)
    }

    /// Starts the launches. A driver may refuse while the last replay is unfinished.
    ///
    /// # Safety
    /// As for [`Queue::launch`] on each of them, whose buffers must still be alive.
    pub unsafe fn replay(&self) -> Result<()> {
        self.queue.submit("clEnqueueCommandBufferKHR", |_, event| {
            // SAFETY: with no queue given, the buffer runs on the one that it was recorded for.
            Some(unsafe { (self.recorder.enqueue)(0, null_mut(), self.raw, 0, null(), event) })
        })
    }
}

impl Drop for Recording {
    fn drop(&mut self) {
        if !is_inherited() {
            // SAFETY: this owns the one reference. The driver keeps a buffer until it has run.
            self.queue.handle().call(|_| unsafe { (self.recorder.release)(self.raw) });
        }
    }
}
