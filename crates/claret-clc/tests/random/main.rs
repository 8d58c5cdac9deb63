//! Seeded random programs give the same with every instruction set, with gangs and with lone work-items,
//! and on another driver. `CLARET_TEST_PROGRAMS` asks for more of them.

#![allow(unsafe_code)]

mod expressions;
mod programs;

use std::ffi::c_void;
use std::num::NonZeroUsize;
use std::ptr::{null, null_mut};

use claret_clc::{Options, Stage};
use claret_host::{Buffer, Host, Launch, Microkernel};
use claret_spmd::{Range, Vectorizing};

use self::expressions::INPUT_LEN;
use self::programs::{Program, REGION_BYTES, generate};

/// The kernels' arguments `n` and `one`.
const SCALARS: [i32; 2] = [5, 1];

fn seeds(usual: u64) -> std::ops::Range<u64> {
    0..std::env::var("CLARET_TEST_PROGRAMS").map_or(usual, |it| it.parse().unwrap())
}

/// Long enough for the furthest position, as a vector of 16 `ulong`s.
fn input() -> Vec<u8> {
    let mut bytes = vec![0; 4 * INPUT_LEN * 128];
    fastrand::Rng::with_seed(1).fill(&mut bytes);
    bytes
}

fn on_host(host: &Host, vectorizing: Vectorizing, program: &Program, input: &mut Buffer) -> Buffer {
    let built =
        claret_clc::build(program.source.as_bytes(), &Options::parse("", Stage::Compile).unwrap());
    let (_, module) = built.unwrap_or_else(|error| panic!("{error}"));
    let kernel = &module.kernels[0];
    let mut output = Buffer::zeroed(program.regions * REGION_BYTES).unwrap();
    let addresses =
        [&mut output, input].map(|it| it.bytes_mut().as_mut_ptr().expose_provenance() as u64);
    let mut arguments = vec![0; kernel.argument_bytes];
    for (parameter, word) in
        kernel.parameters.iter().zip(addresses.into_iter().chain(SCALARS.map(|it| it as u64)))
    {
        arguments[parameter.offset..][..parameter.size]
            .copy_from_slice(&word.to_le_bytes()[..parameter.size]);
    }
    let in_three = |[x, y]: [usize; 2]| [x as u64, y as u64, 1];
    let local_size = Some(in_three(program.local_size));
    let range = Range {
        dimensions: 2,
        offset: [0; 3],
        size: in_three(program.size),
        local_size,
        has_huge_objects: false,
    };
    let prepared = host.prepare(kernel.program.vectorizing(vectorizing));
    let launch = Launch::over_range(&prepared, &range, &arguments, kernel.local_bytes);
    let launch = launch.unwrap_or_else(|error| panic!("{error}\n{}", program.source));
    // SAFETY: a generated kernel stays inside its buffers, and has no race.
    unsafe { host.run(&[launch]) }.unwrap();
    output
}

#[track_caller]
fn assert_same(actual: &[u8], expected: &[u8], what: std::fmt::Arguments<'_>, program: &Program) {
    if actual != expected {
        let at = actual.iter().zip(expected).position(|(a, b)| a != b).unwrap();
        let start = at - at % REGION_BYTES;
        panic!(
            "{what}, groups of {:?}: byte {} from {start} differs\n{}",
            program.local_size,
            at - start,
            program.source
        );
    }
}

#[test]
fn all_ways_of_running_agree() {
    let host = |microkernel| Host::with_microkernel(NonZeroUsize::new(2), microkernel).unwrap();
    let mut hosts: Vec<_> = Microkernel::available().into_iter().map(host).collect();
    hosts.dedup_by_key(|host| host.lanes());
    let plainest = hosts.pop().unwrap();
    let mut input = Buffer::from_bytes(&input()).unwrap();
    for seed in seeds(30) {
        let program = generate(seed);
        let expected = on_host(&plainest, Vectorizing::Never, &program, &mut input);
        for host in &hosts {
            for vectorizing in [Vectorizing::IfPossible, Vectorizing::Never] {
                let actual = on_host(host, vectorizing, &program, &mut input);
                let what = format_args!("seed {seed}, {} lanes, {vectorizing:?}", host.lanes());
                assert_same(actual.bytes(), expected.bytes(), what, &program);
            }
        }
    }
}

/// Runs on the first device of `platform`. Its objects go with the process.
fn on_driver(platform: *mut c_void, program: &Program, input: &mut [u8]) -> Result<Vec<u8>, i32> {
    use cl3::{command_queue, context, device, kernel, memory};
    let devices = &device::get_device_ids(platform, device::CL_DEVICE_TYPE_ALL)?[..1];
    let context = context::create_context(devices, null(), None, null_mut())?;
    let built = cl3::program::create_program_with_source(context, &[&program.source])?;
    cl3::program::build_program(built, devices, c"-w", None, null_mut())?;
    let kernel = kernel::create_kernel(built, c"random")?;
    let mut output = vec![0_u8; program.regions * REGION_BYTES];
    // SAFETY: each pointer has the size that is given with it, the read blocks, and a generated kernel
    // stays inside its buffers.
    unsafe {
        let queue = command_queue::create_command_queue(context, devices[0], 0)?;
        let upload = |bytes: &mut [u8]| {
            memory::create_buffer(
                context,
                memory::CL_MEM_COPY_HOST_PTR,
                bytes.len(),
                bytes.as_mut_ptr().cast(),
            )
        };
        let buffers = [upload(&mut output)?, upload(input)?];
        for (position, (buffer, scalar)) in (0..).zip(buffers.iter().zip(&SCALARS)) {
            kernel::set_kernel_arg(
                kernel,
                position,
                size_of_val(buffer),
                std::ptr::from_ref(buffer).cast(),
            )?;
            kernel::set_kernel_arg(
                kernel,
                2 + position,
                size_of_val(scalar),
                std::ptr::from_ref(scalar).cast(),
            )?;
        }
        command_queue::enqueue_nd_range_kernel(
            queue,
            kernel,
            2,
            null(),
            program.size.as_ptr(),
            program.local_size.as_ptr(),
            0,
            null(),
        )?;
        command_queue::enqueue_read_buffer(
            queue,
            buffers[0],
            1,
            0,
            output.len(),
            output.as_mut_ptr().cast(),
            0,
            null(),
        )?;
        buffers.into_iter().try_for_each(|buffer| memory::release_mem_object(buffer))?;
    }
    Ok(output)
}

/// Another driver may crash or hang as it compiles, so each program has a process of its own.
#[test]
#[ignore = "`another_driver_agrees` runs it"]
fn one_program_on_another_driver() {
    let program = generate(std::env::var("CLARET_TEST_SEED").unwrap().parse().unwrap());
    let platform = cl3::platform::get_platform_ids().unwrap()[0];
    let output = on_driver(platform, &program, &mut input()).unwrap();
    std::fs::write(std::env::var_os("CLARET_TEST_OUTPUT").unwrap(), output).unwrap();
}

fn in_own_process(seed: u64) -> Option<Vec<u8>> {
    let file = std::path::Path::new(env!("CARGO_TARGET_TMPDIR"))
        .join(format!("random-{}", std::process::id()));
    let mut command = std::process::Command::new("timeout");
    command.arg("20").arg(std::env::current_exe().unwrap()).args(["--ignored", "one_program"]);
    let done =
        command.env("CLARET_TEST_SEED", seed.to_string()).env("CLARET_TEST_OUTPUT", &file).output();
    let output = done.unwrap().status.success().then(|| std::fs::read(&file).unwrap())?;
    std::fs::remove_file(file).unwrap();
    Some(output)
}

#[test]
fn another_driver_agrees() {
    if cl3::platform::get_platform_ids().unwrap_or_default().is_empty() {
        assert!(std::env::var_os("CI").is_none(), "CI needs an OpenCL driver");
        return eprintln!("skipped: there is no OpenCL driver");
    }
    let mut compared = 0;
    let host = Host::new(None).unwrap();
    let mut input = Buffer::from_bytes(&input()).unwrap();
    // Few cases, since a driver takes seconds to compile one.
    for seed in seeds(3) {
        let program = generate(seed);
        let Some(expected) = in_own_process(seed) else {
            eprintln!("the other driver could not run seed {seed}");
            continue;
        };
        compared += 1;
        let actual = on_host(&host, Vectorizing::IfCheaper, &program, &mut input);
        assert_same(actual.bytes(), &expected, format_args!("seed {seed}"), &program);
    }
    eprintln!("{compared} programs agree");
    assert!(compared > 0, "the other driver ran none");
}
