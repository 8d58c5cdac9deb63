//! Walks a block's nodes in order and lowers each, inlining functions and known branches, until
//! the block ends or a node has to wait for the run.

pub(crate) mod audit;
mod control;
pub(crate) mod custom;
mod exit;
pub(crate) mod node;
mod scope;
mod statistics;
mod support;
mod survey;
pub(crate) mod value;

use claret_graph::{Expr, Graph, Tensor};
use itertools::Itertools;

use self::exit::Pause;
use self::node::Node;
use self::scope::Scope;
use self::statistics::Statistics;
use self::value::Value;
use crate::dynamic::declare::{Declared, declare};
use crate::dynamic::draft::{Draft, Remedy};
use crate::error::{Fault, Result, describe};
use crate::file::tensor;
use crate::limits::Effort;
use crate::ops::Lowering;
use crate::proto::{NodeProto, TensorProto};
use crate::{Entry, Error, Exit, Model, Need, Specialization, Symbol, Unsupported};

/// A stage of a model, as primitives.
#[derive(Clone, Debug)]
pub struct Imported {
    /// If the model is one stage and deals only in tensors, its inputs and outputs are the model's.
    ///
    /// After the arguments, each random operator adds an input of three `U32`s: how many stages
    /// have drawn numbers so far, which is all that one with a seed reads, and 64 random bits.
    pub graph: Graph,
    /// The source of each symbolic dimension, by number.
    pub dims: Vec<Symbol>,
    /// What follows.
    pub exit: Exit,
}

impl Model {
    /// Lowers the model's first stage: see [`Entry::import`].
    pub fn import(&self, specialization: &Specialization) -> Result<Imported, Error> {
        self.entry().import(specialization)
    }
}

impl Entry {
    /// Lowers the stage. The graph is right for every run that agrees with `specialization`, has no empty
    /// symbolic axis, and meets the graph's assumptions; for other runs, specialise further.
    pub fn import(&self, specialization: &Specialization) -> Result<Imported, Error> {
        claret_kernel::index::memoizing(|| self.lower(specialization))
    }

    fn lower(&self, specialization: &Specialization) -> Result<Imported, Error> {
        let block = &self.block;
        block.model.audit().verdict()?;
        let Declared { draft, copies, mut arguments } = declare(self, specialization)?;

        let attributes = block.arguments.iter().map(|(name, it)| (name.as_str(), it)).collect();
        let mut inherited = Scope::new(block.opset, &attributes, block.depth);
        for (name, value) in &self.carried.values {
            let copy = value.clone().map(|value| value.map(|tensor| copies[tensor]));
            inherited.values.insert(name, copy);
        }
        let closed = &self.carried.closed;
        for (name, sequence) in closed.iter().zip(arguments.drain(..closed.len())) {
            inherited.values.insert(name, Ok(sequence));
        }
        let mut scope = Scope { depth: block.depth, ..inherited.inner() };
        for (name, value) in self.parameters.iter().zip(arguments) {
            scope.define_input(name, value)?;
        }

        let mut importer = Importer::new(self, draft, specialization);
        let partial = self.carried.partial.as_ref();
        importer.partial = partial.map(|tensors| tensors.iter().map(|it| copies[it]).collect());
        let exit = importer.stage(&mut scope)?;
        let Draft { graph, dims, .. } = importer.draft;
        Ok(Imported { graph, dims, exit })
    }
}

/// Why a node gave no results.
enum Stop {
    Invalid(Box<Unsupported>),
    Unsupported(Box<Unsupported>),
    NeedsSpecialization(Vec<Need>),
    Pause(Box<Pause>),
}

impl Stop {
    fn invalid(fault: Unsupported) -> Self {
        Self::Invalid(fault.into())
    }
}

impl From<Pause> for Stop {
    fn from(pause: Pause) -> Self {
        Self::Pause(pause.into())
    }
}

impl From<Stop> for Error {
    fn from(stop: Stop) -> Self {
        match stop {
            Stop::Invalid(fault) => Self::Invalid(fault.to_string()),
            Stop::Unsupported(fault) => Self::Unsupported(*fault),
            Stop::NeedsSpecialization(needs) => Self::NeedsSpecialization(needs),
            Stop::Pause(_) => unreachable!("a pause ends its stage"),
        }
    }
}

struct Importer<'e> {
    entry: &'e Entry,
    draft: Draft,
    effort: Effort,
    /// What the next node had worked out in the stage before.
    partial: Option<Vec<Tensor>>,
    decisions: &'e [bool],
    /// The conditions that those have been used for.
    decided: Vec<Expr>,
    statistics: Statistics,
}

impl<'e> Importer<'e> {
    fn new(entry: &'e Entry, draft: Draft, specialization: &'e Specialization) -> Self {
        Self {
            entry,
            draft,
            effort: Effort::default(),
            partial: None,
            decisions: &specialization.decisions,
            decided: Vec::new(),
            statistics: Statistics::default(),
        }
    }

    /// Lowers the nodes of the stage.
    fn stage<'a>(&mut self, scope: &mut Scope<'a>) -> Result<Exit, Stop>
    where
        'e: 'a,
    {
        let body = self.entry.block.graph();
        if self.entry.position.is_none() {
            for weight in &body.initializer {
                self.weight(weight, scope)?;
            }
        }
        for (position, node) in body.node.iter().enumerate().skip(self.entry.position.unwrap_or(0))
        {
            match self.step(node, scope) {
                Err(Stop::Pause(pause)) => return Ok(self.pause(position, scope, *pause)),
                result => result?,
            }
        }
        self.finish(scope)
    }

    /// Adds an initializer to the graph and to `scope`.
    fn weight<'a>(&mut self, proto: &'a TensorProto, scope: &mut Scope<'a>) -> Result<(), Stop> {
        let name = &proto.name;
        let blame = |reason| Stop::invalid(Unsupported::part("tensor", name, reason));
        let value = match tensor::dtype(proto.data_type.into()) {
            Ok(_) => {
                let loaded = proto.weight(self.entry.block.model.weights()).as_ref();
                let loaded = loaded.map_err(|reason| blame(reason.clone()))?;
                self.draft.graph.set_origin(format!("tensor {name:?}"));
                Ok(Value::Tensor(tensor::constant(&mut self.draft.graph, loaded)))
            }
            Err(reason) => Err(format!("tensor {name:?}: {reason}")),
        };
        scope.define(name, value).map_err(blame)
    }

    /// Lowers a node, and adds its results to `scope`.
    fn step<'a>(&mut self, proto: &'a NodeProto, scope: &mut Scope<'a>) -> Result<(), Stop> {
        let mut results = self.results(proto, scope)?.into_iter();
        for name in &proto.output {
            let defined = match results.next() {
                None if !name.is_empty() => Err(format!("has no result to give as {name:?}")),
                result => scope.define(name, Ok(result.unwrap_or(Value::Absent))),
            };
            defined.map_err(|reason| Stop::invalid(Unsupported::node(proto, reason)))?;
        }
        Ok(())
    }

    fn results(&mut self, proto: &NodeProto, scope: &Scope) -> Result<Vec<Value>, Stop> {
        let model = &self.entry.block.model;
        let mut node = self.bind(proto, scope).map_err(|fault| self.explain(proto, fault))?;
        if let Some(function) = model.function(proto) {
            return self.call(function, node, scope);
        }
        let mut partial = self.partial.take();
        let graph = &mut self.draft.graph;
        graph.set_origin(describe(proto.label(), &proto.operator()));
        let tensors = |tensors: Vec<Tensor>| tensors.into_iter().map(Value::Tensor).collect();
        if let Some(lowering) = model.custom(proto) {
            let results = custom::lower(lowering, graph, &node);
            return results.map(tensors).map_err(|fault| self.explain(proto, fault));
        }
        let results = match lowering(graph, proto, &mut node, scope.opset) {
            Ok(Lowering::One(lower)) => {
                let result = self.statistics.lower(graph, &proto.operator(), &node, lower);
                result.map(|it| vec![Value::Tensor(it)])
            }
            Ok(Lowering::Many(lower)) => lower(graph, &node).map(tensors),
            Ok(Lowering::Values(lower)) => lower(graph, &node),
            Ok(Lowering::Counted(count, finish)) => {
                let counted = partial.take().map_or_else(|| count(graph, &node), Ok);
                counted.and_then(|it| finish(graph, &node, partial.insert(it)).map(tensors))
            }
            Ok(Lowering::Expand(expand)) => match expand(graph, &node, proto) {
                Ok(body) => return self.inline(&body, scope, body.node.len() as u128),
                Err(fault) => Err(fault),
            },
            Ok(Lowering::If) => return self.branch(proto, &node, scope),
            Ok(Lowering::Loop) => match self.await_loop(&node, scope) {
                Ok(pause) => return Err(pause.into()),
                Err(fault) => Err(fault),
            },
            Err(fault) => Err(fault),
        };
        results.map_err(|fault| match fault {
            Fault::NeedsValue(tensor) => self.await_value(proto, &node, tensor, partial),
            fault => self.explain(proto, fault),
        })
    }

    /// Looks up the inputs and attributes of `proto`.
    fn bind<'a>(&mut self, proto: &'a NodeProto, scope: &Scope<'a>) -> Result<Node<'a>>
    where
        'e: 'a,
    {
        let primitives = self.draft.graph.tensors().len();
        self.effort.start_node(scope.depth, primitives).map_err(Fault::Invalid)?;
        let mut values = Vec::new();
        for name in &proto.input {
            let value = scope.read(name)?;
            self.effort.take(value.tensors().len()).map_err(Fault::Invalid)?;
            values.push(value);
        }
        let attributes = proto.attribute.iter().filter_map(|it| match it.ref_attr_name.as_str() {
            "" => Some((it.name.as_str(), it)),
            argument => Some((it.name.as_str(), *scope.arguments.get(argument)?)),
        });
        Ok(Node {
            version: scope.opset,
            inputs: values.iter().map(Value::as_tensor).collect(),
            values,
            outputs: &proto.output,
            attributes: attributes.collect(),
            weights: self.entry.block.model.weights(),
        })
    }

    /// How to come by the value of `tensor`, which a lowering needs.
    fn await_value(
        &self,
        proto: &NodeProto,
        node: &Node,
        tensor: Tensor,
        partial: Option<Vec<Tensor>>,
    ) -> Stop {
        // Waiting for what is known already would never end.
        if let Some(known) = self.draft.graph.array(tensor) {
            let values = known.iter().take(8).format(", ");
            let reason = format!("cannot use [{values}] as sizes or settings");
            return Stop::invalid(Unsupported::node(proto, reason));
        }
        let mut outliving = node.inputs.iter().flatten().chain(partial.iter().flatten());
        if !outliving.contains(&tensor) {
            return self.explain(proto, Fault::NeedsValue(tensor));
        }
        match self.draft.remedy(tensor) {
            Remedy::Wait(sizes) => Pause::Wait { sizes, partial }.into(),
            Remedy::Specialize(needs) => self.ask(proto, needs),
        }
    }

    fn explain(&self, node: &NodeProto, fault: Fault) -> Stop {
        let draft = &self.draft;
        match fault {
            Fault::Invalid(reason) => Stop::invalid(Unsupported::node(node, reason)),
            Fault::Unsupported(reason) => Stop::Unsupported(Unsupported::node(node, reason).into()),
            Fault::Shape(reason) => match draft.ask_about_assumptions() {
                needs if needs.is_empty() => Stop::invalid(Unsupported::node(node, reason)),
                needs => Stop::NeedsSpecialization(needs),
            },
            Fault::NeedsShape(tensor) => {
                self.ask(node, draft.ask_for_dims(&draft.graph[tensor].shape))
            }
            Fault::NeedsValue(tensor) => self.ask(node, draft.ask_for_value(tensor)),
            Fault::NeedsCases(conditions) => self.ask(node, draft.ask_for_cases(conditions)),
            Fault::NeedsItems(argument) => self.ask(node, vec![Need::Items(argument)]),
        }
    }

    fn ask(&self, node: &NodeProto, needs: Vec<Need>) -> Stop {
        if needs.is_empty() {
            let reason = "one of its settings comes from too much data to compile for each value";
            return self.explain(node, Fault::Unsupported(reason.into()));
        }
        Stop::NeedsSpecialization(needs)
    }
}

/// The lowering of `node`, whose version this sets. The audit could not check the types that were
/// unknown then, nor the attributes that come from a call.
fn lowering(graph: &Graph, proto: &NodeProto, node: &mut Node, opset: i64) -> Result<Lowering> {
    let resolved = support::resolve(proto, opset)?;
    node.version = resolved.version();
    if let Some(schema) = resolved.schema {
        schema.bind(node.values.iter().map(|it| it.type_in(graph))).map_err(Fault::Invalid)?;
    }
    let refusals = resolved.refusals(proto, |name| node.attributes.get(name).copied());
    match refusals.into_iter().next() {
        Some(reason) => Err(Fault::Unsupported(reason)),
        None => Ok(resolved.operator.lowering),
    }
}
