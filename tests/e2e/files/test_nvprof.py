"""`kerntap nvprof` on a live program. test_nvprof_layouts.py compares the layouts with nvprof's."""

import csv
import os
import re
import shutil
import signal
import socket
import subprocess

import nvprof_files
import pytest
from harness import BINARY, TEN_KERNELS, python

WORK = python("""
    print(os.getpid())
    gpu.copy(gpu.HOST_TO_DEVICE, 4096)
    gpu.range_push("step")
    gpu.launch("_Z4tickv", ns=5000, count=3)
    gpu.range_pop()
    gpu.memset(64)
    gpu.sync()
""")


def table(output):
    """The rows of the first CSV table."""
    return list(csv.DictReader([line for line in output.split("\n\n")[0].splitlines() if line.startswith('"')]))


def calls(output, kind="GPU activities"):
    return {row["Name"]: int(row["Calls"]) for row in table(output) if row["Type"] == kind}


def test_a_live_run_prints_nvprofs_lines_and_leaves_no_file(kerntap):
    kerntap.env["TMPDIR"] = str(kerntap.folder)
    finished = kerntap.run("nvprof", *WORK)
    pid = int(finished.stdout)
    lines = finished.stderr.splitlines()
    assert lines[0].startswith(f"=={pid}== NVPROF is profiling process {pid}, command: {WORK[0]} -S -c import os")
    assert lines[1].startswith(f"=={pid}== Profiling application: {WORK[0]}")
    assert lines[2] == f"=={pid}== Profiling result:"
    assert lines[4] == " GPU activities:   78.29%  15.000us         3  5.0000us  5.0000us  5.0000us  tick(void)"
    assert f'=={pid}==     Domain "<unnamed>"\n=={pid}==       Range "step"\n' in finished.stderr
    assert [name for name in kerntap.files() if "nvprof" in name] == []


@pytest.mark.parametrize("link", [os.symlink, shutil.copy])
def test_a_link_named_nvprof_is_nvprof(kerntap, link):
    link(BINARY, kerntap.folder / "nvprof")
    assert calls(kerntap.bare(["./nvprof", "--csv", *TEN_KERNELS]).stderr) == {"kernel": 10}
    assert "--print-gpu-trace" in kerntap.bare(["./nvprof", "--help"]).stdout
    assert "cannot run" in kerntap.bare(["./nvprof", "export"], status=127).stderr


def test_an_export_is_silent_and_is_read_back(kerntap):
    finished = kerntap.run("nvprof", "-o", "%h-%q{JOB}-%%.nvvp", *WORK, env={"JOB": "7"})
    path = kerntap.folder / f"{socket.gethostname()}-7-%.nvvp"
    assert finished.stderr.splitlines()[1:] == [f"=={int(finished.stdout)}== Generated result file: {path}"]
    imported = kerntap.run("nvprof", "-i", "%h-%q{JOB}-%%.nvvp", "--csv", env={"JOB": "7"}).stderr
    assert imported.startswith("======== Profiling result:\n")
    assert calls(imported) == {"tick(void)": 3, "[CUDA memcpy HtoD]": 1, "[CUDA memset]": 1}
    assert kerntap.trace(path).calls == {"tick()": 3}


def test_an_export_replaces_a_file_only_when_forced(kerntap):
    live = kerntap.run("nvprof", "-o", "out", "-s", *WORK).stderr
    assert live.splitlines()[3:6] == kerntap.run("nvprof", "-i", "out").stderr.splitlines()[1:4]
    assert "already exists" in kerntap.run("nvprof", "-o", "out", *TEN_KERNELS, status=125).stderr
    assert "Profiling result" not in kerntap.run("nvprof", "-sfo", "out", "missing", status=127).stderr
    kerntap.run("nvprof", "-f", "-o", "out", *TEN_KERNELS)
    assert kerntap.trace("out").calls == {"kernel": 10}


def test_the_log_file_takes_all_output(kerntap):
    started = kerntap.start("nvprof", "--csv", "--log-file", "log.%p", *TEN_KERNELS)
    assert started.finish().stderr == ""
    assert calls((kerntap.folder / f"log.{started.pid}").read_text()) == {"kernel": 10}
    assert calls(kerntap.run("nvprof", "--csv", "--log-file", "%1", *TEN_KERNELS).stdout) == {"kernel": 10}
    assert kerntap.run("nvprof", "--quiet", "-o", "out", *TEN_KERNELS).stderr == ""
    assert "would overwrite" in kerntap.run("nvprof", "-i", "out", "--log-file", "./out", status=2).stderr
    assert kerntap.trace("out").calls == {"kernel": 10}


def test_each_process_has_its_own_tables(kerntap):
    program = python("""
        name = "child" if os.fork() == 0 else os.wait() and "parent"
        gpu.launch(name); gpu.sync()
    """)
    output = kerntap.run("nvprof", "--profile-child-processes", "--print-gpu-summary", *program).stderr
    found = re.findall(r"==(\d+)== Profiling result:\n.*\n GPU activities:  100.00%.* (\w+)\n", output)
    assert [name for _, name in found] == ["child", "parent"]
    assert found[0][0] != found[1][0]


def test_profile_from_start_off_waits(kerntap):
    program = python("gpu.launch('early'); gpu.profiler_start(); gpu.launch('late'); gpu.sync(); gpu.profiler_stop()")
    assert calls(kerntap.run("nvprof", "--csv", "--profile-from-start", "off", *program).stderr) == {"late": 1}


@pytest.mark.parametrize(
    ("options", "gpu", "runtime"),
    [
        ("--profile-api-trace runtime", True, True),
        ("--profile-api-trace driver", True, False),
        ("--profile-api-trace none", True, False),
        ("--trace gpu", True, False),
        ("--trace api", False, True),
    ],
)
def test_what_is_traced_can_be_chosen(kerntap, options, gpu, runtime):
    output = kerntap.run("nvprof", "--csv", *options.split(), *TEN_KERNELS).stderr
    assert calls(output) == ({"kernel": 10} if gpu else {})
    if "--profile-api-trace" in options:
        assert {name.startswith("cuda") for name in calls(output, "API calls")} <= {runtime}
    assert calls(output, "API calls").get("cudaLaunchKernel") == (10 if runtime else None)


def test_a_timeout_ends_the_program(kerntap):
    program = python("gpu.launch('kernel'); gpu.sync(); time.sleep(600)")
    output = kerntap.run("nvprof", "--csv", "--timeout", "1.5", *program).stderr
    assert "Execution timeout" in output
    assert calls(output) == {"kernel": 1}


@pytest.mark.parametrize(("end", "status"), [("sys.exit(3)", 3), ("os.kill(os.getpid(), 15)", -signal.SIGTERM)])
def test_the_program_keeps_its_status_and_its_options(kerntap, end, status):
    program = python(f"gpu.launch('kernel'); gpu.sync(); print(*sys.argv[1:], flush=True); {end}")
    finished = kerntap.run("nvprof", *program, "--csv", "-o", "x", status=status)
    assert finished.stdout == "--csv -o x\n"
    assert "Profiling result:" in finished.stderr


def test_a_program_without_cuda_is_explained(kerntap):
    output = kerntap.run("nvprof", "true").stderr
    assert output.startswith("======== Warning: No CUDA application was profiled")
    assert "neither the program nor its children used CUDA" in output


def test_sampled_times_are_called_estimates(kerntap):
    output = kerntap.run("nvprof", "--csv", *TEN_KERNELS, env={"KERNTAP_CUPTI": "none"}).stderr
    assert "Warning: GPU times are estimates" in output
    assert calls(output) == {"kernel": 10}


THREE_ROUNDS = python("""
    for _ in range(3):
        gpu.launch("_ZN2ns4gemmEv")
        gpu.launch("bias", stream=1)
    gpu.sync()
""")


def test_an_invocation_is_the_only_launch_measured(kerntap):
    metrics = ["tensor_precision_fu_utilization", "stall_memory_dependency"]
    options = ["--kernels", "::ns::gemm:2", "--metrics", ",".join(metrics), "-s", "--csv", "-o", "out"]
    output = kerntap.run("nvprof", *options, *THREE_ROUNDS).stderr
    assert all(line.startswith(("==", '"')) for line in output.splitlines())
    rows = [(row["Kernel"], row["Invocations"], row["Metric Name"]) for row in table(output)]
    assert rows == [("ns::gemm(void)", "1", name) for name in metrics]
    (measured,) = table(kerntap.run("nvprof", "-i", "out", "--print-gpu-trace", "--csv").stderr)
    launches = {(row["name"], row["invocation"]): row["correlation"] for row in kerntap.trace("out").rows("launches")}
    assert len(launches) == 6
    assert int(measured["Correlation_ID"]) == launches["ns::gemm()", 2]
    assert (
        calls(kerntap.run("nvprof", "-i", "out", "--print-api-summary", "--csv").stderr, "API calls")[
            "cudaLaunchKernel"
        ]
        == 6
    )


def test_each_metric_has_the_scope_before_it(kerntap):
    options = "-m ipc --kernels ::bias:[13] -m inst_executed --devices 1 --kernels gemm -m inst_issued --csv"
    rows = table(kerntap.run("nvprof", *options.split(), *THREE_ROUNDS).stderr)
    assert {(row["Kernel"], row["Metric Name"]): int(row["Invocations"]) for row in rows} == {
        ("ns::gemm(void)", "ipc"): 1,
        ("bias", "ipc"): 1,
        ("bias", "inst_executed"): 2,
    }


def test_times_are_shown_when_no_metric_can_be_measured(kerntap):
    kerntap.install("11.8")
    output = kerntap.run("nvprof", "--csv", "-m", "ipc", *TEN_KERNELS).stderr
    assert calls(output) == {"kernel": 10}
    assert "======== Warning: " in output
    assert output.endswith("No events/metrics were profiled.\n")


def test_the_gpus_metrics_are_listed(kerntap):
    output = kerntap.run("nvprof", "--query-metrics").stdout
    assert output.startswith("Available Metrics:\n")
    assert re.search(r"^ +achieved_occupancy:  Achieved Occupancy$", output, re.MULTILINE)


def test_every_option_of_nvprofs_is_supported_or_named(kerntap):
    usage = subprocess.run([nvprof_files.program(), "--help"], capture_output=True, text=True, check=True)
    theirs = re.findall(r"^ {2,7}(?:-\w,  )?(--[\w-]+)( <)?", usage.stdout + usage.stderr, re.MULTILINE)
    assert len(theirs) > 65
    ours = re.findall(r"^ {2,6}(?:-\w, )?(--[\w-]+)", kerntap.run("nvprof", "--help").stdout, re.MULTILINE)
    for option, has_value in theirs:
        if option not in ours:
            words = [option, "on"] if has_value else [option]
            words[1:] = ["off"] if option in ["--aggregate-mode", "--concurrent-kernels"] else words[1:]
            output = kerntap.run("nvprof", "--quiet", *words, "true", status=None).stderr
            assert f"{' '.join(words)} is not supported" in output


def test_an_option_that_asks_for_what_is_done_anyway_is_accepted(kerntap):
    options = ["--unified-memory-profiling", "off", "--concurrent-kernels", "on", "--replay-mode", "kernel"]
    assert "Warning" not in kerntap.run("nvprof", *options, *TEN_KERNELS).stderr


def test_a_scope_without_metrics_is_named(kerntap):
    output = kerntap.run("nvprof", "--csv", "--kernels", "other", *TEN_KERNELS).stderr
    assert "--kernels has no effect" in output
    assert calls(output) == {"kernel": 10}


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("", 2, "no application was given"),
        ("-i missing", 2, "cannot read"),
        ("-i file -o other", 2, "-o applies only when running an application"),
        ("-i file echo", 125, "cannot be combined"),
        ("-s --print-gpu-trace echo", 125, "cannot be printed together"),
        ("-e all echo", 125, "--events all is not supported\n========   try: --metrics"),
        ("--bogus echo", 125, "--bogus"),
        ("-u minutes echo", 125, "minutes"),
        ("--log-file %z echo", 125, "--log-file"),
        ("--log-file no/folder echo", 125, "cannot write"),
        ("-m acheived_occupancy echo", 125, "achieved_occupancy"),
        ("--kernels :main:k:1 -m ipc echo", 125, "NVTX names of contexts and streams are not supported"),
        ("--kernels k:2 -m ipc echo", 125, "CONTEXT:STREAM:NAME:INVOCATION"),
        ("--kernels ::(:1 -m ipc echo", 125, "unclosed group"),
        ("--devices first -m ipc echo", 125, "comma-separated numbers"),
    ],
)
def test_bad_arguments_are_refused_before_the_program_starts(kerntap, arguments, status, message):
    finished = kerntap.run("nvprof", *arguments.split(), status=status)
    assert message in finished.stderr
    assert finished.stdout == ""
    assert kerntap.files() == []
