"""Stands in for the NVTX ranges of NCCL and of XLA. PAYLOAD_RANGES is the path of libpayload_ranges.so."""

import contextlib
import ctypes
import os
from collections.abc import Iterator

import fakegpu as gpu

_library = ctypes.CDLL(os.environ["PAYLOAD_RANGES"])


def create_communicator(communicator: int, ranks: int, is_split: bool = False) -> None:
    _library.nccl_create(ctypes.c_uint64(communicator), ranks, is_split)


def enqueue(op: str, communicator: int, size: int) -> None:
    """A call inside a group, which launches nothing."""
    _library.nccl_push(f"nccl{op}".encode(), ctypes.c_uint64(communicator), ctypes.c_size_t(size))
    _library.pop(b"NCCL")


def collective(op: str, communicator: int, size: int, ns: int = 100_000, stream: int = 0) -> None:
    _library.nccl_push(f"nccl{op}".encode(), ctypes.c_uint64(communicator), ctypes.c_size_t(size))
    gpu.launch(f"ncclDevKernel_{op}_RING_LL", ns, stream=stream)
    _library.pop(b"NCCL")


@contextlib.contextmanager
def group(kernels: int = 1) -> Iterator[None]:
    _library.push_plain(b"NCCL", b"ncclGroupStart")
    _library.pop(b"NCCL")
    yield
    _library.push_plain(b"NCCL", b"ncclGroupEnd")
    for _ in range(kernels):
        gpu.launch("ncclDevKernel_SendRecv")
    _library.pop(b"NCCL")


@contextlib.contextmanager
def program(title: str, common_locations: str = "") -> Iterator[None]:
    _library.xla_push_program(f"XlaModule:#{title}#".encode(), common_locations.encode())
    yield
    _library.pop(b"TSL")


def thunk(kernel: str, title: str, strings: tuple[str, ...], stream: int = 0) -> None:
    """`strings` are the HLO, the source locations and the called HLO. An empty one stands for a bad handle."""
    _library.xla_push_thunk(f"Thunk:#{title}#".encode(), *(text.encode() if text else None for text in strings))
    gpu.launch(kernel, stream=stream)
    _library.pop(b"TSL")
