//! Notices a stream that has work and makes no progress. It runs on the writer thread, and makes no CUDA call.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use foldhash::HashMap;
use kerntap_trace::{self as trace, BlockingCall, Nanos, ProgressReason, StreamProgress, ThreadId};

use super::collector::{CREDIT_EVERY_NS, MAX_CREDIT, Progress};
use crate::cuda::StreamFunction;
use crate::os;
use crate::recorder::Recorder;
use crate::streams::{Stream, Wait};

/// A longer time between two looks counts only as this much, as the process may have been stopped.
const LONGEST_STEP_NS: u64 = 250_000_000;
/// A stall is written once it is twice as long as any that has ended, within these limits. That leaves evidence for a
/// kill, and a program whose kernels are slow does not fill its trace with it.
const SHORTEST_WRITTEN_NS: u64 = 150_000_000;
const ALWAYS_WRITTEN_NS: u64 = 10_000_000_000;
const WITH_STACKS_NS: u64 = 1_000_000_000;
/// A stream that takes this long for one marker gets them more often, and one that reaches so many in one look less often.
const SLOW_NS: u64 = 100_000_000;
const FAST_MARKERS: u32 = 4;

#[derive(Clone, Copy, Default)]
struct Seen {
    finished: Nanos,
    markers: u32,
    stalled_ns: u64,
}

struct Blocked {
    thread: ThreadId,
    function: u8,
    wait: Wait,
    start: Nanos,
}

pub struct Watch {
    last_look: Nanos,
    credit_time: u64,
    /// By the stream's number.
    seen: HashMap<u32, Seen>,
    /// The start of the oldest blocking call, and for how long it has been seen.
    oldest_wait: (Nanos, u64),
    /// The longest stall at the last look, and the longest that has ended.
    stalled_ns: u64,
    longest_ns: u64,
    /// How long the present stall had lasted when it was last written, and with which reason.
    written: Option<(u64, ProgressReason)>,
    answered: Option<PathBuf>,
    has_written_fault: bool,
}

impl Watch {
    pub fn new() -> Self {
        let (now, (seen, oldest_wait, written, answered)) = (os::now(), Default::default());
        Self {
            last_look: now,
            credit_time: now.0,
            seen,
            oldest_wait,
            stalled_ns: 0,
            longest_ns: 0,
            written,
            answered,
            has_written_fault: false,
        }
    }

    /// Returns what should be written, and whether a stream has just become stuck.
    ///
    /// Call before the queues are drained, so that they hold every launch that the record speaks of.
    pub fn look(
        &mut self,
        progress: &Progress,
        recorder: &Recorder,
        is_checkpoint: bool,
    ) -> Option<(trace::Progress, bool)> {
        let (streams_at_fault, time) = (progress.streams_at_fault(), os::now());
        let has_faulted = streams_at_fault.is_some();
        let previous_look = std::mem::replace(&mut self.last_look, time);
        let step = (time.0 - previous_look.0).min(LONGEST_STEP_NS);
        self.add_credit(progress, time);
        let all = streams_at_fault.cloned().unwrap_or_else(|| progress.streams.all());
        let blocked = blocked_since(progress, previous_look);
        // Launches outside the window are not followed, so a wait may be for one of those.
        let waits = if recorder.sink.status.is_recording() { &blocked[..] } else { &[] };
        let streams = self.follow_streams(progress, &all, waits, step);
        let oldest = blocked.iter().map(|call| call.start).min().unwrap_or_default();
        let goes_on = oldest == self.oldest_wait.0 && !blocked.is_empty();
        self.oldest_wait = (oldest, if goes_on { self.oldest_wait.1 + step } else { 0 });

        let stream_stall = streams.iter().map(|stream| stream.stalled_ns).max().unwrap_or(0);
        let stuck_after = recorder.sink.config.settings.stuck_after.filter(|_| progress.period.is_some());
        let is_stuck = stuck_after.is_some_and(|limit| u128::from(stream_stall) >= limit.as_nanos());
        let was_stuck = matches!(self.written, Some((_, ProgressReason::Stuck)));
        let request = recorder.sink.config.link.stacks_request();
        let is_asked = request.is_some() && std::mem::replace(&mut self.answered, request) != self.answered;
        // A process that has made no CUDA call while it was attached may have hung before, and only its stacks say where.
        let is_silent = recorder.sink.config.link.is_attached() && !recorder.call_sites.last_call.has_seen_a_call();
        let is_asked = is_asked || is_checkpoint && is_silent;
        let reason = match has_faulted {
            true if std::mem::replace(&mut self.has_written_fault, true) => return None,
            true => ProgressReason::Faulted,
            false => self.reason(stream_stall.max(self.oldest_wait.1), is_stuck, is_asked, is_checkpoint)?,
        };
        let has_stacks = has_faulted || is_asked || is_stuck || self.stalled_ns >= WITH_STACKS_NS;
        let stacks = if has_stacks { recorder.call_sites.thread_stacks(&recorder.sink) } else { Vec::new() };
        let waits = blocked.iter().map(|call| call.describe(&all)).collect();
        Some((trace::Progress { time, reason, streams, waits, stacks }, reason == ProgressReason::Stuck && !was_stuck))
    }

    fn reason(
        &mut self,
        stalled_ns: u64,
        is_stuck: bool,
        is_asked: bool,
        is_checkpoint: bool,
    ) -> Option<ProgressReason> {
        let before = std::mem::replace(&mut self.stalled_ns, stalled_ns);
        let was_stuck = matches!(self.written, Some((_, ProgressReason::Stuck)));
        let has_resumed = stalled_ns < before || was_stuck && !is_stuck;
        if has_resumed {
            self.longest_ns = self.longest_ns.max(before);
        }
        let first_due = (2 * self.longest_ns).clamp(SHORTEST_WRITTEN_NS, ALWAYS_WRITTEN_NS);
        let due = self.written.filter(|_| !has_resumed).map_or(first_due, |(written, _)| written + written / 4);
        let is_due = stalled_ns >= due || is_checkpoint && stalled_ns >= SHORTEST_WRITTEN_NS;
        let reason = if is_stuck && (is_due || is_asked || !was_stuck) {
            ProgressReason::Stuck
        } else if is_asked {
            ProgressReason::Asked
        } else if is_due {
            if is_checkpoint { ProgressReason::Ended } else { ProgressReason::Stalled }
        } else if has_resumed && self.written.is_some() {
            ProgressReason::Resumed
        } else {
            return None;
        };
        let is_stall = reason != ProgressReason::Resumed && stalled_ns > 0;
        self.written = is_stall.then_some((stalled_ns.max(SHORTEST_WRITTEN_NS), reason));
        Some(reason)
    }

    fn add_credit(&mut self, progress: &Progress, now: Nanos) {
        let earned = (now.0 - self.credit_time) / CREDIT_EVERY_NS;
        self.credit_time += earned * CREDIT_EVERY_NS;
        let add = |credit: i32| Some(MAX_CREDIT.min(credit + earned.min(MAX_CREDIT as u64) as i32));
        let _ = progress.credit.fetch_update(Relaxed, Relaxed, add);
    }

    /// The streams that have launches which are not known to have finished.
    fn follow_streams(
        &mut self,
        progress: &Progress,
        all: &[Arc<Stream>],
        waits: &[Blocked],
        step: u64,
    ) -> Vec<StreamProgress> {
        let positions = Vec::from_iter(all.iter().map(|stream| stream.position()));
        // A marker that is not reached shows which stream a wait for several is held up by.
        let is_explained = positions.iter().any(|(_, next_marker)| next_marker.is_some());
        let (before, mut streams) = (std::mem::take(&mut self.seen), Vec::new());
        for (stream, (finished, next_marker)) in all.iter().zip(positions) {
            let holds_up = |call: &Blocked| match call.wait {
                Wait::Stream(number) => number == stream.number,
                Wait::Context(handle) => !is_explained && handle == stream.context.handle,
                Wait::Event => !is_explained && stream.before_event.load(Relaxed) > finished.0,
                Wait::Unknown => false,
            };
            let is_unfinished = stream.last_launch() > finished;
            let has_work = is_unfinished && (next_marker.is_some() || waits.iter().any(holds_up));
            let (earlier, markers) =
                (before.get(&stream.number).copied().unwrap_or_default(), stream.markers_reached());
            let stalled_ns = if has_work && finished == earlier.finished { earlier.stalled_ns + step } else { 0 };
            self.seen.insert(stream.number, Seen { finished, markers, stalled_ns });
            if let Some(longest) = progress.period {
                let period = stream.period.load(Relaxed);
                if stalled_ns / SLOW_NS > earlier.stalled_ns / SLOW_NS {
                    stream.period.store((period / 2).max(1), Relaxed);
                } else if period < longest && markers.wrapping_sub(earlier.markers) >= FAST_MARKERS {
                    stream.period.store((4 * period).min(longest), Relaxed);
                }
            }
            if is_unfinished {
                let (place, has_markers) = (stream.place, stream.has_markers());
                streams.push(StreamProgress { place, finished_until: finished, next_marker, stalled_ns, has_markers });
            }
        }
        streams
    }
}

/// The blocking calls that are in progress, and were at that time already.
fn blocked_since(progress: &Progress, time: Nanos) -> Vec<Blocked> {
    let threads = progress.threads.lock();
    let calls = threads.iter().filter_map(|waiting| {
        let waiting = waiting.upgrade()?;
        let (function, wait, start) = waiting.read()?;
        Some(Blocked { thread: waiting.thread, function, wait, start })
    });
    calls.filter(|call| call.start <= time).collect()
}

impl Blocked {
    fn describe(&self, all: &[Arc<Stream>]) -> BlockingCall {
        let stream = all.iter().find(|stream| self.wait == Wait::Stream(stream.number)).map(|stream| stream.place);
        let name = StreamFunction::ALL[usize::from(self.function)].name.to_owned();
        BlockingCall { thread: self.thread, name, start: self.start, stream }
    }
}
