//! Enqueues a run's launches, as command buffers where the driver has those.
//!
//! A command buffer fixes its launches' arguments. So only a *stretch* of launches that were not
//! bound again since the last run is recorded, and the rest, such as those that take a run's inputs
//! or its length, are enqueued one by one between the stretches.

#![allow(unsafe_code)]

use std::cell::{Cell, RefCell};

use claret_kernel::DeviceClass;
use claret_opencl::{Context, Error, Queue, Recorder, Recording, Result};

/// Recording fewer launches would save too few calls.
const SHORTEST_STRETCH: usize = 4;
/// A phone's driver starts nothing until it is flushed, so its GPU would wait for the last launch.
const LAUNCHES_IN_A_FLUSH: usize = 8;

/// A kernel with its arguments and its grid.
pub struct Launch {
    pub kernel: claret_opencl::Launch,
    pub grid: [u32; 3],
    /// If so, it is right on any number of work-groups.
    pub is_persistent: bool,
    pub history: History,
}

impl Launch {
    /// A persistent kernel takes its share of its workers, among so many `sharers`.
    fn grid_among(&self, sharers: u32) -> [u32; 3] {
        match self.grid {
            [workers, ..] if self.is_persistent => [(workers / sharers).max(1), 1, 1],
            own => own,
        }
    }
}

/// What has become of a launch since it was last bound.
#[derive(Default)]
pub struct History {
    /// Whether it may be recorded, having run as it is.
    is_steady: Cell<bool>,
    /// The stretch that it started in the last run, and how many launches that has.
    recording: RefCell<Option<(Recording, usize)>>,
}

pub struct Launcher {
    queue: Queue,
    /// It is dropped if the driver ever refuses a command buffer.
    recorder: Cell<Option<Recorder>>,
    flushes: bool,
}

impl Launcher {
    pub fn new(context: &Context, queue: &Queue) -> Self {
        Self {
            queue: queue.clone(),
            recorder: context.recorder().into(),
            flushes: context.target().class == DeviceClass::Mobile,
        }
    }

    /// Starts `launches` in order, on a device that so many `sharers` are using.
    ///
    /// # Safety
    /// As for [`Queue::launch`] on each. A run must give all its launches in turn, from its first.
    pub unsafe fn start(&self, launches: &[Launch], sharers: u32) -> Result<()> {
        let is_steady = |launch: &Launch| launch.history.is_steady.get();
        let mut unflushed = 0;
        for stretch in launches.chunk_by(|a, b| is_steady(a) && is_steady(b)) {
            // SAFETY: the caller promises this.
            let is_replayed = unsafe { self.replay(stretch) }?;
            for launch in stretch {
                if !is_replayed {
                    // SAFETY: the caller promises this.
                    unsafe { self.queue.launch(&launch.kernel, launch.grid_among(sharers)) }?;
                }
                launch
                    .history
                    .is_steady
                    .set(self.recorder.get().is_some() && !launch.is_persistent);
            }
            unflushed += stretch.len();
            if self.flushes && unflushed >= LAUNCHES_IN_A_FLUSH {
                self.queue.flush()?;
                unflushed = 0;
            }
        }
        Ok(())
    }

    /// Starts `stretch` as one command, if it can. A recording is kept only while its launches form
    /// a whole stretch in every run, so none of them has changed.
    ///
    /// # Safety
    /// As for [`Self::start`].
    unsafe fn replay(&self, stretch: &[Launch]) -> Result<bool> {
        let kept = stretch[0].history.recording.take().filter(|it| it.1 == stretch.len());
        for launch in &stretch[1..] {
            launch.history.recording.take();
        }
        let Some(recorder) = self.recorder.get().filter(|_| stretch.len() >= SHORTEST_STRETCH)
        else {
            return Ok(false);
        };
        let record =
            || recorder.record(&self.queue, stretch.iter().map(|it| (&it.kernel, it.grid)));
        let recording = kept.map_or_else(record, |(recording, _)| Ok(recording));
        // SAFETY: the launches keep their buffers alive.
        match recording.and_then(|it| unsafe { it.replay() }.map(|()| it)) {
            Ok(recording) => {
                stretch[0].history.recording.replace(Some((recording, stretch.len())));
                Ok(true)
            }
            // Nothing was enqueued.
            Err(Error::Call { .. }) => {
                self.recorder.set(None);
                Ok(false)
            }
            Err(error) => Err(error),
        }
    }
}
