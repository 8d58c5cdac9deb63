//! Tests of the built-in CPU device.

#![allow(unsafe_code)]

mod conformance;
mod emulation;
mod fast_path;
mod full_vectors;
mod gangs;
mod random;
mod runtime;
mod strips;
mod tile_unit;
mod work_groups;

use std::num::NonZeroUsize;
use std::sync::LazyLock;

use claret_host::{Buffer, Host, Launch};
use claret_kernel::ir::Space;
use claret_kernel::{Kernel, Scalar};

static HOST: LazyLock<Host> = LazyLock::new(|| Host::new(NonZeroUsize::new(3)).unwrap());

/// Runs a kernel on the bytes of its buffers, and leaves its results there.
fn run_on(host: &Host, kernel: &Kernel, grid: [u32; 3], data: &mut [Vec<u8>], params: &[Scalar]) {
    let program = host.build(&[kernel]).unwrap_or_else(|error| panic!("{error}\n{kernel}"));
    let buffers: Vec<_> = data.iter().map(|bytes| Buffer::from_bytes(bytes).unwrap()).collect();
    let [width, height] = claret_testing::conformance::IMAGE_SIZE;
    let images = kernel.buffers.iter().filter_map(|buffer| match buffer.space {
        Space::Global { .. } => Some(false),
        Space::Image { .. } => Some(true),
        _ => None,
    });
    let view = |(buffer, image): (&Buffer, bool)| {
        if image { buffer.whole().image(width, height) } else { buffer.whole() }
    };
    let views: Vec<_> = buffers.iter().zip(images).map(view).collect();
    let launch = Launch::new(&program[0], &views, params, grid).unwrap();
    // SAFETY: the tests' kernels stay inside their buffers, which nothing else can reach.
    unsafe { host.run(&[launch]) }.unwrap();
    for (bytes, buffer) in data.iter_mut().zip(buffers) {
        bytes.copy_from_slice(buffer.bytes());
    }
}

fn run(kernel: &Kernel, grid: [u32; 3], data: &mut [Vec<u8>], params: &[Scalar]) {
    run_on(&HOST, kernel, grid, data, params);
}

/// Runs a row of groups on buffers of one type, and gives the last buffer.
fn output<T: bytemuck::Pod>(kernel: &Kernel, groups: u32, data: &[&[T]], params: &[i32]) -> Vec<T> {
    let mut data: Vec<_> = data.iter().map(|values| bytes(values)).collect();
    run(kernel, [groups, 1, 1], &mut data, &ints(params));
    values(data.last().unwrap())
}

fn ints(values: &[i32]) -> Vec<Scalar> {
    values.iter().map(|&value| Scalar::int(claret_kernel::DType::I32, value.into())).collect()
}

fn bytes<T: bytemuck::Pod>(values: &[T]) -> Vec<u8> {
    bytemuck::cast_slice(values).to_vec()
}

fn values<T: bytemuck::Pod>(bytes: &[u8]) -> Vec<T> {
    bytes.chunks(size_of::<T>()).map(bytemuck::pod_read_unaligned).collect()
}
