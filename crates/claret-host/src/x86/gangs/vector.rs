//! Arithmetic in the vector registers: on floats, and on vectors of integers.

use claret_spmd::ir::Sign::{Signed, Unsigned};
use claret_spmd::ir::{Binary, Element, Node, Op, Sign, Type, Unary, Value};
use regalloc2::VReg;

use super::Selector;
use super::operands::{Source, Step};
use crate::x86::encode::Vector::{self, *};

/// The directions of rounding, as immediates name them.
pub(super) const TO_NEAREST: u8 = 0;
const DOWN: u8 = 1;
const UP: u8 = 2;
const TO_ZERO: u8 = 3;
/// Makes a rounding instruction raise no exception.
const QUIETLY: u8 = 8;

/// The one of an operation's packed single, packed double, scalar single and scalar double forms that
/// serves a `ty`.
pub(super) fn float_form(ty: Type, forms: [Vector; 4]) -> Vector {
    forms[2 * usize::from(!ty.is_vector()) + usize::from(ty.element == Element::F64)]
}

/// The one of an operation's forms for 32-bit and for 64-bit lanes that serves a `ty`.
pub(super) fn sized_form(ty: Type, forms: [Vector; 2]) -> Vector {
    forms[usize::from(ty.element.size() == 8)]
}

impl Selector<'_> {
    pub(super) fn arithmetic(&mut self, node: &Node, part: usize) -> VReg {
        let ty = node.ty;
        match (node.op, &node.operands[..]) {
            (Op::Unary(op), &[x]) => self.vector_unary(op, ty, x, part),
            (Op::Binary(op), &[a, b]) if ty.element.is_float() => {
                self.two_operands(float_binary(op, ty), op, [a, b], part)
            }
            (Op::Binary(op), &[a, b]) => self.integer_vectors(op, ty, [a, b], part),
            (Op::Fma, &[a, b, c]) => self.fused(ty, [a, b, c], part),
            _ => unreachable!("{:?} is not legal on {ty}", node.op),
        }
    }

    fn is_in_memory(&self, value: Value) -> bool {
        self.function.is_constant(value) || self.foldable_load(value).is_some()
    }

    fn two_operands(
        &mut self,
        instruction: Vector,
        op: Binary,
        [mut a, mut b]: [Value; 2],
        part: usize,
    ) -> VReg {
        let commutes =
            matches!(op, Binary::Add | Binary::Mul | Binary::And | Binary::Or | Binary::Xor);
        if commutes && self.is_in_memory(a) && !self.is_in_memory(b) {
            (a, b) = (b, a);
        }
        let left = self.part(a, part);
        let right = self.source(b, part);
        self.step(Step::binary(instruction, self.bits(self.type_of(a)), left, right))
    }

    fn vector_unary(&mut self, op: Unary, ty: Type, x: Value, part: usize) -> VReg {
        let bits = self.bits(ty);
        let x = self.part(x, part);
        // A scalar form takes its upper lanes from a middle operand.
        let unary = |op| Step {
            left: (!ty.is_vector()).then_some(x),
            ..Step::unary(op, bits, Source::Register(x))
        };
        let round = |mode: u8| {
            unary(float_form(ty, [Roundps, Roundpd, Roundss, Roundsd])).with(mode | QUIETLY)
        };
        let size = ty.element.size();
        let step = match op {
            Unary::Neg => Step::binary(Xorps, bits, x, self.pooled(size, [ty.element.sign_bit()])),
            Unary::Abs => Step::binary(Andps, bits, x, self.pooled(size, [!ty.element.sign_bit()])),
            Unary::Sqrt => unary(float_form(ty, [Sqrtps, Sqrtpd, Sqrtss, Sqrtsd])),
            Unary::Round => round(TO_NEAREST),
            Unary::Floor => round(DOWN),
            Unary::Ceil => round(UP),
            Unary::Trunc => round(TO_ZERO),
            Unary::LeadingZeros => unary(sized_form(ty, [Plzcntd, Plzcntq])),
            Unary::SpreadSign(kept) => {
                let raised = self.shifted(Pslld, bits, x, 32 - kept);
                return self.shifted(Psrad, bits, raised, 32 - kept);
            }
            Unary::TrailingZeros | Unary::Popcount => unreachable!("{op:?} is not legal on {ty}"),
        };
        self.step(step)
    }

    fn shifted(&mut self, op: Vector, bits: u32, x: VReg, count: u8) -> VReg {
        self.step(Step::unary(op, bits, Source::Register(x)).with(count))
    }

    fn integer_vectors(&mut self, op: Binary, ty: Type, [a, b]: [Value; 2], part: usize) -> VReg {
        let by_constant = match (op, self.function.as_constant(b)) {
            (Binary::Mul, Some(factor)) if factor.is_power_of_two() => {
                Some(([Pslld, Psllq], factor.ilog2().into()))
            }
            (Binary::Shr(Signed), Some(count)) => Some(([Psrad, Psraq], count)),
            (Binary::Shr(Unsigned), Some(count)) => Some(([Psrld, Psrlq], count)),
            _ => None,
        };
        if let Some((forms, count)) = by_constant {
            let x = self.part(a, part);
            return self.shifted(sized_form(ty, forms), self.bits(ty), x, count as u8);
        }
        let forms = match op {
            Binary::Add => [Paddd, Paddq],
            Binary::Sub => [Psubd, Psubq],
            Binary::Mul => [Pmulld, Pmullq],
            Binary::MulHalves => [Pmuludq; 2],
            Binary::Min(Signed) => [Pminsd, Pminsq],
            Binary::Min(Unsigned) => [Pminud, Pminuq],
            Binary::Max(Signed) => [Pmaxsd, Pmaxsq],
            Binary::Max(Unsigned) => [Pmaxud, Pmaxuq],
            Binary::And => [Andps; 2],
            Binary::Or => [Orps; 2],
            Binary::Xor => [Xorps; 2],
            Binary::Shl => [Psllvd, Psllvq],
            Binary::Shr(Signed) => [Psravd, Psravq],
            Binary::Shr(Unsigned) => [Psrlvd, Psrlvq],
            Binary::RotateLeft => [Prolvd, Prolvq],
            Binary::MulHigh(sign) => return self.high_products(sign, self.bits(ty), a, b),
            Binary::Div(_) | Binary::Rem(_) => unreachable!("{op:?} is not legal on {ty}"),
        };
        self.two_operands(sized_form(ty, forms), op, [a, b], part)
    }

    /// Multiplies the even lanes to 64 bits, and then the odd ones.
    fn high_products(&mut self, sign: Sign, bits: u32, a: Value, b: Value) -> VReg {
        let multiply = if sign == Signed { Pmuldq } else { Pmuludq };
        let [a, b] = [a, b].map(|it| self.register(it));
        let even = self.step(Step::binary(multiply, bits, a, Source::Register(b)));
        let [a, b] = [a, b].map(|it| self.shifted(Psrlq, bits, it, 32));
        let odd = self.step(Step::binary(multiply, bits, a, Source::Register(b)));
        let high_halves = self.pooled(8, [u64::MAX << 32]);
        let odd = self.step(Step::binary(Andps, bits, odd, high_halves));
        let even = self.shifted(Psrlq, bits, even, 32);
        self.step(Step::binary(Orps, bits, even, Source::Register(odd)))
    }

    /// `a * b + c` overwrites the addend, or else a factor if the addend is in memory.
    fn fused(&mut self, ty: Type, [mut a, mut b, c]: [Value; 3], part: usize) -> VReg {
        if self.is_in_memory(a) {
            (a, b) = (b, a);
        }
        let is_needed_later =
            |it: Value| self.use_counts[it.index()] > 1 || self.nearby(it).is_none();
        let keeps_addend =
            self.is_in_memory(c) || self.use_counts[c.index()] > 1 && !is_needed_later(b);
        let (forms, old, last) = if keeps_addend && !self.is_in_memory(b) {
            let (old, other) = if is_needed_later(b) { (a, b) } else { (b, a) };
            a = other;
            ([Fmadd213ps, Fmadd213pd, Fmadd213ss, Fmadd213sd], old, c)
        } else {
            ([Fmadd231ps, Fmadd231pd, Fmadd231ss, Fmadd231sd], c, b)
        };
        let old = Some(self.part(old, part));
        let left = self.part(a, part);
        let right = self.source(last, part);
        self.step(Step { old, ..Step::binary(float_form(ty, forms), self.bits(ty), left, right) })
    }
}

fn float_binary(op: Binary, ty: Type) -> Vector {
    let forms = match op {
        Binary::Add => [Addps, Addpd, Addss, Addsd],
        Binary::Sub => [Subps, Subpd, Subss, Subsd],
        Binary::Mul => [Mulps, Mulpd, Mulss, Mulsd],
        Binary::Div(_) => [Divps, Divpd, Divss, Divsd],
        Binary::Min(_) => [Minps, Minpd, Minss, Minsd],
        Binary::Max(_) => [Maxps, Maxpd, Maxss, Maxsd],
        _ => unreachable!("{op:?} is not defined on {ty}"),
    };
    float_form(ty, forms)
}
