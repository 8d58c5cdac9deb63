//! Makes the variant for some dimensions, noting all that it takes for granted about them.

use std::collections::BTreeSet;
use std::hash::Hash;
use std::sync::Arc;

use claret_graph::{Graph, Op, Tensor};
use claret_kernel::{DType, Var};
use itertools::Itertools;
use rayon::prelude::*;
use rustc_hash::FxHashMap;

use super::arenas::{Lifetime, assign_arenas};
use super::bind::{Invocation, Source};
use super::program::Program;
use super::watchdog::Watchdog;
use crate::Error;
use crate::module::guard::Guard;
use crate::module::memory::{Memory, Slot};
use crate::module::{FLOPS_PER_BYTE, Launch, Param, TensorType, Variant};
use crate::task::Task;
use crate::task::sizes::Sizes;
use crate::templates::Generated;

/// An invocation that takes part in a run, and the buffer of each of its operands.
pub(super) struct Placed<'p> {
    pub number: usize,
    pub invocation: &'p Invocation,
    pub task: &'p Task,
    pub slots: Vec<Slot>,
}

/// Numbers distinct items in order of first appearance.
pub(super) struct Table<T> {
    items: Vec<T>,
    positions: FxHashMap<T, usize>,
}

impl<T: Clone + Eq + Hash> Table<T> {
    fn new() -> Self {
        Self { items: Vec::new(), positions: FxHashMap::default() }
    }

    pub fn position(&mut self, item: T) -> usize {
        *self.positions.entry(item).or_insert_with_key(|item| {
            self.items.push(item.clone());
            self.items.len() - 1
        })
    }
}

/// The tensors that the buffers of `placed` hold.
pub(super) fn memory(placed: &[Placed<'_>]) -> Memory {
    let mut types = Table::new();
    let mut nodes = Vec::new();
    let mut tenants = BTreeSet::new();
    for Placed { invocation, task, slots, .. } in placed {
        for (&slot, operand) in slots.iter().zip(&task.operands) {
            if matches!(slot, Slot::Weight(_)) {
                continue;
            }
            let position =
                types.position(TensorType { dtype: operand.dtype, shape: operand.shape.clone() });
            nodes.resize(types.items.len(), invocation.origin().0);
            tenants.insert((slot, position));
        }
    }
    Memory {
        types: types.items.into_iter().zip(nodes).collect(),
        tenants: tenants.into_iter().collect(),
    }
}

/// The dimensions that are the room in a cache.
fn rooms(graph: &Graph) -> Vec<Var> {
    let room = |&output: &Tensor| match graph[output].op {
        Op::Update { axis, .. } => graph[output].shape[axis].as_var().cloned(),
        _ => None,
    };
    graph.outputs().iter().filter_map(room).collect()
}

/// What all the launches of one task have in common.
struct Made {
    generated: Arc<Generated>,
    guards: Vec<Guard>,
}

impl Program {
    /// The invocations of a run of these sizes, with their activations in arenas.
    pub(super) fn place(&self, sizes: &Sizes<'_>, dims: &[i64]) -> Vec<Placed<'_>> {
        let active = self
            .invocations
            .iter()
            .enumerate()
            .filter(|(_, invocation)| invocation.is_active(sizes))
            .collect_vec();
        let mut lifetimes = FxHashMap::<Tensor, Lifetime>::default();
        for (step, (_, invocation)) in active.iter().enumerate() {
            for (source, operand) in
                invocation.sources.iter().zip(&self.recipes[invocation.task].task.operands)
            {
                let Source::Activation(tensor) = *source else { continue };
                let first =
                    || Lifetime { tensor, bytes: operand.bytes(dims), first: step, last: step };
                lifetimes.entry(tensor).or_insert_with(first).last = step;
            }
        }
        let arenas = assign_arenas(lifetimes.into_values());
        let slot = |source: &Source| match *source {
            Source::Fixed(slot) => slot,
            Source::Activation(tensor) => Slot::Arena(arenas[&tensor]),
        };
        let placed = active.into_iter().map(|(number, invocation)| Placed {
            number,
            invocation,
            task: &self.recipes[invocation.task].task,
            slots: invocation.sources.iter().map(slot).collect(),
        });
        placed.collect()
    }

    fn make_kernel(&self, task: usize, dims: &[i64]) -> Result<Made, Error> {
        let sizes = Sizes::new(dims);
        let recipes = &self.recipes[task];
        let generated = recipes.kernel(recipes.recipe(&sizes, &self.choose)?, &self.cache)?;
        Ok(Made { generated, guards: sizes.into_guards() })
    }

    pub(super) fn make_variant(&self, dims: &[i64]) -> Result<Variant, Error> {
        let sizes = Sizes::new(dims);
        let rounded = sizes.rounded_dims(&rooms(self.graph()));
        let mut placed = self.place(&sizes, dims);
        // Sizes that pass this cannot wrap.
        self.module.buffer_sizes(&memory(&placed), dims)?;

        let tasks = placed.iter().map(|placed| placed.invocation.task).unique().collect_vec();
        // Gathered first, so that the error is always that of the earliest task.
        let made: Vec<_> = tasks.par_iter().map(|&task| self.make_kernel(task, dims)).collect();
        let mut params = Table::new();
        let mut of_task = FxHashMap::default();
        for (number, made) in tasks.into_iter().zip(made) {
            let Made { generated, guards } = made?;
            sizes.rely_on(&guards);
            let task = &self.recipes[number].task;
            let launch = Launch {
                kernel: generated.kernel.clone(),
                id: generated.id,
                buffers: task.gathers().then_some(Slot::Fault).into_iter().collect(),
                params: Vec::new(),
                groups: params.position(Param::Size(DType::U32, generated.groups.clone())),
                most_groups: generated.groups.at(&rounded) as u64,
                load: task.bytes(&rounded).saturating_add(task.flops(&rounded) / FLOPS_PER_BYTE),
                streamed: generated.streamed,
                invocation: 0,
                pieces: 1,
            };
            of_task.insert(number, (launch, generated));
        }

        let launch = |Placed { invocation, .. }: &Placed<'_>| {
            let (launch, generated) = &of_task[&invocation.task];
            let own =
                generated.params.iter().map(|param| params.position(invocation.argument(param)));
            Launch { params: own.collect(), ..launch.clone() }
        };
        let mut launches = placed.iter().map(launch).collect_vec();
        self.images.place(&mut placed, &mut launches, &self.module.weights, &sizes);
        for (launch, placed) in launches.iter_mut().zip(&placed) {
            launch.buffers.splice(..0, placed.slots.iter().copied());
            launch.invocation = placed.number;
        }
        let mut watchdog = Watchdog { target: &self.target, dims: &rounded, params: &mut params };
        let cut = |(launch, placed): (Launch, &Placed<'_>)| {
            watchdog.cut(launch, placed.task, &of_task[&placed.invocation.task].1.groups)
        };
        let launches = launches.into_iter().zip(&placed).flat_map(cut).collect();
        Ok(Variant {
            number: 0,
            launches,
            guards: sizes.into_guards(),
            params: params.items,
            memory: memory(&placed),
        })
    }
}
