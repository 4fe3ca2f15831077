"""The Python line of each launch, on every interpreter."""

import json
from collections import Counter

import pytest
from foreign_files import AUTOGRAD, event, launch, torch_trace, write
from harness import PYTHON, python
from interpreters import FREE_THREADED, VERSIONS, by_kernel, interpreter
from toolchain import PROGRAMS

pytestmark = pytest.mark.usefixtures("libraries")

PROGRAM = PROGRAMS / "lines.py"


def witnessed(kerntap, command):
    """The name, file and line of each launch, according to the interpreter itself."""
    return [tuple(json.loads(line)) for line in kerntap.bare(command, env={"WITNESS": 1}).stdout.splitlines()]


@pytest.mark.parametrize("version", VERSIONS)
def test_every_launch_has_the_line_that_a_traceback_would_give(kerntap, version, mode):
    command = [interpreter(version), "-S", PROGRAM]
    expected = witnessed(kerntap, command)
    trace = kerntap.record(command)
    assert by_kernel(trace, "file", "line") == {name: (file, line) for name, file, line in expected}
    assert "unknown-python" not in trace.notes

    kernels = Counter()
    for row in trace.rows("lines"):
        kernels[row["file"], row["line"]] += row["kernels"]
        # A first launch is timed without a gate.
        assert row["gpu_ns"] == 1000 * row["kernels"] or (mode == "sample" and row["kernels"] < 3)
    assert kernels == Counter((file, line) for _, file, line in expected)
    assert {"<module>", "plain", "generator", "recurse", "größe"} <= {row["function"] for row in trace.rows("lines")}


def test_a_free_threaded_interpreter_gives_the_right_line_or_none(kerntap, mode):
    command = [interpreter(FREE_THREADED), "-S", PROGRAM]
    expected = witnessed(kerntap, command)
    trace = kerntap.record(command)
    assert trace.calls == Counter(name for name, _, _ in expected)
    found = [(row["name"], row["file"], row["line"]) for row in trace.rows("launches") if row["file"] is not None]
    assert set(found) <= set(expected)
    assert len(found) == len(expected) or "unknown-python" in trace.notes


def test_no_python_leaves_out_lines_and_layers(kerntap, mode):
    trace = kerntap.record([PYTHON, "-S", PROGRAMS / "layers.py"], "--no-python")
    assert set(by_kernel(trace, "file", "line", "model").values()) == {(None, None, None)}
    assert [(row["file"], row["kernels"]) for row in trace.rows("lines")] == [(None, trace.totals["kernels"])]
    assert [row["layer"] for row in trace.rows("layers")] == ["(other)"]


def test_a_program_without_python_has_native_lines(kerntap, build):
    trace = kerntap.record([build.program("step_loop")])
    assert [(row["function"], row["kernels"]) for row in trace.rows("lines")] == [("gpu_launch", 25)]
    assert "unknown-python" not in trace.notes


def test_a_program_that_is_all_library_code_still_has_a_line_outside_torch(kerntap, tmp_path_factory):
    program = tmp_path_factory.mktemp("installed") / "site-packages" / "trainer.py"
    program.parent.mkdir()
    program.write_text("import ctypes\nctypes.CDLL('libfakegpu.so').gpu_launch(b'kernel', 1000, 1, 0)\n")
    assert by_kernel(kerntap.record([PYTHON, "-S", program]), "file", "line") == {"kernel": (str(program), 2)}


@pytest.mark.parametrize("version", VERSIONS)
def test_a_daemon_thread_that_outlives_the_interpreter_does_no_harm(kerntap, version):
    trace = kerntap.record([interpreter(version), "-S", PROGRAMS / "daemon_thread.py"])
    assert trace.calls["kernel"] > 0


def test_generated_code_is_never_a_line(kerntap, write_program):
    command = write_program(f"""
        for file in ["<string>", "<eval_with_key>.3", "/scratch/cache/aa/c{"a" * 51}.py"]:
            exec(compile("gpu.launch('kernel')", file, "exec"))
    """)
    rows = kerntap.record(command).rows("lines")
    assert [(row["file"], row["kernels"]) for row in rows] == [(str(command[-1]), 3)]


def test_the_program_of_python_c_is_the_users_code(kerntap):
    assert by_kernel(kerntap.record(python("gpu.launch('kernel')")), "file", "line") == {"kernel": ("<string>", 2)}


def test_inner_lines_are_inside_libraries_forward_and_backward(kerntap):
    node = {"Sequence number": 1}
    backward = node | {"Fwd thread id": 1}
    events = [
        event("python_function", "train.py(9): <module>", 0, 100),
        event("python_function", "transformers/llama.py(70): forward", 1, 90),
        event("python_function", "torch/nn/functional.py(5): silu", 2, 80),
        event("cpu_op", "aten::silu", 3, 30, **node, **{"Fwd thread id": 0}),
        *launch("forward", 5, 1),
        event("cpu_op", "autograd::engine::evaluate_function: SiluBackward0", 200, 50, AUTOGRAD, **backward),
        *launch("backward", 210, 2, AUTOGRAD),
    ]
    trace = write(kerntap, torch_trace(events))
    for lines, expected in [("user", ("train.py", 9, 2)), ("inner", ("transformers/llama.py", 70, 2))]:
        rows = json.loads(trace.render("lines", "json", "--lines", lines))["rows"]
        assert [(row["file"], row["line"], row["kernels"]) for row in rows] == [expected]


def test_lines_is_accepted_wherever_the_filters_are(kerntap, write_program):
    trace = kerntap.record(write_program("gpu.launch('kernel')"), "--lines", "inner")
    kerntap.run("diff", trace.path, trace.path, "--lines", "inner")
    kerntap.run("export", trace.path, "--to", "chrome", "-o", "out.json", "--lines", "inner")
    assert "fakegpu.py" in (kerntap.folder / "out.json").read_text()
    assert "inner" in kerntap.run("report", trace.path, "--lines", "outer", status=2).stderr
