//! The Python stacks of threads other than the calling one. They run on meanwhile, and may have ended.

use kerntap_trace::{Record, Site, SiteId, StackFrame, ThreadId, ThreadStack};

use super::walk::mix;
use crate::key::Key;
use crate::os::{self, Copied};
use crate::python::{Frame, Python, PythonThread};
use crate::sink::Sink;

/// A running thread's stack may change while it is read, so a failed reading is repeated.
const ATTEMPTS: usize = 4;

/// Leaves out the threads that have no Python frame. `watched` gives the thread that made CUDA calls with a state.
pub fn stacks(sink: &Sink, python: &Python, watched: impl Fn(usize) -> Option<ThreadId>) -> Vec<ThreadStack> {
    let stack = |PythonThread { state, id, is_main }| {
        let site = (0..ATTEMPTS).find_map(|_| site(sink, python, state))?;
        // Some versions of Python keep the parent's id after a fork.
        let thread = id.filter(|id| os::has_thread(*id)).or_else(|| watched(state));
        Some(ThreadStack { thread, is_main, site })
    };
    python.threads(Copied::of(sink.pid)).into_iter().filter_map(stack).collect()
}

/// `None` if the thread has no frames, or they do not read as a stack.
pub fn site(sink: &Sink, python: &Python, state: usize) -> Option<SiteId> {
    let memory = Copied::of(sink.pid);
    let frames = python.frames(memory, state);
    let key =
        Key::of(("sample", frames.iter().fold(0, |hash, frame| mix(hash, python.identity(memory, frame), frame))));
    let describe = |frame: &Frame| {
        let ((file, function), line) = (python.describe(memory, frame)?, python.line(memory, frame).unwrap_or(0));
        Some(StackFrame { file: sink.intern(&file)?, function: sink.intern(&function)?, line })
    };
    frames.first()?;
    sink.ids.find(key).map(SiteId).or_else(|| {
        let frames = frames.iter().map(describe).collect::<Option<Vec<_>>>()?;
        let (id, bytes) = (SiteId(sink.ids.fresh()), size_of_val(&frames[..]));
        sink.define(Record::Site(Site { id, frames, ..Site::default() }), bytes)?;
        sink.ids.publish(key, id.0);
        Some(id)
    })
}
