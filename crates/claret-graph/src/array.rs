//! Tensors whose values are known.

use bytes::Bytes;
use claret_kernel::{DType, Scalar};

/// A dense row-major tensor in host memory. Cloning shares the bytes, which may be part of a
/// mapped file and so need not be aligned.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Array {
    dtype: DType,
    shape: Vec<usize>,
    data: Bytes,
}

impl Array {
    /// Wraps little-endian `data`, or gives `None` if its length does not fit the shape.
    pub fn new(dtype: DType, shape: Vec<usize>, data: Bytes) -> Option<Self> {
        let bytes = shape.iter().try_fold(dtype.size(), |size, &extent| size.checked_mul(extent));
        (bytes == Some(data.len())).then_some(Self { dtype, shape, data })
    }

    /// Collects `values`, cast to `dtype`.
    ///
    /// # Panics
    /// If their number does not fit the shape.
    pub fn from_scalars(
        dtype: DType,
        shape: Vec<usize>,
        values: impl IntoIterator<Item = Scalar>,
    ) -> Self {
        let bytes = |value: Scalar| value.cast(dtype).bits().to_le_bytes();
        let data = values.into_iter().flat_map(|v| bytes(v).into_iter().take(dtype.size()));
        Self::new(dtype, shape, data.collect()).expect("as many values as the shape holds")
    }

    /// The element type.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The extent of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The elements' bytes.
    pub fn data(&self) -> &Bytes {
        &self.data
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.data.len() / self.dtype.size()
    }

    /// Whether there are no elements.
    pub fn is_empty(&self) -> bool {
        self.data.is_empty()
    }

    /// The element at a row-major position.
    #[inline]
    pub fn get(&self, position: usize) -> Scalar {
        let size = self.dtype.size();
        let bytes = self.data[position * size..][..size].iter().rev();
        Scalar::from_bits(self.dtype, bytes.fold(0, |bits, &byte| bits << 8 | u64::from(byte)))
    }

    /// The element at `coords`, or `None` if they are out of range.
    pub fn at(&self, coords: impl IntoIterator<Item = i64>) -> Option<Scalar> {
        Self::position(&self.shape, coords).ok().map(|position| self.get(position))
    }

    /// The row-major position of `coords` in `shape`, or the first of them that is out of range.
    pub fn position(shape: &[usize], coords: impl IntoIterator<Item = i64>) -> Result<usize, i64> {
        coords.into_iter().zip(shape).try_fold(0, |position, (at, &extent)| {
            let inside = usize::try_from(at).ok().filter(|&at| at < extent);
            Ok(position * extent + inside.ok_or(at)?)
        })
    }

    /// The elements in row-major order.
    pub fn iter(&self) -> impl Iterator<Item = Scalar> {
        (0..self.len()).map(|position| self.get(position))
    }
}
