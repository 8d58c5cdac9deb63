//! What a C program would write around the calls.

use std::ffi::{CString, c_void};
pub use std::ptr::{null, null_mut};
use std::sync::LazyLock;

use opencl_sys::cl_icd::_cl_icd_dispatch;
pub use opencl_sys::*;

pub type Object = *mut c_void;

pub fn platform() -> Object {
    let mut platform = null_mut();
    assert_eq!(unsafe { claret_icd::clIcdGetPlatformIDsKHR(1, &mut platform, null_mut()) }, 0);
    platform
}

pub static TABLE: LazyLock<&_cl_icd_dispatch> = LazyLock::new(|| unsafe { *platform().cast() });

/// What a call returns.
macro_rules! call {
    ($name:ident($($argument:expr),*)) => {
        unsafe { $crate::client::TABLE.$name.unwrap()($($argument),*) }
    };
}

/// Makes a call that must succeed.
macro_rules! ok {
    ($name:ident $arguments:tt) => {
        assert_eq!(call!($name $arguments), CL_SUCCESS, stringify!($name))
    };
}

/// The pointer or the error of a call that ends with `errcode_ret`.
macro_rules! make {
    ($name:ident($($argument:expr),*)) => {{
        let mut status = 1;
        let made = call!($name($($argument,)* &mut status));
        if status == CL_SUCCESS { Ok(made) } else { Err(status) }
    }};
}

/// The event or the error of a `clEnqueue` call, with this wait list.
macro_rules! enqueue {
    ($name:ident($($argument:expr),*) $(after $events:expr)?) => {{
        let events: Vec<Object> = [$(&$events[..],)? &[][..]].concat();
        let list = if events.is_empty() { null() } else { events.as_ptr() };
        let mut event = null_mut();
        match call!($name($($argument,)* events.len() as u32, list, &mut event)) {
            CL_SUCCESS => Ok(event),
            status => Err(status),
        }
    }};
}

/// The answer of a `clGet…Info` call, as values of one type.
macro_rules! query {
    ($Type:ty, $name:ident($($argument:expr),*)) => {{
        let mut size = 0;
        ok!($name($($argument,)* 0, null_mut(), &mut size));
        let mut values = vec![<$Type>::default(); size / size_of::<$Type>()];
        ok!($name($($argument,)* size, values.as_mut_ptr().cast(), null_mut()));
        values
    }};
}

pub fn text(bytes: Vec<u8>) -> String {
    CString::from_vec_with_nul(bytes).unwrap().into_string().unwrap()
}

pub fn pointer<T: ?Sized>(value: &T) -> Object {
    std::ptr::from_ref(value).cast_mut().cast()
}

pub fn status(event: Object) -> cl_int {
    query!(cl_int, clGetEventInfo(event, CL_EVENT_COMMAND_EXECUTION_STATUS))[0]
}

pub fn set<T>(kernel: Object, index: u32, value: T) -> cl_int {
    call!(clSetKernelArg(kernel, index, size_of::<T>(), pointer(&value)))
}

/// A context with one queue.
#[derive(Clone, Copy)]
pub struct Client {
    pub device: Object,
    pub context: Object,
    pub queue: Object,
}

unsafe impl Sync for Client {}

impl Client {
    pub fn new() -> Self {
        let mut device = null_mut();
        ok!(clGetDeviceIDs(platform(), CL_DEVICE_TYPE_CPU, 1, &mut device, null_mut()));
        let context = make!(clCreateContext(null(), 1, &device, None, null_mut())).unwrap();
        Self { device, context, queue: null_mut() }.with_queue(0)
    }

    pub fn with_queue(&self, flags: cl_command_queue_properties) -> Self {
        Self {
            queue: make!(clCreateCommandQueue(self.context, self.device, flags)).unwrap(),
            ..*self
        }
    }

    pub fn buffer<T>(&self, values: &[T]) -> Object {
        let bytes = size_of_val(values);
        make!(clCreateBuffer(self.context, CL_MEM_COPY_HOST_PTR, bytes, pointer(values))).unwrap()
    }

    pub fn read<T: Default + Clone>(&self, buffer: Object) -> Vec<T> {
        let bytes = query!(usize, clGetMemObjectInfo(buffer, CL_MEM_SIZE))[0];
        let mut values = vec![T::default(); bytes / size_of::<T>()];
        let host = values.as_mut_ptr().cast();
        ok!(clEnqueueReadBuffer(
            self.queue,
            buffer,
            CL_TRUE,
            0,
            bytes,
            host,
            0,
            null(),
            null_mut()
        ));
        values
    }

    /// Sets the first `int` of `buffer`.
    pub fn store(&self, buffer: Object, value: i32, after: &[Object]) -> Result<Object, cl_int> {
        enqueue!(clEnqueueFillBuffer(self.queue, buffer, pointer(&value), 4, 0, 4) after after)
    }

    pub fn user_event(&self) -> Object {
        make!(clCreateUserEvent(self.context)).unwrap()
    }

    pub fn program(&self, source: &str) -> Object {
        let mut start = source.as_ptr().cast();
        make!(clCreateProgramWithSource(self.context, 1, &mut start, &source.len())).unwrap()
    }

    pub fn log(&self, program: Object) -> String {
        text(query!(u8, clGetProgramBuildInfo(program, self.device, CL_PROGRAM_BUILD_LOG)))
    }

    /// Builds the program, and makes its kernel `k`.
    pub fn build(&self, program: Object) -> Object {
        let status = call!(clBuildProgram(program, 0, null(), null(), None, null_mut()));
        assert_eq!(status, CL_SUCCESS, "{}", self.log(program));
        make!(clCreateKernel(program, c"k".as_ptr())).unwrap()
    }

    /// The kernel `k`, with its first arguments set.
    pub fn kernel(&self, source: &str, objects: &[Object]) -> Object {
        let kernel = self.build(self.program(source));
        for (index, &object) in objects.iter().enumerate() {
            assert_eq!(set(kernel, index as u32, object), CL_SUCCESS);
        }
        kernel
    }

    pub fn launch(
        &self,
        kernel: Object,
        size: &[usize],
        local: &[usize],
    ) -> Result<Object, cl_int> {
        let local = if local.is_empty() { null() } else { local.as_ptr() };
        let dimensions = size.len() as u32;
        enqueue!(clEnqueueNDRangeKernel(
            self.queue,
            kernel,
            dimensions,
            null(),
            size.as_ptr(),
            local
        ))
    }
}
