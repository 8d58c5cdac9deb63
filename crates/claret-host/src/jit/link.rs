//! What generated code needs of the process that runs it.
//!
//! The code holds no address. It reads each from an argument word, which linking fills in, so the
//! same bytes serve any process and can be kept in the cache.

use std::any::Any;

use claret_kernel::ir::Blocks;
use claret_kernel::{DType, MatrixUnit};
use serde::{Deserialize, Serialize};

use super::arithmetic::{Function, evaluate};
use crate::Microkernel;
use crate::emulate::Copies;
use crate::emulate::matrix::EmulatedUnit;

/// What a masked load reads instead, so that it needs no branch. It holds the widest vector.
static ZEROS: [u128; 8] = [0; 8];

/// A Rust function or value whose address some code needs.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) enum Symbol {
    Zeros,
    /// The routine that computes any [`Symbol::Function`].
    Evaluate,
    Function(Function),
    /// The microkernel for operands of these types.
    Panel {
        left: DType,
        right: DType,
    },
    /// That of the tile unit, which splits each `F32` into so many `parts`.
    Tiles {
        left: DType,
        right: DType,
        parts: u32,
    },
    /// The routine on vectors that it falls back on.
    TileFallback {
        left: DType,
        right: DType,
    },
    /// The microkernel for a quantised right operand.
    Strips(Blocks),
    /// The routine that multiplies on any [`Symbol::Unit`].
    Multiply,
    Unit(MatrixUnit),
    StartCopy,
    CommitCopies,
    WaitForCopies,
}

/// The addresses of some symbols, and the values that were made for them.
#[derive(Default)]
pub(crate) struct Links {
    pub addresses: Vec<u64>,
    values: Vec<Box<dyn Any + Send + Sync>>,
}

impl Links {
    pub(super) fn new(symbols: &[Symbol], microkernel: Microkernel) -> Self {
        let mut links = Self::default();
        for &symbol in symbols {
            let address = links.resolve(symbol, microkernel);
            links.addresses.push(address.expose_provenance() as u64);
        }
        links
    }

    fn resolve(&mut self, symbol: Symbol, microkernel: Microkernel) -> *const () {
        match symbol {
            Symbol::Zeros => ZEROS.as_ptr().cast(),
            Symbol::Evaluate => evaluate as *const (),
            Symbol::Function(function) => self.keep(function),
            Symbol::Panel { left, right } => microkernel.routine(left, right) as *const (),
            Symbol::Tiles { left, right, parts } => {
                microkernel.tile_routine(left, right, parts) as *const ()
            }
            Symbol::TileFallback { left, right } => {
                microkernel.tile_fallback(left, right) as *const ()
            }
            Symbol::Strips(blocks) => microkernel.strip_routine(blocks) as *const (),
            Symbol::Multiply => EmulatedUnit::multiply as *const (),
            Symbol::Unit(unit) => self.keep(EmulatedUnit::new(unit)),
            Symbol::StartCopy => Copies::start as *const (),
            Symbol::CommitCopies => Copies::commit as *const (),
            Symbol::WaitForCopies => Copies::wait as *const (),
        }
    }

    fn keep(&mut self, value: impl Any + Send + Sync) -> *const () {
        self.values.push(Box::new(value));
        (&raw const *self.values[self.values.len() - 1]).cast()
    }
}
