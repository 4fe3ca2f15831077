"""The manual's commands run as they are written, on the fake driver, and its links lead somewhere."""

import gzip
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import uuid

import pytest
from foreign_files import nsys_export, torch_trace
from harness import BINARY, PYTHON, need, python, wait_until
from images import PYTHON_MOUNT
from nvprof_files import Database
from toolchain import PROGRAMS, ROOT

PAGES = [
    ROOT / "README.md",
    ROOT / "CONTRIBUTING.md",
    *sorted((ROOT / "docs").glob("*.md")),
    ROOT / "tests/gpu/programs/everyday/README.md",
]
NEEDS_HARDWARE = re.compile(r"# needs (a GPU|several GPUs|a Jetson|a Slurm cluster)")
# These build or test kerntap itself, which would take the tests many minutes and start them again.
FOR_CONTRIBUTORS = re.compile(r"(\w+=\S+ )?(scripts/\w+|\.ci/run)")
# test_packages.py runs this one, with a copy of the build's dependencies.
FROM_GIT = "cargo install --locked --git URL"


def lines_of(page):
    return "".join(re.findall(r"^```sh\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)).splitlines()


def commands(page):
    lines = [line for line in lines_of(page) if not NEEDS_HARDWARE.search(line) and not FOR_CONTRIBUTORS.match(line)]
    return [re.sub(r" +#.*", "", line) for line in lines if line != FROM_GIT]


def program(kerntap, name, command):
    """It sets its own variables, as sudo and Docker would drop them."""
    path = kerntap.folder / name
    path.parent.mkdir(exist_ok=True)
    libraries = f"LD_LIBRARY_PATH={kerntap.env['LD_LIBRARY_PATH']}"
    packages = f"PYTHONPATH=${{PYTHONPATH:+$PYTHONPATH:}}{kerntap.env['PYTHONPATH']}"
    path.write_text(f'#!/bin/sh\n{libraries} {packages} exec {command} "$@"\n')
    path.chmod(0o755)


def provide(kerntap, text):
    """Makes the inputs that the commands name before any of them has written it."""
    folder, first = kerntap.folder, lambda name: re.search(rf"(-o )?{re.escape(name)}", text)
    for name in ["train.ktap", "before.ktap", "after.ktap", "node0.ktap", "traces"]:
        if first(name) and not first(name)[1]:
            outputs = {"node0.ktap": ["node0.ktap", "node1.ktap"], "traces": ["traces/0.ktap", "traces/1.ktap"]}
            (folder / "traces").mkdir(exist_ok=True)
            for rank, output in enumerate(outputs.get(name, [name])):
                kerntap.record([PYTHON, "-S", "train.py"], output=output, env={"RANK": rank})
    (folder / "log").mkdir()
    for name in ["trace.json", "log/0.json", "log/1.json"]:
        (folder / name).write_text(json.dumps(torch_trace(rank=int("1" in name))))
    (folder / "worker0.pt.trace.json.gz").write_bytes(gzip.compress((folder / "trace.json").read_bytes()))
    for name in ["before.sqlite", "after.sqlite"]:
        nsys_export(folder / name)
    if "old.nvvp" in text:
        with Database(folder / "old.nvvp") as database:
            database.device(0, "Tesla V100")
            database.kernel("gemm", 1000, 500, 1)


def made_concrete(request, kerntap, command):
    """The command with real things for its placeholders, and the variables that it needs."""
    folder, variables = kerntap.folder, {}
    if "sudo" in command:
        need(os.geteuid() == 0 and shutil.which("sudo"), "root, and sudo")
    if "PID" in command:
        target = kerntap.start_bare(python("while True: gpu.launch('k', 10**7); gpu.sync(); print(flush=True)"))
        wait_until(lambda: target.stdout)
        command = command.replace("PID", str(target.pid))
    if "IMAGE" in command or "CONTAINER" in command:
        need(not PYTHON.startswith("/usr/bin"), "a Python outside /usr, to mount")
        start_container, packages = request.getfixturevalue("start_container"), kerntap.env["PYTHONPATH"]
        options = ["--network=none", PYTHON_MOUNT, f"-v{folder}:{folder}", f"-v{packages}:{packages}", f"-w{folder}"]
        options.append(f"-ePATH={folder}/bin:/bin")
        command = command.replace("IMAGE", shlex.join([*options, request.getfixturevalue("image")]))
        if "CONTAINER" in command:
            # The containers of earlier commands are still running, so each has a file of its own.
            running = folder / f"running-{uuid.uuid4()}"
            loop = f"import fakegpu as gpu\nwhile True: gpu.launch('k', 10**7); gpu.sync(); open('{running}', 'w')"
            command = command.replace("CONTAINER", start_container(*options[1:], command=["python", "-c", loop]))
            wait_until(running.exists)
        command = command.replace("COMMAND", "program")
    if "kerntap-*" in command:
        need(os.environ.get("KERNTAP_PACKAGES"), "KERNTAP_PACKAGES, the folder into which scripts/package built")
        shutil.copytree(os.environ["KERNTAP_PACKAGES"], folder, dirs_exist_ok=True)
    if command.startswith("pip "):
        variables = os.environ | {"PATH": f"{os.path.dirname(sys.executable)}:/usr/bin:/bin", "PIP_TARGET": "installed"}
    if command == "kerntap demo":
        # The fake driver computes nothing, so the demo is given no device, and shows its recording.
        variables = {"FAKE_CUDA_INIT_ERROR": 100}
    return command, variables


@pytest.mark.parametrize("page", [page for page in PAGES if commands(page)], ids=lambda page: page.name)
def test_the_commands_succeed(request, kerntap, libraries, page):
    (kerntap.folder / "train.py").write_text((PROGRAMS / "generator.py").read_text() + "gpu.malloc(1 << 20)\n")
    program(kerntap, "bin/python", PYTHON)
    program(kerntap, "app", f"{PYTHON} train.py")
    (kerntap.folder / "bin/kerntap").symlink_to(BINARY)
    kerntap.env |= {"PATH": f"{kerntap.folder / 'bin'}:{kerntap.env['PATH']}", "HOME": str(kerntap.folder)}
    provide(kerntap, "\n".join(commands(page)))
    for written in commands(page):
        command, variables = made_concrete(request, kerntap, written)
        finished = kerntap.bare(["bash", "-c", command], env=variables, status=None)
        assert finished.status == 0, f"{written}\n{finished.stderr}"


def test_the_contributors_commands_exist_and_select_tests():
    expressions = set()
    for line in {line for page in PAGES for line in lines_of(page)}:
        if found := FOR_CONTRIBUTORS.match(line):
            assert os.access(ROOT / found[2], os.X_OK), line
            expressions.update(re.findall(r"scripts/test -k (\w+)", line))
    collect = [sys.executable, "-m", "pytest", "--collect-only", "-q"]
    tests = subprocess.run(collect, cwd=ROOT, capture_output=True, text=True, check=True).stdout
    assert expressions
    assert [expression for expression in expressions if expression not in tests] == []


def test_no_command_hides_from_these_tests():
    for page in PAGES:
        fences = re.findall(r"^ *```(.*)", page.read_text(), re.MULTILINE)
        assert set(fences[::2]) <= {"sh", "text", "python", "sql", "rust", "json"}, page.name
        prose = re.sub(r"^```.*?^```", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)
        assert not re.findall(r"\n\n {4}\S.*", prose), page.name
        assert [line for line in lines_of(page) if "# needs" in line and not NEEDS_HARDWARE.search(line)] == []


def test_the_options_in_inline_commands_exist(kerntap):
    subcommands = re.findall(r"^  (\w+)  ", kerntap.run("--help").stdout, re.MULTILINE)
    helps = {name: kerntap.run("help", name).stdout for name in subcommands if name != "help"}
    for page in PAGES:
        for words in map(str.split, re.findall(r"`kerntap ([^`]+)`", page.read_text())):
            subcommand, words = (words[0], words[1:]) if words[0] in helps else ("run", words)
            own = " ".join(words).split("python")[0].split("docker")[0]
            for option in re.findall(r"(?<!\S)--[a-z][\w-]+", own):
                assert option in helps[subcommand], f"{page.name}: kerntap {subcommand} {option}"


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_links_lead_to_a_file_and_a_heading():
    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.is_file(), f"{page.name}: {path}"
            assert not anchor or anchor in anchors(target), f"{page.name}: {path}#{anchor}"
