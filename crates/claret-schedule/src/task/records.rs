//! The layout of quantised weights on a GPU: in the order that work-items read them.
//!
//! A *record* holds a *strip* of a product's columns over some terms of its sums. First come the
//! codes, as vectors of 16 bytes, with one for each work-item of a team in turn. Each work-item's
//! scales follow, and its zero points or offsets. A strip's records follow each other, so a team
//! reads one stream of whole cache lines. Codes count from 0, and padding is all zeros.

use claret_graph::{Expr, Kind, Tensor};
use claret_kernel::ir::{Bias, Blocks};
use claret_kernel::{BinaryOp, Bit, DType, Fragment, Index, MatrixUnit};
use itertools::Itertools;

use super::atom::VECTOR_BYTES;

/// The words in one of a work-item's vectors of codes.
pub(crate) const VECTOR_WORDS: u32 = VECTOR_BYTES / 4;
/// With no matrix unit, a team has this many work-items, and each takes one column.
pub(crate) const PLAIN_LANES: u32 = 16;

/// The fewest terms in a record.
const LEAST_DEPTH: u32 = 64;
/// A GEMM stages whole records for a matrix unit. So from this many terms, half a word of scales is
/// padded, and the record is not doubled to fill it.
const PADDED_DEPTH: u32 = 128;

/// The layout of a quantised operand.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Records {
    pub blocks: Blocks,
    /// The matrix unit whose `A` the weights become, if it is not plain multiply-adds that take them.
    pub unit: Option<MatrixUnit>,
    /// The terms in a record.
    pub depth: u32,
}

/// Where some bits are in a record.
pub(crate) struct Field {
    pub word: Index,
    pub shift: Index,
}

/// The value of a position in a record, which must be a constant.
pub(crate) fn known(index: &Index) -> u32 {
    index.offset() as u32
}

/// The columns that a work-item has weights in under `layout`, counted from its first.
pub(crate) fn own_columns(layout: &Fragment) -> Vec<u32> {
    let column = |element| layout.known_position(0, element).row;
    (0..layout.elements()).map(column).sorted().dedup().collect()
}

/// The bits of a float's fraction.
pub(crate) fn fraction_bits(dtype: DType) -> u32 {
    match dtype {
        DType::F16 => 10,
        DType::BF16 => 7,
        _ => 23,
    }
}

/// Whether `unit` can take codes of so many `bits`, which are decoded in pairs.
fn decodes(unit: &MatrixUnit, bits: u32) -> bool {
    unit.a_type.is_half()
        && bits <= fraction_bits(unit.a_type)
        && unit.a.run() >= 2
        && unit.depth() == Blocks::LENGTHS[Blocks::LENGTHS.len() - 1]
        && !unit.repeats_a()
}

impl Records {
    /// The layout for `unit` if that can take `blocks`, and otherwise for plain multiply-adds.
    pub fn new(blocks: Blocks, unit: Option<MatrixUnit>) -> Self {
        assert_ne!(blocks.bias, Bias::Levels, "only strips have levels");
        let unit = unit.filter(|unit| decodes(unit, blocks.bits));
        let scale_type = unit.map_or(blocks.scale_type, |unit| unit.a_type);
        let mut records = Self {
            blocks: Blocks { scale_type, ..blocks },
            unit,
            depth: LEAST_DEPTH.max(blocks.length),
        };
        let may_pad = |depth: u32| unit.is_some() && depth >= PADDED_DEPTH;
        while records.vectors() == 0 || (records.number_bits() < 32 && !may_pad(records.depth)) {
            records.depth *= 2;
        }
        records
    }

    /// Which weights each work-item of a team has. Rows are the strip's columns, and columns are terms.
    pub fn layout(self) -> Fragment {
        match self.unit {
            Some(unit) => unit.a.side_by_side(self.depth / unit.depth()),
            None => Fragment {
                lane: (0..PLAIN_LANES.ilog2()).map(Bit::Row).collect(),
                element: (0..self.depth.ilog2()).map(Bit::Column).collect(),
            },
        }
    }

    /// The work-items of a team.
    pub fn lanes(self) -> u32 {
        1 << self.layout().lane.len()
    }

    /// The columns in a strip.
    pub fn columns(self) -> u32 {
        self.layout().rows()
    }

    /// Each work-item's vectors of codes.
    pub fn vectors(self) -> u32 {
        self.layout().elements() * self.blocks.bits / (8 * VECTOR_BYTES)
    }

    /// The columns that a work-item has codes in, counted from its first.
    pub fn own_columns(self) -> Vec<u32> {
        own_columns(&self.layout())
    }

    /// The bits of scales and biases that each work-item reads.
    fn number_bits(self) -> u32 {
        let per_column = self.blocks.numbers() * self.depth / self.blocks.length;
        let count = per_column * self.own_columns().len() as u32;
        count * self.blocks.scale_type.bits()
    }

    /// The words that hold those.
    pub fn number_words(self) -> u32 {
        self.number_bits().div_ceil(32)
    }

    fn code_words(self) -> u32 {
        self.vectors() * self.lanes() * VECTOR_WORDS
    }

    /// The words in a record.
    pub fn words(self) -> u32 {
        self.code_words() + self.columns() / self.own_columns().len() as u32 * self.number_words()
    }

    /// The first word of one of a work-item's vectors.
    pub fn vector_start(self, lane: &Index, vector: impl Into<Index>) -> Index {
        (vector.into() * self.lanes() + lane) * VECTOR_WORDS
    }

    /// The first word of a work-item's numbers. Those in the same columns share them.
    pub fn numbers_start(self, lane: &Index) -> Index {
        let layout = self.layout();
        let places = layout.lane.iter().positions(|bit| matches!(bit, Bit::Row(_)));
        let mut packed = vec![Bit::Copy; layout.lane.len()];
        for (place, row) in places.zip((0..).map(Bit::Row)) {
            packed[place] = row;
        }
        let sharers = Fragment { lane: packed.into(), element: Vec::new().into() };
        sharers.position(lane, 0).row * self.number_words() + self.code_words()
    }

    /// Where the code of an `element` is among its work-item's words. Two neighbours are at the same
    /// place in the two halves of a word, so that they are decoded together.
    pub fn code(self, element: impl Into<Index>) -> Field {
        let (pair, half) = element.into().div_mod(&2.into());
        let (word, place) = pair.div_mod(&(16 / self.blocks.bits).into());
        Field { word, shift: half * 16 + place * self.blocks.bits }
    }

    /// Where a scale, which is number 0, or a bias is among its work-item's words.
    pub fn number(self, number: u32, block: impl Into<Index>, own_column: u32) -> Field {
        let blocks = self.depth / self.blocks.length;
        let position = (block.into() + number * blocks) * self.own_columns().len() + own_column;
        let (word, shift) = (position * self.blocks.scale_type.bits()).div_mod(&32.into());
        Field { word, shift }
    }

    /// The `F32` weight in column `n` and row `k` of a `matrix`, in the layout for plain multiply-adds.
    pub fn element(self, tensor: Tensor, matrix: &Index, n: &Index, k: &Index) -> Expr {
        let Blocks { bits, length, bias, zero, scale_type, .. } = self.blocks;
        let (strip, lane) = n.div_mod(&PLAIN_LANES.into());
        let (record, term) = k.div_mod(&self.depth.into());
        let read = |word: Index, shift: Index| {
            let coords = vec![matrix.clone(), strip.clone(), record.clone(), word];
            let word = Expr::new(DType::U32, Kind::Load(tensor, coords));
            if shift.is(0) {
                word
            } else {
                word.binary(BinaryOp::Shr, Expr::index(shift).cast(DType::I32).bitcast(DType::U32))
            }
        };
        let number = |number: u32| {
            let Field { word, shift } = self.number(number, &term / length, 0);
            let bits = read(self.numbers_start(&lane) + word, shift);
            bits.cast(scale_type.unsigned()).bitcast(scale_type).cast(DType::F32)
        };

        let Field { word, shift } = self.code(&term);
        let (vector, within) = word.div_mod(&VECTOR_WORDS.into());
        let code = read(self.vector_start(&lane, vector) + within, shift);
        let code =
            code.binary(BinaryOp::And, code.literal(f64::from((1 << bits) - 1))).cast(DType::F32);
        let zero = if bias == Bias::ZeroPoint { number(1) } else { code.literal(zero.into()) };
        let scaled = (code - zero) * number(0);
        if bias == Bias::Offset { scaled + number(1) } else { scaled }
    }
}
