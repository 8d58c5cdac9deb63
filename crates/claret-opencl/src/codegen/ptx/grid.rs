//! Where a work-item is in its group, and its group in the grid.
//!
//! The driver cuts a grid that is too large for the hardware into several. It tells each where it
//! starts in `%envreg0` to `%envreg2`, and the size of the whole in `%envreg6` to `%envreg8`.
//! That is undocumented, and a probe checks it.

use claret_kernel::DType::I32;
use claret_kernel::Scalar;

use super::writer::{Register, Role, Writer};

const AXES: [char; 3] = ['x', 'y', 'z'];
const FIRST_SIZE_REGISTER: usize = 6;

/// Sets `%item` and `%group`, which are the positions along dimension 0.
pub(super) const STANDALONE_PROLOGUE: &str = "\
mov.u32 %item, %tid.x;
mov.u32 %group, %ctaid.x;
mov.b32 %start, %envreg0;
add.s32 %group, %group, %start;
";

impl Writer<'_> {
    pub(super) fn local_id(&mut self, dimension: usize) -> Register {
        match dimension {
            0 => "%item".into(),
            _ => self.copy(I32, format_args!("%tid.{}", AXES[dimension])),
        }
    }

    pub(super) fn group_id(&mut self, dimension: usize) -> Register {
        match (self.role, dimension) {
            (_, 0) => "%group".into(),
            (Role::Standalone, _) => {
                let within = self.copy(I32, format_args!("%ctaid.{}", AXES[dimension]));
                let start = self.copy(I32, format_args!("%envreg{dimension}"));
                self.compute(I32, "add.s32", [within, start])
            }
            // The grid of a member, or of a pipeline, is one row.
            _ => self.constant(Scalar::zero(I32)),
        }
    }

    pub(super) fn group_count(&mut self, dimension: usize) -> Register {
        match (self.role, dimension) {
            (Role::Standalone, _) => {
                self.copy(I32, format_args!("%envreg{}", FIRST_SIZE_REGISTER + dimension))
            }
            (_, 0) => "%groups".into(),
            _ => self.constant(Scalar::int(I32, 1)),
        }
    }
}
