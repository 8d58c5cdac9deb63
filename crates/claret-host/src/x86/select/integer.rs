//! Instructions that give a scalar integer. The bits of a register above its type hold anything.

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::{F32, I8, I32, I64};
use cranelift_codegen::ir::{InstructionData, Opcode, Type, Value};
use regalloc2::RegClass::Int;
use regalloc2::{Operand, VReg};

use super::{Selector, computed_size, exact_size};
use crate::x86::code::general_register;
use crate::x86::encode::{
    Alu, Assembler, Condition, Extension, RAX, RDX, Register, Rm, Shift, Size, Unary,
};
use crate::x86::writer::Select;

/// A comparison that sets the flags, of a register with a second operand or else an immediate.
pub(super) struct Test {
    pub operands: Vec<Operand>,
    pub condition: Condition,
    size: Size,
    immediate: Option<i32>,
}

impl Test {
    /// `places` starts with those of its operands.
    pub fn encode(&self, a: &mut Assembler, places: &[Rm]) {
        match self.immediate {
            Some(immediate) => a.alu_immediate(Alu::Cmp, self.size, places[0], immediate),
            None => a.alu(Alu::Cmp, self.size, places[0].register(), places[1]),
        }
    }
}

fn condition_code(condition: IntCC) -> Condition {
    match condition {
        IntCC::UnsignedLessThan => Condition::B,
        IntCC::UnsignedGreaterThanOrEqual => Condition::Ae,
        IntCC::Equal => Condition::E,
        IntCC::NotEqual => Condition::Ne,
        IntCC::UnsignedLessThanOrEqual => Condition::Be,
        IntCC::UnsignedGreaterThan => Condition::A,
        IntCC::SignedLessThan => Condition::L,
        IntCC::SignedGreaterThanOrEqual => Condition::Ge,
        IntCC::SignedLessThanOrEqual => Condition::Le,
        IntCC::SignedGreaterThan => Condition::G,
    }
}

impl Selector<'_> {
    pub(super) fn integer(
        &mut self,
        result: Value,
        data: InstructionData,
        args: &[Value],
    ) -> Option<VReg> {
        let ty = self.type_of(result);
        let opcode = data.opcode();
        Some(match (data, args) {
            (InstructionData::UnaryImm { imm, .. }, _) => {
                let value = if ty == I64 { imm.bits() as u64 } else { (imm.bits() as u32).into() };
                self.make(Int, &[], move |a, to, _| a.load_immediate(to, value))
            }
            (InstructionData::IntCompare { cond, .. }, &[x, y]) => {
                let test = self.compare(cond, x, Some(y))?;
                self.flag(test)
            }
            (InstructionData::FloatCompare { cond, .. }, &[x, y]) => {
                let masks = self.compare_floats(cond, x, y)?;
                let mask = self.first_lane(masks);
                self.alu_immediate(Alu::And, Size::Dword, mask, 1)
            }
            (InstructionData::BinaryImm8 { opcode: Opcode::Extractlane, imm, .. }, &[x]) => {
                let lane = self.permute(x, &[imm])?;
                self.first_lane(lane)
            }
            (_, &[condition, then, otherwise]) if opcode == Opcode::Select => {
                let test = self.test(condition)?;
                self.conditional(test, then, otherwise)?
            }
            (InstructionData::Unary { .. } | InstructionData::LoadNoOffset { .. }, &[x]) => {
                self.integer_unary(opcode, computed_size(ty), x)?
            }
            (InstructionData::Binary { .. }, &[x, y]) => self.integer_binary(opcode, ty, x, y)?,
            _ => return None,
        })
    }

    /// The test of whether `value` is not zero.
    pub(super) fn test(&mut self, value: Value) -> Option<Test> {
        match self.nearby(value) {
            Some(InstructionData::IntCompare { cond, args: [x, y], .. }) => {
                self.compare(cond, x, Some(y))
            }
            _ => self.compare(IntCC::NotEqual, value, None),
        }
    }

    /// Compares `x` with `y`, or with zero.
    fn compare(&mut self, condition: IntCC, x: Value, y: Option<Value>) -> Option<Test> {
        let size = exact_size(self.type_of(x));
        let x = self.get(x)?;
        let immediate = y.map_or(Some(0), |y| self.immediate(y));
        let operands = match immediate {
            Some(_) => vec![Operand::any_use(x)],
            None => vec![Operand::reg_use(x), Operand::any_use(self.get(y?)?)],
        };
        Some(Test { operands, condition: condition_code(condition), size, immediate })
    }

    /// 1 if the test holds, and else 0, in all 64 bits.
    fn flag(&mut self, test: Test) -> VReg {
        self.make(Int, &test.operands.clone(), move |a, to, places| {
            test.encode(a, places);
            a.set_if(test.condition, to);
            a.extend(Extension::UnsignedByte, Size::Dword, to, Rm::Register(to));
        })
    }

    /// Every bit set if `value` is not zero, and else none.
    pub(super) fn mask(&mut self, value: Value) -> Option<VReg> {
        let test = self.test(value)?;
        let flag = self.flag(test);
        Some(self.in_place(Unary::Neg, Size::Qword, flag))
    }

    fn conditional(&mut self, test: Test, then: Value, otherwise: Value) -> Option<VReg> {
        let uses = [&test.operands[..], &[Operand::any_use(self.get(then)?)]].concat();
        let otherwise = self.get(otherwise)?;
        Some(self.modify(otherwise, &uses, move |a, to, places| {
            test.encode(a, places);
            a.move_if(test.condition, to, places[places.len() - 1]);
        }))
    }

    fn in_place(&mut self, op: Unary, size: Size, x: VReg) -> VReg {
        self.modify(x, &[], move |a, x, _| a.unary(op, size, Rm::Register(x)))
    }

    fn integer_unary(&mut self, opcode: Opcode, size: Size, value: Value) -> Option<VReg> {
        if opcode == Opcode::Bmask {
            return self.mask(value);
        }
        let x = self.get(value)?;
        Some(match (opcode, self.type_of(value)) {
            (Opcode::Ireduce, _) => x,
            (Opcode::Bitcast, from) if from.is_float() => self.first_lane(x),
            (Opcode::FcvtToSintSat, F32) if size == Size::Dword => {
                let whole = self.saturate_to_integers(F32, x);
                self.first_lane(whole)
            }
            (Opcode::Bnot, _) => self.in_place(Unary::Not, size, x),
            (Opcode::Ineg, _) => self.in_place(Unary::Neg, size, x),
            // Writing 32 bits clears the rest.
            (Opcode::Uextend, I8) => self.extend(Extension::UnsignedByte, Size::Dword, x),
            (Opcode::Uextend, I32) => self.make(Int, &[Operand::any_use(x)], |a, to, places| {
                a.load(Size::Dword, to, places[0]);
            }),
            (Opcode::Sextend, I8) => self.extend(Extension::SignedByte, Size::Qword, x),
            (Opcode::Sextend, I32) => self.extend(Extension::SignedDword, Size::Qword, x),
            _ => return None,
        })
    }

    fn extend(&mut self, extension: Extension, size: Size, x: VReg) -> VReg {
        self.make(Int, &[Operand::any_use(x)], move |a, to, places| {
            a.extend(extension, size, to, places[0]);
        })
    }

    fn integer_binary(&mut self, opcode: Opcode, ty: Type, x: Value, y: Value) -> Option<VReg> {
        use Opcode::*;
        let size = computed_size(ty);
        let mut extreme = |condition| {
            let test = self.compare(condition, x, Some(y))?;
            self.conditional(test, x, y)
        };
        match opcode {
            Smin => extreme(IntCC::SignedLessThan),
            Smax => extreme(IntCC::SignedGreaterThan),
            Umin => extreme(IntCC::UnsignedLessThan),
            Umax => extreme(IntCC::UnsignedGreaterThan),
            Iadd => self.sum(size, x, y),
            Imul => self.product(size, x, y),
            Bor => self.alu(Alu::Or, size, x, y),
            Band => self.alu(Alu::And, size, x, y),
            Isub => self.alu(Alu::Sub, size, x, y),
            Bxor => self.alu(Alu::Xor, size, x, y),
            // The rest would see the bits above a byte.
            _ if ty == I8 => None,
            Ishl => self.shift(Shift::Shl, size, x, y),
            Ushr => self.shift(Shift::Shr, size, x, y),
            Sshr => self.shift(Shift::Sar, size, x, y),
            Umulhi => self.double_width(Unary::Mul, RDX, size, x, y),
            Smulhi => self.double_width(Unary::Imul, RDX, size, x, y),
            Udiv => self.double_width(Unary::Div, RAX, size, x, y),
            Urem => self.double_width(Unary::Div, RDX, size, x, y),
            Sdiv => self.double_width(Unary::Idiv, RAX, size, x, y),
            Srem => self.double_width(Unary::Idiv, RDX, size, x, y),
            _ => None,
        }
    }

    /// As an address, so that neither operand is overwritten.
    fn sum(&mut self, size: Size, x: Value, y: Value) -> Option<VReg> {
        let mut terms = vec![Operand::reg_use(self.get(x)?)];
        let immediate = self.immediate(y);
        if immediate.is_none() {
            terms.push(Operand::reg_use(self.get(y)?));
        }
        Some(self.make(Int, &terms, move |a, to, terms| {
            a.load_address(size, to, Rm::sum(terms, immediate.unwrap_or(0)));
        }))
    }

    fn product(&mut self, size: Size, x: Value, y: Value) -> Option<VReg> {
        let x = self.get(x)?;
        if let Some(factor) = self.immediate(y) {
            return Some(self.make(Int, &[Operand::any_use(x)], move |a, to, places| {
                a.multiply_immediate(size, to, places[0], factor);
            }));
        }
        let uses = [Operand::any_use(self.get(y)?)];
        Some(self.modify(x, &uses, move |a, x, places| a.multiply(size, x, places[0])))
    }

    fn alu(&mut self, op: Alu, size: Size, x: Value, y: Value) -> Option<VReg> {
        let x = self.get(x)?;
        if let Some(immediate) = self.immediate(y) {
            return Some(self.alu_immediate(op, size, x, immediate));
        }
        let uses = [Operand::any_use(self.get(y)?)];
        Some(self.modify(x, &uses, move |a, x, places| a.alu(op, size, x, places[0])))
    }

    fn alu_immediate(&mut self, op: Alu, size: Size, x: VReg, immediate: i32) -> VReg {
        self.modify(x, &[], move |a, x, _| a.alu_immediate(op, size, Rm::Register(x), immediate))
    }

    fn shift(&mut self, op: Shift, size: Size, x: Value, count: Value) -> Option<VReg> {
        let x = self.get(x)?;
        if let Some(count) = self.immediate(count) {
            return Some(self.modify(x, &[], move |a, x, _| {
                a.shift_immediate(op, size, x, count as u8);
            }));
        }
        let uses = [Operand::reg_use(self.get(count)?), Operand::any_use(x)];
        Some(self.make(Int, &uses, move |a, to, places| {
            a.shift(op, size, to, places[1], places[0].register());
        }))
    }

    /// A product or a division that takes up RDX and RAX, of which one is `wanted`.
    fn double_width(
        &mut self,
        op: Unary,
        wanted: Register,
        size: Size,
        x: Value,
        y: Value,
    ) -> Option<VReg> {
        let low = self.fresh(Int);
        let high = self.fresh(Int);
        let operands = vec![
            Operand::reg_use_at_end(self.get(y)?),
            Operand::reg_fixed_use(self.get(x)?, general_register(RAX)),
            Operand::reg_fixed_def(low, general_register(RAX)),
            Operand::reg_fixed_def_at_start(high, general_register(RDX)),
        ];
        self.emit(operands, move |a, places| {
            // A dividend is first extended, with zeros or with its sign.
            match op {
                Unary::Div => a.alu(Alu::Xor, Size::Dword, RDX, Rm::Register(RDX)),
                Unary::Idiv => a.extend_dividend(size),
                _ => {}
            }
            a.unary(op, size, places[0]);
        });
        Some(if wanted == RAX { low } else { high })
    }
}
