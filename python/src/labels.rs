//! Outputs that a model declares as text or as maps.

use claret::Labels;
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::array::Lent;

/// What an output's elements stand for: `texts` or `keys`, and those.
pub fn declare(py: Python<'_>, labels: &Labels) -> PyResult<Py<PyAny>> {
    match labels {
        Labels::Texts(texts) => ("texts", &texts[..]).into_py_any(py),
        Labels::TextKeys(keys) => ("keys", &keys[..]).into_py_any(py),
        Labels::IntKeys(keys) => ("keys", &keys[..]).into_py_any(py),
    }
}

/// A `dict` from `keys` for each row of `floats`. In Python this would outlast a small model's run.
#[pyfunction]
pub fn maps<'py>(
    py: Python<'py>,
    keys: Vec<Bound<'py, PyAny>>,
    floats: Lent,
) -> PyResult<Vec<Bound<'py, PyDict>>> {
    let map = |row: &[[u8; 4]]| {
        let map = PyDict::new(py);
        for (key, &bytes) in keys.iter().zip(row) {
            map.set_item(key, f32::from_ne_bytes(bytes))?;
        }
        Ok(map)
    };
    floats.bytes().as_chunks().0.chunks(keys.len().max(1)).map(map).collect()
}
