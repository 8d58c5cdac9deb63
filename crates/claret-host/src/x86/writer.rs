//! What both instruction selectors write with.
//!
//! They walk a function backwards, so a value's users name a register for it before its own
//! instructions are chosen. That register is then an alias of the one that they leave it in.

use regalloc2::{Block, Operand, RegClass, VReg};
use rustc_hash::FxHashMap;

use super::code::{
    ARGUMENTS, BasicBlock, C_ARGUMENTS, Code, Flow, Instruction, SHADOW_BYTES, general_register,
};
use super::encode::{Alu, Assembler, Isa, RAX, RSP, Register, Rm, Size};
use crate::memory::ALIGNMENT;

pub(super) struct Writer {
    pub code: Code,
    /// The instructions for the operation that is being translated.
    pub pending: Vec<Instruction>,
    /// For each register that is an alias, the one that it stands for.
    holders: Vec<Option<VReg>>,
    /// Where each constant is in the pool.
    constants: FxHashMap<Vec<u8>, usize>,
}

impl Writer {
    pub fn new(isa: Isa) -> Self {
        Self {
            code: Code::new(isa),
            pending: Vec::new(),
            holders: Vec::new(),
            constants: FxHashMap::default(),
        }
    }

    pub fn alias(&mut self, wanted: VReg, holder: VReg) {
        self.holders[wanted.vreg()] = Some(holder);
    }

    fn holder(&self, mut register: VReg) -> VReg {
        while let Some(next) = self.holders[register.vreg()] {
            register = next;
        }
        register
    }

    /// Adds a block to the code, with each alias replaced.
    pub fn append(&mut self, mut basic: BasicBlock, mut instructions: Vec<Instruction>) {
        for arg in &mut basic.args {
            *arg = self.holder(*arg);
        }
        for operand in instructions.iter_mut().flat_map(|it| &mut it.operands) {
            let holder = self.holder(operand.vreg());
            *operand = Operand::new(holder, operand.constraint(), operand.kind(), operand.pos());
        }
        let start = self.code.instructions.len();
        basic.instructions = start..start + instructions.len();
        self.code.instructions.extend(instructions);
        self.code.blocks.push(basic);
    }

    pub fn finish(mut self) -> Code {
        let blocks = &mut self.code.blocks;
        for from in 0..blocks.len() {
            for to in blocks[from].successors.clone() {
                blocks[to.index()].predecessors.push(Block::new(from));
            }
        }
        self.code
    }
}

pub(super) trait Select {
    fn writer(&mut self) -> &mut Writer;

    fn fresh(&mut self, class: RegClass) -> VReg {
        let writer = self.writer();
        writer.holders.push(None);
        writer.code.registers += 1;
        VReg::new(writer.code.registers - 1, class)
    }

    /// A constant that repeats `bytes`, and is as long as the widest vector.
    fn pool(&mut self, bytes: &[u8]) -> Rm {
        let Writer { code, constants, .. } = self.writer();
        Rm::Pool(*constants.entry(bytes.to_vec()).or_insert_with(|| {
            let start = code.pool.len();
            code.pool.extend(bytes.iter().cycle().take(ALIGNMENT));
            start
        }))
    }

    fn push(
        &mut self,
        flow: Flow,
        operands: Vec<Operand>,
        encode: impl Fn(&mut Assembler, &[Rm]) + 'static,
    ) {
        self.writer().pending.push(Instruction { operands, encode: Box::new(encode), flow });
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

    /// Defines the function's parameters.
    fn receive(&mut self, parameters: &[VReg]) {
        let fixed =
            |(&parameter, number)| Operand::reg_fixed_def(parameter, general_register(number));
        self.emit(parameters.iter().zip(ARGUMENTS).map(fixed).collect(), |_, _| ());
    }

    /// Calls a C function on integers, and gives its result.
    fn call_c(&mut self, callee: VReg, arguments: &[VReg]) -> VReg {
        let result = self.fresh(RegClass::Int);
        let fixed =
            |(&argument, &number)| Operand::reg_fixed_use(argument, general_register(number));
        let mut operands = vec![Operand::reg_use(callee)];
        operands.extend(arguments.iter().zip(C_ARGUMENTS).map(fixed));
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
        result
    }
}
