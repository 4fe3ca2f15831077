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
    /// Call before a context is destroyed or reset, which waits for the driver in any case. `is_ending` gets the handle and
    /// the device of the calling thread's context, which is the only one that can be checked.
    pub fn look_for_fault(
        &self,
        recorder: &'static Recorder,
        thread: &mut Thread,
        is_ending: impl Fn(Handle, u32) -> bool,
    ) {
        if self.unconfirmed_context(recorder).is_some_and(|(context, device)| is_ending(context, device)) {
            self.take_answer(recorder, thread, recorder.driver.context_status());
        }
    }

    /// Asks from a new thread, and waits only briefly for it. One of the program's threads may hold the driver's lock for
    /// ever, in a launch behind a kernel that hangs.
    pub fn look_for_fault_at_exit(&self, recorder: &'static Recorder, thread: &mut Thread) {
        let Some(context) = self.unconfirmed_context(recorder).map(|(context, _)| context as usize) else { return };
        let answer = Arc::new((Futex::default(), AtomicI32::new(0)));
        let shared = answer.clone();
        let ask = move || {
            let (is_answered, status) = &*shared;
            // SAFETY: the context has not ended, and the driver stays up while the exiting thread waits. After a timeout,
            // this thread is in the same position as the program's blocked one.
            unsafe {
                if recorder.driver.adopt(context as Handle) {
                    status.store(recorder.driver.context_status(), Relaxed);
                    recorder.driver.adopt(std::ptr::null_mut());
                }
            }
            is_answered.increment();
        };
        if spawn("kerntap-exit", ask).is_ok() {
            let (is_answered, status) = &*answer;
            is_answered.wait_for(1, os::later(os::now(), EXIT_TIMEOUT));
            self.take_answer(recorder, thread, status.load(Relaxed));
        }
    }

    /// The calling thread's context and its device, if it has launches that are not known to have finished.
    fn unconfirmed_context(&self, recorder: &Recorder) -> Option<(Handle, u32)> {
        if self.streams_at_fault().is_some() || recorder.sink.status.has_ended() {
            return None;
        }
        let (context, streams) = (recorder.driver.context()?, self.streams.all());
        let mut own = streams.iter().filter(|stream| stream.context.handle == context as usize);
        own.find(|stream| stream.last_launch() > stream.position().0).map(|stream| (context, stream.place.device))
    }

    fn take_answer(&self, recorder: &'static Recorder, thread: &mut Thread, status: CuResult) {
        if is_sticky(status) {
            self.report_fault(recorder, thread, status, None, TextId::NONE);
        }
    }
}
