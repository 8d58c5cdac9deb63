//! Choosing a device, by claret's names or by ONNX Runtime's execution providers.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{c_char, c_int};
use std::io::{self, Write};
use std::sync::{Mutex, PoisonError};

use claret::Device;
use ort_sys::{OrtCUDAProviderOptionsV2, OrtTensorRTProviderOptionsV2};

use crate::abi::{Array, Object, Out, Unused};
use crate::allocator::Allocator;
use crate::options::SessionOptions;
use crate::status::Result;

/// What a provider runs on.
#[derive(Clone, Copy, Default)]
pub enum Provider {
    #[default]
    Cpu,
    Accelerator,
}

/// The device of `CLARET_DEVICE`, or else the one that is `named`, or else that of `provider`.
pub fn choose_device(named: Option<&str>, provider: Provider) -> Result<Device> {
    /// One instance of each, so that sessions share its kernels and read each other's tensors.
    static INSTANCES: Mutex<BTreeMap<String, Device>> = Mutex::new(BTreeMap::new());

    let variable = std::env::var("CLARET_DEVICE").ok().filter(|choice| !choice.is_empty());
    let choice = variable.as_deref().or(named).unwrap_or(match provider {
        Provider::Cpu => "host",
        Provider::Accelerator => "auto",
    });
    let mut instances = INSTANCES.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(device) = instances.get(choice) {
        return Ok(device.clone());
    }
    let device = Device::select(choice)?;
    let device = instances.entry(device.id()).or_insert(device).clone();
    instances.insert(choice.into(), device.clone());
    Ok(device)
}

/// A provider's name, which has a long form and a short one, as it is compared.
fn short_name(name: &str) -> String {
    name.trim_end_matches("ExecutionProvider").to_lowercase()
}

/// Warns of each provider that was asked for by name, and is not what runs a session on `device`.
pub fn warn_of_unavailable(names: &BTreeSet<String>, device: &Device) {
    for name in names {
        match &*short_name(name) {
            "cpu" => {}
            "opencl" if device.driver().is_some() => {}
            // A program with no standard error still gets its session.
            _ => drop(writeln!(
                io::stderr(),
                "warning: the provider {name:?} is not available; claret runs the model on {} ({})",
                device.id(),
                device.name()
            )),
        }
    }
}

pub fn GetAvailableProviders(out: Out<*mut *mut c_char>, count: Out<c_int>) -> Result {
    let names: &[&str] = match choose_device(None, Provider::Cpu)?.driver() {
        Some(_) => &["OpenCLExecutionProvider", "CPUExecutionProvider"],
        None => &["CPUExecutionProvider"],
    };
    out.set(Allocator::own().strings(names)?)?;
    count.set(names.len() as c_int)
}

pub fn ReleaseAvailableProviders(names: Array<*mut c_char>, count: c_int) -> Result {
    let names = names.slice(count.max(0) as usize, "names")?;
    // SAFETY: the caller of the C function promises that they are from `GetAvailableProviders`.
    unsafe {
        for &name in names {
            Allocator::own().free(name);
        }
        if !names.is_empty() {
            Allocator::own().free(names.as_ptr().cast_mut());
        }
    }
    Ok(())
}

pub fn AppendCpuProvider(options: &mut SessionOptions, _settings: Unused) -> Result {
    options.provider.get_or_insert(Provider::Cpu);
    Ok(())
}

pub fn AppendGpuProvider(options: &mut SessionOptions, _settings: Unused) -> Result {
    options.provider.get_or_insert(Provider::Accelerator);
    Ok(())
}

pub fn SessionOptionsAppendExecutionProvider(
    options: &mut SessionOptions,
    name: &str,
    _keys: Unused,
    _values: Unused,
    _count: Unused,
) -> Result {
    options.provider_names.insert(name.into());
    match &*short_name(name) {
        "cpu" | "azure" | "dnnl" | "xnnpack" => AppendCpuProvider(options, Unused),
        _ => AppendGpuProvider(options, Unused),
    }
}

#[derive(Default)]
pub struct CudaOptions;

impl Object for CudaOptions {
    type Raw = OrtCUDAProviderOptionsV2;
}

#[derive(Default)]
pub struct TensorRtOptions;

impl Object for TensorRtOptions {
    type Raw = OrtTensorRTProviderOptionsV2;
}

pub fn UpdateProviderOptions<T: Object>(
    _: &T,
    _keys: Unused,
    _values: Unused,
    _count: Unused,
) -> Result {
    Ok(())
}
