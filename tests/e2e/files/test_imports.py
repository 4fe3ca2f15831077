"""torch.profiler's and nsys's files, made up here."""

import contextlib
import csv
import gzip
import io
import json
import re
import resource
import sqlite3
import struct

import pytest
from foreign_files import AUTOGRAD, BASE_TIME, PID, event, launch, nsys_export, torch_trace, training_step, write

MIB = 1 << 20


def pick(rows, *keys):
    return [tuple(row[key] for key in keys) for row in rows]


def refusal(kerntap, name):
    def limit_memory():
        resource.setrlimit(resource.RLIMIT_DATA, (128 * MIB, 128 * MIB))

    run = kerntap.run("report", name, status=2, preexec_fn=limit_memory)
    assert name in run.stderr
    assert "try: " in run.stderr
    return " ".join(run.stderr.split())


def test_the_process_its_gpu_and_its_work(kerntap):
    trace = write(kerntap, torch_trace(rank=1))
    summary = trace.view("summary")
    assert (trace.notes, trace.health["complete"]) == ([], True)
    assert (trace.totals["kernels"], trace.totals["kernel_ns"], trace.totals["busy_ns"]) == (16, 76_004, 88_004)
    assert pick(summary["processes"], "command", "host", "pid", "rank") == [("pythön", "node1", PID, 1)]
    assert pick(summary["devices"], "name", "capability", "multiprocessors") == [("Tesla T4", "7.5", 40)]
    assert pick(summary["copies"], "name", "calls", "bytes") == [("host to device", 4, 256)]
    first = pick(trace.rows("launches"), "stream", "grid", "block", "registers", "shared_bytes", "correlation")[0]
    assert first == (7, [4, 2, 1], [128, 1, 1], 30, 512, 2002)
    assert trace.column("api", "calls") == {"cudaLaunchKernel": 16, "cudaMemcpyAsync": 4}


def test_steps_ranges_layers_lines_and_ops(kerntap):
    trace = write(kerntap, torch_trace([*torch_trace()["traceEvents"], training_step(6)[0]]))
    assert pick(trace.rows("steps"), "phase", "kernels") == [("steady", 4)] * 4
    assert trace.column("ranges", "kernels")["ProfilerStep#3"] == 4
    assert pick(trace.rows("launches")[:4], "model", "layer", "backward", "file", "line", "thread") == [
        ("Net", "Linear_0", False, "net.py", 20, PID),
        ("Net", "Linear_0", False, "net.py", 20, PID),
        ("Net", "Linear_0", True, "net.py", 20, AUTOGRAD),
        (None, "(optimizer)", False, "train.py", 3, PID),
    ]
    ops = pick(trace.rows("ops"), "op", "backward", "dtype", "calls", "gpu_ns", "flops", "bytes")
    assert ("aten::addmm", False, "float16", 4, 24_004, 2 * 8 * 32 * 16, 2 * (16 + 256 + 512 + 128)) in ops
    assert ("aten::mm", True, None, 4, 44_000, None, None) in ops
    assert [row["idle_ns"] for row in trace.rows("gaps") if row["cause"] == "data loader"] == [
        pytest.approx(3 * 400_000, rel=0.02)
    ]


def test_a_convolution_has_the_work_of_its_backend(kerntap):
    inputs = {
        "Input Dims": [[2, 8, 10, 10], [16, 8, 3, 3], *[[]] * 7],
        "Input type": ["float", "float", "", *["ScalarList"] * 3, "Scalar", "ScalarList", "Scalar"],
        "Concrete Inputs": ["", "", "", "[1, 1]", "[1, 1]", "[1, 1]", "False", "[0, 0]", "1"],
    }
    ops = [event("cpu_op", "aten::_convolution", 0, 50, **inputs), event("cpu_op", "aten::cudnn_convolution", 1, 40)]
    trace = write(kerntap, ops + launch("conv", 5, 1))
    assert pick(trace.rows("ops"), "op", "flops") == [("aten::_convolution", 2 * 2 * 100 * 16 * 8 * 9)]


def test_a_file_of_an_old_pytorch(kerntap):
    inputs = {"Input dims": [[4, 8], [8, 2]], "Input type": ["float"] * 2, "Call stack": "a.py(9): f;main.py(2): main"}
    host, at = {"pid": "13721", "tid": "13722"}, 1_613_743_565_000_000
    events = [
        event("Operator", "ProfilerStep#15", at, 100, **host),
        event("Operator", "aten::mm", at + 10, 10, **host, **inputs),
        event("Runtime", "cudaLaunchKernel", at + 10, 10, **host, correlation=3),
        event("Kernel", "sgemm", at + 30, 9, "stream 7", "1", correlation=3, **{"blocks per SM": "INF"}),
        event("Memcpy", "Memcpy DtoH (Device -> Pageable)", at + 40, 2, "stream 7", "1", bytes=8),
        event("Memset", "Memset (Device)", at + 50, 1, "stream 7", "1", bytes=4, **{"memory bandwidth": "NONE"}),
        event("Kernel", "untimed", 0, 0, "stream 7", "1"),
    ]
    text = json.dumps({"traceEvents": events}).replace('"INF"', "inf").replace('"NONE"', "N/A").replace("}]}", "},]}")
    trace = write(kerntap, text.encode())
    (row,) = [row for row in trace.rows("launches") if row["name"] == "sgemm"]
    assert pick([row], "pid", "thread", "device", "stream", "step", "grid") == [(13721, 13722, 1, 7, 0, None)]
    assert (row["file"], row["line"]) == ("a.py", 9)
    assert ("aten::mm", 128) in pick(trace.rows("ops"), "op", "flops")
    assert (trace.totals["kernels"], trace.totals["busy_ns"], trace.totals["span_ns"]) == (2, 12_000, 21_000)
    assert trace.notes == ["bad-timestamps"]


def test_times_since_1970_keep_their_nanoseconds_and_need_no_launch(kerntap):
    kernel = '{"ph": "X", "cat": "kernel", "name": "k", "pid": 0, "tid": 7, "ts": 1712195495523776.%s, "dur": 0.003}'
    trace = write(kerntap, f"[{kernel % '001'}, {kernel % '012'}]".encode())
    assert pick(trace.rows("launches"), "start_ns", "duration_ns") == [(0, 3), (11, 3)]


def reordered(value):
    if isinstance(value, dict):
        return {key: reordered(value[key]) for key in reversed(value)}
    return [reordered(item) for item in value] if isinstance(value, list) else value


SAVED = {
    "bom": lambda data: json.dumps(data, ensure_ascii=False).encode("utf-8-sig"),
    "crlf": lambda data: ("\n" + json.dumps(data, indent="\t") + "\n").replace("\n", "\r\n").encode(),
    "compact": lambda data: json.dumps(data, separators=(",", ":")).encode(),
    "wide": lambda data: json.dumps(data, indent=400).encode(),
    "keys": lambda data: json.dumps(reordered(data)).encode(),
    "events": lambda data: json.dumps(data | {"traceEvents": data["traceEvents"][::-1]}).encode(),
    "utf-16": lambda data: json.dumps(data, ensure_ascii=False).encode("utf-16"),
    "utf-16be": lambda data: ("\ufeff" + json.dumps(data, ensure_ascii=False)).encode("utf-16-be"),
    "gzip": lambda data: gzip.compress(json.dumps(data).encode("utf-8-sig")),
    "gzip-members": lambda data: b"".join(map(gzip.compress, json.dumps(data).encode().partition(b"Linear"))),
}


@pytest.mark.parametrize("way", SAVED)
def test_the_same_data_saved_another_way(kerntap, way):
    usual, other = write(kerntap, torch_trace()), write(kerntap, SAVED[way](torch_trace()), "any.name")
    for view in "summary", "launches", "ops":
        assert other.view(view) == usual.view(view)


def test_a_bare_array(kerntap):
    usual, bare = write(kerntap, torch_trace()), write(kerntap, torch_trace()["traceEvents"], "bare.json")
    for view in "kernels", "layers", "ops":
        assert bare.view(view) == usual.view(view)


@pytest.mark.parametrize("paths", [["job"], ["job/b.json.gz", "job/a.json"], ["job", "job/a.json"]], ids=" ".join)
def test_ranks_are_on_one_clock(kerntap, paths):
    write(kerntap, torch_trace(rank=0), "job/a.json")
    write(kerntap, gzip.compress(json.dumps(torch_trace(rank=1, base=BASE_TIME + 77)).encode()), "job/b.json.gz")
    write(kerntap, {"learning rate": 0.1}, "job/settings.json")
    trace = kerntap.trace(*paths)
    assert pick(trace.rows("launches")[:2], "rank", "start_ns") == [(0, 485_000), (1, 485_077)]
    assert (trace.notes, trace.totals["kernels"]) == ([], 32)


def test_a_rank_that_is_cut_before_its_base_time_has_that_of_the_others(kerntap):
    write(kerntap, torch_trace(rank=0), "job/a.json")
    write(kerntap, json.dumps(torch_trace(rank=1)).encode()[:-100], "job/b.json")
    write(kerntap, b'{"traceEvents": [{"ph', "job/c.json")
    trace = kerntap.trace("job")
    assert pick(trace.rows("launches")[:2], "start_ns") == [(485_000,)] * 2
    assert "c.json" in trace.message("not-imported")


@pytest.mark.parametrize("pack", [bytes, gzip.compress], ids=["plain", "gzip"])
def test_a_cut_file_gives_what_it_holds(kerntap, pack):
    data = pack(json.dumps(torch_trace([event for step in range(40) for event in training_step(step)])).encode())
    counts = []
    for length in [*range(len(data) // 4, len(data), len(data) // 9), len(data) - 1]:
        trace = write(kerntap, data[:length])
        assert trace.health["complete"] is False
        assert "truncated" in trace.message("damaged")
        counts.append(trace.totals["kernels"])
    assert counts == sorted(counts)
    assert 0 < counts[0] < counts[-1] == 160


def test_damage_is_named(kerntap):
    text = json.dumps(torch_trace()).encode()
    at = text.index(b'"ProfilerStep#4"')
    trace = write(kerntap, text[:at] + bytes(16) + text[at + 16 :])
    assert trace.totals["kernels"] == 16
    assert f"at byte {text.rindex(b'{', 0, at)}" in trace.message("damaged")
    packed = gzip.compress(text)
    assert "damaged gzip" in write(kerntap, packed[:-8] + bytes(4) + packed[-4:]).message("damaged")


def test_a_file_without_gpu_work_and_a_merged_one_say_so(kerntap):
    assert "ProfilerActivity.CUDA" in write(kerntap, [event("cpu_op", "aten::mm", 0, 5)]).message("no-gpu-work")
    assert write(kerntap, [*launch("k", 0, 1), event("cpu_op", "aten::mm", 0, 5, pid=9)]).notes == ["merged"]


REFUSED = {
    "settings": (lambda: b'{"name": "x"}', "is JSON, but contains no kernel"),
    "browser": (lambda: json.dumps([event("v8", "run", 0, 1)]).encode(), "is JSON, but contains no kernel"),
    "log": (lambda: b"[12:00] started", "not valid JSON at byte 1"),
    "stub": (lambda: gzip.compress(b'{"traceEvents": []}')[:12], "truncated"),
    "archive": (lambda: gzip.compress(b"SQLite format 3\0"), "try: gunzip archive"),
    "renamed": (lambda: b"NVIDIA Tegra Profiler Report 2025", "nsys export --type sqlite --output renamed.sqlite"),
    "a b.nsys-rep": (lambda: b"\1\2", "--output 'a b.sqlite' 'a b.nsys-rep'"),
    "old.qdrep": (lambda: b"\1\2", "nsys export"),
    "deep": (lambda: b'[{"a": ' + b"[" * MIB, "nested over 64 levels"),
    "deep-arguments": (lambda: b'[{"args": ' + b'{"a":' * MIB, "nested over 64 levels"),
    "long": (lambda: gzip.compress(b'[{"name": "') + gzip.compress(b"x" * MIB) * 4096, "over 16 MiB"),
    "bomb": (lambda: gzip.compress(b"[") + gzip.compress(b" " * MIB) * 4096, "more than 250 times its size"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_refusals_say_why_and_take_little_memory(kerntap, name):
    make, why = REFUSED[name]
    write(kerntap, make(), name)
    assert why in refusal(kerntap, name)


NASTY = '=cmd|"a",\n</script>\x1b[2J\\😀'


@pytest.mark.parametrize("tool", ["torch", "nsys"])
def test_any_text_is_kept_and_inert(kerntap, tool):
    if tool == "torch":
        name = NASTY + "BYTE"
        around = [("user_annotation", name), ("cpu_op", name), ("python_function", f"nn.Module: {name}_0")]
        around.append(("python_function", f"{name}(1): {name}"))
        events = [event(category, text, 0, 99) for category, text in around] + launch(name, 5, 1)
        data = json.dumps(torch_trace(events) | {"host_name": name}).encode()
        trace = write(kerntap, data.replace(b"BYTE", b"\xff"))
    else:
        trace = kerntap.trace(nsys_export(kerntap.folder / "a.sqlite", name=NASTY.encode() + b"\xff"))
    assert list(trace.calls) == [NASTY + "\\xff"]
    assert NASTY + "\\xff" in trace.column("ranges", "calls")
    for view in "summary", "launches", "layers", "lines", "ranges", "ops":
        assert trace.view(view)["view"] == view
        assert "\x1b" not in trace.render(view, "text")
        cells = [cell for row in csv.reader(io.StringIO(trace.render(view, "csv")), strict=True) for cell in row]
        assert not [cell for cell in cells if cell.startswith("=") or "\x1b" in cell]
    source = "trace.json" if tool == "torch" else "a.sqlite"
    for to in "chrome", "sqlite":
        kerntap.run("export", source, "--to", to, "-o", f"again.{to}")
        assert kerntap.trace(f"again.{to}").calls == trace.calls
    kerntap.run("export", source, "--to", "html", "-o", "page.html")
    for name in "again.chrome", "page.html":
        assert not re.search(r"\x1b|</script>.*=cmd", (kerntap.folder / name).read_text())


def test_diff_and_export_read_them(kerntap):
    write(kerntap, torch_trace())
    nsys_export(kerntap.folder / "a.sqlite")
    compared = kerntap.run("diff", "trace.json", "a.sqlite").stdout
    assert "backward_kernel" in compared
    assert "scale" in compared
    kerntap.run("export", "trace.json", "a.sqlite", "--to", "html", "-o", "page.html")
    assert (kerntap.folder / "page.html").read_text().lower().startswith("<!doctype html>")


def test_an_export_of_nsys(kerntap):
    trace = kerntap.trace(nsys_export(kerntap.folder / "report.db"))
    summary = trace.view("summary")
    assert (trace.notes, trace.totals["kernel_ns"], trace.totals["busy_ns"]) == ([], 600, 820)
    assert pick(summary["processes"], "command", "host", "pid", "rank") == [
        ("python3", "node7", pid, None) for pid in (100, 200)
    ]
    assert pick(summary["devices"], "name", "capability") == [("GPU of 100", "9.0"), ("GPU of 200", "9.0")]
    assert pick(summary["copies"], "name", "bytes") == [("host to device (pageable)", 8192), ("memset", 32)]
    assert pick(trace.rows("launches")[:2], "thread", "thread_name", "duration_ns", "layer") == [
        (pid, "main", pid, "aten::mul") for pid in (100, 200)
    ]
    assert trace.column("api", "calls") == {"cudaLaunchKernel": 4}
    assert set(pick(trace.rows("ranges"), "name", "domain", "calls", "kernels")) >= {
        ("aten::mul", None, 4, 4),
        ("ncclAllReduce", "NCCL", 2, 2),
    }


def test_an_export_for_each_rank(kerntap):
    for rank in 0, 1:
        environment = f"A=b;SLURM_PROCID={rank}"
        nsys_export(
            kerntap.folder / f"{rank}.sqlite", [100 + rank], start=BASE_TIME + 7 * rank, environment=environment
        )
    assert pick(kerntap.trace(".").rows("launches")[:2], "rank", "start_ns") == [(0, 200), (1, 207)]


def change(path, script):
    with contextlib.closing(sqlite3.connect(path)) as file:
        file.executescript(script)
    return path.name


def test_a_graph_that_nsys_timed_as_a_whole(kerntap):
    path = nsys_export(kerntap.folder / "a.sqlite", [100])
    change(path, "INSERT INTO CUPTI_ACTIVITY_KIND_GRAPH_TRACE VALUES (5000, 5900, 100 << 24, 9, 3)")
    assert kerntap.trace(path).column("kernels", "total_ns") == {"(graph 3)": 900, "scale": 200}


def test_a_cut_export_gives_what_it_holds(kerntap):
    data = nsys_export(kerntap.folder / "whole.sqlite", [100], kernels=2000).read_bytes()
    counts = []
    for length in range(len(data) // 2, len(data), len(data) // 13):
        trace = write(kerntap, data[:length], "cut.sqlite")
        assert "truncated" in trace.message("damaged")
        assert trace.totals["kernel_ns"] == 100 * trace.totals["kernels"]
        counts.append(trace.totals["kernels"])
    assert counts == sorted(counts)
    assert 0 < counts[0] < counts[-1] <= 2000


def test_other_databases_and_huge_values(kerntap):
    assert "neither nvprof nor nsys wrote" in refusal(kerntap, change(kerntap.folder / "a.db", "CREATE TABLE t(a)"))
    assert "--trace cuda" in refusal(kerntap, nsys_export(kerntap.folder / "cpu.sqlite", []).name)
    assert kerntap.trace(nsys_export(kerntap.folder / "long.sqlite", name=b"x" * 17 * MIB)).calls == {"(unknown)": 4}
    computed = "ALTER TABLE CUPTI_ACTIVITY_KIND_KERNEL ADD gridX AS (zeroblob(900000000 + start))"
    trace = kerntap.trace(change(nsys_export(kerntap.folder / "computed.sqlite"), computed))
    assert [row["grid"] for row in trace.rows("launches")] == [None] * 4
    huge = "UPDATE CUPTI_ACTIVITY_KIND_KERNEL SET streamId = zeroblob(17 << 20) WHERE rowid = 1"
    assert "over 16 MiB" in refusal(kerntap, change(nsys_export(kerntap.folder / "huge.sqlite"), huge))


def test_a_table_whose_pages_lead_to_the_same_rows_without_end(kerntap):
    path = nsys_export(kerntap.folder / "a.sqlite", [100])
    with contextlib.closing(sqlite3.connect(path)) as file:
        (root,) = file.execute("SELECT rootpage FROM sqlite_master WHERE name = 'ThreadNames'").fetchone()
        (size,) = file.execute("PRAGMA page_size").fetchone()
    data = bytearray(path.read_bytes())
    pages = len(data) // size

    def inner_page(child):
        """All its 101 branches lead to one child."""
        header = struct.pack(">BHHHBI", 5, 0, 100, size - 500, 0, child)
        places = struct.pack(">100H", *range(size - 500, size, 5))
        return (header + places).ljust(size - 500, b"\0") + struct.pack(">IB", child, 1) * 100

    leaf = data[(root - 1) * size : root * size]
    data[(root - 1) * size : root * size] = inner_page(pages + 1)
    data += b"".join(inner_page(pages + 2 + level) for level in range(5)) + leaf
    struct.pack_into(">I", data, 28, len(data) // size)
    trace = write(kerntap, bytes(data), "endless.sqlite")
    assert "is damaged" in trace.message("damaged")
    assert trace.totals["kernels"] == 2
