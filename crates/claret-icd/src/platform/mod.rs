//! The one platform.

pub mod device;
mod device_info;
pub mod limits;

use std::sync::LazyLock;

use opencl_sys::*;

use crate::abi::{Address, Handle, Info, Kind, ListOut, Text};
use crate::dispatch::TABLE;
use crate::status::{Result, require};

const NAME: &str = "claret";
const PROFILE: &str = "FULL_PROFILE";
const VERSION: &str = concat!("OpenCL 3.0 claret ", env!("CARGO_PKG_VERSION"));
const EXTENSIONS: &[&str] = &["cl_khr_icd"];

pub struct Platform;

impl Kind for Platform {
    const INVALID: cl_int = CL_INVALID_PLATFORM;
}

pub static PLATFORM: LazyLock<Handle<Platform>> = LazyLock::new(|| Handle::new(Platform));

fn version(major: cl_uint, minor: cl_uint) -> cl_version {
    make_version(major, minor, 0)
}

fn named_version(name: &str, version: cl_version) -> cl_name_version {
    let mut named = cl_name_version { version, name: [0; CL_NAME_VERSION_MAX_NAME_SIZE] };
    named.name[..name.len()].copy_from_slice(name.as_bytes());
    named
}

fn all_at(version: cl_version, names: &[&str]) -> Vec<cl_name_version> {
    names.iter().map(|name| named_version(name, version)).collect()
}

pub fn list(platforms: ListOut<Address>) -> Result {
    require(!platforms.is_unwanted(), CL_INVALID_VALUE)?;
    platforms.set(&[PLATFORM.address()]);
    Ok(())
}

pub fn info(_: Option<Handle<Platform>>, info: Info) -> Result {
    match info.name {
        CL_PLATFORM_NAME | CL_PLATFORM_VENDOR => info.text(NAME),
        CL_PLATFORM_PROFILE => info.text(PROFILE),
        CL_PLATFORM_VERSION => info.text(VERSION),
        CL_PLATFORM_NUMERIC_VERSION => info.value(version(3, 0)),
        CL_PLATFORM_EXTENSIONS => info.text(EXTENSIONS.join(" ")),
        CL_PLATFORM_EXTENSIONS_WITH_VERSION => info.array(&all_at(version(1, 0), EXTENSIONS)),
        CL_PLATFORM_HOST_TIMER_RESOLUTION => info.value::<cl_ulong>(1),
        CL_PLATFORM_ICD_SUFFIX_KHR => info.text("CLARET"),
        _ => Err(CL_INVALID_VALUE),
    }
}

pub fn function_address(name: Text) -> Result<Address> {
    Ok(match name.bytes() {
        Some(b"clIcdGetPlatformIDsKHR") => TABLE.clGetPlatformIDs.map_or(0, |it| it as Address),
        // The ocl-icd loader asks for this too.
        Some(b"clGetPlatformInfo") => TABLE.clGetPlatformInfo.map_or(0, |it| it as Address),
        _ => 0,
    })
}
