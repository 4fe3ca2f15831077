"""Which kernels can raise a device-side assert, on cubins from NVIDIA's real assembler."""

import ptx
import pytest
from harness import python
from records import KERNEL_ASSERTS, records, texts


@pytest.fixture
def assemble(build):
    def assemble(*functions, target="sm_90", release=13, separately=False):
        source = ptx.module(target, ptx.ASSERT_DECLARATION, ptx.PRINT_DECLARATION, *functions, release=release)
        return build.cubin(source, target, release, separately)

    return assemble


def can_assert(kerntap, cubins, names):
    program = f"""
        for path in {list(map(str, cubins))!r}:
            gpu.load_cubin(open(path, "rb").read())
        for name in {list(names)!r}:
            gpu.launch(name)
        gpu.sync()
    """
    path = kerntap.record(python(program), "-q", "--mode", "sample").path
    text = texts(path)
    return {text[payload.number()]: bool(payload.byte()) for kind, payload in records(path) if kind == KERNEL_ASSERTS}


@pytest.mark.parametrize("separately", [False, True])
@pytest.mark.parametrize("target", ["sm_75", "sm_80", "sm_90", "sm_100a", "sm_120a"])
def test_an_assert_counts_for_its_own_kernel_and_for_callers(kerntap, assemble, target, separately):
    cubin = assemble(
        ptx.device_function("check", ptx.ASSERT),
        ptx.device_function("forward", ptx.call("check")),
        ptx.function("asserts", ptx.ASSERT),
        ptx.function("nested", ptx.call("forward")),
        ptx.function("prints", ptx.PRINT),
        ptx.function("plain", ptx.PLAIN),
        target=target,
        separately=separately,
    )
    expected = {"asserts": True, "nested": True, "prints": False, "plain": False}
    assert can_assert(kerntap, [cubin], [*expected, "never_loaded"]) == expected


@pytest.mark.parametrize("separately", [False, True])
def test_an_assert_behind_a_function_pointer_counts(kerntap, assemble, separately):
    cubin = assemble(
        ptx.device_function("check", ptx.ASSERT),
        ptx.device_function("add", ptx.PLAIN),
        ".visible .global .u64 pointers[2] = {check, add};",
        ptx.function("pointer", "ld.global.u64 x0, [pointers];" + ptx.call_through_pointer()),
        ptx.function("plain", ptx.PLAIN),
        separately=separately,
    )
    assert can_assert(kerntap, [cubin], ["pointer", "plain"]) == {"pointer": True, "plain": False}


def test_one_variant_with_an_assert_is_enough(kerntap, assemble):
    cubins = [assemble(ptx.function("tuned", body), release=12) for body in (ptx.PLAIN, ptx.ASSERT)]
    assert can_assert(kerntap, cubins, ["tuned"]) == {"tuned": True}
