"""Makes small files in the forms of torch.profiler and of nsys, and finds the public ones."""

import contextlib
import json
import os
import sqlite3
from pathlib import Path

import pytest
from toolchain import ROOT

BASE_TIME = 1_751_410_836_000_000_000
PID, AUTOGRAD = 4100, 4177
PUBLIC_TRACES = Path(os.environ.get("KERNTAP_PUBLIC_TRACES") or ROOT.parent / "shared/traces").absolute()


def public(name):
    path = PUBLIC_TRACES / name
    if not path.exists():
        pytest.skip(f"needs {name} in the folder KERNTAP_PUBLIC_TRACES; docs/testing.md says where to get it")
    return path


def event(category, name, start, duration, tid=PID, pid=PID, **args):
    return {
        "ph": "X",
        "cat": category,
        "name": name,
        "pid": pid,
        "tid": tid,
        "ts": start,
        "dur": duration,
        "args": args,
    }


def launch(name, start, correlation, tid=PID, duration=5):
    """A call of 2 µs, and its kernel 10 µs later."""
    place = {"device": 0, "context": 1, "stream": 7, "correlation": correlation}
    shape = {"grid": [4, 2, 1], "block": [128, 1, 1], "registers per thread": 30, "shared memory": 512}
    return [
        event("cuda_runtime", "cudaLaunchKernel", start, 2, tid, correlation=correlation),
        event("kernel", name, start + 10, duration, 7, 0, **place, **shape),
    ]


def training_step(number):
    """1 ms in which a data loader, a Linear, its backward and an optimizer run."""
    at, node = 1000 * number, {"Sequence number": number}
    product = {"Input Dims": [[16], [8, 32], [32, 16], [], []], "Input type": ["c10::Half"] * 3 + ["Scalar"] * 2}
    backward = node | {"Fwd thread id": 1}
    copy = {"device": 0, "stream": 7, "correlation": at + 1, "bytes": 64}
    return [
        event("user_annotation", f"ProfilerStep#{number}", at, 1000),
        event("python_function", "train.py(3): step", at, 1000),
        event("user_annotation", "enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__", at + 1, 400),
        event("cuda_runtime", "cudaMemcpyAsync", at + 410, 2, correlation=at + 1),
        event("gpu_memcpy", "Memcpy HtoD (Pinned -> Device)", at + 420, 3, 7, 0, **copy),
        event("python_function", "nn.Module: Net_0", at + 450, 100),
        event("python_function", "net.py(20): forward", at + 451, 98),
        event("python_function", "nn.Module: Linear_0", at + 460, 50),
        event("python_function", "torch/nn/modules/linear.py(124): forward", at + 461, 48),
        event("python_function", "<built-in function linear>", at + 462, 46),
        event("cpu_op", "aten::addmm", at + 470, 30, **product, **node, **{"Fwd thread id": 0}),
        *launch("forward_kernel", at + 475, at + 2),
        *launch("reduce_kernel", at + 485, at + 3, duration=1.001),
        event("cpu_op", "autograd::engine::evaluate_function: AddmmBackward0", at + 600, 50, AUTOGRAD, **backward),
        event("cpu_op", "aten::mm", at + 610, 30, AUTOGRAD),
        *launch("backward_kernel", at + 620, at + 4, AUTOGRAD, duration=11),
        event("user_annotation", "Optimizer.step#SGD.step", at + 800, 100),
        *launch("update_kernel", at + 810, at + 5, duration=2),
    ]


def torch_trace(events=None, rank=0, base=BASE_TIME):
    device = {"id": 0, "name": "Tesla T4", "totalGlobalMem": 2**34, "computeMajor": 7, "computeMinor": 5, "numSms": 40}
    names = [{"ph": "M", "name": "process_name", "pid": PID, "tid": 0, "args": {"name": "pythön"}}]
    return {
        "schemaVersion": 1,
        "deviceProperties": [device],
        "distributedInfo": {"backend": "nccl", "rank": rank, "world_size": 2},
        "host_name": f"node{rank}",
        "traceEvents": names + (events or [event for step in range(2, 6) for event in training_step(step)]),
        "baseTimeNanoseconds": base,
    }


def write(kerntap, data, name="trace.json"):
    path = kerntap.folder / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data if isinstance(data, bytes) else json.dumps(data).encode())
    return kerntap.trace(name)


NSYS_TABLES = """
    CREATE TABLE StringIds(id INTEGER PRIMARY KEY, value TEXT);
    CREATE TABLE PROCESSES(globalPid, pid, name);
    CREATE TABLE ThreadNames(nameId, globalTid);
    CREATE TABLE TARGET_INFO_SYSTEM_ENV(name, value);
    CREATE TABLE TARGET_INFO_SESSION_START_TIME(utcEpochNs);
    CREATE TABLE TARGET_INFO_GPU(id, name, uuid, computeMajor, computeMinor, smCount, clockRate, totalMemory);
    CREATE TABLE TARGET_INFO_CUDA_DEVICE(gpuId, cudaId, pid);
    CREATE TABLE NVTX_EVENTS(start, end, eventType, text, textId, globalTid, domainId);
    CREATE TABLE CUPTI_ACTIVITY_KIND_RUNTIME(start, end, globalTid, correlationId, nameId);
    CREATE TABLE CUPTI_ACTIVITY_KIND_MEMCPY(start, end, globalPid, correlationId, bytes, copyKind, srcKind, dstKind);
    CREATE TABLE CUPTI_ACTIVITY_KIND_MEMSET(start, end, globalPid, correlationId, bytes);
    CREATE TABLE CUPTI_ACTIVITY_KIND_GRAPH_TRACE(start, end, globalPid, correlationId, graphId);
    CREATE TABLE CUPTI_ACTIVITY_KIND_KERNEL(start, end, globalPid, correlationId, deviceId, streamId, demangledName);
"""


def nsys_export(path, pids=(100, 200), kernels=2, name=b"scale", start=BASE_TIME, environment="A=b"):
    """Each process has GPU 0 of its own, and the same correlation ids as the others."""
    with contextlib.closing(sqlite3.connect(path)) as file, file:
        file.executescript("PRAGMA synchronous = OFF;" + NSYS_TABLES)

        def add(table, *row):
            file.execute(f"INSERT INTO {table} VALUES ({','.join('?' * len(row))})", row)

        for row in enumerate([name, "cudaLaunchKernel_v7000", "main", "ncclAllReduce"]):
            add("StringIds", *row)
        add("TARGET_INFO_SYSTEM_ENV", "Hostname", "node7")
        add("TARGET_INFO_SYSTEM_ENV", "DeviceEnvironment", environment)
        add("TARGET_INFO_SESSION_START_TIME", start)
        for gpu, pid in enumerate(pids):
            process = 1 << 48 | pid << 24
            thread = process | pid
            add("PROCESSES", process, pid, "python3")
            add("ThreadNames", 2, thread)
            add("TARGET_INFO_GPU", gpu, f"GPU of {pid}", f"{pid:08x}-0000-0000-0000-{0:012}", 9, 0, 132, 2e9, 2**36)
            add("TARGET_INFO_CUDA_DEVICE", gpu, 0, pid)
            add("NVTX_EVENTS", -500, None, 75, "NCCL", None, thread, 1)
            add("NVTX_EVENTS", -100, 100, 59, None, 3, thread, 1)
            add("NVTX_EVENTS", 50, None, 34, name, None, thread, 0)
            add("CUPTI_ACTIVITY_KIND_MEMCPY", 500, 600, process, 0, 4096, 1, 0, 2)
            add("CUPTI_ACTIVITY_KIND_MEMSET", 600, 610, process, 0, 16)
            for index in range(kernels):
                at = 1000 * index
                add("NVTX_EVENTS", at - 10, at + 90, 59, f"aten::mul, seq = 1, op_id = {index}", None, thread, 0)
                add("CUPTI_ACTIVITY_KIND_RUNTIME", at, at + 50, thread, index + 1, 1)
                add("CUPTI_ACTIVITY_KIND_KERNEL", at + 100, at + 100 + pid, process, index + 1, 0, 7, 0)
    return path
