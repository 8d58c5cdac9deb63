//! `OrtSession`: making one, and what it says of its inputs and outputs.

pub mod binding;
pub mod calls;
pub mod metadata;
pub mod profiling;
mod run;

use std::collections::BTreeMap;
use std::ffi::c_char;
use std::ops::Deref;
use std::path::PathBuf;
use std::sync::Arc;

use claret::{Dim, Labels, Metadata, Model, ModelOptions, Port};
use ort_sys::OrtErrorCode::{ORT_INVALID_GRAPH, ORT_INVALID_PROTOBUF, ORT_NO_SUCHFILE};
use ort_sys::{OrtMemoryInfo, OrtSession, OrtTypeInfo};

use self::profiling::Profiler;
use crate::abi::{Array, ArrayOut, Object, Out, Unused};
use crate::allocator::Allocator;
use crate::environment::Environment;
use crate::memory_info::MemoryInfo;
use crate::options::SessionOptions;
use crate::providers::{choose_device, warn_of_unavailable};
use crate::status::{Result, Status, invalid};
use crate::types::TypeInfo;

/// The config entry that says where the external data of a model is.
const DATA_FOLDER: &str = "session.model_external_initializers_file_folder_path";

/// Clones are the same session. A run on another thread holds one.
#[derive(Clone)]
pub struct Session(Arc<Compiled>);

pub struct Compiled {
    claret: claret::Session,
    metadata: Metadata,
    /// Those of the outputs that are text or maps, by name.
    labels: BTreeMap<String, Labels>,
    profiler: Option<Profiler>,
    /// Whether kernels run in the host's memory.
    is_on_host: bool,
    /// Whether the model can have a cache whose past and present are one tensor.
    has_fixed_caches: bool,
}

impl Object for Session {
    type Raw = OrtSession;
}

impl Deref for Session {
    type Target = Compiled;
    fn deref(&self) -> &Compiled {
        &self.0
    }
}

impl Session {
    fn new(
        environment: &Environment,
        options: Option<&SessionOptions>,
        load: impl FnOnce(&ModelOptions) -> Result<Model>,
    ) -> Result<Self> {
        let defaults = SessionOptions::default();
        let options = options.unwrap_or(&defaults);
        let model = match options.entries.get(DATA_FOLDER) {
            Some(folder) => load(&options.model.clone().external_folder(folder))?,
            None => load(&options.model)?,
        };
        let named = options.entries.get("claret.device").map(String::as_str);
        let device = choose_device(named, options.provider.unwrap_or_default())?;
        let built = settings(environment, &model, options)?.build(&model, &device);
        let claret = built.map_err(|error| match error {
            claret::Error::Model(_) => Status::new(ORT_INVALID_GRAPH, error.to_string()),
            error => error.into(),
        })?;
        warn_of_unavailable(&options.provider_names, &device);
        let operators = model.operator_counts();
        let labels = |port: &Port| Some((port.name.clone(), port.labels.clone()?));
        Ok(Self(Arc::new(Compiled {
            claret,
            labels: model.outputs().iter().filter_map(labels).collect(),
            metadata: model.metadata().clone(),
            profiler: options.profile_prefix.as_deref().map(Profiler::start),
            is_on_host: device.driver().is_none(),
            has_fixed_caches: operators.keys().any(|name| name.ends_with("GroupQueryAttention")),
        })))
    }
}

fn settings(
    environment: &Environment,
    model: &Model,
    options: &SessionOptions,
) -> Result<claret::SessionOptions> {
    let threads = if options.uses_global_threads { environment.threads } else { options.threads };
    let mut settings = claret::SessionOptions::new().threads(threads);
    if let Some(precision) = options.entries.get("claret.precision") {
        settings = settings.precision(precision.parse().map_err(invalid::<String>)?);
    }
    let mut dims = options.dims.clone();
    for (denotation, &size) in &options.denoted_dims {
        for name in model.dims_denoted(denotation) {
            dims.entry(name).or_insert(size);
        }
    }
    // As in ONNX Runtime, an override for a name that the model lacks is no error.
    for dim in model.inputs().iter().flat_map(|port| port.shape.iter().flatten()) {
        if let Dim::Named(name) = dim
            && let Some(&size) = dims.get(name)
        {
            settings = settings.dim(name, size);
        }
    }
    Ok(settings)
}

type Created = Out<*mut OrtSession>;

pub fn CreateSession(
    environment: &Environment,
    path: PathBuf,
    options: Option<&SessionOptions>,
    out: Created,
) -> Result {
    let code = if path.exists() { ORT_INVALID_PROTOBUF } else { ORT_NO_SUCHFILE };
    out.give(Session::new(environment, options, |loader| {
        loader.open(&path).map_err(|error| Status::new(code, error.to_string()))
    })?)
}

pub fn CreateSessionFromArray(
    environment: &Environment,
    bytes: Array<u8>,
    len: usize,
    options: Option<&SessionOptions>,
    out: Created,
) -> Result {
    let bytes = bytes.slice(len, "bytes")?.to_vec();
    out.give(Session::new(environment, options, |loader| {
        loader.read(bytes).map_err(|error| Status::new(ORT_INVALID_PROTOBUF, error.to_string()))
    })?)
}

pub fn CreateSessionWithPrepackedWeightsContainer(
    environment: &Environment,
    path: PathBuf,
    options: Option<&SessionOptions>,
    _container: Unused,
    out: Created,
) -> Result {
    CreateSession(environment, path, options, out)
}

pub fn CreateSessionFromArrayWithPrepackedWeightsContainer(
    environment: &Environment,
    bytes: Array<u8>,
    len: usize,
    options: Option<&SessionOptions>,
    _container: Unused,
    out: Created,
) -> Result {
    CreateSessionFromArray(environment, bytes, len, options, out)
}

fn port(ports: &[Port], index: usize) -> Result<&Port> {
    let count = ports.len();
    ports.get(index).ok_or_else(|| invalid(format!("the index is {index}, and there are {count}")))
}

type Name = Out<*mut c_char>;
type Type = Out<*mut OrtTypeInfo>;

pub fn SessionGetInputCount(session: &Session, out: Out<usize>) -> Result {
    out.set(session.claret.inputs().len())
}

pub fn SessionGetInputName(
    session: &Session,
    index: usize,
    allocator: Allocator,
    out: Name,
) -> Result {
    out.set(allocator.string(&port(session.claret.inputs(), index)?.name)?)
}

pub fn SessionGetInputTypeInfo(session: &Session, index: usize, out: Type) -> Result {
    out.give(TypeInfo::declared(port(session.claret.inputs(), index)?))
}

pub fn SessionGetOutputCount(session: &Session, out: Out<usize>) -> Result {
    out.set(session.claret.outputs().len())
}

pub fn SessionGetOutputName(
    session: &Session,
    index: usize,
    allocator: Allocator,
    out: Name,
) -> Result {
    out.set(allocator.string(&port(session.claret.outputs(), index)?.name)?)
}

pub fn SessionGetOutputTypeInfo(session: &Session, index: usize, out: Type) -> Result {
    out.give(TypeInfo::declared(port(session.claret.inferred_outputs(), index)?))
}

pub fn SessionGetOverridableInitializerCount(session: &Session, out: Out<usize>) -> Result {
    out.set(session.claret.overridable_initializers().len())
}

pub fn SessionGetOverridableInitializerName(
    session: &Session,
    index: usize,
    allocator: Allocator,
    out: Name,
) -> Result {
    out.set(allocator.string(&port(session.claret.overridable_initializers(), index)?.name)?)
}

pub fn SessionGetOverridableInitializerTypeInfo(
    session: &Session,
    index: usize,
    out: Type,
) -> Result {
    out.give(TypeInfo::declared(port(session.claret.overridable_initializers(), index)?))
}

/// Inputs and outputs alike are in host memory, as far as a program can tell.
pub fn SessionGetMemoryInfo(
    _: &Session,
    out: ArrayOut<*const OrtMemoryInfo>,
    count: usize,
) -> Result {
    out.fill(count, std::iter::repeat(MemoryInfo::host()))
}
