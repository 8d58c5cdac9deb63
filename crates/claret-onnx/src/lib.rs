//! Reads ONNX files, and lowers their operators to the primitives of a
//! [`Graph`](claret_graph::Graph). It knows nothing of kernels or devices.
//!
//! ```no_run
//! use claret_onnx::{Model, Pins};
//!
//! let model = Model::open("resnet18.onnx".as_ref())?;
//! println!("{}", model.import(&Pins::default())?.graph);
//! # Ok::<(), claret_onnx::Error>(())
//! ```

mod custom;
mod cut;
mod error;
mod file;
mod import;
mod limits;
mod load;
mod model;
mod node;
mod ops;
mod pins;
pub mod proto;
mod stage;
mod support;
mod tensor;
mod value;

pub use custom::{Attributes, CustomLowering};
pub use error::{Error, Unsupported};
pub use import::Imported;
pub use model::{Dim, Metadata, Model, ValueInfo};
pub use pins::{Form, Need, Pins, Size, Symbol};
pub use stage::{Call, Control, Entry, Exit, Next, Source};
pub use tensor::read_tensor;
