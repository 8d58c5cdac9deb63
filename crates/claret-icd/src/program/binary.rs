//! Program binaries: one byte for the kind, and then the compiler's own bytes.

use claret_clc::Unit;
use opencl_sys::*;

#[derive(Clone)]
pub(super) struct Binary {
    pub kind: cl_program_binary_type,
    pub unit: Unit,
}

impl Binary {
    pub fn to_bytes(&self) -> Vec<u8> {
        [vec![self.kind as u8], self.unit.to_bytes()].concat()
    }

    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let (&kind, unit) = bytes.split_first()?;
        match kind.into() {
            kind @ (CL_PROGRAM_BINARY_TYPE_COMPILED_OBJECT
            | CL_PROGRAM_BINARY_TYPE_LIBRARY
            | CL_PROGRAM_BINARY_TYPE_EXECUTABLE) => {
                Some(Self { kind, unit: Unit::from_bytes(unit).ok()? })
            }
            _ => None,
        }
    }
}
