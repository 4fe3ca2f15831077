"""A long sampled recording only counts most steps, and lists the slow ones among them."""

import json

import pytest
from harness import MILLISECOND

# The first 4,194,304 launches are all listed, and the next 196,608 are only counted. The slow steps lie among those.
STEPS, LAUNCHES = 4290, 1024
PROGRAM = f"""
    def load_batch():
        time.sleep(0.03)

    def save_checkpoint():
        time.sleep(2.5)

    def swap():
        time.sleep(0.005)

    for step in range({STEPS}):
        gpu.launch("first", 100)
        if step == 4150:
            save_checkpoint()
        if step == 4220:
            for _ in range(146):
                swap()
                gpu.launch("middle", 100, 7)
        else:
            gpu.launch("middle", 100, 1022)
        gpu.launch("last", 300)
        gpu.memset(100)
        gpu.sync()
        if step % 50 == 25:
            load_batch()
"""


def test_all_is_counted_and_slow_steps_are_listed_with_what_the_host_did(kerntap, write_program):
    trace = kerntap.record(write_program(PROGRAM), "--mode", "sample", "-q", timeout=300)
    summary = trace.view("summary")
    health = summary["health"]
    assert summary["totals"]["kernels"] + health["dropped"] == pytest.approx(STEPS * LAUNCHES, abs=20_000)
    if health["dropped"]:
        pytest.skip("the writer fell behind, so other launches are listed")
    assert (
        "Slowdowns among them were recorded in full"
        in {note["id"]: note["message"] for note in health["notes"]}["unlisted"]
    )
    assert {row["name"]: row["calls"] for row in summary["rows"]} == {
        "first": STEPS,
        "middle": STEPS * (LAUNCHES - 2),
        "last": STEPS,
    }
    for row in summary["rows"]:
        assert row["total_ns"] == pytest.approx(row["calls"] * (300 if row["name"] == "last" else 100), rel=0.02)
    assert [(row["calls"], row["bytes"]) for row in summary["copies"]] == [(STEPS, 100 * STEPS)]
    calls = {"cuLaunchKernel": STEPS * LAUNCHES, "cuMemsetD8Async": STEPS, "cuCtxSynchronize": STEPS + 1}
    assert trace.column("api", "calls").items() >= calls.items()

    steps = trace.rows("steps")
    steady = [step["wall_ns"] for step in steps if step["steady"]]
    assert summary["step"]["mean_wall_ns"] == sum(steady) // len(steady)
    swapping, saving = sorted(steps[4096:], key=lambda step: step["wall_ns"])[-2:]
    both = ("--steps", f"{saving['step']}:{swapping['step'] + 1}")
    host, gaps = (json.loads(trace.render(view, "json", *both))["rows"] for view in ("host", "gaps"))
    for place, (step, function, slept_ms) in enumerate([(saving, "save_checkpoint", 2500), (swapping, "swap", 730)]):
        assert (step["phase"], step["steady"], step["kernels"]) == ("slow", False, LAUNCHES)
        assert step["wall_ns"] >= slept_ms * MILLISECOND
        assert any(near["copy_ns"] for near in steps[step["step"] - 1 :][:3]), "the memsets are listed too"
        for neighbour in steps[step["step"] - 1], steps[step["step"] + 1]:
            assert neighbour["phase"] in ("slow", "near slow")
            assert neighbour["kernels"] == LAUNCHES
        assert host[place]["inner_function"] == function
        assert gaps[place]["line"] == host[place]["inner_line"]
        # A line has a row for each state of its thread, and the state is unknown early in a pause.
        host_ns = sum(row["host_ns"] for row in host if row["inner_function"] == function)
        assert min(host_ns, gaps[place]["idle_ns"]) > 0.75 * slept_ms * MILLISECOND
