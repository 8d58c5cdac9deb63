//! A program with its own OpenCL context, queue and buffers, which has claret work on them.
//!
//! `cargo run -p claret --example own_context`

#![allow(unsafe_code)]

use std::error::Error;
use std::ffi::c_void;
use std::ptr::{null, null_mut};

use cl3::command_queue::{create_command_queue, enqueue_read_buffer, release_command_queue};
use cl3::context::{create_context, release_context};
use cl3::device::{CL_DEVICE_TYPE_ALL, get_device_ids};
use cl3::event::release_event;
use cl3::ext::{CL_BLOCKING, CL_MEM_COPY_HOST_PTR, CL_MEM_READ_WRITE};
use cl3::memory::{create_buffer, release_mem_object};
use claret::ops::{Gemm, Ops};
use claret::{DType, Device, Tensor};

/// What the program had before it met claret.
pub struct Own {
    /// Its `cl_context`.
    pub context: *mut c_void,
    /// Its `cl_command_queue`.
    pub queue: *mut c_void,
}

impl Own {
    /// Opens the first OpenCL device, with a queue that has these properties.
    pub fn new(properties: u64) -> Result<Self, i32> {
        let platforms = cl3::platform::get_platform_ids()?.into_iter();
        let mut devices = platforms.flat_map(|it| get_device_ids(it, CL_DEVICE_TYPE_ALL)).flatten();
        let device = devices.next().ok_or(cl3::error_codes::CL_DEVICE_NOT_FOUND)?;
        let context = create_context(&[device], null(), None, null_mut())?;
        // SAFETY: the device is the context's own.
        Ok(Self { context, queue: unsafe { create_command_queue(context, device, properties) }? })
    }

    /// A new `cl_mem` that holds `values`.
    pub fn buffer(&self, access: u64, values: &[f32]) -> Result<*mut c_void, i32> {
        let (size, values) = (size_of_val(values), values.as_ptr().cast_mut().cast());
        // SAFETY: the driver only reads `size` bytes, during the call.
        unsafe { create_buffer(self.context, access | CL_MEM_COPY_HOST_PTR, size, values) }
    }

    /// The first floats of `buffer`.
    ///
    /// # Safety
    /// It must be a live `cl_mem`.
    pub unsafe fn read<const N: usize>(&self, buffer: *mut c_void) -> Result<[f32; N], i32> {
        let mut values = [0.0; N];
        let (size, to) = (size_of_val(&values), values.as_mut_ptr().cast());
        // SAFETY: the call blocks, and there is room for `size` bytes.
        unsafe {
            let read = enqueue_read_buffer(self.queue, buffer, CL_BLOCKING, 0, size, to, 0, null());
            release_event(read?)?;
        }
        Ok(values)
    }
}

impl Drop for Own {
    fn drop(&mut self) {
        // SAFETY: each is this value's own reference.
        let _ = unsafe { (release_command_queue(self.queue), release_context(self.context)) };
    }
}

/// Computes `C = A·A + 10·C` in the program's own buffers, and checks it.
pub fn main() -> Result<(), Box<dyn Error>> {
    let failed = |code| format!("OpenCL error {code}");
    let absent = |code| format!("this needs an OpenCL device; see `claret devices` (error {code})");
    let own = Own::new(0).map_err(absent)?;
    let a = own.buffer(CL_MEM_READ_WRITE, &[1.0, 2.0, 3.0, 4.0]).map_err(failed)?;
    let c = own.buffer(CL_MEM_READ_WRITE, &[100.0, 200.0, 300.0, 400.0]).map_err(failed)?;

    // SAFETY: the queue and the buffers are live, and nothing else uses the buffers meanwhile.
    let (device, left, mut sum) = unsafe {
        let device = Device::from_cl_queue(own.queue)?;
        let left = Tensor::from_cl_mem(&device, a, DType::F32, [2, 2])?;
        let sum = Tensor::from_cl_mem(&device, c, DType::F32, [2, 2])?;
        (device, left, sum)
    };
    let gemm = Gemm { beta: 10.0, ..Gemm::default() };
    Ops::new(&device).gemm_in_place(&gemm, &left, &left, &mut sum)?;

    // SAFETY: the buffers are live until these, the program's own references, are released.
    let result = unsafe {
        let result = own.read(c);
        release_mem_object(a).and(release_mem_object(c)).and(result).map_err(failed)?
    };
    println!("{device}: {result:?}");
    assert_eq!(result, [1007.0, 2010.0, 3015.0, 4022.0]);
    Ok(())
}
