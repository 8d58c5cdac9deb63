//! Digests the sources that decide what kernels and machine code a model gets, so that no build of
//! claret takes what another left in the cache.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::Path;
use std::{fs, io};

/// A published crate has no neighbours, and there its version tells builds apart.
const SOURCES: [&str; 4] =
    ["../claret-kernel/src", "../claret-graph/src", "../claret-schedule/src", "../claret-host/src"];

fn digest(path: &Path, hasher: &mut DefaultHasher) -> io::Result<()> {
    if path.is_file() {
        fs::read(path)?.hash(hasher);
        return Ok(());
    }
    let entries = fs::read_dir(path)?.map(|entry| Ok(entry?.path()));
    let mut paths = entries.collect::<io::Result<Vec<_>>>()?;
    paths.sort();
    paths.iter().try_for_each(|path| digest(path, hasher))
}

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=build.rs");
    let mut hasher = DefaultHasher::new();
    for folder in SOURCES.map(Path::new).into_iter().filter(|folder| folder.exists()) {
        println!("cargo::rerun-if-changed={}", folder.display());
        digest(folder, &mut hasher)?;
    }
    println!("cargo::rustc-env=CLARET_SOURCE_DIGEST={:016x}", hasher.finish());
    Ok(())
}
