"""Finds the program's models at their first call, and lets changes compile or wrap them.

`nn.Module.__call__` goes through `_compiled_call_impl` where that is set, which is how `Module.compile` works. Here the
class's default leads to `_first_call`, which gives each module a value of its own. So a module that no change has
wrapped costs nothing afterwards, whereas a global hook would slow every call and bias the measurement.
"""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import torch

from . import edits, source
from .change import Change

# The CPU build has no other device, and is what the changes are tested on without a GPU.
DEVICE_TYPE: str = "cuda" if torch.backends.cuda.is_built() else "cpu"
_SLOT = "_compiled_call_impl"
# PyTorch 2.3 made this public.
_is_compiling = getattr(torch.compiler, "is_compiling", None) or torch._utils.is_compiling

_callbacks: list[Callable[[Model], None]] = []
_models: weakref.WeakSet[torch.nn.Module] = weakref.WeakSet()
_on_other_device: weakref.WeakSet[torch.nn.Module] = weakref.WeakSet()


class Model:
    """A module that has parameters on the GPU, and is called from outside any other model."""

    def __init__(self, module: torch.nn.Module, compiled: Callable[..., Any] | None) -> None:
        self.module = module
        self._compiled = compiled
        self._wrappers: list[Callable[[Callable[..., Any]], Callable[..., Any]]] = []

    def is_compiled(self) -> bool:
        """Whether the program has compiled it, or one of its layers."""
        return self._compiled is not None or any(
            type(layer).__name__ == "OptimizedModule" or vars(layer).get(_SLOT) for layer in self.module.modules()
        )

    def compile(self, **options: str) -> None:
        """Does what `Module.compile` does."""
        self._compiled = torch.compile(self.module._call_impl, **options)

    def wrap(self, wrapper: Callable[[Callable[..., Any]], Callable[..., Any]]) -> None:
        """The wrapper stays outside the compiled code."""
        self._wrappers.append(wrapper)

    def call_under(
        self,
        change: Change,
        context: Callable[[], AbstractContextManager[object]],
        code: str,
        comment: str = "",
        trainer_code: str = "",
    ) -> None:
        """Runs each call in a new context, and reports the edit for each line that calls. `code` spells the context."""
        located: set[tuple[object, int]] = set()

        def locate() -> None:
            caller = source.caller()
            if caller is None or (caller.f_code, caller.f_lineno) in located:
                return
            located.add((caller.f_code, caller.f_lineno))
            if source.is_users(caller):
                change.applied(edits.around_statement(f"with {code}:{comment}"))
                return
            # The user's statement may be a whole `fit()`. One autocast around that would never see updated weights.
            # The new `forward` is a bound method, so that a deep copy of the model gets its own.
            decorated = f"{{model}}.forward = {code}(type({{model}}).forward).__get__({{model}}){comment}"
            in_trainer = edits.trainer_arguments(trainer_code) if trainer_code else None
            change.applied(in_trainer or edits.after_creating(self.module, decorated))

        def call(inner: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
            if not _is_compiling():
                locate()
            with context():
                return inner(*args, **kwargs)

        self.wrap(lambda inner: functools.partial(call, inner))

    def _finished_call(self) -> Callable[..., Any] | None:
        call = self._compiled
        for wrapper in self._wrappers:
            call = wrapper(call or self.module._call_impl)
        return call


def on_first_call(callback: Callable[[Model], None]) -> None:
    """Calls back for each model, just before it first runs."""
    if not _callbacks:
        setattr(torch.nn.Module, _SLOT, _first_call)
        torch.nn.Module.compile = _keeping_first_call(torch.nn.Module.compile)
    _callbacks.append(callback)


def _keeping_first_call(compile_in_place: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(compile_in_place)
    def compile_and_watch(module: torch.nn.Module, *args: Any, **kwargs: Any) -> None:
        compile_in_place(module, *args, **kwargs)
        vars(module)[_SLOT] = functools.partial(_discover_and_call, module, vars(module)[_SLOT])

    return compile_and_watch


def _first_call(module: torch.nn.Module, /, *args: Any, **kwargs: Any) -> Any:
    return _discover_and_call(module, None, *args, **kwargs)


def _discover_and_call(
    module: torch.nn.Module, compiled: Callable[..., Any] | None, /, *args: Any, **kwargs: Any
) -> Any:
    call = compiled if _is_compiling() else _discover(module, compiled)
    return (call or module._call_impl)(*args, **kwargs)


def _is_inside_model() -> bool:
    callers = (frame.f_locals.get("self") for frame in source.frames() if frame.f_code.co_name == "_call_impl")
    return any(caller in _models for caller in callers)


def _discover(module: torch.nn.Module, compiled: Callable[..., Any] | None) -> Callable[..., Any] | None:
    device = next((parameter.device.type for parameter in module.parameters()), None)
    if module in _on_other_device and device != DEVICE_TYPE:
        return compiled
    for layer in module.modules():
        if layer is not module:
            vars(layer).setdefault(_SLOT, None)
    if device not in (None, DEVICE_TYPE):
        # It may be moved to the GPU after a first call on the CPU, so it stays watched.
        _on_other_device.add(module)
        return compiled
    vars(module)[_SLOT] = compiled
    if device and not _is_inside_model():
        _models.add(module)
        model = Model(module, compiled)
        for callback in _callbacks:
            callback(model)
        vars(module)[_SLOT] = model._finished_call()
    call: Callable[..., Any] | None = vars(module)[_SLOT]
    return call
