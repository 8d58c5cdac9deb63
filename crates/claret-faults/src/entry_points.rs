//! The OpenCL functions that claret calls. Each one's contract is that of the function which it
//! passes its arguments to.

#![allow(non_snake_case)]

use std::ffi::{CStr, c_void};
use std::ptr::null_mut;
use std::sync::{LazyLock, MutexGuard, PoisonError};

use dlopen2::raw::Library;

use crate::{CLARET_FAULTS, Driver, Object};

/// A handle, or any other pointer that is only passed on.
type P = *mut c_void;

const DEVICE_NOT_AVAILABLE: i32 = -2;
const ALLOCATION_FAILURE: i32 = -4;
const PLATFORM_NOT_FOUND: i32 = -1001;
const FAILED_EVENTS: i32 = -14;
const DEVICE_TYPE: u32 = 0x1000;
const DEVICE_NAME: u32 = 0x102b;
const DEVICE_VENDOR: u32 = 0x102c;
const DEVICE_VERSION: u32 = 0x102f;
const EXECUTION_STATUS: u32 = 0x11d3;
const HOST_UNIFIED_MEMORY: u32 = 0x1035;
const KERNEL_WORK_GROUP_SIZE: u32 = 0x11b0;

static LOADER: LazyLock<Option<Library>> = LazyLock::new(|| Library::open("libOpenCL.so.1").ok());

fn driver() -> MutexGuard<'static, Driver> {
    CLARET_FAULTS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The code that `call` on `object` is to fail with, if any.
fn refusal(call: &str, object: P) -> Option<i32> {
    let mut driver = driver();
    let is_lost = driver.objects.get(&object.addr()).is_some_and(|object| object.is_lost);
    let injected = driver.faults.hook.as_mut().and_then(|hook| hook(call));
    injected.or(is_lost.then_some(DEVICE_NOT_AVAILABLE))
}

fn count(maker: &'static str, handle: P, bytes: usize) {
    if !handle.is_null() {
        driver()
            .objects
            .insert(handle.addr(), Object { maker, bytes, is_lost: false, failure: None });
    }
}

fn enter(call: &'static str) {
    driver().concurrency.enter(call);
    let delay = driver().faults.delay;
    std::thread::sleep(delay);
}

/// Defines entry points, each as `$wrap(its name, its first argument, a call of the real one, ..)`.
macro_rules! entry_points {
    ($($name:ident($first:ident: $First:ty $(, $argument:ident: $Type:ty)*) -> $Out:ty
        => $wrap:ident($($extra:expr),*);)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($first: $First $(, $argument: $Type)*) -> $Out {
            type Function = unsafe extern "C" fn($First $(, $Type)*) -> $Out;
            enter(stringify!($name));
            // SAFETY: the real function has this signature, and gets the caller's own arguments,
            // as the wrapper does.
            let result = unsafe {
                let real = || {
                    let loader = LOADER.as_ref().expect("platforms were found through it");
                    let real: Function = loader.symbol(stringify!($name)).expect("it is OpenCL's");
                    real($first $(, $argument)*)
                };
                $wrap(stringify!($name), $first, real $(, $extra)*)
            };
            driver().concurrency.leave(stringify!($name), $first as usize);
            result
        }
    )*};
}

fn pass(_: &str, _: P, real: impl Fn() -> i32) -> i32 {
    real()
}

fn find_platforms(_: &str, _: u32, real: impl Fn() -> i32) -> i32 {
    if LOADER.is_some() { real() } else { PLATFORM_NOT_FOUND }
}

fn act(call: &str, object: P, real: impl Fn() -> i32) -> i32 {
    refusal(call, object).unwrap_or_else(real)
}

/// Commands that have failed are over too, so their memory is not in use afterwards.
fn wait(call: &str, object: P, real: impl Fn() -> i32) -> i32 {
    let code = real();
    refusal(call, object).unwrap_or(code)
}

fn release(call: &str, object: P, real: impl Fn() -> i32) -> i32 {
    assert!(driver().objects.remove(&object.addr()).is_some(), "{call} of what is not alive");
    real()
}

/// # Safety
/// `code` must be writable.
unsafe fn make(call: &'static str, of: P, real: impl Fn() -> P, code: *mut i32, bytes: usize) -> P {
    let is_full =
        |driver: &Driver| driver.faults.memory.is_some_and(|it| driver.bytes() + bytes > it);
    let shortage = (bytes > 0 && is_full(&driver())).then_some(ALLOCATION_FAILURE);
    if let Some(failure) = refusal(call, of).or(shortage) {
        // SAFETY: the caller's promise.
        unsafe { *code = failure };
        return null_mut();
    }
    let made = real();
    count(call, made, bytes);
    made
}

/// A command that does nothing, in place of one that ends abnormally.
///
/// # Safety
/// `event` must be null or writable.
unsafe fn enqueue_marker(queue: P, event: *mut P) -> i32 {
    if event.is_null() {
        return 0;
    }
    let loader = LOADER.as_ref().expect("platforms were found through it");
    // SAFETY: the function has this signature, and the caller promises the rest.
    unsafe {
        let marker: unsafe extern "C" fn(P, *mut P) -> i32 =
            loader.symbol("clEnqueueMarker").expect("it is OpenCL's");
        marker(queue, event)
    }
}

/// # Safety
/// `event` must be null, or readable and writable.
unsafe fn enqueue(call: &'static str, queue: P, real: impl Fn() -> i32, event: *mut P) -> i32 {
    let failure = driver().faults.abnormal_end.as_mut().and_then(|hook| hook(call));
    // A mapping must still give an address, and be undone.
    let is_dropped = failure.is_some() && !call.to_lowercase().contains("map");
    // SAFETY: the caller's promise.
    let marker = || unsafe { enqueue_marker(queue, event) };
    let code = if is_dropped { act(call, queue, marker) } else { act(call, queue, real) };
    if code == 0 && !event.is_null() {
        // SAFETY: the caller's promise.
        let event = unsafe { *event };
        count(call, event, 0);
        driver().objects.entry(event.addr()).and_modify(|event| event.failure = failure);
    }
    code
}

fn failure_of(event: P) -> Option<i32> {
    driver().objects.get(&event.addr())?.failure
}

/// # Safety
/// As for [`describe_device`].
unsafe fn describe_event(call: &str, of: P, real: impl Fn() -> i32, query: u32, value: P) -> i32 {
    let code = act(call, of, real);
    if query == EXECUTION_STATUS
        && !value.is_null()
        && let Some(status) = failure_of(of)
    {
        // SAFETY: the answer is a `cl_int`.
        unsafe { value.cast::<i32>().write_unaligned(status) };
    }
    code
}

/// # Safety
/// `events` must point to `count` handles.
unsafe fn wait_for_events(call: &str, count: u32, real: impl Fn() -> i32, events: *const P) -> i32 {
    let code = wait(call, null_mut(), real);
    // SAFETY: the caller's promise.
    let events = unsafe { std::slice::from_raw_parts(events, count as usize) };
    if events.iter().any(|&event| failure_of(event).is_some()) { FAILED_EVENTS } else { code }
}

/// # Safety
/// As for [`enqueue`], and `code` must be readable and writable.
unsafe fn map(
    call: &'static str,
    queue: P,
    real: impl Fn() -> P,
    event: *mut P,
    code: *mut i32,
) -> P {
    let start = std::cell::Cell::new(null_mut());
    // SAFETY: the caller's promises.
    unsafe {
        let real = || {
            start.set(real());
            *code
        };
        *code = enqueue(call, queue, real, event);
    }
    start.get()
}

/// # Safety
/// `value` must be null, or have room for the answer to `query`.
unsafe fn describe_device(_: &str, _: P, real: impl Fn() -> i32, query: u32, value: P) -> i32 {
    let code = real();
    if query == HOST_UNIFIED_MEMORY && !value.is_null() && driver().faults.discrete {
        // SAFETY: the answer is a `cl_bool`.
        unsafe { value.cast::<u32>().write_unaligned(0) };
    }
    if query == DEVICE_TYPE && !value.is_null() && driver().faults.phone {
        const GPU: u64 = 1 << 2;
        // SAFETY: the answer is a `cl_device_type`.
        unsafe { value.cast::<u64>().write_unaligned(GPU) };
    }
    let is_answered = code == 0 && !value.is_null();
    if matches!(query, DEVICE_NAME | DEVICE_VENDOR) && is_answered && driver().faults.phone {
        // SAFETY: the answer is a text that ends in a zero.
        let text = unsafe {
            let len = CStr::from_ptr(value.cast()).count_bytes();
            std::slice::from_raw_parts_mut(value.cast::<u8>(), len)
        };
        for (byte, letter) in text.iter_mut().zip(b"Mali".iter().cycle()) {
            *byte = *letter;
        }
    }
    if query == DEVICE_VERSION && !value.is_null() && driver().faults.oldest_version {
        const OLDEST: &[u8] = b"OpenCL 1.0";
        // SAFETY: the answer starts with as many bytes, which name a version.
        unsafe { value.cast::<u8>().copy_from(OLDEST.as_ptr(), OLDEST.len()) };
    }
    code
}

/// # Safety
/// As for [`describe_device`].
unsafe fn describe_kernel(call: &str, of: P, real: impl Fn() -> i32, query: u32, value: P) -> i32 {
    let code = act(call, of, real);
    if query == KERNEL_WORK_GROUP_SIZE
        && !value.is_null()
        && let Some(limit) = driver().faults.group_size
    {
        // SAFETY: the answer is a `size_t`.
        unsafe { value.cast::<usize>().write_unaligned(limit) };
    }
    code
}

entry_points! {
    clGetPlatformIDs(room: u32, ids: P, found: P) -> i32 => find_platforms();
    clGetPlatformInfo(of: P, query: u32, room: usize, value: P, len: P) -> i32 => pass();
    clGetDeviceIDs(of: P, kind: u64, room: u32, ids: P, found: P) -> i32 => pass();
    clGetDeviceInfo(of: P, query: u32, room: usize, value: P, len: P) -> i32
        => describe_device(query, value);

    clCreateContext(properties: P, n: u32, devices: P, notify: P, data: P, code: *mut i32) -> P
        => make(code, 0);
    clCreateCommandQueue(context: P, device: P, flags: u64, code: *mut i32) -> P => make(code, 0);
    clCreateBuffer(context: P, flags: u64, size: usize, host: P, code: *mut i32) -> P
        => make(code, size);
    clCreateImage2D(context: P, flags: u64, format: P, width: usize, height: usize, pitch: usize,
        host: P, code: *mut i32) -> P => make(code, 0);
    clCreateProgramWithSource(context: P, n: u32, texts: P, lens: P, code: *mut i32) -> P
        => make(code, 0);
    clCreateProgramWithBinary(context: P, n: u32, devices: P, lens: P, binaries: P, status: P,
        code: *mut i32) -> P => make(code, 0);
    clCreateKernel(program: P, name: P, code: *mut i32) -> P => make(code, 0);

    clReleaseContext(it: P) -> i32 => release();
    clReleaseCommandQueue(it: P) -> i32 => release();
    clReleaseMemObject(it: P) -> i32 => release();
    clReleaseProgram(it: P) -> i32 => release();
    clReleaseKernel(it: P) -> i32 => release();
    clReleaseEvent(it: P) -> i32 => release();

    clBuildProgram(program: P, n: u32, devices: P, options: P, notify: P, data: P) -> i32 => act();
    clGetProgramInfo(of: P, query: u32, room: usize, value: P, len: P) -> i32 => act();
    clGetProgramBuildInfo(of: P, device: P, query: u32, room: usize, value: P, len: P) -> i32
        => act();
    clGetKernelWorkGroupInfo(of: P, device: P, query: u32, room: usize, value: P, len: P) -> i32
        => describe_kernel(query, value);
    clSetKernelArg(kernel: P, index: u32, size: usize, value: P) -> i32 => act();

    clEnqueueNDRangeKernel(queue: P, kernel: P, rank: u32, offset: P, global: P, local: P, n: u32,
        after: P, event: *mut P) -> i32 => enqueue(event);
    clEnqueueReadBuffer(queue: P, buffer: P, block: u32, offset: usize, len: usize, host: P,
        n: u32, after: P, event: *mut P) -> i32 => enqueue(event);
    clEnqueueWriteBuffer(queue: P, buffer: P, block: u32, offset: usize, len: usize, host: P,
        n: u32, after: P, event: *mut P) -> i32 => enqueue(event);
    clEnqueueFillBuffer(queue: P, buffer: P, pattern: P, step: usize, offset: usize, len: usize,
        n: u32, after: P, event: *mut P) -> i32 => enqueue(event);
    clEnqueueCopyBuffer(queue: P, from: P, to: P, from_offset: usize, to_offset: usize, len: usize,
        n: u32, after: P, event: *mut P) -> i32 => enqueue(event);
    clEnqueueWriteImage(queue: P, image: P, block: u32, origin: P, region: P, row: usize,
        slice: usize, host: P, n: u32, after: P, event: *mut P) -> i32 => enqueue(event);
    clEnqueueMapBuffer(queue: P, buffer: P, block: u32, flags: u64, offset: usize, len: usize,
        n: u32, after: P, event: *mut P, code: *mut i32) -> P => map(event, code);
    clEnqueueUnmapMemObject(queue: P, buffer: P, start: P, n: u32, after: P, event: *mut P) -> i32
        => enqueue(event);

    clFlush(queue: P) -> i32 => act();
    clFinish(queue: P) -> i32 => wait();
    clGetEventProfilingInfo(of: P, query: u32, room: usize, value: P, len: P) -> i32 => act();
    clGetEventInfo(of: P, query: u32, room: usize, value: P, len: P) -> i32
        => describe_event(query, value);
    clWaitForEvents(n: u32, events: *const P) -> i32 => wait_for_events(events);
}
