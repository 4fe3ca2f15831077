//! Divides the time between CUDA calls by the native library that the thread was in, and by whether it was running.

use kerntap_trace::ThreadState;

use crate::profile::{Caller, ThreadSample};
use crate::{NameId, Process, Span};

/// What the samples of a long silence have shown. Both are `None` at any other time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct NativeActivity {
    /// `None` also in the Python interpreter, and where the library could not be seen.
    pub library: Option<NameId>,
    pub state: Option<ThreadState>,
}

pub struct Silences<'a> {
    process: &'a Process,
    /// Those that come after the current silence.
    later: &'a [ThreadSample],
    /// The call that ends the current silence.
    call: Option<usize>,
    /// Its samples, latest first, without those that have been passed.
    samples: Vec<ThreadSample>,
}

impl<'a> Silences<'a> {
    pub fn of(process: &'a Process) -> Self {
        Self { process, later: &process.thread_samples, call: None, samples: Vec::new() }
    }

    /// Visits the parts of a stretch that is in a call or leads up to it. Stretches must come in order.
    ///
    /// Each sample stands for the time since the one before it, and a silence's last one also for the time after it.
    #[inline]
    pub fn divide(&mut self, mut span: Span, call: usize, mut visit: impl FnMut(Span, NativeActivity)) {
        let silence_ends = self.process.calls[call].start;
        if span.start >= silence_ends {
            return visit(span, NativeActivity::default());
        }
        if self.call.replace(call) != Some(call) {
            self.samples.clear();
            if self.later.first().is_some_and(|sample| sample.time <= silence_ends) {
                self.take_samples(Span { start: span.start, end: silence_ends }, call);
            }
        }
        while let [_, .., next] = self.samples[..]
            && next.time < span.end
        {
            self.samples.pop();
            if next.time > span.start {
                visit(Span { start: span.start, end: next.time }, activity(&next));
                span.start = next.time;
            }
        }
        visit(span, self.samples.last().map(activity).unwrap_or_default());
    }

    fn take_samples(&mut self, silence: Span, call: usize) {
        let (samples, later) = self.later.split_at(self.later.partition_point(|sample| sample.time <= silence.end));
        self.later = later;
        let samples = &samples[samples.partition_point(|sample| sample.time <= silence.start)..];
        let caller = &self.process.callers[self.process.calls[call].caller as usize];
        let moments = samples.chunk_by(|one, other| one.time == other.time);
        self.samples.extend(moments.rev().filter_map(|threads| choose(threads, caller)));
    }
}

/// The sample of the thread that makes the next call. But while a thread of autograd's or XLA's sleeps, it is waiting
/// for work, and the thread that feeds it stands in.
fn choose(threads: &[ThreadSample], caller: &Caller) -> Option<ThreadSample> {
    let of = |thread| threads.iter().find(|sample| sample.thread == thread);
    let is_awake = |sample: &&ThreadSample| sample.state != ThreadState::Waiting;
    let own = of(caller.thread);
    let is_fed = caller.stack.is_none() && own.is_none_or(|own| !is_awake(&own));
    let feeder = match caller.forward_thread {
        _ if !is_fed => None,
        Some(forward) => of(forward),
        None => threads.iter().find(is_awake),
    };
    feeder.or(own).copied()
}

fn activity(sample: &ThreadSample) -> NativeActivity {
    NativeActivity { library: sample.library, state: Some(sample.state) }
}
