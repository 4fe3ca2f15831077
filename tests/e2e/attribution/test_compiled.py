"""Lines and layers inside code from torch.compile: with a stand-in for it, and with the real Inductor on the CPU."""

import json
import shutil
from collections import Counter

import pytest
from harness import PYTHON, Kerntap
from interpreters import VERSIONS, interpreter, place
from toolchain import PROGRAMS

STAND_IN = PROGRAMS / "compiled_graphs.py"
MODEL = PROGRAMS / "compiled_model.py"
LINEARS = [f"blocks.{block}.{name}" for block in "01" for name in ["attention.qkv", "attention.proj", "mlp.0", "mlp.2"]]

# Seconds. The first import of PyTorch also compiles it.
TIMEOUT = 300


def places(trace):
    return {(row["name"], row["layer"], row["file"], row["line"]) for row in trace.rows("launches")}


def stand_in_places(layers, comments):
    names = ["first", "second"]
    return {(name, layer, *place(STAND_IN, at)) for name, layer, at in zip(names, layers, comments, strict=True)}


@pytest.mark.parametrize("version", VERSIONS)
def test_a_wrappers_inputs_and_line_map_are_read_on_every_python(kerntap, libraries, version):
    trace = kerntap.record([interpreter(version), "-S", STAND_IN, "plain"])
    assert places(trace) == stand_in_places(["first", "second"], ["first", "second"])
    assert "coarse-layers" not in trace.notes


def test_the_kernels_of_a_cuda_graph_keep_what_they_were_captured_with(kerntap, libraries, mode):
    trace = kerntap.record([PYTHON, "-S", STAND_IN, "captured"])
    assert places(trace) == stand_in_places(["first", "second"], ["first", "second"])


@pytest.mark.parametrize(
    ("way", "comments"), [("unknown", ["call", "call"]), ("old", ["call", "second"]), ("swapped", ["first", "second"])]
)
def test_what_is_not_known_stays_with_the_compiled_module_and_gets_a_note(kerntap, libraries, way, comments):
    trace = kerntap.record([PYTHON, "-S", STAND_IN, way])
    assert places(trace) == stand_in_places(["", ""], comments)
    assert "coarse-layers" in trace.notes


@pytest.fixture
def train(kerntap: Kerntap, site_packages):
    libraries = kerntap.folder / "site-packages"
    shutil.copytree(site_packages, libraries, ignore=shutil.ignore_patterns("torch"))
    env = {"PYTHONPATH": libraries, "PYTHONDONTWRITEBYTECODE": "", "TORCHINDUCTOR_CACHE_DIR": kerntap.folder / "cache"}
    return lambda program, way, *flags: kerntap.record(
        [interpreter("torch"), program, way], "-f", *flags, env=env, timeout=TIMEOUT
    )


def check_model(trace, program, linears):
    """Returns the Triton kernels of the last step."""
    rows = trace.rows("launches")
    rows = rows[-len(rows) // 3 :]
    matmuls = [(row["layer"], row["backward"]) for row in rows if row["name"] == "matmul"]
    assert matmuls[: len(linears)] == [(layer, False) for layer in linears]
    # Each has the gradients of its input and of its weight, and Inductor may put one of them off.
    backward = Counter(matmuls[len(linears) :])
    assert list(backward.items()) == [((layer, True), 2) for layer in reversed(linears)]

    def found(is_wanted):
        return {(row["layer"], row["backward"], row["file"], row["line"]) for row in rows if is_wanted(row)}

    def expected(layer, comment):
        return {(f"blocks.{n}.{layer}", back, *place(program, comment)) for n in "01" for back in [False, True]}

    assert found(lambda row: row["name"] == "matmul" and "qkv" in row["layer"]) == expected("attention.qkv", "qkv")
    assert found(lambda row: "fused_gelu" in row["name"] and "sum" not in row["name"]) >= expected("mlp", "mlp")
    assert found(lambda row: "fused__softmax_mul" in row["name"]) <= expected("attention", "softmax")
    assert "coarse-layers" not in trace.notes
    return [row for row in rows if row["name"] != "matmul"]


def test_one_wrapper_with_dynamic_shapes_serves_each_block(train):
    trace = train(MODEL, "regional", "--mode", "sample")
    assert json.loads(trace.stdout) == {"hits": 0, "misses": 2}
    check_model(trace, MODEL, LINEARS)


def test_partitions_and_then_a_warm_cache_under_a_copy_whose_lines_have_moved(kerntap, train):
    first, copy = kerntap.folder / "first.py", kerntap.folder / "second.py"
    shutil.copy(MODEL, first)
    kernels = check_model(train(first, "partitioned"), first, [*LINEARS, "head"])
    assert (kernels[0]["layer"], kernels[0]["fused_layers"]) == ("", "embed, blocks.0, blocks.0.norm")
    assert {row["line"] for row in kernels if "log_softmax" in row["name"]} == {place(first, "loss")[1]}
    at_the_root = [row for row in kernels if not row["layer"] and not row["fused_layers"]]
    assert all("log_softmax" in row["name"] or "embedding" in row["name"] for row in at_the_root), at_the_root

    copy.write_text("\n\n" + MODEL.read_text().replace("class Net", "\n\n\nclass Net"))
    trace = train(copy, "partitioned")
    assert json.loads(trace.stdout) == {"hits": 2, "misses": 0}
    check_model(trace, copy, [*LINEARS, "head"])
