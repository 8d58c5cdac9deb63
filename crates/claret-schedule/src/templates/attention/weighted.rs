//! The second product of attention on a matrix unit: a tile of sums, turned into weights where it
//! stands in registers, times a matrix of values.
//!
//! A work-item may hold other columns of sums than the unit wants of its left operand. Nothing is
//! moved: the order of terms in a sum is free, so the values are read in the order that the weights
//! have. The order of the result's columns is free too, which lets a work-item read them in vectors.

use claret_kernel::ir::Orientation;
use claret_kernel::{Bit, Fragment, Index, MatrixUnit, Position, Target, Value};
use itertools::{Itertools, iproduct};

use crate::emit::Emitter;
use crate::matrix::accumulators::Accumulators;
use crate::matrix::fragments::{Parts, products};
use crate::matrix::tile::Tile;
use crate::task::atom::Form;

/// The atoms of the result that are made together, a *strip*.
pub(super) const STRIP_ATOMS: u32 = 4;

/// How one row of atoms of sums serves as a left operand.
#[derive(Clone)]
pub(super) struct SecondProduct {
    unit: MatrixUnit,
    form: Form,
    /// The instructions that the keys take.
    instructions: u32,
    /// For each element of `A`, which of the work-item's sums it is.
    sources: Vec<usize>,
    /// The bit of a lane's number across which two work-items swap their sums, if each needs both's.
    swapped_bit: Option<usize>,
    /// The layout of `B`, with its columns numbered as the sums' are.
    right: Fragment,
    /// Whether `LoadMatrix` reads the values.
    is_transposing: bool,
}

impl SecondProduct {
    /// The product for so many `keys`, if the unit's layouts allow one.
    pub fn new(unit: MatrixUnit, form: Form, keys: u32, target: &Target) -> Option<Self> {
        if keys < unit.depth().max(unit.columns()) {
            return None;
        }
        let instructions = keys / unit.depth();
        let mut sums = unit.c.side_by_side(keys / unit.columns());
        let left = unit.a.side_by_side(instructions);
        let swapped_bit = left.lane.iter().position(|&bit| bit == Bit::Copy);
        if let Some(place) = swapped_bit {
            let bit = std::mem::replace(&mut sums.lane.to_mut()[place], Bit::Copy);
            sums.element.to_mut().push(bit);
        }
        if sums.element.len() != left.element.len() {
            return None;
        }

        // Rows stay where they are, and each bit of a column takes the place of some other.
        let is_column = |bit: &Bit| matches!(bit, Bit::Column(_));
        let mut free_columns = sums.element.iter().positions(is_column);
        let mut place_of = |bit: &Bit| match bit {
            Bit::Column(_) => free_columns.next(),
            _ => sums.element.iter().position(|other| other == bit),
        };
        let places: Vec<usize> = left.element.iter().map(&mut place_of).collect::<Option<_>>()?;
        let moved = sums.lane.iter().copied().chain(places.iter().map(|&at| sums.element[at]));
        let pairs = left.bits().zip(moved).collect_vec();
        if !pairs.iter().all(|(a, b)| a == b || (is_column(a) && is_column(b))) {
            return None;
        }

        let source = |element: u32| {
            places
                .iter()
                .enumerate()
                .map(|(bit, place)| (element as usize >> bit & 1) << place)
                .sum()
        };
        let renumbered = |bits: &[Bit]| {
            let of_sums = |bit: &Bit| pairs.iter().find(|(own, _)| own == bit && is_column(bit));
            bits.iter().map(|bit| of_sums(bit).map_or(*bit, |pair| pair.1)).collect()
        };
        let right = unit.b.side_by_side(instructions);
        let right = Fragment { lane: renumbered(&right.lane), element: renumbered(&right.element) };
        Some(Self {
            unit,
            form,
            instructions,
            sources: (0..left.elements()).map(source).collect(),
            swapped_bit,
            is_transposing: target.load_matrix
                && unit.b_type.is_half()
                && unit.b_registers() == 2
                && right.suits_load_matrix(2),
            right,
        })
    }

    /// The features in a strip.
    pub fn strip(&self) -> u32 {
        STRIP_ATOMS * self.unit.columns()
    }

    /// The feature, within its strip, of a `column` of the `atom` with this number.
    pub fn feature(&self, atom: impl Into<Index>, column: Index) -> Index {
        match self.is_transposing {
            true => atom.into() * self.unit.columns() + column,
            false => column * STRIP_ATOMS + atom.into(),
        }
    }

    /// Whether a work-item's neighbouring features are in neighbouring atoms, and not in one.
    pub fn interleaves_atoms(&self) -> bool {
        !self.is_transposing
    }

    /// The work-item's `weights`, or those of the lower and then the upper of two that swap them.
    fn with_partners<'k>(&self, e: &Emitter<'k>, weights: &[Value<'k>]) -> Vec<Value<'k>> {
        let Some(bit) = self.swapped_bit else { return weights.into() };
        let lane = e.k.local_id(0) & i64::from(self.unit.lanes() - 1);
        let is_lower = (lane & (1_i64 << bit)).eq(0);
        let in_order = |&own: &Value<'k>| {
            let other = own.shuffle(lane ^ (1_i64 << bit), self.unit.lanes());
            (is_lower.select(own, other), is_lower.select(other, own))
        };
        let (lower, upper): (Vec<_>, Vec<_>) = weights.iter().map(in_order).unzip();
        [lower, upper].concat()
    }

    /// The left operand, given a weight for each of the work-item's sums.
    pub fn left<'k>(&self, e: &Emitter<'k>, weights: &[Value<'k>]) -> Parts<'k> {
        let weights = self.with_partners(e, weights);
        let elements = self.sources.iter().map(|&at| weights[at].cast(self.unit.a_type));
        Parts::new(e.k.registers(&elements.collect_vec()), self.unit, self.form)
    }

    /// For each atom of the strip at the start of `values`, its right operand. The rows of `values`
    /// are the columns of `dots`.
    fn right<'k>(
        &self,
        e: &Emitter<'k>,
        dots: &Accumulators<'_, 'k>,
        values: &Tile<'k>,
    ) -> Vec<Parts<'k>> {
        let row_of = |key: Index| {
            let (atom, within) = key.div_mod(&self.unit.columns().into());
            dots.first_column(atom) + within
        };
        let mut registers = vec![Vec::new(); STRIP_ATOMS as usize];
        if self.is_transposing {
            // One load gives an instruction's two registers, for two atoms.
            let (matrix, row) = dots.lane.div_mod(&8.into());
            let (atom, register) = matrix.div_mod(&2.into());
            for (instruction, pair) in iproduct!(0..self.instructions, 0..STRIP_ATOMS / 2) {
                let first_key = self.right.position(0, (&register + 2 * instruction) * 2).column;
                let feature = self.feature(&atom + 2 * pair, 0.into());
                let place = values.place(e, row_of(first_key + &row), feature, 1);
                let loaded = place.load_matrix(Orientation::Transposed);
                for (own, loaded) in registers[2 * pair as usize..].iter_mut().zip(loaded.chunks(2))
                {
                    own.extend(loaded);
                }
            }
        } else {
            let load = |element| {
                let Position { row, column } = self.right.position(&dots.lane, element);
                values.place(e, row_of(column), self.feature(0, row), STRIP_ATOMS).load()
            };
            let vectors = (0..self.right.elements()).map(load).collect_vec();
            for (atom, own) in (0..).zip(&mut registers) {
                *own = e.k.registers(&vectors.iter().map(|vector| vector.lane(atom)).collect_vec());
            }
        }
        registers.into_iter().map(|own| Parts::new(own, self.unit, self.form)).collect()
    }

    /// Adds `left` times the strip at the start of `values` to the `sums` of each of its atoms.
    pub fn multiply<'k>(
        &self,
        e: &Emitter<'k>,
        dots: &Accumulators<'_, 'k>,
        left: &Parts<'k>,
        values: &Tile<'k>,
        sums: &mut [Vec<Value<'k>>],
    ) {
        let unit = self.unit;
        let right = self.right(e, dots, values);
        for (&(a_part, b_part), number) in iproduct!(products(self.form), 0..self.instructions) {
            let a = left.get(a_part, number, unit.a_registers());
            for (sums, right) in sums.iter_mut().zip(&right) {
                *sums = e.k.mma(unit, a, right.get(b_part, number, unit.b_registers()), sums);
            }
        }
    }
}
