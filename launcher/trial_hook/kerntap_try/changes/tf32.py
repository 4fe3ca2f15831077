"""Let fp32 matmuls use the tensor cores, at TF32's precision."""

import torch

from .. import patches
from ..change import Change

SUGGESTED_BY_ADVICE = ["tf32"]
CHANGES_NUMERICS = True
IF_NOT_APPLIED = "PyTorch never used the GPU"


def is_on() -> bool:
    # From PyTorch 2.9, reading allow_tf32 raises an error if the program has set fp32_precision.
    matmul = torch.backends.cuda.matmul
    return bool(matmul.fp32_precision == "tf32" if torch.__version__ >= "2.9" else matmul.allow_tf32)


def apply(change: Change) -> None:
    patches.turn_on(change, is_on, 'torch.set_float32_matmul_precision("high")')
