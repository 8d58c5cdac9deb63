//! Initializers that a run overrides or the caller supplies, and the shapes that follow from them.

use claret::{Bindings, Destination, Model, ModelOptions, Session, Tensor, Value};
use claret_onnx::proto::{GraphProto, Message, ModelProto, StringStringEntryProto};

use crate::networks::giving;
use crate::notation::{encode, graph, input};
use crate::{devices, floats, sessions};

/// `y = x * scale + shift`, where only `scale` is also an input.
fn affine() -> GraphProto {
    let weights = [("scale", "f32[2] 2 3"), ("shift", "f32[2] 10 20")];
    let steps = ["scaled = Mul(x,scale)", "y = Add(scaled,shift)"];
    giving("y,scaled", graph(&[("x", "f32[2]"), ("scale", "f32[2]")], &weights, &steps))
}

fn in_version(ir_version: i64) -> Vec<u8> {
    let model = ModelProto::decode(&encode(affine(), 21, vec![])[..]).unwrap();
    ModelProto { ir_version, ..model }.encode_to_vec()
}

fn of_ones(model: &Model) -> Vec<f32> {
    let session = Session::new(model, &devices()[0]).unwrap();
    session.run([("x", &floats(&[2], [1.0; 2]))]).unwrap()["y"].to_vec().unwrap()
}

#[test]
fn an_initializer_that_is_also_an_input_can_be_fed() {
    let saved = Model::from_bytes(in_version(4)).unwrap().to_bytes().unwrap();
    assert!(Model::from_bytes(in_version(3)).unwrap().overridable_initializers().is_empty());
    let x = floats(&[2], [1.0; 2]);
    let scale = floats(&[2], [5.0, 7.0]);
    for session in sessions(saved) {
        assert_eq!(session.inputs().len(), 1);
        assert_eq!(session.overridable_initializers()[0].to_string(), "\"scale\": f32 [2]");
        let y = |inputs: &[(&str, &Tensor)]| session.run(inputs.to_vec())?["y"].to_vec::<f32>();
        assert_eq!(y(&[("scale", &scale), ("x", &x)]).unwrap(), [15.0, 27.0]);
        assert_eq!(y(&[("x", &x)]).unwrap(), [12.0, 23.0]);
        assert!(y(&[("x", &x), ("shift", &scale)]).is_err());
        assert!(y(&[("x", &x), ("scale", &floats(&[1], [1.0]))]).is_err());

        let bindings = Bindings::new().input("x", &x).input("scale", &scale);
        let values = session.run_with(bindings.output("scaled", Destination::Host)).unwrap();
        let [Value::Tensor(scaled)] = &values[..] else { panic!("{values:?}") };
        assert_eq!(scaled.to_vec::<f32>().unwrap(), [5.0, 7.0]);
    }
}

#[test]
fn supplied_data_stands_for_a_file_that_is_missing() {
    let mut graph = affine();
    let shift = &mut graph.initializer[1];
    shift.raw_data.clear();
    shift.data_location = 1;
    let location = StringStringEntryProto { key: "location".into(), value: "shift.bin".into() };
    shift.external_data.push(location);
    let file = encode(graph, 21, vec![]);
    assert!(Model::from_bytes(file.clone()).is_err());

    let shift = floats(&[2], [100.0, 200.0]);
    let bytes = shift.bytes().unwrap().to_vec();
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("shift.bin"), &bytes).unwrap();
    for options in [
        ModelOptions::new().initializer("shift", &shift).unwrap(),
        ModelOptions::new().external_file("shift.bin", bytes),
        ModelOptions::new().external_folder(folder.path()),
    ] {
        assert_eq!(of_ones(&options.read(file.clone()).unwrap()), [102.0, 203.0]);
    }

    let options = ModelOptions::new().initializer("shift", &floats(&[1], [1.0])).unwrap();
    let refusal = options.read(file).unwrap_err().to_string();
    assert!(refusal.contains("\"shift\" is f32 [2], and cannot be given f32 [1]"), "{refusal}");
}

#[test]
fn outputs_are_inferred_as_far_as_they_are_certain() {
    let weights = [("w", "f32[3,8]"), ("start", "i64[1] 0"), ("end", "i64[1] 5")];
    let steps = ["y = MatMul(x,w)", "named = Neg(y)", "first = Slice(y,start,end)"];
    let mut graph = giving("y,named,first", graph(&[("x", "f32[n,3]")], &weights, &steps));
    graph.output[1] = input("named", "f32[rows,columns]");
    let session = &sessions(encode(graph, 21, vec![]))[0];
    let inferred = Vec::from_iter(session.inferred_outputs().iter().map(ToString::to_string));
    assert_eq!(
        inferred,
        ["\"y\": f32 [n, 8]", "\"named\": f32 [rows, 8]", "\"first\": f32 [?, 8]"]
    );
}
