//! The cases that are timed: two that measure a device's limits, and products that those bound.

use claret_graph::{Expr, Kind, Tensor as Node, ops};

use super::case::{Case, Named, Work, named};
use super::templates::product;
use crate::{DType, DeviceClass, Precision, Target};

pub(super) fn cases(target: &Target) -> Vec<Named> {
    // A card needs more work to fill it, and has a larger cache to overflow.
    let side: usize = if target.class == DeviceClass::Discrete { 8192 } else { 2048 };
    let square = move |case: &mut Case| {
        let size = side / 4;
        case.work = Some(Work::Flops(2 * size.pow(3)));
        product(case, [size; 3])
    };
    vec![
        named("speed of memory", Precision::F32, move |case| negation(case, side * side / 2)),
        named("speed of a matrix-vector product", Precision::F32, move |case| {
            case.work = Some(Work::Bytes(side * side * size_of::<f32>()));
            product(case, [1, side, side])
        }),
        named("speed of arithmetic", Precision::F32, move |case| arithmetic(case, side * side / 8)),
        named("speed of a matrix product at f32", Precision::F32, square),
        named("speed of a matrix product at f16", Precision::F16, square),
    ]
}

fn negation(case: &mut Case, count: usize) -> ops::Result<Vec<Node>> {
    case.work = Some(Work::Bytes(2 * count * size_of::<f32>()));
    let x = case.input(&[count]);
    Ok(vec![ops::unary(&mut case.graph, claret_kernel::UnaryOp::Neg, x)?])
}

/// Polynomials by Horner's rule, several so that no multiply-add waits for the one before it.
fn arithmetic(case: &mut Case, count: usize) -> ops::Result<Vec<Node>> {
    const CHAINS: usize = 8;
    const DEGREE: usize = 24;
    case.work = Some(Work::Flops(2 * CHAINS * DEGREE * count));
    let x = case.input(&[count]);
    let polynomials = |[x]: [Expr; 1]| {
        let polynomial = |chain: usize| {
            let first = x.literal(chain as f64 + 2.0);
            (0..DEGREE).fold(first, |sum, _| {
                Expr::new(DType::F32, Kind::MulAdd(sum, x.clone(), x.clone()))
            })
        };
        (0..CHAINS).map(polynomial).reduce(|a, b| a + b).expect("there are chains")
    };
    Ok(vec![ops::zip(&mut case.graph, [x], polynomials)?])
}
