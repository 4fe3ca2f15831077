"""A host and a GPU on a simulated clock, saved as a torch.profiler file.

Unlike a run on the fake driver, its times are exact on a busy machine, and it can name any GPU and any framework.
All times are in microseconds.
"""

import contextlib
import itertools

from foreign_files import event, torch_trace

SITE_PACKAGES = "/usr/lib/python3/site-packages/"
GPUS = {
    "H100": ("NVIDIA H100 80GB HBM3", 9, 0),
    "RTX 3090": ("NVIDIA GeForce RTX 3090", 8, 6),
    "T4": ("Tesla T4", 7, 5),
    "GTX 1660": ("NVIDIA GeForce GTX 1660 Ti", 7, 5),
}
CALL_US, LATENCY_US = 4, 6


class SimulatedRun:
    def __init__(self, gpu="H100"):
        self.gpu_model = GPUS[gpu]
        self.events = []
        self.host = self.gpu = 1000
        self.correlations = itertools.count(1)

    def trace(self):
        name, major, minor = self.gpu_model
        device = {"id": 0, "name": name, "computeMajor": major, "computeMinor": minor, "numSms": 100}
        return torch_trace(self.events) | {"deviceProperties": [device], "distributedInfo": {}}

    @contextlib.contextmanager
    def scope(self, category, name):
        start = self.host
        self.host += 0.1
        yield
        self.host += 0.1
        self.events.append(event(category, name, round(start, 3), round(self.host - start, 3)))

    def step(self, number):
        return self.scope("user_annotation", f"ProfilerStep#{number}")

    def line(self, number):
        """A frame of the user's program."""
        return self.scope("python_function", f"/project/train.py({number}): main")

    def library(self, file, function="run"):
        return self.scope("python_function", f"{SITE_PACKAGES}{file}(1): {function}")

    @contextlib.contextmanager
    def module(self, name):
        with self.scope("python_function", f"nn.Module: {name}_0"), self.line(100):
            yield

    def think(self, us):
        self.host += us

    def call(self, name, us=CALL_US, until=0):
        """Returns its correlation id. It does not return before the time `until`."""
        correlation, end = next(self.correlations), max(self.host + us, until)
        times = round(self.host, 3), round(end - self.host, 3)
        self.events.append(event("cuda_runtime", name, *times, correlation=correlation))
        self.host = end
        return correlation

    def queue(self, us, delay_us=0):
        start = max(self.gpu + 1, self.host + delay_us + LATENCY_US)
        self.gpu = start + us
        return round(start, 3)

    def launch(self, name, us, blocks=1, arguments=None, call_us=CALL_US):
        """The kernel is queued near the end of the call."""
        self.think(CALL_US)
        start = self.queue(us, call_us - CALL_US)
        shape = {"grid": [blocks, 1, 1], "block": [128, 1, 1], "device": 0, "stream": 7, **(arguments or {})}
        correlation = self.call("cudaLaunchKernel", call_us)
        self.events.append(event("kernel", name, start, us, 7, 0, correlation=correlation, **shape))

    def copy(self, kind, size, us):
        """A copy from or to pageable memory returns when it is done."""
        start = self.queue(us)
        correlation = self.call("cudaMemcpyAsync", until=self.gpu + 1 if "Pageable" in kind else 0)
        place = {"device": 0, "stream": 7, "correlation": correlation, "bytes": size}
        self.events.append(event("gpu_memcpy", f"Memcpy {kind}", start, us, 7, 0, **place))

    def sync(self, name="cudaStreamSynchronize"):
        self.call(name, until=self.gpu + 1)

    def item(self):
        self.copy("DtoH (Device -> Pinned)", 4, 2)
        self.sync()

    def upload(self, size=64, us=2):
        """What a blocking Tensor.to does."""
        self.copy("HtoD (Pageable -> Device)", size, us)
        self.sync()
