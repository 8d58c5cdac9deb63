//! Products by warp-group mma, which runs asynchronously and reads `B` straight from local memory.

use std::ops::Range;

use claret_kernel::ir::{Stmt, WarpGroupLeft, WarpGroupMma, WarpGroupStep};
use claret_kernel::{DType, Index, MatrixUnit, Value, Variable};
use itertools::{Itertools, iproduct};

use super::accumulators::{Accumulators, Left};
use super::fragments::{Part, Parts, ignored, products};
use super::tile::Tile;
use super::window::{Chunk, Window};
use crate::emit::{Emitter, Mask};
use crate::task::atom::{Atom, Form};

/// Writes the lo parts of the elements that this work-item staged into `b`. Their hi parts need no
/// copy, since the instruction ignores the low bits.
pub(crate) fn write_lo_parts<'k>(
    e: &Emitter<'k>,
    unit: MatrixUnit,
    window: &Window<'_>,
    b: &Tile<'k>,
    lo_parts: &Tile<'k>,
) {
    let share = window.share(e, b);
    let split = |Chunk { number, position }: &Chunk| {
        let mask = Mask::default().below(number, share.total);
        let whole = e.read(share.lanes, b.buffer, &b.at(&position.row, &position.column), &mask);
        let lo = whole - (whole.bitcast(DType::U32) & !ignored(unit)).bitcast(DType::F32);
        // Half a unit in the last place makes the instruction's truncation a rounding.
        let lo = (lo.bitcast(DType::U32) + (ignored(unit) + 1) / 2).bitcast(DType::F32);
        (lo_parts.at(&position.row, &position.column), mask, lo)
    };
    for (at, mask, lo) in share.chunks.iter().map(split).collect_vec() {
        e.write(share.lanes, lo_parts.buffer, &at, &mask, lo);
    }
}

/// The right operand of a warp-group product.
pub(crate) struct SharedOperand<'k> {
    pub whole: Tile<'k>,
    /// What [`write_lo_parts`] wrote, if the product needs it.
    pub lo: Option<Tile<'k>>,
}

/// Products that have been started.
#[must_use]
pub(crate) struct Pending<'e, 'k> {
    e: &'e Emitter<'k>,
    /// Each accumulator of a hi and lo product, with the partial sum that is to be added to it.
    partials: Vec<(Variable<'k>, Variable<'k>)>,
}

impl Pending<'_, '_> {
    /// Waits for them.
    pub fn finish(self) {
        self.e.k.push(Stmt::WarpGroupMmaWait(0));
        for (total, partial) in self.partials {
            total.set(total.get() + partial.get());
        }
    }
}

impl<'e, 'k> Accumulators<'e, 'k> {
    /// For each row of the team's atoms, its registers of `a` for each of `instructions`.
    pub fn load_left(&self, a: &Left<'k>, instructions: Range<u32>) -> Vec<Vec<Parts<'k>>> {
        let row = |repeat| {
            instructions.clone().map(|number| self.left_parts(a, repeat, number)).collect()
        };
        (0..self.split.atoms.down).map(row).collect()
    }

    /// Where in a slice the team's instruction with this `number` starts.
    fn first_term_of_instruction(&self, unit: MatrixUnit, number: u32) -> Index {
        let per_step = self.instructions_per_step(unit);
        self.first_term(number / per_step) + number % per_step * unit.depth()
    }

    /// Starts adding `left·bᵀ` over these of the team's `instructions` in a slice.
    pub fn start_warp_group(
        &self,
        left: &[Vec<Parts<'k>>],
        b: &SharedOperand<'k>,
        instructions: Range<u32>,
    ) -> Pending<'e, 'k> {
        let e = self.e;
        let Atom::Mma(unit, form) = self.atom else { unreachable!("the atom is a unit") };
        let partial = |total| (total, e.k.unset_variable(DType::F32));
        let (sums, partials) = match form {
            Form::Whole => (self.all().map(Variable::id).collect_vec(), Vec::new()),
            Form::HiLo => {
                let partials = self.all().map(partial).collect_vec();
                (partials.iter().map(|(_, partial)| partial.id()).collect(), partials)
            }
        };
        for (left, sums) in left.iter().zip(sums.chunks(sums.len() / left.len())) {
            let step = |(&(a_part, b_part), (number, a)): (&(Part, Part), (u32, &Parts<'k>))| {
                let tile = b.lo.as_ref().filter(|_| b_part == Part::Lo).unwrap_or(&b.whole);
                let first_term = self.first_term_of_instruction(unit, number);
                WarpGroupStep {
                    a: WarpGroupLeft::Registers(
                        a.get(a_part, 0, unit.a_registers()).iter().map(Value::id).collect(),
                    ),
                    b: tile.place(e, 0, first_term, 1).address(),
                }
            };
            let steps =
                iproduct!(products(form), instructions.clone().zip(left)).map(step).collect();
            let accumulate = form == Form::Whole;
            let mma = WarpGroupMma { unit, sums: sums.to_vec(), steps, accumulate };
            e.k.push(Stmt::WarpGroupMma(mma.into()));
        }
        Pending { e, partials }
    }

    /// Starts adding `a·bᵀ` over a slice of this `depth`, with both read where they are staged. The
    /// unit must take them as they are.
    pub fn start_staged(&self, a: &Tile<'k>, b: &Tile<'k>, depth: u32) -> Pending<'e, 'k> {
        let e = self.e;
        let unit = self.atom.unit().expect("the atom is a unit");
        let rows = WarpGroupMma::LANES / unit.lanes() * unit.rows();
        let instructions = depth / self.split.teams.depth / unit.depth();
        for (repeat, row) in (0..).zip(self.sums.chunks(self.split.atoms.across as usize)) {
            let first_row = self.first_row(repeat) / rows * rows;
            let step = |number: u32| {
                let first_term = self.first_term_of_instruction(unit, number);
                WarpGroupStep {
                    a: WarpGroupLeft::Local(a.place(e, &first_row, &first_term, 1).address()),
                    b: b.place(e, 0, first_term, 1).address(),
                }
            };
            let sums = row.iter().flatten().map(|sum| sum.id()).collect();
            let steps = (0..instructions).map(step).collect();
            let mma = WarpGroupMma { unit, sums, steps, accumulate: true };
            e.k.push(Stmt::WarpGroupMma(mma.into()));
        }
        Pending { e, partials: Vec::new() }
    }

    /// Waits for all but the latest products that were started, whose form is whole.
    pub fn await_earlier(&self, _latest: Pending<'_, 'k>) {
        self.e.k.push(Stmt::WarpGroupMmaWait(self.split.atoms.down));
    }
}
