"""--graphs whole and --graphs sample. The fake dies of the orders of calls that kill a real context."""

import pytest
from harness import python, wait_until

TWO_GRAPHS = """
    class Layer(nn.Module):
        def forward(self, name, ns):
            gpu.launch(name, ns, count=2, stream=1)

    net = nn.Sequential(Layer(), Layer())
    for replays, name, ns in [(200, "large", 50_000), (40, "small", 3000)]:
        with gpu.capture() as graph:
            for index, layer in enumerate(net._modules.values()):
                layer(f"{name} {index}", ns * (index + 1))
        for _ in range(replays):
            gpu.replay(graph)
    gpu.launch("eager", count=3)
"""


def test_whole_graphs_are_one_measured_item_each(kerntap, write_program):
    trace = kerntap.record(write_program(TWO_GRAPHS), "--graphs", "whole")
    rows = [(row["name"][:6], row["calls"], row["median_ns"], row["error_percent"]) for row in trace.rows("kernels")]
    assert rows == [("(graph", 200, 300_000, None), ("(graph", 40, 18_000, None), ("eager", 3, 1000, None)]
    assert (trace.totals["estimated"], trace.notes) == (False, [])


def test_sampled_graphs_have_every_kernel_and_its_layer(kerntap, write_program):
    command = write_program(TWO_GRAPHS)
    traced, sampled = kerntap.record(command, output="nodes.ktap"), kerntap.record(command, "--graphs", "sample")
    assert sampled.calls == traced.calls
    assert sampled.column("kernels", "total_ns") == traced.column("kernels", "total_ns")
    assert [row["self_ns"] for row in sampled.rows("layers")] == [row["self_ns"] for row in traced.rows("layers")]
    assert sampled.totals["estimated"]
    assert [name for name, error in sampled.column("kernels", "error_percent").items() if error is None] == ["eager"]
    measured = [row for row in sampled.rows("launches") if row["name"] == "large 0" and row["duration_ns"]]
    assert len(measured) == 2 * 3


@pytest.mark.parametrize("graphs", ["whole", "sample"])
def test_a_graph_made_outside_the_window_is_replayed_safely_inside(kerntap, graphs):
    program = python("""
        with gpu.capture() as graph:
            gpu.launch("node", stream=1)
        for _ in range(3):
            gpu.replay(graph)
            gpu.profiler_start()
            for _ in range(5):
                gpu.replay(graph)
            gpu.profiler_stop()
        gpu.sync()
    """)
    assert kerntap.record(program, "--graphs", graphs, "--profile-from-start", "off").totals["kernels"] == 15


def test_graphs_may_be_instantiated_while_another_thread_replays(kerntap):
    program = python("""
        import threading

        def work(stream):
            for _ in range(300):
                with gpu.capture(stream) as graph:
                    gpu.launch("node", count=2, stream=stream)
                for _ in range(4):
                    gpu.replay(graph, stream)

        threads = [threading.Thread(target=work, args=[stream]) for stream in [1, 2, 3]]
        [thread.start() for thread in threads], [thread.join() for thread in threads]
        gpu.sync()
    """)
    assert len({row["correlation"] for row in kerntap.record(program, "--graphs", "sample").rows("launches")}) == 3600


@pytest.mark.parametrize(("graphs", "finalized"), [("nodes", "1"), ("whole", "0")])
def test_cupti_is_finalized_at_the_end_of_the_duration_where_that_is_safe(kerntap, build, graphs, finalized):
    command = [build.program("attached"), "turns"]
    launcher = kerntap.start("-o", "out.ktap", "--duration", "0.8", "--graphs", graphs, *command)
    wait_until(lambda: "none lost" in launcher.stderr)
    (kerntap.folder / "end").touch()
    assert launcher.finish().stdout.split()[-1] == finalized
    assert ("cupti-remains" in kerntap.trace("out.ktap").notes) == (graphs == "whole")


def test_cupti_is_not_finalized_once_a_graph_has_run_between_windows(kerntap):
    program = python("""
        with gpu.capture() as graph:
            gpu.launch("node", stream=1)
        while not os.path.exists("out.ktap"):
            for switch in [gpu.profiler_start, gpu.profiler_stop]:
                switch(), gpu.replay(graph), time.sleep(0.01)
    """)
    assert kerntap.record(program, "--profile-from-start", "off", "--duration", "0.8").notes == ["cupti-remains"]


def test_an_old_cupti_traces_by_node_and_says_so(kerntap, write_program):
    kerntap.install("10.2")
    trace = kerntap.record(write_program(TWO_GRAPHS), "--graphs", "whole")
    assert (trace.calls["large 0"], trace.notes) == (400, ["graphs-by-node"])


def test_an_option_for_traces_is_refused_with_sampling(kerntap):
    assert "--api" in kerntap.run("--mode", "sample", "--api", "all", "true", status=125).stderr


@pytest.mark.parametrize(
    ("release", "cupti", "threads", "replays", "leaves"),
    [
        ("13.0", 28, 2, 800, True),
        ("13.0", 28, 2, 100, False),
        ("13.0", 28, 1, 1600, False),
        ("13.0", 130001, 2, 800, False),
        ("12.9", 28, 2, 800, False),
    ],
    ids=["at-risk", "short", "one-thread", "new-cupti", "old-driver"],
)
def test_an_outdated_cupti_is_left_before_it_can_crash(kerntap, release, cupti, threads, replays, leaves):
    program = python(f"""
        import threading, time

        with gpu.capture() as graph:
            gpu.launch("node", 10_000, count=100, stream=1)

        def replay():
            for _ in range({replays}):
                gpu.replay(graph)
                gpu.sync()

        workers = [threading.Thread(target=replay) for _ in range({threads})]
        for worker in workers:
            worker.start()
        for worker in workers:
            worker.join()
        time.sleep(1)
        gpu.launch("last")
        gpu.sync()
    """)
    kerntap.install(release)
    trace = kerntap.record(program, env={"FAKE_CUPTI_CLAIMS": cupti})
    assert ("cupti-outdated" in trace.notes, trace.health["mode"]) == (leaves, "sample" if leaves else "trace")
    assert trace.calls["last"] == 1
    assert 90_000 < trace.calls["node"] <= 160_000 if leaves else trace.calls["node"] == 100 * threads * replays


@pytest.mark.parametrize(
    ("version", "has_graph", "leaks"), [(130000, True, True), (130000, False, False), (130400, True, False)]
)
def test_the_leak_in_libcupti_gets_a_note(kerntap, version, has_graph, leaks):
    program = python(f"""
        if {has_graph}:
            with gpu.capture():
                gpu.launch("captured", stream=1)
        gpu.launch("eager", 10_000, count=120_000)
        gpu.sync()
    """)
    assert ("cupti-leaks" in kerntap.record(program, "-q", env={"FAKE_CUPTI_CLAIMS": version}).notes) == leaks
