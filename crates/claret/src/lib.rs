//! Runs ONNX models on any OpenCL device, or on the CPU with no driver at all.
//!
//! # Running a model
//!
//! Pick a [`Device`], load a [`Model`], make a [`Session`], and run it on [`Tensor`]s.
//!
//! ```
//! use claret::{Device, Model, Session, Tensor};
//!
//! let model = Model::open("examples/digits/digits.onnx")?;
//! let session = Session::new(&model, &Device::auto()?)?;
//!
//! let image = Tensor::new([1, 1, 32, 32], [0.0_f32; 32 * 32])?;
//! let outputs = session.run([("image", &image)])?;
//! let probabilities: &[f32] = outputs["probabilities"].as_slice()?;
//! assert!((probabilities.iter().sum::<f32>() - 1.0).abs() < 1e-5);
//! # Ok::<(), claret::Error>(())
//! ```
//!
//! One session serves every shape that the model allows, and threads can share it.
//!
//! # Choosing how it is compiled
//!
//! [`SessionOptions`] sets the [`Precision`], the threads, fixed dimensions and the kernel cache.
//!
//! ```
//! # use claret::{Device, Model, Precision, SessionOptions};
//! # let model = Model::open("examples/digits/digits.onnx")?;
//! let session = SessionOptions::new()
//!     .precision(Precision::F16)
//!     .dim("batch", 8)
//!     .build(&model, &Device::auto()?)?;
//! assert_eq!(session.inputs()[0].to_string(), "\"image\": f32 [8, 1, 32, 32]");
//! # Ok::<(), claret::Error>(())
//! ```
//!
//! # Keeping tensors on the device
//!
//! A run reads an input in place if it is on the session's device, and
//! [`Session::run_on_device`] leaves the outputs there, ready for another run.
//!
//! ```
//! # use claret::{Device, Model, Session, Tensor};
//! # let session = Session::new(&Model::open("examples/digits/digits.onnx")?, &Device::auto()?)?;
//! let images = Tensor::new([4, 1, 32, 32], vec![0.5_f32; 4096])?.to_device(session.device())?;
//! let outputs = session.run_on_device([("image", &images)])?;
//! assert_eq!(outputs[0].to_host()?.shape(), [4, 10]);
//! # Ok::<(), claret::Error>(())
//! ```
//!
//! # Seeing what it does
//!
//! [`Session::stats`] counts kernels, launches and memory, [`Session::profile`] times each kernel,
//! and [`SessionOptions::dump`] prints a [`Stage`] of compilation.
//!
//! ```
//! # use claret::{Device, Model, Session, Tensor};
//! # let session = Session::new(&Model::open("examples/digits/digits.onnx")?, &Device::auto()?)?;
//! # let image = Tensor::new([1, 1, 32, 32], [0.0_f32; 32 * 32])?;
//! let kernels = session.profile([("image", &image)])?;
//! assert_eq!(kernels.len(), session.stats().launches);
//! for kernel in kernels {
//!     println!("{:?} {} {:?}", kernel.time, kernel.label, kernel.nodes);
//! }
//! # Ok::<(), claret::Error>(())
//! ```

mod bindings;
mod compile;
mod device;
mod engine;
mod error;
pub mod expr;
pub mod kernel;
mod model;
mod model_options;
pub mod ops;
mod options;
pub mod panics;
mod parallel;
mod port;
mod runtime;
mod self_test;
mod session;
mod stats;
mod tensor;
#[cfg(feature = "testing")]
mod testing;
mod trace;
mod tuning;

pub use bindings::{Bindings, Cancellation, Destination};
pub use claret_cache::{CacheUsage, KernelCache};
pub use claret_graph::passes::Pass;
pub use claret_kernel::{Capability, DType, DeviceClass, Narrow, Target, Workaround};
pub use claret_onnx::{Attributes, Dim, Labels, Metadata, Unsupported};
pub use claret_opencl::{Error as OpenClError, Profile};
pub use claret_schedule::Precision;
pub use compile::dump::Stage;
pub use compile::validate::{Memory, Validation};
pub use device::{Device, Devices};
pub use error::{Error, Result};
pub use half::{bf16, f16};
pub use model::Model;
pub use model_options::ModelOptions;
pub use options::SessionOptions;
pub use port::Port;
pub use self_test::{DeviceTest, DeviceTestResult, Probed, Rate};
pub use session::Session;
pub use stats::{KernelProfile, Progress, Stats};
pub use tensor::compare::Comparison;
pub use tensor::outputs::Outputs;
pub use tensor::value::{Argument, Value};
pub use tensor::{Element, Tensor, TensorView};
pub use trace::Trace;
pub use tuning::{Round, Trial, Tuning};

/// The manual's Rust runs as doctests. They start in this crate's folder, where `examples/digits` is
/// a link to the repository's.
macro_rules! manual {
    ($folder:literal: $($page:ident),*) => {$(
        #[cfg(doctest)]
        #[doc = include_str!(concat!("../../../docs/", $folder, "/", stringify!($page), ".md"))]
        mod $page {}
    )*};
}
mod manual {
    manual!("guide": expressions, interop, kernels, rust, targets);
    manual!("reference": dynamic, faults, ops);

    #[cfg(doctest)]
    #[doc = include_str!("../../../docs/guide/opencl-kernels.md")]
    mod opencl_kernels {}
}
