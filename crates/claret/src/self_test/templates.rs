//! A case for each template, with sizes that no tile divides.

use claret_graph::ops::{self, Cell, Direction, Order, Phase, Picks, Recurrence, Scan, Window};
use claret_graph::{Expr, Format, Quantized, Tensor as Node};
use claret_kernel::{Index, Scalar, UnaryOp};
use itertools::iproduct;

use super::case::{Case, Named, named};
use crate::DType::{F16, F32, I8, I32, U8};
use crate::Precision;

type Outputs = ops::Result<Vec<Node>>;
type Define = fn(&mut Case) -> Outputs;

pub(super) fn cases() -> Vec<Named> {
    let of_each_precision: [(&str, Define); 6] = [
        ("matrix product", |case| product(case, [150, 200, 136])),
        ("convolution", |case| convolution(case, 1)),
        ("matrix-vector product", |case| product(case, [1, 520, 300])),
        ("4-bit weights, one row", |case| four_bits(case, 1)),
        ("4-bit weights, many rows", |case| four_bits(case, 70)),
        ("attention", attention),
    ];
    let others: [(&str, Define); 8] = [
        ("product of bytes", bytes),
        ("depthwise convolution", |case| convolution(case, CHANNELS)),
        ("softmax", softmax),
        ("scan", scan),
        ("sort", sort),
        ("scatter", scatter),
        ("non-maximum suppression", suppression),
        ("recurrent layer", recurrent),
    ];
    let twice = iproduct!(of_each_precision, [Precision::F32, Precision::F16]).map(
        |((name, define), precision)| named(format!("{name} at {precision}"), precision, define),
    );
    twice.chain(others.map(|(name, define)| named(name, Precision::F32, define))).collect()
}

pub(super) fn product(case: &mut Case, [rows, depth, columns]: [usize; 3]) -> Outputs {
    let x = case.input(&[rows, depth]);
    let weights = case.weight(F32, &[depth, columns], |x| x);
    Ok(vec![ops::matmul(&mut case.graph, x, weights)?])
}

const CHANNELS: usize = 24;

fn convolution(case: &mut Case, groups: usize) -> Outputs {
    let image = case.input(&[2, CHANNELS, 15, 17]);
    let weights = case.weight(F32, &[CHANNELS, CHANNELS / groups, 3, 3], |x| x);
    let window = Window { before: 1.into(), after: 1.into(), ..Window::new(3) };
    Ok(vec![ops::conv(&mut case.graph, image, weights, &[window.clone(), window], groups as u32)?])
}

fn four_bits(case: &mut Case, rows: usize) -> Outputs {
    const DEPTH: usize = 352;
    const COLUMNS: usize = 72;
    const BLOCK: usize = 32;
    let x = case.input(&[rows, DEPTH]);
    let codes = case.weight(U8, &[COLUMNS, DEPTH], |x| (8.0 * x + 8.0).floor());
    let scales = case.weight(F16, &[COLUMNS, DEPTH / BLOCK], |x| x / 8.0);
    let weights = case.graph.map(vec![DEPTH.into(), COLUMNS.into()], |graph, i| {
        let scale = graph.load(scales, [i[1].clone(), &i[0] / BLOCK]).cast(F32);
        let code = graph.load(codes, [&i[1], &i[0]]);
        Expr::from(Quantized::new(Format::integers(4, 0), code, scale.literal(8.0), scale))
    });
    Ok(vec![ops::matmul(&mut case.graph, x, weights)?])
}

fn attention(case: &mut Case) -> Outputs {
    let queries = case.input(&[3, 37, 64]);
    let keys = case.input(&[3, 75, 64]);
    let values = case.input(&[3, 75, 64]);
    let graph = &mut case.graph;
    let keys = ops::transpose(graph, keys, &[0, 2, 1])?;
    let scores = ops::matmul(graph, queries, keys)?;
    let weights = ops::softmax(graph, scores, &[2])?;
    Ok(vec![ops::matmul(graph, weights, values)?])
}

fn bytes(case: &mut Case) -> Outputs {
    let left = case.mapped_input(U8, &[70, 200], |x| (128.0 * x + 128.0).floor());
    let right = case.weight(I8, &[200, 90], |x| (128.0 * x).floor());
    let graph = &mut case.graph;
    let number = |value| Expr::from(Scalar::int(I32, value));
    let less = |zero| move |[x]: [Expr; 1]| Quantized::linear(&x, number(zero), number(1));
    let left = ops::zip(graph, [left], less(3))?;
    let right = ops::zip(graph, [right], less(-2))?;
    Ok(vec![ops::matmul(graph, left, right)?])
}

fn softmax(case: &mut Case) -> Outputs {
    let x = case.mapped_input(F32, &[9, 1500], |x| 8.0 * x);
    Ok(vec![ops::softmax(&mut case.graph, x, &[1])?])
}

fn scan(case: &mut Case) -> Outputs {
    let x = case.mapped_input(I32, &[2, 30_000], |x| 100.0 * x);
    Ok(vec![ops::scan(&mut case.graph, x, 1, Scan::SUM)?])
}

fn sort(case: &mut Case) -> Outputs {
    let x = case.input(&[2, 9000]);
    case.tolerance = 0.0;
    let sorted = ops::sort(&mut case.graph, x, 1, Order::Descending)?;
    Ok(vec![sorted.values, ops::cast(&mut case.graph, sorted.indices, I32)])
}

fn scatter(case: &mut Case) -> Outputs {
    let x = case.input(&[200]);
    let indices = case.mapped_input(I32, &[900], |x| 199.0 * x);
    let updates = case.input(&[900]);
    Ok(vec![ops::scatter_elements(&mut case.graph, [x, indices, updates], 0, None)?])
}

fn suppression(case: &mut Case) -> Outputs {
    // Whole corners have exact areas, so no rounding decides whether two boxes overlap.
    let given = ops::Suppression {
        boxes: case.mapped_input(F32, &[1, 300, 4], |x| (20.0 * x).round()),
        scores: case.input(&[1, 1, 300]),
        labels: None,
        thresholds: case.given(F32, &[1], vec![0.25]),
        limit: Index::from(300),
        picks: Picks::Padded,
    };
    Ok(ops::non_max_suppression(&mut case.graph, &given)?.into())
}

fn recurrent(case: &mut Case) -> Outputs {
    const HIDDEN: usize = 40;
    let update = |_, cell: &Cell| vec![(&cell.inputs[0] + &cell.products[0]).unary(UnaryOp::Tanh)];
    let weights = case.weight(F32, &[1, HIDDEN, HIDDEN], |x| x / 8.0);
    let layer = Recurrence {
        projected: case.input(&[11, 3, 1, HIDDEN]),
        states: vec![case.input(&[1, 3, HIDDEN])],
        parameters: None,
        lengths: None,
        directions: vec![Direction::Forward],
        phases: vec![Phase { weights, operand: 0, update: &update }],
    };
    ops::recurrent(&mut case.graph, &layer)
}
