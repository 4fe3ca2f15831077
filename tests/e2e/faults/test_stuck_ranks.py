"""Which rank the others wait for. The fake driver has no collectives, so a rank waits in a very long kernel."""

import os
import signal

from harness import SECOND, Recording, wait_until

RANKS = f"""
    import os, subprocess, sys
    if "RANK" not in os.environ:
        ranks = [subprocess.Popen([sys.executable, "-S", __file__], env=os.environ | {{"RANK": rank}}) for rank in "01"]
        sys.exit(any([rank.wait() for rank in ranks]))
    rank = int(os.environ["RANK"])
    print(os.getpid(), flush=True)
    def duration(is_last):
        return 60 * {SECOND} if is_last else MS
"""


def hang(kerntap, write_program, start_hanging, source):
    """Returns the trace, and the numbers of the lines that end in a comment."""
    command = write_program(RANKS + source)
    run = start_hanging(command)
    (parts,) = kerntap.folder.glob("*.parts")

    def has_settled():
        ranks = kerntap.trace(parts).view("unfinished")["ranks"]
        return len(ranks) == 2 and all(rank["line"] and rank["state"] != "launching" for rank in ranks)

    wait_until(has_settled)
    for pid in run.stdout.split():
        os.kill(int(pid), signal.SIGKILL)
    lines = enumerate(command[-1].read_text().splitlines(), 1)
    tags = {line.split("  # ")[1]: number for number, line in lines if "  # " in line}
    return Recording(kerntap, kerntap.folder / "out.ktap", run.finish(1)), tags


def screen(trace):
    return " ".join(trace.render("summary", "text").split())


def test_the_rank_that_never_came_is_named_with_its_line(kerntap, write_program, start_hanging, mode):
    source = """
    for step in range(21):
        gpu.launch("forward", MS)
        if step == 20 and rank == 1:
            time.sleep(60)  # absent
        gpu.launch("ncclDevKernel_AllReduce_Sum_f32", duration(step == 20))  # collective
        gpu.sync()
    """
    trace, line = hang(kerntap, write_program, start_hanging, source)
    view = trace.view("unfinished")
    ranks = [[rank[key] for key in ["state", "never_came", "op", "number", "line"]] for rank in view["ranks"]]
    assert ranks == [
        ["collective", False, "all-reduce", 21, line["collective"]],
        ["idle", True, None, None, line["absent"]],
    ]
    assert view["mismatch"] is None
    assert f"Rank 1 never reached the collective: it is at train.py:{line['absent']}" in screen(trace)


def test_a_skipped_collective_is_a_mismatch(kerntap, write_program, start_hanging, mode):
    source = """
    for step in range(21):
        gpu.launch("forward", MS)
        gpu.launch("ncclDevKernel_AllGather_RING", MS)
        if step < 20 or rank == 0:
            gpu.launch("ncclDevKernel_AllReduce_Sum_f32", duration(step == 20))  # skipped
        gpu.launch("ncclDevKernel_Broadcast_RING", duration(step == 20))  # next
        gpu.sync()
    """
    trace, line = hang(kerntap, write_program, start_hanging, source)
    expected = f"rank 1 skipped the all-reduce at train.py:{line['skipped']} in step 20, and went on to the broadcast"
    assert f"Mismatch in the order of collectives: {expected} at train.py:{line['next']}." in screen(trace)


def test_a_skip_that_later_collectives_hid_is_found_by_its_step(kerntap, write_program, start_hanging):
    source = """
    for step in range(21):
        gpu.launch("forward", MS)
        gpu.launch("backward", MS)
        if step != 12 or rank == 0:
            gpu.launch("ncclDevKernel_AllReduce_Sum_f32", duration(step == 20 and rank == 0))  # skipped
        gpu.launch("update", MS)
        gpu.sync()
    time.sleep(60)
    """
    trace, line = hang(kerntap, write_program, start_hanging, source)
    mismatch = trace.view("unfinished")["mismatch"]
    assert (mismatch["kind"], mismatch["rank"]) == ("skipped", 1)
    assert (mismatch["expected"]["step"], mismatch["expected"]["line"]) == (12, line["skipped"])
