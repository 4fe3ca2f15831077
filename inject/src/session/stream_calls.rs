//! Passes the program's waits, queries and events to the progress collector. They are followed outside the recording
//! window too, as any of them may be the first to return a fault.

use super::sampled_calls;
use super::state::Session;
use crate::cuda::{CuResult, DriverCall, StreamFunction};
use crate::recorder::guard;

/// Makes a hooked call.
///
/// # Safety
/// `real` calls `function` with `arguments`.
#[inline]
pub unsafe fn around(
    function: StreamFunction,
    arguments: &[u64],
    per_thread: bool,
    real: impl Fn() -> CuResult,
) -> CuResult {
    // A process that is attached to has mostly looked its functions up already, so CUPTI's callbacks stand in.
    let is_followed = |session: &&Session| !session.status().has_ended() && !session.sink().config.link.is_attached();
    let real = || match DriverCall::of_stream_function(function) {
        // SAFETY: the caller's promise.
        Some(call) => unsafe { sampled_calls::around(call, arguments, per_thread, &real) },
        None => real(),
    };
    let Some(session) = Session::current().filter(is_followed) else { return real() };
    // SAFETY: the arguments are those of this function, and the result is that of the call.
    unsafe {
        follow(session, function, arguments.as_ptr(), per_thread, None);
        let result = real();
        follow(session, function, arguments.as_ptr(), per_thread, Some(result));
        result
    }
}

/// There is no `result` before the call.
///
/// # Safety
/// `arguments` points to the arguments, one word each, of a call of `function` that the thread is making.
#[inline(never)]
pub(super) unsafe fn follow(
    session: &'static Session,
    function: StreamFunction,
    arguments: *const u64,
    per_thread: bool,
    result: Option<CuResult>,
) {
    if guard::is_unrecorded() {
        return;
    }
    let Session { progress, recorder, .. } = session;
    // SAFETY: the caller's promise.
    guard::enter(|thread| unsafe {
        let call = function.call(arguments, per_thread);
        match result {
            None => progress.before_call(recorder, thread, function, call),
            Some(result) => progress.after_call(recorder, thread, function, call, result),
        }
    });
}
