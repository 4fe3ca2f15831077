"""Attaching to processes that were not prepared for it."""

import json
import time
from collections import Counter
from statistics import median

import pytest
from gpu_harness import KERNTAP, TIMEOUT_S, Trace, python_program, require

LAUNCHED_STEPS = 1000


def wait_until_ready(run, workers):
    while run.stdout.count("ready") < workers:
        require(run.process.poll() is None and time.monotonic() < run.started + TIMEOUT_S, run.stderr)
        time.sleep(0.02)


def attach(lab, target, seconds):
    attaching = lab.start([KERNTAP, "attach", str(target.process.pid), "-f", "-o", "trace.ktap", "--duration", seconds])
    attaching.finish()
    trace = Trace(lab.trace_path())
    require(trace.health["complete"], f"{trace.health}\nthe program: {target.stdout[-500:]} {target.stderr[-1500:]}")
    return trace


def end(lab, target):
    (lab.folder / "end").touch()
    target.finish(timeout_s=time.monotonic() - target.started + 10)
    assert not target.stderr


def logs(lab, *names):
    return [json.loads((lab.folder / f"{name}.json").read_text()) for name in names]


def median_steps(log, periods):
    return [median(took for at, took, _ in log if first < at < last) for first, last in periods]


@pytest.mark.parametrize(
    ("program", "arguments", "is_finalized"),
    [
        pytest.param("pytorch", [], False, id="pytorch"),
        pytest.param("cuda", ["4", "4", "0"], False, id="four-replay"),
        pytest.param("cuda", ["1", "1", "0"], True, id="one-replays"),
        pytest.param("cuda", ["4", "4", "0", "eager"], False, id="four-launch"),
        pytest.param("cuda", ["1", "1", "0", "eager"], True, id="one-launches"),
    ],
)
def test_fifty_times_while_threads_launch(lab, figure, program, arguments, is_finalized):
    in_python = [*python_program("torch_attached.py", "torch"), "threads"]
    target = lab.start([lab.build("threads"), *arguments] if program == "cuda" else in_python)
    (lab.folder / "go").touch()
    wait_until_ready(target, 1 if program == "cuda" else 4)
    notes, kernels, start = Counter(), [], time.monotonic()
    try:
        for _ in range(50):
            trace = attach(lab, target, "0.05")
            notes.update(trace.notes)
            kernels.append(trace.totals["kernels"])
    finally:
        figure(
            f"{len(kernels)} times in {time.monotonic() - start:.0f} s, kernels {sorted(kernels)[::12]}; {dict(notes)}"
        )
    end(lab, target)
    assert median(kernels) > 0
    assert (notes["cupti-remains"] == 0) == is_finalized
    if program == "pytorch":
        assert all(len({str(step[2]) for step in log}) == 1 for log in logs(lab, *(f"threads{n}" for n in range(4))))


@pytest.mark.alone
@pytest.mark.parametrize(
    ("program", "names"), [("train", ["train"]), ("serve", ["serve0", "serve1"])], ids=["train", "serve"]
)
def test_three_seconds_in_a_running_program(lab, figure, program, names):
    command = [*python_program("torch_attached.py", "torch"), program]
    target = lab.start(command)
    # The training loop is CPU-bound, so its steps are measured against those of a twin that nothing attaches to.
    twin = lab.start([*command[:-1], "twin"]) if program == "train" else None
    launcher, launched = lab.start_profile([*command, str(LAUNCHED_STEPS)], name="launched")
    launcher.finish()
    wait_until_ready(target, len(names))
    if twin:
        wait_until_ready(twin, 1)
    (lab.folder / "go").touch()
    time.sleep(1.5)
    began, trace, ended = time.monotonic(), attach(lab, target, "3"), time.monotonic()
    time.sleep(1.5)
    end(lab, target)

    periods = [(began - 1.2, began), (began + 0.5, began + 2.5), (ended + 0.2, ended + 1.5)]
    drift = [1.0] * len(periods)
    if twin:
        end(lab, twin)
        steps = median_steps(*logs(lab, "twin"), periods)
        drift = [step / steps[0] for step in steps]
        figure(f"the twin's step changed by {drift[1]:.3f} and {drift[2]:.3f}, which is divided out")

    checks = []
    for log, reference in zip(logs(lab, *names), logs(lab, *(f"{name}-launched" for name in names)), strict=True):
        before, during, after = (step / factor for step, factor in zip(median_steps(log, periods), drift, strict=True))
        pauses = [
            max(took for at, took, _ in log if first < at < last)
            for first, last in [(began, began + 2), (began + 2, ended + 0.2)]
        ]
        figure(
            f"step {before * 1e3:.3f} ms; {during / before:.3f} of that attached, and {after / before:.3f} afterwards; "
            f"pauses {pauses[0] * 1e3:.0f} and {pauses[1] * 1e3:.0f} ms; notes {sorted(trace.notes)}"
        )
        assert [step[2] for step in log[:LAUNCHED_STEPS]] == [step[2] for step in reference[: len(log)]]
        assert program == "serve" or log[:LAUNCHED_STEPS][-1][0] > began + 0.5, (
            "too few steps to compare those attached to"
        )
        checks.append((max(pauses) < 0.2, after <= 1.05 * before))
        assert program == "train" or len({step[2] for step in log}) == 1
    trace.require_whole()
    assert len(trace.workers) == len(names)
    steady, theirs = (each.only("--steps", "steady") for each in (trace, launched))
    assert {row["name"] for row in steady.rows("kernels")[:5]} <= {row["name"] for row in theirs.rows("kernels")[:7]}
    if program == "train":
        assert {row["layer"] for row in steady.rows("layers")} == {row["layer"] for row in theirs.rows("layers")}
    assert checks == [(True, True)] * len(names)
