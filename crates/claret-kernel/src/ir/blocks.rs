//! Weights that are quantised in blocks, and their layout for a CPU's microkernel.
//!
//! There, a *strip* is 16 columns, and a *record* is one block of each. First come its codes, as rows
//! of one word for each column. The scales follow, and then any biases or levels. A strip's
//! records follow each other.

use serde::{Deserialize, Serialize};

use crate::DType;

/// What each block has beside its scale.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Bias {
    /// Nothing.
    None,
    /// A whole number, which is subtracted from its codes.
    ZeroPoint,
    /// A number that is added after scaling.
    Offset,
    /// The 16 numbers that codes of 4 bits stand for. Only strips have them, in the places of the
    /// biases of a record's 16 columns.
    Levels,
}

/// What a quantised operand is like, on any device.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Blocks {
    /// The bits that a code is stored in: 2, 4 or 8.
    pub bits: u32,
    /// The terms that share a scale: one of [`Self::LENGTHS`].
    pub length: u32,
    /// What each block has beside its scale.
    pub bias: Bias,
    /// What is subtracted from every stored code, unless blocks have zero points of their own.
    pub zero: i32,
    /// A type that holds every scale and bias.
    pub scale_type: DType,
    /// Whether the other operand of a product may be rounded to bytes, with a scale for each block.
    pub rounds_partner: bool,
}

/// Where some bits are in a record.
#[derive(Clone, Copy, Debug, Default)]
pub struct BitPlace {
    /// The word that they are in.
    pub word: u32,
    /// The bits below them.
    pub shift: u32,
}

impl Blocks {
    /// The lengths that blocks can have, longest first. A longer one repeats its scale.
    pub const LENGTHS: [u32; 4] = [128, 64, 32, 16];
    /// The columns in a strip.
    pub const STRIP: u32 = 16;
    /// The bits of a code that picks a [level](Bias::Levels), of which there is one for each column.
    pub const LEVEL_BITS: u32 = Self::STRIP.ilog2();

    /// The numbers that each block has.
    pub fn numbers(self) -> u32 {
        if self.bias == Bias::None { 1 } else { 2 }
    }

    /// The words in a record.
    pub fn record_words(self) -> u32 {
        self.number_place(self.numbers(), 0).word
    }

    /// The bits below the code of a word's `term`. Four neighbours are at the same place in its four
    /// bytes, as dot instructions take them.
    #[inline]
    pub const fn code_shift(bits: u32, term: u32) -> u32 {
        term % 4 * 8 + term / 4 * bits
    }

    /// Where the code of a `term` of a `column` is in a record.
    pub fn code_place(self, term: u32, column: u32) -> BitPlace {
        let per_word = 32 / self.bits;
        BitPlace {
            word: term / per_word * Self::STRIP + column,
            shift: Self::code_shift(self.bits, term % per_word),
        }
    }

    /// Where a `column`'s scale, which is `number` 0, or its bias is in a record.
    pub fn number_place(self, number: u32, column: u32) -> BitPlace {
        let codes = self.length * self.bits * Self::STRIP;
        let bit = codes + (number * Self::STRIP + column) * self.scale_type.bits();
        BitPlace { word: bit / 32, shift: bit % 32 }
    }
}
