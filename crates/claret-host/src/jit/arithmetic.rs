//! Unary and binary operations, with the edge cases that `Scalar` gives them. Nothing here traps.

use claret_kernel::ir::ValueId;
use claret_kernel::{BinaryOp, DType, Scalar, Type, UnaryOp};
use cranelift_codegen::ir::condcodes::{FloatCC, IntCC};
use cranelift_codegen::ir::types::{I32, I64};
use cranelift_codegen::ir::{InstBuilder, Opcode, Value};
use serde::{Deserialize, Serialize};

use super::emit::Emitter;
use super::lanes::{Granularity, Parts};
use super::link::Symbol;

/// A float function that has no instruction, and is left to `Scalar`.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) enum Function {
    Unary(DType, UnaryOp),
    Binary(DType, BinaryOp),
}

pub(super) extern "C" fn evaluate(function: &Function, x: u64, y: u64) -> u64 {
    let result = match *function {
        Function::Unary(dtype, op) => Scalar::from_bits(dtype, x).unary(op),
        Function::Binary(dtype, op) => {
            Scalar::from_bits(dtype, x).binary(op, Scalar::from_bits(dtype, y))
        }
    };
    result.bits()
}

impl Emitter<'_> {
    fn evaluate(&mut self, ty: Type, function: Function, operands: [ValueId; 2]) -> Parts {
        let function = self.address_of(Symbol::Function(function));
        self.map(ty, operands, Granularity::Lanes, |this, float, operands| {
            let int = float.as_int();
            let [x, y] = operands.map(|operand| {
                let bits = this.reinterpret(int, operand);
                if int == I64 { bits } else { this.b.ins().uextend(I64, bits) }
            });
            let bits = this.call(Symbol::Evaluate, &[function, x, y], 1)[0];
            let bits = if int == I64 { bits } else { this.b.ins().ireduce(int, bits) };
            this.reinterpret(float, bits)
        })
    }

    pub(super) fn unary(&mut self, ty: Type, op: UnaryOp, a: ValueId) -> Parts {
        use UnaryOp::*;
        let dtype = self.kernel.type_of(a).dtype;
        let native = match op {
            Neg | Abs | Not | Clz | Popcount | Sqrt | IsNan | IsInf | RoundTf32 => true,
            Floor | Ceil | Trunc | Round => self.compiler.optimising.has_round(),
            _ => false,
        };
        if !native {
            return self.evaluate(ty, Function::Unary(dtype, op), [a, a]);
        }
        let granularity = match op {
            Clz | Popcount => Granularity::Lanes,
            _ => Granularity::Vectors,
        };
        self.map(ty, [a], granularity, |this, _, [x]| {
            if dtype.is_float() {
                this.float_unary(dtype, op, x)
            } else {
                this.int_unary(dtype, op, x)
            }
        })
    }

    fn float_unary(&mut self, dtype: DType, op: UnaryOp, x: Value) -> Value {
        let ty = self.type_of(x);
        match op {
            UnaryOp::Neg => self.b.ins().fneg(x),
            // Cranelift would build the mask again at every use.
            UnaryOp::Abs if ty.is_vector() => self.with(Opcode::Band, x, i32::MAX.into()),
            UnaryOp::Abs => self.b.ins().fabs(x),
            UnaryOp::Sqrt => self.b.ins().sqrt(x),
            UnaryOp::Floor => self.b.ins().floor(x),
            UnaryOp::Ceil => self.b.ins().ceil(x),
            UnaryOp::Trunc => self.b.ins().trunc(x),
            UnaryOp::Round => self.b.ins().nearest(x),
            UnaryOp::IsNan => self.b.ins().fcmp(FloatCC::Unordered, x, x),
            UnaryOp::IsInf => {
                let size = self.b.ins().fabs(x);
                let limit = self.constant(Scalar::highest(dtype), ty);
                self.b.ins().fcmp(FloatCC::Equal, size, limit)
            }
            UnaryOp::RoundTf32 => {
                let bits = self.reinterpret(ty.as_int(), x);
                let raised = self.with(Opcode::Iadd, bits, 0x1000);
                let rounded = self.with(Opcode::Band, raised, !0x1fff);
                let rounded = self.reinterpret(ty, rounded);
                let nan = self.constant(f32::NAN.into(), ty);
                let is_nan = self.float_unary(dtype, UnaryOp::IsNan, x);
                self.choose(is_nan, nan, rounded)
            }
            _ => unreachable!("{op:?} has no float instruction"),
        }
    }

    fn int_unary(&mut self, dtype: DType, op: UnaryOp, x: Value) -> Value {
        let result = match op {
            UnaryOp::Not if dtype == DType::Bool => {
                let yes = self.constant(true.into(), self.type_of(x));
                return self.b.ins().bxor(x, yes);
            }
            UnaryOp::Not => self.b.ins().bnot(x),
            UnaryOp::Neg => self.b.ins().ineg(x),
            UnaryOp::Abs if dtype.is_signed() => self.b.ins().iabs(x),
            UnaryOp::Abs => x,
            UnaryOp::Popcount => {
                let bits = self.wrap(dtype.unsigned(), x);
                self.b.ins().popcnt(bits)
            }
            UnaryOp::Clz => {
                let bits = self.wrap(dtype.unsigned(), x);
                let zeros = self.b.ins().clz(bits);
                self.with(Opcode::Isub, zeros, 32u32.saturating_sub(dtype.bits()).into())
            }
            _ => unreachable!("{op:?} is not defined on {dtype}"),
        };
        self.wrap(dtype, result)
    }

    pub(super) fn mul_add(&mut self, ty: Type, operands: [ValueId; 3]) -> Parts {
        self.map(ty, operands, Granularity::Vectors, |this, _, [a, b, c]| {
            if this.compiler.optimising.has_native_fma() {
                return this.b.ins().fma(a, b, c);
            }
            let product = this.b.ins().fmul(a, b);
            this.b.ins().fadd(product, c)
        })
    }

    pub(super) fn binary(&mut self, ty: Type, op: BinaryOp, a: ValueId, b: ValueId) -> Parts {
        use BinaryOp::*;
        let dtype = self.kernel.type_of(a).dtype;
        let is_number = |value| self.as_constant(value).is_some_and(|x| !x.to_f64().is_nan());
        let count = self.as_constant(b).map(Scalar::bits).filter(|&n| n < dtype.bits().into());
        match (op, count) {
            (Rem | Pow, _) if dtype.is_float() => {
                self.evaluate(ty, Function::Binary(dtype, op), [a, b])
            }
            (Min | Max, _) if dtype.is_float() => {
                let (a, b) = if is_number(a) { (b, a) } else { (a, b) };
                let b_is_number = is_number(b);
                self.map(ty, [a, b], Granularity::Vectors, |this, _, [x, y]| {
                    this.extreme(op, x, y, b_is_number)
                })
            }
            _ if dtype.is_float() => {
                self.map(ty, [a, b], Granularity::Vectors, |this, _, [x, y]| {
                    this.float_binary(op, x, y)
                })
            }
            (Shl | Shr, Some(count)) => self.map(ty, [a], Granularity::Vectors, |this, _, [x]| {
                let shifted = this.with(shift_opcode(dtype, op), x, count as i64);
                this.wrap(dtype, shifted)
            }),
            _ => {
                let granularity = match op {
                    Div | Rem | MulHigh | Shl | Shr => Granularity::Lanes,
                    _ => Granularity::Vectors,
                };
                self.map(ty, [a, b], granularity, |this, _, [x, y]| {
                    this.int_binary(dtype, op, x, y)
                })
            }
        }
    }

    fn float_binary(&mut self, op: BinaryOp, x: Value, y: Value) -> Value {
        let ins = self.b.ins();
        match op {
            BinaryOp::Add => ins.fadd(x, y),
            BinaryOp::Sub => ins.fsub(x, y),
            BinaryOp::Mul => ins.fmul(x, y),
            BinaryOp::Div => ins.fdiv(x, y),
            BinaryOp::Eq => ins.fcmp(FloatCC::Equal, x, y),
            BinaryOp::Ne => ins.fcmp(FloatCC::NotEqual, x, y),
            BinaryOp::Lt => ins.fcmp(FloatCC::LessThan, x, y),
            BinaryOp::Le => ins.fcmp(FloatCC::LessThanOrEqual, x, y),
            _ => unreachable!("{op:?} has no float instruction"),
        }
    }

    /// `Min` or `Max` of floats. On x86, Cranelift's own take eight instructions. A selection by
    /// "less than" takes one, and keeps a NaN in `x`, which is enough if `y` is surely a number.
    fn extreme(&mut self, op: BinaryOp, x: Value, y: Value, y_is_number: bool) -> Value {
        let least = op == BinaryOp::Min;
        if !cfg!(target_arch = "x86_64") {
            return self.apply(if least { Opcode::Fmin } else { Opcode::Fmax }, x, y);
        }
        let (low, high) = if least { (y, x) } else { (x, y) };
        let y_wins = self.b.ins().fcmp(FloatCC::LessThan, low, high);
        let chosen = self.choose(y_wins, y, x);
        if y_is_number {
            return chosen;
        }
        let ty = self.type_of(y);
        let y_is_nan = self.b.ins().fcmp(FloatCC::Unordered, y, y);
        if !ty.is_vector() {
            return self.choose(y_is_nan, y, chosen);
        }
        // A mask of all ones is itself a NaN.
        let nan = self.reinterpret(ty, y_is_nan);
        self.b.ins().bor(chosen, nan)
    }

    fn int_binary(&mut self, dtype: DType, op: BinaryOp, x: Value, y: Value) -> Value {
        let signed = dtype.is_signed();
        let by_sign = |if_signed, otherwise| if signed { if_signed } else { otherwise };
        let order = |condition: IntCC| if signed { condition } else { condition.unsigned() };
        let result = match op {
            BinaryOp::Eq => return self.b.ins().icmp(IntCC::Equal, x, y),
            BinaryOp::Ne => return self.b.ins().icmp(IntCC::NotEqual, x, y),
            BinaryOp::Lt => return self.b.ins().icmp(order(IntCC::SignedLessThan), x, y),
            BinaryOp::Le => return self.b.ins().icmp(order(IntCC::SignedLessThanOrEqual), x, y),
            BinaryOp::And => return self.b.ins().band(x, y),
            BinaryOp::Or => return self.b.ins().bor(x, y),
            BinaryOp::Xor => return self.b.ins().bxor(x, y),
            BinaryOp::Min => return self.apply(by_sign(Opcode::Smin, Opcode::Umin), x, y),
            BinaryOp::Max => return self.apply(by_sign(Opcode::Smax, Opcode::Umax), x, y),
            BinaryOp::Add => self.b.ins().iadd(x, y),
            BinaryOp::Sub => self.b.ins().isub(x, y),
            BinaryOp::Mul => self.b.ins().imul(x, y),
            BinaryOp::MulHigh if dtype.size() < 4 => {
                let product = self.b.ins().imul(x, y);
                self.with(Opcode::Ushr, product, dtype.bits().into())
            }
            BinaryOp::MulHigh => self.apply(by_sign(Opcode::Smulhi, Opcode::Umulhi), x, y),
            BinaryOp::Div => self.divide(by_sign(Opcode::Sdiv, Opcode::Udiv), x, y),
            BinaryOp::Rem => self.divide(by_sign(Opcode::Srem, Opcode::Urem), x, y),
            BinaryOp::Shl | BinaryOp::Shr => {
                let opcode = shift_opcode(dtype, op);
                let bits = i64::from(dtype.bits());
                let count = if dtype.size() == 8 { self.b.ins().ireduce(I32, y) } else { y };
                let shifted = self.apply(opcode, x, count);
                let emptied = match opcode {
                    Opcode::Sshr => self.with(opcode, x, bits - 1),
                    _ => self.int_like(x, 0),
                };
                let in_range = self.compare(IntCC::UnsignedLessThan, y, bits);
                self.choose(in_range, shifted, emptied)
            }
            BinaryOp::Pow => unreachable!("Pow is not defined on {dtype}"),
        };
        self.wrap(dtype, result)
    }

    /// The divisors that can trap, 0 and a signed -1, are replaced by 1. The quotient is then
    /// `x * y` for both, and the remainder is 0 as it stands.
    fn divide(&mut self, opcode: Opcode, x: Value, y: Value) -> Value {
        let signed = i64::from(matches!(opcode, Opcode::Sdiv | Opcode::Srem));
        let shifted = self.with(Opcode::Iadd, y, signed);
        let special = self.compare(IntCC::UnsignedLessThanOrEqual, shifted, signed);
        let one = self.int_like(y, 1);
        let divisor = self.choose(special, one, y);
        let result = self.apply(opcode, x, divisor);
        if matches!(opcode, Opcode::Srem | Opcode::Urem) {
            return result;
        }
        let product = self.b.ins().imul(x, y);
        self.choose(special, product, result)
    }
}

fn shift_opcode(dtype: DType, op: BinaryOp) -> Opcode {
    match op {
        BinaryOp::Shl => Opcode::Ishl,
        _ if dtype.is_signed() => Opcode::Sshr,
        _ => Opcode::Ushr,
    }
}
