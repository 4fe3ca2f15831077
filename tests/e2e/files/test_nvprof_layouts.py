"""`kerntap nvprof -i` against the real `nvprof -i`, and nvprof's files in `kerntap report`."""

import csv
import random
import re
import sqlite3
import struct

import pytest
from harness import SECOND, python
from nvprof_files import EPOCH, Database, call_ids, metric_ids, real

SUMMARIES = [[], ["--print-gpu-summary"], ["--print-api-summary"], ["--print-summary-per-gpu"]]
TRACES = [["--print-gpu-trace"], ["--print-api-trace"], ["--print-gpu-trace", "--print-api-trace"]]
FORMS = [[], ["--csv"], ["-u", "col"], ["-u", "ms"], ["-u", "ns"], ["-u", "us", "--csv"], ["--demangling", "off"]]

KERNELS = [
    "k",
    "volta_sgemm_64x32_sliced1x4_tn",
    "_Z4tickv",
    "_ZN2ns5scaleIfLi4EEEvPT_i",
    "_Z1kILb0ELb1ELj3ELm4ELl5ELin6ELc65ELs2ELx1ELy2ELh3EEvv",
    "_Z1kIL4Mode2EEvv",
    "_ZN12_GLOBAL__N_11kEPKfRi",
    "_Z1kI1AI1BIiEEEvv",
    "_Z4copyPKfPfxyj6__half",
]
# CUPTI's kind of copy, and those of the memory at its ends.
COPIES = [(1, 1, 3), (1, 2, 3), (2, 3, 1), (2, 5, 2), (3, 1, 4), (4, 4, 2), (5, 4, 4), (6, 4, 3), (7, 3, 4), (8, 3, 3)]


def ours(kerntap, path, *options):
    finished = kerntap.run("nvprof", "-i", path, *options)
    assert finished.stdout == ""
    return finished.stderr


def assert_same(kerntap, path, layouts, forms):
    for options in [[*layout, *form] for layout in layouts for form in forms]:
        assert ours(kerntap, path, *options).split("\n") == real(path, *options).split("\n"), options


def busy_program(path, seed):
    """Two GPUs and two threads, with times and sizes of every magnitude up to one that depends on the seed."""
    chance = random.Random(seed)
    digits = [10, 7, 5][seed % 3]

    def amount(digits=digits):
        return int(10 ** chance.uniform(2, digits))

    with Database(path) as file:
        file.device(0, "TITAN V")
        file.device(1, "NVIDIA GeForce RTX 2080 Ti")
        file.name_thread(2, "worker")
        now = 0
        for number in range(1, 120):
            thread, ns = chance.choice([1, 2]), amount()
            place = {"device": chance.choice([0, 1]), "stream": chance.choice([7, 13])}
            work = (now + amount(), amount(), number)
            name = chance.choice(["cudaLaunchKernel", "cuLaunchKernel", "cudaMemcpyAsync_ptsz", "cudaMemset", "other"])
            if "Launch" in name:
                shared = {"staticSharedMemory": chance.choice([0, 26624]), "dynamicSharedMemory": amount(5)}
                file.kernel(chance.choice(KERNELS), *work, grid=(amount(5), 3, 1), **place, **shared)
            elif name == "cudaMemset":
                file.work("MEMSET", *work, bytes=amount(), memoryKind=chance.choice([2, 3]), **place)
            elif name == "other":
                name = chance.choice(["cudaMalloc", "cudaDeviceSynchronize", "cuMemAlloc_v2", "cuDeviceGetAttribute"])
            elif seed % 2 and number % 5 == 0:
                peers = {"srcContextId": 1, "dstDeviceId": 1, "dstContextId": 2}
                file.work("MEMCPY2", *work, bytes=amount(), copyKind=10, srcKind=3, dstKind=3, **peers)
            else:
                kinds = dict(zip(["copyKind", "srcKind", "dstKind"], chance.choice(COPIES), strict=True))
                file.work("MEMCPY", *work, bytes=amount(), **kinds, **place)
            file.call(name, now + 2, ns, number, thread)
            if number % 4 == 0:
                length = chance.choice([None, ns + 5, amount()])
                file.range(chance.choice(["step", "Load", "x"]), now + 1, length, thread, chance.choice([None, "lib"]))
            now += ns + amount()
    return path


@pytest.mark.parametrize("seed", range(3))
def test_every_layout_equals_nvprofs(kerntap, seed):
    assert_same(kerntap, busy_program(kerntap.folder / "busy.nvvp", seed), SUMMARIES + TRACES, FORMS)


@pytest.mark.parametrize("contents", ["nothing", "calls", "kernels", "ranges"])
def test_what_is_missing_is_said_as_nvprof_says_it(kerntap, contents):
    with Database(kerntap.folder / "few.nvvp") as file:
        file.device(0, "TITAN V")
        if contents == "calls":
            file.call("cudaMalloc", 0, 5000, 1)
        if contents == "kernels":
            file.kernel("serialized", 0, 5000, 17, table="KERNEL")
        if contents == "ranges":
            file.range("idle", 0, 5000)
    assert_same(kerntap, file.path, SUMMARIES + TRACES, FORMS[:2])


def test_times_at_the_edges_of_their_units_and_halfway_between_digits(kerntap):
    with Database(kerntap.folder / "edges.nvvp") as file:
        file.device(0, "TITAN V")
        edges = sorted({10**power + step for power in range(1, 14) for step in [-4, -1, 0, 1]})
        halves = [
            (digits * 10 + 5) * 10**power
            for digits in [*range(101, 999, 37), *range(10001, 99999, 3701)]
            for power in range(6)
        ]
        for number, ns in enumerate(edges + halves, 1):
            file.call("cudaMalloc", number, ns, number)
    assert_same(kerntap, file.path, [["--print-api-trace"]], [[], *(["-u", unit] for unit in ["s", "ms", "us", "ns"])])


def test_every_call_has_the_name_that_nvprof_gives_it(kerntap):
    with Database(kerntap.folder / "calls.nvvp") as file:
        file.device(0, "TITAN V")
        calls = [(api.upper(), number) for api in ["runtime", "driver"] for number in call_ids(api).values()]
        for index, (table, number) in enumerate(calls, 1):
            file.add(table, cbid=number, start=EPOCH + index, end=EPOCH + index + 5, correlationId=index, threadId=1)
    assert_same(kerntap, file.path, [["--print-api-trace"]], [["--csv"]])


def test_a_recording_of_ours_prints_as_nvprof_prints_the_same_launches(kerntap):
    program = "for n in range(1, 9): gpu.launch(['plain', '_ZN2ns5scaleIfLi4EEEvPT_i'][n % 2], ns=7 ** n)\ngpu.sync()"
    recording = kerntap.record(python(program))
    with Database(kerntap.folder / "same.nvvp") as file:
        name = re.search(r'Device "(.*) \(0\)"', ours(kerntap, recording.path, "--print-summary-per-gpu"))[1]
        file.device(0, name)
        mangled = recording.column("kernels", "mangled")
        for row in recording.rows("launches"):
            facts = {"registersPerThread": row["registers"], "staticSharedMemory": row["shared_bytes"]}
            place = {"stream": row["stream"], "contextId": row["context"], "grid": row["grid"], "block": row["block"]}
            file.kernel(mangled[row["name"]], row["start_ns"], row["duration_ns"], row["correlation"], **place, **facts)
    for options in [["--print-gpu-summary"], ["--print-gpu-trace"], ["--print-gpu-trace", "--csv"]]:
        assert ours(kerntap, recording.path, *options) == real(file.path, *options)


def test_metrics_print_as_nvprof_prints_the_same_values(kerntap):
    ids = metric_ids()
    names = (
        "achieved_occupancy dram_read_throughput flop_count_sp stall_memory_dependency tensor_precision_fu_utilization"
    )
    names = sorted(names.split(), key=ids.get)
    # In the order in which nvprof happens to list them.
    program = python("gpu.launch('another'); gpu.launch('a_kernel_with_a_rather_long_name', count=2); gpu.sync()")
    kerntap.run("nvprof", "-o", "out", "--kernels", ":::.*", "-m", ",".join(names), *program)
    trace = kerntap.trace("out")
    values = {(row["name"], row["metric"]): row for row in trace.rows("metrics")}
    with Database(kerntap.folder / "same.nvvp") as file:
        file.device(0, re.search(r'Device "(.*) \(0\)"', ours(kerntap, "out"))[1])
        for launch in trace.rows("launches"):
            number, place = launch["correlation"], {"stream": launch["stream"], "contextId": launch["context"]}
            file.kernel(launch["name"], number * SECOND, SECOND, number, table="KERNEL", **place)
            for name in names:
                row = values[launch["name"], name]
                is_whole = row["unit"] not in ["percent", "ratio"]
                value = struct.pack("<Q", int(row["value"])) if is_whole else struct.pack("<d", row["value"])
                file.add("METRIC", id=ids[name], value=value, correlationId=number)
    for options in [[], ["--csv"], ["--print-gpu-trace"], ["--print-gpu-trace", "--csv"]]:
        warning, *lines = ours(kerntap, "out", *options).split("\n")
        assert "delayed to measure counters" in warning
        assert lines == real(file.path, *options).split("\n")


def test_report_reads_an_nvprof_file_whatever_its_name(kerntap):
    with Database(kerntap.folder / "file:profile.ktap") as file:
        file.device(0, "TITAN V")
        file.range("layer", 0, 1500)
        for number in [1, 2, 3]:
            file.call("cudaLaunchKernel", number * 1000, 100, number)
            file.kernel("_Z4tickv", number * 1000 + 200, number * 10, number)
        file.add("METRIC", correlationId=1)
    trace = kerntap.trace(file.path.name)
    assert trace.column("kernels", "total_ns") == {"tick()": 60}
    assert trace.column("api", "calls") == {"cudaLaunchKernel": 3}
    assert trace.column("ranges", "gpu_ns") == {"layer": 10}
    assert [(row["pid"], row["start_ns"]) for row in trace.rows("launches")] == [(4242, n) for n in [1200, 2200, 3200]]
    assert trace.health["complete"]
    assert trace.notes == ["not-imported"]
    assert "metrics" in trace.message("not-imported")
    assert "TITAN V" in kerntap.run("report", file.path).stdout


def test_a_kernel_whose_call_was_not_traced_has_no_thread_and_no_call(kerntap):
    with Database(kerntap.folder / "gpu.nvvp") as file:
        file.kernel("k", 1000, 10, 1)
    trace = kerntap.trace(file.path.name)
    assert [(row["correlation"], row["thread"]) for row in trace.rows("launches")] == [(1, None)]
    assert trace.rows("api") == []


def test_an_older_file_with_fewer_tables_and_columns_is_read(kerntap):
    with sqlite3.connect(kerntap.folder / "old.nvvp") as file:
        file.executescript("""
            CREATE TABLE StringTable(_id_, value);
            CREATE TABLE CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL(start, end, name, correlationId);
            INSERT INTO StringTable VALUES (1, 'old');
            INSERT INTO CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL
                VALUES (100, 150, 1, 1), (300, 200, 1, 2), ('x', NULL, 9, -1);
        """)
    trace = kerntap.trace("old.nvvp")
    assert (trace.calls, trace.totals["kernel_ns"]) == ({"old": 2, "(unknown)": 1}, 50)
    assert trace.notes == ["bad-timestamps"]
    assert "old [1]" in ours(kerntap, "old.nvvp", "--print-gpu-trace")


def test_another_database_and_a_cut_one_are_refused(kerntap):
    with sqlite3.connect(kerntap.folder / "other.db") as other:
        other.execute("CREATE TABLE things(name)")
    assert "neither nvprof nor nsys wrote" in kerntap.run("nvprof", "-i", "other.db", status=2).stderr
    path = busy_program(kerntap.folder / "cut.nvvp", 0)
    path.write_bytes(path.read_bytes()[:20_000])
    assert re.search(r"cannot read .*cut.nvvp.*\n +try: ", kerntap.run("report", path, status=2).stderr)


def test_any_text_is_inert(kerntap):
    text = '=a"b,\n\x1b[2Jc'
    with Database(kerntap.folder / "text.nvvp") as file:
        file.device(0, text)
        file.name_thread(1, text)
        file.range(text, 0, 1000, domain=text)
        file.call("cudaLaunchKernel", 10, 10, 1)
        file.kernel(text, 100, 50, 1)
    assert kerntap.trace(file.path).calls == {text: 1}
    for options in [[*layout, *form] for layout in SUMMARIES + TRACES for form in FORMS[:2]]:
        output = ours(kerntap, file.path, *options)
        assert "\x1b" not in output
        assert "b,\n" not in output
    _, *lines = ours(kerntap, file.path, "--print-gpu-trace", "--csv").splitlines()
    _, row = csv.DictReader(lines, strict=True)
    assert row["Name"] == "'=a\"b,\\n\\u{1b}[2Jc"
