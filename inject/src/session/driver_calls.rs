//! What the hooks do about contexts, code, captures and graphs.

use std::ffi::c_int;
use std::sync::OnceLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use cudarc::driver::sys::CUresult;
use kerntap_ledger::Change;

use super::allocations::with_memory;
use super::state::Session;
use crate::cuda::{CuResult, Graph, Handle};
use crate::memory::Memory;
use crate::recorder::guard;
use crate::{cubin, os};

/// Unpacking code takes as long as the driver needs for it. A program that loads all of a framework's at once is held
/// up for this long, and then for one part in so many of its time; the rest is judged by name.
const FIRST_SCANS_NS: u64 = 3_000_000_000;
const SCAN_SHARE: u64 = 200;

fn with_session(work: impl FnOnce(&'static Session)) {
    if let Some(session) = Session::current() {
        guard::enter(|_| work(session));
    }
}

/// Does `work` if the driver's call succeeded.
pub fn then(result: CuResult, work: impl FnOnce(&'static Session)) -> CuResult {
    if result == 0 {
        with_session(work);
    }
    result
}

/// The program has looked a kernel up by its name.
pub fn name_kernel(session: &Session, function: Handle, name: &[u8]) {
    session.recorder.kernel_names.learn(session.sink(), &session.recorder.driver, function, name);
}

/// The program has asked for the function of a kernel.
pub fn alias_kernel(session: &Session, function: Handle, kernel: Handle) {
    session.recorder.kernel_names.learn_alias(session.sink(), &session.recorder.driver, function, kernel);
}

pub fn stop_profiling(session: &Session) {
    session.follow_program(false);
    if let Some(counters) = &session.counters
        && !session.status().is_recording()
    {
        counters.stop(&session.recorder, None);
    }
}

/// How the program ends a context.
#[derive(Clone, Copy)]
pub enum ContextEnd {
    Destroy(Handle),
    /// These two are for the primary context of a device. It may live on after a release.
    Reset(c_int),
    Release(c_int),
}

pub fn end_context(end: ContextEnd, real: impl FnOnce() -> CuResult) -> CuResult {
    let is_certain = !matches!(end, ContextEnd::Release(_));
    if let Some(session) = Session::current().filter(|_| is_certain) {
        let is_ending = |context, device| match end {
            ContextEnd::Destroy(destroyed) => destroyed == context,
            ContextEnd::Reset(ordinal) | ContextEnd::Release(ordinal) => ordinal as u32 == device,
        };
        guard::enter(|thread| session.progress.look_for_fault(&session.recorder, thread, is_ending));
    }
    with_session(|session| {
        session.sampling.timer.context_ends(&session.recorder, is_certain);
        if let Some(counters) = &session.counters {
            counters.waiter.context_ends(is_certain);
        }
    });
    let mut change = None;
    let result = then(real(), |session| {
        session.recorder.kernel_names.forget_handles();
        change = match end {
            ContextEnd::Destroy(context) => {
                session.progress.context_destroyed(context);
                session.graphs.context_ended(&session.recorder, Some(context), None);
                Some(Change::ContextDestroyed { context: context as u64 })
            }
            ContextEnd::Release(device) if session.recorder.driver.has_primary_context(device) == Some(true) => None,
            ContextEnd::Reset(device) | ContextEnd::Release(device) => {
                session.progress.device_reset(device as u32);
                session.graphs.context_ended(&session.recorder, None, Some(device as u32));
                Some(Change::DeviceReset { device: device as u32 })
            }
        };
    });
    if let Some(change) = change {
        with_memory(|memory, recorder, thread| memory.context_ended(recorder, thread, change));
    }
    result
}

pub fn begin_capture(real: impl FnOnce() -> CuResult) -> CuResult {
    with_session(|session| {
        let _turn = session.counters.as_ref().map(|counters| counters.between_measurements());
        session.recorder.captures.begin();
    });
    let result = real();
    if result != 0 {
        with_session(|session| session.recorder.captures.end());
    }
    result
}

pub fn end_capture(result: CuResult) -> CuResult {
    // After these errors the capture goes on, or there was none.
    let refusals = [
        CUresult::CUDA_ERROR_INVALID_VALUE,
        CUresult::CUDA_ERROR_INVALID_HANDLE,
        CUresult::CUDA_ERROR_ILLEGAL_STATE,
        CUresult::CUDA_ERROR_STREAM_CAPTURE_UNMATCHED,
        CUresult::CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD,
    ];
    if !refusals.iter().any(|refusal| *refusal as CuResult == result) {
        with_session(|session| session.recorder.captures.end());
        with_memory(Memory::capture_ended);
    }
    result
}

pub fn build_graph(real: impl FnOnce() -> CuResult) -> CuResult {
    let _whole = os::shielded(|| {
        let session = Session::current()?;
        let tracer = session.tracing()?;
        tracer.replays.keep_whole(&tracer.cupti, session.sink())
    });
    real()
}

/// # Safety
/// `graph` gives the handle that `real` has made from `source`. It may have been another graph's before.
pub unsafe fn instantiate(real: impl FnOnce() -> CuResult, source: Graph, graph: impl FnOnce() -> Handle) -> CuResult {
    then(build_graph(real), |session| {
        let graph = graph();
        session.recorder.kernel_names.forget_graph(graph);
        // SAFETY: the driver has just made the handle from the source.
        unsafe { session.graphs.instantiated(&session.recorder, graph, source) };
        if let Some(tracer) = session.tracing() {
            tracer.replays.forget_graph(graph);
            tracer.leak.saw_graph();
        }
    })
}

/// In a trace, CUPTI hands over each cubin unpacked.
///
/// # Safety
/// The driver has just accepted the image.
pub unsafe fn scan(session: &Session, image: *const u8) {
    static SPENT_NS: AtomicU64 = AtomicU64::new(0);
    static ARCHITECTURES: OnceLock<Vec<u32>> = OnceLock::new();
    let start = os::now().0;
    let has_time = SPENT_NS.load(Relaxed) < FIRST_SCANS_NS + (start - session.sink().started.0) / SCAN_SHARE;
    if session.status().is_sampling() && !session.status().has_ended() && has_time {
        let architectures = os::get_or_race(&ARCHITECTURES, || {
            let capabilities =
                session.recorder.driver.devices().into_iter().flatten().filter_map(|device| device.capability);
            capabilities.map(|(major, minor)| 10 * major + minor).collect()
        });
        // SAFETY: the caller's promise.
        unsafe { cubin::each_cubin(image, architectures, |cubin| session.recorder.kernel_names.code.learn(cubin)) };
        SPENT_NS.fetch_add(os::now().0 - start, Relaxed);
    }
}
