//! Passes copies, memsets, synchronizations, events and allocations to sample mode. In a trace, CUPTI records them.

use super::state::Session;
use crate::cuda::{CuResult, DriverCall, Request, resolve_stream};
use crate::recorder::guard;

/// Makes the real call, once.
///
/// # Safety
/// `real` makes `call` with `arguments`.
#[inline]
pub unsafe fn around(
    call: &'static DriverCall,
    arguments: &[u64],
    per_thread: bool,
    real: impl Fn() -> CuResult,
) -> CuResult {
    match Session::current().filter(|session| session.status().is_sampling()) {
        // SAFETY: the caller's promise.
        Some(session) => unsafe { sample(session, call, arguments, per_thread, &real) },
        None => real(),
    }
}

/// The real call is made inside the guard, so that another preloaded library cannot lead it into a second hook that
/// records it again.
///
/// # Safety
/// `real` makes `call` with `arguments`.
#[inline(never)]
unsafe fn sample(
    session: &'static Session,
    call: &'static DriverCall,
    arguments: &[u64],
    per_thread: bool,
    real: &dyn Fn() -> CuResult,
) -> CuResult {
    let (Session { sampling, recorder, graphs, .. }, mut result) = (session, None);
    // SAFETY: the caller's promise.
    guard::enter(|thread| unsafe {
        let (request, real) = (call.request(arguments), &mut || *result.get_or_insert_with(real));
        let transfer_stream = if let Request::Transfer(_, stream) = request { stream } else { None };
        sampling.around_call(recorder, thread, call, request, per_thread, real);
        if recorder.captures.any()
            && let (Some(stream), Some(0)) = (transfer_stream, result)
        {
            graphs.transfer_captured(recorder, thread, resolve_stream(stream, per_thread));
        }
    });
    result.unwrap_or_else(real)
}
