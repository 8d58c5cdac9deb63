//! Follows the least and the greatest value that a work-item writes to each tensor with a [`Range`].

use claret_kernel::{BinaryOp, Buffer, DType, Value, Variable};

use super::{Emitter, Lanes, Mask};
use crate::task::range::Range;

/// One work-item's part in a [`Range`].
#[derive(Clone, Copy)]
pub(crate) struct Extrema<'k> {
    pub range: Range,
    pub least: Variable<'k>,
    pub greatest: Variable<'k>,
    /// Whether any write has been emitted.
    is_used: bool,
}

impl<'k> Emitter<'k> {
    /// Runs `body`, and gives the extrema of what it wrote. A call inside it keeps its own writes.
    pub fn track_ranges(&self, body: impl FnOnce()) -> Vec<Extrema<'k>> {
        let variable = |initial: f32| self.k.variable(self.k.constant(initial));
        let start = |&range: &Range| Extrema {
            range,
            least: variable(f32::INFINITY),
            greatest: variable(f32::NEG_INFINITY),
            is_used: false,
        };
        let outer = self.extrema.replace(self.task.ranges.iter().map(start).collect());
        body();
        self.extrema.replace(outer).into_iter().filter(|own| own.is_used).collect()
    }

    /// Takes note that `value` is written to `buffer` where the mask is true.
    pub(super) fn note_write(&self, buffer: Buffer<'k>, mask: &Mask, value: Value<'k>) {
        let mut extrema = self.extrema.borrow_mut();
        for own in extrema.iter_mut().filter(|it| self.buffer(it.range.of).id() == buffer.id()) {
            own.is_used = true;
            let is_written = self.test(Lanes(value.lanes()), mask);
            // Lanes that are written together share one selection.
            let run = value.lanes() / is_written.lanes();
            let value = value.cast(DType::F32);
            for (op, end) in [(BinaryOp::Min, own.least), (BinaryOp::Max, own.greatest)] {
                for number in 0..is_written.lanes() {
                    let before = end.get();
                    let lanes = (0..run).map(|lane| value.lane(number * run + lane));
                    let after = lanes.fold(before, |end, lane| end.binary(op, lane));
                    end.set(is_written.lane(number).select(after, before));
                }
            }
        }
    }
}
