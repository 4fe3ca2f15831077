//! Writes the trace of a made-up process, and reports on several of them.

use std::collections::HashMap;

use kerntap_analysis::{Filter, Profile, Selection};
use kerntap_report::{Format, Request, VIEWS};
use kerntap_trace::{
    Activity, Call, Correlation, GpuFault, Job, Launched, Mode, Nanos, Place, Process, Progress, ProgressReason,
    Record, SiteId, SourceId, StreamProgress, Text, TextId, ThreadId, Window, Work, WorkId, Writer,
};
use serde_json::Value;

pub const MS: u64 = 1_000_000;
pub const SECOND: u64 = 1000 * MS;
const CALL: TextId = TextId(1);

#[derive(Default)]
pub struct Program {
    pub now: u64,
    records: Vec<Record>,
    works: HashMap<(&'static str, u32, u32), WorkId>,
    launches: u32,
}

fn place(stream: u32) -> Place {
    Place { device: 0, context: 1, stream }
}

/// `next_marker` is the last launch before the first marker that was not reached.
pub fn stream(number: u32, finished_until: u64, next_marker: Option<u64>, stalled_ns: u64) -> StreamProgress {
    let (finished_until, next_marker) = (Nanos(finished_until), next_marker.map(Nanos));
    StreamProgress { place: place(number), finished_until, next_marker, stalled_ns, has_markers: true }
}

impl Program {
    pub fn new(rank: u32) -> Self {
        let environment = vec![("RANK".into(), rank.to_string().into())];
        let process = Process { pid: 100 + rank, environment, start: Nanos(SECOND), ..Process::default() };
        let records = vec![
            Record::Process(process),
            Record::Mode(Mode::Trace { cupti_path: Vec::new(), cupti_version: 0 }),
            Record::Window(Window::Opened(Nanos(SECOND))),
            Record::Text(Text { id: CALL, bytes: "cuLaunchKernel".into() }),
        ];
        Self { now: SECOND, records, ..Self::default() }
    }

    pub fn add(&mut self, record: Record) {
        self.records.push(record);
    }

    fn work(&mut self, name: &'static str, stream: u32, blocks: u32) -> WorkId {
        let number = self.works.len() as u32 + 2;
        *self.works.entry((name, stream, blocks)).or_insert_with(|| {
            let (id, text, grid) = (WorkId::new(number, true), TextId(number), [blocks; 3]);
            let kernel = Job::Kernel {
                name: text,
                grid,
                block: grid,
                dynamic_shared_bytes: 0,
                static_shared_bytes: None,
                registers: None,
            };
            let job = if name == "graph" { Job::Graph { id: 1 } } else { kernel };
            self.records.push(Record::Text(Text { id: text, bytes: name.into() }));
            self.records.push(Record::Work(Work { id, job, place: Some(place(stream)) }));
            id
        })
    }

    /// A launch that CUPTI says nothing of. Returns its time.
    pub fn launch(&mut self, name: &'static str, stream: u32) -> u64 {
        (self.now, self.launches) = (self.now + MS, self.launches + 1);
        let (correlation, start, work) = (Correlation(self.launches), Nanos(self.now), self.work(name, stream, 0));
        let call =
            Call { name: CALL, thread: ThreadId(1), correlation, start, end: Nanos(start.0 + 5), ..Call::default() };
        self.records.extend([Record::Calls(vec![call]), Record::Launched(vec![Launched { correlation, work }])]);
        self.now
    }

    /// A launch that finishes, with CUPTI's record of it.
    pub fn run(&mut self, name: &'static str, stream: u32) -> u64 {
        let time = self.launch(name, stream);
        self.report_last(name, stream, 1, time + 10);
        time
    }

    /// CUPTI's record of the last launch. A start of zero stands for no times.
    pub fn report_last(&mut self, name: &'static str, stream: u32, blocks: u32, start: u64) {
        let (work, correlation) = (self.work(name, stream, blocks), Correlation(self.launches));
        let (start, end) = (Nanos(start), Nanos(if start == 0 { 0 } else { start + MS / 2 }));
        self.add(Record::Activities(vec![Activity { work, correlation, start, end, graph_node: 0 }]));
    }

    pub fn progress(&mut self, reason: ProgressReason, streams: &[StreamProgress]) {
        let (time, streams) = (Nanos(self.now), streams.to_vec());
        self.add(Record::Progress(Progress { time, reason, streams, waits: Vec::new(), stacks: Vec::new() }));
    }

    pub fn fault(&mut self) {
        self.now += MS;
        self.add(Record::GpuFault(GpuFault {
            code: 700,
            name: "CUDA_ERROR_ILLEGAL_ADDRESS".into(),
            device: Some(0),
            call: "cuStreamSynchronize".into(),
            kernel: TextId::NONE,
            thread: ThreadId(1),
            time: Nanos(self.now),
            site: SiteId::default(),
        }));
    }

    pub fn end(&mut self) {
        self.add(Record::End(Nanos(self.now + MS)));
    }
}

pub struct Report(Profile);

impl Report {
    pub fn of<const N: usize>(programs: [Program; N]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let paths: Vec<_> = (0..N).map(|index| folder.path().join(format!("{index}.ktap"))).collect();
        for (program, path) in programs.iter().zip(&paths) {
            let mut writer = Writer::new(std::fs::File::create(path).unwrap(), SourceId::fresh()).unwrap();
            program.records.iter().for_each(|record| writer.record(record).unwrap());
            writer.flush().unwrap();
        }
        Self(kerntap_analysis::load(&paths, |_, _| {}).unwrap())
    }

    fn render(&self, view: &str, format: Format) -> String {
        let view = VIEWS.iter().find(|known| known.name == view).unwrap();
        let (request, mut out) = (Request { view, format, top: None, width: None, source: "job" }, Vec::new());
        kerntap_report::write(&Selection::new(&self.0, &Filter::default()), &request, &mut out).unwrap();
        String::from_utf8(out).unwrap()
    }

    pub fn screen(&self) -> String {
        self.render("summary", Format::Text)
    }

    pub fn json(&self, view: &str) -> Value {
        serde_json::from_str(&self.render(view, Format::Json)).unwrap()
    }

    /// The name and the state of each unfinished launch.
    pub fn unfinished(&self) -> Vec<String> {
        let row = |row: &Value| format!("{} {}", row["name"].as_str().unwrap(), row["state"].as_str().unwrap());
        self.json("unfinished")["rows"].as_array().unwrap().iter().map(row).collect()
    }

    pub fn alarm(&self) -> Option<String> {
        kerntap_report::stuck_alarm(&Selection::new(&self.0, &Filter::default()), None)
    }
}
