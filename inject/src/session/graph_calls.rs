//! Passes the calls that capture, change and destroy graphs to their collector. They are followed outside the recording
//! window too, as a graph may run much later.

use super::state::Session;
use crate::cuda::{CuResult, Graph, Handle, Launch, Node, resolve_stream};
use crate::graphs::{Graphs, Update};
use crate::recorder::guard;

fn with_session(work: impl FnOnce(&'static Session)) {
    if let Some(session) = Session::current() {
        guard::enter(|_| work(session));
    }
}

/// Makes a launch while the recording is paused, and notes its call site if it is captured.
///
/// # Safety
/// `describe` gives the arguments of the call that `real` makes.
#[inline]
pub unsafe fn around_unrecorded_launch(
    per_thread: bool,
    real: impl Fn() -> CuResult,
    describe: impl FnOnce() -> Option<Launch>,
) -> CuResult {
    let result = real();
    if let Some(Session { recorder, graphs, .. }) = Session::current()
        && result == 0
        && recorder.captures.any()
        && Graphs::are_wanted(recorder)
        && let Some(mut launch) = describe()
    {
        launch.stream = resolve_stream(launch.stream, per_thread);
        // SAFETY: the driver has just accepted the launch, and is asked whether its stream is being captured.
        guard::enter(|thread| unsafe { graphs.launch_captured(recorder, thread, &launch) });
    }
    result
}

/// `node` reads the new node, and is called only if the call that adds it has succeeded.
pub fn node_added(result: CuResult, graph: Graph, node: impl FnOnce() -> Node) -> CuResult {
    if let (0, Some(Session { recorder, graphs, .. })) = (result, Session::current()) {
        guard::enter(|thread| graphs.node_added(recorder, thread, graph, node()));
    }
    result
}

/// # Safety
/// A call that made `update` to `executable` has just returned `result`.
pub unsafe fn updated(result: CuResult, executable: Handle, update: Update) -> CuResult {
    // SAFETY: the call has not yet returned to the program.
    with_session(|session| unsafe { session.graphs.updated(&session.recorder, executable, update, result) });
    result
}

pub fn destroy_executable(executable: Handle, real: impl FnOnce() -> CuResult) -> CuResult {
    with_session(|session| session.graphs.executable_ends(executable));
    real()
}

pub fn destroy_source(graph: Graph, real: impl FnOnce() -> CuResult) -> CuResult {
    with_session(|session| session.graphs.source_ends(graph));
    real()
}
