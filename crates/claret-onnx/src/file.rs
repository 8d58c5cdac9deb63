//! A model's files: mapping them, finding external data, and naming what is not ONNX.

use std::fs::{self, File};
use std::io;
use std::path::{Component, Path, PathBuf};

use bytes::Bytes;
use rustc_hash::FxHashMap;

use crate::proto::TensorProto;
use crate::{Error, limits};

/// The contents of a file, whose pages are read when they are first used.
#[allow(unsafe_code)]
pub(crate) fn map(path: &Path) -> Result<Bytes, Error> {
    let map = || {
        // Opening a pipe would wait for a writer.
        if !fs::metadata(path)?.is_file() {
            return Err(io::Error::other("it is not a regular file"));
        }
        let file = File::open(path)?;
        // SAFETY: the map is read-only, and `Model::open` tells its caller that the files must not
        // change while the model is in use.
        unsafe { memmap2::Mmap::map(&file) }
    };
    map().map(Bytes::from_owner).map_err(|cause| Error::Io { path: path.into(), cause })
}

/// What `data` is and what to do about it, if it is something often mistaken for ONNX.
pub(crate) fn impostor(data: &[u8]) -> Option<&'static str> {
    let text = data.strip_prefix("\u{feff}".as_bytes()).unwrap_or(data).trim_ascii_start();
    Some(match data {
        [] => "is empty; download or export it again",
        _ if text.starts_with(b"version https://git-lfs") => {
            "is a Git LFS pointer; fetch the real file with `git lfs pull`"
        }
        [b'P', b'K', 3, 4, ..] | [0x80, 2..=5, ..] => {
            "is a PyTorch checkpoint or another zip or pickle; export it with torch.onnx.export"
        }
        [_, _, _, _, 0, 0, 0, 0, b'{', ..] => {
            "is a safetensors file, which holds only weights; export the model to ONNX"
        }
        [b'G', b'G', b'U', b'F', ..] => "is a GGUF file; export the model to ONNX",
        [_, _, _, _, b'T', b'F', b'L', b'3', ..] => {
            "is a TensorFlow Lite model; convert it to ONNX"
        }
        [_, _, _, _, b'O', b'R', b'T', b'M', ..] => {
            "is in ONNX Runtime's own format; give the .onnx file that it was made from"
        }
        [0x89, b'H', b'D', b'F', ..] => "is an HDF5 file, as Keras saves; convert it to ONNX",
        [0x89, b'P', b'N', b'G', ..] | [0xff, 0xd8, 0xff, ..] | [0x93, b'N', b'U', b'M', ..] => {
            "is an image or an array; give it as an input, and the .onnx file as the model"
        }
        [0x1f, 0x8b, ..] => "is compressed with gzip; unpack it first",
        _ if text.starts_with(b"<") => {
            "is an HTML page; download the raw file, not the page about it"
        }
        _ if text.starts_with(b"{") => "is JSON text; give the .onnx file",
        _ => return None,
    })
}

/// The files beside a model that hold its large tensors.
#[derive(Default)]
pub(crate) struct ExternalData {
    /// The folders of the model's given and resolved paths, with links resolved. They differ in a
    /// download cache, where a model and its data are both links into one store.
    /// `None` if the model has no path.
    folders: Option<Vec<PathBuf>>,
    files: FxHashMap<PathBuf, Bytes>,
    /// The bytes in those files, and the bytes that tensors have taken from them.
    held: usize,
    taken: usize,
}

impl ExternalData {
    pub(crate) fn beside(model: &Path) -> Self {
        let folder = |path: io::Result<PathBuf>| path?.with_file_name(".").canonicalize();
        let paths = [std::path::absolute(model), model.canonicalize()];
        let folders = Some(paths.into_iter().flat_map(folder).collect());
        Self { folders, ..Self::default() }
    }

    /// The bytes that `tensor` refers to. Where it gives no length, they are `needed` long.
    pub(crate) fn read(
        &mut self,
        tensor: &TensorProto,
        needed: Option<usize>,
    ) -> Result<Bytes, Error> {
        let invalid = |reason| Error::Invalid(format!("tensor {:?}: {reason}", tensor.name));
        let entry = |key: &str| tensor.external_data.iter().find(|it| it.key == key);
        let number = |key: &str| {
            let parsed = entry(key).map(|it| it.value.parse::<usize>()).transpose();
            parsed.map_err(|_| invalid(format!("its external data's {key} is not a size")))
        };
        let location = entry("location").map_or("", |it| &it.value);
        let path = self.locate(location).map_err(invalid)?;
        if !self.files.contains_key(&path) {
            let file = map(&path)?;
            self.held += file.len();
            self.files.insert(path.clone(), file);
        }
        let (file, start) = (&self.files[&path], number("offset")?.unwrap_or(0));
        let length = number("length")?.or(needed).unwrap_or(0);
        let end = start.saturating_add(length);
        if end > file.len() {
            let again = "has been cut short; download it again";
            let (size, advice) = (file.len(), impostor(file).unwrap_or(again));
            return Err(invalid(format!(
                "needs {end} bytes of {location:?}, which has {size} and {advice}"
            )));
        }
        self.taken = self.taken.saturating_add(length);
        limits::check_sharing(self.taken, self.held).map_err(invalid)?;
        Ok(file.slice(start..end))
    }

    fn locate(&self, location: &str) -> Result<PathBuf, String> {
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
