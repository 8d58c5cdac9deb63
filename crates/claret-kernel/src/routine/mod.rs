//! A sequence of kernels that share buffers, written once for a target and for all values of the
//! dimensions. Sorts, scans and users' own kernels are written this way.

mod frame;
mod group_scan;
mod text;

use std::sync::Arc;

pub use self::frame::{Argument, Frame};
pub use self::text::{Range, TextArgument};
use crate::{Builder, DType, DeviceClass, Index, Kernel, Target, Value};

/// A kernel of a [`Routine`], and how to launch it at any dimensions.
#[derive(Clone, Debug, Hash)]
pub struct Launch {
    /// The code.
    pub kernel: Arc<Kernel>,
    /// Its global buffers, in order.
    pub buffers: Vec<Argument>,
    /// Its `I32` arguments, in order.
    pub params: Vec<Index>,
    /// The number of work-groups.
    pub groups: Index,
    /// It is neither built nor launched unless each of these is zero or more.
    pub conditions: Vec<Index>,
    /// Its [steps](Frame::each_step), if they can be dealt out among several launches.
    pub steps: Option<Steps>,
}

/// The steps of a recurrence.
#[derive(Clone, Debug, Hash)]
pub struct Steps {
    /// How many there are.
    pub count: Index,
    /// The operations that the whole device could do in the time of one.
    pub flops: Index,
    /// The position of the argument that is a launch's first step. The next is the most that it takes.
    pub first: usize,
}

/// Launches that run in order. Each sees what those before it wrote.
pub struct Routine<'t> {
    /// What the kernels are for.
    pub target: &'t Target,
    /// The type and length of each scratch buffer.
    pub scratch: Vec<(DType, Index)>,
    /// The launches so far.
    pub launches: Vec<Launch>,
    inputs: Vec<DType>,
    outputs: Vec<DType>,
    conditions: Vec<Index>,
    fault_code: u32,
}

impl<'t> Routine<'t> {
    /// Elements that one CPU thread takes at a time in [`Self::for_each`].
    const CPU_RUN: i64 = 4096;

    /// A routine with no launches, whose operands have these types. [`Frame::fail_if`] reports
    /// `fault_code`.
    pub fn new(
        target: &'t Target,
        inputs: Vec<DType>,
        outputs: Vec<DType>,
        fault_code: u32,
    ) -> Self {
        Self {
            target,
            scratch: Vec::new(),
            launches: Vec::new(),
            inputs,
            outputs,
            conditions: Vec::new(),
            fault_code,
        }
    }

    /// The type of a buffer's elements.
    pub fn dtype(&self, buffer: Argument) -> DType {
        match buffer {
            Argument::Input(number) => self.inputs[number],
            Argument::Output(number) => self.outputs[number],
            Argument::Scratch(number) => self.scratch[number].0,
            Argument::Fault => DType::U32,
        }
    }

    /// Whether work-groups should have one work-item, which loops.
    pub fn is_cpu(&self) -> bool {
        self.target.class == DeviceClass::Cpu
    }

    /// A good size for a work-group: 1 on a CPU, and otherwise a power of two up to `most`.
    pub fn threads(&self, most: u32) -> u32 {
        let limit = self.target.max_group_size.min(self.target.max_group_dims[0]).min(most);
        if self.is_cpu() { 1 } else { 1 << limit.ilog2() }
    }

    /// Adds a buffer of `len` elements, which holds anything at first.
    pub fn scratch(&mut self, dtype: DType, len: impl Into<Index>) -> Argument {
        self.scratch.push((dtype, len.into()));
        Argument::Scratch(self.scratch.len() - 1)
    }

    /// Makes the launches that `write` adds happen only at dimensions where `condition` is zero
    /// or more. This is how sizes choose among algorithms, or set the number of passes.
    pub fn when(&mut self, condition: Index, write: impl FnOnce(&mut Self)) {
        if !condition.is_below(0) {
            self.conditions.push(condition);
            write(self);
            self.conditions.pop();
        }
    }

    /// Adds a launch of `groups` work-groups, each of `threads` work-items that run `body`.
    pub fn launch(
        &mut self,
        name: &str,
        threads: u32,
        groups: impl Into<Index>,
        body: impl FnOnce(&Frame<'_>),
    ) {
        let groups = groups.into();
        if groups.is(0) {
            return;
        }
        let builder = Builder::new(name, [threads, 1, 1]);
        let dtype_of = |buffer| self.dtype(buffer);
        let frame = Frame::new(&builder, self.target, &dtype_of, self.fault_code);
        body(&frame);
        let launch = Launch {
            buffers: frame.buffers(),
            params: frame.params(),
            steps: frame.steps(),
            kernel: builder.finish().into(),
            groups,
            conditions: self.conditions.clone(),
        };
        self.launches.push(launch);
    }

    /// Adds a launch that runs `body` for each position below `count`, in any order.
    pub fn for_each(
        &mut self,
        name: &str,
        count: &Index,
        body: impl for<'k> FnOnce(&Frame<'k>, Value<'k>),
    ) {
        let threads = self.threads(256);
        let run = if self.is_cpu() { Self::CPU_RUN } else { threads.into() };
        self.launch(name, threads, count.div_ceil(run), |k| {
            let first = k.group() * run;
            let end = k.param(count);
            if threads == 1 {
                k.builder.for_range(first, end.min(first + run), 1, |at| body(k, at));
            } else {
                let at = first + k.thread();
                k.when(at.lt(end), || body(k, at));
            }
        });
    }
}
