"""No marker follows a kernel whose machine code lets a programmatic dependent launch start early."""

import ptx
import pytest
from harness import python


@pytest.mark.parametrize(
    ("target", "separately"), [("sm_90", False), ("sm_90", True), ("sm_100a", False), ("sm_120a", False)]
)
def test_the_trigger_is_found_in_a_kernel_and_in_what_it_calls(kerntap, build, target, separately):
    source = ptx.module(
        target,
        ptx.device_function("trigger", ptx.TRIGGER_DEPENDENTS),
        ptx.function("direct", ptx.TRIGGER_DEPENDENTS),
        ptx.function("nested", ptx.call("trigger")),
        ptx.function("plain", ptx.PLAIN),
    )
    program = f"""
        import ctypes
        gpu.load_cubin(open({str(build.cubin(source, target, separately=separately))!r}, "rb").read())
        markers = ctypes.CDLL("libcuda.so.1").fakeMarkers
        for name in "direct", "nested", "plain":
            before = markers()
            gpu.launch(name)
            print(markers() - before)
            gpu.sync()
    """
    assert kerntap.record(python(program)).stdout.split() == ["0", "0", "1"]
