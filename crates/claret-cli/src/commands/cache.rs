//! `claret cache`: shows or clears the cache of built OpenCL kernels.

use std::io::{self, Write};

use anyhow::{Context, Result};
use claret::KernelCache;
use indicatif::HumanBytes;
use serde::Serialize;

use crate::report::{Format, Report};

#[derive(clap::Args)]
pub struct Arguments {
    /// Delete the kernels. Other files in the folder stay
    #[arg(long)]
    clear: bool,
    #[command(flatten)]
    format: Format,
}

impl Arguments {
    pub fn execute(self) -> Result<()> {
        let cache = KernelCache::locate()
            .context("there is no cache; name a folder for one in CLARET_CACHE_DIR")?;
        let folder = cache.folder().display().to_string();
        let cleared = self.clear.then(|| cache.clear()).transpose();
        let cleared = cleared.with_context(|| format!("cannot clear the cache in {folder}"))?;
        let usage = cache.usage().with_context(|| format!("cannot read the cache in {folder}"))?;
        self.format.print(&Contents {
            folder,
            files: usage.files,
            bytes: usage.bytes,
            limit_bytes: KernelCache::LIMIT,
            cleared_files: cleared.map(|cleared| cleared.files),
        })
    }
}

#[derive(Serialize)]
struct Contents {
    folder: String,
    files: usize,
    bytes: u64,
    limit_bytes: u64,
    cleared_files: Option<usize>,
}

impl Report for Contents {
    fn write(&self, out: &mut impl Write) -> io::Result<()> {
        writeln!(out, "folder\t{}", self.folder)?;
        self.cleared_files.iter().try_for_each(|files| writeln!(out, "deleted\t{files} files"))?;
        writeln!(out, "holds\t{} files, {}", self.files, HumanBytes(self.bytes))?;
        writeln!(out, "limit\t{}", HumanBytes(self.limit_bytes))
    }
}
