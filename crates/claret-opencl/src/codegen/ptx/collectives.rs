//! Barriers and warp shuffles.

use claret_kernel::DType::U32;
use claret_kernel::ir::ValueId;

use super::writer::{Register, Role, Writer};

pub(crate) const WARP_LANES: u32 = 32;

/// The operand that cuts a warp into sub-groups of `width` for a shuffle. Its second byte masks the
/// bits of a lane's number that choose the sub-group, and its first is the highest lane.
pub(crate) fn shuffle_segments(width: u32) -> u32 {
    (WARP_LANES - width) << 8 | (WARP_LANES - 1)
}

impl Writer<'_> {
    pub(super) fn barrier(&mut self) {
        // Warp-group matrix instructions see local memory by a path that a barrier does not order.
        if self.has_warp_group_mma {
            self.line("fence.proxy.async.shared::cta");
        }
        match self.role {
            Role::Member => self.line(format!("bar.sync %barrier, {}", self.kernel.group_items())),
            _ => self.line("bar.sync 0"),
        }
    }

    pub(super) fn shuffle(&mut self, value: ValueId, lane: ValueId, width: u32) -> Register {
        let members = self.sub_group_mask(width);
        let segments = shuffle_segments(width).to_string();
        let operands = [self.scalar(value), self.scalar(lane), segments, members];
        self.compute(U32, "shfl.sync.idx.b32", operands)
    }

    /// A bit for each lane of this work-item's sub-group. The rest of the warp may be elsewhere, so
    /// only these are waited for.
    fn sub_group_mask(&mut self, width: u32) -> String {
        let lowest_sub_group = (u32::MAX >> (WARP_LANES - width)).to_string();
        if width == WARP_LANES {
            return lowest_sub_group;
        }
        let own_lane = self.copy(U32, "%laneid");
        let first_lane = self.compute(U32, "and.b32", [own_lane, (WARP_LANES - width).to_string()]);
        self.compute(U32, "shl.b32", [lowest_sub_group, first_lane])
    }
}
