//! Declarators: a name, and how its type is derived from the specifiers'.

use super::attribute::Attributes;
use super::specifier::Specifiers;
use super::{Entity, Parser};
use crate::ast::{Local, Parameter};
use crate::diagnostic::{Location, Result, fail};
use crate::limits::{MAX_TYPE_BYTES, MAX_TYPE_NESTING};
use crate::token::Token;
use crate::types::{Layout, Number, Qualified, Qualifiers, Type};

enum Derivation {
    Pointer(Qualifiers),
    Array(Option<u64>),
    Function(Vec<Parameter>),
}

pub struct Declared {
    name: Option<Token>,
    at: Location,
    /// That of the result, if it is a function.
    pub ty: Qualified,
    pub parameters: Option<Vec<Parameter>>,
    pub attributes: Attributes,
}

impl Declared {
    pub fn required_name(&self) -> Result<Token> {
        self.name.map_or_else(|| fail(self.at, "expected a name to declare"), Ok)
    }

    pub fn object_type(&self) -> Result<Qualified> {
        if self.parameters.is_some() { no_function_types(self.at) } else { Ok(self.ty) }
    }
}

fn no_function_types<T>(at: Location) -> Result<T> {
    fail(at, "OpenCL C has no pointers to functions, and no other types made of functions")
}

impl Parser<'_> {
    pub(super) fn type_name(&mut self) -> Result<Qualified> {
        self.nested(|this| {
            let specifiers = this.specifiers(Attributes::default())?;
            let declared = this.declarator(&specifiers)?;
            match declared.name {
                Some(name) => fail(name.at, "expected a type with no name"),
                None => declared.object_type(),
            }
        })
    }

    pub(super) fn complete_layout(&self, ty: Qualified, at: Location) -> Result<Layout> {
        let types = &self.tree.types;
        match types.layout(ty.ty) {
            Some(_) => Ok(types.layout_of(ty)),
            None => fail(at, format!("the type '{}' is incomplete", types.name(ty.ty))),
        }
    }

    /// Gives `ty` back if it is within the limits.
    pub(super) fn check_type(&self, ty: Type, at: Location) -> Result<Type> {
        if self.tree.types.depth(ty) > MAX_TYPE_NESTING {
            return fail(at, format!("this type is nested more than {MAX_TYPE_NESTING} deep"));
        }
        if self.tree.types.size(ty) > MAX_TYPE_BYTES {
            return fail(at, format!("this type has more than {MAX_TYPE_BYTES} bytes"));
        }
        Ok(ty)
    }

    /// A declarator, which need not have a name.
    pub(super) fn declarator(&mut self, specifiers: &Specifiers) -> Result<Declared> {
        let mut declared = Declared {
            name: None,
            at: self.at(),
            ty: specifiers.ty,
            parameters: None,
            attributes: specifiers.attributes.clone(),
        };
        let derivations = self.derivations(&mut declared)?;
        let at = declared.at;
        if let Some(lanes) = declared.attributes.lanes {
            match declared
                .ty
                .ty
                .number()
                .filter(|it| !it.is_vector() && Type::from(*it) != Type::BOOL)
            {
                Some(number) => declared.ty.ty = Number { lanes, ..number }.into(),
                None => return fail(at, "a vector's components must be numbers"),
            }
        }
        for derivation in derivations {
            let inner = declared.object_type()?;
            match derivation {
                Derivation::Pointer(qualifiers) => {
                    declared.ty = Qualified { ty: self.tree.types.pointer_to(inner), qualifiers };
                }
                Derivation::Array(length) => {
                    self.complete_layout(inner, at)?;
                    declared.ty.ty = Type::Array(self.tree.types.intern(inner.ty.into()), length);
                }
                Derivation::Function(parameters) => declared.parameters = Some(parameters),
            }
            self.check_type(declared.ty.ty, at)?;
        }
        Ok(declared)
    }

    /// The derivations in the order in which they apply.
    fn derivations(&mut self, declared: &mut Declared) -> Result<Vec<Derivation>> {
        let mut derivations = Vec::new();
        self.attributes(&mut declared.attributes)?;
        while self.eat("*") {
            let mut qualifiers = Qualifiers::default();
            while self.qualifier(&mut qualifiers)? || self.sees("__attribute__") {
                self.attributes(&mut declared.attributes)?;
            }
            derivations.push(Derivation::Pointer(qualifiers));
        }
        let mut inner = Vec::new();
        if self.peek().is_identifier() {
            declared.at = self.at();
            declared.name = Some(self.next());
        } else if self.sees("(") && !self.sees_parenthesized_type() && self.ahead(1).fixed() != ")"
        {
            inner = self.parenthesized(|this| this.nested(|this| this.derivations(declared)))?;
        }
        let pointers = derivations.len();
        loop {
            if self.eat("[") {
                while self.eat("static") || self.qualifier(&mut Qualifiers::default())? {}
                let length = if self.sees("]") { None } else { Some(self.count()?) };
                self.expect("]")?;
                derivations.push(Derivation::Array(length));
            } else if self.eat("(") {
                let parameters = self.nested(|this| this.in_scope(Self::parameters))?;
                derivations.push(Derivation::Function(parameters));
            } else {
                break;
            }
        }
        self.attributes(&mut declared.attributes)?;
        derivations[pointers..].reverse();
        derivations.append(&mut inner);
        Ok(derivations)
    }

    fn parameters(&mut self) -> Result<Vec<Parameter>> {
        if self.ahead(1).fixed() == ")" {
            self.eat("void");
        }
        self.list(")", Self::parameter)
    }

    fn parameter(&mut self) -> Result<Parameter> {
        if self.sees("...") {
            return fail(
                self.at(),
                "OpenCL C has no functions with a variable number of arguments",
            );
        }
        let specifiers = self.specifiers(Attributes::default())?;
        let declared = self.declarator(&specifiers)?;
        let mut ty = declared.object_type()?;
        if let Type::Array(element, _) = ty.ty {
            let element = Qualified { ty: self.tree.types.inner(element).ty, ..ty };
            ty = self.tree.types.pointer_to(element).into();
        }
        if ty.ty == Type::Void {
            return fail(declared.at, "a parameter cannot be 'void'");
        }
        if let Some(name) = declared.name {
            let local = self.tree.add(Local::new(ty));
            self.declare(name, Entity::Local(local))?;
        }
        Ok(Parameter {
            name: declared.name,
            at: declared.at,
            ty,
            type_name: specifiers.type_name,
            is_derived: ty.ty != specifiers.ty.ty,
        })
    }
}
