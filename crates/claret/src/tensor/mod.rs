//! Tensors, on the host or on a device.

mod borrowed;
pub(crate) mod compare;
pub(crate) mod outputs;
pub(crate) mod pool;
pub(crate) mod prefix;
pub(crate) mod value;
mod view;

use std::fmt;
use std::sync::Arc;

use claret_kernel::{DType, Scalar};
use half::{bf16, f16};
use smallvec::SmallVec;

pub use self::view::TensorView;
use crate::device::transfers::TransferQueue;
use crate::tensor::pool::Lease;
use crate::tensor::prefix::Prefix;
use crate::{Device, Error, Result};

/// A Rust type that tensors hold.
pub trait Element: bytemuck::NoUninit + bytemuck::CheckedBitPattern {
    /// The matching element type.
    const DTYPE: DType;
}

macro_rules! elements {
    ($($rust:ty => $dtype:ident),*) => {
        $(impl Element for $rust {
            const DTYPE: DType = DType::$dtype;
        })*
    };
}
elements!(
    bool => Bool, i8 => I8, u8 => U8, i16 => I16, u16 => U16, i32 => I32, u32 => U32, i64 => I64,
    u64 => U64, f16 => F16, bf16 => BF16, f32 => F32, f64 => F64
);

/// The extent of each axis. The usual ranks need no allocation.
pub(crate) type Shape = SmallVec<[usize; 4]>;

/// Memory that starts with a tensor's elements.
pub(crate) enum Storage {
    /// Host memory, which is also the built-in CPU device's.
    Host(Lease<claret_host::Buffer>),
    /// Host memory that a device has written straight into.
    Pinned(Lease<claret_opencl::Staging>),
    /// Unified memory. The block is held so that no run uses it until it is unmapped.
    Mapped {
        mapping: claret_opencl::Mapping,
        _block: Lease<claret_opencl::Buffer>,
    },
    OpenCl(Lease<claret_opencl::Buffer>, Arc<TransferQueue>),
    /// A device's memory, in which the elements have gaps between them to grow into.
    Prefix(Prefix),
}

/// A dense row-major array, in host memory or on a device. Clones share its memory, which can
/// only be [written](crate::Session::run_into) while there are none.
///
/// ```
/// use claret::{DType, Tensor};
///
/// let tensor = Tensor::new([2, 2], [1.0_f32, 2.0, 3.0, 4.0])?;
/// assert_eq!((tensor.dtype(), tensor.shape()), (DType::F32, &[2, 2][..]));
/// assert_eq!(tensor.as_slice::<f32>()?[3], 4.0);
/// # Ok::<(), claret::Error>(())
/// ```
#[derive(Clone)]
pub struct Tensor {
    dtype: DType,
    shape: Shape,
    storage: Arc<Storage>,
    /// Between the stages of a run, a bit for each axis whose extent was compiled in.
    constant_axes: u64,
    /// Whether it is a cache whose sequences were found to differ in length.
    is_ragged: bool,
}

/// The bytes that the elements take up.
pub(crate) fn byte_size(dtype: DType, shape: &[usize]) -> Result<usize> {
    // An empty axis must not hide an overflow, which a product in another order would meet.
    let size = shape.iter().try_fold(dtype.size(), |size, &extent| size.checked_mul(extent.max(1)));
    let size = size.filter(|&size| isize::try_from(size).is_ok());
    let size = size.ok_or_else(|| Error::Tensor(format!("{dtype} {shape:?} is too large")))?;
    Ok(if shape.contains(&0) { 0 } else { size })
}

impl Tensor {
    pub(crate) fn from_storage(dtype: DType, shape: impl Into<Shape>, storage: Storage) -> Self {
        let shape = shape.into();
        Self { dtype, shape, storage: Arc::new(storage), constant_axes: 0, is_ragged: false }
    }

    fn filled(
        dtype: DType,
        shape: impl Into<Shape>,
        fill: impl FnOnce(&mut [u8]) -> Result<()>,
    ) -> Result<Self> {
        let shape = shape.into();
        let mut buffer = claret_host::Buffer::zeroed(byte_size(dtype, &shape)?)?;
        fill(buffer.bytes_mut())?;
        Ok(Self::from_storage(dtype, shape, Storage::Host(buffer.into())))
    }

    /// A copy of `values`, which must be as many as `shape` holds.
    pub fn new<T: Element>(shape: impl Into<Vec<usize>>, values: impl AsRef<[T]>) -> Result<Self> {
        Self::from_bytes(T::DTYPE, shape, bytemuck::cast_slice(values.as_ref()))
    }

    /// A copy of little-endian `bytes`, which need not be aligned.
    pub fn from_bytes(dtype: DType, shape: impl Into<Vec<usize>>, bytes: &[u8]) -> Result<Self> {
        let shape = shape.into();
        TensorView::from_bytes(dtype, &shape, bytes)?;
        Self::filled(dtype, shape, |own| {
            own.copy_from_slice(bytes);
            if dtype == DType::Bool {
                for byte in own {
                    *byte = u8::from(*byte != 0);
                }
            }
            Ok(())
        })
    }

    /// `values` cast to `dtype`, for code that learns the type only when it runs.
    pub fn from_f64(
        dtype: DType,
        shape: impl Into<Vec<usize>>,
        values: impl IntoIterator<Item = f64>,
    ) -> Result<Self> {
        let shape = shape.into();
        let mut values = values.into_iter();
        let misfit = |how| Error::Tensor(format!("too {how} values for the shape {shape:?}"));
        Self::filled(dtype, shape.clone(), |bytes| {
            for element in bytes.chunks_exact_mut(dtype.size()) {
                let value = Scalar::float(dtype, values.next().ok_or_else(|| misfit("few"))?);
                element.copy_from_slice(&value.bits().to_le_bytes()[..dtype.size()]);
            }
            values.next().map_or(Ok(()), |_| Err(misfit("many")))
        })
    }

    /// The name and the value of a serialised ONNX `TensorProto`, as a .pb file holds.
    pub fn from_onnx(bytes: Vec<u8>) -> Result<(String, Self)> {
        let (name, array) = claret_onnx::read_tensor(bytes.into())?;
        Ok((name, Self::from_bytes(array.dtype(), array.shape(), &array.data())?))
    }

    /// The element type.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The extent of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.shape.iter().product()
    }

    /// Whether there are no elements.
    pub fn is_empty(&self) -> bool {
        self.shape.contains(&0)
    }

    /// Whether the host can read the elements in place. The built-in CPU device's tensors are on
    /// the host.
    pub fn is_on_host(&self) -> bool {
        !matches!(self.memory(), Storage::OpenCl(..))
    }

    /// Whether it is on a device that has been lost.
    pub(crate) fn is_lost(&self) -> bool {
        matches!(self.memory(), Storage::OpenCl(_, transfers) if transfers.context.loss().is_some())
    }

    /// The memory that its elements are in, with or without gaps.
    fn memory(&self) -> &Storage {
        match &*self.storage {
            Storage::Prefix(prefix) => prefix.whole().storage(),
            storage => storage,
        }
    }

    /// The same elements with no gaps, on the same device.
    pub(crate) fn dense(&self) -> Result<&Self> {
        match &*self.storage {
            Storage::Prefix(prefix) => prefix.dense(),
            _ => Ok(self),
        }
    }

    /// The tensor, which first becomes a copy with no gaps if it can, to be written by a run.
    pub(crate) fn as_destination(&mut self) -> &Self {
        if let (Storage::Prefix(_), 1) = (&*self.storage, Arc::strong_count(&self.storage))
            && let Ok(dense) = self.dense().cloned()
        {
            *self = dense;
        }
        self
    }

    pub(crate) fn mark_ragged(&mut self) {
        self.is_ragged = true;
    }

    /// Checks that the holder of a `&mut` to this tensor is the only one who would see it change.
    pub(crate) fn check_writable(&self) -> Result<()> {
        let reason = match &*self.storage {
            _ if Arc::strong_count(&self.storage) > 1 => "a clone of it exists",
            Storage::Prefix(_) => {
                "there was no room to copy it out of the cache that it is part of"
            }
            Storage::OpenCl(buffer, _) if !buffer.is_writable() => "its cl_mem is read-only",
            _ => return Ok(()),
        };
        Err(Error::Tensor(format!("{self} cannot be written, as {reason}")))
    }

    /// The same memory as another shape of as many elements.
    pub(crate) fn with_shape(self, shape: Vec<usize>) -> Self {
        Self { shape: shape.into(), ..self }
    }

    /// Notes, for each axis, whether its extent was compiled in.
    pub(crate) fn mark_constant_axes(&mut self, marks: impl IntoIterator<Item = bool>) {
        let bits = marks.into_iter().zip(0..u64::BITS).map(|(mark, axis)| u64::from(mark) << axis);
        self.constant_axes = bits.sum();
    }

    pub(crate) fn storage(&self) -> &Storage {
        &self.storage
    }

    /// The little-endian bytes of a tensor that is on the host.
    pub fn bytes(&self) -> Result<&[u8]> {
        let bytes = match &*self.storage {
            Storage::Host(buffer) => buffer.bytes(),
            Storage::Pinned(staging) => staging.wait()?,
            Storage::Mapped { mapping, .. } => mapping.bytes()?,
            Storage::Prefix(prefix) if self.is_on_host() => prefix.dense()?.bytes()?,
            Storage::OpenCl(..) | Storage::Prefix(_) => {
                return Err(Error::Tensor(format!("{self} is on a device; call `to_host` first")));
            }
        };
        Ok(&bytes[..self.len() * self.dtype.size()])
    }

    /// The little-endian bytes, to be changed. A tensor that is on a device, or shares its memory
    /// with a clone, first becomes a copy on the host.
    pub fn bytes_mut(&mut self) -> Result<&mut [u8]> {
        *self = self.to_host()?;
        if Arc::get_mut(&mut self.storage).is_none() {
            *self = Self::from_bytes(self.dtype, self.shape(), self.bytes()?)?;
        }
        let size = self.len() * self.dtype.size();
        let bytes = match Arc::get_mut(&mut self.storage) {
            Some(Storage::Host(buffer)) => buffer.bytes_mut(),
            Some(Storage::Pinned(staging)) => staging.wait_mut()?,
            Some(Storage::Mapped { mapping, .. }) => mapping.bytes_mut()?,
            Some(Storage::OpenCl(..) | Storage::Prefix(_)) | None => {
                unreachable!("it is on the host and has no clone")
            }
        };
        Ok(&mut bytes[..size])
    }

    /// Lets `write` set all the little-endian bytes, and leaves the tensor where it is. On a device
    /// that shares the host's memory they are the very bytes that runs read, so nothing is copied.
    /// What they hold beforehand is not defined.
    ///
    /// ```
    /// use claret::{Device, Tensor};
    ///
    /// let mut frame = Tensor::new([4], [0_u8; 4])?.to_device(&Device::auto()?)?;
    /// frame.overwrite(|bytes| bytes.fill(7))?;
    /// assert_eq!(frame.to_vec::<u8>()?, [7; 4]);
    /// # Ok::<(), claret::Error>(())
    /// ```
    ///
    /// # Errors
    /// If the tensor has a clone, or is over a read-only `cl_mem`.
    pub fn overwrite(&mut self, write: impl FnOnce(&mut [u8])) -> Result<()> {
        self.as_destination().check_writable()?;
        let Storage::OpenCl(buffer, transfers) = &*self.storage else {
            return self.bytes_mut().map(write);
        };
        // SAFETY: the tensor has no clone, and is borrowed for writing.
        #[allow(unsafe_code)]
        unsafe {
            transfers.overwrite(buffer, self.len() * self.dtype.size(), write)
        }
    }

    /// The elements of a tensor that is on the host.
    pub fn as_slice<T: Element>(&self) -> Result<&[T]> {
        if T::DTYPE != self.dtype {
            return Err(Error::Tensor(format!("{self} cannot be read as {}", T::DTYPE)));
        }
        bytemuck::checked::try_cast_slice(self.bytes()?)
            .map_err(|error| Error::Tensor(format!("{self} cannot be read in place: {error}")))
    }

    /// A copy of the elements, from wherever they are.
    pub fn to_vec<T: Element>(&self) -> Result<Vec<T>> {
        Ok(self.to_host()?.as_slice()?.to_vec())
    }

    /// A copy of the elements, each cast to `f64`.
    pub fn to_f64(&self) -> Result<Vec<f64>> {
        Ok(self.view().to_array()?.iter().map(Scalar::to_f64).collect())
    }

    /// The tensor in host memory. Nothing is copied if it is there already.
    pub fn to_host(&self) -> Result<Self> {
        match &*self.storage {
            Storage::OpenCl(buffer, transfers) => {
                let shape = self.shape.clone();
                match transfers.download_pinned(buffer, byte_size(self.dtype, &shape)?)? {
                    Some(staging) => {
                        Ok(Self::from_storage(self.dtype, shape, Storage::Pinned(staging)))
                    }
                    None => Self::filled(self.dtype, shape, |bytes| {
                        transfers.download(buffer, 0, bytes)
                    }),
                }
            }
            Storage::Prefix(prefix) => prefix.to_host(),
            _ => Ok(self.clone()),
        }
    }

    /// A copy on the device of `transfers`.
    fn uploaded(&self, transfers: Arc<TransferQueue>) -> Result<Self> {
        let buffer = transfers.upload(self.to_host()?.bytes()?)?;
        let storage = Storage::OpenCl(buffer.into(), transfers);
        Ok(Self::from_storage(self.dtype, self.shape.clone(), storage))
    }

    /// The tensor in `device`'s memory, where runs read it in place. Nothing is copied if it is
    /// there already.
    pub fn to_device(&self, device: &Device) -> Result<Self> {
        match (device.transfers()?, self.memory()) {
            (None, Storage::Host(_)) => Ok(self.clone()),
            (None, Storage::Pinned(_) | Storage::Mapped { .. }) => {
                Self::from_bytes(self.dtype, self.shape(), self.bytes()?)
            }
            (None, _) => self.to_host(),
            (Some(to), Storage::OpenCl(_, from)) if Arc::ptr_eq(&to, from) => Ok(self.clone()),
            (Some(transfers), _) => self.uploaded(transfers),
        }
    }

    fn view(&self) -> TensorView<'_> {
        self.into()
    }
}

/// Shows the type and shape, as `f32 [1, 3]`.
impl fmt::Display for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.view().fmt(f)
    }
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Tensor({self} on {})", if self.is_on_host() { "the host" } else { "a device" })
    }
}
