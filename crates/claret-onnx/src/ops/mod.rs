//! The lowering of each operator in a file for its family.

mod activation;
mod attention;
mod control;
#[cfg(test)]
pub(crate) mod coverage;
mod create;
mod einsum;
mod elimination;
mod flex;
mod fourier;
mod gguf;
mod index;
mod iterate;
mod legacy;
mod linear;
mod linear_attention;
mod logic;
mod loss;
mod math;
mod microsoft;
mod ml;
mod movement;
mod norm;
mod order;
mod packing;
mod phase;
mod pool;
mod power;
mod quantize;
mod random;
mod range;
mod recurrent;
mod reduce;
mod region;
mod resize;
mod routing;
mod sample;
mod scatter;
mod select;
mod sequence;
mod shape;
mod signal;
mod window;
mod withdrawn;
mod writer;

use std::ops::RangeInclusive;
use std::sync::LazyLock;

use claret_graph::{Expr, Graph, Tensor, ops};
use claret_kernel::{BinaryOp, Index};
use itertools::Itertools;
use rustc_hash::FxHashMap;

use crate::error::Result;
use crate::import::node::Node;
use crate::import::value::Value;
use crate::proto::{GraphProto, NodeProto};
use crate::schema::LATEST_OPSET;

/// How an operator turns into primitives.
#[derive(Clone, Copy)]
pub(crate) enum Lowering {
    /// Gives its one result.
    One(fn(&mut Graph, &Node) -> Result),
    /// Gives its results in order, as far as the node asks for them.
    Many(fn(&mut Graph, &Node) -> Result<Vec<Tensor>>),
    /// Gives results whose shapes depend on data, in two steps. The first works out tensors, among
    /// them the sizes. The second can ask for their values, and then runs in the next stage.
    Counted(
        fn(&mut Graph, &Node) -> Result<Vec<Tensor>>,
        fn(&mut Graph, &Node, &[Tensor]) -> Result<Vec<Tensor>>,
    ),
    /// Takes or gives sequences or optionals.
    Values(fn(&mut Graph, &Node) -> Result<Vec<Value>>),
    /// Gives a subgraph of other operators, whose results are its own.
    Expand(fn(&Graph, &Node, &NodeProto) -> Result<GraphProto>),
    If,
    Loop,
}

/// The domain of ONNX Runtime's own operators.
pub(crate) const MICROSOFT: &str = "com.microsoft";
/// The domain of classical machine learning.
pub(crate) const ML: &str = "ai.onnx.ml";
/// The domain of operators that are on their way into the default one.
pub(crate) const PREVIEW: &str = "ai.onnx.preview";

/// The lowering of some versions of an operator.
pub(crate) struct Operator {
    name: &'static str,
    /// The definitions that it follows, each numbered by the opset that introduced it.
    pub versions: RangeInclusive<i64>,
    pub lowering: Lowering,
    /// The inputs, outputs and attributes of those that it does not support.
    pub lacks: &'static [&'static str],
}

const fn op(name: &'static str, versions: RangeInclusive<i64>, lowering: Lowering) -> Operator {
    Operator { name, versions, lowering, lacks: &[] }
}

impl Operator {
    const fn without(self, lacks: &'static [&'static str]) -> Self {
        Self { lacks, ..self }
    }
}

type Family = &'static [Operator];

const STANDARD: &[Family] = &[
    activation::OPERATORS,
    attention::OPERATORS,
    control::OPERATORS,
    create::OPERATORS,
    einsum::OPERATORS,
    elimination::OPERATORS,
    gguf::OPERATORS,
    index::OPERATORS,
    legacy::OPERATORS,
    linear::OPERATORS,
    logic::OPERATORS,
    loss::OPERATORS,
    math::OPERATORS,
    movement::OPERATORS,
    norm::OPERATORS,
    order::OPERATORS,
    packing::OPERATORS,
    phase::OPERATORS,
    pool::OPERATORS,
    power::OPERATORS,
    quantize::OPERATORS,
    random::OPERATORS,
    range::OPERATORS,
    recurrent::OPERATORS,
    reduce::OPERATORS,
    region::OPERATORS,
    resize::OPERATORS,
    sample::OPERATORS,
    scatter::OPERATORS,
    select::OPERATORS,
    sequence::OPERATORS,
    linear_attention::OPERATORS,
    shape::OPERATORS,
    signal::OPERATORS,
    withdrawn::OPERATORS,
];

/// The lowerings of each operator, by domain and name, oldest first.
static REGISTRY: LazyLock<FxHashMap<[&str; 2], Vec<&Operator>>> = LazyLock::new(|| {
    let domains = [
        ("", STANDARD),
        (MICROSOFT, microsoft::FAMILIES),
        (ML, ml::FAMILIES),
        (PREVIEW, &[flex::OPERATORS]),
    ];
    let mut registry = FxHashMap::<_, Vec<_>>::default();
    for (domain, families) in domains {
        let operators = families.iter().copied().flatten();
        for operator in operators.sorted_by_key(|it| it.versions.start()) {
            registry.entry([domain, operator.name]).or_default().push(operator);
        }
    }
    registry
});

/// The lowerings of an operator, oldest first. The default domain is `""`.
pub(crate) fn versions(domain: &str, op_type: &str) -> Vec<&'static Operator> {
    REGISTRY.get(&[domain, op_type]).cloned().unwrap_or_default()
}

/// An operator that claret itself writes into a subgraph: the latest version of a standard one, or
/// one of the steps of a Scan.
pub(crate) fn generated(op_type: &str) -> &'static Operator {
    let step = || iterate::SCAN_STEPS.iter().find(|step| step.name == op_type);
    versions("", op_type).pop().or_else(step).expect("claret writes only operators that it has")
}

/// The result of `node` as the latest version of the standard operator `op_type`.
fn lower_as(graph: &mut Graph, node: &Node, op_type: &str) -> Result {
    let Lowering::One(lower) = generated(op_type).lowering else {
        unreachable!("{op_type} has one result")
    };
    lower(graph, &Node { version: LATEST_OPSET, ..node.clone() })
}

/// `formula` of the elements of a node's first `N` inputs, which are floats of one type. 16-bit
/// ones are rounded only at the end.
fn formula<const N: usize>(
    graph: &mut Graph,
    node: &Node,
    formula: impl FnOnce([Expr; N]) -> Expr,
) -> Result {
    let inputs = node.first()?;
    let dtype = ops::check_float(graph, &inputs)?;
    Ok(ops::zip(graph, inputs, |it| formula(it.map(|x| x.cast(dtype.accumulator()))).cast(dtype))?)
}

/// `op` of the elements of a node's first two inputs.
fn binary(graph: &mut Graph, node: &Node, op: BinaryOp) -> Result {
    Ok(ops::binary(graph, op, node.input(0)?, node.input(1)?)?)
}

/// Whether `x` is below `limit`.
fn below(x: &Expr, limit: f64) -> Expr {
    x.binary(BinaryOp::Lt, x.literal(limit))
}

/// Whether `x` is above `limit`.
fn above(x: &Expr, limit: f64) -> Expr {
    x.literal(limit).binary(BinaryOp::Lt, x)
}

/// Whether the integer `x` is `index`.
fn is_at(x: &Expr, index: &Index) -> Expr {
    x.cast(claret_kernel::DType::I64).binary(BinaryOp::Eq, Expr::index(index))
}

/// `values`, which the message calls `name`, shaped to broadcast along `axis` of `x`.
fn along(graph: &mut Graph, name: &str, values: Tensor, x: Tensor, axis: usize) -> Result {
    let shape = ops::check_axes(graph, x, &[axis])?;
    ops::require_shape(graph, name, values, &shape[axis..=axis])?;
    let ones = vec![Index::from(1); shape.len() - axis];
    Ok(ops::reshape(graph, values, ops::replaced(&ones, 0, &shape[axis]))?)
}

/// Requires that `operand`, which the message calls `name`, broadcasts to the shape of `x`.
fn fit(graph: &mut Graph, name: &str, operand: Tensor, x: Tensor) -> Result<()> {
    let shape = graph[x].shape.clone();
    let own = graph[operand].shape.clone();
    let kept =
        |(own, extent): (&Index, &Index)| if own.is(1) { own.clone() } else { extent.clone() };
    let mut wanted: Vec<_> = own.iter().rev().zip(shape.iter().rev()).map(kept).collect();
    wanted.reverse();
    Ok(ops::require_shape(graph, name, operand, &wanted)?)
}
