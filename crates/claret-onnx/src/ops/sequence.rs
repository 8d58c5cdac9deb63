//! Sequences and optionals. They are followed at import, and launch nothing.

use std::sync::Arc;

use claret_graph::{Expr, Graph, Tensor, ops};
use claret_kernel::{Index, Scalar};

use super::Lowering::Values;
use super::{Family, op};
use crate::error::{Fault, Result, ensure};
use crate::import::node::{Node, axis, indices, required, scalar};
use crate::import::value::{Sequence, Value};

pub(super) const OPERATORS: Family = &[
    op("ConcatFromSequence", 11..=11, Values(|g, n| tensor(concat(g, n)?))),
    op(
        "Optional",
        15..=28,
        Values(|_, n| Ok(vec![n.values.first().cloned().unwrap_or(Value::Absent)])),
    ),
    op("OptionalGetElement", 15..=28, Values(element)),
    op("OptionalHasElement", 15..=28, Values(has_element)),
    op("SequenceAt", 11..=11, Values(at)),
    op("SequenceConstruct", 11..=11, Values(|_, n| Ok(vec![n.all()?.into()]))),
    op("SequenceEmpty", 11..=11, Values(|_, _| Ok(vec![Vec::new().into()]))),
    op("SequenceErase", 11..=11, Values(erase)),
    op("SequenceInsert", 11..=11, Values(insert)),
    op("SequenceLength", 11..=11, Values(|g, n| known(g, Expr::index(sequence(n)?.open()?.len())))),
    op("SplitToSequence", 11..=24, Values(split)),
];

/// The most tensors that one is split into.
const MAX_PARTS: i64 = 1 << 16;

fn tensor(result: Tensor) -> Result<Vec<Value>> {
    Ok(vec![Value::Tensor(result)])
}

fn known(graph: &mut Graph, value: Expr) -> Result<Vec<Value>> {
    tensor(graph.map(Vec::new(), |_, _| value))
}

/// The first input.
pub(super) fn sequence<'n>(node: &'n Node) -> Result<&'n Sequence> {
    match node.value(0)? {
        Value::Sequence(sequence) => Ok(sequence),
        _ => Err(Fault::Invalid("input 0 must be a sequence".into())),
    }
}

fn element(_: &mut Graph, node: &Node) -> Result<Vec<Value>> {
    let value = node.value(0)?;
    ensure!(!matches!(value, Value::Absent), "the optional is empty");
    Ok(vec![value.clone()])
}

fn has_element(graph: &mut Graph, node: &Node) -> Result<Vec<Value>> {
    let is_present = node.values.first().is_some_and(|it| !matches!(it, Value::Absent));
    known(graph, Scalar::from(is_present).into())
}

/// The place below `end` that `given` stands for, in a sequence of `length`.
fn position(graph: &Graph, given: Option<Tensor>, length: usize, end: usize) -> Result<usize> {
    let at = given.map_or(Ok(-1), |given| scalar(graph, given).map(Scalar::to_i64))?;
    let place = usize::try_from(if at < 0 { at + length as i64 } else { at }).ok();
    let fault = || Fault::Invalid(format!("a sequence of {length} has no position {at}"));
    place.filter(|&place| place < end).ok_or_else(fault)
}

fn at(graph: &mut Graph, node: &Node) -> Result<Vec<Value>> {
    let items = sequence(node)?.open()?;
    tensor(items[position(graph, Some(node.input(1)?), items.len(), items.len())?])
}

fn erase(graph: &mut Graph, node: &Node) -> Result<Vec<Value>> {
    let mut items = sequence(node)?.open()?.to_vec();
    items.remove(position(graph, node.optional(1), items.len(), items.len())?);
    Ok(vec![items.into()])
}

fn insert(graph: &mut Graph, node: &Node) -> Result<Vec<Value>> {
    let mut sequence = sequence(node)?.clone();
    let length = sequence.items.len();
    let at = match node.optional(2) {
        None => length,
        given => position(graph, given, sequence.open()?.len(), length + 1)?,
    };
    Arc::make_mut(&mut sequence.items).insert(at, node.input(1)?);
    Ok(vec![Value::Sequence(sequence)])
}

fn concat(graph: &mut Graph, node: &Node) -> Result {
    let mut items = sequence(node)?.open()?.to_vec();
    ensure!(!items.is_empty(), "the sequence is empty");
    let stacks = node.flag("new_axis", false)?;
    let rank = graph[items[0]].shape.len() + usize::from(stacks);
    let given = required(node.int("axis")?, "axis")?;
    let axis = axis(given, rank)?;
    for item in items.iter_mut().filter(|_| stacks) {
        let mut shape = graph[*item].shape.clone();
        shape.insert(axis.min(shape.len()), 1.into());
        *item = ops::reshape(graph, *item, shape)?;
    }
    super::movement::joined(graph, items, given)
}

fn split(graph: &mut Graph, node: &Node) -> Result<Vec<Value>> {
    let x = node.input(0)?;
    let given = node.optional(1);
    let axis = node.axis(graph, x, 0)?;
    let mut shape = graph[x].shape.clone();
    let extent = shape.remove(axis);
    let sizes: Vec<Index> = match given {
        Some(list) if !graph[list].shape.is_empty() => indices(graph, list)?,
        _ => {
            let size = given.map_or(Ok(1), |it| scalar(graph, it).map(Scalar::to_i64))?;
            let extent = extent.as_constant().ok_or(Fault::NeedsShape(x))?;
            ensure!(size > 0 && extent / size <= MAX_PARTS, "cannot split {extent} into {size}s");
            (0..extent).step_by(size as usize).map(|at| size.min(extent - at).into()).collect()
        }
    };
    let mut parts = super::movement::parts(graph, x, axis, &sizes)?;
    if given.is_none() && !node.flag("keepdims", true)? {
        for part in &mut parts {
            *part = ops::reshape(graph, *part, shape.clone())?;
        }
    }
    Ok(vec![parts.into()])
}
