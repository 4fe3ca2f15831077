//! The collectives that one rank launched.

use foldhash::HashMap;

use super::step::StepFinder;
use super::suspects::{Standstill, standstill};
use crate::interner::Interner;
use crate::profile::timeline::GpuEvent;
use crate::selection::Part;
use crate::{LayerId, LineId, Profile};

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
pub const SEND_OR_RECEIVE: &str = "send/recv";

#[derive(Clone)]
pub struct Collective<'a> {
    /// Such as `all-reduce`, or the kernel's name.
    pub op: &'a str,
    /// Its place among the rank's collectives, from 1. `None` if the recording lacks some of them.
    pub number: Option<usize>,
    pub line: Option<LineId>,
    pub step: Option<usize>,
}

/// One rank's collectives, in the order of their launches.
pub struct Rank<'p, 'a> {
    pub part: &'p Part<'a>,
    steps: StepFinder<'p, 'a>,
    pub standstill: Option<Standstill<'a>>,
    pub calls: Vec<u32>,
    pub keys: Vec<u32>,
    pub finished: usize,
}

/// The operation and the line, by which collectives are compared.
pub type Key<'a> = (&'a str, Option<LineId>);

fn op_named(name: &str) -> Option<&'static str> {
    let name = name.replace('_', "").to_lowercase();
    OPS.iter().find(|(word, _)| name.contains(word)).map(|(_, op)| *op)
}

impl<'p, 'a> Rank<'p, 'a> {
    pub fn of(profile: &'a Profile, part: &'p Part<'a>, keys: &mut Interner<Key<'a>>) -> Self {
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

    pub fn is_whole(&self) -> bool {
        self.part.process.lists_every_step() && !self.part.process.is_attached
    }

    pub fn finished_in_last_window(&self) -> usize {
        let process = self.part.process;
        let opened = process.windows.last().copied().unwrap_or(0);
        self.calls[..self.finished]
            .iter()
            .rev()
            .take_while(|call| process.calls[**call as usize].start >= opened)
            .count()
    }

    pub fn is_waiting(&self) -> bool {
        self.standstill.as_ref().is_some_and(Standstill::is_in_collective)
    }

    pub fn collective(&self, index: usize, keys: &[Key<'a>]) -> Option<Collective<'a>> {
        let (op, line) = keys[*self.keys.get(index)? as usize];
        let step = self.steps.of_call(self.calls[index]);
        Some(Collective { op, number: self.is_whole().then_some(index + 1), line, step })
    }

    /// The keys of each step's collectives, and the index of the first.
    pub fn by_step(&self) -> Vec<(usize, &[u32])> {
        let of_step = |step| {
            let calls = self.part.steps.calls(step);
            let [start, end] =
                [calls.start, calls.end].map(|at| self.calls.partition_point(|call| (*call as usize) < at));
            (start, &self.keys[start..end])
        };
        (0..self.part.steps.len()).map(of_step).collect()
    }
}
