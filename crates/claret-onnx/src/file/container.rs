//! The files and buffers that a model's tensors lie in until they are wanted.
//!
//! A large tensor is read with `pread` at its first use, which has no way to fail. So a read that
//! fails, or finds its file changed, is remembered, and whoever used the tensor must ask
//! [`Files::check`] before trusting the result.

use std::fs::{self, File};
use std::io::{self, BufReader};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock, Weak};
use std::time::{Duration, SystemTime};
use std::{iter, thread};

use bytes::Bytes;
use claret_graph::Array;
use claret_kernel::{DType, lock};
use positioned_io::ReadAt;

use super::impostor::impostor;
use super::outline::{Damage, Outline};
use crate::Error;

/// A file's time can stay the same through writes that are this close together.
const CLOCK_TICK: Duration = Duration::from_millis(20);

/// How much of a file's start tells what kind of file it is.
const SIGNATURE_BYTES: usize = 1024;

/// What one thread reads at once. It takes milliseconds, which pays for starting the thread.
const PIECE_BYTES: usize = 32 << 20;

/// Where tensors lie. It is closed or freed once the last has left it.
pub(crate) enum Container {
    Buffer(Bytes),
    File(OpenFile),
}

pub(crate) struct OpenFile {
    path: PathBuf,
    file: File,
    when_opened: Stamp,
    /// Shared by all the files of a model.
    first_failure: Arc<OnceLock<Failure>>,
}

/// What a write to a file changes.
#[derive(PartialEq)]
struct Stamp {
    size: usize,
    modified: SystemTime,
}

struct Failure {
    path: PathBuf,
    cause: io::Error,
}

/// The files that a model has opened.
#[derive(Default)]
pub(crate) struct Files {
    opened: Vec<Weak<Container>>,
    first_failure: Arc<OnceLock<Failure>>,
}

impl Stamp {
    fn of(file: &File) -> io::Result<Self> {
        let metadata = file.metadata()?;
        let size = metadata.len().try_into().map_err(io::Error::other)?;
        Ok(Self { size, modified: metadata.modified()? })
    }

    /// Waits until any further write will give the file another time.
    fn settle(&self) {
        let age = self.modified.elapsed().unwrap_or(CLOCK_TICK);
        thread::sleep(CLOCK_TICK.saturating_sub(age));
    }
}

impl Files {
    pub fn open(&mut self, path: &Path) -> Result<Arc<Container>, Error> {
        let open = || {
            // Opening a pipe would wait for a writer.
            if !fs::metadata(path)?.is_file() {
                return Err(io::Error::other("it is not a regular file"));
            }
            let file = File::open(path)?;
            Ok((Stamp::of(&file)?, file))
        };
        let (when_opened, file) = open().map_err(|cause| Error::Io { path: path.into(), cause })?;
        if when_opened.size >= Array::LEAST_MOVABLE {
            when_opened.settle();
        }
        let first_failure = self.first_failure.clone();
        let file = OpenFile { path: path.into(), file, when_opened, first_failure };
        let container = Arc::new(Container::File(file));
        self.opened.push(Arc::downgrade(&container));
        Ok(container)
    }

    /// Fails if any read has failed, or if a file that still holds some tensor has changed.
    pub fn check(&self) -> Result<(), Error> {
        for container in self.opened.iter().filter_map(Weak::upgrade) {
            if let Container::File(file) = &*container {
                file.remember_failure(Ok(()));
            }
        }
        match self.first_failure.get() {
            None => Ok(()),
            Some(Failure { path, cause }) => Err(Error::Io {
                path: path.clone(),
                cause: io::Error::new(cause.kind(), cause.to_string()),
            }),
        }
    }
}

impl OpenFile {
    /// Fills `bytes` with those from `start` on. Threads share a long read.
    fn read(&self, start: usize, bytes: &mut [u8]) {
        let read = |offset: usize, piece: &mut [u8]| {
            self.remember_failure(self.file.read_exact_at((start + offset) as u64, piece));
        };
        if bytes.len() <= PIECE_BYTES {
            return read(0, bytes);
        }
        let cores = thread::available_parallelism().map_or(1, usize::from);
        let threads = bytes.len().div_ceil(PIECE_BYTES).min(cores);
        let pieces = Mutex::new(bytes.chunks_mut(PIECE_BYTES).enumerate());
        let work = || {
            for (number, piece) in iter::from_fn(|| lock(&pieces).next()) {
                read(number * PIECE_BYTES, piece);
            }
        };
        thread::scope(|scope| {
            for _ in 1..threads {
                // The others do the share of a thread that does not start.
                let _ = thread::Builder::new().spawn_scoped(scope, work);
            }
            work();
        });
    }

    fn check_unchanged(&self) -> io::Result<()> {
        if Stamp::of(&self.file)? == self.when_opened {
            return Ok(());
        }
        Err(io::Error::other("it has changed since it was opened; load the model again"))
    }

    /// Notes a `read` that failed, or that may have seen other contents than those opened.
    fn remember_failure(&self, read: io::Result<()>) {
        if let Err(cause) = self.check_unchanged().and(read) {
            self.first_failure.get_or_init(|| Failure { path: self.path.clone(), cause });
        }
    }
}

impl Container {
    pub fn len(&self) -> usize {
        match self {
            Self::Buffer(bytes) => bytes.len(),
            Self::File(file) => file.when_opened.size,
        }
    }

    /// Fills `bytes` with those from `start` on.
    fn read(&self, start: usize, bytes: &mut [u8]) {
        match self {
            Self::Buffer(own) => bytes.copy_from_slice(&own[start..][..bytes.len()]),
            Self::File(file) => file.read(start, bytes),
        }
    }

    /// The bytes in `range`. If they are many, they stay where they are until they are wanted.
    pub fn array(self: &Arc<Self>, range: Range<usize>) -> Array {
        let container = self.clone();
        let read = move |bytes: &mut [u8]| container.read(range.start, bytes);
        let array = Array::in_file(DType::U8, vec![range.len()], read).expect("they are bytes");
        if range.len() < Array::LEAST_MOVABLE { array.held() } else { array }
    }

    /// The model that it holds, without its large tensors' bytes.
    pub fn outline(&self) -> Result<Outline, Damage> {
        let file = match self {
            Self::Buffer(bytes) => return Outline::read(io::Cursor::new(bytes), self.len()),
            Self::File(file) => file,
        };
        let outline = Outline::read(BufReader::new(&file.file), self.len());
        let read = match &outline {
            Err(Damage::Unreadable(cause)) => Err(io::Error::new(cause.kind(), cause.to_string())),
            _ => Ok(()),
        };
        file.remember_failure(read);
        outline
    }

    /// What it is and what to do about that, if it is something often mistaken for ONNX.
    pub fn impostor(&self) -> Option<&'static str> {
        let mut start = vec![0; self.len().min(SIGNATURE_BYTES)];
        self.read(0, &mut start);
        impostor(&start)
    }
}
