//! Launching a kernel that is written in OpenCL C.

use super::{Argument, Launch, Routine};
use crate::ir::text::{Passed, Text, TextCall};
use crate::ir::{BufferDecl, BufferId, Space, Stmt};
use crate::{DType, Index, Kernel, Scalar};

/// The work-items of a launch, in one to three dimensions.
#[derive(Clone, Debug)]
pub struct Range {
    counts: Vec<Index>,
    group_size: Option<[u32; 3]>,
}

impl Range {
    /// Exactly so many work-items, in work-groups of a size that the device chooses.
    pub fn items<const N: usize>(counts: [impl Into<Index>; N]) -> Self {
        const { assert!(N >= 1 && N <= 3, "a range has one to three dimensions") };
        Self { counts: counts.map(Into::into).into(), group_size: None }
    }

    /// So many work-groups, each of `size` work-items.
    pub fn groups<const N: usize>(counts: [impl Into<Index>; N], size: [u32; N]) -> Self {
        let group_size = std::array::from_fn(|axis| size.get(axis).copied().unwrap_or(1));
        Self { group_size: Some(group_size), ..Self::items(counts) }
    }
}

/// What is passed for a parameter of a [`Text`].
#[derive(Clone, Debug)]
pub enum TextArgument {
    /// The input of this number, for a `global` or `constant` pointer. It must only be read.
    Input(usize),
    /// The output of this number, for a `global` pointer.
    Output(usize),
    /// What [`Routine::scratch`](Routine::scratch()) gave, for a `global` pointer.
    Scratch(Argument),
    /// A size, for an `int` or a `uint`. It may be symbolic.
    Size(Index),
    /// A number, for a parameter of its type.
    Constant(Scalar),
    /// So many bytes, for a `local` pointer.
    Local(u32),
}

impl TextArgument {
    fn buffer(&self) -> Option<Argument> {
        match *self {
            Self::Input(number) => Some(Argument::Input(number)),
            Self::Output(number) => Some(Argument::Output(number)),
            Self::Scratch(buffer) => Some(buffer),
            _ => None,
        }
    }
}

impl Routine<'_> {
    /// Adds a launch of `text` over `range`, with one of `arguments` for each of its parameters.
    /// An OpenCL device's driver builds it as it is, and the CPU device has a compiler for it.
    pub fn launch_text(&mut self, text: &Text, range: Range, arguments: &[TextArgument]) {
        let buffers = arguments.iter().filter_map(TextArgument::buffer);
        let buffers: Vec<_> = buffers.filter(|&buffer| self.has(buffer)).collect();
        let declare = |&buffer: &Argument| BufferDecl {
            dtype: self.dtype(buffer).carrier(),
            space: Space::Global { writable: !matches!(buffer, Argument::Input(_)) },
        };
        let mut declarations: Vec<_> = buffers.iter().map(declare).collect();
        let mut globals = (0..).map(BufferId);
        let mut params = Vec::new();
        let pass = |argument: &TextArgument| match *argument {
            _ if let Some(buffer) = argument.buffer().filter(|&it| !self.has(it)) => {
                Passed::Absent(format!("{buffer:?}"))
            }
            TextArgument::Input(_) | TextArgument::Output(_) | TextArgument::Scratch(_) => {
                Passed::Buffer(globals.next().expect("the range has no end"))
            }
            TextArgument::Size(ref size) => {
                params.push(size.clone());
                Passed::Param(params.len() - 1)
            }
            TextArgument::Constant(scalar) => Passed::Constant(scalar),
            TextArgument::Local(len) => {
                declarations.push(BufferDecl { dtype: DType::U8, space: Space::Local { len } });
                Passed::Buffer(BufferId(declarations.len() as u32 - 1))
            }
        };
        let call = TextCall {
            text: text.clone(),
            arguments: arguments.iter().map(pass).collect(),
            dimensions: range.counts.len(),
            has_group_size: range.group_size.is_some(),
        };
        params.extend(range.counts.iter().cloned());
        let kernel = Kernel {
            name: text.entry.clone(),
            group_size: range.group_size.unwrap_or([1; 3]),
            buffers: declarations,
            params: vec![DType::I32; params.len()],
            body: vec![Stmt::Text(call.into())],
            ..Kernel::default()
        };
        let is_filled = range.counts.iter().map(|count| count - 1);
        self.launches.push(Launch {
            steps: None,
            kernel: kernel.into(),
            buffers,
            params,
            groups: range.counts.iter().product(),
            conditions: self.conditions.iter().cloned().chain(is_filled).collect(),
        });
    }

    fn has(&self, buffer: Argument) -> bool {
        match buffer {
            Argument::Input(number) => number < self.inputs.len(),
            Argument::Output(number) => number < self.outputs.len(),
            Argument::Scratch(number) => number < self.scratch.len(),
            Argument::Fault => true,
        }
    }
}
