"""`kerntap doctor`, on the fake driver and made-up machines."""

import json
import shutil

import pytest
from harness import BINARY, PYTHON, TEN_KERNELS
from sysroot import EVERY_CAPABILITY, PERFMON, SYS_ADMIN, SYS_PTRACE, USER, Sysroot

IDS = ["driver", "gpu", "cupti", "tracing", "counters", "ptrace", "container", "jetson", "dla", "wsl"]


@pytest.fixture(autouse=True)
def machine(kerntap):
    return Sysroot(kerntap)


class Report:
    def __init__(self, kerntap, *flags, binary=BINARY, launcher=(), **env):
        report = json.loads(kerntap.bare([*launcher, binary, "doctor", "--format", "json", *flags], env=env).stdout)
        assert (report["schema"], report["view"]) == (1, "doctor")
        self.rows = report["rows"]
        assert [name for name in dict.fromkeys(row["id"] for row in self.rows) if name != "cupti-unused"] == IDS

    def __getitem__(self, name):
        (row,) = [row for row in self.rows if row["id"] == name]
        return row

    def says(self, name, status, words="", remedy=None):
        row = self[name]
        assert row["status"] == status, row
        assert words in row["message"], row
        assert remedy is None or any(remedy in text for text in row["remedies"]), row

    @property
    def unused(self):
        return {row["path"]: row["message"] for row in self.rows if row["id"] == "cupti-unused"}


def place(library, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    return str(shutil.copy(library, path))


def test_a_working_machine(kerntap, build, machine):
    machine.driver("580.65.06", admin_only=0)
    report = Report(kerntap, FAKE_CUDA_DEVICES=2)
    assert {row["status"] for row in report.rows} == {"ok", "info"}
    report.says("driver", "ok", "release 580.65.06, for CUDA 13.0")
    assert (report["driver"]["path"], report["cupti"]["path"]) == (str(build.driver()), str(build.cupti()))
    assert [row["message"][:13] for row in report.rows if row["id"] == "gpu"] == ["0: Fake GPU 0", "1: Fake GPU 1"]
    assert kerntap.files() == ["sysroot"]


def test_the_text_has_the_same_lines_and_is_inert(kerntap, machine):
    machine.jetson()
    machine.write("/proc/device-tree/model", "board\x1b[2J\n</script>\x9b")
    lines = iter(kerntap.run("doctor").stdout.splitlines())
    for row in Report(kerntap).rows:
        line = next(lines)
        assert line.split()[:2] == [row["id"], row["status"]]
        assert line.isprintable()
        assert [next(lines).strip() for _ in row["remedies"]] == [f"try: {remedy}" for remedy in row["remedies"]]
    assert not {"<", "\x9b"} & set(kerntap.run("doctor", "--format", "json").stdout)


@pytest.mark.usefixtures("no_driver")
def test_without_a_driver_the_rest_is_unknown(kerntap, machine):
    report = Report(kerntap)
    report.says("driver", "missing", "libcuda.so.1", "installing NVIDIA's driver")
    assert {report[name]["status"] for name in ("gpu", "cupti", "tracing", "counters")} == {"unknown"}
    machine.write("/.dockerenv")
    Report(kerntap).says("driver", "missing", remedy="--gpus all")
    machine.jetson()
    Report(kerntap).says("driver", "missing", remedy="docker run --runtime nvidia")


@pytest.mark.usefixtures("no_driver")
@pytest.mark.parametrize(
    "folder",
    ["/usr/lib/aarch64-linux-gnu/tegra", "/usr/lib/aarch64-linux-gnu/nvidia", "/opt/nvidia/l4t-gpu-libs/nvgpu"],
)
def test_a_jetson_driver_that_the_loader_misses_is_pointed_out(kerntap, build, machine, folder):
    machine.jetson()
    machine.copy(build.driver(), f"{folder}/libcuda.so.1")
    Report(kerntap).says("driver", "missing", remedy=f"export LD_LIBRARY_PATH={folder}$")


def test_a_driver_that_does_not_start(kerntap):
    report = Report(kerntap, FAKE_CUDA_INIT_ERROR=100, CUDA_VISIBLE_DEVICES="")
    report.says("driver", "ok")
    report.says("gpu", "missing", "error 100", "unset CUDA_VISIBLE_DEVICES")
    report.says("tracing", "unknown", "no GPU can be used")


@pytest.mark.parametrize("release", ["13.0", "11.8"])
def test_the_choice_among_wheels_and_a_toolkit_is_explained_and_is_that_of_a_run(kerntap, build, machine, release):
    """Scenario 25, with kerntap in the virtualenv as pip puts it there."""
    kerntap.install(release, cupti=False)
    venv = kerntap.folder / "venv"
    kerntap.bare([PYTHON, "-m", "venv", "--without-pip", venv])
    (packages,) = venv.glob("lib/python*/site-packages")
    wheel_13 = place(build.cupti(), packages / "nvidia/cu13/lib/libcupti.so.13")
    wheel_12 = place(build.cupti(), packages / "nvidia/cuda_cupti/lib/libcupti.so.12")
    toolkit = machine.copy(build.cupti("11.8"), "/usr/local/cuda-11.8/extras/CUPTI/lib64/libcupti.so.11.8")
    (machine.root / "usr/local/cuda").symlink_to("cuda-11.8")
    toolkit = toolkit.replace("cuda-11.8", "cuda")

    report = Report(kerntap, binary=place(BINARY, venv / "bin/kerntap"))
    report.says("tracing", "ok")
    if release == "13.0":
        chosen, why = wheel_13, "newest one in a Python package"
        unused = {wheel_12: "at least as new", toolkit: "is preferred to one in a toolkit"}
    else:
        chosen, why = toolkit, "newest one in a toolkit"
        unused = dict.fromkeys([wheel_13, wheel_12], "newer than the driver's CUDA 11")
    report.says("cupti", "ok", why)
    assert report["cupti"]["path"] == chosen
    assert report.unused.keys() == unused.keys()
    assert all(words in report.unused[path] for path, words in unused.items())

    assert Report(kerntap, PATH=f"{venv}/bin:/usr/bin")["cupti"]["path"] == chosen
    trace = kerntap.record([venv / "bin/python", "-c", TEN_KERNELS[-1]], env={"FAKE_CUPTI_LOG": "loaded"})
    assert trace.health["mode"] == "trace"
    assert (kerntap.folder / "loaded").read_text().splitlines() == [chosen]


def test_a_broken_cupti_is_passed_over_and_without_any_sampling_is_tried(kerntap, machine):
    kerntap.install(cupti=False)
    broken = machine.write("/opt/cuda/lib64/libcupti.so.13", "cut short")
    report = Report(kerntap)
    if report["cupti"]["status"] == "ok":
        pytest.skip("needs a machine without a libcupti")
    assert "too short" in report.unused[str(broken)]
    broken.unlink()
    report = Report(kerntap)
    report.says("cupti", "missing", "no libcupti was found", "pip install nvidia-cuda-cupti")
    report.says("tracing", "missing", "samples instead, and sampling timed a trial kernel")


@pytest.mark.parametrize("knobs", [{"FAKE_CUPTI_FATAL": 35}, {"FAKE_CUPTI_FAIL": "cuptiActivityEnable"}])
def test_tracing_is_really_tried(kerntap, knobs):
    report = Report(kerntap, FAKE_CUPTI_FAIL_CODE=35, **knobs)
    report.says("cupti", "ok")
    report.says("tracing", "denied", "samples instead, and sampling timed", "kerntap --sudo COMMAND")


def test_a_cupti_that_loses_the_records_does_not_pass(kerntap):
    Report(kerntap, FAKE_CUPTI_FAIL="cuptiActivityGetNextRecord").says("tracing", "failed")


def test_a_crash_and_a_hang_are_survived(kerntap, build):
    report = Report(kerntap, FAKE_CUPTI_CRASH="cuptiGetVersion")
    report.says("gpu", "ok")
    report.says("cupti", "failed", "libcupti.so.13 crashed with SIGSEGV")
    report.says("tracing", "failed", "SIGSEGV", "--mode sample")
    report = Report(kerntap, "--timeout", "2", FAKE_CUPTI_HANG="cuptiSubscribe")
    assert report["cupti"]["path"] == str(build.cupti())
    report.says("tracing", "failed", "did not respond within 2s")


def test_counters_for_admins_deny_nothing_else(kerntap, machine):
    """Scenario 23."""
    machine.driver("580.65.06", admin_only=1)
    report = Report(kerntap)
    assert [row["id"] for row in report.rows if row["status"] not in ("ok", "info")] == ["counters"]
    report.says("counters", "denied", "RmProfilingAdminOnly: 1", "kerntap --sudo")
    report.says("counters", "denied", remedy="NVreg_RestrictProfilingToAdminUsers=0")
    trace = kerntap.record(TEN_KERNELS)
    assert (trace.health["mode"], trace.totals["kernel_ns"], trace.notes) == ("trace", 10_000, [])


@pytest.mark.parametrize(
    ("release", "capabilities", "uid_map", "status"),
    [
        ("535.54.03", SYS_ADMIN, "0 0 4294967295", "ok"),
        ("535.54.03", PERFMON, "0 0 4294967295", "denied"),
        ("565.57.01", PERFMON, "0 0 4294967295", "ok"),
        ("565.57.01", 0, "0 0 4294967295", "denied"),
        ("565.57.01", EVERY_CAPABILITY, "0 1000 1", "denied"),
    ],
)
def test_counters_for_root_in_a_container(kerntap, machine, release, capabilities, uid_map, status):
    machine.driver(release, admin_only=1)
    machine.become(0, capabilities)
    machine.write("/proc/self/uid_map", uid_map)
    machine.write("/.dockerenv")
    report = Report(kerntap)
    report.says("container", "info", "Docker")
    report.says("counters", status, remedy="docker run --cap-add SYS_ADMIN" if status == "denied" else None)


@pytest.mark.parametrize(
    ("scope", "capabilities", "status", "remedy"),
    [
        (0, 0, "ok", None),
        (1, 0, "denied", f"sudo {BINARY} attach PID"),
        (2, 0, "denied", f"sudo {BINARY} attach PID"),
        (2, SYS_PTRACE, "ok", None),
        (3, SYS_PTRACE, "denied", "kerntap COMMAND"),
    ],
)
def test_ptrace(kerntap, machine, scope, capabilities, status, remedy):
    machine.become(USER, capabilities)
    machine.write("/proc/sys/kernel/yama/ptrace_scope", f"{scope}\n")
    Report(kerntap).says("ptrace", status, remedy=remedy)


def test_a_seccomp_filter_against_ptrace_is_seen(kerntap, build):
    Report(kerntap, launcher=[build.standalone("without_ptrace")]).says("ptrace", "denied", "seccomp")


@pytest.mark.parametrize(("major", "revision", "jetpack"), [(32, "7.6", 4), (36, "4.3", 6), (99, "1.0", "unknown")])
def test_a_jetson_and_its_release(kerntap, machine, major, revision, jetpack):
    machine.jetson(major, revision)
    machine.dla("bus@0/13e00000.host1x/15880000.nvdla0")
    report = Report(kerntap)
    report.says("jetson", "info", f"Orin Developer Kit, L4T {major}.{revision}, JetPack {jetpack}")
    report.says("dla", "ok", "core 0")
    report.says("tracing", "denied", "cannot open /dev/nvgpu/igpu0/dbg", "kerntap --sudo")
    report.says("counters", "denied", remedy="usermod -aG debug")
    machine.become(0, EVERY_CAPABILITY)
    assert {row["status"] for row in Report(kerntap).rows} == {"ok", "info"}


def test_wsl(kerntap, machine):
    machine.write("/proc/sys/kernel/osrelease", "4.4.0-19041-Microsoft\n")
    Report(kerntap).says("wsl", "failed", "WSL 1", "--set-version")
    machine.write("/proc/sys/kernel/osrelease", "5.15.167.4-microsoft-standard-WSL2\n")
    machine.write("/dev/dxg")
    report = Report(kerntap)
    report.says("wsl", "ok", "WSL 2")
    report.says("counters", "unknown", remedy="NVIDIA Control Panel")


def test_under_sudo_the_made_up_machine_is_ignored(kerntap, machine):
    machine.jetson(99, "1.0")
    assert "L4T 99" not in Report(kerntap, SUDO_UID=USER)["jetson"]["message"]
