//! The operands of the statements that multiply matrices.

use serde::{Deserialize, Serialize};

#[cfg(doc)]
use super::Stmt;
use super::{Address, Blocks, ValueId, VariableId};
use crate::{DType, MatrixUnit};

/// A row-major matrix in a buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Matrix {
    /// Its first element.
    pub start: Address,
    /// Elements from one row to the next; a scalar `I32`.
    pub stride: ValueId,
}

/// The work-items that share a [`Stmt::LoadMatrix`].
pub const LOAD_MATRIX_LANES: u32 = 32;

/// How a [`Stmt::LoadMatrix`] takes each matrix.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Orientation {
    /// As it is stored.
    Plain,
    /// Transposed, as 8 × 8 elements of 16 bits.
    Transposed,
}

/// One instruction of a matrix unit, on each work-item's registers: see
/// [`UnitRecord`](crate::UnitRecord).
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[allow(missing_docs)]
pub struct Mma {
    pub unit: MatrixUnit,
    pub results: Vec<ValueId>,
    pub a: Vec<ValueId>,
    pub b: Vec<ValueId>,
    pub c: Vec<ValueId>,
}

/// Asynchronous matrix products, as NVIDIA's `wgmma`. Each sub-group has its own rows of `A` and of
/// the accumulators, laid out as its unit has them, and all share a `B` in local memory.
///
/// `B` has 128 bytes of `k` in each row, from a multiple of 1024 bytes into its buffer. Of those, the
/// 16-byte piece number `p` of row `n` is stored in place `p ^ (n % 8)`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct WarpGroupMma {
    /// The operands' types and layouts, and the depth of a step.
    pub unit: MatrixUnit,
    /// The accumulators of as many of the unit's tiles side by side as make up to 256 columns.
    pub sums: Vec<VariableId>,
    /// The products, which are added in turn.
    pub steps: Vec<WarpGroupStep>,
    /// Whether the products are added to the accumulators, or replace them.
    pub accumulate: bool,
}

/// The operands of one product of a [`WarpGroupMma`].
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct WarpGroupStep {
    /// Its `A`.
    pub a: WarpGroupLeft,
    /// Row 0 of `B`, at the step's first `k`.
    pub b: Address,
}

/// Where a warp-group product finds its `A`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum WarpGroupLeft {
    /// In these registers of each work-item.
    Registers(Vec<ValueId>),
    /// In local memory, laid out as `B` is: the first sub-group's row 0, at the step's first `k`.
    Local(Address),
}

impl WarpGroupStep {
    pub(super) fn operands_mut(&mut self) -> Vec<&mut ValueId> {
        let mut operands = match &mut self.a {
            WarpGroupLeft::Registers(registers) => registers.iter_mut().collect(),
            WarpGroupLeft::Local(matrix) => vec![&mut matrix.index],
        };
        operands.push(&mut self.b.index);
        operands
    }
}

impl WarpGroupMma {
    /// Work-items that share one instruction.
    pub const LANES: u32 = 128;
    /// The steps that one row of `B` holds.
    pub const STEPS: u32 = 4;

    /// The elements of `k` in a row of `B`.
    pub fn row_length(unit: MatrixUnit) -> u32 {
        Self::STEPS * unit.depth()
    }
}

/// The columns of a [`Panel`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum PanelColumns {
    /// So many, within what the target's [`PanelShape`](crate::PanelShape) allows.
    Values(u32),
    /// Quantised strips. `b` is their `U32` words, and its stride is from one strip to the next.
    Strips {
        /// A scalar `I32`, zero or more.
        count: ValueId,
        /// Their layout.
        blocks: Blocks,
    },
    /// Panels of [`Panel::TILE_PANEL_COLUMNS`], for the target's tile unit. `b` has room for whole
    /// tiles of columns. `c` has room for whole tiles, and the spare part of those gets any values.
    Tiles {
        /// The columns of all the panels: a scalar `I32`, zero or more.
        count: ValueId,
        /// The elements from one panel of `b` to the next: a scalar `I32`.
        step: ValueId,
        /// The `BF16` parts that each `F32` is split into. One rounds it, two keep 15 bits, and three
        /// keep them all. Other operands have one.
        parts: u32,
    },
}

/// The operands of [`Stmt::Panel`]. `c` overlaps neither `a` nor `b`.
///
/// `a` and `c` are `F32`, and `b` is `F32`, `F16` or quantised. Or else it is a product of bytes:
/// `a` is `U8`, `c` is `I32` and wraps, and each `U32` of `b` holds the `I8` of four rows, the
/// first in its low byte. There, what lies past the last row is ignored. Or it is a product of pairs:
/// `a` is `BF16`, `c` is `F32`, and each `U32` of `b` holds the `BF16` of two rows, or of the last
/// and a zero. There, and in one part of `F32`s, subnormal numbers may count as zero.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Panel {
    /// `rows` × `depth`.
    pub a: Matrix,
    /// `depth` × `columns`.
    pub b: Matrix,
    /// `rows` × `columns`.
    pub c: Matrix,
    /// A scalar `I32`, zero or more.
    pub rows: ValueId,
    /// A scalar `I32`, zero or more.
    pub depth: ValueId,
    /// The columns of `b` and `c`.
    pub columns: PanelColumns,
    /// A scalar `Bool`.
    pub accumulate: ValueId,
}

impl Panel {
    /// The most products of floats that are summed in turn, before that sum is added to `c`.
    pub const BLOCK_TERMS: u32 = 128;
    /// The types of `a`, `b` and `c` in a product of floats.
    pub const FLOATS: [DType; 3] = [DType::F32; 3];
    /// Their types in a product with halves.
    pub const HALVES: [DType; 3] = [DType::F32, DType::F16, DType::F32];
    /// Their types in a product with quantised strips.
    pub const STRIPS: [DType; 3] = [DType::F32, DType::U32, DType::F32];
    /// Their types in a product of bytes.
    pub const BYTES: [DType; 3] = [DType::U8, DType::U32, DType::I32];
    /// Their types in a product of pairs.
    pub const PAIRS: [DType; 3] = [DType::BF16, DType::U32, DType::F32];
    /// The rows, and the columns, of a tile unit's tile of sums.
    pub const TILE_SIDE: u32 = 16;
    /// The columns of a tile unit's panel.
    pub const TILE_PANEL_COLUMNS: u32 = 32;
}
