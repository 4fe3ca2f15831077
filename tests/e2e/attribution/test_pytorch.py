"""Backward kernels, the optimizer and the data loader, with the real PyTorch on the CPU."""

import json
import shutil
from collections import Counter

import pytest
from harness import MILLISECOND, Kerntap, python
from interpreters import by_kernel, interpreter, place
from toolchain import PROGRAMS

PROGRAM = PROGRAMS / "autograd.py"
STEPS = 5

# Seconds. The first import of PyTorch also compiles it.
TIMEOUT = 300


@pytest.fixture(scope="module")
def runner(build, tmp_path_factory, home, site_packages):
    without_stand_in = tmp_path_factory.mktemp("pytorch") / "site-packages"
    shutil.copytree(site_packages, without_stand_in, ignore=shutil.ignore_patterns("torch"))
    runner = Kerntap(build, tmp_path_factory.mktemp("autograd"), home)
    runner.env["PYTHONPATH"] = str(without_stand_in)
    del runner.env["PYTHONDONTWRITEBYTECODE"]
    yield runner
    runner.close()


@pytest.fixture(scope="module")
def traced(runner):
    return runner.record([interpreter("torch"), PROGRAM, "thread"], output="traced.ktap", timeout=TIMEOUT)


@pytest.fixture(scope="module")
def sampled(runner):
    """Runs backward on the thread that ran forward, whose frames must not claim its kernels."""
    command = [interpreter("torch"), PROGRAM]
    return runner.record(command, output="sampled.ktap", env={"KERNTAP_CUPTI": "none"}, timeout=TIMEOUT)


@pytest.fixture(params=["traced", "sampled"])
def trace(request):
    return request.getfixturevalue(request.param)


def test_results_are_unchanged(runner, traced, sampled):
    bare = runner.start_bare([interpreter("torch"), PROGRAM]).finish(timeout=TIMEOUT)
    assert traced.stdout == sampled.stdout == bare.stdout


def test_backward_kernels_go_to_the_instance_and_line_that_caused_them(trace):
    found = by_kernel(trace, "model", "layer", "file", "line")
    expected = {
        "small": ("Net", "small", *place(PROGRAM, "layer")),
        "large": ("Net", "large", *place(PROGRAM, "layer")),
        "head": ("Net", "head.1", *place(PROGRAM, "layer")),
        "before view": ("Net", "reshaping", *place(PROGRAM, "before view")),
        "after view": ("Net", "reshaping", *place(PROGRAM, "after view")),
        "error": (None, "(loss)", *place(PROGRAM, "error")),
    }
    assert {name: found[name] for name in expected} == expected
    assert {name: found[f"{name} backward"] for name in expected} == expected
    assert "unknown-pytorch" not in trace.notes


def test_launches_say_which_way_they_ran(trace):
    rows = [row for row in trace.rows("launches") if row["name"] not in ["recomputed", "reentrant", "helped"]]
    assert {row["backward"] for row in rows} == {False, True}
    assert [row["name"] for row in rows if row["backward"] != row["name"].endswith(" backward")] == []


def test_an_op_that_launches_only_going_back_stays_in_its_layer(trace):
    assert by_kernel(trace, "model", "layer")["view backward"] == ("Net", "reshaping")


@pytest.mark.parametrize("layer", ["recomputed", "reentrant", "helped"])
def test_a_checkpointed_layer_keeps_both_runs_and_its_backward(trace, layer):
    found = by_kernel(trace, "model", "layer", "file", "line")
    line = place(PROGRAM, "helper" if layer == "helped" else "layer")
    assert found[layer] == found[f"{layer} backward"] == ("Net", layer, *line)
    assert trace.calls[layer] == 2 * STEPS


@pytest.mark.parametrize("where", ["thread", "inline"])
def test_higher_derivatives_go_to_the_layer_that_they_differentiate(runner, where):
    program = PROGRAMS / "second_order.py"
    trace = runner.record([interpreter("torch"), program, where], output=f"{where}.ktap", timeout=TIMEOUT)
    found = by_kernel(trace, "layer", "file", "line")
    for layer, name in enumerate(["first", "second"]):
        assert {found[name + "'" * order] for order in range(4)} == {(str(layer), *place(program, "layer"))}


def test_two_layers_of_one_class_have_times_of_their_own(traced):
    rows = {row["layer"]: (row["forward_ns"], row["backward_ns"]) for row in traced.rows("layers")}
    assert rows["small"] == (STEPS * 10_000, STEPS * 20_000)
    assert rows["large"] == (STEPS * 1_000_000, STEPS * 2_000_000)
    assert rows["(loss)"] == (STEPS * 3000, STEPS * 6000)
    assert rows["(optimizer)"] == (STEPS * 5000, 0)


def test_each_optimizer_step_ends_a_step(trace):
    rows = [row for row in trace.rows("launches") if row["name"] == "sgd"]
    assert [(row["step"], row["layer"]) for row in rows] == [(step, "(optimizer)") for step in range(STEPS)]


def test_the_data_loader_is_blamed_for_its_delay(traced):
    row = max((row for row in traced.rows("gaps") if row["cause"] == "data loader"), key=lambda row: row["idle_ns"])
    assert (row["file"], row["line"]) == place(PROGRAM, "dataset")
    assert row["idle_ns"] > 30 * MILLISECOND


def test_shapes_are_learnt_in_a_few_steps_and_carried_to_the_rest(runner):
    command = [interpreter("torch"), PROGRAMS / "op_shapes.py"]
    recording = runner.record(command, "--shapes", output="shapes.ktap", timeout=TIMEOUT)
    phases = [row["phase"] for row in recording.rows("steps")]
    assert len(phases) == 20
    assert "learning shapes" in phases
    assert "learning shapes" not in phases[5:]

    rows = runner.trace(recording.path, "--steps", "10:20").rows("ops")
    flops = Counter()
    for row in rows:
        flops[row["op"].replace("::", ".")] += row["flops"] * row["calls"] // 10
        assert (row["dtype"], row["gpu_ns"]) == ("float32", 10_000 * row["calls"])
        assert row["backward"] == (row["op"] in ["aten::mm", "aten::convolution_backward"])
    assert flops == json.loads(recording.stdout)

    (last,) = [row for row in runner.trace(recording.path, "--layer", "4").rows("ops") if not row["backward"]]
    assert (last["shapes"], last["flops"]) == ([[5], [4, 16], [16, 5]], 2 * 4 * 16 * 5)
    assert last["flops_per_s"] == (last["flops"] + 4 * 5) * 100_000


def test_shapes_are_learnt_when_an_ops_first_call_allocates(runner):
    source = """if True:
        import ctypes, functools, fakegpu as gpu, torch
        size = ctypes.c_uint64(1000)
        allocate = functools.partial(gpu._library.gpu_malloc_and_free, size)
        launch = functools.partial(gpu._library.gpu_launch, b"mm", size, ctypes.c_uint64(1), 0)
        def mm(left, right):
            # As in a real op, the allocation and the launch have the same Python stack.
            list(map(functools.partial.__call__, [allocate, launch]))
            return left
        library = torch.library.Library("aten", "IMPL")
        library.impl("mm", mm, "CPU")
        gpu.init()
        for _ in range(20):
            torch.mm(torch.ones(4, 4), torch.ones(4, 4))
        gpu.sync()
    """
    command = [interpreter("torch"), "-c", source]
    recording = runner.record(command, "--shapes", output="allocates.ktap", timeout=TIMEOUT)
    assert [(row["op"], row["shapes"]) for row in recording.rows("ops")] == [("aten::mm", [[4, 4], [4, 4]])]


@pytest.mark.parametrize("name", ["libtorch_cpu.so", "libtorch.so"])
def test_a_pytorch_that_is_too_old_for_shapes_gets_a_note(kerntap, build, name):
    library = build.standalone("hello", "-shared", "-fPIC", f"-Wl,-soname,{name}", output=name)
    trace = kerntap.record(python(f"import ctypes; ctypes.CDLL({str(library)!r}); gpu.launch('kernel')"), "--shapes")
    assert any("no shapes were recorded" in note["message"] for note in trace.health["notes"])


def test_the_ops_view_names_the_command_that_records_shapes(traced):
    view = traced.view("ops")
    assert view["rows"] == []
    (note,) = [note for note in view["health"]["notes"] if note["id"] == "no-shapes"]
    assert f"kerntap --shapes {interpreter('torch')} {PROGRAM}" in note["message"]


@pytest.mark.parametrize("flags", [[], ["--mode", "sample"]], ids=["trace", "sample"])
def test_a_policy_that_acts_between_updates_is_a_kind_of_step(runner, flags):
    command = [interpreter("torch"), PROGRAMS / "q_learning.py"]
    trace = runner.record(command, *flags, output=f"acting{len(flags)}.ktap", timeout=TIMEOUT)
    assert {row["kind"]: row["steps"] for row in trace.view("summary")["step_kinds"]} == {"acting": 80, "learning": 20}
