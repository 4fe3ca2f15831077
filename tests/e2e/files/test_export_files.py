"""An export is whole or absent, and replaces nothing but its like."""

import os
import pty
import resource
import signal
import time

import pytest
from consumers import write_kineto
from harness import TEN_KERNELS, python, wait_until
from test_terminal import read_all

every_output = pytest.mark.parametrize(
    ("to", "output"),
    [
        ("chrome", "out"),
        ("chrome", "out.gz"),
        ("chrome", "out/"),
        ("sqlite", "out"),
        ("parquet", "out"),
        ("html", "out"),
    ],
)


def export(kerntap, to, output, *options, trace="out.ktap", **more):
    return kerntap.run("export", trace, "--to", to, "-o", output, *options, **more)


def contents(kerntap):
    return {path: path.is_file() and path.read_bytes() for path in kerntap.folder.rglob("*")}


@every_output
def test_only_f_replaces_an_export(kerntap, to, output):
    kerntap.record(TEN_KERNELS)
    export(kerntap, to, output)
    before = contents(kerntap)
    assert "try: -f" in export(kerntap, to, output, "--kernels", "none", status=2).stderr
    assert contents(kerntap) == before
    assert "nothing in the trace matches" in export(kerntap, to, output, "--kernels", "none", "-f").stderr
    assert contents(kerntap).keys() == before.keys()
    assert contents(kerntap) != before


@every_output
def test_f_deletes_nothing_else(kerntap, to, output):
    kerntap.record(TEN_KERNELS)
    export(kerntap, to, output)
    path = kerntap.folder / output
    write_kineto(path / "rank-0.json" if path.is_dir() else path, [("kernel", 5, 5)])
    before = contents(kerntap)
    assert "not an export of this kind" in export(kerntap, to, output, "-f", status=2).stderr
    for mistake in ["out.ktap", ".", "./"]:
        assert "its own input" in export(kerntap, to, mistake, "-f", status=2).stderr
    assert contents(kerntap) == before


def test_an_export_that_is_the_input_is_not_replaced(kerntap):
    kerntap.record(TEN_KERNELS)
    export(kerntap, "chrome", "out/")
    (kerntap.folder / "link.json").symlink_to("out/trace.json")
    for output in ["out", "out/trace.json"]:
        assert "its own input" in export(kerntap, "chrome", output, "-f", trace="link.json", status=2).stderr


@every_output
def test_a_failed_write_leaves_the_former_export(kerntap, to, output):
    kerntap.record(TEN_KERNELS)
    export(kerntap, to, output)
    before = contents(kerntap)

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (300, 300))

    assert "cannot write" in export(kerntap, to, output, "-f", status=2, preexec_fn=limit).stderr
    assert contents(kerntap) == before


@pytest.mark.parametrize("to", ["chrome", "sqlite", "parquet"])
def test_a_long_export_shows_progress_and_leaves_nothing_when_interrupted(kerntap, to):
    kerntap.record(python("gpu.launch('kernel', count=300_000); gpu.sync()"))
    ours, theirs = pty.openpty()
    process = kerntap.start("export", "out.ktap", "--to", to, "-o", "out", stderr=theirs, env={"TERM": "xterm"})
    os.close(theirs)

    def has_begun():
        try:
            return any(
                path.is_file() and path.stat().st_size
                for draft in kerntap.folder.glob(".kerntap*")
                for path in [draft, *draft.rglob("*")]
            )
        except FileNotFoundError:
            return False

    wait_until(has_begun)
    # However fast the machine is, this makes it a long one.
    os.kill(process.pid, signal.SIGSTOP)
    time.sleep(0.4)
    os.kill(process.pid, signal.SIGCONT)
    shown = b""
    while b"writing the export" not in shown:
        shown += os.read(ours, 4096)
    os.kill(process.pid, signal.SIGINT)
    read_all(ours)
    process.finish(-signal.SIGINT)
    assert kerntap.files() == ["out.ktap"]


def test_mistakes_are_refused_with_a_remedy(kerntap):
    kerntap.record(TEN_KERNELS)
    assert "try: --to parquet" in export(kerntap, "sqlite", "out", "--append", status=2).stderr
    assert (
        "try: -o with a path in an existing, writable folder" in export(kerntap, "parquet", "no/out", status=2).stderr
    )
    assert "not a folder" in export(kerntap, "parquet", "/dev/null", "-f", status=2).stderr
    assert kerntap.files() == ["out.ktap"]
