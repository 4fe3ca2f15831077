"""A stuck process writes the stack of every Python thread."""

import pytest
from harness import wait_until
from interpreters import VERSIONS, interpreter
from records import progress_records

PROGRAM = """\
import ctypes, threading, time, fakegpu as gpu
def wait(name, launches):
    if launches:
        gpu.launch("kernel")
    print(name, ctypes.CDLL(None).gettid(), flush=True); started.release(); time.sleep(60)
def loader(): wait("loader", False)
def launcher(): wait("launcher", True)
started = threading.Semaphore(0)
for target in loader, launcher:
    threading.Thread(target=target, daemon=True).start(); started.acquire()
print("main", ctypes.CDLL(None).gettid(), flush=True)
gpu.launch("endless", 60 * 10**9)
gpu.sync()
"""


@pytest.mark.parametrize("version", VERSIONS)
def test_every_thread_has_its_stack_and_its_id(kerntap, version):
    run = kerntap.start("-o", "out.ktap", "--stuck-after", "0.3", interpreter(version), "-S", "-c", PROGRAM)

    def stuck():
        parts = kerntap.folder.glob("*.parts/*.part")
        return [record for part in parts for record in progress_records(part) if record["reason"] == "stuck"]

    wait_until(stuck)
    main, loader, launcher = stuck()[0]["stacks"]
    ids = {name: int(thread) for name, thread in map(str.split, run.stdout.splitlines())}
    assert (main["is_main"], main["thread"], main["frames"][-1]) == (True, ids["main"], ("<module>", 13))
    assert (launcher["is_main"], launcher["thread"]) == (False, ids["launcher"])
    assert launcher["frames"][:2] == [("wait", 5), ("launcher", 7)]
    assert loader["frames"][:2] == [("wait", 5), ("loader", 6)]
    keeps_ids = version not in ["3.6", "3.7", "3.8", "3.9", "3.10"]
    assert loader["thread"] == (ids["loader"] if keeps_ids else None)
