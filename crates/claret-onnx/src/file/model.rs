//! A decoded model, and what it says about itself.

use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use claret_kernel::DType;
use itertools::Itertools;
use rayon::prelude::*;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::file::container::{Container, Files};
use crate::file::labels::{self, Labels};
use crate::file::load::{IR_WITH_DEFAULTS, Loader};
use crate::file::weight::Loaded;
use crate::file::{save, tensor};
use crate::import::audit::Audit;
use crate::proto::{
    Dimension, FunctionProto, GraphProto, ModelProto, NodeProto, OperatorSetIdProto,
    StringStringEntryProto, TensorTypeProto, TypeProto, ValueInfoProto,
};
use crate::schema::LATEST_OPSET;
use crate::{CustomLowering, Error, Supplied, limits};

/// The declared extent of an axis.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Dim {
    /// Always this.
    Fixed(usize),
    /// Any extent, the same wherever the name appears.
    Named(String),
    /// Any extent.
    Unknown,
}

impl From<&Dimension> for Dim {
    fn from(dim: &Dimension) -> Self {
        match (dim.dim_value.and_then(|value| value.try_into().ok()), dim.dim_param.as_str()) {
            (Some(extent), _) => Self::Fixed(extent),
            (None, "" | "?") => Self::Unknown,
            (None, name) => Self::Named(name.into()),
        }
    }
}

impl fmt::Display for Dim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Fixed(extent) => write!(f, "{extent}"),
            Self::Named(name) => write!(f, "{}", name.escape_debug()),
            Self::Unknown => f.write_str("?"),
        }
    }
}

/// What a model declares about an input or an output.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ValueInfo {
    /// Its name.
    pub name: String,
    /// `None` if it is not declared, or is not a tensor of a type that claret has.
    pub dtype: Option<DType>,
    /// `None` if even the rank is not declared.
    pub shape: Option<Vec<Dim>>,
    /// Whether it is a sequence of such tensors.
    pub sequence: bool,
    /// Whether it may be absent.
    pub optional: bool,
    /// What an output's elements stand for, if the model declares it as text or as maps.
    pub labels: Option<Labels>,
}

impl From<&ValueInfoProto> for ValueInfo {
    fn from(value: &ValueInfoProto) -> Self {
        let (tensor, sequence, optional) = value.parts();
        let shape = tensor.and_then(|it| it.shape.as_ref());
        Self {
            name: value.name.clone(),
            dtype: value.dtype().ok(),
            sequence,
            optional,
            labels: None,
            shape: shape.map(|shape| shape.dim.iter().map(Dim::from).collect()),
        }
    }
}

impl ValueInfoProto {
    /// A value of no declared type.
    pub(crate) fn named(name: impl Into<String>) -> Self {
        Self { name: name.into(), r#type: None }
    }

    /// The type of its tensors, whether it is a sequence of them, and whether it is optional.
    fn parts(&self) -> (Option<&TensorTypeProto>, bool, bool) {
        let whole: Option<&TypeProto> = self.r#type.as_ref();
        let optional = whole.and_then(|it| it.optional_type.as_ref()?.elem_type.as_ref());
        let item = optional.or(whole).and_then(|it| it.sequence_type.as_ref()?.elem_type.as_ref());
        let tensor = item.or(optional).or(whole).and_then(|it| it.tensor_type.as_ref());
        (tensor, item.is_some(), optional.is_some())
    }

    /// The element type, or why there is none.
    pub(crate) fn dtype(&self) -> Result<DType, String> {
        let reason = "it is not declared as a tensor, a sequence of tensors or an optional one";
        tensor::dtype(self.parts().0.ok_or(reason)?.elem_type.into())
    }
}

impl NodeProto {
    /// The node's name, or its first output's if it has none.
    pub(crate) fn label(&self) -> &str {
        shortened(self.output.first().filter(|_| self.name.is_empty()).unwrap_or(&self.name))
    }

    /// The operator, after its domain if that is not the default. For a node that claret wrote, it
    /// is the operator of the user's node that this is part of.
    pub(crate) fn operator(&self) -> String {
        match self.canonical_domain() {
            "" => shortened(&self.op_type).into(),
            GENERATED => self.overload.clone(),
            domain => format!("{}.{}", shortened(domain), shortened(&self.op_type)),
        }
    }

    /// The domain, which is empty if it is the default.
    pub(crate) fn canonical_domain(&self) -> &str {
        if is_default(&self.domain) { "" } else { &self.domain }
    }

    pub(crate) fn is_generated(&self) -> bool {
        self.domain == GENERATED
    }
}

/// `name`, cut if it is very long, since it is copied into each message and each node that its own
/// is written out as.
fn shortened(name: &str) -> &str {
    &name[..name.floor_char_boundary(512)]
}

/// The domain of the nodes that claret writes for an operator that is made of others. They have
/// the latest definitions, whatever the opset of the graph that they are in.
pub(crate) const GENERATED: &str = "\0claret";

pub(crate) fn is_default(domain: &str) -> bool {
    matches!(domain, "" | "ai.onnx")
}

fn operator_key(domain: &str, op_type: &str) -> [String; 2] {
    [if is_default(domain) { "" } else { domain }, op_type].map(String::from)
}

fn function_key(domain: &str, name: &str, overload: &str) -> [String; 3] {
    let [domain, name] = operator_key(domain, name);
    [domain, name, overload.into()]
}

/// The version of the default domain among `imports`. Of several, nodes bind to the highest.
pub(crate) fn default_opset(imports: &[OperatorSetIdProto]) -> Option<i64> {
    imports.iter().filter(|import| is_default(&import.domain)).map(|import| import.version).max()
}

/// An ONNX model. Cloning is cheap.
#[derive(Clone)]
pub struct Model {
    contents: Arc<Contents>,
    /// The user's operators, by domain and name.
    custom: Arc<FxHashMap<[String; 2], CustomLowering>>,
    /// It is made when it is first needed, since it depends on those.
    audit: Arc<OnceLock<Audit>>,
}

#[derive(Clone)]
struct Contents {
    graph: GraphProto,
    /// The graph as the file has it, if it has been rewritten for the sake of its [`Labels`].
    labelled_graph: Option<Arc<GraphProto>>,
    /// By domain, name and overload.
    functions: FxHashMap<[String; 3], FunctionProto>,
    inputs: Vec<ValueInfo>,
    outputs: Vec<ValueInfo>,
    /// The initializers that are declared as inputs too.
    overridable: Vec<ValueInfoProto>,
    ir_version: i64,
    opset_import: Vec<OperatorSetIdProto>,
    metadata: Metadata,
    /// The values of the tensors in the graph and the functions.
    weights: Arc<[Loaded]>,
    files: Arc<Files>,
}

/// What a model says about itself. Fields that it leaves out are empty or 0.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Metadata {
    /// The tool that wrote it.
    pub producer_name: String,
    /// That tool's version.
    pub producer_version: String,
    /// Its namespace, such as `org.example`.
    pub domain: String,
    /// Its own version.
    pub version: i64,
    /// Its documentation.
    pub description: String,
    /// The name of its main graph.
    pub graph_name: String,
    /// That graph's documentation.
    pub graph_description: String,
    /// Any other notes, by key.
    pub properties: BTreeMap<String, String>,
}

impl Model {
    /// Opens the file at `path`, and any external data under its folder. Large tensors stay there
    /// until they are wanted: see [`Self::check_files`].
    pub fn open(path: &Path) -> Result<Self, Error> {
        Self::open_with(path, &Supplied::default())
    }

    /// As [`Self::open`], with some parts `supplied`.
    pub fn open_with(path: &Path, supplied: &Supplied) -> Result<Self, Error> {
        let mut loader = Loader::at(path);
        let file = loader.files.open(path)?;
        Self::load(file, &format!("{path:?}"), loader, supplied)
    }

    /// Reads `data` as the contents of the file at `path`, and opens any external data beside it.
    pub fn from_file_bytes(data: Bytes, path: &Path) -> Result<Self, Error> {
        let container = Container::Buffer(data).into();
        Self::load(container, &format!("{path:?}"), Loader::at(path), &Supplied::default())
    }

    /// Reads a model that has no external data. It keeps `data` until every tensor has left it.
    pub fn from_bytes(data: Bytes) -> Result<Self, Error> {
        Self::from_bytes_with(data, &Supplied::default())
    }

    /// As [`Self::from_bytes`], with some parts `supplied`.
    pub fn from_bytes_with(data: Bytes, supplied: &Supplied) -> Result<Self, Error> {
        Self::load(Container::Buffer(data).into(), "the data", Loader::default(), supplied)
    }

    /// Loads the model in `container`, which messages call `subject`.
    fn load(
        container: Arc<Container>,
        subject: &str,
        mut loader: Loader,
        supplied: &Supplied,
    ) -> Result<Self, Error> {
        let decoded = loader.model(&container, subject, supplied);
        // A file that changes while it is read can look damaged in any way.
        loader.files.check()?;
        let (model, mut graph) = decoded?;
        let mut outputs: Vec<ValueInfo> = graph.output.iter().map_into().collect();
        let mut labelled_graph = None;
        if let Some(numeric) = labels::make_numeric(&graph, &mut loader) {
            outputs = numeric.outputs;
            labelled_graph = Some(std::mem::replace(&mut graph, numeric.graph).into());
        }

        let key = |it: &FunctionProto| function_key(&it.domain, &it.name, &it.overload);
        let metadata = Metadata {
            producer_name: model.producer_name,
            producer_version: model.producer_version,
            domain: model.domain,
            version: model.model_version,
            description: model.doc_string,
            graph_name: graph.name.clone(),
            graph_description: graph.doc_string.clone(),
            properties: model.metadata_props.into_iter().map(|it| (it.key, it.value)).collect(),
        };
        let contents = Contents {
            functions: model.functions.into_iter().map(|it| (key(&it), it)).collect(),
            inputs: graph.input.iter().map_into().collect(),
            outputs,
            labelled_graph,
            overridable: loader.overridable,
            ir_version: model.ir_version,
            opset_import: model.opset_import,
            metadata,
            graph,
            weights: loader.weights.into(),
            files: loader.files.into(),
        };
        let model =
            Self { contents: contents.into(), custom: Arc::default(), audit: Arc::default() };
        limits::check_model(&model).map_err(Error::Invalid)?;
        Ok(model)
    }

    /// Fails if a tensor could not be read from its file, or if a file that is still needed has
    /// changed. Whatever was made from the model's tensors can be trusted only once this has passed.
    /// After one failure it always fails.
    pub fn check_files(&self) -> Result<(), Error> {
        self.contents.files.check()
    }

    /// Reads, in parallel, every tensor that is still in a file or in the bytes that the model was
    /// loaded from. Those are then let go.
    pub fn leave_files(&self) -> Result<(), Error> {
        self.check_files()?;
        self.weights().par_iter().flatten().for_each(|weight| weight.stored.leave_file());
        self.check_files()
    }

    /// The bytes in all its initializers and constants.
    pub fn weight_bytes(&self) -> usize {
        let stored = self.weights().iter().flatten().map(|weight| &weight.stored);
        stored.map(|array| array.len() * array.dtype().size()).fold(0, usize::saturating_add)
    }

    /// The model as one file, external data included, for [`Self::from_bytes`]. What claret does not
    /// read is left out.
    pub fn to_bytes(&self) -> Result<Vec<u8>, Error> {
        let Contents { graph, functions, opset_import, metadata, weights, .. } = &*self.contents;
        let metadata = metadata.clone();
        let entry = |(key, value)| StringStringEntryProto { key, value };
        let functions = functions.iter().sorted_by_key(|(key, _)| *key);
        let mut graph = self.contents.labelled_graph.as_deref().unwrap_or(graph).clone();
        graph.input.extend_from_slice(&self.contents.overridable);
        let model = ModelProto {
            ir_version: self.contents.ir_version.max(IR_WITH_DEFAULTS),
            producer_name: metadata.producer_name,
            producer_version: metadata.producer_version,
            domain: metadata.domain,
            model_version: metadata.version,
            doc_string: metadata.description,
            graph: Some(graph),
            opset_import: opset_import.clone(),
            metadata_props: metadata.properties.into_iter().map(entry).collect(),
            functions: functions.map(|(_, function)| function.clone()).collect(),
        };
        let bytes = save::encode(model, weights);
        self.check_files().map(|()| bytes)
    }

    pub(crate) fn weights(&self) -> &[Loaded] {
        &self.contents.weights
    }

    /// This model, with `lowering` for the nodes of `domain` and `op_type`.
    #[must_use]
    pub fn with_operator(mut self, domain: &str, op_type: &str, lowering: CustomLowering) -> Self {
        Arc::make_mut(&mut self.custom).insert(operator_key(domain, op_type), lowering);
        Self { audit: Arc::default(), ..self }
    }

    /// This model, with only the outputs at these `positions` and the nodes that they need.
    #[must_use]
    pub fn with_outputs(&self, positions: &[usize]) -> Self {
        let mut contents = Contents::clone(&self.contents);
        let whole = self.graph();
        let graph = &mut contents.graph;
        graph.output = positions.iter().map(|&at| whole.output[at].clone()).collect();
        contents.outputs = positions.iter().map(|&at| self.outputs()[at].clone()).collect();
        contents.labelled_graph = None;

        let mut needed: FxHashSet<&str> =
            positions.iter().map(|&at| &*whole.output[at].name).collect();
        graph.node.clear();
        for node in whole.node.iter().rev() {
            if node.output.iter().any(|name| !name.is_empty() && needed.contains(&**name)) {
                needed.extend(node.reads());
                graph.node.push(node.clone());
            }
        }
        graph.node.reverse();
        Self { contents: contents.into(), custom: self.custom.clone(), audit: Arc::default() }
    }

    /// This model, with the [overridable](Self::overridable) initializers at these `positions` as
    /// further inputs, in that order.
    #[must_use]
    pub fn with_overridden(&self, positions: &[usize]) -> Self {
        let mut contents = Contents::clone(&self.contents);
        contents.labelled_graph = None;
        let fed = positions.iter().map(|&at| &self.contents.overridable[at]);
        let names: FxHashSet<_> = fed.clone().map(|input| &input.name).collect();
        contents.graph.initializer.retain(|initializer| !names.contains(&initializer.name));
        contents.overridable.retain(|input| !names.contains(&input.name));
        contents.graph.input.extend(fed.clone().cloned());
        contents.inputs.extend(fed.map(ValueInfo::from));
        Self { contents: contents.into(), custom: self.custom.clone(), audit: Arc::default() }
    }

    /// The initializers that are declared as inputs too, so that a run may give other values.
    pub fn overridable(&self) -> Vec<ValueInfo> {
        self.contents.overridable.iter().map_into().collect()
    }

    /// The names of the inputs' dimensions that have this `denotation`, in any case of letters.
    pub fn dims_denoted(&self, denotation: &str) -> Vec<String> {
        let shapes = self.graph().input.iter().filter_map(|input| input.parts().0?.shape.as_ref());
        let dims = shapes.flat_map(|shape| &shape.dim);
        let denoted = dims.filter(|dim| dim.denotation.eq_ignore_ascii_case(denotation));
        let name = |dim| if let Dim::Named(name) = Dim::from(dim) { Some(name) } else { None };
        denoted.filter_map(name).unique().collect()
    }

    /// Whether the main graph has an initializer of this `name`.
    pub fn has_initializer(&self, name: &str) -> bool {
        self.graph().initializer.iter().any(|initializer| initializer.name == name)
    }

    pub(crate) fn audit(&self) -> &Audit {
        self.audit.get_or_init(|| Audit::of(self))
    }

    /// The user's own lowering of `node`, if there is one.
    pub(crate) fn custom(&self, node: &NodeProto) -> Option<&CustomLowering> {
        self.custom.get(&operator_key(&node.domain, &node.op_type))
    }

    /// The inputs that a run must give, in order. Those with an initializer are left out.
    pub fn inputs(&self) -> &[ValueInfo] {
        &self.contents.inputs
    }

    /// The outputs as declared, in order. Import works out their real types and shapes.
    pub fn outputs(&self) -> &[ValueInfo] {
        &self.contents.outputs
    }

    /// The version of the default operator set, or 0 if the model does not use it.
    pub fn opset(&self) -> i64 {
        default_opset(&self.contents.opset_import).unwrap_or(0)
    }

    /// The version that the nodes of the default domain bind to.
    pub(crate) fn opset_of_nodes(&self) -> i64 {
        default_opset(&self.contents.opset_import).unwrap_or(LATEST_OPSET)
    }

    /// What the model says about itself.
    pub fn metadata(&self) -> &Metadata {
        &self.contents.metadata
    }

    /// How often each operator is written, in the graph, its subgraphs and the functions it calls.
    pub fn operator_counts(&self) -> BTreeMap<String, usize> {
        self.nodes().iter().map(|node| node.operator()).counts().into_iter().collect()
    }

    pub(crate) fn graph(&self) -> &GraphProto {
        &self.contents.graph
    }

    /// The model's own function that `node` calls, if it calls one.
    pub(crate) fn function(&self, node: &NodeProto) -> Option<&FunctionProto> {
        let key = function_key(&node.domain, &node.op_type, &node.overload);
        self.contents.functions.get(&key).filter(|_| self.custom(node).is_none())
    }

    /// Every node that can be reached, once.
    fn nodes(&self) -> Vec<&NodeProto> {
        let mut nodes = self.graph().node.iter().collect_vec();
        let mut called = FxHashSet::default();
        let mut visited = 0;
        while let Some(&node) = nodes.get(visited) {
            nodes.extend(node.subgraphs().flat_map(|graph| &graph.node));
            if let Some(function) = self.function(node)
                && called.insert(std::ptr::from_ref(function))
            {
                nodes.extend(&function.node);
            }
            visited += 1;
        }
        nodes
    }
}

impl fmt::Debug for Model {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut model = f.debug_struct("Model");
        model
            .field("inputs", &self.inputs())
            .field("outputs", &self.outputs())
            .finish_non_exhaustive()
    }
}
