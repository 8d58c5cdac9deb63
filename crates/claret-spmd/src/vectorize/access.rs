//! Loads and stores. The pattern of the addresses chooses between whole vectors, which may then be
//! transposed, and a gather or a scatter. Addresses that cannot be proved regular are tested for it as
//! the kernel runs, since strides are often arguments, and clamped indices are regular off the edges.

use smallvec::smallvec;

use super::Vectorizer;
use super::pattern::{Pattern, Record};
use crate::ir::Sign::Unsigned;
use crate::ir::{Access, Binary, Comparison, Element, Odds, Op, Stored, Type, Value, Values};
use crate::{Arm, Isa};

/// How many levels of an offset are searched for uniform terms.
const MAX_SEPARATED: u32 = 6;

/// An offset, as the sum of these.
struct Terms {
    scalar: Value,
    vector: Value,
}

/// One load or store of a gang. Each way of doing it gives the components that it loaded.
struct Transfer<'a> {
    gang: &'a Vectorizer<'a>,
    record: Record,
    /// The source's.
    root: Value,
    offset: Value,
    /// A vector for each component, if it is a store.
    stored: Option<Values>,
}

impl Vectorizer<'_> {
    /// Each component: a scalar if the address is uniform, and otherwise a vector.
    pub(super) fn load(&self, access: Access, ty: Type, address: Value) -> Values {
        let (transfer, pattern) = self.transfer(Record { access, ty }, address, None);
        match pattern {
            Pattern::Uniform => {
                transfer.scalars(self.first(transfer.root), self.first(transfer.offset), &[])
            }
            _ => transfer.run(pattern),
        }
    }

    pub(super) fn store(&self, access: Access, address: Value, value: Value) {
        let record = Record { access, ty: self.source[value].ty };
        let (transfer, pattern) = self.transfer(record, address, Some(self.vectors(value)));
        if pattern == Pattern::Uniform && self.shape(value).is_uniform() {
            let lanes: Values =
                self.vectors(value).iter().map(|&it| self.b.extract(it, 0)).collect();
            transfer.scalars(self.first(transfer.root), self.first(transfer.offset), &lanes);
        } else {
            transfer.run(pattern);
        }
    }

    fn transfer(
        &self,
        record: Record,
        address: Value,
        stored: Option<Values>,
    ) -> (Transfer<'_>, Pattern) {
        let parts = &self.source[address].operands;
        let transfer = Transfer { gang: self, record, root: parts[0], offset: parts[1], stored };
        (transfer, record.pattern(self.source, self.shapes, address, self.isa))
    }

    /// An `I32` as the sum of a scalar and a vector. The vector is then often the same for several
    /// accesses, or throughout a loop, and is tested only once.
    fn separate(&self, old: Value, depth: u32) -> Terms {
        let b = self.b;
        let node = &self.source[old];
        let part = |position: usize| self.separate(node.operands[position], depth + 1);
        let combined = |op, left: Terms, right: Terms| Terms {
            scalar: b.binary(op, left.scalar, right.scalar),
            vector: b.binary(op, left.vector, right.vector),
        };
        let uniform_operand = node.operands.iter().rposition(|&it| self.shape(it).is_uniform());
        match (self.shape(old).stride(), node.op, uniform_operand) {
            (Some(stride), ..) => Terms { scalar: self.first(old), vector: self.ramp(stride) },
            (None, Op::Binary(op @ (Binary::Add | Binary::Sub)), _) if depth < MAX_SEPARATED => {
                combined(op, part(0), part(1))
            }
            (None, Op::Binary(Binary::Mul), Some(at)) if depth < MAX_SEPARATED => {
                let factor = node.operands[at];
                combined(
                    Binary::Mul,
                    part(1 - at),
                    Terms { scalar: self.first(factor), vector: self.vector(factor) },
                )
            }
            _ => Terms { scalar: b.zero(Type::I32), vector: self.vector(old) },
        }
    }
}

impl Transfer<'_> {
    fn run(&self, pattern: Pattern) -> Values {
        let scattered = || self.scattered();
        match pattern {
            Pattern::Uniform | Pattern::Unrelated => self.one_by_one(),
            Pattern::Scattered => scattered(),
            Pattern::Records(count) => {
                let offset = self.gang.first(self.offset);
                self.either(self.mask_allows(count), || self.records(offset, count), scattered)
            }
            Pattern::Reversed => self.either(self.is_full(), || self.reversed(), scattered),
            Pattern::Unproved => self.tested(),
        }
    }

    fn is_full(&self) -> Value {
        self.gang.b.none(self.gang.b.not(self.gang.mask))
    }

    /// Whether records of `count` elements can be moved as whole vectors.
    fn mask_allows(&self, count: usize) -> Value {
        let is_masked = count == 1 && self.record.is_maskable(self.gang.isa);
        if is_masked { self.gang.b.constant(Type::BOOL, 1) } else { self.is_full() }
    }

    fn either(
        &self,
        condition: Value,
        fast: impl Fn() -> Values,
        slow: impl Fn() -> Values,
    ) -> Values {
        self.gang.b.branch_with(Odds::MostlyThen, condition, |arm| {
            if arm == Arm::Then { fast() } else { slow() }
        })
    }

    fn tested(&self) -> Values {
        let gang = self.gang;
        let b = gang.b;
        let Terms { scalar, vector } = gang.separate(self.offset, 0);
        let lead = b.extract(vector, 0);
        let first = b.binary(Binary::Add, scalar, lead);
        let has_stride = |stride| {
            let expected = b.binary(Binary::Add, b.splat(lead, gang.lanes), gang.ramp(stride));
            b.none(b.binary(Binary::And, gang.mask, b.compare(Comparison::Ne, vector, expected)))
        };
        let broadcast = || {
            let scalars = self.scalars(gang.first(self.root), first, &[]);
            scalars.iter().map(|&it| b.splat(it, gang.lanes)).collect()
        };
        let is_uniform = if self.stored.is_none() { has_stride(0) } else { b.zero(Type::BOOL) };
        let count = self.record.components();
        let is_consecutive =
            b.binary(Binary::And, has_stride(self.record.size()), self.mask_allows(count));
        self.either(
            is_consecutive,
            || self.records(first, count),
            || self.either(is_uniform, broadcast, || self.scattered()),
        )
    }

    fn address(&self, root: Value, offset: Value, bytes: i32) -> Value {
        let b = self.gang.b;
        b.add_node(Op::Address, Type::I64, &[root, b.with(Binary::Add, offset, bytes.into())])
    }

    /// Stores `value` if there is one, and otherwise loads so many `lanes`.
    fn load_or_store(
        &self,
        address: Value,
        lanes: u8,
        value: Option<Value>,
        mask: Option<Value>,
    ) -> Option<Value> {
        let b = self.gang.b;
        let operands: Values = [address].into_iter().chain(value).chain(mask).collect();
        if value.is_some() {
            b.perform(Op::Store(self.record.access), &operands);
            return None;
        }
        Some(b.add_node(
            Op::Load(self.record.access),
            self.record.ty.element.vector(lanes),
            &operands,
        ))
    }

    /// Moves one work-item's record. `values` are its components, if it is a store.
    fn scalars(&self, root: Value, offset: Value, values: &[Value]) -> Values {
        let component = |number: usize| {
            let address = self.address(root, offset, number as i32 * self.record.element_size());
            self.load_or_store(address, 1, values.get(number).copied(), None)
        };
        (0..self.record.components()).filter_map(component).collect()
    }

    fn one_by_one(&self) -> Values {
        let gang = self.gang;
        let mut inputs: Values = smallvec![gang.narrowest(self.root), gang.narrowest(self.offset)];
        inputs.extend(self.stored.iter().flatten().copied());
        let loaded = if self.stored.is_some() { 0 } else { self.record.components() };
        let outputs = vec![self.record.ty.element; loaded];
        gang.serially(&inputs, &outputs, |own| self.scalars(own[0], own[1], &own[2..]))
    }

    /// Consecutive records of `count` elements from `offset` on, where the mask allows that.
    fn records(&self, offset: Value, count: usize) -> Values {
        let gang = self.gang;
        let b = gang.b;
        let lanes = usize::from(gang.lanes);
        let wanted = self.record.components();
        let rows = self.stored.as_ref().map(|components| b.interleave(components, count));
        let row = |number: usize| {
            let is_wanted = |lane: i64| ((number * lanes + lane as usize) % count < wanted).into();
            // A load may take the gaps too, but for those after the last record.
            let avoids_gaps = rows.is_some() || (number + 1) * lanes > (lanes - 1) * count + wanted;
            let mask = if count == 1 && self.record.is_maskable(gang.isa) {
                Some(gang.mask)
            } else {
                avoids_gaps.then(|| b.lanes_of(gang.vector_type(Element::Bool), is_wanted))
            };
            let bytes = (number * lanes) as i32 * self.record.element_size();
            let address = self.address(gang.first(self.root), offset, bytes);
            self.load_or_store(address, gang.lanes, rows.as_ref().map(|rows| rows[number]), mask)
        };
        let loaded: Values = (0..count).filter_map(row).collect();
        if loaded.is_empty() { loaded } else { b.deinterleave(&loaded)[..wanted].into() }
    }

    fn reversed(&self) -> Values {
        let gang = self.gang;
        let last = gang.lanes - 1;
        let reverse = |vector| gang.b.shuffle(vector, vector, gang.lanes, |lane| last - lane);
        let bytes = -i32::from(last) * self.record.element_size();
        let address = self.address(gang.first(self.root), gang.first(self.offset), bytes);
        let value = self.stored.as_ref().map(|components| reverse(components[0]));
        self.load_or_store(address, gang.lanes, value, None).map(reverse).into_iter().collect()
    }

    fn scattered(&self) -> Values {
        if self.record.is_vector() {
            return self.either(self.is_full(), || self.record_by_record(), || self.one_by_one());
        }
        let gang = self.gang;
        let b = gang.b;
        let offsets = |number: usize| {
            b.with(
                Binary::Add,
                gang.vector(self.offset),
                number as i64 * i64::from(self.record.element_size()),
            )
        };
        let Some(components) = &self.stored else {
            return (0..self.record.components())
                .map(|number| self.gather(offsets(number)))
                .collect();
        };
        if gang.isa != Isa::Avx512 || self.record.access.stored != Stored::Whole {
            return self.one_by_one();
        }
        for (number, &vector) in components.iter().enumerate() {
            b.perform(Op::Scatter, &[gang.first(self.root), offsets(number), vector, gang.mask]);
        }
        Values::new()
    }

    /// A narrow element comes from the aligned word that holds it, which is never on another page.
    fn gather(&self, offsets: Value) -> Value {
        let gang = self.gang;
        let b = gang.b;
        let root = gang.first(self.root);
        let ty = gang.vector_type(self.record.ty.element);
        if self.record.access.is_volatile {
            b.perform(Op::Fence, &[]);
        }
        if self.record.access.stored == Stored::Whole {
            return b.add_node(Op::Gather, ty, &[root, offsets, gang.mask]);
        }
        let excess = b.with(Binary::And, b.resize(Element::I32, Unsigned, root), 3);
        let offsets = b.binary(Binary::Add, offsets, b.splat(excess, gang.lanes));
        let aligned = |it| b.with(Binary::And, it, -4);
        let words = b.add_node(Op::Gather, ty, &[aligned(root), aligned(offsets), gang.mask]);
        let shift = b.with(Binary::Shl, b.with(Binary::And, offsets, 3), 3);
        b.wrap(self.record.access.stored, b.binary(Binary::Shr(Unsigned), words, shift))
    }

    /// Moves each record of a full gang as vectors, which are transposed.
    fn record_by_record(&self) -> Values {
        let gang = self.gang;
        let b = gang.b;
        let count = self.record.components();
        let piece_lanes = count.min(gang.lanes.into());
        let pieces =
            self.stored.as_ref().map(|it| b.regroup(&b.interleave(it, count), piece_lanes));
        let offsets = self.lane_offsets();
        let piece = |number: usize| {
            let element = number * piece_lanes;
            let bytes = (element % count) as i32 * self.record.element_size();
            let address = self.address(gang.first(self.root), offsets[element / count], bytes);
            self.load_or_store(
                address,
                piece_lanes as u8,
                pieces.as_ref().map(|pieces| pieces[number]),
                None,
            )
        };
        let loaded: Values = (0..count * offsets.len() / piece_lanes).filter_map(piece).collect();
        if loaded.is_empty() {
            loaded
        } else {
            b.deinterleave(&b.regroup(&loaded, gang.lanes.into()))
        }
    }

    /// The offset of each work-item, as a scalar.
    fn lane_offsets(&self) -> Values {
        let gang = self.gang;
        let b = gang.b;
        let lanes = 0..i64::from(gang.lanes);
        if let Some(stride) = gang.shape(self.offset).stride() {
            return lanes
                .map(|lane| b.with(Binary::Add, gang.first(self.offset), lane * i64::from(stride)))
                .collect();
        }
        let stack = b.stack(4 * u32::from(gang.lanes));
        b.store(Access::WHOLE, stack, gang.vector(self.offset));
        lanes
            .map(|lane| b.load(Access::WHOLE, Type::I32, b.with(Binary::Add, stack, 4 * lane)))
            .collect()
    }
}
