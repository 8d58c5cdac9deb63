//! A thread for compilers, which recurse as deeply as a kernel's constructs are nested.

use std::{io, thread};

/// The stack on which the front end's limits on nesting hold. Only the part that is used takes memory.
const STACK_BYTES: usize = 256 << 20;

/// Runs `work` on a thread with a large stack, since its caller's may have little. The outer error
/// is that the thread did not start, and the inner one that it panicked.
pub fn on_large_stack<T: Send>(work: impl FnOnce() -> T + Send) -> io::Result<thread::Result<T>> {
    thread::scope(|scope| {
        let builder = thread::Builder::new().name("claret-compiler".into()).stack_size(STACK_BYTES);
        Ok(builder.spawn_scoped(scope, work)?.join())
    })
}
