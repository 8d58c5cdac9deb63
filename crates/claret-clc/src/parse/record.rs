//! Structs, unions and enumerations.

use claret_kernel::{DType, Scalar};

use super::attribute::Attributes;
use super::{Entity, Parser};
use crate::diagnostic::{Location, Result, fail};
use crate::token::{Symbol, Token};
use crate::types::{Layout, Member, Qualified, Record, RecordId, Type};

/// A member that has no offset yet.
struct Field {
    name: Option<Symbol>,
    at: Location,
    ty: Qualified,
    attributes: Attributes,
}

impl Parser<'_> {
    fn tag(&mut self) -> Result<Option<Token>> {
        if self.sees("{") { Ok(None) } else { self.identifier().map(Some) }
    }

    /// What follows the `keyword`, which is `struct` or `union`.
    pub(super) fn record(&mut self, keyword: Token) -> Result<Type> {
        let mut attributes = Attributes::default();
        self.attributes(&mut attributes)?;
        let tag = self.tag()?;
        let id = self.tagged_record(keyword, tag)?;
        if !self.eat("{") {
            return Ok(Type::Record(id));
        }
        let mut fields = Vec::new();
        while !self.eat("}") {
            if !self.eat(";") {
                self.fields(&mut fields)?;
            }
        }
        self.attributes(&mut attributes)?;
        let record = self.tree.types.record(id);
        if record.layout.is_some() {
            return fail(keyword.at, format!("'{}' is already defined", record.name));
        }
        self.lay_out(id, &fields, &attributes)?;
        self.check_type(Type::Record(id), keyword.at)
    }

    fn tagged_record(&mut self, keyword: Token, tag: Option<Token>) -> Result<RecordId> {
        let is_union = keyword.fixed() == "union";
        let is_declaration = self.sees("{") || self.sees(";");
        let known = tag.and_then(|tag| {
            if is_declaration {
                self.tags.get_in_innermost(tag.symbol)
            } else {
                self.tags.get(tag.symbol)
            }
        });
        match known {
            Some(Type::Record(id)) if self.tree.types.record(id).is_union == is_union => Ok(id),
            Some(_) => fail(keyword.at, "this tag is already that of another kind of type"),
            None => {
                let text = tag.map_or("(unnamed)".into(), |tag| self.symbols.text(tag.symbol));
                let name = format!("{} {text}", keyword.fixed());
                let id = self.tree.types.add_record(Record { name, is_union, ..Record::default() });
                if let Some(tag) = tag {
                    self.tags.declare(tag.symbol, Type::Record(id));
                }
                Ok(id)
            }
        }
    }

    /// One declaration of members.
    fn fields(&mut self, fields: &mut Vec<Field>) -> Result<()> {
        let at = self.at();
        let specifiers = self.specifiers(Attributes::default())?;
        if self.eat(";") {
            let is_unnamed = |id| self.tree.types.record(id).name.ends_with(')');
            if matches!(specifiers.ty.ty, Type::Record(id) if is_unnamed(id)) {
                fields.push(Field {
                    name: None,
                    at,
                    ty: specifiers.ty,
                    attributes: specifiers.attributes,
                });
            }
            return Ok(());
        }
        loop {
            let declared = self.declarator(&specifiers)?;
            if self.sees(":") {
                return fail(self.at(), "OpenCL C has no bit-fields");
            }
            let name = declared.required_name()?;
            let mut ty = declared.object_type()?;
            if let Type::Array(element, None) = ty.ty {
                ty.ty = Type::Array(element, Some(0));
            }
            self.complete_layout(ty, name.at)?;
            let attributes = declared.attributes;
            fields.push(Field { name: Some(name.symbol), at: name.at, ty, attributes });
            if !self.eat(",") {
                return if self.sees("}") { Ok(()) } else { self.expect(";") };
            }
        }
    }

    fn lay_out(&mut self, id: RecordId, fields: &[Field], attributes: &Attributes) -> Result<()> {
        let types = &mut self.tree.types;
        let mut record = std::mem::take(types.record_mut(id));
        let mut size = 0_u64;
        let mut alignment = u64::from(attributes.alignment.max(1));
        for (position, field) in fields.iter().enumerate() {
            let mut ty = field.ty;
            ty.qualifiers.is_packed = attributes.is_packed || field.attributes.is_packed;
            let layout = types.layout_of(ty);
            let natural = if ty.qualifiers.is_packed { 1 } else { layout.alignment };
            let wanted = natural.max(field.attributes.alignment.into());
            let offset = if record.is_union { 0 } else { size.next_multiple_of(wanted) };
            size = size.max(offset + layout.size);
            alignment = alignment.max(wanted);
            record.depth = record.depth.max(types.depth(ty.ty) + 1);
            let member = Member { name: field.name, ty, offset };
            record.members.push(member);
            if layout.size > 0 {
                record.stored.push(member);
            }
            let names = match (field.name, ty.ty) {
                (None, Type::Record(inner)) => {
                    types.record(inner).positions.keys().copied().collect()
                }
                (name, _) => Vec::from_iter(name),
            };
            for name in names {
                if record.positions.insert(name, position).is_some() {
                    let name = self.symbols.text(name);
                    return fail(field.at, format!("there is already a member '{name}'"));
                }
            }
        }
        record.layout = Some(Layout { size: size.next_multiple_of(alignment), alignment });
        *types.record_mut(id) = record;
        Ok(())
    }

    /// What follows `enum`. As in clang, the type is unsigned unless a value is negative.
    pub(super) fn enumeration(&mut self) -> Result<Type> {
        self.attributes(&mut Attributes::default())?;
        let tag = self.tag()?;
        if !self.eat("{") {
            let known = tag.and_then(|tag| self.tags.get(tag.symbol));
            return Ok(known.filter(|ty| ty.is_integer()).unwrap_or(Type::UINT));
        }
        let mut next = 0_i64;
        let mut least = 0;
        let mut greatest = 0;
        while !self.eat("}") {
            let name = self.identifier()?;
            self.attributes(&mut Attributes::default())?;
            let value = if self.eat("=") { self.integer_constant()?.to_i64() } else { next };
            let dtype = narrowest(value, value, [DType::I32, DType::U32]);
            self.declare(name, Entity::Enumerator(Scalar::int(dtype, value)))?;
            least = value.min(least);
            greatest = value.max(greatest);
            next = value.wrapping_add(1);
            if !self.sees("}") {
                self.expect(",")?;
            }
        }
        let ty = Type::scalar(narrowest(least, greatest, [DType::U32, DType::I32]));
        match tag {
            Some(tag) if self.tags.declare(tag.symbol, ty).is_some() => {
                fail(tag.at, "this tag is already defined")
            }
            _ => Ok(ty),
        }
    }
}

/// The first of the `candidates` that holds both values, or else `long`.
fn narrowest(least: i64, greatest: i64, candidates: [DType; 2]) -> DType {
    let holds = |dtype, value| Scalar::int(dtype, value).to_i64() == value;
    candidates.into_iter().find(|&it| holds(it, least) && holds(it, greatest)).unwrap_or(DType::I64)
}
