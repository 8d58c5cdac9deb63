//! Programs that are printed as PTX. NVIDIA's assembler checks them anywhere. On its GPUs, the
//! conformance tests run them.

use std::cell::Cell;

use claret_host::{Buffer, Host, Launch};
use claret_kernel::DType::{self, F32, I32, U32, U64};
use claret_kernel::ir::Space;
use claret_kernel::{Builder, Kernel, Scalar, Target, UnaryOp, in_images};
use claret_opencl::{Capabilities, Context, Function, Listing, Profile, Script, Syntax};
use claret_testing::assert_assembles;
use claret_testing::conformance::*;

use crate::contexts;

fn listing(profile: &str, kernels: &[&Kernel]) -> claret_opencl::Result<Listing> {
    let Capabilities { target, dialect, .. } = Profile::find(profile).unwrap().capabilities();
    Listing::new(kernels, &target, dialect)
}

fn assert_has_ptx(profile: &str, kernels: &[&Kernel]) {
    let listing = listing(profile, kernels).unwrap();
    assert_eq!(listing.syntax, Syntax::Ptx);
    assert_assembles(&listing.text);
}

/// Assembles each kernel of `check`, for an H100. The CPU device gives it its results.
fn assemble(check: impl Fn(Run<'_>, &Target)) {
    let host = Host::new(None).unwrap();
    let assembled = Cell::new(0);
    let run: Run<'_> = &|kernel, grid, data, params| {
        assert_has_ptx("nvidia-h100", &[kernel]);
        assembled.set(assembled.get() + 1);
        let program = &host.build(&[kernel]).unwrap()[0];
        let buffers = Vec::from_iter(data.iter().map(|bytes| Buffer::from_bytes(bytes).unwrap()));
        let views = Vec::from_iter(buffers.iter().map(Buffer::whole));
        // SAFETY: the checks' kernels stay inside their buffers, which nothing else can reach.
        unsafe { host.run(&[Launch::new(program, &views, params, grid).unwrap()]) }.unwrap();
        for (bytes, buffer) in data.iter_mut().zip(buffers) {
            bytes.copy_from_slice(buffer.bytes());
        }
    };
    check(run, &Profile::find("nvidia-h100").unwrap().target());
    assert!(assembled.get() > 0);
}

#[test]
fn every_operation_assembles() {
    for dtype in DType::ALL {
        assemble(|run, target| check_operations_on(run, target, dtype.vector(2)));
    }
}

#[test]
fn memory_control_flow_and_collectives_assemble() {
    let checks = [
        check_async_copy,
        check_atomics,
        check_control_flow,
        check_grid,
        check_local_memory,
        check_matrices,
        check_params,
        check_reductions,
        check_shuffles,
        check_vectors,
    ];
    for check in checks {
        assemble(check);
    }
}

#[test]
fn only_images_and_other_gpus_are_left_to_opencl_c() {
    let k = Builder::new("logarithms", [32, 1, 1]);
    let input = k.input(F32);
    k.output(F32).at(k.local_id(0)).store(input.at(k.local_id(0)).load().unary(UnaryOp::Log));
    let kernel = k.finish();
    assert!(listing("nvidia-rtx3090", &[&kernel]).unwrap().text.contains(".target sm_80"));
    assert_eq!(listing("mali-g610", &[&kernel]).unwrap().syntax, Syntax::OpenClC);

    let with_image = in_images(&kernel, &[input.id()], 8).unwrap();
    assert_eq!(listing("nvidia-h100", &[&with_image]).unwrap().syntax, Syntax::OpenClC);
    assert!(listing("nvidia-h100", &[&kernel, &with_image]).is_err());
}

const LEN: u32 = 256 * 300;

/// Reverses an array through private and local memory, and stirs each element.
fn reverse(items: u32) -> Kernel {
    let k = Builder::new("reverse", [items, 1, 1]);
    let from = k.input(U32);
    let to = k.output(U32);
    let added = k.param(I32);
    let tile = k.local(U32, items);
    let own = k.buffer(U32, Space::Private { len: 4 });
    let size = i64::from(items);
    let item = k.local_id(0);
    let group = k.group_id(0) * k.group_count(1) + k.group_id(1);

    own.at(item & 3).store(from.at(group * size + item).load());
    tile.at(item).store(own.at(item % 4).load());
    k.barrier();
    let value = tile.at(k.int(items as i32 - 1) - item).load() * 3 + added.cast(U32);
    to.at((k.group_count(0) - 1 - group) * size + item).store(value);
    k.finish()
}

/// Runs the persistent kernel again and again on two buffers, beside whatever else is running.
fn check_persistent_kernel(context: &Context, members: &[&Kernel]) {
    let queue = context.queue().unwrap();
    let mut expected = Vec::from_iter(0..LEN);
    let bytes = |words: &[u32]| Vec::from_iter(words.iter().flat_map(|it| it.to_le_bytes()));
    let filled = |bytes: &[u8]| {
        let buffer = context.buffer(bytes.len()).unwrap();
        queue.write(&buffer, 0, bytes).unwrap();
        buffer
    };
    let [a, b] = [(); 2].map(|()| filled(&bytes(&expected)));
    let table = filled(&Script::in_turn(members).table());
    let workspace = filled(&context.workspace());
    let programs = context.build_functions(&[Function::in_turn(members)], &|_, _| ()).unwrap();
    let mut launch = programs[0].launch().unwrap();
    for (at, kernel) in members.iter().enumerate() {
        launch.set_buffer(2 * at, [&a, &b][at % 2]).unwrap();
        launch.set_buffer(2 * at + 1, [&b, &a][at % 2]).unwrap();
        launch.set_param(at, Scalar::int(U64, at as i64)).unwrap();
        let groups = Scalar::int(U64, (LEN / kernel.group_size[0]).into());
        launch.set_param(members.len() + at, groups).unwrap();
    }
    launch.set_buffer(2 * members.len(), &table).unwrap();
    launch.set_workspace(&workspace).unwrap();
    // More workers than fit the device at once, and fewer than it has cores.
    for workers in [context.target().compute_units, 3000, 7].into_iter().cycle().take(300) {
        crate::launch_on(&queue, &launch, [workers, 1, 1]);
        for added in 0..members.len() as u32 {
            expected.reverse();
            for value in &mut expected {
                *value = value.wrapping_mul(3).wrapping_add(added);
            }
        }
    }
    let mut got = vec![0; a.size()];
    queue.read(&a, 0, &mut got).unwrap();
    assert!(got == bytes(&expected));
}

#[test]
fn each_member_of_a_persistent_kernel_sees_all_that_the_one_before_wrote() {
    let kernels = [256, 32, 96, 128, 64, 256].map(reverse);
    let members = kernels.each_ref();
    for profile in ["nvidia-h100", "nvidia-rtx3090"] {
        assert_has_ptx(profile, &members);
    }
    let Some(context) = contexts().iter().find(|it| it.membership(members[0]).is_some()) else {
        return eprintln!("skipped in part: no device runs persistent kernels");
    };
    std::thread::scope(|scope| {
        for _ in 0..4 {
            _ = scope.spawn(|| check_persistent_kernel(context, &members));
        }
    });
}
