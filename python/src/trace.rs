//! The timeline that `SessionOptions.enable_profiling` asks for.

use std::time::{Duration, Instant};

use pyo3::prelude::*;

/// A timeline that starts when it is made.
#[pyclass(frozen, module = "claret._native")]
pub struct Trace(pub claret::Trace);

#[pymethods]
impl Trace {
    #[new]
    fn new() -> Self {
        Self(claret::Trace::new())
    }

    /// Adds some work that has just ended.
    fn add_span(&self, name: String, nanoseconds: u64) {
        let now = Instant::now();
        self.0.add_span(name, now.checked_sub(Duration::from_nanos(nanoseconds)).unwrap_or(now));
    }

    fn to_json(&self, py: Python<'_>) -> String {
        py.detach(|| self.0.to_json())
    }
}
