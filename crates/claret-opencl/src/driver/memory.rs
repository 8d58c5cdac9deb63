//! Buffers and images on the device.

use std::ffi::c_void;
use std::ptr;
use std::sync::Arc;

use bytes::Bytes;
use cl3::error_codes::DLOPEN_FUNCTION_NOT_AVAILABLE;
use cl3::ext::{
    CL_BUFFER_CREATE_TYPE_REGION, CL_FLOAT, CL_HALF_FLOAT, CL_MEM_ALLOC_HOST_PTR, CL_MEM_READ_ONLY,
    CL_MEM_READ_WRITE, CL_MEM_USE_HOST_PTR, CL_RGBA, cl_buffer_region, cl_image_format,
};
use cl3::memory::{create_buffer, create_sub_buffer, release_mem_object};
use claret_kernel::DType;

use super::{Handle, RawContext, loader};
use crate::{Error, Result};

/// Device memory, which holds anything at first: plain bytes, or a 2D image of four-channel
/// pixels. Clones share it.
#[derive(Clone, Debug)]
pub struct Buffer {
    pub(super) handle: Arc<Handle>,
    pub(super) size: usize,
    pub(super) is_writable: bool,
    /// The width and height, if it is an image.
    pub(super) image: Option<[usize; 2]>,
    /// The buffer that it is a part of, and where in that.
    pub(super) parent: Option<(Arc<Buffer>, usize)>,
}

impl RawContext {
    /// Takes over the buffer or image that `call` has `made`.
    fn adopt_memory(
        &self,
        call: &'static str,
        made: std::result::Result<*mut c_void, i32>,
    ) -> Result<Handle> {
        Ok(self.handle.adopt(self.health.check(call, made)?, release_mem_object))
    }
}

impl Buffer {
    /// What every device's alignment of a buffer's start divides, in bytes.
    pub const PART_ALIGNMENT: usize = 4096;

    pub(crate) fn part(
        context: &RawContext,
        whole: &Self,
        offset: usize,
        size: usize,
    ) -> Result<Self> {
        let region = cl_buffer_region { origin: offset, size: size.max(1) };
        let info = ptr::from_ref(&region).cast();
        // SAFETY: the information is of the kind that is named, and the driver checks the range.
        let made = (whole.handle)
            .call(|raw| unsafe { create_sub_buffer(raw, 0, CL_BUFFER_CREATE_TYPE_REGION, info) });
        let handle = Arc::new(context.adopt_memory("clCreateSubBuffer", made)?);
        Ok(Self { handle, size, parent: Some((whole.clone().into(), offset)), ..whole.clone() })
    }

    /// The buffer that it is a part of, or else itself.
    pub fn whole(&self) -> &Self {
        self.parent.as_ref().map_or(self, |(whole, _)| whole)
    }

    /// Where it starts in [that](Self::whole).
    pub fn offset(&self) -> usize {
        self.parent.as_ref().map_or(0, |&(_, offset)| offset)
    }

    /// A number that only its clones have, for as long as it lives.
    pub fn identity(&self) -> usize {
        self.handle.raw.addr()
    }

    pub(crate) fn new(context: &RawContext, size: usize) -> Result<Self> {
        Self::with_flags(context, size, CL_MEM_READ_WRITE)
    }

    /// A buffer that the host can map with no copy.
    pub(crate) fn in_host_memory(context: &RawContext, size: usize) -> Result<Self> {
        Self::with_flags(context, size, CL_MEM_READ_WRITE | CL_MEM_ALLOC_HOST_PTR)
    }

    /// A buffer that kernels only read, and that is `bytes` themselves where the driver can.
    pub(crate) fn over(context: &RawContext, bytes: Bytes) -> Result<Self> {
        if bytes.is_empty() {
            return Self::new(context, 0);
        }
        let flags = CL_MEM_READ_ONLY | CL_MEM_USE_HOST_PTR;
        let size = bytes.len();
        let start = bytes.as_ptr().cast_mut().cast();
        // SAFETY: nothing writes such a buffer, and the bytes live until the driver is done with it.
        let made = context.handle.call(|raw| unsafe { create_buffer(raw, flags, size, start) });
        let handle = context.adopt_memory("clCreateBuffer", made)?;
        Ok(Self {
            handle: Arc::new(handle.over(bytes)),
            image: None,
            size,
            is_writable: false,
            parent: None,
        })
    }

    pub(crate) fn image(context: &RawContext, dtype: DType, size: [usize; 2]) -> Result<Self> {
        let image_channel_data_type = match dtype {
            DType::F32 => CL_FLOAT,
            DType::F16 => CL_HALF_FLOAT,
            _ => return Err(Error::Misuse(format!("an image holds f32 or f16, not {dtype}"))),
        };
        let mut format = cl_image_format { image_channel_order: CL_RGBA, image_channel_data_type };
        let [width, height] = size;
        let loader = loader()?;
        let mut code = DLOPEN_FUNCTION_NOT_AVAILABLE;
        // The call from OpenCL 1.0 is the one that every version has.
        let made = context.handle.call(|raw| {
            let flags = CL_MEM_READ_WRITE;
            let no_data = ptr::null_mut();
            loader.clCreateImage2D(raw, flags, &mut format, width, height, 0, no_data, &mut code)
        });
        let handle =
            context.adopt_memory("clCreateImage2D", made.filter(|_| code == 0).ok_or(code))?;
        let bytes = width * height * 4 * dtype.size();
        Ok(Self {
            handle: Arc::new(handle),
            image: Some(size),
            size: bytes,
            is_writable: true,
            parent: None,
        })
    }

    /// Whether it is an image, which is read and written only as a whole.
    pub fn is_image(&self) -> bool {
        self.image.is_some()
    }

    /// The whole image as a region, if it has `len` bytes.
    pub(super) fn region(&self, len: usize) -> Result<[usize; 3]> {
        match self.image {
            Some([width, height]) if len == self.size => Ok([width, height, 1]),
            _ => Err(Error::Misuse(format!("the memory is not an image of {len} bytes"))),
        }
    }

    fn with_flags(context: &RawContext, size: usize, flags: u64) -> Result<Self> {
        // SAFETY: no host pointer is given. Zero bytes would be an error.
        let made = context
            .handle
            .call(|raw| unsafe { create_buffer(raw, flags, size.max(1), ptr::null_mut()) });
        let handle = context.adopt_memory("clCreateBuffer", made)?;
        Ok(Self { handle: Arc::new(handle), image: None, size, is_writable: true, parent: None })
    }

    /// The bytes that were asked for.
    pub fn size(&self) -> usize {
        self.size
    }

    /// The handle, if `len` bytes at `offset` are inside the buffer.
    pub(super) fn span(&self, offset: usize, len: usize) -> Result<*mut c_void> {
        if offset.checked_add(len).is_some_and(|end| end <= self.size) {
            return Ok(self.handle.raw);
        }
        let size = self.size;
        Err(Error::Misuse(format!("{len} bytes at {offset} do not fit a buffer of {size} bytes")))
    }
}
