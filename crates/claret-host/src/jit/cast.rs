//! Conversions between types, as `Scalar::cast` defines them.

use claret_kernel::ir::ValueId;
use claret_kernel::{DType, Scalar, Type};
use cranelift_codegen::ir::Opcode::{Band, Bor, Iadd, Ishl, Isub, Smax, Smin, Ushr};
use cranelift_codegen::ir::condcodes::{FloatCC, IntCC};
use cranelift_codegen::ir::types::F32;
use cranelift_codegen::ir::{self, InstBuilder, Value};

use super::emit::Emitter;
use super::lanes::{Granularity, Parts, Width};
use crate::x86::{ROUND_TO_HALVES, WIDEN_HALVES};

/// The difference between the exponent biases of `f32` and `f16`, in place in an `f32`.
const REBIAS: i64 = (127 - 15) << 23;
const INFINITY: i64 = 0xff << 23;

impl Emitter<'_> {
    pub(super) fn bitcast(&mut self, ty: Type, a: ValueId) -> Parts {
        self.map(ty, [a], Granularity::Vectors, |this, part, [x]| {
            let bits = this.reinterpret(part, x);
            this.wrap(ty.dtype, bits)
        })
    }

    pub(super) fn cast(&mut self, ty: Type, a: ValueId) -> Parts {
        let from = self.kernel.type_of(a).dtype;
        self.map(ty, [a], Granularity::Vectors, |this, part, [x]| {
            this.convert(from, ty.dtype, part, x)
        })
    }

    pub(super) fn convert(&mut self, from: DType, to: DType, part: ir::Type, x: Value) -> Value {
        let converts_halves = part.is_vector() && self.width != Width::CRANELIFT;
        match (from, to) {
            _ if from == to => x,
            (DType::F16, _) if converts_halves => {
                let bits = self.apply(WIDEN_HALVES, x, x);
                self.reinterpret(part, bits)
            }
            (_, DType::F16) if converts_halves => {
                let bits = self.reinterpret(part, x);
                self.apply(ROUND_TO_HALVES, bits, bits)
            }
            (DType::F16, _) => self.widen_half(part, x),
            (_, DType::F16) => self.round_to_half(part, x),
            (DType::Bool, _) => {
                let [one, zero] = [1, 0].map(|n| self.constant(Scalar::int(to, n), part));
                self.choose(x, one, zero)
            }
            (_, DType::Bool) if from.is_float() => {
                let zero = self.int_like(x, 0);
                self.b.ins().fcmp(FloatCC::NotEqual, x, zero)
            }
            (_, DType::Bool) => self.compare(IntCC::NotEqual, x, 0),
            (DType::F32, DType::F64) => self.b.ins().fpromote(part, x),
            (DType::F64, DType::F32) => self.b.ins().fdemote(part, x),
            (DType::U32 | DType::U64, _) if to.is_float() => self.b.ins().fcvt_from_uint(part, x),
            _ if to.is_float() => self.b.ins().fcvt_from_sint(part, x),
            (_, DType::U32 | DType::U64) if from.is_float() => {
                self.b.ins().fcvt_to_uint_sat(part, x)
            }
            (_, DType::I32 | DType::I64) if from.is_float() => {
                self.b.ins().fcvt_to_sint_sat(part, x)
            }
            _ if from.is_float() => {
                let word = self.b.ins().fcvt_to_sint_sat(part, x);
                let raised = self.with(Smax, word, Scalar::lowest(to).to_i64());
                self.with(Smin, raised, Scalar::highest(to).to_i64())
            }
            _ => {
                let resized = match (from.size() == 8, to.size() == 8) {
                    (true, false) => self.b.ins().ireduce(part, x),
                    (false, true) if from.is_signed() => self.b.ins().sextend(part, x),
                    (false, true) => self.b.ins().uextend(part, x),
                    _ => x,
                };
                self.wrap(to, resized)
            }
        }
    }

    fn widen_half(&mut self, float: ir::Type, half: Value) -> Value {
        let size = self.with(Band, half, 0x7fff);
        let moved = self.with(Ishl, size, 13);
        let normal = self.with(Iadd, moved, REBIAS);
        let special = self.with(Bor, moved, INFINITY);
        // A subnormal counts units of 2^-24.
        let count = self.b.ins().fcvt_from_sint(float, size);
        let subnormal = self.with(ir::Opcode::Fmul, count, (127 - 24) << 23);
        let subnormal = self.reinterpret(float.as_int(), subnormal);
        let size = self.by_size(size, [0x400, 0x7c00], [subnormal, normal, special]);
        let sign = self.with(Band, half, 0x8000);
        let sign = self.with(Ishl, sign, 16);
        let bits = self.apply(Bor, size, sign);
        self.reinterpret(float, bits)
    }

    fn round_to_half(&mut self, int: ir::Type, x: Value) -> Value {
        let bits = self.reinterpret(int, x);
        let size = self.with(Band, bits, 0x7fff_ffff);
        let kept = self.with(Ushr, size, 13);
        let odd = self.with(Band, kept, 1);
        let raised = self.with(Iadd, size, 0xfff - REBIAS);
        let raised = self.apply(Iadd, raised, odd);
        let normal = self.with(Ushr, raised, 13);
        // The last bit of 0.5 is worth 2^-24, so adding it rounds to a subnormal's units.
        let one_half = 0.5f32.to_bits().into();
        let float =
            self.reinterpret(F32.by(int.lane_count()).expect("they have as many lanes"), size);
        let sum = self.with(ir::Opcode::Fadd, float, one_half);
        let sum = self.reinterpret(int, sum);
        let subnormal = self.with(Isub, sum, one_half);
        let is_nan = self.compare(IntCC::SignedGreaterThan, size, INFINITY);
        let [nan, infinity] = [0x7e00, 0x7c00].map(|bits| self.bits(int, bits));
        let special = self.choose(is_nan, nan, infinity);
        let limits = [(127 - 14) << 23, (127 + 16) << 23];
        let size = self.by_size(size, limits, [subnormal, normal, special]);
        let sign = self.with(Ushr, bits, 16);
        let sign = self.with(Band, sign, 0x8000);
        self.apply(Bor, size, sign)
    }

    /// The first choice below the first limit, the second below the second, and else the third.
    fn by_size(&mut self, size: Value, limits: [i64; 2], choices: [Value; 3]) -> Value {
        let [low, middle] = limits.map(|limit| self.compare(IntCC::SignedLessThan, size, limit));
        let upper = self.choose(middle, choices[1], choices[2]);
        self.choose(low, choices[0], upper)
    }
}
