//! Macros: their definitions, their arguments, and the operators `#` and `##`.

use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::{Preprocessor, lex, predefined};
use crate::diagnostic::{Location, Result, fail};
use crate::limits::MAX_MACRO_NESTING;
use crate::literal;
use crate::token::{Kind, Symbol, Token};

pub enum Macro {
    Defined(Definition),
    Line,
    File,
    Counter,
    /// The operator `_Pragma`.
    Pragma,
}

#[derive(Default)]
pub struct Definition {
    /// The position of each parameter. An object-like macro has `None`.
    parameters: Option<FxHashMap<Symbol, usize>>,
    /// Whether the last parameter takes all further arguments.
    is_variadic: bool,
    body: Vec<Token>,
}

impl Definition {
    fn parameter(&self, token: &Token) -> Option<usize> {
        self.parameters.as_ref()?.get(&token.symbol).copied()
    }

    fn arity(&self) -> usize {
        self.parameters.as_ref().map_or(0, FxHashMap::len)
    }
}

impl Preprocessor<'_> {
    pub(super) fn find_macro(&mut self, name: Token) -> Result<Option<Rc<Macro>>> {
        if let Some(known) = self.macros.get(&name.symbol) {
            return Ok(known.clone());
        }
        let found = match &*self.symbols.text(name.symbol) {
            "__LINE__" => Some(Macro::Line),
            "__FILE__" => Some(Macro::File),
            "__COUNTER__" => Some(Macro::Counter),
            "_Pragma" => Some(Macro::Pragma),
            text => match predefined::definition(text, self.options, self.version) {
                Some(text) => {
                    let tokens = self.lex(text.as_bytes(), name.at)?;
                    Some(Macro::Defined(self.definition(&tokens, name.at)?))
                }
                None => None,
            },
        };
        Ok(self.macros.entry(name.symbol).or_insert(found.map(Rc::new)).clone())
    }

    /// Reads what follows the name in a `#define`.
    pub(super) fn definition(&mut self, mut rest: &[Token], at: Location) -> Result<Definition> {
        let mut definition = Definition::default();
        if rest.first().is_some_and(|open| open.fixed() == "(" && !open.follows_space) {
            let Some(close) = rest.iter().position(|token| token.fixed() == ")") else {
                return fail(at, "this macro's parameters have no ')'");
            };
            let mut parameters = FxHashMap::default();
            for parameter in
                rest[1..close].split(|token| token.fixed() == ",").filter(|_| close > 1)
            {
                let name = match parameter {
                    _ if definition.is_variadic => return fail(at, "'...' must come last"),
                    [dots] if dots.fixed() == "..." => self.symbols.intern(b"__VA_ARGS__"),
                    [name] if name.kind == Kind::Name => name.symbol,
                    [name, dots] if name.kind == Kind::Name && dots.fixed() == "..." => name.symbol,
                    _ => return fail(at, "a macro's parameter must be a name"),
                };
                definition.is_variadic = parameter.iter().any(|token| token.fixed() == "...");
                if parameters.insert(name, parameters.len()).is_some() {
                    return fail(at, "two of this macro's parameters have one name");
                }
            }
            definition.parameters = Some(parameters);
            rest = &rest[close + 1..];
        }
        for (position, token) in rest.iter().enumerate() {
            let next = rest.get(position + 1);
            if token.fixed() == "##" && (position == 0 || next.is_none()) {
                return fail(token.at, "'##' cannot start or end a macro");
            }
            let stringifies = token.fixed() == "#" && definition.parameters.is_some();
            if stringifies && next.and_then(|next| definition.parameter(next)).is_none() {
                return fail(token.at, "'#' must be followed by a parameter of the macro");
            }
        }
        definition.body = rest.into();
        Ok(definition)
    }

    /// The next token that is not a macro to expand.
    pub(super) fn next_expanded(&mut self) -> Result<Token> {
        loop {
            let token = self.next()?;
            if token.kind != Kind::Name || token.is_painted {
                return Ok(token);
            }
            if self.is_in_condition && self.symbols.bytes(token.symbol) == b"defined" {
                return self.defined(token.at);
            }
            let Some(found) = self.find_macro(token)? else { return Ok(token) };
            let (kind, spelling) = match &*found {
                Macro::Defined(definition) if self.expand(token, definition)? => continue,
                Macro::Defined(_) => return Ok(token),
                Macro::Pragma if self.used.macro_nesting > 0 => return Ok(token),
                Macro::Pragma => {
                    self.pragma_operator(token.at)?;
                    continue;
                }
                Macro::Line => (Kind::Number, self.sources.position(token.at).1.to_string().into()),
                Macro::File => {
                    (Kind::String, literal::quote(self.sources.position(token.at).0.as_bytes()))
                }
                Macro::Counter => {
                    self.counter += 1;
                    (Kind::Number, (self.counter - 1).to_string().into())
                }
            };
            return Ok(self.token(kind, &spelling, token.at));
        }
    }

    fn defined(&mut self, at: Location) -> Result<Token> {
        let first = self.next()?;
        let is_enclosed = first.fixed() == "(";
        let name = if is_enclosed { self.next()? } else { first };
        if name.kind != Kind::Name || (is_enclosed && self.next()?.fixed() != ")") {
            return fail(at, "'defined' needs the name of a macro");
        }
        let truth = if self.find_macro(name)?.is_some() { b"1" } else { b"0" };
        Ok(self.token(Kind::Number, truth, at))
    }

    fn pragma_operator(&mut self, at: Location) -> Result<()> {
        let arguments =
            if self.next()?.fixed() == "(" { self.arguments(at, 1)? } else { Vec::new() };
        match self.expand_all(&arguments.concat(), at)?[..] {
            [text] if text.kind == Kind::String => {
                let text = literal::unescape(self.symbols.bytes(text.symbol));
                self.charge_bytes(text.len(), at)?;
                let line = self.lex(&text, at)?;
                self.pragma(&line, at)
            }
            _ => fail(at, "_Pragma needs a string in parentheses"),
        }
    }

    /// Expands `tokens` as if nothing followed them.
    pub(super) fn expand_all(&mut self, tokens: &[Token], at: Location) -> Result<Vec<Token>> {
        if self.used.macro_nesting == MAX_MACRO_NESTING {
            return fail(at, format!("macro calls are nested more than {MAX_MACRO_NESTING} deep"));
        }
        self.charge_tokens(tokens.len(), at)?;
        self.used.macro_nesting += 1;
        self.push([tokens, &[Token::new(Kind::End, Symbol::EMPTY, at)]].concat(), None);
        let depth = self.expansions.len();
        let mut expanded = Vec::new();
        loop {
            match self.next_expanded()? {
                Token { kind: Kind::End, .. } => break,
                token => expanded.push(token),
            }
        }
        self.expansions.truncate(depth - 1);
        self.used.macro_nesting -= 1;
        Ok(expanded)
    }

    /// Has the expansion of the macro `name` read next, unless it needs arguments and has none.
    fn expand(&mut self, name: Token, definition: &Definition) -> Result<bool> {
        let mut arguments = Vec::new();
        if definition.parameters.is_some() {
            let next = self.next()?;
            if next.fixed() != "(" {
                self.push(vec![next], None);
                return Ok(false);
            }
            let arity = definition.arity();
            arguments =
                self.arguments(name.at, if definition.is_variadic { arity } else { usize::MAX })?;
            if definition.is_variadic && arguments.len() + 1 == arity {
                arguments.push(Vec::new());
            }
            let given = if arity == 0 && arguments.concat().is_empty() {
                arguments.len() - 1
            } else {
                arguments.len()
            };
            if given != arity {
                let text = self.symbols.text(name.symbol);
                return fail(
                    name.at,
                    format!("the macro '{text}' takes {arity} arguments, not {given}"),
                );
            }
        }
        let mut tokens = self.substitute(definition, &arguments, name.at)?;
        if let Some(first) = tokens.first_mut() {
            first.follows_space = name.follows_space;
        }
        self.push(tokens, Some(name.symbol));
        Ok(true)
    }

    /// Reads up to the closing parenthesis. Commas in the last of `most` arguments are part of it.
    fn arguments(&mut self, at: Location, most: usize) -> Result<Vec<Vec<Token>>> {
        let mut arguments = Vec::new();
        let mut argument = Vec::new();
        let mut depth = 0_usize;
        loop {
            let token = self.next()?;
            match token.fixed() {
                _ if token.kind == Kind::End => return fail(at, "this macro call has no ')'"),
                ")" if depth == 0 => break,
                "," if depth == 0 && arguments.len() + 1 < most => {
                    arguments.push(std::mem::take(&mut argument));
                    continue;
                }
                "(" => depth += 1,
                ")" => depth -= 1,
                _ => {}
            }
            argument.push(token);
        }
        arguments.push(argument);
        Ok(arguments)
    }

    fn substitute(
        &mut self,
        definition: &Definition,
        arguments: &[Vec<Token>],
        at: Location,
    ) -> Result<Vec<Token>> {
        self.charge_tokens(definition.body.len() + 1, at)?;
        let mut expanded: Vec<Option<Vec<Token>>> = vec![None; arguments.len()];
        let mut output: Vec<Token> = Vec::new();
        let mut body = definition.body.iter().peekable();
        let mut follows_paste = false;
        // Where the left operand of a `##` would start in the output.
        let mut operand_start = 0;
        while let Some(token) = body.next() {
            if token.fixed() == "##" {
                follows_paste = true;
                continue;
            }
            let is_pasted = follows_paste || body.peek().is_some_and(|next| next.fixed() == "##");
            let mut single = [Token { at, ..*token }];
            let parameter = definition.parameter(token);
            let mut piece: &[Token] = match parameter {
                Some(position) if is_pasted => &arguments[position],
                Some(position) => match &mut expanded[position] {
                    Some(tokens) => tokens,
                    unknown => unknown.insert(self.expand_all(&arguments[position], at)?),
                },
                None if token.fixed() == "#" && definition.parameters.is_some() => {
                    let position = body.next().and_then(|name| definition.parameter(name));
                    let text = self.spell(position.map_or(&[], |position| &arguments[position]))?;
                    single[0] = self.token(Kind::String, &literal::quote(&text), at);
                    &single
                }
                None => &single,
            };
            self.charge_tokens(piece.len(), at)?;
            let is_rest = definition.is_variadic && parameter == Some(arguments.len() - 1);
            let start = output.len();
            if !std::mem::take(&mut follows_paste) {
                operand_start = start;
            } else if let Some(left) = output[operand_start..].last_mut() {
                // As in GNU C, `, ## __VA_ARGS__` drops the comma if there are no such arguments.
                if is_rest && left.fixed() == "," {
                    output.truncate(start - usize::from(piece.is_empty()));
                } else if let Some(&right) = piece.split_off_first() {
                    *left = self.paste(*left, right)?;
                    output.extend(piece);
                    continue;
                }
            }
            output.extend(piece);
            if let Some(first) = output.get_mut(start) {
                first.follows_space = token.follows_space;
            }
        }
        Ok(output)
    }

    fn paste(&mut self, left: Token, right: Token) -> Result<Token> {
        let text = [self.symbols.bytes(left.symbol), self.symbols.bytes(right.symbol)].concat();
        self.charge_bytes(text.len(), left.at)?;
        let (kind, symbol, length) = lex::first_token(&text, &mut self.symbols);
        if length < text.len() {
            let text = String::from_utf8_lossy(&text);
            return fail(left.at, format!("'##' makes '{text}', which is not one token"));
        }
        Ok(Token { kind, symbol, is_painted: false, ..left })
    }
}
