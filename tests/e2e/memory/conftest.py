import pytest
from toolchain import FAKE


@pytest.fixture(scope="session")
def allocator(build):
    """The stand-in for libc10_cuda. It binds its symbols at once, so its table of them is read-only, as in a wheel."""
    c10 = build.library("c10", "-Wl,-soname,libc10.so")
    helper = build.helper()
    link = [c10, helper, f"-Wl,-rpath,{c10.parent},-z,relro,-z,now"]
    return build.library("c10_cuda", f"-I{FAKE / 'helper'}", *link)


@pytest.fixture
def tensor_program(kerntap, allocator, write_program):
    """Like write_program, with faketensors imported as well. Its prelude takes three lines."""
    kerntap.env["FAKE_ALLOCATOR"] = str(allocator)

    def write(source):
        command = write_program(source)
        path = command[-1]
        path.write_text(path.read_text().replace("MS = ", "from faketensors import *; MS = ", 1))
        return command

    return write
