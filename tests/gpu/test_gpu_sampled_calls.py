"""Sample mode's copies, synchronizations, steps, advice and ranks, held against a trace of the same program.

The tests of the everyday programs judge named recordings, so KERNTAP_REUSE runs them again without a GPU.
"""

import contextlib
import sys
import tempfile
from collections import Counter
from collections.abc import Callable

import pytest
from gpu_harness import WITHOUT_CUPTI, Json, Lab, Trace, python_program, require_same_counts
from gpu_recordings import Recordings, kerntap, ms

pytestmark = pytest.mark.alone

Figure = Callable[[str], None]
MODES = ["trace", "sample"]
EVERYDAY = {
    "ppo": ["torch"],
    "lstm_lm": ["torch"],
    "graph_server": ["torch"],
    "jacobi": ["cupy"],
    "vit_embed": ["torch", "timm", "PIL"],
    "tiny_llama": ["torch"],
}
# A trace names the runtime's calls, and sample mode the driver's.
SYNCHRONIZATIONS = {
    "cudaStreamSynchronize": "cuStreamSynchronize",
    "cudaEventSynchronize": "cuEventSynchronize",
    "cudaDeviceSynchronize": "cuCtxSynchronize",
}


def copies(trace: Trace) -> dict[str, Json]:
    return {row["name"]: row for row in trace.view()["copies"]}


def synchronizations(trace: Trace) -> Counter[str]:
    counts: Counter[str] = Counter()
    for row in trace.rows("api"):
        if row["name"].endswith("Synchronize"):
            counts[SYNCHRONIZATIONS.get(row["name"], row["name"])] += row["calls"]
    return counts


def require_same_calls(sampled: Trace, traced: Trace, figure: Figure) -> None:
    truth, estimates = copies(traced), copies(sampled)
    for name, row in truth.items():
        figure(f"{row['calls']} x {name}: {ms(row['total_ns'])}, sampled {ms(estimates.get(name, {}).get('total_ns'))}")
    for trace in traced, sampled:
        print(trace.path.name, {row["name"]: row["calls"] for row in trace.rows("api")})
    for key in "calls", "bytes":
        require_same_counts(*({name: row[key] for name, row in rows.items()} for rows in (estimates, truth)))
    require_same_counts(synchronizations(sampled), synchronizations(traced))


def test_copies_memsets_and_synchronizations_match_a_trace(lab: Lab, figure: Figure) -> None:
    program = lab.build("transfers")
    bare, traces = lab.run([program]), []
    for mode in MODES:
        run, trace = lab.start_profile([program], name=mode, environment=WITHOUT_CUPTI if mode == "sample" else {})
        run.finish()
        assert run.stdout == bare.stdout
        trace.require_whole(mode)
        traces.append(trace)
    traced, sampled = traces
    require_same_calls(sampled, traced, figure)
    assert "ungated" not in sampled.notes
    for name in "host to device", "device to host":
        assert copies(sampled)[name]["total_ns"] == pytest.approx(copies(traced)[name]["total_ns"], rel=0.25), name
    assert len(sampled.rows("steps")) == len(traced.rows("steps"))


@pytest.fixture(scope="module")
def unavailable(request: pytest.FixtureRequest, recordings: Recordings) -> dict[str, str]:
    """Records the selected programs in both modes, and gives the reason for each that this machine cannot run."""
    markers = [marker for item in request.session.items for marker in item.iter_markers("recordings")]
    reasons = {}
    with tempfile.TemporaryDirectory() as turns:
        for program in sorted({name for marker in markers for name in marker.args} & EVERYDAY.keys()):
            for mode in MODES:
                name, needs = f"{program}-{mode}", EVERYDAY[program]
                tool, environment = kerntap(name, "--mode", mode), {"GPU_TURNS": turns}
                try:
                    recordings.start(
                        name, "everyday_in_turn.py", program, tool=tool, needs=needs, environment=environment
                    )
                except pytest.skip.Exception as skip:
                    reasons[program] = str(skip)
        # Their output is in the kept files, and would bury that of the first test.
        with contextlib.redirect_stdout(None):
            recordings.wait()
    return reasons


@pytest.fixture(params=[pytest.param(name, marks=pytest.mark.recordings(name)) for name in EVERYDAY])
def everyday(request: pytest.FixtureRequest, recordings: Recordings, unavailable: dict[str, str]) -> list[Trace]:
    if request.param in unavailable:
        pytest.skip(unavailable[request.param])
    return [recordings.trace(f"{request.param}-{mode}", mode) for mode in MODES]


def test_sampling_finds_the_same_steps_and_first_advice(everyday: list[Trace], figure: Figure) -> None:
    traced, sampled = (trace.view() for trace in everyday)
    for mode, summary in zip(MODES, (traced, sampled), strict=True):
        kinds = ", ".join(f"{kind['steps']} x {ms(kind['wall_ns'])}" for kind in summary["step_kinds"])
        advice = ", ".join(f"{row['id']} {ms(row['saving_ns'])} ({row['confidence']})" for row in summary["advice"])
        figure(f"{mode}: steps {kinds}; idle {ms((summary['step'] or {}).get('idle_ns'))}; advice {advice or 'none'}")
    assert sorted(kind["steps"] for kind in sampled["step_kinds"]) == sorted(
        kind["steps"] for kind in traced["step_kinds"]
    )
    assert [row["id"] for row in sampled["advice"][:1]] == [row["id"] for row in traced["advice"][:1]]


def test_sampling_counts_the_same_calls(everyday: list[Trace], figure: Figure) -> None:
    traced, sampled = everyday
    if "cuGraphLaunch" in {row["name"] for row in traced.rows("api")}:
        require_same_counts(synchronizations(sampled), synchronizations(traced))
    else:
        require_same_calls(sampled, traced, figure)


@pytest.mark.parametrize("mode", MODES)
def test_the_late_nccl_rank_is_found(lab: Lab, figure: Figure, mode: str) -> None:
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"]
    _, trace = lab.profile([*torchrun, python_program("torch_nccl_ranks.py", "torch")[1]], "--mode", mode)
    early, late = ranks = trace.rows("ranks")
    for row in ranks:
        times = ", ".join(f"{key} {ms(row[f'{key}_ns'])}" for key in ("step", "wait", "transfer", "unpaired", "late"))
        figure(f"rank {row['rank']}: {row['steps']} steps, {times}")
    figure(f"notes {sorted(trace.notes)}; advice {[row['id'] for row in trace.rows('advice')]}")
    assert (early["straggler"], late["straggler"]) == (False, True)
    assert late["late_ns"] == pytest.approx(40e6, rel=0.25)
    assert early["unpaired_ns"] < 0.1 * early["step_ns"]
