//! The table, handles and queries.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use crate::client::*;

#[test]
fn no_slot_is_null() {
    let count = size_of_val(*TABLE) / size_of::<usize>();
    let slots = unsafe { std::slice::from_raw_parts(pointer(*TABLE).cast::<usize>(), count) };
    assert!(!slots.contains(&0));
}

#[test]
fn the_platform_has_one_cpu() {
    assert_eq!(text(query!(u8, clGetPlatformInfo(platform(), CL_PLATFORM_NAME))), "claret");
    let count = |types| {
        let mut count = 9;
        (call!(clGetDeviceIDs(platform(), types, 0, null_mut(), &mut count)), count)
    };
    assert_eq!(count(CL_DEVICE_TYPE_ALL), (CL_SUCCESS, 1));
    assert_eq!(count(CL_DEVICE_TYPE_GPU), (CL_DEVICE_NOT_FOUND, 0));
    assert_eq!(count(1 << 9), (CL_INVALID_DEVICE_TYPE, 0));
}

#[test]
fn the_device_answers_every_query_of_the_core() {
    let device = Client::new().device;
    let names = (CL_DEVICE_TYPE..=CL_DEVICE_NUMERIC_VERSION)
        .chain(CL_DEVICE_EXTENSIONS_WITH_VERSION..=CL_DEVICE_GENERIC_ADDRESS_SPACE_SUPPORT)
        .chain(CL_DEVICE_OPENCL_C_FEATURES..=CL_DEVICE_LATEST_CONFORMANCE_VERSION_PASSED);
    for name in names {
        assert_eq!(call!(clGetDeviceInfo(device, name, 0, null_mut(), null_mut())), 0, "{name:#x}");
    }
    let mut small = 0u8;
    let status =
        call!(clGetDeviceInfo(device, CL_DEVICE_TYPE, 1, (&raw mut small).cast(), null_mut()));
    assert_eq!(status, CL_INVALID_VALUE);
}

#[test]
fn a_handle_of_the_wrong_kind_is_refused() {
    let client = Client::new();
    for wrong in [null_mut(), client.device, 7 as Object] {
        assert_eq!(call!(clRetainContext(wrong)), CL_INVALID_CONTEXT);
        assert_eq!(call!(clFinish(wrong)), CL_INVALID_COMMAND_QUEUE);
        assert_eq!(call!(clReleaseKernel(wrong)), CL_INVALID_KERNEL);
        assert_eq!(make!(clCreateKernel(wrong, c"k".as_ptr())), Err(CL_INVALID_PROGRAM));
        assert_eq!(client.store(wrong, 0, &[]), Err(CL_INVALID_MEM_OBJECT));
        assert_eq!(client.store(client.buffer(&[0]), 0, &[wrong]), Err(CL_INVALID_EVENT_WAIT_LIST));
    }
    assert_eq!(client.store(Client::new().buffer(&[0]), 0, &[]), Err(CL_INVALID_CONTEXT));
}

#[test]
fn absent_features_are_refused() {
    let Client { context, device, .. } = Client::new();
    assert_eq!(make!(clCreatePipe(context, 0, 4, 4, null())), Err(CL_INVALID_OPERATION));
    assert_eq!(make!(clCreateProgramWithIL(context, pointer(&0), 4)), Err(CL_INVALID_OPERATION));
    let on_device = CL_QUEUE_ON_DEVICE | CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE;
    let properties = [CL_QUEUE_PROPERTIES.into(), on_device, 0];
    let queue = make!(clCreateCommandQueueWithProperties(context, device, properties.as_ptr()));
    assert_eq!(queue, Err(CL_INVALID_QUEUE_PROPERTIES));
}

#[test]
fn an_object_goes_when_nothing_uses_it() {
    static GONE: Mutex<Vec<usize>> = Mutex::new(Vec::new());
    unsafe extern "C" fn note(_: Object, number: Object) {
        GONE.lock().unwrap().push(number as usize);
    }
    let client = Client::new();
    let buffer = client.buffer(&[0]);
    ok!(clSetMemObjectDestructorCallback(buffer, Some(note), 10 as Object));
    ok!(clSetMemObjectDestructorCallback(buffer, Some(note), 20 as Object));
    let gate = client.user_event();
    client.store(buffer, 1, &[gate]).unwrap();
    ok!(clReleaseMemObject(buffer));
    assert_eq!(*GONE.lock().unwrap(), []);
    ok!(clSetUserEventStatus(gate, CL_COMPLETE));
    ok!(clFinish(client.queue));
    // A destructor may be called on another thread, after the command has ended.
    let start = Instant::now();
    while GONE.lock().unwrap().len() < 2 && start.elapsed() < Duration::from_secs(60) {
        std::thread::yield_now();
    }
    assert_eq!(*GONE.lock().unwrap(), [20, 10]);

    let client = Client::new();
    ok!(clSetContextDestructorCallback(client.context, Some(note), 30 as Object));
    ok!(clReleaseContext(client.context));
    assert_eq!(GONE.lock().unwrap().len(), 2);
    ok!(clReleaseCommandQueue(client.queue));
    assert_eq!(*GONE.lock().unwrap(), [20, 10, 30]);
}
