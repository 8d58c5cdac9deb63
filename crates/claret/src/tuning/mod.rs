//! Configs that were measured to be the fastest on a device, and the file that keeps them.

pub(crate) mod advice;
mod bench;
pub(crate) mod installed;
mod search;

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::{env, fs};

use claret_files::{read_text, replace_file, resolve};
use claret_schedule::Config;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Device, Error, Result};

pub use search::{Round, Trial};

/// The version of the file format that is written.
const VERSION: u32 = 1;

/// A tuning table: for each device, driver and problem, the config to use in place of the default.
///
/// [`SessionOptions::tune`](crate::SessionOptions::tune) makes one. A config that does not suit a
/// kernel is passed over, so a table can change a model's speed but not its meaning.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Tuning {
    /// Configs stay as they were read, so that those of other releases survive a merge.
    devices: BTreeMap<String, BTreeMap<String, Value>>,
}

#[derive(Serialize, Deserialize)]
struct Stored<T> {
    version: u32,
    #[serde(flatten)]
    table: T,
}

fn key(device: &Device) -> String {
    let driver =
        device.driver().unwrap_or_else(|| format!("{} threads", device.target().compute_units));
    format!("{}, {driver}", device.name())
}

impl Tuning {
    /// The table that sessions use unless they are given another: `CLARET_TUNING`, or else a file
    /// in the user's data folder. An empty variable means none.
    pub fn default_path() -> Option<PathBuf> {
        match env::var_os("CLARET_TUNING") {
            Some(path) => (!path.is_empty()).then(|| path.into()),
            None => Some(dirs::data_dir()?.join("claret").join("tuning.json")),
        }
    }

    /// Reads a table.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let read = || -> io::Result<Self> {
            let text = &read_text(path.as_ref())?;
            match serde_json::from_str::<Stored<Value>>(text)?.version {
                VERSION => Ok(serde_json::from_str(text)?),
                other => {
                    Err(io::Error::other(format!("its format is version {other}; upgrade claret")))
                }
            }
        };
        read().map_err(|source| Error::Tuning { path: path.as_ref().into(), source })
    }

    /// Reads a table, or gives an empty one if there is no such file.
    pub(crate) fn open_or_empty(path: &Path) -> Result<Self> {
        if path.exists() { Self::open(path) } else { Ok(Self::default()) }
    }

    /// Adds this table to the one at `path`, which is never left half written.
    pub fn merge_into(&self, path: impl AsRef<Path>) -> Result<()> {
        let path = path.as_ref();
        let failed = |source| Error::Tuning { path: path.into(), source };
        let real = resolve(path).map_err(failed)?;
        let folder = real.parent().unwrap_or(&real);
        let lock = || {
            fs::create_dir_all(folder)?;
            let file = fs::File::create(real.with_added_extension("lock"))?;
            file.lock().map(|()| file)
        };
        let _lock = lock().map_err(failed)?;
        let mut table = Self::open_or_empty(path)?;
        for (device, configs) in self.devices.clone() {
            table.devices.entry(device).or_default().extend(configs);
        }
        let stored = Stored { version: VERSION, table };
        replace_file(&real, |file| file.write_all(&serde_json::to_vec_pretty(&stored)?))
            .map_err(failed)
    }

    fn insert(&mut self, device: &Device, problem: &str, config: Config) {
        let config = serde_json::to_value(config).expect("a config is plain data");
        self.devices.entry(key(device)).or_default().insert(problem.into(), config);
    }

    /// The configs for `device`, by problem.
    pub(crate) fn configs(&self, device: &Device) -> BTreeMap<String, Config> {
        let stored = self.devices.get(&key(device)).into_iter().flatten();
        stored
            .filter_map(|(problem, it)| Some((problem.clone(), Config::deserialize(it).ok()?)))
            .collect()
    }
}
