//! Runs independent passes over a trace at the same time.

use std::panic::resume_unwind;
use std::sync::{Mutex, PoisonError};
use std::thread;

/// Runs `here` on this thread and `beside` on another. If no thread can be started, they run in turn.
pub fn in_parallel<A, B: Send>(here: impl FnOnce() -> A, beside: impl FnOnce() -> B + Send) -> (A, B) {
    // A failed spawn drops its closure, so the thread only borrows the work.
    let beside = Mutex::new(Some(beside));
    let run_beside = || beside.lock().unwrap_or_else(PoisonError::into_inner).take().expect("it runs only once")();
    thread::scope(|scope| {
        let thread = thread::Builder::new().spawn_scoped(scope, run_beside);
        let first = here();
        match thread {
            Ok(thread) => (first, thread.join().unwrap_or_else(|panic| resume_unwind(panic))),
            Err(_) => (first, run_beside()),
        }
    })
}
