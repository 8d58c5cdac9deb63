//! Sums of products of 8-bit codes, for the targets that multiply bytes.
//!
//! With each operand as codes less a zero point that is the same throughout a sum of `K` terms,
//! `Σ(a − p)(b − q) = Σab − p·Σb − q·(Σa − K·p)`, and that holds when integers wrap too. So the
//! contraction sees only bytes, unsigned on the left and signed on the right. Operands that were
//! dequantised have their scales applied to that exact sum.

use claret_kernel::{BinaryOp, DType, Index, Scalar, Var};

use super::Product;
use super::codes::int;
use crate::ir::axes::{extents, volume};
use crate::{Array, Axes, Expr, Graph, Matrices, Op, axis_coords};

/// The sum of `codes` along `over`, for each position of `kept`.
fn sum_of_codes(graph: &mut Graph, codes: &Expr, kept: &[Var], over: &[Var]) -> Expr {
    let sums = graph.reduce(BinaryOp::Add, extents(kept), &extents(over), |_, i, k| {
        codes.with_axes(&[kept, over].concat(), &[i, k].concat()).cast(DType::I32)
    });
    graph.load(sums, kept)
}

/// The sum of each column of the right operand `b`, times `factor`.
fn column_sums(graph: &mut Graph, b: &Expr, axes: &Axes, factor: &Expr) -> Expr {
    let kept = [&axes.g[..], &axes.n].concat();
    let Some(weights) = Matrices::new(graph, b, axes) else {
        return factor * sum_of_codes(graph, b, &kept, &axes.k);
    };
    let shape = kept.iter().map(|axis| axis.extent().offset() as usize).collect();
    let known_factor = factor.as_constant().map(|factor| factor.to_i64() as i32);
    let scaled =
        |sum: i32| Scalar::int(DType::I32, sum.wrapping_mul(known_factor.unwrap_or(1)).into());
    let values = weights.column_sums().into_iter().map(scaled);
    let sums = graph.known(Array::from_scalars(DType::I32, shape, values));
    let sums = graph.load(sums, kept.iter().map(Index::from));
    if known_factor.is_some() { sums } else { factor * sums }
}

/// The definition of `product` by a contraction of bytes, which is added to `graph`.
pub(super) fn multiply(graph: &mut Graph, product: Product<'_>) -> Option<Op> {
    let terms = volume(&product.axes.k);
    let may_wrap = !terms.is_at_most(i64::from(i32::MAX) / product.largest_term());
    let Product { dtype, shape, axes, a, b } = product;
    if may_wrap && dtype.is_float() {
        return None;
    }
    let a = a.recoded(DType::U8);
    let b = b.recoded(DType::I8);
    let contraction = Op::Contract { axes: axes.clone(), a: a.codes.clone(), b: b.codes.clone() };
    let contraction = graph.push(DType::I32, shape.into(), contraction);

    let mut sum = graph.load(contraction, axis_coords(shape));
    if a.zero != int(0) {
        sum = sum - column_sums(graph, &b.codes, &axes, &a.zero);
    }
    if b.zero != int(0) {
        let row_sums = sum_of_codes(graph, &a.codes, &[&axes.g[..], &axes.m].concat(), &axes.k);
        sum = sum - b.zero * (row_sums - Expr::index(terms).cast(DType::I32) * a.zero);
    }
    Some(Op::Map(sum.cast(dtype) * (a.scale * b.scale)))
}
