//! Spreads the work-groups of a sequence of launches over threads.
//!
//! The groups of the whole sequence are numbered in one run. Each thread has its own share of each
//! launch, so that it tends to meet the data that it left in its cache, and then takes what is
//! left of the others' shares. A launch starts when the count of finished groups reaches its first
//! one. Nothing ever waits for a *thread*, so one that is asleep or has lost its core holds up only
//! the groups that it has claimed.

use std::cell::RefCell;
use std::ops::Range;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};
use std::{hint, process, thread};

use claret_kernel::lock;

use crate::launch::Workspace;
use crate::{Error, Launch};

/// How long a worker stays awake for the next run. A decoder's next token comes within it.
const BETWEEN_RUNS: Duration = Duration::from_millis(1);
/// How long a thread stays awake for the end of a launch, and how long its naps are after that.
const BETWEEN_LAUNCHES: Duration = Duration::from_millis(5);
const NAP: Duration = Duration::from_micros(50);

pub(crate) struct Pool {
    threads: usize,
    process: u32,
    shared: Arc<Shared>,
}

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    wake: Condvar,
    /// Counts the jobs posted, so that a worker can watch for one without the lock.
    posted: AtomicU64,
}

#[derive(Default)]
struct State {
    jobs: Vec<Arc<Job>>,
    sleepers: usize,
    closed: bool,
}

/// A counter with its cache lines to itself.
#[derive(Default)]
#[repr(align(128))]
struct Counter(AtomicU64);

struct Job {
    /// Borrowed from the caller, who waits as long as any group is unfinished.
    launches: *const Launch,
    /// The numbers of each launch's groups.
    groups: Vec<Range<u64>>,
    scratch_bytes: usize,
    /// For each thread, the end of what has been claimed from its shares.
    claimed: Vec<Counter>,
    finished: Counter,
    /// Whether the groups that are claimed from now on are only counted, and not run.
    is_stopped: AtomicBool,
}

// SAFETY: `launches` stands for a shared slice of `Launch`, which is `Sync`.
unsafe impl Send for Job {}
// SAFETY: as above.
unsafe impl Sync for Job {}

impl Pool {
    pub(crate) fn new(threads: usize) -> Result<Self, Error> {
        let pool = Self { threads, process: process::id(), shared: Arc::default() };
        for me in 1..threads {
            let shared = pool.shared.clone();
            let worker = thread::Builder::new().name(format!("claret-{me}"));
            worker.spawn(move || shared.serve(me)).map_err(Error::Thread)?;
        }
        Ok(pool)
    }

    pub(crate) fn is_inherited(&self) -> bool {
        self.process != process::id()
    }

    /// # Safety
    /// As for `Host::run`.
    pub(crate) unsafe fn run(
        &self,
        launches: &[Launch],
        should_stop: &dyn Fn() -> bool,
    ) -> Result<(), Error> {
        thread_local!(static WORKSPACE: RefCell<Workspace> = RefCell::default());
        let parallel = self.threads > 1 && launches.iter().any(|launch| launch.groups() > 1);
        let job = Arc::new(Job::new(launches, if parallel { self.threads } else { 1 }));
        WORKSPACE.with_borrow_mut(|workspace| {
            workspace.reserve(job.scratch_bytes)?;
            if parallel {
                self.shared.post(job.clone());
            }
            job.work(0, workspace, should_stop);
            if parallel {
                lock(&self.shared.state).jobs.retain(|other| !Arc::ptr_eq(other, &job));
            }
            Ok(())
        })
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        // A worker may have held the lock when the process forked.
        if !self.is_inherited() {
            lock(&self.shared.state).closed = true;
            self.shared.wake.notify_all();
        }
    }
}

impl Shared {
    fn post(&self, job: Arc<Job>) {
        let mut state = lock(&self.state);
        state.jobs.push(job);
        let asleep = state.sleepers > 0;
        self.posted.fetch_add(1, Relaxed);
        drop(state);
        if asleep {
            self.wake.notify_all();
        }
    }

    fn serve(&self, me: usize) {
        let mut workspace = Workspace::default();
        loop {
            let state = lock(&self.state);
            if state.closed {
                return;
            }
            let seen = self.posted.load(Relaxed);
            let mut open = state.jobs.iter().cycle().skip(me).take(state.jobs.len());
            let job = open.find(|job| !job.is_finished()).cloned();
            drop(state);
            // A worker that cannot get its memory leaves the job to the others.
            match job.filter(|job| workspace.reserve(job.scratch_bytes).is_ok()) {
                Some(job) => job.work(me, &mut workspace, &|| false),
                None => self.idle(seen),
            }
        }
    }

    fn idle(&self, seen: u64) {
        let news = || self.posted.load(Relaxed) != seen;
        if !watch(BETWEEN_RUNS, news) {
            let mut state = lock(&self.state);
            state.sleepers += 1;
            let woken = self.wake.wait_while(state, |state| !state.closed && !news());
            woken.unwrap_or_else(PoisonError::into_inner).sleepers -= 1;
        }
    }
}

impl Job {
    fn new(launches: &[Launch], threads: usize) -> Self {
        let mut end = 0;
        let number = |launch: &Launch| {
            end += launch.groups();
            end - launch.groups()..end
        };
        Self {
            launches: launches.as_ptr(),
            groups: launches.iter().map(number).collect(),
            scratch_bytes: launches.iter().map(Launch::scratch_bytes).max().unwrap_or(0),
            claimed: (0..threads).map(|_| Counter::default()).collect(),
            finished: Counter::default(),
            is_stopped: false.into(),
        }
    }

    fn reached(&self, group: u64) -> bool {
        self.finished.0.load(Acquire) >= group
    }

    fn is_finished(&self) -> bool {
        self.groups.last().is_none_or(|last| self.reached(last.end))
    }

    /// Takes part until the job is finished. `workspace` has reserved the job's scratch memory.
    fn work(&self, me: usize, workspace: &mut Workspace, should_stop: &dyn Fn() -> bool) {
        for (index, groups) in self.groups.iter().enumerate() {
            for owner in (me..self.claimed.len()).chain(0..me) {
                let mut count = 0;
                while let Some(Range { start, end }) = self.claim(groups, owner) {
                    let own = start - groups.start..end - groups.start;
                    if should_stop() {
                        self.is_stopped.store(true, Relaxed);
                    }
                    // A launch that is counted as finished with groups left out has no successor that
                    // runs, since that count is released after the flag is set or seen.
                    if !self.is_stopped.load(Relaxed) {
                        // SAFETY: these groups are unfinished, so the launches are still borrowed.
                        // The caller of `Pool::run` vouches for them.
                        unsafe { (*self.launches.add(index)).run(own, workspace) };
                    }
                    count += end - start;
                }
                if count > 0 && self.finished.0.fetch_add(count, Release) + count == groups.end {
                    break;
                }
            }
            if !watch(BETWEEN_LAUNCHES, || self.reached(groups.end)) {
                while !self.reached(groups.end) {
                    thread::sleep(NAP);
                }
            }
        }
    }

    /// Takes some groups from `owner`'s share of `groups`: fewer as it runs out, so that the
    /// threads finish together.
    fn claim(&self, groups: &Range<u64>, owner: usize) -> Option<Range<u64>> {
        let threads = self.claimed.len() as u64;
        let share = (groups.end - groups.start).div_ceil(threads);
        let first = groups.start + share * owner as u64;
        let last = groups.end.min(first + share);
        let next = |claimed: u64| {
            let start = claimed.max(first);
            (start < last).then(|| start..start + (last - start).div_ceil(4))
        };
        let advance = |claimed| next(claimed).map(|taken| taken.end);
        self.claimed[owner].0.fetch_update(Relaxed, Relaxed, advance).ok().and_then(next)
    }
}

/// Polls `ready` for up to `patience`. After the first few microseconds it keeps offering the core
/// to other threads, one of which may be what it is waiting for.
fn watch(patience: Duration, ready: impl Fn() -> bool) -> bool {
    let spin = || ready() || (0..200).inspect(|_| hint::spin_loop()).any(|_| ready());
    if spin() {
        return true;
    }
    let start = Instant::now();
    while start.elapsed() < patience {
        thread::yield_now();
        if spin() {
            return true;
        }
    }
    false
}
