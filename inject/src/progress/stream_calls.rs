//! What the program's waits, queries and events tell about its streams.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use kerntap_trace::TextId;

use super::collector::{Progress, Worth};
use crate::cuda::{CuResult, Handle, NOT_READY, StreamCall, StreamFunction};
use crate::os;
use crate::recorder::{Recorder, Thread};
use crate::streams::{Context, Stream, Wait};

impl Progress {
    /// # Safety
    /// The program is about to make this call.
    pub unsafe fn before_call(
        &self,
        recorder: &'static Recorder,
        thread: &mut Thread,
        function: StreamFunction,
        call: StreamCall,
    ) {
        thread.id(recorder);
        let wait = match call {
            StreamCall::WaitForStream { stream, .. } | StreamCall::QueryStream { stream } => {
                self.stream(recorder, thread, stream).map_or(Wait::Unknown, |stream| Wait::Stream(stream.number))
            }
            StreamCall::WaitForContext { context, .. } => {
                let context = Some(context).filter(|context| !context.is_null()).or_else(|| recorder.driver.context());
                context.map_or(Wait::Unknown, |context| Wait::Context(context as usize))
            }
            StreamCall::WaitForEvent => Wait::Event,
            // SAFETY: the program is making a call on this stream.
            StreamCall::Interrupt { stream } => return unsafe { self.mark_if_worthwhile(recorder, thread, stream) },
            StreamCall::QueryEvent | StreamCall::RecordEvent { .. } => return,
        };
        self.waiting_of(recorder, thread).begin(function.index, wait, os::now());
    }

    /// # Safety
    /// The program has just made this call, which returned `result`.
    pub unsafe fn after_call(
        &self,
        recorder: &'static Recorder,
        thread: &mut Thread,
        function: StreamFunction,
        call: StreamCall,
        result: CuResult,
    ) {
        thread.id(recorder);
        let ended = thread.progress.waiting.as_ref().and_then(|waiting| waiting.end());
        self.check(recorder, thread, result, function.name, TextId::NONE);
        match (call, result, ended) {
            (
                StreamCall::WaitForStream { stream, drains: true } | StreamCall::QueryStream { stream },
                0,
                Some((.., start)),
            ) => {
                if let Some(stream) = self.stream(recorder, thread, stream) {
                    stream.drained(start);
                }
            }
            (StreamCall::WaitForContext { drains: true, .. }, 0, Some((_, Wait::Context(handle), start))) => {
                if let Some(context) = self.context(thread, handle) {
                    context.drained_at.fetch_max(start.0, Relaxed);
                }
                if let Some(stream) = thread.progress.current().filter(|stream| stream.context.handle == handle) {
                    stream.drained(start);
                }
            }
            // A marker before a query would make an idle stream look busy, and one before an event would delay it.
            (StreamCall::QueryStream { stream }, NOT_READY, _) | (StreamCall::RecordEvent { stream }, 0, _) => {
                // SAFETY: the driver has just accepted the stream.
                unsafe { self.mark_if_worthwhile(recorder, thread, stream) };
            }
            _ => {}
        }
    }

    /// A stream on which any thread has launched.
    fn stream<'a>(&self, recorder: &'static Recorder, thread: &'a mut Thread, handle: Handle) -> Option<&'a Stream> {
        if !self.select(recorder, thread, handle) {
            // A stream that only copies is in no table, and is looked for again only once the table has grown.
            let search = (handle as usize, self.streams.added());
            if thread.progress.not_found.contains(&search) {
                return None;
            }
            let Some(stream) = self.streams.find(handle, recorder.driver.context()?, thread.id(recorder)) else {
                thread.progress.not_found.rotate_right(1);
                thread.progress.not_found[0] = search;
                return None;
            };
            thread.progress.add(self.context_key(recorder, handle), stream);
        }
        thread.progress.current().map(|stream| &**stream)
    }

    fn context<'a>(&self, thread: &'a mut Thread, handle: usize) -> Option<&'a Arc<Context>> {
        let contexts = &mut thread.progress.contexts;
        contexts.retain(|context| !context.has_ended.load(Relaxed));
        if !contexts.iter().any(|context| context.handle == handle) {
            contexts.push(self.streams.known_context(handle as Handle)?);
        }
        contexts.iter().find(|context| context.handle == handle)
    }

    /// Work on a side stream is often followed by nothing but an event, and would otherwise stay unconfirmed.
    ///
    /// # Safety
    /// The program is making a call on this stream, or has just made one.
    unsafe fn mark_if_worthwhile(&self, recorder: &'static Recorder, thread: &mut Thread, handle: Handle) {
        let Some(stream) = self.stream(recorder, thread, handle).filter(|stream| stream.has_unmarked_launches()) else {
            return;
        };
        if !recorder.sink.status.is_recording() {
            return;
        }
        if stream.is_marker_due() || self.can_afford(Worth::Low) {
            // SAFETY: the caller's promise.
            unsafe { self.mark(recorder, stream) };
        } else {
            stream.before_event.store(stream.last_launch().0, Relaxed);
        }
    }
}
