//! The Rust types of arguments, and the words that each is read from.

use std::ffi::{CStr, c_char};
use std::ptr;

use opencl_sys::*;

use super::{Handle, Kind};
use crate::status::{Result, require};

/// A pointer that is only passed on.
pub type Address = usize;

/// A parameter of a function that C calls.
pub trait Argument: Sized {
    /// How many of C's arguments it stands for.
    const WORDS: usize = 1;

    /// # Safety
    /// `words` must start with what a C caller passed for it, and the result must not outlive that
    /// call. The caller must have kept [the interface's promises](super).
    unsafe fn read(words: &[u64]) -> Result<Self>;
}

macro_rules! from_one_word {
    ($($plain:ty: |$word:pat_param| $value:expr,)*) => {$(
        impl Argument for $plain {
            unsafe fn read(words: &[u64]) -> Result<Self> {
                let $word = words[0];
                Ok($value)
            }
        }
    )*};
}
from_one_word! {
    u64: |word| word,
    u32: |word| word as u32,
    i32: |word| word as i32,
    usize: |word| word as usize,
    bool: |word| word != 0,
}

impl<T: Argument, const N: usize> Argument for [T; N] {
    const WORDS: usize = N * T::WORDS;

    unsafe fn read(words: &[u64]) -> Result<Self> {
        // SAFETY: the caller promises this.
        let read = |index| unsafe { T::read(&words[index * T::WORDS..]) };
        let values: [Result<T>; N] = std::array::from_fn(read);
        if let Some(&status) = values.iter().find_map(|value| value.as_ref().err()) {
            return Err(status);
        }
        Ok(values.map(|value| value.unwrap_or_else(|_| unreachable!("none is an error"))))
    }
}

/// An argument whose error is reported later, or under another code.
impl<T: Argument> Argument for Result<T> {
    const WORDS: usize = T::WORDS;

    unsafe fn read(words: &[u64]) -> Result<Self> {
        // SAFETY: the caller promises this.
        Ok(unsafe { T::read(words) })
    }
}

/// A pointer to one value or more, or null.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct In<T>(*const T);

impl<T> Argument for In<T> {
    unsafe fn read(words: &[u64]) -> Result<Self> {
        Ok(Self(words[0] as *const T))
    }
}

impl<T: Copy> In<T> {
    pub const NULL: Self = Self(ptr::null());

    pub fn is_null(self) -> bool {
        self.0.is_null()
    }

    pub fn cast<U>(self) -> In<U> {
        In(self.0.cast())
    }

    pub fn at(self, index: usize) -> Option<T> {
        // SAFETY: the C caller promises that the array is as long as the call's other arguments say.
        (!self.is_null()).then(|| unsafe { self.0.add(index).read_unaligned() })
    }

    pub fn get(self) -> Option<T> {
        self.at(0)
    }

    pub fn slice(&self, len: usize) -> Option<&[T]> {
        // SAFETY: as in `at`.
        (!self.is_null()).then(|| unsafe { std::slice::from_raw_parts(self.0, len) })
    }

    /// A list of names and values, with the zero that ends it. It is empty if the pointer is null.
    pub fn properties(self, repeated_name: cl_int) -> Result<Vec<T>>
    where
        T: Default + PartialEq,
    {
        let mut list = Vec::new();
        while let Some(name) = self.at(list.len()) {
            require(!list.iter().step_by(2).any(|&earlier| earlier == name), repeated_name)?;
            list.push(name);
            if name == T::default() {
                break;
            }
            list.extend(self.at(list.len()));
        }
        Ok(list)
    }
}

impl In<Address> {
    /// The object whose handle is at this index.
    pub fn handle<T: Kind>(self, index: usize) -> Result<Handle<T>> {
        // SAFETY: the C caller promises that a handle is live.
        unsafe { Handle::read(&[self.at(index).unwrap_or(0) as u64]) }
    }
}

/// A C string, or null.
pub type Text = In<u8>;

impl Text {
    pub fn bytes(&self) -> Option<&[u8]> {
        // SAFETY: the C caller promises that it ends with a zero.
        (!self.is_null()).then(|| unsafe { CStr::from_ptr(self.0.cast::<c_char>()) }.to_bytes())
    }

    pub fn string(self) -> Option<String> {
        self.bytes().map(|bytes| String::from_utf8_lossy(bytes).into_owned())
    }
}

/// A count, and a pointer to so many values. It is null if and only if they are none.
#[derive(Clone, Copy)]
pub struct List<T = Address> {
    pub len: usize,
    pub items: In<T>,
}

impl<T> Argument for List<T> {
    const WORDS: usize = 2;

    unsafe fn read(words: &[u64]) -> Result<Self> {
        require((words[0] == 0) == (words[1] == 0), CL_INVALID_VALUE)?;
        Ok(Self { len: words[0] as usize, items: In(words[1] as *const T) })
    }
}

impl List {
    pub const EMPTY: Self = Self { len: 0, items: In::NULL };

    pub fn handles<T: Kind, All: FromIterator<Handle<T>>>(self) -> Result<All> {
        (0..self.len).map(|index| self.items.handle(index)).collect()
    }
}

/// Where the caller wants one value or more, or null.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Out<T>(*mut T);

impl<T> Argument for Out<T> {
    unsafe fn read(words: &[u64]) -> Result<Self> {
        Ok(Self(words[0] as *mut T))
    }
}

impl<T: Copy> Out<T> {
    pub const NULL: Self = Self(ptr::null_mut());

    pub fn is_null(self) -> bool {
        self.0.is_null()
    }

    pub fn set(self, value: T) {
        self.set_all(&[value]);
    }

    pub fn set_all(self, values: &[T]) {
        if !self.is_null() {
            // SAFETY: the C caller promises the room that the call's other arguments say.
            unsafe { self.0.cast::<u8>().copy_from(values.as_ptr().cast(), size_of_val(values)) };
        }
    }
}

/// The room in an array, the array, and where the caller wants the count of all that there are.
pub struct ListOut<T> {
    pub room: usize,
    pub items: Out<T>,
    pub count: Out<cl_uint>,
}

impl<T> Argument for ListOut<T> {
    const WORDS: usize = 3;

    unsafe fn read(words: &[u64]) -> Result<Self> {
        require(words[0] > 0 || words[1] == 0, CL_INVALID_VALUE)?;
        let items = Out(words[1] as *mut T);
        Ok(Self { room: words[0] as usize, items, count: Out(words[2] as *mut cl_uint) })
    }
}

impl<T: Copy> ListOut<T> {
    pub fn is_unwanted(&self) -> bool {
        self.items.is_null() && self.count.is_null()
    }

    /// Gives as many as there is room for.
    pub fn set(self, all: &[T]) {
        self.items.set_all(&all[..all.len().min(self.room)]);
        self.count.set(all.len() as cl_uint);
    }
}
