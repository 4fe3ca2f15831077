use kerntap_analysis::Filter;
use kerntap_ledger::Change;
use kerntap_trace::{
    Allocator, HeldBlocks, HolderId, LayerId, MemoryCategory, MemoryFailure, MemoryFloor, MemoryHolder, MemorySnapshot,
    MemoryTotals, Nanos, Note, NoteId, Record, SiteId, SnapshotReason,
};
use serde_json::json;

use crate::program::{CAPACITY, FIRST_LAYER, IN_FIRST_LAYER, IN_SECOND_LAYER, MB, PID, Program};

fn training() -> Program {
    let mut program = Program::new();
    let weight = program.tensor(2, 300 * MB);
    program.apply(Change::Parameter { address: weight.address, layer: FIRST_LAYER, bytes: None }, 0);
    program.steps(10, |program, step| {
        if step == 0 {
            program.tensor(IN_FIRST_LAYER, 30 * MB);
        }
        let outputs = [program.tensor(IN_FIRST_LAYER, 200 * MB), program.tensor(IN_SECOND_LAYER, 100 * MB)];
        outputs.into_iter().for_each(|block| program.free(block));
    });
    program
}

#[test]
fn the_rows_add_up_to_the_peak_and_a_workspace_is_no_activation() {
    let trace = training().exit(0);
    let expected = json!([
        ["layers.0", 2, "parameters", 300 * MB, 0],
        ["layers.0", 10, "activations", 200 * MB, 0],
        ["layers.1", 11, "activations", 100 * MB, 0],
        ["layers.0", 10, "other", 30 * MB, 0],
    ]);
    assert_eq!(trace.rows("memory", &["layer", "line", "category", "bytes", "growth_bytes"]), expected);
    let memory = trace.memory();
    assert_eq!([&memory["peak_bytes"], &memory["device_bytes"], &memory["growth_bytes"]], [630 * MB, CAPACITY, 0]);
    assert!(trace.text("summary").contains("Memory peak 630 MB of 10.0 GB, not growing"));
    let text = trace.text("memory");
    assert!(text.find("Alive at the peak").unwrap() < text.find("layers.1  train.py:11").unwrap());
}

#[test]
fn the_text_folds_numbered_layers() {
    let mut program = Program::new();
    for layer in [FIRST_LAYER, LayerId(FIRST_LAYER.0 + 1)] {
        let address = program.tensor(2, 300 * MB).address;
        program.apply(Change::Parameter { address, layer, bytes: None }, 0);
    }
    assert!(program.exit(0).text("memory").contains("layers.*  train.py:2  parameters  600 MB"));
}

#[test]
fn a_backward_pass_has_the_layer_and_line_of_its_forward_op() {
    let mut program = Program::new();
    program.tensor_in_backward_of(IN_SECOND_LAYER, MB);
    assert_eq!(program.exit(0).rows("memory", &["layer", "line"]), json!([["layers.1", 11]]));
}

#[test]
fn what_no_block_accounts_for_is_one_row() {
    for (is_attached, name) in [(false, "(not tracked)"), (true, "(before attach)")] {
        let mut program = Program::new();
        program.records.extend(is_attached.then(|| Record::Note(Note::new(NoteId::LateStart, "attached"))));
        program.unseen_tensor(9 * MB);
        program.tensor(2, MB);
        let rows = program.exit(0).rows("memory", &["layer", "bytes", "blocks"]);
        assert_eq!(rows, json!([[name, 9 * MB, null], ["(other)", MB, 1]]));
    }
}

#[test]
fn a_filter_narrows_the_rows_or_says_that_it_cannot() {
    let trace = training().exit(0);
    let view = |filter: Filter| {
        let document = trace.json("memory", &filter);
        (document["rows"].as_array().unwrap().len(), document["health"]["notes"][0]["id"].clone())
    };
    assert_eq!(view(Filter { layer: "layers.1".parse().ok(), ..Filter::default() }), (1, json!(null)));
    assert_eq!(view(Filter { device: Some(1), ..Filter::default() }), (0, json!("nothing-selected")));
    assert_eq!(view(Filter { kernels: "none".parse().ok(), ..Filter::default() }), (4, json!("ignored-option")));
}

#[test]
fn a_trace_without_memory_records_says_so() {
    let mut program = Program::new();
    program.steps(10, |_, _| {});
    let trace = program.exit(0);
    assert_eq!(trace.memory(), json!(null));
    assert!(!trace.text("summary").contains("Memory"));
    assert_eq!(trace.json("memory", &Filter::default())["health"]["notes"][0]["id"], "no-memory");
}

#[test]
fn a_program_that_only_allocates_has_a_peak_and_unknown_growth() {
    let mut program = Program::new();
    program.malloc(64 * MB);
    let trace = program.exit(0);
    assert!(trace.text("summary").contains("Memory peak 64.0 MB"));
    assert_eq!(trace.rows("memory", &["allocator", "block_bytes", "growth_bytes"]), json!([["driver", 64 * MB, null]]));
}

#[test]
fn the_context_is_what_remains_of_a_steady_reading() {
    let parts = |used: u64, processes: &[(u32, u64)]| {
        let mut program = Program::new();
        program.reserve(1000 * MB);
        program.tensor(2, 800 * MB);
        program.read_usage(used * MB, processes);
        let trace = program.exit(0);
        trace.text("summary");
        let memory = trace.memory();
        json!([memory["context_bytes"], memory["other_process_bytes"]])
    };
    assert_eq!(parts(3500, &[(PID, 1500 * MB), (7, 2000 * MB)]), json!([500 * MB, 2000 * MB]));
    // In a container, NVML has the host's pids.
    assert_eq!(parts(1550, &[(4242, 1500 * MB)]), json!([500 * MB, 50 * MB]));
    assert_eq!(parts(900, &[]), json!([null, null]));
    assert_eq!(parts(9000, &[]), json!([null, null]));
}

#[test]
fn absurd_records_are_bounded() {
    let (mut program, holder, most) = (Program::new(), HolderId(9), u64::MAX);
    program.steps(10, |_, _| {});
    let (allocator, site) = (Allocator::PyTorch, SiteId(999));
    let totals = MemoryTotals { tensor_bytes: most, reserved_bytes: Some(most), driver_bytes: most };
    let (category, alive) = (MemoryCategory::Activations, (Nanos(most), Nanos(0)));
    let blocks = vec![HeldBlocks { holder, category, layer: None, bytes: most, blocks: most, alive }; 3];
    let (time, free_bytes) = (Nanos(most), Some(most));
    let snapshot = |reason| MemorySnapshot { device: 0, allocator, reason, time, totals, blocks: blocks.clone() };
    program.records.extend([
        Record::MemoryHolders(vec![MemoryHolder {
            id: holder,
            device: 0,
            allocator,
            site,
            forward_site: site,
            block_bytes: None,
        }]),
        Record::MemorySnapshot(snapshot(SnapshotReason::Peak)),
        Record::MemorySnapshot(snapshot(SnapshotReason::Failure)),
        Record::MemoryFloors([0, most].map(|time| MemoryFloor { holder, time: Nanos(time), bytes: most }).into()),
        Record::MemoryFailure(MemoryFailure { holder, time, requested_bytes: most, totals, free_bytes, number: most }),
    ]);
    let trace = program.exit(1);
    assert!(trace.text("summary").contains("Out of memory"));
    assert_eq!(trace.rows("memory", &["bytes"]), json!([[trace.memory()["peak_bytes"]]]));
}
