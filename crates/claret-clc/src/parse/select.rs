//! Expressions that name objects and their parts.

use claret_kernel::DType;

use super::Parser;
use crate::ast::{ExprId, ExprKind, LocalId};
use crate::diagnostic::{Location, Result, fail};
use crate::token::Token;
use crate::types::{Member, Number, Qualified, Type};

/// The lanes that `name` picks from a vector of so many.
fn swizzle(name: &str, lanes: u8) -> Option<Box<[u8]>> {
    let half = 0..lanes.div_ceil(2);
    let among = |letters: &str, name: &str| -> Option<Box<[u8]>> {
        let lane = |letter| letters.find(letter).map(|it| it as u8).filter(|&it| it < lanes);
        name.chars().map(lane).collect()
    };
    let picks = match name {
        "lo" => half.collect(),
        "hi" => half.map(|lane| lane + lanes.div_ceil(2)).collect(),
        "even" => half.map(|lane| 2 * lane).collect(),
        "odd" => half.map(|lane| 2 * lane + 1).collect(),
        _ if name.starts_with(['s', 'S']) => among("0123456789abcdef", &name[1..].to_lowercase())?,
        _ => among("xyzw", name).or_else(|| among("rgba", name))?,
    };
    matches!(picks.len(), 1..=4 | 8 | 16).then_some(picks)
}

impl Parser<'_> {
    pub(super) fn member_of(&self, ty: Type, name: Token) -> Result<Member> {
        let types = &self.tree.types;
        let member = if let Type::Record(id) = ty { types.member(id, name.symbol) } else { None };
        member.map_or_else(
            || {
                let text = self.symbols.text(name.symbol);
                fail(name.at, format!("'{}' has no member '{text}'", types.name(ty)))
            },
            Ok,
        )
    }

    /// A part of `whole`, which is an lvalue if that is.
    fn part(&mut self, whole: ExprId, kind: ExprKind, ty: Qualified, at: Location) -> ExprId {
        match self.tree[whole].object {
            Some(outer) => {
                let qualifiers = outer.of_member(ty.qualifiers);
                self.add_lvalue(kind, Qualified { qualifiers, ..ty }, at)
            }
            None => self.add(kind, ty.ty, at),
        }
    }

    /// What follows a `.`.
    pub(super) fn select(&mut self, whole: ExprId) -> Result<ExprId> {
        let name = self.identifier()?;
        let ty = self.tree[whole].ty;
        if let Some(vector) = ty.number().filter(|it| it.is_vector())
            && let Some(picks) = swizzle(&self.symbols.text(name.symbol), vector.lanes)
        {
            let ty = Type::from(Number { lanes: picks.len() as u8, ..vector });
            return Ok(self.part(whole, ExprKind::Swizzle(whole, picks), ty.into(), name.at));
        }
        let member = self.member_of(ty, name)?;
        Ok(self.part(whole, ExprKind::Member(whole, member.offset), member.ty, name.at))
    }

    pub(super) fn subscript(
        &mut self,
        base: ExprId,
        index: ExprId,
        at: Location,
    ) -> Result<ExprId> {
        if let Some(vector) = self.tree[base].ty.number().filter(|it| it.is_vector()) {
            let index = self.promoted_integer(index)?;
            let index = self.coerce(index, Number::scalar(DType::I32));
            return Ok(self.part(
                base,
                ExprKind::Lane(base, index),
                Type::scalar(vector.dtype).into(),
                at,
            ));
        }
        let [base, index] = [base, index].map(|it| self.decayed(it));
        if !self.tree[base].ty.is_pointer() && !self.tree[index].ty.is_pointer() {
            return fail(at, format!("a '{}' has no elements", self.type_name_of(base)));
        }
        let address = self.operate("+", base, index, at)?;
        self.dereference(address, at)
    }

    pub(super) fn dereference(&mut self, pointer: ExprId, at: Location) -> Result<ExprId> {
        let pointer = self.decayed(pointer);
        match self.tree.types.pointee(self.tree[pointer].ty) {
            Some(pointee) => Ok(self.add_lvalue(ExprKind::Dereference(pointer), pointee, at)),
            None => fail(at, format!("a '{}' is not a pointer", self.type_name_of(pointer))),
        }
    }

    /// The variable that an lvalue is, or is part of.
    pub(super) fn variable_of(&self, mut lvalue: ExprId) -> Option<LocalId> {
        loop {
            match self.tree[lvalue].kind {
                ExprKind::Local(local) | ExprKind::Literal(local, _) => return Some(local),
                ExprKind::Swizzle(whole, _) | ExprKind::Lane(whole, _) => lvalue = whole,
                ExprKind::Member(whole, _) => lvalue = whole,
                _ => return None,
            }
        }
    }

    pub(super) fn address_of(&mut self, object: ExprId, at: Location) -> Result<ExprId> {
        let expr = &self.tree[object];
        let Some(qualifiers) = expr.object else {
            return fail(at, "this is a value, not an object, so it has no address");
        };
        if matches!(expr.kind, ExprKind::Swizzle(..) | ExprKind::Lane(..)) {
            return fail(at, "a component of a vector has no address");
        }
        let pointee = Qualified { ty: expr.ty, qualifiers };
        if let Some(local) = self.variable_of(object) {
            self.tree[local].is_addressed = true;
        }
        let pointer = self.tree.types.pointer_to(pointee);
        self.check_type(pointer, at)?;
        Ok(self.add(ExprKind::AddressOf(object), pointer, at))
    }
}
