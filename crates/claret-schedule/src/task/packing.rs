//! The layouts of a product's constant right operand. One depends only on the atom and the
//! precision, so every variant and config of a kernel shares one copy of the weights.

use claret_kernel::ir::Panel;
use claret_kernel::{DType, PanelShape, Target};

use super::atom::Atom;
use super::{Contraction, Right};

/// The types of the three matrices of a product on a CPU.
#[derive(Clone, Copy)]
pub(crate) struct PanelTypes {
    pub a: DType,
    pub b: DType,
    pub c: DType,
}

impl PanelTypes {
    /// Those of a product that has an operand of this type.
    pub fn of(operand: DType) -> Self {
        let [a, b, c] = if operand.is_int() { Panel::BYTES } else { Panel::FLOATS };
        Self { a, b, c }
    }

    /// Those of `contraction`.
    pub fn of_product(contraction: &Contraction) -> Self {
        let Right::Packed(_, Packing::Pairs { .. }) = contraction.b else {
            return Self::of(contraction.a.dtype());
        };
        let [a, b, c] = Panel::PAIRS;
        Self { a, b, c }
    }

    /// The terms of a sum that one word of `B` holds.
    pub fn terms_per_word(self) -> u32 {
        (self.b.size() / self.a.size()) as u32
    }
}

/// The time per multiply-add in panels of `columns`, where the widest take 1. Narrow ones load
/// more for each, and have too few sums in flight.
pub(crate) fn panel_penalty(shape: PanelShape, columns: u32) -> f64 {
    match columns / shape.lanes {
        _ if columns == shape.columns => 1.0,
        1 => 1.6,
        2 => 1.12,
        _ => 1.02,
    }
}

/// The panel width that covers `total` columns soonest.
pub(crate) fn panel_columns(shape: PanelShape, total: u64) -> u32 {
    let time = |&columns: &u32| {
        total.next_multiple_of(columns.into()) as f64 * panel_penalty(shape, columns)
    };
    let widths = (1..=shape.columns / shape.lanes).map(|vectors| vectors * shape.lanes);
    widths.min_by(|a, b| time(a).total_cmp(&time(b))).unwrap_or(shape.lanes)
}

/// The layout of a product's constant right operand.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Packing {
    /// `[matrix][n][k]`, each row padded with zeros to whole vectors. If `rounded`, to tf32.
    Rows { dtype: DType, rounded: bool },
    /// `[matrix][n / columns][k][n % columns]`, the last panel padded with zeros. A `U32` holds
    /// the bytes of four `k`.
    Panels { columns: u32, dtype: DType },
    /// The same, with a `U32` for the `bf16`s of two `k`.
    Pairs { columns: u32 },
}

impl Packing {
    /// The type of the stored elements.
    pub fn dtype(self) -> DType {
        match self {
            Self::Rows { dtype, .. } | Self::Panels { dtype, .. } => dtype,
            Self::Pairs { .. } => DType::U32,
        }
    }

    /// The same layout for operands that are multiplied as `bf16`s.
    pub fn in_pairs(self) -> Self {
        match self {
            Self::Panels { columns, .. } => Self::Pairs { columns },
            other => other,
        }
    }

    /// The layout for `atom` of an operand with `columns` columns, whose elements may be kept as
    /// `dtype`.
    pub fn choose(target: &Target, atom: Atom, columns: u64, dtype: DType) -> Self {
        let panels = |columns| {
            let stays_half = dtype == DType::F16 && target.half_panels;
            let dtype = if stays_half { dtype } else { PanelTypes::of(dtype).b };
            Self::Panels { columns, dtype }
        };
        match atom {
            Atom::Panels(shape) => panels(panel_columns(shape, columns)),
            Atom::Tiles { .. } => panels(Panel::TILE_PANEL_COLUMNS),
            Atom::Fma => Self::Rows { dtype, rounded: false },
            Atom::Mma(unit, _) => Self::Rows { dtype: unit.b_type, rounded: atom.rounds() },
        }
    }
}
