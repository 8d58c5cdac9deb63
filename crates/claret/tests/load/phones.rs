//! What the runtime does for a driver that starts nothing until it is flushed.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use claret::{DeviceClass, Model, SessionOptions, Tuning};
use claret_faults::driver;

use crate::notation::{encode, graph};
use crate::{WIDTH, alone, opencl, rows, run};

const LAYERS: usize = 24;

/// The flushes in a first run of many launches, if the device takes on the `class`.
fn flushes(class: DeviceClass) -> Option<usize> {
    driver().faults.phone = class == DeviceClass::Mobile;
    let device = opencl(false).filter(|device| device.target().class == class)?;
    let layer = |number: usize| format!("x{} = Softmax(x{number}) axis={}", number + 1, number % 2);
    let steps = Vec::from_iter((0..LAYERS).map(layer));
    let steps = Vec::from_iter(steps.iter().map(String::as_str));
    let graph = graph(&[("x0", &format!("f32[{WIDTH},{WIDTH}]"))], &[], &steps);
    let model = Model::from_bytes(encode(graph, 21, vec![])).unwrap();
    let session = SessionOptions::new().tuning(Tuning::default()).build(&model, &device).unwrap();

    let count = Arc::new(AtomicUsize::new(0));
    let shared = count.clone();
    driver().faults.hook = Some(Box::new(move |call| {
        shared.fetch_add(usize::from(call == "clFlush"), Ordering::Relaxed);
        None
    }));
    run(&session, &rows(WIDTH)).unwrap();
    assert!(session.stats().launches >= LAYERS);
    Some(count.load(Ordering::Relaxed))
}

#[test]
fn only_a_phones_queue_is_flushed_as_it_fills() {
    let _turn = alone();
    let (Some(on_cpu), Some(on_phone)) = (flushes(DeviceClass::Cpu), flushes(DeviceClass::Mobile))
    else {
        assert!(std::env::var_os("CI").is_none(), "CI needs a CPU's driver");
        return eprintln!("skipped: the best OpenCL device is no CPU");
    };
    assert!(on_phone >= on_cpu + LAYERS / 8, "{on_phone} flushes against {on_cpu}");
}
