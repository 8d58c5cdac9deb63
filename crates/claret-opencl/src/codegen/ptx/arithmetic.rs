//! Instructions with the meaning that [`Scalar`] gives each operation, edge cases included.

use claret_kernel::DType::{self, Bool, F16, F32, U16, U32};
use claret_kernel::ir::{Op, ValueId};
use claret_kernel::{BinaryOp, Scalar, UnaryOp};

use super::spelling::{computed_type, immediate, list, register_type};
use super::writer::{Register, Writer};

/// The name of the instruction, or of the comparison, that PTX has for `op`.
fn mnemonic(op: BinaryOp) -> String {
    format!("{op:?}").to_lowercase()
}

impl Writer<'_> {
    /// One lane of `op`, whose result is a `dtype`.
    pub(super) fn arithmetic(&mut self, dtype: DType, op: &Op, lane: u32) -> Register {
        match *op {
            Op::Unary(op, a) => self.unary(op, self.dtype(a), self.lane(a, lane)),
            Op::Binary(BinaryOp::Or, a, b) if let Some(halves) = self.joined_halves(a, b) => {
                self.copy(dtype, list(halves.map(|half| self.lane(half, lane))))
            }
            Op::Binary(BinaryOp::Or, a, b)
                if let Some(word) = self.masked_and_filled(a, b, lane) =>
            {
                word
            }
            Op::Binary(op, a, b) => self.binary(op, a, b, lane),
            Op::MulAddPairs(half, words) => self.compute(
                dtype,
                format_args!("fma.rn.{half}x2"),
                words.map(|it| self.lane(it, lane)),
            ),
            Op::MulAdd(a, b, c) => {
                let operands = [a, b, c].map(|it| self.lane(it, lane));
                self.compute(dtype, format_args!("fma.rn.f{}", dtype.bits()), operands)
            }
            Op::Select { .. } if let Some(a) = self.saturated(op) => {
                self.compute(dtype, "cvt.sat.f32.f32", [self.lane(a, lane)])
            }
            Op::Select { condition, then, otherwise } => {
                let condition = self.lane(condition, lane);
                self.select(dtype, &condition, &self.lane(then, lane), &self.lane(otherwise, lane))
            }
            Op::Cast(a) => self.cast(self.dtype(a), dtype, self.lane(a, lane)),
            Op::Bitcast(a) => self.bitcast(self.dtype(a), dtype, self.lane(a, lane)),
            _ => unreachable!("{op:?} is not printable"),
        }
    }

    /// Whether every lane of `value` is this `F32`.
    fn is_float(&self, value: ValueId, number: f64) -> bool {
        match self.definition(value) {
            Some(&Op::Const(scalar)) => scalar == Scalar::float(DType::F32, number),
            Some(&Op::Splat(scalar)) => self.is_float(scalar, number),
            _ => false,
        }
    }

    /// What `op` clamps to between 0 and 1 by two selections, with NaN as 0, if it does. Said so, that
    /// costs nothing after a multiply-add.
    fn saturated(&self, op: &Op) -> Option<ValueId> {
        let Op::Select { condition: is_small, then: positive, otherwise: one } = *op else {
            return None;
        };
        let Op::Select { condition: is_positive, then: value, otherwise: zero } =
            *self.definition(positive)?
        else {
            return None;
        };
        let is_less = |test, a, b| self.definition(test) == Some(&Op::Binary(BinaryOp::Lt, a, b));
        let clamps = is_less(is_positive, zero, value) && is_less(is_small, positive, one);
        (clamps && self.is_float(zero, 0.0) && self.is_float(one, 1.0)).then_some(value)
    }

    /// `masked | fill` as one instruction, if that replaces some of a word's bits by constants. The
    /// assembler would take two, as an instruction has room for only one constant.
    fn masked_and_filled(&mut self, masked: ValueId, fill: ValueId, lane: u32) -> Option<Register> {
        /// The truth table of `a & b | c`.
        const TABLE: &str = "0xea";

        let Op::Binary(BinaryOp::And, word, mask) = *self.definition(masked)? else { return None };
        self.integer(mask).and(self.integer(fill)).filter(|it| it.dtype() == U32)?;
        let operands =
            [self.lane(word, lane), self.operand(mask, lane), self.lane(fill, lane), TABLE.into()];
        Some(self.compute(U32, "lop3.b32", operands))
    }

    /// The low and high `F16` whose bits `high | low` joins, if it does. Said so, two conversions
    /// and the joining are one instruction.
    fn joined_halves(&self, high: ValueId, low: ValueId) -> Option<[ValueId; 2]> {
        match *self.definition(high)? {
            Op::Binary(BinaryOp::Shl, high, count)
                if self.integer(count) == Some(Scalar::int(U32, 16)) =>
            {
                Some([self.half_in(low)?, self.half_in(high)?])
            }
            _ => None,
        }
    }

    /// The `F16` whose bits were extended to make `word`, if there is one.
    fn half_in(&self, word: ValueId) -> Option<ValueId> {
        let Op::Cast(bits) = *self.definition(word)? else { return None };
        let Op::Bitcast(half) = *self.definition(bits)? else { return None };
        let dtypes = [word, bits, half].map(|it| self.dtype(it));
        (dtypes == [U32, U16, F16]).then_some(half)
    }

    pub(super) fn select(
        &mut self,
        dtype: DType,
        condition: &str,
        then: &str,
        otherwise: &str,
    ) -> Register {
        if dtype != Bool {
            let instruction = format!("selp.{}", register_type(dtype));
            return self.compute(dtype, instruction, [then, otherwise, condition]);
        }
        let result = self.copy(Bool, otherwise);
        self.line(format_args!("@{condition} mov.pred {result}, {then}"));
        result
    }

    fn unary(&mut self, op: UnaryOp, dtype: DType, a: Register) -> Register {
        use UnaryOp::*;
        let ty = computed_type(dtype);
        let instruction = match op {
            Abs if !dtype.is_float() && !dtype.is_signed() => return a,
            Abs => format!("abs.{ty}"),
            Neg => format!("neg.{}", ty.replace('u', "s")),
            Not => format!("not.{}", register_type(dtype)),
            Floor => format!("cvt.rmi.{ty}.{ty}"),
            Ceil => format!("cvt.rpi.{ty}.{ty}"),
            Trunc => format!("cvt.rzi.{ty}.{ty}"),
            Round => format!("cvt.rni.{ty}.{ty}"),
            RoundTf32 => "cvt.rna.tf32.f32".into(),
            Sqrt => format!("sqrt.rn.{ty}"),
            Exp2 => "ex2.approx.f32".into(),
            Exp2Normal => "ex2.approx.ftz.f32".into(),
            Clz | Popcount => return self.count_bits(op, dtype, a),
            IsNan => return self.compute(Bool, format_args!("testp.notanumber.{ty}"), [a]),
            IsInf => return self.compute(Bool, format_args!("testp.infinite.{ty}"), [a]),
            _ => unreachable!("legalisation writes out {op:?}"),
        };
        let result = self.compute(dtype, instruction, [a]);
        self.wrap(dtype, result)
    }

    /// `Clz` or `Popcount`. Both instructions see a whole register, and give 32 bits.
    fn count_bits(&mut self, op: UnaryOp, dtype: DType, a: Register) -> Register {
        let name = if op == UnaryOp::Clz { "clz" } else { "popc" };
        let bits = self.wrap(dtype.unsigned(), a);
        let mut count = self.compute(U32, format_args!("{name}.{}", register_type(dtype)), [bits]);
        if op == UnaryOp::Clz && dtype.size() < 4 {
            let extension_bits = 32 - dtype.bits();
            count = self.compute(U32, "sub.u32", [count, extension_bits.to_string()]);
        }
        self.cast(U32, dtype, count)
    }

    fn binary(&mut self, op: BinaryOp, left: ValueId, right: ValueId, lane: u32) -> Register {
        use BinaryOp::*;
        let dtype = self.dtype(left);
        let a = self.lane(left, lane);
        let b = match op {
            // A count is always 32 bits wide.
            Shl | Shr if dtype.size() == 8 => {
                self.compute(U32, "cvt.sat.u32.u64", [self.lane(right, lane)])
            }
            _ => self.operand(right, lane),
        };
        match op {
            Eq | Ne | Lt | Le => self.compare(op, dtype, &a, &b),
            _ if dtype.is_float() => self.float_binary(op, dtype, &a, &b),
            _ => self.integer_binary(op, dtype, &a, &b),
        }
    }

    fn compare(&mut self, op: BinaryOp, dtype: DType, a: &str, b: &str) -> Register {
        if dtype == Bool {
            let differ = self.compute(Bool, "xor.pred", [a, b]);
            return match op {
                BinaryOp::Ne => differ,
                _ => self.unary(UnaryOp::Not, Bool, differ),
            };
        }
        let relation = match op {
            // The unordered form, which is true for NaN.
            BinaryOp::Ne if dtype.is_float() => "neu".into(),
            _ => mnemonic(op),
        };
        self.compute(Bool, format_args!("setp.{relation}.{}", computed_type(dtype)), [a, b])
    }

    fn float_binary(&mut self, op: BinaryOp, dtype: DType, a: &str, b: &str) -> Register {
        use BinaryOp::*;
        let name = mnemonic(op);
        match op {
            // An explicit rounding keeps the assembler from fusing a product with a sum.
            Add | Sub | Mul | Div => {
                self.compute(dtype, format_args!("{name}.rn.f{}", dtype.bits()), [a, b])
            }
            Min | Max if dtype == F32 => self.compute(F32, format_args!("{name}.NaN.f32"), [a, b]),
            // This has no form that keeps a NaN.
            Min | Max => {
                let number = self.compute(dtype, format_args!("{name}.f64"), [a, b]);
                let has_nan = self.compute(Bool, "setp.nan.f64", [a, b]);
                self.select(dtype, &has_nan, &immediate(Scalar::float(dtype, f64::NAN)), &number)
            }
            _ => unreachable!("legalisation writes out {op:?} of floats"),
        }
    }

    /// On integers, or on `Bool`.
    fn integer_binary(&mut self, op: BinaryOp, dtype: DType, a: &str, b: &str) -> Register {
        use BinaryOp::*;
        let ty = computed_type(dtype);
        let instruction = match op {
            // A count of the register's width or more shifts every bit out.
            And | Or | Xor | Shl => format!("{}.{}", mnemonic(op), register_type(dtype)),
            Mul => format!("mul.lo.{ty}"),
            // The whole product of small integers fits a register.
            MulHigh if dtype.size() < 4 => {
                let product = self.compute(dtype, format_args!("mul.lo.{ty}"), [a, b]);
                let operands = [product, dtype.bits().to_string()];
                return self.compute(dtype, format_args!("shr.{ty}"), operands);
            }
            MulHigh => format!("mul.hi.{ty}"),
            _ => format!("{}.{ty}", mnemonic(op)),
        };
        let mut result = self.compute(dtype, instruction, [a, b]);
        if matches!(op, Div | Rem) {
            let is_defined = self.compare(Ne, dtype, b, "0");
            result = self.select(dtype, &is_defined, &result, "0");
        }
        self.wrap(dtype, result)
    }
}
