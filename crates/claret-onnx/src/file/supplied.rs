//! What the caller supplies in place of parts of a model's files.

use std::path::PathBuf;

use bytes::Bytes;
use claret_graph::Array;
use rustc_hash::FxHashMap;

use super::tensor;
use crate::Error;
use crate::proto::{GraphProto, TensorProto};

/// What is used in place of parts of a model's files, which are then never read.
#[derive(Clone, Debug, Default)]
pub struct Supplied {
    /// Values for the main graph's initializers, by name. Those that it lacks are not used.
    pub initializers: FxHashMap<String, Array>,
    /// The contents of files of external data, by the location that the model gives them.
    pub files: FxHashMap<PathBuf, Bytes>,
    /// Where the other files of external data are, if not beside the model.
    pub folder: Option<PathBuf>,
}

impl Supplied {
    /// Gives the initializers of `graph`, which has only been decoded, their supplied values.
    pub(super) fn replace_initializers(&self, graph: &mut GraphProto) -> Result<(), Error> {
        for own in &mut graph.initializer {
            let Some(array) = self.initializers.get(&own.name) else { continue };
            let given = TensorProto { name: own.name.clone(), ..array.into() };
            if given.data_type != own.data_type || given.dims != own.dims {
                let dtype = tensor::dtype(own.data_type.into());
                return Err(Error::Supplied(format!(
                    "initializer {:?} is {} {:?}, and cannot be given {} {:?}",
                    own.name,
                    dtype.map_or("?".into(), |dtype| dtype.to_string()),
                    own.dims,
                    array.dtype(),
                    array.shape()
                )));
            }
            *own = given;
        }
        Ok(())
    }
}
