//! Finds platforms and devices, and asks them questions.

use std::ffi::{CStr, c_char, c_void};
use std::ptr;
use std::sync::OnceLock;

use cl3::device::{CL_DEVICE_TYPE_ALL, get_device_data, get_device_ids};
use cl3::ext::CL_PLATFORM_VENDOR;
use cl3::platform::{get_platform_data, get_platform_ids};

use super::{Threading, loader};
use crate::{Error, Result};

/// A root device and its platform. Their handles are valid for the life of the process.
#[derive(Clone, Copy, Debug)]
pub(crate) struct DeviceId {
    platform: *mut c_void,
    device: *mut c_void,
}

// SAFETY: calls on platforms and devices are thread-safe.
unsafe impl Send for DeviceId {}
// SAFETY: as above.
unsafe impl Sync for DeviceId {}

impl DeviceId {
    pub(super) fn raw(self) -> *mut c_void {
        self.device
    }

    fn ask(self, property: u32) -> std::result::Result<Vec<u8>, i32> {
        Threading::UNKNOWN.call(|| get_device_data(self.device, property))
    }

    /// A text property; empty if the query fails.
    pub(crate) fn text(self, property: u32) -> String {
        text(self.ask(property))
    }

    /// A text property of the platform; empty if the query fails.
    pub(crate) fn platform_text(self, property: u32) -> String {
        text(Threading::UNKNOWN.call(|| get_platform_data(self.platform, property)))
    }

    /// A function of one of the platform's extensions.
    ///
    /// # Safety
    /// `F` must be a pointer to a function of its signature.
    pub(super) unsafe fn function<F>(self, name: &CStr) -> Option<F> {
        let loader = loader().ok()?;
        let find = || loader.clGetExtensionFunctionAddressForPlatform(self.platform, name.as_ptr());
        let address = Threading::UNKNOWN.call(find).filter(|address| !address.is_null())?;
        // SAFETY: the caller promises this.
        Some(unsafe { std::mem::transmute_copy(&address) })
    }

    /// An integer property of either size.
    pub(crate) fn number(self, property: u32) -> Option<u64> {
        integer(&self.ask(property).ok()?)
    }

    /// A property that is an array of `size_t`.
    pub(crate) fn sizes(self, property: u32) -> Vec<u64> {
        let bytes = self.ask(property).unwrap_or_default();
        bytes.chunks(size_of::<usize>()).filter_map(integer).collect()
    }
}

fn integer(bytes: &[u8]) -> Option<u64> {
    let from_32_bits = || bytes.try_into().ok().map(|bytes| u32::from_ne_bytes(bytes).into());
    bytes.try_into().ok().map(u64::from_ne_bytes).or_else(from_32_bits)
}

pub(super) fn text(answer: std::result::Result<Vec<u8>, i32>) -> String {
    String::from_utf8_lossy(&answer.unwrap_or_default()).trim_end_matches('\0').trim().to_owned()
}

/// The devices of every platform. Found once, since drivers start up badly when threads race.
pub(crate) fn device_ids() -> Result<&'static [DeviceId]> {
    static FOUND: OnceLock<Result<Vec<DeviceId>>> = OnceLock::new();
    super::OWNER.get_or_init(std::process::id);
    // The thread that would finish the search is not in this process.
    if super::is_inherited() && FOUND.get().is_none() {
        let reason = "this process was forked while the drivers were starting".into();
        return Err(Error::Unusable { device: "OpenCL".into(), reason });
    }
    FOUND.get_or_init(find_devices).as_deref().map_err(Error::clone)
}

fn find_devices() -> Result<Vec<DeviceId>> {
    point_to_loader();
    loader()?;
    let mut platforms = get_platform_ids().unwrap_or_default();
    let is_nvidia =
        |&id: &*mut c_void| text(get_platform_data(id, CL_PLATFORM_VENDOR)).contains("NVIDIA");
    // Containers often have NVIDIA's driver but not the file that registers it. Someone who has
    // told the loader which drivers to use gets no others.
    let is_told = std::env::var_os("OCL_ICD_VENDORS").is_some() || preloaded_simulator().is_some();
    if !platforms.iter().any(is_nvidia) && !is_told {
        platforms.extend(unregistered_platform("libnvidia-opencl.so.1"));
    }
    if platforms.is_empty() {
        return Err(Error::NoDriver);
    }
    let devices_of = |platform| {
        let devices = get_device_ids(platform, CL_DEVICE_TYPE_ALL).unwrap_or_default();
        devices.into_iter().map(move |device| DeviceId { platform, device })
    };
    Ok(platforms.into_iter().flat_map(devices_of).collect())
}

/// Where the loader is when it lacks the name that `cl3` tries: Android has no versioned names, and
/// neither have some boards. Windows and macOS have one place each, which `cl3` knows.
const OTHER_LOADERS: &[&str] = if cfg!(target_os = "android") {
    &[
        "libOpenCL.so",
        "/vendor/lib64/libOpenCL.so",
        "/system/vendor/lib64/libOpenCL.so",
        "/vendor/lib64/egl/libGLES_mali.so",
        "/vendor/lib64/libPVROCL.so",
        "/vendor/lib/libOpenCL.so",
    ]
} else if cfg!(target_os = "linux") {
    &["libOpenCL.so", "libmali.so"]
} else {
    &[]
};

/// The library that the `oclgrind` command preloads to stand in for the loader. No other driver can
/// be used beside it: PoCL's compiler would run Oclgrind's copy of Clang, and crash.
fn preloaded_simulator() -> Option<String> {
    let libraries = std::env::var("LD_PRELOAD").ok()?;
    libraries.split([':', ' ']).find(|name| name.ends_with("liboclgrind-rt.so")).map(Into::into)
}

/// Names any unusual loader in the variable that is `cl3`'s only way to be told.
fn point_to_loader() {
    const VARIABLE: &str = "OPENCL_DYLIB_PATH";
    // A library that is a driver too must never be unloaded.
    let opens = |name: &&str| dlopen2::raw::Library::open(name).map(std::mem::forget).is_ok();
    let other = || {
        if opens(&"libOpenCL.so.1") {
            None
        } else {
            OTHER_LOADERS.iter().copied().find(opens).map(Into::into)
        }
    };
    if std::env::var_os(VARIABLE).is_none()
        && let Some(name) = preloaded_simulator().or_else(other)
    {
        // SAFETY: Rust's own reads of the environment take the same lock. Only C code that reads
        // it on another thread at this moment could race, and this happens once in a process.
        unsafe { std::env::set_var(VARIABLE, name) };
    }
}

/// Asks a driver for its platform as the loader would (`cl_khr_icd`). The loader can then serve
/// it too, because every OpenCL object carries its driver's dispatch table.
fn unregistered_platform(library: &str) -> Option<*mut c_void> {
    type ListPlatforms = unsafe extern "system" fn(u32, *mut *mut c_void, *mut u32) -> i32;
    type FindFunction = unsafe extern "system" fn(*const c_char) -> Option<ListPlatforms>;
    const LIST: &CStr = c"clIcdGetPlatformIDsKHR";

    // A driver that has started must never be unloaded.
    let library = std::mem::ManuallyDrop::new(dlopen2::raw::Library::open(library).ok()?);
    let mut platform = ptr::null_mut();
    let mut count = 0;
    // SAFETY: `cl_khr_icd` gives both functions these signatures, and there is room for the one
    // platform that is asked for.
    let status = unsafe {
        let find: FindFunction = library.symbol("clGetExtensionFunctionAddress").ok()?;
        find(LIST.as_ptr())?(1, &mut platform, &mut count)
    };
    (status == 0 && count > 0).then_some(platform)
}
