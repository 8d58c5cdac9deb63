//! Tensors, wherever their memory is, and the values that hold others.

use std::ptr::{self, null};

use claret_testing::{models, notation};

use crate::client::*;

#[test]
fn a_tensor_is_the_callers_memory() {
    for session in Session::on_each_device(&doubler()) {
        let mut input = vec![1.0, 2.0, 3.0];
        let mut output = vec![0.0; 3];
        let x = Value::over(&raw mut input[..], &[3]);
        let mut y = Value::over(&raw mut output[..], &[3]);
        assert_eq!(x.data(), input.as_mut_ptr());
        unsafe { *x.data() = 10.0_f32 };
        session.run_to(null(), &[(c"x", &x)], c"y", &mut y.0).unwrap();
        assert_eq!(output, [20.0, 4.0, 6.0]);
    }
}

#[test]
fn the_callers_memory_may_start_anywhere() {
    const SHAPE: [i64; 2] = [37, 48];
    let count = (SHAPE[0] * SHAPE[1]) as usize;
    let noise = models::noise(count);
    let session = Session::new(&models::attention(SHAPE[1] as usize));
    let expected = session.run(&[(c"x", &Value::of(FLOAT, &SHAPE, &noise))], c"y").unwrap();
    for skipped in 0..5 {
        let mut input = [vec![f32::NAN; skipped], noise.clone()].concat();
        let mut output = vec![7.0; skipped + count];
        let x = Value::over(&raw mut input[skipped..], &SHAPE);
        let mut y = Value::over(&raw mut output[skipped..], &SHAPE);
        session.run_to(null(), &[(c"x", &x)], c"y", &mut y.0).unwrap();
        assert_eq!(output, [vec![7.0; skipped], expected.floats()].concat());
    }
}

#[test]
fn an_output_may_overlap_an_input() {
    let reverse =
        model(&[("x", "f32[4]")], &[("order", "i64[4] 3 2 1 0")], &["y = Gather(x,order)"]);
    for session in Session::on_each_device(&reverse) {
        for (shift, expected) in [(0, [4, 3, 2, 1, 5, 6]), (2, [1, 2, 4, 3, 2, 1])] {
            let mut memory = vec![1.0, 2.0, 3.0, 4.0, 5.0, 6.0];
            let start = memory.as_mut_ptr();
            let at = |shift| ptr::slice_from_raw_parts_mut(start.wrapping_add(shift), 4);
            let mut y = Value::over(at(shift), &[4]);
            session.run_to(null(), &[(c"x", &Value::over(at(0), &[4]))], c"y", &mut y.0).unwrap();
            assert_eq!(memory, expected.map(|it| it as f32));
        }
    }
}

#[test]
fn an_output_outlives_its_session_and_the_input_that_it_passes_on() {
    let session = Session::new(&model(&[("x", "f32[n]")], &[], &["y = Identity(x)"]));
    let mut input = vec![1.0, 2.0];
    let y = session.run(&[(c"x", &Value::over(&raw mut input[..], &[2]))], c"y").unwrap();
    input.fill(0.0);
    drop((input, session));
    assert_eq!(y.floats(), [1.0, 2.0]);
}

#[test]
fn an_element_is_found_by_its_coordinates() {
    let value = Value::of(INT32, &[2, 3], &[0, 1, 2, 3, 4, 5]);
    let at = |location: [i64; 2]| try_get!(TensorAt(value.0, location.as_ptr(), 2));
    assert_eq!(unsafe { *at([1, 1]).unwrap().cast::<i32>() }, 4);
    assert_fails(at([0, 3]), ORT_INVALID_ARGUMENT, "[0, 3] is not in the shape [2, 3]");
}

fn container(kind: ONNXType, parts: [Value; 2]) -> Value {
    let raw = parts.each_ref().map(|part| part.0.cast_const());
    make!(CreateValue(raw.as_ptr(), raw.len(), kind))
}

#[test]
fn a_sequence_goes_in_and_comes_out() {
    let inputs = [("list", "f32[*]"), ("x", "f32[n]")];
    let mut graph = notation::graph(&inputs, &[], &["longer = SequenceInsert(list,x)"]);
    let item = graph.input[0].r#type.take();
    let sequence_type = Some(claret_testing::proto::ContainerTypeProto { elem_type: item }.into());
    graph.input[0].r#type.get_or_insert_default().sequence_type = sequence_type;
    let session = Session::new(&notation::encode(graph, 21, vec![]));
    let declared = make!(SessionGetInputTypeInfo(session.0, 0));
    let item = make!(GetSequenceElementType(get!(CastTypeInfoToSequenceTypeInfo(declared.0))));
    assert_eq!(get!(GetTensorElementType(get!(CastTypeInfoToTensorInfo(item.0)))), FLOAT);

    let items = [Value::vector(&[1.0]), Value::vector(&[2.0, 3.0])];
    let list = container(ONNXType::ONNX_TYPE_SEQUENCE, items);
    let inputs = [(c"list", &list), (c"x", &Value::vector(&[4.0]))];
    let longer = session.run(&inputs, c"longer").unwrap();
    assert_eq!(get!(GetValueType(longer.0)), ONNXType::ONNX_TYPE_SEQUENCE);
    assert_eq!(get!(GetValueCount(longer.0)), 3);
    let items = [0, 1, 2].map(|index| longer.part(index).floats());
    assert_eq!(items, [vec![1.0], vec![2.0, 3.0], vec![4.0]]);
}

#[test]
fn a_map_is_sorted_by_its_keys() {
    let parts = [Value::of(INT64, &[2], &[9_i64, 4]), Value::vector(&[0.5, 0.25])];
    let map = container(ONNXType::ONNX_TYPE_MAP, parts);
    assert_eq!(map.part(0).items::<i64>(), [4, 9]);
    assert_eq!(map.part(1).floats(), [0.25, 0.5]);
}

#[test]
fn strings_are_read_end_to_end() {
    let value = Value::allocate(STRING, &[3]);
    call!(FillStringTensor(value.0, [c"ab", c"", c"é"].map(|it| it.as_ptr()).as_ptr(), 3));
    let mut bytes = vec![0_u8; get!(GetStringTensorDataLength(value.0))];
    let mut offsets = [9; 3];
    let start = bytes.as_mut_ptr().cast();
    call!(GetStringTensorContent(value.0, start, bytes.len(), offsets.as_mut_ptr(), 3));
    assert_eq!(bytes, "abé".as_bytes());
    assert_eq!(offsets, [0, 2, 2]);
    let cramped = attempt!(GetStringTensorElement(value.0, 1, 0, start));
    assert_fails(cramped, ORT_INVALID_ARGUMENT, "it needs 2 bytes, not 1");
}

#[test]
fn a_classifier_gives_text_and_maps() {
    use claret_testing::proto::{AttributeProto, AttributeType};
    let texts = |name: &str| AttributeProto {
        name: name.into(),
        r#type: AttributeType::Strings.into(),
        strings: vec!["dog".into(), "cat".into()],
        ..Default::default()
    };
    let nodes = [
        "best = ArgMax(x) axis=1",
        "label = ai.onnx.ml.LabelEncoder(best) keys_int64s=[0,1]",
        "scores = ai.onnx.ml.ZipMap(x)",
    ];
    let mut graph = notation::graph(&[("x", "f32[n,2]")], &[], &nodes);
    graph.node[1].attribute.push(texts("values_strings"));
    graph.node[2].attribute.push(texts("classlabels_strings"));
    graph.output.push(claret_testing::proto::ValueInfoProto { name: "label".into(), r#type: None });
    let joined = |value: &Value, count| {
        let mut bytes = vec![0_u8; get!(GetStringTensorDataLength(value.0))];
        let mut offsets = vec![0; count];
        let start = bytes.as_mut_ptr().cast();
        call!(GetStringTensorContent(value.0, start, bytes.len(), offsets.as_mut_ptr(), count));
        String::from_utf8(bytes).unwrap()
    };
    for session in Session::on_each_device(&notation::encode(graph, 21, vec![])) {
        let declared = make!(SessionGetOutputTypeInfo(session.0, 1));
        assert_eq!(get!(GetTensorElementType(get!(CastTypeInfoToTensorInfo(declared.0)))), STRING);
        let x = Value::of(FLOAT, &[3, 2], &[1.0_f32, 2.0, 4.0, 3.0, 5.0, 6.0]);
        assert_eq!(joined(&session.run(&[(c"x", &x)], c"label").unwrap(), 3), "catdogcat");
        let second = session.run(&[(c"x", &x)], c"scores").unwrap().part(1);
        assert_eq!(joined(&second.part(0), 2), "catdog");
        assert_eq!(second.part(1).floats(), [3.0, 4.0]);

        let run_into =
            |name, given: &Value| session.run_to(null(), &[(c"x", &x)], name, &mut { given.0 });
        let labels = Value::allocate(STRING, &[3, 1]);
        run_into(c"label", &labels).unwrap();
        assert_eq!(joined(&labels, 3), "catdogcat");
        let numbers = Value::allocate(INT64, &[3, 1]);
        assert_fails(run_into(c"label", &numbers), ORT_INVALID_ARGUMENT, "be a tensor of strings");
        let short = Value::allocate(STRING, &[2]);
        assert_fails(run_into(c"label", &short), ORT_INVALID_ARGUMENT, "\"label\": it is [3, 1]");
        let one_row = Value::of(FLOAT, &[1, 2], &[0.0_f32; 2]);
        let maps = session.run(&[(c"x", &one_row)], c"scores").unwrap();
        run_into(c"scores", &maps).unwrap();
        assert_eq!(maps.part(2).part(1).floats(), [6.0, 5.0]);
    }
}
