"""What kerntap exports, as HTA, Perfetto, SQLite and DuckDB read it."""

import json
import signal

import duckdb
import pytest
from consumers import TRAINING, chrome, documented, duck, events, hta, perfetto, sqlite, write_kineto
from foreign_files import public
from harness import TEN_KERNELS, python
from toolchain import ROOT

KERNEL = "CUPTI_ACTIVITY_KIND_KERNEL"
OUTPUTS = {"chrome": "out.json", "sqlite": "out.sqlite", "parquet": "out"}
KILLED = "gpu.launch('kernel'); gpu.sync(); time.sleep(1.5); os.kill(os.getpid(), signal.SIGKILL)"
TOTALS = ["kernels", "kernel_ns", "busy_ns", "span_ns"]


@pytest.fixture
def export(kerntap):
    def export(to, *arguments, output=None):
        output = output or OUTPUTS[to]
        kerntap.run("export", *(arguments or ["out.ktap"]), "--to", to, "-o", output)
        return kerntap.folder / output

    return export


@pytest.fixture
def train(kerntap, write_program):
    return lambda **options: kerntap.record(write_program(TRAINING), **options)


@pytest.fixture
def ranks(train):
    return {rank: train(output=f"{rank}.ktap", env={"RANK": rank}) for rank in [1, 2]}


def ours(export, query, *arguments):
    """The rows of a query on kerntap's own tables, in which SQLite and DuckDB agree. A table is written `@name`."""
    arguments = [*(arguments or ["out.ktap"]), "-f"]
    rows = duck(export("parquet", *arguments), query.replace("@", ""))
    assert sqlite(export("sqlite", *arguments), query.replace("@", "kerntap_")) == rows
    return rows


def test_hta_agrees_on_each_rank(kerntap, export, ranks):
    folder = export("chrome", "1.ktap", "2.ktap", output="ranks")
    assert sorted(path.name for path in folder.iterdir()) == ["rank-1.json", "rank-2.json"]
    seen = hta(folder)
    for rank, trace in ranks.items():
        assert {key: round(seen[str(rank)][key]) for key in TOTALS} == {key: trace.totals[key] for key in TOTALS}
        assert seen[str(rank)]["launches"] == 25
        assert seen[str(rank)]["steps"] == [-1, *range(6)]


@pytest.mark.parametrize("output", ["out.json", "out.json.gz"])
def test_perfetto_agrees_and_has_kernels_under_their_layers(export, train, output):
    trace = train()
    totals, above, steps = perfetto(
        export("chrome", output=output),
        "SELECT count(*) || ' ' || sum(dur) FROM slice WHERE category = 'kernel'",
        "SELECT name FROM ancestor_slice((SELECT max(id) FROM slice WHERE name = 'bias')) ORDER BY depth",
        "SELECT name FROM slice WHERE name GLOB 'ProfilerStep#*' ORDER BY ts",
    )
    assert totals == [f"25 {trace.totals['kernel_ns']}"]
    assert above == ["Net", "block", "block.1"]
    assert steps == [f"ProfilerStep#{step}" for step in range(6)]


def test_perfetto_drops_no_slice_that_overlaps_another_in_part(kerntap, export):
    kernels = [("early", 10 * number, 25.001) for number in range(50)] + [("empty", 700, 0), ("after", 700, 1)]
    ranges = [("first", 0, 100), ("second", 50, 100), ("ends in a call", 160, 9.2)]
    write_kineto(kerntap.folder / "in.json", kernels, ranges)
    path = export("chrome", "in.json")
    (totals,) = perfetto(path, "SELECT count(*) || ' ' || sum(dur) FROM slice WHERE category = 'kernel'")
    assert totals == [f"52 {50 * 25_001 + 1000}"]
    assert {event["args"]["stream"] for event in events(path, "kernel")} == {7}
    assert len({event["tid"] for event in events(path, "kernel")}) == 3
    kinds = sqlite(export("sqlite", "in.json"), "SELECT text, eventType FROM NVTX_EVENTS")
    assert kinds == [("first", 59), ("second", 60), ("ends in a call", 59)]


def test_several_processes_share_a_file_without_sharing_an_id(kerntap, export, ranks):
    finished = kerntap.run("export", "1.ktap", "2.ktap", "--to", "chrome", "-o", "all.json")
    assert "try: -o FOLDER/ for HTA" in finished.stderr
    path = kerntap.folder / "all.json"
    assert "distributedInfo" not in chrome(path)
    assert len({event["args"]["correlation"] for event in events(path, "kernel")}) == 50
    perfetto(path)


def test_a_process_without_a_rank_does_not_pass_for_rank_0(export, ranks, train):
    train()
    folder = export("chrome", "out.ktap", "1.ktap", "2.ktap", output="ranks.gz/")
    names = sorted(str(path.relative_to(folder)) for path in folder.rglob("*.gz"))
    assert names == ["rank-1.json.gz", "rank-2.json.gz", "unranked/trace.json.gz"]


def test_chrome_has_kinetos_names(export, train):
    train()
    path = export("chrome")
    assert {event["name"] for event in events(path, "gpu_memcpy")} == {"Memcpy HtoD (Pageable -> Device)"}
    assert [event["args"]["bytes"] for event in events(path, "gpu_memset")] == [512] * 6
    kernel = next(event for event in events(path, "kernel") if event["name"] == "void conv<float>(float*)")
    assert [kernel["args"][key] for key in ["model", "layer", "step"]] == ["Net", "stem", 0]
    assert chrome(path)["baseTimeNanoseconds"] > 10**18 > kernel["ts"] * 10**6


def test_nsys_queries_agree(export, train):
    trace, path = train(), export("sqlite")
    rows = sqlite(path, documented("sql", "demangledName"))
    assert rows == [(row["name"], row["calls"], row["total_ns"]) for row in trace.rows("kernels")]
    in_ranges = f"""
        SELECT n.text, count(*), sum(k.end - k.start) FROM {KERNEL} k
        JOIN CUPTI_ACTIVITY_KIND_RUNTIME r ON r.correlationId = k.correlationId
            AND r.globalTid >> 24 << 24 = k.globalPid
        JOIN NVTX_EVENTS n ON n.eventType = 59 AND n.globalTid = r.globalTid AND n.start <= r.start AND r.end <= n.end
    """
    assert sqlite(path, in_ranges) == [("iteration", 24, trace.totals["kernel_ns"] - 20_000_000)]
    copies = "SELECT label, sum(bytes) FROM CUPTI_ACTIVITY_KIND_MEMCPY JOIN ENUM_CUDA_MEMCPY_OPER ON id = copyKind"
    assert sqlite(path, copies) == [("Host-to-Device", 6 * 4096)]
    calls = "SELECT value, count(*) FROM CUPTI_ACTIVITY_KIND_RUNTIME JOIN StringIds ON id = nameId GROUP BY 1"
    assert dict(sqlite(path, calls)) == trace.column("api", "calls")
    assert ("conv",) in sqlite(path, f"SELECT value FROM {KERNEL} JOIN StringIds ON id = shortName")
    assert sqlite(path, "SELECT globalPid >> 24 & 0xFFFFFF FROM PROCESSES") == [(trace.rows("launches")[0]["pid"],)]
    assert sqlite(path, "PRAGMA integrity_check") == [("ok",)]
    assert sqlite(path, documented("sql", "kerntap_launches"))[0][:2] == ("stem", 6)


def test_the_tables_are_those_of_a_real_nsys_export(export, train):
    nsys = public("nsys-ai/mfu_2gpu_after.sqlite")
    train()
    path = export("sqlite")
    tables = "SELECT name FROM sqlite_master WHERE type = 'table'"
    shared = set(sqlite(path, tables)) & set(sqlite(nsys, tables))
    assert len(shared) == 15
    for (table,) in shared:
        columns = f"SELECT name, type FROM pragma_table_info('{table}') WHERE name != 'estimated'"
        assert sqlite(path, columns) == sqlite(nsys, columns)
        if table.startswith("ENUM"):
            assert set(sqlite(path, f"SELECT * FROM {table}")) <= set(sqlite(nsys, f"SELECT * FROM {table}"))


def test_our_tables_have_the_keys_and_the_values_of_the_views(export, train):
    trace, folder, database = train(), export("parquet"), export("sqlite")
    for view in ["launches", "kernels", "layers", "lines", "steps", "gaps", "ranges"]:
        columns = [row[0] for row in duck(folder, f"DESCRIBE {view}")]
        further = [
            "process",
            "pid",
            "host",
            "rank",
            *(["estimated", "op", "tensor_cores"] if view == "launches" else []),
        ]
        keys = [key for key in columns if key not in further]
        expected = [tuple(row[key] for key in keys) for row in trace.rows(view)]
        listed = ", ".join(f'"{key}"' for key in keys)
        rounded = [
            tuple(round(x, 2) if isinstance(x, float) else x for x in row)
            for row in duck(folder, f"SELECT {listed} FROM {view}")
        ]
        assert rounded == expected, view
        rows = sqlite(database, f"SELECT {listed} FROM kerntap_{view}")
        lists = [key in ["grid", "block"] for key in keys]
        assert [
            tuple(json.loads(x) if is_list else x for x, is_list in zip(row, lists, strict=True)) for row in rows
        ] == expected
    assert ours(export, f"SELECT {', '.join(TOTALS)} FROM @processes") == [tuple(trace.totals[key] for key in TOTALS)]


def test_every_table_and_column_is_documented(export, train):
    train()
    text, folder = (ROOT / "docs/exports.md").read_text(), export("parquet")
    for table in folder.iterdir():
        (line,) = [line for line in text.splitlines() if line.startswith(f"| `{table.name}` |")]
        columns = {row[0] for row in duck(folder, f"DESCRIBE {table.name}")} - {"process", "pid", "host", "rank"}
        assert set(line.split("|")[3].replace(",", " ").split()) == columns


def test_what_is_unknown_is_null(export, train):
    trace = train(env={"FAKE_CUPTI_BAD_TIMES": "zero", "FAKE_CUPTI_BAD_EVERY": 5})
    untimed = sum(row["duration_ns"] is None for row in trace.rows("launches"))
    assert untimed > 0
    query = "SELECT count(*), count(duration_ns), count(start_ns), count(rank), sum(duration_ns) FROM @launches"
    assert ours(export, query) == [(25, 25 - untimed, 25 - untimed, 0, trace.totals["kernel_ns"])]
    path = export("chrome")
    assert [event["ph"] for event in events(path, "kernel")].count("i") == untimed
    perfetto(path)


def test_sampled_times_are_marked(kerntap, export, train):
    trace = train(env={"KERNTAP_CUPTI": "none"})
    assert "are estimates" in kerntap.run("export", "out.ktap", "--to", "chrome", "-o", "out.json").stderr
    assert [event["args"]["estimated"] for event in events(kerntap.folder / "out.json", "kernel")] == [True] * 25
    perfetto(kerntap.folder / "out.json")
    query = "SELECT count(*), sum(duration_ns), count(correlation) FROM @launches WHERE estimated"
    assert ours(export, query) == [(25, trace.totals["kernel_ns"], 0)]
    assert ours(export, "SELECT mode, estimated FROM @processes") == [("sample", True)]
    assert sqlite(kerntap.folder / "out.sqlite", f"SELECT sum(estimated) FROM {KERNEL}") == [(25,)]


def test_an_incomplete_trace_says_so(kerntap, export):
    kerntap.record(python(KILLED), status=-signal.SIGKILL)
    assert "no end record" in kerntap.run("export", "out.ktap", "--to", "chrome", "-o", "out.json").stderr
    document = chrome(kerntap.folder / "out.json")
    assert document["kerntap"]["health"]["complete"] is False
    assert any(
        "(incomplete)" in event["args"]["name"] for event in document["traceEvents"] if event["name"] == "process_name"
    )
    assert ours(export, "SELECT complete, trace_complete FROM @processes") == [(False, False)]
    assert ("cut-short",) in ours(export, "SELECT id FROM @notes")


@pytest.mark.parametrize("options", [["--steps", "2:4"], ["--layer", "block"], ["--kernels", "gemm", "--steps", "5:"]])
def test_filters_narrow_every_format(kerntap, export, train, options):
    train()
    expected = kerntap.trace("out.ktap", *options).totals
    assert 0 < expected["kernels"] < 25
    rows = ours(export, "SELECT count(*), sum(duration_ns) FROM @launches", "out.ktap", *options)
    assert rows == [(expected["kernels"], expected["kernel_ns"])]
    assert sqlite(kerntap.folder / "out.sqlite", f"SELECT count(*), sum(end - start) FROM {KERNEL}") == rows
    path = export("chrome", "out.ktap", *options)
    assert len(events(path, "kernel")) == expected["kernels"]
    if options[0] == "--steps":
        names = sorted(event["name"] for event in events(path, "user_annotation") if event["ph"] == "X")
        assert names == ["ProfilerStep#2", "ProfilerStep#3", "iteration", "iteration"]
        assert len(events(path, "cuda_runtime") + events(path, "cuda_driver")) == 12


def test_hostile_names_are_intact_and_inert(kerntap, export):
    names = [
        "a\"b\\c'; DROP TABLE StringIds; --",
        "two\nlines",
        "</script>",
        "=cmd()",
        "\x1b[2J\x9b\u2028",
        '"rank": 9',
    ]
    source = f"""
        for name in {names!r} + ["bad\\udcff"]:
            gpu.range_push(name); gpu.launch(name); gpu.range_pop()
        gpu.sync()
    """
    kerntap.record([*python(source), *names])
    names.append("bad\\xff")
    path = export("chrome")
    assert [event["name"] for event in events(path, "kernel")] == names
    assert not any(text in path.read_text() for text in ["</", "\x1b", "\x9b", "\u2028", '"rank": 9'])
    # Perfetto shows most escapes as they are written.
    assert perfetto(path, "SELECT count(DISTINCT name) || '' FROM slice WHERE category = 'kernel'") == [["7"]]
    for table in ["launches", "nvtx"]:
        assert ours(export, f"SELECT name FROM @{table} ORDER BY start_ns") == [(name,) for name in names]


def test_a_hosts_name_cannot_leave_its_folder(kerntap, export):
    hosts = ["../../up", "a=b/c%20 'é\n"]
    for number, host in enumerate([*hosts, ""]):
        write_kineto(kerntap.folder / f"{number}.json", [("kernel", 5, 5)], host_name=host)
    rows = ours(export, "SELECT host FROM @launches ORDER BY host NULLS LAST", "0.json", "1.json", "2.json")
    assert rows == [(host,) for host in [*hosts, None]]


@pytest.mark.parametrize("to", OUTPUTS)
def test_a_run_that_used_no_gpu_gives_a_file_that_opens(kerntap, export, to):
    kerntap.record(python("gpu.init()"))
    path = export(to)
    count = {
        "chrome": lambda: [(len(events(path, "kernel")),)],
        "sqlite": lambda: sqlite(path, f"SELECT count(*) FROM {KERNEL}"),
        "parquet": lambda: duck(path, "SELECT count(*) FROM launches"),
    }
    assert count[to]() == [(0,)]


def test_more_rows_than_one_group_holds(kerntap, export):
    trace = kerntap.record(python("gpu.launch('kernel', count=132_000); gpu.sync()"), "--api", "none")
    query = "SELECT count(*), sum(duration_ns), max(invocation), count(grid[3]) FROM launches"
    count = trace.totals["kernels"]
    assert count > 1 << 17
    assert duck(export("parquet"), query) == [(count, trace.totals["kernel_ns"], count, count)]


def test_nodes_and_runs_join_one_folder(kerntap, ranks, train, monkeypatch):
    train(output="again.ktap", env={"RANK": 1})
    appending = [
        kerntap.start("export", f"{name}.ktap", "--to", "parquet", "-o", "fleet", "--append")
        for name in [1, 2, "again"]
    ]
    for process in appending:
        process.finish()
    folder, query = (
        kerntap.folder / "fleet",
        "SELECT rank, count(DISTINCT process), count(*) FROM launches GROUP BY 1 ORDER BY 1",
    )
    assert duck(folder, query) == [(1, 2, 50), (2, 1, 25)]
    again = ["export", "2.ktap", "--to", "parquet", "-o", "fleet", "--append", "--steps", "1:2"]
    assert "try: -f to overwrite those files" in kerntap.run(*again, status=2).stderr
    monkeypatch.chdir(kerntap.folder)
    assert [row[1:3] for row in duckdb.execute(documented("sql", "read_parquet")).fetchall()] in (
        [(1, 10), (2, 5)],
        [(2, 5), (1, 10)],
    )
    kerntap.run(*again, "-f")
    assert duck(folder, query) == [(1, 2, 50), (2, 1, 4)]
    assert not list(kerntap.folder.rglob(".kerntap*"))


@pytest.mark.parametrize(("to", "output"), [("chrome", "out.json"), ("chrome", "out.gz"), ("sqlite", "out.sqlite")])
def test_an_export_reads_back_with_the_same_totals(kerntap, export, train, to, output):
    trace = train()
    back = kerntap.trace(export(to, output=output))
    assert back.totals == trace.totals
    assert back.column("kernels", "total_ns") == trace.column("kernels", "total_ns")


@pytest.mark.parametrize("to", ["chrome", "sqlite"])
def test_estimates_do_not_read_back_as_measurements(kerntap, export, train, to):
    train(env={"KERNTAP_CUPTI": "none"})
    refusal = kerntap.run("report", export(to), status=2).stderr
    assert "estimated times" in refusal
    assert "try: the .ktap file" in refusal


@pytest.mark.parametrize("to", ["chrome", "sqlite"])
def test_an_incomplete_trace_reads_back_as_incomplete(kerntap, export, to):
    trace = kerntap.record(python(KILLED), status=-signal.SIGKILL)
    back = kerntap.trace(export(to))
    assert back.health["complete"] is False
    assert back.message("cut-short") == trace.message("cut-short")


@pytest.mark.parametrize("to", ["chrome", "sqlite"])
def test_kernels_without_times_read_back(kerntap, export, to):
    trace = kerntap.record(TEN_KERNELS, "--metrics", "sm__a.sum")
    assert "disturbed" in trace.notes
    back = kerntap.trace(export(to))
    assert back.column("kernels", "total_ns") == trace.column("kernels", "total_ns")
    assert back.calls == {"kernel": 10}
