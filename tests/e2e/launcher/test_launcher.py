"""Options, output files, exit statuses, and the reasons why nothing was recorded."""

import os
import socket

import pytest
from harness import TEN_KERNELS, python

MAKES_A_FILE = ["touch", "started"]


@pytest.mark.parametrize("prefix", [[], ["run"], ["--"], ["run", "--"]], ids=" ".join)
def test_the_default_output_is_named_for_host_and_launcher(kerntap, prefix):
    launcher = kerntap.start(*prefix, *TEN_KERNELS)
    run = launcher.finish()
    (name,) = kerntap.files()
    assert name.endswith(".ktap")
    assert socket.gethostname() in name
    assert str(launcher.pid) in name
    assert name in run.stderr
    assert kerntap.trace(name).calls == {"kernel": 10}


def test_output_patterns(kerntap):
    launcher = kerntap.start("-o", "%h-%p-%q{JOB}.ktap", *TEN_KERNELS, env={"JOB": "job7"})
    launcher.finish()
    assert kerntap.files() == [f"{socket.gethostname()}-{launcher.pid}-job7.ktap"]


def test_an_output_path_with_awkward_characters(kerntap):
    (kerntap.folder / "a b:c").mkdir()
    assert kerntap.record(TEN_KERNELS, output="a b:c/it's é.ktap").calls == {"kernel": 10}


def test_an_existing_output_is_refused_before_the_program_starts(kerntap):
    (kerntap.folder / "out.ktap").write_text("precious")
    run = kerntap.run("-o", "out.ktap", *MAKES_A_FILE, status=125)
    assert "out.ktap" in run.stderr
    assert "-f" in run.stderr
    assert kerntap.files() == ["out.ktap"]
    assert (kerntap.folder / "out.ktap").read_text() == "precious"


def test_f_replaces_the_output(kerntap):
    (kerntap.folder / "out.ktap").write_text("stale")
    assert kerntap.record(TEN_KERNELS, "-f").calls == {"kernel": 10}


def test_f_keeps_the_old_output_if_the_program_cannot_start(kerntap):
    (kerntap.folder / "out.ktap").write_text("precious")
    kerntap.run("-f", "-o", "out.ktap", "no-such-program", status=127)
    assert (kerntap.folder / "out.ktap").read_text() == "precious"


@pytest.mark.parametrize(
    "flags",
    [
        "--no-such-option",
        "--api some",
        "--delay soon",
        "--delay=-1",
        "--duration nan",
        "--profile-from-start maybe",
        "-o missing/out.ktap",
        "-o %q{UNSET}.ktap",
        "-o %q{HOME.ktap",
        "-f -o .",
    ],
)
def test_bad_options_start_nothing(kerntap, flags):
    run = kerntap.run(*flags.split(), *MAKES_A_FILE, status=125)
    assert run.stderr
    assert kerntap.files() == []


def test_options_end_at_the_command(kerntap):
    assert kerntap.run("echo", "-f", "-o", "x", "--help", "--").stdout == "-f -o x --help --\n"


def test_after_two_dashes_a_subcommand_is_a_program(kerntap):
    program = kerntap.folder / "report"
    program.write_text("#!/bin/sh\necho mine\n")
    program.chmod(0o755)
    assert kerntap.run("--", "report", env={"PATH": kerntap.folder}).stdout == "mine\n"


@pytest.mark.parametrize("status", [0, 1, 2, 42, 255])
def test_the_exit_status_is_the_programs(kerntap, status):
    program = python(f"gpu.launch('kernel'); gpu.sync(); sys.exit({status})")
    assert kerntap.record(program, status=status).calls == {"kernel": 1}


@pytest.mark.parametrize(("command", "status"), [("no-such-program", 127), ("./data", 126), ("/tmp", 126)])
def test_a_program_that_cannot_start(kerntap, command, status):
    (kerntap.folder / "data").write_text("not executable")
    assert command in kerntap.run(command, status=status).stderr
    assert kerntap.files() == ["data"]


def test_the_summary_goes_to_standard_error(kerntap):
    trace = kerntap.record(python("gpu.launch('my_kernel', count=1234); gpu.sync()"))
    assert trace.stdout == ""
    for text in "my_kernel", "1,234", "Fake GPU 0", "out.ktap":
        assert text in trace.stderr


def test_q_prints_nothing(kerntap):
    trace = kerntap.record(TEN_KERNELS, "-q")
    assert (trace.stdout, trace.stderr) == ("", "")
    assert trace.calls == {"kernel": 10}


def test_only_allowed_variables_are_recorded(kerntap):
    trace = kerntap.record(TEN_KERNELS, env={"API_TOKEN": "hunter2", "RANK": 3})
    assert trace.view("summary")["processes"][0]["rank"] == 3
    assert "hunter2" not in trace.render("summary", "json")


TRIES_CUDA = python("""
    try:
        gpu.init()
    except gpu.CudaError as error:
        print(error)
""")


def assert_explained(trace, note):
    assert trace.totals["kernels"] == 0
    assert trace.notes == [note]
    assert trace.shows_once(note)


@pytest.mark.parametrize("flags", [[], ["-q"]], ids=["loud", "quiet"])
class TestNothingRecorded:
    @pytest.mark.usefixtures("no_driver")
    def test_no_driver(self, kerntap, flags):
        trace = kerntap.record(TRIES_CUDA, *flags)
        assert trace.stdout == "35\n"
        assert_explained(trace, "no-driver")

    def test_cuda_never_used(self, kerntap, flags):
        trace = kerntap.record(["true"], *flags)
        assert_explained(trace, "cuda-never-used")
        notes = {note["id"]: note["message"] for note in trace.view("lines")["health"]["notes"]}
        assert "no GPU work" in notes["no-lines"]

    @pytest.mark.parametrize("late", [0, 1], ids=["before-injection", "after-injection"])
    def test_cuda_init_failed(self, kerntap, flags, late):
        env = {"FAKE_CUDA_INIT_ERROR": 100, "FAKE_CUDA_INIT_FAILS_LATE": late}
        trace = kerntap.record(TRIES_CUDA, *flags, env=env)
        assert trace.stdout == "100\n"
        assert_explained(trace, "cuda-init-failed")

    def test_no_gpu_work(self, kerntap, flags):
        assert_explained(kerntap.record(TRIES_CUDA, *flags), "no-gpu-work")

    @pytest.mark.parametrize("option", ["--profile-from-start off", "--delay 3600"])
    def test_window_never_opened(self, kerntap, flags, option):
        trace = kerntap.record(TEN_KERNELS, *option.split(), *flags)
        assert_explained(trace, "window-never-opened")
        assert option.split()[0] in trace.message("window-never-opened")

    def test_environment_scrubbed(self, kerntap, flags):
        assert_explained(kerntap.record(["env", "-i", "/bin/true"], *flags), "environment-scrubbed")

    def test_no_file_is_left_under_the_default_name(self, kerntap, flags):
        assert kerntap.run(*flags, "true").stderr
        assert kerntap.files() == []


def test_a_library_that_was_cut_short_is_unpacked_again(kerntap):
    kerntap.env["TMPDIR"] = str(kerntap.folder)
    kerntap.record(TEN_KERNELS)
    (library,) = kerntap.folder.glob(".kerntap-*/libkerntap.so")
    os.truncate(library, 4096)
    assert kerntap.record(TEN_KERNELS, "-f").calls == {"kernel": 10}


def test_the_debug_log_says_how_the_program_was_recorded(kerntap):
    assert "traced with CUPTI" not in kerntap.record(TEN_KERNELS, output="plain.ktap").stderr
    log = kerntap.record(TEN_KERNELS, env={"KERNTAP_LOG": "debug"}).stderr
    for fact in ["started as", "LD_PRELOAD", "traced with CUPTI", "Fake GPU 0"]:
        assert fact in log
