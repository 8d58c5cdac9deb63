//! A short text form for the tensors, nodes and models of tests.

use claret_graph::Array;
use claret_kernel::{DType, Scalar};
use claret_onnx::proto::*;
use claret_onnx::{Error, Model, Specialization};

/// The parts of `f32[2,n] rest`.
fn split(text: &str) -> (DType, Vec<&str>, &str) {
    let (name, rest) = text.trim().split_once('[').unwrap();
    let (shape, rest) = rest.split_once(']').unwrap();
    let dtype = DType::ALL.into_iter().find(|it| it.to_string() == name).unwrap();
    (dtype, shape.split_terminator(',').collect(), rest)
}

/// Reads `f32[2] 1 -inf`. With no values, the elements count up from 1.
pub fn array(text: &str) -> Array {
    let (dtype, shape, values) = split(text);
    let shape: Vec<usize> = shape.iter().map(|it| it.parse().unwrap()).collect();
    let mut values: Vec<f64> = values.split_whitespace().map(|it| it.parse().unwrap()).collect();
    if values.is_empty() {
        values.extend((1..=shape.iter().product::<usize>()).map(|it| it as f64));
    }
    Array::from_scalars(dtype, shape, values.into_iter().map(|it| Scalar::float(dtype, it)))
}

/// A weight, in the notation of [`array()`].
pub fn weight(name: &str, text: &str) -> TensorProto {
    TensorProto { name: name.into(), ..(&array(text)).into() }
}

/// Reads `f32[n,3]`. The shape `[*]` has no known rank.
pub fn input(name: &str, text: &str) -> ValueInfoProto {
    let (dtype, shape, _) = split(text);
    let dim = |it: &&str| Dimension {
        dim_value: it.parse().ok(),
        dim_param: it.to_string(),
        ..Default::default()
    };
    let shape = (shape != ["*"]).then(|| TensorShapeProto { dim: shape.iter().map(dim).collect() });
    let tensor_type = Some(TensorTypeProto { elem_type: DataType::from(dtype).into(), shape });
    ValueInfoProto {
        name: name.into(),
        r#type: Some(TypeProto { tensor_type, ..Default::default() }),
    }
}

/// Reads `axis=1`, `alpha=0.5`, `pads=[1,0]`, `mode=edge`, or `alpha=@outer` for a reference.
pub fn attribute(text: &str) -> AttributeProto {
    let (name, value) = text.split_once('=').unwrap();
    let mut it = AttributeProto { name: name.into(), ..Default::default() };
    let kind = if let Some(list) = value.strip_prefix('[') {
        it.ints = list.split_terminator([',', ']']).map(|it| it.parse().unwrap()).collect();
        AttributeType::Ints
    } else if let Some(outer) = value.strip_prefix('@') {
        it.ref_attr_name = outer.into();
        AttributeType::Undefined
    } else if let Ok(int) = value.parse() {
        it.i = int;
        AttributeType::Int
    } else if let Ok(float) = value.parse() {
        it.f = float;
        AttributeType::Float
    } else {
        it.s = value.to_string().into();
        AttributeType::String
    };
    it.set_type(kind);
    it
}

/// Reads `a,b,c`.
pub fn names(text: &str) -> Vec<String> {
    text.split_terminator(',').map(String::from).collect()
}

/// Reads `y,z = domain.Op(a,b) attribute...`.
pub fn node(text: &str) -> NodeProto {
    let (outputs, call) = text.split_once(" = ").unwrap();
    let (operator, rest) = call.split_once('(').unwrap();
    let (inputs, attributes) = rest.split_once(')').unwrap();
    let (domain, op_type) = operator.rsplit_once('.').unwrap_or(("", operator));
    NodeProto {
        input: names(inputs),
        output: names(outputs),
        op_type: op_type.into(),
        domain: domain.into(),
        attribute: attributes.split_whitespace().map(attribute).collect(),
        ..Default::default()
    }
}

/// A subgraph attribute that takes `inputs` and gives `outputs`.
pub fn body(name: &str, inputs: &str, nodes: Vec<NodeProto>, outputs: &str) -> AttributeProto {
    let untyped = |name| ValueInfoProto { name, r#type: None };
    let [input, output] = [inputs, outputs].map(|it| names(it).into_iter().map(untyped).collect());
    let g = Some(GraphProto { node: nodes, input, output, ..Default::default() }.into());
    AttributeProto {
        name: name.into(),
        r#type: AttributeType::Graph.into(),
        g,
        ..Default::default()
    }
}

/// Reads each as [`node`] does.
pub fn nodes(texts: &[&str]) -> Vec<NodeProto> {
    texts.iter().map(|it| node(it)).collect()
}

/// A graph whose outputs are those of its last node.
pub fn graph(inputs: &[(&str, &str)], weights: &[(&str, &str)], nodes: &[&str]) -> GraphProto {
    let node = self::nodes(nodes);
    let output = |name: &String| ValueInfoProto { name: name.clone(), r#type: None };
    GraphProto {
        input: inputs.iter().map(|(name, text)| input(name, text)).collect(),
        initializer: weights.iter().map(|(name, text)| weight(name, text)).collect(),
        output: node.last().unwrap().output.iter().map(output).collect(),
        node,
        ..Default::default()
    }
}

/// An attribute that is a whole graph.
pub fn subgraph(name: &str, body: &GraphProto) -> AttributeProto {
    let r#type = AttributeType::Graph.into();
    let g = Some(body.clone().into());
    AttributeProto { name: name.into(), r#type, g, ..Default::default() }
}

/// The function `local.name`, from `a` to `b`.
pub fn function(name: &str, nodes: &[&str], defaults: &[&str]) -> FunctionProto {
    FunctionProto {
        name: name.into(),
        domain: "local".into(),
        input: names("a"),
        output: names("b"),
        node: nodes.iter().map(|it| node(it)).collect(),
        attribute_proto: defaults.iter().map(|it| attribute(it)).collect(),
        ..Default::default()
    }
}

/// The file of a model at this `version` of ONNX's own operators.
pub fn encode(graph: GraphProto, version: i64, functions: Vec<FunctionProto>) -> Vec<u8> {
    let opset_import = vec![OperatorSetIdProto { domain: String::new(), version }];
    ModelProto { graph: Some(graph), opset_import, functions, ..Default::default() }.encode_to_vec()
}

/// `graph`, read by the importer.
pub fn model(graph: GraphProto) -> Model {
    Model::from_bytes(encode(graph, 21, vec![]).into()).unwrap()
}

/// The outputs of `model` for `inputs`.
pub fn evaluate(model: &Model, inputs: &[&str]) -> Result<Vec<Array>, Error> {
    let values = inputs.iter().map(|it| array(it)).enumerate().collect();
    let graph = model.import(&Specialization { values, ..Specialization::default() })?.graph;
    Ok(graph.outputs().iter().map(|&it| graph.array(it).expect("folded")).collect())
}

/// Checks that `result` is an error whose message has the `expected` text.
#[track_caller]
pub fn assert_fails<T>(result: Result<T, Error>, expected: &str) {
    let message = result.err().unwrap_or_else(|| panic!("no error: {expected}")).to_string();
    assert!(message.contains(expected), "{message:?} lacks {expected:?}");
}
