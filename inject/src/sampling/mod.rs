//! Sample mode: the launch hooks log every launch, time a few, and walk the Python stack in bursts.

mod bursts;
mod calls;
mod collectives;
mod gate;
mod slow_launches;
mod timer;
mod transfers;

use std::sync::OnceLock;

use kerntap_trace::{self as trace, Nanos, Origin};

use self::bursts::Bursts;
use self::collectives::Collectives;
use self::timer::Timer;
use self::transfers::AddressSpace;
use crate::cuda::{CuResult, Launch};
use crate::os;
use crate::recorder::{Recorder, Thread};
use crate::sink::Event;
use crate::streams::Ticket;

#[derive(Default)]
pub struct Sampling {
    has_several_gpus: OnceLock<bool>,
    bursts: Bursts,
    collectives: Collectives,
    address_space: AddressSpace,
    pub timer: Timer,
}

/// Makes the real call. If that puts work on the GPU, it logs the launch and returns its time.
///
/// # Safety
/// `launch` describes the call that `real` makes, on a stream that is not being captured.
#[inline]
pub unsafe fn around(
    sampling: &'static Sampling,
    recorder: &'static Recorder,
    thread: &mut Thread,
    launch: &Launch,
    ticket: &Ticket,
    real: &mut dyn FnMut() -> CuResult,
) -> Option<Nanos> {
    let id = thread.prepare_event(recorder);
    let state = &mut thread.sampling;
    let has_several_gpus = *os::get_or_race(&sampling.has_several_gpus, || recorder.driver.device_count() != Some(1));
    // A `CUkernel` runs in its stream's context, so the thread need not have one.
    let context = if has_several_gpus { recorder.driver.context().unwrap_or_default() as usize } else { 0 };
    let found = state.kinds.find(launch, context, recorder.kernel_names.generation(), &sampling.timer.budget);

    let is_collective = ticket.kernel.is_some_and(|kernel| kernel.is_collective);
    let due = if is_collective { sampling.collectives.due(found.work) } else { found.due };
    let start = slow_launches::start(&mut state.calls, found.is_new_function);
    let timed = match due {
        // SAFETY: `launch` describes the call that `real` makes, so its stream is live.
        Some(due) if !recorder.captures.any() && !launch.is_slowed => unsafe {
            sampling.timer.time(recorder, id, launch.stream, due, real)
        },
        _ => None,
    };
    let (result, time) = timed.unwrap_or_else(|| (sampling.timer.untimed(launch.stream, real), os::now()));
    if result != 0 {
        return None;
    }
    // SAFETY: the driver has just accepted the launch's handles.
    let work = found.work.or_else(|| unsafe {
        // The records of progress name a stream by the place that it was first seen to have.
        let stream = if ticket.knows_stream { thread.progress.current() } else { None };
        let place = stream.map(|stream| stream.place).or_else(|| recorder.driver.place(launch.stream));
        let Recorder { sink, driver, kernel_names, .. } = recorder;
        sampling.bursts.unsettle();
        state.kinds.define(sink, driver, kernel_names, &sampling.timer.budget, (launch, place), &found)
    })?;
    if timed.is_some() {
        state.kinds.reschedule(&found, &sampling.timer.budget);
    }

    let mut origin = Origin::default();
    if recorder.call_sites.reads_stacks() {
        recorder.call_sites.last_call.call_ends(time);
        let has_rested = state.unwalked > 0;
        let is_new = found.work.is_none() && (state.novelty.is_surprise(state.unwalked) || found.is_new_function);
        let is_in_burst = sampling.bursts.walks(&mut state.unwalked, is_new);
        if is_in_burst && has_rested && found.work.is_some() {
            thread.stack_walk.burst_begins(time);
        }
        // The line of a collective must not be inferred, as a rank that hangs has often left the usual order.
        if is_in_burst || is_collective {
            origin = recorder.call_sites.of_call(&recorder.sink, id, &mut thread.stack_walk, time, true);
        }
        if is_in_burst {
            sampling.bursts.walked(thread.stack_walk.was_new, recorder.call_sites.is_capturing_shapes());
        }
    }
    if let Some(start) = start {
        slow_launches::finish(recorder, thread, start, time, timed.is_some());
    }
    recorder.sink.send_through(&mut thread.ring, Event::Launch(trace::Launch { thread: id, time, work, origin }));
    Some(time)
}
