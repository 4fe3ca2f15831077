//! The views of hardware counters, and what replay does to the others, on traces whose right answers are known.

mod recording;

use kerntap_analysis::StepFilter;
use kerntap_trace::{CounterKind, Disturbance, Nanos, Note, Record};

use self::recording::{Recording, THREAD, US};

const WARPS: &str = "sm__warps_active.avg.pct_of_peak_sustained_active";
const BYTES: &str = "dram__bytes.sum";

/// Ten steps of two kernels. Both are replayed in the first, and `second` again in the sixth, behind a long queue.
fn replayed() -> Recording {
    let mut trace = Recording::new(Some(CounterKind::Metrics), &["achieved_occupancy", BYTES]);
    trace.replay("set_up", "init", &[1], &[(BYTES, f64::NAN)]);
    for step in 0..10 {
        trace.now = if step == 5 { trace.gpu } else { trace.now };
        match step {
            0 => trace.replay("first", "a", &[0, 1], &[(WARPS, 25.0), (BYTES, 4096.0)]),
            _ => trace.launch("first", "a", 300 * US),
        }
        match step {
            0 | 5 => trace.replay("second", "b", &[0], &[(WARPS, 50.0 + 5.0 * f64::from(step))]),
            _ => trace.launch("second", "b", 100 * US),
        }
    }
    trace
}

#[test]
fn metrics_are_by_kernel_and_layer_on_their_scales() {
    let mut reports = replayed().finish();
    let keys = "name layer metric value unit min max invocations calls";
    let expected = [
        "first a achieved_occupancy 0.25 ratio 0.25 0.25 1 10",
        "first a dram__bytes.sum 4096.0 bytes 4096.0 4096.0 1 10",
        "second b achieved_occupancy 0.625 ratio 0.5 0.75 2 10",
        "set_up init dram__bytes.sum null bytes null null 1 1",
    ];
    assert_eq!(reports.rows("metrics", keys), expected);
    assert_eq!(reports.json("summary")["metrics"], reports.json("metrics")["rows"]);
    let screen = reports.text("summary");
    assert!(
        screen.contains("first a dram__bytes.sum 4.10 kB") && screen.contains("median of 8, excluding 2 disturbed")
    );
    reports.filter.steps = Some(StepFilter::Numbers(5..6));
    assert_eq!(reports.rows("metrics", "name value"), ["second 0.75"]);
    reports.filter.steps = Some(StepFilter::Steady);
    assert_eq!(reports.notes("metrics"), ["disturbed", "nothing-selected"]);
}

#[test]
fn a_replayed_launch_keeps_its_place_and_has_no_time() {
    let reports = replayed().finish();
    let step = |step: u64| {
        let (first, second) =
            (if step == 0 { "null" } else { "300000" }, if step.is_multiple_of(5) { "null" } else { "100000" });
        [format!("first {} a {step} {first}", step + 1), format!("second {} b {step} {second}", step + 1)]
    };
    let launches = reports.rows("launches", "name invocation layer step duration_ns");
    assert_eq!(launches[1..], (0..10).flat_map(step).collect::<Vec<_>>());
    let kernels = reports.rows("kernels", "name calls total_ns max_ns");
    assert_eq!(kernels, ["first 10 2700000 300000", "second 10 800000 100000", "set_up 1 null null"]);
    assert_eq!(reports.notes("kernels"), ["disturbed"]);
    assert!(reports.text("kernels").contains("4 launches were delayed"));
}

#[test]
fn disturbed_time_is_in_no_statistic() {
    let reports = replayed().finish();
    assert_eq!(reports.rows("api", "calls max_ns"), ["21 500"]);
    let steps = reports.rows("steps", "phase wall_ns");
    assert_eq!([&steps[0], &steps[5], &steps[6]], ["disturbed null", "disturbed null", "steady 400500"]);
    let summary = reports.json("summary");
    assert_eq!(summary["advice"], serde_json::json!([]));
    assert!(summary["totals"]["span_ns"].as_u64().unwrap() < 3600 * US);
    for (view, key) in [("gaps", "idle_ns"), ("ranges", "host_ns")] {
        assert!(reports.rows(view, key).iter().all(|time| time.len() < 6), "{view}");
    }
}

#[test]
fn of_the_records_of_a_replay_one_kernel_is_kept() {
    let mut trace = Recording::new(Some(CounterKind::Metrics), &[BYTES]);
    trace.replay("kernel", "a", &[0], &[(BYTES, 1.0)]);
    let start = trace.now - 900 * US;
    ["copy", "restore", "kernel", "kernel"].into_iter().for_each(|name| trace.activity(name, start, start + US));
    trace.activity("copy", 0, 0);
    let reports = trace.finish();
    assert_eq!(reports.rows("kernels", "name calls total_ns"), ["kernel 1 null"]);
    assert_eq!(reports.json("summary")["copies"], serde_json::json!([]));
    assert_eq!(reports.notes("summary"), ["disturbed"]);
}

#[test]
fn setting_counters_up_disturbs_only_its_step() {
    let mut trace = Recording::new(None, &[]);
    for step in 0..6 {
        if step == 4 {
            let (start, end) = (Nanos(trace.gpu), Nanos(trace.gpu + 9000 * US));
            trace.record(Record::Disturbance(Disturbance { launch: None, thread: THREAD, start, end }));
            trace.now = end.0 + US;
        }
        ["first", "second"].into_iter().for_each(|name| trace.launch(name, "a", 100 * US));
    }
    let reports = trace.finish();
    assert_eq!(reports.rows("steps", "phase"), ["warm-up", "steady", "steady", "steady", "disturbed", "steady"]);
    assert!(reports.rows("gaps", "idle_ns").is_empty());
}

#[test]
fn continuous_stalls_are_apportioned_to_layers_by_time() {
    let mut trace = Recording::new(Some(CounterKind::Stalls), &[]);
    trace.launch("shared", "net/a", 300 * US);
    trace.launch("shared", "net/b", 100 * US);
    trace.launch("own", "net/b", 50 * US);
    trace.stalls("shared", None, &[("selected", 300), ("long_scoreboard", 40)]);
    trace.stalls("shared", None, &[("long_scoreboard", 60), ("drain", 0)]);
    trace.stalls("own", None, &[("novel", 100)]);
    trace.stalls("in_a_graph", None, &[("barrier", 5)]);
    let mut reports = trace.finish();
    let keys = "name layer reason percent samples apportioned";
    let expected = [
        "shared null long_scoreboard 25.0 100 false",
        "shared null selected 75.0 300 false",
        "own null novel 100.0 100 false",
        "in_a_graph null barrier 100.0 5 false",
        "null net long_scoreboard 20.0 100 true",
        "null net novel 20.0 100 true",
        "null net selected 60.0 300 true",
        "null net/a long_scoreboard 25.0 75 true",
        "null net/a selected 75.0 225 true",
        "null net/b novel 50.0 100 true",
        "null net/b long_scoreboard 12.5 25 true",
        "null net/b selected 37.5 75 true",
    ];
    assert_eq!(reports.rows("stalls", keys), expected);
    assert_eq!(reports.notes("stalls"), ["stalls-apportioned"]);
    assert!(reports.text("stalls").contains("memory: waiting for data from global or local memory (long_scoreboard)"));
    let screen = reports.text("summary");
    assert!(screen.contains("net/b 150 µs 33% novel 50%, memory 12%") && screen.contains("among layers by time"));
    reports.filter.layer = "net/a".parse().ok();
    assert_eq!(reports.rows("stalls", keys)[0], "shared null long_scoreboard 25.0 75 true");
    assert_eq!(reports.rows("stalls", keys).len(), 6);
}

#[test]
fn exact_stalls_are_each_layers_own_and_weighted_by_its_launches() {
    let mut trace = Recording::new(Some(CounterKind::ExactStalls), &[]);
    for (layer, reason, launches) in [("a", "barrier", 3), ("b", "wait", 1)] {
        trace.hold(layer);
        trace.activity("shared", trace.gpu - 900 * US, trace.gpu);
        trace.stalls("shared", Some(trace.last), &[(reason, 10)]);
        (1..launches).for_each(|_| trace.launch("shared", layer, 10 * US));
    }
    let reports = trace.finish();
    let expected = [
        "shared null barrier 75.0 10 false",
        "shared null wait 25.0 10 false",
        "null a barrier 100.0 10 false",
        "null b wait 100.0 10 false",
    ];
    assert_eq!(reports.rows("stalls", "name layer reason percent samples apportioned"), expected);
    assert_eq!(reports.rows("kernels", "calls total_ns"), ["4 20000"]);
    assert_eq!(reports.notes("stalls"), ["disturbed"]);
}

#[test]
fn utilization_goes_by_overlap_and_leaves_out_idle_time() {
    let mut trace = Recording::new(Some(CounterKind::Utilization), &[]);
    let start = trace.now;
    // The first sample is all the product's, and the second half its and half idle.
    trace.launch("gemm", "a", 150 * US);
    trace.sample(start, [80, 6, 4].map(Some));
    trace.sample(start + 100 * US, [40, 3, 2].map(Some));
    trace.now = start + 200 * US;
    [("move", "b", 75), ("short", "b", 20), ("tiny", "c", 5), ("slow", "d", 100)]
        .into_iter()
        .for_each(|(name, layer, us)| trace.launch(name, layer, us * US));
    trace.sample(start + 200 * US, [0, 45, 40].map(Some));
    trace.sample(start + 300 * US, [0, 3, 2].map(Some));
    let mut reports = trace.finish();
    let keys = "name layer tensor_percent dram_percent bound blended";
    let expected = [
        "gemm null 80.0 10.0 compute false",
        "slow null 0.0 5.0 neither false",
        "move null 0.0 85.0 memory false",
        "short null 0.0 85.0 null true",
        "tiny null null null null true",
        "null a 80.0 10.0 compute false",
        "null d 0.0 5.0 neither false",
        "null b 0.0 85.0 memory false",
        "null c null null null true",
    ];
    assert_eq!(reports.rows("utilization", keys), expected);
    assert!(reports.text("utilization").contains("(blended)"));
    assert!(reports.text("summary").contains("a 150 µs 43% 80% 10% compute"));
    // What a filter leaves out was still there.
    reports.filter.layer = "c".parse().ok();
    assert_eq!(reports.rows("utilization", keys), [expected[4], expected[8]]);
}

#[test]
fn without_a_dram_counter_only_compute_can_be_told() {
    let mut trace = Recording::new(Some(CounterKind::Utilization), &[]);
    for (name, tensor) in [("gemm", 70), ("other", 1)] {
        trace.sample(trace.gpu, [Some(tensor), None, None]);
        trace.launch(name, "a", 100 * US);
    }
    let rows = trace.finish().rows("utilization", "name dram_percent bound");
    assert_eq!(rows[..2], ["gemm null compute", "other null null"]);
}

#[test]
fn missing_counters_are_explained_once() {
    let reports = |kind, note: Option<&str>| {
        let mut trace = Recording::new(kind, &[]);
        trace.launch("kernel", "a", US);
        note.into_iter().for_each(|id| trace.record(Record::Note(Note::new(id, "why"))));
        trace.finish()
    };
    for (view, option) in [("stalls", "--stalls"), ("utilization", "--utilization"), ("metrics", "--metrics basic")] {
        assert!(reports(None, None).text(view).contains(&format!("try: kerntap {option} python train.py")));
    }
    assert_eq!(reports(Some(CounterKind::Metrics), None).notes("metrics"), ["counters-empty"]);
    assert_eq!(reports(Some(CounterKind::Stalls), Some("counters-denied")).notes("stalls"), ["counters-denied"]);
}
