//! Arithmetic that gives a vector of 32-bit lanes, or an `f32`, which is a vector's first lane.

use cranelift_codegen::ir::condcodes::FloatCC;
use cranelift_codegen::ir::types::{F32, I64};
use cranelift_codegen::ir::{InstructionData, Opcode, Type, Value};
use regalloc2::RegClass::Float;
use regalloc2::{Operand, VReg};

use super::compare::predicate;
use super::{Selector, register_bits};
use crate::x86::encode::Operands;
use crate::x86::encode::Vector::{self, *};
use crate::x86::writer::Select;
use crate::x86::{ROUND_TO_HALVES, WIDEN_HALVES};

const SIGN_BIT: u32 = 1 << 31;

/// The immediate of `roundps` and `cvtps2ph`.
#[derive(Clone, Copy)]
pub(super) enum Rounding {
    Nearest,
    Down,
    Up,
    TowardsZero,
}

/// The form of a float instruction that suits `ty`.
pub(super) fn for_type(ty: Type, packed: Vector, scalar: Vector) -> Vector {
    if ty == F32 { scalar } else { packed }
}

fn binary_op(opcode: Opcode, ty: Type) -> Option<Vector> {
    Some(match opcode {
        Opcode::Fadd => for_type(ty, Addps, Addss),
        Opcode::Fmul => for_type(ty, Mulps, Mulss),
        Opcode::Fsub => for_type(ty, Subps, Subss),
        Opcode::Fdiv => for_type(ty, Divps, Divss),
        Opcode::Band => Andps,
        Opcode::Bor => Orps,
        Opcode::Bxor => Xorps,
        Opcode::Iadd => Paddd,
        Opcode::Isub => Psubd,
        Opcode::Imul => Pmulld,
        Opcode::Smin => Pminsd,
        Opcode::Umin => Pminud,
        Opcode::Smax => Pmaxsd,
        Opcode::Umax => Pmaxud,
        _ => return None,
    })
}

impl Selector<'_> {
    pub(super) fn vector(
        &mut self,
        result: Value,
        data: InstructionData,
        args: &[Value],
    ) -> Option<VReg> {
        use InstructionData::*;
        let ty = self.type_of(result);
        let opcode = data.opcode();
        Some(match (data, args) {
            (UnaryIeee32 { imm, .. }, _) => self.literal(ty, &imm.bits().to_le_bytes()),
            (UnaryConst { constant_handle, .. }, _) => {
                self.literal(ty, self.function.dfg.constants.get(constant_handle).as_slice())
            }
            (FloatCompare { cond, .. }, &[x, y]) => self.compare_floats(cond, x, y)?,
            (IntCompare { cond, .. }, &[x, y]) => self.compare_integers(cond, x, y)?,
            (BinaryImm8 { opcode: Opcode::Extractlane, imm, .. }, &[x]) => {
                self.permute(x, &[imm])?
            }
            (TernaryImm8 { opcode: Opcode::Insertlane, imm, .. }, &[x, scalar]) => {
                match self.as_permutation(result) {
                    Some((source, lanes)) => self.permute(source, &lanes)?,
                    None => self.insert(ty, x, scalar, imm)?,
                }
            }
            (Unary { .. } | LoadNoOffset { opcode: Opcode::Bitcast, .. }, &[x]) => {
                self.vector_unary(opcode, ty, x)?
            }
            (_, &[x, _]) if opcode == WIDEN_HALVES => self.widen_halves(ty, x)?,
            (_, &[x, _]) if opcode == ROUND_TO_HALVES => {
                let halves = self.round_to_packed_halves(ty, x)?;
                self.unary(Pmovzxwd, ty, halves, None)
            }
            (Binary { .. }, &[x, y]) => self.vector_binary(opcode, ty, x, y)?,
            (_, &[x, y, z]) if opcode == Opcode::Fma => self.fma(ty, x, y, z)?,
            (_, &[x, y, z]) if matches!(opcode, Opcode::Select | Opcode::Bitselect) => {
                self.blend(ty, x, y, z)?
            }
            _ => return None,
        })
    }

    /// A constant that repeats `bytes`.
    pub(super) fn literal(&mut self, ty: Type, bytes: &[u8]) -> VReg {
        let constant = self.pool(bytes);
        self.make(Float, &[], move |a, to, _| {
            a.vector(Movups, register_bits(ty), Operands::unary(to, constant));
        })
    }

    pub(super) fn unary(&mut self, op: Vector, ty: Type, x: VReg, immediate: Option<u8>) -> VReg {
        self.make(Float, &[Operand::any_use(x)], move |a, to, places| {
            a.vector(op, register_bits(ty), Operands::unary(to, places[0]).immediate(immediate));
        })
    }

    pub(super) fn binary(&mut self, op: Vector, ty: Type, x: VReg, y: VReg) -> VReg {
        self.binary_with(op, ty, x, y, None)
    }

    pub(super) fn binary_with(
        &mut self,
        op: Vector,
        ty: Type,
        x: VReg,
        y: VReg,
        immediate: Option<u8>,
    ) -> VReg {
        self.make(Float, &[Operand::reg_use(x), Operand::any_use(y)], move |a, to, places| {
            let operands = Operands::binary(to, places[0].register(), places[1]);
            a.vector(op, register_bits(ty), operands.immediate(immediate));
        })
    }

    /// `op` of `x` and a constant with these `bits` in each lane.
    pub(super) fn with_bits(&mut self, op: Vector, ty: Type, x: VReg, bits: u32) -> VReg {
        let constant = self.pool(&bits.to_le_bytes());
        self.make(Float, &[Operand::reg_use(x)], move |a, to, places| {
            a.vector(op, register_bits(ty), Operands::binary(to, places[0].register(), constant));
        })
    }

    fn vector_unary(&mut self, opcode: Opcode, ty: Type, value: Value) -> Option<VReg> {
        let x = self.get(value)?;
        let from = self.type_of(value);
        // The scalar forms take the rest of the result from one more operand.
        let mut function = |packed, scalar, immediate| match ty {
            F32 => self.binary_with(scalar, ty, x, x, immediate),
            _ => self.unary(packed, ty, x, immediate),
        };
        let mut round = |mode: Rounding| function(Roundps, Roundss, Some(mode as u8));
        Some(match opcode {
            Opcode::Nearest => round(Rounding::Nearest),
            Opcode::Floor => round(Rounding::Down),
            Opcode::Ceil => round(Rounding::Up),
            Opcode::Trunc => round(Rounding::TowardsZero),
            Opcode::Sqrt => function(Sqrtps, Sqrtss, None),
            Opcode::Bitcast => self.in_first_lane(x),
            Opcode::Splat => self.broadcast(ty, x),
            Opcode::Fneg => self.with_bits(Xorps, ty, x, SIGN_BIT),
            Opcode::Fabs => self.with_bits(Andps, ty, x, !SIGN_BIT),
            Opcode::Bnot => self.with_bits(Xorps, ty, x, !0),
            Opcode::Iabs => self.unary(Pabsd, ty, x, None),
            Opcode::Ineg => {
                let zero = self.literal(ty, &[0]);
                self.binary(Psubd, ty, zero, x)
            }
            Opcode::FcvtFromSint if from.lane_bits() == 32 => {
                let x = self.in_first_lane(x);
                self.unary(Cvtdq2ps, ty, x, None)
            }
            Opcode::FcvtFromSint if from == I64 => {
                let other_lanes = self.literal(ty, &[0]);
                self.binary(Cvtsi2ss, ty, other_lanes, x)
            }
            Opcode::FcvtToSintSat => self.saturate_to_integers(from, x),
            _ => return None,
        })
    }

    /// Floats as `i32`, saturated, and with NaN as 0.
    pub(super) fn saturate_to_integers(&mut self, ty: Type, x: VReg) -> VReg {
        // The instruction gives `i32::MIN` for all that does not fit, which is right only below it.
        let limit = self.literal(ty, &2f32.powi(31).to_le_bytes());
        let too_large = self.masks(Cmpps, ty, x, limit, predicate(FloatCC::GreaterThanOrEqual));
        let is_number = self.masks(Cmpps, ty, x, x, predicate(FloatCC::Ordered));
        let whole = self.unary(Cvttps2dq, ty, x, None);
        let saturated = self.binary(Xorps, ty, whole, too_large);
        self.binary(Andps, ty, saturated, is_number)
    }

    pub(super) fn vector_binary(
        &mut self,
        opcode: Opcode,
        ty: Type,
        x: Value,
        y: Value,
    ) -> Option<VReg> {
        let x = self.get(x)?;
        let shift = match opcode {
            Opcode::Ushr => Psrld,
            Opcode::Sshr => Psrad,
            Opcode::Ishl => Pslld,
            _ => {
                let y = self.get(y)?;
                return Some(self.binary(binary_op(opcode, ty)?, ty, x, y));
            }
        };
        let count = self.immediate(y)? as u8 % 32;
        Some(self.make(Float, &[Operand::reg_use(x)], move |a, to, places| {
            a.vector(shift, register_bits(ty), Operands::unary(to, places[0]).immediate(count));
        }))
    }

    /// The result replaces an operand: the addend, unless that is a constant or the like, which
    /// would have to be copied first.
    fn fma(&mut self, ty: Type, x: Value, y: Value, addend: Value) -> Option<VReg> {
        let is_hoisted = |value| self.definition(value).is_some() && self.nearby(value).is_none();
        let replaces_factor = for_type(ty, Fmadd213ps, Fmadd213ss);
        let (op, [replaced, second, third]) = match (is_hoisted(addend), is_hoisted(x)) {
            (true, false) => (replaces_factor, [x, y, addend]),
            (true, true) => (replaces_factor, [y, x, addend]),
            (false, _) => (for_type(ty, Fmadd231ps, Fmadd231ss), [addend, x, y]),
        };
        let replaced = self.get(replaced)?;
        let uses = [Operand::reg_use(self.get(second)?), Operand::any_use(self.get(third)?)];
        Some(self.modify(replaced, &uses, move |a, to, places| {
            a.vector(op, register_bits(ty), Operands::binary(to, places[0].register(), places[1]));
        }))
    }
}
