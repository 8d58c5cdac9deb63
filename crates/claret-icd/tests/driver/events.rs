//! The order of commands, callbacks, profiling and threads.

use std::sync::mpsc::{self, Sender};
use std::thread;
use std::time::Duration;

use crate::client::*;

#[test]
fn an_in_order_queue_waits_behind_a_user_event() {
    let client = Client::new();
    let buffer = client.buffer(&[0]);
    let gate = client.user_event();
    client.store(buffer, 1, &[gate]).unwrap();
    // So long a chain must not be followed by recursion.
    let events: Vec<_> = (2..=50_000).map(|it| client.store(buffer, it, &[]).unwrap()).collect();
    assert_eq!(status(events[0]), CL_QUEUED);
    assert_eq!(client.with_queue(0).read::<i32>(buffer), [0]);
    ok!(clSetUserEventStatus(gate, CL_COMPLETE));
    assert_eq!(call!(clSetUserEventStatus(gate, CL_COMPLETE)), CL_INVALID_OPERATION);
    assert_eq!(client.read::<i32>(buffer), [50_000]);
}

#[test]
fn an_out_of_order_queue_waits_only_at_barriers() {
    let client = Client::new().with_queue(CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE);
    let buffer = client.buffer(&[0]);
    let gate = client.user_event();
    client.store(buffer, 1, &[gate]).unwrap();
    let marker = enqueue!(clEnqueueMarkerWithWaitList(client.queue)).unwrap();
    ok!(clWaitForEvents(1, &client.store(buffer, 2, &[]).unwrap()));
    assert_eq!(client.read::<i32>(buffer), [2]);
    enqueue!(clEnqueueBarrierWithWaitList(client.queue)).unwrap();
    let last = client.store(buffer, 3, &[]).unwrap();
    assert_eq!([status(marker), status(last)], [CL_QUEUED; 2]);
    ok!(clSetUserEventStatus(gate, CL_COMPLETE));
    ok!(clFinish(client.queue));
    assert_eq!([status(marker), status(last)], [CL_COMPLETE; 2]);
    assert_eq!(client.read::<i32>(buffer), [3]);
}

#[test]
fn a_failure_stops_the_commands_that_list_it() {
    let client = Client::new();
    let buffer = client.buffer(&[0]);
    let gate = client.user_event();
    let first = client.store(buffer, 1, &[gate]).unwrap();
    let second = client.store(buffer, 2, &[first]).unwrap();
    ok!(clSetUserEventStatus(gate, -99));
    assert_eq!(call!(clWaitForEvents(1, &second)), CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST);
    assert!(status(first) < 0 && status(second) < 0);
    assert_eq!(client.read::<i32>(buffer), [0]);
}

#[test]
fn callbacks_come_in_order_with_no_call_that_waits() {
    unsafe extern "C" fn note(_: Object, status: cl_int, sender: Object) {
        unsafe { Box::from_raw(sender.cast::<Sender<cl_int>>()) }.send(status).unwrap();
    }
    let client = Client::new();
    let (sender, statuses) = mpsc::channel::<cl_int>();
    let watch = |event, status| {
        let data = Box::into_raw(Box::new(sender.clone())).cast();
        ok!(clSetEventCallback(event, status, Some(note), data));
    };
    let next = || statuses.recv_timeout(Duration::from_secs(60)).unwrap();
    let gate = client.user_event();
    let event = client.store(client.buffer(&[0]), 1, &[gate]).unwrap();
    for status in [CL_COMPLETE, CL_SUBMITTED, CL_RUNNING] {
        watch(event, status);
    }
    ok!(clReleaseEvent(event));
    assert!(statuses.try_recv().is_err());
    ok!(clSetUserEventStatus(gate, CL_COMPLETE));
    assert_eq!([next(), next(), next()], [CL_SUBMITTED, CL_RUNNING, CL_COMPLETE]);

    let failed = client.user_event();
    ok!(clSetUserEventStatus(failed, -7));
    watch(failed, CL_COMPLETE);
    assert_eq!(next(), -7);
}

#[test]
fn profiling_gives_times_in_order() {
    let plain = Client::new();
    let client = plain.with_queue(CL_QUEUE_PROFILING_ENABLE);
    let buffer = client.buffer(&[0]);
    let gate = client.user_event();
    let event = client.store(buffer, 1, &[gate]).unwrap();
    let unprofiled = plain.store(buffer, 1, &[event]).unwrap();
    let ask = |it| {
        call!(clGetEventProfilingInfo(it, CL_PROFILING_COMMAND_END, 0, null_mut(), null_mut()))
    };
    assert_eq!(ask(event), CL_PROFILING_INFO_NOT_AVAILABLE);
    let mut opened = 0;
    ok!(clGetHostTimer(client.device, &mut opened));
    ok!(clSetUserEventStatus(gate, CL_COMPLETE));
    ok!(clFinish(plain.queue));
    assert_eq!(ask(unprofiled), CL_PROFILING_INFO_NOT_AVAILABLE);
    let names = CL_PROFILING_COMMAND_QUEUED..=CL_PROFILING_COMMAND_COMPLETE;
    let mut times: Vec<_> =
        names.map(|it| query!(u64, clGetEventProfilingInfo(event, it))[0]).collect();
    times.insert(1, opened);
    assert!(times.is_sorted(), "{times:?}");
}

#[test]
fn threads_share_a_queue_and_a_program() {
    const THREADS: usize = 6;
    const TURNS: usize = 400;
    let client = Client::new();
    let shared = client.buffer(&[0; 64]);
    let kernel =
        client.kernel("kernel void k(global int* x) { x[get_global_id(0)]++; }", &[shared]);
    let kernel = kernel as usize;
    thread::scope(|scope| {
        for _ in 0..THREADS {
            scope.spawn(|| {
                let own = client.with_queue(0);
                let buffer = own.buffer(&[0; 64]);
                let copy = make!(clCloneKernel(kernel as Object)).unwrap();
                assert_eq!(set(copy, 0, buffer), CL_SUCCESS);
                for turn in 1..=TURNS {
                    ok!(clReleaseEvent(client.launch(kernel as Object, &[64], &[8]).unwrap()));
                    ok!(clReleaseEvent(own.launch(copy, &[64], &[]).unwrap()));
                    if turn % 7 == 0 {
                        assert_eq!(own.read::<i32>(buffer), [turn as i32; 64]);
                    }
                }
            });
        }
    });
    assert_eq!(client.read::<i32>(shared), [(THREADS * TURNS) as i32; 64]);
}
