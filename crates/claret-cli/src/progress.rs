//! A bar on the terminal while kernels are being built.

use std::io::{self, IsTerminal};
use std::sync::Mutex;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use claret::Progress;
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressFinish, ProgressStyle};

/// A build that is over sooner shows nothing.
const PATIENCE: Duration = Duration::from_millis(500);
const TICK: Duration = Duration::from_millis(200);

/// A build that has begun. A thread draws its bar, since a driver can be silent for minutes.
struct Build {
    bar: ProgressBar,
    /// Dropping it ends the thread.
    running: Sender<()>,
    drawer: JoinHandle<()>,
}

impl Build {
    fn begin(total: usize) -> io::Result<Self> {
        let style =
            ProgressStyle::with_template("Compiling {bar:40} {pos}/{len} kernels, {elapsed}");
        let bar = ProgressBar::with_draw_target(Some(total as u64), ProgressDrawTarget::hidden())
            .with_style(style.expect("a valid template"))
            .with_finish(ProgressFinish::AndClear);
        let (running, ended) = mpsc::channel();
        let drawn = bar.clone();
        let drawer = thread::Builder::new().spawn(move || {
            let outlasts = |wait| ended.recv_timeout(wait) == Err(RecvTimeoutError::Timeout);
            if outlasts(PATIENCE) {
                drawn.set_draw_target(ProgressDrawTarget::stderr());
                drawn.tick();
                while outlasts(TICK) {
                    drawn.tick();
                }
            }
        })?;
        Ok(Self { bar, running, drawer })
    }

    /// The bar has been cleared when this returns.
    fn end(self) {
        drop(self.running);
        self.drawer.join().expect("drawing does not panic");
    }
}

/// For [`claret::SessionOptions::progress`]: draws the progress of a long build on standard error,
/// if that is a terminal, and clears it at the end.
pub fn progress_bar() -> impl Fn(Progress) + Send + Sync {
    let current = Mutex::new(None::<Build>);
    move |Progress { done, total }| {
        let mut current = current.lock().expect("drawing does not panic");
        if done == total {
            if let Some(build) = current.take() {
                build.end();
            }
            return;
        }
        if current.is_none() && io::stderr().is_terminal() {
            *current = Build::begin(total).ok();
        }
        if let Some(build) = &*current {
            build.bar.set_length(total as u64);
            build.bar.set_position(done as u64);
        }
    }
}
