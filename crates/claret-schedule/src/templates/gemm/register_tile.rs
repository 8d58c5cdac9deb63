//! A product with no local memory: each work-item reads its operands straight into registers, and
//! stores its own sums.
//!
//! The order of a tile's columns is free. They are dealt out so that a work-item's are neighbours,
//! whatever its atom, and it can store whole pixels.

use claret_graph::Expr;
use claret_kernel::Bit::{self, Column, Row};
use claret_kernel::index::unflatten;
use claret_kernel::{DType, Fragment, Index, Position, UnaryOp, Value, Variable};
use itertools::{Itertools, iproduct};

use super::block::Block;
use super::tiling::{Instruction, Layout};
use crate::emit::{Evaluator, Lanes, Mask};
use crate::task::atom::Atom;

/// What one work-item holds.
#[derive(Clone, Copy)]
pub(super) struct Share {
    /// The rows and the columns of its sums, counting every result.
    pub rows: u32,
    pub columns: u32,
    /// The terms in a step.
    pub depth: u32,
    /// The registers that its part of those takes, for one row or column.
    pub registers: u32,
}

impl Share {
    pub fn of(layout: Layout) -> Self {
        let atoms = layout.tiling.split.atoms;
        let Fragments { a, c, .. } = Fragments::of(layout.atom);
        let own_columns = 1 << columns_among(&c.element).len();
        let own_rows = c.elements() / own_columns;
        let bytes = match layout.tiling.instruction {
            Instruction::Pairs => 2,
            _ => layout.atom.operand_bytes(),
        };
        Self {
            rows: atoms.down * own_rows,
            columns: atoms.across * own_columns,
            depth: a.columns(),
            registers: (a.elements() / own_rows * bytes).div_ceil(4),
        }
    }
}

/// The layouts of one step of an atom.
struct Fragments {
    a: Fragment,
    b: Fragment,
    c: Fragment,
}

/// Which bits of the column are among `bits`.
fn columns_among(bits: &[Bit]) -> Vec<u32> {
    bits.iter()
        .filter_map(|&bit| if let Column(place) = bit { Some(place) } else { None })
        .collect()
}

impl Fragments {
    fn of(atom: Atom) -> Self {
        const FOUR_TERMS: Fragment = Fragment::new(&[], &[Column(0), Column(1)]);
        match atom.unit() {
            Some(unit) => Self { a: unit.a.clone(), b: unit.b.clone(), c: unit.c.clone() },
            None => Self { a: FOUR_TERMS, b: FOUR_TERMS, c: Fragment::new(&[], &[]) },
        }
    }

    /// With the columns renumbered so that a work-item's come first, followed by a gap for those that
    /// it has in the rest of so many atoms `across`.
    fn with_own_columns_together(self, across: u32) -> Self {
        let own = columns_among(&self.c.element);
        let mut order = own.into_iter().map(Some).collect_vec();
        order.extend((0..across.ilog2()).map(|_| None));
        order.extend(columns_among(&self.c.lane).into_iter().map(Some));
        let place =
            |bit| order.iter().position(|&it| it == Some(bit)).expect("a lane has it") as u32;
        let renumbered = |fragment: &Fragment, change: &dyn Fn(Bit) -> Bit| Fragment {
            lane: fragment.lane.iter().copied().map(change).collect(),
            element: fragment.element.iter().copied().map(change).collect(),
        };
        Self {
            b: renumbered(&self.b, &|bit| if let Row(it) = bit { Row(place(it)) } else { bit }),
            c: renumbered(&self.c, &|bit| {
                if let Column(it) = bit { Column(place(it)) } else { bit }
            }),
            a: self.a,
        }
    }
}

/// Where one of a work-item's vectors of an operand is, in each step.
struct Run {
    /// Its row of the left operand, or its column of the right one.
    line: Index,
    first_term: Index,
}

pub(super) struct RegisterTile<'b, 'k> {
    block: &'b Block<'b, 'k>,
    fragments: Fragments,
    lane: Index,
    /// The first row and column of the team's tile, in the whole product.
    corner: Position,
    /// The atoms across the tile of one result.
    across: u32,
    /// For each row of atoms, and each of those across, the vectors that make up its operand.
    left: Vec<Vec<Run>>,
    right: Vec<Vec<Run>>,
    /// For each row of atoms, each result and each atom across, its registers.
    sums: Vec<Vec<Variable<'k>>>,
}

impl<'b, 'k> RegisterTile<'b, 'k> {
    pub fn new(block: &'b Block<'b, 'k>) -> Self {
        let e = block.e;
        let Layout { atom, tiling, .. } = block.layout;
        let teams = tiling.split.teams;
        let atoms = tiling.split.atoms;
        let across = atoms.across / block.contraction.results;
        let coords =
            unflatten(&e.thread, &[teams.rows, teams.columns, atom.lanes()].map(Index::from));
        let [row, column, lane] = coords.try_into().expect("three coordinates");
        let zeros = |_| (0..atom.sums()).map(|_| e.k.variable(e.k.zero(atom.sum_type()))).collect();
        let mut tile = Self {
            block,
            fragments: Fragments::of(atom).with_own_columns_together(across),
            lane,
            corner: Position {
                row: &block.rows.origin + row * (block.layout.output.rows / teams.rows),
                column: &block.columns.origin
                    + column * (block.layout.output.columns / teams.columns),
            },
            across,
            left: Vec::new(),
            right: Vec::new(),
            sums: (0..atoms.count()).map(zeros).collect(),
        };
        let Fragments { a, b, .. } = &tile.fragments;
        let left = (0..atoms.down).map(|it| tile.runs(a, tile.first_row(it), &block.rows.extent));
        let left = left.collect();
        let right =
            (0..across).map(|it| tile.runs(b, tile.first_column(it), &block.columns.extent));
        tile.right = right.collect();
        tile.left = left;
        tile
    }

    fn first_row(&self, repeat: u32) -> Index {
        &self.corner.row + repeat * self.block.layout.atom.shape().rows
    }

    fn first_column(&self, repeat: u32) -> Index {
        &self.corner.column + (repeat << columns_among(&self.fragments.c.element).len())
    }

    /// Lines past the `extent` repeat the last one, so that the loop tests none.
    fn runs(&self, layout: &Fragment, first_line: Index, extent: &Index) -> Vec<Run> {
        let e = self.block.e;
        let run = |element: u32| {
            let Position { row, column } = layout.position(&self.lane, element);
            let mut line = &first_line + row;
            if !line.is_below(extent) {
                line = e.bind(e.index(&line.least(extent - 1)), extent);
            }
            Run { line, first_term: column }
        };
        (0..layout.elements()).step_by(layout.run() as usize).map(run).collect()
    }

    /// The elements of `runs` as `dtype`s, in the step that starts at `term`. They are zero from `end` on.
    fn load(
        &self,
        (runs, lanes): (&[Run], Lanes),
        (term, end): (&Index, &Index),
        dtype: DType,
        element: impl Fn(&Index, &Index) -> Expr,
    ) -> Vec<Value<'k>> {
        let e = self.block.e;
        let value = |run: &Run, k: &Index, lanes: Lanes| {
            let mask = Mask::default().below(k, end);
            Evaluator::new(e, lanes, &[]).value_or_zero(&element(&run.line, k), &mask, dtype)
        };
        let load = |run: &Run| {
            let k = term + &run.first_term + lanes.of(&0.into());
            // Gathered bytes are taken one by one, since a vector of their masks is four times as large.
            if dtype.size() == 1 && !lanes.suit(e.task, &element(&run.line, &k)) {
                return (0..lanes.0).map(|it| value(run, &lanes.pick(&k, it), Lanes(1))).collect();
            }
            let vector = value(run, &k, lanes).splat(lanes.0);
            (0..lanes.0).map(|lane| vector.lane(lane)).collect_vec()
        };
        runs.iter().flat_map(load).collect()
    }

    /// Calls `multiply` with each atom's number and its operands, at each step of the slice for
    /// `turn`. The operands' elements have these `types`.
    fn each_step(
        &self,
        turn: &Index,
        types: [DType; 2],
        multiply: impl Fn(usize, &[Value<'k>], &[Value<'k>]),
    ) {
        let block = self.block;
        let Fragments { a, b, .. } = &self.fragments;
        block.e.repeat_rolled(block.layout.tiling.depth / a.columns(), |step| {
            let term = block.first_term(turn) + step * a.columns();
            let right = |(result, runs): (u32, &Vec<Run>)| {
                let element = |n: &Index, k: &Index| block.right_element(&result.into(), n, k);
                self.load((runs, Lanes(b.run())), (&term, block.right_terms()), types[1], element)
            };
            let right =
                iproduct!(0..block.contraction.results, &self.right).map(right).collect_vec();
            for (row, runs) in self.left.iter().enumerate() {
                let element = |m: &Index, k: &Index| block.left_element(m, k);
                let left =
                    self.load((runs, Lanes(a.run())), (&term, &block.terms), types[0], element);
                for (atom, right) in (row * right.len()..).zip(&right) {
                    multiply(atom, &left, right);
                }
            }
        });
    }

    fn add_slice(&self, turn: &Index) {
        let k = self.block.e.k;
        let Some(unit) = self.block.layout.atom.unit() else {
            return self.each_step(turn, [DType::F32; 2], |atom, left, right| {
                let sum = self.sums[atom][0];
                sum.set(left.iter().zip(right).fold(sum.get(), |sum, (a, &b)| a.mul_add(b, sum)));
            });
        };
        self.each_step(turn, [unit.a_type, unit.b_type], |atom, left, right| {
            let before = self.sums[atom].iter().map(|sum| sum.get()).collect_vec();
            let after = k.mma(unit, &k.registers(left), &k.registers(right), &before);
            for (sum, value) in self.sums[atom].iter().zip(after) {
                sum.set(value);
            }
        });
    }

    /// Adds up a slice in pairs of halves, which then join the `F32` sums.
    fn add_slice_in_pairs(&self, turn: &Index) {
        let k = self.block.e.k;
        let pairs = self.all_sums().map(|_| k.variable(k.zero(DType::U32))).collect_vec();
        self.each_step(turn, [DType::F16; 2], |atom, left, right| {
            let words = k.registers(left).into_iter().zip(k.registers(right));
            let add = |pair, (a, b): (Value<'k>, Value<'k>)| a.mul_add_pairs(DType::F16, b, pair);
            pairs[atom].set(words.fold(pairs[atom].get(), add));
        });
        let widened = |bits: Value<'k>| bits.cast(DType::U16).bitcast(DType::F16).cast(DType::F32);
        for (sum, pair) in self.all_sums().zip(pairs) {
            sum.set(sum.get() + widened(pair.get()) + widened(pair.get() >> 16));
        }
    }

    fn all_sums(&self) -> impl Iterator<Item = Variable<'k>> {
        self.sums.iter().flatten().copied()
    }

    fn add_slices(&self, add_slice: fn(&Self, &Index)) {
        let totals = self.block.totals(self.all_sums());
        self.block.each_turn(|turn| add_slice(self, &turn), || totals.end_block());
        totals.finish();
    }

    /// Whether a half overflowed, which leaves its sum infinite or NaN.
    fn overflowed(&self) -> Value<'k> {
        let zero = self.block.e.k.zero(DType::F32);
        self.all_sums().fold(zero, |total, sum| sum.get().mul_add(zero, total)).ne(zero)
    }

    /// Whether all the sums are so small that subnormal halves may have spoilt them.
    fn underflowed(&self) -> Value<'k> {
        /// A term loses up to 2⁻²⁵, which is 2⁻⁷ of this.
        const LEAST_MEAN_TERM: f64 = 1.0 / (1 << 18) as f64;
        let sizes = self.all_sums().map(|sum| sum.get().unary(UnaryOp::Abs));
        let greatest = sizes.reduce(|a, b| a.max(b)).expect("a work-item has sums");
        greatest.lt(self.block.e.index(&self.block.terms).cast(DType::F32) * LEAST_MEAN_TERM)
    }

    /// Computes the sums. Those that pairs of halves cannot hold are made again in `F32`.
    pub fn sum(&self) {
        if self.block.layout.tiling.instruction != Instruction::Pairs {
            return self.add_slices(Self::add_slice);
        }
        self.add_slices(Self::add_slice_in_pairs);
        self.block.e.k.when(self.overflowed() | self.underflowed(), || {
            let zero = self.block.e.k.zero(DType::F32);
            for sum in self.all_sums() {
                sum.set(zero);
            }
            self.add_slices(Self::add_slice);
        });
    }

    /// The work-item's sums of one `result` in a row of atoms, from left to right, if `registers` are
    /// those of one row.
    fn row_of_sums(&self, repeat: u32, result: u32, registers: &[u32]) -> Vec<Value<'k>> {
        let first = (repeat * self.block.contraction.results + result) * self.across;
        let sum =
            |(atom, &register): (u32, &u32)| self.sums[atom as usize][register as usize].get();
        iproduct!(first..first + self.across, registers).map(sum).collect()
    }

    /// Runs the epilogue of the work-group's own product.
    pub fn store(&self) {
        let Block { e, contraction, rows, columns, .. } = self.block;
        let c = &self.fragments.c;
        let by_row = (0..c.elements()).into_group_map_by(|&it| c.known_position(0, it).row);
        let by_row = by_row.into_values().sorted().collect_vec();
        let own_columns = self.across * by_row[0].len() as u32;
        let mut widths = Lanes::up_to(own_columns.min(e.target.vector_lanes));
        let lanes = widths.find(|it| it.serves(&columns.extent, false)).expect("one lane serves");

        let store_row = |stores, repeat: u32, registers: &[u32]| {
            let start = c.position(&self.lane, registers[0]);
            let m = self.first_row(repeat) + start.row;
            let results =
                (0..contraction.results).map(|it| self.row_of_sums(repeat, it, registers));
            let results = results.collect_vec();
            for first in (0..own_columns as usize).step_by(lanes.0 as usize) {
                let n = &self.corner.column + &start.column + first + lanes.of(&0.into());
                let mask = Mask::default().below(&m, &rows.extent).below(&n, &columns.extent);
                let point = self.block.point.with(&contraction.axes.m, &m);
                let point = point.with(&contraction.axes.n, &n);
                let vectors =
                    results.iter().map(|sums| e.k.pack(&sums[first..][..lanes.0 as usize]));
                Evaluator::new(e, lanes, &vectors.collect_vec())
                    .prepare(stores, &point, &mask)
                    .write();
            }
        };
        for (number, stores) in contraction.siblings.iter().enumerate() {
            let mine = Mask::default().only_where(&self.block.sibling, number);
            e.k.when(e.test(Lanes(1), &mine), || {
                for (repeat, registers) in iproduct!(0..self.left.len() as u32, &by_row) {
                    store_row(stores, repeat, registers);
                }
            });
        }
    }
}
