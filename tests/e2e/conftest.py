import resource
import shutil
import signal
import textwrap

import pytest

pytest.register_assert_rewrite("advice_cases", "consumers", "harness", "images", "interpreters")

from advice_cases import kept_promise, simulate  # noqa: E402, F401
from harness import PYTHON, Kerntap  # noqa: E402
from images import contents, image, start_container  # noqa: E402, F401
from toolchain import FAKE, PROGRAMS, Toolchain  # noqa: E402


@pytest.fixture(scope="session", autouse=True)
def no_core_files():
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))


@pytest.fixture(scope="session", autouse=True)
def terminal_signals():
    """A background job or one under nohup starts with these ignored, and would pass that on to every program."""
    signal.signal(signal.SIGHUP, signal.SIG_DFL)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGQUIT, signal.SIG_DFL)


LONGEST = ["test_cargo_installs_from_git", "test_aarch64_under_qemu", "test_all_is_counted_and", "test_ten_million"]


def pytest_collection_modifyitems(items):
    """Each of the four workers starts on its own quarter of the tests, with one of those that take minutes."""
    # The tests of try take long too, and would otherwise be left for one worker at the end.
    items.sort(key=lambda item: item.path.parent.name != "trials")
    longest = [item for name in LONGEST for item in items if item.name.startswith(name)]
    items[:] = [item for item in items if item not in longest]
    total = len(items) + len(longest)
    for quarter, item in enumerate(longest):
        items.insert(quarter * -(-total // len(LONGEST)), item)


@pytest.fixture(scope="session")
def build():
    return Toolchain()


@pytest.fixture(scope="session")
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("home")


@pytest.fixture
def kerntap(build, tmp_path, home):
    runner = Kerntap(build, tmp_path, home)
    yield runner
    runner.close()


@pytest.fixture(params=["trace", "sample"])
def mode(request, kerntap):
    """Runs the test twice: with CUPTI, and on the hooks alone."""
    if request.param == "sample":
        kerntap.env["KERNTAP_CUPTI"] = "none"
    return request.param


@pytest.fixture
def no_driver(kerntap):
    kerntap.install(driver=False, cupti=False)
    load = [PYTHON, "-c", "import ctypes; ctypes.CDLL('libcuda.so.1')"]
    if kerntap.bare(load, status=None).status == 0:
        pytest.skip("needs a machine without an NVIDIA driver")


@pytest.fixture(scope="session")
def site_packages(tmp_path_factory):
    """fakegpu and the libraries of the test programs, in a folder whose frames kerntap takes for a library's."""
    folder = tmp_path_factory.mktemp("environment") / "site-packages"
    shutil.copytree(PROGRAMS / "libraries", folder)
    shutil.copy(FAKE / "helper" / "fakegpu.py", folder)
    return folder


@pytest.fixture
def libraries(kerntap, site_packages):
    kerntap.env["PYTHONPATH"] = str(site_packages)


@pytest.fixture
def write_program(kerntap, libraries):
    """Writes train.py, with fakegpu and the stand-in torch imported. Returns a command that ends in its path."""

    def write(source):
        path = kerntap.folder / "train.py"
        prelude = "import ctypes, gc, time, torch, fakegpu as gpu\nfrom torch import nn\nMS = 1_000_000\n"
        path.write_text(prelude + textwrap.dedent(source) + "\ngpu.sync()\n")
        return [PYTHON, "-S", path]

    return write


@pytest.fixture(scope="session")
def allocations(build):
    """The path of the library that has allocate_for."""
    return build.library("allocations", build.helper())
