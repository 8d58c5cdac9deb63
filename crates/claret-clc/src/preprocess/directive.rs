//! The lines that start with `#`.

use std::borrow::Cow;
use std::io::Read;
use std::path::{Component, Path, PathBuf};
use std::rc::Rc;

use super::expand::Macro;
use super::{Preprocessor, condition};
use crate::diagnostic::{Location, Result, fail};
use crate::limits::{MAX_INCLUDE_DEPTH, MAX_INCLUSIONS, MAX_SOURCE_BYTES};
use crate::token::{Kind, Token, marker};
use crate::{EXTENSIONS, literal};

/// An `#if` whose `#endif` is still to come.
pub struct Conditional {
    pub at: Location,
    was_taken: bool,
    has_else: bool,
}

impl<'a> Preprocessor<'a> {
    fn rest_of_line(&mut self) -> Vec<Token> {
        let file = self.file();
        let rest = file.tokens[file.position..].iter();
        let line: Vec<_> = rest.take_while(|token| !token.starts_line).copied().collect();
        file.position += line.len();
        line
    }

    /// Obeys the directive whose `#` has just been read.
    pub(super) fn directive(&mut self) -> Result<()> {
        let line = self.rest_of_line();
        let Some((&name, rest)) = line.split_first() else { return Ok(()) };
        let at = name.at;
        let word = self.symbols.text(name.symbol).into_owned();
        match &*word {
            "define" | "undef" => {
                let name = macro_name(rest, at)?;
                let definition = self.definition(&rest[1..], name.at)?;
                let definition = (word == "define").then(|| Rc::new(Macro::Defined(definition)));
                self.macros.insert(name.symbol, definition);
                Ok(())
            }
            "if" | "ifdef" | "ifndef" => {
                let is_true = match &*word {
                    "if" => self.condition(rest, at)?,
                    _ => self.find_macro(macro_name(rest, at)?)?.is_some() == (word == "ifdef"),
                };
                self.enter_group(Conditional { at, was_taken: false, has_else: false }, is_true);
                Ok(())
            }
            "elif" | "else" | "endif" => match self.file().conditionals.pop() {
                None => fail(at, format!("#{word} has no #if")),
                Some(_) if word == "endif" => Ok(()),
                Some(open) if open.has_else => fail(at, format!("#{word} follows #else")),
                Some(open) => {
                    let has_else = word == "else";
                    let is_true = !open.was_taken && (has_else || self.condition(rest, at)?);
                    self.enter_group(Conditional { has_else, ..open }, is_true);
                    Ok(())
                }
            },
            "include" => self.include(rest, at),
            "pragma" => self.pragma(rest, at),
            "line" => self.line(rest, at),
            _ if name.kind == Kind::Number => self.line(&line, at),
            "error" | "warning" => {
                let text = self.spell(rest)?;
                let message = String::from_utf8_lossy(&text);
                if word == "error" { fail(at, message) } else { self.sources.warn(at, &message) }
            }
            _ => fail(at, format!("unknown directive '#{word}'")),
        }
    }

    fn condition(&mut self, tokens: &[Token], at: Location) -> Result<bool> {
        self.is_in_condition = true;
        let tokens = self.expand_all(tokens, at)?;
        self.is_in_condition = false;
        self.spell(&tokens)?;
        condition::evaluate(&tokens, &self.symbols, at)
    }

    /// Goes on into the lines that a conditional guards, or else to its next directive.
    fn enter_group(&mut self, mut conditional: Conditional, is_true: bool) {
        let file = self.files.last_mut().expect("a file is open");
        conditional.was_taken |= is_true;
        file.conditionals.push(conditional);
        if is_true {
            return;
        }
        let mut depth = 0_usize;
        while let [hash, name, ..] = file.tokens[file.position..] {
            if hash.starts_line && hash.fixed() == "#" && !name.starts_line {
                match self.symbols.bytes(name.symbol) {
                    b"if" | b"ifdef" | b"ifndef" => depth += 1,
                    b"elif" | b"else" | b"endif" if depth == 0 => return,
                    b"endif" => depth -= 1,
                    _ => {}
                }
            }
            file.position += 1;
        }
    }

    fn line(&mut self, tokens: &[Token], at: Location) -> Result<()> {
        let tokens = self.expand_all(tokens, at)?;
        let Some(number) = tokens.first().and_then(|it| self.symbols.text(it.symbol).parse().ok())
        else {
            return fail(at, "#line needs a number");
        };
        let name = tokens.get(1).filter(|name| name.kind == Kind::String);
        let name = name.map(|name| literal::unescape(self.symbols.bytes(name.symbol)));
        self.charge_bytes(name.as_ref().map_or(0, Vec::len), at)?;
        self.sources.renumber(at, number, name.map(|name| String::from_utf8_lossy(&name).into()));
        Ok(())
    }

    pub(super) fn pragma(&mut self, tokens: &[Token], at: Location) -> Result<()> {
        let words: Vec<_> = tokens.iter().map(|token| self.symbols.bytes(token.symbol)).collect();
        let marker = match words[..] {
            [b"once"] => {
                let path = self.file().path.clone();
                self.included_once.insert(path);
                return Ok(());
            }
            [b"OPENCL" | b"STDC", b"FP_CONTRACT", b"OFF"] => marker::NO_CONTRACT,
            [b"OPENCL" | b"STDC", b"FP_CONTRACT", _] => marker::CONTRACT,
            [b"OPENCL", b"EXTENSION", name, b":", b"enable"] => {
                let name = String::from_utf8_lossy(name);
                if name == "all" || EXTENSIONS.contains(&&*name) {
                    return Ok(());
                }
                return self.sources.warn(at, &format!("this device has no extension '{name}'"));
            }
            [b"nounroll"] => marker::NO_UNROLL,
            [b"unroll", ..] => {
                let count = self.expand_all(&tokens[1..], at)?;
                let is_one = matches!(&self.spell(&count)?[..], b"1" | b"(1)");
                if is_one { marker::NO_UNROLL } else { marker::UNROLL }
            }
            _ => return Ok(()),
        };
        let token = self.token(Kind::Name, marker.as_bytes(), at);
        self.push(vec![token], None);
        Ok(())
    }

    fn include(&mut self, tokens: &[Token], at: Location) -> Result<()> {
        let is_literal = tokens.first().is_some_and(|first| first.fixed() == "<");
        let tokens = if is_literal { tokens.into() } else { self.expand_all(tokens, at)? };
        let spelling = self.spell(&tokens)?;
        let ([b'"', name @ .., b'"'] | [b'<', name @ .., b'>']) = &spelling[..] else {
            return fail(at, "#include needs \"a file\" or <a file>");
        };
        self.used.inclusions += 1;
        if self.used.inclusions > MAX_INCLUSIONS {
            return fail(at, format!("files are included more than {MAX_INCLUSIONS} times"));
        }
        if self.files.len() > MAX_INCLUDE_DEPTH {
            return fail(at, format!("#include is nested more than {MAX_INCLUDE_DEPTH} deep"));
        }
        let name = String::from_utf8_lossy(name);
        match self.find_file(Path::new(&*name)) {
            Some((path, _)) if self.included_once.contains(&path) => Ok(()),
            Some((path, text)) => self.open(path, &text, at),
            None => fail(
                tokens[0].at,
                format!(
                    "'{name}' was not found: name its folder with -I, or remove it if it is C's own"
                ),
            ),
        }
    }

    /// Looks among the named headers, beside the including file, in the `-I` folders, and in the
    /// current one.
    fn find_file(&mut self, name: &Path) -> Option<(PathBuf, Cow<'a, [u8]>)> {
        let plain = |path: &Path| -> PathBuf {
            path.components().filter(|part| *part != Component::CurDir).collect()
        };
        let beside = self.file().path.with_file_name("").join(name);
        for path in [plain(&beside), plain(name)] {
            if let Some(header) = self.headers.iter().find(|it| plain(it.name.as_ref()) == path) {
                return Some((path, header.source.into()));
            }
        }
        let folders = self.options.include_folders.iter().map(|folder| folder.join(name));
        let beside = Some(beside).filter(|beside| beside != name);
        // Reading a device or a pipe might never end.
        let path =
            beside.into_iter().chain(folders).chain([name.into()]).find(|it| it.is_file())?;
        let mut text = Vec::new();
        let file = std::fs::File::open(&path).ok()?;
        let length = file.metadata().ok()?.len().min(MAX_SOURCE_BYTES as u64 + 1);
        file.take(length).read_to_end(&mut text).ok()?;
        Some((path.canonicalize().unwrap_or(path), text.into()))
    }
}

fn macro_name(tokens: &[Token], at: Location) -> Result<Token> {
    match tokens.first() {
        Some(&name) if name.kind == Kind::Name => Ok(name),
        other => fail(other.map_or(at, |token| token.at), "expected the name of a macro"),
    }
}
