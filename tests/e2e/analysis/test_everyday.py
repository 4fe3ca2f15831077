"""The screens of the everyday programs, from traces that were recorded on a GPU.

tests/gpu/programs/everyday/README.md has the truth and the measured savings. After a change that should alter a screen,
run these tests with UPDATE_SCREENS=1 and read the difference.
"""

import os
import shutil

import pytest
from harness import MILLISECOND
from toolchain import ROOT

TRACES = ROOT / "tests" / "traces" / "everyday"

# The count and the median time in ms of each kind, as the program printed them while it was recorded.
KINDS = {
    "ppo": [(96, 6.11), (192, 2.11), (6, 5.68)],
    "lstm_lm": [(20, 33.5), (10, 9.27)],
    "graph_server": [(30, 2.74), (60, 0.919), (120, 0.421), (90, 0.486)],
    "graph_server-sample": [(30, 2.59), (60, 0.820), (120, 0.337), (90, 0.406)],
    "jacobi": [(1000, 0.368)],
    "vit_embed": [(24, 107)],
    "tiny_llama": [(14, 47.9)],
}
FIRST_ADVICE = {
    "ppo": "launch-bound",
    "lstm_lm": "launch-bound",
    "jacobi": "unfused-pointwise",
    "vit_embed": "data-loader",
    "tiny_llama": "launch-bound",
}
# What following each piece of advice really saved, in ms.
SAVINGS = {
    "ppo": {"launch-bound": 4.84},
    "lstm_lm": {"launch-bound": 18.4},
    "jacobi": {"unfused-pointwise": 0.252},
    "vit_embed": {"data-loader": 83.2, "tf32": 17.6, "mixed-precision": 17.4},
    "tiny_llama": {"launch-bound": 15.3},
}


@pytest.mark.parametrize("name", KINDS)
def test_the_steps_and_the_advice_are_right(kerntap, name):
    summary = kerntap.trace(TRACES / f"{name}.ktap").view("summary")
    found = [(kind["steps"], kind["wall_ns"] / MILLISECOND) for kind in summary["step_kinds"]]
    assert found == [(steps, pytest.approx(ms, rel=0.05)) for steps, ms in KINDS[name]]
    assert next((item["id"] for item in summary["advice"]), None) == FIRST_ADVICE.get(name)
    for promise in [item for item in summary["advice"] if item["confidence"] == "high"]:
        assert SAVINGS[name][promise["id"]] >= promise["saving_ns"] / MILLISECOND / 2


@pytest.mark.parametrize("name", KINDS)
def test_the_screen(kerntap, name):
    shutil.copy(TRACES / f"{name}.ktap", kerntap.folder)
    screen, expected = kerntap.run("report", f"{name}.ktap").stdout, TRACES / f"{name}.txt"
    if os.environ.get("UPDATE_SCREENS"):
        expected.write_text(screen)
    assert screen == expected.read_text()


def test_attention_that_pays_only_with_a_graph_comes_second(kerntap):
    second = kerntap.trace(TRACES / "tiny_llama.ktap").rows("advice")[1]
    assert (second["id"], second["confidence"]) == ("unfused-attention", "low")
    # The two changes really saved 31.2 ms together, and fusing alone saved 6.2 ms.
    assert 31.2 / 2 <= second["saving_ns"] / MILLISECOND <= 31.2


def test_a_host_that_never_waits_pays_for_every_traced_launch(kerntap):
    # Long kernels put the host ahead for much of the step, but the GPU catches up before the host has to wait.
    step = kerntap.trace(TRACES / "tiny_llama.ktap").view("summary")["step"]
    assert step["overhead_ns"] == pytest.approx(1421 * 3600, rel=0.1)


def test_launches_before_a_blocking_download_cost_the_step_little(kerntap):
    # The host queues 128 kernels, and then waits for their result.
    assert kerntap.trace(TRACES / "vit_embed.ktap").view("summary")["step"]["overhead_ns"] < 128 * 3500 / 10


@pytest.mark.parametrize(("name", "is_stretched"), [("lstm_lm", True), ("jacobi", False)])
def test_a_step_that_tracing_has_stretched_is_also_given_without_it(kerntap, name, is_stretched):
    trace = kerntap.trace(TRACES / f"{name}.ktap")
    step = trace.view("summary")["step"]
    assert step["unprofiled_wall_ns"] == (step["wall_ns"] - step["overhead_ns"] if is_stretched else None)
    assert ("--mode sample has far less overhead" in " ".join(trace.render("summary", "text").split())) == is_stretched
