"""Tests of a built kerntap on a real GPU.

    pytest tests/gpu -n 6 -m "not alone"
    pytest tests/gpu -m alone

KERNTAP names the binary (default: target/release/kerntap), KERNTAP_KEEP a folder in which to keep each test's traces
and output, and KERNTAP_TIMEOUT the seconds that one command may take (default: 60).

test_gpu_attribution.py, test_gpu_compile.py and test_gpu_timed.py judge named recordings, which are kept in
KERNTAP_KEEP/recordings. With KERNTAP_REUSE set to such a KERNTAP_KEEP folder they record nothing and need no GPU, so a
changed analysis can be tried on real traces:

    KERNTAP_REUSE=FOLDER pytest tests/gpu/test_gpu_attribution.py tests/gpu/test_gpu_timed.py
"""

import functools
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

import pytest
from gpu_harness import KERNTAP, Lab
from gpu_recordings import Recordings

FIND_GPU = """
import ctypes, sys
driver, count = ctypes.CDLL("libcuda.so.1"), ctypes.c_int()
sys.exit(driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count)) or not count.value)
"""


@functools.cache
def missing() -> str | None:
    # Asked in a child, so that the test process never holds the driver.
    if subprocess.run([sys.executable, "-c", FIND_GPU], capture_output=True, timeout=60, check=False).returncode:
        return "needs an NVIDIA GPU"
    return None if shutil.which("nvcc") else "needs nvcc on the PATH"


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "alone: needs the GPU to itself, so it is skipped under xdist")
    config.addinivalue_line("markers", "recordings(*names): the timed recordings that the test judges")


def pytest_terminal_summary(terminalreporter: pytest.TerminalReporter) -> None:
    reports = terminalreporter.getreports("passed") + terminalreporter.getreports("failed")
    lines = [
        f"{report.head_line}: {text}" for report in reports for key, text in report.user_properties if key == "figure"
    ]
    if lines:
        terminalreporter.section("measured on the GPU")
        terminalreporter.write_line("\n".join(sorted(lines)))


@pytest.fixture
def figure(request: pytest.FixtureRequest) -> Callable[[str], None]:
    """Notes a measurement for the end of the run, where it is printed whether or not the test passed."""
    return lambda text: request.node.user_properties.append(("figure", text))


@pytest.fixture
def lab(request: pytest.FixtureRequest, tmp_path: Path, tmp_path_factory: pytest.TempPathFactory) -> Iterator[Lab]:
    if reason := missing():
        pytest.skip(reason)
    parallel = "PYTEST_XDIST_WORKER" in os.environ
    if parallel and request.node.get_closest_marker("alone"):
        pytest.skip("needs the GPU to itself: run `-m alone` without -n")
    if not KERNTAP.is_file():
        pytest.fail(f"{KERNTAP} does not exist: run `cargo build --release`, or set KERNTAP")

    # Under xdist each process has a base folder of its own, inside that of the run.
    base = tmp_path_factory.getbasetemp()
    build_folder = (base.parent if parallel else base) / "gpu-programs"
    build_folder.mkdir(exist_ok=True)
    lab = Lab(tmp_path, build_folder)
    yield lab
    lab.close()
    if keep := os.environ.get("KERNTAP_KEEP"):
        name = re.sub(r"\W+", "-", request.node.name).strip("-")
        shutil.copytree(tmp_path, Path(keep) / name, symlinks=True, dirs_exist_ok=True)


@pytest.fixture(scope="module")
def recordings(request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory) -> Iterator[Recordings]:
    if reuse := os.environ.get("KERNTAP_REUSE"):
        yield Recordings(Path(reuse).absolute() / "recordings", reuse=True)
        return
    if reason := missing():
        pytest.skip(reason)
    if "PYTEST_XDIST_WORKER" in os.environ and request.node.get_closest_marker("alone"):
        pytest.skip("needs the GPU to itself: run `-m alone` without -n")
    if not KERNTAP.is_file():
        pytest.fail(f"{KERNTAP} does not exist: run `cargo build --release`, or set KERNTAP")
    folder = Path(os.environ.get("KERNTAP_KEEP") or tmp_path_factory.mktemp("kept")).absolute() / "recordings"
    folder.mkdir(parents=True, exist_ok=True)
    recordings = Recordings(folder, reuse=False)
    yield recordings
    recordings.close()
