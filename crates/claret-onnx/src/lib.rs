//! Reads ONNX files, and lowers their operators to the primitives of a
//! [`Graph`](claret_graph::Graph). It knows nothing of kernels or devices.
//!
//! ```no_run
//! use claret_onnx::{Model, Specialization};
//!
//! let model = Model::open("resnet18.onnx".as_ref())?;
//! println!("{}", model.import(&Specialization::default())?.graph);
//! # Ok::<(), claret_onnx::Error>(())
//! ```

mod dynamic;
mod error;
mod file;
mod import;
mod limits;
mod ops;
mod schema;

pub use dynamic::specialization::{Form, Need, Size, Specialization, Symbol};
pub use dynamic::stage::{Call, Control, Entry, Exit, Loop, Next, Source};
pub use error::{Error, Unsupported};
pub use file::labels::Labels;
pub use file::load::read_tensor;
pub use file::model::{Dim, Metadata, Model, ValueInfo};
pub use file::proto;
pub use file::supplied::Supplied;
pub use import::Imported;
pub use import::custom::{Attributes, CustomLowering};
