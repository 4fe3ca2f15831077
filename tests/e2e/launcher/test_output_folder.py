"""A program that removes the folder in which its trace is to be written."""

import os
import tempfile
from pathlib import Path

import pytest
from harness import BINARY, need, python

WORK = "gpu.launch('kernel', count=50); gpu.sync()"
CLEARINGS = {
    "recreated": "shutil.rmtree('out'); time.sleep(0.05); os.mkdir('out')",
    "removed": "shutil.rmtree('out')",
    "emptied": "[shutil.rmtree(entry) if entry.is_dir() else os.remove(entry) for entry in os.scandir('out')]",
    "moved": "os.rename('out', 'old'); os.mkdir('out')",
}


def program(*lines):
    return python("\n".join(["import shutil, subprocess", *lines]))


@pytest.fixture(autouse=True)
def temporary(kerntap):
    for name in "out", "tmp":
        (kerntap.folder / name).mkdir()
    kerntap.env["TMPDIR"] = str(kerntap.folder / "tmp")


def assert_whole(trace, kernels):
    assert (trace.calls, trace.notes, trace.health["complete"]) == ({"kernel": kernels}, [], True)
    assert os.listdir(trace.path.parent) == [trace.path.name]


@pytest.mark.parametrize("clearing", CLEARINGS)
@pytest.mark.parametrize("when", ["before", "during", "after"])
def test_the_trace_survives(kerntap, clearing, when):
    clear, pause = CLEARINGS[clearing], "time.sleep(0.45)"
    lines = {
        "before": [clear, WORK, WORK],
        "during": [WORK, pause, clear, pause, WORK],
        "after": [WORK, WORK, clear],
    }
    assert_whole(kerntap.record(program(*lines[when]), output="out/t.ktap"), 100)
    assert not list(kerntap.folder.glob("tmp/.kerntap-*.parts"))


def test_a_process_that_had_ended_keeps_its_work(kerntap):
    child = f"subprocess.run({python(WORK)!r})"
    assert_whole(kerntap.record(program(child, CLEARINGS["recreated"], child), output="out/t.ktap"), 100)


def test_the_working_directory_is_removed(kerntap):
    command = program("os.chdir('..')", WORK, CLEARINGS["recreated"])
    kerntap.bare(["env", "-C", "out", BINARY, "-o", "t.ktap", *command])
    assert kerntap.trace("out/t.ktap").calls == {"kernel": 50}


def test_an_output_on_another_disk_than_the_temporary_folder(kerntap):
    need(os.access("/dev/shm", os.W_OK), "/dev/shm")
    with tempfile.TemporaryDirectory(dir="/dev/shm") as top:
        Path(top, "runs/1").mkdir(parents=True)
        command = program(WORK, f"shutil.rmtree('{top}/runs')", WORK)
        assert_whole(kerntap.record(command, output=f"{top}/runs/1/t.ktap"), 100)


def test_nvprofs_log_survives(kerntap):
    kerntap.run("nvprof", "--log-file", "out/log", *program(WORK, CLEARINGS["removed"]))
    assert "kernel" in (kerntap.folder / "out/log").read_text()


def test_the_parts_beside_the_output_serve_if_the_temporary_folder_is_removed(kerntap):
    trace = kerntap.record(program(WORK, "time.sleep(0.6); shutil.rmtree('tmp')"), output="out/t.ktap")
    assert trace.calls == {"kernel": 50}
    assert "may be incomplete" in trace.message("folder-removed")


def test_a_real_loss_is_named(kerntap):
    command = program(WORK, "time.sleep(0.3); shutil.rmtree(os.environ['KERNTAP_FOLDER'])", CLEARINGS["removed"])
    trace = kerntap.record(command, output="out/t.ktap")
    assert trace.notes == ["folder-removed"]
    assert "is lost" in trace.stderr
    assert not any(text in trace.stderr for text in ["used CUDA", "was kept", "nothing was recorded"])


def test_parts_that_are_said_to_be_kept_can_be_read(kerntap):
    said = kerntap.run("-o", "out/t.ktap", *program(WORK, CLEARINGS["removed"], "open('out', 'w')")).stderr
    assert kerntap.trace(said.split("was kept: kerntap report ")[1].strip()).calls == {"kernel": 50}


def test_the_part_exists_once_cuda_has_started(kerntap):
    """A file that appeared later could make the program's own rmtree fail."""
    listing = "import glob; gpu.init(); print(len(glob.glob('out/*.parts/*.part')))"
    assert kerntap.record(program(listing, WORK), output="out/t.ktap").stdout == "1\n"
