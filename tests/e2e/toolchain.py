"""Builds the fake CUDA libraries and the test programs into target/e2e/, cached by content."""

import hashlib
import importlib.metadata
import os
import re
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
FAKE = ROOT / "tests" / "fake"
PROGRAMS = ROOT / "tests" / "programs"
CACHE = ROOT / "target" / "e2e"

# The tests then build for aarch64, and run kerntap and the programs under qemu-user.
EMULATED = os.environ.get("KERNTAP_EMULATE") == "aarch64"
COMPILER = "aarch64-linux-gnu-gcc" if EMULATED else "cc"

# NVIDIA's packages of earlier releases, which scripts/test keeps apart because their files collide.
OLDER_HEADERS = {release: Path(sys.prefix) / "cuda-headers" / release for release in ["11.8", "12.9"]}
HEADER_PACKAGES = ["nvidia-cuda-cupti", "nvidia-cuda-runtime", "nvidia-cuda-crt", "nvidia-nvtx"]
C_FLAGS = ["-std=gnu11", "-D_GNU_SOURCE", "-O2", "-g", "-Wall", "-Wextra", "-Werror", "-pthread"]

# The releases that the fake imitates: cuDriverGetVersion, cuptiGetVersion and CUPTI's file name.
# Each is a build of its own, because an old library lacks symbols.
RELEASES = {
    "13.0": (13000, 130001, "libcupti.so.13"),
    "12.9": (12090, 28, "libcupti.so.12"),
    "11.8": (11080, 18, "libcupti.so.11.8"),
    "10.2": (10020, 12, "libcupti.so.10.2"),
}

# By major version, the package that has ptxas, and its folder of programs.
ASSEMBLERS = {
    12: ("nvidia-cuda-nvcc-cu12", "nvidia/cuda_nvcc/bin"),
    13: ("nvidia-cuda-nvcc", "nvidia/cu13/bin"),
}

# The lists of names that the fake CUPTI includes: file, header, and what to take from it.
NAME_TABLES = [
    ("driver_names.inc", "cupti_driver_cbid.h", r"CUPTI_DRIVER_TRACE_CBID_(\w*cu\w+)\s*="),
    ("runtime_names.inc", "cupti_runtime_cbid.h", r"CUPTI_RUNTIME_TRACE_CBID_(\w*cu\w+)\s*="),
    ("result_names.inc", "cupti_result.h", r"(CUPTI_SUCCESS|CUPTI_ERROR_\w+)\s*="),
]


def digest(paths, *extra):
    hasher = hashlib.sha256(repr(extra).encode())
    for path in sorted(paths):
        hasher.update(path.name.encode() + path.read_bytes())
    return hasher.hexdigest()[:16]


def compile_once(output, arguments, compiler=COMPILER):
    """Compiles unless `output` exists. An interrupted build leaves nothing under that name."""
    if not output.exists():
        output.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=output.parent) as scratch:
            partial = Path(scratch) / output.name
            command = [compiler, *C_FLAGS, *arguments, "-o", partial]
            subprocess.run(command, check=True, timeout=300)
            os.replace(partial, output)
    return output


class Toolchain:
    """Each method builds one thing on first use and returns its path."""

    def __init__(self):
        packages = [importlib.metadata.distribution(name) for name in HEADER_PACKAGES]
        self.headers = Path(packages[0].locate_file("nvidia/cu13/include"))
        sources = [Path(__file__), *FAKE.rglob("*.[ch]"), FAKE / "exports.map"]
        self.folder = CACHE / digest(sources, COMPILER, [package.version for package in packages])

    def driver(self, release="13.0"):
        version, _, _ = RELEASES[release]
        output = self.folder / release / "driver" / "libcuda.so.1"
        return self._fake_library(output, "driver", f"-DFAKE_CUDA_VERSION={version}")

    def cupti(self, release="13.0"):
        _, version, name = RELEASES[release]
        output = self.folder / release / "cupti" / name
        flags = [f"-DFAKE_CUPTI_VERSION={version}", f"-I{self._name_tables()}"]
        # The records are laid out by the release's own headers.
        source = FAKE / "cupti" / "records.c"
        records = compile_once(
            self.folder / release / "records.o", ["-c", "-fPIC", *self.includes(release), flags[0], source]
        )
        return self._fake_library(output, "cupti", records, *flags, without=source)

    def nvml(self):
        return self._fake_library(self.folder / "nvml" / "libnvidia-ml.so.1", "nvml")

    def includes(self, release):
        """The flags for a release's real headers. 10.2 has none on PyPI, and borrows the newest."""
        if release not in OLDER_HEADERS:
            return ["-isystem", self.headers]
        folders = sorted(OLDER_HEADERS[release].glob("nvidia/*/include"))
        assert folders, f"{OLDER_HEADERS[release]} is missing: scripts/test installs it"
        return [flag for folder in folders for flag in ["-isystem", folder]]

    def emulator(self):
        return self.standalone("emulate", "-static", compiler="cc")

    def helper(self):
        runtime = self._fake_library(self.folder / "lib" / "libcudart.so.13", "runtime")
        return self._fake_library(runtime.with_name("libfakegpu.so"), "helper", runtime)

    def program(self, name, *flags):
        """tests/programs/NAME.c, which may call gpu.h. It finds libraries by LD_LIBRARY_PATH."""
        helper = self.helper()
        link = ["-Wl,--as-needed", helper, f"-Wl,-rpath-link,{helper.parent}", "-ldl"]
        includes = ["-isystem", self.headers, f"-I{FAKE / 'helper'}"]
        return self.standalone(name, *includes, *link, *flags)

    def library(self, name, *flags):
        """tests/programs/NAME.c as a shared library, libNAME.so."""
        flags = ["-shared", "-fPIC", "-isystem", self.headers, *flags, "-ldl"]
        return self.standalone(name, *flags, output=f"lib{name}.so")

    def standalone(self, name, *flags, compiler=COMPILER, output=None):
        """tests/programs/NAME.c with nothing but the given flags."""
        source = PROGRAMS / f"{name}.c"
        key = digest([source, *PROGRAMS.glob("*.h")], compiler, flags)
        path = self.folder / "programs" / key / (output or name)
        return compile_once(path, [source, *flags], compiler)

    def cubin(self, source, target, release=13, separately=False):
        """PTX, assembled by the real ptxas. `separately` keeps device functions apart, as `nvcc -rdc` does."""
        name, folder = ASSEMBLERS[release]
        package = importlib.metadata.distribution(name)
        tools = Path(package.locate_file(folder))
        output = CACHE / "cubins" / f"{target}-{digest([], source, package.version, separately)}.cubin"
        if not output.exists():
            output.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=output.parent) as scratch:
                (Path(scratch) / "in.ptx").write_text(source)
                steps = [("ptxas", "in.ptx", "-o", "out.cubin")]
                if separately:
                    steps = [("ptxas", "-c", "in.ptx", "-o", "in.cubin"), ("nvlink", "in.cubin", "-o", "out.cubin")]
                for tool, *arguments in steps:
                    subprocess.run([tools / tool, f"-arch={target}", *arguments], cwd=scratch, check=True, timeout=300)
                os.replace(Path(scratch) / "out.cubin", output)
        return output

    def fatbin(self, cubins, compression):
        """The cubins, by architecture, packed by the real fatbinary."""
        name, folder = ASSEMBLERS[13]
        tool = Path(importlib.metadata.distribution(name).locate_file(folder)) / "fatbinary"
        flags = [] if compression == "none" else ["--compress-all", f"--compress-mode={compression}"]
        images = [f"--image3=kind=elf,sm={architecture},file={path}" for architecture, path in cubins.items()]
        with tempfile.NamedTemporaryFile() as output:
            subprocess.run([tool, f"--create={output.name}", "-64", *flags, *images], check=True, timeout=300)
            return Path(output.name).read_bytes()

    def _fake_library(self, output, folder, *flags, without=None):
        # As in NVIDIA's libraries, -Bsymbolic keeps a preload from seeing internal calls.
        link = f"-Wl,-Bsymbolic,-soname,{output.name},--version-script,{FAKE / 'exports.map'}"
        sources = sorted(set((FAKE / folder).glob("*.c")) - {without})
        common = ["-shared", "-fPIC", "-isystem", self.headers, link]
        return compile_once(output, [*common, *sources, *flags, "-ldl"])

    def _name_tables(self):
        folder = self.folder / "generated"
        folder.mkdir(parents=True, exist_ok=True)
        # One of NVIDIA's headers includes C++'s <string>, and uses nothing of it.
        (folder / "string").touch()
        for table, header, pattern in NAME_TABLES:
            if not (folder / table).exists():
                names = re.findall(pattern, (self.headers / header).read_text())
                partial = folder / f"{table}.{os.getpid()}"
                partial.write_text("".join(f"NAME({name})\n" for name in names))
                partial.replace(folder / table)
        return folder


if __name__ == "__main__":
    # For a shell to evaluate, so that its commands run on the fake driver.
    toolchain = Toolchain()
    libraries = [toolchain.helper(), toolchain.driver("13.0"), toolchain.cupti("13.0")]
    print("export LD_LIBRARY_PATH=" + shlex.quote(":".join(str(library.parent) for library in libraries)))
    print("export PYTHONPATH=" + shlex.quote(f"{FAKE / 'helper'}:{PROGRAMS / 'libraries'}"))
