//! Tokens, whose spellings are interned.

use std::borrow::Cow;

use rustc_hash::FxHashMap;

use crate::diagnostic::Location;

/// What the preprocessor leaves in place of a pragma that the parser must know of.
pub mod marker {
    pub const UNROLL: &str = "__claret_unroll";
    pub const NO_UNROLL: &str = "__claret_no_unroll";
    pub const CONTRACT: &str = "__claret_contract";
    pub const NO_CONTRACT: &str = "__claret_no_contract";
}

/// The longest come first.
#[rustfmt::skip]
pub const PUNCTUATORS: &[&str] = &[
    "<<=", ">>=", "...", "->", "++", "--", "<<", ">>", "<=", ">=", "==", "!=", "&&", "||", "+=", "-=",
    "*=", "/=", "%=", "&=", "|=", "^=", "##", "(", ")", ",", ";", "[", "]", "{", "}", ".", "&", "*",
    "+", "-", "~", "!", "/", "%", "<", ">", "^", "|", "?", ":", "=", "#",
];

#[rustfmt::skip]
const KEYWORDS: &[&str] = &[
    "auto", "break", "case", "char", "const", "continue", "default", "do", "double", "else", "enum",
    "extern", "false", "float", "for", "goto", "if", "inline", "int", "long", "register", "restrict",
    "return", "short", "signed", "sizeof", "static", "struct", "switch", "true", "typedef", "typeof",
    "union", "unsigned", "void", "volatile", "while", "vec_step", "kernel", "global", "local",
    "constant", "private", "read_only", "write_only", "read_write", "_Alignof", "_Alignas",
    "_Static_assert", "__attribute__", "__extension__", "__builtin_offsetof", "__func__",
    marker::UNROLL, marker::NO_UNROLL, marker::CONTRACT, marker::NO_CONTRACT,
];

/// Other spellings of keywords.
#[rustfmt::skip]
const SYNONYMS: &[(&str, &str)] = &[
    ("__kernel", "kernel"), ("__global", "global"), ("__local", "local"), ("__constant", "constant"),
    ("__private", "private"), ("__read_only", "read_only"), ("__write_only", "write_only"),
    ("__read_write", "read_write"), ("__const", "const"), ("__const__", "const"),
    ("__inline", "inline"), ("__inline__", "inline"), ("__restrict", "restrict"),
    ("__restrict__", "restrict"), ("__volatile", "volatile"), ("__volatile__", "volatile"),
    ("__signed", "signed"), ("__signed__", "signed"), ("__typeof", "typeof"),
    ("__typeof__", "typeof"), ("__alignof", "_Alignof"), ("__alignof__", "_Alignof"),
    ("__attribute", "__attribute__"), ("__FUNCTION__", "__func__"),
];

/// A spelling.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Symbol(u32);

impl Symbol {
    pub const EMPTY: Self = Self(0);

    /// The punctuator at this position in [`PUNCTUATORS`].
    pub fn punctuator(position: usize) -> Self {
        Self(1 + position as u32)
    }
}

pub struct Symbols {
    spellings: Vec<Cow<'static, [u8]>>,
    numbers: FxHashMap<Cow<'static, [u8]>, Symbol>,
}

impl Default for Symbols {
    fn default() -> Self {
        let fixed = [""].iter().chain(PUNCTUATORS).chain(KEYWORDS);
        let fixed = fixed.chain(SYNONYMS.iter().map(|(synonym, _)| synonym));
        let spellings: Vec<_> = fixed.map(|text| Cow::Borrowed(text.as_bytes())).collect();
        let numbers = spellings.iter().cloned().zip((0..).map(Symbol)).collect();
        Self { spellings, numbers }
    }
}

impl Symbols {
    pub fn intern(&mut self, spelling: &[u8]) -> Symbol {
        if let Some(&symbol) = self.numbers.get(spelling) {
            return symbol;
        }
        let symbol = Symbol(self.spellings.len() as u32);
        self.spellings.push(spelling.to_vec().into());
        self.numbers.insert(spelling.to_vec().into(), symbol);
        symbol
    }

    pub fn bytes(&self, symbol: Symbol) -> &[u8] {
        &self.spellings[symbol.0 as usize]
    }

    pub fn text(&self, symbol: Symbol) -> Cow<'_, str> {
        String::from_utf8_lossy(self.bytes(symbol))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Name,
    Number,
    Character,
    String,
    Punctuator,
    /// A byte that starts no token.
    Stray,
    End,
}

#[derive(Clone, Copy, Debug)]
pub struct Token {
    pub kind: Kind,
    pub symbol: Symbol,
    pub at: Location,
    pub starts_line: bool,
    pub follows_space: bool,
    /// Whether it named a macro during that macro's expansion, and so is never expanded.
    pub is_painted: bool,
}

impl Token {
    pub fn new(kind: Kind, symbol: Symbol, at: Location) -> Self {
        Self { kind, symbol, at, starts_line: false, follows_space: true, is_painted: false }
    }

    /// The punctuator or keyword that it is, or else the empty string.
    pub fn fixed(self) -> &'static str {
        let position = (self.symbol.0 as usize).wrapping_sub(1);
        let keyword = position.wrapping_sub(PUNCTUATORS.len());
        let synonym = || SYNONYMS.get(keyword.wrapping_sub(KEYWORDS.len())).map(|(_, it)| it);
        PUNCTUATORS.get(position).or(KEYWORDS.get(keyword)).or_else(synonym).unwrap_or(&"")
    }

    pub fn is_identifier(self) -> bool {
        self.kind == Kind::Name && self.fixed().is_empty()
    }

    /// How tightly it binds, if it is a binary operator.
    pub fn precedence(self) -> Option<u8> {
        Some(match self.fixed() {
            "*" | "/" | "%" => 10,
            "+" | "-" => 9,
            "<<" | ">>" => 8,
            "<" | ">" | "<=" | ">=" => 7,
            "==" | "!=" => 6,
            "&" => 5,
            "^" => 4,
            "|" => 3,
            "&&" => 2,
            "||" => 1,
            _ => return None,
        })
    }
}

/// A preprocessed source. Its last token is an `End`.
pub struct Stream {
    pub tokens: Vec<Token>,
    pub symbols: Symbols,
}

impl Stream {
    /// Text that has the same tokens.
    pub fn to_text(&self) -> Vec<u8> {
        let mut text = Vec::new();
        for token in &self.tokens {
            text.extend(self.symbols.bytes(token.symbol));
            let ends_line = token.fixed() == ";" || token.kind == Kind::Stray;
            text.push(if ends_line { b'\n' } else { b' ' });
        }
        text
    }
}
