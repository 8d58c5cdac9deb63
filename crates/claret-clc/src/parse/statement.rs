//! Statements.

use claret_spmd::ir::Unrolling;

use super::Parser;
use super::attribute::Attributes;
use crate::ast::{ExprId, Loop, Stmt, StmtId, StmtKind};
use crate::diagnostic::{Location, Result, fail};
use crate::token::Kind;
use crate::types::Type;

impl Parser<'_> {
    /// A statement that holds the labels from `first_label` on.
    pub(super) fn add_stmt(&mut self, kind: StmtKind, at: Location, first_label: u32) -> StmtId {
        self.tree.add(Stmt { kind, at, labels: first_label..self.label_count() })
    }

    /// A compound in braces, in the current scope.
    pub(super) fn braces(&mut self) -> Result<StmtId> {
        self.compound(|this, children| {
            this.expect("{")?;
            while !this.eat("}") {
                if this.peek().kind == Kind::End {
                    return this.expected("'}'");
                }
                this.block_item(children)?;
            }
            Ok(())
        })
    }

    fn block_item(&mut self, stmts: &mut Vec<StmtId>) -> Result<()> {
        let mut attributes = Attributes::default();
        self.attributes(&mut attributes)?;
        if self.sees_label() {
            stmts.push(self.label()?);
        } else if self.sees_declaration() {
            self.nested(|this| this.declaration(attributes, stmts))?;
        } else {
            stmts.push(self.nested(|this| this.statement(attributes.unrolling))?);
        }
        Ok(())
    }

    fn sees_declaration(&self) -> bool {
        let has_unknown_type = self.peek().is_identifier() && self.ahead(1).is_identifier();
        self.starts_specifiers(self.peek()) || self.sees("_Static_assert") || has_unknown_type
    }

    /// A statement and any labels before it, as a compound.
    pub(super) fn labelled(&mut self) -> Result<StmtId> {
        self.compound(|this, children| {
            while this.sees_label() {
                children.push(this.label()?);
            }
            children.push(this.substatement()?);
            Ok(())
        })
    }

    /// A statement that is part of another.
    pub(super) fn substatement(&mut self) -> Result<StmtId> {
        self.nested(|this| {
            let mut attributes = Attributes::default();
            this.attributes(&mut attributes)?;
            if this.sees_label() { this.labelled() } else { this.statement(attributes.unrolling) }
        })
    }

    fn statement(&mut self, unrolling: Option<Unrolling>) -> Result<StmtId> {
        let unrolling = unrolling.unwrap_or(self.items[self.position].unrolling);
        let at = self.at();
        let first_label = self.label_count();
        let kind = match self.peek().fixed() {
            "{" => return self.in_scope(Self::braces),
            ";" => return self.compound(|this, _| this.expect(";")),
            "for" => return self.in_scope(|this| this.for_loop(unrolling)),
            "if" => {
                let condition = self.test()?;
                let then = self.substatement()?;
                let otherwise = if self.eat("else") { Some(self.substatement()?) } else { None };
                StmtKind::If(condition, then, otherwise)
            }
            "while" => {
                let test_before = Some(self.test()?);
                let body = self.loop_body()?;
                StmtKind::Loop(Loop { test_before, body, step: None, test_after: None, unrolling })
            }
            "do" => {
                self.next();
                let body = self.loop_body()?;
                let test_after =
                    Some(if self.sees("while") { self.test() } else { self.expected("'while'") }?);
                self.expect(";")?;
                StmtKind::Loop(Loop { test_before: None, body, step: None, test_after, unrolling })
            }
            "switch" => {
                self.next();
                let value = self.parenthesized(Self::expression)?;
                let value = self.promoted_integer(value)?;
                self.switch(value)?
            }
            "goto" => {
                self.next();
                let label = self.identifier()?;
                self.expect(";")?;
                let stmt = self.add_stmt(StmtKind::Break, at, first_label);
                self.add_goto(stmt, label);
                return Ok(stmt);
            }
            _ => {
                let kind = self.simple_statement()?;
                self.expect(";")?;
                kind
            }
        };
        Ok(self.add_stmt(kind, at, first_label))
    }

    fn simple_statement(&mut self) -> Result<StmtKind> {
        let at = self.at();
        if self.eat("break") {
            let is_placed = self.labels.breakables > 0;
            if is_placed {
                Ok(StmtKind::Break)
            } else {
                fail(at, "'break' is not in a loop or a switch")
            }
        } else if self.eat("continue") {
            let is_placed = self.labels.loops > 0;
            if is_placed { Ok(StmtKind::Continue) } else { fail(at, "'continue' is not in a loop") }
        } else if self.eat("return") {
            let result = self.function.map_or(Type::Void, |function| self.tree[function].result);
            let value = if self.sees(";") { None } else { Some(self.expression()?) };
            match value {
                None if result != Type::Void => fail(at, "this function must return a value"),
                None => Ok(StmtKind::Return(None)),
                Some(value) if result == Type::Void && self.tree[value].ty != result => {
                    fail(at, "a void function cannot return a value")
                }
                Some(value) => Ok(StmtKind::Return(Some(self.convert(value, result)?))),
            }
        } else {
            self.expression().map(StmtKind::Expression)
        }
    }

    /// A keyword, and a condition in parentheses.
    fn test(&mut self) -> Result<ExprId> {
        self.next();
        let value = self.parenthesized(Self::expression)?;
        self.condition(value)
    }

    fn loop_body(&mut self) -> Result<StmtId> {
        self.labels.loops += 1;
        self.labels.breakables += 1;
        let body = self.substatement()?;
        self.labels.loops -= 1;
        self.labels.breakables -= 1;
        Ok(body)
    }

    fn for_loop(&mut self, unrolling: Unrolling) -> Result<StmtId> {
        self.compound(|this, children| {
            let at = this.next().at;
            this.expect("(")?;
            if this.sees_declaration() {
                this.declaration(Attributes::default(), children)?;
            } else {
                let first_label = this.label_count();
                if let Some(start) = this.expression_before(";")? {
                    children.push(this.add_stmt(StmtKind::Expression(start), at, first_label));
                }
            }
            let first_label = this.label_count();
            let test_before =
                this.expression_before(";")?.map(|it| this.condition(it)).transpose()?;
            let step = this.expression_before(")")?;
            let body = this.loop_body()?;
            let kind =
                StmtKind::Loop(Loop { test_before, body, step, test_after: None, unrolling });
            children.push(this.add_stmt(kind, at, first_label));
            Ok(())
        })
    }

    fn expression_before(&mut self, end: &str) -> Result<Option<ExprId>> {
        let value = if self.sees(end) { None } else { Some(self.expression()?) };
        self.expect(end)?;
        Ok(value)
    }
}
