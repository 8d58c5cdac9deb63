//! The last four arguments of each `clGet…Info` call.

use opencl_sys::*;

use super::{Address, Argument, In, Out};
use crate::status::{Result, require};

/// A query, and where its answer goes.
pub struct Info {
    pub name: cl_uint,
    room: usize,
    value: Address,
    size: Out<usize>,
}

impl Argument for Info {
    const WORDS: usize = 4;

    unsafe fn read(words: &[u64]) -> Result<Self> {
        // SAFETY: the caller promises this.
        let size = unsafe { Out::read(&words[3..]) }?;
        Ok(Self {
            name: words[0] as cl_uint,
            room: words[1] as usize,
            value: words[2] as Address,
            size,
        })
    }
}

impl Info {
    /// Sets the answer's size, and gives the pointer to it as `Pointer`.
    fn reserve<Pointer: Argument>(self, bytes: usize) -> Result<Pointer> {
        require(self.value == 0 || self.room >= bytes, CL_INVALID_VALUE)?;
        self.size.set(bytes);
        // SAFETY: it is the C caller's pointer, and has the room.
        unsafe { Pointer::read(&[self.value as u64]) }
    }

    pub fn array<T: Copy>(self, values: &[T]) -> Result {
        self.reserve::<Out<T>>(size_of_val(values))?.set_all(values);
        Ok(())
    }

    pub fn value<T: Copy>(self, value: T) -> Result {
        self.array(&[value])
    }

    pub fn flag(self, value: bool) -> Result {
        self.value(cl_bool::from(value))
    }

    pub fn text(self, text: impl AsRef<[u8]>) -> Result {
        self.array(&[text.as_ref(), &[0]].concat())
    }

    /// Writes through the one pointer that the caller has put where the answer goes.
    pub fn indirect(self, bytes: &[u8]) -> Result {
        if let Some(target) = self.reserve::<In<Out<u8>>>(size_of::<Address>())?.get() {
            target.set_all(bytes);
        }
        Ok(())
    }
}
