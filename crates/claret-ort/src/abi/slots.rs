//! The C functions in the table's slots.
//!
//! Each is generic over a Rust function, whose type has no size and so needs no closure. The slot's
//! own type gives the C types, so a function that does not fit its slot does not compile.

use std::mem::{self, MaybeUninit};
use std::ptr;

use ort_sys as sys;

use super::Argument;
use crate::status::{Result, Status, unsupported};

/// A C return type.
pub trait Returned {
    /// What the Rust function gives.
    type Success;
    fn success(value: Self::Success) -> Self;
    fn failure(status: Status) -> Self;
}

impl Returned for sys::OrtStatusPtr {
    type Success = ();
    fn success((): ()) -> Self {
        Self::default()
    }
    fn failure(status: Status) -> Self {
        status.into()
    }
}

/// A function that returns no status cannot say why it failed.
macro_rules! neutral {
    ($([$($generic:ident)?] $returned:ty => $failure:expr,)*) => {$(
        impl<$($generic)?> Returned for $returned {
            type Success = Self;
            fn success(value: Self) -> Self {
                value
            }
            fn failure(_: Status) -> Self {
                $failure
            }
        }
    )*};
}
neutral! {
    [T] *const T => ptr::null(),
    [T] *mut T => ptr::null_mut(),
    [] () => {},
    [] bool => false,
    [] u32 => 0,
    [] i64 => 0,
    [] usize => 0,
    [] sys::OrtErrorCode => Self::ORT_FAIL,
    [] sys::OrtHardwareDeviceType => Self::OrtHardwareDeviceType_CPU,
    [] sys::OrtDeviceMemoryType => Self::OrtDeviceMemoryType_DEFAULT,
}

/// A function that gives a slot's name.
pub trait Name: Fn() -> &'static str + Copy {}

impl<F: Fn() -> &'static str + Copy> Name for F {}

/// The one value of a function's type.
///
/// # Safety
/// Such a value must have existed.
unsafe fn only_value<F: Copy>() -> F {
    const { assert!(size_of::<F>() == 0, "a slot's function can capture nothing") };
    // SAFETY: it is a copy of the value that existed, which has no bytes.
    unsafe { mem::zeroed() }
}

fn name<N: Name>() -> &'static str {
    // SAFETY: `slot` or `missing` was given the function.
    let name = unsafe { only_value::<N>() };
    name()
}

/// Does the work of the slot that `N` names, and lets no panic out.
fn guarded<N: Name, R: Returned>(work: impl FnOnce() -> Result<R::Success>) -> R {
    match claret::panics::catch(work) {
        Ok(value) => R::success(value),
        Err(status) => R::failure(status.within(name::<N>())),
    }
}

/// A Rust function that can serve as a C function of the type `C`.
pub trait Function<C, Arguments> {
    fn for_c<N: Name>() -> C;
}

/// The type of a C function, for which one can be made that is not implemented.
pub trait Missing {
    fn named<N: Name>() -> Self;
}

macro_rules! with_arguments {
    ($($position:literal $raw:ident $Raw:ident $Rust:ident),*) => {
        impl<F, R: Returned, $($Raw, $Rust: Argument<$Raw>),*>
            Function<unsafe extern "system" fn($($Raw),*) -> R, ($($Rust,)*)> for F
        where
            F: Fn($($Rust),*) -> Result<R::Success> + Copy,
        {
            fn for_c<N: Name>() -> unsafe extern "system" fn($($Raw),*) -> R {
                // An argument may be an enumerator that Rust's enum lacks.
                unsafe extern "system" fn call<N: Name, F, R: Returned, $($Raw, $Rust),*>(
                    $($raw: MaybeUninit<$Raw>),*
                ) -> R
                where
                    $($Rust: Argument<$Raw>,)*
                    F: Fn($($Rust),*) -> Result<R::Success> + Copy,
                {
                    guarded::<N, R>(|| {
                        $(
                            // SAFETY: it is what the caller passed, and is used only in this call.
                            let $raw = unsafe { $Rust::read($raw.as_ptr()) }
                                .map_err(|status| status.within(concat!("argument ", $position)))?;
                        )*
                        // SAFETY: `slot` was given the function.
                        let function = unsafe { only_value::<F>() };
                        function($($raw),*)
                    })
                }
                let call: unsafe extern "system" fn($(MaybeUninit<$Raw>),*) -> R =
                    call::<N, F, R, $($Raw, $Rust),*>;
                // SAFETY: a `MaybeUninit<T>` is passed as a `T` is.
                unsafe { mem::transmute_copy(&call) }
            }
        }

        impl<R: Returned, $($Raw),*> Missing for unsafe extern "system" fn($($Raw),*) -> R {
            fn named<N: Name>() -> Self {
                extern "system" fn call<N: Name, R: Returned, $($Raw),*>($(_: $Raw),*) -> R {
                    R::failure(unsupported(format!("{} is not implemented by claret", name::<N>())))
                }
                call::<N, R, $($Raw),*>
            }
        }
    };
}

/// Does so for each number of arguments, from none to all.
macro_rules! with_up_to {
    ([$($done:tt)*]) => {};
    ([$($position:literal $raw:ident $Raw:ident $Rust:ident),*] $next:tt $a:tt $b:tt $c:tt $($rest:tt)*) => {
        with_arguments!($($position $raw $Raw $Rust,)* $next $a $b $c);
        with_up_to!([$($position $raw $Raw $Rust,)* $next $a $b $c] $($rest)*);
    };
}
with_arguments!();
with_up_to!([]
    1 raw1 Raw1 Rust1  2 raw2 Raw2 Rust2  3 raw3 Raw3 Rust3  4 raw4 Raw4 Rust4
    5 raw5 Raw5 Rust5  6 raw6 Raw6 Rust6  7 raw7 Raw7 Rust7  8 raw8 Raw8 Rust8
    9 raw9 Raw9 Rust9  10 raw10 Raw10 Rust10  11 raw11 Raw11 Rust11  12 raw12 Raw12 Rust12
);

/// `function`, for C to call. Its errors begin with the slot's `name`.
pub fn slot<N: Name, F: Function<C, Arguments>, C, Arguments>(_name: N, _function: F) -> C {
    F::for_c::<N>()
}

/// A function that says that what has this `name` is not implemented.
pub fn missing<N: Name, C: Missing>(_name: N) -> C {
    C::named::<N>()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::abi::handle::object;

    #[test]
    fn a_panic_becomes_a_status() {
        fn Divide(divisor: usize) -> Result {
            assert!(divisor > 0, "no divisor");
            Ok(())
        }
        let divide: unsafe extern "system" fn(usize) -> sys::OrtStatusPtr =
            slot(|| "Divide", Divide);
        // SAFETY: it takes no pointer.
        let (passed, failed) = unsafe { (divide(1), divide(0)) };
        assert!(passed.0.is_null());
        // SAFETY: the status is never released.
        let message = unsafe { object::<Status>(failed.0) }.unwrap().to_string();
        assert!(
            message.starts_with("Divide: claret met a fault of its own (no divisor"),
            "{message}"
        );
    }
}
