"""Prefer cuDNN's attention, which can be the fastest on Hopper and later when the lengths are fixed."""

import functools

import torch

from .. import models
from ..change import Change

SUGGESTED_BY_KERNELS = "pytorch_flash::|fmha_cutlass"
CHANGES_NUMERICS = True
GROUP = "attention"
IF_NOT_APPLIED = "no nn.Module with parameters on the GPU was called outside compiled code"

BACKENDS = ("CUDNN_ATTENTION", "FLASH_ATTENTION", "EFFICIENT_ATTENTION", "MATH")
CODE = (
    "torch.nn.attention.sdpa_kernel(["
    + ", ".join(f"torch.nn.attention.SDPBackend.{name}" for name in BACKENDS)
    + "], set_priority=True)"
)


def apply(change: Change) -> None:
    if torch.__version__ < "2.6":
        change.skipped("choosing the order of the attention backends needs PyTorch 2.6")
        return
    backends = [getattr(torch.nn.attention.SDPBackend, name) for name in BACKENDS]
    prefer_cudnn = functools.partial(torch.nn.attention.sdpa_kernel, backends, set_priority=True)
    models.on_first_call(lambda model: model.call_under(change, prefer_cudnn, CODE))
