//! Answers a work-item's queries from where its gang is, and its lane.
//!
//! Masks that change nothing tell later passes what a variant guarantees: that ids are small, and
//! that a gang starts on a multiple of its lanes.

use crate::abi::{MAX_GROUP_ITEMS, field};
use crate::ir::Sign::Unsigned;
use crate::ir::{Binary, Coordinate, Element, Op, Query, Type, Value};
use crate::variant::MAX_SMALL_ID;
use crate::{Builder, Grouping, Variant};

pub(super) fn answer(builder: &Builder, variant: Variant, query: Query, dimension: u8) -> Value {
    let element = if variant.is_huge { Element::I64 } else { Element::I32 };
    let answer = Locator { b: builder, variant, dimension, element }.answer(query);
    builder.resize(Element::I64, Unsigned, answer)
}

struct Locator<'a> {
    b: &'a Builder,
    variant: Variant,
    dimension: u8,
    /// What ids are computed in.
    element: Element,
}

impl Locator<'_> {
    fn answer(&self, query: Query) -> Value {
        let b = self.b;
        let add = |x, y| b.binary(Binary::Add, x, y);
        let is_alone = self.variant.grouping == Grouping::Items;
        match query {
            Query::Dimensions => b.argument(Type::I32, field::DIMENSIONS),
            Query::GlobalOffset => self.small(self.field(field::GLOBAL_OFFSET)),
            Query::GlobalSize => self.aligned(self.small(self.field(field::GLOBAL_SIZE))),
            Query::GroupCount if is_alone => self.answer(Query::GlobalSize),
            Query::GroupCount => self.small(self.field(field::GROUP_COUNT)),
            Query::LocalSize if is_alone => b.int(Type::I32, 1),
            Query::LocalSize => self.local_size(),
            Query::GroupId if is_alone => self.plus_lane(self.small(self.origin(Coordinate::Item))),
            Query::GroupId => self.small(self.origin(Coordinate::Group)),
            Query::LocalId if is_alone => b.zero(Type::I32),
            Query::LocalId => self.plus_lane(self.first_local_id()),
            Query::GlobalId => {
                let first = if is_alone {
                    self.origin(Coordinate::Item)
                } else {
                    let group =
                        b.binary(Binary::Mul, self.origin(Coordinate::Group), self.local_size());
                    add(group, self.first_local_id())
                };
                self.plus_lane(self.small(add(self.field(field::GLOBAL_OFFSET), first)))
            }
        }
    }

    fn is_on_axis(&self) -> bool {
        self.dimension == self.variant.axis
    }

    fn field(&self, start: usize) -> Value {
        self.b.argument(
            self.element.vector(1),
            start + size_of::<u64>() * usize::from(self.dimension),
        )
    }

    fn origin(&self, coordinate: Coordinate) -> Value {
        let origin = self.b.add_node(Op::Origin(coordinate, self.dimension), Type::I64, &[]);
        self.b.resize(self.element, Unsigned, origin)
    }

    fn small(&self, id: Value) -> Value {
        if self.variant.is_huge { id } else { self.b.with(Binary::And, id, MAX_SMALL_ID as i64) }
    }

    fn aligned(&self, id: Value) -> Value {
        let is_aligned = self.is_on_axis() && self.variant.is_whole;
        if is_aligned { self.b.with(Binary::And, id, -i64::from(self.variant.lanes)) } else { id }
    }

    fn local_size(&self) -> Value {
        let is_one_gang = self.variant.grouping == Grouping::OneGang;
        if is_one_gang && (!self.is_on_axis() || self.variant.is_whole) {
            let size = if self.is_on_axis() { self.variant.lanes } else { 1 };
            return self.b.int(self.element.vector(1), size.into());
        }
        let size = self.field(field::LOCAL_SIZE);
        self.aligned(self.b.with(Binary::And, size, 2 * MAX_GROUP_ITEMS as i64 - 1))
    }

    fn first_local_id(&self) -> Value {
        if self.variant.grouping == Grouping::OneGang {
            return self.b.zero(self.element.vector(1));
        }
        let lanes = if self.is_on_axis() { self.variant.lanes.into() } else { 1 };
        self.b.with(Binary::And, self.origin(Coordinate::Item), MAX_GROUP_ITEMS as i64 - lanes)
    }

    fn plus_lane(&self, first: Value) -> Value {
        if !self.is_on_axis() || self.variant.lanes == 1 {
            return first;
        }
        self.b.binary(Binary::Add, self.aligned(first), self.b.add_node(Op::Lane, Type::I32, &[]))
    }
}
