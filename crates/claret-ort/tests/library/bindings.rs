//! `OrtIoBinding`.

use std::ffi::{CStr, c_void};
use std::ptr::{null, null_mut};

use crate::client::*;

type Binding = Owned<OrtIoBinding>;

impl Binding {
    fn new(session: &Session) -> Self {
        make!(CreateIoBinding(session.0))
    }

    fn input(&self, name: &CStr, value: &Value) {
        call!(BindInput(self.0, name.as_ptr(), value.0));
    }

    fn output(&self, name: &CStr, value: &Value) {
        call!(BindOutput(self.0, name.as_ptr(), value.0));
    }

    fn run(&self, session: &Session) -> Vec<Value> {
        call!(RunWithBinding(session.0, null(), self.0));
        let mut values = null_mut();
        let count = get!(GetBoundOutputValues(self.0, allocator(), &mut values));
        given_array(values, count).into_iter().map(Owned).collect()
    }
}

#[test]
fn an_output_on_the_device_is_the_next_input() {
    let (kind, usage) = (OrtAllocatorType::OrtDeviceAllocator, OrtMemType::OrtMemTypeDefault);
    let device_memory = make!(CreateMemoryInfo(c"Cuda".as_ptr(), kind, 0, usage));
    for session in Session::on_each_device(&doubler()) {
        let binding = Binding::new(&session);
        let mut values = vec![Value::vector(&[1.0, 3.0])];
        for _ in 0..3 {
            call!(BindOutputToDevice(binding.0, c"y".as_ptr(), device_memory.0));
            binding.input(c"x", values.last().unwrap());
            values.extend(binding.run(&session));
        }
        assert_eq!(values[3].floats(), [8.0, 24.0]);
        assert_eq!(values[1].floats(), [2.0, 6.0]);

        let (mut names, mut lengths) = (null_mut(), null_mut());
        let count = get!(GetBoundOutputNames(binding.0, allocator(), &mut names, &mut lengths));
        assert_eq!(given_array(lengths, count), [1]);
        assert_eq!(given_array(names.cast::<u8>(), 1), b"y");
    }
}

#[test]
fn a_kept_output_is_written_over_while_its_shape_stays() {
    let (kind, usage) = (OrtAllocatorType::OrtDeviceAllocator, OrtMemType::OrtMemTypeDefault);
    for session in Session::on_each_device(&doubler()) {
        for memory in [host_memory(), make!(CreateMemoryInfo(c"Cuda".as_ptr(), kind, 0, usage))] {
            let binding = Binding::new(&session);
            call!(BindOutputToDevice(binding.0, c"y".as_ptr(), memory.0));
            let run = |x: &[f32]| {
                binding.input(c"x", &Value::vector(x));
                binding.run(&session).remove(0)
            };
            let kept = run(&[1.0]);
            let address = kept.data::<f32>();
            run(&[2.0]);
            assert_eq!((kept.floats(), kept.data()), (vec![4.0], address));
            assert_eq!(run(&[3.0, 4.0]).floats(), [6.0, 8.0]);
            assert_eq!(kept.floats(), [4.0]);
        }
    }
}

/// A model of attention with a cache of fixed size.
fn attention() -> Vec<u8> {
    let inputs = [
        ("q", "f32[1,1,8]"),
        ("keys", "f32[1,1,room,8]"),
        ("values", "f32[1,1,room,8]"),
        ("last", "i32[1]"),
        ("total", "i32[]"),
    ];
    let node = "y,new_keys,new_values = com.microsoft.GroupQueryAttention(q,q,q,keys,values,last,total) num_heads=1 kv_num_heads=1";
    model(&inputs, &[], &[node])
}

/// Adds three tokens to a cache of `keys`, whose past is its present.
fn add_tokens(session: &Session, keys: &Value) {
    let values = Value::of(FLOAT, &[1, 1, 4, 8], &[9.0_f32; 32]);
    let binding = Binding::new(session);
    binding.input(c"keys", keys);
    binding.output(c"new_keys", keys);
    binding.input(c"values", &values);
    binding.output(c"new_values", &values);
    for token in 0..3 {
        binding.input(c"q", &Value::of(FLOAT, &[1, 1, 8], &[token as f32; 8]));
        binding.input(c"last", &Value::of(INT32, &[1], &[token]));
        binding.input(c"total", &Value::of(INT32, &[], &[token + 1]));
        binding.run(session);
    }
}

#[test]
fn a_cache_in_memory_that_came_with_a_deleter_is_kept_up_to_date() {
    for session in Session::on_each_device(&attention()) {
        let start = get!(AllocatorAlloc(allocator(), 128));
        unsafe { start.write_bytes(0, 128) };
        let shape = [1, 1, 4, 8];
        let keys = make!(CreateTensorWithDataAndDeleterAsOrtValue(
            allocator(),
            start,
            128,
            shape.as_ptr(),
            4,
            FLOAT
        ));
        add_tokens(&session, &keys);
        assert_eq!(unsafe { *start.cast::<[[f32; 8]; 3]>() }, [[0.0; 8], [1.0; 8], [2.0; 8]]);
    }
}

#[test]
fn a_cache_outlives_the_failure_to_move_another_to_the_device() {
    unsafe extern "system" fn pretend(own: *mut OrtAllocator, _size: usize) -> *mut c_void {
        own.cast()
    }
    unsafe extern "system" fn keep(_own: *mut OrtAllocator, _start: *mut c_void) {}
    let mut boundless = unsafe { std::mem::zeroed::<OrtAllocator>() };
    boundless.version = ORT_API_VERSION;
    boundless.Alloc = Some(pretend);
    boundless.Free = Some(keep);
    // No machine has the room to copy this, so it is never read.
    let shape = [1, 1, 1 << 55, 8];
    let vast = make!(CreateTensorAsOrtValue(&mut boundless, shape.as_ptr(), 4, FLOAT));
    // The built-in CPU device moves nothing.
    for session in Session::on_each_device(&attention()).iter().skip(1) {
        let keys = Value::of(FLOAT, &[1, 1, 4, 8], &[9.0_f32; 32]);
        add_tokens(session, &keys);
        let binding = Binding::new(session);
        binding.input(c"keys", &keys);
        binding.output(c"new_keys", &keys);
        binding.input(c"values", &vast);
        binding.output(c"new_values", &vast);
        assert_fails(attempt!(RunWithBinding(session.0, null(), binding.0)), ORT_FAIL, "memory");
        assert_eq!(keys.floats()[..24], [[0.0; 8], [1.0; 8], [2.0; 8]].concat());
    }
}

#[test]
fn a_cache_whose_past_is_its_present_is_added_to() {
    for session in Session::on_each_device(&attention()) {
        let keys = Value::of(FLOAT, &[1, 1, 4, 8], &[9.0_f32; 32]);
        let address = keys.data::<f32>();
        add_tokens(&session, &keys);
        // The room that is left keeps what it had, where a copy would have zeros.
        assert_eq!(keys.floats(), [[0.0; 8], [1.0; 8], [2.0; 8], [9.0; 8]].concat());
        assert_eq!(keys.data(), address);
    }
}
