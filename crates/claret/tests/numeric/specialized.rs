//! Products whose loading and multiplying are done by different work-items.
//!
//! Most have small whole numbers for operands, so that their results are exact.

use claret::{DType, Precision};
use claret_graph::ops::Reduced;
use claret_graph::{Array, Graph, Tensor, ops};
use claret_kernel::{BinaryOp, Scalar};
use itertools::Itertools;

use crate::closeness::assert_close;
use crate::contract::Conv;
use crate::harness::{VENUES, Venue, relu, run, shape};
use crate::nd::Nd;

/// So few that small products give each several tiles.
const CORES: u32 = 2;

fn venues() -> impl Iterator<Item = Venue> {
    let suits =
        |venue: &&Venue| venue.target.warp_specialization && venue.precision == Precision::F16;
    VENUES.iter().filter(suits).map(|venue| Venue {
        name: venue.name.clone(),
        device: venue.device.clone(),
        target: venue.target.clone().with(|target| target.compute_units = CORES),
        precision: venue.precision,
    })
}

/// Checks the specialised configs of `graph`: all on a GPU, and some where they are emulated.
pub fn check(graph: &Graph, dims: &[i64], inputs: &[Nd], expected: &[Nd], tolerance: f64) {
    for venue in venues() {
        let program = claret_schedule::Program::new(graph.clone(), &venue.target, venue.precision);
        let steps = program.unwrap().plan(dims).unwrap().steps;
        let of_step = |step: &claret_schedule::Step| {
            let configs = step.choice.alternatives.iter();
            configs.positions(|config| format!("{config:?}").contains("Specialized")).collect_vec()
        };
        let configs = steps.iter().flat_map(of_step).unique().collect_vec();
        let labels = steps.iter().map(|step| &step.label).collect_vec();
        assert!(!configs.is_empty(), "{} specialises none of {labels:?}", venue.name);
        let spacing = if venue.device.id() == "host" { 9 } else { 1 };
        for config in configs.into_iter().step_by(spacing) {
            let outputs = run(&venue.session(graph, config), inputs).unwrap();
            for (got, expected) in outputs.iter().zip_eq(expected) {
                assert_close(got, expected, tolerance, &format!("{}, config {config}", venue.name));
            }
        }
    }
}

fn whole(extents: &[usize], seed: u32) -> Nd {
    Nd::random(extents, seed).map(|x| (2.0 * x).round())
}

pub fn weights(graph: &mut Graph, values: &Nd, dtype: DType) -> Tensor {
    let scalars = values.data.iter().map(|&x| Scalar::float(dtype, x));
    graph.constant(Array::from_scalars(dtype, values.shape.clone(), scalars))
}

#[test]
fn a_ragged_product_with_a_residual_and_its_greatest_element() {
    let [rows, depth, columns] = [333, 200, 200];
    let mut graph = Graph::new();
    let x = graph.input(DType::F16, shape(&[-1, depth as i64]));
    let residual = graph.input(DType::F16, shape(&[-1, columns as i64]));
    let right = whole(&[depth, columns], 1);
    let w = weights(&mut graph, &right, DType::F16);
    let product = ops::matmul(&mut graph, x, w).unwrap();
    let sum = ops::binary(&mut graph, BinaryOp::Add, product, residual).unwrap();
    let y = ops::cast(&mut graph, sum, DType::F32);
    graph.output(y);
    let greatest = ops::reduce(&mut graph, BinaryOp::Max, y, &[0, 1], Reduced::Dropped).unwrap();
    graph.output(greatest);

    let inputs = [whole(&[rows, depth], 2), whole(&[rows, columns], 3)];
    let product = inputs[0].matmul(&right);
    let y = Nd::from_fn(&product.shape, |at| product.at(at) + inputs[1].at(at));
    let greatest = Nd::from_fn(&[], |_| y.data.iter().copied().fold(f64::MIN, f64::max));
    check(&graph, &[rows as i64], &inputs, &[y, greatest], 0.0);
}

#[test]
fn siblings() {
    let mut graph = Graph::new();
    let x = graph.input(DType::F16, shape(&[260, 128]));
    let rights = [1, 2].map(|seed| whole(&[128, 128], seed));
    for (number, right) in rights.iter().enumerate() {
        let w = weights(&mut graph, right, DType::F16);
        let y = ops::matmul(&mut graph, x, w).unwrap();
        let y = if number == 1 { ops::binary(&mut graph, BinaryOp::Add, y, y).unwrap() } else { y };
        graph.output(y);
    }
    let x = whole(&[260, 128], 3);
    let expected = [x.matmul(&rights[0]), x.matmul(&rights[1]).map(|y| 2.0 * y)];
    check(&graph, &[], &[x], &expected, 0.0);
}

/// Its window is gathered by async copies. The first layer only moves the channels last.
#[test]
fn a_padded_convolution() {
    let layers = [Conv::new([8, 64], 1), Conv::new([64, 64], 3), Conv::new([64, 8], 1)];
    let mut graph = Graph::new();
    let x = graph.input(DType::F32, shape(&[2, 8, 23, 25]));
    let y = layers.iter().fold(x, |x, layer| {
        let y = layer.add(&mut graph, x);
        relu(&mut graph, y)
    });
    graph.output(y);
    let x = Nd::random(&[2, 8, 23, 25], 1);
    let y = layers.iter().fold(x.clone(), |x, layer| layer.apply(&x).map(|y| y.max(0.0)));
    check(&graph, &[], &[x], &[y], 5e-3);
}
