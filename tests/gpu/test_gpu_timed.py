"""Shares of time, gaps, advice and tensor-core verdicts, held against measurements that need the GPU to themselves.

The programs that the selected tests need start in large groups, and then take turns (programs/gpu_turns.py).
"""

import contextlib
import csv
import os
import re
import shutil
import tempfile
from collections import Counter, defaultdict

import pytest
from gpu_harness import require, require_same_counts
from gpu_recordings import BARE, gpu_ns, kerntap, layers_of, ms, steady, total_ns

pytestmark = pytest.mark.alone

RULES = [
    "mixed-precision",
    "tf32",
    "unaligned",
    "layout-conversion",
    "sync-in-step",
    "pageable-copy",
    "data-loader",
    "garbage-collection",
    "host-work",
    "launch-bound",
    "allocation",
    "unfused-optimizer",
    "unstable-steps",
]
# The rule that should find each planted fault.
FAULTS = {rule: rule for rule in RULES} | {"default-optimizer": "unfused-optimizer"}
# Each of these sums up all the finer counters of its input type.
TENSOR_COUNTERS = [
    f"sm__ops_path_tensor_src_{source}.sum"
    for source in ("fp64", "tf32_dst_fp32", "fp16", "bf16_dst_fp32", "int8", "fp8")
]
NCU = [
    *("ncu", "--clock-control", "none", "--cache-control", "none", "--profile-from-start", "off"),
    *("--print-kernel-base", "mangled", "--print-units", "base", "--csv", "--log-file", "zoo-ncu.csv"),
    *("--metrics", ",".join(TENSOR_COUNTERS)),
]


def job(*command, **options):
    return command, options


NOBODY = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups", "env", "HOME=/tmp", "KERNTAP_CUPTI=none"]
SAMPLED = {
    "infer": ("torch_workloads.py", "infer", "250"),
    "small": ("torch_workloads.py", "small", "120"),
    "big": ("torch_workloads.py", "big", "40"),
    "graph": ("torch_workloads.py", "graph", "400"),
    "server": ("torch_workloads.py", "server", "150"),
    "llama": ("torch_models.py", "llama", "long"),
    "generate": ("torch_models.py", "generate", "long"),
    "mobilenet": ("torch_models.py", "mobilenet", "long"),
    "vit": ("torch_models.py", "vit", "long"),
}
# A program that waits for its turn holds up to 2 GB of GPU memory.
MAX_AT_ONCE = 32
FRAMEWORKS = ["torchvision", "transformers"]

JOBS = {
    **{f"{name}-traced": job(*command, needs=FRAMEWORKS) for name, command in SAMPLED.items()},
    **{
        f"{name}-sampled": job(*command, tool=kerntap(f"{name}-sampled", "--mode", "sample"), needs=FRAMEWORKS)
        for name, command in SAMPLED.items()
    },
    "infer-nobody": job(*SAMPLED["infer"], tool=NOBODY + kerntap("infer-nobody"), needs=FRAMEWORKS),
    "graph-some": job(*SAMPLED["graph"], tool=kerntap("graph-some", "--graphs", "sample"), needs=FRAMEWORKS),
    "graph-whole": job(*SAMPLED["graph"], tool=kerntap("graph-whole", "--graphs", "whole"), needs=FRAMEWORKS),
    "graph-sampled-whole": job(
        *SAMPLED["graph"],
        tool=kerntap("graph-sampled-whole", "--mode", "sample", "--graphs", "whole"),
        needs=FRAMEWORKS,
    ),
    "zoo-sampled": job(
        "torch_kernel_zoo.py",
        tool=kerntap("zoo-sampled", "--profile-from-start", "off", "--mode", "sample"),
        needs=["torch", "triton"],
    ),
    "zoo-ncu": job("torch_kernel_zoo.py", tool=NCU, needs=["torch", "triton"]),
    "zoo": job("torch_kernel_zoo.py", tool=kerntap("zoo", "--profile-from-start", "off"), needs=["torch", "triton"]),
    "generate": job("torch_models.py", "generate", needs=["transformers"]),
    "llama": job("torch_models.py", "llama", needs=["transformers"]),
    "llama-ranges": job("torch_models.py", "llama", "ranges", needs=["transformers"]),
    "resnet": job("torch_models.py", "resnet", needs=["torchvision"]),
    "resnet-ranges": job("torch_models.py", "resnet", "ranges", needs=["torchvision"]),
    "gaps": job("torch_gaps.py"),
    "inference": job("torch_inference.py"),
    "inference-bare": job("torch_inference.py", tool=BARE),
    "healthy": job("torch_faults.py", "healthy", "mended"),
    **{f"{case}-{state}": job("torch_faults.py", case, state) for case in FAULTS for state in ("planted", "mended")},
}


def judging(*names):
    return pytest.mark.recordings(*names)


@pytest.fixture(scope="module")
def unavailable(request, recordings):
    """Makes the recordings, and gives the reason for each that this machine lacks the software for."""
    markers = [marker for item in request.session.items for marker in item.iter_markers("recordings")]
    wanted = {name for marker in markers for name in marker.args}
    turns = tempfile.TemporaryDirectory()
    reasons = {} if recordings.reuse or shutil.which("ncu") else {"zoo-ncu": "needs ncu on the PATH"}
    if not recordings.reuse and os.geteuid() != 0:
        reasons["infer-nobody"] = "needs root, to be another user"
    elif not recordings.reuse:
        for folder in turns.name, recordings.folder:
            os.chmod(folder, 0o1777)
    names = [name for name in JOBS if name in wanted and name not in reasons]
    for first in range(0, len(names), MAX_AT_ONCE):
        for name in names[first : first + MAX_AT_ONCE]:
            command, options = JOBS[name]
            try:
                recordings.start(name, *command, environment={"GPU_TURNS": turns.name}, **options)
            except pytest.skip.Exception as skip:
                reasons[name] = str(skip)
        # Their output is in the kept files, and would bury that of the first test.
        with contextlib.redirect_stdout(None):
            recordings.wait()
    turns.cleanup()
    return reasons


@pytest.fixture(autouse=True)
def _recorded(request, unavailable):
    for name in request.node.get_closest_marker("recordings").args:
        if name in unavailable:
            pytest.skip(unavailable[name])


@pytest.mark.parametrize("name", [pytest.param(name, marks=judging(name)) for name in ("resnet", "llama", "generate")])
def test_time_lands_on_layers_and_lines(recordings, figure, name):
    whole, measured = recordings.trace(name), recordings.measured(name)
    trace, count = steady(whole)
    total = gpu_ns(trace)
    on_model = total_ns(layers_of(trace, measured["model"])[""])
    without_line = sum(row["gpu_ns"] for row in trace.rows("lines") if row["file"] is None)
    # Work with neither a layer nor a line is at most the lesser of the two.
    attributed = 1 - min(total - on_model, without_line) / total
    figure(
        f"{len(whole.rows('steps'))} steps of {measured['steps']}, {count} steady; "
        f"{attributed:.2%} of GPU time on a layer or line, {on_model / total:.2%} on layers"
    )
    if name != "generate":
        # Autograd's thread tells which kernels are backward ones without relying on the join that is being tested.
        main_thread = whole.rows("launches")[0]["thread"]
        backward = [row for row in trace.rows("launches") if row["backward"] or row["thread"] != main_thread]
        joined = [row for row in backward if row["backward"] and row["model"] == measured["model"]]
        share = sum(row["duration_ns"] for row in joined) / sum(row["duration_ns"] for row in backward)
        figure(f"{share:.2%} of backward time on layers")
        assert share >= 0.95, Counter((row["layer"], row["name"][:60]) for row in backward if row["model"] is None)
    assert total >= trace.totals["kernel_ns"]
    assert attributed >= 0.97
    assert on_model / total >= 0.5
    assert len(whole.rows("steps")) == measured["steps"]
    assert count >= measured["steps"] // 2
    for row in whole.rows("steps"):
        assert row["compute_ns"] + row["comm_ns"] + row["copy_ns"] + row["idle_ns"] == row["wall_ns"], row


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=judging(name, f"{name}-ranges")) for name in ("resnet", "llama")]
)
def test_forward_times_match_hand_placed_ranges(recordings, figure, name):
    measured = recordings.measured(name)
    trace = recordings.trace(name).only("--steps", f"{measured['warm_up']}:{measured['steps']}")
    layers = layers_of(trace, measured["model"])
    ranges = {row["name"]: row["gpu_ns"] for row in recordings.trace(f"{name}-ranges").rows("ranges")}
    errors = {layer: layers[layer]["forward_ns"] / ranges[layer] - 1 for layer in measured["layers"]}
    figure(", ".join(f"{layer} {error:+.1%}" for layer, error in errors.items()))
    assert max(map(abs, errors.values())) <= 0.05


@judging("zoo", "zoo-ncu")
def test_tensor_core_verdicts_match_ncu(recordings, figure):
    log = recordings.folder / "zoo-ncu.csv"
    lines = log.read_text(errors="replace").splitlines() if log.exists() else []
    table = list(csv.DictReader(line for line in lines if line.startswith('"')))
    if not table:
        pytest.fail("\n".join(["ncu read no counters:", *lines[:10], recordings.failures.get("zoo-ncu", "")]))
    sources = defaultdict(set)
    for row in table:
        used = "n/a" not in row["Metric Value"] and float(row["Metric Value"].replace(",", "")) > 0
        sources[row["Kernel Name"]] |= {row["Metric Name"]} if used else set()
    ours = {row["mangled"]: row for row in recordings.trace("zoo").rows("kernels")}
    shared = sources.keys() & ours.keys()
    disagreements = [
        f"{ours[name]['tensor_cores']} ({ours[name]['evidence']}), but ncu counted {sorted(sources[name])}: {name}"
        for name in sorted(shared)
        if ours[name]["tensor_cores"] != ("yes" if sources[name] else "no")
    ]
    figure(
        f"{len(shared) - len(disagreements)} of {len(shared)} kernels agree; "
        f"ncu counts tensor work in {sum(bool(sources[name]) for name in shared)}; "
        f"unsupported cases: {recordings.measured('zoo')['unsupported'] or 'none'}"
    )

    assert not disagreements, "\n".join(disagreements)
    assert not [name for name in shared if ours[name]["evidence"].startswith("name only")]
    assert sources.keys() == ours.keys()
    assert len(shared) >= 50
    assert set().union(*sources.values()) == set(TENSOR_COUNTERS)
    assert not recordings.measured("zoo-ncu")["unsupported"]


def advice_of(trace):
    return {row["id"]: row for row in trace.rows("advice")}


def listed(advice):
    return ", ".join(f"{rule} {ms(row['saving_ns'])}" for rule, row in advice.items()) or "none"


def fault(case, rule):
    return pytest.param(case, rule, id=case, marks=judging(f"{case}-planted", f"{case}-mended"))


@pytest.mark.parametrize(("case", "rule"), [fault(case, rule) for case, rule in FAULTS.items()])
def test_advice_finds_the_fault_and_its_cost(recordings, figure, case, rule):
    names = f"{case}-planted", f"{case}-mended"
    average = "mean_ns" if rule == "unstable-steps" else "median_ns"
    before, after = (recordings.measured(name)[average] for name in names)
    figure(f"step {ms(before)} planted, {ms(after)} mended: {ms(before - after)} saved")
    planted, mended = (advice_of(recordings.trace(name)) for name in names)
    figure(f"advice when planted: {listed(planted)}; when mended: {listed(mended)}")

    assert after < 0.95 * before, "the fault costs too little on this machine to judge the advice by"
    assert rule in planted
    assert rule not in mended, mended[rule]
    advice = planted[rule]
    assert advice["finding"]
    assert advice["action"]
    assert (advice["file"] or "").endswith("torch_faults.py"), advice
    if advice["saving_ns"] is not None:
        assert 0.5 <= advice["saving_ns"] / (before - after) <= 2, advice


@judging("healthy")
def test_healthy_loop_gets_no_advice(recordings, figure):
    trace, measured = recordings.trace("healthy"), recordings.measured("healthy")
    step = trace.view()["step"]
    figure(f"step {ms(measured['median_ns'])} by its own events; reported {step}; advice: {listed(advice_of(trace))}")
    assert not trace.rows("advice")
    assert step["steps"] == measured["steps"]
    assert step["wall_ns"] == pytest.approx(measured["median_ns"], rel=0.05)


@judging("gaps")
def test_planted_gaps_are_named_with_their_lines(recordings, figure):
    measured = recordings.measured("gaps")
    trace, steps = steady(recordings.trace("gaps"))
    rows = [row for row in trace.rows("gaps") if (row["file"] or "").endswith("torch_gaps.py")]
    idle = {
        cause: sum(row["idle_ns"] for row in rows if row["cause"] == cause and row["line"] in lines) / steps
        for cause, lines in measured["lines"].items()
    }
    figure(", ".join(f"{cause} {ms(time)}" for cause, time in idle.items()) + " a step")
    figure(f"a collection takes {ms(measured['collection_ns'])}")
    print(*trace.rows("gaps"), sep="\n")

    assert idle["data loader"] == pytest.approx(20e6, rel=0.25)
    assert idle["blocking call"] > 0
    # The backward pass is still running as the collection begins.
    assert 0.4 <= idle["garbage collection"] / measured["collection_ns"] <= 1.25


@judging("inference", "inference-bare")
def test_fp16_inference_is_barely_slowed(recordings, figure):
    profiled, bare = (recordings.measured(name)["median_ns"] for name in ("inference", "inference-bare"))
    figure(f"{ms(profiled)} under kerntap, {ms(bare)} without: {profiled / bare - 1:+.1%}")
    assert profiled <= 1.05 * bare
    overhead = recordings.trace("inference").view()["step"]["overhead_ns"]
    figure(f"kerntap puts its own cost at {ms(overhead)}")
    assert 0 <= overhead <= 0.05 * bare


def without_interruptions(trace):
    """The rows of `kernels`, with a launch that is a millisecond longer than all others cut to the next longest.

    The other programs get a turn on the GPU now and then, and a trace books it to the kernel that was running.
    """
    durations = defaultdict(list)
    for launch in trace.rows("launches"):
        durations[launch["mangled"]].append(launch["duration_ns"])
    rows = []
    for row in trace.rows("kernels"):
        longest = sorted(durations[row["mangled"]])[-2:]
        excess = longest[-1] - longest[0]
        rows.append(row | {"total_ns": row["total_ns"] - (excess if excess > 1e6 else 0)})
    return sorted(rows, key=lambda row: -row["total_ns"])


def against_trace(name, other="sampled"):
    return pytest.param(
        name, f"{name}-{other}", id=f"{name}-{other}", marks=judging(f"{name}-traced", f"{name}-{other}")
    )


@pytest.mark.parametrize(
    ("name", "other"), [*(against_trace(name) for name in SAMPLED), against_trace("infer", "nobody")]
)
def test_samples_agree_with_a_trace(recordings, figure, name, other):
    traced, sampled = recordings.trace(f"{name}-traced"), recordings.trace(other, "sample")
    estimates = {row["mangled"]: row for row in sampled.rows("kernels")}
    # The driver may run a graph's copy or memset as a kernel of its own, which only a trace sees as one.
    calls = {name: count for name, count in traced.calls.items() if not re.match(r"mem(cpy|set)\d", name)}
    require("graphs-whole" not in sampled.notes, f"a graph was not cloned: {sampled.health}")
    rows = without_interruptions(traced)
    top = [(row, estimates[row["mangled"]]) for row in rows if row["mangled"] in calls][:20]
    errors = [(estimate["total_ns"] or 0) / row["total_ns"] - 1 for row, estimate in top]
    wrong = [
        f"{error:+.1%} of {row['total_ns'] // row['calls']} ns x {row['calls']}: {row['name'][:80]}"
        for error, (row, _) in zip(errors, top, strict=True)
        if abs(error) > max(0.1, 500 * row["calls"] / row["total_ns"])
    ]
    within = sum(
        100 * abs(error) <= estimate["error_percent"] for error, (_, estimate) in zip(errors, top, strict=True)
    )
    total = sampled.totals["kernel_ns"] / traced.totals["kernel_ns"] - 1
    layers = [
        {(row["model"], row["layer"]): row["self_ns"] or 0 for row in t.rows("layers")} for t in (traced, sampled)
    ]
    shares = [{key: time / sum(times.values()) for key, time in times.items()} for times in layers]
    misplaced = sum(abs(shares[0].get(key, 0) - shares[1].get(key, 0)) for key in shares[0] | shares[1]) / 2
    figure(
        f"{traced.totals['kernels']} kernels, total {total:+.1%}; "
        f"top 20: median {sorted(map(abs, errors))[len(top) // 2]:.1%}, "
        f"worst {max(errors, key=abs):+.1%}, {within} within their error bars; {misplaced:.1%} on another layer"
    )
    require_same_counts(sampled.calls, calls)
    assert abs(total) <= (0.03 if name in ("graph", "server") else 0.05)
    assert not wrong, "\n".join(wrong)
    assert misplaced <= 0.08
    assert len(sampled.rows("steps")) == len(traced.rows("steps"))


@judging("graph-traced", "graph-some", "graph-whole", "graph-sampled-whole")
def test_every_way_to_see_a_graph_agrees(recordings, figure):
    nodes, some, whole = (recordings.trace(f"graph-{name}") for name in ("traced", "some", "whole"))
    sampled = recordings.trace("graph-sampled-whole", "sample")
    (measured,), (estimated,) = (
        [row for row in t.rows("kernels") if "(graph" in row["name"]] for t in (whole, sampled)
    )
    error = some.totals["kernel_ns"] / nodes.totals["kernel_ns"] - 1
    figure(f"kernel time {error:+.1%} with --graphs sample; a replay {ms(measured['median_ns'])} whole")
    figure(f"{ms(estimated['median_ns'])} sampled")
    require_same_counts(some.calls, nodes.calls)
    assert {row["layer"] for row in some.rows("layers")} == {row["layer"] for row in nodes.rows("layers")}
    assert abs(error) <= 0.05
    assert measured["calls"] == estimated["calls"] == 400
    assert estimated["median_ns"] == pytest.approx(measured["median_ns"], rel=0.05)


@judging("zoo", "zoo-sampled")
def test_sampling_reads_the_same_machine_code(recordings, figure):
    traced = {row["mangled"]: row for row in recordings.trace("zoo").rows("kernels")}
    sampled = recordings.trace("zoo-sampled", "sample").rows("kernels")
    read = [row for row in sampled if row["evidence"] == traced[row["mangled"]]["evidence"]]
    figure(f"the code of {len(read)} of {len(sampled)} kernels was found")
    print(*((row["name"][:80], row["evidence"]) for row in sampled if row not in read), sep="\n")
    assert all(row["tensor_cores"] in (traced[row["mangled"]]["tensor_cores"], "unknown") for row in sampled)
    assert len(read) >= 0.9 * len(sampled)
