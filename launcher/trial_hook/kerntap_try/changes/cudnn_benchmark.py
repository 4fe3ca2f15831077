"""Let cuDNN time its algorithms for each convolution, and keep the fastest."""

import torch

from .. import patches
from ..change import Change

SUGGESTED_BY_KERNELS = "xmma_fprop|fprop_optimized|implicit_gemm|dgrad|wgrad|convolve|conv2d|winograd"
CHANGES_NUMERICS = True
IF_NOT_APPLIED = "PyTorch never used the GPU"


def apply(change: Change) -> None:
    patches.turn_on(change, lambda: torch.backends.cudnn.benchmark, "torch.backends.cudnn.benchmark = True")
