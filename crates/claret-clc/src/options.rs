//! The options of `clBuildProgram`, `clCompileProgram` and `clLinkProgram`.

use std::path::PathBuf;

use crate::Error;

/// Which call the options are for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    /// Compiling, and perhaps linking too.
    Compile,
    /// Linking alone.
    Link,
}

/// A version of OpenCL C, whose number is that of `__OPENCL_C_VERSION__`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
#[allow(missing_docs)]
pub enum Version {
    V1_0 = 100,
    V1_1 = 110,
    #[default]
    V1_2 = 120,
    V3_0 = 300,
}

/// What becomes of a warning.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Warnings {
    #[default]
    Logged,
    Ignored,
    Fatal,
}

/// Parsed options.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// Whether they have `-create-library`.
    pub creates_library: bool,
    /// Whether they have `-cl-kernel-arg-info`. A kernel describes its parameters either way.
    pub keeps_argument_info: bool,
    pub(crate) text: String,
    /// A `#define` or an `#undef` for each `-D` and `-U`.
    pub(crate) directives: String,
    pub(crate) include_folders: Vec<PathBuf>,
    /// What follows `-cl-std=`.
    standard: Option<String>,
    pub(crate) has_single_precision_constants: bool,
    pub(crate) has_fast_relaxed_math: bool,
    pub(crate) warnings: Warnings,
}

/// Options of both stages that allow what this compiler has no use for.
const PERMISSIONS: &[&str] = &[
    "-cl-denorms-are-zero",
    "-cl-finite-math-only",
    "-cl-no-signed-zeroes",
    "-cl-no-signed-zeros",
    "-cl-no-subgroup-ifp",
    "-cl-unsafe-math-optimizations",
];

/// Options for compiling that change nothing here.
const HINTS: &[&str] = &[
    "-cl-fp32-correctly-rounded-divide-sqrt",
    "-cl-mad-enable",
    "-cl-opt-disable",
    "-cl-strict-aliasing",
    "-cl-uniform-work-group-size",
    "-g",
];

impl Options {
    /// Parses `text`, whose words may be quoted.
    pub fn parse(text: &str, stage: Stage) -> Result<Self, Error> {
        let invalid = |message: String| Error::Options(format!("error: {message}\n"));
        // A backslash is part of a Windows path, not an escape.
        let escaped = if cfg!(windows) { text.replace('\\', "\\\\") } else { text.into() };
        let words = shlex::split(&escaped)
            .ok_or_else(|| invalid("a quotation in the options does not end".into()))?;
        let mut options = Self { text: text.into(), ..Self::default() };
        let mut enables_link_options = false;
        let mut words = words.iter().map(String::as_str);
        while let Some(word) = words.next() {
            match (word, stage) {
                _ if PERMISSIONS.contains(&word) => {}
                ("-cl-fast-relaxed-math", _) => options.has_fast_relaxed_math = true,
                ("-create-library", Stage::Link) => options.creates_library = true,
                ("-enable-link-options", Stage::Link) => enables_link_options = true,
                (_, Stage::Link) => return Err(invalid(format!("unknown link option '{word}'"))),
                _ if HINTS.contains(&word) => {}
                ("-cl-kernel-arg-info", _) => options.keeps_argument_info = true,
                ("-cl-single-precision-constant", _) => {
                    options.has_single_precision_constants = true;
                }
                ("-w", _) => options.warnings = Warnings::Ignored,
                ("-Werror", _) if options.warnings == Warnings::Ignored => {}
                ("-Werror", _) => options.warnings = Warnings::Fatal,
                _ if word.starts_with("-cl-std=CL") => options.standard = Some(word[8..].into()),
                _ if ["-D", "-U", "-I"].iter().any(|flag| word.starts_with(flag)) => {
                    let (flag, attached) = word.split_at(2);
                    let value = if attached.is_empty() { words.next() } else { Some(attached) };
                    let value = value.ok_or_else(|| invalid(format!("'{flag}' needs a value")))?;
                    options.add(flag, value);
                }
                _ => return Err(invalid(format!("unknown build option '{word}'"))),
            }
        }
        if enables_link_options && !options.creates_library {
            return Err(invalid("'-enable-link-options' needs '-create-library'".into()));
        }
        Ok(options)
    }

    fn add(&mut self, flag: &str, value: &str) {
        let line = value.lines().next().unwrap_or_default();
        let (name, body) = line.split_once('=').unwrap_or((line, "1"));
        match flag {
            "-I" => self.include_folders.push(value.into()),
            "-D" => self.directives += &format!("#define {name} {body} \n"),
            _ => self.directives += &format!("#undef {name} \n"),
        }
    }

    /// The version of the language. OpenCL calls one that a device lacks a failure to build, not a
    /// bad option.
    pub(crate) fn version(&self) -> Result<Version, Error> {
        match self.standard.as_deref() {
            Some("CL1.0") => Ok(Version::V1_0),
            Some("CL1.1") => Ok(Version::V1_1),
            Some("CL1.2") | None => Ok(Version::V1_2),
            Some("CL3.0") => Ok(Version::V3_0),
            Some(other) => Err(Error::Source(format!(
                "error: '-cl-std={other}' is not supported: use CL1.0, CL1.1, CL1.2 or CL3.0\n"
            ))),
        }
    }
}
