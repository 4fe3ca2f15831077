"""A long sampled recording lists the slow steps among those that it otherwise only counts."""

import json

from harness import MILLISECOND

# The first 4,194,304 launches are all listed, and the next 196,608 are only counted. The slow steps lie among those.
STEPS, LAUNCHES = 4290, 1024
PROGRAM = f"""
    import time

    def load_batch():
        time.sleep(0.03)

    def save_checkpoint():
        time.sleep(1.5)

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
        gpu.launch("last", 100)
        gpu.memset(100)
        gpu.sync()
        if step % 50 == 25:
            load_batch()
"""


def test_a_long_gap_and_a_run_of_slow_launches_are_listed_with_what_the_host_did(kerntap, write_program):
    command = write_program(PROGRAM)
    trace = kerntap.record(command, "--mode", "sample", "-q", timeout=300)
    assert "Slowdowns among them are listed" in trace.message("unlisted")
    if not trace.health["dropped"]:
        assert trace.calls == {"first": STEPS, "middle": STEPS * (LAUNCHES - 2), "last": STEPS}
        assert trace.column("api", "calls").items() >= {"cuMemsetD8Async": STEPS, "cuCtxSynchronize": STEPS}.items()

    steps = trace.rows("steps")
    longest = sorted(steps[4100:], key=lambda step: step["wall_ns"])[-2:]
    for step, function, slept_ms in zip(longest, ["swap", "save_checkpoint"], [730, 1500], strict=True):
        number = step["step"]
        assert (step["phase"], step["steady"], step["kernels"]) == ("slow", False, LAUNCHES)
        assert step["wall_ns"] >= slept_ms * MILLISECOND
        for neighbour in steps[number - 1], steps[number + 1]:
            assert neighbour["phase"] in ("slow", "near slow")
            assert neighbour["kernels"] == LAUNCHES
        assert step["copy_ns"] > 0, "its memset is listed too"
        only = ("--steps", f"{number}:{number + 1}")
        host = json.loads(trace.render("host", "json", *only))["rows"][0]
        gap = json.loads(trace.render("gaps", "json", *only))["rows"][0]
        assert host["inner_function"] == function
        assert gap["line"] == host["inner_line"]
        assert min(host["host_ns"], gap["idle_ns"]) > slept_ms * MILLISECOND / 2

    steady = [step["wall_ns"] for step in steps if step["steady"]]
    assert trace.view("summary")["step"]["mean_wall_ns"] == sum(steady) // len(steady)
