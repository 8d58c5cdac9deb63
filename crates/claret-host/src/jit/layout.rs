//! Where generated code finds things.
//!
//! The *argument words* are the grid's three sizes; each buffer's address, with an image's width
//! and height after it; the scalars; and the addresses of [symbols](super::link). The *scratch
//! memory* holds the local buffers, and for each work-item a *frame* and a *mailbox*, through which
//! collectives pass values.

use claret_kernel::ir::Space;
use claret_kernel::{Kernel, Type};

use super::regions::crossing_values;
use crate::emulate::matrix::LaneRegisters;
use crate::memory::ALIGNMENT;

#[derive(Clone, Copy)]
pub(super) enum Home {
    /// The address is in this argument word.
    Argument(usize),
    /// At this offset in the scratch memory.
    Scratch(usize),
    /// At this offset in the work-item's frame.
    Frame(usize),
}

pub(super) const MAILBOX_BYTES: usize = size_of::<LaneRegisters>();

pub(super) struct Layout {
    pub(super) buffers: Vec<Home>,
    pub(super) first_param: usize,
    /// The offsets in a frame of the values that outlive their region.
    pub(super) values: Vec<Option<usize>>,
    /// The offsets in a frame of the variables. A lone work-item keeps them in registers instead.
    pub(super) variables: Option<Vec<usize>>,
    pub(super) mailboxes: usize,
    pub(super) frames: usize,
    pub(super) frame_bytes: usize,
    pub(super) scratch_bytes: usize,
}

#[derive(Default)]
struct Bump(usize);

impl Bump {
    fn take(&mut self, size: usize, alignment: usize) -> usize {
        let start = self.0.next_multiple_of(alignment);
        self.0 = start + size;
        start
    }

    fn slot(&mut self, ty: Type) -> usize {
        self.take(ty.dtype.size() * ty.lanes as usize, ty.dtype.size())
    }
}

impl Layout {
    pub(super) fn of(kernel: &Kernel) -> Self {
        let items = kernel.group_items() as usize;
        let mut words = Bump(3);
        let mut scratch = Bump::default();
        let mut frame = Bump::default();
        // An alias has no home of its own.
        let mut homes = Vec::new();
        for buffer in &kernel.buffers {
            let bytes = |len: u32| len as usize * buffer.dtype.size();
            homes.push(match buffer.space {
                Space::Global { .. } => Some(Home::Argument(words.take(1, 1))),
                Space::Image { .. } => Some(Home::Argument(words.take(3, 1))),
                Space::Local { len } => Some(Home::Scratch(scratch.take(bytes(len), ALIGNMENT))),
                Space::Private { len } => Some(Home::Frame(frame.take(bytes(len), ALIGNMENT))),
                Space::Alias { .. } => None,
            });
        }
        let home_of = |index: usize| match kernel.buffers[index].space {
            Space::Alias { of } => homes[of.index()].expect("an alias names a local buffer"),
            _ => homes[index].expect("it is no alias"),
        };

        let mut values = Vec::new();
        for (&ty, is_crossing) in kernel.values.iter().zip(crossing_values(kernel)) {
            values.push(if is_crossing { Some(frame.slot(ty)) } else { None });
        }
        let variables = match items {
            1 => None,
            _ => Some(kernel.variables.iter().map(|&ty| frame.slot(ty)).collect()),
        };
        // An odd number of lines, so that the frames spread over the cache's sets.
        let frame_bytes = frame.take(0, ALIGNMENT) | ALIGNMENT;
        Self {
            buffers: (0..homes.len()).map(home_of).collect(),
            first_param: words.0,
            values,
            variables,
            mailboxes: scratch.take(items * MAILBOX_BYTES, ALIGNMENT),
            frames: scratch.take(items * frame_bytes, ALIGNMENT),
            frame_bytes,
            scratch_bytes: scratch.0,
        }
    }
}
