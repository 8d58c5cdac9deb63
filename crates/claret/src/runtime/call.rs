//! One call to a device: a launch of one kernel, or of a persistent kernel that runs several.

use std::sync::Arc;

use claret_kernel::ir::Space;
use claret_kernel::{Kernel, Scalar, fingerprint};
use claret_opencl::{Link, Member, PrefetchArguments};
use claret_schedule::{Launch, Slot};
use itertools::{Itertools, izip};

use super::prefetch::Prefetch;

/// How many work-groups a call has.
#[derive(Clone, Copy)]
pub enum Groups {
    /// The scalar at this position among the variant's.
    Param(usize),
    /// A persistent kernel's workers.
    Workers(u32),
}

#[derive(Clone)]
pub struct Call {
    /// Equal for equal kernels.
    pub id: u128,
    pub kernels: Vec<Arc<Kernel>>,
    /// For each kernel.
    pub links: Vec<Link>,
    pub buffers: Vec<Slot>,
    /// What its kernels prefetch, in order. Their extents are its last scalars.
    pub prefetches: Vec<Prefetch>,
    /// The positions of its scalars among the variant's.
    pub params: Vec<usize>,
    pub groups: Groups,
}

impl From<&Launch> for Call {
    fn from(launch: &Launch) -> Self {
        Self {
            id: launch.id,
            kernels: vec![launch.kernel.clone()],
            links: links_in_turn(std::slice::from_ref(launch)),
            buffers: launch.buffers.clone(),
            prefetches: Vec::new(),
            params: launch.params.clone(),
            groups: Groups::Param(launch.groups),
        }
    }
}

/// The buffers of `launch`, each with whether it may be written. Faults are reported atomically.
fn accesses(launch: &Launch) -> impl Iterator<Item = (Slot, bool)> {
    let is_written = launch.kernel.buffers.iter().filter_map(|buffer| match buffer.space {
        Space::Global { writable } | Space::Image { writable } => Some(writable),
        _ => None,
    });
    launch.buffers.iter().copied().zip(is_written).filter(|&(slot, _)| slot != Slot::Fault)
}

/// For each of `members`, whether it must wait for the one before it. One need not if it has no
/// conflict with any since the last that waited.
fn waits(members: &[Launch]) -> Vec<bool> {
    let mut running: Vec<(Slot, bool)> = Vec::new();
    let must_wait = |member: &Launch| {
        let conflicts = |(slot, writes): (Slot, bool)| {
            running.iter().any(|&(other, other_writes)| slot == other && (writes || other_writes))
        };
        let waits = accesses(member).any(conflicts);
        if waits {
            running.clear();
        }
        running.extend(accesses(member));
        waits
    };
    members.iter().map(must_wait).collect()
}

fn links_in_turn(members: &[Launch]) -> Vec<Link> {
    let kernels = members.iter().map(|member| &*member.kernel).collect_vec();
    Member::in_turn(&kernels).into_iter().map(|member| member.link).collect()
}

impl Call {
    /// A persistent kernel that runs `members` on so many `workers`. After their scalars it takes
    /// their numbers of groups. As each ends, it starts its `prefetches`.
    pub fn persistent(members: &[Launch], prefetches: &[Vec<Prefetch>], workers: u32) -> Self {
        let mut buffers = members.iter().flat_map(|member| member.buffers.clone()).collect_vec();
        let own_params = members.iter().flat_map(|member| member.params.iter().copied());
        let params = own_params.chain(members.iter().map(|member| member.groups)).collect_vec();
        let mut links = links_in_turn(members);
        let mut start = params.len();
        for (link, waits, ranges) in izip!(&mut links, waits(members), prefetches) {
            link.waits = waits;
            for range in ranges {
                let buffer = buffers.len();
                link.prefetches.push(PrefetchArguments {
                    buffer,
                    start,
                    bytes_per_worker: start + 1,
                });
                buffers.push(range.slot);
                start += 2;
            }
        }
        Self {
            id: fingerprint(&(members.iter().map(|member| member.id).collect_vec(), &links)),
            links,
            prefetches: prefetches.concat(),
            kernels: members.iter().map(|member| member.kernel.clone()).collect(),
            buffers,
            params,
            groups: Groups::Workers(workers),
        }
    }

    pub fn is_persistent(&self) -> bool {
        matches!(self.groups, Groups::Workers(_))
    }

    /// Its grid, given the variant's scalars.
    pub fn grid(&self, params: &[Scalar]) -> [u32; 3] {
        match self.groups {
            Groups::Param(position) => {
                self.kernels[0].grid(params[position], self.params.iter().map(|&at| params[at]))
            }
            Groups::Workers(workers) => [workers, 1, 1],
        }
    }

    /// Whether it is the same with either list of the variant's scalars.
    pub fn is_same_with(&self, a: &[Scalar], b: &[Scalar]) -> bool {
        self.grid(a) == self.grid(b) && self.params.iter().all(|&at| a[at] == b[at])
    }
}
