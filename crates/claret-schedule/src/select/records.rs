//! Packs quantised weights into records: a GPU's [`Records`], or a CPU's strips of [`Blocks`].

use claret_graph::fuse::volume;
use claret_graph::{Axes, ByteRows, Expr, Graph, RowReader};
use claret_kernel::ir::{BitPlace, Blocks};
use claret_kernel::{DType, Index, Scalar};
use half::{bf16, f16};
use itertools::{Itertools, iproduct};
use rayon::prelude::*;

use super::blocks;
use crate::task::records::{Field, Records, VECTOR_WORDS, fraction_bits, known};

/// The fewest columns whose scales are worth a thread's while to check.
const COLUMNS_TOGETHER: usize = 256;

/// The layout of a quantised operand.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum CodeLayout {
    Records(Records),
    Strips(Blocks),
}

/// The sizes of a record.
pub(super) struct Extents {
    pub columns: u32,
    pub depth: u32,
    pub words: u32,
}

impl CodeLayout {
    pub fn blocks(self) -> Blocks {
        let (Self::Records(Records { blocks, .. }) | Self::Strips(blocks)) = self;
        blocks
    }

    pub fn extents(self) -> Extents {
        match self {
            Self::Records(records) => {
                Extents { columns: records.columns(), depth: records.depth, words: records.words() }
            }
            Self::Strips(blocks) => Extents {
                columns: Blocks::STRIP,
                depth: blocks.length,
                words: blocks.record_words(),
            },
        }
    }

    /// The shape of so many `matrices` with these `axes`.
    pub fn shape(self, matrices: usize, axes: &Axes) -> Vec<Index> {
        let Extents { columns, depth, words } = self.extents();
        let strips = volume(&axes.n).div_ceil(columns);
        vec![matrices.into(), strips, volume(&axes.k).div_ceil(depth), words.into()]
    }

    pub fn columns(self) -> Vec<Column> {
        match self {
            Self::Records(records) => columns_of(records),
            Self::Strips(blocks) => (0..Blocks::STRIP).map(|n| strip_column(blocks, n)).collect(),
        }
    }
}

/// The places of one column's codes, and of each kind of its numbers, along a record.
pub(super) struct Column {
    pub codes: Vec<BitPlace>,
    pub numbers: Vec<Vec<BitPlace>>,
}

fn strip_column(blocks: Blocks, column: u32) -> Column {
    Column {
        codes: (0..blocks.length).map(|term| blocks.code_place(term, column)).collect(),
        numbers: (0..blocks.numbers())
            .map(|number| vec![blocks.number_place(number, column)])
            .collect(),
    }
}

fn columns_of(records: Records) -> Vec<Column> {
    let layout = records.layout();
    let blocks = records.depth / records.blocks.length;
    let column = |_| Column {
        codes: vec![BitPlace::default(); records.depth as usize],
        numbers: Vec::new(),
    };
    let mut columns = (0..records.columns()).map(column).collect_vec();

    let starts = (0..records.lanes())
        .map(|lane| known(&records.vector_start(&lane.into(), 0)))
        .collect_vec();
    for element in 0..layout.elements() {
        let Field { word, shift } = records.code(element);
        let vector = known(&records.vector_start(&0.into(), known(&word) / VECTOR_WORDS));
        for (lane, start) in (0..).zip(&starts) {
            let position = layout.known_position(lane, element);
            let word = vector + start + known(&word) % VECTOR_WORDS;
            columns[position.row as usize].codes[position.column as usize] =
                BitPlace { word, shift: known(&shift) };
        }
    }

    let lanes = (0..records.lanes()).unique_by(|&lane| layout.known_position(lane, 0).row);
    for (lane, (own, offset)) in iproduct!(lanes.collect_vec(), (0..).zip(records.own_columns())) {
        let start = known(&records.numbers_start(&lane.into()));
        let place = |number: u32, block: u32| {
            let Field { word, shift } = records.number(number, block, own);
            BitPlace { word: start + known(&word), shift: known(&shift) }
        };
        let places = |number| (0..blocks).map(|block| place(number, block)).collect();
        let column = layout.known_position(lane, 0).row + offset;
        columns[column as usize].numbers = (0..records.blocks.numbers()).map(places).collect();
    }
    columns
}

/// Puts a column's `values` in their `places` in each of a strip's records of so many `words`.
#[inline]
fn deal<T: Copy>(
    strip: &mut [[u8; 4]],
    words: usize,
    places: &[BitPlace],
    values: &[T],
    encode: impl Fn(T) -> u32,
) {
    for (record, values) in strip.chunks_exact_mut(words).zip(values.chunks(places.len())) {
        for (place, &value) in places.iter().zip(values) {
            let word = &mut record[place.word as usize];
            *word = (u32::from_le_bytes(*word) | encode(value) << place.shift).to_le_bytes();
        }
    }
}

/// Gives each record of a `strip` its copy of the `F32` `levels`.
fn write_levels(strip: &mut [[u8; 4]], blocks: Blocks, levels: &[Scalar]) {
    let first = blocks.number_place(1, 0).word as usize;
    for record in strip.chunks_exact_mut(blocks.record_words() as usize) {
        for (word, level) in record[first..].iter_mut().zip(levels) {
            *word = (level.bits() as u32).to_le_bytes();
        }
    }
}

/// Deals out all the codes of a file's byte at once, where they go to one word and lie alike in each.
struct ByteDealer<'a> {
    rows: ByteRows<'a>,
    /// For each value of a byte, its codes as they lie in a word.
    spread: [u32; 256],
    /// For each column of a strip, the place of each byte's first code.
    places: Vec<Vec<BitPlace>>,
}

impl<'a> ByteDealer<'a> {
    fn new(codes: &'a RowReader, bits: u32, columns: &[Column]) -> Option<Self> {
        let per_byte = (8 / bits) as usize;
        let distances = |places: &[BitPlace]| {
            let first = places[0];
            let distance =
                |it: &BitPlace| it.shift.checked_sub(first.shift).filter(|_| it.word == first.word);
            places.iter().map(distance).collect::<Option<Vec<_>>>()
        };
        let all_bytes = columns.iter().flat_map(|column| column.codes.chunks(per_byte));
        let distances = all_bytes.map(distances).all_equal_value().ok()??;
        let rows = codes.by_bytes(per_byte)?;
        let spread = |codes: &Vec<u32>| {
            codes.iter().zip(&distances).fold(0, |word, (code, distance)| word | code << distance)
        };
        let firsts = |column: &Column| column.codes.iter().copied().step_by(per_byte).collect();
        Some(Self {
            spread: rows.elements.each_ref().map(spread),
            places: columns.iter().map(firsts).collect(),
            rows,
        })
    }

    /// Puts the codes of `row` in the `column` of a `strip` whose records have so many `words`.
    fn deal(&self, strip: &mut [[u8; 4]], words: usize, column: usize, row: usize) {
        let spread = |byte: u8| self.spread[usize::from(byte)];
        deal(strip, words, &self.places[column], self.rows.row(row), spread);
    }
}

/// Reads a `part` of a quantised right operand by columns, at every `step`th term.
pub(super) fn reader(graph: &Graph, part: &Expr, axes: &Axes, step: u32) -> RowReader {
    let columns = [&axes.g[..], &axes.n].concat();
    RowReader::new(graph, part, &columns, &axes.k, step as usize).expect("its parts can be read")
}

/// Whether the scales and biases of the right operand `b`, which has these `blocks`, can be stored as
/// `half`s. None may overflow. Nor may a scale lose more than a normal number does, as a subnormal
/// one can, since each code multiplies its error.
pub(super) fn numbers_fit(
    graph: &Graph,
    b: &Expr,
    axes: &Axes,
    blocks: Blocks,
    half: DType,
) -> bool {
    if blocks.scale_type == half {
        return true;
    }
    let rounded = |value: f32| match half {
        DType::F16 => f16::from_f32(value).to_f32(),
        _ => bf16::from_f32(value).to_f32(),
    };
    let roundoff = 0.5_f32.powi(fraction_bits(half) as i32 + 1);
    let fits = |number: usize, value: f32| match number {
        0 => (rounded(value) - value).abs() <= value.abs() * roundoff,
        _ => rounded(value).is_finite(),
    };
    let columns = (volume(&axes.g) * volume(&axes.n)).offset() as usize;
    let stored = blocks::stored(blocks, b.as_quantized().expect("it has blocks"));
    stored.numbers.iter().enumerate().all(|(number, part)| {
        let values = reader(graph, part, axes, blocks.length);
        values.fetch();
        let column_fits = |scratch: &mut Vec<Vec<u32>>, column: usize| {
            values.read(column, scratch).iter().all(|&bits| fits(number, f32::from_bits(bits)))
        };
        let all = (0..columns).into_par_iter().with_min_len(COLUMNS_TOGETHER);
        all.map_init(|| values.scratch(), column_fits).all(|fits| fits)
    })
}

/// Fills `bytes`, which are zero, with the right operand `b`.
pub(super) fn pack(graph: &Graph, b: &Expr, axes: &Axes, layout: CodeLayout, bytes: &mut [u8]) {
    let blocks = layout.blocks();
    let quantized = b.as_quantized().expect("it has blocks");
    let stored = blocks::stored(blocks, quantized);
    let codes = reader(graph, &stored.code, axes, 1);
    let numbers =
        stored.numbers.iter().map(|part| reader(graph, part, axes, blocks.length)).collect_vec();
    let as_scale_type = |bits: u32| match blocks.scale_type {
        DType::F32 => bits,
        DType::F16 => f16::from_f32(f32::from_bits(bits)).to_bits().into(),
        other => Scalar::from_bits(DType::F32, bits.into()).cast(other).bits() as u32,
    };

    // Or all other threads would wait for the first to read them.
    numbers.iter().chain([&codes]).for_each(RowReader::fetch);

    let columns = layout.columns();
    let by_bytes = ByteDealer::new(&codes, blocks.bits, &columns);
    let record = layout.extents();
    let all_columns = volume(&axes.n).offset() as usize;
    let strips = all_columns.div_ceil(columns.len());
    let words = record.words as usize;
    let strip_words = volume(&axes.k).div_ceil(record.depth).offset() as usize * words;
    let scratch = || (codes.scratch(), numbers.iter().map(RowReader::scratch).collect_vec());
    let all = bytes.as_chunks_mut().0.par_chunks_mut(strip_words).enumerate().with_min_len(8);
    all.for_each_init(scratch, |(code_scratch, number_scratch), (number, strip)| {
        let first = number % strips * columns.len();
        for (n, column) in (first..all_columns).zip(&columns) {
            let row = number / strips * all_columns + n;
            match &by_bytes {
                Some(dealer) => dealer.deal(strip, words, n - first, row),
                None => deal(strip, words, &column.codes, codes.read(row, code_scratch), |it| it),
            }
            for ((reader, scratch), places) in
                numbers.iter().zip(&mut *number_scratch).zip(&column.numbers)
            {
                deal(strip, words, places, reader.read(row, scratch), as_scale_type);
            }
        }
        if let Some(levels) = &quantized.format.levels {
            write_levels(strip, blocks, levels);
        }
    });
}
