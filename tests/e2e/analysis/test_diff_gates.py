"""The gates of `kerntap diff` on launches, kernels, syncs, bytes copied and peak memory."""

import json

import pytest
from foreign_files import event, nsys_export, torch_trace, training_step, write
from harness import TEN_KERNELS, python
from toolchain import ROOT

TRACES = ROOT / "tests" / "traces"
GATES = ["launches", "kernels", "syncs", "bytes-copied", "memory"]
NO_GROWTH = [f"--fail-{gate}-over=0" for gate in GATES]

# Each step makes 10 launches and uploads 1,000 bytes.
PROGRAM = """
    import os

    def item():
        gpu.copy(gpu.DEVICE_TO_HOST, 4)
        gpu.sync(0)

    class Head(nn.Module):
        def forward(self, step):
            gpu.launch("head", 100_000)
            {in_head}

    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.body = nn.Sequential(*[nn.Linear(f"gemm{{index}}", 100_000) for index in range(8)])
            self.head = Head()

        def forward(self, step):
            self.body()
            self.head(step)

    model, optimizer = Net(), torch.optim.Adam(["adam"], 50_000)
    gpu.malloc({memory})
    {setup}
    for step in range({steps}):
        gpu.copy(gpu.HOST_TO_DEVICE, 1000)
        model(step)
        optimizer.step()
        {extra}
"""


@pytest.fixture
def record(kerntap, write_program):
    def record(name, extra="pass", *flags, steps=30, setup="pass", in_head="pass", memory=10**8, **options):
        source = PROGRAM.format(extra=extra, steps=steps, setup=setup, in_head=in_head, memory=memory)
        return kerntap.record(write_program(source), *flags, output=f"{name}.ktap", **options)

    return record


@pytest.fixture
def diff(kerntap):
    def diff(*options, status=0, sides=("before.ktap", "after.ktap")):
        return kerntap.run("diff", *sides, *options, status=status, timeout=300)

    return diff


def figures(finished, name):
    totals = json.loads(finished.stdout)["totals"]
    return totals[f"before_{name}"], totals[f"after_{name}"]


def failed(finished):
    return [line.split()[1] for line in finished.stderr.splitlines() if " failed: " in line]


def test_length_and_warm_up_change_nothing(record, diff, mode):
    record("before", steps=12)
    record("after", "if step < 4: gpu.launch('autotune', 50 * MS, count=2); gpu.sync()", steps=47)
    finished = diff(*NO_GROWTH, "--format", "json")
    assert finished.stderr == ""
    for name, value in {"launches": 10, "kernels": 10, "syncs": 0, "bytes_copied": 1000}.items():
        assert figures(finished, name) == (value, value)
    assert "Per step: launches 10 (same) · syncs 0 (same) · bytes copied 1.00 kB (same)" in diff().stdout


def test_every_gate_that_fails_is_named_with_both_values(record, diff, mode):
    record("before")
    record("after", "gpu.launch('norm'); item()", memory=15 * 10**7)
    finished = diff(*NO_GROWTH, status=1)
    assert failed(finished) == [f"--fail-{gate}-over" for gate in GATES]
    assert "launches per step grew from 10 to 11 (+1, +10%), which is over the limit of 0%" in finished.stderr
    assert "syncs per step grew from 0 to 1 (+1)" in finished.stderr
    assert "bytes copied per step grew from 1.00 kB to 1.00 kB (+4 B, +0.4%)" in finished.stderr
    assert "peak memory grew from 100 MB to 150 MB" in finished.stderr
    assert "Per step: launches 10 → 11 · syncs 0 → 1 · bytes copied 1.00 kB (+4 B)" in finished.stdout
    diff("--fail-launches-over", "10", "--fail-bytes-copied-over", "1%", "--fail-memory-over", "50")
    diff("--fail-launches-over", "9.9", status=1)
    diff("--fail-syncs-over", "1000000", status=1)
    diff(*NO_GROWTH, sides=("after.ktap", "before.ktap"))
    rows = json.loads(diff("--view", "counts", "--format", "json").stdout)["rows"]
    assert rows == json.loads(diff("--format", "json").stdout)["counts"]
    assert [(row["name"], row["per"], row["after"], row["verdict"]) for row in rows] == [
        ("launches", "step", 11, "more"),
        ("kernels", "step", 11, "more"),
        ("syncs", "step", 1, "more"),
        ("bytes copied", "step", 1004, "more"),
        ("peak memory", "run", 15 * 10**7, "more"),
    ]


@pytest.mark.parametrize("work", ["item()", "gpu.launch('norm', count=30); item()"], ids=["small", "irregular"])
def test_work_in_every_tenth_step_is_seen_and_does_not_depend_on_the_length(record, diff, work):
    record("plain", steps=25)
    runs = {"short": (15, 0), "long": (58, 0), "shifted": (58, 3)}
    for name, (steps, offset) in runs.items():
        record(name, f"if (step + {offset}) % 10 == 0: {work}", steps=steps)
    for before in runs:
        for after in runs:
            diff(*NO_GROWTH, sides=(f"{before}.ktap", f"{after}.ktap"))
        named = failed(diff(*NO_GROWTH, sides=("plain.ktap", f"{before}.ktap"), status=1))
        assert "--fail-syncs-over" in named
        assert ("--fail-launches-over" in named) == ("norm" in work)


def test_a_traced_and_a_sampled_run_count_alike(record, diff):
    synchronous_copy = "ctypes.CDLL('libcuda.so.1').cuMemcpyDtoH_v2(None, None, ctypes.c_size_t(100))"
    extra = f"item(); gpu.sync(); gpu.memset(64); gpu.copy(gpu.DEVICE_TO_DEVICE, 100); {synchronous_copy}"
    record("before", extra, "--api", "all")
    record("after", extra, "--mode", "sample", steps=20)
    finished = diff(*NO_GROWTH, "--format", "json")
    for name, value in {"launches": 10, "syncs": 3, "bytes_copied": 1204}.items():
        assert figures(finished, name) == (value, value)


def graph(kernels):
    return f"with gpu.capture() as graph: gpu.launch('node', 10_000, count={kernels}, stream=1)"


@pytest.mark.parametrize("flags", [[], ["--graphs", "sample"], ["--mode", "sample"]], ids=" ".join)
def test_a_graph_is_one_launch_of_all_its_kernels(record, diff, flags):
    record("before", "gpu.replay(graph)", setup=graph(5))
    record("after", "gpu.replay(graph)", *flags, setup=graph(6))
    finished = diff(*NO_GROWTH, "--format", "json", status=1)
    assert failed(finished) == ["--fail-kernels-over"]
    assert (figures(finished, "launches"), figures(finished, "kernels")) == ((11, 11), (15, 16))


@pytest.mark.parametrize(
    ("flags", "unknown", "reason"),
    [
        (["--api", "none"], ["syncs", "bytes-copied"], "no CUDA calls other than launches"),
        (["--no-memory"], ["memory"], "no memory records"),
        (["--graphs", "whole"], ["kernels", "bytes-copied"], "without their nodes"),
    ],
)
def test_what_was_not_recorded_is_unknown(record, diff, flags, unknown, reason):
    record("before", "gpu.replay(graph)", setup=graph(5))
    record("after", "gpu.replay(graph)", *flags, setup=graph(5))
    for gate, row in zip(GATES, json.loads(diff("--format", "json").stdout)["counts"], strict=True):
        finished = diff(f"--fail-{gate}-over", "5", status=2 if gate in unknown else 0)
        assert (row["after"] is None, row["verdict"]) == ((True, "unknown") if gate in unknown else (False, "same"))
        if gate in unknown:
            assert f"cannot check --fail-{gate}-over for after.ktap" in finished.stderr
            assert reason in finished.stderr


def test_an_unknown_figure_does_not_hide_a_failed_gate(record, diff):
    record("before")
    record("after", "item()", "--no-memory")
    assert failed(diff("--fail-memory-over=0", "--fail-syncs-over=0", status=2)) == ["--fail-syncs-over"]


def test_empty_damaged_and_old_recordings_do_not_pass(kerntap, record, diff):
    whole = record("before").path.read_bytes()
    (kerntap.folder / "cut.ktap").write_bytes(whole[:-20])
    record(
        "killed",
        "if step == 20: gpu.sync(); time.sleep(2); os.kill(os.getpid(), 9)",
        status=-9,
    )
    kerntap.record(["true"], output="empty.ktap")
    for name, reason in {"cut": "were lost", "killed": "were lost", "empty": "ran anything on a GPU"}.items():
        assert diff(*NO_GROWTH, sides=("before.ktap", f"{name}.ktap"), status=2).stderr.count(reason) == len(GATES)
    old = [TRACES / "format-1-sampled.ktap"] * 2
    diff("--fail-launches-over=0", sides=old)
    assert "recorded only launches" in diff("--fail-syncs-over=0", sides=old, status=2).stderr
    assert figures(diff("--format", "json", sides=old), "bytes_copied") == (None, None)


def test_without_steps_the_whole_runs_are_counted(kerntap, diff, mode):
    kerntap.record(TEN_KERNELS, output="before.ktap")
    program = python("gpu.launch('kernel', count=12); gpu.copy(gpu.DEVICE_TO_HOST, 8); gpu.sync(0); gpu.sync()")
    kerntap.record(program, output="after.ktap")
    finished = diff("--no-steps", "--fail-launches-over=19", status=1)
    assert "In total: launches 10 → 12 · syncs 1 → 2 · bytes copied 0 B → 8 B" in finished.stdout
    assert "launches grew from 10 to 12" in finished.stderr


def test_filters_narrow_the_counts(record, diff):
    record("before")
    record("after", in_head="gpu.launch('argmax'); item()")
    counted = NO_GROWTH[:4]
    diff(*counted, "--layer", "body")
    finished = diff(*counted, "--layer", "head", "--format", "json", status=1)
    assert [figures(finished, name) for name in ["launches", "syncs", "bytes_copied"]] == [(1, 2), (0, 1), (0, 4)]
    diff("--fail-launches-over=0", "--kernels", "gemm")
    diff("--fail-launches-over=0", "--kernels", "argmax", status=1)
    assert "--kernels selects no" in diff("--fail-syncs-over=0", "--kernels", "gemm", status=2).stderr
    assert "nothing matches the filters" in diff("--fail-launches-over=0", "--layer", "haed", status=2).stderr
    assert json.loads(diff("--steps", "5:9", "--format", "json").stdout)["totals"]["counted_steps"] == 4


def test_every_rank_counts_whichever_is_the_busiest(kerntap, record, diff):
    slow = "gpu.launch('work', {} * MS)".format
    runs = {
        "before": [slow(5) + "; item()", slow(1)],
        "swapped": [slow(1) + "; item()", slow(5)],
        "after": [slow(5) + "; item()", slow(1) + "; gpu.sync()"],
    }
    for name, extras in runs.items():
        (kerntap.folder / name).mkdir()
        for rank, extra in enumerate(extras):
            record(f"{name}/{rank}", extra, env={"RANK": rank})
    diff(*NO_GROWTH, sides=("swapped", "before"))
    finished = diff(*NO_GROWTH, "--format", "json", sides=("before", "after"), status=1)
    assert figures(finished, "syncs") == (0.5, 1)
    diff(*NO_GROWTH, "--rank", "0", sides=("before", "after"))


def test_other_tools_files(kerntap, diff):
    def synchronizing(step):
        at = 1000 * step + 950
        outer = event("cuda_runtime", "cudaStreamSynchronize", at, 20, correlation=at)
        return [
            *training_step(step),
            outer,
            event("cuda_driver", "cuStreamSynchronize", at + 1, 18, correlation=at + 1),
        ]

    write(kerntap, torch_trace(), "before.json")
    write(kerntap, torch_trace([one for step in range(2, 9) for one in synchronizing(step)]), "after.json")
    sides = ("before.json", "after.json")
    finished = diff(*NO_GROWTH[:4], "--format", "json", sides=sides, status=1)
    assert [figures(finished, name) for name in ["launches", "syncs", "bytes_copied"]] == [(4, 4), (0, 1), (64, 64)]
    assert "profile_memory" in diff("--fail-memory-over=0", sides=sides, status=2).stderr
    sides = [nsys_export(kerntap.folder / "run.sqlite")] * 2
    assert figures(diff("--format", "json", sides=sides), "bytes_copied") == (8192, 8192)
    assert "no CUDA calls other than launches" in diff("--fail-syncs-over=0", sides=sides, status=2).stderr


def test_the_help_starts_with_what_diff_does(kerntap):
    assert kerntap.run("diff", "--help").stdout.startswith("Compare two runs")


def test_a_long_sampled_recording_counts_what_it_does_not_list(kerntap, diff):
    # The fake launches far faster than a driver does, and without a pause it would outrun the writer on a busy machine.
    program = """
        import time
        for step in range({}):
            time.sleep(0.001)
            gpu.copy(gpu.HOST_TO_DEVICE, 10)
            gpu.launch("first", 10)
            gpu.launch("rest", 10, count=999)
            if step % 10 == 9: gpu.sync()
    """
    kerntap.record(python(program.format(50)), "--quiet", output="before.ktap")
    kerntap.record(python(program.format(4600)), "--quiet", "--mode", "sample", output="after.ktap")
    assert figures(diff(*NO_GROWTH[:4], "--format", "json"), "launches") == (1000, 1000)
    whole = diff("--no-steps", "--format", "json")
    assert "unlisted" in [note["id"] for note in json.loads(whole.stdout)["health"]["notes"]]
    assert [figures(whole, name)[1] for name in ["launches", "syncs", "bytes_copied"]] == [4_600_000, 460, 46_000]
