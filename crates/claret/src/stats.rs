//! What a session reports about its own work.

use std::time::Duration;

use claret_graph::Graph;
use claret_schedule::Step;

use crate::runtime::Usage;

/// Counts from a [`Session`](crate::Session).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// The distinct sequences of kernels that have been needed. One serves a range of shapes.
    pub variants: usize,
    /// The kernels that have been built, or found in a cache.
    pub kernels: usize,
    /// The times that device memory has been allocated for activations, inputs or outputs.
    pub allocations: usize,
    /// The time spent importing, fusing and planning, which leaves out building kernels.
    pub planning: Duration,
    /// The stages of the latest run that launched anything. The host waits at the end of each.
    pub stages: usize,
    /// The kernel launches of the latest run.
    pub launches: usize,
    /// The bytes that the latest run planned for its activations.
    pub planned_bytes: usize,
    /// The bytes of the latest run's packed weights.
    pub weight_bytes: usize,
}

impl From<Usage> for Stats {
    fn from(Usage { launches, working_bytes, weight_bytes }: Usage) -> Self {
        Self { launches, planned_bytes: working_bytes, weight_bytes, ..Self::default() }
    }
}

/// One launch of a [profiled](crate::Session::profile) run.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct KernelProfile {
    /// The kind of work, and its sizes.
    pub label: String,
    /// The template and the configuration that the kernel was generated with.
    pub config: String,
    /// The model's nodes that were fused into it.
    pub nodes: Vec<String>,
    /// Work-groups along each dimension.
    pub grid: [u32; 3],
    /// Work-items in a work-group, along each dimension.
    pub group_size: [u32; 3],
    /// Its time on the device.
    pub time: Duration,
    /// The floating-point operations that its result needs.
    pub flops: u64,
    /// The bytes of its operands and results.
    pub bytes: u64,
    pub(crate) choice: claret_schedule::Choice,
}

impl KernelProfile {
    /// The operators of its [`nodes`](Self::nodes), in the same order.
    pub fn operators(&self) -> impl Iterator<Item = &str> {
        // A node is described as `node "name" (Operator)`.
        let parts = self.nodes.iter().filter_map(|node| node.strip_suffix(')')?.rsplit_once('('));
        parts.map(|(_, operator)| operator)
    }

    pub(crate) fn new(step: Step, graph: &Graph, time: Duration) -> Self {
        Self {
            label: step.label,
            config: format!("{:?}", step.choice.config),
            nodes: step.origins.iter().map(|&origin| graph.describe(origin).into()).collect(),
            grid: step.grid,
            group_size: step.kernel.group_size,
            time,
            flops: step.flops,
            bytes: step.bytes,
            choice: step.choice,
        }
    }
}

/// How far the building of some kernels has come. Each build ends with `done` equal to `total`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Progress {
    /// The kernels that are ready.
    pub done: usize,
    /// The kernels in this build.
    pub total: usize,
}
