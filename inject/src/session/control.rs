//! The control thread: it follows the clock, collects CUPTI's buffers or the timings, and prepares checkpoints.
//!
//! It is apart from the writer so that a CUPTI call that hangs cannot stop the writing, nor a slow disk the flushing.

use std::sync::atomic::Ordering::{AcqRel, Acquire};
use std::time::Duration;

use kerntap_trace::{Exit, Record};

use super::checkpoints::{Checkpoints, FINAL};
use super::state::{Departure, Session};
use crate::os::{self, SavedErrno};
use crate::recorder::guard;

/// How often CUPTI is flushed and a frame is written. A kill loses about twice this.
pub const TICK: Duration = Duration::from_millis(200);
/// How long kernels that are still running may hold up a checkpoint.
const GPU_WAIT: Duration = Duration::from_secs(1);
/// The same, while another process waits to send a signal.
const GPU_WAIT_BEFORE_SIGNAL: Duration = Duration::from_millis(50);
/// How long a checkpoint may hold up the program.
const CHECKPOINT_WAIT: Duration = Duration::from_secs(3);

/// Says how the process is about to end, for the checkpoint that follows. Async-signal-safe.
pub fn announce_exit(exit: Exit) {
    if let Some(session) = own_session() {
        session.checkpoints.set_exit(exit);
    }
}

/// The process is about to end. Async-signal-safe.
pub fn finish() {
    wait(Checkpoints::request_last);
}

/// The process may be about to end, or may go on. Async-signal-safe.
pub fn checkpoint() {
    wait(|checkpoints| checkpoints.requested.increment());
}

/// A child of `vfork` sees its parent's session, and must leave it alone.
fn own_session() -> Option<&'static Session> {
    Session::current().filter(|session| session.sink().pid == std::process::id())
}

fn wait(request: impl FnOnce(&Checkpoints) -> u32) {
    if let Some(session) = own_session() {
        let _errno = SavedErrno::new();
        let (checkpoints, deadline) = (&session.checkpoints, os::later(os::now(), CHECKPOINT_WAIT));
        checkpoints.written.wait_for(request(checkpoints), deadline);
        // CUPTI must not be called while exit handlers take it apart, also when the writer gave up long ago.
        if checkpoints.last.load(Acquire) {
            checkpoints.flushed.wait_for(FINAL, deadline);
        }
    }
}

pub fn run(session: &'static Session) {
    let (checkpoints, window) = (&session.checkpoints, &session.window);
    let mut devices_described = false;
    loop {
        let tick = os::later(os::now(), TICK);
        let wake = session.follow_clock().map_or(tick, |change| change.min(tick));
        let served = checkpoints.flushed.get();
        checkpoints.requested.wait_for(served + 1, wake);

        let requested = checkpoints.requested.get();
        let exiting = checkpoints.last.load(Acquire);
        let over = !exiting && (window.is_over() || checkpoints.written.get() == FINAL);
        if !devices_described && let Some(devices) = session.recorder.driver.devices() {
            for device in devices {
                session.sink().notify(Record::Device(device));
            }
            devices_described = true;
        }
        let is_due = exiting || over || requested > served;
        let delays_signal = is_due && checkpoints.delays_signal.swap(false, AcqRel);
        let gpu_wait = if delays_signal && !exiting { GPU_WAIT_BEFORE_SIGNAL } else { GPU_WAIT };
        match session.tracing() {
            Some(_) if over => session.leave_cupti(Departure::RecordingEnded(GPU_WAIT)),
            Some(tracer) if is_due => tracer.drain(session.sink(), gpu_wait),
            Some(tracer) => {
                tracer.flush(session.sink());
                if let Some(why) = tracer.outdated(&session.recorder.driver) {
                    session.leave_cupti(Departure::HandedOver(why));
                }
            }
            None => {
                if over {
                    session.stop_collectors();
                }
                let deadline = os::later(os::now(), if is_due { gpu_wait } else { Duration::ZERO });
                session.sampling.timer.collect_timings(&session.recorder, os::until(deadline));
                session.graphs.collect(&session.recorder, deadline);
            }
        }
        if exiting || over {
            session.finish_counters();
            session.stop();
            if over {
                session.recorder.call_sites.finish();
            }
            checkpoints.flushed.raise_to(FINAL);
            return;
        }
        checkpoints.flushed.raise_to(requested);
    }
}

/// The exit handler that the counters register.
pub extern "C" fn finish_counters_at_exit() {
    guard::unrecorded(|| {
        if let Some(session) = Session::current()
            && session.counters.as_ref().is_some_and(|counters| counters.is_wanted(&session.recorder))
        {
            // The checkpoint gives the last kernels time to end.
            checkpoint();
            session.finish_counters();
        }
    });
}

/// The exit handler that the progress collector registers.
pub extern "C" fn look_for_fault_at_exit() {
    if let Some(session) = own_session() {
        guard::enter(|thread| session.progress.look_for_fault_at_exit(&session.recorder, thread));
    }
}
