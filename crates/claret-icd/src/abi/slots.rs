//! The C functions in the table's slots.
//!
//! Each is generic over a Rust function, whose type has no size and so needs no closure. Every argument
//! in OpenCL is an integer or a pointer, so each is widened to a *word*. A parameter of the Rust function
//! takes one word or several, such as a count and an array. A function that takes too many or too few
//! for its slot does not compile.

use std::mem;
use std::panic::{AssertUnwindSafe, catch_unwind};

use opencl_sys::*;

use super::{Address, Argument, Handle, Kind};
use crate::status::Result;

/// All that a call can give back.
pub struct Reply {
    pub address: Address,
    pub status: cl_int,
}

impl From<()> for Reply {
    fn from((): ()) -> Self {
        Self::from(0)
    }
}

impl From<Address> for Reply {
    fn from(address: Address) -> Self {
        Self { address, status: CL_SUCCESS }
    }
}

impl<T: Kind> From<Handle<T>> for Reply {
    fn from(handle: Handle<T>) -> Self {
        handle.give().into()
    }
}

/// A C return type.
pub trait Returned {
    /// Whether the status goes through a last argument, `errcode_ret`, if there is one to spare.
    const IS_POINTER: bool = false;
    fn of(reply: Reply) -> Self;
}

impl Returned for () {
    fn of(_: Reply) {}
}

impl Returned for cl_int {
    fn of(reply: Reply) -> Self {
        reply.status
    }
}

impl<T> Returned for *mut T {
    const IS_POINTER: bool = true;
    fn of(reply: Reply) -> Self {
        reply.address as Self
    }
}

fn word<Raw>(raw: Raw) -> u64 {
    const { assert!(matches!(size_of::<Raw>(), 4 | 8)) };
    // SAFETY: it is an integer or a pointer, of the size that is read.
    unsafe {
        match size_of::<Raw>() {
            4 => mem::transmute_copy::<Raw, u32>(&raw).into(),
            _ => mem::transmute_copy(&raw),
        }
    }
}

/// A Rust function that can be called with words.
pub trait Function<Arguments>: Copy {
    const WORDS: usize;

    /// # Safety
    /// As for [`Argument::read`].
    unsafe fn call(self, words: &[u64]) -> Result<Reply>;
}

/// The type of a C function.
pub trait Signature: Sized {
    /// # Safety
    /// A value of the type `F` must have existed.
    unsafe fn calling<F: Function<Arguments>, Arguments>() -> Self;
    fn failing<const STATUS: cl_int>() -> Self;
}

/// Returns `reply` from a call of which `spare` is what no parameter took.
///
/// # Safety
/// If the function returns a pointer, the last spare word must be its `errcode_ret`.
unsafe fn answer<R: Returned>(reply: Reply, spare: &[u64]) -> R {
    if let Some(&address) = spare.last().filter(|&&address| R::IS_POINTER && address != 0) {
        // SAFETY: the caller promises this.
        unsafe { (address as *mut cl_int).write(reply.status) };
    }
    R::of(reply)
}

/// Calls `F`, and lets no panic out.
///
/// # Safety
/// As for [`Argument::read`] and [`Signature::calling`].
unsafe fn guarded<F: Function<Arguments>, Arguments>(words: &[u64]) -> Reply {
    const { assert!(size_of::<F>() == 0, "a slot's function can capture nothing") };
    // SAFETY: the function is a copy of the value that existed, which has no bytes.
    let call = || unsafe { mem::zeroed::<F>().call(words) };
    let outcome = catch_unwind(AssertUnwindSafe(call)).unwrap_or(Err(CL_OUT_OF_RESOURCES));
    outcome.unwrap_or_else(|status| Reply { address: 0, status })
}

/// Implements both traits for each number of arguments, from all of these to none.
macro_rules! with_arguments {
    ($($value:ident $Type:ident)*) => {
        impl<F, Success: Into<Reply>, $($Type: Argument),*> Function<($($Type,)*)> for F
        where
            F: Fn($($Type),*) -> Result<Success> + Copy,
        {
            const WORDS: usize = 0 $(+ $Type::WORDS)*;

            #[allow(unused_mut, unused_variables, unused_assignments)]
            unsafe fn call(self, mut words: &[u64]) -> Result<Reply> {
                $(
                    // SAFETY: the caller promises this.
                    let $value = unsafe { $Type::read(words) }?;
                    words = &words[$Type::WORDS..];
                )*
                self($($value),*).map(Into::into)
            }
        }

        impl<R: Returned, $($Type),*> Signature for unsafe extern "C" fn($($Type),*) -> R {
            unsafe fn calling<F: Function<Arguments>, Arguments>() -> Self {
                unsafe extern "C" fn call<F: Function<Arguments>, Arguments, R: Returned, $($Type),*>(
                    $($value: $Type),*
                ) -> R {
                    const {
                        let spare = <[&str]>::len(&[$(stringify!($value)),*]) - F::WORDS;
                        assert!(spare <= R::IS_POINTER as usize, "the function does not fit its slot");
                    };
                    let words: &[u64] = &[$(word($value)),*];
                    // SAFETY: they are what the caller passed, and are used only in this call.
                    unsafe { answer(guarded::<F, Arguments>(words), &words[F::WORDS..]) }
                }
                call::<F, Arguments, R, $($Type),*>
            }

            fn failing<const STATUS: cl_int>() -> Self {
                unsafe extern "C" fn call<const STATUS: cl_int, R: Returned, $($Type),*>(
                    $($value: $Type),*
                ) -> R {
                    // SAFETY: each refused call that returns a pointer ends with `errcode_ret`.
                    unsafe { answer(Reply { address: 0, status: STATUS }, &[$(word($value)),*]) }
                }
                call::<STATUS, R, $($Type),*>
            }
        }

        with_fewer!($($value $Type)*);
    };
}
macro_rules! with_fewer {
    () => {};
    ($value:ident $Type:ident $($rest:ident)*) => { with_arguments!($($rest)*); };
}
with_arguments!(
    a1 A1 a2 A2 a3 A3 a4 A4 a5 A5 a6 A6 a7 A7 a8 A8 a9 A9 a10 A10 a11 A11 a12 A12 a13 A13 a14 A14
);

/// `function`, for C to call.
pub fn slot<C: Signature, F: Function<Arguments>, Arguments>(_function: F) -> Option<C> {
    // SAFETY: here is such a value.
    Some(unsafe { C::calling::<F, Arguments>() })
}

/// A function that only fails with `STATUS`.
pub fn refusal<const STATUS: cl_int, C: Signature>() -> Option<C> {
    Some(C::failing::<STATUS>())
}
