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
    /// Whether it is a persistent kernel, which is right on any number of work-groups.
    pub is_persistent: bool,
    /// Whether it was cut short of a watchdog. That times what a driver submits together, so a
    /// piece is flushed at once, and is never recorded.
    pub is_piece: bool,
    pub history: History,
}

impl Launch {
    /// Its grid while so many runs share the device. They divide a persistent kernel's workers.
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
    /// The stretch that it was the first of in the last run.
    recorded: RefCell<Option<RecordedStretch>>,
}

struct RecordedStretch {
    recording: Recording,
    launches: usize,
}

pub struct Launcher {
    queue: Queue,
    /// It is dropped if the driver ever refuses a command buffer.
    recorder: Cell<Option<Recorder>>,
    flushes_early: bool,
}

impl Launcher {
    pub fn new(context: &Context, queue: &Queue) -> Self {
        Self {
            queue: queue.clone(),
            recorder: context.recorder().into(),
            flushes_early: context.target().class == DeviceClass::Mobile,
        }
    }

    /// Starts `launches` in order, on a device that `sharers` runs are using.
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
                if launch.is_piece {
                    self.queue.flush()?;
                }
                let is_plain = !launch.is_persistent && !launch.is_piece;
                let can_record = is_plain && self.recorder.get().is_some();
                launch.history.is_steady.set(can_record);
            }
            unflushed += stretch.len();
            if self.flushes_early && unflushed >= LAUNCHES_IN_A_FLUSH {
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
        let first = &stretch[0].history;
        let kept = first.recorded.take().filter(|kept| kept.launches == stretch.len());
        for launch in &stretch[1..] {
            launch.history.recorded.take();
        }
        let Some(recorder) = self.recorder.get() else { return Ok(false) };
        if stretch.len() < SHORTEST_STRETCH {
            return Ok(false);
        }
        let recording = match kept {
            Some(kept) => Ok(kept.recording),
            None => recorder.record(&self.queue, stretch.iter().map(|it| (&it.kernel, it.grid))),
        };
        let replayed = recording.and_then(|recording| {
            // SAFETY: the launches keep their buffers alive.
            unsafe { recording.replay() }?;
            Ok(RecordedStretch { recording, launches: stretch.len() })
        });
        match replayed {
            Ok(recorded) => {
                first.recorded.replace(Some(recorded));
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
