//! What a program gets for a bad call, and for a function that claret lacks.

use std::ptr::{self, null, null_mut};

use crate::client::*;

type Slot = unsafe extern "system" fn() -> OrtStatusPtr;

const KNOWN_SLOTS: usize = size_of::<OrtApi>() / size_of::<Slot>();

fn slot(number: usize) -> Slot {
    let table = unsafe { (BASE.GetApi)(ORT_API_VERSION + 10) };
    unsafe { *table.cast::<Option<Slot>>().add(number) }.expect("no slot is null")
}

/// It cannot tell which results are statuses, and so releases none.
#[test]
fn every_slot_survives_null_arguments_and_leaks() {
    type Widest = unsafe extern "C" fn(
        usize,
        usize,
        usize,
        usize,
        usize,
        usize,
        usize,
        usize,
        usize,
        usize,
        usize,
        usize,
    ) -> usize;
    let call = |number| unsafe {
        std::mem::transmute::<Slot, Widest>(slot(number))(0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0)
    };
    let results: Vec<usize> = (0..KNOWN_SLOTS).map(call).collect();
    let run = std::mem::offset_of!(OrtApi, Run) / size_of::<Slot>();
    let status = OrtStatusPtr(ptr::with_exposed_provenance_mut(results[run]));
    assert_fails(outcome(status), ORT_INVALID_ARGUMENT, "Run: argument 1: it is null");
}

#[test]
fn a_missing_function_is_named() {
    let domain = try_get!(CreateCustomOpDomain(c"mine".as_ptr()));
    assert_fails(domain, ORT_NOT_IMPLEMENTED, "CreateCustomOpDomain is not implemented");
    assert!(unsafe { (API.GetTrainingApi)(ORT_API_VERSION) }.is_null());
    let later = outcome(unsafe { slot(KNOWN_SLOTS + 100)() });
    assert_fails(later, ORT_NOT_IMPLEMENTED, "from after ONNX Runtime 1.31");
}

#[test]
fn a_null_or_mistyped_argument_is_named() {
    let session = Session::new(&doubler());
    let text = Value::allocate(STRING, &[1]);
    let mut data = [0.0_f32; 2];
    let start = data.as_mut_ptr().cast();
    let over = |shape: &[i64]| {
        let (extents, rank) = (shape.as_ptr(), shape.len());
        try_get!(CreateTensorWithDataAsOrtValue(host_memory().0, start, 8, extents, rank, FLOAT))
    };
    let refusals = [
        (attempt!(SessionGetInputCount(session.0, null_mut())), "argument 2: it is null"),
        (try_get!(SessionGetInputCount(text.0.cast())).map(drop), "it is not an OrtSession"),
        (try_get!(SessionGetInputName(session.0, 1, allocator())).map(drop), "the index is 1"),
        (try_get!(SessionGetInputName(session.0, 0, null_mut())).map(drop), "an OrtAllocator"),
        (try_get!(GetTensorMutableData(text.0)).map(drop), "is a tensor of strings"),
        (try_get!(GetValueCount(text.0)).map(drop), "must be a sequence or a map"),
        (try_get!(CreateTensorAsOrtValue(allocator(), null(), 2, FLOAT)).map(drop), "is null"),
        (
            try_get!(CreateTensorAsOrtValue(allocator(), &(1 << 60), 1, STRING)).map(drop),
            "6 strings",
        ),
        (over(&[3]).map(drop), "needs 12 bytes, not 8"),
        (over(&[-1]).map(drop), "has a negative extent"),
        (over(&[i64::MAX, 4]).map(drop), "is too large"),
    ];
    for (result, cause) in refusals {
        assert_fails(result, ORT_INVALID_ARGUMENT, cause);
    }
}

#[test]
fn a_bad_run_is_explained_and_spoils_no_later_one() {
    for session in Session::on_each_device(&doubler()) {
        let x = Value::vector(&[1.0, 2.0]);
        let mut short = Value::vector(&[0.0]);
        let refusals = [
            (session.run(&[], c"y").map(drop), "input \"x\" is missing"),
            (session.run(&[(c"x", &x)], c"z").map(drop), "there is no output \"z\""),
            (session.run(&[(c"x", &Owned(null_mut()))], c"y").map(drop), "must be an OrtValue"),
            (session.run(&[(c"x", &Value::of(INT32, &[1], &[1]))], c"y").map(drop), "is i32 [1]"),
            (session.run(&[(c"\xff", &x)], c"y").map(drop), "is not UTF-8"),
            (session.run_to(null(), &[(c"x", &x)], c"y", &mut short.0), "output \"y\""),
        ];
        for (result, cause) in refusals {
            assert_fails(result, ORT_INVALID_ARGUMENT, cause);
        }
        assert_eq!(session.run(&[(c"x", &x)], c"y").unwrap().floats(), [2.0, 4.0]);
    }
}

#[cfg(unix)]
#[test]
fn a_fork_is_told_to_make_its_own_session() {
    let session = Session::new(&doubler());
    let x = Value::vector(&[1.0]);
    let child = unsafe { libc::fork() };
    if child == 0 {
        unsafe { libc::alarm(60) };
        let ran = session.run(&[(c"x", &x)], c"y");
        let is_told = ran.is_err_and(|it| it.message.contains("make the session in the child"));
        unsafe { libc::_exit((!is_told).into()) };
    }
    let mut status = -1;
    unsafe { libc::waitpid(child, &mut status, 0) };
    assert_eq!(status, 0);
}

/// It runs itself in another process, to read what that writes.
#[test]
fn an_unknown_provider_gives_a_warning() {
    const IS_CHILD: &str = "CLARET_TEST_IS_CHILD";
    if std::env::var_os(IS_CHILD).is_some() {
        let options = Options::new();
        for name in [c"CPUExecutionProvider".as_ptr(), c"Abacus".as_ptr()] {
            call!(SessionOptionsAppendExecutionProvider(options.0, name, null(), null(), 0));
        }
        options.load(&doubler()).unwrap();
        return;
    }
    let mut child = std::process::Command::new(std::env::current_exe().unwrap());
    let output = child.arg("an_unknown_provider").env(IS_CHILD, "1").output().unwrap();
    let warnings = String::from_utf8(output.stderr).unwrap();
    assert!(output.status.success() && warnings.lines().count() == 1, "{warnings}");
    assert!(
        warnings.contains("\"Abacus\" is not available; claret runs the model on"),
        "{warnings}"
    );
}

#[test]
fn a_model_that_cannot_load_says_why() {
    let unknown = model(&[("x", "f32[1]")], &[], &["y = Fold(x)"]);
    assert_fails(Options::new().load(&unknown), ORT_NOT_IMPLEMENTED, "Fold");
    assert_fails(Options::new().load(b"text"), ORT_INVALID_PROTOBUF, "not an ONNX model");
    let options = Options::new().with(c"claret.device", c"abacus");
    assert_fails(options.load(&doubler()), ORT_EP_FAIL, "\"abacus\"");
    let options = Options::new().with(c"claret.precision", c"f12");
    assert_fails(options.load(&doubler()), ORT_INVALID_ARGUMENT, "f12");
}
