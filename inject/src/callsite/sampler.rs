//! While the process makes no CUDA call, looks at what its launching threads are doing instead.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64, AtomicUsize};
use std::time::Duration;

use kerntap_trace::{Nanos, Sample, ThreadId};

use super::other_threads::site;
use super::thread_sampler::{CallingThreads, ThreadSampler};
use crate::os::{self, Copied, Memory};
use crate::python::Python;
use crate::sink::{Event, Sink};

const PERIOD_NS: u64 = 2_000_000;
/// Waking up that often slows a program that is bound by its host by a percent or more. So it is done only in a short
/// silence, and for a while after one; a long one is met at the slower pace too.
const SLOW_PERIOD_NS: u64 = 19_000_000;
const SHORT_NS: u64 = 60_000_000;
const ALERT_FOR_NS: u64 = 3_000_000_000;
/// A shorter silence is the ordinary time between launches.
const QUIET_NS: u64 = 1_000_000;
/// In a long silence, each sample comes this many times sooner than the silence has lasted, so an idle day costs little.
const BACK_OFF: u64 = 16;
const WATCHED: usize = 4;
const IN_A_CALL: u64 = u64::MAX;

/// What the launching threads tell the sampler. It has a cache line to itself, as every call writes it.
#[derive(Default)]
#[repr(align(64))]
pub struct LastCall {
    /// When it returned, or [`IN_A_CALL`].
    returned: AtomicU64,
    /// The last few Python threads to make a call, and their thread states.
    threads: [AtomicU32; WATCHED],
    states: [AtomicUsize; WATCHED],
    next: AtomicUsize,
}

impl LastCall {
    #[inline]
    pub fn call_begins(&self) {
        self.returned.store(IN_A_CALL, Relaxed);
    }

    #[inline]
    pub fn call_ends(&self, time: Nanos) {
        self.returned.store(time.0, Relaxed);
    }

    pub fn has_seen_a_call(&self) -> bool {
        self.returned.load(Relaxed) != 0
    }

    /// A time just after the last CUDA call, which saves reading the clock. It may lie far back.
    #[inline]
    pub fn recent_time(&self) -> Nanos {
        match self.returned.load(Relaxed) {
            0 | IN_A_CALL => os::now(),
            returned => Nanos(returned + 1),
        }
    }

    /// `place` is where this thread was put last time.
    #[inline]
    pub fn watch(&self, place: &mut usize, thread: ThreadId, state: usize) {
        if self.threads[*place].load(Relaxed) != thread.0 {
            *place = self.next.fetch_add(1, Relaxed) % WATCHED;
            self.threads[*place].store(thread.0, Relaxed);
        }
        self.states[*place].store(state, Relaxed);
    }

    /// The live thread that last made a call with this thread state, if it is among the watched ones.
    pub fn thread_with(&self, state: usize) -> Option<ThreadId> {
        let places = (0..WATCHED).filter(|place| self.states[*place].load(Relaxed) == state);
        places.map(|place| ThreadId(self.threads[place].load(Relaxed))).find(|thread| os::has_thread(*thread))
    }

    /// Samples the stacks of the watched threads until the recording ends.
    pub fn sample_gaps(&self, sink: &Sink, python: Option<&Python>, calling_threads: &CallingThreads) {
        let mut thread_sampler = ThreadSampler::new();
        let (mut collecting_flag, mut last_sample) = (None, 0);
        let (mut alert_until, mut silence) = (os::now().0 + ALERT_FOR_NS, None);
        while !sink.status.has_ended() {
            let is_alert = silence.map_or(os::now().0 < alert_until, |(_, quiet)| quiet < SHORT_NS);
            std::thread::sleep(Duration::from_nanos(if is_alert { PERIOD_NS } else { SLOW_PERIOD_NS }));
            let (last_call, time) = (self.returned.load(Relaxed), os::now());
            let quiet = time.0.saturating_sub(last_call);
            let earlier = std::mem::replace(&mut silence, (quiet >= QUIET_NS).then_some((last_call, quiet)));
            if earlier.is_some_and(|(since, quiet)| since != last_call && quiet < SHORT_NS) {
                alert_until = time.0 + ALERT_FOR_NS;
            }
            if quiet < QUIET_NS || time.0 - last_sample < quiet / BACK_OFF || !sink.status.is_recording() {
                continue;
            }
            last_sample = time.0;
            for (thread, state) in self.threads.iter().zip(&self.states) {
                let (thread, state) = (ThreadId(thread.load(Relaxed)), state.load(Relaxed));
                let Some(python) = python.filter(|_| state != 0) else { continue };
                let Some(site) = site(sink, python, state) else { continue };
                let flag = *collecting_flag.get_or_insert_with(|| python.collecting_flag(state));
                let collecting = flag.and_then(|flag| Copied::new().int(flag)).is_some_and(|flag| flag != 0);
                // If a call has begun meanwhile, what was seen is no longer the silence.
                if self.returned.load(Relaxed) == last_call {
                    sink.send(Event::Sample(Sample { thread, time, site, collecting }));
                }
            }
            if let Some(sampler) = &mut thread_sampler {
                let samples = sampler.sample(sink, calling_threads, time, quiet);
                if self.returned.load(Relaxed) == last_call {
                    samples.into_iter().for_each(|sample| sink.send(Event::ThreadSample(sample)));
                }
            }
        }
    }
}
