//! Conversions between types, as [`Scalar::cast`] defines them.

use claret_kernel::DType::{self, Bool, F16, F32, F64};
use claret_kernel::Scalar;

use super::spelling::{computed_type, immediate, register_type, stored_type};
use super::writer::{Register, Writer};

impl Writer<'_> {
    pub(super) fn cast(&mut self, from: DType, to: DType, value: Register) -> Register {
        let from_type = computed_type(from);
        let to_type = computed_type(to);
        let number = |dtype, value| immediate(Scalar::int(dtype, value));
        match (from, to) {
            (Bool, _) => self.select(to, &value, &number(to, 1), &number(to, 0)),
            (_, Bool) => {
                let differs = if from.is_float() { "neu" } else { "ne" };
                let operands = [value, number(from, 0)];
                self.compute(Bool, format_args!("setp.{differs}.{from_type}"), operands)
            }
            (F16 | F32, F32 | F64) => {
                self.compute(to, format_args!("cvt.{to_type}.f{}", from.bits()), [value])
            }
            _ if to.is_float() => {
                self.compute(to, format_args!("cvt.rn.f{}.{from_type}", to.bits()), [value])
            }
            _ if from.is_float() => self.truncate(from, to, value),
            _ if register_type(from) == register_type(to) => self.wrap(to, value),
            _ => {
                let resized = self.compute(to, format_args!("cvt.{to_type}.{from_type}"), [value]);
                self.wrap(to, resized)
            }
        }
    }

    /// The instruction saturates, but makes NaN zero only where neither type has 64 bits.
    fn truncate(&mut self, float: DType, to: DType, value: Register) -> Register {
        let is_wide = float.bits() == 64 || to.bits() == 64;
        let float = computed_type(float);
        let whole = self.compute(to, format_args!("cvt.rzi.{}.{float}", stored_type(to)), [&value]);
        if !is_wide {
            return whole;
        }
        let is_number = self.compute(Bool, format_args!("testp.number.{float}"), [value]);
        self.select(to, &is_number, &whole, "0")
    }

    /// Halves are in registers of 16 bits, and integers of their size in registers of 32.
    pub(super) fn bitcast(&mut self, from: DType, to: DType, value: Register) -> Register {
        let bits = match (from.is_half(), to.is_half()) {
            (true, false) => self.compute(to, "cvt.u32.u16", [value]),
            (false, true) => self.compute(to, "cvt.u16.u32", [value]),
            _ => value,
        };
        self.wrap(to, bits)
    }

    /// Brings a small integer back into its type's range.
    pub(super) fn wrap(&mut self, dtype: DType, value: Register) -> Register {
        if !dtype.is_int() || dtype.size() >= 4 {
            return value;
        }
        let instruction = format!("cvt.{}.{}", computed_type(dtype), stored_type(dtype));
        self.compute(dtype, instruction, [value])
    }
}
