"""`kerntap report --format json --max-bytes N` never prints more than N bytes."""

import json

import pytest
from foreign_files import torch_trace, write
from harness import TEN_KERNELS

LAYERS, PROCESSES, NOTES = 2000, 200, 500

# Every layer has a kernel of its own. The one in the middle takes the most time.
PROGRAM = f"""
    import os
    for _ in range({PROCESSES} - 1):
        if os.fork() == 0:
            gpu.launch("helper")
            gpu.sync()
            raise SystemExit
        os.wait()
    arguments = ", ".join(f"cutlass::Shape<{{size}}, 名前>" for size in range(30))
    model = nn.Sequential(*[
        nn.Linear(f"void gemm{{index}}<{{arguments}}>(float*)", 10 * MS if index == 1000 else 10_000)
        for index in range({LAYERS})
    ])
    for step in range(4):
        model()
"""


def bounded(kerntap, *paths, limit):
    text = kerntap.run("report", *paths, "--format", "json", "--max-bytes", str(limit), timeout=300).stdout
    assert len(text.encode()) <= limit
    return json.loads(text)


def test_a_large_recording_fits_and_says_what_was_left_out(kerntap, write_program):
    command = [*write_program(PROGRAM), "\x01" * 20_000, *(f"--option{index}" for index in range(1000))]
    recording = kerntap.record(command, "--quiet", timeout=300)
    notes = [{"id": "ignored-option", "message": f"{index} " + "word " * 1000 + "try: this"} for index in range(NOTES)]
    write(kerntap, {"kerntap": {"health": {"notes": notes}}} | torch_trace(), "notes.json")
    paths = [recording.path, "notes.json"]
    whole = kerntap.trace(*paths).view("summary")
    assert len(whole["rows"]) > LAYERS
    assert len(whole["processes"]) >= PROCESSES
    assert len(whole["health"]["notes"]) >= NOTES

    for limit in [4096, 16_000]:
        summary = bounded(kerntap, *paths, limit=limit)
        assert list(summary) == [*whole, "truncated"]
        assert (summary["totals"], summary["ending"]) == (whole["totals"], whole["ending"])
        assert summary["step"] == pytest.approx(whole["step"])
        omitted = summary["truncated"]["omitted"]
        for key in ["command", "rows", "layers", "processes"]:
            assert len(summary[key]) + omitted[key] == len(whole[key])
        assert len(summary["health"]["notes"]) + omitted["health.notes"] == len(whole["health"]["notes"])
        if limit > 4096:
            assert summary["rows"][0]["name"].startswith("void gemm1000<")
            assert "…" in summary["rows"][0]["name"]
            assert summary["layers"][0]["layer"] == "1000"
            assert summary["health"]["notes"][-1]["message"].endswith("try: this")
            assert summary["truncated"]["shortened_strings"] > 0


def test_a_summary_that_fits_is_whole(kerntap):
    recording = kerntap.record(TEN_KERNELS)
    assert bounded(kerntap, recording.path, limit=16_000) == recording.view("summary") | {"truncated": None}


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ("--format json --max-bytes 4095", "at least 4096"),
        ("--max-bytes 5000", "only for the summary in JSON"),
        ("--format json --view launches --max-bytes 5000", "only for the summary in JSON"),
        ("--format json --top 3 --max-bytes 5000", "cannot be used with"),
    ],
)
def test_a_bound_that_cannot_be_kept_is_refused(kerntap, options, error):
    assert error in kerntap.run("report", "train.ktap", *options.split(), status=2).stderr
