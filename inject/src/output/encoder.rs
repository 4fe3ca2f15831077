//! Turns events into records, and gives ids to what repeats.

use std::io::{self, Write};

use foldhash::{HashMap, HashSet};
use kerntap_trace::{
    Activity, Call, Correlation, Job, Launched, MachineCode, Place, Progress, ProgressReason, Record, Text, TextId,
    Window, Work, WorkId, Writer,
};

use super::listing::{Listing, Reading};
use crate::cupti::{Api, Clock, Execution, FullBuffer};
use crate::key::Key;
use crate::session::Session;
use crate::sink::{Event, HostCall, MAX_TEXT_BYTES, Replayed};

/// A full table is emptied, and what comes again is defined again. This size fills the map's buckets exactly.
const TABLE_ENTRIES: usize = 28_672;

pub struct Encoder<W> {
    pub writer: Writer<W>,
    session: &'static Session,
    names: HashMap<Key, TextId>,
    apis: HashMap<Api, TextId>,
    works: HashMap<(Job, Option<Place>), WorkId>,
    /// How many versions of each kernel have been written.
    variants: HashMap<TextId, usize>,
    /// The highest id of a recorded call.
    last_call: Correlation,
    clock: Option<Clock>,
    listing: Listing,
}

impl<W: Write> Encoder<W> {
    pub fn new(session: &'static Session, writer: Writer<W>) -> Self {
        let (names, apis, works, variants, last_call, listing) = Default::default();
        let clock = session.tracer().map(|tracer| tracer.clock);
        Self { writer, session, names, apis, works, variants, last_call, clock, listing }
    }

    pub fn write_counts(&mut self, is_checkpoint: bool) -> io::Result<()> {
        self.listing.write_counts(is_checkpoint, &mut self.writer)
    }

    pub fn write_notice(&mut self, notice: &Record) -> io::Result<()> {
        if let Record::Window(Window::Opened(time)) = notice {
            self.listing.saw_recording_resume(*time);
        }
        self.writer.record(notice)
    }

    pub fn write_progress(&mut self, progress: Progress) -> io::Result<()> {
        if !progress.streams.is_empty() {
            let has_stalled = matches!(progress.reason, ProgressReason::Stalled | ProgressReason::Stuck);
            self.listing.list_recent(has_stalled, &mut self.writer)?;
        }
        self.writer.record(&Record::Progress(progress))
    }

    pub fn encode(&mut self, event: Event) -> io::Result<()> {
        match event {
            Event::Call(api, call, correlation, work) => {
                if let Some(work) = work {
                    self.writer.row(Launched { correlation, work })?;
                }
                if let Some(tracer) = self.session.tracer() {
                    tracer.leak.count(self.session.sink(), &tracer.cupti, || tracer.api_name(api));
                }
                let name = self.api(api)?;
                self.call(name, call, correlation)
            }
            Event::Launch(launch) => self.listing.add_launch(launch, &mut self.writer),
            Event::SampledCall(call, effect) => self.listing.add_call(call, effect, &mut self.writer),
            Event::Timing(timing) => self.listing.add_reading(Reading::Timing(timing), &mut self.writer),
            Event::Activities(buffer) => self.activities(buffer),
            Event::Replayed(replayed) => {
                let Replayed { job, ref name, place, correlation } = *replayed;
                let activity = Activity { correlation, ..Activity::default() };
                self.execution(Execution { job, name, place, activity }, &mut HashSet::default())
            }
            Event::Utilizations(mut samples) => {
                if let Some((clock, tracer)) = self.clock.as_mut().zip(self.session.tracer()) {
                    tracer.synchronize(clock);
                    for sample in &mut samples {
                        clock.convert([&mut sample.start, &mut sample.end]);
                    }
                }
                self.writer.record(&Record::Utilizations(samples))
            }
            Event::Launched(launched) => self.writer.row(launched),
            // The bookkeeper takes these.
            Event::Memory(_) => Ok(()),
            Event::Range(event) => self.writer.range(event),
            Event::GraphNode(node) => self.writer.graph_node(node),
            Event::Sample(sample) => self.listing.add_reading(Reading::Sample(sample), &mut self.writer),
            Event::ThreadSample(sample) => self.listing.add_reading(Reading::Thread(sample), &mut self.writer),
            Event::Definition(record, bytes) => {
                self.session.sink().release(bytes);
                self.writer.record(&record)
            }
        }
    }

    fn call(&mut self, name: TextId, call: HostCall, correlation: Correlation) -> io::Result<()> {
        let HostCall { thread, start, end, origin } = call;
        if correlation.is_after(self.last_call) || self.last_call == Correlation::default() {
            self.last_call = correlation;
        }
        self.writer.call(Call { name, thread, correlation, start, end, origin })
    }

    fn activities(&mut self, buffer: FullBuffer) -> io::Result<()> {
        let Some(tracer) = self.session.tracer() else { return Ok(()) };
        tracer.finalization.wait_if_under_way();
        if let Some(clock) = &mut self.clock {
            tracer.synchronize(clock);
        }
        let mut scanned = HashSet::default();
        for execution in tracer.executions(self.session.sink(), &buffer) {
            let activity = execution.activity;
            // CUPTI runs on until it is finalized, and then hands over what is unfinished too.
            let is_cut_off = tracer.finalization.is_overtaken() && activity.end.0 == 0;
            if is_cut_off || tracer.finalization.has_begun() && activity.correlation.is_after(self.last_call) {
                continue;
            }
            self.execution(execution, &mut scanned)?;
        }
        tracer.pool.recycle(buffer);
        Ok(())
    }

    /// `scanned` holds the kernels whose code is known to be written.
    #[inline]
    fn execution(&mut self, execution: Execution, scanned: &mut HashSet<TextId>) -> io::Result<()> {
        let Execution { mut job, name: text, place, mut activity } = execution;
        if let Job::Kernel { name, .. } = &mut job {
            *name = self.name(text)?;
            if scanned.insert(*name) {
                self.machine_code(*name, self.session.recorder.kernel_names.code.variants(text))?;
            }
        }
        activity.work = self.work(job, Some(place))?;
        if let Some(clock) = &self.clock {
            clock.convert([&mut activity.start, &mut activity.end]);
        }
        self.writer.activity(activity)
    }

    /// Writes the versions of a kernel that are new. Triton loads one after another under the same name.
    fn machine_code(&mut self, name: TextId, variants: Vec<(u32, Vec<u16>)>) -> io::Result<()> {
        let written = self.variants.get(&name).copied().unwrap_or(0);
        remember(&mut self.variants, name, variants.len());
        let record = |(architecture, opcodes)| Record::MachineCode(MachineCode { name, architecture, opcodes });
        variants.into_iter().skip(written).try_for_each(|variant| self.writer.record(&record(variant)))
    }

    fn api(&mut self, api: Api) -> io::Result<TextId> {
        if let Some(id) = self.apis.get(&api) {
            return Ok(*id);
        }
        let id = self.name(self.session.tracer().map_or("", |tracer| tracer.api_name(api)).as_bytes())?;
        self.apis.insert(api, id);
        Ok(id)
    }

    fn name(&mut self, text: &[u8]) -> io::Result<TextId> {
        let key = Key::of(text);
        if let Some(id) = self.names.get(&key).copied().or(text.is_empty().then_some(TextId::NONE)) {
            return Ok(id);
        }
        let id = TextId(self.session.sink().ids.fresh());
        self.writer.record(&Record::Text(Text { id, bytes: text[..text.len().min(MAX_TEXT_BYTES)].to_vec() }))?;
        remember(&mut self.names, key, id);
        Ok(id)
    }

    fn work(&mut self, job: Job, place: Option<Place>) -> io::Result<WorkId> {
        if let Some(id) = self.works.get(&(job, place)) {
            return Ok(*id);
        }
        let id = WorkId::new(self.session.sink().ids.fresh(), matches!(job, Job::Kernel { .. }));
        self.writer.record(&Record::Work(Work { id, job, place }))?;
        remember(&mut self.works, (job, place), id);
        Ok(id)
    }
}

fn remember<K: Eq + std::hash::Hash, V>(table: &mut HashMap<K, V>, key: K, value: V) {
    if table.len() >= TABLE_ENTRIES {
        table.clear();
    }
    table.insert(key, value);
}
