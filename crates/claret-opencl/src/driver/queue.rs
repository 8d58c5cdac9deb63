//! An in-order command queue. Commands make no events, which cost as much as a small launch.

use std::ffi::c_void;
use std::ptr::{null, null_mut};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use cl3::command_queue::{create_command_queue, release_command_queue};
use cl3::error_codes::DLOPEN_FUNCTION_NOT_AVAILABLE;
use cl3::event::{get_event_profiling_info, release_event, wait_for_events};
use cl3::ext::{
    CL_BLOCKING, CL_PROFILING_COMMAND_END, CL_PROFILING_COMMAND_START, CL_QUEUE_PROFILING_ENABLE,
};

use super::{Buffer, Handle, Health, Launch, RawContext, loader, named};
use crate::{Error, Result};

/// Calls the loader directly, since `cl3`'s wrappers always ask for an event.
macro_rules! call {
    ($queue:expr, $function:ident($($argument:expr),*)) => {
        match loader()?.$function($($argument),*).unwrap_or(DLOPEN_FUNCTION_NOT_AVAILABLE) {
            0 => Ok(()),
            code => $queue.health().check(stringify!($function), Err(code)),
        }
    };
}

/// A transfer's place in its queue, counting from 1.
pub(super) type Ticket = u64;

pub(super) fn event(raw: *mut c_void) -> Handle {
    Handle { raw, release: release_event }
}

/// Runs commands in the order they are given. Clones are the same queue.
#[derive(Clone, Debug)]
pub struct Queue(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    handle: Handle,
    health: Health,
    issued: AtomicU64,
    finished: AtomicU64,
}

impl Queue {
    pub(crate) fn new(context: &RawContext, profiling: bool) -> Result<Self> {
        let properties = if profiling { CL_QUEUE_PROFILING_ENABLE } else { 0 };
        // SAFETY: the device is the context's own.
        let made =
            unsafe { create_command_queue(context.handle.raw, context.device.raw(), properties) };
        let raw = context.health.check("clCreateCommandQueue", made)?;
        Ok(Self::of(Handle { raw, release: release_command_queue }, &context.health))
    }

    pub(super) fn of(handle: Handle, health: &Health) -> Self {
        let health = health.clone();
        Self(Arc::new(Shared { handle, health, issued: 0.into(), finished: 0.into() }))
    }

    pub(super) fn health(&self) -> &Health {
        &self.0.health
    }

    pub(super) fn raw(&self) -> *mut c_void {
        self.0.handle.raw
    }

    /// Starts `launch`, with its present arguments, on a grid of this many work-groups. An empty
    /// grid does nothing.
    #[inline]
    pub fn launch(&self, launch: &Launch, grid: [u32; 3]) -> Result<()> {
        self.enqueue(launch, grid, None)
    }

    /// Runs `launch`, waits, and gives its time on the device. The queue must be a profiling one.
    pub fn launch_timed(&self, launch: &Launch, grid: [u32; 3]) -> Result<Duration> {
        let mut raw = null_mut();
        self.enqueue(launch, grid, Some(&mut raw))?;
        if raw.is_null() {
            return Ok(Duration::ZERO);
        }
        let event = event(raw);
        self.health().check("clWaitForEvents", wait_for_events(&[event.raw]))?;
        let time = |of| named("clGetEventProfilingInfo", get_event_profiling_info(event.raw, of));
        let (start, end) = (time(CL_PROFILING_COMMAND_START)?, time(CL_PROFILING_COMMAND_END)?);
        Ok(Duration::from_nanos(u64::from(end).saturating_sub(start.into())))
    }

    fn enqueue(
        &self,
        launch: &Launch,
        grid: [u32; 3],
        event: Option<&mut *mut c_void>,
    ) -> Result<()> {
        if grid.contains(&0) {
            return Ok(());
        }
        let local = launch.group_size;
        let global = [0, 1, 2].map(|i| local[i].saturating_mul(grid[i] as usize));
        let (kernel, event) = (launch.handle.raw, event.map_or(null_mut(), std::ptr::from_mut));
        let (global, local) = (global.as_ptr(), local.as_ptr());
        call!(
            self,
            clEnqueueNDRangeKernel(self.raw(), kernel, 3, null(), global, local, 0, null(), event)
        )
        .map_err(|error| match error {
            Error::Call { code, .. } => launch.refused(code),
            error => error,
        })
    }

    /// Writes `bytes` at `offset`, and returns once they have been taken. For a write that does
    /// not wait, see [`Staging`](crate::Staging).
    pub fn write(&self, to: &Buffer, offset: usize, bytes: &[u8]) -> Result<()> {
        // SAFETY: the call blocks, so the borrow covers it.
        unsafe { self.start_write(to, offset, bytes.as_ptr(), bytes.len(), true).map(drop) }
    }

    /// Waits for earlier commands, and fills `bytes` from `offset` on.
    pub fn read(&self, from: &Buffer, offset: usize, bytes: &mut [u8]) -> Result<()> {
        // SAFETY: the call blocks, so the borrow covers it.
        unsafe { self.start_read(from, offset, bytes.as_mut_ptr(), bytes.len(), true).map(drop) }
    }

    /// # Safety
    /// `len` bytes at `host` must stay valid and unchanged until the transfer is over.
    pub(super) unsafe fn start_write(
        &self,
        to: &Buffer,
        offset: usize,
        host: *const u8,
        len: usize,
        block: bool,
    ) -> Result<Ticket> {
        let (queue, to, block) = (self.raw(), to.span(offset, len)?, block.into());
        if len > 0 {
            call!(
                self,
                clEnqueueWriteBuffer(
                    queue,
                    to,
                    block,
                    offset,
                    len,
                    host.cast(),
                    0,
                    null(),
                    null_mut()
                )
            )?;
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
        block: bool,
    ) -> Result<Ticket> {
        let (queue, from, block) = (self.raw(), from.span(offset, len)?, block.into());
        if len > 0 {
            call!(
                self,
                clEnqueueReadBuffer(
                    queue,
                    from,
                    block,
                    offset,
                    len,
                    host.cast(),
                    0,
                    null(),
                    null_mut()
                )
            )?;
        }
        Ok(self.ticket())
    }

    /// Starts setting `len` bytes at `offset` to `byte`. It needs OpenCL 1.2.
    pub fn fill(&self, to: &Buffer, offset: usize, len: usize, byte: u8) -> Result<()> {
        let (queue, to, pattern) = (self.raw(), to.span(offset, len)?, [byte; 4]);
        if len == 0 {
            return Ok(());
        }
        let step = if (offset | len).is_multiple_of(pattern.len()) { pattern.len() } else { 1 };
        let pattern = pattern.as_ptr().cast();
        call!(
            self,
            clEnqueueFillBuffer(queue, to, pattern, step, offset, len, 0, null(), null_mut())
        )
    }

    /// Writes a whole image from rows of pixels with no gaps.
    pub fn write_image(&self, to: &Buffer, bytes: &[u8]) -> Result<()> {
        let (origin, region, host) = ([0; 3], to.region(bytes.len())?, bytes.as_ptr().cast());
        let (queue, to, origin, region) =
            (self.raw(), to.handle.raw, origin.as_ptr(), region.as_ptr());
        call!(
            self,
            clEnqueueWriteImage(
                queue,
                to,
                CL_BLOCKING,
                origin,
                region,
                0,
                0,
                host,
                0,
                null(),
                null_mut()
            )
        )
    }

    /// Waits for earlier commands, and reads a whole image.
    pub fn read_image(&self, from: &Buffer, bytes: &mut [u8]) -> Result<()> {
        let (origin, region, host) = ([0; 3], from.region(bytes.len())?, bytes.as_mut_ptr().cast());
        let (queue, from, origin, region) =
            (self.raw(), from.handle.raw, origin.as_ptr(), region.as_ptr());
        call!(
            self,
            clEnqueueReadImage(
                queue,
                from,
                CL_BLOCKING,
                origin,
                region,
                0,
                0,
                host,
                0,
                null(),
                null_mut()
            )
        )
    }

    /// Sends the commands so far to the device.
    pub fn flush(&self) -> Result<()> {
        call!(self, clFlush(self.raw()))
    }

    /// Waits for the commands so far. Once the context is lost it fails, whatever the driver says.
    pub fn finish(&self) -> Result<()> {
        let issued = self.0.issued.load(Ordering::SeqCst);
        call!(self, clFinish(self.raw()))?;
        self.0.finished.fetch_max(issued, Ordering::SeqCst);
        self.health().0.get().cloned().map_or(Ok(()), Err)
    }

    pub(super) fn ticket(&self) -> Ticket {
        self.0.issued.fetch_add(1, Ordering::SeqCst) + 1
    }

    pub(super) fn wait_for(&self, ticket: Ticket) -> Result<()> {
        if self.0.finished.load(Ordering::SeqCst) < ticket { self.finish() } else { Ok(()) }
    }
}
