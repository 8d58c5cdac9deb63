//! A kernel's place in a program.

use claret_kernel::ir::Space;
use claret_kernel::{DType, Kernel};
use itertools::Itertools;

/// A kernel that has a program to itself, or is one of several in a persistent kernel.
#[derive(Clone, Debug)]
pub struct Member<'a> {
    /// It must be [valid](claret_kernel::verify) for the target.
    pub kernel: &'a Kernel,
    /// How it follows the members before it.
    pub link: Link,
}

/// How a member of a persistent kernel stands to the others.
///
/// It names its arguments by their positions among the program's buffers, or among its scalars.
/// Members may share them, and must leave no position out.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Link {
    /// Whether it waits for the member before it. If not, it waits for just what that one does.
    pub waits: bool,
    /// Each of its buffers.
    pub buffers: Vec<usize>,
    /// Each of its scalars.
    pub params: Vec<usize>,
    /// Its number of groups, a `U32`.
    pub groups: usize,
    /// The ranges of memory that start moving into the shared cache as it ends.
    pub prefetches: Vec<PrefetchArguments>,
}

/// The positions of the arguments of one prefetch. Its scalars are `U32`s, and multiples of 16.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct PrefetchArguments {
    /// What it reads.
    pub buffer: usize,
    /// Its first byte.
    pub start: usize,
    /// The bytes that each worker asks for.
    pub bytes_per_worker: usize,
}

fn argument_spaces(kernel: &Kernel) -> impl Iterator<Item = Space> {
    let spaces = kernel.buffers.iter().map(|buffer| buffer.space);
    spaces.filter(|space| space.is_argument())
}

impl<'a> Member<'a> {
    /// Members that each wait for the one before, and share no argument. The scalars are each one's
    /// own in turn, and then each one's number of groups.
    pub fn in_turn(kernels: &[&'a Kernel]) -> Vec<Self> {
        let mut buffers = 0..;
        let mut params = 0..;
        let all_params: usize = kernels.iter().map(|kernel| kernel.params.len()).sum();
        let member = |(number, &kernel): (usize, &&'a Kernel)| {
            let link = Link {
                waits: true,
                buffers: buffers.by_ref().take(argument_spaces(kernel).count()).collect(),
                params: params.by_ref().take(kernel.params.len()).collect(),
                groups: all_params + number,
                prefetches: Vec::new(),
            };
            Self { kernel, link }
        };
        kernels.iter().enumerate().map(member).collect()
    }
}

/// The arguments of a program's function.
#[derive(Clone, Debug)]
pub(crate) struct Signature {
    /// The buffers and images. A persistent kernel's counter is the last.
    pub spaces: Vec<Space>,
    pub params: Vec<DType>,
}

impl Signature {
    pub fn of(members: &[Member<'_>]) -> Self {
        if let [Member { kernel, .. }] = members {
            let spaces = argument_spaces(kernel).collect();
            return Self { spaces, params: kernel.params.clone() };
        }
        let mut buffers: Vec<usize> = Vec::new();
        let mut params = Vec::new();
        for Member { kernel, link } in members {
            buffers.extend(&link.buffers);
            params.extend(link.params.iter().copied().zip(kernel.params.iter().copied()));
            params.push((link.groups, DType::U32));
            for range in &link.prefetches {
                buffers.push(range.buffer);
                params.extend([range.start, range.bytes_per_worker].map(|at| (at, DType::U32)));
            }
        }
        let params = params.into_iter().unique().sorted_by_key(|&(position, _)| position);
        Self {
            spaces: vec![Space::Global { writable: true }; buffers.iter().unique().count() + 1],
            params: params.map(|(_, dtype)| dtype).collect(),
        }
    }
}
