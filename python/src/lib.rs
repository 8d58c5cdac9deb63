//! `claret._native`: the Rust API, in the few shapes that the Python package builds on. Arrays
//! cross as a type's name, a shape and bytes, so nothing here knows NumPy's types.

mod array;
mod check;
mod device;
mod error;
mod generate;
mod interrupt;
mod kernel;
mod labels;
mod model;
mod ops;
mod session;
mod tensor;
mod trace;
mod value;

// Linking the OpenCL driver exports its entry points, so the wheel needs no second copy of the compiler.
use claret_icd as _;

#[pyo3::pymodule]
mod _native {
    use std::ffi::OsString;
    use std::io::{self, Write};
    use std::path::PathBuf;

    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::check::{check, targets};
    #[pymodule_export]
    use crate::device::Device;
    #[pymodule_export]
    use crate::generate::{Chat, Generator};
    #[pymodule_export]
    use crate::labels::maps;
    #[pymodule_export]
    use crate::model::Model;
    #[pymodule_export]
    use crate::ops::Ops;
    #[pymodule_export]
    use crate::session::{Cancellation, Session};
    #[pymodule_export]
    use crate::tensor::Tensor;
    #[pymodule_export]
    use crate::trace::Trace;

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    #[pymodule_init]
    fn init(_module: &Bound<'_, PyModule>) -> PyResult<()> {
        claret::panics::hide_messages();
        Ok(())
    }

    /// Panics as a run might: a warm one on the caller's thread, or a first one on another.
    #[cfg(debug_assertions)]
    #[pyfunction]
    fn _panic(py: Python<'_>, is_warm: bool) -> PyResult<()> {
        let work = || panic!("on purpose");
        if is_warm {
            crate::error::detached(py, work)
        } else {
            crate::interrupt::interruptible(py, work)
        }
    }

    /// Gives the file at `path` these `contents`, or leaves it as it was.
    #[pyfunction]
    fn replace_file(py: Python<'_>, path: PathBuf, contents: &[u8]) -> io::Result<()> {
        let written = py.detach(|| claret_files::replace_file(&path, |it| it.write_all(contents)));
        written.map_err(|error| {
            io::Error::new(error.kind(), format!("cannot write {path:?}: {error}"))
        })
    }

    /// Runs a `claret` command line, and gives its exit status.
    #[pyfunction]
    fn command(py: Python<'_>, words: Vec<OsString>) -> u8 {
        py.detach(|| claret_cli::run(words))
    }
}
