//! The Rust types of arguments, and the C types that each is read from.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::path::PathBuf;
use std::ptr::NonNull;

use ort_sys as sys;

use crate::status::{Result, invalid};

/// A Rust type that an argument of the C type `Raw` is read as.
pub trait Argument<Raw>: Sized {
    /// # Safety
    /// `raw` must point to what a C caller passed, and the result must not outlive that call. The
    /// caller must have kept [the interface's promises](super).
    unsafe fn read(raw: *const Raw) -> Result<Self>;
}

/// An argument that has no effect here.
pub struct Unused;

impl<Raw> Argument<Raw> for Unused {
    unsafe fn read(_: *const Raw) -> Result<Self> {
        Ok(Self)
    }
}

macro_rules! as_they_are {
    ($($plain:ty),*) => {$(
        impl Argument<$plain> for $plain {
            unsafe fn read(raw: *const $plain) -> Result<Self> {
                // SAFETY: the caller promises this.
                Ok(unsafe { *raw })
            }
        }
    )*};
}
as_they_are!(usize, i64, c_int, u32, *mut c_void, sys::RunAsyncCallbackFn);

/// The number of an enumerator. C may pass any, which a Rust enum must not hold.
pub type Code = i32;

macro_rules! as_codes {
    ($($enumeration:ident),*) => {$(
        impl Argument<sys::$enumeration> for Code {
            unsafe fn read(raw: *const sys::$enumeration) -> Result<Self> {
                // SAFETY: the enum is represented as a code.
                Ok(unsafe { *raw.cast() })
            }
        }

        impl Argument<*mut sys::$enumeration> for Out<Code> {
            unsafe fn read(raw: *const *mut sys::$enumeration) -> Result<Self> {
                // SAFETY: the enum is represented as a code.
                unsafe { Self::read(raw.cast::<*mut Code>()) }
            }
        }
    )*};
}
as_codes!(
    ExecutionMode,
    ONNXTensorElementDataType,
    ONNXType,
    OrtAllocatorType,
    OrtDeviceMemoryType,
    OrtErrorCode,
    OrtMemType,
    OrtMemoryInfoDeviceType
);

/// # Safety
/// `raw` must be null, or point to a string that ends, and that stays as it is for `'a`.
pub(super) unsafe fn c_string<'a>(raw: *const c_char) -> Result<&'a CStr> {
    if raw.is_null() {
        return Err(invalid("it is null, and must be a string"));
    }
    // SAFETY: the caller promises this.
    Ok(unsafe { CStr::from_ptr(raw) })
}

/// A name or a setting.
///
/// # Safety
/// As for [`c_string`].
pub(super) unsafe fn text<'a>(raw: *const c_char) -> Result<&'a str> {
    // SAFETY: the caller promises this.
    let string = unsafe { c_string(raw) }?;
    string.to_str().map_err(|_| invalid(format!("{string:?} is not UTF-8")))
}

impl Argument<*const c_char> for &CStr {
    unsafe fn read(raw: *const *const c_char) -> Result<Self> {
        // SAFETY: the caller promises this.
        unsafe { c_string(*raw) }
    }
}

impl Argument<*const c_char> for Option<&CStr> {
    unsafe fn read(raw: *const *const c_char) -> Result<Self> {
        // SAFETY: the caller promises this.
        Ok(unsafe { c_string(*raw) }.ok())
    }
}

impl Argument<*const c_char> for &str {
    unsafe fn read(raw: *const *const c_char) -> Result<Self> {
        // SAFETY: the caller promises this.
        unsafe { text(*raw) }
    }
}

/// # Safety
/// As for [`c_string`].
#[cfg(unix)]
pub(super) unsafe fn path(raw: *const sys::os_char) -> Result<PathBuf> {
    use std::os::unix::ffi::OsStrExt;
    // SAFETY: the caller promises this.
    let string = unsafe { c_string(raw) }?;
    Ok(std::ffi::OsStr::from_bytes(string.to_bytes()).into())
}

/// # Safety
/// As for [`c_string`].
#[cfg(windows)]
pub(super) unsafe fn path(raw: *const sys::os_char) -> Result<PathBuf> {
    use std::os::windows::ffi::OsStringExt;
    if raw.is_null() {
        return Err(invalid("it is null, and must be a path"));
    }
    // SAFETY: the caller promises this, and nothing past the end is read.
    let units = (0..).map(|at| unsafe { *raw.add(at) }).take_while(|&unit| unit != 0);
    Ok(std::ffi::OsString::from_wide(&Vec::from_iter(units)).into())
}

impl Argument<*const sys::os_char> for PathBuf {
    unsafe fn read(raw: *const *const sys::os_char) -> Result<Self> {
        // SAFETY: the caller promises this.
        unsafe { path(*raw) }
    }
}

/// Where a result goes.
pub struct Out<T>(NonNull<T>);

impl<T> Argument<*mut T> for Out<T> {
    unsafe fn read(raw: *const *mut T) -> Result<Self> {
        // SAFETY: the caller promises this.
        let place = NonNull::new(unsafe { *raw });
        place.map(Self).ok_or_else(|| invalid("it is null, and must point to room for a result"))
    }
}

impl<T> Out<T> {
    /// It cannot fail, and gives a result only so that a function can end with it.
    pub fn set(self, value: T) -> Result {
        // SAFETY: there is room, as was promised when this was read.
        unsafe { self.0.write(value) };
        Ok(())
    }
}
