//! Kernels that are written in OpenCL C.

#![allow(unsafe_code)]

#[path = "../../examples/opencl_kernel.rs"]
#[expect(dead_code)]
mod example;

use claret::expr::{self, Array, Definition, Index};
use claret::kernel::TextArgument::{Constant, Input, Local, Output, Scratch, Size};
use claret::kernel::{Range, Routine, Scalar, Text, TextArgument};
use claret::ops::{Operator, Ops};
use claret::{DType, Model, Profile, SessionOptions, Stage, Target};
use claret_testing::notation;

use crate::{devices, floats};

const SOURCE: &str = "
kernel void scale(float by, global float *y, int n, global const float *x) {
    if (get_global_id(0) < n) y[get_global_id(0)] = by * x[get_global_id(0)] + OFFSET;
}
kernel void positions(global float *y) {
    size_t row = get_global_id(2) * get_global_size(1) + get_global_id(1);
    y[row * get_global_size(0) + get_global_id(0)] =
        1000 * get_work_dim() + 100 * get_global_id(2) + 10 * get_global_id(1) + get_global_id(0);
}
__attribute__((reqd_work_group_size(4, 1, 1)))
kernel void in_fours(global float *y, local float *spare) { y[get_global_id(0)] = 4; }";

fn text(entry: &str) -> Text {
    Text::new(SOURCE, entry).with_options("-D OFFSET=1")
}

/// Gives floats of its input's shape. It is told their number, and is only run once by an `Ops`.
#[derive(Hash)]
struct Launches(fn(&mut Routine<'_>, &Index));

impl Operator for Launches {
    fn define(&self, d: &mut Definition, inputs: &[Array]) -> expr::Result<Vec<Array>> {
        let Self(write) = *self;
        let shape = inputs[0].shape().to_vec();
        let count: Index = shape.iter().product();
        let outputs = [(DType::F32, shape)];
        // SAFETY: each test's launches stay inside `count` elements, or are refused.
        let outputs =
            unsafe { d.kernels("test", &[&inputs[0]], outputs, move |r| write(r, &count)) };
        Ok(outputs?.into())
    }
}

/// What `write` makes of 0 to 11 on each device.
fn outcomes(write: fn(&mut Routine<'_>, &Index)) -> Vec<claret::Result<Vec<f32>>> {
    let x = floats(&[12], (0..12).map(|it| it as f32));
    let run = |device| Ops::new(device).run(&Launches(write), &[&x])?[0].to_vec();
    devices().iter().map(run).collect()
}

#[track_caller]
fn assert_gives(write: fn(&mut Routine<'_>, &Index), expected: impl Fn(usize) -> usize) {
    for outcome in outcomes(write) {
        assert_eq!(outcome.unwrap(), Vec::from_iter((0..12).map(|at| expected(at) as f32)));
    }
}

#[track_caller]
fn assert_refused(write: fn(&mut Routine<'_>, &Index), expected: &str) {
    for outcome in outcomes(write) {
        let message = outcome.unwrap_err().to_string();
        assert!(message.contains(expected), "{message}");
    }
}

fn scale(routine: &mut Routine<'_>, arguments: &[TextArgument]) {
    routine.launch_text(&text("scale"), Range::items([12]), arguments);
}

fn two() -> TextArgument {
    Constant(2.0.into())
}

#[test]
fn the_example_runs() {
    for device in devices() {
        example::run(&Ops::new(&device)).unwrap();
    }
}

#[test]
fn text_shares_scratch_with_a_builder_kernel() {
    let write = |routine: &mut Routine<'_>, n: &Index| {
        let between = routine.scratch(DType::F32, n);
        let arguments = [two(), Scratch(between), Size(n.clone()), Input(0)];
        routine.launch_text(&text("scale"), Range::groups([n.div_ceil(8)], [8]), &arguments);
        routine.for_each("reverse", n, |k, at| {
            k.output(0).at(at).store(k.buffer(between).at(k.size(n) - 1 - at).load());
        });
    };
    assert_gives(write, |at| 2 * (11 - at) + 1);
}

#[test]
fn a_range_has_its_own_dimensions() {
    assert_gives(
        |r, n| r.launch_text(&text("positions"), Range::items([n]), &[Output(0)]),
        |at| 1000 + at,
    );
    assert_gives(
        |r, _| r.launch_text(&text("positions"), Range::groups([2, 1], [2, 3]), &[Output(0)]),
        |at| 2000 + at / 4 * 10 + at % 4,
    );
    assert_gives(
        |r, _| r.launch_text(&text("positions"), Range::items([2, 3, 2]), &[Output(0)]),
        |at| 3000 + at / 6 * 100 + at / 2 % 3 * 10 + at % 2,
    );
}

#[test]
fn wrong_arguments_are_named() {
    assert_refused(|r, _| scale(r, &[two()]), "it has 4 parameters, but is given 1 arguments");
    assert_refused(
        |r, n| scale(r, &[Size(n.clone()), Output(0), Size(n.clone()), Input(0)]),
        "its parameter `float by` is given a scalar of i32",
    );
    assert_refused(
        |r, _| scale(r, &[two(), Output(0), Constant(Scalar::int(DType::I16, 1)), Input(0)]),
        "its parameter `int n` is given a scalar of i16",
    );
    assert_refused(
        |r, n| scale(r, &[two(), Local(48), Size(n.clone()), Input(0)]),
        "its parameter `global float* y` is given local memory",
    );
    assert_refused(
        |r, n| {
            let integers = r.scratch(DType::I32, n);
            scale(r, &[two(), Output(0), Size(n.clone()), Scratch(integers)]);
        },
        "its parameter `global float* x` is given a tensor of i32",
    );
    assert_refused(
        |r, n| scale(r, &[two(), Output(0), Size(n.clone()), Input(1)]),
        "the operator has no Input(1)",
    );
}

#[test]
fn work_groups_are_checked() {
    fn in_fours(routine: &mut Routine<'_>, range: Range, local_bytes: u32) {
        routine.launch_text(&text("in_fours"), range, &[Output(0), Local(local_bytes)]);
    }
    assert_gives(|r, _| in_fours(r, Range::groups([3], [4]), 4), |_| 4);
    assert_refused(|r, _| in_fours(r, Range::items([12]), 4), "requires work-groups of [4, 1, 1]");
    assert_refused(|r, _| in_fours(r, Range::groups([3], [4]), 1 << 30), "bytes of local memory");
    assert_refused(|r, _| in_fours(r, Range::groups([1], [1 << 20]), 4), "the work-group is");
}

#[test]
fn text_that_does_not_build_gives_the_log() {
    assert_refused(
        |r, n| r.launch_text(&Text::new(SOURCE, "positions"), Range::items([n]), &[Output(0)]),
        "OFFSET",
    );
    assert_refused(
        |r, n| r.launch_text(&Text::new("", "empty"), Range::items([n]), &[Output(0)]),
        r#"no kernel "empty"; its kernels are []"#,
    );
    assert_refused(
        |r, n| r.launch_text(&text("absent"), Range::items([n]), &[Output(0)]),
        r#"no kernel "absent"; its kernels are ["scale", "positions", "in_fours"]"#,
    );
}

/// The product makes the node's neighbours candidates for images, and the rest for merging.
fn model() -> Model {
    let nodes = ["a = Neg(x)", "b = mine.Unit(a) epsilon=0.0", "y = MatMul(b,w)"];
    let graph = notation::graph(&[("x", "f32[rows,4]")], &[("w", "f32[4,4]")], &nodes);
    let model = Model::from_bytes(notation::encode(graph, 21, vec![])).unwrap();
    model.with_operator("mine", "Unit", |attributes| {
        Ok(example::NormalizeRows { epsilon: attributes.float("epsilon")?.unwrap_or(1.0).into() })
    })
}

#[test]
fn a_node_runs_at_any_size_and_for_any_target() {
    let own = SessionOptions::new().poison(true);
    let mut sessions = Vec::from_iter(devices().iter().map(|it| own.build(&model(), it).unwrap()));
    sessions.push(own.target(Target::plain_gpu()).build(&model(), &devices()[0]).unwrap());
    for session in sessions {
        for rows in [5, 6, 1, 0] {
            let x = floats(&[rows, 4], (0..rows * 4).map(|at| -((at / 4 + 1) as f32)));
            let y = session.run([("x", &x)]).unwrap()["y"].to_vec::<f32>().unwrap();
            assert_eq!(y.len(), rows * 4);
            for (found, expected) in y.iter().zip([14.0, 16.0, 18.0, 20.0].iter().cycle()) {
                assert!((found - expected).abs() < 1e-4, "{y:?}");
            }
        }
    }
}

#[test]
fn every_target_is_given_the_text_as_it_is() {
    for name in ["nvidia-h100", "adreno-650", "mali-g52"] {
        let files = model().validate(&Profile::find(name).unwrap()).unwrap().files();
        let source = files.iter().find(|(name, _)| name.starts_with("k_normalize_rows")).unwrap();
        assert!(source.0.ends_with(".cl") && source.1.ends_with(example::SOURCE), "{source:?}");
        let plan: serde_json::Value = serde_json::from_str(&files.last().unwrap().1).unwrap();
        let mut launches = plan["stages"][0]["launches"].as_array().unwrap().iter();
        let launch = launches.find(|launch| launch["entry"] == "normalize_rows").unwrap();
        assert_eq!(launch["group_size"].to_string(), "[32,1]");
        assert_eq!(launch["arguments"][2].to_string(), r#"{"i32":4}"#);
        assert_eq!(launch["arguments"][4].to_string(), r#"{"local_bytes":128}"#);
    }
    let x = floats(&[1, 4], [1.0; 4]);
    for device in &devices()[1..] {
        let source = SessionOptions::new().dump(&model(), device, Stage::Source, [("x", &x)]);
        assert!(source.unwrap().contains(example::SOURCE));
    }
}
