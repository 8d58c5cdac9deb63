//! The buffers of a run, and their sizes at any dimensions.

use std::sync::Arc;

use claret_kernel::{DType, Index};
use serde::{Deserialize, Serialize};

/// A buffer of a run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Slot {
    /// One of the graph's inputs, dense and row-major.
    Input(usize),
    /// One of the graph's outputs, dense and row-major.
    Output(usize),
    /// One of [`Module::weights`](crate::Module::weights).
    Weight(usize),
    /// A buffer of intermediate results.
    Arena(usize),
    /// An image of intermediate results.
    Image(DType, usize),
    /// One `u32`, zero at first. A kernel that meets a bad index leaves there one more than the
    /// number of its node.
    Fault,
}

/// A 2D image of four-channel pixels, which holds a tensor's bytes in order and then padding.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[allow(missing_docs)]
pub struct Image {
    pub dtype: DType,
    pub width: u32,
    pub height: u32,
}

impl Image {
    /// The lowest image of this `width` that holds so many `bytes`.
    pub(crate) fn holding(bytes: usize, dtype: DType, width: u32) -> Self {
        let row = Self { dtype, width, height: 1 };
        Self { height: bytes.div_ceil(row.bytes()) as u32, ..row }
    }

    /// Its size in memory.
    pub fn bytes(self) -> usize {
        self.width as usize * self.height as usize * 4 * self.dtype.size()
    }
}

/// The element type and the symbolic shape of a tensor.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[allow(missing_docs)]
pub struct TensorType {
    pub dtype: DType,
    pub shape: Vec<Index>,
}

impl TensorType {
    /// The shape at `dims`.
    pub fn shape_at(&self, dims: &[i64]) -> Vec<usize> {
        self.shape.iter().map(|extent| extent.at(dims) as usize).collect()
    }
}

/// The types of several tensors. A decoder's caches all have one, so each distinct one is kept once.
#[derive(Debug, Serialize, Deserialize)]
pub struct TensorTypes {
    distinct: Vec<TensorType>,
    /// For each tensor, the position of its type.
    positions: Arc<[usize]>,
}

/// What [`TensorTypes`] come to at some dimensions.
#[derive(Clone, Debug, Default)]
pub struct SizedTypes {
    distinct: Vec<(DType, Vec<usize>)>,
    positions: Arc<[usize]>,
}

impl FromIterator<TensorType> for TensorTypes {
    fn from_iter<I: IntoIterator<Item = TensorType>>(types: I) -> Self {
        let mut distinct = Vec::new();
        let position = |tensor: TensorType| {
            distinct.iter().position(|known| *known == tensor).unwrap_or_else(|| {
                distinct.push(tensor);
                distinct.len() - 1
            })
        };
        let positions = types.into_iter().map(position).collect();
        Self { distinct, positions }
    }
}

impl TensorTypes {
    /// The types at `dims`.
    pub fn at(&self, dims: &[i64]) -> SizedTypes {
        let distinct = self.distinct.iter().map(|tensor| (tensor.dtype, tensor.shape_at(dims)));
        SizedTypes { distinct: distinct.collect(), positions: self.positions.clone() }
    }
}

impl SizedTypes {
    /// Each tensor's element type and shape.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (DType, &[usize])> {
        self.positions.iter().map(|&at| (self.distinct[at].0, &self.distinct[at].1[..]))
    }
}

/// The size of a tensor at `dims`. Unlike a product of indices, it cannot wrap.
pub(crate) fn bytes_at(dtype: DType, shape: &[Index], dims: &[i64]) -> u128 {
    let extents = shape.iter().map(|extent| extent.at(dims).max(0) as u128);
    extents.fold(dtype.size() as u128, u128::saturating_mul)
}

/// The tensors that a variant's buffers hold, apart from weights.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Memory {
    /// The distinct types, each with the first node that uses one.
    pub types: Vec<(TensorType, u32)>,
    /// Each buffer with the position in `types` of each of its tenants, sorted by buffer.
    pub tenants: Vec<(Slot, usize)>,
}

impl Memory {
    /// The size of each of the types at `dims`.
    pub fn type_sizes(&self, dims: &[i64]) -> Vec<u128> {
        self.types.iter().map(|(tensor, _)| bytes_at(tensor.dtype, &tensor.shape, dims)).collect()
    }

    /// The size of each buffer, given [`Self::type_sizes`].
    pub fn buffer_sizes(&self, type_sizes: &[u128]) -> Vec<(Slot, u128)> {
        let mut sizes: Vec<(Slot, u128)> = Vec::with_capacity(self.tenants.len());
        for &(slot, at) in &self.tenants {
            match sizes.last_mut() {
                Some((last, size)) if *last == slot => *size = type_sizes[at].max(*size),
                _ => sizes.push((slot, type_sizes[at])),
            }
        }
        sizes
    }
}
