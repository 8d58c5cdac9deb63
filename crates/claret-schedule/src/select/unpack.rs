//! Makes a quantised operand's constants again from its records, so that they need no memory of
//! their own.
//!
//! Files keep codes and scales as dense matrices of bit fields, by columns or by rows. A constant is
//! let go of only if one of those readings gives every bit of it. For the usual reading that follows
//! from the operand's formula, and any other is compared with the constant.

use bytes::Bytes;
use claret_graph::fuse::volume;
use claret_graph::{Array, Axes, Expr, Graph, Kind, Op, Quantized, RowReader};
use claret_kernel::ir::BitPlace;
use claret_kernel::{DType, Scalar};
use itertools::Itertools;
use rayon::prelude::*;

use super::blocks;
use super::records::{CodeLayout, Extents, reader};

/// What a constant holds of an operand.
#[derive(Clone, Copy)]
enum Content {
    /// Codes of so many `bits` that count from `least`.
    Codes { bits: u32, least: i32 },
    /// Scales of this type.
    Scales(DType),
}

/// One reading of a constant as a matrix of fields, with where those are in the records.
#[derive(Clone)]
struct Reading {
    packed: Bytes,
    layout: CodeLayout,
    /// For each column of a strip, where its values are in a record.
    places: Vec<Vec<BitPlace>>,
    content: Content,
    columns: usize,
    /// The fields in a column, and how many of the records' values repeat each.
    fields: usize,
    repeats: usize,
    field_bits: usize,
    /// Whether a column's fields are neighbours, and not a row's.
    is_by_columns: bool,
}

fn low_bits(count: usize) -> u32 {
    u32::MAX >> (32 - count)
}

impl Reading {
    /// The field for the code that is stored in the low bits of `word`.
    fn code(&self, word: u32, bits: u32, least: i32) -> u32 {
        let stored = word & low_bits(self.layout.blocks().bits as usize);
        stored.wrapping_add_signed(least) & low_bits(bits as usize)
    }

    /// Whether the formula of `quantized` shows that this reading, by columns, gives its constant.
    fn follows_from(&self, graph: &Graph, quantized: &Quantized, axes: &Axes) -> bool {
        let blocks = self.layout.blocks();
        match self.content {
            Content::Codes { bits, least } => {
                let codes = reader(graph, &blocks::stored(blocks, quantized).code, axes, 1);
                self.keeps_each_byte(&codes, bits, least)
            }
            Content::Scales(dtype) => {
                let unwidened = match quantized.scale.kind() {
                    Kind::Cast(half) if half.dtype().is_half() => half,
                    _ => &quantized.scale,
                };
                matches!(unwidened.kind(), Kind::Load(..))
                    && dtype == blocks.scale_type
                    && reader(graph, unwidened, axes, blocks.length).loads_in_order(self.repeats)
            }
        }
    }

    /// Whether `codes` take a constant's bytes in order, and any byte is the fields of its codes.
    fn keeps_each_byte(&self, codes: &RowReader, bits: u32, least: i32) -> bool {
        let per_byte = 8 / self.field_bits;
        let rows =
            (per_byte > 0 && codes.loads_in_order(per_byte)).then(|| codes.by_bytes(per_byte));
        let Some(rows) = rows.flatten() else { return false };
        let is_kept = |(byte, stored): (u32, &Vec<u32>)| {
            let field =
                |number: usize| byte >> (number * self.field_bits) & low_bits(self.field_bits);
            stored.iter().map(|&word| self.code(word, bits, least)).eq((0..per_byte).map(field))
        };
        (0..).zip(&rows.elements).all(is_kept)
    }

    /// The value of each field of `column`.
    fn values(&self, column: usize) -> Vec<u32> {
        let Extents { columns: width, words, .. } = self.layout.extents();
        let blocks = self.layout.blocks();
        let (all_words, _) = self.packed.as_chunks::<4>();
        let strip_words = all_words.len() / self.columns.div_ceil(width as usize);
        let strip = &all_words[column / width as usize * strip_words..][..strip_words];
        let places = &self.places[column % width as usize];
        let mut stored = Vec::with_capacity(strip_words / words as usize * places.len());
        for record in strip.chunks_exact(words as usize) {
            let read =
                |place: &BitPlace| u32::from_le_bytes(record[place.word as usize]) >> place.shift;
            stored.extend(places.iter().map(read));
        }

        stored.truncate(self.fields * self.repeats);
        match self.content {
            Content::Codes { bits, least } => {
                stored.into_iter().map(|word| self.code(word, bits, least)).collect()
            }
            Content::Scales(dtype) => {
                let mask = low_bits(blocks.scale_type.bits() as usize);
                let scale = |word: u32| {
                    Scalar::from_bits(blocks.scale_type, (word & mask).into()).cast(dtype).bits()
                        as u32
                };
                stored.into_iter().step_by(self.repeats).map(scale).collect()
            }
        }
    }

    /// The first bit and the value of each field of `column`.
    fn fields(&self, column: usize) -> impl Iterator<Item = (usize, u32)> + use<> {
        let first = if self.is_by_columns { column * self.fields } else { column };
        let step = if self.is_by_columns { 1 } else { self.columns };
        let field_bits = self.field_bits;
        let placed = move |(number, value)| ((first + number * step) * field_bits, value);
        self.values(column).into_iter().enumerate().map(placed)
    }

    fn gives(&self, constant: &[u8]) -> bool {
        let mask = low_bits(self.field_bits);
        let size = self.field_bits / 8;
        let is_in_byte =
            |(bit, value): (usize, u32)| u32::from(constant[bit / 8] >> (bit % 8)) & mask == value;
        let is_in_bytes =
            |(bit, value): (usize, u32)| constant[bit / 8..][..size] == value.to_le_bytes()[..size];
        (0..self.columns).into_par_iter().all(|column| match size {
            0 | 1 => self.fields(column).all(is_in_byte),
            _ => self.fields(column).all(is_in_bytes),
        })
    }

    fn write(&self, constant: &mut [u8]) {
        constant.fill(0);
        for (bit, value) in (0..self.columns).flat_map(|column| self.fields(column)) {
            let own = &mut constant[bit / 8..][..self.field_bits.div_ceil(8)];
            for (byte, part) in own.iter_mut().zip((value << (bit % 8)).to_le_bytes()) {
                *byte |= part;
            }
        }
    }
}

/// The one constant that `part` reads, if it still has memory of its own.
fn constant_of<'a>(graph: &'a Graph, part: &Expr) -> Option<&'a Array> {
    let tensor = part.reads().into_iter().filter_map(Expr::source).unique().exactly_one().ok()?;
    let Op::Constant(array) = &graph[tensor].op else { return None };
    array.can_be_released().then_some(array)
}

/// A reading by columns of `array` as this `content` of an operand, if its size allows one.
fn reading(
    array: &Array,
    content: Content,
    axes: &Axes,
    layout: CodeLayout,
    packed: &Bytes,
) -> Option<Reading> {
    let columns = (volume(&axes.g) * volume(&axes.n)).offset() as usize;
    let terms = volume(&axes.k).offset() as usize;
    let (fields, values) = match content {
        Content::Codes { .. } => (terms, terms),
        Content::Scales(_) => {
            (array.len() / columns, terms.div_ceil(layout.blocks().length as usize))
        }
    };
    let bits = array.len() * array.dtype().size() * 8;
    let field_bits = bits.checked_div(columns * fields)?;
    let fits = field_bits * columns * fields == bits
        && [2, 4, 8, 16, 32].contains(&field_bits)
        && values.is_multiple_of(fields);
    let places = layout.columns().into_iter().map(|mut column| match content {
        Content::Codes { .. } => column.codes,
        Content::Scales(_) => column.numbers.swap_remove(0),
    });
    fits.then(|| Reading {
        packed: packed.clone(),
        layout,
        places: places.collect(),
        content,
        columns,
        fields,
        repeats: values / fields,
        field_bits,
        is_by_columns: true,
    })
}

/// Lets go of the codes and the scales of the right operand `b`, where `packed` can give them again.
pub(super) fn release(graph: &Graph, b: &Expr, axes: &Axes, layout: CodeLayout, packed: &Bytes) {
    // Matrices of whole strips are packed as one would be that had all their columns.
    let is_one_matrix =
        axes.g.is_empty() || volume(&axes.n).is_multiple_of(layout.extents().columns);
    let Some(quantized) = b.as_quantized().filter(|_| is_one_matrix) else { return };
    let format = &quantized.format;
    let codes = constant_of(graph, &quantized.code)
        .map(|array| (array, Content::Codes { bits: format.bits, least: format.least }));
    let scales = constant_of(graph, &quantized.scale)
        .filter(|array| array.dtype().is_float())
        .map(|array| (array, Content::Scales(array.dtype())));

    for (array, content) in codes.into_iter().chain(scales) {
        let Some(by_columns) = reading(array, content, axes, layout, packed) else { continue };
        let right = if by_columns.follows_from(graph, quantized, axes) {
            Some(by_columns)
        } else {
            let by_rows = Reading { is_by_columns: false, ..by_columns.clone() };
            let constant = array.data();
            [by_columns, by_rows].into_iter().find(|it| it.gives(&constant))
        };
        if let Some(reading) = right {
            array.keep_as(move |bytes| reading.write(bytes));
        }
    }
}
