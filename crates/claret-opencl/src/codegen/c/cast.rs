//! Conversions between types, as [`Scalar::cast`] defines them.

use claret_kernel::ir::ValueId;
use claret_kernel::{DType, Scalar, Type};

use super::Printer;
use super::arithmetic::{int, resized_mask, test, unsigned};
use super::spelling::{convert, literal, type_name, width};
use crate::HalfConversion;

impl Printer<'_> {
    pub(super) fn cast(&mut self, operand: ValueId, to: Type) -> String {
        let from = self.ty(operand);
        let a = self.value(operand);
        match (from.dtype, to.dtype) {
            (DType::F16, _) | (_, DType::F16) => self.cast_half(operand, to),
            (_, DType::Bool) => test(from, format!("{a} != {}", int(from, 0))),
            (DType::Bool, _) if to.lanes > 1 => convert(&format!("as_uint{}(-{a})", to.lanes), to),
            (DType::I32, DType::I64 | DType::U64) => sign_extended(&a, to),
            (float, integer) if float.is_float() && integer.is_int() => self.saturate(from, to, &a),
            _ => convert(&a, to),
        }
    }

    /// Drivers' own `convert_*_sat` disagree about NaN and the ends of the range.
    fn saturate(&mut self, from: Type, to: Type, a: &str) -> String {
        let float_name = type_name(from);
        let int_name = type_name(to);
        let highest = Scalar::highest(to.dtype);
        let float = |value| literal(Scalar::float(from.dtype, value), from.lanes);
        let low = float(Scalar::lowest(to.dtype).to_f64());
        let zero = float(0.0);
        let beyond = float(highest.to_f64() + 1.0);
        let inside =
            format!("{float_name} inside = x < {low} ? {low} : x < {beyond} ? x : {zero};");
        let is_over = format!("x >= {beyond}");
        let highest = literal(highest, to.lanes);
        let converted = match to {
            // Mesa 22 crashes on a float that is cast straight to a byte.
            Type { lanes: 1, dtype } if dtype.size() < 4 => convert("(int)inside", to),
            _ => convert("inside", to),
        };
        let result = match to.lanes {
            1 => format!("return {is_over} ? {highest} : {converted};"),
            _ => {
                format!("return bitselect({converted}, {highest}, {});", resized_mask(&is_over, to))
            }
        };
        let function = format!("{float_name}_to_{int_name}");
        self.helper(&format!("{int_name} {function}({float_name} x)"), &[&inside, &result]);
        format!("{function}({a})")
    }

    fn cast_half(&mut self, operand: ValueId, to: Type) -> String {
        if self.dialect.ptx.is_some() {
            return self.convert_half(operand, to);
        }
        let lanes = match self.dialect.half_conversion {
            HalfConversion::Native => return self.cast_half_natively(operand, to),
            HalfConversion::Vectors => to.lanes,
            HalfConversion::Scalars => 1,
        };
        let n = width(lanes);
        let function = if to.dtype == DType::F16 {
            let store = format!("vstore_half{n}_rte(x, 0, (half *)&bits);");
            let body = [&format!("ushort{n} bits;"), &store, "return bits;"];
            self.helper(&format!("ushort{n} to_half{n}(float{n} x)"), &body);
            format!("to_half{n}")
        } else {
            let body = format!("return vload_half{n}(0, (const half *)&bits);");
            self.helper(&format!("float{n} from_half{n}(ushort{n} bits)"), &[&body]);
            format!("from_half{n}")
        };
        if lanes == to.lanes {
            format!("{function}({})", self.value(operand))
        } else {
            self.per_lane(&function, to, &[operand])
        }
    }

    fn cast_half_natively(&mut self, operand: ValueId, to: Type) -> String {
        self.enable("cl_khr_fp16");
        let n = width(to.lanes);
        let a = self.value(operand);
        if to.dtype != DType::F16 {
            return format!("convert_float{n}(as_half{n}({a}))");
        }
        self.half_pixels(operand).unwrap_or_else(|| format!("as_ushort{n}(convert_half{n}({a}))"))
    }
}

/// The `I32` value `a` as the 64-bit type `to`. Mesa 22 gets a comparison with a constant wrong if
/// it sees a plain conversion. Other compilers make these shifts one.
fn sign_extended(a: &str, to: Type) -> String {
    let n = width(to.lanes);
    let zero_extended = convert(&format!("as_uint{n}({a})"), unsigned(to));
    format!("as_{}(as_long{n}({zero_extended} << 32) >> 32)", type_name(to))
}
