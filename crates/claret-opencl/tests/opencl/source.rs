//! Snapshots of printed source, which need no device.

use claret_kernel::DType::{F16, F32, I32};
use claret_kernel::MatrixUnit;
use claret_kernel::ir::IndexOp::{Add, Mul};
use claret_kernel::ir::{Orientation, Stmt};
use claret_kernel::{Builder, Target, verify};
use claret_opencl::{Dialect, Listing};

fn source(k: &Builder, target: &Target, dialect: Dialect) -> String {
    let kernel = k.finish();
    verify(&kernel, target).unwrap_or_else(|error| panic!("{error}"));
    let listing = Listing::new(&[&kernel], target, dialect).unwrap();
    // The digest in the name changes with the layout of the IR.
    listing.text.replace(listing.name().rsplit('_').next().unwrap(), "DIGEST")
}

#[test]
fn vectors_and_guards() {
    let k = Builder::new("scale/relu:0", [64, 1, 1]);
    let x = k.input(F16);
    let y = k.output(F32);
    let len = k.param(I32);
    let divisor = k.param(I32);
    let i = k.group_id(0).index(Mul, 64).index(Add, k.local_id(0)).index(Mul, 4);
    k.when(i.lt(len), || {
        let scale = (i / divisor + i / 3).cast(F32);
        let value = x.at(i).lanes(4).load().cast(F32).mul_add(scale, 0.1);
        y.at(i).aligned(true).store(value.max(0.0));
    });
    insta::assert_snapshot!(source(&k, &Target::plain_gpu(), Dialect::default()));
}

#[test]
fn uniform_loops_are_hidden_or_unrolled_where_a_driver_mishandles_them() {
    let dialect = Dialect { mishandles_uniform_loops: true, ..Dialect::default() };
    let printed = |items: u32, end: i32, dialect: Dialect| {
        let k = Builder::new("turns", [items, 1, 1]);
        let y = k.output(I32);
        k.for_range(0, k.int(end), 4, |at| y.at(at).store(at));
        source(&k, &Target::plain_gpu(), dialect)
    };
    for (end, is_unrolled) in [(4, false), (5, true), (8, true), (9, false)] {
        assert_eq!(printed(2, end, dialect).contains("#pragma unroll"), is_unrolled);
    }
    assert!(printed(1, 9, dialect).contains("= 0 + (int)get_local_id(0);"));
    assert!(!printed(1, 9, Dialect::default()).contains("get_local_id"));
}

#[test]
fn tensor_cores() {
    let k = Builder::new("tile", [32, 1, 1]);
    let x = k.input(F16);
    let y = k.output(F32);
    let tile = k.local(F16, 256);
    let lane = k.local_id(0);
    let sum = k.variable(k.zero(F32));
    let row = lane.index(Mul, 8);
    k.for_range(0, k.param(I32), 256, |step| {
        x.at(step.index(Add, row)).masked(lane.lt(20)).copy_async(tile.at(row));
        k.push(Stmt::AsyncCommit);
        k.push(Stmt::AsyncWait(0));
        k.barrier();
        let a = tile.at(row).load_matrix(Orientation::Plain);
        sum.set(k.mma(MatrixUnit::NVIDIA_F16, &a, &[a[0], a[2]], &[sum.get(); 4])[0]);
        k.barrier();
    });
    y.at(lane).store(sum.get().shuffle(lane ^ 1, 4).max(0.0));
    let target = Target::tensor_core_gpu();
    insta::assert_snapshot!(source(&k, &target, Dialect::ptx_for(&target)));
}

#[test]
fn inline_ptx_before_sm_80() {
    let k = Builder::new("swap", [32, 1, 1]);
    let halves = k.output(F16).at(k.local_id(0));
    halves.store(halves.load().cast(F32).shuffle(k.local_id(0) ^ 1, 4).max(0.0).cast(F16));
    let mut target = Target::plain_gpu();
    target.shuffle_width = Some(32);
    insta::assert_snapshot!(source(&k, &target, Dialect { ptx: Some(75), ..Dialect::default() }));
}
