//! Compiling, linking, and program binaries.

use std::sync::Arc;

use crate::ast::Translation;
use crate::diagnostic::Sources;
use crate::{Error, Module, Options, Stage, lower, parse, preprocess};

/// What starts a binary. The number changes when older ones can no longer be read.
const MAGIC: &[u8] = b"claret OpenCL C 1\n";

/// A file that `#include` finds by its name, before it looks in any folder.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub struct Header<'a> {
    pub name: &'a str,
    pub source: &'a [u8],
}

/// A compiled source, or a library of several. It is cheap to clone.
#[derive(Clone)]
pub struct Unit(Vec<Arc<Translation>>);

/// Preprocesses, parses and checks `source`.
pub fn compile(source: &[u8], headers: &[Header<'_>], options: &Options) -> Result<Unit, Error> {
    on_large_stack(|| translate(source, headers, options, preprocess::Input::Source))
}

/// Resolves the names that `units` share, and lowers every kernel.
pub fn link(units: &[Unit]) -> Result<Module, Error> {
    on_large_stack(|| lower::link(&Unit::library(units).0))
}

/// Compiles `source` and links it alone.
pub fn build(source: &[u8], options: &Options) -> Result<(Unit, Module), Error> {
    on_large_stack(|| {
        let unit = translate(source, &[], options, preprocess::Input::Source)?;
        let module = lower::link(&unit.0)?;
        Ok((unit, module))
    })
}

fn translate(
    source: &[u8],
    headers: &[Header<'_>],
    options: &Options,
    input: preprocess::Input,
) -> Result<Unit, Error> {
    let version = options.version()?;
    let mut sources = Sources::new(options.warnings);
    let stream = preprocess::run(source, input, headers, options, version, &mut sources)
        .map_err(|fault| sources.error(&fault))?;
    Ok(Unit(vec![Arc::new(parse::run(stream, sources, options, version)?)]))
}

/// Runs `work` on the stack for which the limits on nesting were set.
fn on_large_stack<T: Send>(work: impl FnOnce() -> Result<T, Error> + Send) -> Result<T, Error> {
    let outcome = claret_spmd::on_large_stack(work).map_err(|error| {
        Error::Source(format!("error: the compiler's thread did not start: {error}\n"))
    })?;
    outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

impl Unit {
    /// One unit that links as all of `units` would.
    pub fn library(units: &[Self]) -> Self {
        Self(units.iter().flat_map(|unit| unit.0.iter().cloned()).collect())
    }

    /// The warnings from compiling it.
    pub fn log(&self) -> String {
        self.0.iter().map(|part| part.sources.log()).collect()
    }

    /// Its options and its preprocessed text.
    pub fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = MAGIC.to_vec();
        bytes.extend((self.0.len() as u64).to_le_bytes());
        for part in &self.0 {
            for field in [part.options.as_bytes(), &part.stream.to_text()] {
                bytes.extend((field.len() as u64).to_le_bytes());
                bytes.extend(field);
            }
        }
        bytes
    }

    /// Reads what [`Self::to_bytes`] gave, and ignores what follows it.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self, Error> {
        fn number(rest: &mut &[u8]) -> Option<usize> {
            u64::from_le_bytes(rest.split_off(..8)?.try_into().ok()?).try_into().ok()
        }
        fn field<'a>(rest: &mut &'a [u8]) -> Option<&'a [u8]> {
            let length = number(rest)?;
            rest.split_off(..length)
        }
        let read = || {
            let rest = &mut bytes.strip_prefix(MAGIC)?;
            let mut units = Vec::new();
            for _ in 0..number(rest)? {
                let options = Options::parse(str::from_utf8(field(rest)?).ok()?, Stage::Compile);
                let input = preprocess::Input::Preprocessed;
                units.push(translate(field(rest)?, &[], &options.ok()?, input).ok()?);
            }
            Some(Self::library(&units))
        };
        on_large_stack(|| read().ok_or(Error::Binary))
    }
}
