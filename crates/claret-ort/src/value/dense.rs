//! Tensors of numbers. A program holds plain pointers to their elements, so those never move.

use std::ffi::c_void;
use std::ops::Range;
use std::ptr::NonNull;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::{fmt, slice};

use claret::{DType, Device, Tensor, TensorView};
use ort_sys::OrtValue;

use super::{Content, Shape, Value};
use crate::abi::{Array, Code, Out};
use crate::allocator::Allocator;
use crate::memory_info::MemoryInfo;
use crate::status::{Result, invalid};
use crate::types::{STRING, code_of, dtype_of};

pub struct Dense {
    pub dtype: DType,
    pub element: Code,
    pub shape: Shape,
    /// In bytes.
    size: usize,
    copies: Mutex<Copies>,
}

/// Where the elements are. There is at least one copy.
struct Copies {
    host: Option<HostMemory>,
    /// It is newer than the host's, until the program asks for a pointer.
    device: Option<Tensor>,
}

struct HostMemory {
    start: NonNull<u8>,
    owner: Owner,
}

enum Owner {
    /// The program gave the memory, and perhaps a way to free it.
    Program {
        deleter: Option<Allocator>,
    },
    Allocator(Allocator),
    /// An output of a run.
    Tensor {
        _tensor: Tensor,
    },
}

// SAFETY: the program decides which threads use the memory, and allocators serve any thread.
unsafe impl Send for HostMemory {}

impl HostMemory {
    fn of(mut tensor: Tensor) -> Result<Self> {
        // This copies a tensor that shares its memory, as an output that is also an input does.
        let start = NonNull::from(tensor.bytes_mut()?).cast();
        Ok(Self { start, owner: Owner::Tensor { _tensor: tensor } })
    }
}

impl Drop for HostMemory {
    fn drop(&mut self) {
        if let Owner::Allocator(allocator) | Owner::Program { deleter: Some(allocator) } =
            self.owner
        {
            // SAFETY: it came from there, and the value that had it has gone.
            unsafe { allocator.free(self.start.as_ptr()) };
        }
    }
}

/// A tensor's elements, for a run to read.
pub enum Elements<'a> {
    Tensor(Tensor),
    View(TensorView<'a>),
}

impl Dense {
    fn new(dtype: DType, shape: Shape, copies: Copies) -> Result<Self> {
        let size = shape.bytes(dtype.size())?;
        Ok(Self { dtype, element: code_of(dtype)?, shape, size, copies: copies.into() })
    }

    fn over(dtype: DType, shape: Shape, start: NonNull<u8>, owner: Owner) -> Result<Self> {
        Self::new(dtype, shape, Copies { host: Some(HostMemory { start, owner }), device: None })
    }

    pub fn allocate(allocator: Allocator, dtype: DType, shape: Shape) -> Result<Self> {
        let start = allocator.allocate(shape.bytes(dtype.size())?)?;
        Self::over(dtype, shape, start, Owner::Allocator(allocator))
    }

    /// A value that takes over `tensor`, wherever that is.
    pub fn holding(tensor: Tensor) -> Result<Self> {
        let dtype = tensor.dtype();
        let shape = Shape::new(tensor.shape());
        let copies = match tensor.is_on_host() {
            true => Copies { host: Some(HostMemory::of(tensor)?), device: None },
            false => Copies { host: None, device: Some(tensor) },
        };
        Self::new(dtype, shape, copies)
    }

    fn copies(&self) -> MutexGuard<'_, Copies> {
        self.copies.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Where the elements are in host memory, which they are first brought to.
    fn start(&self) -> Result<NonNull<u8>> {
        let mut copies = self.copies();
        if let Some(newer) = &copies.device {
            let newer = newer.to_host()?;
            match &copies.host {
                Some(host) => self.store(host.start, newer.bytes()?),
                None => copies.host = Some(HostMemory::of(newer)?),
            }
            copies.device = None;
        }
        Ok(copies.host.as_ref().expect("there is no other copy").start)
    }

    /// Writes `bytes` over this tensor's memory, which is at `start`.
    fn store(&self, start: NonNull<u8>, bytes: &[u8]) {
        assert_eq!(bytes.len(), self.size);
        // SAFETY: they fit, and the program is not using its memory during the call.
        unsafe { start.as_ptr().copy_from(bytes.as_ptr(), self.size) };
    }

    /// Takes the elements of `source`. Those on a device stay there, if the program cannot tell.
    pub fn overwrite(&self, source: &Self) -> Result {
        if !self.is_like(source) {
            return Err(invalid(format!("it is {source}, and the value given for it is {self}")));
        }
        let on_device = source.copies().device.clone();
        match on_device {
            Some(tensor) if !self.is_owned_by_program() => self.keep_on_device(tensor),
            _ => self.store(self.start()?, source.bytes()?),
        }
        Ok(())
    }

    /// Whether `other` has the same type and shape.
    pub fn is_like(&self, other: &Self) -> bool {
        self.dtype == other.dtype && self.shape.extents == other.shape.extents
    }

    pub fn bytes(&self) -> Result<&[u8]> {
        // SAFETY: the memory lives as long as this, and the program is not writing it during the call.
        Ok(unsafe { slice::from_raw_parts(self.start()?.as_ptr(), self.size) })
    }

    pub fn view(&self) -> Result<TensorView<'_>> {
        Ok(TensorView::from_bytes(self.dtype, &self.shape.extents, self.bytes()?)?)
    }

    /// A copy on the host.
    pub fn to_tensor(&self) -> Result<Tensor> {
        Ok(Tensor::from_bytes(self.dtype, &*self.shape.extents, self.bytes()?)?)
    }

    /// The addresses of the elements in host memory, if they have any.
    pub fn addresses(&self) -> Range<usize> {
        let start = self.copies().host.as_ref().map(|host| host.start.addr().get());
        start.map_or(0..0, |start| start..start + self.size)
    }

    /// A tensor over this one's own memory, if kernels can use that in place.
    ///
    /// # Safety
    /// It must be dropped during the call, and nothing else may use the memory while it is written.
    pub unsafe fn borrow(&self) -> Result<Option<Tensor>> {
        let start = self.start()?;
        if !start.addr().get().is_multiple_of(Tensor::ALIGNMENT) {
            return Ok(None);
        }
        // SAFETY: the memory lives as long as this, and the caller promises the rest.
        Ok(Some(unsafe { Tensor::from_raw_parts(self.dtype, &*self.shape.extents, start) }?))
    }

    /// The elements, with no copy.
    ///
    /// # Safety
    /// They must be dropped during the call, and not be written meanwhile.
    pub unsafe fn elements(&self) -> Result<Elements<'_>> {
        if let Some(newer) = &self.copies().device {
            return Ok(Elements::Tensor(newer.clone()));
        }
        // SAFETY: the caller promises this.
        Ok(match unsafe { self.borrow() }? {
            Some(tensor) => Elements::Tensor(tensor),
            None => Elements::View(self.view()?),
        })
    }

    /// Whether the program gave the memory, and so can use it without asking.
    pub fn is_owned_by_program(&self) -> bool {
        matches!(self.copies().host, Some(HostMemory { owner: Owner::Program { .. }, .. }))
    }

    /// The elements on `device`, for a run to write and then [put back](Self::keep_on_device).
    pub fn take_to(&self, device: &Device) -> Result<Tensor> {
        let newer = self.copies().device.clone();
        let tensor = match newer {
            Some(newer) => newer.to_device(device)?,
            None => self.to_tensor()?.to_device(device)?,
        };
        let mut copies = self.copies();
        if copies.host.is_none() {
            copies.host = Some(HostMemory::of(tensor.to_host()?)?);
        }
        copies.device = None;
        Ok(tensor)
    }

    pub fn keep_on_device(&self, tensor: Tensor) {
        self.copies().device = Some(tensor);
    }
}

impl fmt::Display for Dense {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {:?}", self.dtype, self.shape.extents)
    }
}

/// A tensor over `size` bytes that the program gave.
fn over_given(
    start: *mut c_void,
    size: usize,
    shape: Shape,
    element: Code,
    owner: Owner,
) -> Result<Value> {
    if element == STRING {
        return Err(invalid("strings need a tensor from CreateTensorAsOrtValue"));
    }
    let dtype = dtype_of(element)?;
    let needed = shape.bytes(dtype.size())?;
    if size < needed {
        let extents = shape.extents;
        return Err(invalid(format!("{dtype} {extents:?} needs {needed} bytes, not {size}")));
    }
    let dense = match NonNull::new(start.cast()) {
        Some(start) => Dense::over(dtype, shape, start, owner)?,
        None if needed == 0 => Dense::allocate(Allocator::own(), dtype, shape)?,
        None => return Err(invalid("the data is null")),
    };
    Ok(Content::Dense(dense).into())
}

pub fn CreateTensorWithDataAsOrtValue(
    memory: &MemoryInfo,
    start: *mut c_void,
    size: usize,
    extents: Array<i64>,
    rank: usize,
    element: Code,
    out: Out<*mut OrtValue>,
) -> Result {
    memory.check_is_on_host()?;
    let owner = Owner::Program { deleter: None };
    out.give(over_given(start, size, Shape::read(&extents, rank)?, element, owner)?)
}

pub fn CreateTensorWithDataAndDeleterAsOrtValue(
    deleter: Allocator,
    start: *mut c_void,
    size: usize,
    extents: Array<i64>,
    rank: usize,
    element: Code,
    out: Out<*mut OrtValue>,
) -> Result {
    let owner = Owner::Program { deleter: Some(deleter) };
    out.give(over_given(start, size, Shape::read(&extents, rank)?, element, owner)?)
}

pub fn GetTensorMutableData(value: &Value, out: Out<*mut c_void>) -> Result {
    out.set(value.dense()?.start()?.as_ptr().cast())
}

pub fn GetTensorData(value: &Value, out: Out<*const c_void>) -> Result {
    out.set(value.dense()?.start()?.as_ptr().cast())
}

pub fn GetTensorSizeInBytes(value: &Value, out: Out<usize>) -> Result {
    out.set(value.dense()?.size)
}

pub fn TensorAt(value: &Value, location: Array<i64>, rank: usize, out: Out<*mut c_void>) -> Result {
    let dense = value.dense()?;
    let extents = &dense.shape.extents;
    let location = location.slice(rank, "coordinates")?;
    let step = |position: usize, (&coordinate, &extent): (&i64, &usize)| {
        let coordinate = usize::try_from(coordinate).ok().filter(|&it| it < extent)?;
        Some(position * extent + coordinate)
    };
    let position = location.iter().zip(extents).try_fold(0, step).filter(|_| rank == extents.len());
    let position =
        position.ok_or_else(|| invalid(format!("{location:?} is not in the shape {extents:?}")))?;
    out.set(dense.start()?.as_ptr().wrapping_add(position * dense.dtype.size()).cast())
}
