"""Parameters, gradients, optimizer state and activations, with the real PyTorch on the CPU."""

import json
from collections import Counter

import pytest
from interpreters import interpreter
from toolchain import FAKE, PROGRAMS

# Seconds. The first import of PyTorch also compiles it.
TIMEOUT = 300


@pytest.fixture
def train(kerntap, build):
    def train(batch, steps, *flags):
        command = [interpreter("torch"), PROGRAMS / "memory_categories.py", str(batch), str(steps)]
        env = {"LD_PRELOAD": build.library("cpu_as_gpu"), "PYTHONPATH": FAKE / "helper", "PYTHONDONTWRITEBYTECODE": ""}
        trace = kerntap.record(command, *flags, env=env, timeout=TIMEOUT)
        truth = json.loads(trace.stdout)
        assert trace.view("summary")["memory"]["peak_bytes"] == truth["peak"]
        return truth, trace.rows("memory")

    return train


def total_by(rows, key):
    totals = Counter()
    for row in rows:
        totals[row[key]] += row["bytes"]
    return totals


@pytest.mark.parametrize(("steps", "mode"), [(1, "trace"), (5, "sample")])
def test_a_peak_in_the_optimizer(train, steps, mode):
    truth, rows = train(4, steps, "--mode", mode)
    sizes = total_by(rows, "category")
    assert sizes["parameters"] == sizes["gradients"] == truth["parameters"]
    assert sizes["optimizer state"] == truth["optimizer state"]
    parameters = total_by([row for row in rows if row["category"] == "parameters"], "layer")
    assert parameters == {"embed": 3000 * 128 * 4, "blocks.0": 129 * 512 * 4, "blocks.2": 513 * 128 * 4}
    gradients = total_by([row for row in rows if row["category"] == "gradients"], "layer")
    assert gradients["blocks.0"] == parameters["blocks.0"]


def test_a_peak_in_the_backward_pass(train):
    truth, rows = train(2000, 3)
    sizes = total_by(rows, "category")
    assert sizes["gradients"] == 0
    assert sizes["activations"] >= 0.99 * (truth["peak"] - truth["parameters"] - truth["optimizer state"])
    # The log-softmax, its gradient and the gradient of the logits.
    assert total_by(rows, "layer")["(loss)"] == pytest.approx(3 * 2000 * 3000 * 4, abs=100)
