//! The driver, called through its table as a loader does it.

// Each call is one that the specification allows, or says must be refused.
#![allow(unsafe_code, clippy::undocumented_unsafe_blocks)]

#[macro_use]
mod client;
mod events;
mod images;
mod kernels;
mod memory;
mod objects;
mod programs;
