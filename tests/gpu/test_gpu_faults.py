"""The kernel behind a fault or a hang. Each kernel that hangs ends by itself within eight seconds."""

import os
import signal
import sys
import time
from collections.abc import Callable

import pytest
from gpu_harness import KERNTAP, Json, Lab, Trace, line_of, python_program, require

PROGRAM = "torch_gpu_faults.py"
MODES = pytest.mark.parametrize("mode", ["trace", "sample"])
PRECISIONS = pytest.mark.parametrize("flags", [[], ["--pinpoint"]], ids=["default", "pinpoint"])
Figure = Callable[[str], None]


def check_suspects(trace: Trace, figure: Figure, flags: list[str], is_culprit: Callable[[Json], bool]) -> int:
    """Returns the culprit's place in the list."""
    suspects = [row for row in trace.rows("unfinished") if row["state"] != "queued"]
    places = [index for index, row in enumerate(suspects) if is_culprit(row)]
    require(places, f"the culprit is not among {suspects}")
    figure(f"number {places[0] + 1} of {len(suspects)} suspects")
    assert len(suspects) <= (1 if flags else 64)
    assert not flags or suspects[0]["state"] == "culprit"
    return places[0]


@MODES
@PRECISIONS
@pytest.mark.parametrize("how", ["index", "triton", "backward"])
def test_a_fault_in_pytorch(lab: Lab, figure: Figure, how: str, flags: list[str], mode: str) -> None:
    run, trace = lab.start_profile([*python_program(PROGRAM, "torch", "triton"), how], "--mode", mode, *flags)
    run.finish(None)
    layer = "embed" if how == "index" else "shift"

    def is_culprit(row: Json) -> bool:
        is_it = row["line"] == line_of(PROGRAM, "index") if how == "index" else row["name"] == "shifted_copy"
        return bool(is_it and row["layer"] == layer and row["backward"] == (how == "backward"))

    place = check_suspects(trace, figure, flags, is_culprit)
    assert how != "index" or place == 0
    assert trace.view()["ending"]["cause"] == "gpu-fault"


@MODES
def test_a_fault_in_a_graph(lab: Lab, mode: str) -> None:
    run, trace = lab.start_profile([*python_program(PROGRAM, "torch", "triton"), "graph"], "--mode", mode)
    run.finish(None)
    first = trace.rows("unfinished")[0]
    assert (first["line"], first["replay"]) == (line_of(PROGRAM, "graph"), 71)


@MODES
@PRECISIONS
def test_a_fault_in_cuda(lab: Lab, figure: Figure, flags: list[str], mode: str) -> None:
    _, trace = lab.profile([lab.build("fault")], "--mode", mode, *flags, status=1)
    check_suspects(trace, figure, flags, lambda row: row["name"].startswith("store"))
    assert trace.calls["_Z5storePil"] == 81


@MODES
@pytest.mark.parametrize("last", ["return", "reset", "query"])
def test_a_fault_that_no_sync_returns(lab: Lab, last: str, mode: str) -> None:
    _, trace = lab.profile([lab.build("unchecked_fault"), last], "--mode", mode, status=int(last == "query"))
    ending = trace.view()["ending"]
    assert (ending["cause"], ending["error"]) == ("gpu-fault", "CUDA_ERROR_ILLEGAL_ADDRESS")
    assert [row["name"].partition("(")[0] for row in trace.rows("unfinished")] == ["store"]


@MODES
@PRECISIONS
def test_a_spin_that_sigkill_ends(lab: Lab, figure: Figure, flags: list[str], mode: str) -> None:
    command = [*python_program(PROGRAM, "torch", "triton"), "spin"]
    run, trace = lab.start_profile(command, "--mode", mode, "--stuck-after", "3", *flags)
    pid = int(run.first_line())
    time.sleep(5)
    alarm = run.stderr
    os.kill(pid, signal.SIGKILL)
    run.finish(-signal.SIGKILL)
    assert check_suspects(trace, figure, flags, lambda row: row["line"] == line_of(PROGRAM, "spin")) == 0
    assert trace.view()["ending"]["cause"] == "gpu-stuck"
    assert "spin" in alarm


def test_a_fault_under_attach(lab: Lab, figure: Figure) -> None:
    target = lab.start([*python_program(PROGRAM, "torch", "triton"), "triton", "wait"])
    target.first_line()
    attached = lab.start(
        [KERNTAP, "attach", str(target.process.pid), "-o", lab.trace_path(), "--pinpoint", "--duration", "40"]
    )
    time.sleep(4)
    (lab.folder / "go").touch()
    target.finish(None)
    attached.finish()
    check_suspects(Trace(lab.trace_path()), figure, ["--pinpoint"], lambda row: row["name"] == "shifted_copy")


@MODES
def test_the_rank_that_never_came_is_named(lab: Lab, mode: str) -> None:
    program = "torch_skipped_collective.py"
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"]
    run, _ = lab.profile(
        [*torchrun, python_program(program, "torch")[1]], "--mode", mode, "--quiet", "--stuck-after", "3"
    )
    assert "rank 1" in run.stderr.lower()
    assert all(f"{program}:{line_of(program, place)}" in run.stderr for place in ["absent", "collective"])


@MODES
def test_markers_change_no_result(lab: Lab, mode: str) -> None:
    command = [*python_program(PROGRAM, "torch", "triton"), "healthy"]
    bare = lab.start(command)
    run, trace = lab.profile(command, "--mode", mode, "--pinpoint")
    bare.finish()
    assert run.stdout == bare.stdout
    assert trace.rows("unfinished") == []
    trace.require_sound() if mode == "trace" else trace.require_whole(mode)


@pytest.mark.alone
@PRECISIONS
def test_programmatic_launches_still_overlap(lab: Lab, flags: list[str]) -> None:
    program = lab.build("dependent_launch")
    # Sample mode times a few launches, which keeps those from overlapping.
    assert int(lab.run([program]).stdout) == int(lab.profile([program], *flags)[0].stdout) == 300


@MODES
def test_a_healthy_run_raises_no_alarm(lab: Lab, mode: str) -> None:
    command = python_program("torch_long_pauses.py", "torch")
    run, trace = lab.start_profile(command, "--mode", mode, "--stuck-after", "2")
    pid = int(run.first_line())
    os.kill(pid, signal.SIGSTOP)
    time.sleep(3)
    os.kill(pid, signal.SIGCONT)
    run.finish()
    assert "stuck" not in run.stderr
    assert trace.view()["ending"]["cause"] == "exit"
    assert "stuck-resolved" not in trace.notes
