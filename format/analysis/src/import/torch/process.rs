//! One process across its files. With `schedule(repeat=N)`, torch.profiler writes a file for each cycle.

use std::hash::BuildHasher;
use std::path::{Path, PathBuf};

use foldhash::{HashMap, HashSet};
use kerntap_trace::{Correlation, Job, Nanos, Place, SourceId, TextId};

use super::gather::{Events, Gathered};
use super::memory::SentMemory;
use super::origins::What;
use super::stacks::{Frame, Stacks};
use crate::import::texts::Texts;
use crate::interner::Interner;

/// The first file's first event on the process's clock. It leaves room for files that were recorded earlier.
const CLOCK_START: i128 = 1 << 60;

/// What tells one process's files from another's.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Identity {
    pub host: Vec<u8>,
    pub pid: u32,
    pub environment: Vec<(String, Vec<u8>)>,
}

/// One file's part of a process.
pub struct Cycle {
    pub path: PathBuf,
    /// The first and the last time, counted from `base_time`.
    pub extent: (i64, i64),
    pub base_time: Option<u64>,
    /// A hash of the events, which is the same however the file was indented or compressed.
    pub fingerprint: u64,
    correlations: Option<(u32, u32)>,
}

impl Cycle {
    pub fn new(path: &Path, events: &Events, file: &Gathered) -> Self {
        let times = events.calls.iter().chain(&events.annotations).map(|named| (named.start, named.end));
        let times = times.chain(events.executions.iter().filter_map(|execution| execution.times));
        let times = times.chain(events.memory.iter().map(|event| (event.time, event.time)));
        let extent = times.reduce(|all, one| (all.0.min(one.0), all.1.max(one.1))).unwrap_or_default();
        let hasher = foldhash::quality::FixedState::default();
        let calls = events.calls.iter().map(|call| hasher.hash_one((call.start, call.end, call.correlation)));
        let executions = events.executions.iter().map(|one| {
            let (job, place) = file.works[one.work as usize];
            let name = if let Job::Kernel { name, .. } = job { file.texts.get(name) } else { &[] };
            hasher.hash_one((one.times, one.correlation, name, place))
        });
        let fingerprint = calls.chain(executions).fold(hasher.hash_one((extent, file.base_time)), u64::wrapping_add);
        let ids = events.calls.iter().map(|call| call.correlation.0);
        let ids = ids.chain(events.executions.iter().map(|execution| execution.correlation.0)).filter(|id| *id != 0);
        let correlations = ids.clone().min().zip(ids.max());
        Self { path: path.to_owned(), extent, base_time: file.base_time, fingerprint, correlations }
    }

    pub fn is_copy_of(&self, other: &Self) -> bool {
        self.fingerprint == other.fingerprint
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        let [(first, last), (other_first, other_last)] = [self.extent_beside(other), other.extent_beside(other)];
        first < other_last && other_first < last || first == other_first
    }

    /// Counted from the other's base time. A file that was cut off before its base time is taken to have the same.
    fn extent_beside(&self, other: &Self) -> (i128, i128) {
        let ahead = self.base_time.zip(other.base_time).map_or(0, |(own, other)| i128::from(own) - i128::from(other));
        (i128::from(self.extent.0) + ahead, i128::from(self.extent.1) + ahead)
    }
}

/// What has been sent of a process, so that a later file can go on with the same ids and clock.
pub struct ImportedProcess {
    pub source: SourceId,
    pub cycles: Vec<Cycle>,
    pub texts: Texts,
    pub stacks: Stacks,
    pub works: Interner<(Job, Place)>,
    pub devices: HashSet<u32>,
    pub memory: SentMemory,
}

impl ImportedProcess {
    pub fn new() -> Self {
        let (cycles, texts, stacks, works, devices, memory) = Default::default();
        Self { source: SourceId::fresh(), cycles, texts, stacks, works, devices, memory }
    }

    /// Converts a cycle's times to the process's clock.
    pub fn clock(&self, cycle: &Cycle) -> impl Fn(i64) -> Nanos + Copy + use<> {
        let reference = self.cycles.first().unwrap_or(cycle);
        let start = CLOCK_START + cycle.extent_beside(reference).0 - i128::from(reference.extent.0);
        let offset = start - i128::from(cycle.extent.0);
        move |time| Nanos((i128::from(time) + offset).clamp(0, i64::MAX.into()) as u64)
    }

    /// Replaces the file's ids in the events with the process's own.
    pub fn adopt(&mut self, events: &mut Events, cycle: &mut Cycle, file: &Gathered) {
        let (mut texts, mut stacks, mut works) = (HashMap::default(), HashMap::default(), HashMap::default());
        let mut text = |id: TextId| *texts.entry(id).or_insert_with(|| self.texts.id(file.texts.get(id)));
        for named in events.calls.iter_mut().chain(&mut events.annotations) {
            named.name = text(named.name);
        }
        for scope in &mut events.scopes {
            match &mut scope.what {
                What::Python(frame) => *frame = frame.with_texts(&mut text),
                What::Op { description, stack, .. } => {
                    *description = text(*description);
                    *stack = *stacks.entry(*stack).or_insert_with(|| {
                        let frames: Vec<Frame> = file.stacks.frames(*stack).collect();
                        let push = |outer, frame: Frame| self.stacks.push(outer, frame.with_texts(&mut text));
                        frames.into_iter().rev().fold(Default::default(), push)
                    });
                }
            }
        }
        for execution in &mut events.executions {
            execution.work = *works.entry(execution.work).or_insert_with(|| {
                let (mut job, place) = file.works[execution.work as usize];
                if let Job::Kernel { name, .. } = &mut job {
                    *name = text(*name);
                }
                self.works.intern((job, place))
            });
        }
        self.separate_correlations(events, cycle);
    }

    /// Correlation ids normally go on counting from cycle to cycle. Those that started again are moved past the others.
    fn separate_correlations(&self, events: &mut Events, cycle: &mut Cycle) {
        let Some((least, most)) = &mut cycle.correlations else { return };
        let earlier = || self.cycles.iter().filter_map(|cycle| cycle.correlations);
        if earlier().any(|(from, to)| from <= *most && *least <= to) {
            let offset = earlier().map(|(_, to)| to).max().unwrap_or(0);
            let calls = events.calls.iter_mut().map(|call| &mut call.correlation);
            for id in calls.chain(events.executions.iter_mut().map(|one| &mut one.correlation)).filter(|id| id.0 != 0) {
                *id = Correlation(id.0.wrapping_add(offset));
            }
            (*least, *most) = (least.wrapping_add(offset), most.wrapping_add(offset));
        }
    }
}
