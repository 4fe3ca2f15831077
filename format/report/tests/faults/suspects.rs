//! One process.

use kerntap_trace::{Exit, ProgressReason, Record};
use serde_json::Value;

use crate::program::{MS, Program, Report, SECOND, stream};

const ADD: &str = "void at::native::add()";
const GATHER: &str = "void at::native::gather()";
const ALL_REDUCE: &str = "ncclDevKernel_AllReduce";

#[test]
fn a_launch_without_a_record_is_counted_once_and_an_empty_graph_is_not() {
    let mut program = Program::new(0);
    for index in 0..40_000 {
        _ = if index % 10_000 == 5 { program.launch("kernel", 7) } else { program.run("kernel", 7) };
    }
    program.launch("graph", 7);
    program.end();
    let report = Report::of([program]);
    let kernels = report.json("kernels");
    assert_eq!((kernels["rows"].as_array().unwrap().len(), &kernels["rows"][0]["calls"]), (1, &40_000.into()));
    assert!(report.screen().contains("40,000 kernels, 4 without times · "));
    assert!(report.screen().contains("4 kernels have no record from CUPTI"));
    assert_eq!(report.json("summary")["ending"]["cause"], Value::Null);
}

#[test]
fn suspects_are_ranked_by_what_is_new_and_an_idle_stream_comes_last() {
    let mut program = Program::new(0);
    program.launch("side_kernel", 9);
    let finished = [ADD, GATHER, "custom"].map(|name| program.run(name, 7))[2];
    program.now += 5 * SECOND;
    [ADD, GATHER, "custom"].into_iter().for_each(|name| _ = program.launch(name, 7));
    let marker = program.launch(ADD, 7);
    program.report_last(ADD, 7, 99, 0);
    program.launch(GATHER, 7);
    program.fault();
    program.progress(ProgressReason::Faulted, &[stream(7, finished, Some(marker), 0), stream(9, 0, None, 0)]);
    program.add(Record::ProcessExit(Exit::Status(0)));
    program.end();
    let report = Report::of([program]);
    let suspects = ["custom", ADD, GATHER, ADD, "side_kernel"].map(|name| format!("{name} suspect"));
    assert_eq!(report.unfinished(), [&suspects[..], &[format!("{GATHER} queued")]].concat());
    assert_eq!(report.json("unfinished")["rows"][1]["evidence"], Value::from(["new-shape"]));
    assert_eq!(report.json("summary")["ending"]["cause"], "gpu-fault");
    assert!(!report.screen().contains("zero or reversed"));
}

#[test]
fn a_launch_with_times_clears_those_before_it_even_if_the_markers_were_never_written() {
    let mut program = Program::new(0);
    program.launch("lost", 7);
    program.run("finished", 7);
    program.launch("faulty", 7);
    program.fault();
    assert_eq!(Report::of([program]).unfinished(), ["faulty culprit"]);
}

#[test]
fn a_stream_that_may_only_wait_ranks_lower_and_an_idle_one_is_left_out() {
    let mut program = Program::new(0);
    program.launch("idle", 5);
    let (spin, collective) = (program.launch("spin", 7), program.launch(ALL_REDUCE, 9));
    program.now += 3 * SECOND;
    let stalled = |number, marker| stream(number, 0, Some(marker), 3 * SECOND);
    program.progress(ProgressReason::Stuck, &[stream(5, 0, None, 0), stalled(7, spin), stalled(9, collective)]);
    let report = Report::of([program]);
    assert_eq!(report.unfinished(), ["spin suspect".to_owned(), format!("{ALL_REDUCE} suspect")]);
    assert!(report.alarm().unwrap().starts_with("GPU stuck (rank 0): a stream has made no progress for 3.00 s."));
}

#[test]
fn a_kill_during_a_stall_is_a_hang_only_if_the_stall_is_long() {
    for (signal, stalled_ns, cause) in
        [(9, 2 * SECOND, "gpu-stuck"), (9, 500 * MS, "signal"), (2, 2 * SECOND, "signal")]
    {
        let mut program = Program::new(0);
        let (finished, marker) = (program.run("set_up", 7), program.launch("solve", 7));
        program.now += stalled_ns;
        program.progress(ProgressReason::Stalled, &[stream(7, finished, Some(marker), stalled_ns)]);
        program.add(Record::CommandExit(Exit::Signal(signal)));
        let report = Report::of([program]);
        assert_eq!(report.json("summary")["ending"]["cause"], cause);
        assert_eq!(report.screen().contains("had been in solve"), cause == "signal");
        assert_eq!(report.alarm(), None);
    }
}

#[test]
fn a_failed_exit_during_a_stall_points_to_an_unseen_fault() {
    for (exit, is_suspected) in [(Exit::Status(1), true), (Exit::Signal(2), false)] {
        let mut program = Program::new(0);
        let (finished, marker) = (program.run("set_up", 7), program.launch("gather", 7));
        program.now += 500 * MS;
        program.progress(ProgressReason::Stalled, &[stream(7, finished, Some(marker), 500 * MS)]);
        program.add(Record::CommandExit(exit));
        let screen = Report::of([program]).screen();
        assert!(screen.contains("had been in gather"));
        assert_eq!(screen.contains("likely cause"), is_suspected);
    }
}
