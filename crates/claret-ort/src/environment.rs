//! `OrtEnv`, and the objects that set up parts which claret does not have.
//!
//! claret writes no log, sends no telemetry and plans its own memory, so such settings have no effect.

use std::ffi::{c_char, c_int};
use std::ptr;

use ort_sys::{
    OrtArenaCfg, OrtEnv, OrtEpDevice, OrtPrepackedWeightsContainer, OrtThreadingOptions,
};

use crate::abi::{Object, Out, Unused};
use crate::options::thread_count;
use crate::status::Result;

#[derive(Default)]
pub struct Environment {
    /// For sessions that have no threads of their own. With 0 there is one for each core.
    pub threads: usize,
}

impl Object for Environment {
    type Raw = OrtEnv;
}

#[derive(Default)]
pub struct ThreadingOptions {
    threads: usize,
}

impl Object for ThreadingOptions {
    type Raw = OrtThreadingOptions;
}

#[derive(Default)]
pub struct ArenaConfig;

impl Object for ArenaConfig {
    type Raw = OrtArenaCfg;
}

#[derive(Default)]
pub struct PrepackedWeights;

impl Object for PrepackedWeights {
    type Raw = OrtPrepackedWeightsContainer;
}

/// Makes an object whose `Create` function takes no arguments.
pub fn Create<T: Object + Default>(out: Out<*mut T::Raw>) -> Result {
    out.give(T::default())
}

/// Accepts a switch of an object that has no effect.
pub fn Accept<T: Object>(_: &T) -> Result {
    Ok(())
}

/// Accepts a setting of an object that has no effect.
pub fn AcceptSetting<T: Object>(_: &T, _: Unused) -> Result {
    Ok(())
}

type Created = Out<*mut OrtEnv>;

pub fn CreateEnv(_severity: Unused, _log_id: Unused, out: Created) -> Result {
    out.give(Environment::default())
}

pub fn CreateEnvWithOptions(_options: Unused, out: Created) -> Result {
    out.give(Environment::default())
}

pub fn CreateEnvWithCustomLogger(
    _logger: Unused,
    _logger_state: Unused,
    _severity: Unused,
    _log_id: Unused,
    out: Created,
) -> Result {
    out.give(Environment::default())
}

pub fn CreateEnvWithGlobalThreadPools(
    _severity: Unused,
    _log_id: Unused,
    threading: &ThreadingOptions,
    out: Created,
) -> Result {
    out.give(Environment { threads: threading.threads })
}

pub fn CreateEnvWithCustomLoggerAndGlobalThreadPools(
    _logger: Unused,
    _logger_state: Unused,
    severity: Unused,
    log_id: Unused,
    threading: &ThreadingOptions,
    out: Created,
) -> Result {
    CreateEnvWithGlobalThreadPools(severity, log_id, threading, out)
}

pub fn SetGlobalIntraOpNumThreads(threading: &mut ThreadingOptions, threads: c_int) -> Result {
    threading.threads = thread_count(threads)?;
    Ok(())
}

pub fn CreateArenaCfg(
    _most_bytes: Unused,
    _strategy: Unused,
    _first_chunk: Unused,
    _most_waste: Unused,
    out: Out<*mut OrtArenaCfg>,
) -> Result {
    out.give(ArenaConfig)
}

pub fn CreateArenaCfgV2(
    _keys: Unused,
    _values: Unused,
    _count: Unused,
    out: Out<*mut OrtArenaCfg>,
) -> Result {
    out.give(ArenaConfig)
}

pub fn CreateAndRegisterAllocator(_: &Environment, _memory: Unused, _arena: Unused) -> Result {
    Ok(())
}

/// No provider is a plug-in, so there are none of their devices.
pub fn GetEpDevices(
    _: &Environment,
    devices: Out<*const *const OrtEpDevice>,
    count: Out<usize>,
) -> Result {
    devices.set(ptr::dangling())?;
    count.set(0)
}

pub fn GetBuildInfoString() -> Result<*const c_char> {
    Ok(concat!("claret ", env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast())
}
