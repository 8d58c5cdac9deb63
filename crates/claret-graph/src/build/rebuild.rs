//! Builds a graph again, node by node, for the passes that add nodes in the midst of it.

use crate::opaque::Opaque;
use crate::{Expr, Graph, Kind, Node, Op, Tensor};

impl Op {
    /// The same primitive, with each of its expressions passed through `edit`.
    pub(crate) fn map_exprs(&self, mut edit: impl FnMut(&Expr) -> Expr) -> Self {
        match self {
            Self::Input(_) | Self::Constant(_) => self.clone(),
            Self::Map(body) => Self::Map(edit(body)),
            Self::Reduce { op, over, body } => {
                Self::Reduce { op: *op, over: over.clone(), body: edit(body) }
            }
            Self::Update { axis, start, length, body } => Self::Update {
                axis: *axis,
                start: start.clone(),
                length: length.clone(),
                body: edit(body),
            },
            Self::Contract { axes, a, b } => {
                Self::Contract { axes: axes.clone(), a: edit(a), b: edit(b) }
            }
            Self::Attention(attention) => Self::Attention(attention.map(edit).into()),
            Self::Opaque { opaque, result } => {
                let inputs = opaque.inputs.iter().map(edit).collect();
                Self::Opaque {
                    opaque: Opaque { inputs, ..(**opaque).clone() }.into(),
                    result: *result,
                }
            }
        }
    }
}

fn renumbered(expr: &Expr, numbers: &[Tensor]) -> Expr {
    expr.replace_reads(|read| {
        let kind = match read.kind().clone() {
            Kind::Load(source, coords) => Kind::Load(numbers[source.index()], coords),
            Kind::Gather(source, coords, origin) => {
                Kind::Gather(numbers[source.index()], coords, origin)
            }
            _ => unreachable!("it is a read"),
        };
        Expr::new(read.dtype(), kind)
    })
}

impl Graph {
    /// Gives each node the definition that `define` gives for it, if any. `define` may add the nodes
    /// that this reads, which go before it.
    pub(crate) fn rebuild(&mut self, mut define: impl FnMut(&mut Self, &Node) -> Option<Op>) {
        let old_nodes = std::mem::take(&mut self.nodes);
        self.shared.clear();
        self.caches.clear();
        let mut numbers = Vec::with_capacity(old_nodes.len());
        for mut node in old_nodes {
            if self.nodes.len() != numbers.len() {
                node.op = node.op.map_exprs(|expr| renumbered(expr, &numbers));
            }
            let first_added = self.nodes.len();
            node.op = define(self, &node).unwrap_or(node.op);
            for added in &mut self.nodes[first_added..] {
                added.origin = node.origin;
            }
            numbers.push(Tensor(self.nodes.len() as u32));
            self.nodes.push(node);
        }
        for tensor in self.inputs.iter_mut().chain(&mut self.outputs).chain(&mut self.replaced) {
            *tensor = numbers[tensor.index()];
        }
    }
}
