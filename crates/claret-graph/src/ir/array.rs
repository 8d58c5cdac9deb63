//! Tensors whose values are known.
//!
//! A model's weights should be in memory once. So a large array's bytes can move: from a file into
//! memory, and from there into a device's packed copy, out of which they are made again if they are
//! ever wanted. Its value never changes, and its clones move with it.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use claret_kernel::{DType, Scalar, fingerprint, lock, pages_to_fill};

/// From this size on, bytes that are read or unpacked get pages of their own.
const LEAST_PAGED: usize = 64 << 10;

/// A dense row-major tensor in host memory. Cloning shares the bytes, which need not be aligned.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Array {
    dtype: DType,
    shape: Vec<usize>,
    data: Data,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Data {
    Held(Bytes),
    Movable(Arc<Movable>),
}

/// Bytes that are known by an identity, so that comparing them does not read them.
struct Movable {
    identity: u128,
    len: usize,
    home: Mutex<Home>,
}

/// Fills a slice with an array's bytes.
type Supplier = Arc<dyn Fn(&mut [u8]) + Send + Sync>;

#[derive(Clone)]
enum Home {
    Memory(Bytes),
    File(Supplier),
    Packed(Supplier),
}

impl Movable {
    fn write(&self, bytes: &mut [u8]) {
        let home = lock(&self.home).clone();
        match home {
            Home::Memory(own) => bytes.copy_from_slice(&own),
            Home::File(supply) | Home::Packed(supply) => supply(bytes),
        }
    }

    fn read(&self) -> Bytes {
        if let Home::Memory(bytes) = &*lock(&self.home) {
            return bytes.clone();
        }
        // The allocator would keep freed memory of these sizes, and pages go back to the system.
        if self.len >= LEAST_PAGED
            && let Ok(mut pages) = pages_to_fill(self.len)
        {
            self.write(&mut pages[..self.len]);
            return Bytes::from_owner(pages).slice(..self.len);
        }
        let mut bytes = vec![0; self.len];
        self.write(&mut bytes);
        bytes.into()
    }

    /// Brings the bytes into memory, where they stay.
    fn hold(&self) -> Bytes {
        let bytes = self.read();
        *lock(&self.home) = Home::Memory(bytes.clone());
        bytes
    }
}

impl PartialEq for Movable {
    fn eq(&self, other: &Self) -> bool {
        self.identity == other.identity
    }
}

impl Eq for Movable {}

impl Hash for Movable {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.identity.hash(state);
    }
}

impl fmt::Debug for Movable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} bytes", self.len)
    }
}

/// An identity that no other bytes have.
fn new_identity() -> u128 {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    fingerprint(&NEXT.fetch_add(1, Ordering::Relaxed))
}

fn byte_size(dtype: DType, shape: &[usize]) -> Option<usize> {
    shape.iter().try_fold(dtype.size(), |size, &extent| size.checked_mul(extent))
}

impl Array {
    /// Arrays of at least so many bytes can move.
    pub const LEAST_MOVABLE: usize = 16 << 10;

    /// Wraps little-endian `data`, or gives `None` if its length does not fit the shape.
    pub fn new(dtype: DType, shape: Vec<usize>, data: Bytes) -> Option<Self> {
        (byte_size(dtype, &shape) == Some(data.len())).then_some(Self {
            dtype,
            shape,
            data: Data::Held(data),
        })
    }

    /// An array whose bytes `read` gives when they are first wanted. `None` if it is too large.
    pub fn in_file(
        dtype: DType,
        shape: Vec<usize>,
        read: impl Fn(&mut [u8]) + Send + Sync + 'static,
    ) -> Option<Self> {
        let len = byte_size(dtype, &shape)?;
        let movable =
            Movable { identity: new_identity(), len, home: Home::File(Arc::new(read)).into() };
        Some(Self { dtype, shape, data: Data::Movable(movable.into()) })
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

    /// The same array. If it is large, its bytes can now move, and it equals only its own clones.
    pub fn movable(self) -> Self {
        self.identified(new_identity())
    }

    /// As [`Self::movable`], for bytes that are the same whenever `identity` is.
    pub(crate) fn identified(self, identity: u128) -> Self {
        let bytes = match &self.data {
            Data::Held(bytes) if bytes.len() >= Self::LEAST_MOVABLE => bytes.clone(),
            _ => return self,
        };
        let movable = Movable { identity, len: bytes.len(), home: Home::Memory(bytes).into() };
        Self { data: Data::Movable(movable.into()), ..self }
    }

    /// The same bytes as another type and shape, if they fit those.
    pub fn reinterpreted(&self, dtype: DType, shape: Vec<usize>) -> Option<Self> {
        (byte_size(dtype, &shape) == Some(self.byte_len())).then(|| Self {
            dtype,
            shape,
            data: self.data.clone(),
        })
    }

    /// The element type.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The extent of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The elements' bytes, which may have to be read or unpacked.
    pub fn data(&self) -> Bytes {
        match &self.data {
            Data::Held(bytes) => bytes.clone(),
            Data::Movable(movable) => movable.read(),
        }
    }

    /// The same values, in memory for as long as the result lives. Its elements are quick to get.
    pub fn held(&self) -> Self {
        Self { dtype: self.dtype, shape: self.shape.clone(), data: Data::Held(self.data()) }
    }

    /// Reads the bytes, if they are still in a file, which is then needed no more.
    pub fn leave_file(&self) {
        if let Data::Movable(movable) = &self.data
            && matches!(lock(&movable.home).clone(), Home::File(_))
        {
            movable.hold();
        }
    }

    /// Whether [`Self::keep_as`] has anything to give up.
    pub fn can_be_released(&self) -> bool {
        matches!(&self.data, Data::Movable(movable) if !matches!(*lock(&movable.home), Home::Packed(_)))
    }

    /// Gives up the bytes, if they can move. From now on `unpack` makes them when they are wanted.
    pub fn keep_as(&self, unpack: impl Fn(&mut [u8]) + Send + Sync + 'static) {
        self.move_to(Home::Packed(Arc::new(unpack)));
    }

    /// As [`Self::keep_as`], given what [`Self::write_permuted`] wrote.
    pub fn keep_permuted(&self, order: Vec<usize>, permuted: Bytes) {
        if self.keeps_order(&order) {
            return self.move_to(Home::Memory(permuted));
        }
        let shape = order.iter().map(|&axis| self.shape[axis]).collect();
        let permuted = Self::new(self.dtype, shape, permuted).expect("the bytes are as many");
        let mut inverse: Vec<usize> = (0..order.len()).collect();
        inverse.sort_by_key(|&axis| order[axis]);
        self.keep_as(move |bytes| permuted.write_permuted(&inverse, bytes));
    }

    fn move_to(&self, home: Home) {
        if let Data::Movable(movable) = &self.data {
            *lock(&movable.home) = home;
        }
    }

    fn keeps_order(&self, order: &[usize]) -> bool {
        order.iter().filter(|&&axis| self.shape[axis] != 1).is_sorted()
    }

    /// Fills `bytes` with the elements, their axes taken in `order`.
    pub fn write_permuted(&self, order: &[usize], bytes: &mut [u8]) {
        if self.keeps_order(order) {
            return match &self.data {
                Data::Held(own) => bytes.copy_from_slice(own),
                Data::Movable(movable) => movable.write(bytes),
            };
        }
        let size = self.dtype.size();
        let stride = |axis: usize| self.shape[axis + 1..].iter().product::<usize>() * size;
        let (&innermost, outer) = order.split_last().expect("a scalar keeps its order");
        let step = stride(innermost);
        let own = self.data();
        for (number, line) in bytes.chunks_mut((self.shape[innermost] * size).max(1)).enumerate() {
            let mut rest = number;
            let mut start = 0;
            for &axis in outer.iter().rev() {
                start += rest % self.shape[axis] * stride(axis);
                rest /= self.shape[axis];
            }
            for (at, element) in line.chunks_mut(size).enumerate() {
                element.copy_from_slice(&own[start + at * step..][..size]);
            }
        }
    }

    fn byte_len(&self) -> usize {
        match &self.data {
            Data::Held(bytes) => bytes.len(),
            Data::Movable(movable) => movable.len,
        }
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.byte_len() / self.dtype.size()
    }

    /// Whether there are no elements.
    pub fn is_empty(&self) -> bool {
        self.byte_len() == 0
    }

    /// The element at a row-major position. For many of them, first make the array [held](Self::held).
    #[inline]
    pub fn get(&self, position: usize) -> Scalar {
        let size = self.dtype.size();
        let element = |bytes: &[u8]| {
            let own = bytes[position * size..][..size].iter().rev();
            Scalar::from_bits(self.dtype, own.fold(0, |bits, &byte| bits << 8 | u64::from(byte)))
        };
        match &self.data {
            Data::Held(bytes) => element(bytes),
            Data::Movable(movable) => element(&movable.hold()),
        }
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
    pub fn iter(&self) -> impl Iterator<Item = Scalar> + use<> {
        let held = self.held();
        (0..self.len()).map(move |position| held.get(position))
    }
}
