//! Brings a decoded model into one form, once: its nodes sorted, and each tensor a dense [`Weight`].

use std::collections::hash_map::Entry;
use std::fmt;
use std::mem::take;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use claret_graph::Array;
use claret_kernel::DType;
use rustc_hash::{FxHashMap, FxHashSet};

use super::container::{Container, Files};
use super::external::ExternalData;
use super::outline::{Damage, Outline};
use super::weight::{Loaded, Weight};
use super::{order, tensor};
use crate::proto::{
    AttributeProto, AttributeType, DataType, GraphProto, Message, ModelProto, NodeProto,
    SparseTensorProto, TensorProto, ValueInfoProto,
};
use crate::{Error, Supplied, limits};

/// Before this version, every graph had to list its initializers among its inputs. Since then, one
/// that is listed is the default of an input.
pub(super) const IR_WITH_DEFAULTS: i64 = 4;

#[derive(Default)]
pub(crate) struct Loader {
    pub files: Files,
    external: ExternalData,
    /// The bytes that the model's outline left out, by number. Each is taken once.
    holes: Vec<Option<Array>>,
    /// The tensors so far, by the numbers that they have been given.
    pub weights: Vec<Loaded>,
    /// The bytes that sparse tensors have been expanded to.
    expanded: usize,
    /// The inputs of the main graph that have an initializer as their default.
    pub overridable: Vec<ValueInfoProto>,
}

/// The name and value of an encoded `TensorProto`, as in the `.pb` files of ONNX's test data.
pub fn read_tensor(data: Bytes) -> Result<(String, Array), Error> {
    let mut tensor = TensorProto::decode(data)
        .map_err(|error| Error::Invalid(format!("the file is not an ONNX tensor ({error})")))?;
    match Loader::default().read(&mut tensor)? {
        Ok(weight) => Ok((tensor.name, weight.elements())),
        Err(reason) => Err(Error::Invalid(format!("tensor {:?}: {reason}", tensor.name))),
    }
}

impl Loader {
    /// A loader for the model at `path`.
    pub fn at(path: &Path) -> Self {
        Self { external: ExternalData::beside(path), ..Self::default() }
    }

    /// The model in `container`, which messages call `subject`, and its graph.
    pub fn model(
        &mut self,
        container: &Arc<Container>,
        subject: &str,
        supplied: &Supplied,
    ) -> Result<(ModelProto, GraphProto), Error> {
        let invalid = |cause: &dyn fmt::Display| {
            Error::Invalid(match container.impostor() {
                Some(what) => format!("{subject} is not an ONNX model: it {what}"),
                None => {
                    format!("{subject} is not an ONNX model, or is cut short or damaged: {cause}")
                }
            })
        };
        let Outline { encoded, holes } = container.outline().map_err(|damage| match damage {
            Damage::OverLimit(reason) => Error::Invalid(reason),
            damage => invalid(&damage),
        })?;
        limits::check_encoded(&encoded).map_err(Error::Invalid)?;
        let mut model = ModelProto::decode(&encoded[..]).map_err(|error| invalid(&error))?;
        drop(encoded);
        let mut graph = model.graph.take().ok_or_else(|| invalid(&"it has no graph"))?;
        // The list of opsets comes after the graph, so it is what a short file loses first.
        if model.opset_import.is_empty() {
            return Err(invalid(&"it names no opset"));
        }

        self.holes = holes.into_iter().map(|range| Some(container.array(range))).collect();
        self.external.supply(supplied);
        supplied.replace_initializers(&mut graph)?;
        let initialized = self.graph(&mut graph)?;
        if model.ir_version >= IR_WITH_DEFAULTS {
            self.overridable = initialized;
        }
        for function in &mut model.functions {
            self.nodes(&mut function.node)?;
            self.attributes(&mut function.attribute_proto)?;
        }
        Ok((model, graph))
    }

    /// Loads `graph`, and takes out the inputs that have initializers. The decoder has limited the
    /// depth of this recursion.
    fn graph(&mut self, graph: &mut GraphProto) -> Result<Vec<ValueInfoProto>, Error> {
        let mut tensors = take(&mut graph.initializer);
        for sparse in take(&mut graph.sparse_initializer) {
            tensors.push(self.dense(sparse)?);
        }
        graph.initializer = self.initializers(tensors)?;
        let weights: FxHashSet<_> = graph.initializer.iter().map(|it| &it.name).collect();
        let initialized =
            graph.input.extract_if(.., |input| weights.contains(&input.name)).collect();
        self.nodes(&mut graph.node)?;
        Ok(initialized)
    }

    /// Loads `tensors`, and gives each once. Tools that merge graphs can list one twice.
    fn initializers(&mut self, tensors: Vec<TensorProto>) -> Result<Vec<TensorProto>, Error> {
        let mut numbers = FxHashMap::default();
        let mut distinct = Vec::new();
        for mut tensor in tensors {
            let loaded = self.read(&mut tensor)?;
            match numbers.entry(tensor.name.clone()) {
                Entry::Vacant(vacant) => {
                    vacant.insert(self.weights.len());
                    self.keep(&mut tensor, loaded);
                    distinct.push(tensor);
                }
                Entry::Occupied(first) if is_same(&self.weights[*first.get()], &loaded) => {}
                Entry::Occupied(_) => {
                    return Err(Error::Invalid(format!(
                        "the name {:?} is given to two values: initializers that differ; remove one",
                        tensor.name
                    )));
                }
            }
        }
        Ok(distinct)
    }

    fn nodes(&mut self, nodes: &mut Vec<NodeProto>) -> Result<(), Error> {
        for node in &mut *nodes {
            if node.is_generated() {
                return Err(Error::Invalid(format!("the domain {:?} is reserved", node.domain)));
            }
            if node.op_type == "Constant"
                && node.canonical_domain().is_empty()
                && let [value] = &mut node.attribute[..]
            {
                make_long_list_a_tensor(value);
            }
            self.attributes(&mut node.attribute)?;
        }
        order::sort(nodes);
        Ok(())
    }

    fn attributes(&mut self, attributes: &mut [AttributeProto]) -> Result<(), Error> {
        for attribute in attributes {
            if let Some(sparse) = attribute.sparse_tensor.take() {
                attribute.t = Some(self.dense(*sparse)?.into());
                attribute.r#type = AttributeType::Tensor.into();
            }
            if let Some(tensor) = &mut attribute.t {
                let loaded = self.read(tensor)?;
                self.keep(tensor, loaded);
            }
            if let Some(graph) = &mut attribute.g {
                self.graph(graph)?;
            }
        }
        Ok(())
    }

    /// Takes the elements out of `tensor`, or out of wherever it says that they are.
    fn read(&mut self, tensor: &mut TensorProto) -> Result<Loaded, Error> {
        let hole = tensor.hole.take();
        let hole = hole.and_then(|number| self.holes.get_mut(number as usize)?.take());
        let described = tensor::dtype(tensor.data_type.into())
            .and_then(|dtype| Ok((dtype, tensor::shape(&tensor.dims)?)));
        let (dtype, shape) = match described {
            Ok(described) => described,
            Err(reason) => return Ok(Err(reason)),
        };
        let raw = if tensor.data_location == 1 {
            let needed = tensor::byte_count(dtype, shape.iter().product());
            self.external.bytes(&mut self.files, tensor, needed)?
        } else if let Some(hole) = hole {
            hole
        } else {
            let bytes = tensor::take_raw(tensor, dtype);
            Array::new(DType::U8, vec![bytes.len()], bytes).expect("they are bytes")
        };
        Ok(Weight::new(dtype, shape, raw))
    }

    /// Adds `loaded` to the weights, and leaves of `tensor` only what describes it, and any text.
    pub fn keep(&mut self, tensor: &mut TensorProto, loaded: Loaded) {
        let TensorProto { name, dims, data_type, string_data, .. } = take(tensor);
        *tensor = TensorProto { name, dims, data_type, string_data, ..TensorProto::default() };
        tensor.loaded = Some(self.weights.len() as u64);
        self.weights.push(loaded);
    }

    fn dense(&mut self, sparse: SparseTensorProto) -> Result<TensorProto, Error> {
        let mut values = sparse.values.unwrap_or_default();
        // As with a dense tensor, the nodes that read one of a type that claret lacks are refused.
        if tensor::dtype(values.data_type.into()).is_err() {
            return Ok(values);
        }
        let none = TensorProto::from(&Array::from_scalars(DType::I64, vec![0], []));
        let mut indices = sparse.indices.unwrap_or(none);
        let name = values.name.clone();
        let invalid = |reason| Error::Invalid(format!("sparse tensor {name:?}: {reason}"));
        let values = self.read(&mut values)?.map_err(invalid)?.elements().held();
        let indices = self.read(&mut indices)?.map_err(invalid)?.elements().held();
        let array = self.expand(&values, &indices, &sparse.dims).map_err(invalid)?;
        Ok(TensorProto { name, ..TensorProto::from(&array) })
    }

    /// Each value has one index into the flattened tensor, or a row of coordinates.
    fn expand(&mut self, values: &Array, indices: &Array, dims: &[i64]) -> Result<Array, String> {
        let shape = tensor::shape(dims)?;
        let size = values.dtype().size();
        let count: usize = shape.iter().product();
        self.expanded += count * size;
        limits::check_expanded(self.expanded)?;
        let extents = match (indices.shape(), indices.dtype().is_int()) {
            (&[rows], true) if rows == values.len() => &[count][..],
            (&[rows, rank], true) if (rows, rank) == (values.len(), shape.len()) => &shape,
            (given, _) => {
                let dtype = indices.dtype();
                let wanted = values.len();
                return Err(format!("{dtype}{given:?} cannot index {wanted} values in {dims:?}"));
            }
        };
        let mut data = vec![0; count * size];
        for (row, value) in values.data().chunks(size).enumerate() {
            let coords = (0..extents.len()).map(|axis| indices.get(row * extents.len() + axis));
            let position = Array::position(extents, coords.map(|it| it.to_i64()))
                .map_err(|index| format!("the index {index} is outside {dims:?}"))?;
            data[position * size..][..size].copy_from_slice(value);
        }
        Ok(Array::new(values.dtype(), shape, data.into()).expect("sized for the shape"))
    }
}

fn is_same(a: &Loaded, b: &Loaded) -> bool {
    match (a, b) {
        (Ok(a), Ok(b)) => {
            a.dtype == b.dtype && a.shape == b.shape && a.stored.data() == b.stored.data()
        }
        (Err(a), Err(b)) => a == b,
        _ => false,
    }
}

/// Gives a Constant its `value` as a tensor, if it is a list that is large enough to be a weight.
fn make_long_list_a_tensor(value: &mut AttributeProto) {
    let mut tensor = TensorProto::default();
    match (value.name.as_str(), value.r#type()) {
        ("value_floats", AttributeType::Floats)
            if size_of_val(&value.floats[..]) >= Array::LEAST_MOVABLE =>
        {
            tensor.set_data_type(DataType::Float);
            tensor.dims = vec![value.floats.len() as i64];
            tensor.float_data = take(&mut value.floats);
        }
        ("value_ints", AttributeType::Ints)
            if size_of_val(&value.ints[..]) >= Array::LEAST_MOVABLE =>
        {
            tensor.set_data_type(DataType::Int64);
            tensor.dims = vec![value.ints.len() as i64];
            tensor.int64_data = take(&mut value.ints);
        }
        _ => return,
    }
    value.name = "value".into();
    value.set_type(AttributeType::Tensor);
    value.t = Some(tensor.into());
}
