//! Each vendor's record and spelling together, against a second description of the instruction.
//! The printed source is run on any driver, with `vendor_built_ins.cl` in place of the hardware.

use std::ffi::{CString, c_void};
use std::ptr::{null, null_mut};

use cl3::ext::{CL_BLOCKING, CL_MEM_COPY_HOST_PTR, CL_PROGRAM_BUILD_LOG};
use cl3::{command_queue, context, device, event, kernel, memory, platform, program};
use claret_kernel::{Kernel, MatrixUnit, Target};
use claret_opencl::{Dialect, Listing};
use claret_testing::conformance::check_matrices;
use itertools::Itertools;

use crate::contexts;

const BUILT_INS: &str = include_str!("vendor_built_ins.cl");

/// The source of `listing`, with the built-ins and the local memory that they need.
fn with_built_ins(listing: &Listing, unit: MatrixUnit) -> String {
    let mut lines = listing.text.lines().filter(|line| !line.contains("OPENCL EXTENSION"));
    let text = lines
        .join("\n")
        .replace(&format!("mma_{unit}(uint"), &format!("mma_{unit}(local uchar *board, uint"))
        .replace(&format!("= mma_{unit}("), &format!("= mma_{unit}(board, "));
    let (before, body) = text.rsplit_once("\n{\n").expect("the kernel comes last");
    format!("{BUILT_INS}\n{before}\n{{\n    local uchar board[128 * 64];\n{body}")
}

/// Runs one work-group of `source` on the first device, and reads back the last of `data`.
fn run(source: &str, name: &str, items: usize, data: &mut [Vec<u8>]) -> Result<(), i32> {
    let device =
        device::get_device_ids(platform::get_platform_ids()?[0], device::CL_DEVICE_TYPE_ALL)?[0];
    let context = context::create_context(&[device], null(), None, null_mut())?;
    let program = program::create_program_with_source(context, &[source])?;
    if program::build_program(program, &[device], c"-w", None, null_mut()).is_err() {
        let log = program::get_program_build_info(program, device, CL_PROGRAM_BUILD_LOG)?;
        panic!("{}", String::from(log));
    }
    let kernel = kernel::create_kernel(program, &CString::new(name).unwrap())?;
    // SAFETY: each buffer is as large as its bytes, which are what the kernel was written for.
    unsafe {
        let queue = command_queue::create_command_queue(context, device, 0)?;
        let mut last = null_mut();
        for (position, bytes) in (0..).zip(&mut *data) {
            let start = bytes.as_mut_ptr().cast();
            last = memory::create_buffer(context, CL_MEM_COPY_HOST_PTR, bytes.len(), start)?;
            let argument = (&raw const last).cast::<c_void>();
            kernel::set_kernel_arg(kernel, position, size_of_val(&last), argument)?;
        }
        command_queue::enqueue_nd_range_kernel(
            queue,
            kernel,
            1,
            null(),
            &items,
            &items,
            0,
            null(),
        )?;
        let output = data.last_mut().unwrap();
        let start = output.as_mut_ptr().cast();
        let size = output.len();
        let read = command_queue::enqueue_read_buffer(
            queue,
            last,
            CL_BLOCKING,
            0,
            size,
            start,
            0,
            null(),
        )?;
        event::release_event(read)
    }
}

#[test]
fn each_unit_multiplies_as_its_vendor_describes() {
    // The built-ins are written for clang, and stand in for what a GPU's own compiler may define.
    let is_pocl =
        |context: &&claret_opencl::Context| context.device().platform.contains("Portable");
    let Some(context) = contexts().first().filter(is_pocl) else {
        assert!(std::env::var_os("CI").is_none(), "CI needs PoCL as its first driver");
        return eprintln!("skipped: the first driver is not PoCL");
    };
    for &unit in MatrixUnit::IN_OPENCL_C {
        let target = Target::plain_gpu().with(|it| it.matrix_units = vec![unit]);
        let run = |kernel: &Kernel, _, data: &mut [Vec<u8>], _: &[_]| {
            let listing = Listing::new(&[kernel], &target, Dialect::default()).unwrap();
            let source = with_built_ins(&listing, unit);
            let _turn = context.take_turn();
            run(&source, &listing.name(), kernel.group_items() as usize, data).unwrap();
        };
        check_matrices(&run, &target);
    }
}
