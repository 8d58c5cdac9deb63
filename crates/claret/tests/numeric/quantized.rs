//! Products of 8-bit codes less their zero points. They are exact, from bytes or through floats.

use claret::Precision;
use claret_graph::fuse::Anchor;
use claret_graph::ops::{self, Window};
use claret_graph::{Array, Graph, Tensor};
use claret_kernel::DType::{self, I8, I32, U8};
use claret_kernel::Scalar;
use claret_schedule::Program;
use itertools::iproduct;

use crate::harness::{VENUES, run, shape};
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
        let centred =
            ops::zip(&mut self.graph, [codes, zero], |[x, zero]| x.cast(I32) - zero.cast(I32));
        let zero_at =
            |i: &[usize]| zeros.at(&Vec::from_iter(along.iter().zip(i).map(|(n, i)| i % n)));
        (centred.unwrap(), Nd::from_fn(extents, |i| values.at(i) - zero_at(i)))
    }

    /// Checks `result` everywhere, and that bytes give it exactly where they can be multiplied.
    fn check(mut self, result: Tensor, expected: &Nd) {
        self.graph.output(result);
        for venue in VENUES.iter().filter(|venue| venue.precision != Precision::Tf32) {
            let program = Program::new(self.graph.clone(), &venue.target, venue.precision).unwrap();
            let of_bytes =
                |anchor: &Anchor| matches!(anchor, Anchor::Contract { a, .. } if a.dtype() == U8);
            let from_bytes = program.fused().groups.iter().any(|group| of_bytes(&group.anchor));
            assert_eq!(from_bytes, venue.target.byte_panels, "{}", venue.name);
            for config in if from_bytes { 0..4 } else { 0..1 } {
                let got = run(&venue.session(&self.graph, config * 37), &self.inputs).unwrap();
                assert!(got[0].data == expected.data, "{}, config {config}", venue.name);
            }
        }
    }

    fn check_product(mut self, (a, left): (Tensor, Nd), (b, right): (Tensor, Nd)) {
        let product = ops::matmul(&mut self.graph, a, b).unwrap();
        self.check(product, &left.matmul(&right));
    }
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
fn two_activations_of_any_size() {
    let mut case = Case::default();
    let a = case.operand(U8, (&[9, 531], Symbolic(-1)), Some((&[], Input)));
    let b = case.operand(U8, (&[531, 37], Symbolic(-2)), Some((&[], Input)));
    case.check_product(a, b);
}

#[test]
fn a_convolution_pads_with_the_zero_point() {
    for (dtype, zero, groups) in [(U8, Input, 1), (I8, Constant, 2)] {
        let (mut case, channels) = (Case::default(), 22 / groups);
        let (x, image) = case.operand(dtype, (&[2, 22, 5, 6], Input), Some((&[], zero)));
        let per_filter = Some((&[48, 1, 1, 1][..], Constant));
        let (w, filter) = case.operand(I8, (&[48, channels, 3, 3], Constant), per_filter);
        let window = Window { before: 1.into(), after: 1.into(), ..Window::new(3) };
        let y = ops::conv(&mut case.graph, x, w, &[window.clone(), window], groups as u32).unwrap();
        let expected = Nd::from_fn(&[2, 48, 5, 6], |i| {
            let term = |(c, r, s): (usize, usize, usize)| {
                let row = (i[2] + r).checked_sub(1).filter(|&it| it < 5)?;
                let column = (i[3] + s).checked_sub(1).filter(|&it| it < 6)?;
                let channel = i[1] / (48 / groups) * channels + c;
                Some(image.at(&[i[0], channel, row, column]) * filter.at(&[i[1], c, r, s]))
            };
            iproduct!(0..channels, 0..3, 0..3).filter_map(term).sum()
        });
        case.check(y, &expected);
    }
}
