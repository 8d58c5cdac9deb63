//! `OrtSessionOptions` and `OrtRunOptions`.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{CStr, CString, c_char, c_int};
use std::path::PathBuf;
use std::ptr;
use std::sync::{Mutex, MutexGuard, PoisonError};

use claret::{Cancellation, ModelOptions};
use ort_sys::{OrtRunOptions, OrtSessionOptions};

use crate::abi::{ArrayOut, Code, Object, Out, Unused};
use crate::providers::Provider;
use crate::status::{Result, invalid};

#[derive(Clone, Default)]
pub struct SessionOptions {
    /// With 0 there is one for each core.
    pub threads: usize,
    pub uses_global_threads: bool,
    pub dims: BTreeMap<String, usize>,
    /// Sizes by denotation, such as `DATA_BATCH`.
    pub denoted_dims: BTreeMap<String, usize>,
    /// The first that was appended.
    pub provider: Option<Provider>,
    /// Those that were appended by name.
    pub provider_names: BTreeSet<String>,
    pub entries: BTreeMap<String, String>,
    pub model: ModelOptions,
    /// How the name of the profile's file begins, if one is wanted.
    pub profile_prefix: Option<PathBuf>,
    /// These two are only kept for the program to read back.
    execution_mode: Code,
    lacks_memory_pattern: bool,
}

impl Object for SessionOptions {
    type Raw = OrtSessionOptions;
}

pub fn thread_count(threads: c_int) -> Result<usize> {
    threads.try_into().map_err(|_| invalid(format!("there cannot be {threads} threads")))
}

pub fn CloneSessionOptions(options: &SessionOptions, out: Out<*mut OrtSessionOptions>) -> Result {
    out.give(options.clone())
}

/// As in ONNX Runtime, a negative count stands for the default.
pub fn SetIntraOpNumThreads(options: &mut SessionOptions, threads: c_int) -> Result {
    options.threads = threads.max(0) as usize;
    Ok(())
}

pub fn DisablePerSessionThreads(options: &mut SessionOptions) -> Result {
    options.uses_global_threads = true;
    Ok(())
}

fn override_dim(dims: &mut BTreeMap<String, usize>, name: &str, size: i64) -> Result {
    let size = size.try_into().map_err(|_| invalid(format!("{name:?} cannot be {size}")))?;
    dims.insert(name.into(), size);
    Ok(())
}

pub fn AddFreeDimensionOverride(
    options: &mut SessionOptions,
    denotation: &str,
    size: i64,
) -> Result {
    override_dim(&mut options.denoted_dims, denotation, size)
}

pub fn AddFreeDimensionOverrideByName(
    options: &mut SessionOptions,
    name: &str,
    size: i64,
) -> Result {
    override_dim(&mut options.dims, name, size)
}

pub fn EnableProfiling(options: &mut SessionOptions, prefix: PathBuf) -> Result {
    options.profile_prefix = Some(prefix);
    Ok(())
}

pub fn DisableProfiling(options: &mut SessionOptions) -> Result {
    options.profile_prefix = None;
    Ok(())
}

pub fn SetSessionExecutionMode(options: &mut SessionOptions, mode: Code) -> Result {
    options.execution_mode = mode;
    Ok(())
}

pub fn GetSessionExecutionMode(options: &SessionOptions, out: Out<Code>) -> Result {
    out.set(options.execution_mode)
}

pub fn EnableMemPattern(options: &mut SessionOptions) -> Result {
    options.lacks_memory_pattern = false;
    Ok(())
}

pub fn DisableMemPattern(options: &mut SessionOptions) -> Result {
    options.lacks_memory_pattern = true;
    Ok(())
}

pub fn GetMemPatternEnabled(options: &SessionOptions, out: Out<c_int>) -> Result {
    out.set((!options.lacks_memory_pattern).into())
}

pub fn SetUserLoggingFunction(_: &SessionOptions, _logger: Unused, _state: Unused) -> Result {
    Ok(())
}

pub fn AddSessionConfigEntry(options: &mut SessionOptions, key: &str, value: &str) -> Result {
    options.entries.insert(key.into(), value.into());
    Ok(())
}

pub fn HasSessionConfigEntry(options: &SessionOptions, key: &str, out: Out<c_int>) -> Result {
    out.set(options.entries.contains_key(key).into())
}

/// `size` comes with the room in `out`, and is given the room that is needed.
pub fn GetSessionConfigEntry(
    options: &SessionOptions,
    key: &str,
    out: ArrayOut<c_char>,
    size: ArrayOut<usize>,
) -> Result {
    let value = options.entries.get(key);
    let value = value.ok_or_else(|| invalid(format!("there is no config entry {key:?}")))?;
    let needed = value.len() + 1;
    let room = if out.start().is_null() { None } else { Some(size.contents(1, "size")?[0]) };
    size.fill(1, [needed])?;
    match room {
        None => Ok(()),
        Some(room) if room < needed => {
            Err(invalid(format!("the entry needs {needed} bytes, and there are {room}")))
        }
        Some(room) => out.fill(room, value.bytes().chain([0]).map(|byte| byte as c_char)),
    }
}

/// Another thread may change these during a run.
#[derive(Default)]
pub struct RunOptions {
    pub cancellation: Cancellation,
    recorded: Mutex<Recorded>,
}

/// What is only kept for the program to read back.
struct Recorded {
    verbosity: c_int,
    severity: c_int,
    tag: CString,
    entries: BTreeMap<CString, CString>,
}

impl Default for Recorded {
    fn default() -> Self {
        Self { verbosity: 0, severity: -1, tag: CString::default(), entries: BTreeMap::new() }
    }
}

impl Object for RunOptions {
    type Raw = OrtRunOptions;
}

impl RunOptions {
    fn recorded(&self) -> MutexGuard<'_, Recorded> {
        self.recorded.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub fn RunOptionsSetTerminate(options: &RunOptions) -> Result {
    options.cancellation.cancel();
    Ok(())
}

pub fn RunOptionsUnsetTerminate(options: &RunOptions) -> Result {
    options.cancellation.reset();
    Ok(())
}

pub fn RunOptionsSetRunLogVerbosityLevel(options: &RunOptions, level: c_int) -> Result {
    options.recorded().verbosity = level;
    Ok(())
}

pub fn RunOptionsGetRunLogVerbosityLevel(options: &RunOptions, out: Out<c_int>) -> Result {
    out.set(options.recorded().verbosity)
}

pub fn RunOptionsSetRunLogSeverityLevel(options: &RunOptions, level: c_int) -> Result {
    options.recorded().severity = level;
    Ok(())
}

pub fn RunOptionsGetRunLogSeverityLevel(options: &RunOptions, out: Out<c_int>) -> Result {
    out.set(options.recorded().severity)
}

pub fn RunOptionsSetRunTag(options: &RunOptions, tag: &CStr) -> Result {
    options.recorded().tag = tag.into();
    Ok(())
}

pub fn RunOptionsGetRunTag(options: &RunOptions, out: Out<*const c_char>) -> Result {
    out.set(options.recorded().tag.as_ptr())
}

pub fn AddRunConfigEntry(options: &RunOptions, key: &CStr, value: &CStr) -> Result {
    options.recorded().entries.insert(key.into(), value.into());
    Ok(())
}

pub fn GetRunConfigEntry(options: &RunOptions, key: &CStr) -> Result<*const c_char> {
    Ok(options.recorded().entries.get(key).map_or(ptr::null(), |value| value.as_ptr()))
}
