"""Reads a trace's records as docs/trace-format.md defines them, for tests of what no report shows as it was written."""

import ctypes
import struct

END, DEVICE_USAGE, PROCESS_EXIT, COMMAND_EXIT = 11, 28, 29, 30
TEXT, SITE, PROGRESS, KERNEL_ASSERTS = 5, 12, 31, 49
PROGRESS_REASONS = ["stalled", "stuck", "resumed", "faulted", "asked", "ended"]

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

    def optional(self, read):
        return read() if self.byte() else None

    def items(self, read):
        return [read() for _ in range(self.number())]


def records(path):
    """The kind and the payload of each record, in the file's order. A frame that is still being written is left out."""
    decompress = ctypes.CDLL("libzstd.so.1").ZSTD_decompress
    decompress.argtypes = [ctypes.c_char_p, ctypes.c_size_t] * 2
    file = Payload(path.read_bytes()[FILE_HEADER_BYTES:])
    while len(file.rest) >= FRAME_HEADER.size:
        _, _, _, stored_length, plain_length, _, _ = FRAME_HEADER.unpack(file.take(FRAME_HEADER.size))
        if len(file.rest) < stored_length:
            return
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


def _frames(payload, text):
    numbers = payload.items(lambda: (payload.number(), payload.number(), payload.number()))
    return [(text[function], line) for _file, function, line in numbers]


def _progress(payload, sites):
    def place():
        return [payload.number() for _ in range(3)]

    def stack():
        return {
            "thread": payload.optional(payload.number),
            "is_main": bool(payload.byte()),
            "frames": sites[payload.number()],
        }

    _time, reason = payload.number(), PROGRESS_REASONS[payload.number()]
    _streams = payload.items(
        lambda: (place(), payload.number(), payload.optional(payload.number), payload.number(), payload.byte())
    )
    _waits = payload.items(
        lambda: (payload.number(), payload.take(payload.number()), payload.number(), payload.optional(place))
    )
    return {"reason": reason, "stacks": payload.items(stack)}


def progress_records(path):
    """The reason and the stacks of each. A frame is a function and a line, and the innermost comes first."""
    text, sites, found = {}, {}, []
    for kind, payload in records(path):
        if kind == TEXT:
            text |= {payload.number(): payload.take(payload.number()).decode()}
        elif kind == SITE:
            sites |= {payload.number(): _frames(payload, text)}
        elif kind == PROGRESS:
            found.append(_progress(payload, sites))
    return found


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
