//! What is refused, and what the refusal says.

use claret::{DType, Device, Error, Model, Session, SessionOptions, Tensor};
use claret_onnx::proto::DataType;

use crate::models::{self, input, node};
use crate::{floats, sessions};

#[test]
fn a_wrong_input_shows_what_the_model_expects() {
    let model = Model::from_bytes(models::add("n, 2", "2")).unwrap();
    let session = Session::new(&model, &Device::host().unwrap()).unwrap();
    let (row, matrix) = (floats(&[2], [0.0; 2]), floats(&[1, 2], [0.0; 2]));
    let (wide, integers) = (floats(&[1, 3], [0.0; 3]), Tensor::new([2], [0_i64; 2]).unwrap());
    let cases: [(&[(&str, &Tensor)], &str); 6] = [
        (&[("a", &matrix), ("B", &row)], "there is no input \"B\""),
        (&[("a", &matrix)], "input \"b\" is missing"),
        (&[("b", &row), ("b", &row)], "input \"b\" is given twice"),
        (&[("a", &row), ("b", &row)], "input \"a\" is f32 [2]"),
        (&[("a", &wide), ("b", &row)], "input \"a\" is f32 [1, 3]"),
        (&[("a", &matrix), ("b", &integers)], "input \"b\" is i64 [2]"),
    ];
    for (inputs, problem) in cases {
        let error = session.run(inputs.iter().copied()).unwrap_err();
        let expected = "the model expects \"a\": f32 [n, 2], \"b\": f32 [2]";
        assert_eq!(error.to_string(), format!("{problem}; {expected}"));
    }
    let error = SessionOptions::new().dim("m", 1).build(&model, session.device()).unwrap_err();
    assert!(error.to_string().starts_with("there is no dimension \"m\" in \"a\": f32 [n, 2]"));
}

#[test]
fn a_bad_index_names_its_node_and_the_next_run_is_right() {
    for session in sessions(models::lookup()) {
        let run = |ids: [i64; 2]| session.run([("ids", &Tensor::new([2], ids).unwrap())]);
        for bad in [3, -4, i64::MAX, 1 << 32] {
            let Err(Error::BadIndex { node }) = run([0, bad]) else { panic!("{bad} was taken") };
            assert_eq!(node, "node \"rows\" (Gather)");
            assert_eq!(run([-1, 0]).unwrap()[0].to_vec::<f32>().unwrap(), [30.0, 10.0]);
        }
    }
}

#[test]
fn every_unsupported_operator_is_listed_at_load() {
    let nodes =
        vec![node("Fold", &["x"], "a"), node("Fold", &["a"], "b"), node("Spindle", &["b"], "c")];
    let file = models::model(vec![input("x", DataType::Float, "1")], vec![], nodes);
    let session = Session::new(&Model::from_bytes(file).unwrap(), &Device::host().unwrap());
    let error = session.unwrap_err();
    assert!(matches!(&error, Error::Unsupported(nodes) if nodes.len() == 3), "{error}");
    let message = error.to_string();
    assert!(message.contains("(and 1 more like it)\n  node \"c\" (Spindle)"), "{message}");
}

#[test]
fn an_unknown_device_lists_the_known_ones() {
    for choice in ["abacus", "opencl:99", ""] {
        let message = Device::select(choice).unwrap_err().to_string();
        assert!(message.contains("\n  host: "), "{message}");
    }
    assert_eq!(Device::select("HOST cpu").unwrap().id(), "host");
}

#[test]
fn a_portable_device_has_nothing_beyond_standard_opencl_c() {
    for device in crate::devices() {
        let portable = Device::select(&format!("{}:portable", device.id())).unwrap();
        assert_eq!(portable.name(), device.name());
        if device.profile().is_some() {
            assert_eq!(portable.id(), format!("{}:portable", device.id()));
            assert!(portable.target().matrix_units.is_empty());
            assert_eq!(portable.target().shuffle_width, None);
        }
    }
}

#[test]
fn a_tensor_holds_what_its_shape_and_type_say() {
    let cases = [
        (Tensor::new([2, 2], [0.0_f32; 3]).map(drop), "has 4 elements"),
        (Tensor::new([0, usize::MAX, 2], [0_u8; 0]).map(drop), "too large"),
        (Tensor::from_f64(DType::I8, [2], [1.0]).map(drop), "too few"),
        (Tensor::from_f64(DType::I8, [], [1.0, 2.0]).map(drop), "too many"),
        (floats(&[1], [0.0]).to_vec::<i32>().map(drop), "f32 [1] cannot be read as i32"),
    ];
    for (result, cause) in cases {
        let message = result.unwrap_err().to_string();
        assert!(message.contains(cause), "{message}");
    }
}

#[test]
fn layers_that_share_a_kernel_each_take_the_blame_for_their_own_indices() {
    let inputs = [("x", "f32[3,3]"), ("i", "i64[3]"), ("j", "i64[3]")];
    let nodes = ["a = Gather(x,i)", "b = Softmax(a)", "c = Gather(b,j)", "y = Softmax(c)"];
    for device in crate::devices() {
        let model = crate::networks::load(crate::notation::graph(&inputs, &[], &nodes));
        let session = Session::new(&model, &device).unwrap();
        let x = crate::floats(&[3, 3], [0.0; 9]);
        let [good, bad] = [2, 3].map(|last| Tensor::new([3], [0_i64, 1, last]).unwrap());
        let blamed = |i, j| match session.run([("x", &x), ("i", i), ("j", j)]) {
            Err(Error::BadIndex { node }) => node,
            other => panic!("{other:?}"),
        };
        assert_eq!(blamed(&bad, &good), "node \"a\" (Gather)");
        assert_eq!(blamed(&good, &bad), "node \"c\" (Gather)");
        assert!(session.stats().kernels <= 2, "{:?}", session.stats());
    }
}

#[test]
fn an_output_must_have_its_declared_type() {
    let mut graph = crate::notation::graph(&[("x", "f32[3]")], &[], &["y = Cast(x) to=7"]);
    graph.output = vec![input("y", DataType::Float, "3")];
    let session = Session::new(&crate::networks::load(graph), &Device::host().unwrap());
    let message = session.unwrap_err().to_string();
    assert!(message.contains("it is declared as f32, but is i64"), "{message}");
}
