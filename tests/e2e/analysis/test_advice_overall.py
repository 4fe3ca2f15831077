"""Advice as a whole: when there is none, how it is worded for each framework, and in what order it is shown."""

import pytest
from advice_cases import (
    ALL_REDUCE,
    ELEMENTWISE,
    FP16,
    FP32,
    FUSED_ADAM,
    TF32,
    TO_NHWC,
    by_id,
    kernels,
    optimizer,
    promises,
)
from foreign_files import write
from harness import MILLISECOND
from simulated_run import SimulatedRun


def test_a_healthy_loop_gets_no_advice(simulate):
    def body(run, step):
        with run.module("Net"):
            kernels(FP16, ELEMENTWISE.format("Gelu"), FP16, FP16)(run, step)
        optimizer(run, "adam", [FUSED_ADAM])

    assert simulate(body) == {}


def test_a_saving_below_three_percent_is_not_worth_a_line(simulate):
    assert simulate(lambda run, _: (run.launch(TO_NHWC, 100), run.launch(FP16, 10_000))) == {}


def test_one_long_pause_does_not_shrink_the_shares(simulate):
    def body(run, step):
        run.think(1_000_000 if step == 5 else 0)
        run.launch(FP32, 10_000)
        run.sync()

    assert "100% of the step" in simulate(body)["tf32"]["finding"]


@pytest.mark.parametrize(
    ("file", "words"),
    [
        ("jax/_src/pjit.py", "jnp.bfloat16"),
        ("onnxruntime/capi/session.py", "convert the model"),
        ("tensorrt/runtime.py", "Build the engine"),
        ("cupy/_core/core.py", "float16 arrays"),
        ("lightning/pytorch/trainer/trainer.py", "bf16-mixed"),
        ("transformers/trainer.py", "TrainingArguments"),
    ],
)
def test_advice_speaks_the_framework(simulate, file, words):
    def body(run, _step):
        with run.library(file):
            run.launch(TF32, 4000)

    action = simulate(body)["mixed-precision"]["action"]
    assert words in action
    assert "torch" not in action


def test_an_imported_file_is_not_taken_for_pytorch_without_a_sign_of_it(kerntap):
    run = SimulatedRun()
    run.launch(FP32, 30_000)
    assert "cublasSetMathMode" in by_id(write(kerntap, run.trace()))["tf32"]["action"]


def test_a_run_without_a_loop_is_judged_without_its_start_up(kerntap):
    run = SimulatedRun()
    with run.line(1):
        run.launch("embed", 10)
        run.call("cuModuleLoadData", 900_000)
        run.launch(FP32, 30_000)
        with run.module("Head"):
            run.think(40_000)
            run.launch("pool", 10)
        run.sync()
    trace = write(kerntap, run.trace())
    advice = by_id(trace)
    assert advice.keys() == {"tf32", "mixed-precision"}
    assert not promises(advice)
    assert 15 * MILLISECOND < advice["tf32"]["saving_ns"] < 30 * MILLISECOND
    assert "in this run" in trace.render("summary", "text")


def test_the_screen_puts_promises_first(kerntap, simulate):
    simulate(lambda run, step: (kernels(TO_NHWC, FP16)(run, step), run.launch(ALL_REDUCE, 9000)))
    trace = kerntap.trace("trace.json")
    assert [row["id"] for row in trace.view("summary")["advice"]] == ["layout-conversion", "exposed-communication"]
    promised, _, others = trace.render("summary", "text").partition("Do this first")[2].partition("Worth trying")
    assert "NHWC" in promised
    assert "train.py:" in promised
    assert "communication" in others
