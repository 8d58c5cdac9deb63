//! Conversions of halves. Elsewhere each has a lane of 32 bits, but the instructions take them packed.

use cranelift_codegen::ir::types::I32;
use cranelift_codegen::ir::{InstructionData, Opcode, Type, Value};
use regalloc2::RegClass::Float;
use regalloc2::{Operand, VReg};

use super::vector::Rounding;
use super::{Selector, register_bits};
use crate::x86::ROUND_TO_HALVES;
use crate::x86::encode::Vector::{Cvtph2ps, Cvtps2phStore};
use crate::x86::encode::{Operands, Rm};
use crate::x86::writer::Select;

impl Selector<'_> {
    pub(super) fn widen_halves(&mut self, ty: Type, halves: Value) -> Option<VReg> {
        let packed = self.pack_halves(ty, halves)?;
        Some(self.unary(Cvtph2ps, ty, packed, None))
    }

    /// `halves`, side by side.
    pub(super) fn pack_halves(&mut self, ty: Type, halves: Value) -> Option<VReg> {
        if let Some(InstructionData::Binary { opcode: ROUND_TO_HALVES, args }) = self.nearby(halves)
        {
            return self.round_to_packed_halves(ty, args[0]);
        }
        if let Some((address, offset)) = self.loaded_halves(halves) {
            return self.load(Opcode::Load, I32.by(ty.lane_count() / 2)?, address, offset);
        }
        let lanes = self.get(halves)?;
        self.truncate_lanes(ty, lanes, 2)
    }

    pub(super) fn round_to_packed_halves(&mut self, ty: Type, floats: Value) -> Option<VReg> {
        let floats = self.get(floats)?;
        Some(self.make(Float, &[Operand::reg_use(floats)], move |a, to, places| {
            let operands = Operands::store(Rm::Register(to), places[0].register());
            let operands = operands.immediate(Rounding::Nearest as u8);
            a.vector(Cvtps2phStore, register_bits(ty), operands);
        }))
    }

    /// The address and offset that 8 or more `halves` were loaded from, if they are still there for
    /// the instruction that is being translated.
    fn loaded_halves(&self, halves: Value) -> Option<(Value, i32)> {
        let InstructionData::Load { opcode: Opcode::Uload16, arg, offset, .. } =
            self.nearby(halves)?
        else {
            return None;
        };
        let dfg = &self.function.dfg;
        let earlier =
            std::iter::successors(self.inst, |&inst| self.function.layout.prev_inst(inst));
        let mut between = earlier.skip(1).take_while(|&inst| dfg.inst_results(inst) != [halves]);
        let writes =
            |inst| dfg.insts[inst].opcode().can_store() || dfg.insts[inst].opcode().is_call();
        let fills_a_register = self.type_of(halves).lane_count() >= 8;
        (fills_a_register && !between.any(writes)).then_some((arg, offset.into()))
    }
}
