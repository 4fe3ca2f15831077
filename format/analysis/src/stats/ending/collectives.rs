//! When a rank stalls in a collective: where each rank is, which one never came, and whether their orders differ.

use std::borrow::Cow;

use foldhash::HashMap;
use kerntap_trace::Exit;

use super::evidence;
use super::order::{self, Deviation, Sequence};
use super::step::StepFinder;
use super::suspects::{Standstill, standstill};
use super::threads::{self, ThreadStack};
use crate::interner::Interner;
use crate::profile::timeline::GpuEvent;
use crate::selection::Part;
use crate::{Filter, KernelId, LayerId, LineId, Process, Profile, Selection};

/// As NCCL's kernels and ranges spell them, without case and underscores, and as they are shown.
const OPS: [(&str, &str); 9] = [
    ("allreduce", "all-reduce"),
    ("allgather", "all-gather"),
    ("reducescatter", "reduce-scatter"),
    ("alltoall", "all-to-all"),
    ("broadcast", "broadcast"),
    ("sendrecv", SEND_OR_RECEIVE),
    ("ncclsend", SEND_OR_RECEIVE),
    ("ncclrecv", SEND_OR_RECEIVE),
    ("reduce", "reduce"),
];
const SEND_OR_RECEIVE: &str = "send/recv";
/// A rank is still at work if it has launched within this time, and within the second half of the others' wait.
const RECENT_NS: u64 = 30_000_000_000;
/// If a recording lacks the start, the ranks must agree on this many collectives before a difference counts.
const MIN_AGREED: usize = 4;

#[derive(Clone)]
pub struct Collective<'a> {
    /// Such as `all-reduce`, or the kernel's name.
    pub op: &'a str,
    /// Its place among the rank's collectives, from 1. `None` if the recording lacks some of them.
    pub number: Option<usize>,
    pub line: Option<LineId>,
    pub step: Option<usize>,
}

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

pub struct Mismatch<'a> {
    /// The rank that deviates, and one that does not. If `deviation` is `None`, either may be the one.
    pub process: &'a Process,
    pub reference: &'a Process,
    pub deviation: Option<Deviation>,
    /// What `reference` launched there, and what `process` launched in its place.
    pub expected: Collective<'a>,
    pub actual: Option<Collective<'a>>,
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

/// One rank's collectives, in the order of their launches.
struct Rank<'p, 'a> {
    part: &'p Part<'a>,
    steps: StepFinder<'p, 'a>,
    standstill: Option<Standstill<'a>>,
    calls: Vec<u32>,
    keys: Vec<u32>,
    finished: usize,
}

type Key<'a> = (&'a str, Option<LineId>);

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
    let states = ranks.iter().map(|rank| rank.state(profile, &keys, began..now, awaited)).collect();
    let has_pairs = keys.iter().any(|(op, _)| *op == SEND_OR_RECEIVE);
    let mismatch = if has_pairs { None } else { mismatch(&ranks, &keys) };
    Some(Meeting { ranks: states, mismatch })
}

fn op_named(name: &str) -> Option<&'static str> {
    let name = name.replace('_', "").to_lowercase();
    OPS.iter().find(|(word, _)| name.contains(word)).map(|(_, op)| *op)
}

impl<'p, 'a> Rank<'p, 'a> {
    fn of(profile: &'a Profile, part: &'p Part<'a>, keys: &mut Interner<Key<'a>>) -> Self {
        let process = part.process;
        let is_collective =
            |op: &&GpuEvent| process.work(op).layer == LayerId::COMMUNICATION && process.call(op).is_some();
        let mut ops: Vec<&GpuEvent> = process.ops.iter().filter(is_collective).collect();
        ops.sort_by_key(|op| op.call);
        let mut known = HashMap::default();
        let mut key = |op: &&GpuEvent| {
            let (work, path) = (process.work(op), process.ranges_around(&process.calls[op.call as usize]));
            *known.entry((op.work, path)).or_insert_with(|| {
                // One of NCCL's kernels serves several operations, so its range is the better witness.
                let labels = path.into_iter().flat_map(|path| process.ranges.labels_of(path));
                let mut own = labels.filter(|label| label.domain.is_some_and(|domain| profile.name(domain) == "NCCL"));
                let kernel = work.kernel().map_or("", |id| &profile.kernel(id).name.short);
                let op = own.find_map(|label| op_named(profile.name(label.name))).or_else(|| op_named(kernel));
                keys.intern((op.unwrap_or(kernel), work.line))
            })
        };
        let (calls, keys): (Vec<u32>, Vec<u32>) = ops.iter().map(|op| (op.call, key(op))).unzip();
        let standstill = standstill(profile, part);
        let open = standstill.iter().flat_map(|standstill| &standstill.launches);
        let first_open = open.filter_map(|launch| calls.binary_search(&launch.call?).ok().and(launch.call)).min();
        let finished = calls.partition_point(|call| first_open.is_none_or(|first| *call < first));
        Self { part, steps: StepFinder::new(part), standstill, calls, keys, finished }
    }

    fn is_whole(&self) -> bool {
        self.part.process.lists_every_step() && !self.part.process.is_attached
    }

    fn finished_in_last_window(&self) -> usize {
        let process = self.part.process;
        let opened = process.windows.last().copied().unwrap_or(0);
        self.calls[..self.finished]
            .iter()
            .rev()
            .take_while(|call| process.calls[**call as usize].start >= opened)
            .count()
    }

    fn is_waiting(&self) -> bool {
        self.standstill.as_ref().is_some_and(Standstill::is_in_collective)
    }

    fn collective(&self, index: usize, keys: &[Key<'a>]) -> Option<Collective<'a>> {
        let (op, line) = keys[*self.keys.get(index)? as usize];
        let step = self.steps.of_call(self.calls[index]);
        Some(Collective { op, number: self.is_whole().then_some(index + 1), line, step })
    }

    /// `wait` lasts from when the first rank stalled until now. `awaited` is the index of its collective.
    fn state(
        &self,
        profile: &'a Profile,
        keys: &[Key<'a>],
        wait: std::ops::Range<u64>,
        awaited: Option<usize>,
    ) -> RankState<'a> {
        let process = self.part.process;
        let launched = |op: &GpuEvent| Some(process.call(op)?.start);
        let idle_ns = wait.end.saturating_sub(process.ops.iter().filter_map(launched).max().unwrap_or(0));
        let is_recent = idle_ns <= RECENT_NS.min(wait.end.saturating_sub(wait.start) / 2);
        // A rank that was killed with the others, or whose recording was stopped, has an end record too.
        let has_left = process.complete && process.recorded.end < wait.end;
        // A busy rank's stream is often a little behind when the launcher asks.
        let standstill =
            self.standstill.as_ref().filter(|it| it.fault.is_some() || it.is_stuck || self.is_waiting() || !is_recent);
        let suspect = standstill.and_then(|standstill| standstill.suspects().first());
        let status = match (standstill, suspect) {
            (Some(standstill), _) if standstill.fault.is_some() => RankStatus::Faulted,
            (Some(_), Some(suspect)) if suspect.has(evidence::Evidence::Collective) => {
                let index = self.calls.iter().position(|call| Some(*call) == suspect.call);
                // The collectives of a graph's unfinished replay may have no records.
                let in_graph = Collective { op: "graph", number: None, line: suspect.line, step: suspect.step };
                let own = index.filter(|_| !suspect.is_graph).and_then(|index| self.collective(index, keys));
                RankStatus::InCollective(own.unwrap_or(in_graph))
            }
            (Some(_), _) => RankStatus::Stalled(suspect.and_then(|suspect| suspect.kernel)),
            _ if has_left || process.exit.is_some() && process.recorded.end < wait.end => RankStatus::Exited(
                process.exit.and_then(|exit| if let Exit::Status(status) = exit { Some(status) } else { None }),
            ),
            _ if is_recent => RankStatus::Launching,
            _ => RankStatus::Idle(idle_ns),
        };
        let line = match (&status, standstill) {
            (RankStatus::Exited(_), _) => None,
            (_, Some(standstill)) => {
                suspect.map_or(standstill.fault.and_then(|fault| fault.line), |suspect| suspect.line)
            }
            _ => line_now(process, wait.start),
        };
        let has_launched_it = awaited.is_some_and(|index| self.is_whole() && self.calls.len() > index);
        let is_held_up = matches!(status, RankStatus::Stalled(_) | RankStatus::Faulted);
        let is_elsewhere = matches!(status, RankStatus::Launching | RankStatus::Idle(_));
        RankState {
            process,
            launched: self.is_whole().then_some(self.calls.len()),
            never_came: is_held_up || !matches!(status, RankStatus::InCollective(_)) && !has_launched_it,
            line,
            stacks: if is_elsewhere && self.standstill.is_none() {
                threads::stacks(profile, process, wait.start)
            } else {
                Vec::new()
            },
            status,
        }
    }

    /// The keys of each step's collectives, and the index of the first.
    fn by_step(&self) -> Vec<(usize, &[u32])> {
        let of_step = |step| {
            let calls = self.part.steps.calls(step);
            let [start, end] =
                [calls.start, calls.end].map(|at| self.calls.partition_point(|call| (*call as usize) < at));
            (start, &self.keys[start..end])
        };
        (0..self.part.steps.len()).map(of_step).collect()
    }
}

/// The line of the thread that launches the rank's work, by its stack or else by its last sample.
fn line_now(process: &Process, since: u64) -> Option<LineId> {
    let last = process.calls.last().map(|call| (call.start, process.caller(call)));
    let launcher = last.map(|(_, caller)| caller.forward_thread.unwrap_or(caller.thread));
    let stacks = threads::threads_since(process, since).iter().filter(|known| known.line.is_some());
    let stack = stacks.max_by_key(|known| (known.thread.is_some() && known.thread == launcher, known.is_main));
    let sample = || {
        let is_current = |sample: &&crate::profile::Sample| last.is_none_or(|(time, _)| sample.time >= time);
        process.samples.iter().rev().take_while(is_current).find(|sample| Some(sample.thread) == launcher)?.line
    };
    stack.and_then(|known| known.line).or_else(sample)
}

fn mismatch<'a>(ranks: &[Rank<'_, 'a>], keys: &[Key<'a>]) -> Option<Mismatch<'a>> {
    let is_whole = ranks.iter().all(Rank::is_whole);
    if !is_whole && ranks.len() > 2 {
        return None;
    }
    // Two ranks finish each collective together, which aligns recordings that lack the start.
    let common = ranks.iter().map(Rank::finished_in_last_window).min()?;
    let starts: Vec<usize> = ranks.iter().map(|rank| if is_whole { 0 } else { rank.finished - common }).collect();
    let sequences: Vec<_> = (ranks.iter().zip(&starts))
        .map(|(rank, start)| Sequence { keys: &rank.keys[*start..], finished: rank.finished - start })
        .collect();
    let difference = order::first_difference(&sequences, |one, other| keys[one as usize].0 == keys[other as usize].0);
    let difference = difference.filter(|difference| is_whole || difference.at >= MIN_AGREED);

    // A step shows a skip that the order hides, as when every step has the same one collective.
    let is_behind = |index: usize, rank: &Rank| match &difference {
        Some(difference) => difference.deviant == index && difference.deviation != Some(Deviation::Added),
        None => !rank.is_waiting(),
    };
    let behind = ranks.iter().enumerate().filter(|(index, rank)| is_whole && is_behind(*index, rank));
    let reference = difference.as_ref().map(|difference| &ranks[difference.reference]);
    let reference = reference.or_else(|| ranks.iter().find(|rank| rank.is_waiting()))?;
    let in_a_step = behind.filter(|(_, rank)| rank.finished == reference.finished).find_map(|(_, rank)| {
        Some(Mismatch {
            process: rank.part.process,
            reference: reference.part.process,
            deviation: Some(Deviation::Skipped),
            expected: reference.collective(skipped_in_a_step(rank, reference)?, keys)?,
            actual: None,
        })
    });
    in_a_step.or_else(|| {
        let difference = difference?;
        let collective = |index: usize| ranks[index].collective(starts[index] + difference.at, keys);
        Some(Mismatch {
            process: ranks[difference.deviant].part.process,
            reference: reference.part.process,
            deviation: difference.deviation,
            expected: collective(difference.reference)?,
            actual: collective(difference.deviant),
        })
    })
}

/// Finds the first step in which the ranks' collectives differ. If the rank only lacks some there, although it has them
/// all in its other steps, returns the index of the first of them among the reference's.
fn skipped_in_a_step(rank: &Rank, reference: &Rank) -> Option<usize> {
    let (own, wanted) = (rank.by_step(), reference.by_step());
    let step = own.iter().zip(&wanted).position(|(own, wanted)| own.1 != wanted.1)?;
    let ((own_start, actual), (start, expected)) = (own[step], wanted[step]);
    let mut rest = expected.iter();
    let only_lacks_some = own_start == start && actual.iter().all(|key| rest.any(|other| other == key));
    let is_usual = own.iter().any(|(_, keys)| *keys == expected);
    // In its last step, the rank may just not have come to the collective yet.
    let went_on = step + 1 < own.len();
    let lacking = actual.iter().zip(expected).take_while(|(one, other)| one == other).count();
    (only_lacks_some && is_usual && went_on).then_some(start + lacking)
}
