"""Use FlashAttention or memory-efficient attention in place of cuDNN's, which compiles for each new length."""

import torch

from .. import patches
from ..change import Change

SUGGESTED_BY_ADVICE = ["code-loading"]
SUGGESTED_BY_KERNELS = "cudnn.*sdpa"
CHANGES_NUMERICS = True
GROUP = "attention"
IF_NOT_APPLIED = "PyTorch never used the GPU"


def apply(change: Change) -> None:
    backends = torch.backends.cuda
    if hasattr(backends, "enable_cudnn_sdp"):
        patches.turn_on(change, lambda: not backends.cudnn_sdp_enabled(), "torch.backends.cuda.enable_cudnn_sdp(False)")
    else:
        change.skipped("this PyTorch has no cuDNN attention")
