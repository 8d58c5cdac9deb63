//! Makes one call of a persistent kernel from a run of launches.

use std::sync::Arc;

use claret_kernel::fingerprint;
use claret_kernel::ir::Space;
use claret_opencl::{Contents, Region, Script, Step};
use claret_schedule::{Launch, Slot};
use itertools::{Itertools, izip};

use super::call::{Call, Form, Persistent};
use super::prefetch::Prefetch;
use super::slabs::Location;

/// A call takes at least this many slabs, so its code can be built before the slabs are allocated.
const LEAST_SLABS: usize = 2;

/// A launch's use of a buffer.
#[derive(Clone, Copy)]
struct Access {
    slot: Slot,
    may_write: bool,
}

impl Access {
    fn conflicts_with(self, other: Self) -> bool {
        self.slot == other.slot && (self.may_write || other.may_write)
    }
}

/// Those of `launch` that may conflict with another's. Faults do not, as they are reported atomically.
fn accesses(launch: &Launch) -> impl Iterator<Item = Access> {
    let writable = launch.kernel.buffers.iter().filter_map(|buffer| match buffer.space {
        Space::Global { writable } | Space::Image { writable } => Some(writable),
        _ => None,
    });
    let all =
        launch.buffers.iter().zip(writable).map(|(&slot, may_write)| Access { slot, may_write });
    all.filter(|access| access.slot != Slot::Fault)
}

/// For each of `launches`, whether it must wait for the one before it. One need not if it has no
/// conflict with any since the last that waited.
fn waits(launches: &[Launch]) -> Vec<bool> {
    let mut running: Vec<Access> = Vec::new();
    let must_wait = |launch: &Launch| {
        let conflicts = |own: Access| running.iter().any(|&other| own.conflicts_with(other));
        let waits = accesses(launch).any(conflicts);
        if waits {
            running.clear();
        }
        running.extend(accesses(launch));
        waits
    };
    launches.iter().map(must_wait).collect()
}

fn contents(launch: &Launch) -> Vec<Contents> {
    let of_buffer = |slot: &Slot| match slot {
        Slot::Weight(_) => Contents::Constant,
        _ => Contents::Varying,
    };
    launch.buffers.iter().map(of_buffer).collect()
}

/// What tells the members of a persistent kernel apart.
pub fn member_id(launch: &Launch) -> u128 {
    fingerprint(&(launch.id, contents(launch)))
}

/// The position of `item` in `list`, to which it is added unless one that `is_same` is there.
fn find_or_add<T>(list: &mut Vec<T>, item: T, is_same: impl Fn(&T) -> bool) -> usize {
    list.iter().position(is_same).unwrap_or_else(|| {
        list.push(item);
        list.len() - 1
    })
}

/// The distinct arguments of a call.
struct Arguments<'a> {
    locate: &'a dyn Fn(usize) -> Location,
    buffers: Vec<Slot>,
    params: Vec<usize>,
}

impl Arguments<'_> {
    fn region(&mut self, slot: Slot) -> Region {
        let location = |slot: &Slot| match *slot {
            Slot::Weight(number) => Some((self.locate)(number)),
            _ => None,
        };
        let own = location(&slot);
        let is_same = |other: &Slot| match (own, location(other)) {
            (Some(own), Some(other)) => own.slab == other.slab,
            _ => *other == slot,
        };
        let buffer = find_or_add(&mut self.buffers, slot, is_same);
        Region { buffer, offset: own.map_or(0, |own| own.offset) }
    }

    fn param(&mut self, param: usize) -> usize {
        find_or_add(&mut self.params, param, |&other| other == param)
    }

    fn prefetch(&mut self, prefetch: &Prefetch) -> claret_opencl::Prefetch {
        let mut start = self.region(prefetch.slot);
        start.offset += prefetch.start;
        claret_opencl::Prefetch { start, bytes_per_worker: prefetch.bytes_per_worker }
    }

    /// Repeats a slab until there are [`LEAST_SLABS`], if there is one.
    fn pad_slabs(&mut self) {
        let slabs = self.buffers.iter().filter(|slot| matches!(slot, Slot::Weight(_)));
        let slabs = slabs.copied().collect_vec();
        let missing = LEAST_SLABS.saturating_sub(slabs.len());
        self.buffers.extend(slabs.into_iter().cycle().take(missing));
    }
}

/// The call that runs `launches` on so many `workers`. As each ends, it starts its `prefetches`.
pub fn call(
    launches: &[Launch],
    prefetches: &[Vec<Prefetch>],
    workers: u32,
    locate: &dyn Fn(usize) -> Location,
) -> Call {
    let mut arguments = Arguments { locate, buffers: Vec::new(), params: Vec::new() };
    let mut members = Vec::new();
    let mut steps = Vec::new();
    for (launch, waits, prefetches) in izip!(launches, waits(launches), prefetches) {
        let id = member_id(launch);
        steps.push(Step {
            member: find_or_add(&mut members, (id, launch), |&(other, _)| other == id),
            waits,
            groups: arguments.param(launch.groups),
            buffers: launch.buffers.iter().map(|&slot| arguments.region(slot)).collect(),
            params: launch.params.iter().map(|&param| arguments.param(param)).collect(),
            prefetches: prefetches.iter().map(|it| arguments.prefetch(it)).collect(),
        });
    }
    arguments.pad_slabs();

    let Arguments { buffers, params, .. } = arguments;
    let (ids, members): (Vec<_>, Vec<_>) = members.into_iter().unzip();
    let script = Script { steps, buffers: buffers.len(), params: params.len() };
    let id = fingerprint(&(ids, script.size()));
    let contents = members.iter().copied().map(contents).collect();
    Call {
        id,
        kernels: members.iter().map(|launch| launch.kernel.clone()).collect(),
        buffers,
        params,
        form: Form::Persistent(Arc::new(Persistent { contents, script, workers })),
        is_piece: false,
    }
}
