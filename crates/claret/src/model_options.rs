//! The choices that a model is loaded with.

use std::path::{Path, PathBuf};

use bytes::Bytes;
use claret_onnx::Supplied;

use crate::{Model, Result, TensorView};

/// Loads a [`Model`] with the caller's own weights, or with external data from elsewhere. The parts
/// of its files that those stand for are never read, and need not exist.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct ModelOptions(Supplied);

impl ModelOptions {
    /// Takes everything from the model's files.
    pub fn new() -> Self {
        Self::default()
    }

    /// Uses a copy of `value` for the initializer `name`, whose type and shape it must have. It
    /// means nothing to a model that has [no such initializer](Model::has_initializer).
    pub fn initializer<'a>(
        mut self,
        name: impl Into<String>,
        value: impl Into<TensorView<'a>>,
    ) -> Result<Self> {
        self.0.initializers.insert(name.into(), value.into().to_array()?);
        Ok(self)
    }

    /// Uses `bytes` for the file of external data that the model calls `location`.
    pub fn external_file(
        mut self,
        location: impl Into<PathBuf>,
        bytes: impl AsRef<[u8]> + Send + 'static,
    ) -> Self {
        self.0.files.insert(location.into(), Bytes::from_owner(bytes));
        self
    }

    /// Looks for external data under `folder`, and not beside the model.
    pub fn external_folder(mut self, folder: impl Into<PathBuf>) -> Self {
        self.0.folder = Some(folder.into());
        self
    }

    /// As [`Model::open`].
    pub fn open(&self, path: impl AsRef<Path>) -> Result<Model> {
        Ok(Model::new(claret_onnx::Model::open_with(path.as_ref(), &self.0)?))
    }

    /// As [`Model::from_bytes`].
    pub fn read(&self, bytes: impl AsRef<[u8]> + Send + 'static) -> Result<Model> {
        Ok(Model::new(claret_onnx::Model::from_bytes_with(Bytes::from_owner(bytes), &self.0)?))
    }
}
