//! The choices that a session is made with.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::Arc;

use claret_cache::Cache;
use claret_graph::passes::{Pass, PassSet};
use claret_schedule::Settings;

use crate::compile::Source;
use crate::device::default_cache_dir;
use crate::tuning::installed::installed_table;
use crate::{Device, Model, Precision, Progress, Result, Session, Target, Tuning};

/// Builds a [`Session`] with other than the default settings.
#[derive(Clone)]
#[must_use]
pub struct SessionOptions {
    pub(crate) precision: Precision,
    pub(crate) threads: Option<NonZeroUsize>,
    pub(crate) dims: BTreeMap<String, usize>,
    /// `None` leaves the device's own setting.
    pub(crate) cache_dir: Option<Option<PathBuf>>,
    pub(crate) progress: Arc<dyn Fn(Progress) + Send + Sync>,
    pub(crate) interrupt: Arc<dyn Fn() -> bool + Send + Sync>,
    pub(crate) target: Option<Target>,
    pub(crate) passes: PassSet,
    /// Whether small kernels share launches where the device allows it.
    pub(crate) merges: bool,
    /// Whether memory is filled with NaN before each run.
    pub(crate) poison: bool,
    pub(crate) seed: Option<u64>,
    /// The place in each kernel's list of the config to use where none was tuned.
    pub(crate) config: usize,
    /// `None` stands for the table at the default path.
    pub(crate) tuning: Option<Arc<Tuning>>,
}

impl Default for SessionOptions {
    fn default() -> Self {
        Self {
            precision: Precision::default(),
            threads: None,
            dims: BTreeMap::new(),
            cache_dir: None,
            progress: Arc::new(|_| ()),
            interrupt: Arc::new(|| false),
            target: None,
            passes: PassSet::default(),
            merges: true,
            poison: false,
            seed: None,
            config: 0,
            tuning: None,
        }
    }
}

impl SessionOptions {
    /// The default settings.
    pub fn new() -> Self {
        Self::default()
    }

    /// The accuracy of matrix products and convolutions. The default is that of `f32`.
    pub fn precision(self, precision: Precision) -> Self {
        Self { precision, ..self }
    }

    /// The threads of the built-in CPU device; other devices ignore it. With 0, the default, there
    /// is one for each core that the process may use.
    pub fn threads(self, threads: usize) -> Self {
        Self { threads: NonZeroUsize::new(threads), ..self }
    }

    /// Fixes the dimension of this [`name`](crate::Port::dim_name). Kernels are made for that size, and
    /// inputs of another are refused.
    pub fn dim(mut self, name: impl Into<String>, size: usize) -> Self {
        self.dims.insert(name.into(), size);
        self
    }

    /// Where built kernels are kept, or `None` for nowhere. The default is `CLARET_CACHE_DIR`, or
    /// else `claret` in the user's cache folder. Any other place opens an OpenCL device anew,
    /// so put tensors on [`Session::device`].
    pub fn cache_dir(self, folder: Option<PathBuf>) -> Self {
        Self { cache_dir: Some(folder), ..self }
    }

    /// Seeds the random operators that have no seed of their own, so that every such session draws
    /// the same series of numbers.
    pub fn seed(self, seed: u64) -> Self {
        Self { seed: Some(seed), ..self }
    }

    /// Calls `report`, from any thread, as kernels are built. It must not use the session. A build
    /// starts with none done, and ends with all done even if it fails. The total falls if some
    /// kernels turn out to be alike.
    pub fn progress(self, report: impl Fn(Progress) + Send + Sync + 'static) -> Self {
        Self { progress: Arc::new(report), ..self }
    }

    /// Calls `should_stop`, on a run's own thread, before each turn of a loop that the model
    /// controls. If it gives true, the run fails with `Error::Interrupted`. It must not use the
    /// session.
    pub fn interrupt(self, should_stop: impl Fn() -> bool + Send + Sync + 'static) -> Self {
        Self { interrupt: Arc::new(should_stop), ..self }
    }

    /// Compiles for `target` in place of the device's own. The built-in CPU device can run the
    /// kernels of any target, slowly; another device refuses those that need what it lacks.
    pub fn target(self, target: Target) -> Self {
        Self { target: Some(target), ..self }
    }

    /// As [`Self::target`], for testing. Outputs and intermediate results are also filled with NaN
    /// before each run, so that whatever a kernel fails to write shows.
    pub fn emulate(self, target: Target) -> Self {
        Self { poison: true, ..self.target(target) }
    }

    /// The tuning table to use, in place of the one at [`Tuning::default_path`].
    pub fn tuning(self, table: Tuning) -> Self {
        Self { tuning: Some(table.into()), ..self }
    }

    /// Switches off one of the compiler's passes, to find which of them a fault lies in.
    pub fn without_pass(mut self, pass: Pass) -> Self {
        self.passes.disable(pass);
        self
    }

    /// How graphs are compiled with the configs that were tuned for `device`.
    pub(crate) fn settings(&self, device: &Device) -> Result<Settings> {
        let tuned = match (&self.tuning, Tuning::default_path()) {
            (Some(table), _) => table.configs(device),
            (None, Some(path)) => installed_table(path)?.configs(device),
            (None, None) => BTreeMap::new(),
        };
        let untuned = self.config;
        let choose = move |problem: &str, all: &[claret_schedule::Config]| {
            all.iter().position(|it| tuned.get(problem) == Some(it)).unwrap_or(untuned % all.len())
        };
        Ok(Settings { choose: Arc::new(choose), cache: self.cache(), ..self.untuned_settings() })
    }

    /// The entries of the kernel cache that this very build of claret makes.
    pub(crate) fn cache(&self) -> Arc<Cache> {
        let folder = self.cache_dir.clone().unwrap_or_else(default_cache_dir);
        Cache::new(folder.as_deref(), &env!("CLARET_SOURCE_DIGEST")).into()
    }

    /// How graphs are compiled for a device that is not at hand.
    pub(crate) fn untuned_settings(&self) -> Settings {
        Settings { passes: self.passes.clone(), ..self.precision.into() }
    }

    /// Compiles `model` for `device`.
    pub fn build(&self, model: &Model, device: &Device) -> Result<Session> {
        if self.tuning.is_none() {
            crate::tuning::advice::advise_tuning(device);
        }
        Session::open(Source::Model(model.clone()), device, self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_installed_table_is_read_again_only_when_it_changes() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("tuning.json");
        Tuning::default().merge_into(&path).unwrap();
        let [first, second] = [(); 2].map(|()| installed_table(path.clone()).unwrap());
        assert!(Arc::ptr_eq(&first, &second));
        std::fs::write(&path, "damaged").unwrap();
        assert!(installed_table(path).is_err());
    }
}
