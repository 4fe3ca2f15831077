"""GPU memory against PyTorch's own counts and the driver's."""

import json
from collections import Counter
from collections.abc import Callable

import pytest
from gpu_harness import KERNTAP, Json, Lab, Trace, line_of, python_program, require

MIB = 1 << 20
TIMEOUT_S = 200
ALLOCATORS = {"default": "", "expandable": "expandable_segments:True", "async": "backend:cudaMallocAsync"}
CASES = [
    *(
        (model, allocator, "trace")
        for model in ["resnet", "llama", "compiled", "graphs"]
        for allocator in ["default", "expandable"]
    ),
    ("resnet", "async", "trace"),
    ("llama", "async", "sample"),
    ("llama", "default", "sample"),
]


def train(lab: Lab, model: str, allocator: str, mode: str) -> tuple[Json, Trace]:
    command = [*python_program("torch_memory.py", "torchvision", "transformers"), model]
    environment = {"PYTORCH_CUDA_ALLOC_CONF": ALLOCATORS[allocator]}
    run, trace = lab.start_profile(command, "--mode", mode, environment=environment)
    run.finish(timeout_s=TIMEOUT_S)
    return json.loads(run.stdout), trace


@pytest.mark.parametrize(("model", "allocator", "mode"), CASES)
def test_the_peak_and_its_categories(
    lab: Lab, figure: Callable[[str], None], model: str, allocator: str, mode: str
) -> None:
    truth, trace = train(lab, model, allocator, mode)
    peak = trace.view()["memory"]["peak_bytes"]
    rows = [row for row in trace.rows("memory") if row["allocator"] == "pytorch"]
    sizes: Counter[str] = Counter()
    for row in rows:
        sizes[row["category"]] += row["bytes"]
    placed = sum(row["bytes"] for row in rows if row["line"] or row["model"]) / peak
    errors = {name: sizes[name] / truth[name] - 1 for name in ["parameters", "gradients", "optimizer state"]}
    shown = ", ".join(f"{name} {error:+.2%}" for name, error in errors.items())
    figure(f"peak {peak} of {truth['peak']}, {placed:.1%} on a layer or line, {shown}")
    assert peak == pytest.approx(truth["peak"], rel=0.01 if allocator == "async" else 0, abs=0)
    assert sizes.total() == peak
    assert placed >= 0.95
    assert max(map(abs, errors.values())) <= 0.01


@pytest.mark.alone
def test_the_parts_add_up_to_what_the_driver_reports(lab: Lab, figure: Callable[[str], None]) -> None:
    neighbour = lab.start([*python_program("torch_memory_attached.py", "torch", "cupy"), "idle"])
    neighbour.first_line()
    truth, trace = train(lab, "graphs", "default", "trace")
    memory = trace.view()["memory"]
    figure(f"{memory}, {truth}")
    parts = [memory[f"{part}_bytes"] for part in ["reserved", "other", "context", "other_process"]]
    assert sum(parts) == pytest.approx(truth["used"], rel=0.02)
    assert memory["other_process_bytes"] > 300 * MIB


@pytest.mark.parametrize("mode", ["trace", "sample"])
def test_a_leak_is_named_with_its_line_and_growth(lab: Lab, mode: str) -> None:
    _, trace = lab.profile([*python_program("torch_out_of_memory.py", "torch"), "leak"], "--mode", mode, status=1)
    (failure,) = trace.view()["memory"]["failures"]
    assert (failure["fatal"], failure["cause"]) == (True, "leak")
    growing = {(row["line"], row["growth_bytes"]) for row in trace.rows("memory") if row["growth_bytes"]}
    assert growing == {(line_of("torch_out_of_memory.py", "leaks"), 32 * MIB)}


@pytest.mark.parametrize(("how", "cause"), [("fragmented", "fragmentation"), ("batch", "batch")])
def test_the_cause_of_running_out(lab: Lab, how: str, cause: str) -> None:
    _, trace = lab.profile([*python_program("torch_out_of_memory.py", "torch"), how], status=1)
    (failure,) = trace.view()["memory"]["failures"]
    assert (failure["fatal"], failure["cause"]) == (True, cause)


def test_a_caught_failure_is_not_fatal(lab: Lab) -> None:
    _, trace = lab.profile([*python_program("torch_out_of_memory.py", "torch"), "caught"])
    assert [failure["fatal"] for failure in trace.view()["memory"]["failures"]] == [False]


def test_a_leak_in_cuda_is_named_by_its_size(lab: Lab) -> None:
    _, trace = lab.profile([lab.build("leak")])
    growing = {(row["block_bytes"], row["growth_bytes"]) for row in trace.rows("memory") if row["growth_bytes"]}
    assert growing == {(3 * MIB, 3 * MIB)}
    assert trace.view()["memory"]["peak_bytes"] == (60 * 3 + 20) * MIB


def test_torch_profiler_keeps_its_memory_events(lab: Lab) -> None:
    path = lab.folder / "torch.json"
    run, trace = lab.profile([*python_program("torch_memory_profile.py", "torch"), path])
    peaks = [recording.view()["memory"]["peak_bytes"] for recording in (trace, Trace(path))]
    assert peaks == [int(run.stdout)] * 2


def test_attaching_sees_new_blocks_and_the_earlier_ones_as_a_lump(lab: Lab) -> None:
    program = "torch_memory_attached.py"
    target = lab.start(python_program(program, "torch", "cupy"))
    target.first_line()
    lab.run([KERNTAP, "attach", str(target.process.pid), "-o", lab.trace_path(), "--duration", "1"])
    (lab.folder / "end").touch()
    target.finish()
    rows = {(row["allocator"], row["line"], row["bytes"]) for row in Trace(lab.trace_path()).rows("memory")}
    expected = {
        ("pytorch", None, 300 * MIB),
        ("pytorch", line_of(program, "tensor"), 100 * MIB),
        ("driver", line_of(program, "driver"), 40 * MIB),
    }
    require(rows == expected, f"{rows} instead of {expected}")
