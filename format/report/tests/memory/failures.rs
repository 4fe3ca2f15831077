use kerntap_ledger::Change;
use serde_json::{Value, json};

use crate::program::{FIRST_LAYER, IN_FIRST_LAYER, IN_SECOND_LAYER, MB, Program};

/// Sizes are in MB. Returns the cause and the screen.
fn die(mut program: Program, line: u32, requested: u64, free: u64) -> (Value, String) {
    program.fail(line, requested * MB, free * MB);
    let trace = program.exit(1);
    let failure = trace.memory()["failures"][0].take();
    assert_eq!(failure["fatal"], true);
    (failure["cause"].clone(), trace.text("summary"))
}

fn holding(line: u32, megabytes: u64) -> Program {
    let mut program = Program::new();
    program.tensor(line, megabytes * MB);
    program
}

#[test]
fn a_leak_that_kills_the_run_leads_the_screen() {
    let mut program = Program::new();
    program.steps(19, |program, _| _ = program.tensor(13, 500 * MB));
    let (cause, screen) = die(program, 13, 500, 100);
    assert_eq!(cause, "leak");
    assert_eq!(screen.lines().nth(2), Some("Out of memory in step 19: train.py:13 asked for 500 MB."));
    assert!(screen.contains("at train.py:13 by 500 MB per step"));
}

#[test]
fn a_smaller_leak_is_the_cause_only_if_the_step_is_like_the_earlier_ones() {
    for (held, requested, cause) in [(4000, 4000, "leak"), (7500, 4000, "batch")] {
        let mut program = Program::new();
        program.steps(15, |program, _| {
            program.tensor(13, 100 * MB);
            let outputs = [IN_FIRST_LAYER, IN_SECOND_LAYER].map(|line| program.tensor(line, 4000 * MB));
            outputs.into_iter().for_each(|block| program.free(block));
        });
        program.tensor(13, 100 * MB);
        program.tensor(IN_FIRST_LAYER, held * MB);
        assert_eq!(die(program, IN_SECOND_LAYER, requested, 7900 - held).0, cause);
    }
}

#[test]
fn fragmentation() {
    let mut program = holding(2, 5000);
    program.reserve(9400 * MB);
    let (cause, screen) = die(program, 3, 1000, 100);
    assert_eq!(cause, "fragmentation");
    assert!(screen.contains("expandable_segments:True"));
}

#[test]
fn the_largest_share_is_the_cause() {
    assert_eq!(die(holding(2, 10), 3, 20_000, 9500).0, "request-too-large");
    assert_eq!(die(holding(2, 1000), 3, 500, 100).0, "other-processes");
    assert_eq!(die(holding(IN_FIRST_LAYER, 9000), IN_SECOND_LAYER, 1000, 500).0, "batch");

    let mut program = holding(2, 1000);
    program.malloc(8400 * MB);
    assert_eq!(die(program, 3, 500, 100).0, "other-libraries");

    let mut program = holding(IN_FIRST_LAYER, 400);
    let weight = program.tensor(2, 9000 * MB);
    program.apply(Change::Parameter { address: weight.address, layer: FIRST_LAYER, bytes: None }, 0);
    assert_eq!(die(program, IN_SECOND_LAYER, 400, 100).0, "model");
}

#[test]
fn the_gaps_of_a_full_heap_are_not_the_cause() {
    let mut program = holding(IN_FIRST_LAYER, 9300);
    program.reserve(9500 * MB);
    assert_eq!(die(program, IN_SECOND_LAYER, 50, 10).0, "batch");
}

#[test]
fn without_evidence_the_cause_is_not_known() {
    let (cause, screen) = die(holding(2, 9400), 3, 500, 100);
    assert_eq!(cause, json!(null));
    assert!(screen.contains("The cause is not known"));
}

#[test]
fn a_limit_takes_the_place_of_the_capacity() {
    let (cause, screen) = die(holding(IN_FIRST_LAYER, 900), IN_SECOND_LAYER, 200, 4000);
    assert_eq!(cause, "batch");
    assert!(screen.contains("limited to less than 1.10 GB (set_per_process_memory_fraction)"));
    assert_eq!(die(holding(2, 900), 3, 200, 8000).0, "process-limit");
}

#[test]
fn a_failure_is_caught_if_the_program_goes_on_or_ends_well() {
    for (later_steps, status) in [(0, 0), (10, 0), (10, 1)] {
        let mut program = holding(2, 9000);
        program.fail(3, 2000 * MB, 500 * MB);
        program.steps(later_steps, |_, _| {});
        let trace = program.exit(status);
        let memory = trace.memory();
        assert_eq!(json!([memory["failure_count"], memory["failures"][0]["fatal"]]), json!([1, false]));
        let screen = trace.text("summary");
        assert!(screen.contains("caught 1 failed allocation") && !screen.contains("Out of memory"));
    }
}

#[test]
fn attempts_in_a_row_and_a_clean_up_are_one_death() {
    let mut program = holding(IN_FIRST_LAYER, 9000);
    program.fail(3, 5000 * MB, 500 * MB);
    program.steps(10, |_, _| {});
    [4000, 2000, 1000].into_iter().for_each(|size| program.fail(IN_SECOND_LAYER, size * MB, 500 * MB));
    program.launch(2, 15);
    let screen = program.exit(1).text("summary");
    assert!(screen.contains("layers.1 at train.py:11 asked for 1.00 GB, in the last of 3 attempts"));
    assert!(screen.contains("caught 1 failed allocation; it asked for 5.00 GB"));
}
