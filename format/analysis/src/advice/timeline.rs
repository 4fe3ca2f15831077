//! The steps as one host thread that feeds one GPU queue: what each side takes, and where the host waits for the GPU.

use std::ops::Range;

use foldhash::{HashMap, HashSet};
use kerntap_trace::{ApiClass, ThreadId};

use super::kernel_kind::KernelKind;
use super::silence::{Activity, Silence};
use super::stretches::Stretch;
use crate::kernel::{KernelClass, Role};
use crate::profile::Caller;
use crate::profile::timeline::{Call, GpuEvent};
use crate::python_file::has;
use crate::selection::Part;
use crate::{CopyDirection, GpuOpKind, LaunchDesc, LayerId, Process, Profile, Span};

/// From a launch to the start of its kernel on an idle GPU, and between two kernels that are queued. They are used only
/// where the recording shows the other of the two.
const LAUNCH_LATENCY_NS: u64 = 5000;
const QUEUED_GAP_NS: u64 = 1500;
/// The GPU's clock and the host's agree to within about this.
const CLOCK_SLACK_NS: u64 = 10_000;
/// Simulated work ends within about one part in this many of the time for which the host has waited for it.
const SIMULATION_SLACK_PART: u64 = 5;
/// The driver's queue holds about a thousand launches. With half as many pending, a launch may be waiting for room.
const FULL_QUEUE_OPS: usize = 500;
/// A launch that takes longer while the GPU is behind is waiting for room too.
const BLOCKED_LAUNCH_NS: u64 = 1_000_000;
/// JAX waits for the GPU inside these functions, with no CUDA call that a trace records.
const JAX_WAITS: [&str; 5] = ["_value", "block_until_ready", "try_to_block", "__array__", "device_get"];

pub struct HostCall<'a> {
    pub caller: &'a Caller,
    pub before: Silence,
    /// The time in the call, without any wait for the GPU.
    pub own_ns: f64,
    /// It returns only when the GPU has finished this many of the timeline's operations.
    pub awaits: Option<usize>,
    pub kind: CallKind,
    pub ops: Range<usize>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum CallKind {
    Plain,
    /// A synchronization, or a copy that returns when it is done.
    Blocking,
    /// Stands for a wait that no recorded call shows.
    UnseenWait,
}

pub struct GpuOp<'a> {
    pub work: &'a LaunchDesc,
    /// Those of a kernel that the filter selects.
    pub class: Option<KernelClass>,
    pub kind: KernelKind,
    pub span: Span,
    /// What it adds to the time in which the GPU is busy.
    pub busy_ns: f64,
    /// The part in which nothing else runs. Only that part can be saved by making it faster.
    pub alone_ns: f64,
    /// The least time from the previous operation's end, and from its launch, to its start.
    pub gap_ns: f64,
    pub latency_ns: f64,
    /// The share by which its duration may be out, if that is an estimate.
    pub error: f64,
    call: usize,
}

impl GpuOp<'_> {
    pub fn role(&self) -> Option<Role> {
        self.class.map(|class| class.role)
    }

    pub fn duration_ns(&self) -> f64 {
        self.span.duration() as f64
    }
}

/// The part of the timeline that one [`Stretch`] became.
pub struct Step {
    pub calls: Range<usize>,
    pub ops: Range<usize>,
    pub group: usize,
    pub weight: f64,
    /// If it does not follow the step before it: how much later than the host the GPU got to its start.
    pub backlog_ns: Option<f64>,
}

#[derive(Default)]
pub struct Timeline<'a> {
    pub calls: Vec<HostCall<'a>>,
    /// In the order of their launches.
    pub ops: Vec<GpuOp<'a>>,
    pub steps: Vec<Step>,
    /// How long the steps took in the recording.
    pub measured_ns: f64,
    /// The time in which threads made calls side by side, which one thread cannot stand for.
    pub concurrent_ns: f64,
}

impl<'a> Timeline<'a> {
    pub fn new(profile: &Profile, part: &Part<'a>, device: Option<u32>, stretches: &[Stretch]) -> Self {
        let process = part.process;
        let (mut ops, busy_before) = gather_ops(profile, part, device, stretches);
        let starts_anew = |index: usize| index == 0 || stretches[index - 1].calls.end != stretches[index].calls.start;
        let mut firsts: Vec<usize> = (0..stretches.len()).filter(|index| starts_anew(*index)).collect();
        ops.sort_by_cached_key(|op| firsts.partition_point(|first| stretches[*first].calls.start <= op.call));
        firsts.push(stretches.len());

        let threads = process
            .callers
            .iter()
            .filter(|caller| matches!(caller.class, Some(ApiClass::Launch | ApiClass::GraphLaunch)));
        let launching_threads = threads.map(|caller| caller.thread).collect();
        let mut builder =
            Builder { profile, process, launching_threads, timeline: Self::default(), done_by: Vec::new() };
        let mut ops = ops.into_iter().peekable();
        for pair in firsts.windows(2) {
            let run = &stretches[pair[0]..pair[1]];
            let end = run[run.len() - 1].calls.end;
            builder.add_run(
                run,
                std::iter::from_fn(|| ops.next_if(|op| op.call < end)).collect(),
                busy_before[pair[0]],
            );
        }
        builder.timeline
    }

    pub fn ops_of(&self, call: &HostCall) -> &[GpuOp<'a>] {
        &self.ops[call.ops.clone()]
    }
}

/// The stretches' operations by start, and for each stretch when the work launched before it ended.
fn gather_ops<'a>(
    profile: &Profile,
    part: &Part<'a>,
    device: Option<u32>,
    stretches: &[Stretch],
) -> (Vec<GpuOp<'a>>, Vec<u64>) {
    let process = part.process;
    let (mut ops, mut busy_before) = (Vec::new(), vec![0; stretches.len() + 1]);
    let (mut kinds, mut next) = (HashMap::default(), 0);
    for op in process.ops.iter().filter(|op| op.call != GpuEvent::NO_CALL && process.work(op).device() == device) {
        let Some(span) = process.span(op) else { continue };
        let call = op.call as usize;
        // `next` is the first stretch that starts after the call, and seldom changes from one operation to another.
        let has_started = |stretch: &Stretch| stretch.calls.start <= call;
        if stretches.get(next).is_some_and(has_started) || next > 0 && !has_started(&stretches[next - 1]) {
            next = stretches.partition_point(has_started);
        }
        busy_before[next] = span.end.max(busy_before[next]);
        if next > 0 && call < stretches[next - 1].calls.end {
            let work = process.work(op);
            let id = work.kernel().filter(|_| part.has_work(op.work as usize));
            let class = id.map(|id| profile.kernel(id).class);
            let kind = id.map(|id| *kinds.entry(id).or_insert_with(|| KernelKind::of(profile.kernel(id))));
            let (kind, [busy_ns, alone_ns, gap_ns, latency_ns]) = (kind.unwrap_or(KernelKind::Other), [0.0; 4]);
            // The host waits out a pageable copy, and that wait is measured, however it splits into staging and transfer.
            let error_bar = process.error_bars.get(op.work as usize).filter(|_| !work.job.is_pageable());
            let error = error_bar.map_or(0.0, |error| error.width());
            ops.push(GpuOp { work, class, kind, span, busy_ns, alone_ns, gap_ns, latency_ns, error, call });
        }
    }
    for index in 1..busy_before.len() {
        busy_before[index] = busy_before[index].max(busy_before[index - 1]);
    }
    (ops, busy_before)
}

struct Builder<'a, 'p> {
    profile: &'p Profile,
    process: &'a Process,
    launching_threads: HashSet<ThreadId>,
    timeline: Timeline<'a>,
    /// In the current run: when the GPU had finished the earlier work, and then each operation and all before it.
    done_by: Vec<u64>,
}

impl<'a> Builder<'a, '_> {
    fn end_of(&self, call: &Call) -> u64 {
        self.process.call_span(call).map_or(call.start, |span| span.end)
    }

    /// Adds stretches that follow one another. `ops` are theirs, by start.
    fn add_run(&mut self, run: &[Stretch], mut ops: Vec<GpuOp<'a>>, busy_before: u64) {
        let process = self.process;
        let first = &process.calls[run[0].calls.start];
        let opened = process.windows[..process.windows.partition_point(|opened| *opened <= first.start)].last();
        let previous_end = run[0].calls.start.checked_sub(1).map(|index| self.end_of(&process.calls[index]));
        let earliest = opened.copied().unwrap_or(0);
        let mut host = previous_end.unwrap_or(first.start).clamp(earliest, first.start);
        let gpu_start = if busy_before == 0 { host } else { busy_before.max(earliest) };
        self.share_out(&mut ops, gpu_start);
        ops.sort_by_key(|op| op.call);

        self.done_by = vec![gpu_start];
        let mut backlog_ns = Some(gpu_start as f64 - host as f64);
        let (mut ops, mut previous) = (ops.into_iter().peekable(), None);
        for stretch in run {
            let (first_call, first_op) = (self.timeline.calls.len(), self.timeline.ops.len());
            for index in stretch.calls.clone() {
                let (call, from) = (&process.calls[index], self.timeline.ops.len());
                let (caller, end) = (process.caller(call), self.end_of(call));
                let has_ops = ops.peek().is_some_and(|op| op.call == index);
                let next = process.calls.get(index + 1).filter(|next| process.caller(next).thread != caller.thread);
                let is_overtaken = next.is_some_and(|next| next.start < end);
                if is_overtaken && self.launching_threads.contains(&caller.thread) {
                    self.timeline.concurrent_ns += (end - call.start) as f64;
                }
                if !has_ops && (caller.class.is_none() || is_overtaken) {
                    continue;
                }
                // While this thread is held up, the modelled host goes on with the other thread's calls.
                let goes_on =
                    next.filter(|next| is_overtaken && self.launching_threads.contains(&process.caller(next).thread));
                let end = goes_on.map_or(end, |next| next.start.max(call.start));
                let silence = Span { start: host.min(call.start), end: call.start };
                let before = self.add_silence(silence, previous, call);
                let pending = self.done_by.len() - self.done_by.partition_point(|done| *done <= call.start);
                while let Some(op) = ops.next_if(|op| op.call == index) {
                    self.done_by.push(op.span.end.max(self.all_done()));
                    self.timeline.ops.push(op);
                }
                let span = Span { start: call.start.max(host).min(end), end };
                let ops = from..self.timeline.ops.len();
                if goes_on.is_some() {
                    let (own_ns, kind) = (span.duration() as f64, CallKind::Plain);
                    self.timeline.calls.push(HostCall { caller, before, own_ns, awaits: None, kind, ops });
                } else {
                    self.add_call(caller, span, before, ops, pending);
                }
                (host, previous) = (host.max(end), Some(caller));
            }
            let (calls, ops) = (first_call..self.timeline.calls.len(), first_op..self.timeline.ops.len());
            let Stretch { group, weight, .. } = *stretch;
            self.timeline.steps.push(Step { calls, ops, group, weight, backlog_ns: backlog_ns.take() });
        }
        self.timeline.measured_ns += (self.all_done() - gpu_start) as f64;
    }

    fn all_done(&self) -> u64 {
        self.done_by[self.done_by.len() - 1]
    }

    /// How many of the timeline's operations had ended by this time, and when the last of them did.
    fn done_at(&self, time: u64) -> Option<(usize, u64)> {
        let index = self.done_by.partition_point(|done| *done <= time).checked_sub(1)?;
        Some((self.timeline.ops.len() + index + 1 - self.done_by.len(), self.done_by[index]))
    }

    /// Divides the GPU's time among operations that may overlap, and tells a wait for the host from one in the queue.
    fn share_out(&self, ops: &mut [GpuOp], mut busy_until: u64) {
        let (mut leader, mut shared_until, mut previous_call) = (None::<usize>, 0, None);
        for index in 0..ops.len() {
            let (span, call) = (ops[index].span, &self.process.calls[ops[index].call]);
            let overlap_end = span.end.min(busy_until);
            if let Some(leader) = leader {
                ops[leader].alone_ns -= overlap_end.saturating_sub(span.start.max(shared_until)) as f64;
            }
            shared_until = shared_until.max(overlap_end);
            let op = &mut ops[index];
            op.busy_ns = span.end.saturating_sub(span.start.max(busy_until)) as f64;
            op.alone_ns = op.busy_ns;
            let (idle, since_launch) = (span.start.saturating_sub(busy_until), span.start.saturating_sub(call.start));
            let is_first_of_call = previous_call.replace(op.call) != Some(op.call);
            // A launch takes longer than the usual latency when it waits for the driver's lock.
            let is_launch = self.process.caller(call).class == Some(ApiClass::Launch);
            let submitted = (call.start + LAUNCH_LATENCY_NS).max(if is_launch { self.end_of(call) } else { 0 });
            let waited_for_host = is_first_of_call && submitted > busy_until && self.process.was_made(call);
            op.gap_ns = if waited_for_host { idle.min(QUEUED_GAP_NS) } else { idle } as f64;
            op.latency_ns = if waited_for_host { since_launch } else { since_launch.min(LAUNCH_LATENCY_NS) } as f64;
            if span.end > busy_until {
                (leader, busy_until) = (Some(index), span.end);
            }
        }
    }

    /// Returns what is left of the silence once any wait that hides in it has become a call of its own.
    fn add_silence(&mut self, span: Span, previous: Option<&Caller>, next: &Call) -> Silence {
        let (process, caller) = (self.process, self.process.caller(next));
        if !process.was_made(next) {
            return Silence::default();
        }
        let silence = Silence::between(process, span, previous, caller, |id| self.launching_threads.contains(&id));
        if silence.of(Activity::OwnCode) == 0.0 {
            return silence;
        }
        let innermost = silence.stack.map(|stack| self.profile.line(self.profile.stack(stack).line));
        let is_in_jax = innermost.is_some_and(|line| {
            has(self.profile.name(line.file), "/jax/") && JAX_WAITS.contains(&self.profile.name(line.function))
        });
        // A host that is silent for long, and is still far ahead afterwards, was held back by a limit on queued work.
        let is_held_back = self.all_done() > span.end + span.duration() && self.is_queue_limited(previous);
        // No recorded call marks the end of such a wait, so a simulated timeline may be late there.
        let slack_ns = if is_in_jax && process.is_sampled { span.duration() / SIMULATION_SLACK_PART } else { 0 };
        let done = self.done_at(span.end + CLOCK_SLACK_NS + slack_ns).filter(|(_, done)| *done > span.start);
        if let Some((count, done)) = done
            && (is_in_jax || is_held_back || process.has_only_launches())
        {
            let before = silence.emptied();
            let ops = self.timeline.ops.len()..self.timeline.ops.len();
            let kind = if is_in_jax { CallKind::UnseenWait } else { CallKind::Plain };
            self.timeline.calls.push(HostCall { caller, before, own_ns: 0.0, awaits: Some(count), kind, ops });
            let rest = Span { start: done.min(span.end), end: span.end };
            return Silence::between(process, rest, None, caller, |id| self.launching_threads.contains(&id));
        }
        silence
    }

    /// Runtimes that replay graphs, such as XLA, bound the replays in flight with a wait of their own.
    fn is_queue_limited(&self, previous: Option<&Caller>) -> bool {
        let mut recent = self.timeline.calls.iter().rev().take(64).map(|call| call.caller);
        previous.is_some_and(|caller| caller.layer == LayerId::OTHER)
            && recent.any(|caller| caller.class == Some(ApiClass::GraphLaunch))
    }

    fn add_call(&mut self, caller: &'a Caller, span: Span, before: Silence, ops: Range<usize>, pending: usize) {
        let name = self.profile.name(caller.name);
        let blocks_on_copy = |op: &GpuOp| match op.work.job {
            GpuOpKind::Copy { direction: CopyDirection::DeviceToDevice | CopyDirection::PeerToPeer, .. } => false,
            job @ GpuOpKind::Copy { .. } => (job.is_pageable() || !name.contains("Async")) && op.span.start < span.end,
            _ => false,
        };
        let is_blocking_copy =
            caller.class == Some(ApiClass::Copy) && self.timeline.ops[ops.clone()].iter().any(blocks_on_copy);
        let is_blocking = is_blocking_copy || caller.class == Some(ApiClass::Sync);
        let frees = caller.class == Some(ApiClass::Allocation) && name.contains("Free") && !name.contains("Async");
        // A sampled launch has a duration only if it was slow. The length of the simulated queue is too rough to go by.
        let blocked_ns = if caller.is_sampled { 0 } else { BLOCKED_LAUNCH_NS };
        let waits_for_room =
            !ops.is_empty() && (pending >= FULL_QUEUE_OPS || pending > 0 && span.duration() > blocked_ns);
        let awaited = match () {
            () if is_blocking_copy => Some((ops.end, self.timeline.ops[ops.end - 1].span.end)),
            () if is_blocking || frees || waits_for_room => self.done_at(span.end + CLOCK_SLACK_NS),
            () => None,
        };
        // A launch that took no longer because of the queue was not held by it.
        let awaited = awaited.filter(|(_, done)| is_blocking || frees || *done > span.start);
        let own_ns = span.end.saturating_sub(awaited.map_or(0, |(_, done)| done).max(span.start)) as f64;
        let kind = if is_blocking { CallKind::Blocking } else { CallKind::Plain };
        self.timeline.calls.push(HostCall {
            caller,
            before,
            own_ns,
            awaits: awaited.map(|(count, _)| count),
            kind,
            ops,
        });
    }
}
