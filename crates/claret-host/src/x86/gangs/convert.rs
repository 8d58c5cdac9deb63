//! Conversions, which may change how many parts a vector has.

use claret_spmd::ir::Element::{F32, F64, I32, I64};
use claret_spmd::ir::Sign::{Signed, Unsigned};
use claret_spmd::ir::{Conversion, Type, Value};
use regalloc2::{RegClass, VReg};
use smallvec::smallvec;

use super::operands::{Source, Step};
use super::vector::{TO_NEAREST, sized_form};
use super::{Parts, Selector};
use crate::x86::encode::Vector::{self, *};
use crate::x86::encode::{Extension, Isa, Size};

impl Selector<'_> {
    pub(super) fn convert(&mut self, op: Conversion, ty: Type, x: Value) -> Parts {
        let from = self.type_of(x);
        let parts = self.parts(x);
        if !ty.is_vector() {
            return smallvec![self.convert_scalar(op, from, ty, parts[0])];
        }
        let bits = self.bits(from);
        let instruction = match (op, from.element, ty.element) {
            (Conversion::Bits, ..) => return parts,
            (Conversion::Truncate, ..) => return smallvec![self.truncated(from, &parts)],
            (Conversion::FromHalf, ..) => {
                let halves = Source::Register(self.narrowed(from, parts[0], 2));
                return smallvec![self.step(Step::unary(Cvtph2ps, bits, halves))];
            }
            (Conversion::ToHalf, ..) => {
                let halves =
                    self.reversed(Cvtps2phStore, bits, RegClass::Float, parts[0], Some(TO_NEAREST));
                return smallvec![self.step(Step::unary(Pmovzxwd, bits, Source::Register(halves)))];
            }
            (Conversion::Extend(Signed), ..) => Pmovsxdq,
            (Conversion::Extend(Unsigned), ..) => Pmovzxdq,
            (Conversion::Resize, ..) => sized_form(ty, [Cvtpd2ps, Cvtps2pd]),
            (Conversion::ToFloat(Signed), I32, _) => sized_form(ty, [Cvtdq2ps, Cvtdq2pd]),
            (Conversion::ToFloat(Signed), ..) => sized_form(ty, [Cvtqq2ps, Cvtqq2pd]),
            (Conversion::ToFloat(Unsigned), I32, _) => sized_form(ty, [Cvtudq2ps, Cvtudq2pd]),
            (Conversion::ToFloat(Unsigned), ..) => sized_form(ty, [Cvtuqq2ps, Cvtuqq2pd]),
            (Conversion::ToInt(Signed), F32, _) => sized_form(ty, [Cvttps2dq, Cvttps2qq]),
            (Conversion::ToInt(Signed), ..) => sized_form(ty, [Cvttpd2dq, Cvttpd2qq]),
            (Conversion::ToInt(Unsigned), F32, _) => sized_form(ty, [Cvttps2udq, Cvttps2uqq]),
            (Conversion::ToInt(Unsigned), ..) => sized_form(ty, [Cvttpd2udq, Cvttpd2uqq]),
            (Conversion::ToAddress | Conversion::FromAddress, ..) => {
                unreachable!("pointers are split")
            }
        };
        if ty.element.size() > from.element.size() {
            return self.widened(instruction, ty, parts[0]);
        }
        let converted: Parts = parts
            .iter()
            .map(|&it| self.step(Step::unary(instruction, bits, Source::Any(it))))
            .collect();
        if ty.element.size() < from.element.size() {
            smallvec![self.joined(bits / 2, &converted)]
        } else {
            converted
        }
    }

    /// The parts of a `ty`, by `op` of the halves of a vector with 32-bit lanes.
    pub(super) fn widened(&mut self, op: Vector, ty: Type, narrow: VReg) -> Parts {
        let bits = self.bits(ty);
        let parts = 0..self.part_count(ty);
        let part = |part| {
            let half = self.slice(narrow, bits, bits / 2, part);
            self.step(Step::unary(op, bits, Source::Register(half)))
        };
        parts.map(part).collect()
    }

    /// The low halves of the lanes of a `ty`.
    pub(super) fn truncated(&mut self, ty: Type, parts: &[VReg]) -> VReg {
        let bits = self.bits(ty);
        let low_halves = |&part: &VReg| match self.isa {
            Isa::Avx512 => self.reversed(PmovqdStore, bits, RegClass::Float, part, None),
            Isa::Avx2 => self.permuted(bits, part, &[0, 2, 4, 6]),
        };
        let halves: Parts = parts.iter().map(low_halves).collect();
        self.joined(bits / 2, &halves)
    }

    /// The low `size` bytes of each lane of a vector of `I32`s, side by side.
    pub(super) fn narrowed(&mut self, ty: Type, vector: VReg, size: u64) -> VReg {
        let bits = self.bits(ty);
        if self.isa == Isa::Avx512 {
            let op = if size == 1 { PmovdbStore } else { PmovdwStore };
            return self.reversed(op, bits, RegClass::Float, vector, None);
        }
        // Bytes move only within each half of the register.
        let picks = self.pooled(1, (0..16).map(|byte| byte / size % 4 * 4 + byte % size));
        let in_halves = self.step(Step::binary(Pshufb, bits, vector, picks));
        match (bits, size) {
            (128, _) => in_halves,
            (_, 1) => self.permuted(bits, in_halves, &[0, 4]),
            _ => self.permuted(bits, in_halves, &[0, 1, 4, 5]),
        }
    }

    /// The bits of a general register in a vector register.
    pub(super) fn move_to_vector(&mut self, ty: Type, general: Source) -> VReg {
        self.step(Step::unary(sized_form(ty, [Movd, Movq]), 128, general))
    }

    pub(super) fn move_to_general(&mut self, ty: Type, vector: VReg) -> VReg {
        self.reversed(sized_form(ty, [MovdStore, MovqStore]), 128, RegClass::Int, vector, None)
    }

    fn convert_scalar(&mut self, op: Conversion, from: Type, ty: Type, x: VReg) -> VReg {
        let source = Source::Any(x);
        match (op, from.element) {
            (Conversion::Truncate, _) => x,
            (Conversion::Extend(Signed), _) => self.extended(Extension::SignedDword, source),
            (Conversion::Extend(Unsigned), _) => self.moved(Size::Dword, source),
            (Conversion::Bits, F32 | F64) => self.move_to_general(ty, x),
            (Conversion::Bits, _) => self.move_to_vector(ty, source),
            (Conversion::Resize, _) => self.step(Step::binary(
                sized_form(ty, [Cvtsd2ss, Cvtss2sd]),
                128,
                x,
                Source::Register(x),
            )),
            (Conversion::ToFloat(sign), I32) => {
                let long = self.convert_scalar(Conversion::Extend(sign), from, Type::I64, x);
                self.convert_scalar(op, Type::I64, ty, long)
            }
            (Conversion::ToFloat(_), I64) => {
                let upper_lanes = self.zeros();
                self.step(Step::binary(
                    sized_form(ty, [Cvtsi2ss, Cvtsi2sd]),
                    128,
                    upper_lanes,
                    source,
                ))
            }
            (Conversion::ToInt(_), _) => self.step(Step {
                class: RegClass::Int,
                ..Step::unary(sized_form(from, [Cvttss2si, Cvttsd2si]), 128, source)
            }),
            (Conversion::FromHalf, _) => {
                let half = Source::Register(self.move_to_vector(from, source));
                self.step(Step::unary(Cvtph2ps, 128, half))
            }
            (Conversion::ToHalf, _) => {
                let halves =
                    self.reversed(Cvtps2phStore, 128, RegClass::Float, x, Some(TO_NEAREST));
                let halves = Source::Any(self.move_to_general(ty, halves));
                self.extended(Extension::UnsignedWord, halves)
            }
            _ => unreachable!("{op:?} is not legal from {from}"),
        }
    }
}
