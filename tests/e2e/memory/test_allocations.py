"""What the library records of allocations: the driver's own, and those of a stand-in for PyTorch's allocator."""

import os

import pytest
from harness import Recording, need, wait_until
from interpreters import VERSIONS, interpreter

KIB, MIB = 1 << 10, 1 << 20


def held(trace, *keys):
    return sorted(tuple(row[key] for key in keys) for row in trace.rows("memory"))


def memory(trace):
    return trace.view("summary")["memory"]


def test_each_way_to_allocate_from_the_driver(kerntap, build, mode):
    trace = kerntap.record([build.program("driver_memory", build.driver())])
    assert held(trace, "bytes", "allocator") == [(size * MIB, "driver") for size in [1, 2, 4, 8, 16, 32]]
    assert memory(trace)["peak_bytes"] == 63 * MIB
    assert [(failure["requested_bytes"], failure["fatal"]) for failure in memory(trace)["failures"]] == [
        (1 << 39, False)
    ]


def test_the_peak_is_pytorchs_and_its_segments_are_not_counted_again(kerntap, tensor_program, mode):
    trace = kerntap.record(
        tensor_program("""
            first = Tensor(3 * MIB)
            other_library = gpu.malloc(5 * MIB)
            Tensor(9 * MIB)
            empty_cache()
            Tensor(9 * MIB + KIB)
            second = Tensor(KIB)
            print(max_memory_allocated(), reports_to_profiler())
        """)
    )
    assert trace.stdout.split() == [str(12 * MIB + KIB), "6"]
    assert [memory(trace)[f"{key}_bytes"] for key in ["peak", "other"]] == [12 * MIB + KIB, 5 * MIB]
    assert held(trace, "line", "bytes", "allocator") == [
        (5, 3 * MIB, "pytorch"),
        (6, 5 * MIB, "driver"),
        (9, 9 * MIB + KIB, "pytorch"),
    ]


@pytest.mark.parametrize("version", VERSIONS)
def test_repeated_layers_keep_their_own_blocks_in_a_late_step(kerntap, tensor_program, version):
    """The peak comes when sample mode has long stopped reading the stacks of launches."""
    _, *arguments = tensor_program("""
        class Helper(nn.Module):
            def forward(self, size):
                return Tensor(size)
        class Block(nn.Module):
            def forward(self, size):
                gpu.launch("kernel", count=10)
                return Tensor(size), helper(2 * size)
        class Net(nn.Module):
            def __init__(self):
                super().__init__()
                self.a, self.b = Block(), Block()
            def forward(self, size):
                return [block(size * scale) for block, scale in [(self.a, 1), (self.b, 10)]]
        net, helper = Net(), Helper()
        for step in range(1000):
            net(KIB + (step == 900))
    """)
    trace = kerntap.record([interpreter(version), *arguments], "--mode", "sample")
    assert held(trace, "layer", "line", "bytes") == [("a", 7, 2050), ("a", 11, 1025), ("b", 7, 20500), ("b", 11, 10250)]


def test_a_failure_that_the_allocator_mends_is_none(kerntap, tensor_program):
    source = """
        Tensor(60 * MIB)
        kept = Tensor(70 * MIB)
        try:
            Tensor(40 * MIB)
        except OutOfMemoryError:
            gpu.launch("kernel")
    """
    trace = kerntap.record(tensor_program(source), env={"FAKE_CUDA_MEMORY": 100 * MIB})
    assert [(failure["requested_bytes"], failure["line"]) for failure in memory(trace)["failures"]] == [(40 * MIB, 8)]
    assert memory(trace)["other_bytes"] == 0


def test_threads_that_free_each_others_blocks(kerntap, tensor_program):
    trace = kerntap.record(
        tensor_program("""
            import queue, threading
            blocks = queue.Queue(8)
            def free():
                while blocks.get():
                    pass
            threads = [threading.Thread(target=free) for _ in range(20)]
            [thread.start() for thread in threads]
            for number in range(20_000):
                blocks.put(Tensor(KIB + number % 7))
            [blocks.put(None) for _ in threads]
            [thread.join() for thread in threads]
            last = Tensor(MIB)
        """)
    )
    assert held(trace, "line", "bytes") == [(16, MIB)]


def test_the_stream_ordered_backend_counts_as_pytorch(kerntap, write_program):
    source = """
        gpu.init()
        driver, pointer = ctypes.CDLL("libcuda.so.1"), ctypes.c_uint64()
        for size in [5000, 7000]:
            driver.cuMemAllocAsync(ctypes.byref(pointer), ctypes.c_size_t(size), None)
            driver.cuMemFreeAsync(pointer, None)
        gpu.malloc(300)
    """
    trace = kerntap.record(write_program(source), env={"PYTORCH_CUDA_ALLOC_CONF": "backend:cudaMallocAsync"})
    assert held(trace, "allocator", "bytes") == [("driver", 300), ("pytorch", 7000)]


def test_blocks_from_before_the_window_keep_their_lines(kerntap, tensor_program):
    source = """
        early = Tensor(MIB)
        gpu.profiler_start()
        late = Tensor(KIB)
        gpu.launch("kernel")
    """
    trace = kerntap.record(tensor_program(source), "--profile-from-start", "off")
    assert held(trace, "line", "bytes") == [(5, MIB), (7, KIB)]


def test_no_memory_records_none_and_still_tells_torch_profiler(kerntap, tensor_program):
    trace = kerntap.record(tensor_program("Tensor(MIB); gpu.launch('k'); print(reports_to_profiler())"), "--no-memory")
    assert trace.stdout == "2\n"
    assert (memory(trace), trace.rows("memory")) == (None, [])


def test_attaching_sees_new_blocks_and_the_earlier_ones_as_a_lump(kerntap, tensor_program):
    need(os.geteuid() == 0, "permission to use ptrace")
    target = kerntap.start_bare(
        tensor_program("""
            import os
            early = Tensor(30 * MIB)
            print("ready", flush=True)
            while not os.path.exists("end"):
                Tensor(3 * MIB)
                gpu.free(gpu.malloc(5 * MIB))
                gpu.launch("kernel", MS)
                gpu.sync()
            before = reports_to_profiler()
            Tensor(KIB)
            print(reports_to_profiler() - before)
        """)
    )
    wait_until(lambda: target.stdout or target.stderr)
    finished = kerntap.run("attach", str(target.pid), "-o", "out.ktap", "--duration", "0.5")
    (kerntap.folder / "end").touch()
    assert target.finish().stdout == "ready\n2\n"
    trace = Recording(kerntap, kerntap.folder / "out.ktap", finished)
    assert held(trace, "bytes", "line", "allocator") == [
        (3 * MIB, 9, "pytorch"),
        (5 * MIB, 10, "driver"),
        (30 * MIB, None, "pytorch"),
    ]
