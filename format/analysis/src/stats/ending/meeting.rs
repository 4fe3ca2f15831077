//! When a rank stalls in a collective: where each rank is, which one never came, and whether their orders differ.

use std::borrow::Cow;
use std::ops::Range;

use kerntap_trace::Exit;

use super::evidence::Evidence;
use super::mismatch::{Mismatch, mismatch};
use super::rank::{Collective, Key, Rank};
use super::suspects::Standstill;
use super::threads::{self, ThreadStack};
use crate::interner::Interner;
use crate::profile::Sample;
use crate::profile::timeline::GpuEvent;
use crate::selection::Part;
use crate::{Filter, KernelId, LayerId, LineId, Process, Profile, Selection};

/// A rank is still at work if it has launched within this time, and within the second half of the others' wait.
const RECENT_NS: u64 = 30_000_000_000;

pub enum RankStatus<'a> {
    InCollective(Collective<'a>),
    /// It stalled in other work, of which this is the likeliest.
    Stalled(Option<KernelId>),
    Faulted,
    /// It is in no collective, and has launched work of late.
    Launching,
    /// It is in no collective, and has launched nothing for this long.
    Idle(u64),
    /// With its status, if that is known.
    Exited(Option<u8>),
}

pub struct RankState<'a> {
    pub process: &'a Process,
    pub status: RankStatus<'a>,
    /// How many collectives it has launched. `None` if the recording lacks some of them.
    pub launched: Option<usize>,
    /// It has not reached the collective that another rank waits in.
    pub never_came: bool,
    /// Where its Python code is now, or where its stalled work was launched.
    pub line: Option<LineId>,
    /// Those of a rank that has neither stalled nor faulted.
    pub stacks: Vec<ThreadStack>,
}

pub struct Meeting<'a> {
    pub ranks: Vec<RankState<'a>>,
    pub mismatch: Option<Mismatch<'a>>,
}

impl Meeting<'_> {
    pub(super) fn has_busy_rank(&self) -> bool {
        self.ranks.iter().any(|rank| matches!(rank.status, RankStatus::Launching))
    }
}

/// It is about every rank, selected or not. `None` unless there are several, and one has stalled in a collective.
pub fn meeting<'a>(selection: &Selection<'a>) -> Option<Meeting<'a>> {
    let profile = selection.profile;
    let is_rank = |process: &&Process| {
        let has_collectives = || process.works.iter().any(|work| work.layer == LayerId::COMMUNICATION);
        has_collectives() || process.rank.is_some() && process.has_gpu_work()
    };
    let processes: Vec<&Process> = profile.processes.iter().filter(is_rank).collect();
    if processes.len() < 2 || processes.iter().all(|process| process.progress.stalled_ns() == 0) {
        return None;
    }
    let unselected = |process| Cow::Owned(Part::new(profile, process, &Filter::default()));
    let part = |process| selection.part_of(process).map_or_else(|| unselected(process), Cow::Borrowed);
    let parts: Vec<Cow<Part>> = processes.into_iter().map(part).collect();
    let mut keys = Interner::default();
    let ranks: Vec<Rank> = parts.iter().map(|part| Rank::of(profile, part, &mut keys)).collect();
    let keys = keys.into_values();

    let waiting = || ranks.iter().filter(|rank| rank.is_waiting());
    let began = waiting().filter_map(|rank| rank.standstill.as_ref()).map(Standstill::began).min()?;
    let awaited = waiting().filter(|rank| rank.is_whole()).map(|rank| rank.finished).min();
    // The ranks that the launcher kills at the end say nothing more, so the time is that of the last look at any stream.
    let now = ranks.iter().filter_map(|rank| rank.part.process.progress.last).map(|(time, _)| time).max()?;
    let states = ranks.iter().map(|rank| state(rank, profile, &keys, began..now, awaited)).collect();
    Some(Meeting { ranks: states, mismatch: mismatch(&ranks, &keys) })
}

/// `wait` lasts from when the first rank stalled until now. `awaited` is the index of its collective.
fn state<'a>(
    rank: &Rank<'_, 'a>,
    profile: &'a Profile,
    keys: &[Key<'a>],
    wait: Range<u64>,
    awaited: Option<usize>,
) -> RankState<'a> {
    let process = rank.part.process;
    let launched = |op: &GpuEvent| Some(process.call(op)?.start);
    let idle_ns = wait.end.saturating_sub(process.ops.iter().filter_map(launched).max().unwrap_or(0));
    let is_recent = idle_ns <= RECENT_NS.min(wait.end.saturating_sub(wait.start) / 2);
    // A rank that was killed with the others, or whose recording was stopped, has an end record too.
    let has_left = (process.complete || process.exit.is_some()) && process.recorded.end < wait.end;
    // A busy rank's stream is often a little behind when the launcher asks.
    let has_waited_long = |stalled_ns: u64| stalled_ns > wait.end.saturating_sub(wait.start) / 2;
    let standstill = (rank.standstill.as_ref())
        .filter(|it| it.fault.is_some() || it.is_stuck || has_waited_long(it.stalled_ns) || !is_recent);
    let suspect = standstill.and_then(|standstill| standstill.suspects().first());
    let status = match (standstill, suspect) {
        (Some(standstill), _) if standstill.fault.is_some() => RankStatus::Faulted,
        (Some(_), Some(suspect)) if suspect.has(Evidence::Collective) => {
            let index = rank.calls.iter().position(|call| Some(*call) == suspect.call);
            // The collectives of a graph's unfinished replay may have no records.
            let in_graph = Collective { op: "graph", number: None, line: suspect.line, step: suspect.step };
            let own = index.filter(|_| !suspect.is_graph).and_then(|index| rank.collective(index, keys));
            RankStatus::InCollective(own.unwrap_or(in_graph))
        }
        (Some(_), _) => RankStatus::Stalled(suspect.and_then(|suspect| suspect.kernel)),
        _ if has_left => RankStatus::Exited(
            process.exit.and_then(|exit| if let Exit::Status(status) = exit { Some(status) } else { None }),
        ),
        _ if is_recent => RankStatus::Launching,
        _ => RankStatus::Idle(idle_ns),
    };
    let line = match (&status, standstill) {
        (RankStatus::Exited(_), _) => None,
        (_, Some(standstill)) => suspect.map_or(standstill.fault.and_then(|fault| fault.line), |suspect| suspect.line),
        _ => line_now(process, wait.start),
    };
    let has_launched_it = awaited.is_some_and(|index| rank.is_whole() && rank.calls.len() > index);
    let is_held_up = matches!(status, RankStatus::Stalled(_) | RankStatus::Faulted);
    let is_elsewhere = matches!(status, RankStatus::Launching | RankStatus::Idle(_));
    RankState {
        process,
        launched: rank.is_whole().then_some(rank.calls.len()),
        never_came: is_held_up || !matches!(status, RankStatus::InCollective(_)) && !has_launched_it,
        line,
        stacks: if is_elsewhere && rank.standstill.is_none() {
            threads::stacks(profile, process, wait.start)
        } else {
            Vec::new()
        },
        status,
    }
}

/// The line of the thread that launches the rank's work, by its stack or else by its last sample.
fn line_now(process: &Process, since: u64) -> Option<LineId> {
    let last = process.calls.last().map(|call| (call.start, process.caller(call)));
    let launcher = last.map(|(_, caller)| caller.owning_thread());
    let stacks = threads::threads_since(process, since).iter().filter(|known| known.line.is_some());
    let stack = stacks.max_by_key(|known| (known.thread.is_some() && known.thread == launcher, known.is_main));
    let sample = || {
        let is_current = |sample: &&Sample| last.is_none_or(|(time, _)| sample.time >= time);
        process.samples.iter().rev().take_while(is_current).find(|sample| Some(sample.thread) == launcher)?.line
    };
    stack.and_then(|known| known.line).or_else(sample)
}
