"""Kernels, copies, graphs and API calls as CUPTI reports them."""

import pytest
from harness import MILLISECOND, SECOND, TEN_KERNELS, python
from toolchain import RELEASES


def test_kernel_statistics_are_exact(kerntap):
    program = python("""
        for ns in 1000, 9000, 2000:
            gpu.launch("varied", ns)
        gpu.launch("steady", 5000, count=4)
        gpu.sync()
    """)
    trace = kerntap.record(program)
    keys = ["name", "calls", "total_ns", "min_ns", "median_ns", "max_ns"]
    assert [[row[key] for key in keys] for row in trace.rows("kernels")] == [
        ["steady", 4, 20_000, 5000, 5000, 5000],
        ["varied", 3, 12_000, 1000, 2000, 9000],
    ]
    assert trace.totals["kernels"] == 7
    assert trace.totals["kernel_ns"] == trace.totals["busy_ns"] == 32_000
    assert trace.totals["estimated"] is False
    clean = {"mode": "trace", "processes": 1, "complete": True, "dropped": 0, "notes": []}
    assert {key: trace.health[key] for key in clean} == clean


def test_launches_are_listed_in_order(kerntap):
    program = python("""
        for name in "aba":
            gpu.launch(name)
        gpu.sync()
        gpu.launch("b", stream=1)
        gpu.sync()
        print(os.getpid())
    """)
    trace = kerntap.record(program)
    rows = trace.rows("launches")
    assert [(row["name"], row["invocation"], row["stream"]) for row in rows] == [
        ("a", 1, 7),
        ("b", 1, 7),
        ("a", 2, 7),
        ("b", 2, 8),
    ]
    for key in "index", "correlation", "start_ns":
        values = [row[key] for row in rows]
        assert values == sorted(set(values))
    pid = int(trace.stdout)
    for row in rows:
        assert (row["pid"], row["thread"], row["device"], row["context"]) == (pid, pid, 0, 1)
        assert 0 <= row["start_ns"] < 60 * SECOND


def test_overlapping_kernels_are_busy_once(kerntap):
    program = python("""
        gpu.launch("left", 100_000_000, stream=1)
        gpu.launch("right", 100_000_000, stream=2)
        gpu.sync()
    """)
    trace = kerntap.record(program)
    first, second = sorted(row["start_ns"] for row in trace.rows("launches"))
    assert trace.totals["kernel_ns"] == 200 * MILLISECOND
    assert trace.totals["busy_ns"] == 100 * MILLISECOND + min(second - first, 100 * MILLISECOND)
    assert trace.totals["span_ns"] == 100 * MILLISECOND + second - first


def test_devices_are_kept_apart(kerntap):
    program = python("""
        for device in 0, 1:
            gpu.set_device(device)
            gpu.launch("kernel", 20_000_000)
        for device in 0, 1:
            gpu.set_device(device)
            gpu.sync()
    """)
    trace = kerntap.record(program, env={"FAKE_CUDA_DEVICES": 2})
    assert [row["device"] for row in trace.rows("launches")] == [0, 1]
    assert trace.totals["busy_ns"] == 40 * MILLISECOND
    assert trace.view("summary")["devices"][1]["name"] == "Fake GPU 1"


def copies(trace):
    rows = trace.view("summary")["copies"]
    return sorted((row["calls"], row["bytes"], row["total_ns"]) for row in rows)


def test_copies_and_memsets_are_busy_time_but_not_kernels(kerntap):
    program = python("""
        gpu.copy(gpu.HOST_TO_DEVICE, 1000)
        gpu.copy(gpu.HOST_TO_DEVICE, 2000)
        gpu.copy(gpu.DEVICE_TO_HOST, 400)
        gpu.copy(gpu.DEVICE_TO_DEVICE, 500)
        gpu.memset(600)
        gpu.launch("kernel", 7000)
        gpu.sync()
    """)
    trace = kerntap.record(program)
    assert copies(trace) == [(1, 400, 400), (1, 500, 500), (1, 600, 600), (2, 3000, 3000)]
    assert [trace.totals[key] for key in ["kernels", "kernel_ns", "busy_ns"]] == [1, 7000, 11_500]
    assert len(trace.rows("launches")) == 1


def test_driver_and_peer_copies(kerntap, build):
    program = build.program("driver_copies", build.driver())
    trace = kerntap.record([program], env={"FAKE_CUDA_DEVICES": 2})
    assert copies(trace) == [(1, 1000, 1000), (1, 2000, 2000)]
    calls = trace.column("api", "calls")
    assert calls["cuMemcpyHtoDAsync"] == calls["cuMemcpyPeerAsync"] == calls["cuMemAlloc"] == 1


REPLAYS = python("""
    with gpu.capture(stream=1) as graph:
        for name in "abc":
            gpu.launch(name, stream=1)
    for _ in range(10):
        gpu.range_push("replay")
        gpu.replay(graph)
        gpu.range_pop()
    gpu.sync()
""")


@pytest.mark.parametrize("release", RELEASES)
def test_replayed_kernels_are_tied_to_their_graph_launches(kerntap, release):
    kerntap.install(release)
    trace = kerntap.record(REPLAYS)
    assert trace.calls == {"a": 10, "b": 10, "c": 10}
    replays = {}
    for row in trace.rows("launches"):
        replays.setdefault(row["correlation"], []).append(row["name"])
    assert list(replays.values()) == [["a", "b", "c"]] * 10
    assert trace.column("api", "calls")["cuGraphLaunch"] == 10
    assert trace.column("ranges", "kernels") == {"replay": 30}


def test_without_cupti_a_whole_graph_is_one_item(kerntap):
    trace = kerntap.record(REPLAYS, "--graphs", "whole", env={"KERNTAP_CUPTI": "none"})
    assert len(trace.rows("launches")) == 10
    assert trace.calls == {"(graph 1)": 10}


API_CALLS = python("""
    for _ in range(5):
        gpu.init()
    gpu.malloc_and_free(4096)
    gpu.launch("kernel", count=3)
    gpu.copy(gpu.HOST_TO_DEVICE, 100)
    gpu.memset(100)
    gpu.sync()
""")
KEY_CALLS = {
    "cudaMalloc": 1,
    "cudaFree": 1,
    "cudaMemcpyAsync": 1,
    "cudaMemsetAsync": 1,
    "cudaDeviceSynchronize": 1,
}


@pytest.mark.parametrize("flags", [[], ["--api", "key"]], ids=["default", "key"])
def test_key_calls_but_launches_are_named_by_their_outermost_function(kerntap, flags):
    calls = kerntap.record(API_CALLS, *flags).column("api", "calls")
    assert calls == KEY_CALLS | {"cuLaunchKernel": 3, "cuLibraryLoadData": 1}


def test_api_all_adds_every_other_call(kerntap):
    calls = kerntap.record(API_CALLS, "--api", "all").column("api", "calls")
    runtime_calls = {name: count for name, count in calls.items() if name.startswith("cuda")}
    assert runtime_calls == KEY_CALLS | {"cudaGetDevice": 5, "cudaLaunchKernel": 3}
    assert not {"cuLaunchKernel", "cuCtxGetDevice", "cuMemAlloc"} & set(calls)


def test_api_none_still_records_kernels(kerntap):
    trace = kerntap.record(API_CALLS, "--api", "none")
    assert list(trace.column("api", "calls")) == ["cuLaunchKernel"]
    assert trace.calls == {"kernel": 3}


def test_api_time_lies_within_what_the_program_measures(kerntap):
    program = python("""
        gpu.launch("kernel", 50_000_000)
        start = time.monotonic_ns()
        gpu.sync()
        print(time.monotonic_ns() - start)
    """)
    trace = kerntap.record(program)
    (row,) = [row for row in trace.rows("api") if row["name"] == "cudaDeviceSynchronize"]
    # The margin allows for a recorder's clock that runs at a slightly different rate.
    assert 0 < row["min_ns"] == row["max_ns"] == row["total_ns"] <= int(trace.stdout) * 1.01


@pytest.mark.parametrize("release", ["13.0", "10.2"])
@pytest.mark.parametrize("fault", ["zero", "reversed", "early"])
def test_bad_timestamps_are_counted_but_not_timed(kerntap, release, fault):
    kerntap.install(release)
    env = {"FAKE_CUPTI_BAD_TIMES": fault, "FAKE_CUPTI_BAD_EVERY": 5}
    trace = kerntap.record(TEN_KERNELS, env=env)
    (row,) = trace.rows("kernels")
    assert [row[key] for key in ["calls", "total_ns", "min_ns", "max_ns"]] == [10, 8000, 1000, 1000]
    assert trace.totals["busy_ns"] == 8000
    assert trace.totals["span_ns"] < 10 * SECOND
    assert [row["duration_ns"] for row in trace.rows("launches")].count(None) == 2
    assert trace.notes == ["bad-timestamps"]


def test_a_kernel_with_no_good_timestamp_has_no_time(kerntap):
    (row,) = kerntap.record(TEN_KERNELS, env={"FAKE_CUPTI_BAD_TIMES": "zero"}).rows("kernels")
    assert [row[key] for key in ["calls", "total_ns", "min_ns", "max_ns"]] == [10, None, None, None]


def record_clock_jump(kerntap, build, seconds):
    program = python(f"""
        import ctypes
        gpu.launch("before", count=10)
        gpu.sync()
        ctypes.CDLL(None).move_wall_clock({seconds})
        gpu.range_push("range")
        gpu.launch("after", count=10)
        gpu.range_pop()
        gpu.sync()
    """)
    trace = kerntap.record(program, env={"LD_PRELOAD": build.library("wall_clock")})
    assert trace.calls == {"before": 10, "after": 10}
    assert trace.column("ranges", "kernels") == {"range": 10}
    return trace


@pytest.mark.parametrize("seconds", [-3600, 3600])
def test_a_jump_of_the_wall_clock_changes_nothing(kerntap, build, seconds):
    trace = record_clock_jump(kerntap, build, seconds)
    assert trace.totals["kernel_ns"] == 20_000
    assert trace.totals["span_ns"] < 60 * SECOND
    assert trace.notes == []


def test_an_old_cupti_on_the_wall_clock_does_not_wrap_around(kerntap, build):
    kerntap.install("10.2")
    trace = record_clock_jump(kerntap, build, -3600)
    assert trace.totals["kernel_ns"] <= 20_000
    assert all(0 <= (row["start_ns"] or 0) < 60 * SECOND for row in trace.rows("launches"))


def test_records_that_cupti_dropped_are_counted(kerntap):
    program = python("gpu.launch('kernel', count=1000); gpu.sync()")
    trace = kerntap.record(program, env={"FAKE_CUPTI_DROP_EVERY": 10})
    assert (trace.totals["kernels"], trace.totals["kernel_ns"], trace.health["dropped"]) == (1000, 900_000, 100)
    assert sorted(trace.notes) == ["dropped", "untimed-kernels"]


def test_a_flush_that_brings_a_buffer_from_each_of_many_threads_loses_nothing(kerntap):
    program = python("""
        import threading
        gpu.init()
        threads = [threading.Thread(target=gpu.launch, args=["kernel", 1000, 10]) for _ in range(300)]
        [thread.start() for thread in threads], [thread.join() for thread in threads]
        gpu.sync()
    """)
    trace = kerntap.record(program)
    assert (trace.column("kernels", "total_ns"), trace.notes) == ({"kernel": 3_000_000}, [])
