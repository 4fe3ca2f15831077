"""The two ways to change PyTorch outside a model: a global setting, and the arguments of a call."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

import torch

from . import edits, models
from .change import Change


def turn_on(change: Change, is_on: Callable[[], bool], code: str) -> None:
    """Runs the code when CUDA starts, which is after most programs have made their own settings.

    It runs again at a model's first call if the program has undone it since. The edit is then needed there.
    """
    has_run = False

    def ensure(_model: object = None) -> None:
        nonlocal has_run
        if not is_on():
            exec(code, {"torch": torch})
            has_run = True
            change.applied(edits.before_statement(code))
        elif not has_run:
            change.skipped("it is already on")

    torch.cuda._lazy_call(ensure)
    models.on_first_call(ensure)


def edit_arguments(owner: object, name: str, edit: Callable[[dict[str, Any]], None]) -> None:
    """Before each call of the function, `edit` may change the arguments. It gets them all by name, defaults too."""
    original = getattr(owner, name)
    signature = inspect.signature(original)

    @functools.wraps(original)
    def edited(*args: Any, **kwargs: Any) -> Any:
        bound = signature.bind(*args, **kwargs)
        bound.apply_defaults()
        edit(bound.arguments)
        return original(*bound.args, **bound.kwargs)

    setattr(owner, name, edited)
