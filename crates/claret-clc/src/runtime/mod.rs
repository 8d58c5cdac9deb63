//! What compiled kernels call.

pub mod image;
pub mod printf;
