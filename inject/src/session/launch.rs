//! What a launch hook does: follow the launch's progress, and sample it, measure its counters, or leave it to CUPTI.

use super::graph_calls;
use super::state::Session;
use crate::cuda::{CuResult, Handle, Launch, resolve_stream};
use crate::recorder::{Thread, guard};
use crate::sampling;
use crate::streams::Ticket;

/// Makes the real call, once.
///
/// # Safety
/// `describe` gives the arguments of the call that `real` makes.
#[inline]
pub unsafe fn around(
    per_thread: bool,
    real: impl Fn() -> CuResult,
    describe: impl FnOnce() -> Option<Launch>,
) -> CuResult {
    let Some(session) = Session::recording() else {
        // SAFETY: `describe` gives the arguments of the call that `real` makes.
        return unsafe { graph_calls::around_unrecorded_launch(per_thread, real, describe) };
    };
    let Some(mut launch) = describe() else { return real() };
    launch.stream = resolve_stream(launch.stream, per_thread);
    // SAFETY: `launch` describes the call that `real` makes.
    unsafe {
        if session.status().is_sampling() { sample(session, &launch, &real) } else { trace(session, &launch, &real) }
    }
}

/// # Safety
/// The program is about to make this launch.
#[inline]
unsafe fn is_captured(session: &Session, launch: &Launch) -> bool {
    let recorder = &session.recorder;
    // SAFETY: the program is about to launch on this stream.
    recorder.captures.any() && unsafe { recorder.driver.is_capturing(launch.stream) } == Some(true)
}

/// All the entry points share this one copy. The real call is made inside the guard, so that another preloaded library
/// cannot lead it into a second hook that records it again.
///
/// # Safety
/// `launch` describes the call that `real` makes.
#[inline(never)]
unsafe fn sample(session: &'static Session, launch: &Launch, real: &dyn Fn() -> CuResult) -> CuResult {
    let (Session { recorder, progress, .. }, mut result) = (session, None);
    // SAFETY: `launch` describes the call that `real` makes, and a time is only given once the driver has accepted it.
    guard::enter(|thread| unsafe {
        if is_captured(session, launch) {
            if *result.insert(real()) == 0 {
                session.graphs.launch_captured(recorder, thread, launch);
            }
            return;
        }
        thread.id(recorder);
        let ticket = progress.before_launch(recorder, thread, launch);
        let real = &mut || *result.get_or_insert_with(real);
        match (sampling::around(&session.sampling, recorder, thread, launch, &ticket, real), result) {
            (Some(time), _) => _ = progress.after_launch(recorder, thread, launch, ticket, time),
            (None, Some(error)) => progress.launch_failed(recorder, thread, launch, ticket, error),
            (None, None) => {}
        }
    });
    result.unwrap_or_else(real)
}

/// The real call is made outside the guard, as CUPTI's callbacks record it.
///
/// # Safety
/// `launch` describes the call that `real` makes.
#[inline(never)]
unsafe fn trace(session: &'static Session, launch: &Launch, real: &dyn Fn() -> CuResult) -> CuResult {
    // SAFETY: `launch` describes the call that `real` makes.
    unsafe {
        let is_followed = !session.sink().config.link.is_attached() && !is_captured(session, launch);
        let ticket =
            if is_followed { guard::enter(|thread| before_traced(session, thread, launch)).flatten() } else { None };
        let result = match &session.counters {
            Some(counters) => counters.around(&session.recorder, launch, &mut || real()),
            None => real(),
        };
        if let Some(ticket) = ticket
            && (result != 0 || !ticket.is_plain)
        {
            guard::enter(|thread| after_traced(session, thread, launch, ticket, result));
        }
        result
    }
}

/// # Safety
/// The program is about to make this launch, on a stream that is not being captured.
#[inline(always)]
pub(super) unsafe fn before_traced(session: &'static Session, thread: &mut Thread, launch: &Launch) -> Option<Ticket> {
    if !session.progress.follows_launches() || session.tracing().is_none() {
        return None;
    }
    thread.id(&session.recorder);
    // SAFETY: the caller's promise.
    let ticket = unsafe { session.progress.before_launch(&session.recorder, thread, launch) };
    thread.progress.launching = if ticket.is_plain { ticket.kernel.and_then(|kernel| kernel.work) } else { None };
    Some(ticket)
}

/// # Safety
/// The program has just made this launch, which returned `result`.
#[inline(never)]
pub(super) unsafe fn after_traced(
    session: &'static Session,
    thread: &mut Thread,
    launch: &Launch,
    ticket: Ticket,
    result: CuResult,
) {
    match result {
        0 if ticket.is_plain => {}
        // SAFETY: the driver has just accepted the launch.
        0 => unsafe { session.progress.after_traced_launch(&session.recorder, thread, launch, ticket) },
        error => session.progress.launch_failed(&session.recorder, thread, launch, ticket, error),
    }
}

/// # Safety
/// `run` launches the graph that it is given on `stream`, and the program is launching `graph`.
pub unsafe fn around_graph(
    per_thread: bool,
    run: impl Fn(Handle) -> CuResult,
    graph: Handle,
    stream: Handle,
) -> CuResult {
    if let Some(session) = Session::current().filter(|session| session.status().is_sampling()) {
        let launch = (Launch::of_graph(graph, resolve_stream(stream, per_thread)), Session::program_has_profiler());
        // SAFETY: `run` launches on this stream, and `call` launches the graph or its clone through it.
        let result = unsafe {
            session.graphs.replay(&session.recorder, launch, &run, |launch, call| around(false, call, || Some(launch)))
        };
        if let Some(result) = result {
            return result;
        }
    }
    let real = || run(graph);
    let tracer = Session::recording().and_then(Session::tracing);
    let replay = || tracer.map_or_else(real, |tracer| tracer.replays.replay(&tracer.cupti, graph, real));
    // SAFETY: the caller's promise.
    unsafe { around(per_thread, replay, || Some(Launch::of_graph(graph, stream))) }
}
