//! What a session is made from.

use claret_graph::{Graph, Tensor};
use claret_kernel::{Index, Var};
use claret_onnx::{Exit, Imported, Specialization, Symbol, Unsupported};

use crate::parallel::try_install;
use crate::{Dim, Model, Port};

/// What a session is made from.
#[derive(Clone)]
pub enum Source {
    Model(Model),
    /// Its inputs and outputs are named by position.
    Graph(Box<Graph>),
}

/// What a run wants of a model, if that is not the whole of it as it stands.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Part {
    /// The positions of its outputs, in order.
    pub outputs: Vec<usize>,
    /// The positions, among the overridable initializers, of those that it is given.
    pub overridden: Vec<usize>,
}

fn graph_ports(graph: &Graph, tensors: &[Tensor]) -> Vec<Port> {
    let dim =
        |extent: &Index| extent.as_constant().map_or(Dim::Unknown, |it| Dim::Fixed(it as usize));
    let port = |(position, &tensor): (usize, &Tensor)| Port {
        name: position.to_string(),
        dtype: Some(graph[tensor].dtype),
        shape: Some(graph[tensor].shape.iter().map(dim).collect()),
        sequence: false,
        optional: false,
        labels: None,
    };
    tensors.iter().enumerate().map(port).collect()
}

impl Source {
    pub fn inputs(&self) -> Vec<Port> {
        match self {
            Self::Model(model) => model.inputs().into(),
            Self::Graph(graph) => graph_ports(graph, graph.inputs()),
        }
    }

    pub fn outputs(&self) -> Vec<Port> {
        match self {
            Self::Model(model) => model.outputs().into(),
            Self::Graph(graph) => graph_ports(graph, graph.outputs()),
        }
    }

    pub fn overridable_initializers(&self) -> Vec<Port> {
        match self {
            Self::Model(model) => model.overridable_initializers(),
            Self::Graph(_) => Vec::new(),
        }
    }

    /// The same, with only the outputs of `part`, and its initializers as further inputs.
    pub fn part(&self, Part { outputs, overridden }: &Part) -> Self {
        match self {
            Self::Model(model) => {
                let mut onnx = model.onnx.with_outputs(outputs);
                if !overridden.is_empty() {
                    onnx = onnx.with_overridden(overridden);
                }
                Self::Model(Model::new(onnx))
            }
            Self::Graph(graph) => Self::Graph(graph.with_outputs(outputs).into()),
        }
    }

    /// Fails if what has been read of the model's files cannot be trusted.
    pub fn check_files(&self) -> crate::Result<()> {
        match self {
            Self::Model(model) => Ok(model.onnx.check_files()?),
            Self::Graph(_) => Ok(()),
        }
    }

    /// Reads all that is still in the model's files, which then matter no more.
    pub fn leave_files(&self) -> crate::Result<()> {
        let Self::Model(model) = self else { return Ok(()) };
        claret_host::check_room(model.onnx.weight_bytes())?;
        try_install(|| model.onnx.leave_files())
    }

    /// Lowers the first stage.
    pub fn import(&self, specialization: &Specialization) -> Result<Imported, claret_onnx::Error> {
        match self {
            Self::Model(model) => model.onnx.import(specialization),
            Self::Graph(_) if *specialization != Specialization::default() => {
                Err(claret_onnx::Error::Invalid(
                    "the inputs' shapes are not among those that the graph was made for".into(),
                ))
            }
            Self::Graph(graph) => Ok(one_stage((**graph).clone())),
        }
    }

    /// Every node that is not supported, including the one that import `met`.
    pub fn unsupported(&self, met: Option<Unsupported>) -> Vec<Unsupported> {
        let mut nodes = if let Self::Model(model) = self { model.unsupported() } else { vec![] };
        nodes.extend(met.filter(|met| nodes.iter().all(|other| other.node != met.node)));
        nodes
    }
}

/// `graph` as a model of one stage.
pub fn one_stage(graph: Graph) -> Imported {
    let mut axes = Vec::new();
    for (input, &tensor) in graph.inputs().iter().enumerate() {
        for (axis, extent) in graph[tensor].shape.iter().enumerate() {
            if let Some(id) = extent.as_var().map(Var::id) {
                axes.resize(axes.len().max(id + 1), Vec::new());
                axes[id].push((input, axis));
            }
        }
    }
    let values = (0..graph.outputs().len()).map(claret_onnx::Source::Output).collect();
    let dims = axes.into_iter().map(Symbol::Axes).collect();
    Imported { graph, dims, exit: Exit { values, next: None } }
}
