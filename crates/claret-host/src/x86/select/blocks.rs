//! Basic blocks, and the edges between them.
//!
//! Each edge of a branch gets a block of its own, where the register allocator can put moves.

use cranelift_codegen::ir::{self, BlockCall, InstructionData, Opcode};
use regalloc2::{Block, VReg};
use rustc_hash::FxHashMap;

use super::Selector;
use crate::x86::code::{BasicBlock, Code, Flow, Instruction};
use crate::x86::writer::Select;

/// A block, whose successor is still Cranelift's.
struct Draft {
    basic: BasicBlock,
    instructions: Vec<Instruction>,
    /// Where it jumps. A branch goes to the drafts that follow it.
    jump: Option<ir::Block>,
}

impl Selector<'_> {
    pub(super) fn blocks(mut self, blocks: &[ir::Block]) -> Option<Code> {
        let mut drafts = Vec::new();
        for &block in blocks.iter().rev() {
            drafts.push(self.block(block)?);
        }
        drafts.reverse();

        let mut numbers = FxHashMap::default();
        let mut count = 0;
        for (&block, parts) in blocks.iter().zip(&drafts) {
            numbers.insert(block, Block::new(count));
            count += parts.len();
        }
        for parts in drafts {
            self.append(parts, &numbers);
        }
        Some(self.writer.finish())
    }

    /// The block, and after it one for each edge of its branch.
    fn block(&mut self, block: ir::Block) -> Option<Vec<Draft>> {
        let layout = &self.function.layout;
        self.block = block;
        let mut drafts = self.terminator(layout.last_inst(block)?)?;
        let backwards = &mut drafts[0].instructions;
        for inst in layout.block_insts(block).rev().skip(1) {
            self.instruction(inst)?;
            backwards.extend(self.writer.pending.drain(..).rev());
        }
        let params = self.function.dfg.block_params(block).iter().map(|&param| self.get(param));
        let params: Vec<_> = params.collect::<Option<_>>()?;
        if Some(block) == layout.entry_block() {
            self.receive(&params);
            backwards.append(&mut self.writer.pending);
        } else {
            drafts[0].basic.params = params;
        }
        drafts[0].instructions.reverse();
        Some(drafts)
    }

    fn terminator(&mut self, inst: ir::Inst) -> Option<Vec<Draft>> {
        match self.function.dfg.insts[inst] {
            InstructionData::Jump { destination, .. } => Some(vec![self.jump(destination)?]),
            InstructionData::Brif { arg, blocks: [yes, no], .. } => {
                let test = self.test(arg)?;
                let flow = Flow::Branch(test.condition);
                self.push(flow, test.operands.clone(), move |a, places| test.encode(a, places));
                Some(vec![self.draft(Vec::new(), None), self.jump(yes)?, self.jump(no)?])
            }
            InstructionData::MultiAry { opcode: Opcode::Return, .. } => {
                self.push(Flow::Return, Vec::new(), |_, _| ());
                Some(vec![self.draft(Vec::new(), None)])
            }
            _ => None,
        }
    }

    fn jump(&mut self, call: BlockCall) -> Option<Draft> {
        let lists = &self.function.dfg.value_lists;
        let args = call.args(lists).map(|arg| self.get(arg.as_value()?)).collect::<Option<_>>()?;
        self.push(Flow::Jump, Vec::new(), |_, _| ());
        Some(self.draft(args, Some(call.block(lists))))
    }

    fn draft(&mut self, args: Vec<VReg>, jump: Option<ir::Block>) -> Draft {
        let instructions = std::mem::take(&mut self.writer.pending);
        Draft { basic: BasicBlock { args, ..BasicBlock::default() }, instructions, jump }
    }

    /// Adds a block and its edges to the code.
    fn append(&mut self, parts: Vec<Draft>, numbers: &FxHashMap<ir::Block, Block>) {
        let first = self.writer.code.blocks.len();
        let edges = first + 1..first + parts.len();
        for Draft { mut basic, instructions, jump } in parts {
            basic.successors = match jump {
                Some(target) => vec![numbers[&target]],
                None => edges.clone().map(Block::new).collect(),
            };
            self.writer.append(basic, instructions);
        }
    }
}
