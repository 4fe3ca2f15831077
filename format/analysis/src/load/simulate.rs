//! Gives the work of a sampled recording its start times.
//!
//! Work starts when it has been launched, its stream is free, and the events that the stream waits for have happened.
//! The durations are estimates, so errors add up along a queue. A synchronization puts that right: the work had ended
//! when the call returned, and if the call had to wait, it ended just then.

use foldhash::{HashMap, HashSet};
use kerntap_trace::Place;

use super::limits::MAX_TIME;
use super::slow_launches::SlowLaunches;
use crate::loop_map::LoopMap;
use crate::profile::timeline::{GpuEvent, Packed};
use crate::{CopyDirection, GpuOpKind, NameId, Process, Span};

/// A synchronization that takes longer has waited for the GPU.
const IDLE_SYNCHRONIZE_NS: u64 = 15_000;
/// A copy call that takes longer has waited for its copy.
const QUEUEING_COPY_NS: u64 = 100_000;
/// From the end of the work to the return of the call that waits for it.
const WAKE_UP_NS: u64 = 3000;
/// Work can start this long before its launch returns.
const HEAD_START_NS: u64 = 10_000;
/// Durations are shortened by at most one part in this many to meet a synchronization. The rest of the work moves earlier.
const MAX_SHORTENING: u64 = 5;
/// If the work seems to have ended before the wait began, by more than this and than one part in so many of its length,
/// the call was waiting for something else.
const UNRELATED_NS: u64 = 100_000;
const UNRELATED_PART: u64 = 4;
/// Only this many of a stream's last operations can still be moved.
const MAX_OPEN: usize = 1 << 16;
/// More than the driver queues. The bounds keep the work linear whatever a trace claims.
const MAX_QUEUED: usize = 2048;
const MAX_BUSY_STREAMS: usize = 256;

/// A call that orders the GPU's work, or waits for it.
pub struct Constraint {
    pub span: Span,
    pub kind: ConstraintKind,
}

#[derive(Clone, Copy)]
pub enum ConstraintKind {
    SynchronizeStream(Place),
    /// With any stream of the context.
    SynchronizeContext(Place),
    SynchronizeEvent(u32),
    RecordEvent(u32, Place),
    WaitForEvent(u32, Place),
}

/// What was measured on the host, besides the process's calls.
pub struct HostFacts {
    /// By start.
    pub constraints: Vec<Constraint>,
    pub slow_launches: SlowLaunches,
    /// The functions that have no `Async` in their names.
    pub synchronous: HashSet<NameId>,
}

/// An operation that no synchronization has confirmed yet.
#[derive(Clone, Copy)]
struct Open {
    /// Into the process's ops.
    index: usize,
    /// When it could have started on an idle stream.
    ready: u64,
}

#[derive(Default)]
struct Stream {
    open: Vec<Open>,
    /// When the operations before those ended.
    confirmed_until: u64,
    /// Of its own operations and those that it waits for, the one that ends last.
    tail: Option<usize>,
}

struct Simulation<'a> {
    process: &'a mut Process,
    facts: &'a HostFacts,
    streams: LoopMap<Option<Place>, Stream>,
    /// Those that have open operations.
    busy: Vec<Option<Place>>,
    /// The tail of the stream that each event was last recorded on.
    events: HashMap<u32, Option<usize>>,
}

/// The ops must be in the order of their calls' starts, and have their durations. They are left in the order of their own.
pub fn simulate(process: &mut Process, facts: &HostFacts) {
    let mut simulation =
        Simulation { process, facts, streams: LoopMap::default(), busy: Vec::new(), events: HashMap::default() };
    let mut constraints = facts.constraints.iter().peekable();
    for index in 0..simulation.process.ops.len() {
        let op = simulation.process.ops[index];
        if simulation.process.sampled_thread(&op).is_some() {
            while let Some(constraint) = constraints.next_if(|constraint| constraint.span.start < op.start) {
                simulation.apply(constraint);
            }
            simulation.add(index);
        }
    }
    constraints.for_each(|constraint| simulation.apply(constraint));
    process.ops.sort_unstable_by_key(|op| (op.start, op.call));
}

impl Simulation<'_> {
    #[inline]
    fn span(&self, index: usize) -> Span {
        let op = &self.process.ops[index];
        self.process.span(op).unwrap_or(Span { start: op.start, end: op.start })
    }

    fn set_span(&mut self, index: usize, span: Span) {
        let (op, start) = (self.process.ops[index], span.start.min(MAX_TIME as u64));
        let keeps_duration = { op.duration } == Packed::UNKNOWN || self.span(index).duration() == span.duration();
        let duration = if keeps_duration { op.duration } else { self.process.long_durations.pack(span.duration()) };
        self.process.ops[index] = GpuEvent { start, duration, ..op };
    }

    #[inline]
    fn move_to(&mut self, index: usize, start: u64) -> u64 {
        self.process.ops[index].start = start.min(MAX_TIME as u64);
        self.span(index).end
    }

    fn add(&mut self, index: usize) {
        let (op, process) = (self.process.ops[index], &*self.process);
        let (place, job) = (process.work(&op).place, process.work(&op).job);
        let Some(call) = process.call(&op) else { return };
        let call_span = process.call_span(call).unwrap_or(Span { start: call.start, end: call.start });
        let is_blocking = matches!(job, GpuOpKind::Copy { .. })
            && (job.is_pageable() || self.facts.synchronous.contains(&process.caller(call).name));
        // An upload may return once it is staged, and an asynchronous download promises nothing.
        let is_finished = matches!(job, GpuOpKind::Copy { direction: CopyDirection::DeviceToHost, .. })
            && self.facts.synchronous.contains(&process.caller(call).name);
        let launched = if is_blocking { call_span.start } else { call_span.end };

        let stream = self.streams.or_default(place);
        let (tail, previous) = (stream.tail.replace(index), stream.open.last().map(|open| open.index));
        let confirmed_until = stream.confirmed_until;
        let awaited = tail.filter(|tail| Some(*tail) != previous).map_or(0, |tail| self.span(tail).end);
        let ready = launched.max(awaited);
        self.move_to(index, ready.max(previous.map_or(confirmed_until, |previous| self.span(previous).end)));
        if previous.is_none() && self.busy.len() < MAX_BUSY_STREAMS && !self.busy.contains(&place) {
            self.busy.push(place);
        }
        let open = &mut self.streams.or_default(place).open;
        open.push(Open { index, ready });
        if open.len() > 2 * MAX_OPEN {
            self.confirm(place, MAX_OPEN);
        }

        if is_finished {
            self.anchor(index, call_span, call_span.duration() > IDLE_SYNCHRONIZE_NS);
        } else if is_blocking && job.is_pageable() && call_span.duration() > QUEUEING_COPY_NS {
            // Staging goes on until the call returns, so the copy cannot have ended earlier.
            if self.span(index).end < call_span.end {
                self.anchor(index, call_span, true);
            }
        }
    }

    fn apply(&mut self, &Constraint { span, kind }: &Constraint) {
        let tail_of = |place: Place| self.streams.get(&Some(place)).and_then(|stream| stream.tail);
        let last_of = |place: &Option<Place>| Some(self.streams.get(place)?.open.last()?.index);
        let awaited: Vec<usize> = match kind {
            ConstraintKind::RecordEvent(event, place) => {
                let tail = tail_of(place);
                self.events.insert(event, tail);
                return;
            }
            ConstraintKind::WaitForEvent(event, place) => {
                let both = [self.events.get(&event).copied().flatten(), tail_of(place)];
                let tail = both.into_iter().flatten().max_by_key(|index| self.span(*index).end);
                self.streams.or_default(Some(place)).tail = tail;
                return;
            }
            ConstraintKind::SynchronizeEvent(event) => self.events.get(&event).copied().flatten().into_iter().collect(),
            ConstraintKind::SynchronizeStream(place) => {
                tail_of(place).into_iter().chain(last_of(&Some(place))).collect()
            }
            ConstraintKind::SynchronizeContext(Place { device, context, .. }) => {
                let is_in_context =
                    |place: &&Option<Place>| place.is_some_and(|it| (it.device, it.context) == (device, context));
                self.busy.iter().filter(is_in_context).filter_map(last_of).collect()
            }
        };
        let last = awaited.iter().copied().max_by_key(|index| self.span(*index).end);
        for index in awaited {
            self.anchor(index, span, Some(index) == last && span.duration() > IDLE_SYNCHRONIZE_NS);
        }
    }

    /// The operation had ended when `call` returned, and just then if the call `has_waited` for it.
    fn anchor(&mut self, index: usize, call: Span, has_waited: bool) {
        let place = self.process.work(&self.process.ops[index]).place;
        let Some(stream) = self.streams.get_mut(&place) else { return };
        let Ok(position) = stream.open.binary_search_by_key(&index, |open| open.index) else { return };
        if stream.open.len() - position > MAX_QUEUED {
            return;
        }
        let (open, floor) = (std::mem::take(&mut stream.open), stream.confirmed_until);
        let (awaited, later) = open.split_at(position + 1);
        // The run is what the stream has executed since it was last idle.
        let follows_at_once = |pair: &[Open]| self.span(pair[0].index).end >= self.span(pair[1].index).start;
        let run = &awaited[position - awaited.windows(2).rev().take_while(|pair| follows_at_once(pair)).count()..];
        let simulated = Span { start: self.span(run[0].index).start, end: self.span(index).end };
        let (measured_end, is_untimed) = (
            call.end.saturating_sub(WAKE_UP_NS),
            |open: &Open| { self.process.ops[open.index].duration } == Packed::UNKNOWN,
        );
        if simulated.end > call.end {
            self.shorten(run, simulated, simulated.end - call.end);
            self.pull_earlier(awaited, floor, call.end);
        } else if has_waited
            && simulated.end < measured_end
            && (call.start <= simulated.end + UNRELATED_NS.max(simulated.duration() / UNRELATED_PART)
                || run.iter().any(is_untimed))
        {
            self.spread(run, measured_end - simulated.end);
        }
        let mut free_at = self.span(index).end;
        for open in later {
            free_at = self.move_to(open.index, open.ready.max(free_at));
        }
        self.streams.or_default(place).open = open;
        self.confirm(place, position + 1);
    }

    /// The first so many of the stream's open operations stay where they are.
    fn confirm(&mut self, place: Option<Place>, count: usize) {
        let last = self.streams.or_default(place).open.drain(..count).next_back();
        let end = last.map_or(0, |last| self.span(last.index).end);
        let stream = self.streams.or_default(place);
        stream.confirmed_until = end;
        if stream.open.is_empty() {
            self.busy.retain(|other| *other != place);
        }
    }

    /// Scales the run's durations down, by what an earlier start cannot explain of `excess_ns`.
    fn shorten(&mut self, run: &[Open], simulated: Span, excess_ns: u64) {
        let launch = self.process.call(&self.process.ops[run[0].index]);
        let head_start = HEAD_START_NS + launch.map_or(0, |call| self.facts.slow_launches.duration_ns(call));
        let (length, origin) = (simulated.duration(), simulated.start);
        let kept = length - excess_ns.saturating_sub(head_start).min(length / MAX_SHORTENING);
        if kept == length {
            return;
        }
        let scale = |time: u64| {
            origin + (u128::from(time.saturating_sub(origin)) * u128::from(kept) / u128::from(length)) as u64
        };
        for open in run {
            let span = self.span(open.index);
            self.set_span(open.index, Span { start: scale(span.start), end: scale(span.end) });
        }
    }

    /// Moves the last operations as little as is needed for all to lie between `floor` and `limit`. If they do not fit,
    /// their durations were overestimated, and all are scaled down alike.
    fn pull_earlier(&mut self, operations: &[Open], floor: u64, mut limit: u64) {
        let total: u128 = operations.iter().map(|open| u128::from(self.span(open.index).duration())).sum();
        let room = u128::from(limit.saturating_sub(floor));
        if total > room {
            let mut done = 0;
            for open in operations {
                let start = floor + (done * room / total) as u64;
                done += u128::from(self.span(open.index).duration());
                self.set_span(open.index, Span { start, end: floor + (done * room / total) as u64 });
            }
            return;
        }
        for open in operations.iter().rev() {
            let span = self.span(open.index);
            if span.end <= limit {
                return;
            }
            let end = limit.max(floor);
            limit = end.saturating_sub(span.duration()).max(floor);
            self.set_span(open.index, Span { start: limit, end });
        }
    }

    /// Makes the run end later. The time goes to the operations of unknown duration, or else between all of them.
    fn spread(&mut self, run: &[Open], missing_ns: u64) {
        let is_untimed = |process: &Process, open: &Open| { process.ops[open.index].duration } == Packed::UNKNOWN;
        let untimed = run.iter().filter(|open| is_untimed(self.process, open)).count();
        let (shares, mut taken) = (if untimed > 0 { untimed } else { run.len() } as u128, 0);
        for open in run {
            taken += u128::from(untimed == 0 || is_untimed(self.process, open));
            let delay = (u128::from(missing_ns) * taken / shares) as u64;
            self.move_to(open.index, self.span(open.index).start + delay);
        }
    }
}
