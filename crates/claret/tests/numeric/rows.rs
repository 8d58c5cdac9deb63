//! Elementwise work, reductions, norms and pooling.

use claret::DType;
use claret_graph::Graph;
use claret_graph::ops::{self, Window};
use claret_kernel::{BinaryOp, UnaryOp};
use itertools::iproduct;

use crate::contract::Conv;
use crate::harness::{VENUES, check, check_configs, constant, input, launches, run, shape};
use crate::nd::{Nd, softmax};

#[test]
fn broadcasts_at_awkward_sizes() {
    let mut graph = Graph::new();
    let (x, y) = (input(&mut graph, &[-1, -2]), input(&mut graph, &[-1, 1]));
    let sum = ops::binary(&mut graph, BinaryOp::Add, x, y).unwrap();
    let tanh = ops::unary(&mut graph, UnaryOp::Tanh, sum).unwrap();
    graph.output(tanh);
    let examples = [[1, 1], [3, 15], [2, 17], [7, 257]].map(|[rows, columns]| {
        let (x, y) = (Nd::random(&[rows, columns], 1), Nd::random(&[rows, 1], 2));
        let expected = Nd::from_fn(&x.shape, |i| (x.at(i) + y.at(&[i[0], 0])).tanh());
        (vec![x, y], vec![expected])
    });
    check(&graph, &examples);
}

pub fn layer_norm(width: i64, scale: &Nd) -> Graph {
    let mut graph = Graph::new();
    let (x, scale) = (input(&mut graph, &[-1, width]), constant(&mut graph, scale));
    let y = ops::layer_norm(&mut graph, x, &[1], 1e-5, scale, None).unwrap();
    graph.output(y);
    graph
}

#[test]
fn layer_norm_is_one_launch() {
    for width in [1, 7, 96, 131] {
        let (x, scale) = (Nd::random(&[5, width], 1), Nd::random(&[width], 2));
        let normalize = |row: &[f64]| {
            let mean = row.iter().sum::<f64>() / width as f64;
            let variance = row.iter().map(|x| (x - mean).powi(2)).sum::<f64>() / width as f64;
            (row.iter().zip(&scale.data))
                .map(|(x, scale)| (x - mean) / (variance + 1e-5).sqrt() * scale)
                .collect::<Vec<_>>()
        };
        let expected = Nd { data: x.data.chunks(width).flat_map(normalize).collect(), ..x.clone() };
        let graph = layer_norm(width as i64, &scale);
        check_configs(&graph, &[(vec![x.clone()], vec![expected])], 3);
        assert_eq!(launches(&graph, &[x]), 1);
    }
}

#[test]
fn a_group_norm_pools_its_channels() {
    const GROUPS: usize = 6;
    let conv = Conv::new([3, 18], 1);
    let mut graph = Graph::new();
    let x = input(&mut graph, &[-1, 3, 15, 17]);
    let channels_last = conv.add(&mut graph, x);
    let y = ops::normalize_groups(&mut graph, channels_last, GROUPS as u32, 1e-5).unwrap();
    graph.output(y);
    let normalize = |group: &[f64]| {
        let count = group.len() as f64;
        let mean = group.iter().sum::<f64>() / count;
        let variance = group.iter().map(|x| (x - mean).powi(2)).sum::<f64>() / count;
        group.iter().map(|x| (x - mean) / (variance + 1e-5).sqrt()).collect::<Vec<_>>()
    };
    let x = Nd::random(&[2, 3, 15, 17], 1).map(|x| x + 3.0);
    let image = conv.apply(&x);
    let data = image.data.chunks(image.data.len() / (2 * GROUPS)).flat_map(normalize).collect();
    check(&graph, &[(vec![x], vec![Nd { data, ..image }])]);
}

#[test]
fn one_plus_erf_is_as_accurate_as_its_sum_can_be() {
    let mut graph = Graph::new();
    let (x, one) = (input(&mut graph, &[-1]), constant(&mut graph, &Nd::from_fn(&[], |_| 1.0)));
    let erf = ops::unary(&mut graph, UnaryOp::Erf, x).unwrap();
    let sum = ops::binary(&mut graph, BinaryOp::Add, erf, one).unwrap();
    graph.output(sum);
    let far = [1e-30, 20.0, 1e10, 3e38, f64::INFINITY].into_iter().flat_map(|x| [x, -x]);
    let data: Vec<_> =
        (-3000..3000).map(|at| f64::from(at) / 512.0).chain(far).chain([f64::NAN]).collect();
    let x = Nd { shape: vec![data.len()], data };
    for venue in VENUES.iter() {
        for (&x, got) in x
            .data
            .iter()
            .zip(&run(&venue.session(&graph, 0), std::slice::from_ref(&x)).unwrap()[0].data)
        {
            let expected =
                1.0 + claret_kernel::Scalar::float(DType::F64, x).unary(UnaryOp::Erf).to_f64();
            let allowed = if x.abs() < 20.0 { 2.4e-7 } else { 0.0 };
            assert!(
                (got - expected).abs() <= allowed || (x.is_nan() && got.is_nan()),
                "{}: {got} at {x}",
                venue.name
            );
        }
    }
}

#[test]
fn softmax_along_each_axis() {
    for (axis, declared) in [(0, [-1, 12]), (1, [-1, -2])] {
        let mut graph = Graph::new();
        let x = input(&mut graph, &declared);
        let y = ops::softmax(&mut graph, x, &[axis]).unwrap();
        graph.output(y);
        let examples = [1, 17, 31].map(|length| {
            let x = Nd::random(&if axis == 0 { [length, 12] } else { [3, length] }, 1)
                .map(|x| 64.0 * x);
            let line = |i: &[usize]| {
                (0..length).map(|at| x.at(&ops::replaced(i, axis, at))).collect::<Vec<_>>()
            };
            (vec![x.clone()], vec![Nd::from_fn(&x.shape, |i| softmax(&line(i))[i[axis]])])
        });
        check_configs(&graph, &examples, 3);
        assert_eq!(launches(&graph, &examples[0].0), 1);
    }
}

#[test]
fn reductions_over_scattered_axes() {
    for (op, dtype, middle) in [
        (BinaryOp::Add, DType::F32, 0),
        (BinaryOp::Max, DType::F32, 5),
        (BinaryOp::Add, DType::I64, 5),
    ] {
        let mut graph = Graph::new();
        let x = graph.input(dtype, shape(&[middle, 3, 37]));
        let y = ops::reduce(&mut graph, op, x, &[0, 2], ops::Reduced::Dropped).unwrap();
        graph.output(y);
        let x = Nd::random(&[middle as usize, 3, 37], 1).map(|x| (100.0 * x).round() - 200.0);
        let expected = Nd::from_fn(&[3], |i| {
            let values = iproduct!(0..middle as usize, 0..37).map(|(a, b)| x.at(&[a, i[0], b]));
            if op == BinaryOp::Add { values.sum() } else { values.fold(f64::MIN, f64::max) }
        });
        check_configs(&graph, &[(vec![x], vec![expected])], 2);
    }
}

#[test]
fn a_few_long_columns() {
    let mut graph = Graph::new();
    let x = input(&mut graph, &[1031, 4]);
    let y = ops::reduce(&mut graph, BinaryOp::Add, x, &[0], ops::Reduced::Dropped).unwrap();
    graph.output(y);
    let x = Nd::random(&[1031, 4], 1);
    let sums = Nd::from_fn(&[4], |i| (0..1031).map(|row| x.at(&[row, i[0]])).sum());
    check_configs(&graph, &[(vec![x], vec![sums])], 6);
}

#[test]
fn pooling_after_a_convolution() {
    let (mut graph, conv) = (Graph::new(), Conv::new([2, 20], 1));
    let x = input(&mut graph, &[-1, 2, 9, 9]);
    let features = conv.add(&mut graph, x);
    let window = Window { stride: 2, before: 1.into(), after: 1.into(), ..Window::new(3) };
    let pooled = ops::pool(&mut graph, BinaryOp::Max, features, &[window.clone(), window]).unwrap();
    let means = ops::mean(&mut graph, pooled, &[2, 3], ops::Reduced::Dropped).unwrap();
    graph.output(means);
    let x = Nd::random(&[3, 2, 9, 9], 1);
    let features = conv.apply(&x);
    let expected = Nd::from_fn(&[3, 20], |i| {
        let taps = |step: usize| (2 * step).saturating_sub(1)..(2 * step + 2).min(9);
        let largest = |(y, x)| {
            iproduct!(taps(y), taps(x))
                .map(|(y, x)| features.at(&[i[0], i[1], y, x]))
                .fold(f64::MIN, f64::max)
        };
        iproduct!(0..5, 0..5).map(largest).sum::<f64>() / 25.0
    });
    check_configs(&graph, &[(vec![x], vec![expected])], 3);
}

#[test]
fn a_bad_index_fails_that_run_only() {
    let (mut graph, table) = (Graph::new(), Nd::random(&[11, 20], 1));
    let (indices, rows) = (graph.input(DType::I64, shape(&[-1])), constant(&mut graph, &table));
    graph.set_origin("the lookup".into());
    let picked = ops::gather(&mut graph, rows, indices, 0).unwrap();
    graph.output(picked);
    let indices = |values: &[f64]| vec![Nd { shape: vec![values.len()], data: values.to_vec() }];
    let good = indices(&[0.0, 10.0, -1.0, -11.0, 4.0]);
    let expected = Nd::from_fn(&[5, 20], |i| table.at(&[[0, 10, 10, 0, 4][i[0]], i[1]]));
    for venue in VENUES.iter() {
        let session = venue.session(&graph, 0);
        for bad in [11.0, -12.0, 4294967296.0, -9e18] {
            let error = run(&session, &indices(&[1.0, bad])).unwrap_err().to_string();
            assert!(error.contains("the lookup"), "{}: {error}", venue.name);
            assert_eq!(run(&session, &good).unwrap()[0].data, expected.data, "{}", venue.name);
        }
    }
}
