//! Idle time on the GPU, blamed on what the host was doing meanwhile.

use std::cell::LazyCell;

use foldhash::HashMap;
use kerntap_trace::ApiClass;

use crate::loop_map::LoopMap;
use crate::profile::Sample;
use crate::profile::timeline::{Call, GpuEvent};
use crate::search::partition_point_near;
use crate::selection::Part;
use crate::{Cause, LaunchDesc, LineId, Process, Selection, Span};

/// After a blocking call returns, about this long passes before even an eager host has the queue going again.
const REFILL_NS: u64 = 100_000;
/// A launch that takes longer than this is loading its kernel, or else is blocked in the driver.
const SLOW_LAUNCH_NS: u64 = 1_000_000;
/// The GPU's clock and the host's agree to within about this.
const CLOCK_SLACK_NS: u64 = 10_000;
/// Of the calls that began outside a gap, so many are looked at. The bound keeps the work linear whatever a trace claims.
const MAX_CALLS_OUTSIDE: usize = 512;

pub struct GapStats {
    pub rank: Option<u32>,
    pub cause: Cause,
    pub line: Option<LineId>,
    /// The gaps that it has a part in.
    pub count: u64,
    pub idle_ns: u64,
}

/// A part of one gap.
#[derive(Clone, Copy)]
pub(crate) struct Blame {
    pub cause: Cause,
    pub line: Option<LineId>,
    pub idle_ns: u64,
    /// The host was silent for long enough to be sampled, so this is not the ordinary time between launches.
    pub sampled: bool,
}

pub fn gaps(selection: &Selection) -> Vec<GapStats> {
    let mut totals: LoopMap<_, (u64, u64)> = LoopMap::default();
    each_gap(selection, |process, work, blames| {
        // Without copies and synchronization, what looks idle in a sampled recording need not be.
        if work.estimated && process.has_only_launches() {
            return;
        }
        for (index, blame) in blames.iter().enumerate() {
            let (count, idle) = totals.or_default((process.rank, blame.cause, blame.line));
            *count +=
                u64::from(!blames[..index].iter().any(|other| (other.cause, other.line) == (blame.cause, blame.line)));
            *idle = idle.saturating_add(blame.idle_ns);
        }
    });
    let stats =
        totals.iter().map(|(&(rank, cause, line), &(count, idle_ns))| GapStats { rank, cause, line, count, idle_ns });
    let mut stats: Vec<_> = stats.collect();
    stats.sort_by_key(|gap| (std::cmp::Reverse(gap.idle_ns), gap.rank, gap.cause, gap.line));
    stats
}

/// Visits each gap that selected work ends, with that work and the gap's parts.
fn each_gap(selection: &Selection, mut visit: impl FnMut(&Process, &LaunchDesc, &[Blame])) {
    let mut blames = Vec::new();
    for part @ Part { process, .. } in &selection.parts {
        let first_launches = LazyCell::new(|| first_launches(process));
        let is_first_launch = |call: usize| first_launches.binary_search(&(call as u32)).is_ok();
        let mut busy_until: LoopMap<Option<u32>, u64> = LoopMap::default();
        let (mut window_hint, mut sample_hint) = (0, 0);
        for (op, span) in process.ops.iter().filter_map(|op| Some((op, process.span(op)?))) {
            let work = process.work(op);
            let until = busy_until.or_insert_with(work.device(), || span.start);
            let idle_from = std::mem::replace(until, span.end.max(*until));
            if idle_from >= span.start || !part.has(op) {
                continue;
            }
            // The time between two windows is nobody's.
            let windows = partition_point_near(&process.windows, &mut window_hint, |opened| *opened < span.start);
            let opened = process.windows[..windows].last();
            let gap = Span { start: idle_from.max(opened.copied().unwrap_or(0)), end: span.start };
            if process.counters.disturbances.overlap(gap) {
                continue;
            }
            blames.clear();
            blame(process, op, gap, is_first_launch, &mut sample_hint, &mut blames);
            visit(process, work, &blames);
        }
    }
}

fn blame(
    process: &Process,
    op: &GpuEvent,
    gap: Span,
    is_first_launch: impl Fn(usize) -> bool,
    sample_hint: &mut usize,
    blames: &mut Vec<Blame>,
) {
    let mut left = gap.duration();
    let mut take = |cause, line, time: u64, sampled| {
        let idle_ns = time.min(left);
        left -= idle_ns;
        match blames.iter_mut().find(|known| (known.cause, known.line, known.sampled) == (cause, line, sampled)) {
            Some(known) => known.idle_ns += idle_ns,
            None if idle_ns > 0 => blames.push(Blame { cause, line, idle_ns, sampled }),
            None => {}
        }
        left
    };
    let end = |call: &Call| process.call_span(call).map_or(call.start, |span| span.end);
    let Some(launch) = process.call(op).filter(|launch| end(launch) > gap.start) else {
        take(Cause::Queued, None, u64::MAX, false);
        return;
    };
    let overlap = |start: u64, end: u64| end.min(gap.end).saturating_sub(start.max(gap.start));

    let mut outside = 0;
    let earlier = process.calls[..op.call as usize].iter().enumerate().rev().take_while(|(_, call)| {
        outside += usize::from(!(gap.start..gap.end).contains(&{ call.start }));
        end(call) + CLOCK_SLACK_NS > gap.start && outside <= MAX_CALLS_OUTSIDE
    });
    let mut left = gap.duration();
    let samples = samples_before(process, op, gap, sample_hint);
    for (index, call) in std::iter::once((op.call as usize, launch)).chain(earlier) {
        let (caller, time) = (process.caller(call), overlap(call.start, end(call)));
        let held_the_host = call.start < gap.start && !std::ptr::eq(call, launch);
        let (cause, time) = match caller.class {
            Some(ApiClass::Sync | ApiClass::Copy)
                if held_the_host && (caller.class == Some(ApiClass::Sync) || end(call) - call.start > REFILL_NS) =>
            {
                (Cause::BlockingCall, overlap(call.start, end(call) + REFILL_NS))
            }
            Some(ApiClass::Sync) => (Cause::BlockingCall, time),
            Some(ApiClass::Copy) if time > REFILL_NS || process.work(op).job.is_pageable() => {
                (Cause::BlockingCall, time)
            }
            Some(ApiClass::Allocation) => (Cause::Allocation, time),
            // Where there are samples, they tell how much of the time before the call went into compiling.
            Some(ApiClass::Load) if samples.is_empty() && caller.doing == Some(Cause::Compilation) => {
                (Cause::Compilation, overlap(silent_since(process, index), end(call)))
            }
            Some(ApiClass::Load) => (Cause::Compilation, time),
            Some(ApiClass::Launch) if time > SLOW_LAUNCH_NS && is_first_launch(index) => (Cause::Compilation, time),
            Some(ApiClass::Launch) if time > SLOW_LAUNCH_NS => (Cause::BlockingCall, time),
            _ => continue,
        };
        left = take(cause, caller.line, time, false);
    }

    let caller = process.caller(launch);
    let own = samples.iter().any(|sample| sample.thread == caller.thread);
    let samples = || samples.iter().filter(|sample| !own || sample.thread == caller.thread);
    // Each stands for the time since the one before, and together they stand for what no call explains.
    let whole = samples().next_back().map_or(0, |last| last.time.saturating_sub(gap.start));
    // A backward graph is compiled on autograd's thread, whose stack has none of the user's frames.
    let line = |sample: &Sample| match sample.cause {
        Cause::Compilation if caller.backward && own && caller.forward_thread != Some(caller.thread) => {
            caller.line.or(sample.line)
        }
        _ => sample.line,
    };
    let mut since = gap.start;
    for sample in samples().filter(|sample| sample.time > gap.start) {
        let share = u128::from(sample.time - std::mem::replace(&mut since, sample.time)) * u128::from(left);
        take(sample.cause, line(sample), (share / u128::from(whole)) as u64, true);
    }
    match samples().next_back() {
        Some(last) => take(last.cause, line(last), u64::MAX, true),
        None => {
            let cause = caller.doing.unwrap_or(if process.has_python { Cause::Python } else { Cause::Host });
            take(cause, caller.line, u64::MAX, false)
        }
    };
}

/// When the same thread's previous call ended. Calls that only ask the driver something are passed over.
fn silent_since(process: &Process, index: usize) -> u64 {
    let own = process.caller(&process.calls[index]);
    let previous = process.calls[..index].iter().rev().take(MAX_CALLS_OUTSIDE).find(|call| {
        let caller = process.caller(call);
        caller.class.is_some() && (caller.thread == own.thread || Some(caller.thread) == own.forward_thread)
    });
    previous.map_or(0, |call| process.call_span(call).map_or(call.start, |span| span.end))
}

/// Those within the gap. If there are none, the last one, provided that no call lies between it and the launch.
fn samples_before<'a>(process: &'a Process, op: &GpuEvent, gap: Span, hint: &mut usize) -> &'a [Sample] {
    let start_of = |call: Option<usize>| call.and_then(|call| process.calls.get(call)).map_or(0, |call| call.start);
    let (launched, previous) = (start_of(Some(op.call as usize)), start_of((op.call as usize).checked_sub(1)));
    let before = &process.samples[..partition_point_near(&process.samples, hint, |sample| sample.time < launched)];
    let from = before
        .last()
        .map(|last| last.time)
        .filter(|last| *last > previous)
        .map_or(gap.start, |last| last.min(gap.start));
    &before[partition_point_near(before, &mut before.len(), |sample| sample.time < from)..]
}

/// The calls that launched a kernel for the first time on its GPU, in order.
pub(super) fn first_launches(process: &Process) -> Vec<u32> {
    let mut by_work = vec![u32::MAX; process.works.len()];
    for op in &process.ops {
        by_work[op.work as usize] = by_work[op.work as usize].min(op.call);
    }
    let mut by_kernel = HashMap::default();
    for (work, call) in process.works.iter().zip(by_work) {
        let first = by_kernel.entry((work.kernel(), work.device())).or_insert(call);
        *first = call.min(*first);
    }
    let mut calls: Vec<_> = by_kernel.into_values().collect();
    calls.sort_unstable();
    calls
}
