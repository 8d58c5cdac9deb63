//! Moving data to and from an open OpenCL device, outside any run.

use std::sync::Arc;

use claret_opencl::{Buffer, Context, Mapping, Queue, Staging};

use crate::tensor::pool::{Lease, Pool};
use crate::{Error, Result, Target};

/// Smaller tensors are not left in pinned memory. Copying them is quick, and callers often keep many.
pub const SMALLEST_PINNED: usize = 64 << 10;
/// While the caller holds this much of a pool's pinned memory, tensors are not left there.
pub const MOST_PINNED: usize = 256 << 20;
/// Pinning a larger tensor, which may be fetched only once, takes longer than it saves.
const LARGEST_FETCHED: usize = 16 << 20;

/// An open OpenCL device, with a queue for the transfers that are part of no run.
pub struct TransferQueue {
    pub context: Context,
    queue: Queue,
    staging: Pool<Staging>,
}

/// Refuses a driver whose threads were lost in a fork.
pub fn check_driver(target: &Target) -> Result<()> {
    if claret_opencl::is_inherited() {
        Err(Error::Forked { device: target.name.clone() })
    } else {
        Ok(())
    }
}

impl TransferQueue {
    pub fn new(context: Context) -> Result<Arc<Self>> {
        Ok(Arc::new(Self { queue: context.queue()?, context, staging: Pool::default() }))
    }

    pub fn is_unified(&self) -> bool {
        self.context.device().unified_memory
    }

    /// Lets `write` set the first `size` bytes of `buffer`, and leaves it ready for any queue. Where
    /// memory is unified, it is given the buffer itself.
    ///
    /// # Safety
    /// Nothing else may use the buffer meanwhile.
    #[allow(unsafe_code)]
    pub unsafe fn overwrite(
        &self,
        buffer: &Buffer,
        size: usize,
        write: impl FnOnce(&mut [u8]),
    ) -> Result<()> {
        check_driver(self.context.target())?;
        if !self.is_unified() {
            let mut bytes = claret_host::Buffer::zeroed(size)?;
            write(bytes.bytes_mut());
            return Ok(self.queue.write(buffer, 0, bytes.bytes())?);
        }
        // SAFETY: the caller promises this.
        write(unsafe { Mapping::new(&self.queue, buffer, size) }?.bytes_mut()?);
        Ok(self.queue.finish()?)
    }

    /// Fills `bytes` from `offset` in `buffer` on.
    pub fn download(&self, buffer: &Buffer, offset: usize, bytes: &mut [u8]) -> Result<()> {
        check_driver(self.context.target())?;
        Ok(self.queue.read(buffer, offset, bytes)?)
    }

    /// The first `size` bytes of `buffer` in pinned memory, if that is the faster way to fetch them.
    pub fn download_pinned(&self, buffer: &Buffer, size: usize) -> Result<Option<Lease<Staging>>> {
        check_driver(self.context.target())?;
        let gains = !self.is_unified() && (SMALLEST_PINNED..=LARGEST_FETCHED).contains(&size);
        if !gains || self.staging.lent_bytes() >= MOST_PINNED {
            return Ok(None);
        }
        self.staging.begin_run();
        let mut staging =
            self.staging.take(size, |size| self.context.staging(&self.queue, size))?;
        staging.download(buffer, 0, size)?;
        staging.wait()?;
        Ok(Some(staging))
    }

    /// Writes `bytes` at `offset` in `buffer`, and leaves them ready for any queue.
    pub fn write(&self, buffer: &Buffer, offset: usize, bytes: &[u8]) -> Result<()> {
        Ok(self.queue.write(buffer, offset, bytes)?)
    }

    /// Fills `image` with `bytes`, and leaves it ready for any queue.
    pub fn write_image(&self, image: &Buffer, bytes: &[u8]) -> Result<()> {
        Ok(self.queue.write_image(image, bytes)?)
    }

    /// A new buffer that holds `bytes`, and is ready for any queue.
    pub fn upload(&self, bytes: &[u8]) -> Result<Buffer> {
        let buffer = self.context.buffer(bytes.len())?;
        if self.is_unified() {
            // SAFETY: nothing else has the buffer yet.
            #[allow(unsafe_code)]
            unsafe { self.overwrite(&buffer, bytes.len(), |own| own.copy_from_slice(bytes)) }?;
        } else {
            self.queue.write(&buffer, 0, bytes)?;
        }
        Ok(buffer)
    }
}
