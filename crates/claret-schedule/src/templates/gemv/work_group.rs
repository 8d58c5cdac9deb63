//! One work-group's part of a matrix-vector product: some strips of columns, over all their terms.
//!
//! A *step* is some records of one strip. Teams take steps in turn, and read later ones while
//! they multiply this one. Each adds its sums to slots of its own in local memory, so nothing waits for
//! anything else until the epilogue.

use claret_graph::fuse::volume;
use claret_kernel::{DType, Index, Value, Variable};
use itertools::Itertools;

use super::division::Division;
use super::left;
use super::multiply::{Accumulators, Sum, parts};
use super::weights::Location;
use crate::emit::{Emitter, Evaluator, Lanes, Mask};
use crate::matrix::tile::Tile;
use crate::matrix::window::Span;
use crate::task::point::Point;

pub(super) struct WorkGroup<'e, 'k> {
    e: &'e Emitter<'k>,
    division: &'e Division<'e>,
    /// Its position along `g`.
    point: Point,
    batch: Index,
    /// Which of the sibling products it makes.
    sibling: Index,
    rows: Span,
    /// Its first strip, and the step to each next. Together the groups go through the weights in order.
    first_strip: Index,
    strip_step: Index,
    team: Index,
    lane: Index,
    left: Tile<'k>,
    /// A row for each slot of each strip of each result, and each row of the left operand.
    slots: Tile<'k>,
    /// The number of work-groups.
    pub groups: Index,
}

/// A work-item's vectors of each record in a step.
type Registers<'k> = Vec<Vec<Variable<'k>>>;

/// One step of a slice.
struct Step {
    /// Which of the group's strips, and which of the results that the epilogue takes together.
    strip: Index,
    result: Index,
    /// Its number along the strip.
    number: Index,
}

/// One element that the epilogue stores.
struct Output<'e, 'k> {
    strip: Index,
    row: Index,
    column: Index,
    point: Point,
    mask: Mask,
    evaluator: Evaluator<'e, 'k>,
}

impl<'e, 'k> WorkGroup<'e, 'k> {
    pub fn new(e: &'e Emitter<'k>, division: &'e Division<'e>) -> Self {
        let Division { contraction, source, config, .. } = division;
        let axes = &contraction.axes;
        let strip_step = Index::from(division.all_strips.div_ceil(config.strips));
        let row_blocks = volume(&axes.m).div_ceil(config.rows);
        let grid =
            [volume(&axes.g), strip_step.clone(), contraction.siblings.len().into(), row_blocks];
        let [batch, first_strip, sibling, row_block] = e.group(&grid);
        let (team, lane) = e.thread.div_mod(&source.lanes().into());
        Self {
            e,
            division,
            point: Point::default().with(&axes.g, &batch),
            batch: e.own_matrix(contraction, &batch),
            sibling,
            rows: Span {
                extent: volume(&axes.m),
                origin: row_block * config.rows,
                size: config.rows.into(),
            },
            first_strip,
            strip_step,
            team,
            lane,
            left: Tile::local(e, source.left_type(), config.rows, division.left_stride()),
            slots: Tile::local(e, DType::F32, division.slot_rows(), division.slot_stride()),
            groups: grid.iter().product(),
        }
    }

    pub fn run(&self) {
        let e = self.e;
        let turns = self.division.outputs().div_ceil(e.threads);
        let slices = self.division.config.slices;
        // Weights come first, since they need not wait for the kernel before this one.
        let mut in_flight = vec![Vec::new(); self.division.steps_ahead() as usize];
        self.load_first_steps(&0.into(), &mut in_flight);
        // With one output for each work-item, what its stores read is on its way from the start.
        let early = (turns == 1).then(|| self.outputs(&e.thread));
        e.repeat(slices, |slice| {
            self.multiply(&slice, &mut in_flight);
            let next = slice + 1;
            if slices > 1 {
                e.when_below(&next, slices, || self.load_first_steps(&next, &mut in_flight));
            }
            e.k.barrier();
        });
        match early {
            Some(outputs) => self.store(outputs),
            None => {
                e.repeat(turns, |turn| self.store(self.outputs(&(turn * e.threads + &e.thread))))
            }
        }
    }

    fn strip(&self, own: &Index) -> Index {
        own * &self.strip_step + &self.first_strip
    }

    /// The team's step at `turn`, which may be past the last.
    fn step(&self, turn: &Index) -> Step {
        let (rest, number) =
            (turn * self.division.teams() + &self.team).div_mod(&self.division.steps.into());
        let (strip, result) = rest.div_mod(&self.division.contraction.results.into());
        Step { strip, result, number }
    }

    /// Runs `body` if `step` is in a strip that exists.
    fn when_exists(&self, step: &Step, body: impl FnOnce()) {
        self.e.when_below(&self.strip(&step.strip), self.division.all_strips, body);
    }

    /// Starts reading the team's step at `turn` into `registers`, which are declared if there are none.
    fn load(&self, slice: &Index, turn: &Index, registers: &mut Registers<'k>) {
        let Division { contraction, source, config, steps, .. } = self.division;
        let step = self.step(turn);
        let record = |record: u32| {
            let location = Location {
                matrix: contraction.matrix(&self.sibling, &step.result, &self.batch),
                strip: self.strip(&step.strip),
                record: (slice * *steps + &step.number) * config.records + record,
            };
            source.load(self.e, &location, &self.lane)
        };
        self.when_exists(&step, || {
            let loaded = (0..config.records).map(record).collect_vec();
            if registers.is_empty() {
                let declare = |vectors: &Vec<Value<'k>>| {
                    vectors.iter().map(|it| self.e.k.unset_variable(it.ty())).collect()
                };
                *registers = loaded.iter().map(declare).collect();
            }
            for (variable, &vector) in registers.iter().flatten().zip(loaded.iter().flatten()) {
                variable.set(vector);
            }
        });
    }

    fn load_first_steps(&self, slice: &Index, in_flight: &mut [Registers<'k>]) {
        for (turn, registers) in in_flight.iter_mut().enumerate() {
            self.load(slice, &turn.into(), registers);
        }
    }

    /// The row of [`Self::slots`] for one `part` of a sum.
    fn slot_row(
        &self,
        strip: &Index,
        result: &Index,
        slot: Index,
        part: Index,
        row: &Index,
    ) -> Index {
        let Division { contraction, source, config, .. } = self.division;
        let slot = (strip * contraction.results + result) * self.division.slots() + slot;
        (slot * parts(source) + part) * config.rows + row
    }

    /// Adds the products over one `slice` of the terms to the slots.
    fn multiply(&self, slice: &Index, in_flight: &mut [Registers<'k>]) {
        let e = self.e;
        let contraction = self.division.contraction;
        let ahead = self.division.steps_ahead();
        let size = Index::from(self.division.slice_terms());
        let terms = Span { extent: volume(&contraction.axes.k), origin: slice * &size, size };
        left::stage(e, contraction, &self.point, &self.rows, terms, &self.left);
        e.k.barrier();

        // Assemblers put loads last in their block, so each set of registers has a block of its own.
        let rounds = self.division.turns().div_ceil(ahead);
        e.repeat(rounds, |round| {
            for number in 0..in_flight.len() {
                let turn = &round * ahead + number;
                if self.division.is_staggered() {
                    self.multiply_staggered(slice, &turn, number, in_flight);
                    continue;
                }
                let step = self.step(&turn);
                let registers = &mut in_flight[number];
                self.when_exists(&step, || self.multiply_step(slice, &step, registers, || ()));
                if rounds > 1 {
                    self.load(slice, &(turn + ahead), registers);
                }
            }
        });
    }

    /// Multiplies the step at `turn`, which is in the set of registers with this `number`, and
    /// meanwhile reads the next step into the other set.
    fn multiply_staggered(
        &self,
        slice: &Index,
        turn: &Index,
        number: usize,
        in_flight: &mut [Registers<'k>],
    ) {
        let e = self.e;
        let step = self.step(turn);
        let registers = in_flight[number].clone();
        let others = &mut in_flight[1 - number];
        // The slice's first two steps are on their way already.
        let load_next = || e.k.when(e.holds(&(turn - 1)), || self.load(slice, &(turn + 1), others));
        let multiply = || self.multiply_step(slice, &step, &registers, load_next);
        if number == 0 {
            self.when_exists(&step, multiply);
        } else {
            // With no branch here, an assembler moves this step's wait up into the last step.
            let last_strip = Index::from(self.division.all_strips - 1);
            e.k.when(e.index(&self.strip(&step.strip)).le(e.index(&last_strip)), multiply);
        }
    }

    /// Calls `on_arrival` after the first record, which has waited for all the `registers`.
    fn multiply_step(
        &self,
        slice: &Index,
        step: &Step,
        registers: &Registers<'k>,
        mut on_arrival: impl FnMut(),
    ) {
        let Division { source, config, .. } = self.division;
        // A unit reads more rows than one, and gets that one again.
        let left =
            if config.rows == 1 { Tile::new(self.left.buffer, 0, 0) } else { self.left.clone() };
        let mut sums = Accumulators::new(self.e, source, &self.lane, config.rows);
        for (record, variables) in (0..).zip(registers) {
            let loaded = variables.iter().map(|variable| variable.get()).collect_vec();
            sums.add(
                &loaded,
                &left.from(0, (&step.number * config.records + record) * source.depth()),
            );
            if record == 0 {
                on_arrival();
            }
        }
        self.add_to_slots(slice, step, sums.finish());
    }

    fn add_to_slots(&self, slice: &Index, step: &Step, sums: Vec<Sum<'k>>) {
        let e = self.e;
        let (round, slot) = step.number.div_mod(&self.division.teams().into());
        let is_in_use = e.holds(&(round + slice - 1));
        let total = |Sum { position, part, value }: &Sum<'k>| {
            let row =
                self.slot_row(&step.strip, &step.result, slot.clone(), part.clone(), &position.row);
            let place = self.slots.place(e, row, &position.column, 1);
            // A masked load is a branch. LLVM moves a sum's products down past that, but not their
            // operands' loads, which then all need registers at once.
            let earlier = match e.target.item_registers {
                Some(_) => is_in_use.select(place.load(), e.k.zero(DType::F32)),
                None => place.masked(is_in_use).load(),
            };
            (place, earlier + *value)
        };
        for row in sums.iter().map(|sum| &sum.position.row).unique() {
            e.when_below(row, self.division.config.rows, || {
                // The loads come first, since none could pass a store.
                let in_row = sums.iter().filter(|sum| sum.position.row == *row);
                for (place, total) in in_row.map(total).collect_vec() {
                    place.store(total);
                }
            });
        }
    }

    /// The output with this `number` in the group, for each sibling that the group may be making.
    fn outputs(&self, number: &Index) -> Vec<Output<'e, 'k>> {
        let Division { contraction, source, config, .. } = self.division;
        let axes = &contraction.axes;
        let (rest, column) = number.div_mod(&source.columns().into());
        let (strip, row) = rest.div_mod(&config.rows.into());
        let m = &self.rows.origin + &row;
        let n = self.strip(&strip) * source.columns() + &column;
        let inside = Mask::default().below(&m, &self.rows.extent).below(&n, volume(&axes.n));
        let point = self.point.with(&axes.m, &m).with(&axes.n, &n);
        let output = |(sibling, stores): (usize, &Vec<claret_graph::fuse::Store>)| {
            let mask = inside.only_where(&self.sibling, sibling);
            let mut evaluator = Evaluator::new(self.e, Lanes(1), &[]);
            evaluator.preload(stores.iter().map(|store| &store.value), &point, &mask);
            Output {
                strip: strip.least(config.strips - 1),
                row: row.clone(),
                column: column.clone(),
                point: point.clone(),
                mask,
                evaluator,
            }
        };
        contraction.siblings.iter().enumerate().map(output).collect()
    }

    fn store(&self, outputs: Vec<Output<'e, 'k>>) {
        let e = self.e;
        let Division { contraction, source, .. } = self.division;
        for (mut output, stores) in outputs.into_iter().zip(&contraction.siblings) {
            e.k.when(e.test(Lanes(1), &output.mask), || {
                for result in 0..contraction.results {
                    let piece = |(slot, part): (u32, u32)| {
                        let row = self.slot_row(
                            &output.strip,
                            &result.into(),
                            slot.into(),
                            part.into(),
                            &output.row,
                        );
                        self.slots.place(e, row, &output.column, 1).load()
                    };
                    let pieces =
                        (0..self.division.slots()).cartesian_product(0..parts(source)).map(piece);
                    output.evaluator.results.extend(pieces.tree_reduce(|a, b| a + b));
                }
                output.evaluator.prepare(stores, &output.point, &output.mask).write();
            });
        }
    }
}
