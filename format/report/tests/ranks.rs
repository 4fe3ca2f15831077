//! The ranks view, on made-up jobs whose waits are known.

use std::path::PathBuf;

use kerntap_analysis::{Filter, Selection};
use kerntap_report::{Format, Request, VIEWS};
use kerntap_trace::{
    Activity, Call, CopyDirection, Correlation, Job, Memory, Mode, Nanos, Place, Process, Record, SourceId, Text,
    TextId, ThreadId, Window, Work, WorkId, Writer,
};
use serde_json::Value;

const US: u64 = 1000;
const MS: u64 = 1000 * US;
const TRANSFER: u64 = 2 * MS;
const START: u64 = 1000 * MS;

#[derive(Clone, Copy)]
struct Plan {
    /// What each rank computes for in a step.
    compute_ms: &'static [u64],
    /// How far each rank's wall clock is ahead of the one before. With any, each has a host of its own.
    skew: u64,
    /// The steps that the last rank's recording misses at the start.
    missed: u64,
    through_host: bool,
}

const NCCL: Plan = Plan { compute_ms: &[10, 10, 16, 10], skew: 0, missed: 0, through_host: false };

fn write_rank(plan: Plan, rank: usize, path: &PathBuf) {
    let mut writer = Writer::new(std::fs::File::create(path).unwrap(), SourceId::fresh()).unwrap();
    let host = format!("node{}", if plan.skew > 0 { rank } else { 0 }).into_bytes();
    let process = Process {
        boot_id: host.clone(),
        host,
        pid: 100 + rank as u32,
        environment: vec![("SLURM_PROCID".into(), rank.to_string().into())],
        start: Nanos(START),
        start_unix: 1_700_000_000 * 1000 * MS + plan.skew * rank as u64,
        ..Process::default()
    };
    let kernel = |name| Job::Kernel {
        name: TextId(name),
        grid: [1; 3],
        block: [1; 3],
        dynamic_shared_bytes: 0,
        static_shared_bytes: None,
        registers: None,
    };
    let copy = |direction| Job::Copy { direction, from: Memory::Pinned, to: Memory::Device, bytes: 4096 };
    let jobs = [kernel(2), kernel(3), kernel(4), copy(CopyDirection::DeviceToHost), copy(CopyDirection::HostToDevice)];
    let id = |job: usize| WorkId::new(10 + job as u32, job < 3);
    let names = ["cuLaunchKernel", "compute", "ncclDevKernel_AllReduce_Sum_f32", "update", "cudaMemcpyAsync"];
    let texts = (1..).zip(names).map(|(id, name)| Record::Text(Text { id: TextId(id), bytes: name.into() }));
    let place = Some(Place { device: 0, context: 1, stream: 7 });
    let works = (0..).zip(jobs).map(|(index, job)| Record::Work(Work { id: id(index), job, place }));
    let mode = Record::Mode(Mode::Trace { cupti_path: Vec::new(), cupti_version: 0 });
    let opening = [Record::Process(process), mode, Record::Window(Window::Opened(Nanos(START)))];
    opening.into_iter().chain(texts).chain(works).for_each(|record| writer.record(&record).unwrap());

    let (mut now, mut calls) = (START + MS, 0);
    for step in 0..30 {
        let arrives = now + plan.compute_ms[rank] * MS;
        let leaves = now + plan.compute_ms.iter().max().unwrap() * MS + TRANSFER;
        let meeting = match plan.through_host {
            true => vec![(3, arrives - US, arrives), (4, leaves, leaves + US)],
            false => vec![(1, arrives, leaves)],
        };
        let ops = [vec![(0, now, arrives - US)], meeting, vec![(2, leaves + US, leaves + MS)]].concat();
        for (job, start, end) in ops.into_iter().filter(|_| rank + 1 < plan.compute_ms.len() || step >= plan.missed) {
            calls += 1;
            let (correlation, name) = (Correlation(calls), TextId(if job < 3 { 1 } else { 5 }));
            let call = Call {
                name,
                thread: ThreadId(1),
                correlation,
                start: Nanos(start - 500),
                end: Nanos(start),
                ..Call::default()
            };
            writer.call(call).unwrap();
            writer
                .activity(Activity { work: id(job), correlation, start: Nanos(start), end: Nanos(end), graph_node: 0 })
                .unwrap();
        }
        // No two steps of a real job take the same time.
        now = leaves + MS + step * step * 7919 % 300 * US;
    }
    writer.end(Nanos(now)).unwrap();
}

fn report(plan: Plan, view: &str, format: Format, filter: &Filter) -> String {
    let folder = tempfile::tempdir().unwrap();
    let paths: Vec<_> = (0..plan.compute_ms.len()).map(|rank| folder.path().join(format!("{rank}.ktap"))).collect();
    paths.iter().enumerate().for_each(|(rank, path)| write_rank(plan, rank, path));
    let profile = kerntap_analysis::load(&paths, |_, _| {}).unwrap();
    let view = VIEWS.iter().find(|known| known.name == view).unwrap();
    let (request, mut out) = (Request { view, format, top: None, width: None, source: "job" }, Vec::new());
    kerntap_report::write(&Selection::new(&profile, filter), &request, &mut out).unwrap();
    String::from_utf8(out).unwrap()
}

fn column(plan: Plan, key: &str, filter: &Filter) -> Value {
    let document: Value = serde_json::from_str(&report(plan, "ranks", Format::Json, filter)).unwrap();
    document["rows"].as_array().unwrap().iter().map(|row| row[key].clone()).collect()
}

#[track_caller]
fn check(plan: Plan, key: &str, expected: impl Into<Value>) {
    assert_eq!(column(plan, key, &Filter::default()), expected.into(), "{key}");
}

#[test]
fn waiting_is_not_called_transfer() {
    for plan in [NCCL, Plan { through_host: true, ..NCCL }, Plan { missed: 3, ..NCCL }] {
        check(plan, "wait_ns", [6 * MS, 6 * MS, 0, 6 * MS]);
        check(plan, "transfer_ns", [TRANSFER; 4]);
        check(plan, "late_ns", [0, 0, 6 * MS, 0]);
        check(plan, "straggler", [false, false, true, false]);
    }
}

#[test]
fn hosts_whose_clocks_differ_by_several_steps_are_lined_up() {
    for missed in [0, 4] {
        let plan = Plan { skew: 47 * MS, missed, ..NCCL };
        check(plan, "clock_offset_ns", [0, 47 * MS, 94 * MS, 141 * MS]);
        check(plan, "wait_ns", [6 * MS, 6 * MS, 0, 6 * MS]);
    }
}

#[test]
fn equal_ranks_have_no_straggler_and_a_slow_half_has_several() {
    check(Plan { compute_ms: &[10, 10, 10], ..NCCL }, "straggler", [false; 3]);
    check(Plan { compute_ms: &[10, 10, 14, 14], ..NCCL }, "straggler", [false, false, true, true]);
}

#[test]
fn one_rank_is_still_judged_beside_the_others() {
    assert_eq!(column(NCCL, "wait_ns", &Filter { rank: Some(1), ..Filter::default() }), Value::from([6 * MS]));
}

#[test]
fn a_lone_rank_has_unknown_waits() {
    let alone = Plan { compute_ms: &[10], ..NCCL };
    ["wait_ns", "transfer_ns", "straggler"].into_iter().for_each(|key| check(alone, key, [Value::Null]));
    check(alone, "unpaired_ns", [TRANSFER]);
    assert!(report(alone, "ranks", Format::Text, &Filter::default()).contains("fewer than two"));
}

#[test]
fn the_summary_is_about_the_straggler() {
    let screen = report(NCCL, "summary", Format::Text, &Filter::default());
    assert!(screen.contains("This is rank 2 on GPU 0, the straggler"), "{screen}");
    assert!(screen.contains("6.00 ms per step: the other ranks wait for rank 2 on node0"), "{screen}");
}
