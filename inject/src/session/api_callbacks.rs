//! API calls, as CUPTI reports them on the calling thread.

use std::ffi::c_void;

use cudarc::cupti::sys::{CUpti_ApiCallbackSite, CUpti_CallbackData};
use kerntap_trace::{Correlation, Nanos};

use super::state::Session;
use super::{attached_calls, resource_callbacks};
use crate::cupti::{Api, api};
use crate::os;
use crate::recorder::guard;
use crate::sink::Event;

pub unsafe extern "C" fn on_callback(_: *mut c_void, domain: u32, id: u32, data: *const c_void) {
    let api = Api(domain as u16, id as u16);
    let Some(session) = Session::current() else { return };
    if !matches!(api.0, api::DRIVER | api::RUNTIME) {
        // SAFETY: the data are those of this callback.
        return unsafe { resource_callbacks::on_callback(session, api, data) };
    }
    // SAFETY: in the two API domains, CUPTI passes this struct. `correlationData` is a word that it keeps for us from a
    // call's entry to its exit.
    let (data, start) = unsafe {
        let data = &*data.cast::<CUpti_CallbackData>();
        (data, data.correlationData.as_mut())
    };
    let Some(start) = start else { return };
    let entering = data.callbackSite == CUpti_ApiCallbackSite::CUPTI_API_ENTER;
    let correlation = Correlation(data.correlationId);
    if entering && matches!(api, api::GRAPH_LAUNCH | api::GRAPH_LAUNCH_PTSZ) {
        let thread = guard::enter(|thread| thread.id(&session.recorder));
        if let Some((tracer, thread)) = session.tracing().zip(thread) {
            tracer.finalization.saw_replay(thread);
            tracer.leak.saw_graph();
        }
    }
    if session.status().has_ended() {
        if let Some(tracer) = session.tracing() {
            os::shielded(
                || if entering { tracer.finalization.saw_call(correlation) } else { tracer.finalize_if_asked() },
            );
        }
        return;
    }
    let followed = session.tracer().and_then(|tracer| tracer.followed(api));
    let Some((function, is_recorded)) = followed else { return record(session, api, data, start) };
    // SAFETY: the data are those of this function's callback.
    let follow = || unsafe { attached_calls::on_callback(session, function, data, entering) };
    // The order is that of a hook around the call.
    if entering {
        follow();
    }
    if is_recorded {
        record(session, api, data, start);
    }
    if !entering {
        follow();
    }
}

/// `start` is a word that CUPTI keeps from the call's entry to its exit.
#[inline(always)]
fn record(session: &'static Session, api: Api, data: &CUpti_CallbackData, start: &mut u64) {
    let (entering, correlation) =
        (data.callbackSite == CUpti_ApiCallbackSite::CUPTI_API_ENTER, Correlation(data.correlationId));
    guard::enter(|thread| {
        if session.counters.as_ref().is_some_and(|counters| !counters.sees_call(thread, entering, correlation)) {
            // The library made this call itself, so it is not recorded.
        } else if matches!(api, api::PROFILER_START | api::PROFILER_STOP) {
            if !entering {
                session.follow_program(api == api::PROFILER_START);
            }
        } else if entering {
            // A driver call that the runtime makes shares the id of the runtime call, which alone is recorded.
            *start = 0;
            if thread.call != Some(correlation) {
                thread.call.get_or_insert(correlation);
                if session.status().is_recording() {
                    session.recorder.call_sites.look_ahead(&mut thread.stack_walk);
                }
                *start = os::now().0;
                thread.progress.traced_call = Some((correlation, Nanos(*start)));
                session.recorder.call_sites.last_call.call_begins();
            }
        } else if *start != 0 {
            let end = os::now();
            // A call that was in progress when the recording started had no entry, so the word holds anything.
            let is_whole = (session.sink().started.0..=end.0).contains(start);
            thread.call.take_if(|call| *call == correlation);
            session.recorder.call_sites.last_call.call_ends(end);
            // SAFETY: at a call's exit, CUPTI points to its result, which in both APIs is an int that is zero for success.
            let work = thread
                .progress
                .finish_launch(Nanos(*start), || unsafe { *data.functionReturnValue.cast::<i32>() } == 0);
            if is_whole && session.status().is_recording() && !session.status().is_sampling() {
                let is_work = session.sink().config.settings.shapes
                    && session.tracing().is_some_and(|tracer| tracer.is_work(api));
                let call = thread.describe(&session.recorder, Nanos(*start), end, is_work);
                session.sink().send_through(&mut thread.ring, Event::Call(api, call, correlation, work));
            }
            thread.stack_walk.forget_call();
        }
    });
}
