//! Waits for a context to finish its work, but not for ever: a running kernel may be waiting for the very launch that
//! is being held up.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::time::Duration;

use crate::cuda::{Context, Driver};
use crate::os::{self, Futex};
use crate::recorder::spawn;

/// How long the end of a context waits for a thread that is still synchronizing. The driver would wait for the same work.
const DESTROY_TIMEOUT: Duration = Duration::from_secs(60);
/// Releasing a primary context usually leaves it alive, and then the driver would not wait.
const RELEASE_TIMEOUT: Duration = Duration::from_secs(5);

/// Each wait has a thread and a number, counted from 1. Only one thread exists at a time.
#[derive(Default)]
pub struct Waiter {
    started: AtomicU32,
    finished: Futex,
    /// The latest wait timed out, so the program runs on and may destroy the context.
    has_timed_out: AtomicBool,
}

impl Waiter {
    /// True if the context became idle in time.
    pub fn wait(&'static self, driver: &'static Driver, context: Context, timeout: Duration) -> bool {
        let number = self.finished.get() + 1;
        if self.started.compare_exchange(number - 1, number, SeqCst, SeqCst).is_err() {
            return false;
        }
        self.has_timed_out.store(false, SeqCst);
        // SAFETY: the context is live while this call waits for the thread. If it times out, `context_ends` waits instead.
        let context = unsafe { context.extend_lifetime() };
        let (done, answer) = crossbeam_channel::bounded(1);
        let spawned = spawn("kerntap-waiter", move || {
            let is_idle = !self.has_timed_out.load(SeqCst) && context.make_current(driver) && driver.synchronize();
            self.finished.raise_to(number);
            let _ = done.send(is_idle);
        });
        if spawned.is_err() {
            self.finished.raise_to(number);
        }
        let Ok(is_idle) = answer.recv_timeout(timeout) else {
            self.has_timed_out.store(true, SeqCst);
            return false;
        };
        is_idle
    }

    /// Call before a context may be destroyed, which cuda.h forbids while another thread has a call in progress in it.
    /// `is_certain` is false for a release.
    pub fn context_ends(&self, is_certain: bool) {
        if self.has_timed_out.load(SeqCst) {
            let deadline = os::later(os::now(), if is_certain { DESTROY_TIMEOUT } else { RELEASE_TIMEOUT });
            self.finished.wait_for(self.started.load(SeqCst), deadline);
        }
    }
}
