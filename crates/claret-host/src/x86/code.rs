//! Instructions on virtual registers, as the register allocator sees them.

use std::ops::Range;

use regalloc2::{
    Block, Function, Inst, InstRange, MachineEnv, Operand, PReg, PRegSet, RegClass, VReg,
};

use super::encode::{Assembler, Condition, Isa, RAX, RSP, Register, Rm};

/// The allocator's class for AVX-512's mask registers. Vectors are its `Float`.
pub(super) const MASKS: RegClass = RegClass::Vector;

/// The registers that a System V function must preserve: RBX, RBP, and R12 to R15.
pub(super) const PRESERVED: [Register; 6] = [3, 5, 12, 13, 14, 15];
/// Those that hold its arguments: RDI, RSI, RDX, RCX, R8 and R9.
pub(super) const ARGUMENTS: [Register; 6] = [7, 6, 2, 1, 8, 9];
/// Those that hold the arguments of a C function. On Windows they are RCX, RDX, R8 and R9, and the
/// function preserves more registers than [`PRESERVED`], which does no harm.
pub(super) const C_ARGUMENTS: &[Register] = if cfg!(windows) { &[1, 2, 8, 9] } else { &ARGUMENTS };
/// The bytes of stack that a C function may use above its return address.
pub(super) const SHADOW_BYTES: i32 = if cfg!(windows) { 32 } else { 0 };
/// The unit that the allocator counts spilled registers in.
pub(super) const SPILL_SLOT_BYTES: usize = 8;

/// Writes an instruction, given the places of its operands.
pub(super) type Encoder = Box<dyn Fn(&mut Assembler, &[Rm])>;

/// Where an instruction goes on.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Flow {
    Next,
    Call,
    Jump,
    /// To the first successor under this condition, and else to the second.
    Branch(Condition),
    Return,
}

pub(super) struct Instruction {
    pub operands: Vec<Operand>,
    pub encode: Encoder,
    pub flow: Flow,
}

#[derive(Default)]
pub(super) struct BasicBlock {
    pub instructions: Range<usize>,
    pub params: Vec<VReg>,
    /// What a jump passes to its successor. A branch passes nothing.
    pub args: Vec<VReg>,
    pub successors: Vec<Block>,
    pub predecessors: Vec<Block>,
    /// Whether it is written after the others.
    pub is_rare: bool,
}

pub(super) struct Code {
    pub isa: Isa,
    pub instructions: Vec<Instruction>,
    pub blocks: Vec<BasicBlock>,
    /// How many virtual registers there are.
    pub registers: usize,
    /// The constants.
    pub pool: Vec<u8>,
    /// The bytes at the bottom of the frame that the function's own stack slots take.
    pub slot_bytes: usize,
    /// The bits of a vector register that are moved and spilled.
    pub vector_bits: u32,
}

pub(super) fn general_register(number: Register) -> PReg {
    PReg::new(number.into(), RegClass::Int)
}

impl Code {
    pub fn new(isa: Isa) -> Self {
        Self {
            isa,
            instructions: Vec::new(),
            blocks: Vec::new(),
            registers: 0,
            pool: Vec::new(),
            slot_bytes: 0,
            vector_bits: isa.vector_bits(),
        }
    }

    /// The registers that a call may change.
    fn volatile(&self) -> PRegSet {
        let general = (0..16).filter(|it| *it != RSP && !PRESERVED.contains(it));
        let vector = |number: Register| PReg::new(number.into(), RegClass::Float);
        let vectors = (0..self.isa.vector_registers()).map(vector);
        let masks = (1..8).map(|number| PReg::new(number, MASKS));
        general.map(general_register).chain(vectors).chain(masks).collect()
    }

    /// The registers that the allocator may use.
    pub fn environment(&self) -> MachineEnv {
        let volatile =
            |class| self.volatile().into_iter().filter(|it| it.class() == class).collect();
        let preserved = PRESERVED.into_iter().map(general_register).collect();
        let none = PRegSet::empty();
        MachineEnv {
            preferred_regs_by_class: [
                volatile(RegClass::Int),
                volatile(RegClass::Float),
                volatile(MASKS),
            ],
            non_preferred_regs_by_class: [preserved, none, none],
            scratch_by_class: [None; 3],
            fixed_stack_slots: Vec::new(),
        }
    }
}

impl Function for Code {
    fn num_insts(&self) -> usize {
        self.instructions.len()
    }

    fn num_blocks(&self) -> usize {
        self.blocks.len()
    }

    fn entry_block(&self) -> Block {
        Block::new(0)
    }

    fn block_insns(&self, block: Block) -> InstRange {
        let range = &self.blocks[block.index()].instructions;
        InstRange::new(Inst::new(range.start), Inst::new(range.end))
    }

    fn block_succs(&self, block: Block) -> &[Block] {
        &self.blocks[block.index()].successors
    }

    fn block_preds(&self, block: Block) -> &[Block] {
        &self.blocks[block.index()].predecessors
    }

    fn block_params(&self, block: Block) -> &[VReg] {
        &self.blocks[block.index()].params
    }

    fn is_ret(&self, inst: Inst) -> bool {
        self.instructions[inst.index()].flow == Flow::Return
    }

    fn is_branch(&self, inst: Inst) -> bool {
        matches!(self.instructions[inst.index()].flow, Flow::Jump | Flow::Branch(_))
    }

    fn branch_blockparams(&self, block: Block, _: Inst, _: usize) -> &[VReg] {
        &self.blocks[block.index()].args
    }

    fn inst_operands(&self, inst: Inst) -> &[Operand] {
        &self.instructions[inst.index()].operands
    }

    fn inst_clobbers(&self, inst: Inst) -> PRegSet {
        if self.instructions[inst.index()].flow != Flow::Call {
            return PRegSet::empty();
        }
        // A call defines RAX instead.
        let mut clobbers = self.volatile();
        clobbers.remove(general_register(RAX));
        clobbers
    }

    fn num_vregs(&self) -> usize {
        self.registers
    }

    fn spillslot_size(&self, class: RegClass) -> usize {
        if class == RegClass::Float { self.vector_bits as usize / 8 / SPILL_SLOT_BYTES } else { 1 }
    }
}
