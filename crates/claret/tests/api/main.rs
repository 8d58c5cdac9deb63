//! The public API, on the built-in CPU device and on OpenCL.

mod bindings;
mod caches;
mod cases;
mod dynamic;
mod errors;
mod files;
mod fuzzed;
mod initializers;
mod interop;
mod memory;
mod networks;
mod opencl_c;
mod prepare;
mod shapes;
mod stored;

use claret::{Device, Model, Session, SessionOptions, Tensor};
use claret_testing::{models, notation};

/// The built-in CPU device, and the best OpenCL device if there is one.
fn devices() -> Vec<Device> {
    let opencl = Device::select("opencl").inspect_err(|error| {
        assert!(std::env::var_os("CI").is_none(), "{error}");
        eprintln!("skipped on OpenCL: there is no usable device");
    });
    [Device::host().unwrap()].into_iter().chain(opencl).collect()
}

/// A session for the model in `file` on each device.
fn sessions(file: Vec<u8>) -> Vec<Session> {
    let (model, options) = (Model::from_bytes(file).unwrap(), SessionOptions::new().poison(true));
    devices().iter().map(|device| options.build(&model, device).unwrap()).collect()
}

fn floats(shape: &[usize], values: impl IntoIterator<Item = f32>) -> Tensor {
    Tensor::new(shape, Vec::from_iter(values)).unwrap()
}

fn add(session: &Session, a: &Tensor, b: &Tensor) -> claret::Result<Vec<f32>> {
    session.run([("b", b), ("a", a)])?["sum"].to_vec()
}
