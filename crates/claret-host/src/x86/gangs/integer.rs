//! Scalar integers and conditions, in the general registers.

use claret_spmd::ir::{Binary, Node, Op, Sign, Unary, Value};
use regalloc2::{Operand, OperandConstraint, OperandKind, OperandPos, RegClass, VReg};

use super::operands::Source;
use super::{Selector, size_of_scalar};
use crate::x86::code::general_register;
use crate::x86::encode::{self, Alu, Condition, Count, Extension, RAX, RDX, Rm, Shift, Size};
use crate::x86::writer::Select;

/// A use of a register that the instruction's results must not take.
pub(super) fn late_use(register: VReg) -> Operand {
    Operand::new(register, OperandConstraint::Reg, OperandKind::Use, OperandPos::Late)
}

impl Selector<'_> {
    pub(super) fn integer(&mut self, node: &Node) -> VReg {
        let size = size_of_scalar(node.ty);
        match (node.op, &node.operands[..]) {
            (Op::Binary(op), &[a, b]) => self.integer_binary(op, size, a, b),
            (Op::Unary(Unary::SpreadSign(bits)), &[x]) => {
                let x = self.register(x);
                self.extended(
                    if bits == 8 { Extension::SignedByte } else { Extension::SignedWord },
                    Source::Any(x),
                )
            }
            (Op::Unary(op), &[x]) => {
                let op = match op {
                    Unary::LeadingZeros => Count::Lzcnt,
                    Unary::TrailingZeros => Count::Tzcnt,
                    _ => Count::Popcnt,
                };
                let uses = [Operand::any_use(self.register(x))];
                self.make(RegClass::Int, &uses, move |a, to, places| {
                    a.count(op, size, to, places[0])
                })
            }
            _ => unreachable!("{:?} is not legal on {}", node.op, node.ty),
        }
    }

    pub(super) fn extended(&mut self, extension: Extension, from: Source) -> VReg {
        let size =
            if matches!(extension, Extension::SignedDword) { Size::Qword } else { Size::Dword };
        self.make(RegClass::Int, &from.uses(), move |a, to, places| {
            a.extend(extension, size, to, from.place(places))
        })
    }

    /// A move of 32 bits clears the rest.
    pub(super) fn moved(&mut self, size: Size, from: Source) -> VReg {
        self.make(RegClass::Int, &from.uses(), move |a, to, places| {
            a.load(size, to, from.place(places))
        })
    }

    fn integer_binary(&mut self, op: Binary, size: Size, a: Value, b: Value) -> VReg {
        let immediate = self.immediate(b);
        let left = self.register(a);
        let power = self.function.as_constant(b).filter(|it| it.is_power_of_two()).map(u64::ilog2);
        match (op, immediate) {
            (Binary::Add, Some(offset)) => {
                self.sum(size, Source::Memory { base: left, index: None, offset })
            }
            (Binary::Add, None) if self.foldable_load(b).is_none() => {
                let index = Some(self.register(b));
                self.sum(size, Source::Memory { base: left, index, offset: 0 })
            }
            (Binary::Add, _) => self.alu(Alu::Add, size, left, b),
            (Binary::Sub, _) => self.alu(Alu::Sub, size, left, b),
            (Binary::And, _) => self.alu(Alu::And, size, left, b),
            (Binary::Or, _) => self.alu(Alu::Or, size, left, b),
            (Binary::Xor, _) => self.alu(Alu::Xor, size, left, b),
            (Binary::Mul, _) if let Some(count) = power => {
                self.modify(left, &[], move |a, to, _| {
                    a.shift_immediate(Shift::Shl, size, to, count as u8)
                })
            }
            (Binary::Mul, Some(factor)) => {
                self.make(RegClass::Int, &[Operand::any_use(left)], move |a, to, places| {
                    a.multiply_immediate(size, to, places[0], factor);
                })
            }
            (Binary::Mul, None) => {
                let right = self.source(b, 0);
                self.modify(left, &right.uses(), move |a, to, places| {
                    a.multiply(size, to, right.place(places))
                })
            }
            (Binary::Shl, _) => self.shift(Shift::Shl, size, left, b),
            (Binary::Shr(Sign::Signed), _) => self.shift(Shift::Sar, size, left, b),
            (Binary::Shr(Sign::Unsigned), _) => self.shift(Shift::Shr, size, left, b),
            (Binary::MulHigh(sign), _) => {
                let op =
                    if sign == Sign::Signed { encode::Unary::Imul } else { encode::Unary::Mul };
                self.on_pair(left, b, move |a, right| a.unary(op, size, right))[1]
            }
            (Binary::Div(sign), _) => self.divide(sign, size, left, b)[0],
            (Binary::Rem(sign), _) => self.divide(sign, size, left, b)[1],
            _ => unreachable!("{op:?} is not legal on scalars"),
        }
    }

    fn sum(&mut self, size: Size, terms: Source) -> VReg {
        self.make(RegClass::Int, &terms.uses(), move |a, to, places| {
            a.load_address(size, to, terms.place(places))
        })
    }

    fn alu(&mut self, op: Alu, size: Size, left: VReg, right: Value) -> VReg {
        if let Some(immediate) = self.immediate(right) {
            return self.modify(left, &[], move |a, to, _| {
                a.alu_immediate(op, size, Rm::Register(to), immediate)
            });
        }
        let right = self.source(right, 0);
        self.modify(left, &right.uses(), move |a, to, places| {
            a.alu(op, size, to, right.place(places))
        })
    }

    fn shift(&mut self, op: Shift, size: Size, left: VReg, count: Value) -> VReg {
        if let Some(count) = self.immediate(count) {
            return self
                .modify(left, &[], move |a, to, _| a.shift_immediate(op, size, to, count as u8));
        }
        let uses = [Operand::any_use(left), Operand::reg_use(self.register(count))];
        self.make(RegClass::Int, &uses, move |a, to, places| {
            a.shift(op, size, to, places[0], places[1].register())
        })
    }

    /// What `encode` leaves in RAX and in RDX, if it starts with `left` in RAX.
    fn on_pair(
        &mut self,
        left: VReg,
        right: Value,
        encode: impl Fn(&mut encode::Assembler, Rm) + 'static,
    ) -> [VReg; 2] {
        // A copy, as the two may be one value.
        let right = Source::Any(self.register(right));
        let right = self.moved(Size::Qword, right);
        let results = [(); 2].map(|()| self.fresh(RegClass::Int));
        let operands = vec![
            late_use(right),
            Operand::reg_fixed_use(left, general_register(RAX)),
            Operand::reg_fixed_def(results[0], general_register(RAX)),
            Operand::reg_fixed_def(results[1], general_register(RDX)),
        ];
        self.emit(operands, move |a, places| encode(a, places[0]));
        results
    }

    /// The quotient and the remainder. The divisors that can trap, 0 and a signed -1, negate instead.
    fn divide(&mut self, sign: Sign, size: Size, left: VReg, right: Value) -> [VReg; 2] {
        let is_signed = sign == Sign::Signed;
        let clear_remainder =
            |a: &mut encode::Assembler| a.alu(Alu::Xor, Size::Dword, RDX, Rm::Register(RDX));
        self.on_pair(left, right, move |a, divisor| {
            a.load_address(size, RDX, Rm::sum(&[divisor], is_signed.into()));
            a.alu_immediate(Alu::Cmp, size, Rm::Register(RDX), is_signed.into());
            let special = a.jump(Some(Condition::Be));
            if is_signed {
                a.extend_dividend(size);
                a.unary(encode::Unary::Idiv, size, divisor);
            } else {
                clear_remainder(a);
                a.unary(encode::Unary::Div, size, divisor);
            }
            let done = a.jump(None);
            a.aim(special, a.position());
            a.unary(encode::Unary::Neg, size, Rm::Register(RAX));
            clear_remainder(a);
            a.aim(done, a.position());
        })
    }
}
