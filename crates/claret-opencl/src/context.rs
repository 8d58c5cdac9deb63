//! An open device, and the building of kernels for it.

use std::collections::HashMap;
use std::ffi::CStr;
use std::num::NonZeroUsize;
use std::path::Path;
use std::sync::{Mutex, MutexGuard, OnceLock};

use claret_kernel::{DType, Kernel, Target, fingerprint, legalize};
use itertools::Itertools;
use lru::LruCache;
use rayon::prelude::*;

use crate::cache::Cache;
use crate::driver::{Module, RawContext};
use crate::print::wgmma;
use crate::{Buffer, Device, Error, Program, Queue, Result, Staging, print, probe};

/// Told how many kernels of a build are ready, and of how many. It is called from any thread.
pub type Progress<'a> = &'a (dyn Fn(usize, usize) + Sync);

/// How many built kernels a context keeps for later callers.
const KEPT: NonZeroUsize = NonZeroUsize::new(512).unwrap();

/// An open device. Threads can share it.
#[derive(Debug)]
pub struct Context {
    pub(crate) raw: RawContext,
    pub(crate) device: Device,
    pub(crate) cache: Cache,
    /// The kernels that were asked for most recently.
    programs: Mutex<LruCache<u128, Program>>,
}

/// A legal kernel that is not built yet.
struct Job {
    /// Identifies it in memory, before legalisation.
    code: u128,
    /// Identifies it on disk.
    source: u128,
    kernel: Kernel,
    program: OnceLock<Program>,
}

impl Context {
    /// Opens `device`, which can take most of a second, and probes what it only seems to offer.
    /// Binaries and verdicts are kept in `cache_directory`, if there is one and it can be written.
    pub fn new(device: &Device, cache_directory: Option<&Path>) -> Result<Self> {
        Self::open(device, cache_directory, None)
    }

    /// As [`Self::new`], but if a caller's `queue` of that device is given, in its context.
    pub fn open(
        device: &Device,
        cache_directory: Option<&Path>,
        queue: Option<crate::ForeignQueue>,
    ) -> Result<Self> {
        if let Some(reason) = device.obstacle.clone() {
            return Err(Error::Unusable { device: device.target.name.clone(), reason });
        }
        let mut context = Self {
            raw: queue.map_or_else(|| RawContext::new(device.id), |it| Ok(it.context))?,
            device: device.clone(),
            cache: Cache::new(cache_directory, device),
            programs: Mutex::new(LruCache::sparse(KEPT)),
        };
        probe::drop_false_claims(&mut context)?;
        Ok(context)
    }

    /// The device, less whatever failed its probe.
    pub fn device(&self) -> &Device {
        &self.device
    }

    /// What kernels for this context must be valid for.
    pub fn target(&self) -> &Target {
        &self.device.target
    }

    /// The failure that lost the context, if one has. Only a new context is then of any use.
    pub fn loss(&self) -> Option<&Error> {
        self.raw.loss()
    }

    /// A new queue, or in a caller's context the caller's own.
    pub fn queue(&self) -> Result<Queue> {
        self.raw.queue.clone().map_or_else(|| Queue::new(&self.raw, false), Ok)
    }

    /// A new queue that can [time](Queue::launch_timed) launches.
    pub fn profiling_queue(&self) -> Result<Queue> {
        Queue::new(&self.raw, true)
    }

    /// Allocates `size` bytes, which may be none.
    pub fn buffer(&self, size: usize) -> Result<Buffer> {
        Buffer::new(&self.raw, size, self.device.unified_memory)
    }

    /// Allocates an image of this width and height.
    pub fn image(&self, dtype: DType, size: [usize; 2]) -> Result<Buffer> {
        Buffer::image(&self.raw, dtype, size)
    }

    /// Pins `size` bytes for transfers through `queue`.
    pub fn staging(&self, queue: &Queue, size: usize) -> Result<Staging> {
        Staging::new(&self.raw, queue, size)
    }

    /// A program for each of `kernels`, which must be [valid](claret_kernel::verify) for
    /// [`Self::target`]. Those that differ only in name share one. Each call has a high fixed
    /// cost unless all are built already, so give it many at once.
    pub fn build(&self, kernels: &[&Kernel], progress: Progress<'_>) -> Result<Vec<Program>> {
        let codes: Vec<_> = kernels.iter().map(|kernel| code_of(kernel)).collect();
        let kept = |&code| Some((code, self.programs().get(&code)?.clone()));
        let mut programs: HashMap<_, _> = codes.iter().filter_map(kept).collect();
        let distinct = codes.iter().zip(kernels).unique_by(|(code, _)| *code);
        let new: Vec<_> = distinct.filter(|(code, _)| !programs.contains_key(code)).collect();
        let jobs: Vec<_> =
            new.into_par_iter().map(|(&code, kernel)| self.job(code, kernel)).collect();
        let done = Mutex::new(0);
        let advance = |count| {
            let mut done = claret_kernel::lock(&done);
            *done += count;
            progress(*done, jobs.len());
        };

        let mut by_binary = jobs.iter().into_group_map_by(|job| self.cache.get(&job.source));
        let mut missing = by_binary.remove(&None).unwrap_or_default();
        missing.par_extend(by_binary.into_par_iter().flat_map_iter(|(key, batch)| {
            let loaded = key.and_then(|key| self.load(&key, &batch));
            loaded.map_or(batch.clone(), |()| {
                advance(batch.len());
                Vec::new()
            })
        }));

        // Every program has a fixed cost, so there is one for each thread and no more.
        let count = rayon::current_num_threads().min(missing.len().div_ceil(Self::SMALLEST_BATCH));
        let outcomes: Vec<_> = (0..count)
            .into_par_iter()
            .map(|first| {
                let batch: Vec<_> = missing[first..].iter().step_by(count).copied().collect();
                self.compile(&batch).inspect(|()| advance(batch.len()))
            })
            .collect();
        outcomes.into_iter().collect::<Result<()>>()?;

        programs.extend(jobs.iter().flat_map(|job| Some((job.code, job.program.get()?.clone()))));
        Ok(codes.iter().map(|code| programs[code].clone()).collect())
    }

    const SMALLEST_BATCH: usize = 4;

    pub(crate) fn programs(&self) -> MutexGuard<'_, LruCache<u128, Program>> {
        claret_kernel::lock(&self.programs)
    }

    fn options(&self) -> &CStr {
        &self.device.build_options
    }

    fn job(&self, code: u128, kernel: &Kernel) -> Job {
        let kernel = legalize(kernel, self.target());
        let source = fingerprint(&(self.options(), print(&[&kernel], self.device.dialect)));
        Job { code, source, kernel, program: OnceLock::new() }
    }

    /// The cache maps each kernel's source to the key of a binary that holds it, among others.
    fn load(&self, key: &[u8], batch: &[&Job]) -> Option<()> {
        let module = Module::from_binary(&self.raw, &self.cache.get(&key)?, self.options());
        module.and_then(|module| self.register(&module, batch)).ok()
    }

    fn compile(&self, batch: &[&Job]) -> Result<()> {
        let kernels: Vec<_> = batch.iter().map(|job| &job.kernel).collect();
        let source = print(&kernels, self.device.dialect);
        let module = match Module::from_source(&self.raw, &source, self.options(), &kernels[0].name)
        {
            // Built one by one, the kernel at fault is named, with a log that is about it alone.
            Err(Error::Build { .. }) if batch.len() > 1 => {
                return batch.chunks(1).try_for_each(|job| self.compile(job));
            }
            module => module?,
        };
        let module = match wgmma::is_locked(&source) {
            true => {
                let binary = wgmma::unlock(&module.binary().unwrap_or_default());
                Module::from_binary(&self.raw, &binary, self.options())?
            }
            false => module,
        };
        let keep = self.device.cache_binaries && self.cache.is_enabled();
        if let Some(binary) = keep.then(|| module.binary()).flatten() {
            let key = fingerprint(&(self.options(), source)).to_le_bytes();
            self.cache.put(&key, &binary);
            batch.iter().for_each(|job| self.cache.put(&job.source, &key));
        }
        self.register(&module, batch)
    }

    /// Keeps every kernel that can run, so that a caller who replaces one rebuilds no other.
    fn register(&self, module: &Module, batch: &[&Job]) -> Result<()> {
        let register = |job: &&Job| {
            let program = module.program(&job.kernel)?;
            self.programs().put(job.code, job.program.get_or_init(|| program).clone());
            Ok(())
        };
        batch.iter().map(register).collect_vec().into_iter().collect()
    }
}

/// A digest of all of a kernel but its name.
fn code_of(kernel: &Kernel) -> u128 {
    let Kernel { name: _, group_size, buffers, params, values, variables, body } = kernel;
    fingerprint(&(group_size, buffers, params, values, variables, body))
}
