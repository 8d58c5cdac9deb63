//! Products on a GPU: a work-group multiplies tiles in local memory into its registers.
//!
//! Both operands are staged with `k` along their rows. A *team* is the work-items that share one
//! atom. Teams divide the tile of sums among them, and may divide its depth too.

use claret_kernel::index::unflatten;
use claret_kernel::{
    BLOCK_TERMS, BlockedSum, DType, Index, MatrixUnit, Place, Position, Value, Variable,
};
use itertools::{Itertools, iproduct};
use serde::{Deserialize, Serialize};

use super::decode::Record;
use super::fragments::{self, Parts, products};
use super::tile::Tile;
use crate::emit::Emitter;
use crate::task::atom::{Atom, Form, Shape};

/// The atoms that each team holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(from = "[u32; 2]", into = "[u32; 2]")]
pub struct Repeats {
    pub down: u32,
    pub across: u32,
}

impl Repeats {
    pub(crate) fn count(self) -> u32 {
        self.down * self.across
    }
}

impl From<[u32; 2]> for Repeats {
    fn from([down, across]: [u32; 2]) -> Self {
        Self { down, across }
    }
}

impl From<Repeats> for [u32; 2] {
    fn from(repeats: Repeats) -> Self {
        [repeats.down, repeats.across]
    }
}

/// How a work-group divides a tile of sums.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Split {
    /// The teams along each axis.
    #[serde(rename = "units")]
    pub teams: Shape,
    pub atoms: Repeats,
}

impl Split {
    pub(crate) fn new(teams: [u32; 3], atoms: [u32; 2]) -> Self {
        Self { teams: teams.into(), atoms: atoms.into() }
    }

    pub(crate) fn threads(self, atom: Atom) -> u32 {
        self.teams.volume() * atom.lanes()
    }

    /// The tile's rows and columns, and the depth of one step.
    pub(crate) fn tile(self, atom: Atom) -> Shape {
        let step = atom.shape();
        Shape {
            rows: self.teams.rows * self.atoms.down * step.rows,
            columns: self.teams.columns * self.atoms.across * step.columns,
            depth: self.teams.depth * step.depth,
        }
    }
}

/// Whether a staged operand has been rounded to what its atom takes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Rounded {
    Already,
    NotYet,
}

/// A slice of the operand that a matrix unit takes as its `A`.
pub(crate) enum Left<'k> {
    Staged(Tile<'k>),
    /// Quantised weights: for each row of a team's atoms, the work-item's part of each record.
    Quantized(Vec<Vec<Record<'k>>>),
}

/// One term of a sum: its two factors at a position in the tile and a depth.
pub(crate) type Term<'a, 'k> = &'a dyn Fn(&Position, &Index) -> [Value<'k>; 2];

/// This work-item's share of a tile of sums.
pub(crate) struct Accumulators<'e, 'k> {
    pub(super) e: &'e Emitter<'k>,
    pub(super) atom: Atom,
    pub(super) split: Split,
    /// The team's position among the others.
    team: Position,
    team_depth: Index,
    /// The work-item's place in its team.
    pub lane: Index,
    /// For each atom, in row-major order, its registers.
    pub sums: Vec<Vec<Variable<'k>>>,
}

impl<'e, 'k> Accumulators<'e, 'k> {
    /// Sums that start at zero.
    pub fn new(e: &'e Emitter<'k>, atom: Atom, split: Split) -> Self {
        let teams = split.teams;
        let shape = [teams.depth, teams.rows, teams.columns, atom.lanes()].map(Index::from);
        let coords = unflatten(&e.thread, &shape);
        let [team_depth, row, column, lane] = coords.try_into().expect("four coordinates");
        let zeros = |_| (0..atom.sums()).map(|_| e.k.variable(e.k.zero(atom.sum_type()))).collect();
        let sums = (0..split.atoms.count()).map(zeros).collect();
        Self { e, atom, split, team: Position { row, column }, team_depth, lane, sums }
    }

    /// Every accumulator.
    pub fn all(&self) -> impl Iterator<Item = Variable<'k>> {
        self.sums.iter().flatten().copied()
    }

    /// The first row of the team's atom number `repeat`. Teams take turns, so that neighbours read
    /// neighbouring rows.
    pub fn first_row(&self, repeat: impl Into<Index>) -> Index {
        (repeat.into() * self.split.teams.rows + &self.team.row) * self.atom.shape().rows
    }

    /// As [`Self::first_row`], for columns.
    pub fn first_column(&self, repeat: impl Into<Index>) -> Index {
        (repeat.into() * self.split.teams.columns + &self.team.column) * self.atom.shape().columns
    }

    /// The first `k` of the team's step number `step`.
    pub(super) fn first_term(&self, step: impl Into<Index>) -> Index {
        (step.into() * self.split.teams.depth + &self.team_depth) * self.atom.shape().depth
    }

    /// Where a register of an atom is in the tile.
    pub fn position(&self, atom: impl Into<Index>, register: impl Into<Index>) -> Position {
        let (down, across) = atom.into().div_mod(&self.split.atoms.across.into());
        let corner = Position { row: self.first_row(down), column: self.first_column(across) };
        let Some(unit) = self.atom.unit() else { return corner };
        let within = unit.c.position(&self.lane, register);
        Position { row: corner.row + within.row, column: corner.column + within.column }
    }

    /// Adds `a·bᵀ` over `depth`, a multiple of the step's.
    pub fn multiply(&self, a: &Tile<'k>, b: &Tile<'k>, depth: u32, b_rounded: Rounded) {
        self.multiply_left(&Left::Staged(a.clone()), b, depth, b_rounded);
    }

    /// As [`Self::multiply`], for any left operand that the atom takes.
    pub fn multiply_left(&self, a: &Left<'k>, b: &Tile<'k>, depth: u32, b_rounded: Rounded) {
        let steps = depth / self.split.tile(self.atom).depth;
        if let (Left::Staged(a), Some(_)) = (a, self.e.target.item_registers) {
            // With no loop, compilers load every step's operands first, and spill them.
            return self.e.repeat_rolled(steps, |step| {
                let first_term = step * self.split.tile(self.atom).depth;
                let a = Left::Staged(a.from(0, &first_term));
                self.multiply_step(&a, &b.from(0, &first_term), 0, b_rounded);
            });
        }
        for step in 0..steps {
            self.multiply_step(a, b, step, b_rounded);
        }
    }

    fn multiply_step(&self, a: &Left<'k>, b: &Tile<'k>, step: u32, b_rounded: Rounded) {
        let b = b.from(0, self.first_term(step));
        match (self.atom, a) {
            (Atom::Mma(unit, form), _) => self.mma_step(unit, form, (a, step), &b, b_rounded),
            (_, Left::Staged(a)) => self.fma_step(&a.from(0, self.first_term(step)), &b),
            (_, Left::Quantized(_)) => unreachable!("only a unit takes records"),
        }
    }

    fn fma_step(&self, a: &Tile<'k>, b: &Tile<'k>) {
        let depth = self.atom.shape().depth;
        let load = |tile: &Tile<'k>, row| tile.place(self.e, row, 0, depth).load();
        let left = (0..self.split.atoms.down).map(|it| load(a, self.first_row(it))).collect_vec();
        let right = (0..self.split.atoms.across).map(|it| load(b, self.first_column(it)));
        let right = right.collect_vec();
        for ((a, b), sum) in iproduct!(&left, &right).zip(self.all()) {
            sum.set((0..depth).fold(sum.get(), |sum, k| a.lane(k).mul_add(b.lane(k), sum)));
        }
    }

    /// The instructions in one of the team's steps.
    pub(super) fn instructions_per_step(&self, unit: MatrixUnit) -> u32 {
        self.atom.shape().depth / unit.depth()
    }

    /// The registers of `a` for the rows of the atoms number `repeat`, at the team's instruction with
    /// this `number` in the slice.
    pub(super) fn left_parts(&self, a: &Left<'k>, repeat: u32, number: u32) -> Parts<'k> {
        let Atom::Mma(unit, form) = self.atom else { unreachable!("only a unit has fragments") };
        match a {
            Left::Staged(tile) => {
                let per_step = self.instructions_per_step(unit);
                let first_term =
                    self.first_term(number / per_step) + number % per_step * unit.depth();
                let matrix = tile.from(self.first_row(repeat), first_term);
                Parts::new(fragments::load(self.e, &matrix, &unit.a, &self.lane), unit, form)
            }
            Left::Quantized(rows) => {
                let records = &rows[repeat as usize];
                let per_record = records[0].depth() / unit.depth();
                let first = number % per_record * unit.a.elements();
                Parts::exact(
                    records[(number / per_record) as usize]
                        .registers(first..first + unit.a.elements()),
                )
            }
        }
    }

    fn mma_step(
        &self,
        unit: MatrixUnit,
        form: Form,
        (a, step): (&Left<'k>, u32),
        b: &Tile<'k>,
        b_rounded: Rounded,
    ) {
        let k = self.e.k;
        let instructions = self.instructions_per_step(unit);
        let right_layout = unit.b.side_by_side(instructions);
        let right = |repeat| {
            let matrix = b.from(self.first_column(repeat), 0);
            let registers = fragments::load(self.e, &matrix, &right_layout, &self.lane);
            match (form, b_rounded) {
                (Form::Whole, Rounded::Already) => Parts::exact(registers),
                _ => Parts::new(registers, unit, form),
            }
        };
        let right = (0..self.split.atoms.across).map(right).collect_vec();
        for (repeat, row) in (0..).zip(self.sums.chunks(right.len())) {
            let left = (0..instructions)
                .map(|it| self.left_parts(a, repeat, step * instructions + it))
                .collect_vec();
            let initial = |sum: &Variable<'k>| match form {
                Form::Whole => sum.get(),
                Form::HiLo => k.zero(DType::F32),
            };
            let mut partials: Vec<Vec<_>> =
                row.iter().map(|sums| sums.iter().map(initial).collect()).collect();
            for (&(a_part, b_part), number) in iproduct!(products(form), 0..instructions) {
                let a = left[number as usize].get(a_part, 0, unit.a_registers());
                for (partial, right) in partials.iter_mut().zip(&right) {
                    *partial =
                        k.mma(unit, a, right.get(b_part, number, unit.b_registers()), partial);
                }
            }
            for (sum, &partial) in row.iter().flatten().zip(partials.iter().flatten()) {
                sum.set(if form == Form::HiLo { sum.get() + partial } else { partial });
            }
        }
    }

    /// Where this team's sums go in `c`. Teams that divide the depth have one tile each, one below
    /// the other.
    fn place(&self, c: &Tile<'k>, position: Position, lanes: u32) -> Place<'k> {
        let first_row = &self.team_depth * self.split.tile(self.atom).rows;
        c.place(self.e, first_row + position.row, position.column, lanes)
    }

    /// Writes the sums to `c`.
    pub fn spill(&self, c: &Tile<'k>) {
        let run = self.atom.unit().map_or(1, |unit| unit.c.run().min(c.vector_length()));
        for (atom, sums) in self.sums.iter().enumerate() {
            for (number, neighbours) in (0..).zip(sums.chunks(run as usize)) {
                let vector = self.e.k.pack(&neighbours.iter().map(|sum| sum.get()).collect_vec());
                self.place(c, self.position(atom, number * run), run).store(vector);
            }
        }
    }

    /// Writes the sums to `c`, with their rows as its columns.
    pub fn spill_transposed(&self, c: &Tile<'k>) {
        for (atom, sums) in self.sums.iter().enumerate() {
            for (register, sum) in sums.iter().enumerate() {
                let Position { row, column } = self.position(atom, register);
                c.place(self.e, column, row, 1).store(sum.get());
            }
        }
    }

    /// Writes sums of hi and lo products to `c`. The lo part of an infinity is NaN, so a work-item
    /// whose sums are not all finite computes them again by a plain loop over its `steps`.
    pub fn spill_hi_lo(&self, c: &Tile<'k>, steps: &Index, term: Term<'_, 'k>) {
        let e = self.e;
        let zero = e.k.zero(DType::F32);
        let step = self.atom.shape().depth;
        let from_terms = |number: Index| {
            let (atom, register) = number.div_mod(&self.atom.sums().into());
            let position = self.position(atom, register);
            let sum = BlockedSum::new(e.k.variable(zero));
            let add_term = |own: Index| {
                let [a, b] = term(&position, &(self.first_term(&own / step) + &own % step));
                sum.partial.set(a.mul_add(b, sum.partial.get()));
            };
            e.repeat_in_blocks(&(steps * step), BLOCK_TERMS, add_term, || sum.end_block());
            self.place(c, position, 1).store(sum.get());
        };
        // It is zero if every sum is finite, and NaN if not.
        let probe = self.all().fold(zero, |probe, sum| sum.get().mul_add(zero, probe));
        let count = self.split.atoms.count() * self.atom.sums();
        e.k.branch(probe.eq(zero), || self.spill(c), || e.repeat(count, from_terms));
    }
}
