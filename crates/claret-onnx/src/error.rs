//! What can go wrong in reading and importing a model.

use std::path::PathBuf;
use std::{fmt, io};

use claret_graph::{Tensor, ops};
use claret_kernel::Index;

use crate::Need;
use crate::proto::{NodeProto, ValueInfoProto};

/// Why a model cannot be read or imported.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A file cannot be read.
    #[error("cannot read {path:?}: {cause}")]
    Io {
        /// The file.
        path: PathBuf,
        /// What the system said.
        cause: io::Error,
    },
    /// The file is not valid ONNX, or its shapes do not fit together.
    #[error("{0}")]
    Invalid(String),
    /// What the caller [supplied](crate::Supplied) does not suit the model.
    #[error("{0}")]
    Supplied(String),
    /// The model needs something that claret lacks.
    #[error("{0}")]
    Unsupported(Unsupported),
    /// Import can only go on with a further [`Specialization`](crate::Specialization).
    #[error("the graph depends on {0:?}")]
    NeedsSpecialization(Vec<Need>),
}

/// A node that claret cannot run.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Unsupported {
    /// The node's name, or its first output's if it has none.
    pub node: String,
    /// Its operator, after the domain if that is not the default. A part of the model that is no
    /// node counts as one of the operator `input`, `output`, `tensor`, `graph` or `file`.
    pub op_type: String,
    /// What claret lacks, or what is wrong.
    pub reason: String,
}

impl Unsupported {
    pub(crate) fn node(node: &NodeProto, reason: String) -> Self {
        Self { node: node.label().into(), op_type: node.operator(), reason }
    }

    pub(crate) fn input(input: &ValueInfoProto, reason: String) -> Self {
        Self::part("input", &input.name, reason)
    }

    /// A fault in a part of the model that is not a node.
    pub(crate) fn part(kind: &str, name: &str, reason: String) -> Self {
        Self { node: name.into(), op_type: kind.into(), reason }
    }
}

impl fmt::Display for Unsupported {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { node, op_type, reason } = self;
        match op_type.as_str() {
            "output" | "tensor" | "graph" | "file" => write!(f, "{op_type} {node:?}: {reason}"),
            _ => write!(f, "{}: {reason}", describe(node, op_type)),
        }
    }
}

/// How messages refer to a node.
pub(crate) fn describe(name: &str, op_type: &str) -> String {
    format!("node {name:?} ({})", op_type.escape_debug())
}

/// Whether `description` is what [`describe`] gives for a node of `op_type`.
pub(crate) fn describes(description: &str, op_type: &str) -> bool {
    description.ends_with(&format!("\" ({op_type})"))
}

/// Why a node cannot be lowered. The importer adds which node it was.
#[derive(Clone, Debug)]
pub(crate) enum Fault {
    Invalid(String),
    /// Invalid, unless an earlier assumption about the dimensions was wrong.
    Shape(String),
    Unsupported(String),
    NeedsValue(Tensor),
    NeedsShape(Tensor),
    /// Whether each of these conditions on the dimensions is zero or more.
    NeedsCases(Vec<Index>),
    /// The items of the sequence that is this argument of the stage.
    NeedsItems(usize),
}

impl From<ops::Error> for Fault {
    fn from(error: ops::Error) -> Self {
        match error {
            ops::Error::Shape(reason) => Self::Shape(reason),
            ops::Error::Type(reason) | ops::Error::Argument(reason) => Self::Invalid(reason),
        }
    }
}

pub(crate) type Result<T = Tensor, E = Fault> = std::result::Result<T, E>;

/// Returns [`Fault::Invalid`] with a formatted reason unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $($reason:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            return Err($crate::error::Fault::Invalid(format!($($reason)+)));
        }
    };
}
pub(crate) use ensure;
