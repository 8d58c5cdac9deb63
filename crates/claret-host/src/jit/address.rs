//! Computes byte addresses: of arguments, of scratch memory, and of the elements of buffers.

use claret_kernel::ir::{Address, BufferId, IndexOp, Op, Space, ValueId};
use claret_kernel::{DType, Type};
use cranelift_codegen::ir::types::I64;
use cranelift_codegen::ir::{AliasRegionData, InstBuilder, MemFlagsData, Opcode, Value};

use super::emit::Emitter;
use super::lanes::Parts;
use super::layout::Home;
use super::link::Symbol;
use crate::memory::ALIGNMENT;

/// A position as a sum of 64-bit multiples. An address is built from it afresh, so that what does
/// not change in a loop is added outside it, and the constant goes into the instruction.
#[derive(Clone, Default)]
pub(super) struct Sum {
    terms: Vec<Term>,
    constant: i64,
}

#[derive(Clone, Copy)]
struct Term {
    value: Value,
    scale: i64,
    /// The depth of the innermost loop in which it changes.
    depth: u32,
}

impl Sum {
    /// Longer sums are left as they were written, which bounds the work.
    const MOST_TERMS: usize = 12;

    pub(super) fn term(value: Value, depth: u32) -> Self {
        Self { terms: vec![Term { value, scale: 1, depth }], constant: 0 }
    }

    fn times(mut self, factor: i64) -> Self {
        for term in self.terms.iter_mut() {
            term.scale = term.scale.wrapping_mul(factor);
        }
        Self { constant: self.constant.wrapping_mul(factor), ..self }
    }
}

/// A byte address, with the flags that say which buffer it is in.
#[derive(Clone, Copy)]
pub(super) struct Pointer {
    pub(super) base: Value,
    pub(super) offset: i64,
    pub(super) flags: MemFlagsData,
}

impl Pointer {
    pub(super) fn plus(self, bytes: usize) -> Self {
        Self { offset: self.offset.wrapping_add(bytes as i64), ..self }
    }
}

impl Emitter<'_> {
    /// A position, extended to 64 bits.
    pub(super) fn position(&mut self, position: ValueId) -> Value {
        let x = self.scalar(position);
        if self.type_of(x) == I64 { x } else { self.b.ins().sextend(I64, x) }
    }

    fn sum(&mut self, position: ValueId) -> Sum {
        match (self.as_constant(position), &self.values[position.index()].sum) {
            (Some(constant), _) => Sum { constant: constant.to_i64(), ..Sum::default() },
            (_, Some(sum)) => sum.clone(),
            _ => Sum::term(self.position(position), self.values[position.index()].depth),
        }
    }

    /// The result of `op` as a sum, if it has that form.
    pub(super) fn sum_of(&mut self, op: &Op) -> Option<Sum> {
        let &Op::Index(op @ (IndexOp::Add | IndexOp::Mul), a, b) = op else { return None };
        let a = self.sum(a);
        let b = self.sum(b);
        let sum = match op {
            IndexOp::Add => Sum {
                constant: a.constant.wrapping_add(b.constant),
                terms: [a.terms, b.terms].concat(),
            },
            _ if a.terms.is_empty() => b.times(a.constant),
            _ if b.terms.is_empty() => a.times(b.constant),
            _ => return None,
        };
        (sum.terms.len() <= Sum::MOST_TERMS).then_some(sum)
    }

    /// Accesses with different `region`s never touch the same bytes.
    fn flags(&mut self, region: u32) -> MemFlagsData {
        let data = AliasRegionData { user_id: region, description: "".into() };
        let region = self.b.func.dfg.alias_regions.insert(data);
        MemFlagsData::new().with_notrap().with_alias_region(Some(region))
    }

    /// An address in the scratch memory that is not in a buffer: `offset + index * stride`.
    pub(super) fn private(&mut self, offset: usize, index: Value, stride: usize) -> Pointer {
        let distance = self.with(Opcode::Imul, index, stride as i64);
        let base = self.b.ins().iadd(self.scratch, distance);
        Pointer { base, offset: offset as i64, flags: self.flags(u32::MAX) }
    }

    pub(super) fn frame_slot(&mut self, offset: usize) -> Pointer {
        self.private(self.layout.frames + offset, self.item, self.layout.frame_bytes)
    }

    pub(super) fn argument(&mut self, word: usize, dtype: DType) -> Parts {
        let flags = MemFlagsData::trusted().with_readonly().with_can_move();
        self.load(dtype.into(), Pointer { base: self.words, offset: 8 * word as i64, flags })
    }

    /// The start of a buffer.
    pub(super) fn buffer(&mut self, buffer: BufferId) -> Pointer {
        let flags = match self.kernel.buffer(buffer).space {
            Space::Alias { of } => self.flags(of.0),
            _ => self.flags(buffer.0),
        };
        match self.layout.buffers[buffer.index()] {
            Home::Argument(word) => {
                Pointer { base: self.argument(word, DType::U64)[0], offset: 0, flags }
            }
            Home::Scratch(offset) => Pointer { base: self.scratch, offset: offset as i64, flags },
            Home::Frame(offset) => Pointer { flags, ..self.frame_slot(offset) },
        }
    }

    pub(super) fn pointer(&mut self, Address { buffer, index, .. }: Address) -> Pointer {
        let mut pointer = self.buffer(buffer);
        let mut sum = self.sum(index).times(self.kernel.buffer(buffer).dtype.size() as i64);
        sum.terms.sort_by_key(|term| term.depth);
        for term in sum.terms {
            let bytes = self.with(Opcode::Imul, term.value, term.scale);
            pointer.base = self.b.ins().iadd(pointer.base, bytes);
        }
        pointer.plus(sum.constant as usize)
    }

    /// The address in one register.
    pub(super) fn resolve(&mut self, pointer: Pointer) -> Value {
        self.with(Opcode::Iadd, pointer.base, pointer.offset)
    }

    /// Drops the bits of its offset that are zero if `address` is aligned for `bytes`, so that a
    /// schedule that would fault on a GPU gives wrong results here. A buffer may start anywhere.
    pub(super) fn force_alignment(&mut self, address: Address, bytes: usize) -> Pointer {
        let start = self.buffer(address.buffer);
        let start = self.resolve(start);
        let pointer = self.pointer(address);
        let exact = self.resolve(pointer);
        let offset = self.b.ins().isub(exact, start);
        let offset = self.with(Opcode::Band, offset, -(bytes.min(ALIGNMENT) as i64));
        Pointer { base: self.b.ins().iadd(start, offset), offset: 0, ..pointer }
    }

    pub(super) fn pointer_to(&mut self, ty: Type, address: Address) -> Pointer {
        if address.aligned && ty.lanes.is_power_of_two() && self.kernel.group_items() > 1 {
            return self.force_alignment(address, ty.dtype.size() * ty.lanes as usize);
        }
        self.pointer(address)
    }

    /// `pointer` where `condition` holds, and elsewhere some zeros.
    pub(super) fn or_zeros(&mut self, pointer: Pointer, condition: Option<Value>) -> Pointer {
        let Some(condition) = condition else { return pointer };
        let zeros = self.address_of(Symbol::Zeros);
        let address = self.resolve(pointer);
        Pointer { base: self.b.ins().select(condition, address, zeros), offset: 0, ..pointer }
    }
}
