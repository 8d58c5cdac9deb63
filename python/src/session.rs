//! Compiling and running a model.

use std::collections::BTreeMap;
use std::hash::{Hash, Hasher};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use claret::{Argument, Bindings, Destination, Dim, Port, SessionOptions, Target, Value};
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedStr;
use pyo3::types::PyList;
use rustc_hash::{FxHashSet, FxHasher};

use crate::device::Device;
use crate::error::{InvalidArgument, detached};
use crate::interrupt::{interruptible, should_stop};
use crate::labels;
use crate::model::Model;
use crate::trace::Trace;
use crate::value::{Given, give};

/// How many sets of input shapes are remembered as quick to run.
const WARM_SHAPES: usize = 4096;

/// A model compiled for a device.
#[pyclass(frozen, module = "claret._native")]
pub struct Session {
    session: Arc<claret::Session>,
    /// Digests of the requests that have run. Any others may have to wait for a compiler.
    warm: Mutex<FxHashSet<u64>>,
}

/// A port's name, element type and shape, and whether it is a sequence, and optional.
type Declared = (String, Option<String>, Option<Vec<Py<PyAny>>>, bool, bool);

fn declare(py: Python<'_>, port: &Port) -> PyResult<Declared> {
    let extent = |dim: &Dim| match dim {
        Dim::Fixed(extent) => extent.into_py_any(py),
        Dim::Named(name) => name.into_py_any(py),
        Dim::Unknown => Ok(py.None()),
    };
    let shape = port.shape.as_ref().map(|shape| shape.iter().map(extent).collect()).transpose()?;
    Ok((
        port.name.clone(),
        port.dtype.map(|dtype| dtype.to_string()),
        shape,
        port.sequence,
        port.optional,
    ))
}

/// What `RunOptions.terminate` sets.
#[pyclass(frozen, module = "claret._native")]
pub struct Cancellation(claret::Cancellation);

#[pymethods]
impl Cancellation {
    #[new]
    #[pyo3(signature = (is_set = false))]
    fn new(is_set: bool) -> Self {
        let cancellation = Self(claret::Cancellation::new());
        cancellation.set(is_set);
        cancellation
    }

    fn __getnewargs__(&self) -> (bool,) {
        (self.is_set(),)
    }

    fn is_set(&self) -> bool {
        self.0.is_cancelled()
    }

    fn set(&self, is_set: bool) {
        if is_set { self.0.cancel() } else { self.0.reset() }
    }
}

/// One call of `run`.
struct Request {
    inputs: Vec<(PyBackedStr, Given)>,
    /// Distinct names. `None` stands for all the outputs, in a run with no cancellation or trace.
    outputs: Option<Vec<PyBackedStr>>,
    on_device: bool,
    cancellation: Option<claret::Cancellation>,
    trace: Option<claret::Trace>,
}

impl Request {
    /// A digest of what settles which kernels it needs.
    fn digest(&self) -> u64 {
        let mut hasher = FxHasher::default();
        for (_, input) in &self.inputs {
            input.hash_shapes(&mut hasher);
        }
        for name in self.outputs.iter().flatten() {
            str::hash(name, &mut hasher);
        }
        hasher.finish()
    }

    fn arguments(&self) -> claret::Result<Vec<(&str, Argument<'_>)>> {
        let mut arguments = Vec::with_capacity(self.inputs.len());
        for (name, given) in &self.inputs {
            arguments.push((&**name, given.argument()?));
        }
        Ok(arguments)
    }

    /// As [`Self::run`], unless that may have to compile.
    fn try_run(&self, session: &claret::Session) -> claret::Result<Option<Vec<Value>>> {
        let arguments = self.arguments()?;
        match &self.outputs {
            None if self.on_device => session.try_run_values_on_device(arguments),
            None => session.try_run_values(arguments),
            Some(names) if session.is_prepared(arguments, names)? => self.run(session).map(Some),
            Some(_) => Ok(None),
        }
    }

    fn run(&self, session: &claret::Session) -> claret::Result<Vec<Value>> {
        let arguments = self.arguments()?;
        let Some(outputs) = &self.outputs else {
            return match self.on_device {
                true => session.run_values_on_device(arguments),
                false => session.run_values(arguments),
            };
        };
        let mut bindings = Bindings::new();
        for (name, argument) in arguments {
            bindings = bindings.value(name, argument);
        }
        for name in outputs {
            let destination = if self.on_device { Destination::Device } else { Destination::Host };
            bindings = bindings.output(&**name, destination);
        }
        if let Some(cancellation) = &self.cancellation {
            bindings = bindings.cancellation(cancellation);
        }
        if let Some(trace) = &self.trace {
            bindings = bindings.trace(trace);
        }
        session.run_with(bindings)
    }
}

#[pymethods]
impl Session {
    #[new]
    fn new(
        model: &Model,
        device: Bound<'_, Device>,
        precision: &str,
        threads: usize,
        dims: BTreeMap<String, usize>,
        emulated: Option<&str>,
        seed: Option<u64>,
    ) -> PyResult<Self> {
        let mut options = options_with(precision)?.threads(threads);
        if let Some(seed) = seed {
            options = options.seed(seed);
        }
        let options = match emulated {
            None => options,
            Some("plain-gpu") => options.emulate(Target::plain_gpu()),
            Some("tensor-core-gpu") => options.emulate(Target::tensor_core_gpu()),
            Some(name) => {
                let known = "use plain-gpu or tensor-core-gpu";
                return Err(InvalidArgument::new_err(format!("cannot emulate {name:?}; {known}")));
            }
        };
        let py = device.py();
        let device = device.get().0.clone();
        let model = model.0.clone();
        interruptible(py, move || {
            // As in ONNX Runtime, an override for a name that the model lacks is no error.
            let declared = model.inputs().iter().flat_map(|port| port.shape.iter().flatten());
            let options = declared.fold(options, |options, dim| match dim {
                Dim::Named(name) if dims.contains_key(name) => options.dim(name, dims[name]),
                _ => options,
            });
            let session = options.build(&model, &device)?.into();
            Ok(Self { session, warm: Mutex::default() })
        })
    }

    fn stats(&self, py: Python<'_>) -> BTreeMap<&'static str, usize> {
        let stats = py.detach(|| self.session.stats());
        BTreeMap::from([
            ("kernels", stats.kernels),
            ("launches", stats.launches),
            ("weight_bytes", stats.weight_bytes),
        ])
    }

    fn inputs(&self, py: Python<'_>) -> PyResult<Vec<Declared>> {
        self.session.inputs().iter().map(|port| declare(py, port)).collect()
    }

    fn outputs(&self, py: Python<'_>) -> PyResult<Vec<Declared>> {
        self.session.inferred_outputs().iter().map(|port| declare(py, port)).collect()
    }

    /// Those of the outputs that the model declares as text or as maps.
    fn labels(&self, py: Python<'_>) -> PyResult<BTreeMap<String, Py<PyAny>>> {
        let outputs = self.session.outputs().iter();
        let labelled = outputs.filter_map(|port| Some((&port.name, port.labels.as_ref()?)));
        labelled.map(|(name, labels)| Ok((name.clone(), labels::declare(py, labels)?))).collect()
    }

    fn overridable_initializers(&self, py: Python<'_>) -> PyResult<Vec<Declared>> {
        self.session.overridable_initializers().iter().map(|port| declare(py, port)).collect()
    }

    /// Gives the named `outputs`, or else all of them in the model's order, for inputs with these
    /// `names` and `values`.
    fn run(
        &self,
        names: Bound<'_, PyList>,
        values: Bound<'_, PyList>,
        outputs: Option<Vec<PyBackedStr>>,
        on_device: bool,
        cancellation: Option<Bound<'_, Cancellation>>,
        trace: Option<Bound<'_, Trace>>,
    ) -> PyResult<Vec<Py<PyAny>>> {
        let py = names.py();
        let mut inputs = Vec::with_capacity(names.len());
        for (name, value) in names.iter().zip(values) {
            inputs.push((name.extract()?, value.extract()?));
        }
        let cancellation = cancellation.map(|it| it.get().0.clone());
        let trace = trace.map(|it| it.get().0.clone());
        let request = Request { inputs, outputs, on_device, cancellation, trace };
        let digest = request.digest();
        // Changing threads takes longer than a small model's run, so only one that may compile does.
        let is_warm = self.warm().contains(&digest);
        let outputs = if is_warm {
            detached(py, || request.run(&self.session))?
        } else if let Some(outputs) = detached(py, || request.try_run(&self.session))? {
            outputs
        } else {
            let session = self.session.clone();
            interruptible(py, move || request.run(&session))?
        };
        if !is_warm {
            let mut warm = self.warm();
            if warm.len() == WARM_SHAPES {
                warm.clear();
            }
            warm.insert(digest);
        }
        outputs.into_iter().map(|output| give(py, output, on_device)).collect()
    }

    /// `ranges` gives the least and the greatest value of each dimension.
    fn prepare(
        &self,
        py: Python<'_>,
        ranges: BTreeMap<String, (usize, usize)>,
        outputs: Option<Vec<String>>,
    ) -> PyResult<()> {
        let session = self.session.clone();
        let ranges = ranges.into_iter().map(|(name, (least, most))| (name, least..=most));
        interruptible(py, move || match outputs {
            Some(outputs) => session.prepare_outputs(outputs, ranges),
            None => session.prepare(ranges),
        })
    }
}

impl Session {
    fn warm(&self) -> MutexGuard<'_, FxHashSet<u64>> {
        self.warm.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub fn options_with(precision: &str) -> PyResult<SessionOptions> {
    let precision = precision.parse().map_err(InvalidArgument::new_err::<String>)?;
    let options = SessionOptions::new().precision(precision);
    Ok(options.interrupt(should_stop).progress(claret_cli::progress_bar()))
}
