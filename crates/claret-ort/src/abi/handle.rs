//! Objects that C holds pointers to. Each starts with its type, so that a mix-up is an error.

use std::any::{TypeId, type_name};
use std::ptr;

use super::{Argument, Out};
use crate::status::{Result, invalid};

/// Something that C knows as a pointer to the opaque type `Raw`.
pub trait Object: Sized + 'static {
    type Raw;
}

#[derive(Clone)]
#[repr(C)]
pub struct Handle<T> {
    tag: TypeId,
    object: T,
}

impl<T: Object> Handle<T> {
    pub fn new(object: T) -> Self {
        Self { tag: TypeId::of::<T>(), object }
    }

    /// A pointer that C may use for as long as this stays where it is.
    pub fn lend(&self) -> *const T::Raw {
        ptr::from_ref(self).cast()
    }

    /// A pointer that C owns, until it [releases](Release) it.
    pub fn give(object: T) -> *mut T::Raw {
        Box::into_raw(Box::new(Self::new(object))).cast()
    }

    /// # Safety
    /// `raw` must be null, or point to a live object of any type.
    unsafe fn check(raw: *const T::Raw) -> Result<*mut Self> {
        let name = || type_name::<T::Raw>().trim_start_matches("ort_sys::");
        if raw.is_null() {
            return Err(invalid(format!("it is null, and must be an {}", name())));
        }
        // SAFETY: every object of the interface is at least as large as a tag.
        if unsafe { raw.cast::<TypeId>().read_unaligned() } != TypeId::of::<T>() {
            return Err(invalid(format!("it is not an {}", name())));
        }
        Ok(raw.cast_mut().cast())
    }
}

/// # Safety
/// `raw` must be null, or point to an object of any type that lives for `'a`.
pub(super) unsafe fn object<'a, T: Object>(raw: *const T::Raw) -> Result<&'a T> {
    // SAFETY: the caller promises that it is live, and its type is checked.
    Ok(unsafe { &(*Handle::<T>::check(raw)?).object })
}

impl<T: Object> Argument<*const T::Raw> for &T {
    unsafe fn read(raw: *const *const T::Raw) -> Result<Self> {
        // SAFETY: the caller promises this.
        unsafe { object(*raw) }
    }
}

impl<T: Object> Argument<*mut T::Raw> for &T {
    unsafe fn read(raw: *const *mut T::Raw) -> Result<Self> {
        // SAFETY: the caller promises this.
        unsafe { object(*raw) }
    }
}

impl<T: Object> Argument<*const T::Raw> for Option<&T> {
    unsafe fn read(raw: *const *const T::Raw) -> Result<Self> {
        // SAFETY: the caller promises this.
        let raw = unsafe { *raw };
        if raw.is_null() {
            return Ok(None);
        }
        // SAFETY: the caller promises this.
        unsafe { object(raw) }.map(Some)
    }
}

impl<T: Object> Argument<*mut T::Raw> for &mut T {
    unsafe fn read(raw: *const *mut T::Raw) -> Result<Self> {
        // SAFETY: the caller promises that the object is live, and not in use elsewhere.
        Ok(unsafe { &mut (*Handle::<T>::check(*raw)?).object })
    }
}

/// An object that C has given back, unless it passed null.
pub struct Owned<T>(Option<Box<Handle<T>>>);

impl<T: Object> Argument<*mut T::Raw> for Owned<T> {
    unsafe fn read(raw: *const *mut T::Raw) -> Result<Self> {
        // SAFETY: the caller promises that the object came from `give`, and will not use it again.
        unsafe {
            if (*raw).is_null() {
                return Ok(Self(None));
            }
            Ok(Self(Some(Box::from_raw(Handle::check(*raw)?))))
        }
    }
}

pub fn Release<T>(object: Owned<T>) -> Result {
    drop(object.0);
    Ok(())
}

impl<Raw> Out<*mut Raw> {
    /// Hands `object` over to the caller.
    pub fn give<T: Object<Raw = Raw>>(self, object: T) -> Result {
        self.set(Handle::give(object))
    }
}
