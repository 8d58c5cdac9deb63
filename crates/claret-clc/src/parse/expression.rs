//! The grammar of expressions.

use claret_kernel::{DType, Scalar};

use super::{Entity, Parser};
use crate::ast::{Contents, ExprId, ExprKind, Gives, Local, StmtKind};
use crate::builtins::Builtin;
use crate::diagnostic::{Location, Result, fail};
use crate::literal;
use crate::token::{Kind, Token};
use crate::types::Type;

impl Parser<'_> {
    pub(super) fn expression(&mut self) -> Result<ExprId> {
        let mut value = self.assignment()?;
        while self.sees(",") {
            let at = self.next().at;
            let next = self.assignment()?;
            let next = self.decayed(next);
            value = self.add(ExprKind::Comma(value, next), self.tree[next].ty, at);
        }
        Ok(value)
    }

    pub(super) fn assignment(&mut self) -> Result<ExprId> {
        let target = self.conditional()?;
        let token = self.peek();
        let Some(operator) = token.fixed().strip_suffix('=') else { return Ok(target) };
        self.next();
        let value = self.nested(Self::assignment)?;
        if operator.is_empty() {
            self.assign(target, value, Gives::New, token.at)
        } else {
            self.update(operator, target, value, Gives::New, token.at)
        }
    }

    pub(super) fn conditional(&mut self) -> Result<ExprId> {
        let condition = self.binary(0)?;
        let at = self.at();
        if !self.eat("?") {
            return Ok(condition);
        }
        let then = self.nested(Self::expression)?;
        self.expect(":")?;
        let otherwise = self.nested(Self::conditional)?;
        self.choose(condition, [then, otherwise], at)
    }

    /// Reads the operators that bind more tightly than `least`.
    fn binary(&mut self, least: u8) -> Result<ExprId> {
        let mut left = self.unary()?;
        while let Some(precedence) = self.peek().precedence().filter(|&it| it > least) {
            let token = self.next();
            let right = self.binary(precedence)?;
            left = self.operate(token.fixed(), left, right, token.at)?;
        }
        Ok(left)
    }

    /// A unary expression, or a cast.
    pub(super) fn unary(&mut self) -> Result<ExprId> {
        self.nested(|this| {
            let at = this.at();
            match this.peek().fixed() {
                "(" if this.sees_parenthesized_type() => this.cast_or_literal(),
                operator @ ("+" | "-" | "~" | "!" | "*" | "&" | "++" | "--") => {
                    this.next();
                    let operand = this.unary()?;
                    match operator {
                        "*" => this.dereference(operand, at),
                        "&" => this.address_of(operand, at),
                        "++" | "--" => this.increment(operator, operand, Gives::New, at),
                        _ => this.operate_on_one(operator, operand, at),
                    }
                }
                "sizeof" | "_Alignof" | "vec_step" => this.measure(),
                _ => {
                    let primary = this.primary()?;
                    this.postfix(primary)
                }
            }
        })
    }

    fn measure(&mut self) -> Result<ExprId> {
        let keyword = self.next();
        let ty = self.type_or_operand()?;
        let ty = if ty.ty == Type::Void { Type::CHAR.into() } else { ty };
        let layout = self.complete_layout(ty, keyword.at)?;
        let value = match (keyword.fixed(), ty.ty.number()) {
            ("sizeof", _) => Scalar::from_bits(DType::U64, layout.size),
            ("_Alignof", _) => Scalar::from_bits(DType::U64, layout.alignment),
            (_, Some(number)) => Scalar::int(DType::I32, number.lanes.next_power_of_two().into()),
            (_, None) => return fail(keyword.at, "vec_step needs a scalar or a vector"),
        };
        Ok(self.constant(value, keyword.at))
    }

    fn cast_or_literal(&mut self) -> Result<ExprId> {
        let at = self.at();
        let ty = self.parenthesized(Self::type_name)?;
        let has_list =
            self.sees("(") && !self.sees_parenthesized_type() && self.ahead(1).fixed() != "{";
        let literal = match ty.ty {
            _ if self.sees("{") => self.compound_literal(ty, at)?,
            Type::Number(vector) if vector.is_vector() && has_list => {
                self.next();
                match &self.list(")", Self::assignment)?[..] {
                    &[value] => self.cast(value, ty.ty, at)?,
                    values => self.vector(vector, values.into(), at)?,
                }
            }
            _ => {
                let operand = self.unary()?;
                return self.cast(operand, ty.ty, at);
            }
        };
        self.postfix(literal)
    }

    pub(super) fn postfix(&mut self, mut value: ExprId) -> Result<ExprId> {
        loop {
            let token = self.peek();
            if !matches!(token.fixed(), "[" | "." | "->" | "++" | "--" | "(") {
                return Ok(value);
            }
            self.next();
            value = match token.fixed() {
                "[" => {
                    let index = self.expression()?;
                    self.expect("]")?;
                    self.subscript(value, index, token.at)?
                }
                "." => self.select(value)?,
                "->" => {
                    let object = self.dereference(value, token.at)?;
                    self.select(object)?
                }
                "(" => {
                    let ty = self.type_name_of(value);
                    return fail(
                        token.at,
                        format!("a '{ty}' is not a function, and cannot be called"),
                    );
                }
                operator => self.increment(operator, value, Gives::Old, token.at)?,
            };
        }
    }

    fn primary(&mut self) -> Result<ExprId> {
        let token = self.peek();
        let default_float =
            if self.options.has_single_precision_constants { DType::F32 } else { DType::F64 };
        let value = match (token.kind, token.fixed()) {
            (Kind::Number, _) => literal::number(&self.symbols.text(token.symbol), default_float),
            (Kind::Character, _) => literal::character(self.symbols.bytes(token.symbol)),
            (_, word @ ("true" | "false")) => Ok((word == "true").into()),
            (Kind::String, _) => {
                let bytes = self.string_bytes();
                return Ok(self.string(bytes, token.at));
            }
            (_, "__func__") => {
                self.next();
                let name =
                    self.function.map(|function| self.symbols.bytes(self.tree[function].name));
                return Ok(self.string(name.unwrap_or_default().into(), token.at));
            }
            (_, "__builtin_offsetof") => return self.offset_of(),
            (Kind::Name, "") => return self.name(),
            // Parentheses around a function's name keep it from being a macro's.
            (_, "(") if self.sees_parenthesized_function() => {
                let name = self.ahead(1);
                self.position += 3;
                return self.call(name);
            }
            (_, "(") if self.ahead(1).fixed() == "{" => {
                return self.parenthesized(Self::statements);
            }
            (_, "(") => return self.parenthesized(Self::expression),
            _ => return self.expected("an expression"),
        };
        self.next();
        Ok(self.constant(value.or_else(|message| fail(token.at, message))?, token.at))
    }

    fn sees_parenthesized_function(&self) -> bool {
        self.ahead(1).is_identifier()
            && self.ahead(2).fixed() == ")"
            && self.ahead(3).fixed() == "("
    }

    /// The bytes of the string literals that come next.
    pub(super) fn string_bytes(&mut self) -> Vec<u8> {
        let mut bytes = Vec::new();
        while self.peek().kind == Kind::String {
            let token = self.next();
            bytes.extend(literal::unescape(self.symbols.bytes(token.symbol)));
        }
        bytes
    }

    fn string(&mut self, mut bytes: Vec<u8>, at: Location) -> ExprId {
        bytes.push(0);
        let ty = Type::Array(self.tree.types.intern(Type::CHAR.into()), Some(bytes.len() as u64));
        self.unnamed_global(ty, Contents::Bytes(bytes), at)
    }

    fn offset_of(&mut self) -> Result<ExprId> {
        let at = self.next().at;
        self.expect("(")?;
        let ty = self.type_name()?;
        self.expect(",")?;
        let zero = self.constant(Scalar::zero(DType::I32), at);
        let pointer = self.tree.types.pointer_to(ty);
        let null = self.cast(zero, pointer, at)?;
        let object = self.dereference(null, at)?;
        let member = self.select(object)?;
        let member = self.postfix(member)?;
        self.expect(")")?;
        let address = self.address_of(member, at)?;
        self.cast(address, Type::SIZE, at)
    }

    fn name(&mut self) -> Result<ExprId> {
        let name = self.peek();
        if self.named_type(name).is_some() {
            return self.expected("an expression");
        }
        self.next();
        match self.names.get(name.symbol) {
            Some(Entity::Enumerator(value)) => Ok(self.constant(value, name.at)),
            Some(Entity::Local(id)) => {
                Ok(self.add_lvalue(ExprKind::Local(id), self.tree[id].ty, name.at))
            }
            Some(Entity::Global(id)) => {
                Ok(self.add_lvalue(ExprKind::Global(id), self.tree[id].ty, name.at))
            }
            _ if self.sees("(") => self.call(name),
            None if self.builtin(name).is_none() => self.undeclared(name),
            _ => fail(
                name.at,
                "a function can only be called: OpenCL C has no pointers to functions",
            ),
        }
    }

    pub(super) fn builtin(&self, name: Token) -> Option<Builtin> {
        Builtin::named(&self.symbols.text(name.symbol), self.version)
    }

    pub(super) fn undeclared<T>(&self, name: Token) -> Result<T> {
        let text = self.symbols.text(name.symbol);
        // A pasted space or dash looks like the plain one.
        let foreign = text.chars().find(|letter| !letter.is_ascii());
        let hint = foreign.map(|it| format!("; it has the character U+{:04X}", u32::from(it)));
        fail(name.at, format!("'{text}' is not declared{}", hint.unwrap_or_default()))
    }

    /// GNU C's statement expression.
    fn statements(&mut self) -> Result<ExprId> {
        let at = self.at();
        if self.function.is_none() {
            return fail(at, "a statement expression must be in a function");
        }
        let compound = self.expression_braces()?;
        let last = match &self.tree[compound].kind {
            StmtKind::Compound(it) => it.children.last().map(|&last| (last, &self.tree[last].kind)),
            _ => None,
        };
        let (last, value) = match last {
            Some((last, &StmtKind::Expression(it))) if self.tree[it].ty != Type::Void => (last, it),
            _ => return Ok(self.add(ExprKind::Statements(compound, None), Type::Void, at)),
        };
        // The last statement may be in a construct that ends with the compound.
        let value = self.decayed(value);
        let ty = self.tree[value].ty;
        let result = self.tree.add(Local::new(ty.into()));
        let target = self.add_lvalue(ExprKind::Local(result), ty.into(), at);
        self.tree[last].kind = StmtKind::Expression(self.assign(target, value, Gives::New, at)?);
        Ok(self.add(ExprKind::Statements(compound, Some(target)), ty, at))
    }
}
