//! Asks the driver for a fault that no followed call has returned, just before the context or the process ends.
//!
//! Any other call may have returned the error to the program, or the program may never have checked for one.

use std::sync::Arc;
use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use kerntap_trace::TextId;

use super::collector::Progress;
use crate::cuda::{CuResult, Handle, is_sticky};
use crate::os::{self, Futex};
use crate::recorder::{Recorder, Thread, spawn};

/// How long the question may hold up an exit.
const EXIT_TIMEOUT: Duration = Duration::from_millis(200);

impl Progress {
    /// Checks the calling thread's context.
    pub fn look_for_fault(&self, recorder: &'static Recorder, thread: &mut Thread) {
        self.take_answer(recorder, thread, recorder.driver.context_status());
    }

    /// The same from another thread, which the exit does not wait for. One of the program's threads may hold the driver's
    /// lock for ever, in a launch behind a kernel that hangs.
    pub fn look_for_fault_at_exit(&self, recorder: &'static Recorder, thread: &mut Thread) {
        let Some(context) = recorder.driver.context().map(|context| context as usize) else { return };
        let answer = Arc::new((Futex::default(), AtomicI32::new(0)));
        let shared = answer.clone();
        let ask = move || {
            let (is_answered, status) = &*shared;
            // SAFETY: the context is current on the exiting thread, which waits here.
            if unsafe { recorder.driver.adopt(context as Handle) } {
                status.store(recorder.driver.context_status(), Relaxed);
            }
            is_answered.increment();
        };
        if spawn("kerntap-exit", ask).is_ok() {
            let (is_answered, status) = &*answer;
            is_answered.wait_for(1, os::later(os::now(), EXIT_TIMEOUT));
            self.take_answer(recorder, thread, status.load(Relaxed));
        }
    }

    fn take_answer(&self, recorder: &'static Recorder, thread: &mut Thread, status: CuResult) {
        if is_sticky(status) {
            self.report_fault(recorder, thread, status, None, TextId::NONE);
        }
    }
}
