//! Small files that save work between processes. An entry that is missing, damaged or cannot be
//! written only costs time, so nothing here fails.

mod folder;

use std::hash::Hash;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};

use claret_kernel::fingerprint;
use serde::Serialize;
use serde::de::DeserializeOwned;

pub use folder::{CacheUsage, KernelCache};

/// The room that a trim leaves, and so how much is written between two. Each reads the whole folder.
const SLACK: u64 = KernelCache::LIMIT / 16;

/// The entries of one compiler. By default they are kept nowhere.
#[derive(Debug, Default)]
pub struct Cache {
    folder: Option<KernelCache>,
    owner: u128,
    /// The bytes that can be written before the next trim.
    room: AtomicU64,
}

impl Cache {
    /// The entries in `directory`, or nowhere, of the compiler that `owner` describes.
    pub fn new(directory: Option<&Path>, owner: &impl Hash) -> Self {
        let owner = fingerprint(&(owner, env!("CARGO_PKG_VERSION")));
        Self { folder: directory.map(KernelCache::at), owner, room: 0.into() }
    }

    /// Whether it has a folder.
    pub fn is_enabled(&self) -> bool {
        self.folder.is_some()
    }

    fn name(&self, key: &impl Hash) -> u128 {
        fingerprint(&(self.owner, key))
    }

    /// What was last put under `key`, if it is still there and whole.
    pub fn get(&self, key: &impl Hash) -> Option<Vec<u8>> {
        let name = self.name(key);
        let file = self.folder.as_ref()?.read(name).ok()?;
        let (sum, contents) = file.split_first_chunk()?;
        (*sum == checksum(name, contents)).then(|| contents.to_vec())
    }

    /// As [`Self::get`], for what [`Self::store`] kept.
    pub fn load<T: DeserializeOwned>(&self, key: &impl Hash) -> Option<T> {
        postcard::from_bytes(&self.get(key)?).ok()
    }

    /// As [`Self::put`], for plain data.
    pub fn store(&self, key: &impl Hash, value: &impl Serialize) {
        if self.is_enabled()
            && let Ok(contents) = postcard::to_extend(value, Vec::new())
        {
            self.put(key, &contents);
        }
    }

    /// Keeps `contents` under `key`, if it can.
    pub fn put(&self, key: &impl Hash, contents: &[u8]) {
        let Some(folder) = &self.folder else { return };
        let name = self.name(key);
        let file = [&checksum(name, contents), contents].concat();
        let take = |room: u64| room.checked_sub(folder::footprint(file.len() as u64));
        let is_full = self.room.fetch_update(Ordering::Relaxed, Ordering::Relaxed, take).is_err();
        let mut outcome = folder.write(name, &file);
        if is_full {
            self.room.store(SLACK, Ordering::Relaxed);
            outcome = outcome.and(folder.trim(KernelCache::LIMIT - SLACK).map(drop));
        }
        if let Err(error) = outcome {
            tracing::debug!(%error, ?folder, "could not write to the cache");
        }
    }
}

/// Covers the name too, so that an entry is good under no other.
fn checksum(name: u128, contents: &[u8]) -> [u8; 16] {
    fingerprint(&(name, contents)).to_le_bytes()
}
