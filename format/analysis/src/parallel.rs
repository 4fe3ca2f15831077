//! Runs independent passes over a trace at the same time.

use std::panic::resume_unwind;
use std::thread;

/// Runs `here` on this thread and `beside` on another. If no thread can be started, they run in turn.
pub fn in_parallel<A, B: Send>(here: impl FnOnce() -> A, beside: impl Fn() -> B + Sync) -> (A, B) {
    thread::scope(|scope| {
        let thread = thread::Builder::new().spawn_scoped(scope, &beside);
        let first = here();
        match thread {
            Ok(thread) => (first, thread.join().unwrap_or_else(|panic| resume_unwind(panic))),
            Err(_) => (first, beside()),
        }
    })
}
