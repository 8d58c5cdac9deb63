//! Objects that C holds pointers to.
//!
//! Each starts with the dispatch table, as the loader requires, and then its kind, so that a mix-up is
//! an error. It lives for as long as the program, another object or a command refers to it.

use std::ops::Deref;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use opencl_sys::cl_icd::_cl_icd_dispatch;
use opencl_sys::*;

use super::{Address, Argument};
use crate::dispatch::TABLE;
use crate::status::{Result, require};

/// No object lies below this, where a small integer that is passed by mistake points.
const FIRST_PAGE: Address = 4096;

/// A kind of object.
pub trait Kind: Send + Sync + Sized + 'static {
    /// The error for a handle that is not of this kind. No two kinds have the same.
    const INVALID: cl_int;

    /// Called before the object is dropped.
    fn destroy(&self, _handle: Address) {}
}

#[repr(C)]
struct Head {
    table: &'static _cl_icd_dispatch,
    kind: cl_int,
    /// How many of the `Arc`'s references are the program's.
    references: AtomicU32,
}

#[repr(C)]
struct Object<T: Kind> {
    head: Head,
    body: T,
}

impl<T: Kind> Drop for Object<T> {
    fn drop(&mut self) {
        // A call with this handle now fails, and cannot bring the object back.
        // SAFETY: it is a field of ours.
        unsafe { (&raw mut self.head.kind).write_volatile(CL_SUCCESS) };
        self.body.destroy(&raw const *self as Address);
    }
}

/// A reference to an object.
pub struct Handle<T: Kind>(Arc<Object<T>>);

/// A reference that does not keep its object alive.
pub struct WeakHandle<T: Kind>(Weak<Object<T>>);

impl<T: Kind> Handle<T> {
    pub fn new(body: T) -> Self {
        let head = Head { table: &TABLE, kind: T::INVALID, references: 0.into() };
        Self(Arc::new(Object { head, body }))
    }

    /// What C knows it as.
    pub fn address(&self) -> Address {
        Arc::as_ptr(&self.0) as Address
    }

    /// Makes this reference the program's, until it is [released](release).
    pub fn give(self) -> Address {
        self.0.head.references.fetch_add(1, Relaxed);
        Arc::into_raw(self.0) as Address
    }

    /// How many references the program has.
    pub fn references(&self) -> cl_uint {
        self.0.head.references.load(Relaxed)
    }

    pub fn downgrade(&self) -> WeakHandle<T> {
        WeakHandle(Arc::downgrade(&self.0))
    }
}

impl<T: Kind> WeakHandle<T> {
    pub fn upgrade(&self) -> Option<Handle<T>> {
        self.0.upgrade().map(Handle)
    }
}

impl<T: Kind> Clone for Handle<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T: Kind> Clone for WeakHandle<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T: Kind> PartialEq for Handle<T> {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl<T: Kind> Deref for Handle<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0.body
    }
}

impl<T: Kind> Argument for Handle<T> {
    unsafe fn read(words: &[u64]) -> Result<Self> {
        let head = words[0] as *const Head;
        require(head.addr() >= FIRST_PAGE && head.is_aligned(), T::INVALID)?;
        // SAFETY: it is a live object of some driver, so it starts with a table. One with our table has
        // a head, and one of this kind is in such an `Arc`.
        unsafe {
            require(*head.cast::<*const _cl_icd_dispatch>() == &*TABLE, T::INVALID)?;
            require((*head).kind == T::INVALID, T::INVALID)?;
            Arc::increment_strong_count(head.cast::<Object<T>>());
            Ok(Self(Arc::from_raw(head.cast())))
        }
    }
}

impl<T: Kind> Argument for Option<Handle<T>> {
    unsafe fn read(words: &[u64]) -> Result<Self> {
        // SAFETY: the caller promises this.
        (words[0] != 0).then(|| unsafe { Handle::read(words) }).transpose()
    }
}

pub fn retain<T: Kind>(handle: Handle<T>) -> Result {
    handle.give();
    Ok(())
}

pub fn release<T: Kind>(handle: Handle<T>) -> Result {
    let references = &handle.0.head.references;
    references.fetch_update(Relaxed, Relaxed, |count| count.checked_sub(1)).or(Err(T::INVALID))?;
    // SAFETY: the program had a reference, which `give` left in the count.
    unsafe { Arc::decrement_strong_count(Arc::as_ptr(&handle.0)) };
    Ok(())
}
