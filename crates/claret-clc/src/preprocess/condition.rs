//! The expression of an `#if`, whose numbers are all `long` or `ulong`.

use claret_kernel::{BinaryOp, DType, Scalar, UnaryOp};

use crate::ast::Operator;
use crate::diagnostic::{Location, Result, fail};
use crate::limits::MAX_NESTING;
use crate::literal;
use crate::token::{Kind, Symbol, Symbols, Token};

struct Evaluator<'a> {
    rest: &'a [Token],
    symbols: &'a Symbols,
    end: Token,
    depth: usize,
    /// Whether the value is needed, so that dividing by zero is an error.
    is_live: bool,
}

/// Whether `tokens`, in which macros are already expanded, are true.
pub fn evaluate(tokens: &[Token], symbols: &Symbols, at: Location) -> Result<bool> {
    let end = Token::new(Kind::End, Symbol::EMPTY, at);
    let mut evaluator = Evaluator { rest: tokens, symbols, end, depth: 0, is_live: true };
    let value = evaluator.conditional()?;
    match evaluator.rest.first() {
        Some(extra) => fail(extra.at, "expected an operator, or the end of the condition"),
        None => Ok(value.is_true()),
    }
}

fn truth(value: bool) -> Scalar {
    Scalar::int(DType::I64, value.into())
}

fn common(a: Scalar, b: Scalar) -> DType {
    if a.dtype() == b.dtype() { a.dtype() } else { DType::U64 }
}

impl Evaluator<'_> {
    fn peek(&self) -> Token {
        self.rest.first().copied().unwrap_or(self.end)
    }

    fn next(&mut self) -> Token {
        self.rest.split_off_first().copied().unwrap_or(self.end)
    }

    fn expect(&mut self, wanted: &str) -> Result<()> {
        let token = self.next();
        if token.fixed() == wanted {
            Ok(())
        } else {
            fail(token.at, format!("expected '{wanted}'"))
        }
    }

    fn operand(
        &mut self,
        is_needed: bool,
        read: impl FnOnce(&mut Self) -> Result<Scalar>,
    ) -> Result<Scalar> {
        if self.depth == MAX_NESTING {
            return fail(self.peek().at, format!("this is nested more than {MAX_NESTING} deep"));
        }
        let was_live = self.is_live;
        self.is_live &= is_needed;
        self.depth += 1;
        let value = read(self);
        self.depth -= 1;
        self.is_live = was_live;
        value
    }

    fn conditional(&mut self) -> Result<Scalar> {
        let condition = self.binary(0)?;
        if self.peek().fixed() != "?" {
            return Ok(condition);
        }
        self.next();
        let then = self.operand(condition.is_true(), Self::conditional)?;
        self.expect(":")?;
        let otherwise = self.operand(!condition.is_true(), Self::conditional)?;
        Ok(if condition.is_true() { then } else { otherwise }.cast(common(then, otherwise)))
    }

    /// Reads the operators that bind more tightly than `least`.
    fn binary(&mut self, least: u8) -> Result<Scalar> {
        let mut left = self.unary()?;
        while let Some(precedence) = self.peek().precedence().filter(|&it| it > least) {
            let token = self.next();
            let Some(Operator { op, is_swapped }) = Operator::of(token.fixed()) else {
                let is_decided = left.is_true() == (token.fixed() == "||");
                let right = self.operand(!is_decided, |this| this.binary(precedence))?;
                left = truth(if is_decided { left } else { right }.is_true());
                continue;
            };
            let right = self.binary(precedence)?;
            if matches!(op, BinaryOp::Div | BinaryOp::Rem) && !right.is_true() && self.is_live {
                return fail(token.at, "division by zero in a condition");
            }
            let is_shift = matches!(op, BinaryOp::Shl | BinaryOp::Shr);
            let dtype = if is_shift { left.dtype() } else { common(left, right) };
            let (a, b) = if is_swapped { (right, left) } else { (left, right) };
            let result = a.cast(dtype).binary(op, b.cast(dtype));
            left = if result.dtype() == DType::Bool { truth(result.is_true()) } else { result };
        }
        Ok(left)
    }

    fn unary(&mut self) -> Result<Scalar> {
        let token = self.next();
        let value = match (token.kind, token.fixed()) {
            (_, "+") => return self.operand(true, Self::unary),
            (_, "-") => return Ok(self.operand(true, Self::unary)?.unary(UnaryOp::Neg)),
            (_, "~") => return Ok(self.operand(true, Self::unary)?.unary(UnaryOp::Not)),
            (_, "!") => return Ok(truth(!self.operand(true, Self::unary)?.is_true())),
            (_, "(") => {
                let value = self.operand(true, Self::conditional)?;
                self.expect(")")?;
                return Ok(value);
            }
            (Kind::Name, word) => return Ok(truth(word == "true")),
            (Kind::Number, _) => literal::number(&self.symbols.text(token.symbol), DType::F64),
            (Kind::Character, _) => literal::character(self.symbols.bytes(token.symbol)),
            _ => Err("expected a value in this condition".into()),
        };
        let value = value.or_else(|message| fail(token.at, message))?;
        if value.dtype().is_float() {
            return fail(token.at, "a condition cannot have a floating-point number");
        }
        let has_suffix = self.symbols.text(token.symbol).contains(['u', 'U']);
        let is_unsigned =
            value.dtype() == DType::U64 || (value.dtype() == DType::U32 && has_suffix);
        Ok(value.cast(if is_unsigned { DType::U64 } else { DType::I64 }))
    }
}
