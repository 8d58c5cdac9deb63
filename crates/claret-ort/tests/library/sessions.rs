//! Making sessions, asking about them, and running them.

use std::ffi::{CStr, CString, c_void};
use std::path::Path;
use std::ptr::{self, null, null_mut};
use std::sync::mpsc;
use std::{fs, thread};

use claret_testing::notation;
use claret_testing::proto::{Message, ModelProto, StringStringEntryProto};

use crate::client::*;

fn c_path(path: &Path) -> CString {
    CString::new(path.as_os_str().as_encoded_bytes()).unwrap()
}

fn doubled(session: &Session, x: &[f32]) -> Vec<f32> {
    session.run(&[(c"x", &Value::vector(x))], c"y").unwrap().floats()
}

#[test]
#[cfg(unix)]
fn a_session_from_a_path_needs_neither_its_file_nor_its_options() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("größe 1.onnx");
    let open = || try_get!(CreateSession(environment().0, c_path(&path).as_ptr(), null()));
    assert_fails(open(), ORT_NO_SUCHFILE, "größe 1.onnx");
    fs::write(&path, "no model").unwrap();
    assert_fails(open(), ORT_INVALID_PROTOBUF, "größe 1.onnx");
    fs::write(&path, doubler()).unwrap();
    let session = Owned(open().unwrap());
    drop(folder);
    assert_eq!(doubled(&session, &[1.0, -3.0]), [2.0, -6.0]);
    assert_eq!(doubled(&session, &[]).len(), 0);
}

#[test]
fn inputs_have_their_declared_types_and_outputs_their_inferred_ones() {
    let file = model(&[("x", "i64[batch,3]")], &[], &["y = Transpose(x)"]);
    let session = Session::new(&file);
    assert_eq!(get!(SessionGetInputCount(session.0)), 1);
    assert_eq!(given_text(get!(SessionGetInputName(session.0, 0, allocator()))), "x");
    assert_eq!(given_text(get!(SessionGetOutputName(session.0, 0, allocator()))), "y");

    let input = make!(SessionGetInputTypeInfo(session.0, 0));
    assert_eq!(get!(GetOnnxTypeFromTypeInfo(input.0)), ONNXType::ONNX_TYPE_TENSOR);
    let tensor = get!(CastTypeInfoToTensorInfo(input.0));
    assert_eq!(get!(GetTensorElementType(tensor)), INT64);
    assert_eq!(extents(tensor), [-1, 3]);
    let mut names = [null(); 2];
    call!(GetSymbolicDimensions(tensor, names.as_mut_ptr(), 2));
    assert_eq!(names.map(lent_text), ["batch", ""]);

    let output_extents = |session: &Session| {
        let output = make!(SessionGetOutputTypeInfo(session.0, 0));
        extents(get!(CastTypeInfoToTensorInfo(output.0)))
    };
    assert_eq!(output_extents(&session), [3, -1]);
    let options = Options::new();
    call!(AddFreeDimensionOverrideByName(options.0, c"batch".as_ptr(), 5));
    call!(AddFreeDimensionOverrideByName(options.0, c"absent".as_ptr(), 7));
    assert_eq!(output_extents(&options.load(&file).unwrap()), [3, 5]);
}

#[test]
fn metadata_outlives_its_session() {
    let mut model = ModelProto::decode(&doubler()[..]).unwrap();
    model.producer_name = "maker".into();
    model.metadata_props.push(StringStringEntryProto { key: "rate".into(), value: "16".into() });
    let metadata = make!(SessionGetModelMetadata(Session::new(&model.encode_to_vec()).0));

    assert_eq!(given_text(get!(ModelMetadataGetProducerName(metadata.0, allocator()))), "maker");
    let look_up = |key: &CStr| {
        get!(ModelMetadataLookupCustomMetadataMap(metadata.0, allocator(), key.as_ptr()))
    };
    assert_eq!(given_text(look_up(c"rate")), "16");
    assert!(look_up(c"pitch").is_null());
    let mut keys = null_mut();
    let count = get!(ModelMetadataGetCustomMetadataMapKeys(metadata.0, allocator(), &mut keys));
    let keys = given_array(keys, count as usize);
    assert_eq!(Vec::from_iter(keys.into_iter().map(given_text)), ["rate"]);
}

#[test]
fn threads_share_a_session() {
    for session in Session::on_each_device(&doubler()) {
        thread::scope(|scope| {
            for own in 1..=4 {
                let session = &session;
                scope.spawn(move || {
                    for length in 1..=20 {
                        let found = doubled(session, &vec![own as f32; length]);
                        assert_eq!(found, vec![2.0 * own as f32; length]);
                    }
                });
            }
        });
    }
}

#[test]
fn a_run_in_the_background_calls_back() {
    type Sender = mpsc::Sender<Result<Vec<f32>, Failure>>;
    unsafe extern "C" fn report(
        sender: *mut c_void,
        results: *mut *mut OrtValue,
        _count: usize,
        status: OrtStatusPtr,
    ) {
        let sender = unsafe { Box::from_raw(sender.cast::<Sender>()) };
        sender.send(outcome(status).map(|()| Owned(unsafe { *results }).floats())).unwrap();
    }

    let session = Session::new(&doubler());
    let x = Value::vector(&[4.0]);
    let run = |input: &CStr| {
        let (sender, receiver): (Sender, _) = mpsc::channel();
        let state = Box::into_raw(sender.into()).cast();
        let mut result = null_mut();
        let (input, x, y) = (&input.as_ptr(), &x.0.cast_const(), &c"y".as_ptr());
        call!(RunAsync(session.0, null(), input, x, 1, y, 1, &mut result, Some(report), state));
        receiver.recv().unwrap()
    };
    assert_eq!(run(c"x").unwrap(), [8.0]);
    assert_fails(run(c"z"), ORT_INVALID_ARGUMENT, "there is no input \"z\"");
}

#[test]
fn a_run_is_terminated_until_that_is_unset() {
    let session = Session::new(&doubler());
    let options = make!(CreateRunOptions());
    let x = Value::vector(&[1.0]);
    let mut y = Value::vector(&[0.0]);
    call!(RunOptionsSetTerminate(options.0));
    assert_fails(session.run_to(options.0, &[(c"x", &x)], c"y", &mut y.0), ORT_FAIL, "cancelled");
    call!(RunOptionsUnsetTerminate(options.0));
    session.run_to(options.0, &[(c"x", &x)], c"y", &mut y.0).unwrap();
    assert_eq!(y.floats(), [2.0]);
}

#[test]
fn an_initializer_is_replaced_by_the_options_or_by_a_run() {
    let inputs = [("x", "f32[n]"), ("factor", "f32[1]")];
    let graph = notation::graph(&inputs, &[("factor", "f32[1] 2")], &["y = Mul(x,factor)"]);
    let mut model = ModelProto::decode(&notation::encode(graph, 21, vec![])[..]).unwrap();
    model.ir_version = 8;
    let options = Options::new();
    call!(AddInitializer(options.0, c"factor".as_ptr(), Value::vector(&[3.0]).0));
    let session = options.load(&model.encode_to_vec()).unwrap();
    assert_eq!(doubled(&session, &[1.0]), [3.0]);

    assert_eq!(get!(SessionGetOverridableInitializerCount(session.0)), 1);
    let name = get!(SessionGetOverridableInitializerName(session.0, 0, allocator()));
    assert_eq!(given_text(name), "factor");
    let inputs = [(c"x", &Value::vector(&[1.0])), (c"factor", &Value::vector(&[5.0]))];
    assert_eq!(session.run(&inputs, c"y").unwrap().floats(), [5.0]);
}

#[test]
#[cfg(unix)]
fn external_data_comes_from_memory_or_from_a_folder() {
    let mut model = ModelProto::decode(&doubler()[..]).unwrap();
    let factor = &mut model.graph.as_mut().unwrap().initializer[0];
    let location = StringStringEntryProto { key: "location".into(), value: "data.bin".into() };
    factor.raw_data = Default::default();
    factor.external_data = vec![location];
    factor.data_location = 1;
    let file = model.encode_to_vec();

    let options = Options::new();
    let mut data = 7.0_f32.to_le_bytes();
    let (name, start) = (c"data.bin".as_ptr(), data.as_mut_ptr().cast());
    call!(AddExternalInitializersFromMemory(options.0, &name, &start, &data.len(), 1));
    assert_eq!(doubled(&options.load(&file).unwrap(), &[1.0]), [7.0]);

    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("data.bin"), 9.0_f32.to_le_bytes()).unwrap();
    let key = c"session.model_external_initializers_file_folder_path";
    let options = Options::new().with(key, &c_path(folder.path()));
    assert_eq!(doubled(&options.load(&file).unwrap(), &[1.0]), [9.0]);
}

#[test]
#[cfg(unix)]
fn a_profile_is_written_once() {
    let folder = tempfile::tempdir().unwrap();
    let options = Options::new();
    call!(EnableProfiling(options.0, c_path(&folder.path().join("profile")).as_ptr()));
    let session = options.load(&doubler()).unwrap();
    doubled(&session, &[1.0]);
    let end = || given_text(get!(SessionEndProfiling(session.0, allocator())));
    let events: serde_json::Value = serde_json::from_slice(&fs::read(end()).unwrap()).unwrap();
    assert_eq!(events[0]["args"]["op_name"], "Mul");
    assert_eq!(end(), "");
}

#[test]
fn a_config_entry_is_read_back_in_two_steps() {
    let options = Options::new().with(c"key", c"value");
    let copy = make!(CloneSessionOptions(options.0));
    let mut size = get!(GetSessionConfigEntry(copy.0, c"key".as_ptr(), null_mut()));
    let mut text = vec![1; size];
    call!(GetSessionConfigEntry(copy.0, c"key".as_ptr(), text.as_mut_ptr(), &mut size));
    assert_eq!(lent_text(text.as_ptr()), "value");
}

#[test]
fn an_output_can_be_named_twice() {
    let session = Session::new(&doubler());
    let x = Value::vector(&[1.0, 2.0]);
    let given = Value::vector(&[0.0; 2]);
    let names = [c"y".as_ptr(); 3];
    let mut results = [null_mut(), given.0, null_mut()];
    let slots = results.as_mut_ptr();
    call!(Run(session.0, null(), &c"x".as_ptr(), &x.0.cast_const(), 1, names.as_ptr(), 3, slots));
    for y in [Owned(results[0]), given, Owned(results[2])] {
        assert_eq!(y.floats(), [2.0, 4.0]);
    }
}

#[test]
fn the_providers_end_with_the_cpu() {
    let mut names = ptr::null_mut();
    let count = get!(GetAvailableProviders(&mut names));
    assert_eq!(lent_text(unsafe { *names.add(count as usize - 1) }), "CPUExecutionProvider");
    call!(ReleaseAvailableProviders(names, count));
}

#[test]
fn an_allocator_that_only_receives_a_name_needs_no_way_to_free() {
    #[repr(C)]
    struct Receiver {
        allocator: OrtAllocator,
        room: [u8; 8],
    }
    unsafe extern "system" fn lend(receiver: *mut OrtAllocator, _size: usize) -> *mut c_void {
        unsafe { (&raw mut (*receiver.cast::<Receiver>()).room).cast() }
    }
    let allocator = OrtAllocator {
        version: ORT_API_VERSION,
        Alloc: Some(lend),
        ..unsafe { std::mem::zeroed() }
    };
    let mut receiver = Receiver { allocator, room: [1; 8] };
    get!(SessionGetInputName(Session::new(&doubler()).0, 0, (&raw mut receiver).cast()));
    assert_eq!(receiver.room[..2], *b"x\0");
}
