//! Finds the launches that hold up the host, because the queue is full or code is being loaded.
//!
//! The clock is read when each launch returns. Reading it before each one too would cost a sixth of sample mode's budget,
//! so that is done for a few, and for all once one of those was slow.

use kerntap_trace::{CallEffect, Nanos, Origin, SampledCall};

use super::calls::define_function;
use crate::kernels::CallKinds;
use crate::os;
use crate::recorder::{Recorder, Thread};
use crate::sink::Event;

/// A prime, so that it meets no rhythm of the program.
const PROBE_EVERY: u32 = 13;
/// Twice what the driver's queue holds.
const WATCHED: u32 = 2048;
/// Several times what a launch takes, without and with the events and the gate of a timing.
const SLOW_NS: u64 = 30_000;
const SLOW_TIMED_NS: u64 = 200_000;

/// The time at which a launch begins, if it is one of those that are looked at.
#[inline]
pub fn start(state: &mut CallKinds, is_new_function: bool) -> Option<Nanos> {
    if state.until_probe > 0 && !is_new_function {
        state.until_probe -= 1;
        return None;
    }
    state.watched_launches = state.watched_launches.saturating_sub(1);
    state.until_probe = if state.watched_launches > 0 { 0 } else { PROBE_EVERY - 1 };
    Some(os::now())
}

#[inline]
pub fn finish(recorder: &'static Recorder, thread: &mut Thread, start: Nanos, end: Nanos, was_timed: bool) {
    if end.0.saturating_sub(start.0) > if was_timed { SLOW_TIMED_NS } else { SLOW_NS } {
        record(recorder, thread, start, end);
    }
}

#[cold]
fn record(recorder: &'static Recorder, thread: &mut Thread, start: Nanos, end: Nanos) {
    (thread.sampling.calls.watched_launches, thread.sampling.calls.until_probe) = (WATCHED, 0);
    let Some(function) = define_function(&recorder.sink, "cuLaunchKernel", CallEffect::SlowLaunch, None) else {
        return;
    };
    let call = SampledCall { function, target: 0, thread: thread.id(recorder), start, end, origin: Origin::default() };
    recorder.sink.send_through(&mut thread.ring, Event::SampledCall(call, CallEffect::SlowLaunch));
}
