//! Turns a work-item's part of a [record](Records) into weights, in its registers.
//!
//! No integer is converted. A code is left where it is in its word, and the other bits are replaced
//! by those of the power of two whose last places it then fills. That float is the power plus the code.

use std::ops::Range;

use claret_kernel::ir::Bias;
use claret_kernel::{DType, Index, Scalar, Value};
use itertools::Itertools;

use crate::task::records::{Field, Records, VECTOR_WORDS, fraction_bits, known};

/// A work-item's part of a record.
pub(crate) struct Record<'k> {
    records: Records,
    codes: Vec<Value<'k>>,
    numbers: Vec<Value<'k>>,
}

/// The first word and the length of each vector that the work-item at `lane` reads of a record.
pub(crate) fn vectors(records: Records, lane: &Index) -> Vec<(Index, u32)> {
    let codes =
        (0..records.vectors()).map(|vector| (records.vector_start(lane, vector), VECTOR_WORDS));
    let length = records.number_words().min(VECTOR_WORDS);
    let firsts = (0..records.number_words()).step_by(length as usize);
    codes.chain(firsts.map(|first| (records.numbers_start(lane) + first, length))).collect()
}

/// A code, as the float that is `power` more than it.
struct Raised<'k> {
    bits: Value<'k>,
    power: f64,
}

/// A constant in both halves of a word.
fn both_halves(dtype: DType, value: f64) -> i64 {
    Scalar::float(dtype, value).bits() as i64 * 0x1_0001
}

impl<'k> Record<'k> {
    /// The record of which these are the [`vectors`].
    pub fn new(records: Records, vectors: &[Value<'k>]) -> Self {
        let words =
            vectors.iter().flat_map(|vector| (0..vector.lanes()).map(|lane| vector.lane(lane)));
        let mut codes = words.collect_vec();
        let numbers = codes.split_off((records.vectors() * VECTOR_WORDS) as usize);
        Self { records, codes, numbers }
    }

    /// The terms in it.
    pub fn depth(&self) -> u32 {
        self.records.depth
    }

    /// The scale, which is number 0, or the bias of the block that holds `element`.
    fn number(&self, number: u32, element: u32) -> Value<'k> {
        let records = self.records;
        let position = records.layout().known_position(0, element);
        let own_column = records.own_columns().partition_point(|&column| column < position.row);
        let Field { word, shift } =
            records.number(number, position.column / records.blocks.length, own_column as u32);
        let word = self.numbers[known(&word) as usize];
        let bits = if shift.is(0) { word } else { word >> shift.offset() };
        bits.cast(records.blocks.scale_type.unsigned()).bitcast(records.blocks.scale_type)
    }

    /// The code of `element` as a `dtype`. If that is a half, the next code is in the other half.
    fn raised(&self, element: u32, dtype: DType) -> Raised<'k> {
        let bits = self.records.blocks.bits;
        let Field { word, shift } = self.records.code(element);
        // The codes that lie within the fraction share one shift.
        let window = 1 << fraction_bits(dtype).ilog2();
        let place = known(&shift) % window;
        let word = self.codes[known(&word) as usize];
        let shifted = match known(&shift) - place {
            0 => word,
            count => word >> i64::from(count),
        };
        let power = f64::from(1_u32 << (fraction_bits(dtype) - place));
        let mask = ((1_i64 << bits) - 1) << place;
        let (mask, exponent) = match dtype.is_half() {
            true => (mask * 0x1_0001, both_halves(dtype, power)),
            false => (mask, Scalar::float(dtype, power).bits() as i64),
        };
        Raised { bits: shifted & mask | exponent, power }
    }

    /// The `F32` scale of `element`.
    pub fn scale(&self, element: u32) -> Value<'k> {
        self.number(0, element).cast(DType::F32)
    }

    /// The `F32` offset of `element`, if blocks have those.
    pub fn offset(&self, element: u32) -> Option<Value<'k>> {
        (self.records.blocks.bias == Bias::Offset).then(|| self.number(1, element).cast(DType::F32))
    }

    /// The code of `element` less its zero point, as an `F32`.
    pub fn steps(&self, element: u32) -> Value<'k> {
        let Raised { bits, power } = self.raised(element, DType::F32);
        let raised = bits.bitcast(DType::F32);
        match self.records.blocks.bias {
            Bias::ZeroPoint => raised - (self.number(1, element).cast(DType::F32) + power),
            _ => raised - (power + f64::from(self.records.blocks.zero)),
        }
    }

    /// A constant of the scales' type, in both halves of a word.
    fn constant_pair(&self, value: f64) -> Value<'k> {
        let bits = both_halves(self.records.blocks.scale_type, value);
        self.codes[0].builder().constant(Scalar::int(DType::U32, bits))
    }

    /// As [`Self::number`], in both halves of a word.
    fn number_pair(&self, number: u32, element: u32) -> Value<'k> {
        self.codes[0].builder().registers(&[self.number(number, element); 2])[0]
    }

    /// The codes of `element` and the next less their zero point, which are exact, in one word.
    pub fn step_pair(&self, element: u32) -> Value<'k> {
        let blocks = self.records.blocks;
        let dtype = blocks.scale_type;
        let constant = |value: f64| self.constant_pair(value);
        let Raised { bits, power } = self.raised(element, dtype);
        let lowering = match blocks.bias {
            Bias::ZeroPoint => {
                self.number_pair(1, element).mul_add_pairs(dtype, constant(-1.0), constant(-power))
            }
            _ => constant(-power - f64::from(blocks.zero)),
        };
        bits.mul_add_pairs(dtype, constant(1.0), lowering)
    }

    /// These `elements` as a matrix unit's registers of `A`.
    pub fn registers(&self, elements: Range<u32>) -> Vec<Value<'k>> {
        let blocks = self.records.blocks;
        let register = |element: u32| {
            let steps = self.step_pair(element);
            let offset = match blocks.bias {
                Bias::Offset => self.number_pair(1, element),
                _ => self.constant_pair(-0.0),
            };
            steps.mul_add_pairs(blocks.scale_type, self.number_pair(0, element), offset)
        };
        elements.step_by(2).map(register).collect()
    }
}
