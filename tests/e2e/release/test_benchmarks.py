"""The benchmarks that need no PyTorch run on the fake driver, and so does the floor. No time is judged."""

import re

import pytest
from harness import BINARY, PYTHON, TEN_KERNELS
from toolchain import PROGRAMS, ROOT, compile_once, digest

BENCH = ROOT / "scripts" / "bench"


def bench(kerntap, name, *arguments, **options):
    return kerntap.bare([PYTHON, BENCH, name, "--kerntap", BINARY, *arguments], **options)


def test_the_soak_counts_eager_and_graph_kernels_from_eight_threads(kerntap):
    output = bench(kerntap, "soak", "--kernels", "16000").stdout
    assert output.startswith("16,000 kernels")
    assert "GPU memory after each tenth, MB: 0.0" in output
    assert "the counts are exact" in output


def test_the_soak_says_why_a_recording_has_no_kernels(kerntap):
    refusal = bench(kerntap, "soak", "--kernels", "8000", env={"KERNTAP_CUPTI": "none"}, status=1).stderr
    assert "is not a full recording" in refusal
    assert "KERNTAP_CUPTI is set to none" in refusal


@pytest.mark.parametrize("how", [[], ["--graph"]])
def test_the_long_run_counts_every_kernel_and_finds_its_steps(kerntap, how):
    output = bench(kerntap, "long", "--steps", "50", *how).stdout
    assert output.startswith("17,100 kernels")
    assert "report of 50 listed steps" in output


def test_the_report_is_measured_on_a_recording_from_the_fake_script(kerntap):
    kerntap.install(driver=False, cupti=False)
    record = [BINARY, "-o", "large.ktap", PYTHON, PROGRAMS / "long_run.py", "2000"]
    kerntap.bare([ROOT / "scripts" / "fake", *record])
    assert kerntap.trace("large.ktap").totals["kernels"] == 2000
    assert "large.ktap" in bench(kerntap, "report", "large.ktap").stdout


def test_the_start_is_measured_with_and_without_cuda(kerntap):
    rows = bench(kerntap, "start", "--seconds", "0").stdout.splitlines()[1:]
    names = [re.split(" {2,}", row)[0] for row in rows]
    assert names == ["no CUDA", "no CUDA, as a child", "CUDA, trace", "CUDA, sample"]


def test_the_floor_gets_cuptis_records(kerntap, build):
    source = ROOT / "scripts" / "benchmark" / "floor.c"
    flags = ["-shared", "-fPIC", *build.includes("13.0"), source, build.cupti()]
    floor = compile_once(build.folder / "floor" / f"{digest([source])}.so", flags)
    stderr = kerntap.bare(TEN_KERNELS, env={"CUDA_INJECTION64_PATH": floor}).stderr
    assert re.fullmatch(r"floor: [1-9]\d* bytes of records\n", stderr)
