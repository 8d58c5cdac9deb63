//! A tensor over memory that is the caller's.

#![allow(unsafe_code)]

use std::ptr::NonNull;

use claret_host::Buffer;

use super::{Storage, Tensor, byte_size};
use crate::{DType, Error, Result};

impl Tensor {
    /// What the address of [borrowed](Self::from_raw_parts) elements must be a multiple of.
    pub const ALIGNMENT: usize = claret_host::LEAST_ALIGNMENT;

    /// A host tensor over the elements at `start`, with no copy. The built-in CPU device reads it
    /// in place, and can [write an output](crate::Destination::Into) straight into it.
    ///
    /// ```
    /// use claret::{DType, Tensor};
    ///
    /// let mut elements = [1.0_f64, 2.0, 3.0, 4.0];
    /// let start = std::ptr::NonNull::from(&mut elements).cast();
    /// // SAFETY: only the tensor uses the elements, and it goes before they do.
    /// let tensor = unsafe { Tensor::from_raw_parts(DType::F64, [2, 2], start) }?;
    /// assert_eq!(tensor.bytes()?.as_ptr(), start.as_ptr());
    /// # Ok::<(), claret::Error>(())
    /// ```
    ///
    /// # Safety
    /// The elements must stay valid until the tensor and its clones are last used. An output that
    /// a model passes straight through from an input is such a clone. Until then nothing else may
    /// write the elements, nor read them while a run is writing them.
    pub unsafe fn from_raw_parts(
        dtype: DType,
        shape: impl Into<Vec<usize>>,
        start: NonNull<u8>,
    ) -> Result<Self> {
        let shape = shape.into();
        // SAFETY: the caller promises this. A launch is given its inputs and outputs anew for each
        // run, so none uses the buffer later.
        let buffer = unsafe { Buffer::from_raw_parts(start, byte_size(dtype, &shape)?) };
        let buffer = buffer.ok_or_else(|| {
            Error::Tensor(format!(
                "elements at {start:p} cannot be used in place, as that is no multiple of {}; \
                 give them as a `TensorView`",
                Self::ALIGNMENT
            ))
        })?;
        Ok(Self::from_storage(dtype, shape, Storage::Host(buffer.into())))
    }
}
