"""Advice for a step that is bound by its launches, and what defeats a CUDA graph."""

import pytest
from advice_cases import small_kernels


def test_launch_bound(kept_promise):
    row = kept_promise("launch-bound", lambda run, fixed: run.launch("all", 400) if fixed else small_kernels(run))
    assert "torch.cuda.graph" in row["action"]


def test_a_launch_that_is_slow_to_return_keeps_the_gpu_waiting_for_the_host(simulate):
    def body(run, _step):
        with run.module("Net"):
            for number in range(60):
                run.launch(f"small_{number}", 12, call_us=16)

    assert simulate(body)["launch-bound"]["saving_ns"] > 0.15 * simulate.step_ns


def test_a_recurrent_layer_is_captured_and_not_compiled(simulate):
    assert "torch.compile" not in simulate(lambda run, _: small_kernels(run, layer="LSTM"))["launch-bound"]["action"]


def syncs_in_the_model(run, _step):
    small_kernels(run)
    with run.module("Net"):
        run.item()
    small_kernels(run)


@pytest.mark.parametrize(
    ("body", "reason"),
    [(syncs_in_the_model, "synchronization"), (lambda run, step: small_kernels(run, blocks=step + 1), "Shapes vary")],
)
def test_what_defeats_a_cuda_graph(simulate, body, reason):
    row = simulate(body)["launch-bound"]
    assert row["confidence"] == "low"
    assert reason in row["action"]
    assert "larger batch" in row["action"]
    assert "torch.cuda.graph" not in row["action"]


@pytest.mark.parametrize(("call", "steps"), [("cudaMalloc", range(12)), ("cudaFree", [11])], ids=["grows", "fails"])
def test_no_larger_batch_for_a_run_that_is_short_of_memory(simulate, call, steps):
    def body(run, step):
        syncs_in_the_model(run, step)
        if step in steps:
            with run.module("Net"):
                run.call(call)
                run.launch("last", 3)

    advice = simulate(body)
    assert "launch-bound" in advice
    assert not any("larger batch" in row["action"] for row in advice.values())
