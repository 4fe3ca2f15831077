"""The host view: where the launching threads spend their time, and how long the GPU waits for them."""

import json
import sqlite3
from pathlib import Path
from typing import Any

import pytest
from foreign_files import nsys_export, torch_trace, write
from harness import MILLISECOND, Trace
from interpreters import place
from toolchain import ROOT

Row = dict[str, Any]

# Each sleep is in another relation to the launches around it, and the two blocks have the same stacks.
MODEL = """
    class Before(nn.Module):
        def __init__(self, seconds):
            super().__init__()
            self.seconds = seconds
            self.fc = nn.Linear("before")

        def forward(self):
            time.sleep(self.seconds)  # before its child
            self.fc()

    class After(nn.Module):
        def forward(self):
            gpu.launch("after")
            time.sleep(0.03)  # after its launch

    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.blocks = nn.ModuleList([Before(0), Before(0.03)])
            self.after = After()
            self.head = nn.Linear("head")

        def forward(self):
            for block in self.blocks:
                block()
            self.after()
            self.head()
            time.sleep(0.03)  # in the root

    model = Net()
    for _ in torch.utils.data.DataLoader(6, seconds=0.03):  # loader
        model()
        gpu.launch("update")
"""
LAYERS = {"before its child": "blocks.1", "after its launch": "after", "in the root": "", "loader": "(other)"}


def rows_of(trace: Trace, view: str, *options: str) -> list[Row]:
    rows: list[Row] = json.loads(trace.render(view, "json", *options))["rows"]
    return rows


def largest_at(trace: Trace, program: Path, comment: str) -> Row:
    return next(row for row in rows_of(trace, "host") if (row["file"], row["line"]) == place(program, comment))


def test_each_delay_is_in_its_layer_with_its_line_and_cause(kerntap, write_program):
    command = write_program(MODEL)
    trace = kerntap.record(command)
    rows = {comment: largest_at(trace, command[-1], comment) for comment in LAYERS}
    assert {comment: row["layer"] for comment, row in rows.items()} == LAYERS
    for row in rows.values():
        assert row["host_ns"] >= row["idle_ns"] > 90 * MILLISECOND
    assert (rows["loader"]["cause"], rows["loader"]["library"]) == ("data loader", "torch")
    assert "/torch/utils/data/" in rows["loader"]["inner_file"]
    sleep = rows["after its launch"]
    assert (sleep["cause"], sleep["inner_function"], sleep["library"]) == ("python", "forward", None)

    times = [row["host_ns"] for row in trace.rows("host")]
    assert times == sorted(times, reverse=True)
    assert sum(times) == pytest.approx(trace.totals["span_ns"], rel=0.05)
    layers = {row["layer"]: row["host_ns"] for row in trace.rows("layers")}
    assert layers["blocks"] == layers["blocks.0"] + layers["blocks.1"]
    assert layers[""] + layers["(other)"] == sum(times)
    assert {row["layer"] for row in rows_of(trace, "host", "--layer", "blocks.1")} == {"blocks.1", "blocks.1.fc"}


def test_waiting_for_a_busy_gpu_does_not_hold_it_back(kerntap, write_program):
    trace = kerntap.record(
        write_program("""
            for _ in range(4):
                gpu.launch("forward", 100 * MS)
                gpu.launch("backward", MS)
                gpu.sync()
        """)
    )
    first = trace.rows("host")[0]
    assert first["cause"] == "blocking call"
    assert first["idle_ns"] < first["host_ns"] / 2
    assert first["host_ns"] > 200 * MILLISECOND
    assert "waiting for the GPU" in trace.render("host", "text")


def test_a_delay_that_the_queue_hides_has_no_idle_time(kerntap, write_program):
    trace = kerntap.record(
        write_program("""
            gpu.launch("hold", 1000 * MS)
            for _ in torch.utils.data.DataLoader(5, seconds=0.02):
                gpu.launch("forward", MS)
        """)
    )
    assert sum(row["host_ns"] for row in trace.rows("host") if row["cause"] == "data loader") > 50 * MILLISECOND
    assert {row["idle_ns"] for row in trace.rows("host")} == {0}


def test_without_python_a_range_that_launches_nothing_has_its_time(kerntap, write_program):
    command = write_program("""
        for _ in range(5):
            gpu.launch("solve")
            gpu.range_push("read input")
            time.sleep(0.04)
            gpu.range_pop()
        gpu.launch("solve")
    """)
    first = kerntap.record(command, "--no-python").rows("host")[0]
    assert (first["model"], first["layer"], first["cause"], first["file"]) == ("NVTX", "read input", "host", None)
    assert first["idle_ns"] > 190 * MILLISECOND


def test_sample_mode_has_the_host_time_and_the_idle_time(kerntap, write_program):
    kerntap.env["KERNTAP_CUPTI"] = "none"
    trace = kerntap.record(write_program(MODEL))
    assert sum(row["host_ns"] for row in trace.rows("host")) > 600 * MILLISECOND
    assert sum(row["idle_ns"] for row in trace.rows("host") if row["cause"] == "python") > 300 * MILLISECOND
    assert "needs-trace" not in [note["id"] for note in trace.view("host")["health"]["notes"]]


def test_backward_counts_once_although_two_threads_are_in_it(kerntap):
    trace = kerntap.trace(ROOT / "tests/traces/resnet50.ktap")
    host, steps = (rows_of(trace, view, "--steps", "steady") for view in ["host", "steps"])
    assert sum(row["host_ns"] for row in host) == pytest.approx(sum(row["wall_ns"] for row in steps), rel=0.1)
    gaps = rows_of(trace, "gaps")
    assert sum(row["idle_ns"] for row in trace.rows("host")) == pytest.approx(
        sum(row["idle_ns"] for row in gaps if row["cause"] != "queued"), rel=0.01
    )


def test_an_imported_file_has_host_time_by_layer(kerntap):
    trace = write(kerntap, torch_trace())
    with_kernels = {row["layer"] for row in trace.rows("layers") if row["kernels"]}
    assert {row["layer"] for row in trace.rows("host")} & with_kernels - {"(other)"}
    assert all(row["host_ns"] >= row["idle_ns"] for row in trace.rows("host"))


def test_a_file_without_calls_has_no_host_time_and_says_why(kerntap):
    path = kerntap.folder / "report.sqlite"
    nsys_export(path)
    database = sqlite3.connect(path)
    database.executescript("DELETE FROM CUPTI_ACTIVITY_KIND_RUNTIME")
    database.close()
    trace = kerntap.trace(path)
    assert trace.rows("host") == []
    assert "no-calls" in [note["id"] for note in trace.view("host")["health"]["notes"]]
    assert {row["host_ns"] for row in trace.rows("layers")} == {None}


def test_diff_names_the_layer_whose_delay_is_gone(kerntap, write_program):
    kerntap.record(write_program(MODEL.replace("Before(0.03)", "Before(0.3)")), output="before.ktap")
    kerntap.record(write_program(MODEL.replace("Before(0.03)", "Before(0)")), output="after.ktap")
    arguments = ["diff", "before.ktap", "after.ktap"]
    first = json.loads(kerntap.run(*arguments, "--view", "host", "--format", "json").stdout)["rows"][0]
    assert (first["layer"], first["cause"], first["verdict"]) == ("blocks.1", "python", "faster")
    assert first["change_ns"] == pytest.approx(-300 * MILLISECOND, rel=0.3)
    assert "The GPU waits for the host in" in kerntap.run(*arguments).stdout
