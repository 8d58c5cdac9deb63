//! The program's own functions, which the driver calls.

use std::mem;
use std::sync::Mutex;

use claret_kernel::lock;
use opencl_sys::*;

use super::{Address, Argument};
use crate::status::{Result, require};

/// A function, and the data that is its last argument.
#[derive(Clone, Copy)]
pub struct Callback {
    function: Address,
    data: Address,
}

impl Argument for Option<Callback> {
    const WORDS: usize = 2;

    unsafe fn read(words: &[u64]) -> Result<Self> {
        let callback = Callback { function: words[0] as Address, data: words[1] as Address };
        require(callback.function != 0 || callback.data == 0, CL_INVALID_VALUE)?;
        Ok((callback.function != 0).then_some(callback))
    }
}

impl Argument for Callback {
    const WORDS: usize = 2;

    unsafe fn read(words: &[u64]) -> Result<Self> {
        // SAFETY: the caller promises this.
        unsafe { Option::read(words) }?.ok_or(CL_INVALID_VALUE)
    }
}

macro_rules! calls {
    ($($(#[$doc:meta])* $name:ident($($argument:ident: $Type:ty),*);)*) => {
        impl Callback {$(
            $(#[$doc])*
            pub fn $name(self, $($argument: $Type),*) {
                type Function = unsafe extern "system" fn($($Type,)* Address);
                // SAFETY: the C caller passed a function of the type that its call specifies.
                unsafe { mem::transmute::<Address, Function>(self.function)($($argument,)* self.data) }
            }
        )*}
    };
}
calls! {
    /// For a destructor, or the end of a build.
    about_object(handle: Address);
    /// For `clSetEventCallback`.
    about_event(event: Address, status: cl_int);
    /// For `clCreateContext`.
    about_error(message: *const u8, details: Address, detail_bytes: usize);
    /// For `clEnqueueSVMFree`.
    to_free(queue: Address, count: cl_uint, pointers: *mut Address);
}

/// What to call when an object goes.
#[derive(Default)]
pub struct Destructors(Mutex<Vec<Callback>>);

impl Destructors {
    pub fn add(&self, callback: Callback) -> Result {
        lock(&self.0).push(callback);
        Ok(())
    }

    pub fn is_empty(&self) -> bool {
        lock(&self.0).is_empty()
    }

    /// Calls the latest first.
    pub fn call(&self, handle: Address) {
        let callbacks = mem::take(&mut *lock(&self.0));
        for callback in callbacks.into_iter().rev() {
            callback.about_object(handle);
        }
    }
}
