//! What every template does.

use std::sync::Arc;

use claret_graph::Schedule;
use claret_kernel::{Builder, DType, DeviceClass, Index, Kernel, MatrixUnit, Target, fingerprint};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::side_work::{store_scalars, with_ranges};
use crate::emit::{Emitter, Summation};
use crate::module::{Param, Streamed};
use crate::task::Task;
use crate::task::sizes::Sizes;

/// A kernel, and how to launch it at any dimensions.
#[derive(Serialize, Deserialize)]
pub(crate) struct Generated {
    pub kernel: Arc<Kernel>,
    pub id: u128,
    pub params: Vec<Param>,
    pub groups: Index,
    pub streamed: Option<Streamed>,
}

impl Generated {
    pub fn new(kernel: Arc<Kernel>, params: Vec<Param>, groups: Index) -> Self {
        Self { id: fingerprint(&kernel), kernel, params, groups, streamed: None }
    }
}

/// How soon a config is expected to finish. Lower is better.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub(super) struct Cost {
    /// Whether it is likely to need more registers than the device has, which outweighs any time.
    pub spills: bool,
    /// In a unit of the template's own.
    pub time: f64,
}

impl From<f64> for Cost {
    fn from(time: f64) -> Self {
        Self { spills: false, time }
    }
}

/// A way to write the kernel of some tasks. Every config gives right results at any sizes.
pub(super) trait Template<'a>: Sized {
    /// The choices that it leaves open.
    type Config: Copy;
    /// The size classes that decide which config is best.
    type Problem;

    /// The template for `task`, if it applies.
    fn new(task: &'a Task, target: &'a Target) -> Option<Self>;

    fn problem(&self, sizes: &Sizes<'_>) -> Self::Problem;

    /// The configs that fit the target and are worth trying.
    fn configs(&self, problem: &Self::Problem) -> Vec<Self::Config>;

    fn cost(&self, problem: &Self::Problem, config: Self::Config) -> Cost;

    /// The work-items in a work-group.
    fn threads(&self, config: Self::Config) -> u32;

    /// Writes the kernel, and gives the number of work-groups.
    fn generate(&self, e: &Emitter<'_>, config: Self::Config) -> Index;

    /// How the kernel must add, for its sums to be accurate at these sizes.
    fn summation(&self, _: Self::Config, _: &Sizes<'_>) -> Summation {
        Summation::Sequential
    }

    /// The weights whose reading takes nearly all the kernel's time, if there are any.
    fn streamed(&self, _: &Task) -> Option<Streamed> {
        None
    }

    /// What `config` chooses, in a user's terms.
    fn schedule(&self, config: Self::Config) -> Schedule {
        Schedule { group_size: Some(self.threads(config)), ..Schedule::default() }
    }

    /// The template of a task that has one of its configs.
    fn of(task: &'a Task, target: &'a Target) -> Self {
        Self::new(task, target).expect("a task's configs are for templates that apply")
    }

    /// The configs, the one expected to be fastest first.
    fn ranked(&self, sizes: &Sizes<'_>) -> Vec<Self::Config> {
        self.by_cost(&self.problem(sizes))
    }

    /// The configs for `problem`, in order of cost.
    fn by_cost(&self, problem: &Self::Problem) -> Vec<Self::Config> {
        let costed = self.configs(problem).into_iter().map(|it| (self.cost(problem, it), it));
        let order = |a: &Cost, b: &Cost| a.spills.cmp(&b.spills).then(a.time.total_cmp(&b.time));
        costed.sorted_by(|a, b| order(&a.0, &b.0)).map(|(_, config)| config).collect()
    }

    fn kernel(
        &self,
        task: &Task,
        target: &Target,
        config: Self::Config,
        index_type: DType,
        summation: Summation,
    ) -> Generated {
        let threads = self.threads(config);
        let k = Builder::new(task.name(), [threads, 1, 1]);
        let e = Emitter::new(&k, task, target, threads, index_type, summation);
        let mut groups = Index::from(0);
        with_ranges(&e, || groups = self.generate(&e, config));
        store_scalars(&e);
        Generated {
            streamed: self.streamed(task),
            ..Generated::new(k.finish().into(), e.params(), groups)
        }
    }
}

/// The most work-items that a one-dimensional group can have.
pub(super) fn max_threads(target: &Target) -> u32 {
    target.max_group_size.min(target.max_group_dims[0])
}

/// The registers of a work-item in a kernel that uses `unit`, if they are few enough to matter.
pub(super) fn register_limit(target: &Target, unit: Option<MatrixUnit>) -> Option<u32> {
    unit.and(target.unit_registers).or(target.item_registers)
}

/// How many times slower a config is taken to be, if it needs so many `registers`. One that spills
/// comes after nearly all that do not, and the less it spills the sooner.
pub(super) fn spill_factor(target: &Target, unit: Option<MatrixUnit>, registers: u32) -> f64 {
    /// The factor for the first register that is spilled, and what each further one adds.
    const FIRST: f64 = 4.0;
    const FURTHER: f64 = 0.5;
    match register_limit(target, unit) {
        Some(limit) if registers > limit => FIRST + FURTHER * f64::from(registers - limit),
        _ => 1.0,
    }
}

/// Whether a group of so many `threads`, each with so many `atoms` of sums, is too much for a small
/// GPU. That has few registers, and either spills, or cannot then run the group at all.
pub(super) fn overloads(target: &Target, threads: u32, atoms: u32) -> bool {
    match target.class {
        DeviceClass::Mobile => threads > 128 || atoms > 16,
        DeviceClass::Integrated => threads > 256 || atoms > 32,
        DeviceClass::Discrete | DeviceClass::Cpu => false,
    }
}
