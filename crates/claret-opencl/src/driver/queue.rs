//! An in-order command queue.

use std::ffi::c_void;
use std::ptr::{null, null_mut};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use cl3::command_queue::{create_command_queue, release_command_queue};
use cl3::error_codes::DLOPEN_FUNCTION_NOT_AVAILABLE;
use cl3::ext::{CL_BLOCKING, CL_NON_BLOCKING, CL_QUEUE_PROFILING_ENABLE};

use super::events::{Event, Outstanding};
use super::{Buffer, Handle, Health, Launch, RawContext, loader};
use crate::{FailureReports, Result};

/// Enqueues a command with no wait list. It calls the loader directly, since `cl3`'s wrappers
/// always ask for an event.
macro_rules! enqueue {
    ($queue:expr, $function:ident($($argument:expr),*)) => {{
        let loader = loader()?;
        $queue.submit(stringify!($function), |queue, event| {
            loader.$function(queue, $($argument,)* 0, null(), event)
        })
    }};
}

/// A transfer's place in its queue, counting from 1.
pub(super) type Ticket = u64;

/// Runs commands in the order they are given. Clones are the same queue.
#[derive(Clone, Debug)]
pub struct Queue(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    handle: Handle,
    health: Health,
    reports: FailureReports,
    outstanding: Outstanding,
    issued: AtomicU64,
    finished: AtomicU64,
}

impl Queue {
    pub(crate) fn new(context: &RawContext, reports: FailureReports) -> Result<Self> {
        Self::with_properties(context, 0, reports)
    }

    pub(crate) fn profiling(context: &RawContext) -> Result<Self> {
        Self::with_properties(context, CL_QUEUE_PROFILING_ENABLE, FailureReports::EventsOnly)
    }

    fn with_properties(
        context: &RawContext,
        properties: u64,
        reports: FailureReports,
    ) -> Result<Self> {
        // SAFETY: the device is the context's own.
        let made = context
            .handle
            .call(|raw| unsafe { create_command_queue(raw, context.device.raw(), properties) });
        let raw = context.health.check("clCreateCommandQueue", made)?;
        Ok(Self::of(context.handle.adopt(raw, release_command_queue), &context.health, reports))
    }

    pub(super) fn of(handle: Handle, health: &Health, reports: FailureReports) -> Self {
        Self(Arc::new(Shared {
            handle,
            health: health.clone(),
            reports,
            outstanding: Outstanding::default(),
            issued: 0.into(),
            finished: 0.into(),
        }))
    }

    pub(super) fn health(&self) -> &Health {
        &self.0.health
    }

    pub(super) fn handle(&self) -> &Handle {
        &self.0.handle
    }

    fn check(&self, call: &'static str, code: Option<i32>) -> Result<()> {
        match code.unwrap_or(DLOPEN_FUNCTION_NOT_AVAILABLE) {
            0 => Ok(()),
            code => self.health().check(call, Err(code)),
        }
    }

    /// Lets `enqueue` make its `call`, given the queue and where to put the command's event. An
    /// event costs as much as a small launch, so there is one only where nothing else would tell of a
    /// failure.
    pub(super) fn submit(
        &self,
        call: &'static str,
        enqueue: impl FnOnce(*mut c_void, *mut *mut c_void) -> Option<i32>,
    ) -> Result<()> {
        if self.0.reports == FailureReports::Finish {
            return self.check(call, self.handle().call(|queue| enqueue(queue, null_mut())));
        }
        let mut event = null_mut();
        self.check(call, self.handle().call(|queue| enqueue(queue, &raw mut event)))?;
        self.watch(call, event);
        Ok(())
    }

    /// Makes the next wait fail if the command does for which `call` gave `event`.
    pub(super) fn watch(&self, call: &'static str, event: *mut c_void) {
        self.0.outstanding.push(Event::new(self.handle(), call, event));
    }

    /// Starts `launch`, with its present arguments, on a grid of this many work-groups. An empty
    /// grid does nothing.
    ///
    /// # Safety
    /// Nothing checks a kernel's addresses, and on a CPU driver they are the process's own. The
    /// kernel must stay inside its buffers, and write to none that is mapped.
    pub unsafe fn launch(&self, launch: &Launch, grid: [u32; 3]) -> Result<()> {
        if grid.contains(&0) {
            return Ok(());
        }
        let loader = loader()?;
        let started =
            self.submit(Launch::CALL, |queue, event| launch.enqueue(loader, queue, grid, event));
        started.map_err(|error| launch.blame(error))
    }

    /// Runs `launch`, waits, and gives its time on the device. The queue must be a profiling one.
    ///
    /// # Safety
    /// As for [`Self::launch`].
    pub unsafe fn launch_timed(&self, launch: &Launch, grid: [u32; 3]) -> Result<Duration> {
        if grid.contains(&0) {
            return Ok(Duration::ZERO);
        }
        let mut raw = null_mut();
        let loader = loader()?;
        let code = self.handle().call(|queue| launch.enqueue(loader, queue, grid, &raw mut raw));
        self.check(Launch::CALL, code).map_err(|error| launch.blame(error))?;
        let event = Event::new(self.handle(), Launch::CALL, raw);
        event.wait().inspect_err(|failure| self.health().note(failure))?;
        event.duration()
    }

    /// Writes `bytes` at `offset`, and waits until they are there for any queue. For a write that
    /// does not wait, see [`Staging`](crate::Staging).
    pub fn write(&self, to: &Buffer, offset: usize, bytes: &[u8]) -> Result<()> {
        let to = to.span(offset, bytes.len())?;
        if !bytes.is_empty() {
            let host = bytes.as_ptr().cast();
            enqueue!(self, clEnqueueWriteBuffer(to, CL_BLOCKING, offset, bytes.len(), host))?;
        }
        // A blocking write may return as soon as the driver has its own copy of the bytes.
        self.finish()
    }

    /// Waits for earlier commands, and fills `bytes` from `offset` on.
    pub fn read(&self, from: &Buffer, offset: usize, bytes: &mut [u8]) -> Result<()> {
        let from = from.span(offset, bytes.len())?;
        if !bytes.is_empty() {
            let host = bytes.as_mut_ptr().cast();
            enqueue!(self, clEnqueueReadBuffer(from, CL_BLOCKING, offset, bytes.len(), host))?;
        }
        self.outcome()
    }

    /// # Safety
    /// `len` bytes at `host` must stay valid and unchanged until the transfer is over.
    pub(super) unsafe fn start_write(
        &self,
        to: &Buffer,
        offset: usize,
        host: *const u8,
        len: usize,
    ) -> Result<Ticket> {
        let to = to.span(offset, len)?;
        if len > 0 {
            enqueue!(self, clEnqueueWriteBuffer(to, CL_NON_BLOCKING, offset, len, host.cast()))?;
        }
        Ok(self.ticket())
    }

    /// # Safety
    /// `len` bytes at `host` must stay valid and unused until the transfer is over.
    pub(super) unsafe fn start_read(
        &self,
        from: &Buffer,
        offset: usize,
        host: *mut u8,
        len: usize,
    ) -> Result<Ticket> {
        let from = from.span(offset, len)?;
        if len > 0 {
            enqueue!(self, clEnqueueReadBuffer(from, CL_NON_BLOCKING, offset, len, host.cast()))?;
        }
        Ok(self.ticket())
    }

    /// Starts copying `len` bytes between two buffers, each from its offset on.
    pub fn copy(
        &self,
        (from, from_offset): (&Buffer, usize),
        (to, to_offset): (&Buffer, usize),
        len: usize,
    ) -> Result<()> {
        let from = from.span(from_offset, len)?;
        let to = to.span(to_offset, len)?;
        if len == 0 {
            return Ok(());
        }
        enqueue!(self, clEnqueueCopyBuffer(from, to, from_offset, to_offset, len))
    }

    /// Starts setting `len` bytes at `offset` to `byte`. It needs OpenCL 1.2.
    pub fn fill(&self, to: &Buffer, offset: usize, len: usize, byte: u8) -> Result<()> {
        let to = to.span(offset, len)?;
        if len == 0 {
            return Ok(());
        }
        let pattern = [byte; 4];
        let step = if (offset | len).is_multiple_of(pattern.len()) { pattern.len() } else { 1 };
        enqueue!(self, clEnqueueFillBuffer(to, pattern.as_ptr().cast(), step, offset, len))
    }

    /// Writes a whole image from rows of pixels with no gaps, and waits.
    pub fn write_image(&self, to: &Buffer, bytes: &[u8]) -> Result<()> {
        let region = to.region(bytes.len())?;
        let host = bytes.as_ptr().cast();
        let image = to.handle.raw;
        enqueue!(
            self,
            clEnqueueWriteImage(image, CL_BLOCKING, ORIGIN.as_ptr(), region.as_ptr(), 0, 0, host)
        )?;
        self.finish()
    }

    /// Waits for earlier commands, and reads a whole image.
    pub fn read_image(&self, from: &Buffer, bytes: &mut [u8]) -> Result<()> {
        let region = from.region(bytes.len())?;
        let host = bytes.as_mut_ptr().cast();
        let image = from.handle.raw;
        enqueue!(
            self,
            clEnqueueReadImage(image, CL_BLOCKING, ORIGIN.as_ptr(), region.as_ptr(), 0, 0, host)
        )?;
        self.outcome()
    }

    /// Sends the commands so far to the device.
    pub fn flush(&self) -> Result<()> {
        let loader = loader()?;
        self.check("clFlush", self.handle().call(|queue| loader.clFlush(queue)))
    }

    /// Waits for the commands so far, and fails unless all were carried out.
    pub fn finish(&self) -> Result<()> {
        let issued = self.0.issued.load(Ordering::SeqCst);
        let loader = loader()?;
        self.check("clFinish", self.handle().call(|queue| loader.clFinish(queue)))?;
        self.outcome()?;
        self.0.finished.fetch_max(issued, Ordering::SeqCst);
        Ok(())
    }

    /// After a call that waited: fails if a command has, or if the context has been lost.
    pub(super) fn outcome(&self) -> Result<()> {
        self.0.outstanding.check(self.health());
        self.health().loss().cloned().map_or(Ok(()), Err)
    }

    pub(super) fn ticket(&self) -> Ticket {
        self.0.issued.fetch_add(1, Ordering::SeqCst) + 1
    }

    pub(super) fn wait_for(&self, ticket: Ticket) -> Result<()> {
        if self.0.finished.load(Ordering::SeqCst) < ticket { self.finish() } else { Ok(()) }
    }
}

/// The first pixel of an image.
static ORIGIN: [usize; 3] = [0; 3];
