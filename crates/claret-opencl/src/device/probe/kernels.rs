//! The probes of scalar instructions, grids, sub-groups and local memory.
//!
//! In each, every work-item computes an answer in a roundabout way and stores whether it came out
//! right.

use claret_kernel::DType::{Bool, F16, F32, I32, U32};
use claret_kernel::ir::Stmt;
use claret_kernel::{BinaryOp, Buffer, Builder, Kernel, UnaryOp, Value};

const ITEMS: u32 = 32;

/// The floats in a probe's input.
const INPUT: u16 = 4 * ITEMS as u16;

/// The grid that [`grid_positions`] is launched on.
pub(super) const GRID: [u32; 3] = [2, 3, 4];

/// A probe's input, which counts up from 0.
pub(super) fn counting() -> Vec<u8> {
    (0..INPUT).flat_map(|i| f32::from(i).to_le_bytes()).collect()
}

/// A kernel that stores what `is_right` makes of the input and the work-item's number.
pub(super) fn probe(
    name: &str,
    is_right: impl for<'k> Fn(Buffer<'k>, Value<'k>) -> Value<'k>,
) -> Kernel {
    probe_with(ITEMS, name, is_right)
}

pub(super) fn probe_with(
    items: u32,
    name: &str,
    is_right: impl for<'k> Fn(Buffer<'k>, Value<'k>) -> Value<'k>,
) -> Kernel {
    let k = Builder::new(name, [items, 1, 1]);
    let input = k.input(F32);
    let output = k.output(Bool);
    let item = k.local_id(0);
    output.at(item).store(is_right(input, item));
    k.finish()
}

pub(super) fn scalar_instructions() -> Kernel {
    probe("probe_scalar_instructions", |input, item| {
        let rounded = (input.at(item).load() + 1.0001).cast(F16).cast(F32);
        rounded.max(4.0).shuffle(item ^ 5, ITEMS).eq(((item ^ 5) + 1).max(4).cast(F32))
    })
}

pub(super) fn math_library() -> Kernel {
    probe("probe_math_library", |input, item| {
        let [sine, cosine] = [UnaryOp::Sin, UnaryOp::Cos].map(|op| input.at(item).load().unary(op));
        (sine * sine + cosine * cosine - 1.0).unary(UnaryOp::Abs).lt(1e-3)
    })
}

/// The last group of the grid stores whether it knows the grid's size.
pub(super) fn grid_positions() -> Kernel {
    let k = Builder::new("probe_grid", [ITEMS, 1, 1]);
    let _input = k.input(F32);
    let output = k.output(Bool);
    let mut is_last = k.constant(true);
    let mut knows_size = k.constant(true);
    for (dimension, size) in (0..).zip(GRID.map(i64::from)) {
        is_last = is_last & k.group_id(dimension).eq(size - 1);
        knows_size = knows_size & k.group_count(dimension).eq(size);
    }
    output.at(k.local_id(0)).masked(is_last).store(knows_size);
    k.finish()
}

/// In a persistent kernel, passes on what the probe before it stored.
pub(super) fn follower() -> Kernel {
    let k = Builder::new("probe_persistent_kernel", [ITEMS, 1, 1]);
    let _input = k.input(F32);
    let output = k.output(Bool);
    let item = k.local_id(0);
    let stored = output.at(item ^ 1).load();
    k.barrier();
    output.at(item).store(stored);
    k.finish()
}

/// Launched four times in turn, it leaves all true. It counts the launches in the input.
pub(super) fn fourth_launch() -> Kernel {
    let k = Builder::new("probe_command_buffer", [ITEMS, 1, 1]);
    let item = k.local_id(0);
    let count = k.output(F32).at(item);
    let next = count.load() + 1.0;
    count.store(next);
    k.output(Bool).at(item).store(next.eq((item + 4).cast(F32)));
    k.finish()
}

/// No specification says that neighbouring work-items share a sub-group.
pub(super) fn sub_groups(width: u32) -> Kernel {
    let items = width.max(ITEMS);
    probe_with(items, "probe_sub_groups", |input, item| {
        let own = input.at(item).load();
        let sum = own.reduce(BinaryOp::Add, items).eq(f64::from(items * (items - 1) / 2));
        sum & own.shuffle(item ^ 5, 8).eq((item ^ 5).cast(F32))
    })
}

pub(super) fn async_copy() -> Kernel {
    probe("probe_async_copy", |input, item| {
        let k = item.builder();
        let tile = k.local(F32, INPUT.into());
        input.at(item * 4).masked(item.lt(20)).copy_async(tile.at((item ^ 1) * 4));
        k.push(Stmt::AsyncCommit);
        k.push(Stmt::AsyncWait(0));
        k.barrier();
        tile.at(item * 4 + 3).load().eq(item.lt(20).select((item ^ 1) * 4 + 3, 0).cast(F32))
    })
}

pub(super) fn local_memory(bytes: u64) -> Kernel {
    probe("probe_local_memory", |input, item| {
        let k = item.builder();
        let words = k.local(U32, (bytes / 4) as u32);
        let last = k.int((bytes / 4) as i32 - 1);
        words.at(last - input.at(item).load().cast(I32)).store(item.cast(U32));
        k.barrier();
        words.at(last - (item ^ 1)).load().eq((item ^ 1).cast(U32))
    })
}
