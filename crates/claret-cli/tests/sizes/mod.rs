//! Models whose dimensions the command has to choose.

use claret_testing::notation::{encode, graph};
use claret_testing::proto::DataType;
use serde_json::{Value, json};

use crate::{Folder, assert_contains, stderr};

fn with_model(inputs: &[(&str, &str)], weights: &[(&str, &str)], nodes: &[&str]) -> Folder {
    Folder::new().with("model.onnx", encode(graph(inputs, weights, nodes), 21, vec![]))
}

/// The shapes that `bench` times, by input.
fn shapes(folder: &Folder, options: &str) -> Value {
    folder.json(&format!("bench model.onnx -d host --runs 1{options}"))["inputs"].take()
}

/// A feature pyramid, which needs sides that are multiples of `stride`.
fn pyramid(stride: usize) -> Folder {
    let down = format!(
        "small = MaxPool(image) kernel_shape=[{stride},{stride}] strides=[{stride},{stride}]"
    );
    let scales = format!("f32[4] 1 1 {stride} {stride}");
    let nodes = [&down, "large = Resize(small,,scales)", "y = Concat(image,large) axis=1"];
    with_model(&[("image", "f32[batch,3,height,width]")], &[("scales", &scales)], &nodes)
}

#[test]
fn each_command_chooses_an_image_that_the_model_accepts_and_says_so() {
    let folder = pyramid(32);
    for line in ["bench -d host --runs 1", "check -t mali-g610", "emit"] {
        let note = stderr(folder.run(&format!("{line} model.onnx")).success());
        assert_contains(
            &note,
            "chose \"batch\" = 1, \"height\" = 256, \"width\" = 256; set others",
        );
    }
    assert!(folder.0.path().join("kernels/plan.json").exists());
    let refusal = stderr(folder.run("bench model.onnx --dim height=100").code(2));
    assert_contains(&refusal, "other sizes with --dim");
    assert_eq!(shapes(&pyramid(24), " --dim width=48")["image"], json!([1, 3, 264, 48]));
}

#[test]
fn a_formula_is_worked_out_in_either_direction() {
    for total in ["past_length + length", "total_length"] {
        let mask = format!("i64[batch,{total}]");
        let inputs = [("ids", "i64[batch,length]"), ("mask", &mask), ("keys", "f32[past_length]")];
        let folder = with_model(&inputs, &[], &["y = ReduceSum(mask)"]);
        assert_eq!(shapes(&folder, "")["mask"], json!([1, 2]));
        assert_eq!(shapes(&folder, " --dim past_length=40 --dim length=3")["mask"], json!([1, 43]));
        let given = format!(" --dim {}=9", total.replace(' ', "~"));
        assert_eq!(shapes(&folder, &given)["keys"], json!([8]));
    }
}

#[test]
fn a_dimension_follows_from_what_the_nodes_need() {
    let inputs = [("old", "f32[a]"), ("new", "f32[b]"), ("bias", "f32[c]")];
    let folder = with_model(&inputs, &[], &["all = Concat(old,new) axis=0", "y = Add(all,bias)"]);
    assert_eq!(shapes(&folder, " --dim a=5")["bias"], json!([6]));

    let folder = with_model(&[("x", "f32[1,1,n]")], &[("w", "f32[1,1,400]")], &["y = Conv(x,w)"]);
    assert!(shapes(&folder, "")["x"][2].as_u64().unwrap() >= 400);
}

#[test]
fn an_axis_with_no_name_is_set_by_its_input_and_number() {
    let folder = with_model(&[("x", "f32[,2]")], &[], &["y = Neg(x)"]);
    assert_contains(&stderr(folder.run("bench model.onnx --runs 1").success()), "\"x:0\" = 1");
    assert_eq!(shapes(&folder, " --dim x:0=7")["x"], json!([7, 2]));
}

#[test]
fn a_failure_on_made_up_inputs_says_how_to_give_real_ones() {
    let folder =
        with_model(&[("ids", "i64[n]")], &[("table", "f32[1]")], &["y = Gather(table,ids)"]);
    assert_contains(&stderr(folder.run("bench model.onnx -d host").code(2)), "with --input");
    let folder = with_model(&[("x", "f32[n,n*1000000000]")], &[], &["y = Neg(x)"]);
    assert_contains(&stderr(folder.run("bench model.onnx -d host").code(2)), "with --input");
}

#[test]
fn other_sizes_are_not_advised_where_values_are_at_fault() {
    let inputs = [("x", "f32[n,6]"), ("shape", "i64[2]")];
    let folder = with_model(&inputs, &[], &["y = Reshape(x,shape)"]);
    let refusal = stderr(folder.run("bench model.onnx -d host").code(2));
    assert!(refusal.ends_with("give real values with --input\n"), "{refusal}");
}

#[test]
fn an_input_of_strings_is_named_with_no_advice() {
    let mut graph = graph(&[("x", "f32[n]")], &[], &["y = Identity(x)"]);
    let declared = graph.input[0].r#type.as_mut().unwrap().tensor_type.as_mut().unwrap();
    declared.elem_type = DataType::String.into();
    let folder = Folder::new().with("model.onnx", encode(graph, 21, vec![]));
    let refusal = stderr(folder.run("bench model.onnx -d host").code(2));
    assert_contains(&refusal, "the element type string is not supported");
    assert!(!refusal.contains("--"), "{refusal}");
}

#[test]
fn an_image_stays_square_and_signals_come_one_at_a_time() {
    let image = [("x", "f32[b,1,height,width]")];
    let folder = with_model(&image, &[("w", "f32[784,2]")], &["f = Flatten(x)", "y = MatMul(f,w)"]);
    assert_eq!(shapes(&folder, "")["x"], json!([1, 1, 28, 28]));

    let weights = [("w", "f32[1,1,16,16]"), ("positions", "f32[1,196]")];
    let nodes = ["p = Conv(x,w) strides=[16,16]", "f = Flatten(p)", "y = Add(f,positions)"];
    assert_eq!(shapes(&with_model(&image, &weights, &nodes), "")["x"], json!([1, 1, 224, 224]));

    let folder = with_model(&[("x", "f32[b,n,1]")], &[], &["y = Neg(x)"]);
    assert_eq!(shapes(&folder, "")["x"][0], 1);
}

#[test]
fn the_inputs_of_many_layers_share_a_line() {
    let names = Vec::from_iter((0..12).map(|layer| format!("past.{layer}.key")));
    let inputs = Vec::from_iter(names.iter().map(|name| (name.as_str(), "f32[2]")));
    let folder = with_model(&inputs, &[], &[&format!("y = Sum({})", names.join(","))]);
    let refusal = stderr(folder.run("run model.onnx").code(2));
    for text in
        [folder.text("inspect model.onnx"), folder.text("bench model.onnx --runs 1"), refusal]
    {
        assert_contains(&text, "\"past.0.key\": f32 [2] (and 11 more like it)");
        assert!(!text.contains("past.1"), "{text}");
    }
    assert_eq!(shapes(&folder, "").as_object().unwrap().len(), 12);
}
