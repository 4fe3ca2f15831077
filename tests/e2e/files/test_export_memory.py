"""GPU memory in the Chrome, SQLite and Parquet exports."""

import pytest
from consumers import chrome, duck, perfetto, sqlite
from foreign_files import torch_trace, write
from torch_memory_files import BEFORE, MB, RESERVED, training_with_memory

AT_PEAK = {
    "gradients": 8 * MB,
    "optimizer_state": 16 * MB,
    "activations": 45 * MB,
    "other": BEFORE,
    "cached": RESERVED - 169 * MB,
}


@pytest.fixture
def export(kerntap):
    def export(to, output, *arguments):
        kerntap.run("export", *arguments, "--to", to, "-o", output)
        return kerntap.folder / output

    write(kerntap, training_with_memory())
    return export


def counters(path):
    return [event for event in chrome(path)["traceEvents"] if event["ph"] == "C"]


def test_chrome_has_a_counter_for_each_process_on_its_gpu(kerntap, export):
    write(kerntap, training_with_memory(activation=70 * MB, rank=1), "second.json")
    path = export("chrome", "out.json", "trace.json", "second.json")
    assert {(event["name"], event["pid"]) for event in counters(path)} == {
        ("memory of rank 0", 0),
        ("memory of rank 1", 1),
    }
    first = [event["args"] for event in counters(path) if event["pid"] == 0]
    assert AT_PEAK in first
    assert {sum(bands.values()) for bands in first} == {RESERVED}
    query = """
        SELECT cast(min(value) AS INT) || '' FROM counter JOIN counter_track ON counter_track.id = track_id
        WHERE name = 'memory of rank 1 cached'
    """
    assert perfetto(path, query) == [[str(RESERVED - 199 * MB)]]


def test_a_filter_on_steps_cuts_the_counter_and_keeps_its_level(export):
    path = export("chrome", "out.json", "trace.json", "--steps", "2:3")
    times = [event["ts"] for event in counters(path)]
    # On the GPU, a step begins where the work of the one before it ends.
    assert min(times) == 1822
    assert 2600 < max(times) <= 3000
    assert counters(path)[0]["args"]["optimizer_state"] == 16 * MB


def test_without_memory_records_there_is_no_counter_and_no_row(kerntap, export):
    write(kerntap, torch_trace(), "plain.json")
    assert counters(export("chrome", "out.json", "plain.json")) == []
    path = export("sqlite", "out.sqlite", "plain.json")
    assert sqlite(path, "SELECT * FROM kerntap_memory") == sqlite(path, "SELECT * FROM kerntap_memory_levels") == []


def test_the_tables_have_the_peak_and_the_levels(kerntap, export):
    database, folder = export("sqlite", "out.sqlite", "trace.json"), export("parquet", "out", "trace.json")
    keys = ["layer", "category", "bytes", "blocks"]
    peak = [tuple(row[key] for key in keys) for row in kerntap.trace("trace.json").rows("memory")]
    tensors = "parameters_bytes + gradients_bytes + optimizer_state_bytes + activations_bytes + other_bytes"
    levels = f"SELECT max({tensors}), min(cached_bytes), count(other_libraries_bytes) FROM @memory_levels"
    for query, expected in [
        (f"SELECT {', '.join(keys)} FROM @memory ORDER BY bytes DESC", peak),
        (levels, [(169 * MB, AT_PEAK["cached"], 0)]),
    ]:
        assert sqlite(database, query.replace("@", "kerntap_")) == duck(folder, query.replace("@", "")) == expected
