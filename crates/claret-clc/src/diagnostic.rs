//! Source files, places in them, and the text of errors and warnings.

use crate::Error;
use crate::options::Warnings;

/// How much of a line is shown on either side of the caret, in bytes.
const CONTEXT_BYTES: usize = 160;

/// Warnings after so many are dropped.
const MAX_WARNINGS: usize = 100;

/// A byte among those of all files, laid end to end.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Location(pub u32);

/// An error in a source.
#[derive(Debug)]
pub struct Fault {
    pub at: Location,
    pub message: String,
}

pub type Result<T> = std::result::Result<T, Box<Fault>>;

pub fn fail<T>(at: Location, message: impl Into<String>) -> Result<T> {
    Err(Box::new(Fault { at, message: message.into() }))
}

pub struct File {
    name: String,
    /// With no byte order mark and no splices, and with `\n` at the end of each line.
    pub text: Vec<u8>,
    pub start: u32,
    /// Where each line of the original starts in `text`.
    lines: Vec<u32>,
    renumberings: Vec<Renumbering>,
}

/// What a `#line` says of the lines from the one with this `index` on.
struct Renumbering {
    index: usize,
    number: u64,
    name: String,
}

impl File {
    fn line_index(&self, at: Location) -> usize {
        self.lines.partition_point(|&line| line <= at.0 - self.start) - 1
    }
}

/// The files of a translation, and its log.
pub struct Sources {
    files: Vec<File>,
    warnings: Warnings,
    log: Vec<String>,
}

impl Sources {
    pub fn new(warnings: Warnings) -> Self {
        Self { files: Vec::new(), warnings, log: Vec::new() }
    }

    pub fn add(&mut self, name: &str, original: &[u8]) -> &File {
        let mut rest = original.strip_prefix(b"\xef\xbb\xbf").unwrap_or(original);
        let mut text = Vec::with_capacity(rest.len());
        let mut lines = vec![0];
        while let Some(end) = rest.iter().position(|byte| matches!(byte, b'\n' | b'\r')) {
            let line = &rest[..end];
            match line.trim_ascii_end().strip_suffix(b"\\") {
                Some(spliced) => text.extend(spliced),
                None => text.extend(line.iter().chain(b"\n")),
            }
            lines.push(text.len() as u32);
            rest = &rest[end + if rest[end..].starts_with(b"\r\n") { 2 } else { 1 }..];
        }
        text.extend(rest);
        let start = self.files.last().map_or(0, |last| last.start + last.text.len() as u32 + 1);
        self.files.push(File { name: name.into(), text, start, lines, renumberings: Vec::new() });
        &self.files[self.files.len() - 1]
    }

    fn file_index(&self, at: Location) -> usize {
        self.files.partition_point(|file| file.start <= at.0) - 1
    }

    /// The name of the file and the number of the line, as `#line` has left them.
    pub fn position(&self, at: Location) -> (&str, u64) {
        let file = &self.files[self.file_index(at)];
        let index = file.line_index(at);
        let earlier = file.renumberings.partition_point(|it| it.index <= index);
        match file.renumberings[..earlier].last() {
            Some(it) => (&it.name, it.number.saturating_add((index - it.index) as u64)),
            None => (&file.name, index as u64 + 1),
        }
    }

    /// Gives the line after that of `at` this `number`.
    pub fn renumber(&mut self, at: Location, number: u64, name: Option<String>) {
        let name = name.unwrap_or_else(|| self.position(at).0.into());
        let name = name.chars().take(CONTEXT_BYTES).collect();
        let file = self.file_index(at);
        let file = &mut self.files[file];
        file.renumberings.push(Renumbering { index: file.line_index(at) + 1, number, name });
    }

    fn render(&self, at: Location, severity: &str, message: &str) -> String {
        let file = &self.files[self.file_index(at)];
        let index = file.line_index(at);
        let start = file.lines[index] as usize;
        let end = file.lines.get(index + 1).map_or(file.text.len(), |&next| next as usize);
        let offset = (at.0 - file.start) as usize;
        let shown = |bytes| String::from_utf8_lossy(bytes).replace(['\t', '\0'], " ");
        let before = shown(&file.text[start.max(offset.saturating_sub(CONTEXT_BYTES))..offset]);
        let after = shown(&file.text[offset..end.min(offset + CONTEXT_BYTES)]);
        let (name, line) = self.position(at);
        let column = offset - start + 1;
        let indent = " ".repeat(before.chars().count());
        let after = after.trim_end();
        format!("{name}:{line}:{column}: {severity}: {message}\n{before}{after}\n{indent}^\n")
    }

    /// Logs a warning, or fails if warnings are errors.
    pub fn warn(&mut self, at: Location, message: &str) -> Result<()> {
        if self.warnings == Warnings::Fatal {
            return fail(at, format!("{message} [-Werror]"));
        }
        if self.warnings == Warnings::Logged && self.log.len() < MAX_WARNINGS {
            self.log.push(self.render(at, "warning", message));
        }
        Ok(())
    }

    pub fn log(&self) -> String {
        self.log.concat()
    }

    pub fn error(&self, fault: &Fault) -> Error {
        Error::Source(self.log() + &self.render(fault.at, "error", &fault.message))
    }
}
