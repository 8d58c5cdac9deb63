//! What can go wrong.

use itertools::Itertools;

use crate::{Capability, Port, Unsupported};

/// The result of anything in this crate that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure. Its message names the thing, the cause and, where there is one, the fix.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A file cannot be read or is not valid ONNX, or the inputs' shapes do not suit a node.
    #[error(transparent)]
    Model(claret_onnx::Error),
    /// The model needs what claret lacks.
    #[error("the model is not supported:\n  {}", summarise(.0))]
    Unsupported(Vec<Unsupported>),
    /// An input is unknown, missing or repeated, or has the wrong type or shape.
    #[error("{problem}; the model expects {}", list(expected))]
    Input {
        /// What is wrong.
        problem: String,
        /// The model's inputs.
        expected: Vec<Port>,
    },
    /// An index that came from data was out of range. The session can still be used.
    #[error("{node}: an index is out of range; check the inputs that it comes from")]
    BadIndex {
        /// The node that used it.
        node: String,
    },
    /// An [operator](crate::ops) does not take such inputs or settings.
    #[error("{name}: {cause}")]
    Operator {
        /// The operator.
        name: String,
        /// What is wrong.
        cause: crate::expr::Error,
    },
    /// The options' `interrupt` stopped a run. The session can still be used.
    #[error("{node}: the run was interrupted")]
    Interrupted {
        /// The loop that was running.
        node: String,
    },
    /// The run's [`Cancellation`](crate::Cancellation) stopped it. The session can still be used.
    #[error("the run was cancelled")]
    Cancelled,
    /// A tensor cannot be made or read as asked.
    #[error("{0}")]
    Tensor(String),
    /// An option does not suit the model or the device.
    #[error("{0}")]
    Option(String),
    /// A tuning table cannot be read or written.
    #[error("cannot use the tuning table {}", path.display())]
    Tuning {
        /// The file.
        path: std::path::PathBuf,
        /// Why not.
        source: std::io::Error,
    },
    /// No usable device matches.
    #[error(
        "no usable device matches {choice:?}; give auto, host, opencl, opencl:N or part of a \
         name from:\n  {found}"
    )]
    NoDevice {
        /// What was asked for.
        choice: String,
        /// The devices that there are, one to a line.
        found: String,
    },
    /// A session or an OpenCL device is used in a fork of the process that started it.
    #[error(
        "{device} was started before this process forked, and its threads stayed behind; start \
         processes with spawn or forkserver, or use claret only after the fork"
    )]
    Forked {
        /// The device's name.
        device: String,
    },
    /// A node needs an extension or other capability that the target lacks.
    #[error("{node}: needs {capability}, which {target} lacks ({}); {}", capability.extension(), remedy(*capability))]
    UnsupportedExtension {
        /// The node.
        node: String,
        /// What it needs. [`Capability::extension`] gives OpenCL's name for that.
        capability: Capability,
        /// The target's name.
        target: String,
    },
    /// What [validation](crate::Model::validate) found in a model's way on a target.
    #[error("the model cannot run on {target}:\n  {}", obstacles.iter().format("\n  "))]
    Obstacles {
        /// The target's name.
        target: String,
        /// Each obstacle, node by node.
        obstacles: Vec<Error>,
    },
    /// The model cannot be compiled for the device.
    #[error(transparent)]
    Compile(claret_schedule::Error),
    /// A kernel that was made for another target needs what this device lacks.
    #[error("{0}; the built-in CPU device, `host`, runs any target's kernels")]
    Target(claret_kernel::VerifyError),
    /// The OpenCL driver failed. The session can still be used.
    #[error(transparent)]
    OpenCl(#[from] crate::OpenClError),
    /// The built-in CPU device failed, or host memory ran out.
    #[error(transparent)]
    Host(#[from] claret_host::Error),
    /// The system would not start a thread. The session can still be used.
    #[error("cannot start a thread ({0}); raise the limit on processes or on memory")]
    Thread(std::io::Error),
    /// A fault in claret itself: see [`panics`](crate::panics).
    #[error(
        "claret met a fault of its own ({0}); please report it, with the model and the shapes of its inputs"
    )]
    Internal(String),
}

impl Error {
    /// Whether the device or the host lacks the memory, so that smaller inputs may succeed.
    pub fn is_out_of_memory(&self) -> bool {
        use claret_schedule::Error::{OutOfMemory, TooLarge};
        matches!(
            self,
            Self::OpenCl(crate::OpenClError::OutOfMemory { .. })
                | Self::Host(claret_host::Error::OutOfMemory { .. })
                | Self::Compile(OutOfMemory { .. } | TooLarge { .. })
        )
    }
}

impl From<claret_onnx::Error> for Error {
    fn from(error: claret_onnx::Error) -> Self {
        match error {
            claret_onnx::Error::Supplied(message) => Self::Option(message),
            error => Self::Model(error),
        }
    }
}

impl From<claret_schedule::Error> for Error {
    fn from(error: claret_schedule::Error) -> Self {
        match error {
            claret_schedule::Error::Lacks { node, capability, target } => {
                Self::UnsupportedExtension { node, capability, target }
            }
            error => Self::Compile(error),
        }
    }
}

impl From<claret_kernel::VerifyError> for Error {
    fn from(error: claret_kernel::VerifyError) -> Self {
        Self::Target(error)
    }
}

fn remedy(capability: Capability) -> &'static str {
    match capability {
        Capability::F64 => "export the model as float32, or use the device `host`",
        Capability::I64 => "export the model with int32, or use the device `host`",
        _ => "use another device, such as `host`",
    }
}

fn list(ports: &[Port]) -> String {
    if ports.is_empty() { "no inputs".into() } else { Port::folded(ports).join(", ") }
}

/// One line for each operator and reason, since a model can repeat a node hundreds of times.
fn summarise(nodes: &[Unsupported]) -> String {
    let kind = |node: &Unsupported| (node.op_type.clone(), node.reason.clone());
    let counts = nodes.iter().counts_by(kind);
    let line = |node| match counts[&kind(node)] - 1 {
        0 => node.to_string(),
        others => format!("{node} (and {others} more like it)"),
    };
    nodes.iter().unique_by(|node| kind(node)).map(line).join("\n  ")
}
