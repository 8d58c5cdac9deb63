//! Memory that is shared with NumPy through its array interface. The buffer protocol would serve,
//! but it is in Python's stable ABI only from 3.11.

use std::ffi::{c_char, c_int, c_void};
use std::slice;

use pyo3::exceptions::PyBufferError;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyCapsule, PyType};

use crate::error::raise;

/// NumPy's `PyArrayInterface`, as far as it is read.
#[repr(C)]
struct Interface {
    _two: c_int,
    rank: c_int,
    _kind: c_char,
    item_size: c_int,
    flags: c_int,
    shape: *const isize,
    _strides: *const isize,
    data: *const c_void,
}

const C_CONTIGUOUS: c_int = 1;

fn ndarray(py: Python<'_>) -> PyResult<&Bound<'_, PyType>> {
    static NDARRAY: PyOnceLock<Py<PyType>> = PyOnceLock::new();
    NDARRAY.import(py, "numpy", "ndarray")
}

/// The bytes of a flat NumPy array.
pub struct Lent {
    address: usize,
    len: usize,
    /// Holds the array, which then cannot be resized.
    _capsule: Py<PyCapsule>,
}

#[allow(unsafe_code)]
impl FromPyObject<'_, '_> for Lent {
    type Error = PyErr;

    fn extract(array: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        let py = array.py();
        let refusal = || PyBufferError::new_err("the elements must be a flat, contiguous ndarray");
        if !array.is_exact_instance(ndarray(py)?) {
            return Err(refusal());
        }
        let capsule = array.getattr(intern!(py, "__array_struct__"))?.cast_into::<PyCapsule>()?;
        // SAFETY: an ndarray's capsule points to this structure, for as long as the capsule lives.
        let interface = unsafe { capsule.pointer_checked(None)?.cast::<Interface>().as_ref() };
        if interface.rank != 1 || interface.flags & C_CONTIGUOUS == 0 {
            return Err(refusal());
        }
        // SAFETY: there is an extent for each axis, and one axis.
        let len = unsafe { *interface.shape } as usize * interface.item_size as usize;
        Ok(Self { address: interface.data as usize, len, _capsule: capsule.unbind() })
    }
}

#[allow(unsafe_code)]
impl Lent {
    pub fn bytes(&self) -> &[u8] {
        match self.len {
            0 => &[],
            // SAFETY: the array is contiguous, and keeps its memory in place while it is held. As
            // with any array that a call borrows, the caller must not write to it meanwhile; the
            // bytes are only ever copied, so doing so would just mix the values.
            len => unsafe { slice::from_raw_parts(self.address as *const u8, len) },
        }
    }
}

/// The memory of a tensor that has no clone. Rust never reads it again.
#[pyclass(frozen, module = "claret._native")]
pub struct Memory {
    address: usize,
    len: usize,
    _owner: claret::Tensor,
}

#[derive(IntoPyObject)]
struct Description {
    version: u8,
    typestr: &'static str,
    shape: (usize,),
    /// The address, and whether it is read-only.
    data: (usize, bool),
}

impl Memory {
    /// A writable NumPy array of bytes that owns `tensor`.
    pub fn array(py: Python<'_>, mut tensor: claret::Tensor) -> PyResult<Py<PyAny>> {
        static AS_ARRAY: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
        let bytes = tensor.bytes_mut().map_err(raise)?;
        let memory =
            Self { address: bytes.as_mut_ptr() as usize, len: bytes.len(), _owner: tensor };
        Ok(AS_ARRAY.import(py, "numpy", "asarray")?.call1((memory,))?.unbind())
    }
}

#[pymethods]
impl Memory {
    #[getter]
    fn __array_interface__(&self) -> Description {
        Description { version: 3, typestr: "|u1", shape: (self.len,), data: (self.address, false) }
    }
}
