//! The epilogue of a product of bytes, whose arithmetic can take longer than the product does.
//!
//! Its scales become one factor for each column, as in every runtime's integer kernels, so a result
//! within a rounding error of a tie may take the other code. And nothing is converted between floats
//! and bytes, which a GPU does at an eighth of its speed.

use claret_kernel::{BinaryOp, DType, DeviceClass, Scalar, Target};

use crate::{Expr, Kind, Quantized};

/// Added to a small float, this rounds it to a whole number, and leaves that in its low bits.
const ROUNDER: f64 = 1.5 * (1 << 23) as f64;
/// The steps from the lowest code to the highest.
const BYTE_SPAN: f64 = 255.0;

pub(super) fn cheaper(expr: &Expr, target: &Target) -> Expr {
    expr.edit(|part| match part.kind() {
        Kind::Dequantize(quantized) if let Some(steps) = steps(quantized) => {
            steps * &quantized.scale
        }
        _ if let Some((steps, zero)) = part.as_rounding() => {
            requantized(steps, zero, part.dtype(), target)
        }
        _ => part,
    })
}

fn int(value: f64) -> Expr {
    Scalar::float(DType::I32, value).into()
}

/// The code that is `steps` from `zero`, rounded and saturated.
fn requantized(steps: &Expr, zero: f64, dtype: DType, target: &Target) -> Expr {
    let Some((dividend, factor)) = as_scaling(steps) else { return rounded(steps, zero, dtype) };
    // Scales that are powers of two make exact ties common, and those stay exact.
    let may_rescale = factor.log2().fract() != 0.0 && ((factor / BYTE_SPAN) as f32).is_normal();
    if target.class == DeviceClass::Cpu || !may_rescale {
        return rounded(
            &affine(dividend, &steps.literal(factor), &steps.literal(0.0)),
            zero,
            dtype,
        );
    }

    let lowest = Scalar::lowest(dtype).to_f64();
    let offset = steps.literal((zero - lowest) / BYTE_SPAN);
    let fraction = saturated(&affine(dividend, &steps.literal(factor / BYTE_SPAN), &offset));
    let raised = fraction.mul_add(&steps.literal(BYTE_SPAN), &steps.literal(ROUNDER));
    code_in(&raised, lowest, dtype)
}

/// `x` within 0 and 1, or 0 if it is NaN. A GPU does that in one instruction, at its full speed.
fn saturated(x: &Expr) -> Expr {
    let [zero, one] = [0.0, 1.0].map(|bound| x.literal(bound));
    let positive = zero.binary(BinaryOp::Lt, x).select(x, &zero);
    positive.binary(BinaryOp::Lt, &one).select(&positive, &one)
}

/// The whole number in the low bits of `raised`, plus `zero`.
fn code_in(raised: &Expr, zero: f64, dtype: DType) -> Expr {
    (raised.bitcast(DType::I32) + int(zero)).cast(dtype)
}

/// As [`requantized`], from `steps` just as they are.
fn rounded(steps: &Expr, zero: f64, dtype: DType) -> Expr {
    let bound = |code: Scalar| steps.literal(code.to_f64() - zero);
    let within = steps
        .binary(BinaryOp::Max, bound(Scalar::lowest(dtype)))
        .binary(BinaryOp::Min, bound(Scalar::highest(dtype)));
    code_in(&(within + steps.literal(ROUNDER)), zero, dtype)
}

/// The float that [`code_in`] took `code` from, if it did, and its zero point.
fn raised_float(code: &Expr) -> Option<(&Expr, f64)> {
    let Kind::Cast(sum) = code.kind() else { return None };
    let Kind::Binary(BinaryOp::Add, bits, zero) = sum.kind() else { return None };
    let Kind::Bitcast(raised) = bits.kind() else { return None };
    let (Kind::Binary(BinaryOp::Add, _, rounder) | Kind::MulAdd(_, _, rounder)) = raised.kind()
    else {
        return None;
    };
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

/// What `steps` divides, and the reciprocal of its divisor, if that is a positive constant.
fn as_scaling(steps: &Expr) -> Option<(&Expr, f64)> {
    let Kind::Binary(BinaryOp::Div, dividend, divisor) = steps.kind() else { return None };
    let factor = divisor.as_constant()?.to_f64().recip();
    ((factor as f32).is_normal() && factor > 0.0).then_some((dividend, factor))
}

/// `expr * factor + offset`. The factor is positive, and goes into those that `expr` has already.
fn affine(expr: &Expr, factor: &Expr, offset: &Expr) -> Expr {
    let product = |a: &Expr, b: &Expr| match *offset == offset.literal(0.0) {
        true => a * b,
        false if a.as_constant().is_some() => a * b + offset,
        false => a.mul_add(b, offset),
    };
    match expr.kind() {
        Kind::Binary(BinaryOp::Mul, a, b) if !b.uses_results() => product(a, &(b * factor)),
        Kind::Binary(op @ (BinaryOp::Max | BinaryOp::Min), a, b)
            if b.as_constant().and(offset.as_constant()).is_some() =>
        {
            affine(a, factor, offset).binary(*op, product(b, factor))
        }
        Kind::Binary(BinaryOp::Add, a, b) if expr.uses_results() => {
            let (late, early) = if a.uses_results() { (a, b) } else { (b, a) };
            affine(late, factor, &affine(early, factor, offset))
        }
        _ => product(expr, factor),
    }
}
