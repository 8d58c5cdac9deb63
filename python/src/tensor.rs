//! Moving arrays in and out without copying them.

use std::sync::LazyLock;

use claret::{DType, TensorView};
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::{PyByteArray, PyTuple};

use crate::array::{Lent, Memory};
use crate::device::Device;
use crate::error::{Unsupported, detached, raise};

/// Smaller tensors are copied out, so that a program can keep millions without a page for each.
const LARGEST_COPIED: usize = 16 << 10;

/// The element type that claret calls `name`.
pub fn dtype_named(name: &str) -> PyResult<DType> {
    static NAMES: LazyLock<Vec<(String, DType)>> =
        LazyLock::new(|| DType::stored().map(|dtype| (dtype.to_string(), dtype)).collect());
    let found = NAMES.iter().find(|(own, _)| own == name).map(|&(_, dtype)| dtype);
    found.ok_or_else(|| Unsupported::new_err(format!("claret has no element type {name}")))
}

/// A tensor that a run can read.
pub enum Input {
    Tensor(Py<Tensor>),
    Array(DType, Vec<usize>, Lent),
}

impl FromPyObject<'_, '_> for Input {
    type Error = PyErr;

    fn extract(value: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        if let Ok(tensor) = value.cast::<Tensor>() {
            return Ok(Self::Tensor(tensor.to_owned().unbind()));
        }
        let (dtype, shape, bytes): (Bound<'_, PyAny>, _, _) = value.extract()?;
        Ok(Self::Array(dtype_named(dtype.extract()?)?, shape, bytes))
    }
}

impl Input {
    pub fn shape(&self) -> &[usize] {
        match self {
            Self::Tensor(tensor) => tensor.get().0.shape(),
            Self::Array(_, shape, _) => shape,
        }
    }

    pub fn view(&self) -> claret::Result<TensorView<'_>> {
        match self {
            Self::Tensor(tensor) => Ok((&tensor.get().0).into()),
            Self::Array(dtype, shape, buffer) => {
                TensorView::from_bytes(*dtype, shape, buffer.bytes())
            }
        }
    }

    pub fn to_tensor(&self) -> claret::Result<claret::Tensor> {
        match self {
            Self::Tensor(tensor) => Ok(tensor.get().0.clone()),
            Self::Array(dtype, shape, buffer) => {
                claret::Tensor::from_bytes(*dtype, shape.clone(), buffer.bytes())
            }
        }
    }
}

/// A tensor in a device's memory.
#[pyclass(frozen, module = "claret._native")]
pub struct Tensor(pub claret::Tensor);

#[pymethods]
impl Tensor {
    #[new]
    fn new(py: Python<'_>, input: Input, device: &Device) -> PyResult<Self> {
        detached(py, || input.to_tensor()?.to_device(&device.0)).map(Self)
    }

    #[getter]
    fn dtype(&self) -> String {
        self.0.dtype().to_string()
    }

    #[getter]
    fn shape<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, self.0.shape())
    }

    fn fetch(&self, py: Python<'_>) -> PyResult<Py<PyAny>> {
        export(py, detached(py, || self.0.to_host())?)
    }
}

/// The type, shape and writable bytes of a tensor on the host, which nothing else can then change.
pub fn export(py: Python<'_>, tensor: claret::Tensor) -> PyResult<Py<PyAny>> {
    let dtype = tensor.dtype().to_string();
    let shape = PyTuple::new(py, tensor.shape())?;
    let memory = match tensor.bytes().map_err(raise)? {
        bytes if bytes.len() <= LARGEST_COPIED => PyByteArray::new(py, bytes).into_py_any(py)?,
        _ => Memory::array(py, tensor)?,
    };
    (dtype, shape, memory).into_py_any(py)
}
