//! Runs that ask for some outputs, say where those go, or are cancelled.

use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use claret::{Bindings, Cancellation, Destination, Error, Session, SessionOptions, Tensor, Value};
use claret_onnx::proto::GraphProto;

use crate::networks::{giving, load, noisy, products};
use crate::notation::{body, encode, graph, nodes};
use crate::{devices, floats, sessions};

fn open(graph: GraphProto) -> Vec<Session> {
    sessions(encode(graph, 21, vec![]))
}

fn elements(value: &Value) -> Vec<f32> {
    let Value::Tensor(tensor) = value else { panic!("{value:?} is no tensor") };
    tensor.to_vec().unwrap()
}

/// The elements of the `wanted` outputs.
fn run_for(
    session: &Session,
    inputs: &[(&str, &Tensor)],
    wanted: &[&str],
) -> claret::Result<Vec<Vec<f32>>> {
    let mut bindings = Bindings::new();
    for &(name, tensor) in inputs {
        bindings = bindings.input(name, tensor);
    }
    for &name in wanted {
        bindings = bindings.output(name, Destination::Host);
    }
    Ok(session.run_with(bindings)?.iter().map(elements).collect())
}

#[test]
fn only_what_the_wanted_outputs_need_is_launched() {
    let x = noisy(&[3, 32]);
    let model = load(giving("h1,h2,h4", products(4, 32)));
    for device in devices().iter() {
        let session = SessionOptions::new().merges(false).build(&model, device).unwrap();
        let all = session.run([("h0", &x)]).unwrap();
        let all_launches = session.stats().launches;
        for (wanted, layers) in [(&["h1"][..], 1), (&["h2", "h1"], 2), (&["h4"], 4)] {
            let outputs = run_for(&session, &[("h0", &x)], wanted).unwrap();
            assert_eq!(session.stats().launches * 4, all_launches * layers, "{wanted:?}");
            for (name, output) in wanted.iter().zip(outputs) {
                let output = floats(&[3, 32], output);
                assert!(claret::Comparison::new(&output, &all[*name], 1e-6).unwrap().passed);
            }
        }
    }
}

#[test]
fn a_branch_that_is_not_wanted_neither_fails_nor_waits() {
    let steps =
        ["picked = Gather(x,ids)", "i = NonZero(x)", "found = Cast(i) to=1", "negated = Neg(x)"];
    let graph = graph(&[("x", "f32[n]"), ("ids", "i64[1]")], &[], &steps);
    let x = floats(&[2], [0.0, 3.0]);
    let outside = Tensor::new([1], [7_i64]).unwrap();
    let inputs = [("x", &x), ("ids", &outside)];
    for session in open(giving("picked,found,negated", graph)) {
        assert!(matches!(session.run(inputs), Err(Error::BadIndex { .. })));
        assert_eq!(run_for(&session, &inputs, &["negated"]).unwrap(), [[0.0, -3.0]]);
        assert_eq!((session.stats().stages, session.stats().launches), (1, 1));
        assert_eq!(run_for(&session, &inputs, &["found"]).unwrap(), [[1.0]]);
        assert!(matches!(run_for(&session, &inputs, &["picked"]), Err(Error::BadIndex { .. })));

        assert!(run_for(&session, &inputs, &[]).unwrap().is_empty());
        let refusal = |wanted| run_for(&session, &inputs, wanted).unwrap_err().to_string();
        assert!(refusal(&["found", "found"]).contains("\"found\" is bound twice"));
        assert!(refusal(&["lost"]).contains("there is no output \"lost\""));
    }
}

/// Each element of `reversed` is read from another place, so it cannot be written as it is made.
fn reversal() -> GraphProto {
    let weights = [("last", "i64[1] -1"), ("far", "i64[1] -1e19"), ("axis", "i64[1] 0")];
    let steps = ["reversed = Slice(x,last,far,axis,last)", "doubled = Add(x,x)"];
    giving("reversed,doubled", graph(&[("x", "f32[n]")], &weights, &steps))
}

#[test]
fn an_output_is_written_into_a_given_tensor_or_over_an_input() {
    const COUNT: usize = 100_000;
    let rising = || (0..COUNT).map(|at| at as f32);
    for session in open(reversal()) {
        let on_device = |tensor: Tensor| tensor.to_device(session.device()).unwrap();
        let mut x = on_device(floats(&[COUNT], rising()));
        let mut target = on_device(floats(&[COUNT], vec![0.0; COUNT]));

        let bindings = Bindings::new().input("x", &x).output("doubled", Destination::Device);
        let bindings = bindings.output("reversed", Destination::Into(&mut target));
        let values = session.run_with(bindings).unwrap();
        assert!(elements(&values[0]).into_iter().eq(rising().map(|it| it * 2.0)));
        assert!(matches!(values[1], Value::Absent));
        assert!(target.to_vec::<f32>().unwrap().into_iter().eq(rising().rev()));

        let bindings = Bindings::new().in_place("x", "reversed", &mut x);
        let values = session.run_with(bindings.output("doubled", Destination::Host)).unwrap();
        assert!(elements(&values[1]).into_iter().eq(rising().map(|it| it * 2.0)));
        assert!(x.to_vec::<f32>().unwrap().into_iter().eq(rising().rev()));
    }
}

#[test]
fn a_model_of_several_stages_writes_over_an_input_only_at_its_end() {
    let mut graph = graph(&[("x", "f32[2]")], &[("turns", "i64[] 3")], &["y = Loop(turns,,x)"]);
    graph.node[0].attribute = vec![body("body", "i,c,s", nodes(&["t = Add(s,x)"]), "c,t")];
    for session in open(graph) {
        let mut x = floats(&[2], [1.0, 5.0]).to_device(session.device()).unwrap();
        session.run_with(Bindings::new().in_place("x", "y", &mut x)).unwrap();
        assert_eq!(x.to_vec::<f32>().unwrap(), [4.0, 20.0]);
    }
}

#[test]
fn a_given_tensor_must_fit_and_be_the_callers_alone() {
    let x = floats(&[2], [1.0, 2.0]);
    for session in open(reversal()) {
        let refusal = |target: &mut Tensor| {
            let bindings = Bindings::new().input("x", &x);
            let bindings = bindings.output("doubled", Destination::Into(target));
            session.run_with(bindings).unwrap_err().to_string()
        };
        let mut longer = floats(&[3], [0.0; 3]).to_device(session.device()).unwrap();
        assert!(refusal(&mut longer).contains("f32 [2], not f32 [3]"));
        let shared = floats(&[2], [0.0; 2]).to_device(session.device()).unwrap();
        assert!(refusal(&mut shared.clone()).contains("clone"));
        assert_eq!(shared.to_vec::<f32>().unwrap(), [0.0; 2]);
    }
}

#[test]
fn a_trace_has_each_run_and_its_launches() {
    let x = noisy(&[3, 32]);
    for session in open(products(2, 32)) {
        let trace = claret::Trace::new();
        for _ in 0..2 {
            let bindings = Bindings::new().input("h0", &x).output("h2", Destination::Host);
            session.run_with(bindings.trace(&trace)).unwrap();
        }
        let events: Vec<serde_json::Value> = serde_json::from_str(&trace.to_json()).unwrap();
        assert_eq!(events.len(), 2 * (session.stats().launches + 1));
        assert!(events[0]["args"]["op_name"].as_str().unwrap().contains("MatMul"));
        assert_eq!(events.last().unwrap()["name"], "model_run");
    }
}

/// Runs `work` while another thread cancels it, once it has had time to start.
fn cancelled_meanwhile<T>(cancellation: &Cancellation, work: impl FnOnce() -> T) -> T {
    let (working, ended) = mpsc::channel::<()>();
    thread::scope(|scope| {
        scope.spawn(move || {
            _ = ended.recv_timeout(Duration::from_millis(100));
            cancellation.cancel();
        });
        let _working = working;
        work()
    })
}

#[test]
fn a_long_run_stops_between_its_launches_and_the_next_is_right() {
    // Thousands of launches in one stage: over 10¹³ operations at the long run's size.
    let mut graph = products(3000, 4);
    graph.input = vec![crate::notation::input("h0", "f32[n,n]")];
    graph.initializer.clear();
    for product in graph.node.iter_mut().step_by(2) {
        product.input[1] = "h0".into();
    }
    let model = load(graph);
    let short = noisy(&[3, 3]);
    let long = noisy(&[1200, 1200]);
    for device in devices() {
        let session = SessionOptions::new().build(&model, &device).unwrap();
        session.prepare([("n", 1200..=1200)]).unwrap();
        let expected = session.run([("h0", &short)]).unwrap()[0].to_vec::<f32>().unwrap();
        let cancellation = Cancellation::new();
        let run = |x| {
            let bindings = Bindings::new().input("h0", x).output("h3000", Destination::Host);
            session.run_with(bindings.cancellation(&cancellation))
        };

        // If the run were only looked at once it is over, this would not be reached for minutes.
        let start = std::time::Instant::now();
        assert!(matches!(cancelled_meanwhile(&cancellation, || run(&long)), Err(Error::Cancelled)));
        assert!(start.elapsed() < Duration::from_secs(30), "{device}");
        assert!(matches!(run(&short), Err(Error::Cancelled)));
        cancellation.reset();
        assert_eq!(elements(&run(&short).unwrap()[0]), expected);
    }
}

#[test]
fn an_endless_loop_can_be_cancelled() {
    let mut graph = graph(&[("x", "f32[1]"), ("turns", "i64[]")], &[], &["y = Loop(turns,,x)"]);
    graph.node[0].attribute = vec![body("body", "i,c,s", nodes(&["t = Neg(s)"]), "c,t")];
    let x = floats(&[1], [2.0]);
    for session in open(graph) {
        let cancellation = Cancellation::new();
        let run = |turns: i64| {
            let turns = Tensor::new([], [turns]).unwrap();
            let bindings = Bindings::new().input("x", &x).input("turns", &turns);
            session.run_with(bindings.output("y", Destination::Host).cancellation(&cancellation))
        };
        let outcome = cancelled_meanwhile(&cancellation, || run(1 << 60));
        assert!(matches!(outcome, Err(Error::Cancelled)));
        cancellation.reset();
        assert_eq!(elements(&run(3).unwrap()[0]), [-2.0]);
    }
}
