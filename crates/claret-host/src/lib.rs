//! claret's built-in CPU device: it compiles the kernel IR to native code, and runs it on a pool
//! of threads.
//!
//! A kernel whose work-groups have one work-item is compiled as it is. Any other is vectorised across
//! its work-items by `claret-spmd`, or else is *emulated*, so that schedules made for a GPU can be
//! tested without one. Emulation brings out their faults:
//! - Local and private memory and unset variables start with every bit set, which is a NaN.
//! - The target of an asynchronous copy holds that pattern until the wait that covers it.
//! - Each work-item runs as far ahead of the next as the collectives allow.
//! - An address that must be aligned, or is promised to be, loses its low bits.
//! - Matrix instructions ignore and truncate the bits that the hardware does.
//!
//! ```
//! use claret_host::{Buffer, Host, Launch};
//! use claret_kernel::{Builder, DType};
//!
//! let k = Builder::new("count", [1, 1, 1]);
//! k.output(DType::U8).at(k.group_id(0)).store(k.group_id(0).cast(DType::U8));
//!
//! let host = Host::new(None)?;
//! let programs = host.build(&[&k.finish()])?;
//! let counts = Buffer::zeroed(4)?;
//! let launch = Launch::new(&programs[0], &[counts.whole()], &[], [4, 1, 1])?;
//! // SAFETY: each of the four groups writes its own byte of a buffer that is not borrowed.
//! unsafe { host.run(&[launch]) }?;
//! assert_eq!(counts.bytes(), [0, 1, 2, 3]);
//! # Ok::<(), claret_host::Error>(())
//! ```

#![allow(unsafe_code)]

mod emulate;
mod error;
mod jit;
mod launch;
mod memory;
mod microkernel;
mod pool;
mod range;
mod x86;

use std::num::NonZeroUsize;
use std::sync::{Arc, Mutex, Weak};
use std::thread;

use claret_cache::Cache;
use claret_kernel::ir::BufferDecl;
use claret_kernel::{DType, Kernel, Target, legalize, lock, verify};
use rustc_hash::FxHashMap;

pub use error::Error;
use jit::Compiler;
pub use launch::Launch;
pub use memory::{Buffer, LEAST_ALIGNMENT, View, check_room};
pub use microkernel::Microkernel;
use pool::Pool;
pub use range::RangeProgram;

/// A slip of the finger should not use up the whole system's threads.
const MAX_THREADS: usize = 4096;

/// A compiled kernel. Clones share the code, which is freed with the last of them.
#[derive(Clone)]
pub struct Program(Arc<Code>);

struct Code {
    name: String,
    arguments: Vec<BufferDecl>,
    params: Vec<DType>,
    built: Built,
}

enum Built {
    /// A function that runs one work-group.
    Group(Arc<jit::Code>),
    Gangs {
        program: RangeProgram,
        group_size: [u32; 3],
        local_bytes: usize,
    },
}

impl Program {
    /// Compiles the code that a first launch on `grid` would, if it is vectorised across work-items.
    pub fn compile_for(&self, grid: [u32; 3]) -> Result<(), Error> {
        match &self.0.built {
            Built::Group(_) => Ok(()),
            Built::Gangs { program, group_size, .. } => {
                program.compile_for(&claret_spmd::Range::of_groups(grid, *group_size))
            }
        }
    }

    /// The most 32-bit lanes that its own code holds in one register. `None` if it is vectorised across
    /// work-items, which is settled at launch.
    pub fn register_lanes(&self) -> Option<u32> {
        match &self.0.built {
            Built::Group(code) => Some(code.register_lanes),
            Built::Gangs { .. } => None,
        }
    }
}

/// How work-groups of several work-items are run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum WorkGroups {
    /// With a work-item in each lane, unless the kernel has what only a GPU does.
    Vectorized,
    /// One work-item at a time, in the ways that bring out a schedule's faults.
    Emulated,
}

/// The CPU device. Any number of threads may build and run on it at once.
pub struct Host {
    target: Target,
    /// The target, with everything added that is only emulated.
    emulated: Target,
    compiler: Compiler,
    built: Mutex<FxHashMap<u128, Weak<Code>>>,
    pool: Pool,
}

fn native_target(threads: usize, microkernel: Microkernel) -> Target {
    Target::cpu(16).with(|target| {
        target.name = format!("host CPU ({})", microkernel.name());
        target.compute_units = threads as u32;
        target.local_memory = 1 << 20;
        target.global_memory = memory::installed();
        target.max_allocation = memory::installed();
        target.max_argument_bytes = 1 << 16;
        target.panel = Some(microkernel.shape());
        target.byte_panels = microkernel.multiplies_bytes();
        target.byte_panel_columns = microkernel.byte_columns;
        target.half_panels = microkernel.multiplies_halves();
        target.pair_panels = microkernel.multiplies_pairs();
        target.tile_unit = microkernel.has_tile_unit();
        // On a shared Xeon, AMX's six products are slower than AVX-512 but for large batches.
        target.hi_lo_products = false;
    })
}

impl Host {
    /// A device with this many threads, counting the caller's; by default, one for each core that
    /// the process may use.
    pub fn new(threads: Option<NonZeroUsize>) -> Result<Self, Error> {
        Self::with_microkernel(threads, Microkernel::best())
    }

    /// As [`Host::new`], with a chosen microkernel in place of the fastest.
    pub fn with_microkernel(
        threads: Option<NonZeroUsize>,
        microkernel: Microkernel,
    ) -> Result<Self, Error> {
        let threads = threads.or(thread::available_parallelism().ok()).map_or(1, usize::from);
        if threads > MAX_THREADS {
            let reason = format!("{threads} is over the limit of {MAX_THREADS}");
            return Err(Error::Thread(std::io::Error::other(reason)));
        }
        let target = native_target(threads, microkernel);
        let emulated = target.clone().with(|target| {
            target.images = true;
            target.shuffle_width = Some(target.max_group_size);
            target.async_copy = true;
            target.load_matrix = true;
        });
        let compiler = Compiler::new(microkernel)?;
        let pool = Pool::new(threads)?;
        Ok(Self { target, emulated, compiler, built: Mutex::default(), pool })
    }

    /// What to make kernels for. It leaves out the capabilities that are only emulated.
    pub fn target(&self) -> &Target {
        &self.target
    }

    /// Whether it was made before this process forked. Its threads are then gone, and it must not
    /// be used.
    pub fn is_inherited(&self) -> bool {
        self.pool.is_inherited()
    }

    /// The work-items that share a vector in a [`RangeProgram`], at most.
    pub fn lanes(&self) -> u32 {
        self.compiler.gang_isa().lanes().into()
    }

    /// Takes a kernel whose work-groups get their size at launch.
    pub fn prepare(&self, program: claret_spmd::Program) -> RangeProgram {
        RangeProgram::new(program, self.compiler.clone())
    }

    /// Verifies, legalises and compiles kernels in parallel, with work-groups emulated. Those that differ
    /// only in name share their code, with each other and with programs that are still alive.
    pub fn build(&self, kernels: &[&Kernel]) -> Result<Vec<Program>, Error> {
        self.build_reporting(kernels, WorkGroups::Emulated, &Cache::default(), &|_, _| ())
    }

    /// As [`Self::build`], with code from and for `cache`, whose owner must be this very build of
    /// claret. It tells `progress` how many are done, and of how many.
    pub fn build_reporting(
        &self,
        kernels: &[&Kernel],
        groups: WorkGroups,
        cache: &Cache,
        progress: &(dyn Fn(usize, usize) + Sync),
    ) -> Result<Vec<Program>, Error> {
        let keys: Vec<u128> = kernels
            .iter()
            .map(|kernel| claret_kernel::fingerprint(&(kernel.digest(), groups)))
            .collect();
        let mut ready = FxHashMap::default();
        let mut missing = FxHashMap::default();
        for (&key, &kernel) in keys.iter().zip(kernels) {
            match lock(&self.built).get(&key).and_then(Weak::upgrade) {
                Some(code) => _ = ready.insert(key, code),
                None => _ = missing.entry(key).or_insert(kernel),
            }
        }
        let total = kernels.len();
        let known = total - missing.len();
        let compiled =
            self.compile_all(missing, groups, cache, &|done| progress(known + done, total))?;
        let mut built = lock(&self.built);
        built.retain(|_, code| code.strong_count() > 0);
        for (key, code) in compiled {
            let code = Arc::new(code);
            built.insert(key, Arc::downgrade(&code));
            ready.insert(key, code);
        }
        Ok(keys.iter().map(|key| Program(ready[key].clone())).collect())
    }

    /// Compiles on threads of its own, since the pool's may be running another caller's kernels.
    fn compile_all(
        &self,
        kernels: FxHashMap<u128, &Kernel>,
        groups: WorkGroups,
        cache: &Cache,
        progress: &(dyn Fn(usize) + Sync),
    ) -> Result<Vec<(u128, Code)>, Error> {
        let threads = kernels.len().min(self.target.compute_units as usize);
        let queue = Mutex::new(kernels.into_iter());
        let compiled = Mutex::new(Vec::new());
        let work = || {
            for (key, kernel) in std::iter::from_fn(|| lock(&queue).next()) {
                let code = self.compile(kernel, groups, cache, key);
                let mut compiled = lock(&compiled);
                compiled.push(code.map(|code| (key, code)));
                progress(compiled.len());
            }
        };
        thread::scope(|scope| {
            for _ in 1..threads {
                thread::Builder::new().spawn_scoped(scope, work).map_err(Error::Thread)?;
            }
            work();
            Ok::<(), Error>(())
        })?;
        lock(&compiled).drain(..).collect()
    }

    /// The code of `kernel`, which `cache` may have under `key`.
    fn compile(
        &self,
        kernel: &Kernel,
        groups: WorkGroups,
        cache: &Cache,
        key: u128,
    ) -> Result<Code, Error> {
        let built = match self.compiler.recall(kernel, cache, key) {
            Some(code) => Built::Group(code.into()),
            None => self.compile_anew(kernel, groups, cache, key)?,
        };
        let arguments =
            kernel.buffers.iter().copied().filter(|it| it.space.is_argument()).collect();
        Ok(Code { name: kernel.name.clone(), arguments, params: kernel.params.clone(), built })
    }

    fn compile_anew(
        &self,
        kernel: &Kernel,
        groups: WorkGroups,
        cache: &Cache,
        key: u128,
    ) -> Result<Built, Error> {
        // Any matrix unit can be emulated from its record.
        let target = self.emulated.clone().with(|it| it.matrix_units = kernel.matrix_units());
        verify(kernel, &target)?;
        let legal = legalize(kernel, &target);
        let is_vectorized = groups == WorkGroups::Vectorized && kernel.group_items() > 1;
        Ok(match is_vectorized.then(|| claret_spmd::import(&legal)).flatten() {
            Some(imported) => Built::Gangs {
                program: self.prepare(imported.program),
                group_size: kernel.group_size,
                local_bytes: imported.local_bytes,
            },
            None => Built::Group(self.compiler.compile(&legal, cache, key)?.into()),
        })
    }

    /// Runs launches one after another, and returns when the last is done.
    ///
    /// # Safety
    /// Nothing checks a kernel's addresses. Each kernel must stay inside its buffers and be free
    /// of data races. Until this returns, no memory that a launch writes may be borrowed or used
    /// by another run, and none that it reads may be written from elsewhere.
    pub unsafe fn run(&self, launches: &[Launch]) -> Result<(), Error> {
        // SAFETY: the caller makes the same promises.
        unsafe { self.run_until(launches, &|| false) }
    }

    /// As [`Self::run`], but leaves out the work-groups that have not started once `should_stop`
    /// gives true. Only this thread calls that.
    ///
    /// # Safety
    /// As for [`Self::run`].
    pub unsafe fn run_until(
        &self,
        launches: &[Launch],
        should_stop: &dyn Fn() -> bool,
    ) -> Result<(), Error> {
        // SAFETY: the caller makes the same promises.
        unsafe { self.pool.run(launches, should_stop) }
    }
}
