//! What one launch of a persistent kernel does: which members it runs, and on what.
//!
//! A launch costs the host more for each argument. So the kernel is given each buffer and scalar once,
//! and a *table* that says which of them each step takes. One program thus serves any number of layers.
//!
//! An *entry* of the table is 64 bits. The kernel adds its low bits to the argument that its high
//! bits number, where argument 0 is zero and the buffers come before the scalars. A step's *record* is
//! these entries:
//!
//! | Entries | Hold |
//! |---|---|
//! | 1 | The header: from the lowest bit, the member (16), whether it waits (8), the prefetches (8) and the record's bytes (16) |
//! | 1 | The number of groups |
//! | Any | The member's buffers, and then its scalars |
//! | 2 for each | A prefetch's address, and the bytes that each worker asks for |

use claret_kernel::Kernel;
use itertools::Itertools;

use super::function::arguments;

pub(crate) const ENTRY_BYTES: usize = 8;
/// The low bits of an entry, which are added to its argument.
pub(crate) const ADDEND_BITS: u32 = 48;
/// The entries of a record before the member's arguments.
pub(crate) const FIRST_ARGUMENT: usize = 2;
/// The member in the header that follows the last record.
pub(crate) const END: u64 = 0xffff;
/// The lowest bits of a header's fields, after the member.
pub(crate) const WAITS_BIT: u32 = 16;
pub(crate) const PREFETCHES_BIT: u32 = 24;
const RECORD_BYTES_BIT: u32 = 32;
/// A table is a multiple of this many entries, so that alike scripts share a program.
pub(crate) const ENTRY_STEP: usize = 256;

/// The steps of one launch.
#[derive(Clone, Debug, Default)]
pub struct Script {
    /// They run in order.
    pub steps: Vec<Step>,
    /// How many buffers the launch is given.
    pub buffers: usize,
    /// How many scalars it is given, each as a `U64` of its bits.
    pub params: usize,
}

/// One run of a member, on one row of groups. It names the launch's scalars by their positions.
#[derive(Clone, Debug)]
pub struct Step {
    /// The member's position in its function.
    pub member: usize,
    /// Whether it waits for the step before it. If not, it waits for just what that one does.
    pub waits: bool,
    /// The scalar that holds its number of groups.
    pub groups: usize,
    /// Its buffers.
    pub buffers: Vec<Region>,
    /// Its scalars.
    pub params: Vec<usize>,
    /// What starts moving into the shared cache as it ends. At most 32.
    pub prefetches: Vec<Prefetch>,
}

/// One of a launch's buffers, from some byte on.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub struct Region {
    pub buffer: usize,
    pub offset: u64,
}

/// Some bytes that the workers share out. Their start and their count are multiples of 16.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub struct Prefetch {
    pub start: Region,
    pub bytes_per_worker: u32,
}

/// All that a persistent kernel's code knows of its script.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ScriptSize {
    pub(crate) buffers: usize,
    pub(crate) params: usize,
    pub(crate) entries: usize,
}

impl ScriptSize {
    /// The most entries of local memory that hold neither a record nor one of the launch's
    /// arguments: the table's end and its padding, and argument 0.
    pub const MOST_OVERHEAD: usize = ENTRY_STEP + 1;

    /// The local memory that the table takes, with the arguments before it.
    pub fn local_bytes(self) -> usize {
        (1 + self.buffers + self.params + self.entries) * ENTRY_BYTES
    }
}

impl Step {
    /// The entries in the record of a step with so many `arguments` and `prefetches`.
    pub fn entries(arguments: usize, prefetches: usize) -> usize {
        FIRST_ARGUMENT + arguments + 2 * prefetches
    }

    fn own_entries(&self) -> usize {
        Self::entries(self.buffers.len() + self.params.len(), self.prefetches.len())
    }

    fn header(&self) -> u64 {
        let bytes = (self.own_entries() * ENTRY_BYTES) as u64;
        self.member as u64
            | (u64::from(self.waits) << WAITS_BIT)
            | ((self.prefetches.len() as u64) << PREFETCHES_BIT)
            | (bytes << RECORD_BYTES_BIT)
    }
}

impl Script {
    /// Each of `kernels` once, waiting for the one before, and sharing no argument. The scalars are
    /// each one's own in turn, and then each one's number of groups.
    pub fn in_turn(kernels: &[&Kernel]) -> Self {
        let mut buffers = 0..;
        let mut params = 0..;
        let own_params: usize = kernels.iter().map(|kernel| kernel.params.len()).sum();
        let whole = |buffer| Region { buffer, offset: 0 };
        let step = |(member, &kernel): (usize, &&Kernel)| Step {
            member,
            waits: true,
            groups: own_params + member,
            buffers: buffers.by_ref().take(arguments(kernel).count()).map(whole).collect(),
            params: params.by_ref().take(kernel.params.len()).collect(),
            prefetches: Vec::new(),
        };
        let steps = kernels.iter().enumerate().map(step).collect();
        Self { steps, buffers: buffers.start, params: own_params + kernels.len() }
    }

    /// What a function is built for, to run it.
    pub fn size(&self) -> ScriptSize {
        let entries = 1 + self.steps.iter().map(Step::own_entries).sum::<usize>();
        let entries = entries.next_multiple_of(ENTRY_STEP);
        ScriptSize { buffers: self.buffers, params: self.params, entries }
    }

    /// The bytes of its table, which is the buffer argument after its own.
    pub fn table(&self) -> Vec<u8> {
        let region = |region: Region| ((1 + region.buffer as u64) << ADDEND_BITS) | region.offset;
        let param = |position: usize| ((1 + self.buffers + position) as u64) << ADDEND_BITS;
        let mut entries = Vec::new();
        for step in &self.steps {
            entries.push(step.header());
            entries.push(param(step.groups));
            entries.extend(step.buffers.iter().copied().map(region));
            entries.extend(step.params.iter().copied().map(param));
            for prefetch in &step.prefetches {
                entries.extend([region(prefetch.start), prefetch.bytes_per_worker.into()]);
            }
        }
        entries.resize(self.size().entries, END);
        entries.into_iter().flat_map(u64::to_le_bytes).collect_vec()
    }
}
