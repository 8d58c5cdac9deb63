//! The compiler's tests. Kernels run on the CPU device.

mod accuracy;
mod conversions;
mod errors;
mod language;
mod limits;
mod linking;

use claret_clc::{Error, Module, Options, Stage};
use claret_host::{Host, Launch, Microkernel};
use claret_spmd::Range;

fn options(text: &str) -> Options {
    Options::parse(text, Stage::Compile).unwrap()
}

fn build(source: &str) -> Result<Module, Error> {
    claret_clc::build(source.as_bytes(), &options("-cl-std=CL3.0")).map(|(_, module)| module)
}

fn built(source: &str) -> Module {
    build(source).unwrap_or_else(|error| panic!("{error}"))
}

/// The log of a source that must not build.
fn log(source: &str) -> String {
    match build(source) {
        Err(Error::Source(log)) => log,
        _ => panic!("this built: {source:.200}"),
    }
}

fn hosts() -> impl Iterator<Item = Host> {
    let host = |microkernel| Host::with_microkernel(2.try_into().ok(), microkernel).unwrap();
    Microkernel::available().into_iter().map(host)
}

fn line(size: usize, local_size: Option<u64>) -> Range {
    Range {
        dimensions: 1,
        offset: [0; 3],
        size: [size as u64, 1, 1],
        local_size: local_size.map(|size| [size, 1, 1]),
        has_huge_objects: false,
    }
}

fn address<T>(buffer: &mut [T]) -> u64 {
    buffer.as_mut_ptr().expose_provenance() as u64
}

/// Runs the kernel at `position`, whose arguments are the low bytes of these words.
#[allow(unsafe_code)]
fn run(host: &Host, module: &Module, position: usize, range: &Range, words: &[u64]) {
    let kernel = &module.kernels[position];
    let mut arguments = vec![0; kernel.argument_bytes];
    for (parameter, word) in kernel.parameters.iter().zip(words) {
        arguments[parameter.offset..][..parameter.size]
            .copy_from_slice(&word.to_le_bytes()[..parameter.size]);
    }
    let program = host.prepare(kernel.program.clone());
    let launch = Launch::over_range(&program, range, &arguments, kernel.local_bytes).unwrap();
    // SAFETY: the tests' kernels keep within their buffers.
    unsafe { host.run(&[launch]) }.unwrap();
}
