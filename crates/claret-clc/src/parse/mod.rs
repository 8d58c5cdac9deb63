//! Parses and checks in one pass, by recursive descent.

mod attribute;
mod call;
mod convert;
mod declaration;
mod declarator;
mod expression;
mod initializer;
mod label;
mod operator;
mod record;
mod scope;
mod select;
mod specifier;
mod statement;

use claret_kernel::Scalar;
use claret_spmd::ir::Unrolling;
use rustc_hash::FxHashMap;

use self::label::Labels;
use self::scope::Scopes;
use crate::ast::{Expr, ExprId, ExprKind, FunctionId, GlobalId, LocalId, Translation, Tree};
use crate::diagnostic::{Location, Result, Sources, fail};
use crate::limits::MAX_NESTING;
use crate::token::{Kind, Stream, Symbol, Symbols, Token, marker};
use crate::types::{Qualified, Type};
use crate::{Error, Options, Version, lower};

/// What an ordinary name stands for.
#[derive(Clone, Copy)]
enum Entity {
    Typedef(Qualified),
    Enumerator(Scalar),
    Local(LocalId),
    Global(GlobalId),
    /// One, or several overloads.
    Function,
}

/// A token, and what the pragmas before it say.
#[derive(Clone, Copy)]
struct Item {
    token: Token,
    unrolling: Unrolling,
    may_contract: bool,
}

struct Parser<'a> {
    items: Vec<Item>,
    position: usize,
    symbols: &'a Symbols,
    sources: &'a mut Sources,
    options: &'a Options,
    version: Version,
    tree: Tree,
    names: Scopes<Entity>,
    tags: Scopes<Type>,
    overloads: FxHashMap<Symbol, Vec<FunctionId>>,
    nesting: usize,
    /// The function whose body this is.
    function: Option<FunctionId>,
    labels: Labels,
}

pub fn run(
    stream: Stream,
    mut sources: Sources,
    options: &Options,
    version: Version,
) -> std::result::Result<Translation, Error> {
    let mut parser = Parser {
        items: apply_pragmas(&stream.tokens),
        position: 0,
        symbols: &stream.symbols,
        sources: &mut sources,
        options,
        version,
        tree: Tree::default(),
        names: Scopes::default(),
        tags: Scopes::default(),
        overloads: FxHashMap::default(),
        nesting: 0,
        function: None,
        labels: Labels::default(),
    };
    while parser.peek().kind != Kind::End {
        if let Err(fault) = parser.declaration(Default::default(), &mut Vec::new()) {
            return Err(sources.error(&fault));
        }
    }
    let tree = parser.tree;
    Ok(Translation { tree, stream, sources, options: options.text.clone() })
}

fn apply_pragmas(tokens: &[Token]) -> Vec<Item> {
    let mut items = Vec::with_capacity(tokens.len());
    let mut unrolling = Unrolling::Unstated;
    let mut may_contract = true;
    let mut outside_braces = Vec::new();
    for &token in tokens {
        match token.fixed() {
            marker::UNROLL => unrolling = Unrolling::Wanted,
            marker::NO_UNROLL => unrolling = Unrolling::Unwanted,
            marker::CONTRACT => may_contract = true,
            marker::NO_CONTRACT => may_contract = false,
            "__extension__" => {}
            other => {
                items.push(Item { token, unrolling, may_contract });
                unrolling = Unrolling::Unstated;
                if other == "{" {
                    outside_braces.push(may_contract);
                } else if other == "}" {
                    may_contract = outside_braces.pop().unwrap_or(may_contract);
                }
            }
        }
    }
    items
}

impl Parser<'_> {
    fn ahead(&self, distance: usize) -> Token {
        self.items[(self.position + distance).min(self.items.len() - 1)].token
    }

    fn peek(&self) -> Token {
        self.ahead(0)
    }

    fn at(&self) -> Location {
        self.peek().at
    }

    fn next(&mut self) -> Token {
        let token = self.peek();
        self.position += usize::from(token.kind != Kind::End);
        token
    }

    fn sees(&self, fixed: &str) -> bool {
        self.peek().fixed() == fixed
    }

    fn eat(&mut self, fixed: &str) -> bool {
        let is_there = self.sees(fixed);
        self.position += usize::from(is_there);
        is_there
    }

    fn expect(&mut self, fixed: &str) -> Result<()> {
        if self.eat(fixed) {
            return Ok(());
        }
        // A statement's end is missed where the statement is, and not on the next line.
        if fixed == ";" && self.position > 0 && self.peek().kind != Kind::Stray {
            let last = self.items[self.position - 1].token;
            let text = self.symbols.text(last.symbol);
            return fail(last.at, format!("expected ';' after '{text}'"));
        }
        self.expected(&format!("'{fixed}'"))
    }

    fn expected<T>(&self, what: &str) -> Result<T> {
        let token = self.peek();
        let found = match token.kind {
            Kind::End => "the end of the source".into(),
            Kind::Stray if self.symbols.text(token.symbol).starts_with(['"', '\'']) => {
                "a quotation that does not end".into()
            }
            _ => format!("'{}'", self.symbols.text(token.symbol)),
        };
        fail(token.at, format!("expected {what}, but found {found}"))
    }

    fn identifier(&mut self) -> Result<Token> {
        if self.peek().is_identifier() { Ok(self.next()) } else { self.expected("a name") }
    }

    /// Every recursion of the parser goes through this.
    fn nested<T>(&mut self, parse: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        if self.nesting == MAX_NESTING {
            return fail(self.at(), format!("this is nested more than {MAX_NESTING} deep"));
        }
        self.nesting += 1;
        let parsed = parse(self)?;
        self.nesting -= 1;
        Ok(parsed)
    }

    fn in_scope<T>(&mut self, parse: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.names.open();
        self.tags.open();
        let parsed = parse(self)?;
        self.names.close();
        self.tags.close();
        Ok(parsed)
    }

    fn parenthesized<T>(&mut self, parse: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.expect("(")?;
        let parsed = parse(self)?;
        self.expect(")")?;
        Ok(parsed)
    }

    /// Items with commas between them, and then `close`.
    fn list<T>(&mut self, close: &str, item: impl Fn(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = Vec::new();
        while !self.eat(close) {
            if !items.is_empty() && !self.eat(",") {
                return self.expected(&format!("',' or '{close}'"));
            }
            if close == "}" && self.eat(close) {
                break;
            }
            items.push(item(self)?);
        }
        Ok(items)
    }

    fn declare(&mut self, name: Token, entity: Entity) -> Result<()> {
        match (self.names.declare(name.symbol, entity), entity) {
            (None, _) | (Some(Entity::Function), Entity::Function) => Ok(()),
            (Some(Entity::Typedef(old)), Entity::Typedef(new)) if old.ty == new.ty => Ok(()),
            (Some(Entity::Global(old)), Entity::Global(new)) if old == new => Ok(()),
            _ => fail(name.at, format!("'{}' is already declared", self.symbols.text(name.symbol))),
        }
    }

    /// An expression that is not an lvalue.
    fn add(&mut self, kind: ExprKind, ty: impl Into<Type>, at: Location) -> ExprId {
        self.tree.add(Expr { kind, ty: ty.into(), object: None, at })
    }

    fn add_lvalue(&mut self, kind: ExprKind, ty: Qualified, at: Location) -> ExprId {
        self.tree.add(Expr { kind, ty: ty.ty, object: Some(ty.qualifiers), at })
    }

    fn constant(&mut self, value: Scalar, at: Location) -> ExprId {
        self.add(ExprKind::Constant(value), Type::scalar(value.dtype()), at)
    }

    fn type_name_of(&self, expr: ExprId) -> String {
        self.tree.types.name(self.tree[expr].ty)
    }

    fn integer_constant(&mut self) -> Result<Scalar> {
        let at = self.at();
        let expr = self.conditional()?;
        match lower::evaluate(&self.tree, expr).filter(|_| self.tree[expr].ty.is_integer()) {
            Some(value) => Ok(value),
            None => fail(at, "this must be an integer that is known when compiling"),
        }
    }

    /// A constant that is not negative.
    fn count(&mut self) -> Result<u64> {
        let at = self.at();
        self.integer_constant()?
            .to_i64()
            .try_into()
            .or_else(|_| fail(at, "this cannot be negative"))
    }
}
