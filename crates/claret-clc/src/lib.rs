//! An OpenCL C compiler whose kernels run on claret's CPU device.
//!
//! ```text
//! source ─preprocess→ tokens ─parse→ typed tree ─link, lower→ a `claret_spmd::Program` for each kernel
//! ```
//!
//! [`compile`] makes a [`Unit`] of one source, and [`link`] makes a [`Module`] of units. No text
//! makes either panic or hang: [`limits`] says where they give up.

mod ast;
mod builtins;
mod diagnostic;
mod kernel;
pub mod limits;
mod literal;
mod lower;
mod memory;
mod options;
mod parse;
mod preprocess;
pub mod runtime;
mod token;
mod types;
mod unit;

pub use self::kernel::{
    AccessQualifier, AddressSpace, ConstantData, ImageKind, Kernel, Module, Parameter,
    ParameterKind, Qualifiers,
};
pub use self::options::{Options, Stage, Version};
pub use self::unit::{Header, Unit, build, compile, link};

/// Why there is no program.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// An option is unknown or incomplete.
    #[error("{0}")]
    Options(String),
    /// The source does not compile or link. This is the log.
    #[error("{0}")]
    Source(String),
    /// The bytes are not what [`Unit::to_bytes`] gives.
    #[error("the bytes are not a program binary of this version of claret")]
    Binary,
}

/// The extensions of the language that the compiler has. Each is also a macro.
pub const EXTENSIONS: &[&str] = &[
    "cl_khr_3d_image_writes",
    "cl_khr_byte_addressable_store",
    "cl_khr_fp16",
    "cl_khr_fp64",
    "cl_khr_global_int32_base_atomics",
    "cl_khr_global_int32_extended_atomics",
    "cl_khr_int64_base_atomics",
    "cl_khr_int64_extended_atomics",
    "cl_khr_local_int32_base_atomics",
    "cl_khr_local_int32_extended_atomics",
];

/// The optional features of OpenCL C 3.0 that it has. Each is a macro in that version.
pub const FEATURES: &[&str] = &[
    "__opencl_c_3d_image_writes",
    "__opencl_c_atomic_order_acq_rel",
    "__opencl_c_atomic_order_seq_cst",
    "__opencl_c_atomic_scope_device",
    "__opencl_c_fp64",
    "__opencl_c_images",
    "__opencl_c_int64",
];
