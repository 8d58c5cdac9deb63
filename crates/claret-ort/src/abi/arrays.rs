//! Arrays whose length is another argument, and what the pointers in them stand for.
//!
//! The caller's promise about an array covers the strings, buffers and objects that it points to.

use std::ffi::{CStr, c_char, c_void};
use std::path::PathBuf;
use std::ptr::NonNull;
use std::slice;

use ort_sys::os_char;

use super::arguments::{c_string, path, text};
use super::handle::object;
use super::{Argument, Object};
use crate::status::{Result, invalid};

/// Checks that `start` can be that of an array of `len` elements. An empty one may be null.
fn checked<T>(start: *mut T, len: usize, what: &str) -> Result<NonNull<T>> {
    match NonNull::new(start) {
        _ if len == 0 => Ok(NonNull::dangling()),
        None => Err(invalid(format!("the array of {len} {what} is null"))),
        Some(_) if !start.is_aligned() => Err(invalid(format!("the {what} are not aligned"))),
        Some(_) if len > isize::MAX as usize / size_of::<T>() => {
            Err(invalid(format!("there cannot be {len} {what}")))
        }
        Some(start) => Ok(start),
    }
}

/// # Safety
/// `start` must be null, or point to `len` elements that stay as they are for `'a`.
unsafe fn elements<'a, T>(start: *const T, len: usize, what: &str) -> Result<&'a [T]> {
    let start = checked(start.cast_mut(), len, what)?;
    // SAFETY: it is aligned and not null, and the caller promises the rest.
    Ok(unsafe { slice::from_raw_parts(start.as_ptr(), len) })
}

/// An array that is only read.
pub struct Array<T>(*const T);

impl<T> Argument<*const T> for Array<T> {
    unsafe fn read(raw: *const *const T) -> Result<Self> {
        // SAFETY: the caller promises this.
        Ok(Self(unsafe { *raw }))
    }
}

impl<T> Argument<*mut T> for Array<T> {
    unsafe fn read(raw: *const *mut T) -> Result<Self> {
        // SAFETY: the caller promises this.
        Ok(Self(unsafe { *raw }))
    }
}

impl Argument<*const c_void> for Array<u8> {
    unsafe fn read(raw: *const *const c_void) -> Result<Self> {
        // SAFETY: the caller promises this.
        Ok(Self(unsafe { *raw }.cast()))
    }
}

impl<T> Array<T> {
    /// The elements, given the length that the caller passed, and what errors call them.
    pub fn slice(&self, len: usize, what: &str) -> Result<&[T]> {
        // SAFETY: there are so many, as was promised when this was read.
        unsafe { elements(self.0, len, what) }
    }
}

impl Array<*const c_char> {
    /// The strings, which are any bytes.
    pub fn strings(&self, len: usize, what: &str) -> Result<impl Iterator<Item = Result<&CStr>>> {
        // SAFETY: each is null or a live string, as was promised when this was read.
        Ok(self.slice(len, what)?.iter().map(|&raw| unsafe { c_string(raw) }))
    }

    /// The strings, which must be UTF-8.
    pub fn texts(&self, len: usize, what: &str) -> Result<impl Iterator<Item = Result<&str>>> {
        // SAFETY: each is null or a live string, as was promised when this was read.
        Ok(self.slice(len, what)?.iter().map(|&raw| unsafe { text(raw) }))
    }
}

impl Array<*const os_char> {
    pub fn paths(&self, len: usize, what: &str) -> Result<Vec<PathBuf>> {
        // SAFETY: each is null or a live path, as was promised when this was read.
        self.slice(len, what)?.iter().map(|&raw| unsafe { path(raw) }).collect()
    }
}

impl Array<*mut c_char> {
    /// The buffers, given the `sizes` that the caller passed.
    pub fn buffers(&self, sizes: &[usize], what: &str) -> Result<Vec<&[u8]>> {
        let mut buffers = Vec::new();
        for (&start, &size) in self.slice(sizes.len(), what)?.iter().zip(sizes) {
            // SAFETY: it is null or has so many bytes, as was promised when this was read.
            buffers.push(unsafe { elements(start.cast::<u8>(), size, "bytes") }?);
        }
        Ok(buffers)
    }
}

impl<Raw> Array<*const Raw> {
    pub fn objects<T: Object<Raw = Raw>>(
        &self,
        len: usize,
        what: &str,
    ) -> Result<impl Iterator<Item = Result<&T>>> {
        // SAFETY: each is null or a live object, as was promised when this was read.
        Ok(self.slice(len, what)?.iter().map(|&raw| unsafe { object::<T>(raw) }))
    }
}

/// An array that results go in.
pub struct ArrayOut<T>(*mut T);

impl<T> Argument<*mut T> for ArrayOut<T> {
    unsafe fn read(raw: *const *mut T) -> Result<Self> {
        // SAFETY: the caller promises this.
        Ok(Self(unsafe { *raw }))
    }
}

impl Argument<*mut c_void> for ArrayOut<u8> {
    unsafe fn read(raw: *const *mut c_void) -> Result<Self> {
        // SAFETY: the caller promises this.
        Ok(Self(unsafe { *raw }.cast()))
    }
}

impl<T> ArrayOut<T> {
    pub fn start(&self) -> *mut T {
        self.0
    }

    /// A copy of what it holds already.
    pub fn contents(&self, len: usize, what: &str) -> Result<Vec<T>>
    where
        T: Copy,
    {
        // SAFETY: there are so many, as was promised when this was read.
        Ok(unsafe { elements(self.0, len, what) }?.to_vec())
    }

    /// Writes `results`, or as many as there is `room` for by what the caller passed.
    pub fn fill(&self, room: usize, results: impl IntoIterator<Item = T>) -> Result {
        for (at, result) in results.into_iter().take(room).enumerate() {
            let start = checked(self.0, room, "results")?;
            // SAFETY: there is so much room, as was promised when this was read.
            unsafe { start.add(at).write(result) };
        }
        Ok(())
    }
}

impl<Raw> ArrayOut<*mut Raw> {
    /// The objects that it holds already, with `None` for null.
    pub fn objects<'a, T: Object<Raw = Raw> + 'a>(
        &'a self,
        len: usize,
        what: &str,
    ) -> Result<impl Iterator<Item = Option<Result<&'a T>>>> {
        let handles = self.contents(len, what)?.into_iter();
        // SAFETY: each is null or a live object, as was promised when this was read.
        Ok(handles.map(|raw| (!raw.is_null()).then(|| unsafe { object::<T>(raw) })))
    }
}
