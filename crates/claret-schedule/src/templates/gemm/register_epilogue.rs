//! The end of a contraction, straight from the registers that hold its sums.
//!
//! A work-item holds only a short run of each atom's columns. So the right operand's columns are
//! staged in [another order](crate::matrix::tile::Tile::with_rows_permuted), in which its runs in
//! neighbouring atoms make a whole vector. Those atoms are a *strip*.

use claret_graph::fuse::Store;
use claret_graph::{Expr, Kind};
use claret_kernel::{Index, MatrixUnit, Value};
use itertools::{Itertools, iproduct};

use super::block::Block;
use super::epilogue::{ColumnParts, Vector};
use super::tiling::Layout;
use crate::emit::{Lanes, Mask, plain_loads};
use crate::matrix::accumulators::Accumulators;
use crate::task::atom::VECTOR_BYTES;
use crate::task::{Contraction, Task};

/// The most registers of a work-item for its sums and for what it loads before those are done.
const MOST_REGISTERS: u32 = 192;

/// The stores of one of a contraction's sibling products.
pub(super) struct RegisterEpilogue<'e, 'k> {
    block: &'e Block<'e, 'k>,
    sums: &'e Accumulators<'e, 'k>,
    unit: MatrixUnit,
    sibling: usize,
    lanes: Lanes,
    /// The vectors of the first strips, whose loads have been issued.
    early: Vec<Vec<Vector<'e, 'k>>>,
}

/// One of the rows whose sums a work-item holds.
#[derive(Clone, Copy)]
struct Row {
    /// The number of the first atom along it.
    atom: u32,
    /// Its first register in each atom.
    register: u32,
}

/// The widest vectors that the epilogues of `contraction` can store from tiles of this `layout`.
pub(super) fn lanes(task: &Task, contraction: &Contraction, layout: Layout) -> Option<Lanes> {
    let unit = layout.atom.unit()?;
    let stores = contraction.siblings.iter().flatten();
    let narrowest = stores.map(|store| task.operand(store.tensor).dtype.size() as u32).min()?;
    let columns = claret_graph::fuse::volume(&contraction.axes.n);
    let serves = |lanes: &Lanes| {
        lanes.0 >= unit.c.run()
            && layout.output.columns.is_multiple_of(strip_atoms(unit, *lanes) * unit.columns())
            && columns.is_multiple_of(lanes.0)
    };
    Lanes::up_to(VECTOR_BYTES / narrowest).find(serves)
}

/// The loads in a `sibling`'s stores that differ from row to row.
pub(super) fn row_loads(contraction: &Contraction, sibling: usize) -> Vec<&Expr> {
    let mut parts = plain_loads(contraction.siblings[sibling].iter().map(|store| &store.value));
    parts.retain(|part| part.any_var(|var| contraction.axes.m.contains(var)));
    parts
}

fn strip_atoms(unit: MatrixUnit, lanes: Lanes) -> u32 {
    lanes.0 / unit.c.run()
}

impl<'e, 'k> RegisterEpilogue<'e, 'k> {
    /// Issues as many of its loads as there are registers for.
    pub fn start(block: &'e Block<'e, 'k>, sums: &'e Accumulators<'e, 'k>, sibling: usize) -> Self {
        let unit = block.layout.atom.unit().expect("the atom is a unit");
        let lanes = lanes(block.e.task, block.contraction, block.layout).expect("the config fits");
        let mut epilogue = Self { block, sums, unit, sibling, lanes, early: Vec::new() };
        if block.contraction.siblings.len() == 1 {
            let room = MOST_REGISTERS.saturating_sub(sums.all().count() as u32);
            let count = room.checked_div(epilogue.strip_registers()).unwrap_or(0);
            epilogue.early =
                (0..count.min(epilogue.strips())).map(|strip| epilogue.load(strip)).collect();
        }
        epilogue
    }

    fn stores(&self) -> &'e [Store] {
        &self.block.contraction.siblings[self.sibling]
    }

    fn strips(&self) -> u32 {
        self.block.layout.output.columns / self.strip_columns()
    }

    fn strip_columns(&self) -> u32 {
        strip_atoms(self.unit, self.lanes) * self.unit.columns()
    }

    fn row_loads(&self) -> Vec<&'e Expr> {
        row_loads(self.block.contraction, self.sibling)
    }

    /// The registers that its [`row_loads`] fill in one strip.
    fn strip_registers(&self) -> u32 {
        let columns = &self.block.contraction.axes.n;
        let registers = |load: &Expr| {
            let Kind::Load(tensor, _) = load.kind() else { unreachable!("it is a load") };
            let is_vector = load.any_var(|var| columns.contains(var));
            let size = self.block.e.task.operand(*tensor).dtype.size() as u32;
            if is_vector { (self.lanes.0 * size).div_ceil(4) } else { 1 }
        };
        self.rows().count() as u32 * self.row_loads().into_iter().map(registers).sum::<u32>()
    }

    fn rows(&self) -> impl Iterator<Item = Row> + use<> {
        let atoms = self.block.layout.tiling.split.atoms;
        let firsts = (0..self.unit.c.elements()).step_by(self.unit.c.run() as usize);
        iproduct!(0..atoms.down, firsts)
            .map(move |(down, register)| Row { atom: down * atoms.across, register })
    }

    /// The number in its row of the work-item's vector in a `strip`.
    fn chunk(&self, strip: u32) -> Index {
        let own = self.unit.c.position(&self.sums.lane, 0).column / self.unit.c.run();
        own + strip * self.strip_columns() / self.lanes.0
    }

    /// The work-item's vectors in a `strip`, with their loads issued.
    fn load(&self, strip: u32) -> Vec<Vector<'e, 'k>> {
        let vector = |Row { atom, register }| {
            let row = self.sums.position(atom, register).row;
            let chunk = self.chunk(strip);
            let mut vector = Vector::new(self.block, self.lanes, row, chunk, Mask::default());
            vector.evaluator.preload(self.row_loads(), &vector.point, &vector.mask);
            vector
        };
        self.rows().map(vector).collect()
    }

    /// The vector of one `result`'s sums in a `strip` of a `row`.
    fn sums(&self, result: u32, strip: u32, row: Row) -> Value<'k> {
        let atoms = strip_atoms(self.unit, self.lanes);
        let first = row.atom + (result * self.strips() + strip) * atoms;
        let registers = row.register..row.register + self.unit.c.run();
        let own = iproduct!(first..first + atoms, registers);
        let sum = |(atom, register): (u32, u32)| self.sums.sums[atom as usize][register as usize];
        self.block.e.k.pack(&own.map(|it| sum(it).get()).collect_vec())
    }

    pub fn finish(mut self) {
        let block = self.block;
        let e = block.e;
        let mine = Mask::default().only_where(&block.sibling, self.sibling);
        e.k.when(e.test(Lanes(1), &mine), || {
            let mut early = std::mem::take(&mut self.early).into_iter();
            let mut start = |strip: u32| {
                let vectors = early.next().unwrap_or_else(|| self.load(strip));
                (ColumnParts::new(block, self.stores(), self.lanes, &self.chunk(strip)), vectors)
            };
            // Each strip's loads are issued before the one before it is stored.
            let mut next = Some(start(0));
            for strip in 0..self.strips() {
                let (parts, vectors) = next.take().expect("each strip starts the next");
                next = (strip + 1 < self.strips()).then(|| start(strip + 1));
                for (vector, row) in vectors.into_iter().zip(self.rows()) {
                    let results =
                        (0..block.contraction.results).map(|it| self.sums(it, strip, row));
                    vector.prepare(results, &parts).write();
                }
            }
        });
    }
}
