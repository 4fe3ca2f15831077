"""Each parameter and gradient goes to the module that owns it, with the real PyTorch on the CPU."""

from collections import Counter

from interpreters import interpreter
from toolchain import FAKE, PROGRAMS

# Seconds. The first import of PyTorch also compiles it.
TIMEOUT = 300


def test_tied_sharded_wrapped_and_frozen_weights_of_modules_that_are_never_called(kerntap, build):
    env = {"LD_PRELOAD": build.library("cpu_as_gpu"), "PYTHONPATH": FAKE / "helper", "PYTHONDONTWRITEBYTECODE": ""}
    trace = kerntap.record([interpreter("torch"), PROGRAMS / "memory_parameters.py"], env=env, timeout=TIMEOUT)
    floats = {"parameters": Counter(), "gradients": Counter()}
    for row in trace.rows("memory"):
        if row["category"] in floats:
            floats[row["category"]][row["layer"]] += row["bytes"] // 4
    trained = {"first": 1000, "sharded": 2000, "wrapped": 3000, "many.2100": 6000}
    assert floats == {"parameters": trained | {"frozen": 4000}, "gradients": trained}
