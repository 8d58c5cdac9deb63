//! The least and the greatest element of a tensor, taken by the kernel that writes it.

use claret::Precision;
use claret_graph::ops::{self, Reduced};
use claret_graph::{Graph, Tensor};
use claret_kernel::BinaryOp::{Max, Min};
use claret_kernel::UnaryOp;

use crate::closeness::assert_close;
use crate::harness::{VENUES, constant, input, run};
use crate::nd::Nd;
use claret_kernel::{DeviceClass, Target};

const WIDTH: usize = 24;

/// Adds the outputs `x`, its two ends, and how far each element is above the least.
fn output_with_range(graph: &mut Graph, x: Tensor) {
    let all = Vec::from_iter(0..graph[x].shape.len());
    graph.output(x);
    let [least, _] = [Min, Max].map(|op| {
        let end = ops::reduce(graph, op, x, &all, Reduced::Dropped).unwrap();
        graph.output(end);
        end
    });
    let above = ops::zip(graph, [x, least], |[x, least]| x - least).unwrap();
    graph.output(above);
}

/// Checks the ends of what `make` gives for some rows, which takes one launch on its own.
fn check_range(make: impl Fn(&mut Graph, Tensor) -> Tensor) {
    let mut graph = Graph::new();
    let x = input(&mut graph, &[-1, WIDTH as i64]);
    let made = make(&mut graph, x);
    output_with_range(&mut graph, made);

    // An end that was left from the run before would spoil each of the later runs.
    let mut with_nan = Nd::random(&[3, WIDTH], 1);
    with_nan.data[WIDTH + 5] = -f64::NAN;
    let positive = Nd::random(&[37, WIDTH], 2).map(|x| x / 4.0 + 1.0);
    let inputs = [with_nan, positive.map(|x| x * 3.0), positive.map(|x| -x), positive];
    let takes_ranges = |it: &Target| it.shuffle_width.is_some() && it.class != DeviceClass::Cpu;
    let venues =
        VENUES.iter().filter(|it| takes_ranges(&it.target) && it.precision == Precision::F32);
    for (venue, config) in itertools::iproduct!(venues, [0, 37]) {
        let session = venue.session(&graph, config);
        for x in &inputs {
            let outputs = run(&session, std::slice::from_ref(x)).unwrap();
            let [made, least, greatest, above] = &outputs[..] else { unreachable!() };
            let end = |pick: fn(f64, f64) -> f64| {
                let keep_nan =
                    |a: f64, b: f64| if (a + b).is_nan() { f64::NAN } else { pick(a, b) };
                Nd::from_fn(&[], |_| made.data.iter().copied().reduce(keep_nan).unwrap())
            };
            assert_close(least, &end(f64::min), 0.0, &venue.name);
            assert_close(greatest, &end(f64::max), 0.0, &venue.name);
            assert_close(above, &made.map(|x| x - least.data[0]), 1e-6, &venue.name);
        }
        let program = claret_schedule::Program::new(graph.clone(), &venue.target, venue.precision);
        let steps = program.unwrap().plan(&[37]).unwrap().steps;
        let labels = Vec::from_iter(steps.into_iter().map(|step| step.label));
        assert!(!labels.iter().any(|it| it.starts_with("reduce 1x")), "{labels:?}");
    }
}

#[test]
fn of_rows() {
    check_range(|graph, x| ops::unary(graph, UnaryOp::Tanh, x).unwrap());
    check_range(|graph, x| ops::softmax(graph, x, &[1]).unwrap());
}

#[test]
fn of_a_product() {
    check_range(|graph, x| {
        let weights = constant(graph, &Nd::random(&[WIDTH, 19], 3).map(f64::abs));
        ops::matmul(graph, x, weights).unwrap()
    });
}

#[test]
fn of_attention() {
    check_range(|graph, x| {
        let keys = ops::transpose(graph, x, &[1, 0]).unwrap();
        let scores = ops::matmul(graph, x, keys).unwrap();
        let shares = ops::softmax(graph, scores, &[1]).unwrap();
        ops::matmul(graph, shares, x).unwrap()
    });
}
