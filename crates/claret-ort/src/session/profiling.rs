//! A session's timeline, which goes to a file when profiling or the session ends.

use std::ffi::c_char;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{SystemTime, UNIX_EPOCH};

use claret::Trace;
use ort_sys::OrtErrorCode::ORT_FAIL;

use super::Session;
use crate::abi::Out;
use crate::allocator::Allocator;
use crate::status::{Result, Status};

pub struct Profiler {
    started: SystemTime,
    path: PathBuf,
    /// `None` once it has been written.
    trace: Mutex<Option<Trace>>,
}

impl Profiler {
    /// Its file is named by `prefix` and the time.
    pub fn start(prefix: &Path) -> Self {
        let started = SystemTime::now();
        let time = humantime::format_rfc3339_micros(started).to_string();
        let mut path = prefix.as_os_str().to_owned();
        path.push(format!("_{}.json", time.replace(':', "-")));
        Self { started, path: path.into(), trace: Some(Trace::new()).into() }
    }

    pub fn trace(&self) -> MutexGuard<'_, Option<Trace>> {
        self.trace.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Writes the file and gives its path, unless that has been done.
    fn end(&self) -> Result<Option<&Path>> {
        let Some(trace) = self.trace().take() else { return Ok(None) };
        claret_files::replace_file(&self.path, |file| file.write_all(trace.to_json().as_bytes()))
            .map_err(|error| {
            Status::new(ORT_FAIL, format!("cannot write {}: {error}", self.path.display()))
        })?;
        Ok(Some(&self.path))
    }
}

impl Drop for Profiler {
    fn drop(&mut self) {
        // `ReleaseSession` has no way to report a failure.
        _ = self.end();
    }
}

/// Gives the file's name, which is empty if the session is not being profiled.
pub fn SessionEndProfiling(
    session: &Session,
    allocator: Allocator,
    out: Out<*mut c_char>,
) -> Result {
    let path = session.profiler.as_ref().map(Profiler::end).transpose()?.flatten();
    out.set(allocator.string(&path.map(Path::to_string_lossy).unwrap_or_default())?)
}

pub fn SessionGetProfilingStartTimeNs(session: &Session, out: Out<u64>) -> Result {
    let started = session.profiler.as_ref().map_or(UNIX_EPOCH, |profiler| profiler.started);
    out.set(started.duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos() as u64)
}
