//! Everything that keeps a program from running on a target, where a plan stops at the first.

use claret_graph::Origin;
use claret_kernel::{Capability, DType, Target, verify};
use itertools::Itertools;
use rustc_hash::FxHashMap;

use super::bind::Invocation;
use super::program::Program;
use super::variant::{Placed, memory};
use crate::Error;
use crate::module::Limits;
use crate::module::memory::Slot;
use crate::task::sizes::Sizes;

impl Program {
    /// What stands in the way at `dims`, node by node. `target` is the program's own, but may have
    /// less memory: a program whose weights do not fit cannot even be made.
    pub fn obstacles(&self, target: &Target, dims: &[i64]) -> Vec<Error> {
        let limits = Limits::of(target);
        let sizes = Sizes::new(dims);
        let placed = self.place(&sizes, dims);
        let describe = |origin: Origin| self.graph().describe(origin).to_owned();
        let mut lacking = FxHashMap::default();
        let mut found = Vec::new();
        for Placed { invocation, task, slots, .. } in &placed {
            for (slot, operand) in slots.iter().zip(&task.operands) {
                // An activation is blamed on the node that makes it, and not on each that reads it.
                if operand.written || !matches!(slot, Slot::Arena(_)) {
                    found.extend(
                        limits.check_one(operand.bytes(dims), &describe(invocation.origin())).err(),
                    );
                }
            }
            let capabilities = lacking.entry(invocation.task).or_insert_with(|| {
                self.lacking(invocation.task, &sizes).unwrap_or_else(|error| {
                    found.push(error);
                    Vec::new()
                })
            });
            for &capability in &*capabilities {
                let nodes = self.needing(capability, invocation).into_iter().map(describe);
                found.extend(nodes.map(|node| Error::Lacks {
                    node,
                    capability,
                    target: target.name.clone(),
                }));
            }
        }
        let memory = memory(&placed);
        let buffers =
            memory.buffer_sizes(&memory.type_sizes(dims)).into_iter().map(|(_, bytes)| bytes);
        found.extend(
            limits
                .check_all(buffers.fold(self.module.weight_bytes() as u128, u128::saturating_add))
                .err(),
        );
        found.into_iter().unique_by(Error::to_string).collect()
    }

    /// Every capability that a task needs and the target lacks, or else any other obstacle to it.
    fn lacking(&self, task: usize, sizes: &Sizes<'_>) -> Result<Vec<Capability>, Error> {
        let recipes = &self.recipes[task];
        let recipe = recipes.recipe(sizes, &self.choose)?;
        match recipes.kernel(recipe, &self.cache) {
            Err(Error::Lacks { .. }) => {}
            other => return other.map(|_| Vec::new()),
        }
        let kernel = recipes.unchecked_kernel(recipe).kernel;
        let mut target = self.target.clone();
        let next = || {
            let missing = verify(&kernel, &target).err()?.missing?;
            target.grant(missing);
            Some(missing)
        };
        Ok(std::iter::from_fn(next).collect())
    }

    /// Those of an invocation's nodes that need `capability`, or all if that cannot be told.
    fn needing(&self, capability: Capability, invocation: &Invocation) -> Vec<Origin> {
        let graph = self.graph();
        let dtypes: &[DType] = match capability {
            Capability::F64 => &[DType::F64],
            Capability::I64 => &[DType::I64, DType::U64],
            _ => &[],
        };
        let nodes = graph.tensors().map(|tensor| &graph[tensor]);
        let makers = nodes.filter(|node| dtypes.contains(&node.dtype)).map(|node| node.origin);
        let makers = makers.filter(|origin| invocation.origins.contains(origin)).dedup().collect();
        [makers, invocation.origins.clone()]
            .into_iter()
            .find(|it| !it.is_empty())
            .unwrap_or(vec![Origin(0)])
    }
}
