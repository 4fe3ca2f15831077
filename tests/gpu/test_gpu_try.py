"""`kerntap try` on a GPU: the tutorial from start to end, and trials of a change that does nothing."""

import json
import re
import sys

import pytest
from gpu_harness import HERE, KERNTAP, TIMEOUT_S, Trace, python_program
from gpu_recordings import ms
from paste import pasted, recommended_on_screen

pytestmark = pytest.mark.alone


def test_the_tutorial_finds_edits_that_give_the_stated_step(lab, figure):
    python_program("", "torch")
    source = re.search(r"```python\n(.*?)```", (HERE.parent.parent / "docs/tutorial.md").read_text(), re.DOTALL)[1]
    script = lab.folder / "train.py"
    script.write_text(source)
    lab.run([KERNTAP, "-o", "before.ktap", "python", "train.py"])
    tried = lab.start([KERNTAP, "try", "python", "train.py"])
    tried.finish(timeout_s=5 * TIMEOUT_S)
    script.write_text(pasted(source, recommended_on_screen(tried.stdout)))
    lab.run([KERNTAP, "-o", "after.ktap", "python", "train.py"])
    lab.run([KERNTAP, "diff", "before.ktap", "after.ktap"])

    changes, stated_ms = re.search(r"Recommended: (\S+), .* to ([\d.]+) ms", tried.stdout).groups()
    before, after = (Trace(lab.folder / f"{name}.ktap").view()["step"]["wall_ns"] for name in ("before", "after"))
    figure(f"{changes}: stated {stated_ms} ms; the step went from {ms(before)} to {ms(after)}")
    assert "loader" in changes.split("+")
    assert after == pytest.approx(float(stated_ms) * 1e6, rel=0.1)


def test_ten_trials_of_nothing_find_nothing(lab, figure):
    """The trials start side by side, and take turns on the GPU. Five are host-bound, and five GPU-bound."""
    program, widths = python_program("torch_taking_turns.py", "torch")[1], ["64", "2048"] * 5
    command = [KERNTAP, "try", "--changes=nothing", "--seconds=0.5", "--format=json", sys.executable, program]
    trials = [lab.start([*command, width], {"GPU_TURN": str(lab.folder / "turn")}) for width in widths]
    rows = []
    for trial in trials:
        trial.finish(timeout_s=3 * TIMEOUT_S)
        rows += json.loads(trial.stdout)["rows"]
    figure(", ".join(f"{row['status']} {row['change_percent']:+}% of {ms(row['baseline_ns'])}" for row in rows))
    figure(f"noise in percent: {[row['noise_percent'] for row in rows]}")
    assert [row["status"] for row in rows] == ["same"] * 10
