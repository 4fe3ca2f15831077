//! Keeps the latest part of a recording in bounded memory, and makes a profile of it as often as it is asked.

mod definitions;
mod rows;
mod source;

use foldhash::{HashMap, HashSet};
use kerntap_trace::{self as trace, Frame, Nanos, SourceId};

use self::source::Source;
use super::{Gathering, Lines};
use crate::{Process, Profile};

/// The most launches that are kept of one process, and of all together. A job of many ranks may exceed the latter.
const MAX_LAUNCHES: usize = 1 << 18;
const MAX_LAUNCHES_IN_ALL: usize = 1 << 20;
const MIN_LAUNCHES: usize = 1 << 14;
/// A process that has ended is forgotten once another has launched work this much later.
const FORGOTTEN_AFTER_NS: u64 = 60_000_000_000;

/// The definitions and the latest rows of each process.
#[derive(Default)]
pub struct RecentRecords {
    lines: Lines,
    sources: HashMap<SourceId, Source>,
}

impl RecentRecords {
    pub fn new(lines: Lines) -> Self {
        Self { lines, sources: HashMap::default() }
    }

    /// Each source's frames must come in the order in which they were written.
    pub fn add(&mut self, frame: Frame) {
        let limit = self.limit();
        self.sources.entry(frame.source).or_default().add(frame, limit);
    }

    /// Takes in the frames that were added. `now` gives the present time on a process's clock.
    pub fn settle(&mut self, now: impl Fn(&trace::Process) -> Nanos) {
        let limit = self.limit();
        self.sources.values_mut().for_each(|source| source.settle(limit, &now));
        let newest = self.sources.values().filter_map(|source| source.recency.idle_ns).min().unwrap_or(u64::MAX);
        let oldest_kept = newest.saturating_add(FORGOTTEN_AFTER_NS);
        self.sources.retain(|_, source| !source.has_ended_well() || source.age_ns <= oldest_kept);
    }

    /// A profile of all the rows that are kept.
    pub fn profile(&self) -> Profile {
        self.load(&HashSet::default(), 0)
    }

    /// Like [`RecentRecords::profile`], but of these processes it has only the last `span_ns`. `None` if that would
    /// leave nothing out.
    pub fn shortened<'a>(&self, processes: impl Iterator<Item = &'a Process>, span_ns: u64) -> Option<Profile> {
        let is_longer = |id: &SourceId| self.sources.get(id).is_some_and(|source| source.start_of(span_ns).is_some());
        let chosen: HashSet<SourceId> = processes.map(|process| process.recency.source).filter(is_longer).collect();
        (!chosen.is_empty()).then(|| self.load(&chosen, span_ns))
    }

    fn load(&self, shortened: &HashSet<SourceId>, span_ns: u64) -> Profile {
        let mut gathering = Gathering::new(self.lines);
        for (id, source) in &self.sources {
            source.replay(*id, source.start_of(span_ns).filter(|_| shortened.contains(id)), &mut gathering);
        }
        gathering.finish()
    }

    fn limit(&self) -> usize {
        (MAX_LAUNCHES_IN_ALL / self.sources.len().max(1)).clamp(MIN_LAUNCHES, MAX_LAUNCHES)
    }
}
