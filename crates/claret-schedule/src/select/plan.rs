//! The launches of a run at given dimensions, with all that people want to know of each.

use std::sync::Arc;

use claret_graph::Origin;
use claret_kernel::{Kernel, Scalar};

use super::program::Program;
use super::recipes::Choice;
use crate::Error;
use crate::module::memory::Slot;
use crate::module::{Launch, Sizing};
use crate::task::sizes::Sizes;

/// One launch.
#[derive(Clone, Debug)]
pub struct Step {
    /// What is launched.
    pub kernel: Arc<Kernel>,
    /// Equal for equal kernels.
    pub id: u128,
    /// The kernel's buffer arguments.
    pub buffers: Vec<Slot>,
    /// The kernel's scalar arguments.
    pub params: Vec<Scalar>,
    /// The number of work-groups.
    pub grid: [u32; 3],
    /// The kind of work and its sizes.
    pub label: String,
    /// The config that the kernel was generated with, and the others.
    pub choice: Choice,
    /// The parts of the model that it covers.
    pub origins: Vec<Origin>,
    /// Multiplications and additions in its sums.
    pub flops: u64,
    /// The bytes that it reads and writes, each counted once.
    pub bytes: u64,
}

/// Everything that a run at certain dimensions does.
#[derive(Clone, Debug)]
pub struct Plan {
    /// The launches, in order.
    pub steps: Vec<Step>,
    /// The sizes of its buffers.
    pub sizing: Sizing,
}

impl Program {
    /// The plan for `dims`, which must satisfy the graph's assumptions.
    pub fn plan(&self, dims: &[i64]) -> Result<Plan, Error> {
        let variant = self.variant(dims)?;
        let sizing = self.module.size(&variant, dims)?;
        let step = |launch: &Launch| {
            let invocation = &self.invocations[launch.invocation];
            let recipes = &self.recipes[invocation.task];
            let params = launch.params.iter().map(|&at| sizing.params[at]);
            Ok(Step {
                kernel: launch.kernel.clone(),
                id: launch.id,
                buffers: launch.buffers.clone(),
                params: params.clone().collect(),
                grid: launch.kernel.grid(sizing.params[launch.groups], params),
                label: recipes.task.label(|size| size.at(dims) as u64),
                choice: recipes.choice(&Sizes::new(dims), &self.choose)?,
                origins: invocation.origins.clone(),
                flops: recipes.task.flops(dims) / u64::from(launch.pieces),
                bytes: recipes.task.bytes(dims) / u64::from(launch.pieces),
            })
        };
        let steps = variant.launches.iter().map(step).collect::<Result<_, Error>>()?;
        Ok(Plan { steps, sizing })
    }
}
