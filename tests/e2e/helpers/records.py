"""Reads a trace's records as docs/trace-format.md defines them, for tests of what no report shows as it was written."""

import ctypes
import struct

END, DEVICE_USAGE, PROCESS_EXIT, COMMAND_EXIT = 11, 28, 29, 30
TEXT, KERNEL_ASSERTS = 5, 49

FILE_HEADER_BYTES = 16
FRAME_HEADER = struct.Struct("<4sQIIIII")


class Payload:
    """Values in bincode's standard encoding, taken from the front."""

    def __init__(self, data):
        self.rest = data

    def take(self, count):
        taken, self.rest = self.rest[:count], self.rest[count:]
        return taken

    def byte(self):
        return self.take(1)[0]

    def number(self):
        first = self.byte()
        return first if first < 251 else int.from_bytes(self.take(2 << (first - 251)), "little")

    def items(self, read):
        return [read() for _ in range(self.number())]


def records(path):
    """The kind and the payload of each record, in the file's order."""
    decompress = ctypes.CDLL("libzstd.so.1").ZSTD_decompress
    decompress.argtypes = [ctypes.c_char_p, ctypes.c_size_t] * 2
    file = Payload(path.read_bytes()[FILE_HEADER_BYTES:])
    while file.rest:
        _, _, _, stored_length, plain_length, _, _ = FRAME_HEADER.unpack(file.take(FRAME_HEADER.size))
        plain = ctypes.create_string_buffer(plain_length)
        assert decompress(plain, plain_length, file.take(stored_length), stored_length) == plain_length
        frame = Payload(plain.raw)
        while frame.rest:
            yield frame.number(), Payload(frame.take(frame.number()))


def texts(path):
    """By id, for a trace of one process."""
    payloads = (payload for kind, payload in records(path) if kind == TEXT)
    return {payload.number(): payload.take(payload.number()).decode() for payload in payloads}


def exits(path, wanted):
    """Each exit of that kind as `subprocess` gives it: the status, or minus the signal."""
    return [(1, -1)[payload.number()] * payload.byte() for kind, payload in records(path) if kind == wanted]


def _device_usage(payload):
    def reading():
        during, used = (payload.number(), payload.number()), payload.number()
        return {
            "during": during,
            "used": used,
            "processes": payload.items(lambda: (payload.number(), payload.number())),
        }

    return {
        "boot_id": payload.take(payload.number()),
        "uuid": payload.take(16),
        "before": payload.number() if payload.byte() else None,
        "readings": payload.items(reading),
    }


def device_usages(path):
    """By the GPU's UUID."""
    found = [_device_usage(payload) for kind, payload in records(path) if kind == DEVICE_USAGE]
    return {usage["uuid"]: usage for usage in found}
