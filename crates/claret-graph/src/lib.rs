//! A model as a [`Graph`] of a few primitives, each defined by an [`Expr`] of its coordinates,
//! and the [`passes`] that turn it into fused groups. It knows neither ONNX nor any driver.

mod build;
pub mod fuse;
mod ir;
pub mod ops;
pub mod passes;

pub use build::bulk::{ByteRows, RowReader};
pub use build::caches::Update;
pub use build::matrices::{Matrices, Places};
pub use claret_kernel::identity;
pub use ir::array::Array;
pub use ir::axes::{Axes, axis_coords};
pub use ir::custom::Custom;
pub use ir::expr::{Coord, Expr, Kind};
pub use ir::graph::Graph;
pub use ir::narrow::Rounding;
pub use ir::node::{Attention, Node, Op, Origin, Tensor, ZeroRows};
pub use ir::opaque;
pub use ir::quantized::{Format, Quantized};
pub use ir::schedule::Schedule;
