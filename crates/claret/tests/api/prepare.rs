//! After `prepare`, no run in its ranges builds a kernel.

use std::ops::RangeInclusive;

use claret::{Bindings, Destination, Device, Session, SessionOptions, Tensor};
use claret_onnx::proto::GraphProto;
use itertools::iproduct;

use crate::devices;
use crate::networks::{decoder, encoder, load, noisy, u_net};
use crate::notation::{body, graph, nodes};

fn on_host(graph: GraphProto) -> Session {
    Session::new(&load(graph), &Device::host().unwrap()).unwrap()
}

/// Asserts that `runs` build and plan nothing.
#[track_caller]
fn assert_ready(session: &Session, runs: impl FnOnce()) {
    let before = session.stats();
    runs();
    let after = session.stats();
    assert_eq!((after.kernels, after.variants), (before.kernels, before.variants), "{session:?}");
    assert_eq!(after.planning, before.planning, "{session:?}");
}

fn ids(batch: usize, length: usize) -> Tensor {
    Tensor::new([batch, length], vec![7_i64; batch * length]).unwrap()
}

#[test]
fn an_encoder_is_ready_for_each_batch_and_length() {
    for device in devices() {
        // A driver takes long over each kernel.
        let (batches, lengths) = if device.id() == "host" { (5, 150) } else { (2, 20) };
        let session = Session::new(&load(encoder()), &device).unwrap();
        session.prepare([("batch", 1..=batches), ("length", 1..=lengths)]).unwrap();
        assert_ready(&session, || {
            for (batch, length) in iproduct!(1..=batches, 1..=lengths) {
                session.run([("ids", &ids(batch, length))]).unwrap();
            }
        });
    }
}

#[test]
fn a_part_of_the_outputs_can_be_prepared() {
    let session = on_host(encoder());
    session.prepare_outputs(["pooled"], [("batch", 1..=2), ("length", 1..=70)]).unwrap();
    assert_ready(&session, || {
        for (batch, length) in iproduct!(1..=2, 1..=70) {
            let ids = ids(batch, length);
            let bindings = Bindings::new().input("ids", &ids).output("pooled", Destination::Host);
            session.run_with(bindings).unwrap();
        }
    });
}

#[test]
fn a_session_tells_which_runs_would_compile() {
    let session = on_host(encoder());
    session.prepare_outputs(["pooled"], [("batch", 1..=1), ("length", 1..=70)]).unwrap();
    let is_prepared = |batch, length, outputs: &[&str]| {
        let ids = claret::Value::Tensor(ids(batch, length));
        session.is_prepared([("ids", &ids)], outputs).unwrap()
    };
    assert_ready(&session, || {
        assert!(is_prepared(1, 55, &["pooled"]));
        assert!(!is_prepared(1, 300, &["pooled"]));
        assert!(!is_prepared(0, 55, &["pooled"]));
        assert!(!is_prepared(1, 55, &["hidden"]));
        assert!(!is_prepared(1, 55, &["pooled", "hidden"]));
    });
}

#[test]
fn a_run_can_be_made_only_if_it_compiles_nothing() {
    let session = on_host(encoder());
    session.prepare([("batch", 1..=1), ("length", 1..=70)]).unwrap();
    let [short, long] = [55, 300].map(|length| claret::Value::Tensor(ids(1, length)));
    let first = |outputs: &[claret::Value]| match &outputs[0] {
        claret::Value::Tensor(tensor) => tensor.to_f64().unwrap(),
        other => panic!("{other:?} is no tensor"),
    };
    assert_ready(&session, || {
        assert!(session.try_run_values([("ids", &long)]).unwrap().is_none());
        let tried = session.try_run_values_on_device([("ids", &short)]).unwrap().unwrap();
        assert_eq!(first(&tried), first(&session.run_values([("ids", &short)]).unwrap()));
    });
}

#[test]
fn a_decoder_is_ready_from_an_empty_cache_on() {
    let session = on_host(decoder());
    session.prepare([("new", 1..=40), ("old", 0..=100)]).unwrap();
    assert_ready(&session, || {
        for (new, old) in iproduct!(1..=40, 0..=100) {
            let [x, past, mask] = [&[new, 16][..], &[old, 16], &[new + old]].map(noisy);
            session.run([("x", &x), ("past", &past), ("mask", &mask)]).unwrap();
        }
    });
}

#[test]
fn a_dimension_that_is_named_as_a_sum_needs_no_range() {
    let inputs = [("x", "f32[a]"), ("y", "f32[b]"), ("z", "f32[a + b]")];
    let session = on_host(graph(&inputs, &[], &["all = Concat(x,y,z) axis=0"]));
    session.prepare([("a", 1..=40), ("b", 30..=30)]).unwrap();
    let inputs = [("x", &noisy(&[40])), ("y", &noisy(&[30])), ("z", &noisy(&[70]))];
    assert_ready(&session, || drop(session.run(inputs).unwrap()));
}

#[test]
fn sizes_at_which_a_model_cannot_run_are_passed_over() {
    let session = on_host(u_net());
    session.prepare([("height", 5..=70), ("width", 1..=50)]).unwrap();
    assert_ready(&session, || {
        for (height, width) in iproduct!((8..=70).step_by(4), (4..=50).step_by(4)) {
            session.run([("image", &noisy(&[1, 4, height, width]))]).unwrap();
        }
    });
}

#[test]
fn both_sides_of_a_flag_and_of_a_truncation_are_prepared() {
    let inputs = [("x", "f32[n]"), ("ruler", "f32[m]"), ("truncates", "bool[1]")];
    let mut graph = graph(&inputs, &[("zero", "i64[1] 0")], &["y = If(truncates)"]);
    graph.node[0].attribute = vec![
        body("then_branch", "", nodes(&["m = Shape(ruler)", "t = Slice(x,zero,m)"]), "t"),
        body("else_branch", "", nodes(&["t = Exp(x)"]), "t"),
    ];
    let session = on_host(graph);
    session.prepare([("n", 2..=20), ("m", 2..=20)]).unwrap();
    assert_ready(&session, || {
        for (n, m, truncates) in iproduct!(2..=20, 2..=20, [false, true]) {
            let truncates = Tensor::new([1], [truncates]).unwrap();
            let inputs = [("x", &noisy(&[n])), ("ruler", &noisy(&[m])), ("truncates", &truncates)];
            session.run(inputs).unwrap();
        }
    });
}

#[test]
fn sizes_that_need_programs_of_their_own_are_prepared_too() {
    let graph = graph(&[("x", "f32[n]")], &[("scale", "f32[1] 0.7")], &["y = Resize(x,,scale)"]);
    let session = on_host(graph);
    session.prepare([("n", 10..=10)]).unwrap();
    assert_ready(&session, || drop(session.run([("x", &noisy(&[10]))]).unwrap()));
}

#[test]
fn ranges_that_cannot_be_prepared_are_explained() {
    let refusal = |graph: GraphProto, ranges: &[(&str, RangeInclusive<usize>)]| {
        on_host(graph).prepare(ranges.iter().cloned()).unwrap_err().to_string()
    };
    let empty = RangeInclusive::new(3, 2);
    let reshape = graph(&[("x", "f32[n]"), ("shape", "i64[2]")], &[], &["y = Reshape(x,shape)"]);
    let cases = [
        (refusal(encoder(), &[("batch", 1..=2)]), "\"length\" of input \"ids\" needs a range"),
        (
            refusal(encoder(), &[("size", 1..=2)]),
            "no dimension \"size\", only [\"batch\", \"length\"]",
        ),
        (refusal(encoder(), &[("batch", empty)]), "the range 3..=2 of \"batch\" is empty"),
        (refusal(u_net(), &[("height", 5..=7), ("width", 8..=8)]), "\"y\" (Concat)"),
        (refusal(reshape, &[("n", 1..=9)]), "the values in an input"),
    ];
    for (message, expected) in cases {
        assert!(message.contains(expected), "{message:?} lacks {expected:?}");
    }
}

#[test]
fn progress_is_told_before_a_build_starts_and_after_it_ends() {
    let model = load(graph(&[("x", "f32[n]")], &[], &["y = Neg(x)"]));
    for device in devices() {
        let (sender, receiver) = std::sync::mpsc::channel();
        let options = SessionOptions::new().progress(move |it| sender.send(it).unwrap());
        options.build(&model, &device).unwrap().prepare([("n", 1..=1)]).unwrap();
        let reports = Vec::from_iter(receiver.try_iter().map(|it| (it.done, it.total)));
        assert_eq!((reports.first(), reports.last()), (Some(&(0, 1)), Some(&(1, 1))));
    }
}
