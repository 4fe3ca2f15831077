"""What is called a leak, and what only looks like one."""

import json

import pytest

MIB = 1 << 20


@pytest.fixture
def loop(kerntap, tensor_program):
    """Records 200 steps. The body begins on line 9."""

    def record(*body, flags=()):
        lines = [
            "import collections",
            "kept, queue = [], collections.deque(maxlen=30)",
            "for step in range(200):",
            "    temporary = Tensor(8 * MIB); gpu.launch('forward')",
            *(f"    {line}" for line in body),
            "    gpu.launch('update')",
        ]
        return kerntap.record(tensor_program("\n" + "\n".join(lines)), *flags)

    return record


def growth(trace):
    return trace.view("summary")["memory"]["growth_bytes"]


def leak_advice(trace):
    return [row for row in trace.rows("advice") if row["id"] == "memory-growth"]


def test_a_leak_is_named_with_its_line_and_rate(loop, mode):
    trace = loop("kept.append(Tensor(2 * MIB))", flags=["--mode", mode])
    assert growth(trace) == 2 * MIB
    assert [(row["line"], row["growth_bytes"]) for row in trace.rows("memory") if row["growth_bytes"]] == [(9, 2 * MIB)]
    assert trace.rows("advice")[:1] == leak_advice(trace)
    screen = trace.render("summary", "text")
    assert "growing by 2.10 MB per step" in screen
    assert "more steps (train.py:9)" in screen


@pytest.mark.parametrize(
    "body",
    [["if step % 50 == 0: kept.clear()", "kept.append(Tensor(2 * MIB))"], ["queue.append(Tensor(2 * MIB))"]],
    ids=["released cache", "bounded queue"],
)
def test_what_is_released_again_is_no_leak(loop, body):
    trace = loop(*body)
    assert growth(trace) == 0
    assert leak_advice(trace) == []


def test_without_python_a_leak_is_named_by_its_size(loop):
    (advice,) = leak_advice(loop("gpu.malloc(3 * MIB)", flags=["--no-python"]))
    assert "3.15 MB per step, in blocks of 3,145,728 bytes" in advice["finding"]


def test_filters(kerntap, tensor_program):
    trace = kerntap.record(
        tensor_program("""
            class Block(nn.Module):
                def forward(self, size):
                    gpu.launch("kernel")
                    return Tensor(size)
            class Net(nn.Module):
                def __init__(self):
                    super().__init__()
                    self.a, self.b = Block(), Block()
                def forward(self):
                    return self.a(MIB), self.b(3 * MIB)
            net = Net()
            for step in range(10):
                net()
        """)
    )

    def view(*options):
        document = json.loads(trace.render("memory", "json", *options))
        return [row["layer"] for row in document["rows"]], [note["id"] for note in document["health"]["notes"]]

    assert view() == (["b", "a"], [])
    assert view("--layer", "a") == (["a"], [])
    assert view("--top", "1") == (["b"], [])
    assert view("--device", "1") == ([], ["nothing-selected"])
    assert view("--steps", "2:4") == (["b", "a"], ["ignored-option"])
