//! What a GPU does for halves and bytes once there are enough of them to fill it.

use claret::{Precision, Target};
use claret_graph::ops::{self, Window};
use claret_graph::{Array, Expr, Graph, Quantized, Tensor};
use claret_kernel::DType::{F32, I8, U8};
use claret_kernel::{BinaryOp, Scalar, UnaryOp};
use claret_schedule::Program;
use itertools::{Itertools, iproduct};

use crate::closeness::assert_close;
use crate::contract::Conv;
use crate::harness::{VENUES, Venue, check_at, input, run, shape};
use crate::nd::Nd;

/// An emulated GPU that little work fills.
fn one_core(precision: Precision) -> Venue {
    let target = Target::tensor_core_gpu().with(|target| target.compute_units = 1);
    let device = claret::Device::host().unwrap();
    Venue { name: "one core".into(), device, target, precision }
}

/// Each launch's label and config.
fn launches(venue: &Venue, graph: &Graph, dims: &[i64]) -> Vec<String> {
    let program = Program::new(graph.clone(), &venue.target, venue.precision).unwrap();
    let steps = program.plan(dims).unwrap().steps;
    steps.iter().map(|step| format!("{} {:?}", step.label, step.choice.config)).collect()
}

/// A quantisation to `U8`.
#[derive(Clone, Copy)]
struct Grid {
    scale: f32,
    zero: f32,
}

impl Grid {
    fn quantize(self, graph: &mut Graph, x: Tensor) -> Tensor {
        let steps = |x: Expr| (x / Scalar::from(self.scale)).unary(UnaryOp::Round);
        ops::zip(graph, [x], |[x]| (steps(x) + Scalar::from(self.zero)).cast(U8)).unwrap()
    }

    fn dequantize(self, graph: &mut Graph, codes: Tensor) -> Tensor {
        let [zero, scale] = [self.zero, self.scale].map(|it| Expr::from(Scalar::from(it)));
        ops::zip(graph, [codes], |[code]| Quantized::linear(&code, zero, scale)).unwrap()
    }

    fn code(self, x: f64) -> f64 {
        ((x / f64::from(self.scale)).round_ties_even() + f64::from(self.zero)).clamp(0.0, 255.0)
    }

    fn value(self, code: f64) -> f64 {
        (code - f64::from(self.zero)) * f64::from(self.scale)
    }
}

/// Whole weights, as dequantised `I8` codes.
fn whole_weights(graph: &mut Graph, weights: &Nd) -> Tensor {
    let scalars = weights.data.iter().map(|&code| Scalar::float(I8, code));
    let codes = graph.constant(Array::from_scalars(I8, weights.shape.clone(), scalars));
    let [zero, scale] = [0.0, 1.0].map(|it| Expr::from(Scalar::float(F32, it)));
    ops::zip(graph, [codes], |[code]| Quantized::linear(&code, zero, scale)).unwrap()
}

fn random_codes(extents: &[usize], seed: u32) -> Nd {
    Nd::random(extents, seed).map(|x| (128.0 + 140.0 * x).floor().clamp(0.0, 255.0))
}

fn stem(channels: usize, size: usize, stride: usize) -> Conv {
    Conv { stride, ..Conv::new([channels, 32], size) }
}

#[test]
fn an_unfolded_image_spreads_no_infinity() {
    let venue = one_core(Precision::F16);
    let patches = Conv { padding: [0; 2], ..stem(3, 4, 4) };
    for (conv, side) in [(stem(3, 7, 2), 21), (stem(3, 5, 1), 17), (patches, 70)] {
        let mut graph = Graph::new();
        let x = input(&mut graph, &[2, conv.channels[0] as i64, -1, -2]);
        let y = conv.add(&mut graph, x);
        graph.output(y);
        assert_eq!(launches(&venue, &graph, &[8, 8]).len(), 1);
        assert_eq!(launches(&venue, &graph, &[side as i64, side as i64 + 3]).len(), 2);

        let mut x = Nd::random(&[2, conv.channels[0], side, side + 3], 1);
        for at in [6, 9].map(|diagonal| diagonal * (side + 4)) {
            x.data[at] = f64::INFINITY;
        }
        check_at(&venue, 0, &graph, &[(vec![x.clone()], vec![conv.apply(&x)])]);
    }
}

#[test]
fn an_image_is_quantised_as_it_moves_to_depth() {
    let phone = claret::Profile::find("mali-g610").unwrap().target();
    let phone = phone.with(|target| target.compute_units = 1);
    let venues = [one_core(Precision::F32), Venue { target: phone, ..one_core(Precision::F32) }];
    let grid = Grid { scale: 1.0 / 128.0, zero: 133.0 };
    for (venue, (size, stride, count)) in iproduct!(&venues, [(7, 2, 2), (5, 1, 3)]) {
        let weights = random_codes(&[32, 3, size, size], 2).map(|code| code - 128.0);
        let mut graph = Graph::new();
        let x = input(&mut graph, &[-1, 3, 23, 26]);
        let x = grid.quantize(&mut graph, x);
        let x = grid.dequantize(&mut graph, x);
        let w = whole_weights(&mut graph, &weights);
        let window = Window { stride, before: 2.into(), after: 1.into(), ..Window::new(size) };
        let y = ops::conv(&mut graph, x, w, &[window.clone(), window], 1).unwrap();
        graph.output(y);
        let steps = launches(venue, &graph, &[2]);
        assert_eq!(steps.len(), count, "{steps:?}");
        assert!(!steps[count - 1].contains(&format!("k{} ", 3 * size * size)), "{steps:?}");

        let x = Nd::random(&[2, 3, 23, 26], 1);
        let got = run(&venue.session(&graph, 0), std::slice::from_ref(&x)).unwrap();
        let expected = Nd::from_fn(&got[0].shape, |i| {
            let place = |axis: usize, tap: usize| {
                (i[axis] * stride as usize + tap).checked_sub(2).filter(|&at| at < x.shape[axis])
            };
            let term = |(c, r, s)| {
                let pixel = grid.value(grid.code(x.at(&[i[0], c, place(2, r)?, place(3, s)?])));
                Some(pixel * weights.at(&[i[1], c, r, s]))
            };
            iproduct!(0..3, 0..size, 0..size).filter_map(term).sum()
        });
        assert_close(&got[0], &expected, 0.0, "exact sums");
    }
}

#[test]
fn codes_are_pooled_sixteen_at_a_time() {
    let venue = one_core(Precision::F32);
    let from = Grid { scale: 0.25, zero: 7.0 };
    // The last can tell padding from the least code.
    for to in [from, Grid { scale: 0.5, zero: 3.0 }, Grid { scale: 1.0, zero: 90.0 }] {
        let mut graph = Graph::new();
        let x = graph.input(U8, shape(&[1, 1, -1, 64]));
        let x = from.dequantize(&mut graph, x);
        let down = Window { before: 3.into(), ..Window::new(3) };
        let y = ops::pool(&mut graph, BinaryOp::Max, x, &[down, Window::new(1)]).unwrap();
        let y = to.quantize(&mut graph, y);
        graph.output(y);
        assert!(launches(&venue, &graph, &[300])[0].contains("lanes: 16"));
        assert!(launches(&venue, &graph, &[30])[0].contains("lanes: 4"));

        let x = random_codes(&[1, 1, 300, 64], 1);
        let expected = Nd::from_fn(&[1, 1, 301, 64], |i| {
            let taps = (i[2].saturating_sub(3)..i[2]).map(|row| x.at(&[0, 0, row, i[3]]));
            to.code(taps.map(|code| from.value(code)).fold(f64::NEG_INFINITY, f64::max))
        });
        check_at(&venue, 0, &graph, &[(vec![x], vec![expected])]);
    }
}

#[test]
fn a_requantised_sum_takes_another_code_only_near_a_tie() {
    let [rows, depth, columns] = [40, 32, 48];
    let left = Grid { scale: 0.031, zero: 120.0 };
    let skip = Grid { scale: 4.7, zero: 118.0 };
    let inner = Grid { scale: 6.1, zero: 121.0 };
    let outer = Grid { scale: 3.3, zero: 9.0 };
    let weights = random_codes(&[depth, columns], 1).map(|code| code - 128.0);
    let inputs = [random_codes(&[rows, depth], 2), random_codes(&[rows, columns], 3)];

    let mut graph = Graph::new();
    let [x, residual] = [(depth, left), (columns, skip)].map(|(width, grid)| {
        let codes = graph.input(U8, shape(&[rows as i64, width as i64]));
        grid.dequantize(&mut graph, codes)
    });
    let w = whole_weights(&mut graph, &weights);
    let product = ops::matmul(&mut graph, x, w).unwrap();
    let product = inner.quantize(&mut graph, product);
    let product = inner.dequantize(&mut graph, product);
    let sum = ops::zip(&mut graph, [product, residual], |[a, b]| a + b).unwrap();
    let y = outer.quantize(&mut graph, sum);
    graph.output(y);

    // The codes that `x` may take.
    let near =
        |grid: Grid, x: f64| [-1e-4, 1e-4].map(|by| grid.code(x + by * f64::from(grid.scale)));
    let products = inputs[0].map(|code| left.value(code)).matmul(&weights);
    for venue in VENUES.iter().filter(|it| it.precision == Precision::F32) {
        let got = run(&venue.session(&graph, 0), &inputs).unwrap().remove(0);
        for (at, code) in got.data.iter().enumerate() {
            let sum = |code: f64| inner.value(code) + skip.value(inputs[1].data[at]);
            let allowed = near(inner, products.data[at]).map(|code| near(outer, sum(code)));
            assert!(allowed.iter().flatten().contains(code), "{}: element {at}", venue.name);
        }
    }
}
