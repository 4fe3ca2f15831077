"""Tensors from the stand-in for PyTorch's caching allocator, whose path is in FAKE_ALLOCATOR."""

import ctypes
import os

import fakegpu

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30

_allocator = ctypes.CDLL(os.environ["FAKE_ALLOCATOR"])
_allocator.c10_allocate.restype = ctypes.c_void_p
_allocator.c10_allocate.argtypes = [ctypes.c_size_t]
_allocator.c10_free.argtypes = [ctypes.c_void_p, ctypes.c_size_t]
empty_cache = _allocator.c10_empty_cache
fakegpu.init()


class OutOfMemoryError(RuntimeError):
    pass


class Tensor:
    """It holds its block for as long as it is referenced."""

    def __init__(self, size):
        self.size = size
        self.address = _allocator.c10_allocate(size)
        if not self.address:
            raise OutOfMemoryError(size)

    def __del__(self, free=_allocator.c10_free):
        if self.address:
            free(self.address, self.size)


def max_memory_allocated():
    return ctypes.c_size_t.in_dll(_allocator, "c10_peak").value


def reports_to_profiler():
    return ctypes.c_long.in_dll(_allocator, "c10_reports").value
