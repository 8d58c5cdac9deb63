//! An operand of a product as bytes, with one zero point and one scale throughout each sum.

use claret_kernel::{DType, Scalar, Var};

use super::unsigned::{SHIFT, flipped};
use crate::{Expr, Graph, Kind, Op, Quantized};

/// The greatest difference of two bytes of one type.
const LARGEST_STEP: i64 = 255;

/// An `I32` or `F32` operand as `(codes - zero) * scale`.
pub(super) struct Coded {
    /// `U8` or `I8`.
    pub codes: Expr,
    /// `I32`.
    pub zero: Expr,
    /// Finite, and of the operand's type. That of an integer is 1.
    pub scale: Expr,
    /// The largest size of `codes - zero`.
    pub magnitude: i64,
}

pub(super) fn int(value: i64) -> Expr {
    Scalar::int(DType::I32, value).into()
}

fn is_byte(expr: &Expr) -> bool {
    matches!(expr.dtype(), DType::U8 | DType::I8)
}

impl Coded {
    /// An operand of a sum along `over`, if it is made of bytes.
    pub fn of(graph: &Graph, operand: &Expr, over: &[Var]) -> Option<Self> {
        match operand.kind() {
            Kind::Dequantize(quantized) => Self::of_quantized(graph, quantized, over),
            Kind::Load(source, coords) if !is_byte(operand) => {
                let Op::Map(body) = &graph[*source].op else { return None };
                let Kind::Cast(codes) = body.kind() else { return None };
                let scale = operand.literal(1.0);
                is_byte(codes).then(|| Self {
                    codes: codes.at(coords),
                    zero: int(0),
                    scale,
                    magnitude: LARGEST_STEP,
                })
            }
            // Padding is the code of zero. The zero point and the scale leave the guard.
            Kind::Guard(conditions, inside, fill) if *fill == fill.literal(0.0) => {
                let coded = Self::of(graph, inside, over)?;
                let padding = coded.zero.cast(coded.codes.dtype());
                let codes = Expr::guard(conditions.clone(), coded.codes, padding);
                let is_safe = graph.is_in_range(&coded.zero) && graph.is_in_range(&coded.scale);
                is_safe.then_some(Self { codes, ..coded })
            }
            _ => None,
        }
    }

    fn of_quantized(graph: &Graph, quantized: &Quantized, over: &[Var]) -> Option<Self> {
        let Quantized { code, zero, scale, .. } = quantized;
        let is_steady = |expr: &Expr| !over.iter().any(|axis| expr.uses(axis));
        let is_linear = quantized.is_uniform() && !quantized.has_offset();
        if !is_linear
            || !is_byte(code)
            || !is_steady(zero)
            || !is_steady(scale)
            || !is_finite(graph, scale)
        {
            return None;
        }
        let least = Scalar::lowest(code.dtype()).to_i64();
        let most = Scalar::highest(code.dtype()).to_i64();
        let (zero, magnitude) = match (only_value(graph, zero), zero.kind()) {
            (Some(value), _) => {
                let whole = (least..=most).find(|&whole| whole as f64 == value)?;
                (int(whole), (most - whole).max(whole - least))
            }
            (None, Kind::Cast(byte)) if byte.dtype() == code.dtype() => {
                (byte.cast(DType::I32), LARGEST_STEP)
            }
            _ => return None,
        };
        Some(Self { codes: code.clone(), zero, scale: scale.clone(), magnitude })
    }

    /// `codes - zero`, as a `dtype`.
    pub fn steps(&self, dtype: DType) -> Expr {
        let zero = self.zero.cast(dtype);
        Quantized::linear(&self.codes, zero.clone(), zero.literal(1.0))
    }

    /// The same values, with codes of the type `to`.
    pub fn recoded(self, to: DType) -> Self {
        if self.codes.dtype() == to {
            return self;
        }

        let shift = if to.is_signed() { -SHIFT } else { SHIFT } as i64;
        Self { codes: flipped(&self.codes), zero: self.zero + int(shift), ..self }
    }
}

/// The values that `expr` can have, if it is a constant or an element of one.
fn values(graph: &Graph, expr: &Expr) -> Option<Vec<f64>> {
    match expr.kind() {
        Kind::Const(value) => Some(vec![value.to_f64()]),
        Kind::Cast(inner) if inner.dtype().size() < expr.dtype().size() => values(graph, inner),
        Kind::Load(source, _) if let Op::Constant(array) = &graph[*source].op => {
            Some(array.iter().map(Scalar::to_f64).collect())
        }
        _ => None,
    }
}

pub(super) fn only_value(graph: &Graph, expr: &Expr) -> Option<f64> {
    let all = values(graph, expr)?;
    all.first().copied().filter(|first| all.iter().all(|value| value == first))
}

pub(super) fn is_finite(graph: &Graph, expr: &Expr) -> bool {
    values(graph, expr).is_some_and(|all| all.into_iter().all(f64::is_finite))
}
