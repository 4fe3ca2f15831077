//! What the host does between two CUDA calls.

use kerntap_trace::{ApiClass, ThreadId, ThreadState};

use crate::profile::{Caller, StackId};
use crate::{Cause, LineId, Process, Span};

/// No framework takes longer to get from one launch to the next. Python's stack is sampled from the same time on.
pub const MAX_LAUNCH_NS: u64 = 1_000_000;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Activity {
    /// Getting from one call to the next.
    Dispatch,
    /// A long stretch of the program's own code.
    OwnCode,
    DataLoader,
    GarbageCollection,
    CodeLoading,
}

#[derive(Clone, Copy, Default)]
pub struct Silence {
    /// By [`Activity`].
    parts: [f64; 5],
    /// Of a sample in the activity that took longest, or else of the call that follows.
    pub line: Option<LineId>,
    pub stack: Option<StackId>,
    pub is_sampled: bool,
    /// The thread was asleep for most of it, so the program was waiting and not computing.
    pub is_asleep: bool,
}

impl Silence {
    /// `launches` tells the threads that launch work from helpers, which wait for their own reasons.
    pub fn between(
        process: &Process,
        span: Span,
        previous: Option<&Caller>,
        next: &Caller,
        launches: impl Fn(ThreadId) -> bool,
    ) -> Self {
        let mut silence = Self { line: next.line, stack: next.stack, ..Self::default() };
        // The compiler runs just before the load, and the library sets the new kernel up just after it.
        let is_loading = previous.into_iter().chain([next]).any(|caller| caller.class == Some(ApiClass::Load));
        let activity = |cause| match cause {
            Some(Cause::DataLoader) => Activity::DataLoader,
            Some(Cause::GarbageCollection) => Activity::GarbageCollection,
            Some(Cause::Compilation) => Activity::CodeLoading,
            _ if is_loading => Activity::CodeLoading,
            _ if span.duration() > MAX_LAUNCH_NS => Activity::OwnCode,
            _ => Activity::Dispatch,
        };
        let within = &process.samples[process.samples.partition_point(|sample| sample.time <= span.start)..];
        let within = &within[..within.partition_point(|sample| sample.time <= span.end)];
        let has_own = within.iter().any(|sample| sample.thread == next.thread);
        let is_relevant = |thread: ThreadId| if has_own { thread == next.thread } else { launches(thread) };
        let samples = || within.iter().filter(|sample| is_relevant(sample.thread));
        silence.is_asleep = span.duration() > MAX_LAUNCH_NS && is_asleep(process, span, is_relevant);
        let Some(last) = samples().next_back() else {
            silence.parts[activity(next.doing) as usize] = span.duration() as f64;
            return silence;
        };
        // Each sample stands for the time since the one before, and together they stand for the whole silence.
        let (scale, mut since) = (span.duration() as f64 / (last.time - span.start) as f64, span.start);
        for sample in samples() {
            silence.parts[activity(Some(sample.cause)) as usize] += scale * (sample.time - since) as f64;
            since = sample.time;
        }
        let longest = silence.parts.into_iter().fold(0.0, f64::max);
        let telling = || samples().filter(|sample| silence.of(activity(Some(sample.cause))) >= longest);
        let middle = telling().nth(telling().count() / 2).unwrap_or(last);
        Self { line: middle.line, stack: middle.stack, is_sampled: true, ..silence }
    }

    pub fn of(&self, activity: Activity) -> f64 {
        self.parts[activity as usize]
    }

    pub fn total_ns(&self) -> f64 {
        self.parts.iter().sum()
    }

    /// The same place in the program, with no time.
    pub fn emptied(self) -> Self {
        Self { parts: Default::default(), ..self }
    }
}

/// Whether none of the relevant threads was awake at most of the moments at which they were sampled.
fn is_asleep(process: &Process, span: Span, is_relevant: impl Fn(ThreadId) -> bool) -> bool {
    let all = &process.thread_samples;
    let within = &all[all.partition_point(|sample| sample.time <= span.start)..];
    let within = &within[..within.partition_point(|sample| sample.time <= span.end)];
    let (mut moments, mut asleep) = (0, 0);
    for threads in within.chunk_by(|one, other| one.time == other.time) {
        let mut relevant = threads.iter().filter(|sample| is_relevant(sample.thread)).peekable();
        if relevant.peek().is_some() {
            moments += 1;
            asleep += usize::from(relevant.all(|sample| sample.state == ThreadState::Waiting));
        }
    }
    2 * asleep > moments
}
