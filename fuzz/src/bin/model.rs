//! ONNX models, through import, fusion and planning to verified kernels and their source.

#![no_main]

use claret_fuzz::mutate::{cross, mutate};
use claret_onnx::proto::{Message, ModelProto};
use fastrand::Rng;
use libfuzzer_sys::{fuzz_crossover, fuzz_mutator, fuzz_target, fuzzer_mutate};

fuzz_target!(|data: &[u8]| drop(claret_fuzz::compile(data)));

/// Writes `model` to `out` if it fits, and gives its length.
fn encode(model: &ModelProto, mut out: &mut [u8]) -> Option<usize> {
    model.encode(&mut out).ok().map(|()| model.encoded_len())
}

fuzz_mutator!(|data: &mut [u8], size: usize, max_size: usize, seed: u32| {
    let mut rng = Rng::with_seed(seed.into());
    let decoded = ModelProto::decode(&data[..size]).ok().filter(|_| rng.u8(..10) > 0);
    let encoded = decoded.and_then(|mut model| {
        mutate(&mut rng, &mut model);
        encode(&model, &mut data[..max_size])
    });
    encoded.unwrap_or_else(|| fuzzer_mutate(data, size, max_size))
});

fuzz_crossover!(|first: &[u8], second: &[u8], out: &mut [u8], seed: u32| {
    let mut crossed = || {
        let (mut model, other) =
            (ModelProto::decode(first).ok()?, ModelProto::decode(second).ok()?);
        cross(&mut Rng::with_seed(seed.into()), &mut model, other)?;
        encode(&model, out)
    };
    crossed().unwrap_or(0)
});
