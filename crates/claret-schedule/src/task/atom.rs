//! The smallest product that a device is good at, and how its operands are laid out for it.

use std::fmt;

use claret_kernel::ir::Panel;
use claret_kernel::{DType, DeviceClass, MatrixUnit, PanelShape, Target};
use serde::{Deserialize, Serialize};

use super::tile_unit;
use crate::Precision;

/// The bytes in a cache line.
pub(crate) const LINE_BYTES: u32 = 128;
/// The bytes in a GPU's widest load or copy.
pub(crate) const VECTOR_BYTES: u32 = 16;

/// Something along each axis of a product.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(from = "[u32; 3]", into = "[u32; 3]")]
pub struct Shape {
    pub rows: u32,
    pub columns: u32,
    pub depth: u32,
}

impl Shape {
    pub(crate) fn volume(self) -> u32 {
        self.rows * self.columns * self.depth
    }
}

impl From<[u32; 3]> for Shape {
    fn from([rows, columns, depth]: [u32; 3]) -> Self {
        Self { rows, columns, depth }
    }
}

impl From<Shape> for [u32; 3] {
    fn from(shape: Shape) -> Self {
        [shape.rows, shape.columns, shape.depth]
    }
}

/// How operands go into a matrix unit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Form {
    /// Once, rounded to what the unit takes.
    Whole,
    /// As a hi part that the unit takes exactly and a lo part that is the rest, in three products.
    /// On NVIDIA this is known as 3xTF32.
    HiLo,
}

/// The smallest product that a device is good at.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Atom {
    /// An instruction of a matrix unit.
    Mma(MatrixUnit, Form),
    /// One work-item's multiply-adds.
    Fma,
    /// A CPU's register tile of wide vectors.
    Panels(PanelShape),
    /// A CPU's tile unit, which takes floats in so many `bf16` parts, and the register tile beside it.
    Tiles { parts: u32, vectors: PanelShape },
}

/// How `unit` can multiply operands whose values are all `stored`s, if it meets `precision`.
fn form(unit: MatrixUnit, stored: DType, precision: Precision) -> Option<Form> {
    match unit.value_type(unit.a_type) {
        DType::F32 if !stored.is_float() => None,
        DType::F32 if unit.ignored_bits == 0 || stored.is_half() => Some(Form::Whole),
        DType::F32 if precision == Precision::F32 => Some(Form::HiLo),
        DType::F32 => Some(Form::Whole),
        DType::F16 if stored.is_float() && precision == Precision::F16 => Some(Form::Whole),
        DType::BF16 if stored.is_float() && precision == Precision::Bf16 => Some(Form::Whole),
        own => (own == stored).then_some(Form::Whole),
    }
}

impl Atom {
    /// The fastest atom that meets `precision`, for operands whose values are all `stored`s.
    pub fn choose(target: &Target, precision: Precision, stored: DType) -> Self {
        let parts = tile_unit::parts(precision, stored);
        if target.tile_unit && (parts < 3 || target.hi_lo_products) {
            return Self::Tiles { parts, vectors: Self::panel_shape(target) };
        }
        if target.class == DeviceClass::Cpu {
            let shape = Self::panel_shape(target);
            let wider = target.byte_panel_columns.filter(|_| stored.is_int());
            return Self::Panels(PanelShape { columns: wider.unwrap_or(shape.columns), ..shape });
        }
        let usable = |&unit: &MatrixUnit| Some((unit, form(unit, stored, precision)?));
        let merit = |&(unit, form): &(MatrixUnit, Form)| {
            (unit.rate / Self::Mma(unit, form).products(), unit.a_type == stored)
        };
        let gains = |&(_, form): &(MatrixUnit, Form)| form == Form::Whole || target.hi_lo_products;
        let fastest = target.matrix_units.iter().filter_map(usable).filter(gains).max_by_key(merit);
        fastest.map_or(Self::Fma, |(unit, form)| Self::Mma(unit, form))
    }

    /// The register tile of a CPU: that of its microkernel, or else one to write out.
    pub fn panel_shape(target: &Target) -> PanelShape {
        // Vectors of 16 come with 32 registers, and narrower ones often with only 16.
        let lanes = target.vector_lanes.max(4);
        let columns = lanes * if lanes >= 16 { 4 } else { 2 };
        target.panel.unwrap_or(PanelShape { rows: 6, columns, lanes })
    }

    /// The shape of its panels, on a CPU.
    pub fn panels(self) -> Option<PanelShape> {
        let side = Panel::TILE_SIDE;
        match self {
            Self::Panels(shape) => Some(shape),
            Self::Tiles { .. } => {
                Some(PanelShape { rows: side, columns: Panel::TILE_PANEL_COLUMNS, lanes: side })
            }
            Self::Mma(..) | Self::Fma => None,
        }
    }

    /// The plain multiply-adds of the same device.
    pub fn without_unit(self) -> Self {
        match self {
            Self::Tiles { vectors, .. } => Self::Panels(vectors),
            _ => Self::Fma,
        }
    }

    /// The parts of each operand, if it is a tile unit.
    pub fn tile_parts(self) -> Option<u32> {
        match self {
            Self::Tiles { parts, .. } => Some(parts),
            _ => None,
        }
    }

    /// The matrix unit, if it is one.
    pub fn unit(self) -> Option<MatrixUnit> {
        match self {
            Self::Mma(unit, _) => Some(unit),
            _ => None,
        }
    }

    /// The type of the staged left operand. The right one's is of the same size.
    pub fn operand(self) -> DType {
        self.unit().map_or(DType::F32, |unit| unit.a_type)
    }

    /// The bytes in an element of a staged operand.
    pub fn operand_bytes(self) -> u32 {
        self.operand().size() as u32
    }

    /// The type of the accumulators on a GPU.
    pub fn sum_type(self) -> DType {
        self.unit().map_or(DType::F32, |unit| unit.sum_type)
    }

    /// Whether operands go in as hi and lo parts.
    pub fn is_hi_lo(self) -> bool {
        matches!(self, Self::Mma(_, Form::HiLo))
    }

    /// The instructions that one product of two fragments takes.
    pub fn products(self) -> u32 {
        if self.is_hi_lo() { 3 } else { 1 }
    }

    /// Whether its operands are the codes of 8-bit floats.
    pub fn is_encoded(self) -> bool {
        self.unit().is_some_and(|unit| unit.encoding.is_some())
    }

    /// Whether `F32` operands are rounded to tf32.
    pub fn rounds(self) -> bool {
        matches!(self, Self::Mma(unit, Form::Whole) if unit.ignored_bits > 0)
    }

    /// Whether it is a unit that takes its operands just as they are staged.
    pub fn takes_staged(self) -> bool {
        matches!(self, Self::Mma(_, Form::Whole)) && !self.rounds() && !self.is_encoded()
    }

    /// Whether a work-group is a single work-item, which takes a whole tile.
    pub fn is_single_item(self) -> bool {
        self.panels().is_some()
    }

    /// The work-items that share one product.
    pub fn lanes(self) -> u32 {
        self.unit().map_or(1, |unit| unit.lanes())
    }

    /// The accumulators that each of them has in it, on a GPU.
    pub fn sums(self) -> u32 {
        self.unit().map_or(1, |unit| unit.c.elements())
    }

    /// The size of one step. A unit's is two instructions deep, so that fewer loads feed it.
    pub fn shape(self) -> Shape {
        match self {
            Self::Mma(unit, _) => {
                Shape { rows: unit.rows(), columns: unit.columns(), depth: 2 * unit.depth() }
            }
            Self::Fma => Shape { rows: 1, columns: 1, depth: 4 },
            Self::Panels(panel) => Shape { rows: panel.rows, columns: panel.lanes, depth: 1 },
            Self::Tiles { .. } => {
                Shape { rows: Panel::TILE_SIDE, columns: Panel::TILE_SIDE, depth: 1 }
            }
        }
    }

    /// Elements from one row of a staged operand to the next. On a GPU it is an odd number of
    /// vectors, so that eight rows lie in different banks. On a CPU rows miss each other's cache sets.
    pub fn stride(self, columns: u32) -> u32 {
        let vector = if self.is_single_item() { 16 } else { VECTOR_BYTES / self.operand_bytes() };
        (columns.div_ceil(vector) | 1) * vector
    }

    /// As [`Self::stride`], for an operand that is copied from global memory. Rows of whole cache
    /// lines are swizzled, not padded, so that an async copy moves a line in one piece.
    pub fn copied_stride(self, columns: u32) -> u32 {
        let is_whole_lines = (columns * self.operand_bytes()).is_multiple_of(LINE_BYTES);
        if self.unit().is_some() && is_whole_lines { columns } else { self.stride(columns) }
    }

    /// Elements from one row of a tile of sums to the next.
    pub fn sum_stride(self, columns: u32) -> u32 {
        match self {
            Self::Mma(unit, _) => (columns.div_ceil(unit.columns()) | 1) * unit.columns(),
            _ => self.stride(columns),
        }
    }
}

impl fmt::Display for Atom {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Mma(unit, Form::HiLo) => write!(f, "split {unit}"),
            Self::Mma(unit, Form::Whole) => write!(f, "{unit}"),
            Self::Fma => f.write_str("fma"),
            Self::Panels(_) => f.write_str("panels"),
            Self::Tiles { parts: 1, .. } => f.write_str("tiles"),
            Self::Tiles { parts, .. } => write!(f, "tiles in {parts} parts"),
        }
    }
}
