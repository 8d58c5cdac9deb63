//! A session's compiler and runtime together: the one way that a model is run.

use std::borrow::Cow;
use std::num::NonZeroUsize;
use std::sync::{Arc, Mutex};

use itertools::Itertools;
use lru::LruCache;

use crate::compile::prepare::{self, Ranges};
use crate::compile::{Compiler, Part, Selected, Source};
use crate::parallel::{beside, lock, lock_unless_orphaned};
use crate::runtime::rng::RngState;
use crate::runtime::stages::{Demand, Outcome, Run};
use crate::runtime::{self, Opened, Runtime};
use crate::tensor::value::Argument;
use crate::{Device, Error, OpenClError, Result, SessionOptions, Stats, Target};

/// For how many different parts of a model compiled programs are kept.
const PARTS: NonZeroUsize = NonZeroUsize::new(16).unwrap();

pub struct Engine {
    pub device: Device,
    options: SessionOptions,
    rng: RngState,
    process: u32,
    /// How many inputs and outputs the model has.
    input_count: usize,
    output_count: usize,
    /// Held only to look at it or replace it, and never during a run.
    state: Mutex<State>,
}

struct State {
    runtime: Arc<dyn Runtime>,
    /// The compiler for all the outputs.
    whole: Arc<Compiler>,
    /// Those for only some of them, or with initializers overridden.
    parts: LruCache<Part, Arc<Compiler>>,
    /// What the latest run used, in all its stages.
    latest: Stats,
}

impl State {
    /// Compiles for `target` from now on.
    fn retarget(&mut self, target: Target) {
        if target != *self.whole.target() {
            self.whole = self.whole.for_target(target).into();
            self.parts.clear();
        }
    }
}

impl Engine {
    pub fn open(source: Source, device: &Device, options: &SessionOptions) -> Result<Self> {
        let device = device.configured(options.threads, options.cache_dir.as_ref())?;
        let compiler = Compiler::new(source, device.target(), options.settings(&device)?, options)?;
        // Opening takes long, and nearly always shows that the device can do what it claims. A device
        // with its own memory has its weights read meanwhile. Any other packs them from their files.
        let reads_first = device.has_own_memory();
        let get_ahead = || {
            compiler.compile_ahead()?;
            if reads_first { compiler.source().leave_files() } else { Ok(()) }
        };
        let (opened, compiled) = beside(|| runtime::open(&device, options), get_ahead)?;
        let Opened { runtime, target } = compiled.and(opened)?;
        let mut state = State {
            runtime,
            whole: compiler.into(),
            parts: LruCache::sparse(PARTS),
            latest: Stats::default(),
        };
        state.retarget(options.target.clone().unwrap_or(target));
        let engine = Self {
            device,
            options: options.clone(),
            rng: RngState::new(options.seed),
            process: std::process::id(),
            input_count: state.whole.inputs.len(),
            output_count: state.whole.outputs.len(),
            state: state.into(),
        };
        engine.attempt(None, |compiler, runtime| {
            match compiler.compile_ahead()? {
                Some(first) if first.symbols.is_empty() => {
                    let usage = runtime.prepare(&crate::compile::Selection {
                        compiled: first,
                        dims: Vec::new(),
                    })?;
                    lock(&engine.state).latest = usage.into();
                }
                Some(first) => runtime.take_over_weights(&first)?,
                None => {}
            }
            if reads_first { Ok(()) } else { compiler.source().leave_files() }
        })?;
        Ok(engine)
    }

    /// The compiler for all the outputs.
    pub fn compiler(&self) -> Arc<Compiler> {
        lock(&self.state).whole.clone()
    }

    /// The part of the model that a run on `inputs` for the `wanted` outputs needs, unless that is
    /// the whole, and the part's own inputs. Any `inputs` after the model's are for its overridable
    /// initializers, and are absent where the initializer stands.
    fn part<'i, 'a>(
        &self,
        inputs: &'i [Argument<'a>],
        wanted: Option<&[usize]>,
    ) -> (Option<Part>, Cow<'i, [Argument<'a>]>) {
        let (own, further) = inputs.split_at(self.input_count.min(inputs.len()));
        if further.is_empty() {
            let part = wanted.map(|wanted| Part { outputs: wanted.into(), overridden: Vec::new() });
            return (part, inputs.into());
        }
        let overridden =
            further.iter().positions(|it| !matches!(it, Argument::Absent)).collect_vec();
        let inputs = own.iter().chain(overridden.iter().map(|&at| &further[at])).copied().collect();
        let outputs = wanted.map_or_else(|| (0..self.output_count).collect(), Vec::from);
        (Some(Part { outputs, overridden }), inputs)
    }

    /// Does `work` with the compiler for a `part` of the model, or else all. A device that was lost
    /// is opened again first. While a built kernel allows smaller work-groups than it needs, `work` is
    /// done again with those.
    fn attempt<T>(
        &self,
        part: Option<&Part>,
        work: impl Fn(&Compiler, &dyn Runtime) -> Result<T>,
    ) -> Result<T> {
        self.device.check_process()?;
        loop {
            let mut state = lock(&self.state);
            if state.runtime.is_lost() {
                let Opened { runtime, target } = runtime::open(&self.device, &self.options)?;
                state.runtime = runtime;
                state.retarget(self.options.target.clone().unwrap_or(target));
            }
            let runtime = state.runtime.clone();
            let mut compiler = state.whole.clone();
            if let Some(part) = part {
                compiler =
                    state.parts.get_or_insert_ref(part, || compiler.for_part(part).into()).clone();
            }
            drop(state);

            let result = work(&compiler, &*runtime);
            let target = compiler.target();
            match result {
                Err(Error::OpenCl(OpenClError::GroupTooLarge { limit, .. }))
                    if (1..target.max_group_size.into()).contains(&limit) =>
                {
                    let mut smaller = target.clone();
                    smaller.max_group_size = limit as u32;
                    lock(&self.state).retarget(smaller);
                }
                result => return result,
            }
        }
    }

    /// Runs the model for the `wanted` outputs, which are in the model's order, or else for all.
    pub fn run(
        &self,
        inputs: &[Argument<'_>],
        wanted: Option<&[usize]>,
        demand: Demand<'_>,
    ) -> Result<Outcome> {
        let (part, inputs) = self.part(inputs, wanted);
        self.attempt(part.as_ref(), |compiler, runtime| {
            self.run_on(compiler, runtime, demand, |run| run.model(&inputs))
        })
    }

    /// As [`Self::run`] for all the outputs, but only if the run [is prepared](Self::is_prepared).
    pub fn run_if_prepared(
        &self,
        inputs: &[Argument<'_>],
        demand: Demand<'_>,
    ) -> Result<Option<Outcome>> {
        let (part, inputs) = self.part(inputs, None);
        self.attempt(part.as_ref(), |compiler, runtime| {
            let Some(first) = select_prepared(compiler, runtime, &inputs)? else { return Ok(None) };
            self.run_on(compiler, runtime, demand, |run| run.model_from(first, &inputs)).map(Some)
        })
    }

    /// Gives a new run to `start`, and notes what it used.
    fn run_on(
        &self,
        compiler: &Compiler,
        runtime: &dyn Runtime,
        demand: Demand<'_>,
        start: impl FnOnce(Run<'_>) -> Result<Outcome>,
    ) -> Result<Outcome> {
        let mut runner = runtime.runner()?;
        let run = Run::new(compiler, &mut *runner, &self.rng, demand, &*self.options.interrupt);
        let outcome = start(run.anticipating_on(runtime))?;
        lock(&self.state).latest = outcome.used;
        Ok(outcome)
    }

    /// Builds every variant of the first stage that dimensions in `ranges` can need, in runs for the
    /// `wanted` outputs.
    pub fn prepare(&self, wanted: Option<&[usize]>, ranges: &Ranges) -> Result<()> {
        let (part, _) = self.part(&[], wanted);
        self.attempt(part.as_ref(), |compiler, runtime| {
            let needed = prepare::variants(compiler, ranges)?;
            needed.iter().try_for_each(|it| {
                runtime.load(&it.compiled, &Vec::from_iter(it.variants.values().cloned()))
            })
        })
    }

    /// Whether a run for the `wanted` outputs is one stage, whose kernels have been built.
    pub fn is_prepared(&self, inputs: &[Argument<'_>], wanted: Option<&[usize]>) -> Result<bool> {
        let (part, inputs) = self.part(inputs, wanted);
        self.attempt(part.as_ref(), |compiler, runtime| {
            Ok(select_prepared(compiler, runtime, &inputs)?.is_some())
        })
    }

    pub fn stats(&self) -> Stats {
        let Some(state) = lock_unless_orphaned(&self.state, self.process) else {
            return Stats::default();
        };
        let totals = state.runtime.totals();
        Stats {
            variants: totals.variants,
            kernels: totals.kernels,
            allocations: totals.allocations,
            planning: totals.planning + state.whole.time_spent(),
            ..state.latest
        }
    }
}

/// The program for a run on `inputs`, if that is one stage whose kernels have been built.
fn select_prepared<'a>(
    compiler: &Compiler,
    runtime: &dyn Runtime,
    inputs: &[Argument<'a>],
) -> Result<Option<Selected<'a>>> {
    let is_prepared = |(selection, views): &Selected<'_>| {
        if selection.compiled.exit.next.is_some() {
            false
        } else if views.iter().any(|view| view.as_prefix().is_some()) {
            selection.known_growing().is_some_and(|growing| runtime.has_loaded(&growing))
        } else {
            runtime.has_loaded(selection)
        }
    };
    Ok(compiler.select_cached(inputs)?.filter(is_prepared))
}
