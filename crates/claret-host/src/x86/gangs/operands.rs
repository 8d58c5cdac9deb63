//! Where operands come from, and the writing of one vector instruction.

use claret_spmd::ir::{Binary, Op, Stored, Type, Value};
use regalloc2::{Operand, RegClass, VReg};

use super::{Parts, Selector};
use crate::x86::code::MASKS;
use crate::x86::encode::{Mask, Operands, Rm, Vector};
use crate::x86::writer::Select;

/// The operand of an instruction that may be in memory.
#[derive(Clone, Copy)]
pub(super) enum Source {
    Register(VReg),
    /// A register, or where it has been spilled.
    Any(VReg),
    Pool(Rm),
    Memory {
        base: VReg,
        index: Option<VReg>,
        offset: i32,
    },
}

impl Source {
    pub fn uses(self) -> Vec<Operand> {
        match self {
            Self::Register(register) => vec![Operand::reg_use(register)],
            Self::Any(register) => vec![Operand::any_use(register)],
            Self::Pool(_) => Vec::new(),
            Self::Memory { base, index, .. } => {
                [base].into_iter().chain(index).map(Operand::reg_use).collect()
            }
        }
    }

    /// Where it is, given the `places` that start with those of its uses.
    pub fn place(self, places: &[Rm]) -> Rm {
        match self {
            Self::Register(_) | Self::Any(_) => places[0],
            Self::Pool(constant) => constant,
            Self::Memory { index, offset, .. } => {
                Rm::sum(&places[..1 + usize::from(index.is_some())], offset)
            }
        }
    }

    /// The same, that many `bytes` further on in memory.
    pub fn plus(self, bytes: usize) -> Self {
        match self {
            Self::Memory { base, index, offset } => {
                Self::Memory { base, index, offset: offset + bytes as i32 }
            }
            other => other,
        }
    }
}

/// A vector instruction that gives a new register.
#[derive(Clone, Copy)]
pub(super) struct Step {
    pub op: Vector,
    pub bits: u32,
    pub class: RegClass,
    /// What the result's register holds at first.
    pub old: Option<VReg>,
    pub left: Option<VReg>,
    pub right: Source,
    pub immediate: Option<u8>,
    pub mask: Masking,
}

#[derive(Clone, Copy)]
pub(super) enum Masking {
    None,
    Merging(VReg),
    Zeroing(VReg),
    /// AVX2's blend, which names a vector of masks in its immediate.
    InImmediate(VReg),
}

impl Step {
    pub fn unary(op: Vector, bits: u32, right: Source) -> Self {
        Self {
            op,
            bits,
            class: RegClass::Float,
            old: None,
            left: None,
            right,
            immediate: None,
            mask: Masking::None,
        }
    }

    pub fn binary(op: Vector, bits: u32, left: VReg, right: Source) -> Self {
        Self { left: Some(left), ..Self::unary(op, bits, right) }
    }

    pub fn with(self, immediate: u8) -> Self {
        Self { immediate: Some(immediate), ..self }
    }
}

impl Selector<'_> {
    pub(super) fn note_bits(&mut self, bits: u32) {
        self.writer.code.vector_bits = self.writer.code.vector_bits.max(bits);
    }

    pub(super) fn step(&mut self, step: Step) -> VReg {
        self.note_bits(step.bits);
        let mask = match step.mask {
            Masking::None => None,
            Masking::Merging(mask) | Masking::Zeroing(mask) | Masking::InImmediate(mask) => {
                Some(mask)
            }
        };
        let mut uses = step.right.uses();
        uses.extend(mask.into_iter().chain(step.left).map(Operand::reg_use));
        let encode = move |a: &mut crate::x86::encode::Assembler, to, places: &[Rm]| {
            let mut last = places.iter().rev().map(|place| place.register());
            let left = step.left.and_then(|_| last.next()).unwrap_or(0);
            let mask = mask.and_then(|_| last.next()).unwrap_or(0);
            let operands =
                Operands::binary(to, left, step.right.place(places)).immediate(step.immediate);
            let operands = match step.mask {
                Masking::None | Masking::Merging(_) => operands.masked(mask),
                Masking::Zeroing(_) => operands.zero_masked(mask),
                Masking::InImmediate(_) => operands.immediate(mask << 4),
            };
            a.vector(step.op, step.bits, operands);
        };
        match step.old {
            Some(old) => self.modify(old, &uses, encode),
            None => self.make(step.class, &uses, encode),
        }
    }

    /// An instruction whose result is its last operand, as a store's is.
    pub(super) fn reversed(
        &mut self,
        op: Vector,
        bits: u32,
        class: RegClass,
        from: VReg,
        immediate: Option<u8>,
    ) -> VReg {
        self.note_bits(bits);
        self.make(class, &[Operand::reg_use(from)], move |a, to, places| {
            a.vector(
                op,
                bits,
                Operands::store(Rm::Register(to), places[0].register()).immediate(immediate),
            );
        })
    }

    pub(super) fn mask_step(
        &mut self,
        op: Mask,
        left: Option<VReg>,
        right: Source,
        immediate: Option<u8>,
    ) -> VReg {
        let class = if op == Mask::MovToGeneral { RegClass::Int } else { MASKS };
        let mut uses = right.uses();
        uses.extend(left.map(Operand::reg_use));
        self.make(class, &uses, move |a, to, places| {
            let left = left.and(places.last()).map_or(0, |place| place.register());
            a.mask(op, Operands::binary(to, left, right.place(places)).immediate(immediate));
        })
    }

    /// The registers of `value`, which will now be computed.
    pub(super) fn parts(&mut self, value: Value) -> Parts {
        (0..self.part_count(self.type_of(value))).map(|part| self.part(value, part)).collect()
    }

    pub(super) fn part(&mut self, value: Value, part: usize) -> VReg {
        let ty = self.type_of(value);
        if self.function.is_constant(value) {
            return self.constant(value, part);
        }
        if self.wanted[value.index()].is_empty() {
            self.wanted[value.index()] =
                (0..self.part_count(ty)).map(|_| self.fresh(self.class(ty))).collect();
        }
        self.wanted[value.index()][part]
    }

    /// The one register of `value`.
    pub(super) fn register(&mut self, value: Value) -> VReg {
        self.part(value, 0)
    }

    /// `value`, if it is a constant that fits an instruction.
    pub(super) fn immediate(&self, value: Value) -> Option<i32> {
        self.function.as_integer(value)?.try_into().ok()
    }

    pub(super) fn immediate_register(&mut self, bits: u64) -> VReg {
        self.make(RegClass::Int, &[], move |a, to, _| a.load_immediate(to, bits))
    }

    pub(super) fn zeros(&mut self) -> VReg {
        self.make(RegClass::Float, &[], |a, to, _| {
            a.vector(Vector::Xorps, 128, Operands::binary(to, to, Rm::Register(to)));
        })
    }

    /// A constant with these lanes, repeated, of `size` bytes each.
    pub(super) fn pooled(&mut self, size: u32, lanes: impl IntoIterator<Item = u64>) -> Source {
        let bytes =
            lanes.into_iter().flat_map(|lane| lane.to_le_bytes().into_iter().take(size as usize));
        Source::Pool(self.pool(&bytes.collect::<Vec<_>>()))
    }

    fn constant_source(&mut self, value: Value, part: usize) -> Option<Source> {
        let ty = self.type_of(value);
        let lanes = self.function.constant_lanes(value)?;
        let count =
            if self.function.as_constant(value).is_some() { 1 } else { self.part_lanes(ty) };
        let is_mask = ty.element == claret_spmd::ir::Element::Bool;
        let own = lanes[part * count..][..count]
            .iter()
            .map(|&it| if is_mask { it.wrapping_neg() } else { it });
        Some(self.pooled(ty.element.size(), own))
    }

    /// Constants are made again at each use, so that they take no register in between.
    fn constant(&mut self, value: Value, part: usize) -> VReg {
        let ty = self.type_of(value);
        let lanes = self.function.constant_lanes(value).expect("it is a constant");
        match self.class(ty) {
            RegClass::Int => self.immediate_register(lanes[0]),
            MASKS => {
                let bits = self.pooled(2, self.function.constant_bits(value));
                self.mask_step(Mask::Mov, None, bits, None)
            }
            _ if lanes.iter().all(|&lane| lane == 0) => self.zeros(),
            _ => {
                let source = self.constant_source(value, part).expect("it is a constant");
                self.step(Step::unary(Vector::Movups, self.bits(ty), source))
            }
        }
    }

    /// The address of `value`, if it is a load that its one user can do itself.
    pub(super) fn foldable_load(&self, value: Value) -> Option<Value> {
        let node = self.nearby(value)?;
        let is_plain =
            matches!(node.op, Op::Load(it) if it.stored == Stored::Whole && !it.is_volatile);
        let is_fresh = self.positions[value.index()].epoch == self.here.epoch;
        (is_plain && is_fresh && node.operands.len() == 1 && self.use_counts[value.index()] == 1)
            .then(|| node.operands[0])
    }

    /// A part of `value`, as the last operand of an instruction that reads exactly that.
    pub(super) fn source(&mut self, value: Value, part: usize) -> Source {
        if let Some(address) = self.foldable_load(value) {
            let bytes = self.bits(self.type_of(value)) as usize / 8;
            return self.address(address).plus(part * bytes);
        }
        self.constant_source(value, part).unwrap_or_else(|| Source::Any(self.part(value, part)))
    }

    /// The memory at the `I64` `value`, with the sums that make that up folded in.
    pub(super) fn address(&mut self, value: Value) -> Source {
        /// It leaves room for the offset of a part.
        const LARGEST_OFFSET: i32 = 1 << 30;
        let sum = self.function.as_binary(value, Binary::Add);
        let constant = sum.and_then(|(base, offset)| Some((base, self.immediate(offset)?)));
        let is_near =
            |&(_, offset): &(Value, i32)| (-LARGEST_OFFSET..LARGEST_OFFSET).contains(&offset);
        let (base, offset) = constant.filter(is_near).unwrap_or((value, 0));
        match self.nearby(base).filter(|it| it.op == Op::Binary(Binary::Add) && it.ty == Type::I64)
        {
            Some(sum) => {
                let index = Some(self.register(sum.operands[1]));
                Source::Memory { base: self.register(sum.operands[0]), index, offset }
            }
            None => Source::Memory { base: self.register(base), index: None, offset },
        }
    }
}
