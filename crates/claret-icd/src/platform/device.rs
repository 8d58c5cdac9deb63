//! The one device, and its clock.

use std::sync::{LazyLock, OnceLock};
use std::time::Instant;

use claret_host::Host;
use opencl_sys::*;

use super::Platform;
pub use super::device_info::info;
use crate::abi::{Address, Handle, Kind, List, ListOut, Out};
use crate::status::{Result, require};

pub struct Device;

impl Kind for Device {
    const INVALID: cl_int = CL_INVALID_DEVICE;
}

pub static DEVICE: LazyLock<Handle<Device>> = LazyLock::new(|| Handle::new(Device));

/// What runs kernels. Its threads start at the first call.
pub fn host() -> Result<&'static Host> {
    static HOST: OnceLock<Option<Host>> = OnceLock::new();
    HOST.get_or_init(|| Host::new(None).ok()).as_ref().ok_or(CL_OUT_OF_RESOURCES)
}

/// The time in nanoseconds, on the clock that the host and the device share. It is never 0.
pub fn now() -> cl_ulong {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    START.elapsed().as_nanos() as cl_ulong + 1
}

/// Checks that the device is of one of these types.
pub fn check_type(types: cl_device_type) -> Result {
    let own = CL_DEVICE_TYPE_CPU | CL_DEVICE_TYPE_DEFAULT;
    let known = own | CL_DEVICE_TYPE_GPU | CL_DEVICE_TYPE_ACCELERATOR | CL_DEVICE_TYPE_CUSTOM;
    let is_all = types & CL_DEVICE_TYPE_ALL == CL_DEVICE_TYPE_ALL;
    require(is_all || (types != 0 && types & !known == 0), CL_INVALID_DEVICE_TYPE)?;
    require(types & own != 0, CL_DEVICE_NOT_FOUND)
}

/// Checks that each of `devices` is the device.
pub fn check_all(devices: List) -> Result {
    devices.handles::<Device, Vec<_>>().map(drop)
}

pub fn list(
    _: Option<Handle<Platform>>,
    types: cl_device_type,
    devices: ListOut<Address>,
) -> Result {
    require(!devices.is_unwanted(), CL_INVALID_VALUE)?;
    devices.count.set(0);
    check_type(types)?;
    devices.set(&[DEVICE.address()]);
    Ok(())
}

pub fn read_timers<const N: usize>(_: Handle<Device>, times: [Out<cl_ulong>; N]) -> Result {
    require(!times.iter().any(|time| time.is_null()), CL_INVALID_VALUE)?;
    let now = now();
    for time in times {
        time.set(now);
    }
    Ok(())
}
