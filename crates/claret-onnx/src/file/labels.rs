//! Classifiers' outputs that are text, or maps from labels to scores.
//!
//! Devices hold only numbers. So each text in the main graph becomes its position in one list, and
//! ZipMap gives its matrix. An output's [`Labels`] say how to turn those back.

use std::sync::Arc;

use bytes::Bytes;
use claret_graph::Array;
use claret_kernel::{DType, Scalar};
use rustc_hash::{FxHashMap, FxHashSet};

use super::load::Loader;
use super::tensor;
use super::weight::Weight;
use crate::ValueInfo;
use crate::ops::ML;
use crate::proto::{
    AttributeProto, AttributeType, DataType, GraphProto, NodeProto, TensorProto, TensorTypeProto,
    TypeProto, ValueInfoProto,
};

/// What the numbers in an output stand for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Labels {
    /// It is declared as text. Each element is an `i64` position in this list.
    Texts(Arc<[String]>),
    /// It is declared as a sequence of maps. Each is a row of `f32`, with a column for each of these.
    IntKeys(Arc<[i64]>),
    /// The same, for maps whose keys are text.
    TextKeys(Arc<[String]>),
}

/// A graph with no text in it, and its outputs.
pub(super) struct Numeric {
    pub graph: GraphProto,
    pub outputs: Vec<ValueInfo>,
}

/// The operators that only move the elements of their first input.
const MOVERS: [&str; 8] = [
    "ArrayFeatureExtractor",
    "Flatten",
    "Gather",
    "Identity",
    "Reshape",
    "Slice",
    "Squeeze",
    "Unsqueeze",
];

/// What LabelEncoder gives for an unknown key, if it does not say.
const DEFAULT_TEXT: &[u8] = b"_Unused";

/// `graph` on numbers alone, if it has labels. If it does more with text than move it to its outputs,
/// it is left for the audit to refuse.
pub(super) fn make_numeric(graph: &GraphProto, loader: &mut Loader) -> Option<Numeric> {
    let has_labels = |node: &NodeProto| {
        let has_text = node.attribute.iter().any(|it| it.name.ends_with("_strings"));
        node.domain == ML && (has_text || node.op_type == "ZipMap")
    };
    if !graph.node.iter().any(has_labels) && !graph.initializer.iter().any(is_text) {
        return None;
    }
    let mut graph = graph.clone();
    let mut rewriter = Rewriter::default();
    for initializer in graph.initializer.iter_mut().filter(|it| is_text(it)) {
        rewriter.initializer(initializer, loader)?;
    }
    for node in &mut graph.node {
        rewriter.node(node)?;
    }
    let texts: Arc<[String]> = rewriter.texts.iter().map(text).collect();
    let outputs = graph.output.iter_mut().map(|output| rewriter.output(output, &texts)).collect();
    Some(Numeric { graph, outputs })
}

fn is_text(tensor: &TensorProto) -> bool {
    tensor.data_type() == DataType::String
}

fn text(bytes: &Bytes) -> String {
    String::from_utf8_lossy(bytes).into()
}

#[derive(Default)]
struct Rewriter {
    texts: Vec<Bytes>,
    positions: FxHashMap<Bytes, i64>,
    /// The names of the values that were text.
    text_values: FxHashSet<String>,
    /// The keys of the values that were maps, by name.
    keys: FxHashMap<String, Labels>,
}

impl Rewriter {
    fn position(&mut self, text: &Bytes) -> i64 {
        *self.positions.entry(text.clone()).or_insert_with(|| {
            self.texts.push(text.clone());
            self.texts.len() as i64 - 1
        })
    }

    fn initializer(&mut self, tensor: &mut TensorProto, loader: &mut Loader) -> Option<()> {
        let shape = tensor::shape(&tensor.dims).ok()?;
        let texts = std::mem::take(&mut tensor.string_data);
        if texts.len() != shape.iter().product::<usize>() {
            return None;
        }
        let positions = texts.iter().map(|text| Scalar::int(DType::I64, self.position(text)));
        let array = Array::from_scalars(DType::I64, shape, positions);
        tensor.set_data_type(DataType::Int64);
        loader.keep(tensor, Ok(Weight::plain(array)));
        self.text_values.insert(tensor.name.clone());
        Some(())
    }

    /// Fails if `node` computes with text.
    fn node(&mut self, node: &mut NodeProto) -> Option<()> {
        let is_text = |name: &str| self.text_values.contains(name);
        let texts_read = node.reads().into_iter().filter(|name| is_text(name)).count();
        let starts_with_text = node.input.first().is_some_and(|name| is_text(name));
        let is_known = matches!(node.canonical_domain(), "" | ML);
        let op_type = if is_known { node.op_type.clone() } else { String::new() };
        let gives_text = match op_type.as_str() {
            "Cast" if texts_read > 0 => {
                let to = node.attribute.iter_mut().find(|it| it.name == "to");
                to.filter(|to| to.i == DataType::String as i64)?.i = DataType::Int64 as i64;
                true
            }
            "Concat" if texts_read > 0 && texts_read == node.input.len() => true,
            name if MOVERS.contains(&name) && starts_with_text && texts_read == 1 => true,
            _ if texts_read > 0 => return None,
            "LinearClassifier" | "SVMClassifier" => {
                self.number_list(node, "classlabels_strings", "classlabels_ints")
            }
            "TreeEnsembleClassifier" => {
                self.number_list(node, "classlabels_strings", "classlabels_int64s")
            }
            "LabelEncoder" => self.label_encoder(node),
            _ => false,
        };
        let keys = if op_type == "ZipMap" { keys_of(node) } else { None };
        if let Some(output) = node.output.first().filter(|name| !name.is_empty()) {
            if gives_text {
                self.text_values.insert(output.clone());
            }
            if let Some(keys) = keys {
                self.keys.insert(output.clone(), keys);
            }
        }
        Some(())
    }

    /// Replaces the list of texts `from` with their positions, as `to`. Says whether there was one.
    fn number_list(&mut self, node: &mut NodeProto, from: &str, to: &str) -> bool {
        let Some(list) = attribute(node, from).filter(|list| !list.strings.is_empty()) else {
            return false;
        };
        let ints = list.strings.iter().map(|text| self.position(text)).collect();
        replace(node, from, AttributeProto { ints, ..named(to, AttributeType::Ints) });
        true
    }

    fn label_encoder(&mut self, node: &mut NodeProto) -> bool {
        // A tensor of values would be used instead, and its numbers are no positions of texts.
        if attribute(node, "values_tensor").is_some()
            || !self.number_list(node, "values_strings", "values_int64s")
        {
            return false;
        }
        let default =
            attribute(node, "default_string").map_or(DEFAULT_TEXT.into(), |it| it.s.clone());
        let position = self.position(&default);
        let default = AttributeProto { i: position, ..named("default_int64", AttributeType::Int) };
        replace(node, "default_tensor", default);
        true
    }

    /// Declares `output` as the numbers that it now is.
    fn output(&self, output: &mut ValueInfoProto, texts: &Arc<[String]>) -> ValueInfo {
        let labels = match self.text_values.contains(&output.name) {
            true => Some(Labels::Texts(texts.clone())),
            false => self.keys.get(&output.name).cloned(),
        };
        if let Some(labels) = &labels {
            let is_text = matches!(labels, Labels::Texts(_));
            let elem_type = if is_text { DataType::Int64 } else { DataType::Float }.into();
            let shape = output.r#type.take().and_then(|it| it.tensor_type?.shape);
            let tensor_type = Some(TensorTypeProto { elem_type, shape });
            output.r#type = Some(TypeProto { tensor_type, ..TypeProto::default() });
        }
        ValueInfo { labels, ..ValueInfo::from(&*output) }
    }
}

fn attribute<'a>(node: &'a NodeProto, name: &str) -> Option<&'a AttributeProto> {
    node.attribute.iter().find(|it| it.name == name)
}

fn named(name: &str, kind: AttributeType) -> AttributeProto {
    AttributeProto { name: name.into(), r#type: kind.into(), ..AttributeProto::default() }
}

/// Gives `node` the attribute `new`, in the place of any of that name or of the name `old`.
fn replace(node: &mut NodeProto, old: &str, new: AttributeProto) {
    node.attribute.retain(|it| it.name != old && it.name != new.name);
    node.attribute.push(new);
}

fn keys_of(zip_map: &NodeProto) -> Option<Labels> {
    match attribute(zip_map, "classlabels_strings").filter(|it| !it.strings.is_empty()) {
        Some(keys) => Some(Labels::TextKeys(keys.strings.iter().map(text).collect())),
        None => Some(Labels::IntKeys(attribute(zip_map, "classlabels_int64s")?.ints[..].into())),
    }
}
