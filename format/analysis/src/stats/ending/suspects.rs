//! The launches that were unfinished at a fault or a stall, ranked by how likely each is to be the cause.

use std::cmp::Reverse;

use kerntap_trace::ApiClass;

use super::evidence::{self, Evidence};
use super::history::History;
use super::step::StepFinder;
use super::threads::{self, BlockedThread, ThreadStack};
use crate::median::median;
use crate::profile::progress::{Fault, OpenLaunch, OpenStream};
use crate::profile::timeline::Call;
use crate::selection::Part;
use crate::{KernelId, LaunchDesc, LayerId, LineId, Phase, Process, Profile, Selection};

/// A stream's launches are old if the last of them was made this long before the fault, and this many times as long
/// before it as the last launch on any stream.
const OLD_NS: u64 = 100_000_000;
const OLD_RATIO: u64 = 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SuspectState {
    /// No other launch can be the cause.
    Culprit,
    Suspect,
    /// It had not started.
    Queued,
}

impl SuspectState {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Culprit => "culprit",
            Self::Suspect => "suspect",
            Self::Queued => "queued",
        }
    }
}

/// One launch of a kernel or a graph.
#[derive(Clone)]
pub struct Unfinished<'a> {
    pub process: &'a Process,
    pub device: Option<u32>,
    pub stream: Option<u32>,
    /// `None` for a blocking launch whose kernel was not recorded.
    pub kernel: Option<KernelId>,
    pub layer: LayerId,
    pub line: Option<LineId>,
    pub backward: bool,
    pub step: Option<usize>,
    /// From its launch to the fault, or to the last look at its stream.
    pub age_ns: u64,
    pub state: SuspectState,
    pub evidence: Vec<Evidence>,
    pub is_graph: bool,
    /// For a graph, which of its replays in the recording this is, counted from 1.
    pub replay: Option<u32>,
    /// For a graph after a device-side assert, its kernels that may have raised it, the likeliest first.
    pub graph_kernels: Vec<GraphKernel>,
    /// It passes the filters.
    pub is_selected: bool,
    pub(super) call: Option<u32>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct GraphKernel {
    pub kernel: KernelId,
    /// Where it was captured.
    pub layer: LayerId,
    pub line: Option<LineId>,
}

/// A process that faulted, or that had a stalled stream when it was last seen.
pub struct Standstill<'a> {
    pub process: &'a Process,
    pub fault: Option<&'a Fault>,
    /// For how long a stream had made no progress.
    pub stalled_ns: u64,
    /// That was longer than `--stuck-after`.
    pub is_stuck: bool,
    /// The likeliest cause first, and the queued launches last.
    pub launches: Vec<Unfinished<'a>>,
    /// The step in which it happened, if the suspects agree on it.
    pub step: Option<usize>,
    /// Only the program's own waits, or CUPTI's records, show how far some stream had come.
    pub lacks_markers: bool,
    /// The cause may have been launched before recording began.
    pub may_precede_recording: bool,
    pub blocked: Vec<BlockedThread<'a>>,
    pub stacks: Vec<ThreadStack>,
    /// When the fault was noticed, or the stream was last looked at.
    pub(super) time: u64,
    /// The longest that a stall of this program may last by its steps and kernels. `None` if it has no steps, and the
    /// suspects have never been seen to finish.
    pub(super) usual_ns: Option<u64>,
    pub(super) longest_kernel_ns: u64,
}

impl<'a> Standstill<'a> {
    pub fn suspects(&self) -> &[Unfinished<'a>] {
        &self.launches[..self.launches.partition_point(|launch| launch.state != SuspectState::Queued)]
    }

    /// Whether it stalled in a collective, and so probably waits for another rank.
    pub fn is_in_collective(&self) -> bool {
        self.fault.is_none() && self.suspects().first().is_some_and(|first| first.has(Evidence::Collective))
    }

    pub(super) fn began(&self) -> u64 {
        self.time.saturating_sub(self.stalled_ns)
    }
}

impl Unfinished<'_> {
    pub fn has(&self, evidence: Evidence) -> bool {
        self.evidence.contains(&evidence)
    }
}

/// Faults come first, in the order in which they were noticed. A process that stalled in a collective comes last.
pub fn standstills<'a>(selection: &Selection<'a>) -> Vec<Standstill<'a>> {
    let mut all: Vec<_> = selection.parts.iter().filter_map(|part| standstill(selection.profile, part)).collect();
    all.sort_by_key(|one| match one.fault {
        Some(fault) => (0, fault.time),
        None => (1 + u8::from(!one.is_stuck) + 2 * u8::from(one.is_in_collective()), 0),
    });
    all
}

pub(super) fn standstill<'a>(profile: &Profile, part: &Part<'a>) -> Option<Standstill<'a>> {
    let (process, progress) = (part.process, &part.process.progress);
    let fault = progress.fault.as_ref();
    if fault.is_none() && progress.streams.is_empty() {
        return None;
    }
    let time = fault.map(|fault| fault.time).or(progress.last.map(|(time, _)| time))?;
    let judge =
        Judge { profile, part, fault, time, history: History::of(profile, process), steps: StepFinder::new(part) };
    let launches = match fault {
        Some(fault) if fault.is_own_launch => vec![judge.blocking_launch(fault)],
        Some(fault) if !fault.is_in_window => Vec::new(),
        _ => judge.ranked(),
    };
    let stalled_ns = if fault.is_some() { 0 } else { progress.stalled_ns() };
    let since = time.saturating_sub(stalled_ns);
    let mut standstill = Standstill {
        process,
        fault,
        stalled_ns,
        is_stuck: fault.is_none() && progress.is_stuck(),
        lacks_markers: progress.streams.iter().any(|stream| !stream.has_markers && !stream.launches.is_empty()),
        may_precede_recording: progress.streams.iter().any(|stream| stream.may_have_unseen_work),
        blocked: if fault.is_some() { Vec::new() } else { threads::blocked(process, since, time) },
        stacks: threads::stacks(profile, process, since),
        launches,
        time,
        step: None,
        usual_ns: None,
        longest_kernel_ns: judge.longest_kernel_ns(),
    };
    if let ([only], false) = (standstill.suspects(), standstill.may_precede_recording)
        && only.state == SuspectState::Suspect
    {
        standstill.launches[0].state = SuspectState::Culprit;
    }
    standstill.step = match standstill.suspects().first() {
        Some(first) => first.step,
        None => fault.filter(|fault| fault.is_in_window).and_then(|_| judge.steps.at(time)),
    };
    standstill.usual_ns = judge.usual_ns(standstill.suspects());
    Some(standstill)
}

struct Judge<'p, 'a> {
    profile: &'p Profile,
    part: &'p Part<'a>,
    fault: Option<&'a Fault>,
    time: u64,
    history: History<'a>,
    steps: StepFinder<'p, 'a>,
}

impl<'a> Judge<'_, 'a> {
    fn is_assert(&self) -> bool {
        self.fault.is_some_and(Fault::is_assert)
    }

    fn ranked(&self) -> Vec<Unfinished<'a>> {
        let streams = &self.part.process.progress.streams;
        // If by their machine code no suspect can have asserted, the scan has missed something, and all remain.
        let may_assert = |launch: &OpenLaunch| self.can_assert(launch) != Some(false);
        let mut started = streams.iter().flat_map(|stream| &stream.launches).filter(|launch| !launch.is_queued);
        let drops_others = self.is_assert() && started.any(may_assert);
        let is_suspect = |launch: &OpenLaunch| !launch.is_queued && (!drops_others || may_assert(launch));

        let mut rows = Vec::new();
        for stream in streams {
            let of_stream = self.stream_evidence(stream);
            let after_suspects = stream.launches.iter().rposition(is_suspect).map(|last| last + 1);
            for (index, launch) in stream.launches.iter().enumerate() {
                if is_suspect(launch) {
                    let mut row = self.row(stream, launch, SuspectState::Suspect);
                    row.evidence = self.launch_evidence(launch).into_iter().chain(of_stream).collect();
                    row.graph_kernels = self.asserting_kernels(launch);
                    rows.push(row);
                } else if launch.is_queued || after_suspects.is_some_and(|after| index >= after) {
                    rows.push(self.row(stream, launch, SuspectState::Queued));
                }
            }
        }
        rows.sort_by_cached_key(|row| {
            (row.state == SuspectState::Queued, Reverse(self.score(&row.evidence)), row.call)
        });
        rows
    }

    fn score(&self, evidence: &[Evidence]) -> i32 {
        evidence.iter().map(|evidence| evidence.weight(self.is_assert())).sum()
    }

    fn row(&self, stream: &OpenStream, launch: &OpenLaunch, state: SuspectState) -> Unfinished<'a> {
        let process = self.part.process;
        let (call, op) = (&process.calls[launch.call as usize], self.history.op(launch.call));
        let caller = process.caller(call);
        // A graph's ops have the layers and lines of its capture.
        let work = op.filter(|_| launch.replay.is_none()).map(|op| process.work(op));
        Unfinished {
            process,
            device: Some(stream.place.device),
            stream: Some(stream.place.stream).filter(|stream| *stream != 0),
            kernel: Some(launch.kernel),
            layer: work.map_or(caller.layer, |work| work.launched_by),
            line: caller.line,
            backward: caller.backward,
            step: self.steps.of_call(launch.call),
            age_ns: self.time.saturating_sub(call.start),
            state,
            evidence: Vec::new(),
            is_graph: launch.replay.is_some(),
            replay: launch.replay.filter(|_| process.lists_every_step()),
            graph_kernels: Vec::new(),
            is_selected: op.is_none_or(|op| self.part.has(op)),
            call: Some(launch.call),
        }
    }

    fn blocking_launch(&self, fault: &Fault) -> Unfinished<'a> {
        let process = self.part.process;
        // The record of the failed call knows the forward op of a backward launch, which the fault's site does not.
        let is_earlier = |call: &Call| process.caller(call).thread == fault.thread && call.start <= fault.time;
        let call = process.calls.iter().rposition(is_earlier).filter(|index| {
            let caller = process.caller(&process.calls[*index]);
            let has_finished = || process.ops.iter().any(|op| op.call as usize == *index && process.span(op).is_some());
            caller.class == Some(ApiClass::Launch)
                && !caller.is_sampled
                && caller.stack == fault.stack
                && !has_finished()
        });
        let caller = call.map(|index| process.caller(&process.calls[index]));
        let launched = || process.work(process.ops.iter().find(|op| Some(op.call as usize) == call)?).kernel();
        Unfinished {
            process,
            device: fault.device,
            stream: None,
            kernel: fault.kernel.or_else(launched),
            layer: caller.map_or(fault.layer, |caller| caller.layer),
            line: caller.map_or(fault.line, |caller| caller.line),
            backward: fault.backward,
            step: call.map_or_else(|| self.steps.at(fault.time), |call| self.steps.of_call(call as u32)),
            age_ns: call.map_or(0, |index| fault.time - process.calls[index].start),
            state: SuspectState::Culprit,
            evidence: vec![Evidence::BlockingLaunch],
            is_graph: ApiClass::of(&fault.call) == Some(ApiClass::GraphLaunch),
            replay: None,
            graph_kernels: Vec::new(),
            is_selected: true,
            call: call.map(|call| call as u32),
        }
    }

    /// The launch's kernel, or those of its graph.
    fn kernels(&self, launch: &OpenLaunch) -> Vec<KernelId> {
        match launch.replay {
            Some(_) => self.history.graph_kernels(launch.kernel).filter_map(LaunchDesc::kernel).collect(),
            None => vec![launch.kernel],
        }
    }

    fn can_assert(&self, launch: &OpenLaunch) -> Option<bool> {
        let answers: Vec<_> = self.kernels(launch).into_iter().map(|id| self.profile.can_assert(id)).collect();
        if answers.contains(&Some(true)) {
            return Some(true);
        }
        (!answers.is_empty() && !answers.contains(&None)).then_some(false)
    }

    fn launch_evidence(&self, launch: &OpenLaunch) -> Vec<Evidence> {
        let kernels = self.kernels(launch);
        let any = |test: fn(&crate::Kernel) -> bool| kernels.iter().any(|id| test(self.profile.kernel(*id)));
        let mut found = Vec::new();
        if self.is_assert() {
            found.extend(
                self.can_assert(launch).map_or(Some(Evidence::MayAssert), |can| can.then_some(Evidence::CanAssert)),
            );
        }
        match self.fault {
            Some(_) => found.extend(any(evidence::takes_indices).then_some(Evidence::TakesIndices)),
            None => found.extend(any(evidence::is_collective).then_some(Evidence::Collective)),
        }
        let work = self.history.op(launch.call).map(|op| self.part.process.work(op));
        if launch.replay.map_or_else(|| self.history.is_first_launch(launch.kernel, launch.call), |replay| replay == 1)
        {
            found.push(Evidence::FirstLaunch);
        } else if launch.replay.is_none() && work.is_some_and(|work| self.history.is_new_shape(work, launch.call)) {
            found.push(Evidence::NewShape);
        }
        if launch.replay.is_none() && !found.contains(&Evidence::Collective) {
            found.extend(evidence::authorship(self.profile.kernel(launch.kernel)));
        }
        found
    }

    fn stream_evidence(&self, stream: &OpenStream) -> Option<Evidence> {
        let process = self.part.process;
        let last_start = |stream: &OpenStream| {
            stream
                .launches
                .iter()
                .rfind(|launch| !launch.is_queued)
                .map(|launch| process.calls[launch.call as usize].start)
        };
        let (own, streams) = (last_start(stream)?, process.progress.streams.iter());
        if self.fault.is_some() {
            let age = |start: u64| self.time.saturating_sub(start);
            let newest = streams.filter_map(last_start).max()?;
            return (age(own) > OLD_NS && age(own) / OLD_RATIO > age(newest)).then_some(Evidence::OldLaunch);
        }
        if !stream.has_next_marker {
            return streams.clone().any(|other| other.has_next_marker).then_some(Evidence::InferredFromWait);
        }
        // A stream can only wait for work that was launched before its own.
        let earliest = streams.filter(|other| other.has_next_marker).filter_map(last_start).min()?;
        (earliest < own).then_some(Evidence::MayWaitForStream)
    }

    fn asserting_kernels(&self, launch: &OpenLaunch) -> Vec<GraphKernel> {
        if !self.is_assert() || launch.replay.is_none() {
            return Vec::new();
        }
        let mut seen = foldhash::HashSet::default();
        let mut kernels: Vec<_> = (self.history.graph_kernels(launch.kernel))
            .filter_map(|work| Some(GraphKernel { kernel: work.kernel()?, layer: work.launched_by, line: work.line }))
            .filter(|it| {
                self.profile.can_assert(it.kernel) != Some(false) && seen.insert((it.kernel, it.layer, it.line))
            })
            .collect();
        kernels.sort_by_key(|it| {
            Reverse((self.profile.can_assert(it.kernel), evidence::takes_indices(self.profile.kernel(it.kernel))))
        });
        kernels
    }

    /// A collective's time is mostly that of waiting for others, as at start-up.
    fn computing_kernels(&self) -> impl Iterator<Item = (&KernelId, &u64)> {
        let all = self.history.longest_executions().iter();
        all.filter(|(id, _)| !evidence::is_collective(self.profile.kernel(**id)))
    }

    fn longest_kernel_ns(&self) -> u64 {
        self.computing_kernels().map(|(_, longest)| *longest).max().unwrap_or(0)
    }

    fn usual_ns(&self, suspects: &[Unfinished]) -> Option<u64> {
        let steps = &self.part.steps;
        let mut walls = vec![Vec::new(); steps.kinds.len()];
        for step in (0..steps.len()).filter(|step| steps.phase(*step) == Phase::Steady) {
            walls[steps.kind(step)].extend(steps.span(step).map(|span| span.duration()));
        }
        let step_ns = walls.iter_mut().filter_map(|walls| median(walls)).max();
        let longest: foldhash::HashMap<_, _> = self.computing_kernels().collect();
        let known = suspects.iter().filter_map(|suspect| longest.get(&suspect.kernel?).map(|longest| **longest));
        step_ns.max(known.reduce(u64::saturating_add))
    }
}
