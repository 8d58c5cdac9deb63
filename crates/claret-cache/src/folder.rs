//! The cache's folder, which may hold other programs' files too, and which any number of processes
//! use at once with no lock: a file gets its name only when it is whole.

use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind, Read, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

/// What marks a file as the cache's own, finished or not.
const SUFFIX: &str = ".claret-cache";
/// A file's time says when it was last used, to within this, so that most reads write nothing.
const FRESH: Duration = Duration::from_hours(1);

/// The folder where built kernels are kept between processes.
#[derive(Clone, Debug)]
pub struct KernelCache(PathBuf);

/// An amount of a [`KernelCache`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct CacheUsage {
    /// The number of files.
    pub files: usize,
    /// Their size, in whole blocks of 4 KiB.
    pub bytes: u64,
}

struct Entry {
    used: SystemTime,
    bytes: u64,
    path: PathBuf,
}

impl KernelCache {
    /// The bytes beyond which the least recently used files are deleted.
    pub const LIMIT: u64 = 512 << 20;

    /// The cache in `folder`, which need not exist yet.
    pub fn at(folder: impl Into<PathBuf>) -> Self {
        Self(folder.into())
    }

    /// `CLARET_CACHE_DIR`, or else a folder in the user's cache. An empty variable means none.
    pub fn locate() -> Option<Self> {
        match std::env::var_os("CLARET_CACHE_DIR") {
            Some(folder) => (!folder.is_empty()).then(|| Self::at(folder)),
            None => Some(Self(dirs::cache_dir()?.join("claret"))),
        }
    }

    /// Where it is.
    pub fn folder(&self) -> &Path {
        &self.0
    }

    /// What it holds.
    pub fn usage(&self) -> io::Result<CacheUsage> {
        self.entries().map(|entries| total(&entries))
    }

    /// Deletes what it holds, and says how much that was. Other files in the folder stay.
    pub fn clear(&self) -> io::Result<CacheUsage> {
        self.trim(0)
    }

    /// Deletes the least recently used files until `limit` bytes or fewer are left.
    pub(crate) fn trim(&self, limit: u64) -> io::Result<CacheUsage> {
        let mut entries = self.entries()?;
        entries.sort_by_key(|entry| std::cmp::Reverse(entry.used));
        let mut kept = 0_u64;
        entries.retain(|entry| {
            kept = kept.saturating_add(entry.bytes);
            kept > limit
        });
        for entry in &entries {
            unless_gone(fs::remove_file(&entry.path))?;
        }
        Ok(total(&entries))
    }

    fn entries(&self) -> io::Result<Vec<Entry>> {
        let mut entries = Vec::new();
        for file in unless_gone(fs::read_dir(&self.0))?.into_iter().flatten() {
            let file = file?;
            if file.file_name().as_encoded_bytes().ends_with(SUFFIX.as_bytes())
                && let Some(facts) = unless_gone(file.metadata())?.filter(is_own)
            {
                let used = facts.modified()?;
                let bytes = footprint(facts.len());
                entries.push(Entry { used, bytes, path: file.path() });
            }
        }
        Ok(entries)
    }

    fn path(&self, name: u128) -> PathBuf {
        self.0.join(format!("{name:032x}{SUFFIX}"))
    }

    /// Entries are code that will be run, so one that another user could have written is refused.
    pub(crate) fn read(&self, name: u128) -> io::Result<Vec<u8>> {
        let mut options = File::options();
        #[cfg(unix)]
        {
            use rustix::fs::OFlags;
            // Opening a pipe would wait for its writer.
            let flags = (OFlags::NOFOLLOW | OFlags::NONBLOCK).bits().cast_signed();
            std::os::unix::fs::OpenOptionsExt::custom_flags(&mut options, flags);
        }
        let mut file = options.read(true).open(self.path(name))?;
        let facts = file.metadata()?;
        if !is_own(&facts) || !is_private(&facts) || facts.len() > Self::LIMIT {
            return Err(ErrorKind::InvalidData.into());
        }
        if facts.modified()?.elapsed().is_ok_and(|age| age > FRESH) {
            // A cache that is read-only is still of use.
            let _ = file.set_modified(SystemTime::now());
        }
        let mut contents = Vec::new();
        file.read_to_end(&mut contents).map(|_| contents)
    }

    /// The file is private to the user, as temporary files are, and so is a folder made for it.
    pub(crate) fn write(&self, name: u128, contents: &[u8]) -> io::Result<()> {
        let mut builder = DirBuilder::new();
        #[cfg(unix)]
        std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
        builder.recursive(true).create(&self.0)?;
        let mut file = tempfile::NamedTempFile::with_suffix_in(SUFFIX, &self.0)?;
        file.write_all(contents)?;
        file.persist(self.path(name))?;
        Ok(())
    }
}

/// What a file of `len` bytes takes of a usual disk. Most entries are far smaller than a block.
pub(crate) fn footprint(len: u64) -> u64 {
    len.max(1).next_multiple_of(4096)
}

fn total(entries: &[Entry]) -> CacheUsage {
    let bytes = entries.iter().map(|entry| entry.bytes).fold(0, u64::saturating_add);
    CacheUsage { files: entries.len(), bytes }
}

/// Another process may delete any file at any time.
fn unless_gone<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}

/// Whether it is a plain file of this user's.
fn is_own(file: &fs::Metadata) -> bool {
    #[cfg(unix)]
    if std::os::unix::fs::MetadataExt::uid(file) != rustix::process::geteuid().as_raw() {
        return false;
    }
    file.is_file()
}

/// Whether only its owner can change it.
fn is_private(file: &fs::Metadata) -> bool {
    cfg_select! {
        unix => std::os::unix::fs::MetadataExt::mode(file) & 0o022 == 0,
        _ => file.is_file(),
    }
}
