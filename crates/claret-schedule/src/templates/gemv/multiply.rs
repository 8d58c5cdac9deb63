//! A team's sums for one strip of columns, to which it adds one record after another.

use claret_kernel::{Bit, DType, Index, MatrixUnit, Position, Value};
use itertools::{Itertools, iproduct, izip};

use super::weights::{Encoding, Weights};
use crate::emit::Emitter;
use crate::matrix::decode::Record;
use crate::matrix::fragments;
use crate::matrix::tile::Tile;
use crate::task::records::own_columns;

/// Each sum is kept in this many pieces, so that an addition need not wait for the one before it.
pub(super) const CHAINS: usize = 2;
/// The terms of the left operand that plain multiply-adds read at once.
const RUN: u32 = 4;

/// One of a work-item's sums.
pub(super) struct Sum<'k> {
    /// The row of the left operand, and the column in the strip.
    pub position: Position,
    /// Which of the [`parts`] of the whole sum it is.
    pub part: Index,
    pub value: Value<'k>,
}

/// How many work-items of a team each have a part of the same sum.
pub(super) fn parts(source: &Weights) -> u32 {
    let along = source.layout.lane.iter().filter(|bit| matches!(bit, Bit::Column(_))).count();
    if source.unit.is_some() { 1 } else { 1 << along }
}

pub(super) struct Accumulators<'e, 'k> {
    e: &'e Emitter<'k>,
    source: &'e Weights,
    lane: &'e Index,
    rows: u32,
    /// For a unit, each chain of each atom's registers. Otherwise, each row's sum for each own column.
    values: Vec<Vec<Value<'k>>>,
}

impl<'e, 'k> Accumulators<'e, 'k> {
    /// Zeros, for so many `rows` of the left operand.
    pub fn new(e: &'e Emitter<'k>, source: &'e Weights, lane: &'e Index, rows: u32) -> Self {
        let (count, each) = match source.unit {
            Some(unit) => {
                (rows.div_ceil(unit.columns()) as usize * CHAINS, unit.c.elements() as usize)
            }
            None => (rows as usize, own_columns(&source.layout).len()),
        };
        Self { e, source, lane, rows, values: vec![vec![e.k.zero(DType::F32); each]; count] }
    }

    /// Adds the products of a record, which was `loaded`, with the terms at the start of `left`.
    pub fn add(&mut self, loaded: &[Value<'k>], left: &Tile<'k>) {
        match (self.source.unit, self.source.encoding) {
            (Some(unit), Encoding::Records(records)) if self.source.scales_sums(self.rows) => {
                let record = Record::new(records, loaded);
                self.add_blocks_by_unit(unit, &record, records.blocks.length, left);
            }
            (Some(unit), Encoding::Records(records)) => {
                let weights =
                    Record::new(records, loaded).registers(0..self.source.layout.elements());
                self.add_by_unit(unit, &weights, left);
            }
            (Some(unit), Encoding::Rows(dtype)) => {
                let register = |element: u32| {
                    let (vector, within) = self.source.find(dtype, element);
                    loaded[vector].lane(within / unit.per_register())
                };
                let firsts =
                    (0..self.source.layout.elements()).step_by(unit.per_register() as usize);
                self.add_by_unit(unit, &firsts.map(register).collect_vec(), left);
            }
            (None, Encoding::Records(records)) => {
                self.add_blocks(&Record::new(records, loaded), records.blocks.length, left)
            }
            (None, Encoding::Rows(dtype)) => self.add_floats(loaded, dtype, left),
        }
    }

    /// For each atom, the registers of `B` for the terms of one record at the start of `left`.
    fn unit_terms(&self, unit: MatrixUnit, left: &Tile<'k>) -> Vec<Vec<Value<'k>>> {
        let layout = self.source.left.as_ref().expect("a unit has a layout for it");
        let load = |first_row| fragments::load(self.e, &left.from(first_row, 0), layout, self.lane);
        (0..self.rows).step_by(unit.columns() as usize).map(load).collect()
    }

    /// Sums each block of this `length` from zero, and then scales that.
    fn add_blocks_by_unit(
        &mut self,
        unit: MatrixUnit,
        record: &Record<'k>,
        length: u32,
        left: &Tile<'k>,
    ) {
        let layout = &self.source.layout;
        let instructions = length / unit.depth();
        let elements = instructions * unit.a.elements();
        let all_terms = self.unit_terms(unit, left);
        for block in 0..self.source.depth() / length {
            let own = block * elements..(block + 1) * elements;
            let steps = own.clone().step_by(2).map(|it| record.step_pair(it)).collect_vec();
            let scale = |register: u32| {
                let row = unit.c.known_position(0, register).row;
                let element = own.clone().find(|&it| layout.known_position(0, it).row == row);
                record.scale(element.expect("a work-item has weights in its sums' columns"))
            };
            let scales = (0..unit.c.elements()).map(scale).collect_vec();
            for (terms, chains) in all_terms.iter().zip(self.values.chunks_mut(CHAINS)) {
                let terms = terms.chunks(unit.b_registers() as usize);
                let terms = terms.skip((block * instructions) as usize);
                let mut products = vec![self.e.k.zero(DType::F32); scales.len()];
                for (a, b) in steps.chunks(unit.a_registers() as usize).zip(terms) {
                    products = self.e.k.mma(unit, a, b, &products);
                }
                let sums = &mut chains[block as usize % CHAINS];
                for (sum, product, &scale) in izip!(sums, products, &scales) {
                    *sum = product.mul_add(scale, *sum);
                }
            }
        }
    }

    fn add_by_unit(&mut self, unit: MatrixUnit, weights: &[Value<'k>], left: &Tile<'k>) {
        let all_terms = self.unit_terms(unit, left);
        for (terms, chains) in all_terms.iter().zip(self.values.chunks_mut(CHAINS)) {
            let instructions = weights
                .chunks(unit.a_registers() as usize)
                .zip(terms.chunks(unit.b_registers() as usize));
            for (number, (a, b)) in instructions.enumerate() {
                chains[number % CHAINS] = self.e.k.mma(unit, a, b, &chains[number % CHAINS]);
            }
        }
    }

    /// The terms of `row` of the left operand that go with these `elements`, which are neighbours.
    fn terms(&self, left: &Tile<'k>, row: u32, elements: std::ops::Range<u32>) -> Vec<Value<'k>> {
        let run = |first: u32| {
            let column = self.source.layout.position(self.lane, first).column;
            let vector = left.place(self.e, row, column, RUN).load();
            (0..RUN).map(move |lane| vector.lane(lane))
        };
        elements.step_by(RUN as usize).flat_map(run).collect()
    }

    fn add_floats(&mut self, loaded: &[Value<'k>], dtype: DType, left: &Tile<'k>) {
        let weights = loaded.iter().map(|vector| vector.cast(DType::F32)).collect_vec();
        for row in 0..self.rows {
            let terms = self.terms(left, row, 0..self.source.vector_starts(dtype)[1]);
            for (sum, weights) in self.values[row as usize].iter_mut().zip(&weights) {
                let mut dot = Dot::default();
                dot.add((0..weights.lanes()).map(|lane| weights.lane(lane)), &terms);
                *sum = *sum + dot.total();
            }
        }
    }

    fn add_blocks(&mut self, record: &Record<'k>, length: u32, left: &Tile<'k>) {
        // A decoded weight keeps its register until the last row has taken it.
        let is_crowded = self.rows > 1 && self.e.target.item_registers.is_some();
        let at_once = if is_crowded { RUN } else { length };
        let mut dots = vec![Dot::default(); self.rows as usize];
        let firsts = (0..self.source.depth()).step_by(at_once as usize);
        for (first, row) in iproduct!(firsts, 0..self.rows) {
            let elements = first..first + at_once;
            let terms = self.terms(left, row, elements.clone());
            let scale = record.scale(first);
            let offset = record.offset(first);
            let weight = |element: u32| match offset {
                Some(offset) => record.steps(element).mul_add(scale, offset),
                None => record.steps(element),
            };
            let dot = &mut dots[row as usize];
            dot.add(elements.clone().map(weight), &terms);
            if elements.end.is_multiple_of(length) {
                let block = std::mem::take(dot).total();
                let sum = &mut self.values[row as usize][0];
                *sum = if offset.is_some() { *sum + block } else { block.mul_add(scale, *sum) };
            }
        }
    }

    /// The work-item's sums. Those of a unit may be in rows past the last.
    pub fn finish(self) -> Vec<Sum<'k>> {
        let Some(unit) = self.source.unit else {
            let layout = &self.source.layout;
            let first = layout.position(self.lane, 0).row;
            let part = self.lane % parts(self.source);
            let sum = |((row, offset), &value): ((u32, u32), &Value<'k>)| Sum {
                position: Position { row: row.into(), column: &first + offset },
                part: part.clone(),
                value,
            };
            return iproduct!(0..self.rows, own_columns(layout))
                .zip(self.values.iter().flatten())
                .map(sum)
                .collect();
        };
        let sum = |((atom, chains), register): ((u32, &[Vec<Value<'k>>]), u32)| {
            let within = unit.c.position(self.lane, register);
            let pieces = chains.iter().map(|chain| chain[register as usize]);
            Sum {
                position: Position {
                    row: within.column + atom * unit.columns(),
                    column: within.row,
                },
                part: 0.into(),
                value: pieces.reduce(|a, b| a + b).expect("there is a chain"),
            }
        };
        iproduct!((0..).zip(self.values.chunks(CHAINS)), 0..unit.c.elements()).map(sum).collect()
    }
}

/// A dot product, in [`CHAINS`] pieces.
#[derive(Clone, Default)]
struct Dot<'k> {
    chains: Vec<Value<'k>>,
}

impl<'k> Dot<'k> {
    fn add(&mut self, weights: impl Iterator<Item = Value<'k>>, terms: &[Value<'k>]) {
        for (number, (weight, &term)) in weights.zip(terms).enumerate() {
            match self.chains.get_mut(number % CHAINS) {
                Some(chain) => *chain = weight.mul_add(term, *chain),
                None => self.chains.push(weight * term),
            }
        }
    }

    fn total(self) -> Value<'k> {
        self.chains.into_iter().reduce(|a, b| a + b).expect("there are terms")
    }
}
