//! Every rewrite that changes how a result is rounded. Each is inside a function that is not exact
//! anyway, or [scales a sum of bytes](requantize).

mod requantize;

use claret_kernel::{BinaryOp, DType, DeviceClass, Target, UnaryOp};

use crate::fuse::{Anchor, Fused};
use crate::{Expr, Kind};

pub(super) fn rewrite(fused: &mut Fused, target: &Target) {
    for group in &mut fused.groups {
        let sums_bytes = matches!(&group.anchor, Anchor::Contract { a, .. } if a.dtype().is_int());
        for expr in group.exprs_mut() {
            *expr = cheaper(expr, target);
            if sums_bytes {
                *expr = requantize::cheaper(expr, target);
            }
        }
        if sums_dequantized_products(&group.anchor) {
            for store in &mut group.stores {
                store.value = requantize::cheaper(&store.value, target);
            }
        }
    }
}

/// Whether `anchor` is a quantised product that is not worth a contraction, as a depthwise
/// convolution is not.
fn sums_dequantized_products(anchor: &Anchor) -> bool {
    let Anchor::Rows(rows) = anchor else { return false };
    let [(BinaryOp::Add, term)] = &rows.reductions[..] else { return false };
    let is_dequantized = |part: &&Expr| matches!(part.kind(), Kind::Dequantize(_));
    matches!(term.kind(), Kind::Binary(BinaryOp::Mul, a, _) if a.parts().iter().any(is_dequantized))
}

fn cheaper(expr: &Expr, target: &Target) -> Expr {
    expr.edit(|part| match part.kind() {
        // An exact division costs a GPU as much as the function does.
        Kind::Unary(op @ (UnaryOp::Erf | UnaryOp::Tanh), a)
            if let Some(product) = without_division(a) =>
        {
            product.unary(*op)
        }
        Kind::Binary(BinaryOp::Add, a, b)
            if target.class != DeviceClass::Cpu
                && let Some(x) = erf_beside_one(a, b) =>
        {
            one_plus_erf(x)
        }
        _ => part,
    })
}

/// Whether values of `dtype` are computed in `F32`.
fn is_single_or_half(dtype: DType) -> bool {
    dtype == DType::F32 || dtype.is_half()
}

/// A quotient by a constant, as a product.
fn without_division(expr: &Expr) -> Option<Expr> {
    let Kind::Binary(BinaryOp::Div, a, divisor) = expr.kind() else { return None };
    let factor = divisor.as_constant()?.to_f64().recip();
    (is_single_or_half(expr.dtype()) && (factor as f32).is_normal()).then(|| {
        let a = a.cast(DType::F32);
        (&a * a.literal(factor)).cast(expr.dtype())
    })
}

/// The `x` of `erf(x) + 1`, given the two terms.
fn erf_beside_one<'a>(a: &'a Expr, b: &'a Expr) -> Option<&'a Expr> {
    [(a, b), (b, a)].into_iter().find_map(|(erf, one)| match erf.kind() {
        Kind::Unary(UnaryOp::Erf, x) if is_single_or_half(x.dtype()) && *one == x.literal(1.0) => {
            Some(x)
        }
        _ => None,
    })
}

/// The heart of GELU, for a GPU. Beside 1, `erf` need not be accurate near 0, which halves its cost.
fn one_plus_erf(x: &Expr) -> Expr {
    /// `log₂(erfc a) / a`, highest power first: a fit whose `erfc` is within 5e-8 for all `a ≥ 0`.
    const EXPONENT: [f32; 8] = [
        -4.53585e-5,
        4.455_140_2e-4,
        -1.489_491_3e-3,
        -7.744_863_4e-4,
        0.028_253_48,
        -0.148_481_47,
        -0.918_416_44,
        -1.627_908_6,
    ];
    /// The same within 1e-6, for results of 16 bits.
    const SHORT_EXPONENT: [f32; 5] =
        [-2.944_161_2e-3, 0.029_590_053, -0.148_665_64, -0.918_509_36, -1.627_889];
    let dtype = x.dtype();
    let coefficients = if dtype.is_half() { &SHORT_EXPONENT[..] } else { &EXPONENT };
    let x = x.cast(DType::F32);
    let size = x.unary(UnaryOp::Abs);
    let coefficients = coefficients.iter().map(|&it| x.literal(it.into()));
    let exponent = coefficients.reduce(|sum, next| sum.mul_add(&size, &next));
    let erfc = (exponent.expect("there are coefficients") * size).unary(UnaryOp::Exp2Normal);
    x.binary(BinaryOp::Lt, x.literal(0.0)).select(&erfc, x.literal(2.0) - &erfc).cast(dtype)
}
