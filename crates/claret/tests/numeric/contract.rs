//! Matrix products and convolutions.

use claret_graph::ops::{self, Window};
use claret_graph::{Graph, Tensor};
use claret_kernel::BinaryOp;
use itertools::iproduct;

use crate::harness::{
    VENUES, check, check_at, check_configs, constant, input, launches, relu, sized, wide_configs,
};
use crate::nd::Nd;

/// `x·w + bias`, for any number of rows.
pub fn dense(w: &Nd, bias: &Nd) -> Graph {
    let mut graph = Graph::new();
    let x = input(&mut graph, &[-1, w.shape[0] as i64]);
    let (w, bias) = (constant(&mut graph, w), constant(&mut graph, bias));
    let product = ops::matmul(&mut graph, x, w).unwrap();
    let y = ops::binary(&mut graph, BinaryOp::Add, product, bias).unwrap();
    graph.output(y);
    graph
}

pub fn dense_example(rows: usize, w: &Nd, bias: &Nd) -> (Vec<Nd>, Vec<Nd>) {
    let x = Nd::random(&[rows, w.shape[0]], 3);
    let product = x.matmul(w);
    (vec![x], vec![Nd::from_fn(&product.shape, |i| product.at(i) + bias.at(&i[1..]))])
}

#[test]
fn weights_at_awkward_sizes() {
    for (k, n) in [(2, 4), (31, 17), (33, 65), (64, 63), (260, 8)] {
        let (w, bias) = (Nd::random(&[k, n], 1), Nd::random(&[n], 2));
        check(&dense(&w, &bias), &[1, 15, 17, 31].map(|rows| dense_example(rows, &w, &bias)));
    }
}

#[test]
fn weights_with_many_configs() {
    let (w, bias) = (Nd::random(&[136, 132], 1), Nd::random(&[132], 2));
    check_configs(&dense(&w, &bias), &[dense_example(129, &w, &bias)], 8);
}

fn batched(a: &Nd, b: &Nd) -> Nd {
    let term = |i: &[usize], k| a.at(&[i[0], i[1], k]) * b.at(&[i[0], k, i[2]]);
    Nd::from_fn(&[a.shape[0], a.shape[1], b.shape[2]], |i| {
        (0..a.shape[2]).map(|k| term(i, k)).sum()
    })
}

pub fn batched_product(shapes: [[i64; 3]; 2]) -> Graph {
    let mut graph = Graph::new();
    let [a, b] = shapes.map(|shape| input(&mut graph, &shape));
    let product = ops::matmul(&mut graph, a, b).unwrap();
    graph.output(product);
    graph
}

pub fn batched_example([g, m, n, k]: [usize; 4]) -> (Vec<Nd>, Vec<Nd>) {
    let (a, b) = (Nd::random(&[g, m, k], 1), Nd::random(&[g, k, n], 2));
    let product = batched(&a, &b);
    (vec![a, b], vec![product])
}

#[test]
fn every_size_symbolic() {
    let sizes = [[1, 1, 1, 1], [2, 7, 19, 5], [3, 17, 31, 29], [1, 33, 65, 67]];
    check(&batched_product([[-1, -2, -4], [-1, -4, -3]]), &sizes.map(batched_example));
}

#[test]
fn constant_sizes_down_to_zero() {
    for sizes in
        [[2, 0, 8, 8], [2, 8, 0, 8], [2, 8, 8, 0], [2, 8, 8, 1], [1, 1, 8, 9], [2, 20, 36, 40]]
    {
        let [g, m, n, k] = sizes.map(|size| size as i64);
        check(&batched_product([[g, m, k], [g, k, n]]), &[batched_example(sizes)]);
    }
}

#[derive(Clone, Copy)]
pub struct Conv {
    pub channels: [usize; 2],
    pub size: usize,
    pub stride: usize,
    pub dilation: usize,
    pub padding: [usize; 2],
    pub groups: usize,
}

impl Conv {
    pub fn new(channels: [usize; 2], size: usize) -> Self {
        Self { channels, size, stride: 1, dilation: 1, padding: [size / 2; 2], groups: 1 }
    }

    pub fn weights(self) -> Nd {
        let shape = [self.channels[1], self.channels[0] / self.groups, self.size, self.size];
        Nd::random(&shape, 5).map(|x| x / 4.0)
    }

    pub fn add(self, graph: &mut Graph, x: Tensor) -> Tensor {
        let [before, after] = self.padding.map(Into::into);
        let (stride, dilation) = (self.stride as u32, self.dilation as u32);
        let window = Window { stride, dilation, before, after, ..Window::new(self.size) };
        let weights = constant(graph, &self.weights());
        ops::conv(graph, x, weights, &[window.clone(), window], self.groups as u32).unwrap()
    }

    pub fn apply(self, x: &Nd) -> Nd {
        let (w, span) = (self.weights(), (self.size - 1) * self.dilation + 1);
        let [height, width] = [2, 3].map(|axis| {
            (x.shape[axis] + self.padding[0] + self.padding[1] - span) / self.stride + 1
        });
        Nd::from_fn(&[x.shape[0], self.channels[1], height, width], |i| {
            let first = i[1] / (self.channels[1] / self.groups) * w.shape[1];
            let place = |axis: usize, tap: usize| {
                let padded = i[axis] * self.stride + tap * self.dilation;
                padded.checked_sub(self.padding[0]).filter(|&at| at < x.shape[axis])
            };
            let term = |(c, r, s)| {
                Some(x.at(&[i[0], first + c, place(2, r)?, place(3, s)?]) * w.at(&[i[1], c, r, s]))
            };
            iproduct!(0..w.shape[1], 0..self.size, 0..self.size).filter_map(term).sum()
        })
    }
}

/// Checks convolutions with a ReLU after each. All but the first read channels-last.
fn check_chain(layers: &[Conv], declared: [i64; 4], shapes: &[[usize; 4]]) {
    let mut graph = Graph::new();
    let x = input(&mut graph, &declared);
    let y = layers.iter().fold(x, |x, layer| {
        let y = layer.add(&mut graph, x);
        relu(&mut graph, y)
    });
    graph.output(y);
    let examples: Vec<_> = (shapes.iter().map(|shape| Nd::random(shape, 1)))
        .map(|x| {
            (vec![x.clone()], vec![layers.iter().fold(x, |x, it| it.apply(&x).map(|y| y.max(0.0)))])
        })
        .collect();
    check(&graph, &examples);
    assert_eq!(launches(&graph, &examples[0].0), layers.len());
}

#[test]
fn convolutions() {
    let stem = Conv { stride: 2, ..Conv::new([3, 16], 5) };
    let dilated = Conv { dilation: 2, padding: [1, 2], ..Conv::new([24, 10], 3) };
    let layers =
        [stem, Conv::new([16, 32], 3), Conv::new([32, 24], 1), dilated, Conv::new([10, 5], 2)];
    check_chain(&layers, [-1, 3, 13, 11], &[[2, 3, 13, 11]]);
}

#[test]
fn grouped_and_depthwise_convolutions() {
    let depthwise = Conv { groups: 16, stride: 2, ..Conv::new([16, 16], 3) };
    let doubling = Conv { groups: 16, ..Conv::new([16, 32], 3) };
    let layers =
        [Conv::new([2, 16], 1), depthwise, doubling, Conv { groups: 4, ..Conv::new([32, 24], 3) }];
    check_chain(&layers, [-1, 2, 9, 7], &[[1, 2, 9, 7], [3, 2, 9, 7]]);
}

#[test]
fn convolutions_of_any_image_size() {
    let layers =
        [Conv::new([3, 8], 3), Conv { stride: 2, padding: [0, 1], ..Conv::new([8, 8], 3) }];
    check_chain(&layers, [-1, 3, -2, -3], &[[1, 3, 2, 2], [2, 3, 7, 12]]);
}

/// A CPU leaves out the lines for which a slice is all padding, with and without staging by lines.
#[test]
fn deep_windows_that_are_mostly_padding() {
    let dilated = |dilation| Conv { dilation, padding: [dilation; 2], ..Conv::new([64, 6], 3) };
    let lopsided = Conv { stride: 2, padding: [4, 1], ..Conv::new([64, 3], 3) };
    let cases = [(dilated(3), [2, 5, 4]), (dilated(6), [1, 8, 5]), (lopsided, [2, 3, 6])];
    let cases = cases.into_iter().chain([(Conv::new([64, 2], 3), [2, 2, 25])]);
    for (layer, [batch, height, width]) in cases.take(sized(4, 1)) {
        let first = Conv::new([2, 64], 1);
        let mut graph = Graph::new();
        let x = input(&mut graph, &[-1, 2, -2, -3]);
        let hidden = first.add(&mut graph, x);
        let y = layer.add(&mut graph, hidden);
        graph.output(y);
        let x = Nd::random(&[batch, 2, height, width], 1);
        let examples = [(vec![x.clone()], vec![layer.apply(&first.apply(&x))])];
        let host = &VENUES[0];
        for config in 0..sized(12, 1) {
            check_at(host, config, &graph, &examples);
        }
    }
}

#[test]
fn siblings_share_a_launch() {
    let mut graph = Graph::new();
    let x = input(&mut graph, &[-1, 40]);
    let weights = [1, 2, 3].map(|seed| Nd::random(&[40, 20], seed));
    for (number, w) in weights.iter().enumerate() {
        let w = constant(&mut graph, w);
        let y = ops::matmul(&mut graph, x, w).unwrap();
        let y = if number == 1 { relu(&mut graph, y) } else { y };
        graph.output(y);
    }
    let x = Nd::random(&[19, 40], 4);
    let [q, k, v] = weights.map(|w| x.matmul(&w));
    check(&graph, &[(vec![x.clone()], vec![q, k.map(|y| y.max(0.0)), v])]);
    assert_eq!(launches(&graph, &[x]), 1);
}

#[test]
fn wide_matrix_instructions() {
    let (w, bias) = (Nd::random(&[200, 70], 1), Nd::random(&[70], 2));
    let cases = [
        (dense(&w, &bias), dense_example(70, &w, &bias), vec![70]),
        (batched_product([[1, 65, 40], [1, 40, 72]]), batched_example([1, 65, 72, 40]), vec![]),
    ];
    for venue in VENUES.iter().filter(|venue| venue.target.warp_group_mma) {
        for (graph, example, dims) in &cases {
            for config in wide_configs(venue, graph, dims).into_iter().step_by(11) {
                check_at(venue, config, graph, std::slice::from_ref(example));
            }
        }
    }
}
