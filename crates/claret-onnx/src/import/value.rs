//! What a name in a model can stand for while it is imported.

use std::sync::Arc;

use claret_graph::{Graph, Tensor};

use crate::error::{Fault, Result};
use crate::schema::Type;

/// An optional is [`Value::Absent`] or else its element.
#[derive(Clone, Debug, Hash)]
pub(crate) enum Value {
    Absent,
    Tensor(Tensor),
    Sequence(Sequence),
}

/// A list of tensors. Its start can be an argument of the stage that has not been looked into, so
/// that a loop which only appends to it is compiled once, whatever its length.
#[derive(Clone, Debug, Default, Hash)]
pub(crate) struct Sequence {
    pub closed: Option<usize>,
    /// Shared, since a node that only passes a long list on should not copy it.
    pub items: Arc<Vec<Tensor>>,
}

impl Sequence {
    /// All of the tensors.
    pub fn open(&self) -> Result<&[Tensor]> {
        self.closed.map_or(Ok(&self.items), |argument| Err(Fault::NeedsItems(argument)))
    }
}

impl From<Vec<Tensor>> for Value {
    fn from(items: Vec<Tensor>) -> Self {
        Self::Sequence(Sequence { closed: None, items: items.into() })
    }
}

impl Value {
    /// The tensors that the graph knows of.
    pub fn tensors(&self) -> &[Tensor] {
        match self {
            Self::Absent => &[],
            Self::Tensor(tensor) => std::slice::from_ref(tensor),
            Self::Sequence(sequence) => &sequence.items,
        }
    }

    pub fn as_tensor(&self) -> Option<Tensor> {
        if let Self::Tensor(tensor) = self { Some(*tensor) } else { None }
    }

    /// Its type, unless it is absent.
    pub fn type_in(&self, graph: &Graph) -> Option<Type> {
        match self {
            Self::Absent => None,
            Self::Tensor(tensor) => Some(Type::Tensor(graph[*tensor].dtype)),
            Self::Sequence(sequence) => {
                Some(Type::Sequence(sequence.items.first().map(|&item| graph[item].dtype)))
            }
        }
    }

    pub fn is_closed(&self) -> bool {
        matches!(self, Self::Sequence(Sequence { closed: Some(_), .. }))
    }

    /// The same value, made of other tensors.
    pub fn map(&self, new: impl Fn(&Tensor) -> Tensor) -> Self {
        match self {
            Self::Absent => Self::Absent,
            Self::Tensor(tensor) => Self::Tensor(new(tensor)),
            Self::Sequence(Sequence { closed, items }) => {
                let items = Arc::new(items.iter().map(new).collect());
                Self::Sequence(Sequence { closed: *closed, items })
            }
        }
    }
}
