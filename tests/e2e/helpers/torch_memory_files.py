"""Makes torch.profiler files that have the events of profile_memory=True."""

from foreign_files import AUTOGRAD, PID, torch_trace, training_step

MB = 1_000_000
# What the allocator holds when the profiler starts, and the size of its cache.
BEFORE, RESERVED = 100 * MB, 400 * MB


class Allocator:
    """Writes the events of PyTorch's caching allocator, with its running total. Calls must be in order of time."""

    def __init__(self, before=BEFORE):
        self.events, self.total = [], before
        self._blocks = {}

    def _add(self, name, time, tid, **args):
        totals = {"Total Allocated": self.total, "Total Reserved": RESERVED, "Device Type": 1, "Device Id": 0}
        head = {"ph": "i", "cat": "cpu_instant_event", "s": "t", "name": name, "pid": PID, "tid": tid, "ts": time}
        self.events.append(head | {"args": totals | args})

    def allocate(self, name, size, time, tid=PID):
        self._blocks[name] = (0x7F00_0000_0000 + (len(self.events) << 32), size)
        self.total += size
        self._add("[memory]", time, tid, Addr=self._blocks[name][0], Bytes=size)

    def free(self, name, time, tid=PID):
        address, size = self._blocks.pop(name)
        self.total -= size
        self._add("[memory]", time, tid, Addr=address, Bytes=-size)

    def fail(self, size, time):
        self._add("[OutOfMemory]", time, PID, Bytes=size)


def training_with_memory(steps=range(2, 6), activation=40 * MB, leak=0, fails=False, rank=0):
    """The peak is in the backward pass: BEFORE, the activation, 5 MB of temporaries, 8 of gradient and 16 of state."""
    allocator, events = Allocator(), []
    for step in steps:
        at = 1000 * step
        events += training_step(step)
        if step != steps[0]:
            allocator.free("gradient", at + 440)
        allocator.allocate("activation", activation, at + 472)
        if leak:
            allocator.allocate(("kept", step), leak, at + 520)
        if fails and step == steps[-1]:
            allocator.fail(900 * MB, at + 530)
        allocator.allocate("temporary", 5 * MB, at + 605, AUTOGRAD)
        allocator.allocate("gradient", 8 * MB, at + 612, AUTOGRAD)
        allocator.free("activation", at + 645, AUTOGRAD)
        # Autograd's thread has left the node by now.
        allocator.free("temporary", at + 655, AUTOGRAD)
        if step == steps[0]:
            allocator.allocate("state", 16 * MB, at + 805)
    return torch_trace(events + allocator.events, rank=rank)
