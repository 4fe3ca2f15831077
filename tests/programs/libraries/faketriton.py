"""Has the real Inductor generate for the CPU what it would for a GPU, and launches its kernels on the fake GPU.

No kernel is built, so the values that a compiled model computes are arbitrary.
"""

import sys
from collections.abc import Callable
from types import ModuleType, SimpleNamespace
from typing import Any

import fakegpu as gpu
import torch.utils._triton
from torch._inductor import async_compile, config, scheduler, select_algorithm, utils
from torch._inductor.codecache import PyCodeCache

# A setting holds only for the thread that makes it, and the backward graph is compiled by another.
for setting, value in {"cpu_backend": "triton", "compile_threads": 1, "cpp.vec_isa_ok": False}.items():
    config._config[setting].default = value
torch.utils._triton.triton_hash_with_backend = lambda: "fake"
torch.utils._triton.triton_backend = lambda: None


def build_kernel(_: object, name: str, *__: object, **___: object) -> SimpleNamespace:
    return SimpleNamespace(run=lambda *_, **__: gpu.launch(name))


def launching(name: str, operator: Callable[..., Any]) -> Callable[..., Any]:
    def run(*arguments: object, **options: object) -> Any:
        gpu.launch(name)
        return operator(*arguments, **options)

    return run


def load_wrapper(*arguments: Any, load: Callable[..., Any] = PyCodeCache.load_by_key_path, **options: Any) -> Any:
    """A wrapper imports Triton, which must be missing at other times, or PyTorch would use it."""
    names = ["triton", "triton.language"]
    sys.modules.update({name: ModuleType(name) for name in names})
    try:
        return load(*arguments, **options)
    finally:
        for name in names:
            del sys.modules[name]


def use_partitions() -> None:
    """Wrappers then have their calls in `partition_0`, and no line map, as under `reduce-overhead`."""
    utils.set_customized_partition_wrappers(lambda partition, _: partition)
    scheduler.Scheduler.should_partition = lambda *_, **__: None


async_compile.AsyncCompile.triton = build_kernel
PyCodeCache.load_by_key_path = load_wrapper
for matmul in ["mm", "addmm"]:
    setattr(select_algorithm.extern_kernels, matmul, launching("matmul", getattr(torch, matmul)))
