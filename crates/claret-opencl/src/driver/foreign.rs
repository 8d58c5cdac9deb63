//! Queues and buffers that the caller made. claret takes a reference of its own to each.

use std::ffi::c_void;

use cl3::command_queue::{get_command_queue_info, release_command_queue, retain_command_queue};
use cl3::context::{release_context, retain_context};
use cl3::ext::{
    CL_MEM_CONTEXT, CL_MEM_FLAGS, CL_MEM_HOST_PTR, CL_MEM_OBJECT_BUFFER, CL_MEM_READ_ONLY,
    CL_MEM_SIZE, CL_MEM_TYPE, CL_MEM_WRITE_ONLY, CL_QUEUE_CONTEXT, CL_QUEUE_DEVICE,
    CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE, CL_QUEUE_PROPERTIES,
};
use cl3::memory::{get_mem_object_info, release_mem_object, retain_mem_object};

use super::{Buffer, Handle, Health, Queue, RawContext, Threading, device_ids, named};
use crate::{Context, Error, FailureReports, Profile, Result};

/// What kernels assume about the start of a buffer.
const ALIGNMENT: isize = 64;

fn require(holds: bool, complaint: &str) -> Result<()> {
    if holds { Ok(()) } else { Err(Error::Misuse(complaint.into())) }
}

/// A caller's queue, and the context that it belongs to.
#[derive(Debug)]
pub struct ForeignQueue {
    pub(crate) context: RawContext,
    /// The position of its device among [`devices`](crate::devices).
    pub device: usize,
}

impl ForeignQueue {
    /// Shares an in-order queue.
    ///
    /// # Safety
    /// `queue` must be null or a live `cl_command_queue`.
    pub unsafe fn new(queue: *mut c_void) -> Result<Self> {
        require(!queue.is_null(), "the cl_command_queue is null")?;
        let devices = device_ids()?;
        let ask = |property| {
            let answer = Threading::UNKNOWN.call(|| get_command_queue_info(queue, property));
            named("clGetCommandQueueInfo", answer)
        };
        require(
            u64::from(ask(CL_QUEUE_PROPERTIES)?) & CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE == 0,
            "the cl_command_queue is out of order; give an in-order one",
        )?;
        let context = isize::from(ask(CL_QUEUE_CONTEXT)?) as *mut c_void;
        let device = isize::from(ask(CL_QUEUE_DEVICE)?) as *mut c_void;
        let Some(position) = devices.iter().position(|id| id.raw() == device) else {
            let complaint = "the cl_command_queue is on a sub-device; give one on a whole device";
            return Err(Error::Misuse(complaint.into()));
        };
        let device = devices[position];
        let threading = Profile::query(device).threading();

        // SAFETY: the queue is live, and so its context is.
        named("clRetainContext", threading.call(|| unsafe { retain_context(context) }))?;
        let handle = Handle::new(context, release_context, threading);
        // SAFETY: as above.
        named("clRetainCommandQueue", threading.call(|| unsafe { retain_command_queue(queue) }))?;
        let queue = handle.adopt(queue, release_command_queue);
        let health = Health::default();
        // On any driver, a command of the caller's that fails may take claret's with it.
        let queue = Some(Queue::of(queue, &health, FailureReports::EventsOnly));
        Ok(Self { context: RawContext { handle, device, queue, health }, device: position })
    }
}

impl Buffer {
    /// Shares a caller's buffer, which must belong to `context`.
    ///
    /// # Safety
    /// `raw` must be null or a live `cl_mem`.
    pub unsafe fn foreign(context: &Context, raw: *mut c_void) -> Result<Self> {
        require(!raw.is_null(), "the cl_mem is null")?;
        let context = &context.raw.handle;
        let ask = |property| {
            named("clGetMemObjectInfo", context.call(|_| get_mem_object_info(raw, property)))
        };
        require(
            u32::from(ask(CL_MEM_TYPE)?) == CL_MEM_OBJECT_BUFFER,
            "the cl_mem is not a buffer",
        )?;
        require(
            isize::from(ask(CL_MEM_CONTEXT)?) == context.raw as isize,
            "the cl_mem belongs to another cl_context; make the device from a queue of that one",
        )?;
        require(
            u64::from(ask(CL_MEM_FLAGS)?) & CL_MEM_WRITE_ONLY == 0,
            "the cl_mem is CL_MEM_WRITE_ONLY, and kernels may read their outputs",
        )?;
        require(
            isize::from(ask(CL_MEM_HOST_PTR)?) % ALIGNMENT == 0,
            "the cl_mem uses host memory that does not start on a 64-byte boundary",
        )?;
        let size = ask(CL_MEM_SIZE)?.into();
        let is_writable = u64::from(ask(CL_MEM_FLAGS)?) & CL_MEM_READ_ONLY == 0;
        // SAFETY: the buffer is live.
        named("clRetainMemObject", context.call(|_| unsafe { retain_mem_object(raw) }))?;
        let handle = context.adopt(raw, release_mem_object).into();
        Ok(Self { handle, size, parent: None, is_writable, image: None })
    }

    /// The `cl_mem`, which lives as long as the buffer does.
    pub fn raw(&self) -> *mut c_void {
        self.handle.raw
    }

    /// Whether kernels may write to it.
    pub fn is_writable(&self) -> bool {
        self.is_writable
    }
}
