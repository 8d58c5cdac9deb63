//! The built library, loaded and called as a C program does it.
//!
//! `conformance/c_clients/run.py valgrind` runs these under Valgrind, so they release all they make.

// Each call is one that ONNX Runtime's header allows, or that the library promises to refuse.
#![allow(unsafe_code, clippy::undocumented_unsafe_blocks)]

#[macro_use]
mod client;
mod bindings;
mod mistakes;
mod sessions;
mod values;
