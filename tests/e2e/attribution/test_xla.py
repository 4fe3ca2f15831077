"""XLA's kernels get their module, direction and line from the payloads of its ranges."""

import pytest
from interpreters import by_kernel

PROGRAM = r"""
import payload_ranges as xla

def hlo(*instructions):
    line = '  x.1 = (f32[8]{{0}}, s32[]) {}(a, b), metadata={{op_name="{}" stack_frame_id=3}}'
    return "\nfused {\n" + "\n".join(line.format(*instruction.split()) for instruction in instructions) + "\n}"

FORWARD, BACKWARD = "jit(step)/jvp(LM)", "jit(step)/transpose(jvp(LM))"
IN_MODEL = "\n- /src/train.py:22:8[loss_fn]\n-- /src/model.py:9:4[__call__]"
THUNKS = {
    "gemm": (
        "name=jvp(LM)/Block_0/up/dot_general,hlo_op=custom-call.1",
        hlo(f"custom-call {FORWARD}/Block_0/up/dot_general"),
        f"{IN_MODEL}\n--- /lib/python3.12/site-packages/flax/linen/linear.py:287:8[__call__]\n",
        "\n",
    ),
    "fused matmul": (
        "hlo_op=fusion.1",
        "",
        f"{IN_MODEL} a/mul\n-- /src/model.py:9:7[__call__] a/add\n-- /src/model.py:12:4[__call__] b/dot_general\n",
        hlo(f"multiply {FORWARD}/Block_0/a/mul", f"dot {BACKWARD}/Block_1/b/dot_general"),
    ),
    "two modules": (
        "hlo_op=fusion.2",
        "",
        "",
        hlo(
            f"broadcast {FORWARD}/Block_0/broadcast_in_dim",
            "add reduce_sum",
            f"add {FORWARD}/Block_1/a/add",
            f"reduce {BACKWARD}/Block_1/b/reduce_sum",
        ),
    ),
    "loss": (
        "name=jvp(),hlo_op=fusion.3",
        "",
        "\n- /src/train.py:22:8[loss_fn]\n-- /lib/python3.12/site-packages/optax/losses/_a.py:3:1[f] exp\n",
        hlo("exponential jit(step)/jvp()/exp"),
    ),
    "update": (
        "name=add,hlo_op=fusion.4",
        "",
        "\n- /src/train.py:24:8[step]\n-- /lib/python3.12/site-packages/optax/_src/update.py:3:1[f]\n",
        hlo(f"reduce {BACKWARD}/head/reduce_sum", "multiply jit(step)/mul", "add jit(step)/add"),
    ),
    "only a title": ("name=transpose(jvp(LM))/Embed_0/jit(_take)/scatter-add,hlo_op=fusion.5", "", "", ""),
}

def run(stream=0):
    with xla.program("prefix=jit(step),hlo_module=jit_step,program_id=7", "\n/src/train.py:30:1[&lt;module&gt;]\n"):
        for kernel, (title, *strings) in THUNKS.items():
            xla.thunk(kernel, title, strings, stream)
"""
EXPECTED = {
    "gemm": ("LM/Block_0/up", False, "/src/model.py", 9),
    "fused matmul": ("LM/Block_1/b", True, "/src/model.py", 12),
    "loss": ("(loss)", False, "/src/train.py", 22),
    "update": ("(optimizer)", False, "/src/train.py", 24),
}
LAUNCHED = "for _ in range(6):\n    run()\n    gpu.sync()"
IN_A_GRAPH = "with gpu.capture() as graph:\n    run(1)\nfor _ in range(6):\n    gpu.replay(graph)\n    gpu.sync()"


@pytest.fixture
def record(kerntap, build, write_program):
    environment = {"PAYLOAD_RANGES": build.library("payload_ranges")}
    return lambda source: kerntap.record(write_program(PROGRAM + source), env=environment)


@pytest.mark.parametrize("loop", [LAUNCHED, IN_A_GRAPH], ids=["launched", "graph"])
def test_kernels_have_their_module_direction_and_line(record, loop, mode):
    trace = record(loop)
    found = by_kernel(trace, "layer", "backward", "file", "line")
    assert {name: found[name] for name in EXPECTED} == EXPECTED
    assert found["two modules"][:2] == ("LM/Block_1", True)
    assert found["only a title"][:2] == ("LM/Embed_0", True)
    assert len(trace.rows("steps")) == 6
    assert {row["layer"]: row["class"] for row in trace.rows("layers")}["LM/Block_1"] == "Block"


def test_two_programs_may_have_thunks_of_one_title(record):
    trace = record("""
for number in range(300):
    with xla.program(f"hlo_module=jit_f,program_id={number}"):
        xla.thunk(f"kernel {number}", "hlo_op=fusion", ["", "", hlo(f"add jit(f)/scope{number}/add")])
""")
    assert by_kernel(trace, "layer", "backward") == {f"kernel {n}": (f"scope{n}", False) for n in range(300)}
