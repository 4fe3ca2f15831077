//! What is kept of one process, or of the launcher.

use std::collections::VecDeque;
use std::mem::{Discriminant, discriminant};

use foldhash::HashMap;
use kerntap_trace::{
    self as trace, Allocator, Frame, MemorySnapshot, Nanos, NoteId, ProgressReason, Record, SnapshotReason, SourceId,
    ThreadId, Window,
};

use super::definitions::Definitions;
use super::rows::{Rows, keep_last};
use crate::Recency;
use crate::load::Gathering;

/// A launch has a call, a launch record and an execution, and may have a range around it.
const ROWS_PER_LAUNCH: usize = 5;
/// Of each kind that is neither a definition nor a row.
const MAX_EVENTS: usize = 1024;

#[derive(Default)]
pub struct Source {
    identity: Option<trace::Process>,
    definitions: Definitions,
    rows: Rows,
    /// Timeline rows wait here undecoded, so that catching up with a long recording decodes only its end.
    pending: VecDeque<Frame>,
    pending_rows: usize,
    has_skipped: bool,
    first_opened: Option<Nanos>,
    windows: VecDeque<Window>,
    snapshots: HashMap<(u32, Allocator, SnapshotReason), MemorySnapshot>,
    thread_names: HashMap<(ThreadId, bool), Record>,
    events: HashMap<Discriminant<Record>, VecDeque<Record>>,
    /// A stream is stalled or has faulted, so that old launches may still matter.
    has_trouble: bool,
    end: Option<Nanos>,
    /// Counts of unlisted launches have come since the last call of `settle`, and when that was last so.
    has_new_counts: bool,
    counted_at: Option<Nanos>,
    pub recency: Recency,
    /// How long ago it last had work, or else started.
    pub age_ns: u64,
}

impl Source {
    pub fn add(&mut self, mut frame: Frame, limit: usize) {
        let timeline = frame.take_timeline();
        self.pending_rows += timeline.rows();
        self.pending.extend((timeline.rows() > 0).then_some(timeline));
        while self.pending_rows > ROWS_PER_LAUNCH * limit && self.pending.len() > 1 {
            self.pending_rows -= self.pending.pop_front().map_or(0, |skipped| skipped.rows());
            self.has_skipped = true;
        }
        self.end = None;
        frame.records().for_each(|record| self.add_record(record));
        if self.rows.exceeds(2 * limit) {
            self.rows.trim(limit);
        }
        if self.definitions.needs_pruning() {
            self.decode_pending(limit);
            let works = self.rows.used_works();
            self.rows.earlier_timings.retain(|work, _| works.contains(work));
            self.definitions.prune(self.rows.used_texts(), works);
        }
    }

    #[deny(clippy::wildcard_enum_match_arm)]
    fn add_record(&mut self, record: Record) {
        self.end = None;
        match record {
            Record::Process(identity) => self.identity = Some(identity),
            Record::End(time) => self.end = Some(time),
            Record::Calls(_)
            | Record::Launched(_)
            | Record::Activities(_)
            | Record::Ranges(_)
            | Record::Samples(_)
            | Record::SampledCalls(_)
            | Record::Timings(_) => self.rows.add(record),
            Record::Launches(_) => {
                (self.has_new_counts, self.counted_at) = (false, None);
                self.rows.add(record);
            }
            Record::Unlisted(_) => self.has_new_counts = true,
            Record::Window(window) => {
                if let Window::Opened(time) = window {
                    self.first_opened.get_or_insert(time);
                }
                self.windows.push_back(window);
                keep_last(&mut self.windows, MAX_EVENTS);
            }
            Record::MemorySnapshot(snapshot) => {
                self.snapshots.insert((snapshot.device, snapshot.allocator, snapshot.reason), snapshot);
            }
            Record::ThreadName(ref named) => {
                if self.thread_names.len() < MAX_EVENTS {
                    self.thread_names.insert((named.thread, named.from_nvtx), record);
                }
            }
            // Memory levels and floors are written ever more rarely, and a leak shows only over many of them.
            Record::Text(_)
            | Record::Work(_)
            | Record::Site(_)
            | Record::OpSite(_)
            | Record::NativeBinary(_)
            | Record::NativeSite(_)
            | Record::NativeSymbols(_)
            | Record::SampledFunction(_)
            | Record::Layer(_)
            | Record::CompiledGraph(_)
            | Record::CompiledCall(_)
            | Record::CompiledSite(_)
            | Record::ModuleTree(_)
            | Record::SourceOutline(_)
            | Record::AutogradThread(_)
            | Record::PayloadSchema(_)
            | Record::RangePayload(_)
            | Record::GraphNodes(_)
            | Record::GraphLayout(_)
            | Record::GraphState(_)
            | Record::MachineCode(_)
            | Record::KernelAsserts(_)
            | Record::MemoryHolders(_)
            | Record::MemoryLevels(_)
            | Record::MemoryFloors(_) => self.definitions.add(record),
            Record::Progress(ref progress) => {
                self.has_trouble = progress.reason != ProgressReason::Resumed && !progress.streams.is_empty();
                self.add_event(record);
            }
            Record::Note(ref note) if !note.is(NoteId::LateStart) => {}
            Record::Run(_)
            | Record::Mode(_)
            | Record::SamplesCalls(_)
            | Record::Device(_)
            | Record::Note(_)
            | Record::Disturbance(_)
            | Record::GraphTimes(_)
            | Record::MemoryFailure(_)
            | Record::ProcessExit(_)
            | Record::CommandExit(_)
            | Record::GpuFault(_) => self.add_event(record),
            // The live view shows nothing of these.
            Record::Dropped(_)
            | Record::UnlistedCalls(_)
            | Record::SlowWindow(_)
            | Record::UnlistedSlowdowns(_)
            | Record::ThreadSample(_)
            | Record::Dla(_)
            | Record::DeviceUsage(_)
            | Record::CountersAsked(_)
            | Record::Stalls(_)
            | Record::Measurement(_)
            | Record::Utilizations(_) => {}
        }
    }

    fn add_event(&mut self, record: Record) {
        let events = self.events.entry(discriminant(&record)).or_default();
        events.push_back(record);
        keep_last(events, MAX_EVENTS);
    }

    fn decode_pending(&mut self, limit: usize) {
        let has_skipped = std::mem::take(&mut self.has_skipped);
        if has_skipped {
            self.rows.clear_timeline();
        }
        for frame in self.pending.drain(..) {
            frame.records().for_each(|record| self.rows.add(record));
        }
        self.pending_rows = 0;
        if has_skipped && let Some(start) = self.rows.timeline_start() {
            self.rows.cut(start);
        }
        self.rows.trim(limit);
    }

    pub fn settle(&mut self, limit: usize, now: impl Fn(&trace::Process) -> Nanos) {
        self.decode_pending(limit);
        let Some(identity) = &self.identity else { return };
        let now = now(identity);
        if std::mem::take(&mut self.has_new_counts) {
            self.counted_at = Some(now);
        }
        let since = |time: Nanos| now.0.saturating_sub(time.0);
        self.recency.idle_ns = self.rows.last_work.map(since);
        self.recency.counted_ns = self.counted_at.map(since);
        self.recency.is_paused = !matches!(self.windows.back(), Some(Window::Opened(_)));
        self.age_ns = since(self.rows.last_work.unwrap_or(identity.start));
    }

    pub fn has_ended_well(&self) -> bool {
        self.end.is_some() && !self.has_trouble
    }

    /// When the last `span_ns` of work began, if there are earlier rows that can be done without.
    pub fn start_of(&self, span_ns: u64) -> Option<Nanos> {
        let start = Nanos(self.rows.last_work?.0.checked_sub(span_ns)?);
        (!self.has_trouble && self.rows.first_work()? < start).then_some(start)
    }

    /// Hands over records that read like a recording of only the rows that are kept, or of those since `start`.
    pub fn replay(&self, id: SourceId, start: Option<Nanos>, gathering: &mut Gathering) {
        let mut rows = self.rows.clone();
        if let Some(start) = start {
            rows.cut(start);
        }
        let events = self.events.values().flatten().cloned();
        let Some(identity) = &self.identity else {
            return events.for_each(|record| gathering.add(id, record));
        };
        let records = [Record::Process(identity.clone())].into_iter().chain(self.definitions.records()).chain(events);
        let records = records.chain(self.thread_names.values().cloned());
        let records = records.chain(self.snapshots.values().cloned().map(Record::MemorySnapshot));
        records.chain(self.windows(rows.cut_at).map(Record::Window)).for_each(|record| gathering.add(id, record));

        let (loader, shared) = gathering.loader(id);
        loader.set_recency(Recency { source: id, is_cut: rows.cut_at.is_some(), ..self.recency });
        loader.add_exemplar_calls(rows.exemplar_calls.iter().copied());
        for launch in &rows.exemplars {
            loader.learn_site(launch, shared);
        }
        for (work, timings) in &rows.earlier_timings {
            timings.iter().for_each(|timing| loader.add_earlier_timing(*work, *timing, shared));
        }
        rows.into_records().into_iter().chain(self.end.map(Record::End)).for_each(|record| gathering.add(id, record));
    }

    /// A cut reads like a pause from the start of the recording, so that no step is given a number that it did not have.
    fn windows(&self, cut_at: Option<Nanos>) -> impl Iterator<Item = Window> {
        let pause = self.first_opened.zip(cut_at);
        let pause = pause.map(|(first, cut)| [Window::Opened(first), Window::Closed(first), Window::Opened(cut)]);
        let is_kept = move |window: &Window| {
            let (Window::Opened(time) | Window::Closed(time)) = *window;
            cut_at.is_none_or(|cut| time > cut)
        };
        pause.into_iter().flatten().chain(self.windows.iter().copied().filter(is_kept))
    }
}
