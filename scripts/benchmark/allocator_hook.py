"""Switches kerntap's hook on PyTorch's allocator off and on within a process."""

import ctypes
import mmap
import subprocess
from pathlib import Path

SYMBOL = "_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE"


class AllocatorHook:
    """Rewrites the entry of libc10_cuda's global offset table through which the allocator reports."""

    def __init__(self) -> None:
        maps = Path("/proc/self/maps").read_text().splitlines()
        first = next(line.split() for line in maps if line.endswith("/libc10_cuda.so"))
        base, path = int(first[0].split("-")[0], 16), first[-1]
        listing = subprocess.run(["readelf", "--wide", "--relocs", path], check=True, capture_output=True, text=True)
        (address,) = [base + int(line.split()[0], 16) for line in listing.stdout.splitlines() if SYMBOL in line]
        page = ctypes.c_void_p(address - address % mmap.PAGESIZE)
        ctypes.CDLL(None).mprotect(page, mmap.PAGESIZE, mmap.PROT_READ | mmap.PROT_WRITE)
        self.entry = ctypes.c_void_p.from_address(address)
        self.hooked, self.plain = (
            ctypes.cast(ctypes.CDLL(library)[SYMBOL], ctypes.c_void_p).value for library in (None, "libc10.so")
        )

    def switch(self, is_on: bool) -> None:
        self.entry.value = self.hooked if is_on else self.plain
