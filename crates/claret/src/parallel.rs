//! The threads that import, compile, pack weights and copy large inputs.
//!
//! A rayon worker runs other jobs of its pool while it waits. If the caller's pool were used, a
//! worker that holds a session's lock could pick up a job that needs the same lock. So all parallel
//! work goes through [`install`], and nothing inside it takes a session's or a device's lock.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, MutexGuard, TryLockError};
use std::{panic, process, thread};

pub use claret_kernel::lock;
use once_cell::race::OnceBox;
use rayon::{ThreadPool, ThreadPoolBuilder};

/// The threads that the pool should have, or 0 for one to a core.
static THREADS: AtomicUsize = AtomicUsize::new(0);

/// A pool, and the one that replaced it. They are found with no lock, which a fork could inherit
/// while it is held.
struct Generation {
    /// The process, and the value of [`THREADS`].
    made_for: (u32, usize),
    pool: ThreadPool,
    next: OnceBox<Generation>,
}

/// This process's pool. A fork has none of its parent's threads, so it starts its own.
fn pool() -> &'static ThreadPool {
    static FIRST: OnceBox<Generation> = OnceBox::new();
    let wanted = || (process::id(), THREADS.load(Ordering::SeqCst));
    let start = || {
        let made_for = wanted();
        let pool = ThreadPoolBuilder::new().num_threads(made_for.1);
        // The passes recurse over expressions, so they get as much stack as a main thread has.
        let pool = pool.thread_name(|n| format!("claret-{n}")).stack_size(8 << 20).build();
        let pool = pool.expect("the system can start threads");
        Box::new(Generation { made_for, pool, next: OnceBox::new() })
    };
    let mut generation = FIRST.get_or_init(start);
    while generation.made_for != wanted() || generation.next.get().is_some() {
        generation = generation.next.get_or_init(start);
    }
    &generation.pool
}

/// From now on, [`install`] does one thing at a time.
pub fn keep_to_one_thread() {
    THREADS.store(1, Ordering::SeqCst);
}

/// Runs `work`, which may use rayon, on claret's own pool.
pub fn install<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    match rayon::current_thread_index() {
        None => pool().install(work),
        Some(_) => beside(|| pool().install(work), || ()).0,
    }
}

/// Runs `background` on a new thread while this one runs `foreground`.
pub fn beside<A: Send, B>(
    background: impl FnOnce() -> A + Send,
    foreground: impl FnOnce() -> B,
) -> (A, B) {
    thread::scope(|scope| {
        let (background, foreground) = (scope.spawn(background), foreground());
        (background.join().unwrap_or_else(|payload| panic::resume_unwind(payload)), foreground)
    })
}

/// As [`lock`], for a mutex that the process `owner` made. In a fork of it, one that is held
/// gives `None`, since the thread that would let go of it may have stayed behind.
pub fn lock_unless_orphaned<T>(mutex: &Mutex<T>, owner: u32) -> Option<MutexGuard<'_, T>> {
    match mutex.try_lock() {
        Ok(guard) => Some(guard),
        Err(TryLockError::WouldBlock) if process::id() != owner => None,
        Err(_) => Some(lock(mutex)),
    }
}
