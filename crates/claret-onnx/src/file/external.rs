//! External data: the files beside a model that hold its large tensors.

use std::io;
use std::ops::Range;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use claret_graph::Array;
use rustc_hash::{FxHashMap, FxHashSet};

use super::container::{Container, Files};
use crate::proto::TensorProto;
use crate::{Error, Supplied, limits};

/// So many files are kept open. A model can have one for each tensor, which is more than a process
/// may open, so the tensors in any others are read at once.
const MAX_OPEN: usize = 128;

/// The files beside a model that hold its large tensors.
#[derive(Default)]
pub(crate) struct ExternalData {
    /// The folders of the model's given and resolved paths, with links resolved. They differ in a
    /// download cache, where a model and its data are both links into one store.
    /// `None` if the model has no path.
    folders: Option<Vec<PathBuf>>,
    open: FxHashMap<PathBuf, Arc<Container>>,
    /// The locations whose contents the caller gave. They are open under those names.
    supplied: FxHashSet<PathBuf>,
    met: FxHashSet<PathBuf>,
    /// The bytes in the files that have been met.
    held: usize,
    /// The bytes that tensors have taken from them.
    taken: usize,
    /// What has been given for each stretch of a file, so that tied weights are one array.
    given: FxHashMap<(PathBuf, Range<usize>), Array>,
}

impl ExternalData {
    pub(crate) fn beside(model: &Path) -> Self {
        let folder = |path: io::Result<PathBuf>| path?.with_file_name(".").canonicalize();
        let paths = [std::path::absolute(model), model.canonicalize()];
        let folders = Some(paths.into_iter().flat_map(folder).collect());
        Self { folders, ..Self::default() }
    }

    /// Uses the files and the folder that the caller has `supplied`.
    pub(crate) fn supply(&mut self, supplied: &Supplied) {
        if let Some(folder) = &supplied.folder {
            self.folders = Some(Vec::from_iter(folder.canonicalize().ok()));
        }
        for (location, bytes) in &supplied.files {
            let location = plain(location);
            self.held = self.held.saturating_add(bytes.len());
            self.open.insert(location.clone(), Container::Buffer(bytes.clone()).into());
            self.supplied.insert(location);
        }
    }

    /// The bytes that `tensor` refers to. Where it gives no length, they are `needed` long.
    pub(crate) fn bytes(
        &mut self,
        files: &mut Files,
        tensor: &TensorProto,
        needed: usize,
    ) -> Result<Array, Error> {
        let invalid = |reason| Error::Invalid(format!("tensor {:?}: {reason}", tensor.name));
        let entry = |key: &str| tensor.external_data.iter().find(|it| it.key == key);
        let number = |key: &str| {
            let parsed = entry(key).map(|it| it.value.parse::<usize>()).transpose();
            parsed.map_err(|_| invalid(format!("its external data's {key} is not a size")))
        };
        let location = entry("location").map_or("", |it| &it.value);
        let path = self.locate(location).map_err(invalid)?;
        let file = self.file(files, &path)?;

        let start = number("offset")?.unwrap_or(0);
        let length = number("length")?.unwrap_or(needed);
        let end = start.saturating_add(length);
        let size = file.len();
        if end > size {
            let advice = file.impostor().unwrap_or("has been cut short; download it again");
            return Err(invalid(format!(
                "needs {end} bytes of {location:?}, which has {size} and {advice}"
            )));
        }
        self.taken = self.taken.saturating_add(length);
        limits::check_sharing(self.taken, self.held).map_err(invalid)?;

        let stays_open = self.open.contains_key(&path);
        let bytes = self.given.entry((path, start..end)).or_insert_with(|| file.array(start..end));
        if !stays_open {
            bytes.leave_file();
        }
        Ok(bytes.clone())
    }

    fn file(&mut self, files: &mut Files, path: &Path) -> Result<Arc<Container>, Error> {
        if let Some(file) = self.open.get(path) {
            return Ok(file.clone());
        }
        let file = files.open(path)?;
        if self.met.insert(path.into()) {
            self.held = self.held.saturating_add(file.len());
        }
        if self.open.len() < MAX_OPEN {
            self.open.insert(path.into(), file.clone());
        }
        Ok(file)
    }

    fn locate(&self, location: &str) -> Result<PathBuf, String> {
        if let Some(supplied) = self.supplied.get(&plain(location.as_ref())) {
            return Ok(supplied.clone());
        }
        let fault = |reason: &str| format!("its data is in {location:?}, {reason}");
        let outside = || fault("outside the model's folder; move it there");
        let Some(folders) = &self.folders else {
            return Err(fault("which can only be found if the model is loaded by its path"));
        };
        let descends = |part| matches!(part, Component::Normal(_) | Component::CurDir);
        if !Path::new(location).components().all(descends) {
            return Err(outside());
        }
        let found = folders.iter().find_map(|it| it.join(location).canonicalize().ok());
        let path = found.ok_or_else(|| fault("which is missing; put it beside the model"))?;
        folders.iter().any(|it| path.starts_with(it)).then_some(path).ok_or_else(outside)
    }
}

/// `location` with no leading `./`.
fn plain(location: &Path) -> PathBuf {
    location.strip_prefix(".").unwrap_or(location).into()
}
