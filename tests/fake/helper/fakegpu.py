"""gpu.h for Python. It must keep working on every CPython from 3.6 on."""

import contextlib
import ctypes
import os

HOST_TO_DEVICE, DEVICE_TO_HOST, DEVICE_TO_DEVICE = 1, 2, 3

# CDLL releases the GIL during each call, as PyTorch does around its kernels.
_library = ctypes.CDLL("libfakegpu.so")
_u64 = ctypes.c_uint64


class CudaError(Exception):
    """A call failed. The argument is CUDA's result code."""


def _check(result):
    if result != 0:
        raise CudaError(result)


def init():
    _check(_library.gpu_init())


def set_device(device):
    _check(_library.gpu_set_device(device))


def load_cubin(image):
    _check(_library.gpu_load_cubin(bytes(image)))


def launch(name, ns=1000, count=1, stream=0):
    _check(_library.gpu_launch(os.fsencode(name), _u64(ns), _u64(count), stream))


def launch_blocks(name, ns, blocks):
    _check(_library.gpu_launch_blocks(os.fsencode(name), _u64(ns), blocks))


def launch_faulting(name, stream=0):
    """The fake driver takes this duration for an illegal address."""
    launch(name, 700700, stream=stream)


def copy(direction, size, stream=0):
    _check(_library.gpu_copy(direction, _u64(size), stream))


def memset(size, stream=0):
    _check(_library.gpu_memset(_u64(size), stream))


def malloc(size):
    pointer = ctypes.c_void_p()
    _check(_library.gpu_malloc(ctypes.byref(pointer), _u64(size)))
    return pointer


def free(pointer):
    _check(_library.gpu_free(pointer))


def malloc_and_free(size):
    _check(_library.gpu_malloc_and_free(_u64(size)))


def sync(stream=None):
    _check(_library.gpu_sync() if stream is None else _library.gpu_sync_stream(stream))


@contextlib.contextmanager
def capture(stream=1):
    """Captures the work put on `stream`. What it yields can be replayed after the block."""
    graph = ctypes.c_void_p()
    _check(_library.gpu_capture_begin(stream))
    yield graph
    _check(_library.gpu_capture_end(stream, ctypes.byref(graph)))


def replay(graph, stream=0):
    _check(_library.gpu_replay(graph, stream))


def profiler_start():
    _check(_library.gpu_profiler_start())


def profiler_stop():
    _check(_library.gpu_profiler_stop())


def range_push(text):
    _library.gpu_range_push(os.fsencode(text))


def range_pop():
    _library.gpu_range_pop()


def mark(text):
    _library.gpu_mark(os.fsencode(text))
