//! A model as a [`Graph`] of a few primitives, each defined by an [`Expr`] of its coordinates,
//! and the passes that turn it into fused groups. It knows neither ONNX nor any device.

mod array;
mod byte_product;
mod codes;
mod custom;
mod display;
mod excerpt;
mod expr;
mod fold;
pub mod fuse;
mod graph;
mod lookup;
mod matrices;
mod narrow;
pub mod ops;
mod quantized;
mod schedule;
mod simplify;
mod split;

pub use array::Array;
pub use custom::{Argument, Custom, Frame, Launch, Routine};
pub use expr::{Coord, Expr, Kind};
pub use graph::{
    Attention, Axes, Graph, Node, Op, Origin, Tensor, ZeroRows, axis_coords, identity,
};
pub use matrices::Matrices;
pub use narrow::Rounding;
pub use schedule::Schedule;
