//! Initialisers, with designators and elided braces. Each becomes a flat list of parts.

use claret_kernel::{DType, Scalar};

use super::Parser;
use crate::AddressSpace;
use crate::ast::{Contents, ExprId, ExprKind, Global, Initializer, Linkage, Local, Part};
use crate::diagnostic::{Location, Result, fail};
use crate::limits::MAX_TYPE_BYTES;
use crate::token::Symbol;
use crate::types::{Qualified, Type};

/// The object that is being initialised, or something in it.
#[derive(Clone, Copy)]
struct Target {
    ty: Type,
    offset: u64,
    is_packed: bool,
}

/// An aggregate, and the position of its next element or member.
#[derive(Clone, Copy)]
struct Cursor {
    target: Target,
    position: u64,
}

impl Parser<'_> {
    /// Reads the initialiser of an object. An array with no length gets one.
    pub(super) fn initializer(&mut self, ty: &mut Qualified) -> Result<Initializer> {
        let at = self.at();
        if !matches!(ty.ty, Type::Array(_, None)) {
            self.complete_layout(*ty, at)?;
        }
        let mut initializer = Initializer::default();
        let target = Target { ty: ty.ty, offset: 0, is_packed: false };
        let length = if self.sees("{") {
            self.braced(target, &mut initializer)?
        } else {
            let value = self.assignment()?;
            self.fill(target, value, &mut initializer)?
        };
        if let Type::Array(element, None) = ty.ty {
            ty.ty = self.check_type(Type::Array(element, Some(length)), at)?;
        }
        let types = &self.tree.types;
        let sizes = initializer.parts.iter().map(|part| types.size(self.tree[part.value].ty));
        initializer.has_gaps |= sizes.fold(0, u64::saturating_add) < types.size(ty.ty);
        Ok(initializer)
    }

    /// The characters of `value`, if it is a string and `ty` is an array that it can fill.
    fn characters_for(&self, ty: Type, value: ExprId) -> Option<&[u8]> {
        let (Type::Array(element, _), &ExprKind::Global(global)) = (ty, &self.tree[value].kind)
        else {
            return None;
        };
        let element = self.tree.types.inner(element).ty.number()?;
        match &self.tree[global].contents {
            Some(Contents::Bytes(bytes)) if element.size() == 1 => Some(bytes),
            _ => None,
        }
    }

    /// Has `value` initialise all of `target`. Gives the length of a string.
    fn fill(
        &mut self,
        target: Target,
        value: ExprId,
        initializer: &mut Initializer,
    ) -> Result<u64> {
        let Target { ty, offset, is_packed } = target;
        let (Type::Array(element, room), Some(bytes)) = (ty, self.characters_for(ty, value)) else {
            let value = self.convert(value, ty)?;
            initializer.parts.push(Part { offset, value, is_packed });
            return Ok(1);
        };
        let length = room.unwrap_or(u64::MAX).min(bytes.len() as u64);
        let start = Type::Array(element, Some(length));
        let value = self.add(ExprKind::Member(value, 0), start, self.tree[value].at);
        initializer.parts.push(Part { offset, value, is_packed });
        Ok(length)
    }

    /// What the cursor is at, unless it is at the end.
    fn child(&self, Cursor { target, position }: Cursor) -> Option<Target> {
        let types = &self.tree.types;
        match target.ty {
            Type::Array(element, length) if position < length.unwrap_or(MAX_TYPE_BYTES) => {
                let ty = types.inner(element).ty;
                let offset =
                    position.checked_mul(types.size(ty)).filter(|&it| it < MAX_TYPE_BYTES)?;
                Some(Target { ty, offset: target.offset + offset, ..target })
            }
            Type::Record(id) => {
                let member = types.record(id).members.get(usize::try_from(position).ok()?)?;
                let is_packed = target.is_packed || member.ty.qualifiers.is_packed;
                Some(Target { ty: member.ty.ty, offset: target.offset + member.offset, is_packed })
            }
            _ => None,
        }
    }

    fn step(&self, cursor: &mut Cursor) {
        let is_union =
            matches!(cursor.target.ty, Type::Record(id) if self.tree.types.record(id).is_union);
        cursor.position = if is_union { u64::MAX } else { cursor.position.saturating_add(1) };
    }

    /// Reads a list in braces, and gives how many elements it reaches.
    fn braced(&mut self, target: Target, initializer: &mut Initializer) -> Result<u64> {
        self.nested(|this| {
            let at = this.next().at;
            if target.ty.is_aggregate() {
                return this.elements(target, initializer);
            }
            if this.sees("{") {
                this.braced(target, initializer)?;
                this.eat(",");
                return this.expect("}").map(|()| 1);
            }
            let mut values = this.list("}", Self::assignment)?;
            let value = match (target.ty, &values[..]) {
                (Type::Number(vector), _) if vector.is_vector() => {
                    for _ in this.lanes_of(&values)..vector.lanes.into() {
                        values.push(this.constant(Scalar::zero(vector.dtype), at));
                    }
                    this.vector(vector, values, at)?
                }
                (_, []) => this.constant(Scalar::zero(DType::I32), at),
                (_, &[value]) => value,
                _ => return fail(at, "a scalar's initialiser has only one value"),
            };
            this.fill(target, value, initializer)
        })
    }

    fn elements(&mut self, target: Target, initializer: &mut Initializer) -> Result<u64> {
        // The aggregate in the braces, and those in it whose own braces are elided.
        let mut path = vec![Cursor { target, position: 0 }];
        let mut length = 0;
        while !self.eat("}") {
            let at = self.at();
            if self.sees(".") || self.sees("[") {
                path = self.designators(target)?;
                initializer.has_gaps = true;
            }
            while path.len() > 1 && self.child(path[path.len() - 1]).is_none() {
                path.pop();
                self.step(path.last_mut().expect("one is left"));
            }
            let Some(mut child) = self.child(path[path.len() - 1]) else {
                self.sources.warn(at, "this initialiser has more values than its object")?;
                if self.sees("{") {
                    return self.expected("'}'");
                } else {
                    self.assignment()?
                };
                self.eat(",");
                continue;
            };
            length = length.max(path[0].position + 1);
            if self.sees("{") {
                self.braced(child, initializer)?;
            } else {
                let value = self.assignment()?;
                if length == 1 && self.characters_for(target.ty, value).is_some() {
                    self.eat(",");
                    self.expect("}")?;
                    return self.fill(target, value, initializer);
                }
                while child.ty.is_aggregate()
                    && !(matches!(child.ty, Type::Record(_)) && child.ty == self.tree[value].ty)
                    && self.characters_for(child.ty, value).is_none()
                {
                    let cursor = Cursor { target: child, position: 0 };
                    path.push(cursor);
                    child = self.designated(cursor, at)?;
                }
                self.fill(child, value, initializer)?;
            }
            self.step(path.last_mut().expect("the path is never empty"));
            if !self.sees("}") {
                self.expect(",")?;
            }
        }
        Ok(length)
    }

    fn designated(&self, cursor: Cursor, at: Location) -> Result<Target> {
        let name = || self.tree.types.name(cursor.target.ty);
        self.child(cursor).map_or_else(|| fail(at, format!("this is outside the '{}'", name())), Ok)
    }

    /// Reads designators up to their `=`, and gives the path to what they name.
    fn designators(&mut self, mut target: Target) -> Result<Vec<Cursor>> {
        let mut path = Vec::new();
        while !self.eat("=") {
            let at = self.at();
            if matches!(target.ty, Type::Array(..)) && self.eat("[") {
                let cursor = Cursor { target, position: self.count()? };
                self.expect("]")?;
                path.push(cursor);
                target = self.designated(cursor, at)?;
                continue;
            }
            if !self.eat(".") {
                return self
                    .expected(&format!("'=', or a part of '{}'", self.tree.types.name(target.ty)));
            }
            let name = self.identifier()?;
            self.member_of(target.ty, name)?;
            while let Type::Record(id) = target.ty {
                let record = self.tree.types.record(id);
                let position = record.positions[&name.symbol];
                let cursor = Cursor { target, position: position as u64 };
                path.push(cursor);
                target = self.designated(cursor, at)?;
                if record.members[position].name.is_some() {
                    break;
                }
            }
        }
        Ok(path)
    }

    /// What follows `(type)` when that is a brace.
    pub(super) fn compound_literal(&mut self, mut ty: Qualified, at: Location) -> Result<ExprId> {
        let initializer = self.initializer(&mut ty)?;
        if self.function.is_none() && ty.ty.is_aggregate() {
            return Ok(self.unnamed_global(ty.ty, Contents::Values(initializer), at));
        }
        if let (false, [part]) = (ty.ty.is_aggregate(), &initializer.parts[..])
            && (self.function.is_none() || ty.ty.is_vector())
        {
            return Ok(part.value);
        }
        ty.qualifiers.space = AddressSpace::Private;
        let local = self.tree.add(Local { is_assigned: true, ..Local::new(ty) });
        Ok(self.add_lvalue(ExprKind::Literal(local, initializer), ty, at))
    }

    pub(super) fn unnamed_global(&mut self, ty: Type, contents: Contents, at: Location) -> ExprId {
        let mut ty = Qualified::from(ty);
        ty.qualifiers.space = AddressSpace::Constant;
        let global = self.tree.add(Global {
            name: Symbol::EMPTY,
            at,
            ty,
            linkage: Linkage::Internal,
            contents: Some(contents),
            known: None,
        });
        self.tree.definitions.push(global);
        self.add_lvalue(ExprKind::Global(global), ty, at)
    }
}
