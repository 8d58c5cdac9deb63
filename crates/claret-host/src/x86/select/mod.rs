//! Instruction selection: from Cranelift's optimised IR to x86 instructions on virtual registers.
//!
//! The function is walked backwards, so that a value which all its users have folded into
//! themselves is never computed. Every rule gives `None` for what it does not cover.

mod blocks;
mod compare;
mod integer;
mod lanes;
mod memory;
mod vector;

use cranelift_codegen::Context;
use cranelift_codegen::ir::types::{F32, I8, I32, I64};
use cranelift_codegen::ir::{self, InstructionData, Type, Value};
use regalloc2::{Operand, RegClass, VReg};
use rustc_hash::FxHashMap;

use super::code::{C_ARGUMENTS, Code, Flow, Instruction, SHADOW_BYTES, general_register};
use super::encode::{Alu, Assembler, Isa, RAX, RSP, Register, Rm, Size};
use crate::memory::ALIGNMENT;

struct Selector<'f> {
    function: &'f ir::Function,
    code: Code,
    /// The instructions for the one being translated.
    pending: Vec<Instruction>,
    /// The block that it is in.
    block: ir::Block,
    /// The registers that stand for the values in use.
    wanted: FxHashMap<Value, VReg>,
    /// For each of those, the register that came to hold the value.
    holders: FxHashMap<VReg, VReg>,
    /// Where each stack slot is in the frame.
    slots: FxHashMap<ir::StackSlot, usize>,
    /// Where each constant is in the pool.
    constants: FxHashMap<Vec<u8>, usize>,
}

pub(super) fn function(context: &Context, isa: Isa) -> Option<Code> {
    let function = &context.func;
    let mut selector = Selector {
        function,
        code: Code::new(isa),
        pending: Vec::new(),
        block: function.layout.entry_block()?,
        wanted: FxHashMap::default(),
        holders: FxHashMap::default(),
        slots: FxHashMap::default(),
        constants: FxHashMap::default(),
    };
    for (slot, data) in function.sized_stack_slots.iter() {
        selector.slots.insert(slot, selector.code.slot_bytes);
        selector.code.slot_bytes += (data.size as usize).next_multiple_of(ALIGNMENT);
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
            self.holders.insert(wanted, holder);
        }
        Some(())
    }

    /// `args` starts with the callee.
    fn call(&mut self, args: &[Value]) -> Option<VReg> {
        let result = self.fresh(RegClass::Int);
        let mut operands = vec![Operand::reg_use(self.get(args[0])?)];
        for (position, &arg) in args[1..].iter().enumerate() {
            let register = general_register(*C_ARGUMENTS.get(position)?);
            operands.push(Operand::reg_fixed_use(self.get(arg)?, register));
        }
        operands.push(Operand::reg_fixed_def(result, general_register(RAX)));
        self.push(Flow::Call, operands, |a, places| {
            let lower_stack = |a: &mut Assembler, bytes: i32| {
                if bytes != 0 {
                    a.alu_immediate(Alu::Sub, Size::Qword, Rm::Register(RSP), bytes);
                }
            };
            a.zero_upper();
            lower_stack(a, SHADOW_BYTES);
            a.call(places[0]);
            lower_stack(a, -SHADOW_BYTES);
        });
        Some(result)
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

    fn fresh(&mut self, class: RegClass) -> VReg {
        self.code.registers += 1;
        VReg::new(self.code.registers - 1, class)
    }

    /// A constant that repeats `bytes`, and is as long as the widest vector.
    fn pool(&mut self, bytes: &[u8]) -> Rm {
        let pool = &mut self.code.pool;
        Rm::Pool(*self.constants.entry(bytes.to_vec()).or_insert_with(|| {
            let start = pool.len();
            pool.extend(bytes.iter().cycle().take(ALIGNMENT));
            start
        }))
    }

    fn push(
        &mut self,
        flow: Flow,
        operands: Vec<Operand>,
        encode: impl Fn(&mut Assembler, &[Rm]) + 'static,
    ) {
        self.pending.push(Instruction { operands, encode: Box::new(encode), flow });
    }

    fn emit(&mut self, operands: Vec<Operand>, encode: impl Fn(&mut Assembler, &[Rm]) + 'static) {
        self.push(Flow::Next, operands, encode);
    }

    /// A new register, which `encode` may write only once it has read all that it `uses`.
    fn make(
        &mut self,
        class: RegClass,
        uses: &[Operand],
        encode: impl Fn(&mut Assembler, Register, &[Rm]) + 'static,
    ) -> VReg {
        let result = self.fresh(class);
        let operands = [&[Operand::reg_def(result)], uses].concat();
        self.emit(operands, move |a, places| encode(a, places[0].register(), &places[1..]));
        result
    }

    /// A new register that starts as a copy of `old`, and that `encode` changes in place.
    fn modify(
        &mut self,
        old: VReg,
        uses: &[Operand],
        encode: impl Fn(&mut Assembler, Register, &[Rm]) + 'static,
    ) -> VReg {
        let result = self.fresh(old.class());
        let operands = [&[Operand::reg_reuse_def(result, 1), Operand::reg_use(old)], uses].concat();
        self.emit(operands, move |a, places| encode(a, places[0].register(), &places[2..]));
        result
    }
}
