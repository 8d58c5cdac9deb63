//! Products with quantised and 16-bit weights, of few rows as in decoding and of many.

use claret::{Precision, Profile};
use claret_graph::{Array, Expr, Format, Graph, Quantized, Tensor, ops};
use claret_kernel::DType::{self, BF16, F16, F32, U8};
use claret_kernel::ir::Blocks;
use claret_kernel::{BinaryOp, DeviceClass, MatrixUnit, Scalar, Target, UnaryOp};
use claret_schedule::Program;
use itertools::{Itertools, iproduct};

use crate::closeness::assert_close;
use crate::harness::{VENUES, Venue, check_at, constant, run, shape, sized};
use crate::nd::Nd;

/// What each block has beside its scale.
#[derive(Clone, Copy, Debug)]
enum Bias {
    None,
    ZeroPoint,
    FractionalZero,
    Offset,
    /// Codes pick from a table.
    Levels,
}

#[derive(Clone, Copy, Debug)]
enum Kind {
    Floats,
    Codes { bits: u32, block: usize, bias: Bias },
}

const Q4: Kind = Kind::Codes { bits: 4, block: 32, bias: Bias::None };

fn rounded(values: &Nd, dtype: DType) -> Nd {
    values.map(|x| Scalar::float(dtype, x).to_f64())
}

/// A layer under construction, whose input has any number of rows.
struct Layer {
    graph: Graph,
    dtype: DType,
    x: Tensor,
    depth: usize,
}

impl Layer {
    fn new(dtype: DType, depth: usize) -> Self {
        let mut graph = Graph::new();
        let x = graph.input(dtype, shape(&[-1, depth as i64]));
        Self { graph, dtype, x, depth }
    }

    fn constant(
        &mut self,
        dtype: DType,
        extents: &[usize],
        value: impl Fn(f64) -> f64,
    ) -> (Tensor, Nd) {
        let values =
            rounded(&Nd::random(extents, self.graph.tensors().len() as u32).map(value), dtype);
        let scalars = values.data.iter().map(|&x| Scalar::float(dtype, x));
        (self.graph.constant(Array::from_scalars(dtype, extents.into(), scalars).movable()), values)
    }

    fn weights(&mut self, kind: Kind, columns: usize) -> (Tensor, Nd) {
        let (dtype, depth) = (self.dtype, self.depth);
        let size = (depth as f64).sqrt().recip();
        let Kind::Codes { bits, block, bias } = kind else {
            return self.constant(dtype, &[depth, columns], |x| x * size);
        };
        let count = f64::from(1 << bits);
        let code = |x: f64| ((x + 1.0) / 2.0 * count).floor().min(count - 1.0);
        let level = |code: f64| (code * code - 4.0 * count) / count;
        let blocks = [columns, depth.div_ceil(block)];
        let (codes, code_values) = self.constant(U8, &[columns, depth], code);
        let (scales, scale_values) = self.constant(dtype, &blocks, |x| x * 4.0 * size / count);
        let (biases, bias_values) = match bias {
            Bias::None | Bias::ZeroPoint | Bias::Levels => self.constant(U8, &blocks, code),
            Bias::FractionalZero => self.constant(dtype, &blocks, |x| x + count / 2.0),
            Bias::Offset => self.constant(dtype, &blocks, |x| x * size),
        };
        let weights = self.graph.map(shape(&[depth as i64, columns as i64]), |graph, i| {
            let of_block = |values| graph.load(values, [i[1].clone(), &i[0] / block]).cast(F32);
            let middle = of_block(scales).literal(count / 2.0);
            let linear = |zero| {
                Quantized::new(
                    Format::integers(bits, 0),
                    graph.load(codes, [&i[1], &i[0]]),
                    zero,
                    of_block(scales),
                )
            };
            let quantized = match bias {
                Bias::None => linear(middle),
                Bias::ZeroPoint | Bias::FractionalZero => linear(of_block(biases)),
                Bias::Offset => Quantized { offset: of_block(biases), ..linear(middle) },
                Bias::Levels => Quantized {
                    format: Format::table((0..1 << bits).map(|code| level(code.into()) as f32)),
                    ..linear(middle.literal(0.0))
                },
            };
            Expr::from(quantized).cast(dtype)
        });
        let values = Nd::from_fn(&[depth, columns], |i| {
            let at = [i[1], i[0] / block];
            let code = code_values.at(&[i[1], i[0]]);
            let (zero, offset) = match bias {
                Bias::Levels => (code - level(code), 0.0),
                Bias::None => (count / 2.0, 0.0),
                Bias::ZeroPoint | Bias::FractionalZero => (bias_values.at(&at), 0.0),
                Bias::Offset => (count / 2.0, bias_values.at(&at)),
            };
            (code - zero) * scale_values.at(&at) + offset
        });
        (weights, values)
    }

    /// Signed bytes with a scale for each column, as DequantizeLinear has them.
    fn bytes(&mut self, scales: &[f64]) -> (Tensor, Nd) {
        let extents = [self.depth, scales.len()];
        let (codes, code_values) = self.constant(DType::I8, &extents, |x| (x * 127.0).round());
        let scales = rounded(&Nd { shape: vec![scales.len()], data: scales.to_vec() }, F32);
        let stored = constant(&mut self.graph, &scales);
        let weights = self.graph.map(shape(&extents.map(|it| it as i64)), |graph, i| {
            let scale = graph.load(stored, [&i[1]]);
            Quantized::linear(&graph.load(codes, [&i[0], &i[1]]), scale.literal(0.0), scale)
        });
        (weights, Nd::from_fn(&extents, |i| code_values.at(i) * scales.data[i[1]]))
    }

    fn linear(&mut self, x: Tensor, kind: Kind, columns: usize) -> (Tensor, Nd) {
        let (weights, values) = self.weights(kind, columns);
        (ops::matmul(&mut self.graph, x, weights).unwrap(), values)
    }

    /// The input over its root mean square, times the gains that are given back.
    fn normalized(&mut self) -> (Tensor, Nd) {
        let (gains, values) = self.constant(self.dtype, &[self.depth], |x| x + 2.0);
        let graph = &mut self.graph;
        let squares = ops::zip(graph, [self.x], |[x]| x.cast(F32) * x.cast(F32)).unwrap();
        let total = ops::reduce(graph, BinaryOp::Add, squares, &[1], ops::Reduced::Kept).unwrap();
        let norm = |[x, total, gain]: [Expr; 3]| {
            let root = (&total / total.literal(self.depth as f64)).unary(UnaryOp::Sqrt);
            (x.cast(F32) / root).cast(self.dtype) * gain
        };
        (ops::zip(graph, [self.x, total, gains], norm).unwrap(), values)
    }

    /// Checks `outputs` for each number of `rows`, in so many `configs`.
    fn check(
        &mut self,
        outputs: &[Tensor],
        rows: &[usize],
        configs: usize,
        expected: impl Fn(&Nd) -> Vec<Nd>,
    ) {
        for &output in outputs {
            self.graph.output(output);
        }
        for venue in VENUES.iter() {
            let tolerance = match self.dtype {
                BF16 => 3e-2,
                F32 if venue.precision == Precision::F32 => 1e-5,
                _ => 5e-3,
            };
            let is_gpu = venue.target.class != DeviceClass::Cpu;
            for config in (0..if is_gpu { configs } else { 1 }).map(|number| number * 7) {
                let session = venue.session(&self.graph, config);
                for &rows in rows {
                    let x = rounded(&Nd::random(&[rows, self.depth], 99), self.dtype);
                    let context =
                        format!("{}, {}, config {config}, {rows} rows", venue.name, self.dtype);
                    let got = run(&session, std::slice::from_ref(&x))
                        .unwrap_or_else(|error| panic!("{context}: {error}"));
                    for (got, expected) in got.iter().zip_eq(expected(&x)) {
                        assert_close(got, &expected, tolerance, &context);
                    }
                }
            }
        }
    }

    /// The templates of the launches for so many `rows`, on a GPU with matrix units.
    fn templates(&self, rows: i64) -> Vec<String> {
        let program =
            Program::new(self.graph.clone(), &Target::tensor_core_gpu(), Precision::F32).unwrap();
        let template = |step: &claret_schedule::Step| {
            format!("{:?}", step.choice.config).split('(').next().unwrap().to_owned()
        };
        program.plan(&[rows]).unwrap().steps.iter().map(template).collect()
    }
}

fn check_linear(
    dtype: DType,
    kind: Kind,
    [depth, columns]: [usize; 2],
    rows: &[usize],
    configs: usize,
) -> Layer {
    let mut layer = Layer::new(dtype, depth);
    let (y, weights) = layer.linear(layer.x, kind, columns);
    layer.check(&[y], rows, configs, |x| vec![x.matmul(&weights)]);
    layer
}

/// Checks few rows and many on `venue`, and says whether few take its matrix unit.
pub fn check_decoding(venue: &Venue) -> bool {
    let uses_unit = [Q4, Kind::Floats].map(|kind| {
        let mut layer = Layer::new(F16, 352);
        let (y, weights) = layer.linear(layer.x, kind, 40);
        layer.graph.output(y);
        let example = |rows| {
            let x = rounded(&Nd::random(&[rows, 352], 99), F16);
            (vec![x.clone()], vec![x.matmul(&weights)])
        };
        check_at(venue, 0, &layer.graph, &[1, 3, 11, 70].map(example));
        venue.uses_a_unit(&layer.graph, &[1])
    });
    uses_unit
        .into_iter()
        .all_equal_value()
        .expect("both kinds of weights take the unit, or neither")
}

#[test]
fn four_bits_at_any_number_of_rows() {
    for dtype in [F16, F32] {
        let layer = check_linear(dtype, Q4, [352, 40], sized(&[1, 3, 11, 70], &[1, 3, 20]), 4);
        assert_eq!(
            [1, 8, 70].map(|rows| layer.templates(rows)),
            [["Gemv"], ["Gemv"], ["Contract"]]
        );
    }
}

#[test]
fn codes_that_pick_from_a_table() {
    let kind = Kind::Codes { bits: 4, block: 64, bias: Bias::Levels };
    check_linear(F32, kind, [300, 19], &[1, 20], 1);
    check_linear(F16, kind, [128, 33], &[3], 1);
}

#[test]
fn every_width_block_and_bias() {
    let kinds = [
        (2, 16, Bias::ZeroPoint, F16),
        (2, 128, Bias::None, F32),
        (3, 16, Bias::Offset, F32),
        (4, 32, Bias::ZeroPoint, BF16),
        (4, 64, Bias::FractionalZero, F16),
        (4, 256, Bias::ZeroPoint, F32),
        (4, 128, Bias::Offset, F16),
        (8, 32, Bias::ZeroPoint, F16),
        (8, 1000, Bias::None, BF16),
    ];
    for &(bits, block, bias, dtype) in sized(&kinds[..], &kinds[..2]) {
        let layer = check_linear(dtype, Kind::Codes { bits, block, bias }, [300, 19], &[1, 20], 1);
        assert_eq!(layer.templates(1), ["Gemv"], "{bits} bits in blocks of {block}");
    }
}

/// The least local memory with which a device keeps its matrix units, in bytes.
const LEAST_UNIT_LOCAL_BYTES: u64 = 16 << 10;

fn emulated(target: Target) -> Venue {
    let device = VENUES[0].device.clone();
    Venue { name: target.name.clone(), device, target, precision: Precision::F16 }
}

fn profile(name: &str) -> Target {
    Profile::find(name).unwrap().target()
}

/// A norm and a gate leave the fewest configs: one row must be streamed, and a tile has two results.
#[test]
fn every_format_has_a_config_on_every_profile() {
    let gated = |(bits, block, bias)| {
        let kind = Kind::Codes { bits, block: block as usize, bias };
        let mut layer = Layer::new(F16, 512);
        let (x, _) = layer.normalized();
        let products = [(); 2].map(|()| layer.linear(x, kind, 32).0);
        let y = ops::zip(&mut layer.graph, products, |[gate, up]| gate * up).unwrap();
        layer.graph.output(y);
        (kind, layer.graph)
    };
    let formats = iproduct!([2, 4, 8], Blocks::LENGTHS, [Bias::None, Bias::ZeroPoint]);
    let graphs = formats.map(gated).collect_vec();

    let has_unit = |target: &Target| target.matrix_units.iter().any(|unit| unit.a_type == F16);
    let mut targets = Profile::built_in().iter().map(Profile::target).collect_vec();
    let with_units = targets.iter().filter(|it| has_unit(it) && !it.async_copy);
    let cramped = with_units.unique_by(|it| &it.matrix_units).cloned().collect_vec();
    targets.extend(
        cramped.into_iter().map(|it| it.with(|it| it.local_memory = LEAST_UNIT_LOCAL_BYTES)),
    );
    for (target, (kind, graph)) in iproduct!(sized(&targets[..], &[]), &graphs) {
        let context = format!("{kind:?} on {} with {} bytes", target.name, target.local_memory);
        let program = Program::new(graph.clone(), target, Precision::F16).unwrap();
        let plan = |rows| program.plan(&[rows]).unwrap_or_else(|it| panic!("{context}: {it}"));
        plan(1);
        let uses_unit = plan(17).steps.iter().any(|step| !step.kernel.matrix_units().is_empty());
        let reads_once = |unit: &MatrixUnit| unit.a_type == F16 && !unit.repeats_a();
        assert!(uses_unit || !target.matrix_units.iter().any(reads_once), "{context}");
    }
}

#[test]
fn padded_scales_deep_records_and_a_single_stage() {
    let cramped = profile("amd-gfx1201-rocm").with(|it| it.local_memory = LEAST_UNIT_LOCAL_BYTES);
    let cases = [
        (profile("intel-arc-b580"), 4, 128),
        (profile("amd-gfx942-rocm"), 2, 64),
        (cramped, 8, 128),
    ];
    for (target, bits, block) in sized(cases.to_vec(), Vec::new()) {
        let mut layer = Layer::new(F16, 640);
        let (y, weights) = layer.linear(layer.x, Kind::Codes { bits, block, bias: Bias::None }, 40);
        layer.graph.output(y);
        let example = |rows| {
            let x = rounded(&Nd::random(&[rows, 640], 99), F16);
            (vec![x.clone()], vec![x.matmul(&weights)])
        };
        let venue = emulated(target);
        check_at(&venue, 0, &layer.graph, &[1, 17].map(example));
        assert!(venue.uses_a_unit(&layer.graph, &[17]), "{}", venue.name);
    }
}

#[test]
fn scales_that_a_half_cannot_hold_cost_no_more_than_rounding_each_weight() {
    const DEPTH: usize = 256;
    const COLUMNS: usize = 32;
    const ORDINARY: f64 = 0.01;
    /// Weights with this scale overflow a half too, so only a product that rounds none is right.
    const HUGE: f64 = 1e5;

    let venue = emulated(Target::tensor_core_gpu());
    for scale in sized(vec![2e-8, 4e-7, 1e-5, ORDINARY, 500.0, HUGE], Vec::new()) {
        let mut scales = [ORDINARY; COLUMNS];
        scales[COLUMNS - 1] = scale;
        let mut layer = Layer::new(F32, DEPTH);
        let (weights, values) = layer.bytes(&scales);
        let y = ops::matmul(&mut layer.graph, layer.x, weights).unwrap();
        layer.graph.output(y);
        let is_normal = (ORDINARY..HUGE).contains(&scale);
        assert_eq!(venue.uses_a_unit(&layer.graph, &[1]), is_normal, "scale {scale}");

        let session = venue.session(&layer.graph, 0);
        for rows in if scale == HUGE { vec![4] } else { vec![4, 20] } {
            let x = rounded(&Nd::random(&[rows, DEPTH], 99), F16);
            let last_column = |y: &Nd| Nd::from_fn(&[rows], |i| y.at(&[i[0], COLUMNS - 1]));
            let exact = last_column(&x.matmul(&values));
            let norm = |y: &Nd| y.data.iter().map(|it| it * it).sum::<f64>().sqrt();
            let error = |y: &Nd| {
                norm(&Nd::from_fn(&[rows], |i| y.at(&[i[0], COLUMNS - 1]) - exact.at(i)))
                    / norm(&exact)
            };
            let of_weights = if is_normal || scale == HUGE {
                0.0
            } else {
                error(&x.matmul(&rounded(&values, F16)))
            };
            let got = error(&run(&session, std::slice::from_ref(&x)).unwrap()[0]);
            let allowed = of_weights + 0.5_f64.powi(10);
            assert!(got <= allowed, "scale {scale}, {rows} rows: {got} is over {allowed}");
        }
    }
}

#[test]
fn floats_of_each_width() {
    for dtype in [F16, BF16, F32] {
        let layer = check_linear(dtype, Kind::Floats, [203, 37], &[1, 7], 3);
        assert_eq!(layer.templates(1), ["Gemv"]);
    }
}

#[test]
fn a_row_that_is_longer_than_local_memory() {
    check_linear(F32, Q4, [9000, 5], &[1], 2);
    check_linear(F16, Q4, [sized(15000, 3000), 5], &[8], 2);
}

#[test]
fn a_sum_of_many_long_steps() {
    for bias in [Bias::None, Bias::ZeroPoint] {
        let kind = Kind::Codes { bits: 4, block: 32, bias };
        check_linear(F16, kind, [sized(20000, 3000), 5], &[1], 2);
    }
}

#[test]
fn split_k_with_fewer_slices_than_pieces() {
    let kind = Kind::Codes { bits: 4, block: 128, bias: Bias::None };
    check_linear(F32, kind, [sized(18944, 256), 16], &[1, 20], 1);
}

#[test]
fn codes_and_scales_are_made_again_from_their_records() {
    let targets = [VENUES[0].target.clone(), Target::plain_gpu(), Target::tensor_core_gpu()];
    let kinds = [(F16, 4, 32), (F32, 8, 256), (F32, 2, 16)];
    for (target, (dtype, bits, block)) in iproduct!(sized(&targets[..], &targets[1..2]), kinds) {
        let mut layer = Layer::new(dtype, 1024);
        let (y, _) = layer.linear(layer.x, Kind::Codes { bits, block, bias: Bias::None }, 1030);
        layer.graph.output(y);
        let array = |tensor| layer.graph.array(tensor).unwrap();
        let sources = Vec::from_iter(layer.graph.tensors().skip(1).take(2).map(array));
        let before = sources.iter().map(Array::data).collect_vec();

        let program = Program::new(layer.graph, target, Precision::F32).unwrap();
        let mut packed = vec![0; program.module().weights[0].bytes];
        program.write_weight(0, &mut packed);
        assert!(sources.iter().all(Array::can_be_released));
        program.release_sources(0, &packed.into());
        assert!(!sources.iter().any(Array::can_be_released), "{bits} bits on {}", target.name);
        assert!(sources.iter().map(Array::data).eq(before));
    }
}

#[test]
fn more_strips_than_cores() {
    check_linear(F16, Q4, [64, sized(4500, 600)], &[1], 2);
}

#[test]
fn a_norm_and_a_gate_are_one_launch_with_their_products() {
    for (dtype, kind) in [(F16, Q4), (F32, Q4), (F16, Kind::Floats)] {
        let mut layer = Layer::new(dtype, 136);
        let (x, gains) = layer.normalized();
        let (gate, gate_weights) = layer.linear(x, kind, 52);
        let (up, up_weights) = layer.linear(x, kind, 52);
        let y = ops::zip(&mut layer.graph, [gate, up], |[gate, up]| gate.unary(UnaryOp::Tanh) * up)
            .unwrap();
        layer.check(&[y], &[1, 2, 35], 3, |x| {
            let root = |row: usize| {
                ((0..136).map(|k| x.at(&[row, k]).powi(2)).sum::<f64>() / 136.0).sqrt()
            };
            let x = Nd::from_fn(&x.shape, |i| x.at(i) / root(i[0]) * gains.data[i[1]]);
            let (gate, up) = (x.matmul(&gate_weights), x.matmul(&up_weights));
            vec![Nd::from_fn(&up.shape, |i| gate.at(i).tanh() * up.at(i))]
        });
        assert_eq!(layer.templates(1), ["Gemv"]);
        assert_eq!(layer.templates(35), ["Rows", "Contract"]);
    }
}

#[test]
fn siblings_and_a_norm_that_something_else_reads() {
    let mut layer = Layer::new(F16, 128);
    let (x, gains) = layer.normalized();
    let (keys, key_weights) = layer.linear(x, Q4, 48);
    let (values, value_weights) = layer.linear(x, Q4, 48);
    layer.check(&[keys, values, x], &[1, 20], 2, |x| {
        let root =
            |row: usize| ((0..128).map(|k| x.at(&[row, k]).powi(2)).sum::<f64>() / 128.0).sqrt();
        let x = Nd::from_fn(&x.shape, |i| x.at(i) / root(i[0]) * gains.data[i[1]]);
        vec![x.matmul(&key_weights), x.matmul(&value_weights), x]
    });
    assert_eq!(layer.templates(1), ["Rows", "Gemv"]);
}

#[test]
fn tied_embeddings_are_stored_once_in_either_order() {
    const WORDS: usize = 192;
    const WIDTH: usize = 64;
    let ids = Nd { shape: vec![3], data: vec![5.0, -1.0, 100.0] };
    for (dtype, is_by_rows) in iproduct!([F32, F16], [true, false]) {
        let mut layer = Layer::new(dtype, WIDTH);
        let extents = if is_by_rows { [WORDS, WIDTH] } else { [WIDTH, WORDS] };
        let (stored, values) = layer.constant(dtype, &extents, |x| x);
        let graph = &mut layer.graph;
        let other = ops::transpose(graph, stored, &[1, 0]).unwrap();
        let (rows, columns) = if is_by_rows { (stored, other) } else { (other, stored) };
        let chosen = graph.input(DType::I64, shape(&[3]));
        let embedded = ops::gather(graph, rows, chosen, 0).unwrap();
        let logits = ops::matmul(graph, layer.x, columns).unwrap();
        graph.output(embedded);
        graph.output(logits);

        let element = |i: &[usize]| {
            let word = [5, WORDS - 1, 100][i[0]];
            values.at(&if is_by_rows { [word, i[1]] } else { [i[1], word] })
        };
        for venue in VENUES.iter().filter(|venue| venue.precision == Precision::F32) {
            let session = venue.session(graph, 0);
            let got = run(&session, &[Nd::random(&[1, WIDTH], 1), ids.clone()]).unwrap();
            assert_eq!(got[0].data, Nd::from_fn(&[3, WIDTH], element).data, "{}", venue.name);
            let is_widened = venue.target.class == DeviceClass::Cpu && !venue.target.half_panels;
            let size = if is_widened { 4 } else { dtype.size() };
            assert_eq!(session.stats().weight_bytes, WORDS * WIDTH * size, "{}", venue.name);
        }
    }
}

#[test]
fn a_padded_convolution_of_halves_takes_their_unit() {
    let mut layer = Layer::new(F16, 1);
    let (weights, _) = layer.constant(F16, &[32, 32, 3, 3], |x| x);
    let graph = &mut layer.graph;
    let image = graph.input(F16, shape(&[1, 32, 9, 9]));
    let window = ops::Window { before: 1.into(), after: 1.into(), ..ops::Window::new(3) };
    let y = ops::conv(graph, image, weights, &[window.clone(), window], 1).unwrap();
    graph.output(y);
    let program = Program::new(layer.graph, &Target::tensor_core_gpu(), Precision::F32).unwrap();
    let problem = program.plan(&[1]).unwrap().steps[0].choice.problem.clone();
    assert!(problem.contains("f16"), "{problem}");
}
