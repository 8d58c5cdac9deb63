//! Launches of kernels.

use claret_host::Launch;
use claret_spmd::Range;
use claret_spmd::abi::{MAX_GROUP_ITEMS, is_huge};
use opencl_sys::*;

use super::Links;
use crate::abi::{Handle, In};
use crate::kernel::Kernel;
use crate::queue::Queue;
use crate::schedule::{Command, Work};
use crate::status::{Result, require};

/// More would take years, and their count must not overflow.
const MAX_ITEMS: f32 = (1u64 << 62) as f32;

pub fn over_range(
    queue: Handle<Queue>,
    kernel: Handle<Kernel>,
    dimensions: cl_uint,
    [offset, size, local_size]: [In<usize>; 3],
    links: Links,
) -> Result {
    require((1..=3).contains(&dimensions), CL_INVALID_WORK_DIMENSION)?;
    let read = |sizes: In<usize>, unused: u64| {
        let given = sizes.slice(dimensions as usize)?;
        Some([0, 1, 2].map(|axis| given.get(axis).map_or(unused, |&size| size as u64)))
    };
    let range = Range {
        dimensions,
        offset: read(offset, 0).unwrap_or_default(),
        size: read(size, 1).unwrap_or_default(),
        local_size: read(local_size, 1),
        has_huge_objects: false,
    };
    launch(CL_COMMAND_NDRANGE_KERNEL, queue, &kernel, range, links)
}

pub fn task(queue: Handle<Queue>, kernel: Handle<Kernel>, links: Links) -> Result {
    let range = Range {
        dimensions: 1,
        offset: [0; 3],
        size: [1; 3],
        local_size: Some([1; 3]),
        has_huge_objects: false,
    };
    launch(CL_COMMAND_TASK, queue, &kernel, range, links)
}

fn check(range: &Range, required: Option<[u64; 3]>) -> Result {
    for (offset, size) in range.offset.into_iter().zip(range.size) {
        require(offset.checked_add(size).is_some(), CL_INVALID_GLOBAL_OFFSET)?;
    }
    let Some(local_size) = range.local_size else { return Ok(()) };
    require(local_size.iter().all(|&size| size <= MAX_GROUP_ITEMS), CL_INVALID_WORK_ITEM_SIZE)?;
    let is_valid = (1..=MAX_GROUP_ITEMS).contains(&local_size.iter().product())
        && required.is_none_or(|required| required == local_size)
        && range.size.iter().zip(local_size).all(|(size, local)| size.is_multiple_of(local));
    require(is_valid, CL_INVALID_WORK_GROUP_SIZE)
}

fn launch(
    kind: cl_command_type,
    queue: Handle<Queue>,
    kernel: &Kernel,
    mut range: Range,
    links: Links,
) -> Result {
    let context = &kernel.program.context;
    require(*context == queue.context, CL_INVALID_CONTEXT)?;
    let code = kernel.code.clone();
    let bound = kernel.bind()?;
    let items: f32 = range.size.iter().map(|&size| size as f32).product();
    if items == 0.0 {
        return Command::new(kind, Work::Nothing).enqueue(queue, links);
    }
    require(items <= MAX_ITEMS, CL_INVALID_GLOBAL_WORK_SIZE)?;
    range.local_size = range.local_size.or(code.required_group_size);
    check(&range, code.required_group_size)?;
    range.has_huge_objects =
        context.svm.has_huge() || bound.held.iter().any(|it| is_huge(it.bytes));
    let launch = Launch::over_range(&code.program, &range, &bound.bytes, bound.local_bytes);
    let launch = launch.map_err(|error| context.report(&error))?;
    let work = Work::Launch { launch, code, items };
    Command { kind, work, held: bound.held, is_blocking: false }.enqueue(queue, links)
}
