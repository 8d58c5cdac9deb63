//! Runs kernels on every OpenCL device present, and checks the source that is printed for them.

#![allow(unsafe_code)]

mod cache;
mod conformance;
mod driver;
mod profiles;
mod ptx;
mod source;
mod vendor_units;

use std::sync::LazyLock;

use claret_kernel::{Builder, DType, Kernel};
use claret_opencl::{Context, Program, devices};

/// A context for each usable device.
fn contexts() -> &'static [Context] {
    static CONTEXTS: LazyLock<Vec<Context>> = LazyLock::new(|| {
        let found = devices().unwrap_or_default();
        let usable = found.into_iter().filter(|device| device.obstacle.is_none());
        usable.map(|device| Context::new(&device, None).unwrap()).collect()
    });
    if CONTEXTS.is_empty() {
        assert!(std::env::var_os("CI").is_none(), "CI needs an OpenCL device");
        eprintln!("skipped: there is no OpenCL device");
    }
    &CONTEXTS
}

fn build(context: &Context, kernels: &[&Kernel]) -> Vec<Program> {
    context.build(kernels, &|_, _| ()).unwrap_or_else(|error| panic!("{error}"))
}

/// Writes `factor * group + offset` to one byte for each group, `offset` being an argument.
fn ramp(name: &str, factor: i64) -> Kernel {
    let k = Builder::new(name, [1; 3]);
    let value = k.group_id(0) * factor + k.param(DType::I32);
    k.output(DType::U8).at(k.group_id(0)).store(value.cast(DType::U8));
    k.finish()
}

/// What a [`ramp`] writes on three groups, with an offset of 1.
fn run_ramp(context: &Context, program: &Program) -> [u8; 3] {
    let queue = context.queue().unwrap();
    let buffer = context.buffer(3).unwrap();
    let mut launch = program.launch().unwrap();
    launch.set_buffer(0, &buffer).unwrap();
    launch.set_param(0, claret_kernel::Scalar::int(DType::I32, 1)).unwrap();
    launch_on(&queue, &launch, [3, 1, 1]);
    let mut bytes = [0; 3];
    queue.read(&buffer, 0, &mut bytes).unwrap();
    bytes
}

/// Starts one of these tests' own kernels.
fn launch_on(queue: &claret_opencl::Queue, launch: &claret_opencl::Launch, grid: [u32; 3]) {
    // SAFETY: each test gives its kernel buffers that are large enough.
    unsafe { queue.launch(launch, grid) }.unwrap();
}
