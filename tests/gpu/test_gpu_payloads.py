"""What the payloads of NCCL's and XLA's NVTX ranges give. The ranks share one GPU, so bandwidth is not judged."""

import sys
from collections import Counter
from collections.abc import Callable

import pytest
from gpu_harness import Trace, line_of, python_program
from gpu_recordings import Recordings, gpu_ns, kerntap, layers_of, ms, steady, total_ns

Figure = Callable[[str], None]
TORCHRUN = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"]
FLAX = "flax_transformer.py"


def record_ranks(recordings: Recordings, name: str, case: str, mode: str, *flags: str) -> Trace:
    if not recordings.reuse:
        program = python_program("torch_collectives.py", "torch")[1]
        recordings.start_command(name, [*kerntap(name, "--mode", mode, *flags), *TORCHRUN, program, case])
    return recordings.trace(name, mode)


@pytest.mark.parametrize("mode", ["trace", "sample"])
@pytest.mark.parametrize("case", ["ddp", "fsdp", "groups", "graph"])
def test_collectives_have_exact_bytes_and_calls(recordings: Recordings, figure: Figure, case: str, mode: str) -> None:
    name = f"collectives-{case}-{mode}"
    trace = record_ranks(recordings, name, case, mode, "--profile-from-start", "off")
    rows, expected = trace.rows("collectives"), recordings.measured(name)["collectives"]
    found: Counter[tuple[int, str, int]] = Counter()
    for row in rows:
        found[row["rank"], row["op"], row["bytes"]] += row["calls"]
    total, exposed, waiting = (sum(row[f"{key}_ns"] or 0 for row in rows) for key in ("total", "exposed", "wait"))
    figure(f"{dict(found)}; {ms(total)}, {ms(exposed)} exposed, {ms(waiting)} waiting; notes {sorted(trace.notes)}")

    assert found == {(rank, op, size): calls for rank in range(2) for op, size, calls in expected}, rows
    assert {row["ranks"] for row in rows} == {2}
    assert len({row["group"] for row in rows}) == (3 if case == "groups" else 1)
    # Sample mode does not time the nodes of a graph that has collectives.
    if (case, mode) != ("graph", "sample"):
        assert all(row["wait_ns"] is not None and row["bus_bytes_per_s"] for row in rows), rows


def test_overlapping_groups_are_paired_by_communicator(recordings: Recordings, figure: Figure) -> None:
    name = "collectives-groups-whole"
    trace = record_ranks(recordings, name, "groups", "trace")
    rows = {(row["rank"], row["line"]): row for row in trace.rows("collectives")}
    for group in ("first group", "second group"):
        early, late = (rows[rank, line_of("torch_collectives.py", group)] for rank in range(2))
        waits = [row["wait_ns"] / row["calls"] for row in (early, late)]
        figure(f"{group}: the ranks wait {ms(waits[0])} and {ms(waits[1])}; {early['bus_bytes_per_s']:.3g} B/s")
        assert early["group"] == late["group"]
        assert waits[0] - waits[1] == pytest.approx(recordings.measured(name)["late_ns"], rel=0.4)


@pytest.mark.alone
@pytest.mark.parametrize(("mode", "graphs"), [("trace", True), ("sample", True), ("sample", False)])
def test_flax_kernels_have_their_module_and_line(
    recordings: Recordings, figure: Figure, mode: str, graphs: bool
) -> None:
    name = f"flax-{mode}" if graphs else f"flax-launched-{mode}"
    environment = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false", "JAX_PLATFORMS": "cuda"}
    if not graphs:
        environment["XLA_FLAGS"] = "--xla_gpu_enable_command_buffer="
    tool = kerntap(name, "--mode", mode)
    recordings.start(name, FLAX, tool=tool, needs=["jax", "flax", "optax"], environment=environment)
    whole = recordings.trace(name, mode)
    trace, _ = steady(whole)
    layers, rest, all_ns = layers_of(trace, "NVTX"), layers_of(trace, None), gpu_ns(trace)
    lines = {row["line"]: row["gpu_ns"] or 0 for row in trace.rows("lines") if (row["file"] or "").endswith(FLAX)}
    in_model = sum(lines.get(line_of(FLAX, comment), 0) for comment in ("attention", "mlp", "head")) / all_ns
    roots = {path: row for path, row in (layers | rest).items() if row["parent"] is None}
    figure(", ".join(f"{path} {total_ns(row) / all_ns:.1%}" for path, row in roots.items()))
    model = layers["LM"]
    backward, own = (model["backward_ns"] or 0) / total_ns(model), (model["self_ns"] or 0) / all_ns
    figure(f"LM: {backward:.1%} backward, {own:.1%} on itself; {in_model:.1%} on its three main lines")
    figure(f"{len(whole.rows('steps'))} steps, {whole.path.stat().st_size:,} bytes, notes {sorted(whole.notes)}")

    # The first call, which compiles, may be left out.
    assert recordings.measured(name)["steps"] - whole.view()["step"]["steps"] in (0, 1)
    assert not [path for path in layers if set(path) & set("(#")], sorted(layers)
    # A matmul has two in its backward pass.
    for path in ("LM/head", "LM/Block_1/up", "LM/Block_2/down"):
        assert 1.2 < layers[path]["backward_ns"] / layers[path]["forward_ns"] < 4, layers[path]
    assert in_model >= 0.8, lines
    assert total_ns(model) >= 0.9 * all_ns
