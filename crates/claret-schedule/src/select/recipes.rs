//! A task's kernels: which one serves some sizes, and those that have been generated.

use std::sync::{Arc, Mutex};

use claret_cache::Cache;
use claret_kernel::index::memoizing;
use claret_kernel::{DType, Index, Target, lock, verify};
use itertools::Itertools;
use rustc_hash::FxHashMap;

use super::program::Chooser;
use crate::module::guard::{Guard, I32_POSITION_LIMIT};
use crate::task::sizes::Sizes;
use crate::task::{Task, Work};
use crate::templates::{self, Generated, Recipe};
use crate::{Config, Error};

/// The configs of a kernel. All of them give right results.
#[derive(Clone, Debug)]
pub struct Choice {
    /// The kind of work and the classes of its sizes: what decides which config is fastest.
    pub problem: Arc<str>,
    /// The config in use.
    pub config: Config,
    /// Every config that fits the target, the one expected to be fastest first.
    pub alternatives: Arc<[Config]>,
}

/// A task, and what has been worked out for it.
pub(super) struct Recipes {
    pub task: Task,
    /// The node that its faults are blamed on.
    node: String,
    /// The program's target, with the vector width that the task's user chose.
    target: Target,
    /// The sizes that decide how wide its positions must be.
    magnitudes: Vec<Index>,
    /// Ranking configs takes longer than most kernels run, so each choice is kept with its guards.
    choices: Mutex<Vec<(Vec<Guard>, Choice)>>,
    kernels: Mutex<FxHashMap<Recipe, Arc<Generated>>>,
}

impl Recipes {
    pub fn new(task: Task, node: String, target: &Target) -> Self {
        let mut target = target.clone();
        target.vector_lanes = task.schedule.vector_width.unwrap_or(target.vector_lanes);
        let magnitudes = task.magnitudes();
        Self {
            task,
            node,
            target,
            magnitudes,
            choices: Mutex::default(),
            kernels: Mutex::default(),
        }
    }

    /// The configs that fit the target and that the user's schedule admits.
    fn admitted(&self, sizes: &Sizes<'_>) -> Result<Vec<Config>, Error> {
        let wanted = self.task.schedule;
        let schedule = |config: Config| config.schedule(&self.task, &self.target);
        let all = memoizing(|| templates::configs(&self.task, &self.target, sizes));
        if all.is_empty() {
            return Err(Error::NoSchedule {
                node: self.node.clone(),
                target: self.target.name.clone(),
            });
        }
        if wanted == Default::default() {
            return Ok(all);
        }
        let admitted = all.iter().copied().filter(|&it| wanted.admits(schedule(it))).collect_vec();
        if admitted.is_empty() {
            let offered =
                all.into_iter().map(|it| wanted.same_fields(schedule(it))).unique().join("; ");
            return Err(Error::Overridden { node: self.node.clone(), wanted, offered });
        }
        Ok(admitted)
    }

    /// The config for these sizes, with the others.
    pub fn choice(&self, sizes: &Sizes<'_>, choose: &Chooser) -> Result<Choice, Error> {
        let mut known = lock(&self.choices);
        if let Some((guards, choice)) = known.iter().find(|(guards, _)| sizes.satisfy(guards)) {
            sizes.rely_on(guards);
            return Ok(choice.clone());
        }
        let own = sizes.afresh();
        let problem = self.task.problem(&own);
        let alternatives = self.admitted(&own)?;
        let config = alternatives[choose(&problem, &alternatives)];
        let choice = Choice { problem: problem.into(), config, alternatives: alternatives.into() };
        let guards = own.into_guards();
        sizes.rely_on(&guards);
        known.push((guards, choice.clone()));
        Ok(choice)
    }

    /// The type that the kernel for these sizes computes positions in.
    fn index_type(&self, sizes: &Sizes<'_>) -> Result<DType, Error> {
        if let Work::Custom(_) = self.task.work {
            // Its kernel is already written, with positions of 32 bits.
            let fits = |size: &Index| sizes.is_at_most(size, I32_POSITION_LIMIT - 1);
            if !self.magnitudes.iter().all(fits) {
                return Err(Error::TooLong { node: self.node.clone() });
            }
            return Ok(DType::I32);
        }
        Ok(if sizes.fit_32_bits(&self.magnitudes) { DType::I32 } else { DType::I64 })
    }

    /// All that the kernel for these sizes depends on.
    pub fn recipe(&self, sizes: &Sizes<'_>, choose: &Chooser) -> Result<Recipe, Error> {
        let config = self.choice(sizes, choose)?.config;
        Ok(Recipe {
            config,
            index_type: self.index_type(sizes)?,
            summation: config.summation(&self.task, &self.target, sizes),
        })
    }

    /// The kernel of `recipe`, whether or not the target can run it.
    pub fn unchecked_kernel(&self, recipe: Recipe) -> Generated {
        memoizing(|| templates::generate(&self.task, &self.target, recipe))
    }

    fn checked_kernel(&self, recipe: Recipe) -> Result<Generated, Error> {
        let generated = self.unchecked_kernel(recipe);
        verify(&generated.kernel, &self.target).map_err(|source| {
            let node = self.node.clone();
            match source.missing {
                Some(capability) => {
                    Error::Lacks { node, capability, target: self.target.name.clone() }
                }
                None => Error::Kernel { node, source },
            }
        })?;
        Ok(generated)
    }

    /// The kernel in `cache`, or else a new one, which goes there. A custom one is already written.
    fn cached_kernel(&self, recipe: Recipe, cache: &Cache) -> Result<Generated, Error> {
        if matches!(self.task.work, Work::Custom(_)) {
            return self.checked_kernel(recipe);
        }
        let key = (&self.task, &self.target, recipe);
        if let Some(generated) = cache.load(&key) {
            return Ok(generated);
        }
        let generated = self.checked_kernel(recipe)?;
        cache.store(&key, &generated);
        Ok(generated)
    }

    pub fn kernel(&self, recipe: Recipe, cache: &Cache) -> Result<Arc<Generated>, Error> {
        if let Some(generated) = lock(&self.kernels).get(&recipe) {
            return Ok(generated.clone());
        }
        let generated = Arc::new(self.cached_kernel(recipe, cache)?);
        lock(&self.kernels).insert(recipe, generated.clone());
        Ok(generated)
    }
}
