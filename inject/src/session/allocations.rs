//! Passes allocations to the memory collector. They are followed outside the recording window too, as a block that was
//! allocated before it may be alive at the peak.

use super::state::Session;
use crate::cuda::{CuResult, MemoryFunction, MemoryOutcome};
use crate::memory::{Memory, TensorReport};
use crate::recorder::{Recorder, Thread, guard};

#[inline]
pub(super) fn with_memory(work: impl FnOnce(&Memory, &'static Recorder, &mut Thread)) {
    if let Some(session) = Session::current()
        && let Some(memory) = &session.memory
        && !session.status().has_ended()
    {
        guard::enter(|thread| work(memory, &session.recorder, thread));
    }
}

#[inline]
pub fn tensor_changed(address: u64, report: TensorReport) {
    with_memory(|memory, recorder, thread| memory.tensor_changed(recorder, thread, address, report));
}

pub fn tensor_failed(report: TensorReport) {
    with_memory(|memory, recorder, thread| memory.tensor_failed(recorder, thread, report));
}

fn record(outcome: Option<MemoryOutcome>) {
    if let Some(outcome) = outcome
        && !guard::is_unrecorded()
    {
        with_memory(|memory, recorder, thread| _ = memory.driver_call(recorder, thread, outcome));
    }
}

/// Makes a hooked call.
///
/// # Safety
/// `real` calls `function` with `arguments`.
pub unsafe fn around(function: MemoryFunction, arguments: &[u64], real: impl FnOnce() -> CuResult) -> CuResult {
    // A process that is attached to has mostly looked its functions up already, so CUPTI's callbacks stand in.
    if Session::current().is_none_or(|session| session.sink().config.link.is_attached()) {
        return real();
    }
    // SAFETY: the arguments are those of this function, and the result is that of the call.
    unsafe {
        record(function.before(arguments.as_ptr()));
        let result = real();
        record(function.after(arguments.as_ptr(), result));
        result
    }
}

/// The same from CUPTI's callback, which has no `result` at the call's entry.
///
/// # Safety
/// `arguments` is CUPTI's struct of the arguments of a call of `function`.
pub unsafe fn on_callback(function: MemoryFunction, arguments: *const u64, result: Option<CuResult>) {
    // SAFETY: the struct holds the arguments in order, and each of those that are read fills a word.
    record(unsafe { result.map_or_else(|| function.before(arguments), |result| function.after(arguments, result)) });
}
