//! claret's OpenCL back end: [printers](Listing) from the kernel IR to OpenCL C and
//! PTX, and the driver interface that builds and runs them.
//! The OpenCL loader is found at run time.
//!
//! ```no_run
//! use claret_kernel::{Builder, DType};
//! use claret_opencl::{Context, devices};
//!
//! let k = Builder::new("count", [4, 1, 1]);
//! k.output(DType::U8).at(k.local_id(0)).store(k.local_id(0).cast(DType::U8));
//!
//! let context = Context::new(&devices()?[0], None)?;
//! let queue = context.queue()?;
//! let buffer = context.buffer(4)?;
//! let mut launch = context.build(&[&k.finish()], &|_, _| ())?[0].launch()?;
//! launch.set_buffer(0, &buffer)?;
//! // SAFETY: each of the four work-items writes its own byte.
//! unsafe { queue.launch(&launch, [1, 1, 1]) }?;
//! let mut bytes = [0; 4];
//! queue.read(&buffer, 0, &mut bytes)?;
//! assert_eq!(bytes, [0, 1, 2, 3]);
//! # Ok::<(), claret_opencl::Error>(())
//! ```

mod build;
mod codegen;
mod context;
mod device;
mod driver;
mod error;
mod text;

pub use build::Progress;
pub use codegen::c::{legal, print};
pub use codegen::dialect::{Dialect, HalfConversion, Language, SubGroups};
pub use codegen::function::{Contents, Function, Member};
pub use codegen::ptx::Membership;
pub use codegen::script::{Prefetch, Region, Script, ScriptSize, Step};
pub use codegen::{Listing, Syntax};
pub use context::Context;
pub use device::profile::Profile;
pub use device::{Capabilities, Device, FailureReports, devices};
pub use driver::{
    Buffer, ForeignQueue, Launch, Mapping, Program, Queue, Recorder, Recording, Staging, Threading,
    Turn, is_inherited,
};
pub use error::{Error, Result};
