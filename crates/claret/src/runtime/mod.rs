//! Runs modules. The logic is written once, over a [`Backend`].
//!
//! An [`Executable`] is shared by all threads. Each run takes a [`Context`] from a pool, so runs
//! overlap, and give the same bits as they would alone.

mod backend;
mod bound;
mod call;
mod context;
mod executable;
mod host;
mod opencl;
mod persistent;
mod prefetch;
mod replay;
pub(crate) mod rng;
mod script;
mod slabs;
pub(crate) mod stages;
mod text;
mod watch;
mod working;

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use claret_kernel::Target;

use self::backend::Backend;
use self::context::Context;
use self::executable::Executable;
use crate::compile::{Compiled, Selection};
use crate::device::Kind;
use crate::parallel::lock;
use crate::{Cancellation, Device, Result, SessionOptions, Stats, Tensor, TensorView};

/// A context that has not been needed for this long gives its memory back.
const IDLE_LIMIT: Duration = Duration::from_secs(60);

/// Where an output is to be.
#[derive(Clone, Copy)]
pub enum Place<'a> {
    Host,
    Device,
    /// In this tensor, which nothing else can see meanwhile. Errors call the output by the name.
    Into(&'a Tensor, &'a str),
}

/// One run of one program.
pub struct Request<'a> {
    /// Their shapes are those that the selection was made for.
    pub inputs: &'a [TensorView<'a>],
    /// One for each output.
    pub places: &'a [Place<'a>],
    /// Whether each launch is timed.
    pub is_profiled: bool,
    pub cancellation: Option<&'a Cancellation>,
}

/// What a run of one program takes.
#[derive(Clone, Copy)]
pub struct Usage {
    pub launches: usize,
    pub working_bytes: usize,
    pub weight_bytes: usize,
}

/// What a run of one program gave.
pub struct Ran {
    /// Each output, unless it was written into a given tensor.
    pub outputs: Vec<Option<Tensor>>,
    /// The time of each launch, if they were timed.
    pub times: Vec<Duration>,
    pub usage: Usage,
}

/// Runs the programs of one run of a model, in turn.
pub trait Runner {
    fn run(&mut self, selection: &Selection, request: &Request<'_>) -> Result<Ran>;

    /// Whether runs can use `tensor` where it is.
    fn holds(&self, tensor: &Tensor) -> bool;

    /// A tensor on the device that has room for so many positions along `axis`, and starts as `tensor`.
    fn relocate(&mut self, tensor: TensorView<'_>, axis: usize, room: usize) -> Result<Tensor>;
}

/// An executable and its contexts, on any back end.
pub trait Runtime: Send + Sync {
    /// A runner, with a context to itself until it is dropped.
    fn runner(&self) -> Result<Box<dyn Runner + '_>>;

    /// Does all the work that a first run of `selection` would do before it starts.
    fn prepare(&self, selection: &Selection) -> Result<Usage>;

    /// Builds the variant of `compiled` for each of `all_dims`.
    fn load(&self, compiled: &Arc<Compiled>, all_dims: &[Vec<i64>]) -> Result<()>;

    /// Does the part of loading `selection` that need not wait for another load.
    fn warm_up(&self, selection: &Selection) -> Result<()>;

    /// Whether the variant for `selection` has been built.
    fn has_loaded(&self, selection: &Selection) -> bool;

    /// Packs the weights of `compiled` now, if that frees host memory.
    fn take_over_weights(&self, compiled: &Arc<Compiled>) -> Result<()>;

    /// Whether the device has failed so that it must be opened again.
    fn is_lost(&self) -> bool;

    /// What has been done so far, apart from any one run.
    fn totals(&self) -> Stats;
}

struct Pooled<B: Backend> {
    executable: Executable<B>,
    /// Each with the time when it was last used, the latest last.
    idle: Mutex<Vec<(Instant, Context<B>)>>,
}

/// A context that has been taken from its pool.
struct Taken<'a, B: Backend> {
    pool: &'a Pooled<B>,
    context: Option<Context<B>>,
}

impl<B: Backend> Pooled<B> {
    fn new(backend: B, options: &SessionOptions) -> Result<Self> {
        let idle = vec![(Instant::now(), Context::new(&backend)?)].into();
        Ok(Self { executable: Executable::new(backend, options), idle })
    }

    fn take(&self) -> Result<Taken<'_, B>> {
        let latest = lock(&self.idle).pop();
        let context = match latest {
            Some((_, context)) => context,
            None => Context::new(&self.executable.backend)?,
        };
        context.begin_run();
        Ok(Taken { pool: self, context: Some(context) })
    }
}

impl<B: Backend> Taken<'_, B> {
    fn context(&mut self) -> &mut Context<B> {
        self.context.as_mut().expect("only dropping takes the context")
    }
}

impl<B: Backend> Drop for Taken<'_, B> {
    fn drop(&mut self) {
        // A run that panicked may have left its context half changed.
        let Some(context) = self.context.take().filter(|_| !std::thread::panicking()) else {
            return;
        };
        let now = Instant::now();
        let mut idle = lock(&self.pool.idle);
        idle.retain(|(since, _)| now - *since < IDLE_LIMIT);
        idle.push((now, context));
    }
}

impl<B: Backend> Runner for Taken<'_, B> {
    fn run(&mut self, selection: &Selection, request: &Request<'_>) -> Result<Ran> {
        let pool = self.pool;
        self.context().run(&pool.executable, selection, request, || {
            lock(&pool.idle).clear();
            pool.executable.unload_others(&selection.compiled);
        })
    }

    fn holds(&self, tensor: &Tensor) -> bool {
        self.pool.executable.backend.resident(tensor.storage()).is_some()
    }

    fn relocate(&mut self, tensor: TensorView<'_>, axis: usize, room: usize) -> Result<Tensor> {
        let pool = self.pool;
        self.context().relocate(&pool.executable, tensor, axis, room)
    }
}

impl<B: Backend> Runtime for Pooled<B> {
    fn runner(&self) -> Result<Box<dyn Runner + '_>> {
        Ok(Box::new(self.take()?))
    }

    fn prepare(&self, selection: &Selection) -> Result<Usage> {
        self.take()?.context().prepare(&self.executable, selection, self.executable.merging())
    }

    fn load(&self, compiled: &Arc<Compiled>, all_dims: &[Vec<i64>]) -> Result<()> {
        self.executable.load(compiled, all_dims, self.executable.merging()).map(drop)
    }

    fn warm_up(&self, selection: &Selection) -> Result<()> {
        self.executable.warm_up(selection)
    }

    fn has_loaded(&self, selection: &Selection) -> bool {
        self.executable.loaded(selection, self.executable.merging()).is_some()
    }

    fn take_over_weights(&self, compiled: &Arc<Compiled>) -> Result<()> {
        match self.executable.backend.shares_host_memory() {
            true => self.executable.load_weights(compiled),
            false => Ok(()),
        }
    }

    fn is_lost(&self) -> bool {
        self.executable.backend.is_lost()
    }

    fn totals(&self) -> Stats {
        self.executable.totals()
    }
}

/// A device that has been opened.
pub struct Opened {
    pub runtime: Arc<dyn Runtime>,
    /// What it proved able to do, which may be less than it claimed.
    pub target: Target,
}

pub fn open(device: &Device, options: &SessionOptions) -> Result<Opened> {
    Ok(match &device.0 {
        Kind::Host(host) => Opened {
            runtime: Arc::new(Pooled::new(host::HostBackend::new(host.clone(), options), options)?),
            target: host.target().clone(),
        },
        Kind::OpenCl(opencl) => {
            let transfers = opencl.open()?;
            Opened {
                target: transfers.context.target().clone(),
                runtime: Arc::new(Pooled::new(opencl::OpenClBackend::new(transfers), options)?),
            }
        }
    })
}

/// Collects `items` in one allocation, where `try_collect` would grow its vector several times.
fn try_collect_exact<T>(items: impl Iterator<Item = Result<T>>) -> Result<Vec<T>> {
    let mut all = Vec::with_capacity(items.size_hint().0);
    for item in items {
        all.push(item?);
    }
    Ok(all)
}
