//! Products of 8-bit codes, from bytes and through floats. Those of integers are exact.

use claret::Precision;
use claret_graph::fuse::Anchor;
use claret_graph::ops::{self, Window};
use claret_graph::{Array, Expr, Graph, Quantized, Tensor};
use claret_kernel::DType::{self, F32, I8, I32, U8};
use claret_kernel::Scalar;
use claret_schedule::Program;
use itertools::iproduct;

use crate::harness::{VENUES, Venue, check, check_at, constant, run, shape};
use crate::nd::Nd;

/// A graph under construction, and its inputs.
#[derive(Default)]
struct Case {
    graph: Graph,
    inputs: Vec<Nd>,
}

/// Where a tensor comes from.
#[derive(Clone, Copy)]
enum Source {
    Constant,
    Input,
    /// An input whose every extent is symbolic, numbered from this dimension down.
    Symbolic(i64),
}
use Source::{Constant, Input, Symbolic};

/// The element of `values` that broadcasts to `coords`.
fn spread(values: &Nd, coords: &[usize]) -> f64 {
    values.at(&Vec::from_iter(values.shape.iter().zip(coords).map(|(extent, at)| at % extent)))
}

impl Case {
    /// Codes that cover their type, with many at each end of it.
    fn codes(&mut self, dtype: DType, extents: &[usize], source: Source) -> (Tensor, Nd) {
        let least = Scalar::lowest(dtype).to_f64();
        let random = Nd::random(extents, self.graph.tensors().len() as _);
        let value = random.map(|x| (128.0 + 170.0 * x).floor().clamp(0.0, 255.0) + least);
        let declared = (0..).zip(extents).map(|(axis, &extent)| match source {
            Symbolic(first) => first - axis,
            _ => extent as i64,
        });
        let tensor = if let Constant = source {
            let scalars = value.data.iter().map(|&x| Scalar::float(dtype, x));
            self.graph.constant(Array::from_scalars(dtype, extents.into(), scalars))
        } else {
            self.inputs.push(value.clone());
            self.graph.input(dtype, shape(&Vec::from_iter(declared)))
        };
        (tensor, value)
    }

    /// Codes less a zero point, of which `zero` gives the shape and the source.
    fn operand(
        &mut self,
        dtype: DType,
        (extents, source): (&[usize], Source),
        zero: Option<(&[usize], Source)>,
    ) -> (Tensor, Nd) {
        let (codes, values) = self.codes(dtype, extents, source);
        let Some((along, source)) = zero else {
            return (ops::cast(&mut self.graph, codes, I32), values);
        };
        let (zero, zeros) = self.codes(dtype, along, source);
        let centred = ops::zip(&mut self.graph, [codes, zero], |[x, zero]| {
            Quantized::linear(&x, zero.cast(I32), Scalar::int(I32, 1).into())
        });
        (centred.unwrap(), Nd::from_fn(extents, |i| values.at(i) - spread(&zeros, i)))
    }

    /// Codes less one zero point, times a scale for each position of the shape `along`.
    fn dequantized(
        &mut self,
        dtype: DType,
        from: (&[usize], Source),
        along: &[usize],
    ) -> (Tensor, Nd) {
        let (codes, values) = self.codes(dtype, from.0, from.1);
        let (zero, zeros) = self.codes(dtype, &[], Constant);
        let scales = Nd::random(along, 9).map(|x| (x + 2.0) / 256.0);
        let scale = constant(&mut self.graph, &scales);
        let decode = |[x, zero, scale]: [Expr; 3]| Quantized::linear(&x, zero.cast(F32), scale);
        let floats = ops::zip(&mut self.graph, [codes, zero, scale], decode).unwrap();
        (floats, Nd::from_fn(from.0, |i| (values.at(i) - zeros.data[0]) * spread(&scales, i)))
    }

    /// Checks `result` everywhere, and that it comes from bytes wherever they can be multiplied.
    fn check(mut self, result: Tensor, expected: &Nd) {
        self.graph.output(result);
        let is_exact = self.graph[result].dtype == I32;
        if !is_exact {
            check(&self.graph, &[(self.inputs.clone(), vec![expected.clone()])]);
        }
        for venue in VENUES.iter().filter(|venue| venue.precision != Precision::Tf32) {
            let program = Program::new(self.graph.clone(), &venue.target, venue.precision).unwrap();
            let of_bytes =
                |anchor: &Anchor| matches!(anchor, Anchor::Contract { a, .. } if a.dtype() == U8);
            let from_bytes = program.fused().groups.iter().any(|group| of_bytes(&group.anchor));
            assert_eq!(from_bytes, venue.target.multiplies_bytes(), "{}", venue.name);
            for config in (0..if from_bytes { 4 } else { 1 }).filter(|_| is_exact) {
                let got = run(&venue.session(&self.graph, config * 37), &self.inputs).unwrap();
                assert!(got[0].data == expected.data, "{}, config {config}", venue.name);
            }
        }
    }

    /// Checks a 3 × 3 convolution that keeps the size of its image.
    fn check_convolution(mut self, (x, image): (Tensor, Nd), (w, filter): (Tensor, Nd)) {
        let (&[filters, channels, ..], &[batch, inputs, height, width]) =
            (&filter.shape[..], &image.shape[..])
        else {
            unreachable!("both have four axes")
        };
        let groups = inputs / channels;
        let window = Window { before: 1.into(), after: 1.into(), ..Window::new(3) };
        let y = ops::conv(&mut self.graph, x, w, &[window.clone(), window], groups as u32).unwrap();
        let expected = Nd::from_fn(&[batch, filters, height, width], |i| {
            let term = |(c, r, s): (usize, usize, usize)| {
                let row = (i[2] + r).checked_sub(1).filter(|&it| it < height)?;
                let column = (i[3] + s).checked_sub(1).filter(|&it| it < width)?;
                let channel = i[1] / (filters / groups) * channels + c;
                Some(image.at(&[i[0], channel, row, column]) * filter.at(&[i[1], c, r, s]))
            };
            iproduct!(0..channels, 0..3, 0..3).filter_map(term).sum()
        });
        self.check(y, &expected);
    }

    fn check_product(mut self, (a, left): (Tensor, Nd), (b, right): (Tensor, Nd)) {
        let product = ops::matmul(&mut self.graph, a, b).unwrap();
        self.check(product, &left.matmul(&right));
    }
}

/// Checks that a product of bytes is exact on `venue`'s matrix unit.
pub fn check_unit(venue: &Venue) {
    let graph = check_sums(venue);
    assert!(venue.uses_a_unit(&graph, &[]), "{}", venue.name);
}

/// Checks that a product of bytes is exact, and gives its graph.
pub fn check_sums(venue: &Venue) -> Graph {
    let mut case = Case::default();
    let (a, left) = case.operand(U8, (&[70, 200], Input), Some((&[], Constant)));
    let (b, right) = case.operand(I8, (&[200, 90], Constant), Some((&[], Constant)));
    let product = ops::matmul(&mut case.graph, a, b).unwrap();
    case.graph.output(product);
    for config in [0, 11] {
        let got = run(&venue.session(&case.graph, config), &case.inputs).unwrap();
        assert!(got[0].data == left.matmul(&right).data, "{}, config {config}", venue.name);
    }
    case.graph
}

#[test]
fn weights_with_a_zero_point_for_each_column() {
    // The sums pass 2²⁴, and end in the middle of a word.
    for (left, right, k) in [(U8, I8, 1101), (I8, U8, 130)] {
        let mut case = Case::default();
        let a = case.operand(left, (&[13, k], Input), Some((&[13, 1], Input)));
        let b = case.operand(right, (&[k, 70], Constant), Some((&[1, 70], Constant)));
        case.check_product(a, b);
    }
}

#[test]
fn small_weights_and_no_zero_point() {
    let mut case = Case::default();
    let a = case.operand(U8, (&[7, 18], Input), None);
    let b = case.operand(U8, (&[18, 20], Constant), Some((&[], Constant)));
    case.check_product(a, b);
}

#[test]
fn a_large_product_with_producers() {
    let mut case = Case::default();
    let (a, left) = case.operand(U8, (&[300, 400], Input), Some((&[], Constant)));
    let (b, right) = case.operand(I8, (&[400, 208], Constant), Some((&[], Constant)));
    let product = ops::matmul(&mut case.graph, a, b).unwrap();
    case.graph.output(product);
    crate::specialized::check(&case.graph, &[], &case.inputs, &[left.matmul(&right)], 0.0);
}

#[test]
fn two_activations_of_any_size() {
    let mut case = Case::default();
    let a = case.operand(U8, (&[9, 531], Symbolic(-1)), Some((&[], Input)));
    let b = case.operand(U8, (&[531, 37], Symbolic(-2)), Some((&[], Input)));
    case.check_product(a, b);
}

#[test]
fn a_convolution_pads_with_the_zero_point() {
    for (dtype, zero, groups) in [(U8, Input, 1), (I8, Constant, 2)] {
        let mut case = Case::default();
        let x = case.operand(dtype, (&[2, 22, 5, 6], Input), Some((&[], zero)));
        let per_filter = Some((&[48, 1, 1, 1][..], Constant));
        let w = case.operand(I8, (&[48, 22 / groups, 3, 3], Constant), per_filter);
        case.check_convolution(x, w);
    }
}

#[test]
fn dequantised_operands_are_multiplied_as_codes() {
    // The smaller weight is folded.
    for filters in [8, 48] {
        let mut case = Case::default();
        let x = case.dequantized(U8, (&[1, 12, 5, 6], Input), &[]);
        let w = case.dequantized(I8, (&[filters, 12, 3, 3], Constant), &[filters, 1, 1, 1]);
        case.check_convolution(x, w);
    }
}

#[test]
fn a_scale_that_varies_along_the_sum_stays_inside_it() {
    let mut case = Case::default();
    let (a, left) = case.dequantized(U8, (&[5, 80], Input), &[]);
    let (b, right) = case.dequantized(I8, (&[80, 64], Constant), &[80, 1]);
    let product = ops::matmul(&mut case.graph, a, b).unwrap();
    case.graph.output(product);
    check(&case.graph, &[(case.inputs, vec![left.matmul(&right)])]);
}

#[test]
fn a_dequantised_sum_may_pass_32_bits() {
    let (mut graph, depth) = (Graph::new(), 66_000);
    let [a, b] = [[2, depth], [depth, 4]].map(|extents| {
        let codes = graph.input(U8, shape(&extents));
        ops::cast(&mut graph, codes, F32)
    });
    let product = ops::matmul(&mut graph, a, b).unwrap();
    graph.output(product);
    let [a, b] = [[2, depth], [depth, 4]].map(|it| Nd::from_fn(&it.map(|n| n as usize), |_| 192.0));
    check_at(&VENUES[0], 0, &graph, &[(vec![a.clone(), b.clone()], vec![a.matmul(&b)])]);
}
