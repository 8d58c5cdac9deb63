//! In a fork, what was inherited is refused at once, and the CPU device starts afresh.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Barrier, Once};
use std::thread;

use claret::ops::{Ops, Softmax};
use claret::{Device, Error, Session, SessionOptions};

use crate::{alone, devices, rows, run, staged};

/// Whether `check` ends without a panic in a fork of this process. One that hangs is killed.
#[allow(unsafe_code)]
fn passes_in_a_fork(check: impl FnOnce()) -> bool {
    // SAFETY: the child leaves by `_exit`, so it never returns into the test harness.
    unsafe {
        let (child, mut status) = (libc::fork(), -1);
        if child == 0 {
            libc::alarm(60);
            libc::_exit(catch_unwind(AssertUnwindSafe(check)).is_err().into());
        }
        libc::waitpid(child, &mut status, 0) == child && status == 0
    }
}

#[test]
fn a_fork_in_the_middle_of_a_run_never_hangs() {
    let (_alone, model, x) = (alone(), staged(), rows(5));
    let on_host = |device: &Device| run(&Session::new(&model, device).unwrap(), &x).unwrap();
    let (host, softmax) = (Device::host().unwrap(), Softmax { axis: -1 });
    let host_bits = on_host(&host);
    for device in devices() {
        let (ops, resident) = (Ops::new(&device), x.to_device(&device).unwrap());
        let result = ops.run(&softmax, &[&x]).unwrap();
        // The first run stops in its loop, holding the session, until the fork has ended.
        let (meeting, first) = (Arc::new(Barrier::new(2)), Once::new());
        let own = meeting.clone();
        let pause = move || {
            first.call_once(|| (0..2).for_each(|_| _ = own.wait()));
            false
        };
        let session = SessionOptions::new().interrupt(pause).build(&model, &device).unwrap();
        let in_the_fork = || {
            let is_refused = |error| matches!(error, Some(Error::Forked { .. }));
            assert!(is_refused(run(&session, &x).err()));
            assert!(is_refused(ops.run(&softmax, &[&x]).err()));
            assert_eq!(session.stats().launches, 0);
            if device.id() != "host" {
                assert!(is_refused(Session::new(&model, &device).err()));
                assert!(is_refused(Session::new(&model, &Device::select("opencl").unwrap()).err()));
                assert!(is_refused(x.to_device(&device).err()));
                assert!(is_refused(resident.to_host().err()));
            }
            drop((result, resident, ops));
            assert!(on_host(&host) == host_bits);
        };
        thread::scope(|scope| {
            let paused = scope.spawn(|| run(&session, &x).unwrap());
            meeting.wait();
            let passed = passes_in_a_fork(in_the_fork);
            meeting.wait();
            assert!(passed, "{device}");
            assert!(paused.join().unwrap() == run(&session, &x).unwrap());
        });
    }
}
