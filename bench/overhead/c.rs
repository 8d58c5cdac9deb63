//! Times a tiny model through ONNX Runtime's C interface and from Rust, to show what the first adds.
//!
//! `cargo bench -p claret-ort` runs it. Each figure is the best of many short rounds, taken in turn.

// Each call is one that ONNX Runtime's header allows.
#![allow(unsafe_code, clippy::undocumented_unsafe_blocks)]

#[macro_use]
#[allow(unused)]
#[path = "../../crates/claret-ort/tests/library/client.rs"]
mod client;

use std::ffi::CString;
use std::ptr::{null, null_mut};
use std::time::Instant;

use claret::{Device, Model, Tensor};
use client::*;

/// The inputs of a sum, and the elements in each.
const CASES: [(usize, usize); 4] = [(1, 4), (3, 4), (1, 4096), (1, 65536)];
const ROUNDS: usize = 300;
const CALLS_IN_A_ROUND: u32 = 50;

fn microseconds_for_each(mut call: impl FnMut()) -> f64 {
    let start = Instant::now();
    for _ in 0..CALLS_IN_A_ROUND {
        call();
    }
    start.elapsed().as_secs_f64() * 1e6 / f64::from(CALLS_IN_A_ROUND)
}

fn main() -> claret::Result<()> {
    for (count, size) in CASES {
        let names: Vec<_> = (0..count).map(|number| format!("x{number}")).collect();
        let declared = format!("f32[{size}]");
        let inputs: Vec<_> = names.iter().map(|name| (name.as_str(), declared.as_str())).collect();
        let file = model(&inputs, &[], &[&format!("y = Sum(x0,{})", names.join(","))]);
        let mut ones = vec![1.0_f32; size];

        let session = claret::Session::new(&Model::from_bytes(file.clone())?, &Device::host()?)?;
        let tensor = Tensor::new([size], ones.clone())?;
        let from_rust = || drop(session.run(names.iter().map(|name| (name, &tensor))).unwrap());

        let c_session = Session::new(&file);
        let value = Value::over(&raw mut ones[..], &[size as i64]);
        let c_names: Vec<_> = names.iter().map(|name| CString::new(&**name).unwrap()).collect();
        let c_names: Vec<_> = c_names.iter().map(|name| name.as_ptr()).collect();
        let values = vec![value.0.cast_const(); count];
        let from_c = || {
            let mut y = Owned(null_mut());
            let (names, values) = (c_names.as_ptr(), values.as_ptr());
            call!(Run(c_session.0, null(), names, values, count, &c"y".as_ptr(), 1, &mut y.0));
        };

        let (mut rust, mut c) = (f64::INFINITY, f64::INFINITY);
        for _ in 0..ROUNDS {
            rust = rust.min(microseconds_for_each(from_rust));
            c = c.min(microseconds_for_each(from_c));
        }
        println!("{count} × {:6} bytes: Rust {rust:6.2} µs, C {c:6.2} µs", 4 * size);
    }
    Ok(())
}
