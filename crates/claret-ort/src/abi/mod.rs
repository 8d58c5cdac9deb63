//! Makes C functions of Rust ones.
//!
//! What C passes is checked as far as it can be: for null, for the kind of object that a handle
//! stands for, and for UTF-8. The rest is the caller's promise, as it is in ONNX Runtime: that a
//! pointer is live, that an array is as long as is said, and that no other thread is using an object
//! which a call changes. That promise is taken when an argument is [read](Argument::read), so the
//! types in `arguments.rs` and `arrays.rs` are safe to use during the call.

mod arguments;
mod arrays;
mod handle;
mod slots;

pub use self::arguments::{Argument, Code, Out, Unused};
pub use self::arrays::{Array, ArrayOut};
pub use self::handle::{Handle, Object, Release};
pub use self::slots::{missing, slot};
