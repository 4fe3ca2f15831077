//! Several ranks.

use kerntap_trace::{Exit, ProgressReason, Record};
use serde_json::Value;

use crate::program::{Program, Report, SECOND, stream};

const ALL_REDUCE: &str = "ncclDevKernel_AllReduce";
const WAIT: u64 = 10 * SECOND;

fn after(rank: u32, kernels: &[&'static str]) -> Program {
    let mut program = Program::new(rank);
    kernels.iter().for_each(|name| _ = program.run(name, 7));
    program
}

fn stuck_in(mut program: Program, collective: &'static str) -> Program {
    let (finished, marker) = (program.now, program.launch(collective, 7));
    program.now += WAIT;
    program.progress(ProgressReason::Stuck, &[stream(7, finished, Some(marker), WAIT)]);
    program
}

#[test]
fn waiting_for_a_rank_that_still_launches_is_no_alarm() {
    for is_evaluating in [true, false] {
        let mut other = after(0, &[ALL_REDUCE]);
        other.now += WAIT;
        if is_evaluating {
            other.run("evaluate", 7);
        }
        other.progress(ProgressReason::Asked, &[]);
        let report = Report::of([other, stuck_in(after(1, &[ALL_REDUCE]), ALL_REDUCE)]);
        let names_it = report.alarm().map(|alarm| alarm.contains("Rank 0 never reached"));
        assert_eq!(names_it, (!is_evaluating).then_some(true));
        assert_eq!(report.json("summary")["ending"]["cause"].is_null(), is_evaluating);
    }
}

#[test]
fn a_rank_that_has_exited_is_named() {
    let mut other = after(1, &[ALL_REDUCE]);
    other.add(Record::ProcessExit(Exit::Status(1)));
    other.end();
    let alarm = Report::of([stuck_in(after(0, &[ALL_REDUCE]), ALL_REDUCE), other]).alarm().unwrap();
    assert!(alarm.contains("Rank 1 never reached the collective: it has exited with status 1."), "{alarm}");
}

#[test]
fn the_majority_tells_which_rank_deviates_unless_there_is_a_pipeline() {
    for (before, deviant) in [(ALL_REDUCE, Value::from(0)), ("ncclDevKernel_SendRecv", Value::Null)] {
        let collective = |rank| if rank == 0 { "ncclDevKernel_Broadcast" } else { "ncclDevKernel_AllGather" };
        let report = Report::of([0, 1, 2].map(|rank| stuck_in(after(rank, &[before]), collective(rank))));
        assert_eq!(report.json("unfinished")["mismatch"]["rank"], deviant);
    }
}

#[test]
fn the_first_fault_leads() {
    let faulting = |rank, delay| {
        let mut program = after(rank, &[ALL_REDUCE]);
        program.now += delay;
        program.launch("faulty", 7);
        program.fault();
        program
    };
    assert_eq!(Report::of([faulting(0, SECOND), faulting(1, 0)]).json("summary")["ending"]["rank"], 1);
}
