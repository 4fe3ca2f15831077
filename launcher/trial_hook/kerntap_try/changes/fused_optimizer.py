"""Update all parameters in one fused kernel, with Adam, AdamW or SGD."""

from __future__ import annotations

import inspect
from typing import Any

import torch

from .. import edits, patches
from ..change import Change

SUGGESTED_BY_ADVICE = ["unfused-optimizer"]
CHANGES_NUMERICS = True
IF_NOT_APPLIED = "the program creates none of the optimizers that have fused=True: Adam, AdamW and SGD"


def apply(change: Change) -> None:
    def fuse(arguments: dict[str, Any]) -> None:
        if arguments["fused"]:
            change.skipped("it is already on")
        elif arguments["differentiable"]:
            change.skipped("a differentiable optimizer cannot be fused")
        else:
            name = type(arguments["self"]).__name__
            edit = edits.arguments_of(name, "fused=True, foreach=None" if arguments["foreach"] else "fused=True")
            change.applied((name == "AdamW" and edits.trainer_arguments('optim="adamw_torch_fused"')) or edit)
            arguments.update(fused=True, foreach=None)

    for optimizer in (torch.optim.Adam, torch.optim.AdamW, torch.optim.SGD):
        if "fused" in inspect.signature(optimizer).parameters:
            patches.edit_arguments(optimizer, "__init__", fuse)
