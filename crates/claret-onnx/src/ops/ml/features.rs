//! Operators that scale, encode, pick and label features.

use std::ops::RangeInclusive;

use claret_graph::ops::{self, MAX_RANK, Padding, Reduced};
use claret_graph::{Array, Expr, Graph, Tensor};
use claret_kernel::BinaryOp::{Add, And, Eq, Le, Lt, Max, Or};
use claret_kernel::UnaryOp::{Abs, IsNan, Sqrt};
use claret_kernel::{DType, Index, Scalar};
use itertools::Itertools;

use super::{check_length, float_array, int_array, samples, vector};
use crate::error::{Result, ensure};
use crate::import::node::{Node, positive, required};
use crate::ops::Lowering::One;
use crate::ops::{Family, fit, op};

pub(super) const OPERATORS: Family = &[
    op("ArrayFeatureExtractor", 1..=1, One(extract)),
    op("Binarizer", 1..=1, One(binarize)),
    op("FeatureVectorizer", 1..=1, One(vectorize)),
    op("Imputer", 1..=1, One(impute)),
    op("LabelEncoder", 4..=4, One(encode_labels)).without(&["keys_strings", "values_strings"]),
    op("Normalizer", 1..=1, One(normalize)),
    op("OneHotEncoder", 1..=1, One(one_hot)).without(&["cats_strings"]),
    op("Scaler", 1..=1, One(scale)),
    op("ZipMap", 1..=1, One(zip_map)),
];

fn extract(graph: &mut Graph, node: &Node) -> Result {
    let [x, indices] = node.first()?;
    let rank = ops::check_rank(graph, "the input", x, 1..=MAX_RANK)?.len();
    let count = graph[indices].count();
    let shape = if rank == 1 { vec![1.into(), count] } else { vec![count] };
    let indices = ops::reshape(graph, indices, shape)?;
    Ok(ops::gather(graph, x, indices, rank - 1)?)
}

fn binarize(graph: &mut Graph, node: &Node) -> Result {
    let threshold = node.float("threshold", 0.0)?;
    Ok(ops::zip(graph, [node.input(0)?], |[x]| {
        let limit = x.literal(if x.dtype().is_float() { threshold } else { threshold.floor() });
        limit.binary(Lt, &x).cast(x.dtype())
    })?)
}

/// Joins the inputs' rows, each cut or padded with zeros to a given width.
fn vectorize(graph: &mut Graph, node: &Node) -> Result {
    let widths = node.int_list("inputdimensions")?;
    let inputs = node.all()?;
    check_length("inputdimensions", widths, inputs.len())?;
    let mut parts = Vec::new();
    for (&x, &width) in inputs.iter().zip(widths) {
        let width = Index::from(positive("inputdimensions", width)?);
        let shape = ops::check_rank(graph, "an input", x, 1..=MAX_RANK)?;
        let (rows, features) = shape.split_at(usize::from(shape.len() > 1));
        let features: Index = features.iter().product();
        let x = ops::cast(graph, x, DType::F32);
        let x = ops::reshape(graph, x, vec![rows.iter().product(), features.clone()])?;
        let amounts = [(0.into(), 0.into()), (0.into(), width - features)];
        let zero = Padding::Constant(Scalar::zero(DType::F32).into());
        parts.push(ops::pad(graph, x, &amounts, &zero)?);
    }
    Ok(ops::concat(graph, &parts, 1)?)
}

/// Equality, by which NaN is itself.
fn is_same(a: &Expr, b: &Expr) -> Expr {
    match a.dtype().is_float() {
        true => a.binary(Eq, b).binary(Or, a.unary(IsNan).binary(And, b.unary(IsNan))),
        false => a.binary(Eq, b),
    }
}

fn impute(graph: &mut Graph, node: &Node) -> Result {
    let x = node.input(0)?;
    let dtype = graph[x].dtype;
    let floats = node.float_list("imputed_value_floats")?;
    let ints = node.int_list("imputed_value_int64s")?;
    let missing_float = node.float("replaced_value_float", 0.0)?;
    let missing_int = node.int("replaced_value_int64")?.unwrap_or(0);
    let (values, missing) = match dtype.is_float() {
        true => (float_array(dtype, &[floats.len()], &floats), Scalar::float(dtype, missing_float)),
        false => (int_array(dtype, &[ints.len()], ints), Scalar::int(dtype, missing_int)),
    };
    ensure!(!values.is_empty(), "it has no imputed values for an input of {dtype}");
    let values = graph.constant(values);
    fit(graph, "the list of imputed values", values, x)?;
    Ok(ops::zip(graph, [x, values], |[x, value]| is_same(&x, &missing.into()).select(value, x))?)
}

/// LabelEncoder's `keys` or `values`, from whichever attribute has them.
fn entries(node: &Node, part: &str) -> Result<Option<Array>> {
    let tensor = node.tensor(&format!("{part}_tensor"))?;
    let ints = node.int_list(&format!("{part}_int64s"))?;
    let floats = node.float_list(&format!("{part}_floats"))?;
    let lists = [
        tensor.map(|tensor| tensor.elements().held()),
        Some(int_array(DType::I64, &[ints.len()], ints)),
        Some(float_array(DType::F32, &[floats.len()], &floats)),
    ];
    Ok(lists.into_iter().flatten().find(|list| !list.is_empty()))
}

/// For each element of `x`, the number of the last of `keys` that it is, from 1, or else 0.
fn key_numbers(graph: &mut Graph, x: Tensor, keys: &Array) -> Result {
    /// A reduction that is shorter than a vector is slower than a comparison with each key.
    const MOST_UNROLLED: usize = 16;
    let count = keys.len();
    if count <= MOST_UNROLLED {
        return Ok(graph.map(graph[x].shape.clone(), |graph, i| {
            let mut found = Expr::from(Scalar::zero(DType::I32));
            for (number, key) in (1..).zip(keys.iter()) {
                let is_key = is_same(&graph.load(x, i), &key.into());
                found = is_key.select(Scalar::int(DType::I32, number), found);
            }
            found
        }));
    }
    if let Some(range) = dense_range(keys) {
        return look_up(graph, x, keys, range);
    }
    let keys = graph.constant(Array::from_scalars(keys.dtype(), vec![count], keys.iter()));
    Ok(graph.reduce(Max, graph[x].shape.clone(), &[count.into()], |graph, i, k| {
        let number = Expr::index(&k[0] + 1).cast(DType::I32);
        is_same(&graph.load(x, i), &graph.load(keys, k)).select(&number, number.literal(0.0))
    }))
}

/// The range of `keys`, if they are integers that fill enough of it for a table.
fn dense_range(keys: &Array) -> Option<RangeInclusive<i64>> {
    const MOST_SLOTS_FOR_A_KEY: u64 = 16;
    if keys.dtype().is_float() {
        return None;
    }
    let (least, greatest) = keys.iter().map(Scalar::to_i64).minmax().into_option()?;
    let is_dense = greatest.abs_diff(least) / MOST_SLOTS_FOR_A_KEY < keys.len() as u64;
    is_dense.then_some(least..=greatest)
}

/// As [`key_numbers`], from a table with a slot for each integer in the keys' `range`, and a last one
/// for any other.
fn look_up(graph: &mut Graph, x: Tensor, keys: &Array, range: RangeInclusive<i64>) -> Result {
    let (least, greatest) = range.into_inner();
    let outside = greatest - least + 1;
    let mut table = vec![0; outside as usize + 1];
    for (number, key) in (1..).zip(keys.iter()) {
        table[(key.to_i64() - least) as usize] = number;
    }
    let table = graph.constant(int_array(DType::I32, &[table.len()], &table));
    let slots = ops::zip(graph, [x], |[x]| {
        let x = x.cast(DType::I64);
        let int = |value| Expr::from(Scalar::int(DType::I64, value));
        let is_inside = int(least).binary(Le, &x).binary(And, x.binary(Le, int(greatest)));
        is_inside.select(&x - int(least), int(outside))
    })?;
    Ok(ops::gather(graph, table, slots, 0)?)
}

fn encode_labels(graph: &mut Graph, node: &Node) -> Result {
    let keys = entries(node, "keys")?;
    let values = entries(node, "values")?;
    let default_tensor = node.tensor("default_tensor")?.and_then(|it| it.elements().iter().next());
    let default_int = Scalar::int(DType::I64, node.int("default_int64")?.unwrap_or(-1));
    let default_float = Scalar::float(DType::F32, node.float("default_float", -0.0)?);
    let keys = required(keys, "keys_tensor")?;
    let values = required(values, "values_tensor")?;
    ensure!(keys.len() == values.len(), "it has {} keys and {} values", keys.len(), values.len());
    let x = node.input(0)?;
    let dtype = graph[x].dtype;
    ensure!(keys.dtype() == dtype, "its keys are {}, and its input is {dtype}", keys.dtype());

    let default = if values.dtype().is_float() { default_float } else { default_int };
    let table = [default_tensor.unwrap_or(default)].into_iter().chain(values.iter());
    let table = graph.constant(Array::from_scalars(values.dtype(), vec![keys.len() + 1], table));
    let numbers = key_numbers(graph, x, &keys)?;
    Ok(ops::gather(graph, table, numbers, 0)?)
}

fn one_hot(graph: &mut Graph, node: &Node) -> Result {
    let categories = node.int_list("cats_int64s")?;
    let allows_unknown = node.flag("zeros", true)?;
    let count = categories.len();
    ensure!(count > 0, "it has no categories");
    let x = node.input(0)?;
    let whole = ops::cast(graph, x, DType::I64);
    let numbers = key_numbers(graph, whole, &int_array(DType::I64, &[count], categories))?;
    let mut positions = ops::zip(graph, [numbers, x], |[number, x]| {
        let position = &number - number.literal(1.0);
        // NaN is in no category, whatever integer it is cast to.
        match x.dtype().is_float() {
            true => x.unary(IsNan).select(number.literal(-1.0), position),
            false => position,
        }
    })?;
    if !allows_unknown {
        // Looked up in a table that lacks it, an unknown category fails the run.
        let outside = ops::zip(graph, [positions], |[at]| {
            crate::ops::below(&at, 0.0).select(at.literal(count as f64), &at)
        })?;
        let table = Vec::from_iter(0..count as i64);
        let table = graph.constant(int_array(DType::I32, &[count], &table));
        positions = ops::gather(graph, table, outside, 0)?;
    }
    let rank = graph[x].shape.len();
    let shape = [&graph[x].shape[..], &[count.into()]].concat();
    Ok(ops::generate(graph, shape, |graph, i| {
        crate::ops::is_at(&graph.load(positions, &i[..rank]), &i[rank]).cast(DType::F32)
    })?)
}

fn normalize(graph: &mut Graph, node: &Node) -> Result {
    #[derive(Clone, Copy, PartialEq)]
    enum Norm {
        Largest,
        L1,
        L2,
    }
    let norm =
        node.choice("norm", &[("MAX", Norm::Largest), ("L1", Norm::L1), ("L2", Norm::L2)])?;
    let x = ops::cast(graph, node.input(0)?, DType::F32);
    let last = ops::check_rank(graph, "the input", x, 1..=2)?.len() - 1;
    let terms = ops::zip(graph, [x], |[x]| match norm {
        Norm::Largest => x,
        Norm::L1 => x.unary(Abs),
        Norm::L2 => &x * &x,
    })?;
    let op = if norm == Norm::Largest { Max } else { Add };
    let totals = ops::reduce(graph, op, terms, &[last], Reduced::Kept)?;
    Ok(ops::zip(graph, [x, totals], |[x, total]| {
        let size = if norm == Norm::L2 { total.unary(Sqrt) } else { total };
        size.binary(Eq, size.literal(0.0)).select(&x, &x / &size)
    })?)
}

fn scale(graph: &mut Graph, node: &Node) -> Result {
    let offsets = node.float_list("offset")?;
    let scales = node.float_list("scale")?;
    let x = node.input(0)?;
    let dtype = if graph[x].dtype == DType::F64 { DType::F64 } else { DType::F32 };
    let mut per_feature = |name, values: &[f64], default| {
        let default = [default];
        let values = vector(graph, dtype, if values.is_empty() { &default } else { values });
        fit(graph, name, values, x).map(|()| values)
    };
    let operands =
        [x, per_feature("\"offset\"", &offsets, 0.0)?, per_feature("\"scale\"", &scales, 1.0)?];
    Ok(ops::zip(graph, operands, |[x, offset, scale]| {
        ((x.cast(dtype) - offset) * scale).cast(DType::F32)
    })?)
}

/// The matrix whose rows the caller makes into maps: see [`Labels`](crate::Labels).
fn zip_map(graph: &mut Graph, node: &Node) -> Result {
    let ints = node.int_list("classlabels_int64s")?.len();
    let texts = node.texts("classlabels_strings")?.len();
    ensure!((ints == 0) != (texts == 0), "it must have one list of labels");
    let x = samples(graph, node, DType::F32)?;
    let shape = [graph[x].shape[0].clone(), (ints + texts).into()];
    ops::require_shape(graph, "the matrix of scores", x, &shape)?;
    Ok(x)
}
