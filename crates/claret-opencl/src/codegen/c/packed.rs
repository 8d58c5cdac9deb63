//! Peephole patterns. Each prints as one expression what the kernel IR says lane by lane, since not
//! every compiler finds it again: a word of a narrow vector, and pixels that are read as halves.

use claret_kernel::ir::{Op, ValueId};
use claret_kernel::{BinaryOp, DType};
use itertools::Itertools;

use super::Printer;
use crate::HalfConversion;

/// Neighbouring lanes of a vector, whose bits are the low bits of an integer that has no others.
struct LaneRange {
    vector: ValueId,
    first: u32,
    count: u32,
}

impl Printer<'_> {
    /// The vector and the lane that `value` has the bits of.
    fn lane(&self, value: ValueId) -> Option<(ValueId, u32)> {
        match **self.definitions.get(&value)? {
            Op::Bitcast(from) => self.lane(from),
            Op::Extract(vector, lane) => Some((vector, lane)),
            _ => None,
        }
    }

    fn lane_range(&self, value: ValueId) -> Option<LaneRange> {
        match **self.definitions.get(&value)? {
            Op::Cast(from) if matches!(self.ty(from).dtype, DType::U8 | DType::U16) => {
                self.lane(from).map(|(vector, first)| LaneRange { vector, first, count: 1 })
            }
            Op::Binary(BinaryOp::Or, shifted, low) => self.joined(shifted, low),
            _ => None,
        }
    }

    /// The lanes that make up `shifted | low`.
    fn joined(&self, shifted: ValueId, low: ValueId) -> Option<LaneRange> {
        let Op::Binary(BinaryOp::Shl, high, places) = **self.definitions.get(&shifted)? else {
            return None;
        };
        let high = self.lane_range(high)?;
        let low = self.lane_range(low)?;
        let low_bits = low.count * self.ty(low.vector).dtype.bits();
        let follows = high.vector == low.vector && high.first == low.first + low.count;
        let abuts = self.constants.get(&places)?.bits() == u64::from(low_bits);
        (follows && abuts).then_some(LaneRange { count: low.count + high.count, ..low })
    }

    /// The `U32` that is `shifted | low`, if that is some lanes of one vector.
    pub(super) fn word(&self, shifted: ValueId, low: ValueId) -> Option<String> {
        let LaneRange { vector, first, count } = self.joined(shifted, low)?;
        let is_word =
            self.ty(low) == DType::U32.into() && count * self.ty(vector).dtype.bits() == 32;
        let lanes = (first..first + count).map(|lane| format!("{lane:x}")).join("");
        is_word.then(|| format!("as_uint({}.s{lanes})", self.value(vector)))
    }

    /// The vector of four whose lanes are `channels`, in order.
    fn whole_pixel(&self, channels: &[ValueId]) -> Option<ValueId> {
        let (pixel, _) = self.lane(channels[0])?;
        let is_in_place = |(lane, &channel)| self.lane(channel) == Some((pixel, lane));
        let in_order = (0..).zip(channels).all(is_in_place);
        (in_order && self.ty(pixel).lanes == 4).then_some(pixel)
    }

    /// The floats `value` as halves, if they are whole pixels of images that hold halves.
    pub(super) fn half_pixels(&mut self, value: ValueId) -> Option<String> {
        if self.dialect.half_conversion != HalfConversion::Native {
            return None;
        }
        match **self.definitions.get(&value)? {
            Op::ImageRead { image, x, y, inside }
                if self.kernel.buffer(image).dtype == DType::F16 =>
            {
                let arguments = self.pixel_arguments(image, x, y, inside);
                Some(format!("as_ushort4(read_imageh({arguments}))"))
            }
            Op::Pack(ref lanes) if lanes.len().is_multiple_of(4) => {
                let pixel = |channels| self.half_pixels(self.whole_pixel(channels)?);
                let pixels: Vec<_> = lanes.chunks(4).map(pixel).collect::<Option<_>>()?;
                Some(format!("(ushort{})({})", lanes.len(), pixels.join(", ")))
            }
            _ => None,
        }
    }
}
