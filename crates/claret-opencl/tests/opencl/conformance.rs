//! The conformance checks, on each device.

use std::process::Command;

use claret_kernel::ir::Space;
use claret_kernel::{DType, Kernel, MatrixUnit, Scalar, Target, legalize, verify};
use claret_opencl::{Context, Device, Language, Profile, SubGroups, print};
use claret_testing::conformance::*;

use crate::{build, contexts, launch_on};

fn run(
    context: &Context,
    kernel: &Kernel,
    grid: [u32; 3],
    data: &mut [Vec<u8>],
    params: &[Scalar],
) {
    verify(kernel, context.target()).unwrap_or_else(|error| panic!("{error}"));
    let queue = &context.queue().unwrap();
    let mut launch = build(context, &[kernel])[0].launch().unwrap();
    let arguments = kernel.buffers.iter().filter(|buffer| buffer.space.is_argument());
    let mut reads: Vec<Box<dyn FnOnce() -> claret_opencl::Result<()>>> = Vec::new();
    for (position, (argument, bytes)) in arguments.zip(data).enumerate() {
        if let Space::Image { .. } = argument.space {
            let image = context.image(argument.dtype, IMAGE_SIZE.map(|n| n as usize)).unwrap();
            queue.write_image(&image, bytes).unwrap();
            launch.set_buffer(position, &image).unwrap();
            reads.push(Box::new(move || queue.read_image(&image, bytes)));
        } else {
            let buffer = context.buffer(bytes.len()).unwrap();
            queue.write(&buffer, 0, bytes).unwrap();
            launch.set_buffer(position, &buffer).unwrap();
            reads.push(Box::new(move || queue.read(&buffer, 0, bytes)));
        }
    }
    for (position, &param) in params.iter().enumerate() {
        launch.set_param(position, param).unwrap();
    }
    launch_on(queue, &launch, grid);
    for read in reads {
        read().unwrap();
    }
}

macro_rules! on_each_device {
    ($($test:ident: $check:expr,)*) => {$(
        #[test]
        fn $test() {
            for context in contexts() {
                println!("on {}", context.target().name);
                let run: Run<'_> = &|kernel, grid, data, params| run(context, kernel, grid, data, params);
                $check(run, context.target());
            }
        }
    )*};
}

on_each_device! {
    async_copy: check_async_copy,
    atomics: check_atomics,
    control_flow: check_control_flow,
    corrected_division: check_corrected_division,
    grid: check_grid,
    hot_math: |run, target| check_hot_math(run, target, 4099),
    images: check_images,
    image_storage: check_image_storage,
    local_memory: check_local_memory,
    matrices: check_matrices,
    i64_in_words: check_i64_in_words,
    math_library: |run, target| check_math_library(run, target, 4000),
    operations: check_operations,
    params: check_params,
    reductions: check_reductions,
    shuffles: check_shuffles,
    vectors: check_vectors,
}

/// A recent driver takes an old language's source without holding it to that language.
fn assert_clang_accepts(kernel: &Kernel, device: &Device) {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, print(&[&legalize(kernel, &device.target)], device.dialect)).unwrap();
    let mut clang = Command::new("clang");
    clang.args(["-x", "cl", "-fsyntax-only", "-target", "spir"]).arg(file.path());
    let Ok(result) = clang.arg(format!("-cl-std={}", device.dialect.language.standard())).output()
    else {
        assert!(std::env::var_os("CI").is_none(), "CI needs clang");
        return eprintln!("skipped in part: there is no clang");
    };
    assert!(result.status.success(), "{}", String::from_utf8_lossy(&result.stderr));
}

/// Runs `checks` on the device of `context`, with the source that is written for `profile`.
fn check_as(context: &Context, profile: Profile, checks: &[fn(Run<'_>, &Target)]) -> Context {
    let context = Context::new(&context.device().taken_as(profile), None).unwrap();
    let run: Run<'_> = &|kernel, grid, data, params| {
        if context.device().dialect.language < Language::Cl12 {
            assert_clang_accepts(kernel, context.device());
        }
        run(&context, kernel, grid, data, params);
    };
    for check in checks {
        check(run, context.target());
    }
    context
}

#[test]
fn the_oldest_language() {
    for context in contexts().iter().filter(|context| context.target().images) {
        let old = Profile::find("opencl-1.0").unwrap();
        let bytes: fn(Run<'_>, &Target) =
            |run, target| check_operations_on(run, target, DType::I8.vector(3));
        let context = check_as(context, old, &[check_atomics, check_image_storage, bytes]);
        assert_eq!(context.device().dialect.language, Language::Cl10);
    }
}

/// Intel's CPU runtime has these, and PoCL has not. `scripts/test-intel` runs this there.
#[test]
fn native_halves_and_both_kinds_of_sub_groups() {
    let is_intel =
        |it: &&Context| it.target().f16 && it.device().dialect.sub_groups == Some(SubGroups::Intel);
    let Some(context) = contexts().iter().find(is_intel) else {
        assert!(std::env::var_os("CLARET_TEST_INTEL").is_none(), "Intel's runtime is missing");
        return eprintln!("skipped: no device has halves and Intel's sub-groups");
    };
    let facts = context.device().profile.to_json();
    // With none of Intel's extensions the size is not fixed, and reductions are made of shuffles.
    let hidden = [
        ("no_such_extension", SubGroups::Intel),
        ("cl_intel_subgroups", SubGroups::Khronos),
        ("cl_intel_", SubGroups::Khronos),
    ];
    for (hidden, spelling) in hidden {
        let profile = Profile::parse(&facts.replace(hidden, "hidden_")).unwrap();
        let context = check_as(context, profile, &[check_shuffles, check_reductions]);
        assert_eq!(context.device().dialect.sub_groups, Some(spelling));
        assert_eq!(context.device().failed_probes, [""; 0]);
    }
    // Only a GPU is given dot products.
    let as_gpu =
        Profile::parse(&facts.replace("CL_DEVICE_TYPE_CPU", "CL_DEVICE_TYPE_GPU")).unwrap();
    let with_dots = &Context::new(&context.device().taken_as(as_gpu), None).unwrap();
    assert_eq!(with_dots.device().failed_probes, [""; 0]);
    assert_eq!(with_dots.target().matrix_units, [MatrixUnit::KHR_DOT_BYTES]);
    let run_dots: Run<'_> =
        &|kernel, grid, data, params| run(with_dots, kernel, grid, data, params);
    check_matrices(run_dots, with_dots.target());

    assert!(context.target().f16);
    let run: Run<'_> = &|kernel, grid, data, params| run(context, kernel, grid, data, params);
    for lanes in [1, 4] {
        check_operations_on(run, context.target(), DType::F16.vector(lanes));
    }
}
