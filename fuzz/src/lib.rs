//! What the fuzz targets share.

mod compile;
pub mod mutate;
#[allow(dead_code, reason = "the importer's tests use the rest")]
#[path = "../../crates/claret-onnx/tests/import/notation.rs"]
pub mod notation;

pub use compile::compile;
