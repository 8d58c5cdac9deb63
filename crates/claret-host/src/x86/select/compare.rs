//! Comparisons of vectors, and selections by them.
//!
//! A comparison gives a vector of masks, as in Cranelift's IR.

use cranelift_codegen::ir::condcodes::{CondCode, FloatCC, IntCC};
use cranelift_codegen::ir::{InstructionData, Opcode, Type, Value};
use regalloc2::RegClass::Float;
use regalloc2::{Operand, VReg};

use super::vector::for_type;
use super::{Selector, register_bits};
use crate::x86::encode::Vector::{self, *};
use crate::x86::encode::{Isa, Operands, Register, Rm};
use crate::x86::writer::Select;

/// The one mask register of AVX-512 that is used. It holds nothing between instructions of the IR.
pub(super) const MASK: Register = 1;

/// The immediate of `cmpps`.
pub(super) fn predicate(condition: FloatCC) -> Option<u8> {
    Some(match condition {
        FloatCC::Equal => 0,
        FloatCC::LessThan => 1,
        FloatCC::LessThanOrEqual => 2,
        FloatCC::Unordered => 3,
        FloatCC::NotEqual => 4,
        FloatCC::UnorderedOrGreaterThanOrEqual => 5,
        FloatCC::UnorderedOrGreaterThan => 6,
        FloatCC::Ordered => 7,
        FloatCC::UnorderedOrLessThan => 9,
        FloatCC::UnorderedOrLessThanOrEqual => 10,
        FloatCC::GreaterThanOrEqual => 13,
        FloatCC::GreaterThan => 14,
        _ => return None,
    })
}

/// A comparison of floats that a selection can take in.
#[derive(Clone, Copy)]
struct Comparison {
    condition: FloatCC,
    left: Value,
    right: Value,
}

impl Comparison {
    /// Whether it asks if `low` is less than `high`.
    fn orders(self, low: Value, high: Value) -> bool {
        match self.condition {
            FloatCC::LessThan => [self.left, self.right] == [low, high],
            FloatCC::GreaterThan => [self.right, self.left] == [low, high],
            _ => false,
        }
    }
}

impl Selector<'_> {
    /// A comparison, which AVX-512 makes in a mask register.
    pub(super) fn masks(
        &mut self,
        op: Vector,
        ty: Type,
        x: VReg,
        y: VReg,
        predicate: Option<u8>,
    ) -> VReg {
        if self.writer.code.isa == Isa::Avx2 {
            return self.binary_with(op, ty, x, y, predicate);
        }
        let bits = register_bits(ty);
        self.make(Float, &[Operand::reg_use(x), Operand::any_use(y)], move |a, to, places| {
            let compared = Operands::binary(MASK, places[0].register(), places[1]);
            a.vector(op, bits, compared.immediate(predicate));
            a.vector(Pmovm2d, bits, Operands::unary(to, Rm::Register(MASK)));
        })
    }

    pub(super) fn compare_floats(
        &mut self,
        condition: FloatCC,
        x: Value,
        y: Value,
    ) -> Option<VReg> {
        let ty = self.type_of(x);
        let x = self.get(x)?;
        let y = self.get(y)?;
        Some(self.masks(for_type(ty, Cmpps, Cmpss), ty, x, y, Some(predicate(condition)?)))
    }

    /// AVX2 has few comparisons, but `x <= y` is `x == min(x, y)`.
    pub(super) fn compare_integers(
        &mut self,
        condition: IntCC,
        x: Value,
        y: Value,
    ) -> Option<VReg> {
        let ty = self.type_of(x);
        let left = self.get(x)?;
        let right = match condition {
            IntCC::Equal => self.get(y)?,
            IntCC::SignedLessThanOrEqual => self.vector_binary(Opcode::Smin, ty, x, y)?,
            IntCC::SignedGreaterThanOrEqual => self.vector_binary(Opcode::Smax, ty, x, y)?,
            IntCC::UnsignedLessThanOrEqual => self.vector_binary(Opcode::Umin, ty, x, y)?,
            IntCC::UnsignedGreaterThanOrEqual => self.vector_binary(Opcode::Umax, ty, x, y)?,
            _ => {
                let opposite = self.compare_integers(condition.complement(), x, y)?;
                return Some(self.with_bits(Xorps, ty, opposite, !0));
            }
        };
        Some(self.masks(Pcmpeqd, ty, left, right, None))
    }

    /// The comparison in this block that gives `condition`, if it has a lane for each of `ty`.
    fn comparison_behind(&self, condition: Value, ty: Type) -> Option<Comparison> {
        let source = match self.definition(condition) {
            Some(InstructionData::LoadNoOffset { opcode: Opcode::Bitcast, arg, .. }) => arg,
            _ => condition,
        };
        match self.nearby(source)? {
            InstructionData::FloatCompare { cond, args: [left, right], .. }
                if self.type_of(left).lane_count() == ty.lane_count() =>
            {
                Some(Comparison { condition: cond, left, right })
            }
            _ => None,
        }
    }

    /// `then` where `condition`, a scalar or a vector of masks, holds.
    pub(super) fn blend(
        &mut self,
        ty: Type,
        condition: Value,
        then: Value,
        otherwise: Value,
    ) -> Option<VReg> {
        let yes = self.get(then)?;
        let no = self.get(otherwise)?;
        match self.comparison_behind(condition, ty) {
            // The minimum and maximum instructions are these very selections.
            Some(comparison) if comparison.orders(then, otherwise) => {
                Some(self.binary(for_type(ty, Minps, Minss), ty, yes, no))
            }
            Some(comparison) if comparison.orders(otherwise, then) => {
                Some(self.binary(for_type(ty, Maxps, Maxss), ty, yes, no))
            }
            Some(comparison) => self.blend_by_comparison(ty, comparison, yes, no),
            None if self.is_zero(otherwise) => {
                let masks = self.lane_masks(ty, condition)?;
                Some(self.binary(Andps, ty, yes, masks))
            }
            None => self.blend_by_bits(ty, condition, yes, no),
        }
    }

    /// Whether `vector` is a constant with no bit set.
    fn is_zero(&self, vector: Value) -> bool {
        match self.definition(vector) {
            Some(InstructionData::UnaryConst { constant_handle, .. }) => {
                self.function.dfg.constants.get(constant_handle).iter().all(|&byte| byte == 0)
            }
            Some(InstructionData::Unary { opcode: Opcode::Splat, arg }) => self.is_zero(arg),
            Some(InstructionData::UnaryIeee32 { imm, .. }) => imm.bits() == 0,
            _ => false,
        }
    }

    /// `condition`, a scalar or a vector of masks, as a mask in each lane.
    fn lane_masks(&mut self, ty: Type, condition: Value) -> Option<VReg> {
        if !self.type_of(condition).is_int() {
            return self.get(condition);
        }
        let mask = self.mask(condition)?;
        Some(self.broadcast(ty, mask))
    }

    fn blend_by_bits(&mut self, ty: Type, condition: Value, yes: VReg, no: VReg) -> Option<VReg> {
        let masks = self.lane_masks(ty, condition)?;
        let difference = self.binary(Xorps, ty, yes, no);
        let change = self.binary(Andps, ty, difference, masks);
        Some(self.binary(Xorps, ty, change, no))
    }

    fn blend_by_comparison(
        &mut self,
        ty: Type,
        comparison: Comparison,
        yes: VReg,
        no: VReg,
    ) -> Option<VReg> {
        let Comparison { condition, left, right } = comparison;
        let bits = register_bits(ty);
        let mut uses = vec![Operand::reg_use(no), Operand::any_use(yes)];
        if self.writer.code.isa == Isa::Avx2 {
            uses.push(Operand::reg_use(self.compare_floats(condition, left, right)?));
            return Some(self.make(Float, &uses, move |a, to, places| {
                let choices = Operands::binary(to, places[0].register(), places[1]);
                a.vector(Blendvps, bits, choices.immediate(places[2].register() << 4));
            }));
        }
        let compare = for_type(self.type_of(left), Cmpps, Cmpss);
        let predicate = predicate(condition)?;
        uses.extend([Operand::reg_use(self.get(left)?), Operand::any_use(self.get(right)?)]);
        Some(self.make(Float, &uses, move |a, to, places| {
            let compared = Operands::binary(MASK, places[2].register(), places[3]);
            a.vector(compare, bits, compared.immediate(predicate));
            let choices = Operands::binary(to, places[0].register(), places[1]);
            a.vector(Blendmps, bits, choices.masked(MASK));
        }))
    }
}
