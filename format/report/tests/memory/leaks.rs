use std::collections::VecDeque;

use kerntap_analysis::Filter;
use serde_json::json;

use crate::program::{IN_FIRST_LAYER, MB, Program, Trace};

/// Each step also has a temporary, so that the ledger's stretches do not line up with the steps.
fn run(steps: u64, mut body: impl FnMut(&mut Program, u64)) -> Trace {
    let mut program = Program::new();
    program.steps(steps, |program, step| {
        let temporary = program.tensor(IN_FIRST_LAYER, 50 * MB);
        body(program, step);
        program.free(temporary);
    });
    program.exit(0)
}

#[test]
fn a_leak_has_its_line_and_its_exact_rate() {
    for steps in [8, 60, 3000] {
        let trace = run(steps, |program, _| _ = program.tensor(13, 2 * MB));
        assert_eq!(trace.memory()["growth_bytes"], 2 * MB, "{steps}");
        assert_eq!(trace.rows("advice", &["id", "line", "saving_ns"])[0], json!(["memory-growth", 13, null]));
    }
    let text = run(60, |program, _| _ = program.tensor(13, 2 * MB)).text("summary");
    assert!(
        text.contains("1. GPU memory grows by 2.00 MB per step, and the GPU will be full in about 4,900 more steps")
    );
}

#[test]
fn a_leak_in_every_tenth_step_is_spread_over_them() {
    let trace = run(300, |program, step| {
        if step % 10 == 0 {
            program.tensor(13, 20 * MB);
        }
    });
    assert_eq!(trace.memory()["growth_bytes"], 2 * MB);
}

#[test]
fn what_the_program_frees_as_it_exits_has_still_leaked() {
    let (mut program, mut kept) = (Program::new(), Vec::new());
    program.steps(50, |program, _| kept.push(program.tensor(13, MB)));
    kept.into_iter().for_each(|block| program.free(block));
    assert_eq!(program.exit(0).memory()["growth_bytes"], MB);
}

#[test]
fn one_tensor_that_grows_for_the_whole_run_is_a_leak() {
    let mut kept = None;
    let trace = run(100, |program, step| {
        if let Some(old) = kept.replace(program.tensor(13, (step + 1) * MB)) {
            program.free(old);
        }
    });
    assert_eq!(trace.memory()["growth_bytes"], MB);
}

#[test]
fn a_cache_that_is_released_is_no_leak() {
    for (steps, period) in [(100, 25), (90, 30), (100, 50), (2000, 20), (2000, 450)] {
        let mut cache = Vec::new();
        let trace = run(steps, |program, step| {
            if step % period == 0 {
                cache.drain(..).for_each(|block| program.free(block));
            }
            cache.push(program.tensor(13, MB));
        });
        assert_eq!(trace.memory()["growth_bytes"], 0, "{steps} steps, released every {period}");
    }
}

#[test]
fn a_queue_that_has_filled_up_is_no_leak() {
    for length in [8, 50, 80] {
        let mut queue = VecDeque::new();
        let trace = run(100, |program, _| {
            queue.push_back(program.tensor(13, MB));
            if queue.len() > length {
                program.free(queue.pop_front().unwrap());
            }
        });
        assert_eq!(trace.memory()["growth_bytes"], 0, "{length}");
    }
}

#[test]
fn a_tiny_leak_is_in_the_view_even_after_the_peak_but_is_no_advice() {
    let mut program = Program::new();
    let large = program.tensor(2, 500 * MB);
    program.free(large);
    program.steps(50, |program, _| _ = program.tensor(13, 256));
    let trace = program.exit(0);
    assert_eq!(trace.rows("memory", &["line", "bytes", "growth_bytes"]), json!([[2, 500 * MB, 0], [13, 0, 256]]));
    assert_eq!(trace.rows("advice", &["id"]), json!([]));
}

#[test]
fn without_python_a_leak_is_named_by_its_size() {
    let mut program = Program::new();
    program.steps(50, |program, _| program.malloc(4 << 20));
    let trace = program.exit(0);
    assert!(trace.text("advice").contains("4.19 MB per step, in blocks of 4,194,304 bytes"));

    let document = trace.json("summary", &Filter { no_steps: true, ..Filter::default() });
    assert_eq!(document["memory"]["growth_bytes"], json!(null));
    assert!(document["memory"]["leaked_bytes"].as_u64().unwrap() >= 40 * (4 << 20));
    assert_eq!(document["advice"][0]["id"], "memory-growth");
}
