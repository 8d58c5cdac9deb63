//! Memory that kernels can address.

use std::alloc::{self, Layout};
use std::io;
use std::ops::Range;
use std::ptr::NonNull;
use std::sync::Arc;

use claret_kernel::pages_to_fill;
use memmap2::{MmapMut, MmapRaw};

use crate::Error;

/// What the kernel IR promises about the start of every buffer.
pub(crate) const ALIGNMENT: usize = 64;

/// What this device's code needs of that promise: its vector accesses take any address.
pub const LEAST_ALIGNMENT: usize = 8;

/// A buffer of up to this size comes from the heap. A mapping takes two system calls, and a fault for each page.
const MOST_ON_HEAP: usize = 1 << 20;
/// The least that is mapped where all the pages can be asked for at once.
const LEAST_MAPPED: usize = 64 << 10;

/// The memory of a [`Buffer`].
enum Allocation {
    Heap { start: NonNull<u8>, layout: Layout },
    Mapped(MmapRaw),
    Borrowed(NonNull<u8>),
}

// SAFETY: it has its memory to itself as a `Box<[u8]>` does, and gives out only raw pointers.
unsafe impl Send for Allocation {}
// SAFETY: as for `Send`.
unsafe impl Sync for Allocation {}

impl Allocation {
    fn zeroed(len: usize) -> io::Result<Self> {
        if len > MOST_ON_HEAP {
            let pages = MmapMut::map_anon(len)?;
            // Weights stream faster from huge pages. It is only advice, so a refusal is no error.
            #[cfg(target_os = "linux")]
            let _ = pages.advise(memmap2::Advice::HugePage);
            return Ok(Self::Mapped(pages.into()));
        }
        let layout =
            Layout::from_size_align(len.max(1), claret_spmd::abi::ALIGNMENT).expect("it is small");
        let layout = layout.pad_to_align();
        // SAFETY: the size is not zero.
        let start = NonNull::new(unsafe { alloc::alloc_zeroed(layout) });
        Ok(Self::Heap { start: start.ok_or(io::ErrorKind::OutOfMemory)?, layout })
    }

    fn start(&self) -> *mut u8 {
        match self {
            Self::Heap { start, .. } | Self::Borrowed(start) => start.as_ptr(),
            Self::Mapped(pages) => pages.as_mut_ptr(),
        }
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        if let Self::Heap { start, layout } = *self {
            // SAFETY: it was allocated with this layout, and every view of it has gone.
            unsafe { alloc::dealloc(start.as_ptr(), layout) };
        }
    }
}

/// Bytes that start on a 64-byte boundary. If they are many, they take up memory only once they are
/// touched.
pub struct Buffer(View);

impl Buffer {
    /// Allocates `len` zero bytes.
    pub fn zeroed(len: usize) -> Result<Self, Error> {
        Self::owning(Allocation::zeroed(len), len)
    }

    /// As [`Self::zeroed`], for bytes that are all about to be written, which is then quicker.
    pub fn to_fill(len: usize) -> Result<Self, Error> {
        if len < LEAST_MAPPED {
            return Self::zeroed(len);
        }
        Self::owning(pages_to_fill(len).map(|pages| Allocation::Mapped(pages.into())), len)
    }

    fn owning(memory: io::Result<Allocation>, len: usize) -> Result<Self, Error> {
        let memory = memory.map_err(|source| Error::OutOfMemory { bytes: len, source })?;
        Ok(Self(View { memory: memory.into(), range: 0..len, image: None }))
    }

    /// The caller's own `len` bytes, if they start on a multiple of [`LEAST_ALIGNMENT`].
    ///
    /// # Safety
    /// They must stay valid for as long as the buffer is used, or a launch that was given it is run.
    /// Meanwhile nothing else may write them, nor read them while they are being written.
    pub unsafe fn from_raw_parts(start: NonNull<u8>, len: usize) -> Option<Self> {
        let view =
            || View { memory: Allocation::Borrowed(start).into(), range: 0..len, image: None };
        start.addr().get().is_multiple_of(LEAST_ALIGNMENT).then(|| Self(view()))
    }

    /// Allocates a copy of `bytes`.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self, Error> {
        let mut buffer = Self::zeroed(bytes.len())?;
        buffer.bytes_mut().copy_from_slice(bytes);
        Ok(buffer)
    }

    /// The contents.
    pub fn bytes(&self) -> &[u8] {
        // SAFETY: the bytes are allocated, and a view writes to them only in `Host::run`, whose
        // caller promises that they are not borrowed.
        unsafe { std::slice::from_raw_parts(self.0.start(), self.0.range.len()) }
    }

    /// Some of the contents. A run may be writing the rest.
    ///
    /// # Panics
    /// If `range` is not inside the buffer.
    pub fn slice(&self, range: Range<usize>) -> &[u8] {
        assert!(
            range.start <= range.end && range.end <= self.0.len(),
            "{range:?} is not in the buffer"
        );
        // SAFETY: as in `bytes`, for these bytes.
        unsafe { std::slice::from_raw_parts(self.0.start().add(range.start), range.len()) }
    }

    /// The contents, to be changed.
    pub fn bytes_mut(&mut self) -> &mut [u8] {
        // SAFETY: as in `bytes`, and no other `Buffer` has these bytes.
        unsafe { std::slice::from_raw_parts_mut(self.0.start(), self.0.range.len()) }
    }

    /// Writes `bytes` from `offset` on.
    ///
    /// # Safety
    /// The contents must not be borrowed, or be in use by a run.
    ///
    /// # Panics
    /// If they do not fit.
    pub unsafe fn overwrite(&self, offset: usize, bytes: &[u8]) {
        assert!(offset + bytes.len() <= self.0.len(), "the bytes do not fit");
        // SAFETY: they fit, and are no part of contents that nothing has borrowed.
        unsafe { self.0.start().add(offset).copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
    }

    /// The same bytes, which as an argument are now an [image](View::image).
    pub fn into_image(self, width: u32, height: u32) -> Self {
        Self(self.0.image(width, height))
    }

    /// The whole buffer, as an argument.
    pub fn whole(&self) -> View {
        self.0.clone()
    }

    /// Some of the buffer's bytes, as an argument.
    ///
    /// # Panics
    /// If `range` is not inside the buffer, or does not start on a multiple of 64.
    pub fn view(&self, range: Range<usize>) -> View {
        let len = self.0.range.len();
        assert!(range.start <= range.end && range.end <= len, "{range:?} is not in {len} bytes");
        assert!(range.start.is_multiple_of(ALIGNMENT), "{range:?} is not aligned");
        View { range, ..self.whole() }
    }
}

/// A kernel's buffer or image argument. It keeps the memory of its [`Buffer`] alive.
#[derive(Clone)]
pub struct View {
    memory: Arc<Allocation>,
    range: Range<usize>,
    pub(crate) image: Option<[u32; 2]>,
}

impl View {
    /// The same bytes as an image: rows of four-channel pixels, with no padding.
    pub fn image(self, width: u32, height: u32) -> Self {
        Self { image: Some([width, height]), ..self }
    }

    /// What a kernel is given for it.
    pub fn address(&self) -> u64 {
        self.start().expose_provenance() as u64
    }

    /// Whether it is a [huge object](claret_spmd::Range::has_huge_objects).
    pub fn is_huge(&self) -> bool {
        claret_spmd::abi::is_huge(self.len())
    }

    pub(crate) fn start(&self) -> *mut u8 {
        self.memory.start().wrapping_add(self.range.start)
    }

    pub(crate) fn len(&self) -> usize {
        self.range.len()
    }

    pub(crate) fn overlaps(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.memory, &other.memory)
            && self.range.start.max(other.range.start) < self.range.end.min(other.range.end)
    }
}

/// Checks that the machine could hold so many `bytes`.
pub fn check_room(bytes: usize) -> Result<(), Error> {
    match installed() {
        limit if bytes as u64 <= limit => Ok(()),
        limit => {
            let source = io::Error::other(format!("the host has {limit} bytes of memory"));
            Err(Error::OutOfMemory { bytes, source })
        }
    }
}

/// The memory and swap of the machine, or of the process's container if that has less. Linux can
/// grant more than that, and then kills the process that touches it.
#[cfg(target_os = "linux")]
pub(crate) fn installed() -> u64 {
    static INSTALLED: once_cell::race::OnceBox<u64> = once_cell::race::OnceBox::new();
    *INSTALLED.get_or_init(|| measure().unwrap_or(UNKNOWN_MEMORY).into())
}

#[cfg(target_os = "linux")]
fn measure() -> Option<u64> {
    use sysinfo::{Pid, ProcessRefreshKind, ProcessesToUpdate, System};

    let own = Pid::from_u32(std::process::id());
    let mut system = System::new().ok()?;
    system.refresh_memory();
    let nothing = ProcessRefreshKind::nothing();
    system.refresh_processes_specifics(ProcessesToUpdate::Some(&[own]), false, nothing);
    let machine = system.total_memory() + system.total_swap();
    let container = system.process(own)?.cgroup_limits();
    Some(container.map_or(machine, |limits| machine.min(limits.total_memory + limits.free_swap)))
}

/// Other systems are left to refuse an allocation themselves.
#[cfg(not(target_os = "linux"))]
pub(crate) fn installed() -> u64 {
    UNKNOWN_MEMORY
}

const UNKNOWN_MEMORY: u64 = 1 << 40;
