"""How many instructions a launch costs, counted by Callgrind on the fake driver. Nothing is timed.

`scripts/test -k instructions -n 0 -s` prints the counts, and `callgrind_annotate` shows where they go.
"""

import platform
import re
import shutil

import pytest
from harness import BINARY, need
from interpreters import interpreter
from toolchain import PROGRAMS

# The first steps let every stack become known, and sample mode's first burst of walks end.
WARM_UP, STEPS, LAUNCHES = 25, 50, 100
# On the launching thread, 5% above what was counted. The writer makes more and smaller frames the slower the
# machine is, so its budget has more room.
BUDGETS = {"trace": (2340, 4500), "sample": (745, 2200)}
# Known stacks are resolved again by the clock, which Callgrind stretches, at a cost that its own budget bounds.
BY_THE_CLOCK = re.compile(r"(?<!Resolver)::resolve$")


def own_instructions(path):
    """Those of the library and of all that it calls, but for the fake driver and CUPTI."""
    total, names, is_call = 0, {}, False
    for line in path.read_text().splitlines():
        if named := re.match(r"(ob|cob|cfn)=(.*)", line):
            names[named[1]] = named[2]
        elif line.startswith("calls="):
            is_call = True
        elif cost := re.match(r"[-+*\d]\S* (\d+)", line):
            callee = names.pop("cob", names["ob"]) if is_call else None
            if "libkerntap" in names["ob"]:
                if not is_call or not re.search("libkerntap|libcuda|libcupti", callee):
                    total += int(cost[1])
                elif BY_THE_CLOCK.search(names["cfn"]):
                    total -= int(cost[1])
            is_call = False
    return total


@pytest.mark.usefixtures("libraries")
@pytest.mark.parametrize("mode", BUDGETS)
def test_a_launch_stays_within_its_budget(kerntap, mode):
    need(shutil.which("valgrind") and platform.machine() == "x86_64", "valgrind on x86-64")
    callgrind = [shutil.which("valgrind"), "-q", "--tool=callgrind", "--callgrind-out-file=counts"]
    callgrind += ["--separate-threads=yes", "--dump-before=getpgrp", "--compress-strings=no", "--fair-sched=yes"]
    program = [interpreter("3.12"), "-S", PROGRAMS / "counted_steps.py", str(WARM_UP), str(STEPS)]
    kerntap.start_bare([BINARY, "-o", "out.ktap", "--mode", mode, *callgrind, *program]).finish(timeout=300)
    trace = kerntap.trace("out.ktap")
    assert trace.totals["kernels"] == (WARM_UP + STEPS) * LAUNCHES
    assert len(trace.rows("layers")) > LAUNCHES

    # A file's name ends in its thread's number. The first thread has a file for each run of steps.
    launching = own_instructions(kerntap.folder / "counts.2-01") / (STEPS * LAUNCHES)
    (writer,) = [path for path in kerntap.folder.glob("counts-*") if "ZSTD_compress" in path.read_text()]
    counts = round(launching), round(own_instructions(writer) / trace.totals["kernels"])
    print(f"\n{mode}: {counts[0]} instructions for each launch on its thread, and {counts[1]} in the writer")
    for count, budget in zip(counts, BUDGETS[mode], strict=True):
        assert count <= budget, "a launch has become dearer"
        assert count > budget / 4, "lower the budget, unless the count has missed the library"
