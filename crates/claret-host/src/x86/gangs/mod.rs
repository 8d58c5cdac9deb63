//! Instruction selection for `claret-spmd`'s legal graphs.
//!
//! A value is in one register, or in two *parts* if it is a whole gang of 64-bit lanes. A mask is a
//! mask register with its spare bits clear in AVX-512, and a vector of 32-bit lanes in AVX2. A scalar
//! condition is 0 or 1, and the upper half of an `I32`'s register may hold anything.

mod conditions;
mod convert;
mod integer;
mod lanes;
mod memory;
mod operands;
mod vector;

use claret_spmd::graph::{self, End, Graph};
use claret_spmd::ir::{Element, Function, Node, Op, Type, Value};
use regalloc2::{Block, RegClass, VReg};
use smallvec::{SmallVec, smallvec};

use super::code::{ARGUMENTS, BasicBlock, Code, Flow, Instruction, MASKS};
use super::encode::{Isa, Rm, Size};
use super::writer::{Select, Writer};

/// The registers of a value.
type Parts = SmallVec<[VReg; 2]>;

/// Where a node is.
#[derive(Clone, Copy, Default)]
struct Position {
    block: usize,
    /// The same for nodes of a block that have no effect between them.
    epoch: usize,
}

struct Selector<'g> {
    function: &'g Function,
    isa: Isa,
    writer: Writer,
    inputs: Vec<VReg>,
    positions: Vec<Position>,
    use_counts: Vec<u32>,
    /// The position of the node that is being translated.
    here: Position,
    /// The registers that stand for the values in use. Other values are never computed.
    wanted: Vec<Parts>,
}

impl Select for Selector<'_> {
    fn writer(&mut self) -> &mut Writer {
        &mut self.writer
    }
}

pub(super) fn function(graph: &Graph, isa: Isa) -> Code {
    let count = graph.function.nodes.len();
    let mut selector = Selector {
        function: &graph.function,
        isa,
        writer: Writer::new(isa),
        inputs: Vec::new(),
        positions: vec![Position::default(); count],
        use_counts: vec![0; count],
        here: Position::default(),
        wanted: vec![Parts::new(); count],
    };
    selector.writer.code.slot_bytes = graph.function.stack_bytes as usize;
    selector.writer.code.vector_bits = 128;
    selector.inputs = ARGUMENTS.iter().map(|_| selector.fresh(RegClass::Int)).collect();
    selector.survey(graph);
    let drafts: Vec<_> = graph
        .blocks
        .iter()
        .enumerate()
        .rev()
        .map(|(number, it)| selector.block(number, it))
        .collect();
    for (basic, instructions) in drafts.into_iter().rev() {
        selector.writer.append(basic, instructions);
    }
    selector.writer.finish()
}

/// The size that instructions compute on a scalar integer or condition in.
fn size_of_scalar(ty: Type) -> Size {
    if ty.element.size() == 8 { Size::Qword } else { Size::Dword }
}

impl<'g> Selector<'g> {
    fn survey(&mut self, graph: &Graph) {
        let mut epoch = 0;
        for (number, block) in graph.blocks.iter().enumerate() {
            epoch += 1;
            for &value in &block.nodes {
                self.positions[value.index()] = Position { block: number, epoch };
                epoch += usize::from(self.function[value].op.has_effects());
            }
            let last = match &block.end {
                End::Jump(_, arguments) => &arguments[..],
                End::Branch(condition, _) => std::slice::from_ref(condition),
                End::Return => &[],
            };
            for used in block.nodes.iter().flat_map(|&it| &graph.function[it].operands).chain(last)
            {
                self.use_counts[used.index()] += 1;
            }
        }
    }

    fn block(&mut self, number: usize, block: &graph::Block) -> (BasicBlock, Vec<Instruction>) {
        let mut basic = BasicBlock { is_rare: block.is_rare, ..BasicBlock::default() };
        self.here = Position { block: number, epoch: 0 };
        match &block.end {
            End::Jump(target, arguments) => {
                basic.args = arguments.iter().flat_map(|&it| self.parts(it)).collect();
                basic.successors = vec![Block::new(*target)];
                self.push(Flow::Jump, Vec::new(), |_, _| ());
            }
            End::Branch(condition, targets) => {
                let test = self.test(*condition);
                basic.successors = targets.map(Block::new).into();
                self.push(Flow::Branch(test.condition), test.operands, test.encode);
            }
            End::Return => self.push(Flow::Return, Vec::new(), |_, _| ()),
        }
        let mut backwards: Vec<_> = self.writer.pending.drain(..).rev().collect();
        for &value in block.nodes.iter().rev() {
            let node = &self.function[value];
            if node.op.has_effects() || !self.wanted[value.index()].is_empty() {
                self.here = self.positions[value.index()];
                for (holder, wanted) in
                    self.node(node).into_iter().zip(self.wanted[value.index()].clone())
                {
                    self.writer.alias(wanted, holder);
                }
                backwards.extend(self.writer.pending.drain(..).rev());
            }
        }
        if number == 0 {
            self.receive(&self.inputs.clone());
            backwards.append(&mut self.writer.pending);
        }
        basic.params = block.parameters.iter().flat_map(|&it| self.parts(it)).collect();
        backwards.reverse();
        (basic, backwards)
    }

    fn node(&mut self, node: &'g Node) -> Parts {
        let ty = node.ty;
        match (node.op, &node.operands[..]) {
            (Op::Input(input), _) => smallvec![self.inputs[input as usize]],
            (Op::Stack, _) => {
                smallvec![self.make(RegClass::Int, &[], |a, to, _| a.load_address(
                    Size::Qword,
                    to,
                    Rm::stack(0)
                ))]
            }
            (Op::Invoke(helper), &[words]) => {
                let callee = self.immediate_register(helper);
                let words = self.register(words);
                self.call_c(callee, &[words]);
                Parts::new()
            }
            // The processor keeps the order of loads and of stores, and an atomic update that of both.
            (Op::Fence, _) => Parts::new(),
            (Op::Load(_) | Op::Store(_) | Op::Gather | Op::Scatter | Op::Atomic(..), _) => {
                self.memory(node)
            }
            (Op::Splat | Op::Pack | Op::Extract(_) | Op::Shuffle(_), _) => self.lanes(node),
            (Op::Compare(_) | Op::Any | Op::MaskBits | Op::Select, _) => self.condition(node),
            (Op::Convert(op), &[x]) => self.convert(op, ty, x),
            (Op::Binary(op), &[a, b]) if ty.element == Element::Bool && ty.is_vector() => {
                smallvec![self.mask_logic(op, a, b)]
            }
            _ if self.class(ty) == RegClass::Int => smallvec![self.integer(node)],
            _ => (0..self.part_count(ty)).map(|part| self.arithmetic(node, part)).collect(),
        }
    }

    fn type_of(&self, value: Value) -> Type {
        self.function[value].ty
    }

    /// The definition of `value`, if it is in this block. Folding in one that is not would undo its
    /// hoisting.
    fn nearby(&self, value: Value) -> Option<&'g Node> {
        let position = self.positions[value.index()];
        (position.epoch > 0 && position.block == self.here.block).then(|| &self.function[value])
    }

    fn class(&self, ty: Type) -> RegClass {
        match ty.element {
            element if !ty.is_vector() && !element.is_float() => RegClass::Int,
            Element::Bool if self.isa == Isa::Avx512 => MASKS,
            _ => RegClass::Float,
        }
    }

    /// The lanes in each part of a `ty`.
    fn part_lanes(&self, ty: Type) -> usize {
        usize::from(ty.lanes).min((self.isa.vector_bits() / 8 / ty.element.size()) as usize)
    }

    fn part_count(&self, ty: Type) -> usize {
        usize::from(ty.lanes) / self.part_lanes(ty)
    }

    /// The bits of the vector registers that hold a `ty`.
    fn bits(&self, ty: Type) -> u32 {
        (self.part_lanes(ty) as u32 * 8 * ty.element.size()).max(128)
    }
}
