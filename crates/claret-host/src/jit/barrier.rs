//! Optimisation barriers, which hide vectors of over 128 bits from Cranelift's rewrite rules.
//!
//! Those rules are written for the types that its own back ends take. One that proves a wider
//! vector constant, as in `a + b == b + a`, panics when it builds that constant. So each such
//! operand is passed through an instruction that no rule looks into, and a different one for each
//! position: no rule can then tell what an operand is, or that two are equal. The optimiser still
//! shares, hoists and removes the instructions, and rewrites all scalar ones.
//!
//! It also delays a value until its first use, and so repeats it in each of several branches that use
//! it. An *anchor* is a use that keeps it ahead of them. Barriers and anchors both go afterwards.

use cranelift_codegen::cursor::{Cursor, FuncCursor};
use cranelift_codegen::ir::{Function, InstBuilder, Opcode, Value};
use cranelift_frontend::FunctionBuilder;

/// Pure instructions that have no rules, and that kernels have no other use for.
const BARRIERS: [Opcode; 3] = [Opcode::UaddSat, Opcode::SaddSat, Opcode::AvgRound];

/// An instruction with an operand and a side effect, which kernels have no other use for.
const ANCHOR: Opcode = Opcode::SetPinnedReg;

/// Has `value` computed by this point.
pub(super) fn anchor(builder: &mut FunctionBuilder<'_>, value: Value) {
    let ty = builder.func.dfg.value_type(value);
    builder.ins().Unary(ANCHOR, ty, value);
}

pub(super) fn insert(function: &mut Function) {
    let mut at = FuncCursor::new(function);
    while at.next_block().is_some() {
        while let Some(inst) = at.next_inst() {
            let opcode = at.func.dfg.insts[inst].opcode();
            // These are the bulk of a kernel, and no rule for them makes a vector constant.
            let is_plain = matches!(opcode, Opcode::Fadd | Opcode::Fmul | Opcode::Fma);
            if is_plain || opcode.can_store() {
                continue;
            }
            for (position, barrier) in BARRIERS.into_iter().enumerate() {
                let Some(&operand) = at.func.dfg.inst_args(inst).get(position) else { break };
                let ty = at.func.dfg.value_type(operand);
                if ty.bits() > 128 {
                    let (hidden, dfg) = at.ins().Binary(barrier, ty, operand, operand);
                    dfg.inst_args_mut(inst)[position] = dfg.first_result(hidden);
                }
            }
        }
    }
}

pub(super) fn remove(function: &mut Function) {
    let mut at = FuncCursor::new(function);
    while at.next_block().is_some() {
        while let Some(inst) = at.next_inst() {
            let dfg = &mut at.func.dfg;
            let opcode = dfg.insts[inst].opcode();
            if opcode == ANCHOR {
                at.remove_inst_and_step_back();
            } else if BARRIERS.contains(&opcode) {
                let hidden = dfg.first_result(inst);
                let operand = dfg.inst_args(inst)[0];
                dfg.clear_results(inst);
                dfg.change_to_alias(hidden, operand);
                at.remove_inst_and_step_back();
            }
        }
    }
}
