"""Process trees: workers, forks, exits, scrubbed environments and odd programs."""

import shlex
import shutil
import subprocess
from pathlib import Path

import pytest
from harness import PYTHON, SECOND, TEN_KERNELS, need, python, script, wait_until


def assert_two_workers(trace):
    assert trace.totals["kernels"] == 200
    processes = trace.view("summary")["processes"]
    assert [(row["kernels"], row["complete"]) for row in processes] == [(100, True)] * 2
    for process in processes:
        launches = [row for row in trace.rows("launches") if row["pid"] == process["pid"]]
        assert [row["invocation"] for row in launches] == list(range(1, 101))
    assert (trace.health["processes"], trace.health["complete"]) == (2, True)


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_multiprocessing_workers(kerntap, mode, method):
    assert_two_workers(kerntap.record(script("workers.py", method)))
    assert kerntap.files() == ["out.ktap"]


def test_workers_with_ranks(kerntap):
    trace = kerntap.record(script("workers.py", "ranks"))
    assert_two_workers(trace)
    assert sorted(row["rank"] for row in trace.view("summary")["processes"]) == [0, 1]


def test_workers_of_a_shell_that_changes_directory(kerntap):
    worker = shlex.join(map(str, script("workers.py", "work")))
    assert_two_workers(kerntap.record(["sh", "-c", f"cd / && {{ {worker} & {worker}; wait; }}"]))


EXITS = ["exit", "_exit", "_Exit"]
EXECS = ["execv", "execve", "execvp", "execvpe", "fexecve", "execl", "execlp", "execle"]


@pytest.mark.parametrize("way", EXITS + EXECS)
def test_a_forked_child_keeps_its_records(kerntap, build, mode, way):
    trace = kerntap.record([build.program("forked_worker"), way])
    assert trace.calls == {"in_child": 100}
    assert (trace.health["processes"], trace.health["complete"]) == (1, True)


def test_both_sides_of_an_exec_are_recorded(kerntap):
    program = python(f"gpu.launch('first', count=5); gpu.sync(); os.execv({PYTHON!r}, {TEN_KERNELS!r})")
    trace = kerntap.record(program)
    assert trace.calls == {"first": 5, "kernel": 10}
    assert trace.health["complete"]


@pytest.mark.parametrize("way", ["vfork-exit", "vfork-exec", "posix_spawn", "system", "failed-exec", "kill-0"])
def test_recording_goes_on_after(kerntap, build, way):
    trace = kerntap.record([build.program("spawns_children"), way])
    assert trace.column("kernels", "total_ns") == {"before": 10_000, "after": 10_000}
    assert (trace.health["processes"], trace.health["complete"], trace.notes) == (1, True, [])


def test_workers_forked_during_flushes_leave_cuda_alone(kerntap, build, mode):
    program = build.program("fork_while_flushing")
    trace = kerntap.record([program], env={"FAKE_CUDA_ABORT_AFTER_FORK": 1})
    assert trace.calls == {"kernel": int(trace.stdout)}
    assert (trace.health["processes"], trace.health["complete"]) == (1, True)
    assert "load" not in trace.column("ranges", "calls")


def test_cuda_fails_in_a_forked_child_as_it_would_have(kerntap, mode):
    program = python("""
        gpu.launch("parent", count=10)
        if os.fork() == 0:
            try:
                gpu.launch("child")
            except gpu.CudaError as error:
                sys.exit(error.args[0])
        print(os.WEXITSTATUS(os.wait()[1]))
        gpu.sync()
    """)
    trace = kerntap.record(program)
    assert trace.stdout == "3\n"
    assert trace.calls == {"parent": 10}


@pytest.mark.parametrize("leave", ["sys.exit", "os._exit"])
def test_exit_does_not_wait_for_a_long_kernel(kerntap, leave):
    program = python(f"""
        gpu.launch("short", count=10)
        gpu.sync()
        gpu.launch("endless", {3600 * SECOND})
        {leave}(7)
    """)
    trace = kerntap.record(program, status=7)
    assert trace.column("kernels", "total_ns")["short"] == trace.totals["kernel_ns"] == 10_000


def test_a_child_that_resets_ld_preload_is_still_traced(kerntap):
    trace = kerntap.record(["env", "LD_PRELOAD=", *TEN_KERNELS])
    assert (trace.totals["kernels"], trace.totals["kernel_ns"]) == (10, 10_000)
    assert "environment-scrubbed" not in trace.notes


def scrubbed(kerntap):
    return {name: kerntap.env[name] for name in ["LD_LIBRARY_PATH", "PYTHONPATH", "PYTHONDONTWRITEBYTECODE"]}


def test_a_program_started_by_env_i_is_named_as_missed(kerntap, build):
    assignments = [f"{name}={value}" for name, value in scrubbed(kerntap).items()]
    trace = kerntap.record(["env", "-i", *assignments, build.program("launch_kernels"), "10"])
    assert trace.totals["kernels"] == 0
    assert "launch_kernels" in trace.message("environment-scrubbed")
    assert trace.shows_once("environment-scrubbed")


@pytest.mark.parametrize(
    "start",
    ["import subprocess; subprocess.run(argv, env=env)", "os.waitpid(os.posix_spawn(argv[0], argv, env), 0)"],
    ids=["subprocess", "posix_spawn"],
)
def test_a_scrubbed_child_is_named_beside_a_recorded_parent(kerntap, build, start):
    program = python(f"""
        argv, env = [{str(build.program("launch_kernels"))!r}, "10"], {scrubbed(kerntap)!r}
        gpu.launch("parent")
        gpu.sync()
        {start}
    """)
    trace = kerntap.record(program)
    assert trace.calls == {"parent": 1}
    assert "launch_kernels" in trace.message("environment-scrubbed")


@pytest.mark.parametrize("start", ["os.system(command)", "libc.pclose(ctypes.c_void_p(libc.popen(command, b'r')))"])
def test_a_shell_command_after_clearing_the_environment_is_named(kerntap, build, start):
    assignments = shlex.join(f"{name}={value}" for name, value in scrubbed(kerntap).items())
    command = f"cd / && {assignments} {build.program('launch_kernels')} 10 > /dev/null"
    program = python(f"""
        import ctypes
        libc, command = ctypes.CDLL(None), {command.encode()!r}
        libc.popen.restype = ctypes.c_void_p
        os.environ.clear()
        {start}
    """)
    assert "without kerntap's environment variables: launch_kernels\n" in kerntap.record(program).message(
        "environment-scrubbed"
    )


def test_a_program_that_never_uses_cuda_gets_no_thread_file_or_handler(kerntap):
    program = python("""
        gpu.range_push("range")
        gpu.range_pop()
        print([line for line in open("/proc/self/status") if line.startswith(("Threads", "SigCgt"))])
        print(os.listdir("/proc/self/fd"))
        print([line for line in open("/proc/self/maps") if "libcuda.so" in line or "libcupti" in line])
    """)
    expected = kerntap.bare(program).stdout
    assert r"Threads:\t1\n" in expected
    assert kerntap.record(program).stdout == expected


def test_64_threads_race_to_start_cuda(kerntap, build, mode):
    trace = kerntap.record([build.program("many_threads")])
    assert trace.calls == {"kernel": 6400}
    assert trace.column("ranges", "kernels") == {"work": 6400}
    assert len({row["thread"] for row in trace.rows("launches")}) == 64


def test_a_preloaded_jemalloc_is_kept(kerntap, build, mode):
    jemalloc = [*Path("/usr/lib").glob("*/libjemalloc.so.2"), *Path("/usr").glob("lib*/libjemalloc.so.2")]
    need(jemalloc, "libjemalloc2")
    trace = kerntap.record([build.program("many_threads")], env={"LD_PRELOAD": jemalloc[0]})
    assert trace.stdout == "jemalloc\n"
    assert trace.calls == {"kernel": 6400}


def build_or_skip(what, builder, *arguments, **options):
    try:
        return builder(*arguments, **options)
    except subprocess.CalledProcessError:
        return need(False, what)


def assert_runs_in_the_tree(kerntap, program):
    trace = kerntap.record(["sh", "-c", f"{shlex.quote(str(program))} 2>&1 && {shlex.join(TEN_KERNELS)}"])
    assert trace.stdout == "hello\n"
    assert trace.calls == {"kernel": 10}
    assert kerntap.record([program], output="alone.ktap").stdout == "hello\n"


def test_a_musl_program_still_runs(kerntap, build):
    need(shutil.which("musl-gcc"), "musl-gcc (musl-tools)")
    assert_runs_in_the_tree(kerntap, build.standalone("hello", compiler="musl-gcc"))


def test_a_static_program_still_runs(kerntap, build):
    assert_runs_in_the_tree(kerntap, build_or_skip("a static libc", build.standalone, "hello", "-static"))


# LeakSanitizer needs ptrace, which containers often deny, and the fake leaks by design.
NO_LEAK_CHECK = "detect_leaks=0"


def test_an_asan_program_still_runs(kerntap, build):
    kerntap.env["ASAN_OPTIONS"] = NO_LEAK_CHECK
    assert_runs_in_the_tree(kerntap, build_or_skip("libasan", build.standalone, "hello", "-fsanitize=address"))


def test_an_asan_program_is_recorded(kerntap, build, mode):
    program = build_or_skip("libasan", build.program, "launch_kernels", "-fsanitize=address")
    assert kerntap.record([program, "10"], env={"ASAN_OPTIONS": NO_LEAK_CHECK}).calls == {"kernel": 10}


def test_a_daemon_outlives_the_launcher(kerntap, mode):
    try:
        trace = kerntap.record(script("daemon.py"))
    finally:
        (kerntap.folder / "go").touch()
    wait_until((kerntap.folder / "done").exists)
    assert trace.calls == {"early": 10}
    assert "still-running" in trace.notes
    assert kerntap.files() == ["done", "go", "out.ktap"]


def test_a_daemon_can_start_cuda_after_the_launcher_has_gone(kerntap):
    late = python("gpu.launch('late'); gpu.sync(); open('done', 'w')")
    wait = "for _ in $(seq 6000); do [ -e go ] && break; sleep 0.01; done"
    launcher = kerntap.start("-o", "out.ktap", "sh", "-c", f"({wait}; {shlex.join(late)}) &")
    try:
        summary = launcher.finish().stderr
    finally:
        (kerntap.folder / "go").touch()
    wait_until((kerntap.folder / "done").exists)
    assert launcher.stderr == summary
    assert kerntap.files() == ["done", "go", "out.ktap"]


def test_none_of_our_bytes_reach_reused_descriptors(kerntap, build, mode):
    trace = kerntap.record([build.program("reuses_descriptors")])
    assert [path.read_bytes() for path in (kerntap.folder / "own").iterdir()] == [b"mine"] * 64
    assert trace.calls == {"before": 100, "after": 100}


def test_mig_instances_of_one_gpu_are_apart(kerntap):
    worker = python("gpu.launch('kernel', 300_000_000); gpu.sync()")
    command = ["sh", "-c", 'FAKE_CUDA_MIG=1 "$@" & FAKE_CUDA_MIG=2 "$@"; wait', "sh", *worker]
    assert kerntap.record(command).totals["busy_ns"] == 600_000_000
