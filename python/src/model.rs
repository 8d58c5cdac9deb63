//! A loaded model, which sessions are made from.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::types::{PyBytes, PyType};

use crate::error::detached;
use crate::interrupt::interruptible;
use crate::kernel::{Description, Kernel};
use crate::tensor::Input;

/// Once a session has been made from it, it needs neither its files nor its bytes.
#[pyclass(frozen, module = "claret._native")]
pub struct Model(pub claret::Model);

#[derive(FromPyObject)]
enum Source {
    Bytes(PyBackedBytes),
    Path(PathBuf),
}

#[derive(IntoPyObject)]
struct Metadata {
    producer_name: String,
    graph_name: String,
    domain: String,
    description: String,
    graph_description: String,
    version: i64,
    custom_metadata_map: BTreeMap<String, String>,
}

#[pymethods]
impl Model {
    #[new]
    #[pyo3(signature = (source, initializers = Vec::new(), files = Vec::new(), folder = None))]
    fn new(
        py: Python<'_>,
        source: Source,
        initializers: Vec<(String, Input)>,
        files: Vec<(PathBuf, PyBackedBytes)>,
        folder: Option<PathBuf>,
    ) -> PyResult<Self> {
        let load = move || {
            let mut options = claret::ModelOptions::new();
            for (name, value) in initializers {
                options = options.initializer(name, value.view()?)?;
            }
            for (location, bytes) in files {
                options = options.external_file(location, bytes);
            }
            if let Some(folder) = folder {
                options = options.external_folder(folder);
            }
            match source {
                Source::Bytes(data) => options.read(data),
                Source::Path(path) => options.open(path),
            }
        };
        interruptible(py, load).map(Self)
    }

    fn __reduce__<'py>(
        &self,
        py: Python<'py>,
    ) -> PyResult<(Bound<'py, PyType>, (Bound<'py, PyBytes>,))> {
        Ok((py.get_type::<Self>(), (self.to_bytes(py)?,)))
    }

    fn to_bytes<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyBytes>> {
        Ok(PyBytes::new(py, &detached(py, || self.0.to_bytes())?))
    }

    /// The model with a kernel for each domain and type of node in `kernels`.
    fn with_kernels(&self, kernels: BTreeMap<(String, String), Description>) -> Self {
        let mut model = self.0.clone();
        for ((domain, op_type), description) in kernels {
            let description = Arc::new(description);
            model = model.with_operator(&domain, &op_type, move |attributes| {
                Kernel::of_node(&description, attributes)
            });
        }
        Self(model)
    }

    fn has_initializer(&self, name: &str) -> bool {
        self.0.has_initializer(name)
    }

    fn dims_denoted(&self, denotation: &str) -> Vec<String> {
        self.0.dims_denoted(denotation)
    }

    fn metadata(&self) -> Metadata {
        let own = self.0.metadata().clone();
        Metadata {
            producer_name: own.producer_name,
            graph_name: own.graph_name,
            domain: own.domain,
            description: own.description,
            graph_description: own.graph_description,
            version: own.version,
            custom_metadata_map: own.properties,
        }
    }
}
