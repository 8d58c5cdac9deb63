//! Scalar replacement of aggregates: a slot that is only used at constant offsets becomes variables.
//!
//! Each variable is a *cell*: the bytes of one of the widest accesses. A narrower access takes some of
//! its lanes. Where lanes of several sizes overlap, as in a union, the cells are the smallest lanes.

use std::collections::BTreeMap;

use smallvec::smallvec;

use super::rewrite::{Renaming, Rule};
use super::slots::{SlotUsage, Usage, Use};
use crate::Builder;
use crate::ir::Sign::Unsigned;
use crate::ir::{Binary, Conversion, Element, Function, Op, Stored, Type, Value, Values, Variable};

/// A larger array does better in memory, since its cells would only be spilled.
const MAX_CELLS: usize = 512;

#[derive(Clone, Copy)]
struct Cell<V = Variable> {
    variable: V,
    ty: Type,
    lane_size: u32,
}

impl<V> Cell<V> {
    fn size(&self) -> i64 {
        i64::from(self.lane_size) * i64::from(self.ty.lanes)
    }
}

/// The cells of a slot, by their offsets.
type Cells<V = Variable> = BTreeMap<i64, Cell<V>>;

pub(super) struct Promotion<'a> {
    builder: &'a Builder,
    usage: &'a Usage,
    slots: Vec<Option<Cells>>,
}

impl<'a> Promotion<'a> {
    pub fn new(builder: &'a Builder, usage: &'a Usage) -> Self {
        let declare = |(offset, cell): (i64, Cell<()>)| {
            (
                offset,
                Cell {
                    variable: builder.variable(cell.ty),
                    ty: cell.ty,
                    lane_size: cell.lane_size,
                },
            )
        };
        let promoted = |slot| Some(cells(slot)?.into_iter().map(declare).collect());
        Self { builder, usage, slots: usage.slots.iter().map(promoted).collect() }
    }

    pub fn is_empty(&self) -> bool {
        self.slots.iter().all(Option::is_none)
    }
}

fn cells(slot: &SlotUsage) -> Option<Cells<()>> {
    if slot.escapes || slot.uses.is_empty() {
        return None;
    }
    let mut uses =
        slot.uses.iter().map(|it| Some((it.offset?, *it))).collect::<Option<Vec<_>>>()?;
    uses.sort_by_key(|(offset, access)| (*offset, std::cmp::Reverse(access.ty.lanes)));
    widest_cells(&uses).or_else(|| smallest_cells(&uses)).filter(|cells| cells.len() <= MAX_CELLS)
}

fn widest_cells(uses: &[(i64, Use)]) -> Option<Cells<()>> {
    let mut cells = Cells::new();
    for &(offset, access) in uses {
        let own = Cell { variable: (), ty: access.ty, lane_size: access.lane_size() };
        match cells.last_key_value().filter(|&(start, cell)| offset < start + cell.size()) {
            None => _ = cells.insert(offset, own),
            Some((start, cell)) => {
                let is_aligned = (offset - start) % i64::from(cell.lane_size) == 0;
                let is_inside = offset + own.size() <= start + cell.size();
                if !(cell.lane_size == own.lane_size && is_aligned && is_inside) {
                    return None;
                }
            }
        }
    }
    Some(cells)
}

fn smallest_cells(uses: &[(i64, Use)]) -> Option<Cells<()>> {
    let lane_size = uses.iter().map(|(_, access)| access.lane_size()).min()?;
    let ty = if lane_size == 8 { Type::I64 } else { Type::I32 };
    let mut cells = Cells::new();
    for &(offset, access) in uses {
        if offset % i64::from(lane_size) != 0 {
            return None;
        }
        let end = offset + i64::from(access.lane_size()) * i64::from(access.ty.lanes);
        let starts = (offset..end).step_by(lane_size as usize);
        cells.extend(starts.map(|start| (start, Cell { variable: (), ty, lane_size })));
    }
    Some(cells)
}

/// The cells of one slot, as memory.
struct Memory<'a> {
    b: &'a Builder,
    cells: &'a Cells,
}

impl Memory<'_> {
    /// The cell that holds the byte at `offset`, and the lane that does.
    fn find(&self, offset: i64) -> (Cell, u8) {
        let (start, cell) = self.cells.range(..=offset).next_back().expect("each use has cells");
        (*cell, ((offset - start) / i64::from(cell.lane_size)) as u8)
    }

    fn reinterpreted(&self, x: Value, to: Element) -> Value {
        let b = self.b;
        match (b.type_of(x).element, to) {
            (from, _) if from == to => x,
            (Element::Pointer, _) => {
                b.bitcast(to, b.convert(Conversion::ToAddress, Element::I64, x))
            }
            (_, Element::Pointer) => {
                b.convert(Conversion::FromAddress, to, b.bitcast(Element::I64, x))
            }
            _ => b.bitcast(to, x),
        }
    }

    fn load(&self, offset: i64, ty: Type, stored: Stored) -> Value {
        let b = self.b;
        let size = stored.size(ty.element);
        let (cell, _) = self.find(offset);
        if cell.lane_size == size && cell.ty.lanes == ty.lanes {
            return b.wrap(stored, self.reinterpreted(b.read(cell.variable), ty.element));
        }
        let lane =
            |lane| self.load_lane(offset + i64::from(lane) * i64::from(size), ty.element, size);
        b.wrap(stored, b.pack(&(0..ty.lanes).map(lane).collect::<Values>()))
    }

    fn load_lane(&self, offset: i64, element: Element, size: u32) -> Value {
        let b = self.b;
        let (cell, lane) = self.find(offset);
        if cell.lane_size == size {
            return self.reinterpreted(b.extract(b.read(cell.variable), lane), element);
        }
        let integer = if size == 8 { Element::I64 } else { Element::I32 };
        let piece = |start: u32| {
            let bits = b.read(self.find(offset + i64::from(start)).0.variable);
            let bits = b.with(Binary::And, bits, (1 << (8 * cell.lane_size)) - 1);
            b.with(Binary::Shl, b.resize(integer, Unsigned, bits), (8 * start).into())
        };
        let pieces = (0..size).step_by(cell.lane_size as usize).map(piece);
        let whole = pieces.reduce(|low, high| b.binary(Binary::Or, low, high));
        self.reinterpreted(whole.expect("a lane has bytes"), element)
    }

    fn store(&self, offset: i64, value: Value, stored: Stored) {
        let b = self.b;
        let ty = b.type_of(value);
        let size = stored.size(ty.element);
        let (cell, first) = self.find(offset);
        if cell.lane_size != size {
            for (lane, scalar) in (0..).zip(b.unpack(value)) {
                self.store_pieces(offset + lane * i64::from(size), scalar, size, cell);
            }
            return;
        }
        let value = self.reinterpreted(value, cell.ty.element);
        if cell.ty.lanes == ty.lanes {
            b.write(cell.variable, value);
        } else if cell.ty.is_vector() {
            let mut lanes = b.unpack(b.read(cell.variable));
            lanes[first.into()..][..ty.lanes.into()].copy_from_slice(&b.unpack(value));
            b.write(cell.variable, b.pack(&lanes));
        } else {
            for (lane, scalar) in (0..).zip(b.unpack(value)) {
                b.write(self.find(offset + lane * i64::from(size)).0.variable, scalar);
            }
        }
    }

    /// Stores a scalar of `size` bytes in smaller cells, which are all like `cell`.
    fn store_pieces(&self, offset: i64, scalar: Value, size: u32, cell: Cell) {
        let b = self.b;
        let bits = self.reinterpreted(scalar, if size == 8 { Element::I64 } else { Element::I32 });
        for start in (0..size).step_by(cell.lane_size as usize) {
            let piece = b.with(Binary::Shr(Unsigned), bits, (8 * start).into());
            let variable = self.find(offset + i64::from(start)).0.variable;
            b.write(variable, b.resize(Element::I32, Unsigned, piece));
        }
    }
}

impl Rule for Promotion<'_> {
    fn replace(&mut self, source: &Function, old: Value, renaming: &Renaming) -> Option<Values> {
        let node = &source[old];
        let (Op::Load(access) | Op::Store(access)) = node.op else { return None };
        let place = self.usage.places.get(&node.operands[0])?;
        let memory = Memory { b: self.builder, cells: self.slots[place.slot.index()].as_ref()? };
        match node.operands.get(1) {
            None => Some(smallvec![memory.load(place.offset?, node.ty, access.stored)]),
            Some(&value) => {
                memory.store(place.offset?, renaming.get(value), access.stored);
                Some(Values::new())
            }
        }
    }
}
