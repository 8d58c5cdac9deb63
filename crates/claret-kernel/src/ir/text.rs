//! Kernels that a user wrote in OpenCL C. No pass looks inside one: a device's compiler takes it
//! as it is, and says what it declares.

use std::fmt::{self, Display, Formatter};

use serde::{Deserialize, Serialize};

use super::{BufferId, Kernel, Space, Stmt};
use crate::{DType, Scalar, Target};

/// A `kernel` function in OpenCL C.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Text {
    /// The whole program.
    pub source: String,
    /// The function's name.
    pub entry: String,
    /// The options of `clBuildProgram`.
    pub options: String,
}

impl Text {
    /// The function `entry` of `source`, with no build options.
    pub fn new(source: impl Into<String>, entry: impl Into<String>) -> Self {
        Self { source: source.into(), entry: entry.into(), options: String::new() }
    }

    /// The same function, built with `options` such as `-D TILE=16`.
    #[must_use]
    pub fn with_options(self, options: impl Into<String>) -> Self {
        Self { options: options.into(), ..self }
    }
}

/// A call of a [`Text`], which is the whole of a kernel's body.
///
/// The kernel's last [`Kernel::params`] are not passed on: they are its grid, one for each dimension.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct TextCall {
    /// What is called.
    pub text: Text,
    /// One for each of the function's parameters.
    pub arguments: Vec<Passed>,
    /// The dimensions of its range, from 1 to 3.
    pub dimensions: usize,
    /// If not, the grid counts work-items, and the device groups them as it likes.
    pub has_group_size: bool,
}

/// An argument of a [`TextCall`].
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Passed {
    /// A global or a local buffer. The global ones are the kernel's first.
    Buffer(BufferId),
    /// An entry of [`Kernel::params`].
    Param(usize),
    /// The same at every launch.
    Constant(Scalar),
    /// What the operator does not have, such as `input 3`. The verifier refuses it.
    Absent(String),
}

/// What a compiler found in a [`Text`].
pub struct Declaration {
    /// Its parameters. A driver before OpenCL 1.2 only counts them.
    pub parameters: Vec<Option<Parameter>>,
    /// Its `reqd_work_group_size`.
    pub required_group_size: Option<[u64; 3]>,
    /// The bytes of its `local` variables.
    pub local_bytes: u64,
}

/// A parameter of a [`Declaration`].
pub struct Parameter {
    /// Its name.
    pub name: String,
    /// Its type, with no qualifiers: `float4*`.
    pub type_name: String,
    /// What can be passed for it.
    pub kind: ParameterKind,
}

/// What a [`Parameter`] takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ParameterKind {
    /// A pointer to `global` or `constant` memory.
    Buffer,
    /// A pointer to `local` memory.
    Local,
    /// A value, of so many bytes if the compiler tells.
    Value(Option<usize>),
    /// An image or a sampler.
    Other,
}

impl Kernel {
    /// What it calls, if it is written in OpenCL C.
    pub fn text(&self) -> Option<&TextCall> {
        let [Stmt::Text(call)] = &self.body[..] else { return None };
        Some(call)
    }

    /// Its grid, given a launch's number of `groups` and its scalar arguments.
    pub fn grid(&self, groups: Scalar, params: impl ExactSizeIterator<Item = Scalar>) -> [u32; 3] {
        let Some(call) = self.text() else { return [groups.bits() as u32, 1, 1] };
        let passed = params.len() - call.dimensions;
        let mut counts = params.skip(passed).map(|count| count.bits() as u32);
        std::array::from_fn(|_| counts.next().unwrap_or(1))
    }
}

impl TextCall {
    /// Why the call cannot be made, if that shows with no compiler.
    pub(crate) fn verify(&self, kernel: &Kernel) -> Result<(), String> {
        let Text { entry, options, .. } = &self.text;
        if kernel.text().is_none() {
            return Err("OpenCL C must be the whole of a kernel".into());
        }
        if entry.contains('\0') || options.contains('\0') {
            return Err("the function's name and the options cannot hold a NUL".into());
        }
        self.arguments.iter().try_for_each(|argument| match argument {
            Passed::Absent(what) => Err(format!("the operator has no {what}")),
            _ => Ok(()),
        })
    }

    /// Says that the source has no such function, but those in `found`.
    pub fn missing_among<'a>(&self, found: impl IntoIterator<Item = &'a str>) -> String {
        let found = Vec::from_iter(found);
        format!("the source has no kernel {:?}; its kernels are {found:?}", self.text.entry)
    }

    /// Why this, the body of `kernel`, does not suit the function's `declaration` on `target`.
    pub fn check(
        &self,
        kernel: &Kernel,
        declaration: &Declaration,
        target: &Target,
    ) -> Result<(), String> {
        let declared = declaration.parameters.len();
        let given = self.arguments.len();
        if declared != given {
            return Err(format!("it has {declared} parameters, but is given {given} arguments"));
        }
        for (argument, parameter) in self.arguments.iter().zip(&declaration.parameters) {
            let given = Given::of(argument, kernel);
            if let Some(Parameter { name, type_name, kind }) = parameter
                && !given.suits(*kind, type_name)
            {
                let space = match kind {
                    ParameterKind::Buffer => "global ",
                    ParameterKind::Local => "local ",
                    _ => "",
                };
                return Err(format!("its parameter `{space}{type_name} {name}` is given {given}"));
            }
        }
        let group_size = self.has_group_size.then(|| kernel.group_size.map(u64::from));
        if let Some(required) = declaration.required_group_size
            && group_size != Some(required)
        {
            return Err(format!("it requires work-groups of {required:?}; give that size"));
        }
        let local = declaration.local_bytes.saturating_add(kernel.local_bytes());
        let Target { name, local_memory, .. } = target;
        if local > *local_memory {
            return Err(format!(
                "it needs {local} bytes of local memory, but {name} has {local_memory}"
            ));
        }
        Ok(())
    }
}

/// The type of an argument.
#[derive(Clone, Copy)]
enum Given {
    Buffer(DType),
    Local,
    Scalar(DType),
}

impl Given {
    fn of(argument: &Passed, kernel: &Kernel) -> Self {
        match *argument {
            Passed::Buffer(id) if let Space::Local { .. } = kernel.buffer(id).space => Self::Local,
            Passed::Buffer(id) => Self::Buffer(kernel.buffer(id).dtype),
            Passed::Param(number) => Self::Scalar(kernel.params[number]),
            Passed::Constant(scalar) => Self::Scalar(scalar.dtype()),
            Passed::Absent(_) => unreachable!("the kernel was verified"),
        }
    }

    /// A type that the source defines for itself is taken on trust.
    fn suits(self, kind: ParameterKind, type_name: &str) -> bool {
        let pointee = type_name.trim_end_matches(['*', ' ']);
        let element = pointee.trim_end_matches(|it: char| it.is_ascii_digit());
        let declared = built_in_type(element);
        let can_hold = |dtype| declared.is_none_or(|declared| holds(declared, dtype));
        match (self, kind) {
            (Self::Buffer(dtype), ParameterKind::Buffer) => can_hold(dtype),
            (Self::Local, ParameterKind::Local) => true,
            (Self::Scalar(dtype), ParameterKind::Value(bytes)) => {
                let is_vector = declared.is_some() && element != pointee;
                can_hold(dtype) && !is_vector && bytes.is_none_or(|bytes| bytes == dtype.size())
            }
            _ => false,
        }
    }
}

impl Display for Given {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Buffer(dtype) => write!(f, "a tensor of {dtype}"),
            Self::Local => write!(f, "local memory"),
            Self::Scalar(dtype) => write!(f, "a scalar of {dtype}"),
        }
    }
}

/// The type that OpenCL C calls `name`, with any sign.
fn built_in_type(name: &str) -> Option<DType> {
    match name {
        "char" | "uchar" => Some(DType::U8),
        "short" | "ushort" => Some(DType::U16),
        "int" | "uint" => Some(DType::U32),
        "long" | "ulong" => Some(DType::U64),
        "half" => Some(DType::F16),
        "float" => Some(DType::F32),
        "double" => Some(DType::F64),
        _ => None,
    }
}

/// Integers also stand for the types that a device's OpenCL C may lack, such as `bf16`.
fn holds(declared: DType, given: DType) -> bool {
    let is_bits = declared.is_int() && !matches!(given, DType::F32 | DType::F64);
    declared == given || is_bits && declared.size() == given.size()
}

impl Display for TextCall {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let spell = |argument: &Passed| match argument {
            Passed::Buffer(id) => id.to_string(),
            Passed::Param(number) => format!("param {number}"),
            Passed::Constant(scalar) => scalar.to_string(),
            Passed::Absent(what) => what.clone(),
        };
        let arguments: Vec<_> = self.arguments.iter().map(spell).collect();
        write!(f, "opencl {}({})", self.text.entry, arguments.join(", "))
    }
}
