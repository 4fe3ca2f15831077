"""Advice that needs stack samples or the driver's calls, and so is recorded on the fake GPU."""

import textwrap

import pytest
from advice_cases import (
    CUDNN_ATTENTION,
    FP16,
    by_id,
)
from harness import MILLISECOND
from interpreters import place

# Unless the body waits for the GPU or is slow, all ten steps queue behind the first kernel.
LOOP = """
{set_up}
gpu.launch("hold", {hold_ms} * MS)
for step in {steps}:  # loop
    gpu.launch("void at::native::embed(int)", 10_000)
{body}
    gpu.launch("update", 10_000)
"""


@pytest.fixture
def record(kerntap, write_program):
    """Records the loop around `body`, and returns its advice by id."""

    def record(body, set_up="", steps="range(10)", hold_ms=0):
        body = textwrap.indent(textwrap.dedent(body), "    ")
        set_up = f"FP16 = {FP16!r}\n{set_up}"
        command = write_program(LOOP.format(body=body, set_up=set_up, steps=steps, hold_ms=hold_ms))
        return by_id(kerntap.record(command, "-f"))

    return record


@pytest.fixture
def points_at(kerntap):
    return lambda row, comment: (row["file"], row["line"]) == place(kerntap.folder / "train.py", comment)


def test_a_slow_data_loader(record, points_at):
    loader = "torch.utils.data.DataLoader(10, seconds={})"
    row = record("gpu.launch(FP16, 5 * MS)", steps=loader.format(0.03))["data-loader"]
    assert points_at(row, "loop")
    assert row["saving_ns"] > 12 * MILLISECOND
    assert record("gpu.launch(FP16, 5 * MS)", steps=loader.format(0.001), hold_ms=100) == {}


def test_long_work_on_the_host(record, points_at):
    body = "gpu.launch(FP16, 5 * MS)\ntime.sleep({})  # fault"
    assert points_at(record(body.format(0.03))["host-work"], "fault")
    assert record(body.format(0.002), hold_ms=100) == {}


@pytest.mark.parametrize(
    ("line", "finding"),
    [
        ("sum(range(3_000_000))", "runs without launching anything"),
        ("time.sleep(0.04)", "waits for a timer"),
        ("threading.Event().wait(0.04)", "waits for a timer"),
    ],
)
def test_a_host_that_waits_is_told_from_one_that_computes(record, points_at, line, finding):
    row = record(f"gpu.launch(FP16, MS)\n{line}  # fault", "import threading")["host-work"]
    assert points_at(row, "fault")
    assert finding in row["finding"]
    assert ("Vectorize" in row["action"]) == ("runs" in finding)


def test_garbage_collection(record, points_at):
    body = "gpu.launch(FP16, MS)\ngc.collect()  # fault"
    set_up = "gc.disable()\nheap = [[] for _ in range(1_000_000)]\n"
    assert points_at(record(body, set_up)["garbage-collection"], "fault")
    assert record(body, set_up + "gc.freeze()", hold_ms=100) == {}


def test_allocation_in_steady_steps(record, points_at, allocations):
    set_up = f"allocate_for = ctypes.CDLL({str(allocations)!r}).allocate_for"
    assert points_at(record("allocate_for(5)  # fault\ngpu.launch(FP16, 100_000)", set_up)["allocation"], "fault")
    assert record("if step == 0: allocate_for(5)\ngpu.launch(FP16, 100_000)", set_up, hold_ms=100) == {}


def test_cudnn_attention_that_compiles_in_every_step(build, record, points_at):
    library = build.library("native_compiler", build.helper())
    set_up = f"compile_and_load = ctypes.CDLL({str(library)!r}).compile_and_load"
    body = f"if {{}}: compile_and_load(30)  # fault\ngpu.launch({CUDNN_ATTENTION!r}, MS)"
    advice = record(body.format("True"), set_up)
    assert advice.keys() == {"code-loading"}
    assert points_at(advice["code-loading"], "fault")
    assert "enable_cudnn_sdp(False)" in advice["code-loading"]["action"]
    assert record(body.format("step == 0"), set_up, hold_ms=100) == {}


def test_recompiling_in_every_step(record):
    advice = record("torch._inductor.compile_graph(0.03)\ngpu.launch(FP16, MS)")
    assert "TORCH_LOGS=recompiles" in advice["code-loading"]["action"]


def test_plain_cuda_gets_no_advice_for_pytorch(kerntap, write_program):
    source = "for _ in range(10):\n    gpu.copy(gpu.HOST_TO_DEVICE, 4 * MS)\n    gpu.launch('blur', MS)"
    advice = by_id(kerntap.record(write_program(source)))
    assert "cudaMallocHost" in advice["pageable-copy"]["action"]
    assert not any("torch" in row["action"] for row in advice.values())
