//! One kernel of a routine, as it is written.

use std::cell::RefCell;
use std::ops::Deref;

use super::Steps;
use crate::ir::{AtomicOp, Space};
use crate::{Buffer, Builder, DType, Index, Target, Value};

/// A buffer that a launch can use.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum Argument {
    Input(usize),
    Output(usize),
    /// What [`Routine::scratch`](super::Routine::scratch()) gave.
    Scratch(usize),
    /// The run's flag for bad indices.
    Fault,
}

/// A launch's kernel under construction. Its global buffers and scalar arguments must come from
/// here; everything else is the [`Builder`]'s.
pub struct Frame<'k> {
    /// The kernel. Unlike those reached through the frame, its values outlive a borrow of it.
    pub builder: &'k Builder,
    target: &'k Target,
    dtype_of: &'k dyn Fn(Argument) -> DType,
    fault_code: u32,
    buffers: RefCell<Vec<(Argument, Buffer<'k>)>>,
    params: RefCell<Vec<(Index, Value<'k>)>>,
    steps: RefCell<Option<Steps>>,
}

impl Deref for Frame<'_> {
    type Target = Builder;
    fn deref(&self) -> &Builder {
        self.builder
    }
}

impl<'k> Frame<'k> {
    pub(super) fn new(
        builder: &'k Builder,
        target: &'k Target,
        dtype_of: &'k dyn Fn(Argument) -> DType,
        fault_code: u32,
    ) -> Self {
        let buffers = RefCell::default();
        let params = RefCell::default();
        Self { builder, target, dtype_of, fault_code, buffers, params, steps: RefCell::default() }
    }

    /// The kernel's global buffers, in order.
    pub(super) fn buffers(&self) -> Vec<Argument> {
        self.buffers.borrow().iter().map(|&(argument, _)| argument).collect()
    }

    /// The kernel's scalar arguments, in order.
    pub(super) fn params(&self) -> Vec<Index> {
        self.params.borrow().iter().map(|(size, _)| size.clone()).collect()
    }

    pub(super) fn steps(&self) -> Option<Steps> {
        self.steps.take()
    }

    /// Runs `start`, and then `step` for each of `count` steps, one of which takes as long as so many
    /// `flops` on the whole device. Under a watchdog the steps may be dealt out among several launches.
    /// So this must be all that the kernel does, and steps must keep their state in global buffers.
    pub fn each_step(
        &self,
        count: &Index,
        flops: Index,
        start: impl FnOnce(),
        step: impl FnOnce(Value<'k>),
    ) {
        if self.target.launch_flops.is_none() {
            start();
            return self.builder.for_range(0, self.size(count), 1, step);
        }
        let all = self.size(count);
        let position = self.params.borrow().len();
        self.steps.replace(Some(Steps { count: count.clone(), flops, first: position }));
        let first = self.param(0);
        let end = all.min(first + self.param(count));
        self.when(first.eq(0), start);
        self.builder.for_range(first, end, 1, step);
    }

    /// What the kernel is for.
    pub fn target(&self) -> &'k Target {
        self.target
    }

    /// The work-group's number.
    pub fn group(&self) -> Value<'k> {
        self.builder.group_id(0)
    }

    /// The work-item's number in its group.
    pub fn thread(&self) -> Value<'k> {
        self.builder.local_id(0)
    }

    /// Input number `number`, which is only read.
    pub fn input(&self, number: usize) -> Buffer<'k> {
        self.buffer(Argument::Input(number))
    }

    /// Output number `number`.
    pub fn output(&self, number: usize) -> Buffer<'k> {
        self.buffer(Argument::Output(number))
    }

    /// The type of a buffer's elements in a kernel.
    pub fn dtype(&self, argument: Argument) -> DType {
        (self.dtype_of)(argument).carrier()
    }

    /// Any of the routine's buffers.
    pub fn buffer(&self, argument: Argument) -> Buffer<'k> {
        let dtype = self.dtype(argument);
        let space = Space::Global { writable: !matches!(argument, Argument::Input(_)) };
        declared(&self.buffers, argument, || self.builder.buffer(dtype, space))
    }

    /// A size as an `I32`: a constant if it is one, and otherwise an argument.
    pub fn size(&self, size: impl Into<Index>) -> Value<'k> {
        let size = size.into();
        match size.as_constant() {
            Some(constant) => self.builder.int(constant as i32),
            None => declared(&self.params, size, || self.builder.param(DType::I32)),
        }
    }

    /// An `I32` argument even if `value` is constant, so that launches which differ only in it
    /// share a kernel.
    pub fn param(&self, value: impl Into<Index>) -> Value<'k> {
        let param = self.builder.param(DType::I32);
        self.params.borrow_mut().push((value.into(), param));
        param
    }

    /// Where `condition` holds, makes the run fail with a bad index, in the name of this node.
    /// The kernel goes on, and must still stay inside its buffers.
    pub fn fail_if(&self, condition: Value<'k>) {
        let flag = self.buffer(Argument::Fault).at(self.builder.int(0));
        let code = self.param(self.fault_code).cast(DType::U32);
        self.when(condition, || {
            flag.atomic(AtomicOp::Max, code);
        });
    }
}

/// The entry of `known` for `key`, which `declare` makes the first time.
fn declared<K: PartialEq, V: Copy>(
    known: &RefCell<Vec<(K, V)>>,
    key: K,
    declare: impl FnOnce() -> V,
) -> V {
    let known = &mut *known.borrow_mut();
    if let Some(&(_, entry)) = known.iter().find(|(other, _)| *other == key) {
        return entry;
    }
    let entry = declare();
    known.push((key, entry));
    entry
}
