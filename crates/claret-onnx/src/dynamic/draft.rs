//! A stage's graph while it is imported, and what to ask of a run when import cannot go on.

use std::collections::BTreeSet;

use claret_graph::{Expr, Graph, Op, Tensor};
use claret_kernel::index::Role;
use claret_kernel::{DType, Index};
use itertools::Itertools;

use crate::dynamic::cut::{independent, is_size, roots_of};
use crate::{Need, Symbol};

/// The most elements of an input whose value import will ask for. A larger one is data, and a
/// graph for each value would be useless.
const MAX_FIXED: usize = 4096;

/// The most elements of an input that can each become a dimension.
const MAX_READ: i64 = 64;

/// A graph under construction, and the source of each of its symbolic dimensions.
pub(crate) struct Draft {
    pub graph: Graph,
    pub dims: Vec<Symbol>,
    /// How many of the graph's inputs are arguments, and not keys of random operators.
    arguments: usize,
}

/// How the value of a tensor can be had.
pub(crate) enum Remedy {
    Specialize(Vec<Need>),
    /// By ending the stage, with these tensors among those that it stores.
    Wait(Vec<Tensor>),
}

impl Draft {
    /// `graph` has the inputs for all its arguments.
    pub fn new(graph: Graph, dims: Vec<Symbol>) -> Self {
        Self { arguments: graph.inputs().len(), graph, dims }
    }

    /// Asks whether each of `conditions` is zero or more.
    pub fn ask_for_cases(&self, conditions: Vec<Index>) -> Vec<Need> {
        vec![Need::Cases(self.dims.clone(), conditions)]
    }

    /// Asks for what could make shapes fit that do not: first whether each guess was right, and then
    /// every dimension about which anything was assumed. If there is none, they can never fit.
    pub fn ask_about_assumptions(&self) -> Vec<Need> {
        let guesses = self.graph.guesses().cloned().collect_vec();
        if guesses.is_empty() {
            return self.ask_for_dims(self.graph.assumptions());
        }
        self.ask_for_cases(guesses)
    }

    /// Asks for the dimensions in `indices`.
    pub fn ask_for_dims<'a>(&self, indices: impl IntoIterator<Item = &'a Index>) -> Vec<Need> {
        let dims = indices.into_iter().flat_map(Index::vars).filter(|var| var.role() == Role::Dim);
        let ids: BTreeSet<_> = dims.map(|var| var.id()).collect();
        let needs = |id: usize| match &self.dims[id] {
            Symbol::Axes(axes) => axes.iter().map(|&(input, _)| Need::Shape(input)).collect(),
            symbol => vec![Need::Symbol(symbol.clone())],
        };
        ids.into_iter().flat_map(needs).dedup().collect()
    }

    /// Asks for all that the value of `tensor` depends on, as far as a specialisation can give it.
    pub fn ask_for_value(&self, tensor: Tensor) -> Vec<Need> {
        let ancestors = self.graph.ancestors(&[tensor]);
        let nodes = ancestors.into_iter().map(|it| &self.graph[it]).collect_vec();
        let mut values = Vec::new();
        for node in &nodes {
            match node.op {
                Op::Input(input) if input >= self.arguments => return Vec::new(),
                Op::Input(_) if !node.count().is_at_most(MAX_FIXED) => {
                    return self.ask_for_dims(&node.shape);
                }
                Op::Input(input) => values.push(Need::Value(input)),
                _ => {}
            }
        }
        if !values.is_empty() {
            return values;
        }
        let parts = Expr::parts_of(nodes.iter().flat_map(|node| node.op.exprs()));
        let extents = nodes.iter().flat_map(|node| &node.shape);
        self.ask_for_dims(parts.into_iter().flat_map(Expr::indices).chain(extents))
    }

    /// Asks for the elements of `tensor`, if it is an input: integers as sizes, so that one graph
    /// serves all their values.
    pub fn read(&self, tensor: Tensor) -> Option<Vec<Need>> {
        let node = &self.graph[tensor];
        let Op::Input(input) = node.op else { return None };
        let is_few = node.count().as_constant().is_some_and(|count| count <= MAX_READ);
        Some(match node.dtype {
            DType::I32 | DType::I64 if is_few => vec![Need::Sizes(input)],
            _ if node.static_shape().is_none() => self.ask_for_dims(&node.shape),
            _ => self.ask_for_value(tensor),
        })
    }

    /// How to learn the value of `tensor`, which has a name and so can outlive the stage.
    pub fn remedy(&self, tensor: Tensor) -> Remedy {
        let graph = &self.graph;
        if let Some(needs) = self.read(graph.unreshaped(tensor)) {
            return Remedy::Specialize(needs);
        }

        let roots = if is_size(graph, tensor) { roots_of(graph, tensor) } else { vec![] };
        if !roots.is_empty() {
            let needs: Option<Vec<_>> = roots.iter().map(|&root| self.read(root)).collect();
            return match needs {
                Some(needs) => Remedy::Specialize(needs.concat()),
                None => Remedy::Wait(roots),
            };
        }

        // Integers that are no formula of the dimensions are better read as sizes by the next stage.
        let is_integer = graph[tensor].dtype.is_int() && graph[tensor].static_shape().is_some();
        if independent(graph, &[tensor]).contains(&tensor)
            && (!is_integer || graph.indices(tensor).is_some())
        {
            return Remedy::Specialize(self.ask_for_value(tensor));
        }
        Remedy::Wait(vec![tensor])
    }
}
