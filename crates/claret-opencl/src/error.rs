//! What can go wrong between claret and an OpenCL driver.

use cl3::error_codes::{
    CL_DEVICE_NOT_AVAILABLE, CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST, CL_INVALID_BUFFER_SIZE,
    CL_INVALID_COMMAND_QUEUE, CL_MEM_OBJECT_ALLOCATION_FAILURE, CL_OUT_OF_HOST_MEMORY,
    CL_OUT_OF_RESOURCES, error_text,
};

/// The result of talking to a driver.
pub type Result<T> = std::result::Result<T, Error>;

/// What NVIDIA's driver gives once a kernel has faulted.
const NVIDIA_FAULT: i32 = -9999;

/// A failure to find, build for or run on an OpenCL device. A `call` is the OpenCL function that
/// failed, and a `code` is what it gave.
#[derive(Clone, Debug, thiserror::Error)]
#[allow(missing_docs)]
pub enum Error {
    #[error(
        "the OpenCL loader is not installed ({reason}); install it (on Debian and Ubuntu: \
         ocl-icd-libopencl1), or name the library in OPENCL_DYLIB_PATH"
    )]
    NoLoader { reason: String },
    #[error(
        "the OpenCL loader found no driver; install your GPU's OpenCL driver, or PoCL for the \
         CPU (on Debian and Ubuntu: pocl-opencl-icd)"
    )]
    NoDriver,
    #[error("{device} cannot be used: {reason}")]
    Unusable { device: String, reason: String },
    /// Drivers may report this at a buffer's first use.
    #[error(
        "the device is out of memory ({}); use smaller inputs, or drop sessions and tensors",
        failure(call, *code)
    )]
    OutOfMemory { call: &'static str, code: i32 },
    /// Nothing in the device's context can be relied on any more.
    #[error(
        "the device was lost ({}), and with it the tensors that were there; the next run opens \
         it again",
        failure(call, *code)
    )]
    Lost { call: &'static str, code: i32 },
    #[error(
        "the OpenCL driver refused to launch kernel {kernel:?}: {} ({code}); try another device",
        error_text(*code)
    )]
    Launch { kernel: String, code: i32 },
    /// Any other failure of a call.
    #[error("the OpenCL call {}", failure(call, *code))]
    Call { call: &'static str, code: i32 },
    #[error("the OpenCL driver could not build kernel {kernel:?}:\n{log}")]
    Build { kernel: String, log: String },
    #[error(
        "kernel {kernel:?} needs work-groups of {needed}, but as built it allows only {limit}; \
         use a smaller config"
    )]
    GroupTooLarge { kernel: String, needed: u64, limit: u64 },
    /// A kernel in OpenCL C does not declare what its call needs.
    #[error("kernel {kernel:?} cannot be launched: {reason}")]
    Arguments { kernel: String, reason: String },
    /// A profile cannot be found or read.
    #[error("{0}")]
    Profile(String),
    /// The caller passed something that does not fit.
    #[error("{0}")]
    Misuse(String),
}

fn failure(call: &str, code: i32) -> String {
    format!("{call} failed with {} ({code})", error_text(code))
}

impl Error {
    /// What it means that `call` gave `code`.
    ///
    /// OpenCL has no code for a lost device. It says that a command which ends abnormally may take
    /// its queue and context with it, and that shows as a failed wait, or as a queue that is gone.
    pub(crate) fn of(call: &'static str, code: i32) -> Self {
        match (call, code) {
            (
                _,
                CL_MEM_OBJECT_ALLOCATION_FAILURE | CL_OUT_OF_HOST_MEMORY | CL_INVALID_BUFFER_SIZE,
            )
            | ("clCreateBuffer" | "clCreateImage2D", CL_OUT_OF_RESOURCES) => {
                Self::OutOfMemory { call, code }
            }
            ("clFinish" | "clWaitForEvents", _)
            | (
                _,
                CL_DEVICE_NOT_AVAILABLE
                | CL_INVALID_COMMAND_QUEUE
                | CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST
                | NVIDIA_FAULT,
            ) => Self::Lost { call, code },
            _ => Self::Call { call, code },
        }
    }

    /// Whether it is [`Self::OutOfMemory`].
    pub fn is_out_of_memory(&self) -> bool {
        matches!(self, Self::OutOfMemory { .. })
    }
}
