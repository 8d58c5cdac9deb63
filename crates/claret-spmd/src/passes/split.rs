//! Specialises a function to a variant, by splitting its vectors and its pointers.
//!
//! A gang has a work-item in each lane, so their own vectors become scalars. Only loads and stores
//! keep theirs, for the vectoriser to transpose. A lone work-item keeps vectors that fit a register.
//!
//! A pointer becomes a *root*, which is the address that it came from, and a 32-bit offset. No object
//! of a variant that is not huge has 2³¹ bytes, so the low 32 bits of an offset are all that count.
//! Arithmetic modulo 2³² is then exact however the program mixed signs and sizes: consecutive
//! work-items can be proved to use consecutive addresses, and a gather needs only narrow indices.

use smallvec::smallvec;

use super::locate;
use super::rewrite::{Renaming, Rewriter, Rule};
use super::slots::Usage;
use crate::abi::{ALIGNMENT, FRAME_HEADER};
use crate::ir::Sign::{Signed, Unsigned};
use crate::ir::{
    Access, Binary, Conversion, Element, Function, Node, Op, Slot, Stored, Type, Value, Values,
};
use crate::{Builder, Grouping, Isa, Variant};

pub(crate) struct Specialized {
    pub function: Function,
    /// The bytes of a frame that its header and its private memory take.
    pub frame_bytes: u64,
}

pub(crate) fn specialize(function: &Function, variant: Variant, isa: Isa) -> Specialized {
    let b = &Builder::default();
    let usage = Usage::of(function);
    let homes = vec![None; function.slots.len()];
    let splitter = Splitter { b, variant, isa, usage, homes, frame_bytes: FRAME_HEADER.into() };
    let frame_bytes = Rewriter::new(function, b, splitter).run().frame_bytes;
    Specialized { function: super::simplify(b.take()), frame_bytes }
}

struct Splitter<'a> {
    b: &'a Builder,
    variant: Variant,
    isa: Isa,
    usage: Usage,
    /// Where each slot that is still used starts in the frame.
    homes: Vec<Option<u64>>,
    frame_bytes: u64,
}

impl Rule for Splitter<'_> {
    fn part_count(&self, ty: Type) -> usize {
        match ty.element {
            Element::Pointer => 2,
            _ => usize::from(ty.lanes / self.piece_lanes(ty)),
        }
    }

    fn replace(&mut self, source: &Function, old: Value, renaming: &Renaming) -> Option<Values> {
        let b = self.b;
        let node = &source[old];
        let first = || renaming.parts(node.operands[0]);
        Some(match node.op {
            Op::Query(query, dimension) => {
                smallvec![locate::answer(b, self.variant, query, dimension)]
            }
            Op::Barrier if self.variant.grouping != Grouping::Gangs => {
                b.perform(Op::Fence, &[]);
                Values::new()
            }
            // A frame keeps ids in 32 bits.
            Op::Yield if self.variant.is_huge => Values::new(),
            Op::Slot(slot) => self.slot(source, slot),
            Op::Const(address) if node.ty == Type::POINTER => {
                self.pointer(b.constant(Type::I64, address))
            }
            Op::Convert(Conversion::FromAddress) => self.pointer(first()[0]),
            Op::Convert(Conversion::ToAddress) => smallvec![self.flat(first())],
            Op::Advance => {
                let bytes = renaming.get(node.operands[1]);
                self.advanced(first(), b.with(Binary::Mul, bytes, self.spread(node.operands[0])))
            }
            Op::Load(access) => self.load(access, node.ty, node.operands[0], first()),
            Op::Store(access) => {
                let value = node.operands[1];
                self.store(
                    access,
                    source[value].ty,
                    node.operands[0],
                    first(),
                    renaming.parts(value),
                );
                Values::new()
            }
            Op::Atomic(..) => {
                let mut operands = renaming.all(&node.operands[1..]);
                operands.insert(0, self.address(first(), 0));
                smallvec![b.add_node(node.op, node.ty, &operands)]
            }
            Op::Call(_) => self.pieces_of(
                node.ty,
                &b.unpack(b.add_node(node.op, node.ty, &renaming.all(&node.operands))),
            ),
            Op::Pack => self.pieces_of(node.ty, &renaming.all(&node.operands)),
            Op::Extract(lane) => {
                let lanes = b.type_of(first()[0]).lanes;
                smallvec![b.extract(first()[usize::from(lane / lanes)], lane % lanes)]
            }
            _ => self.piecewise(node, renaming),
        })
    }
}

impl Splitter<'_> {
    /// The lanes of each piece of a vector.
    fn piece_lanes(&self, ty: Type) -> u8 {
        if self.variant.lanes == 1 && ty.lanes >= 4 { ty.lanes.min(self.isa.lanes()) } else { 1 }
    }

    fn pieces_of(&self, ty: Type, scalars: &[Value]) -> Values {
        scalars.chunks(self.piece_lanes(ty).into()).map(|lanes| self.b.pack(lanes)).collect()
    }

    fn piecewise(&self, node: &Node, renaming: &Renaming) -> Values {
        let piece = |number: usize| {
            // A scalar operand serves every piece.
            let own =
                |&operand: &Value| renaming.parts(operand)[number % renaming.parts(operand).len()];
            let operands: Values = node.operands.iter().map(own).collect();
            let ty = match node.ty {
                Type::POINTER => self.b.type_of(operands[1]),
                ty => ty.element.vector(self.piece_lanes(ty)),
            };
            self.b.add_node(node.op, ty, &operands)
        };
        (0..self.part_count(node.ty)).map(piece).collect()
    }

    fn pointer(&self, root: Value) -> Values {
        smallvec![root, self.b.zero(Type::I32)]
    }

    fn flat(&self, pointer: &[Value]) -> Value {
        self.b.binary(Binary::Add, pointer[0], self.b.resize(Element::I64, Signed, pointer[1]))
    }

    fn advanced(&self, pointer: &[Value], bytes: Value) -> Values {
        let b = self.b;
        if self.variant.is_huge {
            return self.pointer(b.binary(Binary::Add, pointer[0], bytes));
        }
        smallvec![
            pointer[0],
            b.binary(Binary::Add, pointer[1], b.resize(Element::I32, Signed, bytes))
        ]
    }

    fn address(&self, pointer: &[Value], bytes: i64) -> Value {
        let pointer = self.advanced(pointer, self.b.int(Type::I64, bytes));
        self.b.add_node(Op::Address, Type::I64, &pointer)
    }

    /// The size of a slot's elements, if the gang keeps them side by side. Its work-items then use
    /// consecutive addresses whenever they agree on an index.
    fn interleaved_size(&self, slot: Slot) -> Option<u32> {
        let usage = &self.usage.slots[slot.index()];
        let size = usage.uses.first()?.lane_size();
        (!usage.escapes && usage.uses.iter().all(|it| it.lane_size() == size)).then_some(size)
    }

    /// How many times further apart than the program thinks the elements behind `pointer` are.
    fn spread(&self, pointer: Value) -> i64 {
        let size = self.usage.places.get(&pointer).and_then(|it| self.interleaved_size(it.slot));
        if size.is_some() { self.variant.lanes.into() } else { 1 }
    }

    fn slot(&mut self, source: &Function, slot: Slot) -> Values {
        let b = self.b;
        let layout = source.slots[slot.index()];
        let size = layout.size.max(1).next_multiple_of(layout.alignment);
        let home = *self.homes[slot.index()].get_or_insert_with(|| {
            let start = self.frame_bytes.next_multiple_of(ALIGNMENT as u64);
            self.frame_bytes = start + u64::from(size) * u64::from(self.variant.lanes);
            start
        });
        let mut offset = b.int(Type::I32, home as i64);
        if self.variant.lanes > 1 {
            let stride = self.interleaved_size(slot).unwrap_or(size);
            let own = b.with(Binary::Mul, b.add_node(Op::Lane, Type::I32, &[]), stride.into());
            offset = b.binary(Binary::Add, own, offset);
        }
        smallvec![b.add_node(Op::Frame, Type::I64, &[]), offset]
    }

    /// The lanes that one access to a `ty` moves, and the bytes from it to the next.
    fn chunks(&self, access: Access, ty: Type, old_pointer: Value) -> (u8, i64) {
        let spread = self.spread(old_pointer);
        let lanes =
            if self.variant.lanes > 1 && spread == 1 { ty.lanes } else { self.piece_lanes(ty) };
        (lanes, i64::from(lanes) * i64::from(access.stored.size(ty.element)) * spread)
    }

    /// How many narrow lanes of a work-item's vector are moved as one `I32`.
    fn lanes_per_word(&self, access: Access, lanes: u8) -> u8 {
        let per_word = (4 / access.stored.size(Element::I32)) as u8;
        if self.variant.lanes > 1 && lanes.is_multiple_of(per_word) { per_word } else { 1 }
    }

    fn load(&self, access: Access, ty: Type, old_pointer: Value, pointer: &[Value]) -> Values {
        let b = self.b;
        if ty == Type::POINTER {
            return self.pointer(b.load(access, Type::I64, self.address(pointer, 0)));
        }
        let (lanes, step) = self.chunks(access, ty, old_pointer);
        let per_word = self.lanes_per_word(access, lanes);
        let chunk = |number: u8| -> Values {
            let address = self.address(pointer, i64::from(number) * step);
            if self.variant.lanes == 1 {
                return smallvec![b.load(access, ty.element.vector(lanes), address)];
            }
            if per_word == 1 {
                return b.unpack(b.load(access, ty.element.vector(lanes), address));
            }
            let whole = Access { stored: Stored::Whole, ..access };
            let words = b.unpack(b.load(whole, ty.element.vector(lanes / per_word), address));
            let lane = |lane: u8| {
                let shift = i64::from(lane % per_word) * i64::from(32 / per_word);
                b.wrap(
                    access.stored,
                    b.with(Binary::Shr(Unsigned), words[usize::from(lane / per_word)], shift),
                )
            };
            (0..lanes).map(lane).collect()
        };
        (0..ty.lanes / lanes).flat_map(chunk).collect()
    }

    fn store(
        &self,
        access: Access,
        ty: Type,
        old_pointer: Value,
        pointer: &[Value],
        parts: &[Value],
    ) {
        let b = self.b;
        if ty == Type::POINTER {
            return b.store(access, self.address(pointer, 0), self.flat(parts));
        }
        let (lanes, step) = self.chunks(access, ty, old_pointer);
        let per_word = self.lanes_per_word(access, lanes);
        let word = |lanes: &[Value]| {
            let bits = i64::from(32 / per_word);
            let low_bits =
                lanes.iter().rev().map(|&lane| b.with(Binary::And, lane, (1 << bits) - 1));
            low_bits.reduce(|high, low| b.binary(Binary::Or, b.with(Binary::Shl, high, bits), low))
        };
        for (number, chunk) in (0..).zip(parts.chunks((lanes / self.piece_lanes(ty)).into())) {
            let address = self.address(pointer, number * step);
            match chunk {
                &[piece] => b.store(access, address, piece),
                scalars if per_word == 1 => b.store(access, address, b.pack(scalars)),
                scalars => {
                    let words: Values = scalars.chunks(per_word.into()).flat_map(word).collect();
                    b.store(Access { stored: Stored::Whole, ..access }, address, b.pack(&words));
                }
            }
        }
    }
}
