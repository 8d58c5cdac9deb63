//! What a program's one function is made of, and its arguments.

use claret_kernel::ir::{BufferId, Space};
use claret_kernel::{DType, Kernel, fingerprint};
use itertools::Itertools;

use super::script::{Script, ScriptSize};

/// A kernel that has a program to itself, or the members of a persistent kernel.
#[derive(Clone, Debug)]
pub struct Function<'a> {
    /// Just one, unless it is a persistent kernel.
    pub members: Vec<Member<'a>>,
    /// If it is one, the size of the [scripts](Script) that it can run.
    pub script: Option<ScriptSize>,
}

/// One of a function's kernels.
#[derive(Clone, Debug)]
pub struct Member<'a> {
    /// It must be [valid](claret_kernel::verify) for the target.
    pub kernel: &'a Kernel,
    /// What each of its buffer arguments holds.
    pub contents: Vec<Contents>,
}

/// What a buffer holds, which says when a member of a persistent kernel may read it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Contents {
    /// What any member may write.
    Varying,
    /// What none writes, so that it can be read before a wait.
    Constant,
}

/// The buffers of `kernel` that are its arguments, with their spaces.
pub(crate) fn arguments(kernel: &Kernel) -> impl Iterator<Item = (BufferId, Space)> {
    let spaces = (0..).map(BufferId).zip(kernel.buffers.iter().map(|buffer| buffer.space));
    spaces.filter(|(_, space)| space.is_argument())
}

impl<'a> From<&'a Kernel> for Member<'a> {
    fn from(kernel: &'a Kernel) -> Self {
        Self { kernel, contents: arguments(kernel).map(|_| Contents::Varying).collect() }
    }
}

impl Member<'_> {
    /// What `buffer` holds, if it is an argument.
    pub(crate) fn contents_of(&self, buffer: BufferId) -> Option<Contents> {
        Some(self.contents[arguments(self.kernel).position(|(id, _)| id == buffer)?])
    }
}

impl<'a> Function<'a> {
    /// One kernel, or else a persistent kernel that can run [`Script::in_turn`] of several.
    pub fn in_turn(kernels: &[&'a Kernel]) -> Self {
        Self {
            members: kernels.iter().map(|&kernel| kernel.into()).collect(),
            script: (kernels.len() > 1).then(|| Script::in_turn(kernels).size()),
        }
    }

    /// A digest that is equal for functions that can share their code.
    pub(crate) fn digest(&self) -> u128 {
        let members = self.members.iter().map(|it| (it.kernel.digest(), &it.contents));
        fingerprint(&(members.collect_vec(), self.script))
    }
}

/// The arguments of a function.
#[derive(Clone, Debug)]
pub(crate) struct Signature {
    /// The buffers and images.
    pub spaces: Vec<Space>,
    /// Whether the last of those is a [workspace](crate::Context::workspace).
    pub has_workspace: bool,
    pub params: Vec<DType>,
}

const WRITABLE: Space = Space::Global { writable: true };

impl Signature {
    /// That of a legal kernel.
    pub fn of_kernel(kernel: &Kernel) -> Self {
        let has_workspace = kernel.pipeline().is_some();
        let own = arguments(kernel).map(|(_, space)| space);
        let spaces = own.chain(has_workspace.then_some(WRITABLE)).collect();
        Self { spaces, has_workspace, params: kernel.params.clone() }
    }

    /// That of a persistent kernel: its script's buffers, the table of that, and a workspace.
    pub fn of_persistent(script: ScriptSize) -> Self {
        Self {
            spaces: vec![WRITABLE; script.buffers + 2],
            has_workspace: true,
            params: vec![DType::U64; script.params],
        }
    }
}
