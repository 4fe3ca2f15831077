"""Switches kerntap's progress markers off and on within a process, by making the driver's function return at once."""

import ctypes
import mmap

# `xor eax, eax; ret` on x86-64.
SUCCEED = bytes([0x31, 0xC0, 0xC3])


class MarkerWrites:
    def __init__(self) -> None:
        self.address = ctypes.cast(ctypes.CDLL("libcuda.so.1").cuStreamWriteValue32_v2, ctypes.c_void_p).value or 0
        page = ctypes.c_void_p(self.address - self.address % mmap.PAGESIZE)
        ctypes.CDLL(None).mprotect(page, mmap.PAGESIZE, mmap.PROT_READ | mmap.PROT_WRITE | mmap.PROT_EXEC)
        self.code = ctypes.string_at(self.address, len(SUCCEED))

    def switch(self, is_on: bool) -> None:
        ctypes.memmove(self.address, self.code if is_on else SUCCEED, len(SUCCEED))
