//! Builds kernels: from PTX where they can be printed as that, and otherwise from OpenCL C, in
//! batches and through the binary cache.

use std::collections::HashMap;
use std::ffi::CStr;
use std::sync::{Mutex, MutexGuard, OnceLock};

use claret_kernel::{Kernel, fingerprint, lock};
use itertools::Itertools;
use lru::LruCache;
use rayon::prelude::*;

use crate::codegen::ptx;
use crate::driver::{Assembler, Module};
use crate::{Context, Error, Function, Listing, Membership, Program, Result, Syntax, print};

/// Told how many programs of a build are ready, and of how many. It is called from any thread.
pub type Progress<'a> = &'a (dyn Fn(usize, usize) + Sync);

const SMALLEST_BATCH: usize = 4;

/// A kernel, persistent or not, that is not built yet.
struct Job {
    /// Identifies it in memory, before legalisation.
    code: u128,
    /// Identifies it on disk.
    source: u128,
    listing: Listing,
    program: OnceLock<Program>,
}

impl Context {
    /// A program for each of `kernels`, which must be [valid](claret_kernel::verify) for
    /// [`Self::target`]. Those that differ only in name share one. Each call has a high fixed
    /// cost unless all are built already, so give it many at once.
    pub fn build(&self, kernels: &[&Kernel], progress: Progress<'_>) -> Result<Vec<Program>> {
        let functions = kernels.iter().map(|&kernel| Function::in_turn(&[kernel])).collect_vec();
        self.build_functions(&functions, progress)
    }

    /// What `kernel` takes of a persistent kernel, if it can be a member of one.
    pub fn membership(&self, kernel: &Kernel) -> Option<Membership> {
        self.device.dialect.assembles()?;
        Membership::of(kernel, self.target())
    }

    /// The bytes that a persistent kernel can keep ready in the device's shared cache, if it can
    /// [prefetch](crate::Step::prefetches).
    pub fn prefetch_capacity(&self) -> Option<u64> {
        /// More only delays the reads of the member that is running.
        const HOPPER_BYTES: u64 = 4 << 20;
        ptx::can_prefetch(self.device.dialect.assembles()?).then_some(HOPPER_BYTES)
    }

    /// The first bytes of a [workspace](crate::Launch::set_workspace), in which a function keeps state
    /// of its own. Launches may share one if they do not overlap.
    pub fn workspace(&self) -> Vec<u8> {
        vec![0; ptx::workspace_bytes(self.target())]
    }

    /// As [`Self::build`], for any `functions`. The members of a persistent kernel must each have a
    /// [membership](Self::membership). Its grid has one group for each compute unit, and its arguments
    /// are its [script](crate::Script)'s buffers, the table of that, a workspace and the scalars.
    pub fn build_functions(
        &self,
        functions: &[Function<'_>],
        progress: Progress<'_>,
    ) -> Result<Vec<Program>> {
        let codes = functions.iter().map(Function::digest).collect_vec();
        let kept = |&code| Some((code, self.programs().get(&code)?.clone()));
        let mut programs: HashMap<_, _> = codes.iter().filter_map(kept).collect();
        let distinct = codes.iter().zip(functions).unique_by(|(code, _)| *code);
        let new: Vec<_> = distinct.filter(|(code, _)| !programs.contains_key(code)).collect();
        let jobs = new.into_par_iter().map(|(&code, function)| self.job(code, function));
        let jobs: Vec<_> = jobs.collect::<Result<_>>()?;
        let done = Mutex::new(0);
        let advance = |count| {
            let mut done = lock(&done);
            *done += count;
            progress(*done, jobs.len());
        };

        let (assembled, compiled): (Vec<_>, Vec<_>) =
            jobs.iter().partition(|job| job.listing.syntax == Syntax::Ptx);
        let outcomes = rayon::join(
            || {
                assembled
                    .par_iter()
                    .with_max_len(1)
                    .try_for_each(|job| self.assemble(job).map(|()| advance(1)))
            },
            || self.load_or_compile(compiled, &advance),
        );
        outcomes.0.and(outcomes.1)?;
        programs.extend(jobs.iter().flat_map(|job| Some((job.code, job.program.get()?.clone()))));
        Ok(codes.iter().map(|code| programs[code].clone()).collect())
    }

    /// A digest of what the driver would be given for `function`.
    pub(crate) fn source_of(&self, function: &Function<'_>) -> Result<u128> {
        Ok(self.job(0, function)?.source)
    }

    pub(crate) fn programs(&self) -> MutexGuard<'_, LruCache<u128, Program>> {
        lock(&self.programs)
    }

    fn options(&self) -> &CStr {
        &self.device.build_options
    }

    fn job(&self, code: u128, function: &Function<'_>) -> Result<Job> {
        let listing = Listing::of_function(function, self.target(), self.device.dialect)?;
        let source = fingerprint(&(self.options(), self.assembler.is_some(), &listing.text));
        Ok(Job { code, source, listing, program: OnceLock::new() })
    }

    /// PTX that does not become a cubin goes to the driver, which has a cache of its own.
    fn assemble(&self, job: &Job) -> Result<()> {
        let text = job.listing.text.bytes().chain([0]).collect_vec();
        let cubin = |assembler: &Assembler| {
            let assemble =
                || assembler.assemble(&text).inspect(|it| self.cache.put(&job.source, it));
            self.cache.get(&job.source).or_else(assemble)
        };
        let binary = self.assembler.as_ref().and_then(cubin).unwrap_or(text);
        let label = &job.listing.kernels[0].name;
        let module = Module::from_binary(&self.raw, &binary, self.options(), label)?;
        self.register(&module, &[job])
    }

    fn load_or_compile(&self, jobs: Vec<&Job>, advance: &(dyn Fn(usize) + Sync)) -> Result<()> {
        let (written, jobs): (Vec<_>, Vec<_>) =
            jobs.into_iter().partition(|job| job.listing.kernels[0].text().is_some());
        for job in written {
            self.keep(job, self.build_text(&job.listing)?);
            advance(1);
        }

        let mut by_binary = jobs.into_iter().into_group_map_by(|job| self.cache.get(&job.source));
        let mut missing = by_binary.remove(&None).unwrap_or_default();
        missing.par_extend(by_binary.into_par_iter().flat_map_iter(|(key, batch)| {
            let loaded = key.and_then(|key| self.load(&key, &batch));
            loaded.map_or(batch.clone(), |()| {
                advance(batch.len());
                Vec::new()
            })
        }));

        // Every program has a fixed cost, so there is one for each thread and no more.
        let count = rayon::current_num_threads().min(missing.len().div_ceil(SMALLEST_BATCH));
        let outcomes: Vec<_> = (0..count)
            .into_par_iter()
            .map(|first| {
                let batch: Vec<_> = missing[first..].iter().step_by(count).copied().collect();
                self.compile(&batch).inspect(|()| advance(batch.len()))
            })
            .collect();
        outcomes.into_iter().collect()
    }

    /// The cache maps each kernel's source to the key of a binary that holds it, among others.
    fn load(&self, key: &[u8], batch: &[&Job]) -> Option<()> {
        let binary = self.cache.get(&key)?;
        let label = &batch[0].listing.kernels[0].name;
        let module = Module::from_binary(&self.raw, &binary, self.options(), label);
        module.and_then(|module| self.register(&module, batch)).ok()
    }

    fn compile(&self, batch: &[&Job]) -> Result<()> {
        let kernels: Vec<_> = batch.iter().flat_map(|job| &job.listing.kernels).collect();
        let source = print(&kernels, self.device.dialect);
        let module = match Module::from_source(&self.raw, &source, self.options(), &kernels[0].name)
        {
            // Built one by one, the kernel at fault is named, with a log that is about it alone.
            Err(Error::Build { .. }) if batch.len() > 1 => {
                return batch.chunks(1).try_for_each(|job| self.compile(job));
            }
            module => module?,
        };
        let keep = self.device.cache_binaries && self.cache.is_enabled();
        if let Some(binary) = keep.then(|| module.binary()).flatten() {
            let key = fingerprint(&(self.options(), source)).to_le_bytes();
            self.cache.put(&key, &binary);
            for job in batch {
                self.cache.put(&job.source, &key);
            }
        }
        self.register(&module, batch)
    }

    /// Keeps every kernel that can run, so that a caller who replaces one rebuilds no other.
    fn register(&self, module: &Module, batch: &[&Job]) -> Result<()> {
        let register = |job: &&Job| module.program(&job.listing).map(|it| self.keep(job, it));
        batch.iter().map(register).collect_vec().into_iter().collect()
    }

    fn keep(&self, job: &Job, program: Program) {
        self.programs().put(job.code, job.program.get_or_init(|| program).clone());
    }
}
