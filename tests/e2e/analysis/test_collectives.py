"""The collectives view and its advice, from NCCL's NVTX payloads and from torch.profiler's files."""

import pytest
from advice_cases import ALL_REDUCE, FP16, by_id
from foreign_files import event, launch, public, torch_trace, write
from records import records
from simulated_run import SimulatedRun

RANGE_PAYLOAD = 86
MS = 1_000_000


@pytest.fixture
def record(kerntap, build, write_program):
    """Records one program for each rank, one after another, and returns their traces together."""

    def record(source, *flags, ranks=1):
        command = write_program(
            f"import os, payload_ranges as nccl\nRANK = int(os.environ['RANK'])\ngpu.init()\n{source}"
        )
        (kerntap.folder / "job").mkdir()
        for rank in range(ranks):
            environment = {"RANK": rank, "PAYLOAD_RANGES": build.library("payload_ranges")}
            kerntap.run("-o", f"job/{rank}.ktap", *flags, *command, env=environment)
        return kerntap.trace("job")

    return record


def calls(trace, *keys):
    rows = trace.rows("collectives")
    found = {tuple(row[key] for key in keys): row["calls"] for row in rows}
    assert len(found) == len(rows), rows
    return found


def test_each_collective_has_its_group_size_layer_and_line(kerntap, record, mode):
    trace = record("""
class Shard(nn.Module):
    def forward(self):
        nccl.collective("AllGather", 0xA, 1000)
nccl.create_communicator(0xA, 4)
nccl.create_communicator(0xB, 8)
model = nn.Sequential(Shard())
for _ in range(50):
    model()
    nccl.collective("AllReduce", 0xB, 1 << 33)
""")
    first = min(row["line"] for row in trace.rows("collectives"))
    assert calls(trace, "op", "group", "ranks", "bytes", "message_bytes", "layer", "line") == {
        ("all-gather", "000000000000000a", 4, 4000, 1000, "0", first): 50,
        ("all-reduce", "000000000000000b", 8, 1 << 33, 1 << 33, "(other)", first + 6): 50,
    }
    # With one rank's trace, waiting cannot be told from transfer.
    assert {(row["wait_ns"], row["bus_bytes_per_s"]) for row in trace.rows("collectives")} == {(None, None)}
    assert trace.column("ranges", "calls") == {"ncclAllGather": 50, "ncclAllReduce": 50, "ncclCommInitRankConfig": 2}
    assert sum(kind == RANGE_PAYLOAD for kind, _ in records(kerntap.folder / "job/0.ktap")) == 4


@pytest.mark.parametrize("flags", [[], ["--profile-from-start", "off"]])
def test_a_graph_has_the_collectives_that_were_captured(record, mode, flags):
    source = """
nccl.create_communicator(0xA, 2)
with gpu.capture() as graph:
    nccl.collective("AllReduce", 0xA, 512, stream=1)
    gpu.launch("compute", stream=1)
    nccl.collective("AllReduce", 0xA, 2048, stream=1)
gpu.profiler_start()
for _ in range(7):
    gpu.replay(graph)
"""
    assert calls(record(source, *flags), "op", "ranks", "bytes") == {
        ("all-reduce", 2, 512): 7,
        ("all-reduce", 2, 2048): 7,
    }


def test_the_calls_of_a_group_share_the_kernel_of_its_end(record):
    trace = record("""
with nccl.group():
    with nccl.group(kernels=0):
        nccl.enqueue("AllReduce", 1, 100)
    nccl.enqueue("AllReduce", 1, 20)
with nccl.group():
    nccl.enqueue("Send", 2, 300)
    nccl.enqueue("Recv", 2, 200)
with nccl.group(kernels=2):
    nccl.enqueue("Broadcast", 3, 64)
    nccl.enqueue("Broadcast", 3, 64)
with nccl.group(kernels=2):
    nccl.enqueue("Reduce", 4, 8)
    nccl.enqueue("Reduce", 5, 16)
gpu.launch("ncclDevKernel_ReduceScatter_Sum_f32_RING_LL")
""")
    assert calls(trace, "op", "group", "bytes") == {
        ("all-reduce", f"{1:016x}", 120): 1,
        ("send-recv", f"{2:016x}", 300): 1,
        ("broadcast", f"{3:016x}", 64): 2,
        ("reduce", None, None): 2,
        ("reduce-scatter", None, None): 1,
    }


def test_ranks_are_paired_by_communicator_and_order_whatever_their_clocks_say(record):
    source = """
nccl.create_communicator(0xA, 3)
nccl.create_communicator(0xB + RANK // 2, 3, is_split=True)
for _ in range(5):
    nccl.collective("AllReduce", 0xA, 3_000_000, ns=MS * (3 - RANK), stream=1)
    if RANK < 2:
        nccl.collective("AllReduce", 0xB, 3_000_000, ns=MS * (2 + 4 * RANK), stream=2)
"""
    rows = record(source, ranks=3).rows("collectives")
    assert {(row["rank"], row["ranks"]): (row["wait_ns"], round(row["bus_bytes_per_s"])) for row in rows} == {
        (0, 3): (10 * MS, 4e9),
        (1, 3): (5 * MS, 4e9),
        (2, 3): (0, 4e9),
        (0, 2): (0, 1.5e9),
        (1, 2): (20 * MS, 1.5e9),
    }


def test_a_split_communicator_has_no_size_while_a_rank_is_missing(record):
    source = """
nccl.create_communicator(0xA, 4)
nccl.create_communicator(0xB, 4, is_split=True)
nccl.collective("AllGather", 0xB, 100)
"""
    assert calls(record(source), "ranks", "bytes", "message_bytes") == {(None, None, 100): 1}


def described(name, elements_in, elements_out, dtype="Float"):
    group = {"Group size": 4, "Process Group Name": "7"}
    return {
        "Collective name": name,
        "dtype": dtype,
        "In msg nelems": elements_in,
        "Out msg nelems": elements_out,
    } | group


def test_torch_profiler_describes_a_collective_on_its_kernel_or_around_its_launch(kerntap):
    call, kernel = launch(ALL_REDUCE, 100, 1, duration=50)
    kernel["args"] |= described("allreduce", 1000, 1000)
    beside = launch("compute", 130, 2, duration=30)
    beside[1]["args"]["stream"] = 8
    op = event("cpu_op", "record_param_comms", 290, 20, **described("_allgather_base", 10, 40, "BFloat16"))
    events = [call, kernel, *beside, op, *launch("ncclKernel_SendRecv_RING_SIMPLE_Sum_int8_t", 300, 3)]
    assert calls(write(kerntap, torch_trace(events)), "op", "group", "ranks", "bytes", "exposed_ns") == {
        ("all-reduce", "7", 4, 4000, 30_000): 1,
        ("all-gather", "7", 4, 80, 5000): 1,
    }


def test_an_older_file_has_the_inputs_of_its_annotations(kerntap):
    rows = kerntap.trace(public("hta/rank-0.json.gz")).rows("collectives")
    assert sum(row["calls"] for row in rows) == 10
    assert {row["op"] for row in rows} == {"all-reduce", "all-gather", "all-to-all"}
    assert {row["bytes"] for row in rows if row["op"] == "all-reduce"} >= {22866616, 78473228}


def advice(kerntap, kernel, count, elements, us, where):
    """A training step of 4 ms of compute, and then all-reduces inside the scope that `where` opens."""
    run = SimulatedRun()
    for step in range(12):
        with run.step(step), run.line(1):
            with run.module("Net"):
                run.launch(FP16, 2000)
            with backward(run):
                run.launch(FP16, 2000)
            with where(run):
                for _ in range(count):
                    run.launch(kernel, us, arguments=described("allreduce", elements, elements))
            run.sync()
    return by_id(write(kerntap, run.trace()))


def backward(run):
    return run.scope("cpu_op", "autograd::engine::evaluate_function: MmBackward0")


def after_backward(run):
    return run.line(2)


def in_model(run):
    return run.module("Net")


@pytest.mark.parametrize(
    ("kernel", "count", "elements", "us", "where", "expected"),
    [
        (ALL_REDUCE, 2, 1 << 22, 1000, backward, {"fp32-gradients"}),
        (ALL_REDUCE.replace("f32", "bf16"), 2, 1 << 22, 1000, backward, set()),
        (ALL_REDUCE, 2, 1 << 22, 100, backward, set()),
        (ALL_REDUCE, 60, 1000, 30, after_backward, {"small-collectives"}),
        (ALL_REDUCE, 60, 1000, 30, in_model, set()),
        (ALL_REDUCE, 4, 1000, 500, after_backward, set()),
    ],
)
def test_advice_on_sizes_and_types(kerntap, kernel, count, elements, us, where, expected):
    found = advice(kerntap, kernel, count, elements, us, where)
    assert found.keys() & {"fp32-gradients", "small-collectives"} == expected
    assert all(found[rule]["confidence"] == "low" for rule in expected)


@pytest.mark.parametrize(("where", "remedy"), [(after_backward, "during the backward pass"), (backward, "no_sync")])
def test_all_reduces_after_the_backward_pass_could_overlap_with_it(kerntap, where, remedy):
    assert remedy in advice(kerntap, ALL_REDUCE, 2, 1 << 22, 1000, where)["exposed-communication"]["action"]
