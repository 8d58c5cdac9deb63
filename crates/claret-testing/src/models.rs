//! Tiny ONNX models for the tests of the library and of the command.

use claret_onnx::proto::*;

/// An input whose `shape` is like `"batch, 3"`.
pub fn input(name: &str, dtype: DataType, shape: &str) -> ValueInfoProto {
    let dim = |text: &str| match text.trim().parse() {
        Ok(extent) => Dimension { dim_value: Some(extent), ..Default::default() },
        Err(_) => Dimension { dim_param: text.trim().into(), ..Default::default() },
    };
    let shape = Some(TensorShapeProto { dim: shape.split_terminator(',').map(dim).collect() });
    let tensor_type = Some(TensorTypeProto { elem_type: dtype.into(), shape });
    ValueInfoProto {
        name: name.into(),
        r#type: Some(TypeProto { tensor_type, ..Default::default() }),
    }
}

/// A node that is named after its one output.
pub fn node(op_type: &str, inputs: &[&str], output: &str) -> NodeProto {
    NodeProto {
        op_type: op_type.into(),
        input: inputs.iter().map(|&name| name.into()).collect(),
        output: vec![output.into()],
        ..Default::default()
    }
}

/// A weight of floats.
pub fn weight(name: &str, dims: &[i64], values: impl IntoIterator<Item = f32>) -> TensorProto {
    TensorProto {
        name: name.into(),
        dims: dims.into(),
        data_type: DataType::Float.into(),
        float_data: values.into_iter().collect(),
        ..Default::default()
    }
}

/// The file of a model whose output is its last node's.
pub fn model(
    input: Vec<ValueInfoProto>,
    initializer: Vec<TensorProto>,
    node: Vec<NodeProto>,
) -> Vec<u8> {
    let name = node.last().unwrap().output[0].clone();
    let output = vec![ValueInfoProto { name, r#type: None }];
    ModelProto {
        ir_version: 8,
        opset_import: vec![OperatorSetIdProto { domain: String::new(), version: 17 }],
        graph: Some(GraphProto { node, initializer, input, output, ..Default::default() }),
        ..Default::default()
    }
    .encode_to_vec()
}

/// `sum = a + b`, of floats with these shapes.
pub fn add(a: &str, b: &str) -> Vec<u8> {
    let inputs = vec![input("a", DataType::Float, a), input("b", DataType::Float, b)];
    model(inputs, vec![], vec![node("Add", &["a", "b"], "sum")])
}

/// `rows = table[ids]`, where the table is 10, 20, 30.
pub fn lookup() -> Vec<u8> {
    let table = weight("table", &[3], [10.0, 20.0, 30.0]);
    let gather = node("Gather", &["table", "ids"], "rows");
    model(vec![input("ids", DataType::Int64, "count")], vec![table], vec![gather])
}

/// Numbers from -0.5 to 0.5 with no short pattern.
pub fn noise(count: usize) -> Vec<f32> {
    (0..count).map(|at| (at * at % 1009 * 389 % 1009) as f32 / 1009.0 - 0.5).collect()
}

/// `y = softmax(x·w·xᵀ)·x`, for `x` of shape `[length, width]` and `w` of [`noise`].
pub fn attention(width: usize) -> Vec<u8> {
    let nodes = vec![
        node("MatMul", &["x", "w"], "query"),
        node("Transpose", &["x"], "key"),
        node("MatMul", &["query", "key"], "scores"),
        node("Softmax", &["scores"], "weights"),
        node("MatMul", &["weights", "x"], "y"),
    ];
    let w = weight("w", &[width as i64; 2], noise(width * width));
    model(vec![input("x", DataType::Float, &format!("length, {width}"))], vec![w], nodes)
}
