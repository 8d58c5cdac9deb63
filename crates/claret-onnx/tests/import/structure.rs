//! Names, order, branches and functions.

use claret_onnx::proto::FunctionProto;
use claret_onnx::{Model, Specialization};

use crate::notation::*;

fn with_functions(nodes: &[&str], functions: Vec<FunctionProto>) -> Model {
    Model::from_bytes(encode(graph(&[("x", "f32[1]")], &[], nodes), 21, functions).into()).unwrap()
}

#[test]
fn an_output_may_be_an_input_or_a_weight() {
    let mut graph =
        graph(&[("x", "f32[1]"), ("w", "f32[1]")], &[("w", "f32[1] 5")], &["y = Neg(x)"]);
    graph.output.extend(["x", "w"].map(|name| input(name, "i64[7]")));
    let model = model(graph);
    assert_eq!(model.inputs().len(), 1);
    assert_eq!(
        evaluate(&model, &["f32[1] 2"]).unwrap(),
        ["f32[1] -2", "f32[1] 2", "f32[1] 5"].map(array)
    );
}

#[test]
fn broken_graphs_are_explained() {
    let cases: [(&[&str], &str); 4] = [
        (&["a = Neg(y)", "y = Neg(a)"], r#"reads "y" before node "y" (Neg) gives it"#),
        (&["y = Neg(ghost)"], r#"reads "ghost", which no input"#),
        (&["y = Neg(x)", "y = Abs(x)"], r#"the name "y" is given to two values"#),
        (&["y,z = Neg(x)"], r#"has 2 outputs, but"#),
    ];
    for (nodes, message) in cases {
        assert_fails(with_functions(nodes, vec![]).import(&Specialization::default()), message);
    }
}

#[test]
fn nodes_are_sorted_with_what_their_subgraphs_read() {
    let branch = |name| subgraph(name, &graph(&[], &[], &["u = Abs(late)", "t = Neg(u)"]));
    let nodes = ["late = Add(x,x)", "y = If(c)"];
    let mut graph = graph(&[("x", "f32[1]")], &[("c", "bool[] 1")], &nodes);
    graph.node[1].attribute = vec![branch("then_branch"), branch("else_branch")];
    graph.node[1].attribute[0].g.as_mut().unwrap().node.reverse();
    graph.node.reverse();
    assert_eq!(evaluate(&model(graph), &["f32[1] 3"]).unwrap(), [array("f32[1] -6")]);

    let twice = function("Twice", &["b = Neg(h)", "h = Add(a,a)"], &[]);
    let model = with_functions(&["y = local.Twice(x)"], vec![twice]);
    assert_eq!(evaluate(&model, &["f32[1] 3"]).unwrap(), [array("f32[1] -6")]);
}

#[test]
fn an_initializer_may_be_listed_twice_but_not_differ() {
    let load = |second| {
        let graph = graph(&[], &[("w", "f32[1] 5"), ("w", second)], &["y = Neg(w)"]);
        Model::from_bytes(encode(graph, 21, vec![]).into())
    };
    assert_eq!(evaluate(&load("f32[1] 5").unwrap(), &[]).unwrap(), [array("f32[1] -5")]);
    assert_fails(load("f32[1] 6"), "initializers that differ");
}

#[test]
fn all_faults_are_found_at_once() {
    let nodes = [
        "unknown = Relu(x) slope=1",
        "whole = Cast(unknown) to=7",
        "mistyped = Sqrt(whole)",
        "absent = Novel(mistyped)",
        "surplus = Neg(absent,x)",
        "axis = Softmax(x) axis=3",
        "reader = Neg(axis)",
        "misfit = MatMul(x,w)",
    ];
    let model = model(graph(&[("x", "f32[2]")], &[("w", "f32[3]")], &nodes));
    let found: Vec<_> = model.faults().into_iter().map(|it| it.node).collect();
    assert_eq!(found, ["unknown", "mistyped", "surplus", "absent", "axis", "misfit"]);
}

#[test]
fn the_list_of_faults_is_bounded() {
    let mut graph = graph(&[], &[], &["y = Novel(ghost)"]);
    graph.node[0].input = vec!["ghost".into(); 100_000];
    graph.node[0].op_type = "Novel".repeat(10_000);
    let faults = model(graph).faults();
    assert!(faults.len() < 70_000 && faults.iter().all(|it| it.op_type.len() <= 512));
}

#[test]
fn a_branch_that_is_not_taken_is_checked_too() {
    let branch = |name, node| subgraph(name, &graph(&[], &[], &[node]));
    let mut graph = graph(&[], &[("c", "bool[] 1")], &["y = If(c)"]);
    graph.node[0].attribute =
        vec![branch("then_branch", "t = Not(c)"), branch("else_branch", "t = Neg(c)")];
    assert_fails(
        model(graph).import(&Specialization::default()),
        r#"(Neg): input 0 ("X") is bool"#,
    );
}

#[test]
fn a_known_branch_is_inlined() {
    let branch = |name, node| subgraph(name, &graph(&[], &[], &[node]));
    let mut graph = graph(&[("c", "bool[]"), ("x", "f32[1]")], &[], &["y = If(c)"]);
    graph.node[0].attribute =
        vec![branch("then_branch", "t = Neg(x)"), branch("else_branch", "t = Concat(x,x) axis=0")];
    let model = model(graph);
    assert_eq!(evaluate(&model, &["bool[] 1", "f32[1] 3"]).unwrap(), [array("f32[1] -3")]);
    assert_eq!(evaluate(&model, &["bool[] 0", "f32[1] 3"]).unwrap(), [array("f32[2] 3 3")]);
}

#[test]
fn functions_take_attributes_and_defaults() {
    let leak = function("Leak", &["b = LeakyRelu(a) alpha=@slope"], &["slope=0.5"]);
    let model = with_functions(&["h = local.Leak(x)", "y = local.Leak(h) slope=3.0"], vec![leak]);
    assert_eq!(model.unsupported(), []);
    assert_eq!(evaluate(&model, &["f32[1] -4"]).unwrap(), [array("f32[1] -6")]);
}

#[test]
fn a_call_may_not_have_more_inputs_than_its_function() {
    let model = with_functions(&["y = local.F(x,x)"], vec![function("F", &["b = Neg(a)"], &[])]);
    assert_fails(
        model.import(&Specialization::default()),
        "has 2 inputs, and its function takes 1",
    );
}

#[test]
fn a_branch_may_list_its_initializers_as_inputs() {
    let body = graph(&[("w", "f32[1]")], &[("w", "f32[1] 5")], &["t = Neg(w)"]);
    let mut graph = graph(&[], &[("c", "bool[] 1")], &["y = If(c)"]);
    graph.node[0].attribute = ["then_branch", "else_branch"].map(|it| subgraph(it, &body)).into();
    assert_eq!(evaluate(&model(graph), &[]).unwrap(), [array("f32[1] -5")]);
}

#[test]
fn nodes_bind_to_the_highest_opset_that_is_imported() {
    let mut file = encode(graph(&[], &[("w", "f32[1]")], &["y = Neg(w)"]), 9, vec![]);
    file.extend(encode(Default::default(), 13, vec![]));
    assert_eq!(Model::from_bytes(file.into()).unwrap().opset(), 13);
}

#[test]
fn every_unsupported_node_is_listed() {
    let nodes =
        ["a = Novel(x)", "c = Cast(a) to=8", "d = Relu(c)", "e = vendor.Op(d)", "y = local.F(e)"];
    let model = with_functions(&nodes, vec![function("F", &["b = StringSplit(a)"], &[])]);
    let found: Vec<_> = model.unsupported().into_iter().map(|it| it.op_type).collect();
    assert_eq!(found, ["Novel", "Cast", "vendor.Op", "StringSplit"]);
    assert_fails(
        model.import(&Specialization::default()),
        r#"node "a" (Novel): the operator is not"#,
    );
}

#[test]
fn a_norm_that_is_spelt_out_in_halves_does_not_overflow() {
    let squares: [&[&str]; 3] = [
        &["squares = Pow(x,two)"],
        &["squares = Mul(x,x)"],
        &["wide = Cast(x) to=1", "exact = Mul(wide,wide)", "squares = Cast(exact) to=10"],
    ];
    let rest = [
        "mean = ReduceMean(squares)",
        "sum = Add(mean,two)",
        "root = Sqrt(sum)",
        "y = Div(x,root)",
    ];
    for first in squares {
        let nodes = [first, &rest].concat();
        let model = model(graph(&[("x", "f16[4]")], &[("two", "f16[] 2")], &nodes));
        let outputs = evaluate(&model, &["f16[4] 1024 0 0 0"]).unwrap();
        assert_eq!(outputs, [array("f16[4] 2 0 0 0")], "{first:?}");
    }
}

#[test]
fn a_byte_is_its_own_code_only_under_its_own_scale_and_zero_point() {
    let cases = [
        ("f32[] 0.3", "u8[] 7", "u8[3] 0 9 255"),
        ("f32[] 0.6", "u8[] 7", "u8[3] 3 8 131"),
        ("f32[] 0.3", "u8[] 9", "u8[3] 2 11 255"),
        ("f32[] 0.3", "i8[] 7", "i8[3] 0 9 127"),
    ];
    for (scale, zero, expected) in cases {
        let weights = [("s", "f32[] 0.3"), ("z", "u8[] 7"), ("t", scale), ("w", zero)];
        let nodes = ["a = DequantizeLinear(x,s,z)", "y = QuantizeLinear(a,t,w)"];
        let model = model(graph(&[("x", "u8[3]")], &weights, &nodes));
        assert_eq!(evaluate(&model, &["u8[3] 0 9 255"]).unwrap(), [array(expected)]);
    }
}
