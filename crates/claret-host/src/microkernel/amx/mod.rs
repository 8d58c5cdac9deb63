//! Products on a tile unit, as Intel's AMX is: of `bf16`s, of bytes, and of `f32`s that are split
//! into `bf16`s.
//!
//! Only `hardware` has AMX's instructions. `model` stands in for them, so that everything else here
//! is tested on any processor.

mod block;
mod formats;
#[cfg(all(target_arch = "x86_64", target_os = "linux"))]
pub(super) mod hardware;
mod loops;
pub(super) mod model;
mod pack;
#[cfg(any(test, all(target_arch = "x86_64", target_os = "linux")))]
mod probe;
mod settle;
mod unit;

use claret_kernel::DType;
use claret_kernel::ir::Panel;

use super::{Operands, Routine};

const _: () = assert!(unit::SIDE == Panel::TILE_SIDE as usize);
const _: () = assert!(block::SPAN == Panel::TILE_PANEL_COLUMNS as usize);

/// Multiplies by several panels.
///
/// # Safety
/// The process must be allowed to use the unit. The matrices must be as
/// [`PanelColumns::Tiles`](claret_kernel::ir::PanelColumns::Tiles) says, and in bounds.
pub(crate) type TileRoutine = unsafe extern "C" fn(&TileOperands);

/// The operands of a [`TileRoutine`], as generated code lays them out.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct TileOperands {
    whole: Operands,
    /// The elements from one panel of `b` to the next.
    panel_step: isize,
    /// The vector microkernel that takes over where the unit does not suit. Only floats use it.
    vectors: Routine,
}

/// A unit's routines.
#[derive(Clone, Copy, Debug)]
pub(crate) struct TileRoutines {
    bytes: TileRoutine,
    pairs: TileRoutine,
    /// For one part, two and three.
    floats: [TileRoutine; 3],
    halves: [TileRoutine; 3],
}

impl TileRoutines {
    /// The routine for a verified panel whose operands have these types.
    pub fn routine(&self, left: DType, right: DType, parts: u32) -> TileRoutine {
        match (left, right) {
            (DType::U8, _) => self.bytes,
            (DType::BF16, _) => self.pairs,
            (_, DType::F16) => self.halves[parts as usize - 1],
            _ => self.floats[parts as usize - 1],
        }
    }
}

/// The routines of a [`Unit`](unit::Unit), compiled with these attributes.
macro_rules! tile_routines {
    ($unit:ty, $(#[$attribute:meta])*) => {{
        use super::formats::{Format, Native, Split};

        $(#[$attribute])*
        unsafe extern "C" fn routine<F: Format>(operands: &super::TileOperands) {
            // SAFETY: the caller makes a routine's promises.
            unsafe { super::loops::multiply::<$unit, F>(operands) }
        }

        TileRoutines {
            bytes: routine::<Native<4>>,
            pairs: routine::<Native<2>>,
            floats: [routine::<Split<1, 4>>, routine::<Split<2, 4>>, routine::<Split<3, 4>>],
            halves: [routine::<Split<1, 2>>, routine::<Split<2, 2>>, routine::<Split<3, 2>>],
        }
    }};
}
use tile_routines;
