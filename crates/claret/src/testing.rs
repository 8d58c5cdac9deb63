//! What claret's own tests reach inside for. It exists only with the `testing` feature, which is no
//! part of the API.

use claret_graph::Graph;
use claret_host::{Host, Microkernel};

use crate::compile::Source;
use crate::device::Kind;
use crate::{Device, Result, Session, SessionOptions};

impl SessionOptions {
    /// Whether small kernels are merged into persistent kernels where the device allows it.
    pub fn merges(self, merges: bool) -> Self {
        Self { merges, ..self }
    }

    /// Fills outputs and activations with NaN before each run, to show what kernels fail to write.
    pub fn poison(self, poison: bool) -> Self {
        Self { poison, ..self }
    }

    /// Takes each kernel's config from this place in its list, counting round.
    pub fn config(self, config: usize) -> Self {
        Self { config, ..self }
    }

    /// Compiles a graph of primitives. Its inputs and outputs are named by position, from `"0"`,
    /// and each symbolic dimension must be the extent of some input's axis.
    ///
    /// # Safety
    /// Nothing checks the graph's loads. Each must be in range wherever its guards hold.
    #[allow(unsafe_code)]
    pub unsafe fn build_graph(&self, graph: Graph, device: &Device) -> Result<Session> {
        Session::open(Source::Graph(Box::new(graph)), device, self)
    }
}

impl Device {
    /// The built-in CPU device, with a slow model of a tile unit such as AMX.
    pub fn host_with_modelled_tiles() -> Result<Self> {
        let microkernel = Microkernel::available()[0].with_modelled_tiles();
        Ok(Self(Kind::Host(Host::with_microkernel(None, microkernel)?.into())))
    }

    /// The built-in CPU device as it is on processors with narrower vectors.
    pub fn narrower_hosts() -> Result<Vec<Self>> {
        let all = Microkernel::available();
        let narrower = all.chunk_by(|a, b| a.shape() == b.shape()).skip(1);
        let host =
            |&microkernel| Ok(Self(Kind::Host(Host::with_microkernel(None, microkernel)?.into())));
        narrower.filter_map(<[_]>::last).map(host).collect()
    }
}
