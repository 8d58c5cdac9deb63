//! `OrtAllocator`: the library's own, and calls to any that a program passes.

use std::alloc::{self, Layout};
use std::ffi::{c_char, c_void};
use std::ptr::{self, NonNull};

use ort_sys::{OrtAllocator, OrtErrorCode, OrtMemoryInfo};

use crate::abi::{Argument, Out, Unused};
use crate::memory_info::MemoryInfo;
use crate::session::Session;
use crate::status::{Result, Status, invalid};

/// The bytes before a block, which hold its size and leave it at the start of a cache line.
const HEADER: usize = 64;
/// An allocator starts with the version of the interface. Anything above this is something else.
const HIGHEST_VERSION: u32 = 1000;

static OWN: OrtAllocator = OrtAllocator {
    version: ort_sys::ORT_API_VERSION,
    Alloc: Some(allocate),
    Free: Some(free),
    Info: Some(describe),
    Reserve: None,
    GetStats: None,
    AllocOnStream: None,
    Shrink: None,
};

fn layout(size: usize) -> Option<Layout> {
    Layout::from_size_align(size.checked_add(HEADER)?, HEADER).ok()
}

extern "system" fn allocate(_: *mut OrtAllocator, size: usize) -> *mut c_void {
    // SAFETY: the layout has a size, and the header is inside it.
    unsafe {
        let start = layout(size).and_then(|layout| NonNull::new(alloc::alloc_zeroed(layout)));
        let Some(start) = start else { return ptr::null_mut() };
        start.cast().write(size);
        start.add(HEADER).as_ptr().cast()
    }
}

unsafe extern "system" fn free(_: *mut OrtAllocator, block: *mut c_void) {
    let Some(block) = NonNull::new(block) else { return };
    // SAFETY: the caller promises that the block came from `allocate`.
    unsafe {
        let start = block.cast::<u8>().sub(HEADER);
        alloc::dealloc(start.as_ptr(), layout(start.cast().read()).unwrap_unchecked());
    }
}

extern "system" fn describe(_: *const OrtAllocator) -> *const OrtMemoryInfo {
    MemoryInfo::host()
}

/// Any allocator. As in ONNX Runtime, a program's own must outlive what it has allocated.
#[derive(Clone, Copy)]
pub struct Allocator {
    raw: *mut OrtAllocator,
    allocate: unsafe extern "system" fn(*mut OrtAllocator, usize) -> *mut c_void,
    /// One that only receives a name has none, as in onnxruntime-genai.
    free: Option<unsafe extern "system" fn(*mut OrtAllocator, *mut c_void)>,
    describe: Option<unsafe extern "system" fn(*const OrtAllocator) -> *const OrtMemoryInfo>,
}

impl Argument<*mut OrtAllocator> for Allocator {
    unsafe fn read(raw: *const *mut OrtAllocator) -> Result<Self> {
        // SAFETY: the caller promises that it is live. Every version has the fields that are read.
        unsafe {
            let raw = *raw;
            if raw.is_null() {
                return Err(invalid("it is null, and must be an OrtAllocator"));
            } else if (*raw).version <= HIGHEST_VERSION
                && let Some(allocate) = (*raw).Alloc
            {
                return Ok(Self { raw, allocate, free: (*raw).Free, describe: (*raw).Info });
            }
        }
        Err(invalid("it is not an OrtAllocator"))
    }
}

impl Argument<*const OrtAllocator> for Allocator {
    unsafe fn read(raw: *const *const OrtAllocator) -> Result<Self> {
        // SAFETY: the caller promises this.
        unsafe { Self::read(raw.cast::<*mut OrtAllocator>()) }
    }
}

impl Allocator {
    pub fn own() -> Self {
        Self { raw: ptr::from_ref(&OWN).cast_mut(), allocate, free: OWN.Free, describe: OWN.Info }
    }

    pub fn allocate(self, size: usize) -> Result<NonNull<u8>> {
        // SAFETY: the allocator is live.
        let block = unsafe { (self.allocate)(self.raw, size.max(1)) };
        NonNull::new(block.cast()).ok_or_else(|| {
            Status::new(OrtErrorCode::ORT_FAIL, format!("there is no room for {size} bytes"))
        })
    }

    /// # Safety
    /// `block` must have come from this allocator, and not be used again.
    pub unsafe fn free<T>(self, block: *mut T) {
        if let Some(free) = self.free {
            // SAFETY: the allocator is live, and the caller promises the rest.
            unsafe { free(self.raw, block.cast()) }
        }
    }

    /// A copy of `items` for the program to free, or null if there are none.
    pub fn array<T: Copy>(self, items: &[T]) -> Result<*mut T> {
        if items.is_empty() {
            return Ok(ptr::null_mut());
        }
        let block = self.allocate(size_of_val(items))?.as_ptr();
        // SAFETY: the block is new, and large enough.
        unsafe { block.copy_from_nonoverlapping(items.as_ptr().cast(), size_of_val(items)) };
        Ok(block.cast())
    }

    /// A copy of `text` for the program to free.
    pub fn string(self, text: &str) -> Result<*mut c_char> {
        Ok(self.array(&[text.as_bytes(), &[0]].concat())?.cast())
    }

    /// An array of copies of `texts`, for the program to free one by one.
    pub fn strings(self, texts: impl IntoIterator<Item: AsRef<str>>) -> Result<*mut *mut c_char> {
        let strings = texts.into_iter().map(|text| self.string(text.as_ref()));
        self.array(&strings.collect::<Result<Vec<_>>>()?)
    }
}

pub fn GetAllocatorWithDefaultOptions(out: Out<*mut OrtAllocator>) -> Result {
    out.set(Allocator::own().raw)
}

/// All sessions share one allocator, which is never released.
pub fn CreateAllocator(_: &Session, memory: &MemoryInfo, out: Out<*mut OrtAllocator>) -> Result {
    memory.check_is_on_host()?;
    out.set(Allocator::own().raw)
}

pub fn ReleaseAllocator(_: Unused) -> Result {
    Ok(())
}

pub fn GetSharedAllocator(_: Unused, memory: &MemoryInfo, out: Out<*mut OrtAllocator>) -> Result {
    out.set(if memory.is_on_host() { Allocator::own().raw } else { ptr::null_mut() })
}

pub fn AllocatorAlloc(allocator: Allocator, size: usize, out: Out<*mut c_void>) -> Result {
    out.set(allocator.allocate(size)?.as_ptr().cast())
}

pub fn AllocatorFree(allocator: Allocator, block: *mut c_void) -> Result {
    // SAFETY: the caller of the C function promises this.
    unsafe { allocator.free(block) };
    Ok(())
}

pub fn AllocatorGetInfo(allocator: Allocator, out: Out<*const OrtMemoryInfo>) -> Result {
    let describe = allocator.describe.ok_or_else(|| invalid("the allocator has no Info"))?;
    // SAFETY: the allocator is live.
    out.set(unsafe { describe(allocator.raw) })
}
