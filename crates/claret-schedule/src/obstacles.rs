//! Everything that keeps a program from running on a target, where a plan stops at the first.

use claret_graph::Origin;
use claret_kernel::{Capability, DType, Target, verify};
use itertools::Itertools;

use crate::program::Call;
use crate::{Error, Program, Slot};

impl Program {
    /// What stands in the way at `dims`, node by node. `target` is the program's own, but may have
    /// less memory: a program whose weights do not fit cannot even be made.
    pub fn obstacles(&self, target: &Target, dims: &[i64]) -> Vec<Error> {
        let faults = (0..self.tasks.len()).map(|task| self.lacking(task, dims)).collect_vec();
        let mut found = Vec::new();
        for call in self.calls.iter().filter(|call| self.tasks[call.task].0.is_active(dims)) {
            let name = |origin: Origin| self.graph().describe(origin).to_owned();
            let (node, target, limit) = (
                || name(call.origins.first().copied().unwrap_or(Origin(0))),
                || target.name.clone(),
                target.max_allocation,
            );
            let operands = call.slots.iter().zip(&self.tasks[call.task].0.operands);
            // An activation is blamed on the node that makes it, and not on each that reads it.
            let own = operands.filter(|(slot, it)| it.written || !matches!(slot, Slot::Arena(_)));
            let sizes = own.map(|(_, it)| it.bytes(dims)).filter(|&bytes| bytes > limit.into());
            found.extend(sizes.map(|bytes| Error::TooLarge {
                node: node(),
                bytes,
                limit,
                target: target(),
            }));
            for &capability in &faults[call.task] {
                let nodes = self.needing(capability, call).into_iter().map(name);
                found.extend(nodes.map(|node| Error::Lacks { node, capability, target: target() }));
            }
        }
        let others = (0..self.tasks.len()).filter(|&task| faults[task].is_empty());
        found.extend(others.filter_map(|task| self.first_kernel(task, dims).err()));
        let sizes = self.sizes(dims, |_| true).into_values();
        let (bytes, limit) = (sizes.fold(0, u128::saturating_add), target.global_memory);
        if bytes > limit.into() {
            found.push(Error::OutOfMemory { bytes, limit, target: target.name.clone() });
        }
        found.into_iter().unique_by(Error::to_string).collect()
    }

    /// Makes a task's kernel as a plan would by default.
    fn first_kernel(&self, task: usize, dims: &[i64]) -> Result<(), Error> {
        if self.tasks[task].0.is_active(dims) {
            let (choice, index_type) = self.options(task, dims)?;
            self.kernel((task, choice.config, index_type))?;
        }
        Ok(())
    }

    /// Every capability that a task needs and the target lacks.
    fn lacking(&self, task: usize, dims: &[i64]) -> Vec<Capability> {
        let (Err(Error::Lacks { .. }), Ok((choice, index_type))) =
            (self.first_kernel(task, dims), self.options(task, dims))
        else {
            return Vec::new();
        };
        let kernel = self.tasks[task].0.generate(&self.target, choice.config, index_type).kernel;
        let mut target = self.target.clone();
        let next = || {
            let missing = verify(&kernel, &target).err()?.missing?;
            target.grant(missing);
            Some(missing)
        };
        std::iter::from_fn(next).collect()
    }

    /// Those of a call's nodes that need `capability`, or all if that cannot be told.
    fn needing(&self, capability: Capability, call: &Call) -> Vec<Origin> {
        let graph = self.graph();
        let dtypes: &[DType] = match capability {
            Capability::F64 => &[DType::F64],
            Capability::I64 => &[DType::I64, DType::U64],
            _ => &[],
        };
        let makers = graph.tensors().map(|it| &graph[it]).filter(|it| dtypes.contains(&it.dtype));
        let makers = makers.map(|it| it.origin).filter(|it| call.origins.contains(it));
        let choices = [makers.dedup().collect(), call.origins.clone()];
        choices.into_iter().find(|it| !it.is_empty()).unwrap_or(vec![Origin(0)])
    }
}
