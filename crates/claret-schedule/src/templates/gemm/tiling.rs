//! The config of the GEMM template, and what follows from it.

use claret_kernel::ir::Panel;
use serde::{Deserialize, Serialize};

use crate::matrix::accumulators::Split;
use crate::task::atom::{Atom, Form, Shape};
use crate::task::records::Records;
use crate::task::{Accuracy, Contraction};

/// What does the multiplying.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Instruction {
    /// The contraction's own atom.
    Atom,
    /// The warp-group form of its matrix unit.
    WarpGroup,
    /// The same, with [warp specialisation](super::specialized).
    Specialized,
    /// Plain multiply-adds, though it has a matrix unit.
    Fma,
    /// Multiply-adds of pairs of halves, whose sums join `F32` ones after each slice.
    Pairs,
}

/// How a contraction is cut into work-groups.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(from = "StoredTiling", into = "StoredTiling")]
pub struct Tiling {
    /// The tile of sums. On a CPU one team holds it all, and an atom's columns are a vector.
    pub(super) split: Split,
    /// The depth of a staged slice of the operands.
    pub(super) depth: u32,
    /// Slices that are staged at once: none, if operands go straight to registers.
    pub(super) stages: u32,
    pub(super) instruction: Instruction,
}

/// A [`Tiling`] as tuning tables hold it.
#[derive(Serialize, Deserialize)]
struct StoredTiling {
    split: Split,
    depth: u32,
    stages: u32,
    wide: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    fma: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pairs: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    specialized: bool,
}

impl From<StoredTiling> for Tiling {
    fn from(stored: StoredTiling) -> Self {
        let instruction = match stored {
            StoredTiling { specialized: true, .. } => Instruction::Specialized,
            StoredTiling { wide: true, .. } => Instruction::WarpGroup,
            StoredTiling { fma: true, .. } => Instruction::Fma,
            StoredTiling { pairs: true, .. } => Instruction::Pairs,
            _ => Instruction::Atom,
        };
        let StoredTiling { split, depth, stages, .. } = stored;
        Self { split, depth, stages, instruction }
    }
}

impl From<Tiling> for StoredTiling {
    fn from(Tiling { split, depth, stages, instruction }: Tiling) -> Self {
        Self {
            split,
            depth,
            stages,
            wide: instruction == Instruction::WarpGroup,
            fma: instruction == Instruction::Fma,
            pairs: instruction == Instruction::Pairs,
            specialized: instruction == Instruction::Specialized,
        }
    }
}

/// The sizes of `count` products of `m` × `k` by `k` × `n`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Problem {
    pub count: u64,
    pub m: u64,
    pub n: u64,
    pub k: u64,
}

impl Problem {
    pub(super) fn tiles(self, tile: Shape) -> u64 {
        self.count * self.m.div_ceil(tile.rows.into()) * self.n.div_ceil(tile.columns.into())
    }
}

/// The roundings that a chain of accumulations takes, if the sum is in blocks.
const BLOCK_ROUNDINGS: u64 = Panel::BLOCK_TERMS as u64;

/// A unit for 8-bit floats keeps few bits of its sums, so those join an `f32` total after this many terms.
const FLOAT8_BLOCK_TERMS: u32 = 256;

/// A contraction's tiling, with the atom that it uses.
#[derive(Clone, Copy)]
pub(super) struct Layout {
    pub tiling: Tiling,
    pub atom: Atom,
    /// The tile's rows and columns, and the depth of one step.
    pub tile: Shape,
    /// The rows and columns of the result that a work-group stores.
    pub output: Shape,
    /// The layout of quantised weights that are the unit's `A`. The tile is then transposed: its rows
    /// are the product's columns.
    pub records: Option<Records>,
    results: u32,
    accuracy: Accuracy,
}

impl Layout {
    pub fn new(contraction: &Contraction, tiling: Tiling) -> Self {
        let atom = if tiling.instruction == Instruction::Fma {
            contraction.atom.without_unit()
        } else {
            contraction.atom
        };
        let Contraction { results, accuracy, .. } = *contraction;
        let tile = tiling.split.tile(atom);
        let records = contraction.unit_records();
        let (rows, columns) =
            if records.is_some() { (tile.columns, tile.rows) } else { (tile.rows, tile.columns) };
        Self {
            tiling,
            atom,
            tile,
            output: Shape { rows, columns: columns / results, ..tile },
            records,
            results,
            accuracy,
        }
    }

    /// Whether the tile is whole records, and as many columns for each result.
    pub fn is_even(self) -> bool {
        match self.records {
            Some(records) => {
                self.tiling.split.teams.depth == 1
                    && self.tiling.depth.is_multiple_of(records.depth)
                    && self.tile.rows.is_multiple_of(self.results * records.columns())
            }
            None => self.tile.columns.is_multiple_of(self.results),
        }
    }

    /// The words of one strip's records in a slice.
    pub fn record_words(self, records: Records) -> u32 {
        self.tiling.depth / records.depth * records.words()
    }

    /// The bytes of both operands in a slice.
    pub fn slice_bytes(self) -> u32 {
        let line = self.tiling.depth * self.atom.operand_bytes();
        self.tile.columns * line
            + self.records.map_or(self.tile.rows * line, |_| self.left_stage_bytes())
    }

    /// The bytes of the product's right operand in a slice.
    pub fn right_slice_bytes(self) -> u32 {
        self.slice_bytes() - self.output.rows * self.tiling.depth * self.atom.operand_bytes()
    }

    /// Bytes of local memory for one slice of the unit's `A`.
    fn left_stage_bytes(self) -> u32 {
        match self.records {
            Some(records) => self.tile.rows / records.columns() * self.record_words(records) * 4,
            None => self.tile.rows * self.line_bytes(),
        }
    }

    fn line_bytes(self) -> u32 {
        self.atom.copied_stride(self.tiling.depth) * self.atom.operand_bytes()
    }

    /// Bytes of local memory for the stages of the unit's `B`, and their lo parts.
    pub fn right_bytes(self) -> u32 {
        (self.tiling.stages + self.lo_stages()) * self.tile.columns * self.line_bytes()
    }

    /// Elements from one row of the sums in local memory to the next.
    pub fn sum_stride(self) -> u32 {
        if self.records.is_some() {
            self.tile.rows + 8
        } else {
            self.atom.sum_stride(self.tile.columns)
        }
    }

    pub fn threads(self) -> u32 {
        self.tiling.split.threads(self.atom)
    }

    pub fn is_warp_group(self) -> bool {
        self.tiling.instruction == Instruction::WarpGroup
    }

    /// How many slices of the right operand have their lo parts in local memory at once.
    pub fn lo_stages(self) -> u32 {
        if self.is_warp_group() && self.atom.is_hi_lo() { 2 } else { 0 }
    }

    /// Whether warp-group products run on from one slice into the next, which takes one more stage.
    pub fn overlaps(self) -> bool {
        self.is_warp_group() && !self.atom.is_hi_lo() && self.tiling.stages > 3
    }

    /// Bytes of local memory for the staged operands.
    pub fn staged_bytes(self) -> u32 {
        self.right_bytes() + self.tiling.stages * self.left_stage_bytes()
    }

    /// Bytes of local memory for the sums.
    pub fn sum_bytes(self) -> u32 {
        self.tiling.split.teams.depth * self.output.rows * self.sum_stride() * 4
    }

    /// Bytes of local memory on a GPU, where the sums take the operands' place.
    pub fn local_bytes(self) -> u32 {
        self.staged_bytes().max(self.sum_bytes())
    }

    /// The roundings that a slice costs each of a GPU's accumulators. A unit may truncate, which
    /// counts twice.
    fn roundings_per_slice(self) -> u64 {
        let terms = self.tiling.depth / self.tiling.split.teams.depth;
        u64::from(match self.atom {
            Atom::Mma(_, Form::HiLo) if self.is_warp_group() => 1,
            Atom::Mma(_, Form::HiLo) => terms / self.atom.shape().depth,
            Atom::Mma(unit, _) if unit.a_type.is_half() || unit.ignored_bits > 0 => {
                2 * terms / unit.depth()
            }
            _ => terms,
        })
    }

    /// The most slices that need no more than the accumulators. On a CPU those are in memory, and
    /// each block of a slice is added to them.
    pub fn longest_chain(self) -> u64 {
        if self.atom.is_encoded() {
            return self.block().into();
        }
        if !self.atom.is_single_item() {
            // Splitting operands into hi and lo costs as much as these roundings.
            let own_error = if self.atom.is_hi_lo() { 16 } else { 0 };
            return (Accuracy::SINGLE_ROUNDINGS - own_error) * self.accuracy.allowance()
                / self.roundings_per_slice();
        }
        let depth = u64::from(self.tiling.depth);
        let additions =
            Accuracy::SINGLE_ROUNDINGS * self.accuracy.allowance() - depth.min(BLOCK_ROUNDINGS);
        additions / depth.div_ceil(BLOCK_ROUNDINGS)
    }

    /// Whether the sums of `problem` are added in blocks, which takes a second register for each.
    pub fn is_blocked(self, problem: Problem) -> bool {
        self.atom.sum_type().is_float()
            && problem.k.div_ceil(self.tiling.depth.into()) > self.longest_chain()
    }

    /// The slices in each block of a longer sum.
    pub fn block(self) -> u32 {
        let slices = match self.atom.is_single_item() {
            _ if self.atom.is_encoded() => {
                (FLOAT8_BLOCK_TERMS * self.tiling.split.teams.depth / self.tiling.depth).into()
            }
            true => self.longest_chain() / 2,
            false => BLOCK_ROUNDINGS * self.accuracy.allowance() / self.roundings_per_slice(),
        };
        slices.max(1) as u32
    }

    /// The most slices whose blocks can be added up with no compensation.
    pub fn longest_blocked(self) -> u64 {
        match self.atom {
            Atom::Fma => u64::from(self.block()) * (Accuracy::SINGLE_ROUNDINGS - BLOCK_ROUNDINGS),
            _ if self.atom.is_encoded() => u32::MAX.into(),
            // Their blocks are so long that compensation costs nothing.
            _ => 0,
        }
    }
}
