//! What GEMM and attention are built from: tiles of matrices in memory, staging them, and
//! multiplying them with an [`Atom`](crate::task::atom::Atom).
//!
//! Nothing here or in a template knows a matrix unit but by its record.

pub(crate) mod accumulators;
pub(crate) mod decode;
pub(crate) mod fragments;
pub(crate) mod panels;
mod short_runs;
pub(crate) mod tensor_view;
pub(crate) mod tile;
mod transpose;
pub(crate) mod warp_group;
pub(crate) mod window;
