//! Where variables live, and reading and writing what an lvalue names.

use claret_kernel::DType;
use claret_spmd::abi::{ALIGNMENT, Input};
use claret_spmd::ir::{self, Binary, Comparison, Element, Op, Sign, Value, Values, Variable};

use super::Lowerer;
use crate::AddressSpace;
use crate::ast::{ExprId, ExprKind, Initializer, LocalId};
use crate::diagnostic::Location;
use crate::limits::{MAX_LOCAL_BYTES, MAX_PRIVATE_BYTES};
use crate::memory::{MAX_UNROLLED_BYTES, Object, register_type};
use crate::types::{Layout, Number, Type};

/// What stands for a variable.
#[derive(Clone, Copy)]
pub enum Binding {
    /// It never changes.
    Value(Value),
    Variable(Variable),
    /// The operation that gives its address. That value may be out of scope at the next use.
    Slot(Op),
    /// Its offset in local memory.
    Local(u64),
}

#[derive(Clone, Copy)]
enum Home {
    Value(Value),
    Variable(Variable),
    Memory(Object),
}

#[derive(Clone)]
enum Lanes {
    All,
    Picked(Box<[u8]>),
    /// One, whose number is an `I32`.
    Numbered(Value),
}

/// Some or all of the lanes of something of type `whole`.
#[derive(Clone)]
pub struct Place {
    home: Home,
    whole: Type,
    lanes: Lanes,
}

impl Place {
    fn new(home: Home, whole: Type) -> Self {
        Self { home, whole, lanes: Lanes::All }
    }

    fn vector(&self) -> Number {
        self.whole.number().unwrap_or(Number::scalar(DType::I32))
    }
}

impl Lowerer<'_> {
    /// The address of new private memory.
    pub(super) fn temporary(&mut self, layout: Layout, at: Location) -> Value {
        let alignment = layout.alignment.min(ALIGNMENT as u64);
        self.private_bytes = self.private_bytes.next_multiple_of(alignment) + layout.size;
        if self.private_bytes > MAX_PRIVATE_BYTES {
            self.fail(
                at,
                format!("a work-item's variables have more than {MAX_PRIVATE_BYTES} bytes"),
            );
            return self.b.zero(ir::Type::POINTER);
        }
        self.b.slot(layout.size.max(1) as u32, alignment as u32)
    }

    fn bind(&mut self, id: LocalId, at: Location) -> Binding {
        let local = &self.frame.tree[id];
        let layout = self.frame.tree.types.layout_of(local.ty);
        let key = self.linked(id);
        if let Some(&binding) = self.shared.get(&key) {
            return binding;
        }
        if local.ty.qualifiers.space == AddressSpace::Local {
            let offset =
                self.local_bytes.next_multiple_of(layout.alignment.clamp(4, ALIGNMENT as u64));
            self.local_bytes = offset + layout.size;
            if self.local_bytes > MAX_LOCAL_BYTES {
                self.fail(
                    at,
                    format!("the local variables have more than {MAX_LOCAL_BYTES} bytes"),
                );
            }
            return *self.shared.entry(key).or_insert(Binding::Local(offset));
        }
        if !local.is_addressed && !local.ty.ty.is_aggregate() {
            return Binding::Variable(self.b.variable(register_type(local.ty.ty)));
        }
        let address = self.temporary(layout, at);
        let binding = Binding::Slot(self.b.function()[address].op);
        if layout.size > MAX_UNROLLED_BYTES {
            self.shared.insert(key, binding);
        }
        binding
    }

    /// A variable is bound at its first use, since a jump may pass its declaration.
    pub(super) fn local(&mut self, id: LocalId, at: Location) -> Place {
        let b = self.b;
        let local = &self.frame.tree[id];
        let ty = local.ty.ty;
        if self.calls.is_empty() {
            if local.known.is_none() {
                self.fail_as_not_constant(at);
            }
            let value = local.known.map_or_else(|| self.zero(ty), |known| b.number(known, 1).value);
            return Place::new(Home::Value(value), ty);
        }
        let binding = self.frame.bindings.get(&id).copied().unwrap_or_else(|| self.bind(id, at));
        self.frame.bindings.insert(id, binding);
        let mut qualifiers = local.ty.qualifiers;
        // Nothing else can see private memory.
        qualifiers.is_volatile &= qualifiers.space == AddressSpace::Local;
        let memory = |address| Home::Memory(Object { address, qualifiers });
        let home = match binding {
            Binding::Value(address) if ty.is_aggregate() => memory(address),
            Binding::Value(value) => Home::Value(value),
            Binding::Variable(variable) => Home::Variable(variable),
            Binding::Slot(op) => memory(b.add_node(op, ir::Type::POINTER, &[])),
            Binding::Local(offset) => {
                memory(b.advance_by(b.pointer_to(Input::Scratch), offset as i64))
            }
        };
        Place::new(home, ty)
    }

    pub(super) fn declare(&mut self, id: LocalId, initializer: Option<&Initializer>, at: Location) {
        let b = self.b;
        let tree = self.frame.tree;
        let local = &tree[id];
        let ty = local.ty.ty;
        let Some(initializer) = initializer else {
            // This also says that no value is carried around a loop.
            if let Home::Variable(variable) = self.local(id, at).home {
                b.write(variable, self.zero(ty));
            }
            return;
        };
        if let (false, [part]) = (ty.is_aggregate(), &initializer.parts[..]) {
            let value = self.value(part.value);
            let is_visible = !self.frame.has_labels || b.function().is_constant(value);
            if !local.is_assigned && !local.is_addressed && is_visible {
                self.frame.bindings.insert(id, Binding::Value(value));
            } else {
                let place = self.local(id, at);
                self.write(&place, value, false);
            }
            return;
        }
        let Home::Memory(object) = self.local(id, at).home else { return };
        if initializer.has_gaps {
            object.fill(b, &tree.types, ty, None);
        }
        for part in &initializer.parts {
            let value = self.value(part.value);
            let target = object.offset(b, part.offset).packed_if(part.is_packed);
            let is_packed = self.source(part.value, value).qualifiers.is_packed;
            self.write(&Place::new(Home::Memory(target), tree[part.value].ty), value, is_packed);
        }
    }

    /// The object at `address`, which `expr` names or gives.
    pub(super) fn source(&self, expr: ExprId, address: Value) -> Object {
        let mut qualifiers = self.frame.tree[expr].object.unwrap_or_default();
        qualifiers.is_volatile &= qualifiers.space != AddressSpace::Private;
        Object { address, qualifiers }
    }

    /// The address of an lvalue or of an aggregate.
    pub(super) fn address(&mut self, expr: ExprId) -> Value {
        match self.place(expr).home {
            Home::Memory(object) => object.address,
            Home::Value(value) if self.frame.tree[expr].ty.is_aggregate() => value,
            _ => {
                self.fail_as_not_constant(self.frame.tree[expr].at);
                self.b.zero(ir::Type::POINTER)
            }
        }
    }

    pub(super) fn place(&mut self, id: ExprId) -> Place {
        let expr = &self.frame.tree[id];
        let place = self.nested(expr.at, |this| this.find_place(id));
        place.unwrap_or_else(|| Place::new(Home::Value(self.zero(expr.ty)), expr.ty))
    }

    fn find_place(&mut self, id: ExprId) -> Place {
        let b = self.b;
        let tree = self.frame.tree;
        let expr = &tree[id];
        let address = match expr.kind {
            ExprKind::Local(local) => return self.local(local, expr.at),
            ExprKind::Literal(local, ref initializer) => {
                if !self.calls.is_empty() {
                    self.declare(local, Some(initializer), expr.at);
                }
                return self.local(local, expr.at);
            }
            ExprKind::Global(global) => {
                let address = self.linker.map(|linker| linker.address_of(self.linked(global)));
                let address = address.unwrap_or(Err(String::new())).unwrap_or_else(|message| {
                    self.fail(expr.at, message);
                    0
                });
                b.constant(ir::Type::POINTER, address)
            }
            ExprKind::Dereference(pointer) => self.value(pointer),
            ExprKind::Member(whole, offset) => b.advance_by(self.address(whole), offset as i64),
            ExprKind::Swizzle(whole, ref picks) => {
                let place = self.place(whole);
                let picks = match &place.lanes {
                    Lanes::Picked(outer) => picks
                        .iter()
                        .map(|&it| *outer.get(usize::from(it)).unwrap_or(&u8::MAX))
                        .collect(),
                    _ => picks.clone(),
                };
                return Place { lanes: Lanes::Picked(picks), ..place };
            }
            ExprKind::Lane(whole, index) => {
                let place = self.place(whole);
                let mut index = self.value(index);
                if let Lanes::Picked(outer) = &place.lanes {
                    let lanes: Values =
                        outer.iter().map(|&it| b.int(ir::Type::I32, it.into())).collect();
                    index = crate::builtins::pick(b, &lanes, index);
                }
                return Place { lanes: Lanes::Numbered(index), ..place };
            }
            _ => return Place::new(Home::Value(self.value(id)), expr.ty),
        };
        Place::new(Home::Memory(self.source(id, address)), expr.ty)
    }

    /// The lane of the vector `object` that has this number.
    fn lane_of(&self, object: Object, vector: Number, number: Value) -> Place {
        let b = self.b;
        let number = b.with(Binary::And, number, i64::from(vector.lanes.next_power_of_two()) - 1);
        let index = b.resize(Element::I64, Sign::Signed, number);
        let lane = object.element(b, index, vector.dtype.size() as u64);
        Place::new(Home::Memory(lane), Type::scalar(vector.dtype))
    }

    pub(super) fn read(&self, place: &Place) -> Value {
        let b = self.b;
        let vector = place.vector();
        let whole = || match place.home {
            Home::Value(value) => value,
            Home::Variable(variable) => b.read(variable),
            Home::Memory(object) if place.whole.is_aggregate() => object.address,
            Home::Memory(_) if place.whole == Type::Void => self.zero(Type::Void),
            Home::Memory(object) => self
                .constant_at(object.address, place.whole)
                .unwrap_or_else(|| object.load(b, place.whole)),
        };
        match (&place.lanes, place.home) {
            (Lanes::All, _) => whole(),
            (&Lanes::Numbered(number), Home::Memory(object)) => {
                self.read(&self.lane_of(object, vector, number))
            }
            (&Lanes::Numbered(number), _) => crate::builtins::pick(b, &b.unpack(whole()), number),
            (Lanes::Picked(picks), Home::Memory(object)) if picks.len() == 1 => {
                self.read(&self.lane_of(object, vector, b.int(ir::Type::I32, picks[0].into())))
            }
            (Lanes::Picked(picks), _) => {
                let whole = whole();
                let lane = |&lane: &u8| b.extract(whole, lane.min(vector.lanes - 1));
                b.pack(&picks.iter().map(lane).collect::<Values>())
            }
        }
    }

    /// `is_source_packed` is about an aggregate, whose `value` is its address.
    pub(super) fn write(&self, place: &Place, value: Value, is_source_packed: bool) {
        let b = self.b;
        let vector = place.vector();
        let picked = |picks: &[u8]| -> Vec<(u8, Value)> {
            picks
                .iter()
                .copied()
                .zip(b.unpack(value))
                .filter(|(lane, _)| *lane < vector.lanes)
                .collect()
        };
        match (place.home, &place.lanes) {
            // Only after an error.
            (Home::Value(_), _) => {}
            (Home::Memory(object), Lanes::All) if place.whole.is_aggregate() => {
                let source = Object::at(value).packed_if(is_source_packed);
                object.fill(b, &self.frame.tree.types, place.whole, Some(source));
            }
            (Home::Memory(object), Lanes::All) => object.store(b, place.whole, value),
            (Home::Memory(object), &Lanes::Numbered(number)) => {
                self.write(&self.lane_of(object, vector, number), value, false);
            }
            (Home::Memory(object), Lanes::Picked(picks)) => {
                for (lane, value) in picked(picks) {
                    let number = b.int(ir::Type::I32, lane.into());
                    self.write(&self.lane_of(object, vector, number), value, false);
                }
            }
            (Home::Variable(variable), Lanes::All) => b.write(variable, value),
            (Home::Variable(variable), &Lanes::Numbered(number)) => {
                let lanes = (0..).zip(b.unpack(b.read(variable)));
                let lanes = lanes.map(|(lane, old)| {
                    b.select(b.compare_with(Comparison::Eq, number, lane), value, old)
                });
                b.write(variable, b.pack(&lanes.collect::<Values>()));
            }
            (Home::Variable(variable), Lanes::Picked(picks)) => {
                let mut lanes = b.unpack(b.read(variable));
                for (lane, value) in picked(picks) {
                    lanes[usize::from(lane)] = value;
                }
                b.write(variable, b.pack(&lanes));
            }
        }
    }
}
