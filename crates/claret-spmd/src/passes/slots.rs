//! Finds how each slot of private memory is used.

use rustc_hash::FxHashMap;

use crate::ir::{Function, Item, Op, Slot, Stored, Type, Value};

/// Where a pointer points.
#[derive(Clone, Copy)]
pub(super) struct Place {
    pub slot: Slot,
    /// `None` if it is not a constant.
    pub offset: Option<i64>,
}

/// A load or a store.
#[derive(Clone, Copy)]
pub(super) struct Use {
    pub offset: Option<i64>,
    pub ty: Type,
    pub stored: Stored,
}

impl Use {
    /// The bytes of each lane.
    pub fn lane_size(self) -> u32 {
        self.stored.size(self.ty.element)
    }
}

#[derive(Clone, Default)]
pub(super) struct SlotUsage {
    pub uses: Vec<Use>,
    /// Whether a pointer to it goes where it cannot be followed.
    pub escapes: bool,
}

pub(super) struct Usage {
    pub places: FxHashMap<Value, Place>,
    pub slots: Vec<SlotUsage>,
}

impl Usage {
    pub fn of(function: &Function) -> Self {
        let slots = vec![SlotUsage::default(); function.slots.len()];
        let mut usage = Self { places: FxHashMap::default(), slots };
        if !function.slots.is_empty() {
            function.body.walk(&mut |item| match item {
                Item::Do(value) => usage.node(function, value),
                Item::Construct(construct) => usage.escape(construct.operands()),
                Item::Jump(jump) => usage.escape(&jump.arguments),
            });
        }
        usage
    }

    fn escape(&mut self, values: &[Value]) {
        for place in values.iter().filter_map(|value| self.places.get(value)) {
            self.slots[place.slot.index()].escapes = true;
        }
    }

    fn node(&mut self, function: &Function, value: Value) {
        let node = &function[value];
        let place = node.operands.first().and_then(|pointer| self.places.get(pointer)).copied();
        match (node.op, place) {
            (Op::Slot(slot), _) => _ = self.places.insert(value, Place { slot, offset: Some(0) }),
            (Op::Advance, Some(place)) => {
                let bytes = place.offset.zip(function.as_integer(node.operands[1]));
                let offset =
                    bytes.map(|(a, b)| a.saturating_add(b).clamp(i32::MIN.into(), i32::MAX.into()));
                self.places.insert(value, Place { offset, ..place });
            }
            (Op::Load(access) | Op::Store(access), Some(Place { slot, offset })) => {
                let ty = node.operands.get(1).map_or(node.ty, |&stored| function[stored].ty);
                self.slots[slot.index()].uses.push(Use { offset, ty, stored: access.stored });
                self.escape(&node.operands[1..]);
            }
            _ => self.escape(&node.operands),
        }
    }
}
