"""Modules as layers, with a stand-in for PyTorch, and the filters that choose among them."""

import pytest
from harness import PYTHON, Kerntap
from interpreters import FREE_THREADED, VERSIONS, by_kernel, interpreter, place
from toolchain import PROGRAMS

pytestmark = pytest.mark.usefixtures("libraries")

# The model and the layer of each kernel of layers.py.
LAYERS = {
    "root's own": ("Net", ""),
    "stem 0": ("Net", "stem.0"),
    "stem 1 0": ("Net", "stem.1.0"),
    **{f"block {number}": ("Net", f"blocks.{number}.linear") for number in range(12)},
    "shared": ("Net", "tied"),
    "temporary": ("Net", "improviser"),
    "in a plain list": ("Net", "improviser"),
    "under a closure": ("Net", "improviser.child"),
    "under a recursion": ("Net", "improviser.deep"),
    **{name: ("Net", f"unicode.{name}") for name in ["größe", "编码器", "🚀"]},
    "attention": ("Talker", "decoder.attention"),
    "sample": ("Talker", ""),
    "first twin": ("Twin#1", "fc"),
    "second twin": ("Twin#2", "fc"),
    "data parallel": ("Parallel", "fc"),
    "compiled and distributed": ("Distributed", "fc"),
    "a child called module": ("Owner", "module"),
    "compiled part": ("Owner", "part.fc"),
    "left thread": ("Left", "left"),
    "right thread": ("Right", "right"),
    "old head": ("Tuned", "head"),
    "new head": ("Tuned", "head.adapter"),
    "added": ("Tuned", "added"),
    "before rebuilding": ("Rebuilt", "before"),
    "after rebuilding": ("Rebuilt", "after"),
    "student": ("Student", "body"),
    "teacher": ("Teacher", "body"),
    "beside a model": (None, "(other)"),
    "nested beside a model": (None, "(other)"),
    "loss beside a model": (None, "(loss)"),
    "method without self": ("Terse", ""),
    "static method of another class": (None, "(other)"),
    "helper of a running model": ("Wrapper", "helped"),
    "passed beside its wrapper": ("Wrapper", "online.fc"),
    "adam": (None, "(optimizer)"),
    "closure": (None, "(other)"),
    "average": (None, "(other)"),
    "loss module": (None, "(loss)"),
    "cross entropy": (None, "(loss)"),
    "own loss function": (None, "(loss)"),
    "no module": (None, "(other)"),
}

GENERATOR = PROGRAMS / "generator.py"
STEPS = 6
VIEWS = [
    "summary",
    "kernels",
    "launches",
    "api",
    "ranges",
    "layers",
    "lines",
    "steps",
    "gaps",
    "tensor",
    "ops",
    "advice",
]


def layers_found(trace):
    found = {}
    for name, (model, layer) in by_kernel(trace, "model", "layer").items():
        # A model that takes the class and the address of a freed one may be numbered apart from it, or not.
        if model in ["Rebuilt#1", "Rebuilt#2"]:
            model = "Rebuilt"
        found[name] = (model, "(other)" if layer is None else layer)
    return found


@pytest.mark.parametrize("version", VERSIONS)
@pytest.mark.parametrize(("mode", "pytorch"), [("trace", "2.5"), ("sample", "1.4")], indirect=["mode"])
def test_every_launch_has_its_model_and_dotted_path(kerntap, version, mode, pytorch):
    trace = kerntap.record([interpreter(version), "-S", PROGRAMS / "layers.py"], env={"STAND_IN_TORCH": pytorch})
    assert trace.stdout == "reused\n"
    # Before Python 3.11, only the name `self` tells a method from a function.
    is_old = version in [f"3.{minor}" for minor in range(6, 11)]
    unknown = {"method without self": (None, "(other)")} if is_old else {}
    assert layers_found(trace) == LAYERS | unknown

    rows = {(row["model"], row["layer"]): row for row in trace.rows("layers")}
    assert [rows["Net", layer]["class"] for layer in ["", "blocks", "blocks.11", "stem.1"]] == [
        "Net",
        "ModuleList",
        "Block",
        "Sequential",
    ]
    assert rows["Net", "blocks"]["kernels"] == 36
    assert rows["Net", "blocks"]["forward_ns"] == 36_000
    assert sum(row["kernels"] for row in rows.values() if row["parent"] is None) == trace.totals["kernels"]


def test_a_free_threaded_interpreter_gives_the_right_layer_or_none(kerntap, mode):
    trace = kerntap.record([interpreter(FREE_THREADED), "-S", PROGRAMS / "layers.py"])
    found = layers_found(trace)
    assert found.keys() == LAYERS.keys()
    assert {name: layer for name, layer in found.items() if layer not in [LAYERS[name], (None, "(other)")]} == {}
    assert found == LAYERS or "unknown-python" in trace.notes


@pytest.fixture(scope="module")
def generator(build, tmp_path_factory, home, site_packages):
    runner = Kerntap(build, tmp_path_factory.mktemp("generator"), home)
    yield runner.record([PYTHON, "-S", GENERATOR], env={"PYTHONPATH": site_packages})
    runner.close()


def test_a_layer_includes_its_children(generator):
    keys = ["parent", "class", "forward_ns", "backward_ns", "self_ns", "kernels"]
    rows = {row["layer"]: [row[key] for key in keys] for row in generator.rows("layers") if row["model"] == "Generator"}
    each_step = {
        "": [None, "Generator", 5_290_000, 0, 0, 16],
        "deconv1": ["", "Sequential", 520_000, 0, 0, 2],
        "deconv1.0": ["deconv1", "Linear", 500_000, 0, 500_000, 1],
        "deconv1.1": ["deconv1", "Linear", 20_000, 0, 20_000, 1],
        "deconv1_bn": ["", "Linear", 30_000, 0, 30_000, 1],
        "deconv2": ["", "Linear", 700_000, 0, 700_000, 1],
        "layers": ["", "ModuleList", 4_040_000, 0, 0, 12],
    }
    for block in [f"layers.{number}" for number in range(4)]:
        each_step[block] = ["layers", "Block", 1_010_000, 0, 10_000, 3]
        each_step[f"{block}.linear"] = [block, "Linear", 100_000, 0, 100_000, 1]
        each_step[f"{block}.linear1"] = [block, "Linear", 900_000, 0, 900_000, 1]
    assert rows == {layer: row[:2] + [STEPS * figure for figure in row[2:]] for layer, row in each_step.items()}


def test_the_top_level_adds_up_to_all_gpu_time(generator):
    top = {row["layer"]: row["forward_ns"] for row in generator.rows("layers") if row["parent"] is None}
    assert top == {
        "": STEPS * 5_290_000,
        "(loss)": STEPS * 40_000,
        "(optimizer)": STEPS * 50_000,
        "(other)": 200_000_000,
        "(copies)": STEPS * (3000 + 2000),
    }
    assert sum(top.values()) == generator.totals["busy_ns"]


def test_repeated_blocks_fold_together_on_screen(generator):
    assert "layers.*.linear1" in generator.stderr
    assert "layers.2" not in generator.stderr
    assert "deconv2" in generator.stderr


@pytest.mark.parametrize(
    ("glob", "each_step"),
    [
        ("deconv1", {"dgrad": 1, "bias": 1}),
        ("deconv1_bn", {"batch_norm": 1}),
        ("deconv1*", {"dgrad": 1, "bias": 1, "batch_norm": 1}),
        ("deconv?", {"dgrad": 2, "bias": 1}),
        ("layers.*.linear", {"gemm_small": 4}),
        ("layers.2", {"gemm_small": 1, "gemm_large": 1, "residual": 1}),
        ("(optimizer)", {"adam": 1}),
        ("deconv", {}),
    ],
)
def test_a_glob_matches_whole_components_and_takes_descendants(kerntap, generator, glob, each_step):
    calls = kerntap.trace(generator.path, "--layer", glob).calls
    assert calls == {name: STEPS * count for name, count in each_step.items()}


def test_the_launches_of_a_layer_keep_their_order_and_invocation_numbers(kerntap, generator):
    rows = kerntap.trace(generator.path, "--layer", "deconv1").rows("launches")
    assert [(row["step"], row["name"], row["layer"], row["invocation"]) for row in rows] == [
        launch
        for step in range(STEPS)
        for launch in [(step, "dgrad", "deconv1.0", 2 * step + 1), (step, "bias", "deconv1.1", step + 1)]
    ]
    assert {(row["file"], row["line"]) for row in rows} == {place(GENERATOR, "deconv1")}


@pytest.mark.parametrize(
    ("options", "kernels", "ns"),
    [
        (["--layer", "deconv1"], 2 * STEPS, 520_000 * STEPS),
        (["--kernels", "^dgr"], 2 * STEPS, 1_200_000 * STEPS),
        (["--layer", "deconv1", "--kernels", "dgrad", "--steps", "2:4"], 2, 1_000_000),
    ],
    ids=["layer", "kernels", "all three"],
)
def test_filters_narrow_every_view(kerntap, generator, options, kernels, ns):
    trace = kerntap.trace(generator.path, *options)
    for view in VIEWS:
        totals = trace.view(view)["totals"]
        assert (view, totals["kernels"], totals["kernel_ns"]) == (view, kernels, ns)
    assert len(trace.rows("launches")) == kernels
    assert trace.column("ranges", "gpu_ns") == {"forward": ns}
    assert sum(row["total_ns"] for row in trace.rows("kernels")) == ns
    assert sum(row["self_ns"] for row in trace.rows("layers")) == ns
    assert sum(row["gpu_ns"] for row in trace.rows("lines")) == ns
    assert sum(row["kernels"] for row in trace.rows("steps")) == kernels


def test_a_filter_on_a_run_narrows_the_summary_and_not_the_recording(kerntap):
    trace = kerntap.record([PYTHON, "-S", GENERATOR], "--layer", "deconv1")
    assert "dgrad" in trace.stderr
    assert "gemm_large" not in trace.stderr
    assert trace.calls["gemm_large"] == 4 * STEPS


def test_ops_without_shapes_says_how_to_record_them(generator):
    view = generator.view("ops")
    (note,) = [note for note in view["health"]["notes"] if note["id"] == "no-shapes"]
    assert view["rows"] == []
    assert "--shapes" in note["message"]


CAPTURED_EARLY = """
    model = nn.Sequential(nn.Linear("gemm", 1000), nn.Sequential(nn.Linear("gemm", 20_000)))
    with gpu.capture() as graph:
        model(1)  # model
        gpu.range_push("sampling")
        gpu.launch("argmax", 300, stream=1)  # argmax
        gpu.range_pop()
    gpu.replay(graph)
    gpu.sync()
    {wait}
    for _ in range(5):
        gpu.replay(graph)
"""


@pytest.mark.parametrize(
    ("wait", "flags", "replays"),
    [("", [], 6), ("gpu.profiler_start()", ["--profile-from-start", "off"], 5), ("time.sleep(2)", ["--delay", "1"], 5)],
    ids=["in the window", "before profiler start", "before the delay ends"],
)
def test_replayed_kernels_carry_the_layer_and_line_of_their_capture(kerntap, write_program, wait, flags, replays):
    command = write_program(CAPTURED_EARLY.format(wait=wait))
    rows = kerntap.record(command, *flags).rows("launches")
    assert [(row["duration_ns"], row["model"], row["layer"], (row["file"], row["line"])) for row in rows] == [
        (1000, "Sequential", "0", place(command[-1], "model")),
        (20_000, "Sequential", "1.0", place(command[-1], "model")),
        (300, "NVTX", "sampling", place(command[-1], "argmax")),
    ] * replays
