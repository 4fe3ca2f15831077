"""Lines of C, C++ and Rust."""

import importlib.metadata
import os
import shutil
import signal
import subprocess
from collections import Counter
from pathlib import Path

import pytest
from harness import need, python, wait_until
from toolchain import EMULATED, PROGRAMS, ROOT, compile_once, digest

SOURCE = PROGRAMS / "native_callers.c"
PLUGIN = PROGRAMS / "native_plugin.c"
TWO_CALLERS = ROOT / "tests/gpu/programs/two_callers.cu"

pytestmark = pytest.mark.skipif(EMULATED, reason="uses the tools of the machine's own architecture")


def marked(source, comment):
    lines = source.read_text().splitlines()
    return source.name, next(number for number, line in enumerate(lines, 1) if line.endswith(f"// {comment}"))


def by_line(trace):
    kernels = Counter()
    for row in trace.rows("lines"):
        kernels[row["file"] and Path(row["file"]).name, row["line"]] += row["kernels"]
    return kernels


def by_function(trace):
    kernels = Counter()
    for row in trace.rows("lines"):
        kernels[row["function"]] += row["kernels"]
    return kernels


def expected_lines(rounds):
    counts = {"first": rounds, "inlined": 2 * rounds, "realigned": rounds}
    return {marked(SOURCE, comment): count for comment, count in counts.items()}


@pytest.fixture(scope="session")
def runtime(build):
    return build.helper().with_name("libcudart.so.13")


@pytest.fixture
def callers(build, runtime, kerntap):
    """Builds native_callers.c, and returns a copy that the test may change."""
    return lambda *flags: Path(shutil.copy(build.program("native_callers", runtime, *flags), kerntap.folder / "app"))


@pytest.mark.parametrize("flags", ["-O2", "-O0", "-no-pie -gdwarf-4", "-gz -Wl,--build-id=none"])
def test_each_caller_of_a_kernel_gets_its_line(kerntap, callers, mode, flags):
    program = callers(*flags.split())
    trace = kerntap.record([program, "20", "thread"])
    program.unlink()
    assert by_line(trace) == expected_lines(20) | {marked(SOURCE, "thread"): 20}
    assert by_function(trace) == {"first": 20, "inlined": 40, "realigned": 20, "on_thread": 20}
    assert "no-lines" not in [note["id"] for note in trace.view("lines")["health"]["notes"]]
    block = trace.rows("memory")[0]
    assert (Path(block["file"]).name, block["line"]) == marked(SOURCE, "allocation")
    assert "python" not in {row["cause"] for row in trace.rows("host")}


def test_launches_between_bursts_get_lines_and_steps(kerntap, callers):
    trace = kerntap.record([callers(), "3000"], "--mode", "sample")
    assert by_line(trace) == expected_lines(3000)
    assert trace.view("summary")["step"]["steps"] >= 2990


def test_without_debug_information_there_are_functions_and_then_offsets(kerntap, callers):
    program = callers("-g0")
    assert by_function(kerntap.record([program, "5"])) == {"first": 5, "second": 10, "realigned": 5}

    program = callers()
    subprocess.run(["objcopy", "--only-keep-debug", program, "app.dbg"], cwd=kerntap.folder, check=True)
    subprocess.run(["strip", program], check=True)
    rows = kerntap.record([program, "5"], output="stripped.ktap").rows("lines")
    assert {row["file"] for row in rows} == {str(program)}
    offsets = [row["function"].removeprefix("app+") for row in rows]
    resolved = subprocess.check_output(["addr2line", "-fe", kerntap.folder / "app.dbg", *offsets], text=True)
    assert sorted(resolved.splitlines()[::2]) == ["first", "inlined", "inlined", "realigned"]

    subprocess.run(["objcopy", "--add-gnu-debuglink=app.dbg", program], cwd=kerntap.folder, check=True)
    assert by_line(kerntap.record([program, "5"], output="linked.ktap")) == expected_lines(5)


@pytest.mark.parametrize("build_id", ["sha1", "none"])
@pytest.mark.parametrize("replace", ["cp other app", "rm app; mkfifo app", "truncate -s 5000 app"])
def test_a_binary_that_was_replaced_gives_no_line(kerntap, callers, build_id, replace):
    callers("-O0", f"-Wl,--build-id={build_id}").rename(kerntap.folder / "other")
    callers(f"-Wl,--build-id={build_id}")
    trace = kerntap.record(["sh", "-c", f"./app 5; {replace}"])
    assert {function.split("+")[0] for function in by_function(trace)} == {"app"}


def test_a_library_at_an_unloaded_ones_address_has_its_own_lines(kerntap, build, callers, runtime, mode):
    plugins = [build.library("native_plugin", runtime, flag) for flag in ["-DFIRST", "-DSECOND"]]
    trace = kerntap.record([callers(), "10", *plugins])
    addresses = trace.stdout.split()
    assert set(addresses[::2]) & set(addresses[1::2]), "the loader did not reuse an address"
    in_plugins = {marked(PLUGIN, "first build"): 10, marked(PLUGIN, "second build"): 10}
    assert by_line(trace) == expected_lines(10) | in_plugins


def test_attached_processes_get_lines_too(kerntap, build, callers, runtime):
    need(os.geteuid() == 0, "root, to attach to a process that is no child")
    plugins = [build.library("native_plugin", runtime, flag) for flag in ["-DFIRST", "-DSECOND"]]
    process = kerntap.start_bare([callers(), "100000000", *plugins])
    wait_until(lambda: process.stdout)
    kerntap.run("attach", str(process.pid), "--duration", "0.3", "-o", "out.ktap")
    process.kill()
    lines = by_line(kerntap.trace("out.ktap"))
    assert lines[marked(SOURCE, "first")] > 2
    for comment in ["first build", "second build"]:
        assert lines[marked(PLUGIN, comment)] == pytest.approx(lines[marked(SOURCE, "first")], abs=2)


def test_under_sudo_only_the_callers_files_are_read(kerntap, callers, tmp_path_factory):
    need(os.geteuid() == 0, "root")
    program, secret = callers(), tmp_path_factory.mktemp("secret")
    program.chmod(0o700)
    secret.chmod(0o700)
    kerntap.run("-o", secret / "out.ktap", "--", program, "5", env={"SUDO_UID": 12345, "SUDO_GID": 12345})
    assert {function.split("+")[0] for function in by_function(kerntap.trace(secret / "out.ktap"))} == {"app"}


def test_a_kernel_that_hangs_has_its_line_in_the_alarm_and_in_the_trace(kerntap, callers):
    run = kerntap.start("-o", "out.ktap", "--stuck-after", "0.5", "--", callers(), "1", "hang")
    wait_until(lambda: "To see this again" in run.stderr or not run.is_running())
    file, line = marked(SOURCE, "hang")
    assert f"{file}:{line}" in run.stderr
    os.kill(run.pid, signal.SIGTERM)
    run.finish(-signal.SIGTERM)
    assert line in [row["line"] for row in kerntap.trace("out.ktap").rows("unfinished")]


def test_a_coroutines_stack_is_not_read(kerntap, callers):
    assert by_line(kerntap.record([callers(), "100", "coroutine"])) == expected_lines(100) | {(None, None): 100}


def test_no_python_reads_no_native_stack_either(kerntap, callers):
    assert set(by_line(kerntap.record([callers(), "5"], "--no-python"))) <= {(None, None)}


@pytest.mark.parametrize("folder", ["build", "site-packages"])
def test_a_native_thread_of_a_python_program_has_lines_unless_it_is_a_packages(kerntap, build, runtime, folder):
    (kerntap.folder / folder).mkdir()
    plugin = shutil.copy(build.library("native_plugin", runtime, "-DFIRST"), kerntap.folder / folder)
    trace = kerntap.record(python(f"import ctypes; gpu.launch('a'); ctypes.CDLL({plugin!r}).launch_on_a_thread()"))
    line = marked(PLUGIN, "first build") if folder == "build" else (None, None)
    assert by_line(trace)[line] == 100


@pytest.mark.parametrize("flags", ["-O0 -g", "-O2 -g", "-O0", "-O2"])
def test_nvccs_stubs_are_skipped(kerntap, build, runtime, flags):
    nvcc = importlib.metadata.distribution("nvidia-cuda-nvcc").locate_file("nvidia/cu13/bin/nvcc")
    need(shutil.which("g++"), "g++")
    # It is compiled to C++ once, as nvcc takes seconds.
    folder = build.folder / "nvcc" / digest([TWO_CALLERS, PROGRAMS / "nvcc_runtime.c"])
    if not (folder / "host.ii").exists():
        folder.mkdir(parents=True, exist_ok=True)
        subprocess.run([nvcc, "--cuda", TWO_CALLERS, "-o", folder / f"{os.getpid()}.ii"], check=True)
        (folder / f"{os.getpid()}.ii").replace(folder / "host.ii")
    static = compile_once(folder / "runtime.o", ["-c", "-g0", "-isystem", build.headers, PROGRAMS / "nvcc_runtime.c"])
    program = kerntap.folder / "app"
    subprocess.run(["g++", *flags.split(), folder / "host.ii", static, runtime, "-o", program], check=True)

    trace = kerntap.record([program])
    assert by_function(trace) == {"predict": 20, "correct": 40, "others": 80}
    block = trace.rows("memory")[0]
    if "-g" in flags.split():
        once = ["predict", "unmangled", "generic", "internal", "anonymous"]
        assert by_line(trace) == {marked(TWO_CALLERS, name): 20 for name in once} | {marked(TWO_CALLERS, "correct"): 40}
        assert (TWO_CALLERS.name, block["line"]) == marked(TWO_CALLERS, "allocation")


RUST = """\
extern "C" {
    fn gpu_launch(name: *const u8, ns: u64, count: u64, stream: i32) -> i32;
}
fn simulate() {
    (0..3).for_each(|_| assert_eq!(unsafe { gpu_launch(b"step\\0".as_ptr(), 1000, 1, 0) }, 0));
}
fn main() {
    simulate();
}
"""


def test_rust_has_lines(kerntap, build, runtime):
    need(shutil.which("rustc"), "rustc")
    # The helper counts as a library there.
    (kerntap.folder / "site-packages").mkdir()
    helper = Path(shutil.copy(build.helper(), kerntap.folder / "site-packages"))
    kerntap.env["LD_LIBRARY_PATH"] = f"{helper.parent}:{kerntap.env['LD_LIBRARY_PATH']}"
    (kerntap.folder / "solver.rs").write_text(RUST)
    link = ["-L", helper.parent, "-lfakegpu", f"-Clink-arg=-Wl,-rpath-link,{runtime.parent}"]
    subprocess.run(["rustc", "-g", "solver.rs", *link], cwd=kerntap.folder, check=True)
    trace = kerntap.record(["./solver"])
    assert by_line(trace) == {("solver.rs", 5): 3}
    assert trace.rows("lines")[0]["function"].startswith("solver::simulate")
