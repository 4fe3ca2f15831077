"""Files that are cut, damaged, too new, or no trace at all."""

import json
import random
import resource
import struct
import zlib

import pytest
from harness import TEN_KERNELS, python

HEADER_BYTES = 16
FRAME_MAGIC = b"\xf5KTF"

# CUPTI gives up its buffer while the GPU is idle, so each pause puts the kernels before it in a frame.
SEVERAL_FRAMES = python("""
    for _ in range(4):
        gpu.launch("kernel", 1000, count=25)
        gpu.sync()
        time.sleep(0.3)
""")


def sealed(data):
    return data + struct.pack("<I", zlib.crc32(data))


def report(kerntap, data, **options):
    (kerntap.folder / "changed.ktap").write_bytes(data)
    return kerntap.run("report", "changed.ktap", "--format", "json", **options)


def test_a_file_cut_anywhere_gives_its_whole_frames(kerntap):
    data = kerntap.record(SEVERAL_FRAMES).path.read_bytes()
    frame_starts = [at for at in range(len(data)) if data.startswith(FRAME_MAGIC, at)]
    cuts = {*random.Random(1).sample(range(HEADER_BYTES, len(data)), 40), *frame_starts, len(data) - 1}
    counts = []
    for length in sorted(cuts):
        view = json.loads(report(kerntap, data[:length]).stdout)
        counts.append(view["totals"]["kernels"])
        assert view["health"]["complete"] is False, length
        assert {"cut-short", "damaged"} & {note["id"] for note in view["health"]["notes"]}, length
    assert counts == sorted(counts)
    assert any(0 < count < 100 for count in counts)
    assert counts[-1] <= 100


def test_a_flipped_bit_costs_at_most_its_frame(kerntap):
    data = kerntap.record(SEVERAL_FRAMES).path.read_bytes()
    for bit in random.Random(2).sample(range(8 * len(data)), 40):
        changed = bytearray(data)
        changed[bit // 8] ^= 1 << bit % 8
        view = json.loads(report(kerntap, changed).stdout)
        assert view["health"]["complete"] is False, bit
        assert "damaged" in [note["id"] for note in view["health"]["notes"]], bit
        assert 0 < view["totals"]["kernels"] <= 100, bit
        # A launch whose record of the GPU was in the lost frame is counted without a time.
        untimed = 1000 * view["totals"]["kernels"] - view["totals"]["kernel_ns"]
        assert untimed >= 0, bit
        assert (untimed > 0) == ("untimed-kernels" in [note["id"] for note in view["health"]["notes"]]), bit


@pytest.mark.parametrize(
    "data", [b"", b"KERN", b'{"traceEvents": []}\n', bytes(4096)], ids=["empty", "stub", "json", "zeros"]
)
def test_a_file_that_is_no_trace(kerntap, data):
    run = report(kerntap, data, status=2)
    assert run.stdout == ""
    assert "changed.ktap" in run.stderr
    assert "not a kerntap trace" in run.stderr


def test_a_missing_file(kerntap):
    run = kerntap.run("report", "missing.ktap", status=2)
    assert "missing.ktap" in run.stderr
    assert "No such file" in run.stderr


def test_a_folder_without_parts(kerntap):
    (kerntap.folder / "photos").mkdir()
    assert "photos" in kerntap.run("report", "photos", status=2).stderr


def test_a_newer_format(kerntap):
    run = report(kerntap, sealed(b"KERNTAP\n" + struct.pack("<I", 999)), status=2)
    assert "999" in run.stderr
    assert "newer" in run.stderr


@pytest.mark.parametrize("claim", ["stored", "plain"])
def test_a_frame_of_absurd_size_is_not_allocated(kerntap, claim):
    data = kerntap.record(TEN_KERNELS).path.read_bytes()
    body = b"body"
    sizes = (2**32 - 1, len(body)) if claim == "stored" else (len(body), 2**32 - 1)
    frame = sealed(FRAME_MAGIC + struct.pack("<Q4I", 1, 0, *sizes, zlib.crc32(body))) + body

    def limit_memory():
        resource.setrlimit(resource.RLIMIT_AS, (2**30, 2**30))

    changed = data[:HEADER_BYTES] + frame + data[HEADER_BYTES:]
    view = json.loads(report(kerntap, changed, preexec_fn=limit_memory).stdout)
    assert view["totals"]["kernels"] == 10
    assert [note["id"] for note in view["health"]["notes"]] == ["damaged"]


def with_frame(data, records):
    """Appends a frame from a new source. Its Zstandard frame is a single uncompressed block."""
    block_header = (len(records) << 3 | 1).to_bytes(3, "little")
    stored = b"\x28\xb5\x2f\xfd\x20" + bytes([len(records)]) + block_header + records
    return (
        data + sealed(FRAME_MAGIC + struct.pack("<Q4I", 1, 0, len(stored), len(records), zlib.crc32(stored))) + stored
    )


def test_a_record_of_an_unknown_kind_gets_a_note(kerntap):
    data = with_frame(kerntap.record(TEN_KERNELS).path.read_bytes(), bytes([200, 2, 1, 2]))
    view = json.loads(report(kerntap, data).stdout)
    (note,) = view["health"]["notes"]
    assert (note["id"], view["health"]["complete"], view["totals"]["kernels"]) == ("unknown-records", True, 10)
    assert "1 record that this version of kerntap does not support (kind 200)" in note["message"]


def test_a_malformed_record_costs_only_itself(kerntap):
    unknown_mode, dropped = bytes([3, 1, 9]), bytes([10, 1, 42])
    data = with_frame(kerntap.record(TEN_KERNELS).path.read_bytes(), unknown_mode + dropped)
    health = json.loads(report(kerntap, data).stdout)["health"]
    assert (health["complete"], health["dropped"]) == (False, 42)
    assert {"id": "damaged", "message": "a malformed record of kind 3 was skipped"} in health["notes"]


def test_several_files_make_one_report(kerntap):
    for output in "a.ktap", "b.ktap":
        kerntap.record(TEN_KERNELS, output=output)
    trace = kerntap.trace("a.ktap", "b.ktap")
    assert (trace.calls, trace.health["processes"]) == ({"kernel": 20}, 2)
