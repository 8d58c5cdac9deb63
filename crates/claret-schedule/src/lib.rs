//! From a graph to the launches of a run, for a [`Target`](claret_kernel::Target).
//!
//! A [`Program`] is the compiler's side: the fused groups, as tasks for the templates. Its
//! [`Module`] is the runtime's side, and is plain data. When the module has no [`Variant`] for some
//! dimensions, the program makes one. All of it is deterministic, and needs no device.

mod emit;
mod error;
mod matrix;
mod module;
mod precision;
mod select;
mod task;
mod templates;
#[cfg(test)]
mod testing;

pub use error::Error;
pub use module::memory::{Image, Slot};
pub use module::{
    Launch, Module, SizedTypes, Sizing, Streamed, TensorType, TensorTypes, Variant, WeightType,
};
pub use precision::Precision;
pub use select::plan::{Plan, Step};
pub use select::program::{Chooser, Program, Settings};
pub use select::recipes::Choice;
pub use templates::Config;
