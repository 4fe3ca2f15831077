//! What one thread remembers of its streams and kernels, and the blocking call that it is in.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU8, AtomicU64};

use foldhash::HashMap;
use kerntap_trace::{Correlation, Nanos, TextId, ThreadId, WorkId};

use super::stream::{Context, Stream};
use crate::cuda::Handle;

/// A kernel or a graph on one stream.
#[derive(Clone, Copy)]
pub struct Kernel {
    pub name: TextId,
    /// Only in a trace.
    pub work: Option<WorkId>,
    pub is_collective: bool,
    /// As far as is known, it does not let a dependent launch start early, so a marker may follow it at once.
    pub may_be_followed: bool,
    /// How often it has been launched, up to 255.
    pub launches: u8,
    /// The next launch that is followed by a marker because the kernel is new.
    pub next_marked: u8,
}

/// By the function or the graph, and by the stream's number together with the generation of the handles.
pub type Kernels = HashMap<(usize, u64), Kernel>;

/// What was found out before a launch.
#[derive(Clone, Copy)]
pub struct Ticket {
    /// The thread has launched on this stream before, and it is now its [`ThreadProgress::current`] one.
    pub knows_stream: bool,
    /// `None` if the thread has not launched this kernel on this stream before.
    pub kernel: Option<Kernel>,
    /// The kernel is known, and no marker is to follow it.
    pub is_plain: bool,
}

#[derive(Default)]
pub struct ThreadProgress {
    /// The [`StreamTable::generation`](super::StreamTable::generation) of the streams and contexts below.
    generation: u32,
    /// Each with the context that was current, or zero while there is only one. The last used is first.
    streams: Vec<(usize, Arc<Stream>)>,
    pub contexts: Vec<Arc<Context>>,
    pub kernels: Kernels,
    /// The last handles that the table did not have, each with the number of streams that had been added by then.
    pub not_found: [(usize, u32); 8],
    /// In a trace, a launch on the current stream that needs no marker after it. The callback at its exit books it.
    pub launching: Option<WorkId>,
    /// When attached, from a launch's entry to its exit.
    pub ticket: Option<Ticket>,
    pub waiting: Option<Arc<Waiting>>,
    /// The id and the start of the call that CUPTI has last reported on this thread.
    pub traced_call: Option<(Correlation, Nanos)>,
}

impl ThreadProgress {
    /// Makes the stream the current one, if this thread has launched on it.
    #[inline(always)]
    pub fn select(&mut self, handle: Handle, context: usize, generation: u32) -> bool {
        let is_current =
            self.streams.first().is_some_and(|(known, stream)| *known == context && stream.handle() == handle);
        is_current && self.generation == generation || self.switch_to(handle, context, generation)
    }

    #[inline(never)]
    fn switch_to(&mut self, handle: Handle, context: usize, generation: u32) -> bool {
        let is_it = |(known, stream): &(usize, Arc<Stream>)| *known == context && stream.handle() == handle;
        if self.generation != generation {
            (self.generation, self.streams, self.contexts) = (generation, Vec::new(), Vec::new());
        }
        let Some(index) = self.streams.iter().position(is_it) else { return false };
        self.streams[..=index].rotate_right(1);
        true
    }

    /// A traced call that began at `start` is returning. Gives what it has launched, if that is [`Self::launching`].
    #[inline(always)]
    pub fn finish_launch(&mut self, start: Nanos, has_succeeded: impl FnOnce() -> bool) -> Option<WorkId> {
        let work = self.launching.take()?;
        if !has_succeeded() {
            return None;
        }
        self.current()?.add_launch(start);
        Some(work)
    }

    pub fn add(&mut self, context: usize, stream: Arc<Stream>) {
        self.streams.insert(0, (context, stream));
    }

    #[inline]
    pub fn current(&self) -> Option<&Arc<Stream>> {
        self.streams.first().map(|(_, stream)| stream)
    }

    /// The current stream, and the table of kernels.
    #[inline]
    pub fn parts(&mut self) -> Option<(&Stream, &mut Kernels)> {
        Some((&self.streams.first()?.1, &mut self.kernels))
    }
}

/// What a blocking call waits for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Wait {
    /// By its [`Stream::number`].
    Stream(u32),
    /// By its handle.
    Context(usize),
    Event,
    /// A stream on which nothing was launched.
    Unknown,
}

/// One thread's blocking call, which the watch reads.
#[derive(Default)]
pub struct Waiting {
    pub thread: ThreadId,
    /// Zero outside such a call.
    start: AtomicU64,
    /// An index into [`StreamFunction::ALL`](crate::cuda::StreamFunction::ALL).
    function: AtomicU8,
    kind: AtomicU8,
    target: AtomicU64,
}

impl Waiting {
    pub fn new(thread: ThreadId) -> Self {
        Self { thread, ..Self::default() }
    }

    pub fn begin(&self, function: u8, wait: Wait, start: Nanos) {
        let (kind, target) = match wait {
            Wait::Stream(number) => (0, number.into()),
            Wait::Context(handle) => (1, handle as u64),
            Wait::Event => (2, 0),
            Wait::Unknown => (3, 0),
        };
        self.function.store(function, Relaxed);
        self.kind.store(kind, Relaxed);
        self.target.store(target, Relaxed);
        self.start.store(start.0, Release);
    }

    /// Returns the call that has ended.
    pub fn end(&self) -> Option<(u8, Wait, Nanos)> {
        let call = self.read();
        self.start.store(0, Release);
        call
    }

    pub fn read(&self) -> Option<(u8, Wait, Nanos)> {
        let start = self.start.load(Acquire);
        let (function, target) = (self.function.load(Acquire), self.target.load(Acquire));
        let wait = match self.kind.load(Acquire) {
            0 => Wait::Stream(target as u32),
            1 => Wait::Context(target as usize),
            2 => Wait::Event,
            _ => Wait::Unknown,
        };
        (start != 0 && start == self.start.load(Acquire)).then_some((function, wait, Nanos(start)))
    }
}
