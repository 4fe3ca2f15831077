"""As much of PyTorch's structure as kerntap looks at, for every CPython from 3.6 on."""

import fakegpu

from . import _dynamo, _inductor, nn, optim, utils

__all__ = ["_dynamo", "_inductor", "compile", "item", "nn", "optim", "utils"]

__version__ = "2.11.0"

compile = _dynamo.OptimizedModule


def item():
    """What Tensor.item asks of CUDA."""
    fakegpu.copy(fakegpu.DEVICE_TO_HOST, 4)
    fakegpu.sync(0)
