//! Work that follows a convolution, and so has its channels innermost.

use claret_graph::Graph;
use claret_graph::ops::{self, Window};
use claret_kernel::BinaryOp;
use itertools::iproduct;

use crate::contract::Conv;
use crate::harness::{check, constant, input};
use crate::nd::Nd;

/// Channels that fill vectors and ones that do not, with lines down to fewer than go abreast.
#[test]
fn depthwise_convolutions() {
    for (channels, size, stride, width) in [(32, 3, 1, -2), (21, 5, 2, 23), (6, 7, 1, 11)] {
        let first = Conv::new([2, channels], 1);
        let depthwise = Conv { groups: channels, stride, ..Conv::new([channels; 2], size) };
        let mut graph = Graph::new();
        let x = input(&mut graph, &[-1, 2, 3, width]);
        let features = first.add(&mut graph, x);
        let y = depthwise.add(&mut graph, features);
        graph.output(y);
        let example = |width: &i64| {
            let x = Nd::random(&[2, 2, 3, *width as usize], 1);
            (vec![x.clone()], vec![depthwise.apply(&first.apply(&x))])
        };
        let widths = if width < 0 { vec![1, 5, 19] } else { vec![width] };
        check(&graph, &Vec::from_iter(widths.iter().map(example)));
    }
}

/// The boundary is between vectors, inside one, and inside one of very many.
#[test]
fn concatenations() {
    for [left, right] in [[16, 32], [21, 13], [130, 150]] {
        let parts = [Conv::new([2, left], 1), Conv::new([2, right], 1)];
        let last = Conv::new([left + right, 4], 3);
        let mut graph = Graph::new();
        let x = input(&mut graph, &[-1, 2, 3, 5]);
        let features = parts.map(|part| part.add(&mut graph, x));
        let joined = ops::concat(&mut graph, &features, 1).unwrap();
        let y = last.add(&mut graph, joined);
        graph.output(y);
        let x = Nd::random(&[2, 2, 3, 5], 1);
        let [a, b] = parts.map(|part| part.apply(&x));
        let joined = Nd::from_fn(&[2, left + right, 3, 5], |i| match i[1].checked_sub(left) {
            Some(channel) => b.at(&ops::replaced(i, 1, channel)),
            None => a.at(i),
        });
        check(&graph, &[(vec![x], vec![last.apply(&joined)])]);
    }
}

#[test]
fn a_factor_for_each_group_of_channels() {
    let (first, mut graph) = (Conv::new([2, 18], 1), Graph::new());
    let x = input(&mut graph, &[1, 2, 3, 5]);
    let features = first.add(&mut graph, x);
    let groups = ops::reshape(&mut graph, features, crate::harness::shape(&[1, 3, 90])).unwrap();
    let means = ops::mean(&mut graph, groups, &[2], ops::Reduced::Kept).unwrap();
    let centred = ops::binary(&mut graph, BinaryOp::Sub, groups, means).unwrap();
    let centred = ops::reshape(&mut graph, centred, crate::harness::shape(&[1, 18, 3, 5])).unwrap();
    let last = Conv::new([18, 4], 3);
    let y = last.add(&mut graph, centred);
    graph.output(y);
    let x = Nd::random(&[1, 2, 3, 5], 1);
    let features = first.apply(&x);
    let mean = |group: usize| features.data[90 * group..][..90].iter().sum::<f64>() / 90.0;
    let centred = Nd::from_fn(&features.shape, |i| features.at(i) - mean(i[1] / 6));
    check(&graph, &[(vec![x], vec![last.apply(&centred)])]);
}

#[test]
fn transposed_convolutions() {
    for (size, stride, dilation, before, groups) in
        [(2, 2, 1, 0, 1), (3, 2, 1, 1, 2), (4, 3, 1, 4, 1), (3, 2, 2, 1, 1)]
    {
        let (x, w) = (Nd::random(&[2, 4, 3, 5], 1), Nd::random(&[4, 5, size, size], 2));
        let mut graph = Graph::new();
        let (image, weights) = (input(&mut graph, &[-1, 4, 3, 5]), constant(&mut graph, &w));
        let (stride32, dilation32) = (stride as u32, dilation as u32);
        let window = Window {
            stride: stride32,
            dilation: dilation32,
            before: before.into(),
            ..Window::new(size)
        };
        let windows = [window.clone(), window];
        let y = ops::conv_transpose(&mut graph, image, weights, &windows, groups as u32).unwrap();
        graph.output(y);
        let pairs = |extent: usize, at: usize| {
            let meets =
                move |&(step, tap): &(usize, usize)| step * stride + tap * dilation == at + before;
            iproduct!(0..extent, 0..size).filter(meets)
        };
        let [height, width] = [2, 4].map(|last| last * stride + (size - 1) * dilation + 1 - before);
        let expected = Nd::from_fn(&[2, 5 * groups, height, width], |i| {
            let channels = (0..4).filter(|channel| channel * groups / 4 == i[1] / 5);
            iproduct!(channels, pairs(3, i[2]), pairs(5, i[3]))
                .map(|(c, (y, down), (z, across))| {
                    x.at(&[i[0], c, y, z]) * w.at(&[c, i[1] % 5, down, across])
                })
                .sum()
        });
        check(&graph, &[(vec![x], vec![expected])]);
    }
}

/// Lines that are staged one at a time: several to a tile, and longer than one.
#[test]
fn convolutions_over_long_lines() {
    for (size, stride, declared, width) in [(3, 1, -2, 29), (3, 2, 53, 53), (5, 1, 211, 211)] {
        let first = Conv::new([2, 16], 1);
        let second = Conv { stride, ..Conv::new([16, 5], size) };
        let mut graph = Graph::new();
        let x = input(&mut graph, &[-1, 2, 3, declared]);
        let features = first.add(&mut graph, x);
        let y = second.add(&mut graph, features);
        graph.output(y);
        let x = Nd::random(&[2, 2, 3, width], 1);
        check(&graph, &[(vec![x.clone()], vec![second.apply(&first.apply(&x))])]);
    }
}
