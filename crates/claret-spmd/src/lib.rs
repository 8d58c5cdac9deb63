//! Compiles what one work-item does into code that runs whole work-groups on a CPU, with a
//! work-item in each lane of its vectors: the "single program, multiple data" model.
//!
//! ```text
//! OpenCL C ─┐                     for each class of launch
//!           ├→ IR ─optimise→ Program ─locate→ ─vectorise→ ─legalise→ ─barriers→ Graph
//! kernel IR ┘
//! ```
//!
//! The work-items that share a vector are a *gang*. This crate knows no instruction's encoding and
//! no source language. [`abi`] says how its code is called.

pub mod abi;
mod build;
pub mod graph;
mod import;
pub mod ir;
mod passes;
mod program;
mod stack;
#[cfg(test)]
mod tests;
mod variant;
mod vectorize;

pub use build::{Arm, Builder, Typed};
pub use import::{Imported, import};
pub use program::{Compiled, Program, Turns, Vectorizing};
pub use stack::on_large_stack;
pub use variant::{Grouping, Isa, Range, Variant};
