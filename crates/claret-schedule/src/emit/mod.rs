//! Writes a task's indices and expressions into a kernel.
//!
//! Templates compute positions in the index algebra, over variables that stand for work-item
//! numbers and loop counters. Only when a position is used does it become instructions, by which
//! time the divisions that undo each other are gone.

mod interior;
mod lanes;
mod ranges;
mod values;

use std::cell::RefCell;

use claret_kernel::index::{Factor, Role, Term};
use claret_kernel::ir::{IndexOp, Space, Stmt};
use claret_kernel::{BinaryOp, Buffer, Builder, DType, Index, Place, Scalar, Target, Value, Var};
use itertools::Itertools;

use crate::module::Param;
use crate::task::{Operand, Task};

pub(crate) use lanes::{Lanes, Mask};
pub(crate) use values::{Evaluator, Verbatim, Writes, plain_loads};

/// How a kernel adds the terms of its long sums.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Summation {
    /// One after another.
    Sequential,
    /// In blocks, and then the blocks' sums one after another.
    Blocks,
    /// In blocks, keeping what adding each block's sum rounds off.
    Compensated,
}

/// A kernel under construction, with its task's buffers and its symbolic variables.
pub(crate) struct Emitter<'k> {
    pub k: &'k Builder,
    pub task: &'k Task,
    pub target: &'k Target,
    pub summation: Summation,
    /// The work-item's number in its group.
    pub thread: Index,
    /// Work-items in a group.
    pub threads: u32,
    /// The type that positions are computed in.
    index_type: DType,
    buffers: Vec<Buffer<'k>>,
    fault: Option<Buffer<'k>>,
    locals: RefCell<Vec<Value<'k>>>,
    params: RefCell<Vec<(Param, Value<'k>)>>,
    conditions: RefCell<interior::Conditions>,
    extrema: RefCell<Vec<ranges::Extrema<'k>>>,
}

impl<'k> Emitter<'k> {
    pub fn new(
        k: &'k Builder,
        task: &'k Task,
        target: &'k Target,
        threads: u32,
        index_type: DType,
        summation: Summation,
    ) -> Self {
        let declare = |it: &Operand| k.buffer(it.dtype, Space::Global { writable: it.written });
        let emitter = Self {
            k,
            task,
            target,
            summation,
            thread: 0.into(),
            threads,
            index_type,
            buffers: task.operands.iter().map(declare).collect(),
            fault: task.gathers().then(|| k.output(DType::U32)),
            locals: RefCell::default(),
            params: RefCell::default(),
            conditions: RefCell::default(),
            extrema: RefCell::default(),
        };
        Self { thread: emitter.bind(k.local_id(0), threads), ..emitter }
    }

    /// The kernel's scalar arguments, in order.
    pub fn params(&self) -> Vec<Param> {
        self.params.borrow().iter().map(|(param, _)| param.clone()).collect()
    }

    pub fn buffer(&self, tensor: claret_graph::Tensor) -> Buffer<'k> {
        self.buffers[tensor.index()]
    }

    /// Whether positions are computed in 32 bits.
    pub fn has_narrow_positions(&self) -> bool {
        self.index_type == DType::I32
    }

    /// A variable that stands for `value`, which is in `0..extent`.
    pub fn bind(&self, value: Value<'k>, extent: impl Into<Index>) -> Index {
        let mut locals = self.locals.borrow_mut();
        locals.push(value.cast(self.index_type));
        Var::local(locals.len() - 1, extent).into()
    }

    /// A variable for any position in `0..extent`, to ask the algebra about.
    pub fn any(&self, extent: impl Into<Index>) -> Index {
        self.bind(self.k.int(0), extent)
    }

    /// Closes a batch of this work-item's async copies, if the target has those.
    pub fn commit_copies(&self) {
        if self.target.async_copy {
            self.k.push(Stmt::AsyncCommit);
        }
    }

    /// Waits until at most `pending` of the latest batches are unfinished.
    pub fn await_copies(&self, pending: u32) {
        if self.target.async_copy {
            self.k.push(Stmt::AsyncWait(pending));
        }
    }

    /// The work-group's coordinates in a grid of `shape`.
    pub fn group<const N: usize>(&self, shape: &[Index; N]) -> [Index; N] {
        self.coordinates(self.k.group_id(0), shape)
    }

    /// The coordinates of position `number` in a grid of `shape`.
    pub fn coordinates<const N: usize>(&self, number: Value<'k>, shape: &[Index; N]) -> [Index; N] {
        let number = self.bind(number, shape.iter().product::<Index>());
        let coords = claret_kernel::index::unflatten(&number, shape);
        coords.try_into().expect("one coordinate for each extent")
    }

    /// A loop over `0..count`.
    pub fn repeat(&self, count: impl Into<Index>, body: impl FnOnce(Index)) {
        let count = count.into();
        if count.is(1) {
            return body(0.into());
        }
        self.k.for_range(0, self.index(&count), 1, |counter| body(self.counter(counter, &count)));
    }

    /// [`Self::repeat_opaque`] where registers are few, and [`Self::repeat`] elsewhere.
    pub fn repeat_rolled(&self, count: u32, body: impl FnOnce(Index)) {
        match self.target.has_few_registers() {
            true => self.repeat_opaque(count, body),
            false => self.repeat(count, body),
        }
    }

    /// As [`Self::repeat`], but the count is an argument, so that no compiler can unroll the loop and
    /// hoist its loads. Mesa's ignore the pragma against that.
    pub fn repeat_opaque(&self, count: u32, body: impl FnOnce(Index)) {
        if count == 1 {
            return self.repeat(count, body);
        }
        let end = self.param(Param::Size(self.index_type, count.into()));
        self.k.for_range(0, end, 1, |counter| body(self.bind(counter, count)));
    }

    /// As [`Self::repeat`], and calls `end_block` after every `turns` turns and after the last.
    pub fn repeat_in_blocks(
        &self,
        count: &Index,
        turns: u32,
        body: impl FnOnce(Index),
        end_block: impl FnOnce(),
    ) {
        if count.is_at_most(turns) {
            self.repeat(count, body);
            return end_block();
        }
        let all = self.k.zero(self.index_type)..self.index(count);
        let turn = |counter| body(self.counter(counter, count));
        self.k.for_range_in_blocks(all, 1, turns, turn, end_block);
    }

    /// A variable for the `counter` of a loop over `0..count`.
    pub fn counter(&self, counter: Value<'k>, count: &Index) -> Index {
        // A count that varies between groups says less to the algebra than its largest value.
        let most = i32::try_from(count.range().high).ok().filter(|_| !count.is_uniform());
        self.bind(counter, most.map_or(count.clone(), Index::from))
    }

    /// Whether `condition` is zero or more.
    pub fn holds(&self, condition: &Index) -> Value<'k> {
        if condition.is_non_negative() || condition.is_below(0) {
            return self.k.constant(condition.is_non_negative());
        }
        if self.conditions.borrow_mut().settle(condition) {
            return self.k.constant(true);
        }
        // With each side a plain sum, comparisons share their work with addresses.
        let side = |sign: i64| {
            let terms = condition.terms().iter().filter(|it| it.coefficient.signum() == sign);
            Index::from_terms(terms.cloned(), 0) * sign
        };
        match (side(-1), side(1)) {
            (less, more) if less.is(0) => {
                self.index(&(less - condition.offset())).le(self.index(&more))
            }
            (less, more) => self.index(&less).le(self.index(&(more + condition.offset()))),
        }
    }

    /// Runs `body` where `at` is below `end`.
    pub fn when_below(&self, at: &Index, end: impl Into<Index>, body: impl FnOnce()) {
        self.k.when(self.holds(&(end.into() - at - 1)), body);
    }

    /// `lanes` elements of `buffer` from position `at`.
    pub fn place(&self, buffer: Buffer<'k>, at: &Index, lanes: u32) -> Place<'k> {
        buffer.at(self.index(at)).lanes(lanes).aligned(at.is_multiple_of(lanes))
    }

    fn param(&self, param: Param) -> Value<'k> {
        let mut params = self.params.borrow_mut();
        params.iter().find(|(known, _)| *known == param).map(|it| it.1).unwrap_or_else(|| {
            let value = self.k.param(param.dtype());
            params.push((param, value));
            value
        })
    }

    /// The instructions for an index. Terms are added outermost first and the constant last, so
    /// that compilers hoist what a loop does not change and fold the constant into an address.
    pub fn index(&self, index: &Index) -> Value<'k> {
        if let Some(constant) = index.as_constant() {
            return self.k.constant(Scalar::int(self.index_type, constant));
        }
        if index.is_uniform() {
            // Sizes that differ by a constant or a constant factor share one argument.
            let varying = index - index.offset();
            let scale = varying.divisor() * varying.terms()[0].coefficient.signum();
            let terms = varying
                .terms()
                .iter()
                .map(|term| Term { coefficient: term.coefficient / scale, ..term.clone() });
            let size = self.param(Param::Size(self.index_type, Index::from_terms(terms, 0)));
            return size.index(IndexOp::Mul, scale).index(IndexOp::Add, index.offset());
        }
        let (uniform, varying): (Vec<Term>, Vec<Term>) =
            index.terms().iter().cloned().partition(|it| it.factors.iter().all(Factor::is_uniform));
        let depth = |term: &Term| Index::from(term.clone()).vars().last().map(Var::id);
        let terms = varying.iter().sorted_by_cached_key(|term| depth(term)).map(|it| self.term(it));
        let start = self.index(&Index::from_terms(uniform, 0));
        terms
            .fold(start, |sum, term| sum.index(IndexOp::Add, term))
            .index(IndexOp::Add, index.offset())
    }

    fn term(&self, term: &Term) -> Value<'k> {
        let (factors, varying): (Vec<Factor>, Vec<Factor>) =
            term.factors.iter().cloned().partition(Factor::is_uniform);
        let scale = self.index(&Term { factors, coefficient: term.coefficient }.into());
        varying.iter().fold(scale, |product, it| self.factor(it).index(IndexOp::Mul, product))
    }

    fn factor(&self, factor: &Factor) -> Value<'k> {
        match factor {
            Factor::Var(var) => {
                assert_eq!(var.role(), Role::Local, "every axis is given a value");
                self.locals.borrow()[var.id()]
            }
            Factor::Min(a, b) => self.index(a).min(self.index(b)),
            Factor::Max(a, b) => self.index(a).max(self.index(b)),
            Factor::Div(a, b) => self.floor_divide(a, b),
            Factor::Mod(a, b) if a.is_non_negative() && b.as_constant().is_some() => {
                self.index(a).index(IndexOp::Rem, self.index(b))
            }
            Factor::Mod(a, b) => {
                let whole = self.floor_divide(a, b).index(IndexOp::Mul, self.index(&-b));
                self.index(a).index(IndexOp::Add, whole)
            }
        }
    }

    fn floor_divide(&self, dividend: &Index, divisor: &Index) -> Value<'k> {
        let divide = |n: Value<'k>| {
            let by_multiplying = divisor.is_uniform() && self.index_type == DType::I32;
            if divisor.as_constant().is_some() || !by_multiplying {
                return n.index(IndexOp::Div, self.index(divisor));
            }
            let n = n.bitcast(DType::U32);
            let high = n.binary(BinaryOp::MulHigh, self.param(Param::Multiplier(divisor.clone())));
            ((high + n) >> self.param(Param::Shift(divisor.clone()))).bitcast(DType::I32)
        };
        let n = self.index(dividend);
        if dividend.is_non_negative() {
            return divide(n);
        }
        // For negative n, the floor of n / d is !(!n / d).
        let sign = n >> i64::from(self.index_type.bits() - 1);
        divide(n ^ sign) ^ sign
    }
}
