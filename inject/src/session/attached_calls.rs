//! A process that is attached to has no hooks, so CUPTI's callbacks tell the collectors of the driver's calls.

use cudarc::cupti::sys::CUpti_CallbackData;

use super::state::Session;
use super::{allocations, launch, stream_calls};
use crate::cuda::{CuResult, Followed};
use crate::recorder::guard;

/// # Safety
/// `data` is what CUPTI has passed to the callback of this function, at the call's entry or at its exit.
pub unsafe fn on_callback(session: &'static Session, function: Followed, data: &CUpti_CallbackData, is_entry: bool) {
    let (arguments, per_thread) = (data.functionParams, function.per_thread);
    // SAFETY: CUPTI passes the struct of the call's arguments and, at its exit, its result. The struct holds them in order,
    // and each of those that are read fills a word.
    unsafe {
        let result = if is_entry { None } else { Some(*data.functionReturnValue.cast::<CuResult>()) };
        if let Some(function) = function.memory {
            allocations::on_callback(function, arguments.cast(), result);
        }
        if let Some(function) = function.stream {
            stream_calls::follow(session, function, arguments.cast(), per_thread, result);
        }
        let Some(launch) = function.launch.and_then(|function| function.read(arguments.cast(), per_thread)) else {
            return;
        };
        guard::enter(|thread| match (result, thread.progress.ticket.take()) {
            // A capture may have begun before kerntap attached, so each launch has to ask.
            (None, _)
                if session.status().is_recording()
                    && session.recorder.driver.is_capturing(launch.stream) == Some(false) =>
            {
                thread.progress.ticket = launch::before_traced(session, thread, &launch);
            }
            (Some(result), Some(ticket)) => launch::after_traced(session, thread, &launch, ticket, result),
            _ => {}
        });
    }
}
