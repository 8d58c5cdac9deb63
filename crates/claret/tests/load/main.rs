//! Threads, long use, forks and a driver's faults. OpenCL is reached through `claret-faults`.
//!
//! The tests measure the process and steer its one driver, so they take turns.

#![cfg(all(target_os = "linux", target_env = "gnu"))]

mod faults;
mod fork;
mod growth;
mod history;
#[path = "../api/networks.rs"]
mod networks;
mod phones;
mod unsafe_drivers;
mod weights;

use std::sync::{Mutex, MutexGuard, PoisonError};

use claret::{Device, Model, Result, Session, Tensor};
use claret_faults::{Faults, driver};
use claret_testing::{models, notation};
use notation::{body, encode, graph, nodes};

/// A test's turn, with a driver that behaves.
fn alone() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    let turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
    driver().faults = Faults::default();
    turn
}

/// The best OpenCL device, unopened, if there is one. One that is `discrete` is reached through
/// pinned memory, whether it needs that or not.
fn opencl(discrete: bool) -> Option<Device> {
    driver().faults.discrete = discrete;
    let device = Device::select("opencl").inspect_err(|error| {
        assert!(std::env::var_os("CI").is_none(), "{error}");
        eprintln!("skipped on OpenCL: there is no usable device");
    });
    device.ok()
}

/// The built-in CPU device, and OpenCL with each way of moving data.
fn devices() -> impl Iterator<Item = Device> {
    Device::host().into_iter().chain([false, true].into_iter().filter_map(opencl))
}

const WIDTH: usize = 16;

fn attention() -> Model {
    Model::from_bytes(models::attention(WIDTH)).unwrap()
}

/// A model of several stages, which sums along an axis of a branch's result and of a loop's state.
fn staged() -> Model {
    let steps = [
        "total = ReduceSum(x) keepdims=0",
        "c = Greater(total,zero)",
        "b = If(c)",
        "e = Exp(b)",
        "sums = ReduceSum(e,last)",
        "means = Transpose(sums)",
        "y = Loop(turns,,means)",
    ];
    let weights = [("zero", "f32[] 0"), ("last", "i64[1] 1"), ("turns", "i64[] 3")];
    let mut graph = graph(&[("x", &format!("f32[n,{WIDTH}]"))], &weights, &steps);
    graph.node[2].attribute = vec![
        body("then_branch", "", nodes(&["t = Transpose(x)"]), "t"),
        body("else_branch", "", nodes(&["u = Concat(x,x) axis=0", "t = Transpose(u)"]), "t"),
    ];
    let turn = nodes(&["sum = ReduceSum(state)", "longer = Concat(state,sum,state) axis=1"]);
    graph.node[6].attribute = vec![body("body", "i,go,state", turn, "go,longer")];
    Model::from_bytes(encode(graph, 21, vec![])).unwrap()
}

/// An input of [`attention`] and [`staged`].
fn rows(length: usize) -> Tensor {
    let values = models::noise(length * (WIDTH + 1)).split_off(length);
    Tensor::new([length, WIDTH], values).unwrap()
}

/// The bytes of a model's one output.
fn run(session: &Session, x: &Tensor) -> Result<Vec<u8>> {
    Ok(session.run([(&session.inputs()[0].name, x)])?[0].bytes()?.into())
}

/// A number below `limit` that jumps about as `step` counts up.
fn scattered(step: usize, limit: usize) -> usize {
    ((step as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) as usize % limit
}
