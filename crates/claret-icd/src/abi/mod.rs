//! Makes C functions of Rust ones.
//!
//! What C passes is checked as far as it can be: for null, and for the kind of object that a handle
//! stands for. The rest is the caller's promise, as it is with any driver: that a pointer is live, and
//! that an array is as long as is said. That promise is taken when an argument is
//! [read](Argument::read), so the types here are safe to use during the call.

mod arguments;
mod callback;
mod handle;
mod info;
mod slots;

pub use self::arguments::{Address, Argument, In, List, ListOut, Out, Text};
pub use self::callback::{Callback, Destructors};
pub use self::handle::{Handle, Kind, WeakHandle, release, retain};
pub use self::info::Info;
pub use self::slots::{Reply, Signature, refusal, slot};
