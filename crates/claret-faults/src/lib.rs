//! For tests: an OpenCL library that stands between claret and the real loader. It counts the
//! objects that are alive, notices calls that overlap, and fails on demand. It is loaded as any
//! loader is, so the product has no hook for it.

#![cfg(target_os = "linux")]
#![allow(unsafe_code)]

mod concurrency;
mod entry_points;

use std::collections::BTreeMap;
use std::sync::{LazyLock, Mutex, MutexGuard};
use std::time::Duration;

use dlopen2::raw::Library;

pub use self::concurrency::Concurrency;

/// Given the name of a call, says what it fails with, if it is to fail.
pub type Hook = Box<dyn FnMut(&str) -> Option<i32> + Send>;

/// How the driver misbehaves.
#[derive(Default)]
pub struct Faults {
    /// Asked before each call on a context or its objects, apart from releases.
    pub hook: Option<Hook>,
    /// Asked as each command is enqueued. One that it gives a status for is accepted, does nothing
    /// and ends abnormally. Only its event tells of that: later commands and `clFinish` succeed.
    pub abnormal_end: Option<Hook>,
    /// Whether the device claims to have only OpenCL 1.0, which promises no safety among threads.
    pub oldest_version: bool,
    /// How long each call is held up, so that threads which can meet in the driver do.
    pub delay: Duration,
    /// The bytes that all buffers together may have.
    pub memory: Option<usize>,
    /// The largest work-group that a built kernel allows.
    pub group_size: Option<usize>,
    /// Whether the device denies sharing the host's memory.
    pub discrete: bool,
    /// Whether the device claims to be a phone's GPU, by its type and its name.
    pub phone: bool,
}

/// The state of the loaded library.
pub struct Driver {
    /// How it misbehaves.
    pub faults: Faults,
    /// What threads have done in it at the same time.
    pub concurrency: Concurrency,
    /// By handle, the objects that have not been released.
    objects: BTreeMap<usize, Object>,
}

struct Object {
    maker: &'static str,
    bytes: usize,
    is_lost: bool,
    /// For an event, the status of a command that ended abnormally.
    failure: Option<i32>,
}

#[unsafe(no_mangle)]
static CLARET_FAULTS: Mutex<Driver> = Mutex::new(Driver {
    faults: Faults {
        hook: None,
        abnormal_end: None,
        oldest_version: false,
        delay: Duration::ZERO,
        memory: None,
        group_size: None,
        discrete: false,
        phone: false,
    },
    concurrency: Concurrency::new(),
    objects: BTreeMap::new(),
});

impl Driver {
    /// The objects that are alive, counted by the call that made them.
    pub fn objects(&self) -> BTreeMap<&'static str, usize> {
        let mut counts = BTreeMap::new();
        for object in self.objects.values() {
            *counts.entry(object.maker).or_default() += 1;
        }
        counts
    }

    /// The bytes in the buffers that are alive.
    pub fn bytes(&self) -> usize {
        self.objects.values().map(|object| object.bytes).sum()
    }

    /// From now on, each object that exists now can only be released.
    pub fn lose_device(&mut self) {
        for object in self.objects.values_mut() {
            object.is_lost = true;
        }
    }
}

/// The library that Cargo built beside this test, which the first call makes claret's loader. That
/// call changes the environment, so it must come before claret looks for devices.
pub fn driver() -> MutexGuard<'static, Driver> {
    static LOADED: LazyLock<&Mutex<Driver>> = LazyLock::new(|| {
        let test = std::env::current_exe().expect("a test knows its path");
        let path = test.with_file_name("libclaret_faults.so");
        let library = Box::leak(Library::open(&path).expect("Cargo built it").into());
        // SAFETY: no driver has started, so only Rust reads the environment, under its lock. The
        // symbol is the static above, from the same compilation, and is never unloaded.
        unsafe {
            std::env::set_var("OPENCL_DYLIB_PATH", path);
            library.symbol("CLARET_FAULTS").expect("it is exported")
        }
    });
    LOADED.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
