"""Compile each model and replay it as a CUDA graph, which saves the host's time for each launch."""

from __future__ import annotations

from typing import Any

import torch

from .. import edits, models, patches, source
from ..change import Change

SUGGESTED_BY_ADVICE = ["launch-bound"]
CHANGES_NUMERICS = True
GROUP = "compile"
LAUNCHES_GRAPHS = True
IF_NOT_APPLIED = "no nn.Module with parameters on the GPU was called, and nothing was compiled"

WITH_GRAPHS = {None: "reduce-overhead", "default": "reduce-overhead", "max-autotune-no-cudagraphs": "max-autotune"}


def apply(change: Change) -> None:
    def compile_model(model: models.Model) -> None:
        if not model.is_compiled():
            model.compile(mode="reduce-overhead")
            change.applied(edits.after_creating(model.module, '{model}.compile(mode="reduce-overhead")'))

    def add_graphs(arguments: dict[str, Any]) -> None:
        mode = WITH_GRAPHS.get(arguments["mode"])
        if mode is None:
            change.skipped("it is already on")
        elif arguments["options"] or arguments["backend"] not in (None, "inductor"):
            change.skipped("the program compiles with its own backend or options")
        elif not ((caller := source.caller()) and source.is_users(caller)):
            change.skipped("a library compiles the model, and not the program itself")
        else:
            arguments["mode"] = mode
            change.applied(edits.arguments_of("compile", f'mode="{mode}"'))

    models.on_first_call(compile_model)
    patches.edit_arguments(torch, "compile", add_graphs)
