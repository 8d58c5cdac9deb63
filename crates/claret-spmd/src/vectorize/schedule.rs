//! The loops over work-groups and over their gangs.
//!
//! With barriers, gangs are coroutines that take turns: each runs to its next barrier, notes in its
//! frame which that was, and lets the next one go. So a barrier may be anywhere, with no proof that
//! all reach it, and a gang that ends early holds up no other.

use std::mem::offset_of;

use smallvec::smallvec;

use super::Vectorizer;
use crate::Grouping;
use crate::abi::{FRAME_HEADER, Input, field};
use crate::ir::Sign::{Signed, Unsigned};
use crate::ir::{Access, Binary, Comparison, Element, Op, Type, Unrolling, Value};

/// A gang's state is 0 before it starts, then the number of a barrier, and at last this.
const FINISHED: i64 = -1;

/// The start of a frame.
#[repr(C)]
struct FrameHeader {
    /// A barrier finds it at the frame's own address.
    state: i32,
    /// The position of the gang's first work-item.
    first_item: [u32; 3],
    /// The gang's work-group along the axis.
    group: u64,
    /// In the first frame: how many gangs have not finished.
    unfinished: u32,
}

const _: () = assert!(size_of::<FrameHeader>() <= FRAME_HEADER as usize);
const FIRST_ITEM: i64 = offset_of!(FrameHeader, first_item) as i64;
const GROUP: i64 = offset_of!(FrameHeader, group) as i64;
const UNFINISHED: i64 = offset_of!(FrameHeader, unfinished) as i64;

impl Vectorizer<'_> {
    pub(super) fn schedule(&mut self) {
        let b = self.b;
        let [_, row, plane] = self.variant.order();
        let first = b.input(Input::First);
        let end = b.input(Input::End);
        self.frame =
            b.binary(Binary::Add, b.input(Input::Scratch), b.argument(Type::I64, field::FRAMES));
        let position = if self.variant.grouping == Grouping::Items {
            &mut self.first_item
        } else {
            &mut self.group
        };
        position[row] = b.input(Input::Row);
        position[plane] = b.input(Input::Plane);

        if !self.source.has(&self.source.body, |op| matches!(op, Op::Barrier | Op::Yield)) {
            return self.each_gang(first, end, Self::gang);
        }
        let batch = b.argument(Type::I64, field::BATCH);
        b.count(first, end, batch, |start| {
            let end = b.binary(Binary::Min(Unsigned), b.binary(Binary::Add, start, batch), end);
            self.take_turns(start, end);
        });
    }

    fn size(&self, sizes: usize, dimension: usize) -> Value {
        self.b.argument(Type::I64, sizes + dimension * size_of::<u64>())
    }

    /// Runs the work-items from `first_item` on.
    fn gang(&mut self) {
        let b = self.b;
        let axis = usize::from(self.variant.axis);
        self.mask = b.constant(self.vector_type(Element::Bool), 1);
        if !self.variant.is_whole {
            let sizes = if self.variant.grouping == Grouping::Items {
                field::GLOBAL_SIZE
            } else {
                field::LOCAL_SIZE
            };
            let left = b.binary(Binary::Sub, self.size(sizes, axis), self.first_item[axis]);
            let left = b.splat(b.resize(Element::I32, Signed, left), self.lanes);
            self.mask = b.compare(Comparison::Lt(Signed), self.ramp(1), left);
        }
        let body = &self.source.body;
        self.until_empty(|this| _ = this.region(body, None));
    }

    /// Runs `body` for each gang of the work-groups from `first` to `end` along the axis.
    fn each_gang(&mut self, first: Value, end: Value, body: impl FnOnce(&mut Self)) {
        let b = self.b;
        let axis = usize::from(self.variant.axis);
        if self.variant.grouping == Grouping::Items {
            let lanes = b.int(Type::I64, self.lanes.into());
            let items = |gangs| b.binary(Binary::Mul, gangs, lanes);
            return b.count(items(first), items(end), lanes, |item| {
                self.first_item[axis] = item;
                body(self);
            });
        }
        b.count(first, end, b.int(Type::I64, 1), |group| {
            self.group[axis] = group;
            if self.variant.grouping == Grouping::OneGang {
                body(self)
            } else {
                self.each_gang_of_group(body)
            }
        });
    }

    fn each_gang_of_group(&mut self, body: impl FnOnce(&mut Self)) {
        let b = self.b;
        let [axis, row, plane] = self.variant.order();
        let sizes = [0, 1, 2].map(|dimension| self.size(field::LOCAL_SIZE, dimension));
        let zero = b.zero(Type::I64);
        let one = b.int(Type::I64, 1);
        b.count(zero, sizes[plane], one, |z| {
            b.count(zero, sizes[row], one, |y| {
                b.count(zero, sizes[axis], b.int(Type::I64, self.lanes.into()), |x| {
                    self.first_item[plane] = z;
                    self.first_item[row] = y;
                    self.first_item[axis] = x;
                    body(self);
                });
            });
        });
    }

    fn take_turns(&mut self, first_group: Value, end_group: Value) {
        let b = self.b;
        let axis = usize::from(self.variant.axis);
        let first_frame = self.frame;
        let frame_bytes = b.argument(Type::I64, field::FRAME_BYTES);
        let at = |frame, offset| b.with(Binary::Add, frame, offset);
        let id_at = |frame, dimension: usize| at(frame, FIRST_ITEM + 4 * dimension as i64);
        let load = |address| b.load(Access::WHOLE, Type::I32, address);
        let unfinished = at(first_frame, UNFINISHED);

        let end = b.variable(Type::I64);
        let gangs = b.variable(Type::I32);
        b.write(end, first_frame);
        b.write(gangs, b.zero(Type::I32));
        self.each_gang(first_group, end_group, |this| {
            let frame = b.read(end);
            b.store(Access::WHOLE, frame, b.zero(Type::I32));
            b.store(Access::WHOLE, at(frame, GROUP), this.group[axis]);
            for (dimension, &id) in this.first_item.iter().enumerate() {
                b.store(
                    Access::WHOLE,
                    id_at(frame, dimension),
                    b.resize(Element::I32, Unsigned, id),
                );
            }
            b.write(end, b.binary(Binary::Add, frame, frame_bytes));
            b.write(gangs, b.with(Binary::Add, b.read(gangs), 1));
        });
        b.store(Access::WHOLE, unfinished, b.read(gangs));
        let end = b.read(end);

        b.repeat(Unrolling::Unwanted, &[first_frame], |done, parameters| {
            let frame = parameters[0];
            let state = load(frame);
            b.scoped(|turn| {
                b.when(b.compare_with(Comparison::Eq, state, FINISHED), || b.jump(turn, &[]));
                b.perform(Op::Resume, &[frame, state]);
                self.frame = frame;
                self.group[axis] = b.load(Access::WHOLE, Type::I64, at(frame, GROUP));
                self.first_item =
                    [0, 1, 2].map(|it| b.resize(Element::I64, Unsigned, load(id_at(frame, it))));
                self.gang();
                b.store(Access::WHOLE, frame, b.int(Type::I32, FINISHED));
                let left = b.with(Binary::Add, load(unfinished), -1);
                b.store(Access::WHOLE, unfinished, left);
                b.when(b.compare_with(Comparison::Eq, left, 0), || b.jump(done, &[]));
            });
            let next = b.binary(Binary::Add, frame, frame_bytes);
            smallvec![b.select(b.compare(Comparison::Eq, next, end), first_frame, next)]
        });
    }
}
