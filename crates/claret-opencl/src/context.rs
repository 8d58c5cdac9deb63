//! An open device.

use std::hash::Hash;
use std::num::NonZeroUsize;
use std::path::Path;
use std::sync::Mutex;

use claret_cache::Cache;
use claret_kernel::{DType, Target};
use lru::LruCache;

use crate::device::probe;
use crate::driver::{Assembler, RawContext};
use crate::{Buffer, Device, Error, Program, Queue, Recorder, Result, Staging, Turn};

/// How many built kernels a context keeps for later callers.
const KEPT: NonZeroUsize = NonZeroUsize::new(512).unwrap();

/// An open device. Threads can share it.
#[derive(Debug)]
pub struct Context {
    pub(crate) raw: RawContext,
    pub(crate) device: Device,
    pub(crate) cache: Cache,
    /// What turns PTX into cubins, if the driver has that and takes them.
    pub(crate) assembler: Option<Assembler>,
    pub(crate) recorder: Option<Recorder>,
    /// The kernels that were asked for most recently.
    pub(crate) programs: Mutex<LruCache<u128, Program>>,
}

/// What tells one driver's compiler, for one device, from any other.
fn compiler_of(device: &Device) -> impl Hash {
    // A driver that ships with the system, as Apple's does, can change without changing its version.
    let system_build = match std::env::consts::OS {
        "macos" => "/System/Library/CoreServices/SystemVersion.plist",
        "android" => "/proc/sys/kernel/version",
        _ => "/etc/os-release",
    };
    let system = std::fs::read(system_build).unwrap_or_default();
    let Device { platform, platform_version, version, driver, target, .. } = device;
    (platform, platform_version, version, driver, &target.name, system)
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
        let raw = match queue {
            Some(queue) => queue.context,
            None => RawContext::new(device.id, device.threading)?,
        };
        let mut context = Self {
            raw,
            device: device.clone(),
            cache: Cache::new(cache_directory, &compiler_of(device)),
            assembler: None,
            recorder: None,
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

    /// What makes command buffers, if the driver has them and they passed their probe.
    pub fn recorder(&self) -> Option<Recorder> {
        self.recorder
    }

    /// The failure that lost the context, if one has. Only a new context is then of any use.
    pub fn loss(&self) -> Option<&Error> {
        self.raw.loss()
    }

    /// Waits until this thread may run kernels, on a driver that cannot run two queues' at once.
    /// Keep the turn until they have finished.
    pub fn take_turn(&self) -> Turn {
        self.device.threading.take_turn()
    }

    /// A new queue, or in a caller's context the caller's own.
    pub fn queue(&self) -> Result<Queue> {
        let new = || Queue::new(&self.raw, self.device.failure_reports);
        self.raw.queue.clone().map_or_else(new, Ok)
    }

    /// A new queue that can [time](Queue::launch_timed) launches.
    pub fn profiling_queue(&self) -> Result<Queue> {
        Queue::profiling(&self.raw)
    }

    /// Allocates `size` bytes, which may be none.
    pub fn buffer(&self, size: usize) -> Result<Buffer> {
        if self.device.unified_memory {
            Buffer::in_host_memory(&self.raw, size)
        } else {
            Buffer::new(&self.raw, size)
        }
    }

    /// The `size` bytes of `whole` from `offset` on, which is a multiple of
    /// [`Buffer::PART_ALIGNMENT`], as a buffer of their own.
    pub fn part(&self, whole: &Buffer, offset: usize, size: usize) -> Result<Buffer> {
        Buffer::part(&self.raw, whole, offset, size)
    }

    /// A buffer of `bytes` that kernels only read. Where memory is unified, they read it in place.
    pub fn buffer_over(&self, bytes: bytes::Bytes) -> Result<Buffer> {
        Buffer::over(&self.raw, bytes)
    }

    /// Allocates an image of this width and height.
    pub fn image(&self, dtype: DType, size: [usize; 2]) -> Result<Buffer> {
        Buffer::image(&self.raw, dtype, size)
    }

    /// Pins `size` bytes for transfers through `queue`.
    pub fn staging(&self, queue: &Queue, size: usize) -> Result<Staging> {
        Staging::new(&self.raw, queue, size)
    }
}
