//! Instruction selection: from Cranelift's optimised IR to x86 instructions on virtual registers.
//!
//! The function is walked backwards, so that a value which all its users have folded into
//! themselves is never computed. Every rule gives `None` for what it does not cover.

mod blocks;
mod compare;
mod halves;
mod integer;
mod lanes;
mod memory;
mod vector;

use cranelift_codegen::Context;
use cranelift_codegen::ir::types::{F32, I8, I32, I64};
use cranelift_codegen::ir::{self, InstructionData, Type, Value};
use regalloc2::{RegClass, VReg};
use rustc_hash::FxHashMap;

use super::code::{C_ARGUMENTS, Code};
use super::encode::{Isa, Rm, Size};
use super::writer::{Select, Writer};
use crate::memory::ALIGNMENT;

struct Selector<'f> {
    function: &'f ir::Function,
    writer: Writer,
    /// The block and the instruction that are being translated.
    block: ir::Block,
    inst: Option<ir::Inst>,
    /// The registers that stand for the values in use.
    wanted: FxHashMap<Value, VReg>,
    /// Where each stack slot is in the frame.
    slots: FxHashMap<ir::StackSlot, usize>,
}

impl Select for Selector<'_> {
    fn writer(&mut self) -> &mut Writer {
        &mut self.writer
    }
}

pub(super) fn function(context: &Context, isa: Isa) -> Option<Code> {
    let function = &context.func;
    let mut selector = Selector {
        function,
        writer: Writer::new(isa),
        block: function.layout.entry_block()?,
        inst: None,
        wanted: FxHashMap::default(),
        slots: FxHashMap::default(),
    };
    for (slot, data) in function.sized_stack_slots.iter() {
        selector.slots.insert(slot, selector.writer.code.slot_bytes);
        selector.writer.code.slot_bytes += (data.size as usize).next_multiple_of(ALIGNMENT);
    }
    let blocks = function.layout.blocks().filter(|&block| context.domtree.is_reachable(block));
    selector.blocks(&blocks.collect::<Vec<_>>())
}

/// The size that instructions compute on a scalar integer in.
fn computed_size(ty: Type) -> Size {
    if ty == I64 { Size::Qword } else { Size::Dword }
}

/// The size of a scalar integer itself.
fn exact_size(ty: Type) -> Size {
    if ty == I8 { Size::Byte } else { computed_size(ty) }
}

/// The bits of the register that holds a vector or an `f32`.
fn register_bits(ty: Type) -> u32 {
    ty.bits().max(128)
}

impl Selector<'_> {
    fn instruction(&mut self, inst: ir::Inst) -> Option<()> {
        self.inst = Some(inst);
        let dfg = &self.function.dfg;
        let data = dfg.insts[inst];
        let args = dfg.inst_args(inst);
        let result = dfg.inst_results(inst).first().copied();
        let wanted = result.and_then(|result| self.wanted.get(&result).copied());
        let holder = match data {
            InstructionData::CallIndirect { .. } => self.call(args)?,
            InstructionData::Store { opcode, args: [value, address], offset, .. } => {
                return self.store(opcode, value, address, offset.into());
            }
            _ if data.opcode().can_store() => return None,
            _ if wanted.is_none() => return Some(()),
            InstructionData::Load { opcode, arg, offset, .. } => {
                self.load(opcode, self.type_of(result?), arg, offset.into())?
            }
            InstructionData::StackAddr { stack_slot, offset, .. } => {
                let slot = Rm::stack(self.slots[&stack_slot] + i32::from(offset) as usize);
                self.make(RegClass::Int, &[], move |a, to, _| a.load_address(Size::Qword, to, slot))
            }
            _ if self.type_of(result?).is_int() => self.integer(result?, data, args)?,
            _ => self.vector(result?, data, args)?,
        };
        if let Some(wanted) = wanted {
            self.writer.alias(wanted, holder);
        }
        Some(())
    }

    /// `args` starts with the callee.
    fn call(&mut self, args: &[Value]) -> Option<VReg> {
        let registers: Vec<_> = args.iter().map(|&arg| self.get(arg)).collect::<Option<_>>()?;
        (registers.len() <= 1 + C_ARGUMENTS.len())
            .then(|| self.call_c(registers[0], &registers[1..]))
    }

    fn type_of(&self, value: Value) -> Type {
        self.function.dfg.value_type(value)
    }

    /// The instruction that gives `value`.
    fn definition(&self, value: Value) -> Option<InstructionData> {
        Some(self.function.dfg.insts[self.function.dfg.value_def(value).inst()?])
    }

    /// The same, if it is in this block. Folding in one that is not would undo its hoisting.
    fn nearby(&self, value: Value) -> Option<InstructionData> {
        let inst = self.function.dfg.value_def(value).inst()?;
        self.definition(value).filter(|_| self.function.layout.inst_block(inst) == Some(self.block))
    }

    /// `value`, if it is a constant that fits an instruction.
    fn immediate(&self, value: Value) -> Option<i32> {
        let InstructionData::UnaryImm { imm, .. } = self.definition(value)? else { return None };
        if self.type_of(value) == I64 {
            imm.bits().try_into().ok()
        } else {
            Some(imm.bits() as i32)
        }
    }

    /// The register of `value`, which will now be computed.
    fn get(&mut self, value: Value) -> Option<VReg> {
        if let Some(&register) = self.wanted.get(&value) {
            return Some(register);
        }
        let ty = self.type_of(value);
        let register = match ty {
            I8 | I32 | I64 => self.fresh(RegClass::Int),
            _ if matches!(ty.lane_type(), F32 | I32) => self.fresh(RegClass::Float),
            _ => return None,
        };
        self.wanted.insert(value, register);
        Some(register)
    }
}
