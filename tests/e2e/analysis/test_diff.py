"""kerntap diff, on a model whose layers take known times."""

import csv
import io
import json

import pytest
from harness import TEN_KERNELS, python
from simulated_run import SimulatedRun

# The steps queue behind a long kernel, so that their times owe nothing to the host.
MODEL = """
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.steady = nn.Linear("steady", MS)
            self.block = nn.Sequential(nn.Linear({name!r}, {ns}), nn.Linear("bias", 100_000))

        def forward(self, step):
            self.steady()
            self.block()
            gpu.launch("erratic", 100_000 + (step * {stride} % 7) * 30_000)

    model = Net()
    gpu.launch("set_up", 400 * MS)
    for step in range({steps}):
        model(step)
"""


@pytest.fixture
def record(kerntap, write_program):
    def record(output, name="gemm", ns=2_000_000, steps=20, stride=1):
        kerntap.record(write_program(MODEL.format(name=name, ns=ns, steps=steps, stride=stride)), output=output)

    record("before.ktap")
    return record


def diff(kerntap, *options, status=0):
    return kerntap.run("diff", "before.ktap", "after.ktap", *options, status=status)


def verdicts(kerntap, view, key, *options):
    rows = json.loads(diff(kerntap, "--view", view, "--format", "json", *options).stdout)["rows"]
    return {row[key]: row["verdict"] for row in rows}


def test_what_gained_is_named_for_each_step_whatever_the_lengths(kerntap, record):
    record("after.ktap", ns=1_000_000, steps=41)
    document = json.loads(diff(kerntap, "--format", "json").stdout)
    first = document["rows"][0]
    assert (first["name"], first["before_ns"], first["change_ns"], first["change_percent"]) == ("gemm", 2e6, -1e6, -50)
    assert (document["totals"]["basis"], document["totals"]["verdict"]) == ("step", "faster")
    changed = {layer for layer, verdict in verdicts(kerntap, "layers", "layer").items() if verdict != "same"}
    assert changed == {"", "block", "block.0"}
    screen = diff(kerntap).stdout
    assert "block.0" in screen
    assert "steady " not in screen


def test_noise_is_no_change(kerntap, record):
    record("after.ktap", ns=2_020_000, stride=3, steps=12)
    assert set(verdicts(kerntap, "kernels", "name").values()) == {"same"}
    assert "within the noise" in diff(kerntap).stdout
    assert "No kernel or layer changed" in diff(kerntap).stdout


def test_another_kernel_is_new_and_its_layer_is_compared(kerntap, record):
    record("after.ktap", name="=cmd\x1b[2J</script>", ns=3_000_000)
    kernels = verdicts(kerntap, "kernels", "name")
    assert (kernels["gemm"], kernels["=cmd\x1b[2J</script>"]) == ("gone", "new")
    assert verdicts(kerntap, "layers", "layer")["block.0"] == "slower"
    table = diff(kerntap, "--format", "csv").stdout
    assert next(csv.DictReader(io.StringIO(table), strict=True))["name"].startswith("'=cmd")
    assert "\x1b" not in table + diff(kerntap).stdout


def test_fail_over_goes_by_the_median_step_or_by_what_is_filtered(kerntap, record):
    record("after.ktap", ns=2_400_000)
    assert "over the limit of 10%" in diff(kerntap, "--fail-over", "10", status=1).stderr
    diff(kerntap, "--fail-over", "15%")
    diff(kerntap, "--fail-over", "15", "--layer", "block", status=1)
    diff(kerntap, "--fail-over", "1", "--layer", "steady")
    kerntap.run("diff", "after.ktap", "before.ktap", "--fail-over", "0")
    assert "percentage" in diff(kerntap, "--fail-over", "-1", status=2).stderr


def test_without_steps_the_busy_times_are_compared(kerntap, record):
    kerntap.record(python("gpu.launch('once', 900_000_000); gpu.sync()"), output="after.ktap")
    document = json.loads(diff(kerntap, "--format", "json", "--fail-over", "50", status=1).stdout)
    assert (document["totals"]["basis"], document["totals"]["after_ns"]) == ("busy", 900_000_000)
    assert [note["id"] for note in document["health"]["notes"]] == ["no-steps"]


def test_an_empty_recording_does_not_pass_a_check(kerntap):
    kerntap.record(TEN_KERNELS, output="before.ktap")
    kerntap.record(["true"], output="after.ktap")
    assert "no times to compare" in diff(kerntap).stdout
    assert "needs GPU times" in diff(kerntap, "--fail-over", "5", status=2).stderr
    assert "after.ktap" in kerntap.run("diff", "before.ktap", "no/after.ktap", status=2).stderr


@pytest.mark.parametrize(("slower", "is_doubted"), [(range(100), True), ([7], False)], ids=["everywhere", "one-layer"])
def test_a_host_that_is_slower_everywhere_is_doubted(kerntap, slower, is_doubted):
    for name, extra_us in ("before", 0), ("after", 2000 / len(slower)):
        run = SimulatedRun()
        for step in range(20):
            with run.step(step):
                for layer in range(100):
                    with run.module(f"Layer{layer}"):
                        run.think(50 + (extra_us if layer in slower else 0))
                        run.launch(f"kernel_{layer}", 3)
        (kerntap.folder / f"{name}.json").write_text(json.dumps(run.trace()))
    screen = kerntap.run("diff", "before.json", "after.json").stdout
    assert "slower (medians" in screen
    assert ("A busier host" in screen) == is_doubted
