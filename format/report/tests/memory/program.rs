//! A made-up program whose allocations go through the real ledger into a trace.

use kerntap_analysis::{Filter, Selection};
use kerntap_ledger::{Change, Ledger, Phase, Requester};
use kerntap_report::{Format, Request, VIEWS};
use kerntap_trace::{
    Activity, Call, Correlation, Device, DeviceUsage, Exit, Job, Layer, LayerId, Mode, Nanos, Origin, Place, Process,
    Record, Site, SiteId, SourceId, StackFrame, Text, TextId, ThreadId, UsageReading, Window, Work, WorkId, Writer,
};
use serde_json::Value;

pub const MB: u64 = 1_000_000;
pub const CAPACITY: u64 = 10_000 * MB;
pub const PID: u32 = 100;
const US: u64 = 1000;
const START: u64 = 1_000_000 * US;
const THREAD: ThreadId = ThreadId(1);
const UUID: [u8; 16] = [7; 16];

/// The lines of `train.py`. Line 10 is in the module `layers.0`, and line 11 in `layers.1`.
const LINES: std::ops::Range<u32> = 1..20;
pub const IN_FIRST_LAYER: u32 = 10;
pub const IN_SECOND_LAYER: u32 = 11;
pub const FIRST_LAYER: LayerId = LayerId(3);

#[derive(Clone, Copy)]
pub struct Block {
    pub address: u64,
    bytes: u64,
}

pub struct Program {
    pub records: Vec<Record>,
    ledger: Ledger,
    now: u64,
    launches: u32,
    next_address: u64,
    tensor_bytes: u64,
    readings: Vec<UsageReading>,
}

impl Program {
    pub fn new() -> Self {
        let names = ["cuLaunchKernel", "forward", "update", "train.py", "Net", "layers", "Linear", "0", "1"];
        let text = |name| TextId(1 + names.iter().position(|known| *known == name).unwrap() as u32);
        let device = Device { uuid: Some(UUID), memory_bytes: Some(CAPACITY), ..Device::default() };
        let mut records = vec![
            Record::Process(Process { pid: PID, start: Nanos(START), ..Process::default() }),
            Record::Mode(Mode::Trace { cupti_path: Vec::new(), cupti_version: 0 }),
            Record::Window(Window::Opened(Nanos(START))),
            Record::Device(device),
        ];
        records.extend(names.map(|name| Record::Text(Text { id: text(name), bytes: name.into() })));
        let modules =
            [(None, "Net"), (Some((1, "layers")), "Net"), (Some((2, "0")), "Linear"), (Some((2, "1")), "Linear")];
        for (id, (parent, class)) in (1..).zip(modules) {
            let parent = parent.map(|(parent, name)| (LayerId(parent), text(name)));
            records.push(Record::Layer(Layer { id: LayerId(id), parent, class: text(class) }));
        }
        for line in LINES {
            let frames = vec![StackFrame { file: text("train.py"), function: text("forward"), line }];
            let layer = [IN_FIRST_LAYER, IN_SECOND_LAYER].contains(&line).then(|| (LayerId(line - 7), 0));
            records.push(Record::Site(Site { id: SiteId(line), frames, layer, forward_thread: None }));
        }
        for (id, name) in [(1, text("forward")), (2, text("update"))] {
            let (grid, block) = ([1; 3], [1; 3]);
            let job =
                Job::Kernel { name, grid, block, dynamic_shared_bytes: 0, static_shared_bytes: None, registers: None };
            let place = Some(Place { device: 0, context: 1, stream: 7 });
            records.push(Record::Work(Work { id: WorkId::new(id, true), job, place }));
        }
        let (ledger, readings) = (Ledger::default(), Vec::new());
        Self { records, ledger, now: START, launches: 0, next_address: 1 << 40, tensor_bytes: 0, readings }
    }

    /// Line 0 stands for a thread without Python.
    pub fn apply(&mut self, change: Change, line: u32) {
        let phase = if [IN_FIRST_LAYER, IN_SECOND_LAYER].contains(&line) { Phase::Forward } else { Phase::Other };
        self.apply_as(change, Requester { thread: THREAD, site: SiteId(line), forward_site: SiteId(0), phase });
    }

    fn apply_as(&mut self, change: Change, requester: Requester) {
        self.now += US;
        self.ledger.apply(change, &requester, Nanos(self.now));
    }

    fn new_block(&mut self, bytes: u64) -> Block {
        self.next_address += bytes;
        Block { address: self.next_address - bytes, bytes }
    }

    fn new_tensor(&mut self, bytes: u64) -> (Block, Change) {
        let block = self.new_block(bytes);
        self.tensor_bytes += bytes;
        (block, Change::TensorAllocated { device: 0, address: block.address, bytes, total: Some(self.tensor_bytes) })
    }

    pub fn tensor(&mut self, line: u32, bytes: u64) -> Block {
        let (block, change) = self.new_tensor(bytes);
        self.apply(change, line);
        block
    }

    pub fn tensor_in_backward_of(&mut self, line: u32, bytes: u64) {
        let (_, change) = self.new_tensor(bytes);
        let forward_site = SiteId(line);
        self.apply_as(change, Requester { thread: ThreadId(2), site: SiteId(1), forward_site, phase: Phase::Backward });
    }

    /// Only PyTorch's total shows these bytes.
    pub fn unseen_tensor(&mut self, bytes: u64) {
        self.tensor_bytes += bytes;
    }

    pub fn free(&mut self, block: Block) {
        self.tensor_bytes -= block.bytes;
        self.apply(Change::TensorFreed { device: 0, address: block.address, total: self.tensor_bytes }, 0);
    }

    pub fn reserve(&mut self, bytes: u64) {
        self.apply(Change::Reserved { device: 0, bytes }, 0);
    }

    pub fn malloc(&mut self, bytes: u64) {
        let address = self.new_block(bytes).address;
        self.apply(Change::DriverAllocated { device: 0, address, bytes, context: 1 }, 0);
    }

    pub fn fail(&mut self, line: u32, bytes: u64, free_bytes: u64) {
        let (total, free_bytes) = (Some(self.tensor_bytes), Some(free_bytes));
        self.apply(Change::TensorFailed { device: 0, bytes, total, free_bytes }, line);
    }

    /// Each step launches a kernel, runs `body`, and launches another.
    pub fn steps(&mut self, count: u64, mut body: impl FnMut(&mut Self, u64)) {
        for step in 0..count {
            self.launch(1, IN_FIRST_LAYER);
            body(self, step);
            self.launch(2, 12);
        }
    }

    pub fn launch(&mut self, work: u32, line: u32) {
        self.launches += 1;
        let (correlation, start, end) = (Correlation(self.launches), Nanos(self.now + US), Nanos(self.now + 5 * US));
        let origin = Origin { site: SiteId(line), ..Origin::default() };
        self.records.push(Record::Calls(vec![Call {
            name: TextId(1),
            thread: THREAD,
            correlation,
            start,
            end,
            origin,
        }]));
        self.now += 1000 * US;
        let work = WorkId::new(work, true);
        let activity = Activity { work, correlation, start: end, end: Nanos(self.now), graph_node: 0 };
        self.records.push(Record::Activities(vec![activity]));
    }

    /// The launcher asks NVML in the middle of a pause.
    pub fn read_usage(&mut self, used_bytes: u64, processes: &[(u32, u64)]) {
        self.now += 100_000 * US;
        let during = (Nanos(self.now), Nanos(self.now + US));
        self.readings.push(UsageReading { during, used_bytes, processes: processes.to_vec() });
        self.now += 100_000 * US;
    }

    pub fn exit(mut self, status: u8) -> Trace {
        let folder = tempfile::tempdir().unwrap();
        let create = |name| Writer::new(std::fs::File::create(folder.path().join(name)).unwrap(), SourceId::fresh());
        let mut writer = create("process.ktap").unwrap();
        self.records.extend(self.ledger.take_records(Nanos(self.now), true));
        self.records.push(Record::ProcessExit(Exit::Status(status)));
        let usage =
            DeviceUsage { uuid: UUID, used_before: Some(50 * MB), readings: self.readings, boot_id: Vec::new() };
        self.records.push(Record::DeviceUsage(usage));
        self.records.iter().for_each(|record| writer.record(record).unwrap());
        writer.end(Nanos(self.now + US)).unwrap();
        Trace(kerntap_analysis::load(&[folder.path().join("process.ktap")], |_, _| {}).unwrap())
    }
}

pub struct Trace(kerntap_analysis::Profile);

impl Trace {
    pub fn render(&self, view: &str, format: Format, filter: &Filter) -> String {
        let view = VIEWS.iter().find(|known| known.name == view).unwrap();
        let (request, mut out) = (Request { view, format, top: None, width: None, source: "run" }, Vec::new());
        kerntap_report::write(&Selection::new(&self.0, filter), &request, &mut out).unwrap();
        String::from_utf8(out).unwrap()
    }

    pub fn text(&self, view: &str) -> String {
        let text = self.render(view, Format::Text, &Filter::default());
        println!("{text}");
        text
    }

    pub fn json(&self, view: &str, filter: &Filter) -> Value {
        serde_json::from_str(&self.render(view, Format::Json, filter)).unwrap()
    }

    /// The summary's `memory`.
    pub fn memory(&self) -> Value {
        self.json("summary", &Filter::default())["memory"].take()
    }

    /// Some keys of each row of a view.
    pub fn rows(&self, view: &str, keys: &[&str]) -> Value {
        let document = self.json(view, &Filter::default());
        let pick = |row: &Value| keys.iter().map(|key| row[key].clone()).collect::<Value>();
        document["rows"].as_array().unwrap().iter().map(pick).collect()
    }
}
