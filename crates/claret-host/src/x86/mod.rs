//! Machine code with AVX2's and AVX-512's full vectors, where Cranelift's own stops at 128 bits.
//!
//! Cranelift's IR and optimiser take vectors of any width, and its register allocator is a
//! library. So all that is added here is the choice of instructions and their encoding, and only
//! for what hot kernels use: 32-bit lanes, and the integers of addresses. For any other kernel
//! [`compile`] gives `None`, and Cranelift does it all.
//!
//! Code that `claret-spmd` has vectorised across work-items takes only the allocator from Cranelift.

mod assemble;
mod code;
mod encode;
mod gangs;
mod select;
mod writer;

use cranelift_codegen::Context;
use cranelift_codegen::ir::Opcode;

pub(crate) use self::assemble::MachineCode;
use self::encode::Isa;

/// Cranelift has no conversions for vectors of halves. These instructions, which have no rules and no
/// other use, stand for them. Each takes the bits of its operand twice, in lanes of 32. The test
/// `halves_are_converted_in_whole_vectors` fails if a later Cranelift rewrites them.
pub(crate) const WIDEN_HALVES: Opcode = Opcode::UsubSat;
pub(crate) const ROUND_TO_HALVES: Opcode = Opcode::SsubSat;

/// Code for a graph that is legal for vectors of so many `lanes`.
pub(super) fn compile_gangs(
    graph: &claret_spmd::graph::Graph,
    lanes: u32,
) -> Result<MachineCode, regalloc2::RegAllocError> {
    assemble::function(&gangs::function(graph, isa_with(lanes)))
}

fn isa_with(lanes: u32) -> Isa {
    if lanes == 16 { Isa::Avx512 } else { Isa::Avx2 }
}

/// Code for an optimised function, whose vectors have at most `lanes` lanes: 8 for AVX2 and 16
/// for AVX-512.
pub(super) fn compile(
    context: &mut Context,
    lanes: u32,
) -> Result<Option<MachineCode>, regalloc2::RegAllocError> {
    context.flowgraph();
    select::function(context, isa_with(lanes)).map(|code| assemble::function(&code)).transpose()
}
