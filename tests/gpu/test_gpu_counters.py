"""Hardware counters, held against Nsight Compute's. They serve one process at a time, so the programs run in turn."""

import csv
import shutil
from collections import defaultdict

import pytest
from gpu_harness import Lab
from gpu_recordings import BARE, kerntap

pytestmark = pytest.mark.alone

BUILT_FOR = {
    "waits_for_memory": "long_scoreboard",
    "waits_at_a_barrier": "barrier",
    "waits_for_a_pipe": "math_pipe_throttle",
}
REASONS = [*BUILT_FOR.values(), "wait", "not_selected", "short_scoreboard", "mio_throttle", "lg_throttle"]
STALLS = {f"smsp__average_warps_issue_stalled_{reason}_per_issue_active.ratio": reason for reason in REASONS}
TENSOR = "sm__pipe_tensor_cycles_active.avg.pct_of_peak_sustained_elapsed"
DRAM = "dram__throughput.avg.pct_of_peak_sustained_elapsed"
COUNTS = ["smsp__inst_executed.sum", "sm__warps_launched.sum", "l1tex__t_sectors_pipe_lsu_mem_global_op_ld.sum"]
RATIOS = [f"sm__{name}.avg.pct_of_peak_sustained_active" for name in ("warps_active", "pipe_tensor_cycles_active")]
WINDOW = ("--profile-from-start", "off")


def ncu(name, metrics, *flags):
    return [
        *("ncu", "--clock-control", "none", "--cache-control", "none", "--print-kernel-base", "mangled", *flags),
        *("--print-units", "base", "--csv", "--log-file", f"{name}.csv", "--metrics", ",".join(metrics)),
    ]


@pytest.fixture
def record(recordings, tmp_path_factory):
    """Runs a program under kerntap with these flags, or under `tool`, and returns what it printed."""

    def record(name, program, *arguments, flags=(), tool=None):
        if tool and not recordings.reuse and not shutil.which(tool[0]):
            pytest.skip(f"needs {tool[0]} on the PATH")
        tool = kerntap(name, *flags) if tool is None else tool
        if program.endswith(".py"):
            recordings.start(name, program, *arguments, tool=tool)
        elif not recordings.reuse:
            folder = tmp_path_factory.getbasetemp()
            recordings.start_command(name, [*tool, Lab(folder, folder).build(program), *arguments])
        return recordings.measured(name)

    return record


def read_ncu(recordings, name):
    """By mangled name and metric, the value of each launch."""
    lines = recordings.file(name, ".csv").read_text(errors="replace").splitlines()
    values = defaultdict(lambda: defaultdict(list))
    for row in csv.DictReader(line for line in lines if line.startswith('"')):
        values[row["Kernel Name"]][row["Metric Name"]].append(float(row["Metric Value"].replace(",", "")))
    assert values, lines[:10]
    return values


def with_counters(recordings, name):
    trace = recordings.trace(name)
    assert not [note for note in trace.health["notes"] if note["id"].startswith("counters-")]
    return trace


@pytest.mark.parametrize("flag", ["--stalls", "--stalls=exact"])
def test_each_kernel_gets_the_stall_that_it_was_built_for(record, recordings, figure, flag):
    name = flag.strip("-").replace("=", "-")
    assert record(name, "stall_kernels", "20", flags=[flag]) == record("stalls-bare", "stall_kernels", "20", tool=BARE)
    trace = with_counters(recordings, name)
    assert [trace.calls[kernel] for kernel in BUILT_FOR] == [20] * 3
    rows = [row for row in trace.rows("stalls") if row["reason"] != "selected"]
    top = {kernel: max((r for r in rows if r["name"] == kernel), key=lambda r: r["percent"]) for kernel in BUILT_FOR}
    figure(", ".join(f"{kernel}: {row['reason']} {row['percent']:.0f}%" for kernel, row in top.items()))
    assert {kernel: row["reason"] for kernel, row in top.items()} == BUILT_FOR


def test_ncu_names_the_same_stalls(record, recordings, figure):
    record("stalls-ncu", "stall_kernels", "1", tool=ncu("stalls-ncu", STALLS, "--kernel-name", "regex:waits"))
    theirs = {kernel: STALLS[max(row, key=row.get)] for kernel, row in read_ncu(recordings, "stalls-ncu").items()}
    figure(str(theirs))
    assert theirs == BUILT_FOR


def test_replay_changes_no_result_and_counts_operations(record, recordings, figure):
    flags = ["--metrics", "flop_count_sp,achieved_occupancy,stall_sync"]
    replayed = record("replayed", "stall_kernels", "3", flags=flags)
    assert replayed == record("flops-bare", "stall_kernels", "3", tool=BARE)
    trace = with_counters(recordings, "replayed")
    values = {(row["name"], row["metric"]): row["value"] for row in trace.rows("metrics")}
    figure(str(values))
    assert values["multiplies", "flop_count_sp"] == 264 * 1024 * 200
    assert values["waits_at_a_barrier", "stall_sync"] > 80
    assert trace.calls["multiplies"] == 3
    assert trace.only("--kernels", "multiplies").rows("kernels")[0]["median_ns"] < 1_000_000


def test_the_generator_gets_stalls_for_each_layer(record, recordings, figure):
    record("generator-stalls", "torch_generator.py", flags=["--stalls"])
    rows = with_counters(recordings, "generator-stalls").rows("stalls")
    figure(recordings.file("generator-stalls", ".stderr").read_text())
    assert {f"deconv{number}" for number in range(1, 6)} <= {row["layer"] for row in rows}


def test_utilization_agrees_with_ncu(record, recordings, figure):
    record("bounds", "torch_bounds.py", "20", flags=["--utilization", *WINDOW])
    record("bounds-ncu", "torch_bounds.py", "1", tool=ncu("bounds-ncu", [TENSOR, DRAM], *WINDOW))
    trace, theirs = with_counters(recordings, "bounds"), read_ncu(recordings, "bounds-ncu")
    ours = {row["name"]: row for row in trace.rows("utilization") if row["name"]}
    pairs = [(ours[kernel["name"]], theirs[kernel["mangled"]]) for kernel in trace.rows("kernels")]
    for row, other in pairs:
        figure(f"{row['name'][:40]}: {row['bound']}; tensor {row['tensor_percent']}, ncu {other[TENSOR]}")
        figure(f"{row['name'][:40]}: DRAM {row['dram_percent']}, ncu {other[DRAM]}")
    assert [row["bound"] for row, _ in pairs] == ["compute", "memory"]
    for row, other in pairs:
        assert [row["tensor_percent"], row["dram_percent"]] == pytest.approx([*other[TENSOR], *other[DRAM]], abs=10)


def test_metrics_agree_with_ncu_in_a_tenth_of_its_time(record, recordings, figure):
    ours = record("set-up", "torch_set_up.py", flags=["--metrics", ",".join(COUNTS + RATIOS), *WINDOW])
    theirs = record("set-up-ncu", "torch_set_up.py", tool=ncu("set-up-ncu", COUNTS + RATIOS, *WINDOW))
    bare = record("set-up-bare", "torch_set_up.py", tool=BARE)
    figure(f"kerntap {ours}, ncu {theirs}: {theirs['seconds'] / ours['seconds']:.1f} times sooner")
    assert ours["results"] == bare["results"]
    trace, counted = with_counters(recordings, "set-up"), read_ncu(recordings, "set-up-ncu")
    mangled = {row["name"]: row["mangled"] for row in trace.rows("kernels")}
    errors = defaultdict(list)
    for row in trace.rows("metrics"):
        # The kernel may serve several layers.
        nearest = min(counted[mangled[row["name"]]][row["metric"]], key=lambda value: abs(value - row["value"]))
        is_count = row["metric"] in COUNTS
        errors[is_count].append(abs(row["value"] - nearest) / (max(nearest, 1) if is_count else 1))
    figure(f"{len(errors[True])} counts within {max(errors[True]):.2%}, ratios within {max(errors[False]):.1f} points")
    assert {mangled[row["name"]] for row in trace.rows("metrics")} == set(counted)
    assert max(errors[True]) <= 0.02
    assert max(errors[False]) <= 5
    assert theirs["seconds"] >= 10 * ours["seconds"]
