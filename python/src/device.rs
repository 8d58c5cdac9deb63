//! Devices.

use pyo3::prelude::*;

use crate::error::detached;

/// Something that runs models: an OpenCL device, or the built-in CPU device.
#[pyclass(frozen, module = "claret")]
pub struct Device(pub claret::Device);

#[pymethods]
impl Device {
    #[staticmethod]
    fn _select(py: Python<'_>, choice: &str) -> PyResult<Self> {
        detached(py, || claret::Device::select(choice)).map(Self)
    }

    #[staticmethod]
    fn _list(py: Python<'_>) -> PyResult<Vec<Self>> {
        Ok(detached(py, claret::Device::list)?.devices.into_iter().map(Self).collect())
    }

    /// What `device=` knows it by: `host`, `opencl:N` or `opencl:N:portable`.
    #[getter]
    fn id(&self) -> String {
        self.0.id()
    }

    /// Its name.
    #[getter]
    fn name(&self) -> &str {
        self.0.name()
    }

    /// Whether it is a GPU, and not a CPU or an accelerator of another kind.
    #[getter]
    fn is_gpu(&self) -> bool {
        self.0.is_gpu()
    }

    /// The platform and version of its OpenCL driver, or `None` for the built-in device.
    #[getter]
    fn driver(&self) -> Option<String> {
        self.0.driver()
    }

    /// Why it cannot be used, or `None` if it can.
    #[getter]
    fn obstacle(&self) -> Option<&str> {
        self.0.obstacle()
    }

    fn __repr__(&self) -> String {
        format!("{:?}", self.0)
    }
}
