//! What the library remembers about one of the program's threads.

use kerntap_trace::{Correlation, Nanos, Record, ThreadId, ThreadName};

use super::process::Recorder;
use crate::callsite::StackWalkState;
use crate::kernels::{CallKinds, Kinds};
use crate::nvtx::Annotations;
use crate::os;
use crate::sink::{HostCall, ThreadRing};
use crate::streams::ThreadProgress;

#[derive(Default)]
pub struct Thread {
    /// The recorder that knows this thread, and by which id. Both change after a fork.
    known: Option<(&'static Recorder, ThreadId)>,
    /// The recorded API call in progress.
    pub call: Option<Correlation>,
    /// While a launch is being measured, its id once that is known.
    pub measured: Option<Correlation>,
    pub ring: ThreadRing,
    pub sampling: SamplingState,
    pub progress: ThreadProgress,
    pub annotations: Annotations,
    pub stack_walk: StackWalkState,
}

impl Thread {
    /// A call that this thread has just made. `is_work` says whether it put work on the GPU.
    #[inline]
    pub fn describe(&mut self, recorder: &'static Recorder, start: Nanos, end: Nanos, is_work: bool) -> HostCall {
        let thread = self.prepare_event(recorder);
        let origin = recorder.call_sites.of_call(&recorder.sink, thread, &mut self.stack_walk, end, is_work);
        HostCall { thread, start, end, origin }
    }

    /// The id to record an event under. First sends the ranges that the recorder has not yet heard of.
    #[inline]
    pub fn prepare_event(&mut self, recorder: &'static Recorder) -> ThreadId {
        let id = self.id(recorder);
        self.annotations.catch_up(&recorder.sink, id);
        id
    }

    #[inline]
    pub fn id(&mut self, recorder: &'static Recorder) -> ThreadId {
        match self.known {
            Some((known, id)) if std::ptr::eq(known, recorder) => id,
            _ => self.register(recorder),
        }
    }

    #[cold]
    fn register(&mut self, recorder: &'static Recorder) -> ThreadId {
        let thread = os::thread_id();
        self.known = Some((recorder, thread));
        (self.stack_walk, self.ring, self.sampling, self.progress, self.call) = Default::default();
        if let Some(name) = recorder.sink.intern(&os::thread_name()) {
            recorder.sink.define(Record::ThreadName(ThreadName { thread, name, from_nvtx: false }), 0);
        }
        thread
    }
}

/// Tells a thread's change to other code, which may launch known kernels, from shapes that vary all the time.
#[derive(Default)]
pub struct Novelty {
    /// The count of launches without a walk at the last new kind.
    last: u32,
    surprises: u32,
}

impl Novelty {
    /// A new kind after this many known ones is a surprise. The number doubles with each, so that they stay few.
    const FIRST_CALM: u64 = 512;

    /// Notes a new kind of launch, and says whether it should start a burst.
    #[cold]
    pub fn is_surprise(&mut self, unwalked: u32) -> bool {
        let calm = unwalked.checked_sub(std::mem::replace(&mut self.last, unwalked)).unwrap_or(unwalked);
        let is_surprise = u64::from(calm) >= Self::FIRST_CALM << self.surprises;
        self.surprises += u32::from(is_surprise);
        is_surprise
    }
}

/// What sample mode keeps for one thread.
#[derive(Default)]
pub struct SamplingState {
    pub kinds: Kinds,
    pub calls: CallKinds,
    /// Launches since this thread last walked its stack.
    pub unwalked: u32,
    pub novelty: Novelty,
}
