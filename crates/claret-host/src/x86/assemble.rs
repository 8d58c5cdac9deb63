//! Allocates registers, and lays code out as a System V function.

use regalloc2::{
    Allocation, Block, Edit, Function, InstOrEdit, Output, RegAllocError, RegClass, RegallocOptions,
};
use serde::{Deserialize, Serialize};

use super::code::{Code, Flow, MASKS, PRESERVED, SPILL_SLOT_BYTES};
use super::encode::{Alu, Assembler, Condition, Mask, Operands, RAX, RSP, Rm, Size, Vector};
use crate::memory::ALIGNMENT;

/// The stack grows by less than a page at a time, so that it cannot step over its guard.
const STACK_STEP: usize = 4096 - ALIGNMENT;

/// Constants and then code, to be placed on a 64-byte boundary.
#[derive(Serialize, Deserialize)]
pub(crate) struct MachineCode {
    pub bytes: Vec<u8>,
    /// Where the code starts.
    pub entry: usize,
    /// Cranelift's calls for what an old processor has no instruction for.
    #[serde(skip)]
    pub library_calls: Vec<cranelift_module::ModuleReloc>,
}

pub(super) fn function(code: &Code) -> Result<MachineCode, RegAllocError> {
    let output = regalloc2::run(code, &code.environment(), &RegallocOptions::default())?;
    let spills = code.slot_bytes.next_multiple_of(ALIGNMENT);
    let frame = Frame { spills, old_stack: spills + SPILL_SLOT_BYTES * output.num_spillslots };
    let mut assembler = Assembler::new(code.pool.clone(), code.isa);
    frame.enter(&mut assembler);
    Allocated { code, output, frame }.write(&mut assembler);
    Ok(MachineCode { bytes: assembler.finish(), entry: code.pool.len(), library_calls: Vec::new() })
}

/// Offsets from the stack pointer, which is aligned for any vector.
struct Frame {
    /// The spilled registers, after the function's own slots.
    spills: usize,
    /// The stack pointer from before it was aligned.
    old_stack: usize,
}

impl Frame {
    fn enter(&self, a: &mut Assembler) {
        let stack = Rm::Register(RSP);
        for register in PRESERVED {
            a.push(register);
        }
        a.load(Size::Qword, RAX, stack);
        a.alu_immediate(Alu::And, Size::Qword, stack, -(ALIGNMENT as i32));
        let size = (self.old_stack + size_of::<u64>()).next_multiple_of(ALIGNMENT);
        for done in (0..size).step_by(STACK_STEP) {
            a.alu_immediate(Alu::Sub, Size::Qword, stack, (size - done).min(STACK_STEP) as i32);
            // This only touches the page.
            a.store(Size::Qword, Rm::stack(0), RAX);
        }
        a.store(Size::Qword, Rm::stack(self.old_stack), RAX);
    }

    fn leave(&self, a: &mut Assembler) {
        a.zero_upper();
        a.load(Size::Qword, RSP, Rm::stack(self.old_stack));
        for register in PRESERVED.into_iter().rev() {
            a.pop(register);
        }
        a.ret();
    }
}

/// Code whose registers have been allocated.
struct Allocated<'a> {
    code: &'a Code,
    output: Output,
    frame: Frame,
}

impl Allocated<'_> {
    fn write(&self, a: &mut Assembler) {
        let mut blocks: Vec<_> = (0..self.code.blocks.len()).map(Block::new).collect();
        blocks.sort_by_key(|block| self.code.blocks[block.index()].is_rare);
        let mut blocks = blocks.into_iter().filter(|&block| !self.is_empty_edge(block)).peekable();
        let mut starts = vec![0; self.code.blocks.len()];
        let mut jumps = Vec::new();
        while let Some(block) = blocks.next() {
            starts[block.index()] = a.position();
            self.write_instructions(a, block);
            let next = blocks.peek().copied();
            for (condition, target) in self.exits(block, next) {
                if Some(target) != next {
                    jumps.push((a.jump(condition), target));
                }
            }
        }
        for (jump, target) in jumps {
            a.aim(jump, starts[target.index()]);
        }
    }

    fn write_instructions(&self, a: &mut Assembler, block: Block) {
        for step in self.output.block_insts_and_edits(self.code, block) {
            match step {
                InstOrEdit::Inst(inst) => {
                    let instruction = &self.code.instructions[inst.index()];
                    let allocations = self.output.inst_allocs(inst).iter();
                    let places: Vec<_> = allocations.map(|&it| self.place(it)).collect();
                    (instruction.encode)(a, &places);
                    if instruction.flow == Flow::Return {
                        self.frame.leave(a);
                    }
                }
                InstOrEdit::Edit(&Edit::Move { from, to }) => self.write_move(a, to, from),
            }
        }
    }

    fn place(&self, allocation: Allocation) -> Rm {
        match allocation.as_stack() {
            Some(slot) => Rm::stack(self.frame.spills + SPILL_SLOT_BYTES * slot.index()),
            None => Rm::Register(allocation.as_reg().expect("it has a place").hw_enc() as u8),
        }
    }

    fn write_move(&self, a: &mut Assembler, to: Allocation, from: Allocation) {
        let register = to.as_reg().or(from.as_reg()).expect("a move goes through a register");
        let bits = self.code.vector_bits;
        let from = self.place(from);
        match (register.class(), self.place(to)) {
            (RegClass::Int, Rm::Register(to)) => a.load(Size::Qword, to, from),
            (RegClass::Int, to) => a.store(Size::Qword, to, from.register()),
            (MASKS, Rm::Register(to)) => a.mask(Mask::Mov, Operands::unary(to, from)),
            (MASKS, to) => a.mask(Mask::MovStore, Operands::store(to, from.register())),
            (_, Rm::Register(to)) => a.vector(Vector::Movups, bits, Operands::unary(to, from)),
            (_, to) => a.vector(Vector::MovupsStore, bits, Operands::store(to, from.register())),
        }
    }

    /// The jumps that end `block`, in the order that lets it fall through to `next` if it can.
    fn exits(&self, block: Block, next: Option<Block>) -> Vec<(Option<Condition>, Block)> {
        let target = |number: usize| self.past_empty_edge(self.code.block_succs(block)[number]);
        match self.code.instructions[self.code.block_insns(block).last().index()].flow {
            Flow::Return => Vec::new(),
            Flow::Branch(condition) if Some(target(0)) == next => {
                vec![(Some(condition.opposite()), target(1)), (None, target(0))]
            }
            Flow::Branch(condition) => vec![(Some(condition), target(0)), (None, target(1))],
            _ => vec![(None, target(0))],
        }
    }

    /// Most blocks on a branch's edges get no moves, and are jumped over.
    fn is_empty_edge(&self, block: Block) -> bool {
        let basic = &self.code.blocks[block.index()];
        let branches = |&predecessor: &Block| self.code.block_succs(predecessor).len() > 1;
        let is_edge = basic.predecessors.iter().any(branches) && basic.successors.len() == 1;
        is_edge && self.output.block_insts_and_edits(self.code, block).count() == 1
    }

    fn past_empty_edge(&self, block: Block) -> Block {
        if self.is_empty_edge(block) { self.code.block_succs(block)[0] } else { block }
    }
}
