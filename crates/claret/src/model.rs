//! A loaded ONNX model.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;

use crate::ops::{Operator, apply};
use crate::{Attributes, Metadata, Port, Result, Unsupported, expr};

/// An ONNX model, not yet compiled for any device. Clones share the weights.
///
/// ```
/// let model = claret::Model::open("examples/digits/digits.onnx")?;
/// assert_eq!(model.inputs()[0].to_string(), "\"image\": f32 [batch, 1, 32, 32]");
/// assert!(model.unsupported().is_empty());
/// # Ok::<(), claret::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Model {
    pub(crate) onnx: claret_onnx::Model,
    inputs: Vec<Port>,
    outputs: Vec<Port>,
}

impl Model {
    /// Opens the file at `path`, and any external data under its folder.
    ///
    /// Large tensors are read when the first session is made, which fails if a file has been written
    /// to meanwhile. From then on, neither that session nor the model needs the files.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        Ok(Self::new(claret_onnx::Model::open(path.as_ref())?))
    }

    /// Reads a model that has no external data from a `Vec<u8>`, a `&'static [u8]` or any other
    /// owner of bytes. That is dropped once the first session has been made.
    pub fn from_bytes(bytes: impl AsRef<[u8]> + Send + 'static) -> Result<Self> {
        Ok(Self::new(claret_onnx::Model::from_bytes(Bytes::from_owner(bytes))?))
    }

    /// As [`Self::from_bytes`], for bytes that were read from `path`, beside which any external
    /// data is opened. The model's own file is then free to change.
    pub fn from_file_bytes(
        bytes: impl AsRef<[u8]> + Send + 'static,
        path: impl AsRef<Path>,
    ) -> Result<Self> {
        Ok(Self::new(claret_onnx::Model::from_file_bytes(Bytes::from_owner(bytes), path.as_ref())?))
    }

    /// The model as bytes for [`Self::from_bytes`], with its external data inside them. They hold
    /// only what claret reads, so they are no copy of the file. Operators that were added with
    /// [`Self::with_operator`] must be added again.
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        Ok(self.onnx.to_bytes()?)
    }

    pub(crate) fn new(onnx: claret_onnx::Model) -> Self {
        let [inputs, outputs] =
            [onnx.inputs(), onnx.outputs()].map(|infos| infos.iter().map(Port::declared).collect());
        Self { onnx, inputs, outputs }
    }

    /// This model, with `make` giving the operator for each node of `domain` and `op_type` from its
    /// attributes. That takes the place of any meaning which such a node has already.
    #[must_use]
    pub fn with_operator<O: Operator>(
        self,
        domain: &str,
        op_type: &str,
        make: impl Fn(&Attributes<'_>) -> expr::Result<O> + Send + Sync + 'static,
    ) -> Self {
        let lowering: claret_onnx::CustomLowering = Arc::new(move |graph, inputs, attributes| {
            apply(&make(attributes)?, graph, inputs, None)
        });
        Self { onnx: self.onnx.with_operator(domain, op_type, lowering), ..self }
    }

    /// The inputs that a run must give.
    pub fn inputs(&self) -> &[Port] {
        &self.inputs
    }

    /// The initializers that are declared as inputs too. A run may give them other values.
    pub fn overridable_initializers(&self) -> Vec<Port> {
        self.onnx.overridable().iter().map(Port::declared).collect()
    }

    /// The names of the inputs' dimensions that have a standard `denotation`, such as `DATA_BATCH`.
    pub fn dims_denoted(&self, denotation: &str) -> Vec<String> {
        self.onnx.dims_denoted(denotation)
    }

    /// Whether the main graph has an initializer of this `name`.
    pub fn has_initializer(&self, name: &str) -> bool {
        self.onnx.has_initializer(name)
    }

    /// The outputs that a run gives.
    pub fn outputs(&self) -> &[Port] {
        &self.outputs
    }

    /// The version of the default operator set.
    pub fn opset(&self) -> i64 {
        self.onnx.opset()
    }

    /// What the model says about itself.
    pub fn metadata(&self) -> &Metadata {
        self.onnx.metadata()
    }

    /// How often each operator appears.
    pub fn operator_counts(&self) -> BTreeMap<String, usize> {
        self.onnx.operator_counts()
    }

    /// Every node whose operator or element types claret lacks. This is quick, and is a part of
    /// [`Self::faults`].
    pub fn unsupported(&self) -> Vec<Unsupported> {
        self.onnx.unsupported()
    }

    /// Everything that is wrong with the model on any device: nodes that claret lacks or that break
    /// their operators' schemas, and faults that show in lowering them. If there are none, a
    /// session can be refused only for its options or its device.
    pub fn faults(&self) -> Vec<Unsupported> {
        crate::parallel::install(|| self.onnx.faults()).unwrap_or_else(|error| {
            let node = self.metadata().graph_name.clone();
            vec![Unsupported { node, op_type: "graph".into(), reason: error.to_string() }]
        })
    }
}
