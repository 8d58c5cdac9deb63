//! C99's preprocessor, over tokens.
//!
//! Tokens come from a stack of expansions, and when that is empty from a stack of files. A macro is
//! disabled while its expansion is on the stack.

mod condition;
mod directive;
mod expand;
mod lex;
mod predefined;

use std::path::PathBuf;
use std::rc::Rc;
use std::vec;

use rustc_hash::{FxHashMap, FxHashSet};

use self::directive::Conditional;
use self::expand::Macro;
use crate::diagnostic::{Location, Result, Sources, fail};
use crate::limits::{MAX_SOURCE_BYTES, MAX_TOKENS};
use crate::token::{Kind, Stream, Symbol, Symbols, Token};
use crate::{Header, Options, Version};

/// What a text is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Input {
    Source,
    /// What [`Stream::to_text`] gave.
    Preprocessed,
}

struct OpenFile {
    /// The last is an `End`.
    tokens: Vec<Token>,
    position: usize,
    path: PathBuf,
    conditionals: Vec<Conditional>,
}

/// Tokens that are read before the rest of the file.
struct Expansion {
    tokens: vec::IntoIter<Token>,
    of_macro: Option<Symbol>,
}

struct Preprocessor<'a> {
    options: &'a Options,
    version: Version,
    headers: &'a [Header<'a>],
    sources: &'a mut Sources,
    symbols: Symbols,
    files: Vec<OpenFile>,
    /// The files that have said `#pragma once`.
    included_once: FxHashSet<PathBuf>,
    expansions: Vec<Expansion>,
    /// A name that is absent may yet be predefined.
    macros: FxHashMap<Symbol, Option<Rc<Macro>>>,
    disabled: FxHashSet<Symbol>,
    /// Whether `defined` is an operator.
    is_in_condition: bool,
    /// The next `__COUNTER__`.
    counter: u64,
    used: Usage,
}

/// How much of each limit is used.
#[derive(Default)]
struct Usage {
    tokens: usize,
    bytes: usize,
    inclusions: usize,
    macro_nesting: usize,
}

pub fn run(
    source: &[u8],
    input: Input,
    headers: &[Header<'_>],
    options: &Options,
    version: Version,
    sources: &mut Sources,
) -> Result<Stream> {
    // An error needs a file to be in.
    let start = Location(sources.add("<source>", b"").start);
    let mut preprocessor = Preprocessor {
        options,
        version,
        headers,
        sources,
        symbols: Symbols::default(),
        files: Vec::new(),
        included_once: FxHashSet::default(),
        expansions: Vec::new(),
        macros: FxHashMap::default(),
        disabled: FxHashSet::default(),
        is_in_condition: false,
        counter: 0,
        used: Usage::default(),
    };
    preprocessor.open("<source>".into(), source, start)?;
    let tokens = if input == Input::Source {
        preprocessor.open("<options>".into(), options.directives.as_bytes(), start)?;
        preprocessor.expand_files()?
    } else {
        preprocessor.files.swap_remove(0).tokens
    };
    Ok(Stream { tokens, symbols: preprocessor.symbols })
}

impl Preprocessor<'_> {
    fn expand_files(&mut self) -> Result<Vec<Token>> {
        let mut tokens = Vec::with_capacity(self.files[0].tokens.len());
        loop {
            let token = self.next_expanded()?;
            if token.kind != Kind::End {
                // A long token that a macro repeats is as much to parse as a long source.
                self.charge_bytes(self.symbols.bytes(token.symbol).len(), token.at)?;
                tokens.push(token);
                continue;
            }
            self.expansions.clear();
            if let Some(open) = self.files.pop().and_then(|mut file| file.conditionals.pop()) {
                return fail(open.at, "this conditional has no #endif");
            }
            if self.files.is_empty() {
                tokens.push(token);
                return Ok(tokens);
            }
        }
    }

    fn open(&mut self, path: PathBuf, text: &[u8], at: Location) -> Result<()> {
        self.charge_bytes(text.len(), at)?;
        let file = self.sources.add(&path.to_string_lossy(), text);
        let tokens = lex::tokens(&file.text, file.start, &mut self.symbols)?;
        self.charge_tokens(tokens.len(), at)?;
        self.files.push(OpenFile { tokens, position: 0, path, conditionals: Vec::new() });
        Ok(())
    }

    fn charge_tokens(&mut self, count: usize, at: Location) -> Result<()> {
        self.used.tokens += count;
        if self.used.tokens > MAX_TOKENS {
            return fail(at, format!("the source expands to more than {MAX_TOKENS} tokens"));
        }
        Ok(())
    }

    fn charge_bytes(&mut self, count: usize, at: Location) -> Result<()> {
        self.used.bytes += count;
        if self.used.bytes > MAX_SOURCE_BYTES {
            return fail(at, format!("the source expands to more than {MAX_SOURCE_BYTES} bytes"));
        }
        Ok(())
    }

    fn file(&mut self) -> &mut OpenFile {
        self.files.last_mut().expect("a file is open")
    }

    /// Has `tokens` read next.
    fn push(&mut self, tokens: Vec<Token>, of_macro: Option<Symbol>) {
        self.disabled.extend(of_macro);
        self.expansions.push(Expansion { tokens: tokens.into_iter(), of_macro });
    }

    /// The next token that is no part of a directive. A file's `End` comes again and again.
    fn next(&mut self) -> Result<Token> {
        loop {
            if let Some(expansion) = self.expansions.last_mut() {
                if let Some(mut token) = expansion.tokens.next() {
                    token.is_painted |= self.disabled.contains(&token.symbol);
                    return Ok(token);
                }
                if let Some(name) = expansion.of_macro {
                    self.disabled.remove(&name);
                }
                self.expansions.pop();
                continue;
            }
            let file = self.file();
            let token = file.tokens[file.position];
            file.position += usize::from(token.kind != Kind::End);
            if !(token.starts_line && token.fixed() == "#") {
                return Ok(token);
            }
            self.directive()?;
        }
    }

    fn token(&mut self, kind: Kind, spelling: &[u8], at: Location) -> Token {
        Token::new(kind, self.symbols.intern(spelling), at)
    }

    /// The tokens of a text that is in no file, all placed `at` one location.
    fn lex(&mut self, text: &[u8], at: Location) -> Result<Vec<Token>> {
        let mut tokens =
            lex::tokens(text, 0, &mut self.symbols).or_else(|fault| fail(at, fault.message))?;
        tokens.pop();
        Ok(tokens.into_iter().map(|token| Token { at, ..token }).collect())
    }

    /// The text of `tokens`, with one space wherever they had any between them.
    fn spell(&mut self, tokens: &[Token]) -> Result<Vec<u8>> {
        let mut text = Vec::new();
        for token in tokens {
            self.charge_bytes(self.symbols.bytes(token.symbol).len(), token.at)?;
            if token.follows_space && !text.is_empty() {
                text.push(b' ');
            }
            text.extend(self.symbols.bytes(token.symbol));
        }
        Ok(text)
    }
}
