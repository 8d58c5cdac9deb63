//! Reading files: encodings of tensors, external data, and what is not ONNX.

use std::fs;
use std::path::Path;

use claret_graph::Array;
use claret_onnx::proto::{DataType, Message, StringStringEntryProto, TensorProto};
use claret_onnx::{Error, Model, read_tensor};

use crate::notation::{array, assert_fails, encode, evaluate, graph};

#[test]
fn tensors_are_read_from_typed_fields() {
    let read = |dtype: DataType, dims: &[i64], rest: TensorProto| {
        let proto = TensorProto { data_type: dtype.into(), dims: dims.into(), ..rest };
        read_tensor(proto.encode_to_vec().into()).map(|(_, array)| array)
    };
    let ints = |values: &[i32]| TensorProto { int32_data: values.into(), ..Default::default() };
    let floats = TensorProto { float_data: vec![1.5], ..Default::default() };
    assert_eq!(read(DataType::Float, &[], floats).unwrap(), array("f32[] 1.5"));
    assert_eq!(read(DataType::Int8, &[2], ints(&[-1, 2])).unwrap(), array("i8[2] -1 2"));
    assert_eq!(read(DataType::Float16, &[1], ints(&[0x3c00])).unwrap(), array("f16[1] 1"));
    let truths = TensorProto { raw_data: vec![0, 255].into(), ..Default::default() };
    assert_eq!(read(DataType::Bool, &[2], truths).unwrap(), array("bool[2] 0 1"));
    assert_fails(read(DataType::Int32, &[1 << 30], ints(&[1])), "4 bytes do not make i32");
    assert_fails(read(DataType::Int32, &[1 << 62, 4], ints(&[])), "over the limit");
    assert_fails(read(DataType::Int32, &[-1], ints(&[])), "negative extent");
}

#[test]
fn a_model_cut_anywhere_is_refused() {
    let data = encode(graph(&[], &[("w", "f32[2]")], &["y = Neg(w)"]), 21, vec![]);
    for length in 0..data.len() {
        assert_fails(Model::from_bytes(data[..length].to_vec().into()), "is not an ONNX model");
    }
}

/// A model that gives the two bytes at offset 1 of the file `location`.
fn external_model(location: &str) -> Vec<u8> {
    let mut graph = graph(&[], &[("w", "u8[2]")], &["y = Identity(w)"]);
    let entry = |(key, value): (&str, &str)| StringStringEntryProto {
        key: key.into(),
        value: value.into(),
    };
    graph.initializer[0].external_data =
        [("location", location), ("offset", "1")].map(entry).into();
    graph.initializer[0].data_location = 1;
    encode(graph, 21, vec![])
}

fn run(model: &Path) -> Result<Vec<Array>, Error> {
    evaluate(&Model::open(model)?, &[])
}

#[test]
fn external_data_must_lie_under_the_folder() {
    let root = tempfile::tempdir().unwrap();
    let (folder, outside) = (root.path().join("model"), root.path().join("outside"));
    fs::create_dir_all(folder.join("sub")).unwrap();
    fs::write(folder.join("sub/data"), [7, 8, 9]).unwrap();
    fs::write(folder.join("short"), [7, 8]).unwrap();
    fs::write(&outside, [7, 8, 9]).unwrap();
    let with = |location: &str| {
        let model = folder.join("model.onnx");
        fs::write(&model, external_model(location)).unwrap();
        run(&model)
    };
    assert_eq!(with("sub/data").unwrap(), [array("u8[2] 8 9")]);
    assert_fails(with("short"), "needs 3 bytes");
    assert_fails(with("absent"), "which is missing");
    assert_fails(with("sub"), "not a regular file");
    assert_fails(with("../outside"), "outside the model's folder");
    assert_fails(with(outside.to_str().unwrap()), "outside the model's folder");
    assert_fails(Model::from_bytes(external_model("data").into()), "loaded by its path");
    #[cfg(unix)]
    {
        std::os::unix::fs::symlink(&outside, folder.join("link")).unwrap();
        assert_fails(with("link"), "outside the model's folder");
    }
}

#[test]
#[cfg(unix)]
fn a_model_and_its_data_may_both_link_into_a_store() {
    let [snapshot, store] = [(); 2].map(|()| tempfile::tempdir().unwrap());
    for (name, blob, data) in
        [("model.onnx", "a", external_model("data")), ("data", "b", vec![7, 8, 9])]
    {
        fs::write(store.path().join(blob), data).unwrap();
        std::os::unix::fs::symlink(store.path().join(blob), snapshot.path().join(name)).unwrap();
    }
    assert_eq!(run(&snapshot.path().join("model.onnx")).unwrap(), [array("u8[2] 8 9")]);
}
