"""The screen and the advice of a run that ran out of GPU memory, or came close."""

import pytest

MIB = 1 << 20
SMALL_GPU = {"FAKE_CUDA_MEMORY": 1000 * MIB}

LEAK = """
    kept = []
    while True:
        gpu.launch("forward")
        kept.append(Tensor(30 * MIB))
        gpu.launch("update")
"""
# The stand-in gives each block a segment of 2 MiB.
FRAGMENTS = """
    kept = [Tensor(100 * KIB) for _ in range(490)]
    Tensor(100 * MIB)
"""
BATCH = """
    class Net(nn.Module):
        def forward(self):
            return [Tensor(300 * MIB) for _ in range(4)]
    Net()()
"""
OTHER_LIBRARY = """
    gpu.malloc(900 * MIB)
    kept = Tensor(50 * MIB), Tensor(100 * MIB)
"""


@pytest.fixture
def run(kerntap, tensor_program):
    return lambda source, status: kerntap.record(tensor_program(source), env=SMALL_GPU, status=status)


def failures(trace, *keys):
    return [tuple(failure[key] for key in keys) for failure in trace.view("summary")["memory"]["failures"]]


@pytest.mark.parametrize(
    ("source", "cause", "remedy"),
    [
        (LEAK, "leak", "Drop the references"),
        (FRAGMENTS, "fragmentation", "expandable_segments:True"),
        (BATCH, "batch", "smaller batch"),
        (OTHER_LIBRARY, "other-libraries", "Limit their pools"),
        ("Tensor(2 * GIB)", "request-too-large", "in chunks"),
        ("kept = Tensor(900 * MIB), Tensor(200 * MIB)", None, "The cause is not known"),
    ],
    ids=["leak", "fragmentation", "batch", "other library", "one request", "unknown"],
)
def test_the_screen_leads_with_the_cause_and_its_remedy(run, source, cause, remedy):
    trace = run(source, 1)
    assert failures(trace, "fatal", "cause") == [(True, cause)]
    screen = trace.render("summary", "text")
    assert screen.splitlines()[2].startswith("Out of memory")
    assert remedy in screen


def test_a_leak_has_its_step_and_line_and_is_the_only_advice(run):
    trace = run(LEAK, 1)
    assert failures(trace, "step", "line", "requested_bytes") == [(33, 8, 30 * MIB)]
    assert [row["id"] for row in trace.rows("advice")] == ["memory-growth"]


@pytest.mark.parametrize("status", [0, 3])
def test_failures_that_the_program_survives_are_counted(run, status):
    source = f"""
        for size in [4000, 2000, 500]:
            try:
                kept = Tensor(size * MIB)
            except OutOfMemoryError:
                pass
        gpu.launch("kernel", count=50)
        raise SystemExit({status})
    """
    trace = run(source, status)
    assert failures(trace, "fatal") == [(False,), (False,)]
    screen = trace.render("summary", "text")
    assert "caught 2 failed allocations" in screen
    assert "Out of memory" not in screen


@pytest.mark.parametrize(("megabytes", "has_room"), [(100, True), (700, False)])
def test_a_cuda_graph_is_advised_only_if_it_would_fit(run, megabytes, has_room):
    source = f"""
        class Net(nn.Module):
            def forward(self):
                output = Tensor({megabytes} * MIB)
                for _ in range(50):
                    gpu.launch("small", 1000)
                    time.sleep(0.0001)
        net = Net()
        for step in range(20):
            net()
            gpu.launch("update", 1000)
    """
    (action,) = (row["action"] for row in run(source, 0).rows("advice") if row["id"] == "launch-bound")
    assert ("too little free memory" not in action) == has_room
    assert has_room or "larger batch" not in action
