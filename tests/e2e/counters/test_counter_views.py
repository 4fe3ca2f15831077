"""From one command to counters by layer. The fake CUPTI makes a kernel's counters from its name."""

import pytest

GENERATOR = """
class Generator(nn.Module):
    def __init__(self):
        super().__init__()
        self.deconv1 = nn.Linear("memory_gemm", 5 * MS)
        self.deconv2 = nn.Linear("barrier_copy", 4 * MS)
        self.deconv3 = nn.Linear("math", 3 * MS)
        self.deconv4 = nn.Linear("memory_gemm", 2 * MS)
        self.deconv5 = nn.Linear("plain", 1 * MS)

    def forward(self):
        self.deconv1()
        self.deconv2()
        self.deconv3()
        self.deconv4()
        self.deconv5()

model = Generator()
for _ in range(8):
    model()
    gpu.sync()
"""
LAYERS = [f"deconv{number}" for number in range(1, 6)]
SCREEN_LINES = 40


@pytest.fixture
def record(kerntap, write_program):
    return lambda *flags: kerntap.record(write_program(GENERATOR), *flags)


def first_rows(trace, view):
    """The first row of each of the five layers."""
    return [next(row for row in trace.rows(view) if row["layer"] == layer) for layer in LAYERS]


def line_of(trace, layer):
    assert len(trace.stderr.splitlines()) <= SCREEN_LINES
    return next(line for line in trace.stderr.splitlines() if line.startswith(layer))


@pytest.mark.parametrize("flag", ["--stalls", "--stalls=exact"])
def test_one_command_gives_each_layer_its_stall_reasons(record, flag):
    trace = record(flag)
    rows = first_rows(trace, "stalls")
    reasons = ["long_scoreboard", "barrier", "math_pipe_throttle", "long_scoreboard", "wait"]
    assert [row["reason"] for row in rows] == reasons
    assert [row["percent"] for row in rows] == pytest.approx([70, 70, 70, 70, 90], abs=1)
    assert rows[0]["samples"] / rows[3]["samples"] == pytest.approx(2.5, rel=0.05)
    assert {row["apportioned"] for row in rows} == {flag == "--stalls"}
    for layer, words in zip(LAYERS, ["memory", "barrier", "math pipe", "memory", "dependency"], strict=True):
        assert words in line_of(trace, layer)
    assert trace.view("summary")["stalls"] == trace.rows("stalls")
    assert "barrier" not in trace.render("stalls", "csv", "--layer", "deconv1")


def test_utilization_says_what_bounds_each_layer(record):
    trace = record("--utilization")
    rows = first_rows(trace, "utilization")
    assert [row["bound"] for row in rows] == ["compute", "memory", "neither", "compute", "neither"]
    assert [row["tensor_percent"] for row in rows] == pytest.approx([80, 0, 0, 80, 0], abs=5)
    assert [row["dram_percent"] for row in rows] == pytest.approx([10, 85, 5, 10, 5], abs=5)
    assert line_of(trace, "deconv2").endswith("memory")


def test_metrics_are_by_layer_and_their_launches_are_not_timed(record):
    trace = record("--metrics", "achieved_occupancy,tensor_precision_fu_utilization,stalls")
    for layer in LAYERS:
        values = {row["metric"]: row["value"] for row in trace.rows("metrics") if row["layer"] == layer}
        assert (values.pop("achieved_occupancy"), values.pop("tensor_precision_fu_utilization")) == (0.5, 5)
        assert sum(values.values()) == pytest.approx(100)
        assert line_of(trace, layer).split()[2:5] == ["0.500", "Mid", "(5)"]
    launches = trace.rows("launches")
    assert [(row["layer"], row["step"]) for row in launches] == [(layer, n) for n in range(8) for layer in LAYERS]
    assert [row["duration_ns"] is None for row in launches] == [True] * 5 + [False] * 35
    assert trace.rows("steps")[0]["phase"] == "disturbed"
    assert trace.notes == ["disturbed"]


def test_a_filter_that_leaves_nothing_to_measure_is_named(record):
    trace = record("--metrics", "ipc", "--kernels", "no_such_kernel")
    assert "no launch matched the filters" in trace.message("counters-empty")
