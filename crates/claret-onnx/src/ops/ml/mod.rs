//! The domain `ai.onnx.ml`, in which scikit-learn, XGBoost and LightGBM models are exported.
//!
//! Where ONNX leaves a case open, such as the two scores of a binary classifier that computes one,
//! these follow ONNX Runtime, since that is what the exporters are written for.

mod coupling;
mod features;
mod forest;
mod linear;
mod scores;
mod svm;
mod trees;

use claret_graph::{Array, Graph, Tensor, ops};
use claret_kernel::{DType, Index, Scalar};

use super::Family;
use crate::error::{Result, ensure};
use crate::import::node::Node;

pub(super) const FAMILIES: &[Family] =
    &[features::OPERATORS, linear::OPERATORS, svm::OPERATORS, trees::OPERATORS];

/// What a classifier lacks, unless [its text has become numbers](crate::file::labels).
const TEXT_LABELS: &[&str] = &["classlabels_strings"];

/// The most elements in a table that is larger than the attributes that it is made from.
const MAX_TABLE: usize = 1 << 28;

impl<'a> Node<'a> {
    /// A list that is empty if it is not given.
    fn int_list(&self, name: &str) -> Result<&'a [i64]> {
        Ok(self.ints(name)?.unwrap_or_default())
    }

    /// A list that must have this `length`.
    fn int_list_of(&self, name: &str, length: usize) -> Result<&'a [i64]> {
        let list = self.int_list(name)?;
        check_length(name, list, length)?;
        Ok(list)
    }

    /// The floats in the list `name`, or in the tensor that may stand for it.
    fn float_list(&self, name: &str) -> Result<Vec<f64>> {
        let list = self.floats(name)?.unwrap_or_default();
        match self.tensor_list(&format!("{name}_as_tensor"))? {
            precise if precise.is_empty() => Ok(list.iter().map(|&it| it.into()).collect()),
            precise => Ok(precise),
        }
    }

    /// The elements of a tensor, or none if it is not given.
    fn tensor_list(&self, name: &str) -> Result<Vec<f64>> {
        let elements = self.tensor(name)?.map(|tensor| tensor.elements().held());
        Ok(elements.iter().flat_map(Array::iter).map(Scalar::to_f64).collect())
    }
}

fn check_length<T>(name: &str, list: &[T], wanted: usize) -> Result<()> {
    let length = list.len();
    ensure!(length == wanted, "{name:?} has {length} values, but must have {wanted}");
    Ok(())
}

fn check_table(rows: usize, columns: usize) -> Result<()> {
    ensure!(
        rows.saturating_mul(columns) <= MAX_TABLE,
        "it needs a table of {rows} by {columns}, which is over {MAX_TABLE} elements"
    );
    Ok(())
}

fn float_array(dtype: DType, shape: &[usize], values: &[f64]) -> Array {
    Array::from_scalars(dtype, shape.into(), values.iter().map(|&it| Scalar::float(dtype, it)))
}

fn int_array(dtype: DType, shape: &[usize], values: &[i64]) -> Array {
    Array::from_scalars(dtype, shape.into(), values.iter().map(|&it| Scalar::int(dtype, it)))
}

fn vector(graph: &mut Graph, dtype: DType, values: &[f64]) -> Tensor {
    graph.constant(float_array(dtype, &[values.len()], values))
}

/// The `F32` matrix of so many `rows` that the attribute `name` lists.
fn matrix(graph: &mut Graph, name: &str, values: &[f64], rows: usize) -> Result {
    let count = values.len();
    ensure!(
        count > 0 && count.is_multiple_of(rows),
        "{name:?} has {count} values, which do not make {rows} rows"
    );
    Ok(graph.constant(float_array(DType::F32, &[rows, count / rows], values)))
}

/// The first input as `[rows, features]` of `dtype`. A vector is one row.
fn samples(graph: &mut Graph, node: &Node, dtype: DType) -> Result {
    let x = ops::cast(graph, node.input(0)?, dtype);
    match &ops::check_rank(graph, "the input", x, 1..=2)?[..] {
        [features] => Ok(ops::reshape(graph, x, vec![Index::from(1), features.clone()])?),
        _ => Ok(x),
    }
}

/// The product of each row of `x` with each row of `weights`.
fn products(graph: &mut Graph, x: Tensor, weights: Tensor) -> Result {
    check_features(graph, x, weights)?;
    let transposed = ops::transpose(graph, weights, &[1, 0])?;
    Ok(ops::matmul(graph, x, transposed)?)
}

/// Requires that the rows of `x` are as long as those of `weights`, and gives that length.
fn check_features(graph: &mut Graph, x: Tensor, weights: Tensor) -> Result<Index> {
    let given = graph[x].shape[1].clone();
    let needed = graph[weights].shape[1].clone();
    let fault = || format!("the input has {given} features, and the model takes {needed}");
    Ok(ops::require_equal(graph, &given, &needed, fault)?)
}

/// `scores` plus one of `offsets` in each column, unless there are none.
fn offset(graph: &mut Graph, scores: Tensor, name: &str, offsets: &[f64]) -> Result {
    if offsets.is_empty() {
        return Ok(scores);
    }
    let offsets = vector(graph, graph[scores].dtype, offsets);
    super::fit(graph, name, offsets, scores)?;
    Ok(ops::zip(graph, [scores, offsets], |[score, offset]| score + offset)?)
}
