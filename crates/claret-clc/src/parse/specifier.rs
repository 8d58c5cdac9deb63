//! What a declaration starts with: its storage class, its qualifiers and its base type.

use claret_kernel::DType;

use super::attribute::Attributes;
use super::{Entity, Parser};
use crate::diagnostic::{Result, fail};
use crate::token::{Symbol, Token};
use crate::types::{Qualified, Qualifiers, Type};
use crate::{AccessQualifier, AddressSpace, Version};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Storage {
    Unstated,
    Typedef,
    Static,
    Extern,
}

pub struct Specifiers {
    pub ty: Qualified,
    /// The name that gave the type, if it is not made of keywords.
    pub type_name: Option<Symbol>,
    pub storage: Storage,
    pub is_inline: bool,
    pub is_kernel: bool,
    pub attributes: Attributes,
}

/// The type that these keywords make, in any order.
fn arithmetic_type(mut words: Vec<&str>) -> Option<Type> {
    let sign = words.iter().position(|word| word.ends_with("signed")).map(|it| words.remove(it));
    words.sort_unstable();
    let dtype = match (&words[..], sign) {
        (["void"], None) => return Some(Type::Void),
        (["float"], None) => DType::F32,
        (["double"], None) => DType::F64,
        (["char"], _) => DType::I8,
        (["short"] | ["int", "short"], _) => DType::I16,
        (["int"], _) | ([], Some(_)) => DType::I32,
        (["long"] | ["int", "long"] | ["long", "long"] | ["int", "long", "long"], _) => DType::I64,
        _ => return None,
    };
    Some(Type::scalar(if sign == Some("unsigned") { dtype.unsigned() } else { dtype }))
}

impl Parser<'_> {
    pub(super) fn named_type(&self, token: Token) -> Option<Qualified> {
        if !token.is_identifier() {
            return None;
        }
        match self.names.get(token.symbol) {
            Some(Entity::Typedef(ty)) => Some(ty),
            Some(_) => None,
            None => {
                let name = self.symbols.text(token.symbol);
                let modern = || Type::named_in_3_0(&name).filter(|_| self.version == Version::V3_0);
                Type::named(&name).or_else(modern).map(Qualified::from)
            }
        }
    }

    pub(super) fn starts_specifiers(&self, token: Token) -> bool {
        match token.fixed() {
            "void" | "char" | "short" | "int" | "long" | "float" | "double" | "signed" => true,
            "unsigned" | "struct" | "union" | "enum" | "typeof" | "const" | "volatile" => true,
            "restrict" | "global" | "local" | "constant" | "private" | "read_only" => true,
            "write_only" | "read_write" | "typedef" | "static" | "extern" | "inline" => true,
            "kernel" | "auto" | "register" | "_Alignas" | "__attribute__" => true,
            _ => self.named_type(token).is_some(),
        }
    }

    /// Reads a qualifier, if one comes next.
    pub(super) fn qualifier(&mut self, qualifiers: &mut Qualifiers) -> Result<bool> {
        let mut space = qualifiers.space;
        match self.peek().fixed() {
            "const" => qualifiers.is_const = true,
            "volatile" => qualifiers.is_volatile = true,
            "restrict" => qualifiers.is_restrict = true,
            "global" => space = AddressSpace::Global,
            "local" => space = AddressSpace::Local,
            "constant" => space = AddressSpace::Constant,
            "private" => space = AddressSpace::Private,
            _ => return Ok(false),
        }
        if ![AddressSpace::Private, space].contains(&qualifiers.space) {
            return fail(self.at(), "a type cannot be in two address spaces");
        }
        qualifiers.space = space;
        self.next();
        Ok(true)
    }

    pub(super) fn specifiers(&mut self, attributes: Attributes) -> Result<Specifiers> {
        let at = self.at();
        let mut it = Specifiers {
            ty: Type::Void.into(),
            type_name: None,
            storage: Storage::Unstated,
            is_inline: false,
            is_kernel: false,
            attributes,
        };
        let mut qualifiers = Qualifiers::default();
        let mut access = None;
        let mut words = Vec::new();
        let mut named: Option<Qualified> = None;
        loop {
            self.attributes(&mut it.attributes)?;
            if self.qualifier(&mut qualifiers)? {
                continue;
            }
            let token = self.peek();
            let word = token.fixed();
            let has_type = named.is_some() || !words.is_empty();
            if !self.starts_specifiers(token) || (has_type && word.is_empty()) {
                break;
            }
            self.next();
            match word {
                "typedef" | "static" | "extern" if it.storage != Storage::Unstated => {
                    return fail(token.at, "a declaration has only one storage class");
                }
                "typedef" => it.storage = Storage::Typedef,
                "static" => it.storage = Storage::Static,
                "extern" => it.storage = Storage::Extern,
                "auto" | "register" => {}
                "inline" => it.is_inline = true,
                "kernel" => it.is_kernel = true,
                "read_only" => access = Some(AccessQualifier::ReadOnly),
                "write_only" => access = Some(AccessQualifier::WriteOnly),
                "read_write" => access = Some(AccessQualifier::ReadWrite),
                "_Alignas" => {
                    let alignment = if self.sees_parenthesized_type() {
                        let ty = self.parenthesized(Self::type_name)?;
                        self.tree.types.layout_of(ty).alignment
                    } else {
                        self.parenthesized(Self::count)?
                    };
                    it.attributes.align(alignment, token.at)?;
                }
                "struct" | "union" | "enum" | "typeof" if has_type => {
                    return fail(token.at, "this is a second type: is a ';' missing before it?");
                }
                "struct" | "union" => named = Some(self.nested(|this| this.record(token))?.into()),
                "enum" => named = Some(self.nested(Self::enumeration)?.into()),
                "typeof" => named = Some(self.type_or_operand()?),
                "" => {
                    named = self.named_type(token);
                    it.type_name = Some(token.symbol);
                }
                _ => words.push(word),
            }
        }

        it.ty = match named {
            Some(ty) if words.is_empty() => ty,
            None if words.is_empty() && self.peek().is_identifier() => {
                let name = self.symbols.text(self.peek().symbol);
                return fail(self.at(), format!("unknown type name '{name}'"));
            }
            None if words.is_empty() => return self.expected("a type"),
            _ => match arithmetic_type(words).filter(|_| named.is_none()) {
                Some(ty) => ty.into(),
                None => return fail(at, "these words do not make a type"),
            },
        };
        if qualifiers.space == AddressSpace::Private {
            qualifiers.space = it.ty.qualifiers.space;
        }
        it.ty.qualifiers.is_restrict |= qualifiers.is_restrict;
        it.ty.qualifiers = qualifiers.of_member(it.ty.qualifiers);
        match (&mut it.ty.ty, access) {
            (_, None) => {}
            (Type::Image(_, stated), Some(access)) => *stated = access,
            _ => return fail(at, "only an image can have an access qualifier"),
        }
        Ok(it)
    }

    pub(super) fn sees_parenthesized_type(&self) -> bool {
        self.sees("(") && self.starts_specifiers(self.ahead(1))
    }

    /// The operand of `sizeof`, or of its like.
    pub(super) fn type_or_operand(&mut self) -> Result<Qualified> {
        let is_typeof = self.items[self.position - 1].token.fixed() == "typeof";
        let operand = if self.sees_parenthesized_type() {
            let at = self.at();
            let ty = self.parenthesized(Self::type_name)?;
            if is_typeof || !self.sees("{") {
                return Ok(ty);
            }
            let literal = self.compound_literal(ty, at)?;
            self.postfix(literal)?
        } else if is_typeof {
            self.parenthesized(Self::expression)?
        } else {
            self.unary()?
        };
        let operand = &self.tree[operand];
        Ok(Qualified { ty: operand.ty, qualifiers: operand.object.unwrap_or_default() })
    }
}
