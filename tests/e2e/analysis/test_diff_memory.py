"""The change in peak memory that `kerntap diff` shows."""

import csv
import json

import pytest
from foreign_files import torch_trace, write
from torch_memory_files import BEFORE, MB, training_with_memory

PEAK_KEYS = ["before_peak_bytes", "after_peak_bytes", "change_peak_bytes"]


@pytest.fixture
def diff(kerntap):
    write(kerntap, training_with_memory(), "small.json")
    write(kerntap, training_with_memory(activation=90 * MB), "large.json")
    write(kerntap, torch_trace(), "plain.json")
    return lambda before, after, *options: kerntap.run("diff", f"{before}.json", f"{after}.json", *options).stdout


def peaks(text):
    return [json.loads(text)["totals"][key] for key in PEAK_KEYS]


def test_the_summary_has_the_change_in_peak(diff):
    assert "Peak memory 169 MB → 219 MB: +50.0 MB (+30%)" in diff("small", "large")
    assert "Peak memory 169 MB → 169 MB: the same" in diff("small", "small")
    assert peaks(diff("large", "small", "--format", "json")) == [219 * MB, 169 * MB, -50 * MB]


def test_the_memory_view_says_which_category_changed(diff):
    rows = json.loads(diff("small", "large", "--view", "memory", "--format", "json"))["rows"]
    assert rows == json.loads(diff("small", "large", "--format", "json"))["memory"]
    changes = {row["part"]: row["change_bytes"] for row in rows}
    assert [part for part, change in changes.items() if change] == ["peak", "activations"]
    # The parameters are among the bytes from before the profiler started, and the file has no other libraries.
    assert (changes["gradients"], changes["parameters"], changes["other libraries"]) == (0, None, None)
    text = diff("small", "large", "--view", "memory", "--format", "csv")
    by_part = {row["part"]: row for row in csv.DictReader(text.splitlines())}
    assert (by_part["peak"]["change_bytes"], by_part["peak"]["change_percent"]) == (str(50 * MB), "29.59")
    assert by_part["not tracked"]["after_bytes"] == str(BEFORE)


def test_a_side_without_memory_records_is_unknown(diff):
    assert "Peak memory unknown → 169 MB: only one side has memory records" in diff("plain", "small")
    assert peaks(diff("small", "plain", "--format", "json")) == [169 * MB, None, None]
    assert f"peak,{169 * MB},,," in diff("small", "plain", "--view", "memory", "--format", "csv")
    assert "memory" not in diff("plain", "plain")
