//! Declarations of types, variables and functions.

use claret_kernel::Scalar;

use super::attribute::Attributes;
use super::declarator::Declared;
use super::specifier::{Specifiers, Storage};
use super::{Entity, Parser};
use crate::ast::{
    Body, Contents, Function, FunctionId, Global, Initializer, Linkage, Local, Parameter, StmtId,
    StmtKind,
};
use crate::diagnostic::{Result, fail};
use crate::token::Token;
use crate::types::{Qualified, Type};
use crate::{AccessQualifier, AddressSpace, lower};

impl Parser<'_> {
    /// Reads a declaration, and adds what it does at run time to `stmts`.
    pub(super) fn declaration(
        &mut self,
        attributes: Attributes,
        stmts: &mut Vec<StmtId>,
    ) -> Result<()> {
        if self.eat(";") {
            return Ok(());
        }
        if self.sees("_Static_assert") {
            return self.static_assertion();
        }
        let specifiers = self.specifiers(attributes)?;
        if self.eat(";") {
            return Ok(());
        }
        loop {
            let mut declared = self.declarator(&specifiers)?;
            let name = declared.required_name()?;
            let alignment = &mut declared.ty.qualifiers.alignment;
            *alignment = declared.attributes.alignment.max(*alignment);
            if specifiers.storage == Storage::Typedef {
                self.declare(name, Entity::Typedef(declared.object_type()?))?;
            } else if declared.parameters.is_some() {
                let function = self.function_declaration(name, &specifiers, declared)?;
                if self.sees("{") && self.function.is_none() {
                    return self.function_body(function, name);
                }
            } else if specifiers.is_kernel {
                return fail(name.at, "only a function can be a kernel");
            } else {
                stmts.extend(self.variable(name, specifiers.storage, declared.ty)?);
            }
            if !self.eat(",") {
                return self.expect(";");
            }
        }
    }

    fn static_assertion(&mut self) -> Result<()> {
        let at = self.next().at;
        self.expect("(")?;
        let holds = self.integer_constant()?.is_true();
        let message = if self.eat(",") { self.string_bytes() } else { Vec::new() };
        if !holds {
            return fail(
                at,
                format!("static assertion failed: {}", String::from_utf8_lossy(&message)),
            );
        }
        self.expect(")")?;
        self.expect(";")
    }

    fn variable(
        &mut self,
        name: Token,
        storage: Storage,
        mut ty: Qualified,
    ) -> Result<Option<StmtId>> {
        let is_in_kernel = self.function.is_some_and(|function| self.tree[function].is_kernel);
        let is_static = self.function.is_none() || storage != Storage::Unstated;
        let is_fixed = ty.qualifiers.is_const || ty.ty == Type::Sampler;
        match ty.qualifiers.space {
            _ if matches!(ty.ty, Type::Image(..)) => {
                fail(name.at, "only a parameter can be an image")
            }
            AddressSpace::Constant => self.global(name, storage, ty),
            AddressSpace::Private if is_static && is_fixed => {
                ty.qualifiers.space = AddressSpace::Constant;
                self.global(name, storage, ty)
            }
            _ if is_static => fail(
                name.at,
                "a static or program-scope variable must be in the constant address space",
            ),
            AddressSpace::Global => fail(name.at, "a function's variable cannot be global"),
            AddressSpace::Local if !is_in_kernel => {
                fail(name.at, "only a kernel can declare a variable in local memory")
            }
            AddressSpace::Local if self.sees("=") => {
                fail(name.at, "a variable in local memory cannot have an initialiser")
            }
            AddressSpace::Local | AddressSpace::Private => self.local(name, ty).map(Some),
        }
    }

    fn local(&mut self, name: Token, mut ty: Qualified) -> Result<StmtId> {
        let first_label = self.label_count();
        let local = self.tree.add(Local::new(ty));
        self.declare(name, Entity::Local(local))?;
        let initializer = if self.eat("=") { Some(self.initializer(&mut ty)?) } else { None };
        self.complete_layout(ty, name.at)?;
        self.tree[local].ty = ty;
        self.tree[local].known = initializer.as_ref().and_then(|it| self.known_value(ty, it));
        Ok(self.add_stmt(StmtKind::Declare(local, initializer), name.at, first_label))
    }

    fn known_value(&self, ty: Qualified, initializer: &Initializer) -> Option<Scalar> {
        let is_fixed = ty.qualifiers.is_const || ty.qualifiers.space == AddressSpace::Constant;
        match &initializer.parts[..] {
            [part] if is_fixed && !ty.ty.is_aggregate() => lower::evaluate(&self.tree, part.value),
            _ => None,
        }
    }

    fn global(
        &mut self,
        name: Token,
        storage: Storage,
        mut ty: Qualified,
    ) -> Result<Option<StmtId>> {
        let is_external = match storage {
            Storage::Unstated => self.function.is_none(),
            _ => storage == Storage::Extern,
        };
        let global = match self.names.get_in_innermost(name.symbol) {
            Some(Entity::Global(earlier)) => {
                match (self.tree[earlier].ty.ty, ty.ty) {
                    (Type::Array(a, None), Type::Array(b, _)) if a == b => {}
                    (whole @ Type::Array(a, _), Type::Array(b, None)) if a == b => ty.ty = whole,
                    (a, b) if a == b => {}
                    _ => return fail(name.at, "this was declared with another type"),
                }
                earlier
            }
            _ => self.tree.add(Global {
                name: name.symbol,
                at: name.at,
                ty,
                linkage: if is_external { Linkage::External } else { Linkage::Internal },
                contents: None,
                known: None,
            }),
        };
        self.declare(name, Entity::Global(global))?;
        if !self.eat("=") {
            if storage == Storage::Extern {
                return Ok(None);
            }
            return fail(name.at, "a variable in constant memory needs an initialiser");
        }
        if self.tree[global].contents.is_some() {
            return fail(
                name.at,
                format!("'{}' is already defined", self.symbols.text(name.symbol)),
            );
        }
        let initializer = self.initializer(&mut ty)?;
        self.complete_layout(ty, name.at)?;
        self.tree[global].ty = ty;
        self.tree[global].known = self.known_value(ty, &initializer);
        self.tree[global].contents = Some(Contents::Values(initializer));
        self.tree.definitions.push(global);
        Ok(None)
    }

    fn function_declaration(
        &mut self,
        name: Token,
        specifiers: &Specifiers,
        declared: Declared,
    ) -> Result<FunctionId> {
        let Declared { ty: result, attributes, parameters, .. } = declared;
        let parameters = parameters.unwrap_or_default();
        let text = self.symbols.text(name.symbol);
        if matches!(result.ty, Type::Array(..)) {
            return fail(name.at, "a function cannot return an array");
        }
        self.declare(name, Entity::Function)?;
        let overloads = self.overloads.entry(name.symbol).or_default();
        let has_parameters = |function: &Function| {
            function.parameters.len() == parameters.len()
                && (function.parameters.iter().zip(&parameters))
                    .all(|(a, b)| self.tree.types.are_compatible(a.ty.ty, b.ty.ty))
        };
        let id = match overloads.iter().find(|&&id| has_parameters(&self.tree[id])) {
            Some(&id) if self.tree.types.are_compatible(self.tree[id].result, result.ty) => id,
            None if overloads.first().is_none_or(|&first| {
                attributes.is_overloadable || self.tree[first].is_overloadable
            }) =>
            {
                let id = self.tree.add(Function {
                    name: name.symbol,
                    at: name.at,
                    result: result.ty,
                    parameters: Vec::new(),
                    linkage: Linkage::Inline,
                    is_kernel: false,
                    is_overloadable: attributes.is_overloadable,
                    attributes: Vec::new(),
                    required_group_size: None,
                    body: None,
                });
                overloads.push(id);
                id
            }
            _ => return fail(name.at, format!("'{text}' was declared with other types")),
        };
        if overloads.len() > crate::limits::MAX_OVERLOADS {
            return fail(
                name.at,
                format!("'{text}' has more than {} overloads", overloads.len() - 1),
            );
        }

        let function = &mut self.tree[id];
        function.is_kernel |= specifiers.is_kernel;
        if specifiers.storage == Storage::Static {
            function.linkage = Linkage::Internal;
        } else if function.linkage == Linkage::Inline && !specifiers.is_inline {
            function.linkage = Linkage::External;
        }
        if !attributes.texts.is_empty() {
            function.attributes = attributes.texts;
        }
        function.required_group_size =
            attributes.required_group_size.or(function.required_group_size);
        if function.body.is_none() {
            function.at = name.at;
            function.parameters = parameters;
        }
        if function.is_kernel {
            self.check_kernel(&self.tree[id])?;
        }
        Ok(id)
    }

    fn check_kernel(&self, kernel: &Function) -> Result<()> {
        if kernel.result != Type::Void {
            return fail(kernel.at, "a kernel must return void");
        }
        if kernel.linkage == Linkage::Internal {
            return fail(kernel.at, "a kernel cannot be static");
        }
        for &Parameter { ty: Qualified { ty, .. }, at, .. } in &kernel.parameters {
            let pointee = self.tree.types.pointee(ty);
            if pointee.is_some_and(|pointee| pointee.qualifiers.space == AddressSpace::Private) {
                return fail(at, "a kernel's pointer must be to global, constant or local memory");
            }
            if matches!(ty, Type::BOOL | Type::Event) {
                return fail(at, format!("a kernel cannot take a '{}'", self.tree.types.name(ty)));
            }
            if matches!(ty, Type::Image(_, AccessQualifier::ReadWrite)) {
                return fail(at, "this device has no read_write images");
            }
        }
        Ok(())
    }

    fn function_body(&mut self, id: FunctionId, name: Token) -> Result<()> {
        if self.tree[id].body.is_some() {
            return fail(
                name.at,
                format!("'{}' is already defined", self.symbols.text(name.symbol)),
            );
        }
        if self.tree[id].result != Type::Void {
            self.complete_layout(self.tree[id].result.into(), name.at)?;
        }
        self.function = Some(id);
        let first_label = self.label_count();
        let body = self.in_scope(|this| {
            let mut parameters = Vec::new();
            for Parameter { name, at, ty, .. } in this.tree[id].parameters.clone() {
                this.complete_layout(ty, at)?;
                if ty.qualifiers.space != AddressSpace::Private && !matches!(ty.ty, Type::Image(..))
                {
                    return fail(
                        at,
                        "a parameter is private: only what it points to can be elsewhere",
                    );
                }
                let local = this.tree.add(Local::new(ty));
                parameters.push(local);
                if let Some(name) = name {
                    this.declare(name, Entity::Local(local))?;
                }
            }
            Ok(Body { parameters, compound: this.braces()? })
        })?;
        self.resolve_labels(first_label)?;
        self.tree[id].body = Some(body);
        self.function = None;
        Ok(())
    }
}
