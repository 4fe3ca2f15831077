"""Run each model's forward pass under autocast, in bfloat16 where the GPU has it."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from .. import models
from ..change import Change

SUGGESTED_BY_ADVICE = ["mixed-precision"]
CHANGES_NUMERICS = True
IF_NOT_APPLIED = "no nn.Module with parameters on the GPU was called outside compiled code"


def with_fp32_outputs(dtype: torch.dtype, call: Callable[..., Any]) -> Callable[..., Any]:
    """The code after the model is outside autocast here, and expects the fp32 that it had before."""

    def widen(tensor: torch.Tensor) -> torch.Tensor:
        return tensor.float() if tensor.dtype == dtype else tensor

    return lambda *args, **kwargs: tree_map_only(torch.Tensor, widen, call(*args, **kwargs))


def apply(change: Change) -> None:
    def wrap(model: models.Model) -> None:
        device = models.DEVICE_TYPE
        has_bf16 = device == "cpu" or torch.cuda.get_device_capability() >= (8, 0)
        dtype = torch.bfloat16 if has_bf16 else torch.float16
        if torch.is_autocast_enabled() if device == "cuda" else torch.is_autocast_cpu_enabled():
            change.skipped("it is already on")
        elif all(parameter.dtype != torch.float32 for parameter in model.module.parameters()):
            change.skipped("the model has no fp32 parameters")
        elif not has_bf16 and torch.is_grad_enabled() and model.module.training:
            change.skipped("this GPU has no bfloat16, and training in float16 needs a GradScaler in the loop")
        else:
            context = functools.partial(torch.autocast, device, dtype)
            comment = "  # Call .float() on the output where later code needs fp32."
            model.call_under(change, context, f'torch.autocast("{device}", {dtype})', comment, "bf16=True")
            model.wrap(functools.partial(with_fp32_outputs, dtype))

    models.on_first_call(wrap)
