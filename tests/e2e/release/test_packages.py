"""What scripts/package built into the folder KERNTAP_PACKAGES, and installing from git."""

import os
import platform
import shutil
import subprocess
import sys
import tarfile
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from harness import BINARY, TEN_KERNELS, need
from interpreters import interpreter
from toolchain import ROOT

MANUALS = [
    "share/man/man1/kerntap.1",
    "share/bash-completion/completions/kerntap",
    "share/zsh/site-functions/_kerntap",
    "share/fish/vendor_completions.d/kerntap.fish",
]


def run(*command, env=None, **options):
    env = os.environ | {name: str(value) for name, value in (env or {}).items()}
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=900, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture
def packages():
    need(os.environ.get("KERNTAP_PACKAGES"), "KERNTAP_PACKAGES, the folder into which scripts/package built")
    return Path(os.environ["KERNTAP_PACKAGES"]).resolve()


def unpack(packages, architecture, folder):
    """Returns the tarball's binary."""
    (tarball,) = packages.glob(f"kerntap-*-linux-{architecture}.tar.gz")
    run("tar", "-xf", tarball, "--strip-components=1", "-C", folder)
    return folder / "bin" / "kerntap"


def check_installed(kerntap, binary):
    """It records with its embedded library. The fake computes nothing, so the demo gets no device and replays."""
    kerntap.bare([binary, "-o", "out.ktap", *TEN_KERNELS])
    assert kerntap.trace("out.ktap").calls == {"kernel": 10}
    shown = kerntap.bare([binary, "demo"], env={"FAKE_CUDA_INIT_ERROR": 100})
    assert "bias_relu" in shown.stdout + shown.stderr


def run_tests(binary, *arguments, env=None):
    env = {"KERNTAP": binary} | (env or {})
    print(run(sys.executable, "-m", "pytest", "-q", *arguments, env=env, cwd=ROOT / "tests" / "e2e"))


def test_pip_installs_the_wheel(kerntap, packages, tmp_path_factory):
    venv = tmp_path_factory.mktemp("venv")
    run(sys.executable, "-m", "venv", "--without-pip", venv)
    pip = [sys.executable, "-m", "pip", "--python", venv / "bin" / "python"]
    run(*pip, "install", "--no-index", "--find-links", packages, "kerntap")
    check_installed(kerntap, venv / "bin" / "kerntap")
    assert [name for name in MANUALS if "kerntap" not in (venv / name).read_text()] == []


def test_cargo_installs_from_git(kerntap, packages, tmp_path_factory):
    work = tmp_path_factory.mktemp("git")
    repository = work / "repository"
    shutil.copytree(ROOT, repository, ignore=shutil.ignore_patterns(".git", "target", "shared"))
    # Optimizing the library would take most of this test's time, and has no bearing on whether it installs.
    with (repository / "Cargo.toml").open("a") as manifest:
        for name in "inject", "ledger", "trace":
            manifest.write(f"[profile.inject.package.kerntap-{name}]\nopt-level = 0\n")
    git = ["git", "-C", repository, "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for words in ["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "Test"]:
        run(*git, *words)
    # A copy of what the tests' own build made of the dependencies saves minutes.
    unused = shutil.ignore_patterns("incremental", "*kerntap*")
    for name in "debug", "embedded":
        if (ROOT / "target" / name).is_dir():
            shutil.copytree(ROOT / "target" / name, work / "target" / name, ignore=unused)
    install = ["cargo", "install", "--locked", "--debug", "--git", repository.as_uri(), "--root", work / "installed"]
    run(*install, "--target-dir", work / "target", cwd=work)
    for name in "repository", "target":
        shutil.rmtree(work / name)
    check_installed(kerntap, work / "installed" / "bin" / "kerntap")


@pytest.mark.parametrize("architecture", ["x86_64", "aarch64"])
def test_the_tarball_holds_what_the_wheel_does(packages, architecture):
    (wheel_path,) = packages.glob(f"kerntap-*manylinux_2_17_{architecture}*.whl")
    (tarball_path,) = packages.glob(f"kerntap-*-linux-{architecture}.tar.gz")
    top = tarball_path.name.removesuffix(".tar.gz")
    data = top.split("-linux-")[0] + ".data"
    with zipfile.ZipFile(wheel_path) as wheel, tarfile.open(tarball_path) as tarball:
        for in_tarball, in_wheel in [("bin/kerntap", "scripts/kerntap"), *((name, f"data/{name}") for name in MANUALS)]:
            assert tarball.extractfile(f"{top}/{in_tarball}").read() == wheel.read(f"{data}/{in_wheel}")


def test_the_floor_check_sees_a_new_glibc_in_the_binary_and_in_its_library(packages, build, tmp_path):
    def refusal(binary):
        done = subprocess.run([ROOT / "scripts" / "package", "--check", binary], capture_output=True, text=True)
        assert done.returncode == 1
        return done.stderr

    assert f"{BINARY} needs glibc 2." in refusal(BINARY)
    binary = unpack(packages, platform.machine(), tmp_path)
    image = binary.read_bytes()
    start = image.index(b"\x7fELF\x02\x01\x01" + image[7:16] + b"\x03\x00" + image[18:20], 1)
    # This one calls the dlsym of the system's own glibc.
    newer = build.library("chain_link", '-DLABEL="one"').read_bytes()
    binary.write_bytes(image[:start] + newer + image[start + len(newer) :])
    assert f"the library in {binary} needs glibc 2." in refusal(binary)


def test_the_hooks_of_a_build_for_old_glibc_work_on_this_one(packages, tmp_path):
    run_tests(
        unpack(packages, platform.machine(), tmp_path),
        "recording/test_hooks.py",
        "-k",
        "dlsym or linked or lookups or seem_present",
    )


def test_aarch64_under_qemu(packages, tmp_path):
    need(shutil.which("qemu-aarch64") and shutil.which("aarch64-linux-gnu-gcc"), "qemu-user and gcc-aarch64-linux-gnu")
    interpreter("aarch64")
    layers = "attribution/test_layers.py::test_every_launch_has_its_model_and_dotted_path"
    halves = [
        ["recording/test_hooks.py", "attribution/test_lines.py", layers],
        ["recording/test_activity.py", "analysis/test_report.py::test_the_default_report_is_the_summary_as_text"],
    ]
    # Each test takes seconds there, so those that only vary the imitated release or the analysis are left to x86-64.
    varied = "free_threaded 11.8 12.9 11030 reused_handle no_python bad_timestamps good_timestamp"
    analysis = "generated_code python_c all_library_code inner_lines wherever_the_filters"
    chosen = f"not ({' or '.join([*varied.split(), *analysis.split()])})"
    binary = unpack(packages, "aarch64", tmp_path)
    env = {"KERNTAP_EMULATE": "aarch64", "KERNTAP_READER": BINARY}
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda half: run_tests(binary, *half, "-k", chosen, env=env), halves))
