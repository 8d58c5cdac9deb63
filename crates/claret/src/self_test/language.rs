//! Cases for the scalar operations, each of which puts many in one kernel.

use claret_graph::{Expr, Tensor as Node, ops};
use claret_kernel::{BinaryOp, Scalar, UnaryOp};
use itertools::{Itertools, iproduct};

use super::case::{Case, Named, named};
use crate::{DType, Precision, Target};

pub(super) fn cases(target: &Target) -> Vec<Named> {
    use DType::{BF16, F16, F32, F64, I8, I16, I32, I64, U8, U32};
    let is_supported = |dtype: &DType| match dtype {
        I64 => target.i64,
        F64 => target.f64,
        _ => true,
    };
    let dtypes = [F32, F16, BF16, I8, U8, I16, I32, U32, I64, F64].into_iter().filter(is_supported);
    let has_infinities = target.infinities;
    let exact = |dtype: DType| {
        named(format!("operations on {dtype}"), Precision::F32, move |case| {
            exact_operations(case, dtype, &edge_values(dtype, has_infinities))
        })
    };
    dtypes.map(exact).chain([named("maths functions", Precision::F32, functions)]).collect()
}

fn edge_values(dtype: DType, has_infinities: bool) -> Vec<f64> {
    let mut values = vec![0.0, 1.0, -1.0, 2.0, 3.0, -7.0, 31.0, 100.0];
    if dtype.is_float() {
        values.extend([0.5, -2.5, 0.1]);
    }
    if dtype.is_int() || has_infinities {
        values.extend([Scalar::lowest(dtype), Scalar::highest(dtype)].map(Scalar::to_f64));
    }
    if dtype.is_float() && has_infinities {
        values.push(f64::NAN);
    }
    values
}

/// The operations that every device must round alike, on each pair of `values`.
fn exact_operations(case: &mut Case, dtype: DType, values: &[f64]) -> ops::Result<Vec<Node>> {
    use BinaryOp::*;
    use UnaryOp::*;
    let (left, right): (Vec<f64>, Vec<f64>) = iproduct!(values, values).unzip();
    let operands = [left, right].map(|values| case.given(dtype, &[values.len()], values));
    case.tolerance = 0.0;

    let graph = &mut case.graph;
    let mut results = Vec::new();
    for op in [Neg, Abs, Not, Clz, Popcount, Floor, Ceil, Round, Sqrt, IsNan] {
        if op.result(dtype).is_some() {
            results.push(ops::zip(graph, operands, |[a, _]| a.unary(op).cast(dtype))?);
        }
    }
    for op in [Add, Sub, Mul, Div, Rem, Min, Max, And, Xor, Shl, Shr, Eq, Lt] {
        if op.result(dtype).is_some() {
            results.push(ops::zip(graph, operands, |[a, b]| a.binary(op, b).cast(dtype))?);
        }
    }
    for other in [DType::I8, DType::I32, DType::F16] {
        results.push(ops::zip(graph, operands, |[a, _]| a.cast(other).cast(dtype))?);
    }
    Ok(vec![ops::concat(graph, &results, 0)?])
}

fn functions(case: &mut Case) -> ops::Result<Vec<Node>> {
    use UnaryOp::*;
    let x = case.mapped_input(DType::F32, &[500], |x| 0.5 + 0.45 * x);
    let graph = &mut case.graph;
    let all = [Exp, Log, Log1p, Expm1, Erf, Sin, Cos, Tan, Asin, Atan, Sinh, Tanh, Atanh];
    let mut results: Vec<_> = all.into_iter().map(|op| ops::unary(graph, op, x)).try_collect()?;
    results.push(ops::zip(graph, [x], |[x]: [Expr; 1]| x.binary(BinaryOp::Pow, x.clone()))?);
    Ok(vec![ops::concat(graph, &results, 0)?])
}
