//! The epilogue of a product of bytes, whose arithmetic can take longer than the product does.
//!
//! Its scales become one factor for each column, as in every runtime's integer kernels, so a result
//! within a rounding error of a tie may take the other code. And nothing is converted between floats
//! and bytes, which a GPU does at an eighth of its speed.

use claret_kernel::{BinaryOp, DType, Scalar};

use crate::{Expr, Kind, Quantized};

/// Added to a small float, this rounds it to a whole number, and leaves that in its low bits.
const ROUNDER: f64 = 1.5 * (1 << 23) as f64;

pub(super) fn cheaper(expr: &Expr) -> Expr {
    expr.edit(|part| match part.kind() {
        Kind::Dequantize(quantized) if let Some(steps) = steps(quantized) => {
            steps * &quantized.scale
        }
        _ if let Some((steps, zero)) = part.as_rounding() => {
            rounded(&with_divisor_folded(steps), zero, part.dtype())
        }
        _ => part,
    })
}

fn int(value: f64) -> Expr {
    Scalar::float(DType::I32, value).into()
}

/// The code that is `steps` from `zero`, rounded and saturated.
fn rounded(steps: &Expr, zero: f64, dtype: DType) -> Expr {
    let bound = |code: Scalar| steps.literal(code.to_f64() - zero);
    let within = steps
        .binary(BinaryOp::Max, bound(Scalar::lowest(dtype)))
        .binary(BinaryOp::Min, bound(Scalar::highest(dtype)));
    let raised = within + steps.literal(ROUNDER);
    (raised.bitcast(DType::I32) + int(zero)).cast(dtype)
}

/// The float that [`rounded`] took `code` from, if it did, and its zero point.
fn raised_float(code: &Expr) -> Option<(&Expr, f64)> {
    let Kind::Cast(sum) = code.kind() else { return None };
    let Kind::Binary(BinaryOp::Add, bits, zero) = sum.kind() else { return None };
    let Kind::Bitcast(raised) = bits.kind() else { return None };
    let Kind::Binary(BinaryOp::Add, _, rounder) = raised.kind() else { return None };
    (*rounder == raised.literal(ROUNDER)).then_some((raised, zero.as_constant()?.to_f64()))
}

/// A code less its zero point, as an `F32`, if that is a whole constant.
fn steps(quantized: &Quantized) -> Option<Expr> {
    let zero = quantized.zero.as_constant().filter(|zero| zero.dtype() == DType::F32)?.to_f64();
    if !quantized.is_uniform()
        || quantized.has_offset()
        || zero.fract() != 0.0
        || zero.abs() > 255.0
    {
        return None;
    }
    let rounder = quantized.zero.literal(ROUNDER);
    let (raised, added) = match raised_float(&quantized.code) {
        Some((raised, own_zero)) => (raised.clone(), -own_zero),
        None => {
            let bits = quantized.code.cast(DType::I32) + rounder.bitcast(DType::I32);
            (bits.bitcast(DType::F32), 0.0)
        }
    };
    Some(&raised - raised.literal(ROUNDER + added + zero))
}

/// `steps`, with a division by a positive constant moved into the dividend's factors.
fn with_divisor_folded(steps: &Expr) -> Expr {
    let Kind::Binary(BinaryOp::Div, dividend, divisor) = steps.kind() else { return steps.clone() };
    let factor = divisor.as_constant().map(|divisor| divisor.to_f64().recip());
    match factor.filter(|&factor| (factor as f32).is_normal() && factor > 0.0) {
        Some(factor) => scaled(dividend, &steps.literal(factor)),
        None => steps.clone(),
    }
}

/// `expr` times a positive `factor`, which goes into the factors that it has already.
fn scaled(expr: &Expr, factor: &Expr) -> Expr {
    match expr.kind() {
        Kind::Binary(BinaryOp::Mul, a, b) if !b.uses_results() => a * (b * factor),
        Kind::Binary(op @ (BinaryOp::Max | BinaryOp::Min), a, b) if b.as_constant().is_some() => {
            scaled(a, factor).binary(*op, b * factor)
        }
        Kind::Binary(BinaryOp::Add, a, b) if expr.uses_results() => {
            let [first, second] = [a, b].map(|term| scaled(term, factor));
            match first.kind() {
                Kind::Binary(BinaryOp::Mul, a, b) => a.mul_add(b, &second),
                _ => first + second,
            }
        }
        _ => expr * factor,
    }
}
