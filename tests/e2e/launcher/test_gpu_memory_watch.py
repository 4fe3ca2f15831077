"""The launcher reads the GPUs' used memory from NVML."""

import textwrap
from pathlib import Path

import pytest
from harness import TEN_KERNELS, python
from records import device_usages

GB = 1 << 30
FIRST_GPU, SECOND_GPU = (bytes([1, index]).ljust(16, b"\0") for index in range(2))

PRELUDE = """
def wait_for_readings(count):
    taken = lambda: os.path.getsize("readings") if os.path.exists("readings") else 0
    wanted = taken() + count
    while taken() < wanted:
        time.sleep(0.01)

def use(*numbers):
    with open("draft", "w") as file:
        print(*numbers, file=file)
    os.replace("draft", "usage")
    wait_for_readings(4)
"""


def program(source):
    return python(PRELUDE + textwrap.dedent(source))


@pytest.fixture
def nvml(kerntap, build):
    kerntap.env["LD_LIBRARY_PATH"] += f":{build.nvml().parent}"
    kerntap.env |= {"FAKE_NVML_USAGE": "usage", "FAKE_NVML_READINGS": "readings"}
    (kerntap.folder / "usage").write_text(f"{GB} 7 {GB}")


def test_each_level_is_kept_with_its_first_and_last_reading(kerntap, nvml):
    source = f"""
        wait_for_readings(3)
        gpu.launch("kernel")
        use({5 * GB}, 7, {GB}, 8, {4 * GB})
        use({2 * GB})
    """
    found = device_usages(kerntap.record(program(source), "-q").path)
    first = found[FIRST_GPU]
    assert first["boot_id"] == Path("/proc/sys/kernel/random/boot_id").read_bytes().strip()
    assert (first["before"], found[SECOND_GPU]["before"]) == (GB, 0)
    values = [(reading["used"], reading["processes"]) for reading in first["readings"]]
    # A reading that is taken while the usage changes may mix two levels, and is not confirmed.
    confirmed = [value for value in values if values.count(value) > 1]
    assert confirmed == [(GB, [(7, GB)])] * 2 + [(5 * GB, [(8, 4 * GB), (7, GB)])] * 2 + [(2 * GB, [])] * 2
    times = [time for reading in first["readings"] for time in reading["during"]]
    assert times == sorted(times)
    assert [reading["used"] for reading in found[SECOND_GPU]["readings"]] == [0, 0]


@pytest.mark.parametrize("flags", [[], ["--delay", "0.1"]])
def test_a_first_reading_after_cuda_has_started_does_not_count_as_before(kerntap, nvml, flags):
    # Opening a pipe waits for its other end, which holds up the first reading.
    source = f"""
        gpu.init()
        with open("pipe", "w") as pipe:
            os.replace("usage", "pipe")
            print({3 * GB}, file=pipe)
        wait_for_readings(3)
    """
    kerntap.bare(["mkfifo", "pipe"])
    trace = kerntap.record(program(source), "-q", *flags, env={"FAKE_NVML_USAGE": "pipe"})
    usage = device_usages(trace.path)[FIRST_GPU]
    assert (usage["before"], usage["readings"][0]["used"]) == (None, 3 * GB)


@pytest.mark.parametrize("function", ["nvmlInit_v2", "nvmlDeviceGetMemoryInfo_v2"])
def test_a_call_that_hangs_holds_nothing_up(kerntap, nvml, function):
    command = python("gpu.launch('kernel', count=10); gpu.sync(); time.sleep(0.3); sys.exit(3)")
    trace = kerntap.record(command, status=3, env={"FAKE_NVML_HANG": function})
    assert "10 kernels" in trace.stderr
    assert device_usages(trace.path) == {}


def test_no_memory_does_not_use_nvml(kerntap, nvml):
    trace = kerntap.record(python("gpu.launch('kernel'); time.sleep(0.3)"), "--no-memory")
    assert device_usages(trace.path) == {}
    assert "readings" not in kerntap.files()


def test_an_nvml_that_does_not_load_is_passed_over_in_silence(kerntap):
    (kerntap.folder / "libnvidia-ml.so.1").touch()
    kerntap.env["LD_LIBRARY_PATH"] += f":{kerntap.folder}"
    trace = kerntap.record(TEN_KERNELS)
    assert device_usages(trace.path) == {}
    assert "nvml" not in trace.stderr.lower()
