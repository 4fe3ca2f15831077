"""Words an edit, and places it in the user's source by the stack of the current call."""

from __future__ import annotations

from types import FrameType

import torch

from . import source
from .change import Edit


def _with_import(frame: FrameType, code: str) -> str:
    has_torch = "torch" in frame.f_globals or "torch" in frame.f_code.co_varnames
    return code if has_torch or "torch." not in code else f"import torch\n{code}"


def before_statement(code: str) -> Edit:
    for frame in source.user_frames():
        file = frame.f_code.co_filename
        first, _ = source.statement_lines(file, frame.f_lineno)
        return Edit(file, first, "before", "before this line, add", _with_import(frame, code))
    return Edit(None, None, "earlier", "at the start of the program, add", f"import torch\n{code}")


def around_statement(code: str) -> Edit:
    for frame in source.user_frames():
        file = frame.f_code.co_filename
        first, _ = source.statement_lines(file, frame.f_lineno)
        return Edit(file, first, "around", "indent this statement under", _with_import(frame, code))
    return Edit(None, None, "around", "put the call of the model under", code)


def arguments_of(function: str, code: str) -> Edit:
    for frame in source.user_frames():
        return Edit(frame.f_code.co_filename, frame.f_lineno, "arguments", f"pass to {function}", code)
    return Edit(None, None, "arguments", f"pass to {function}", code)


def trainer_arguments(code: str) -> Edit | None:
    """Hugging Face's Trainer makes the optimizer and the loaders itself, so there the edit is one of its arguments."""
    if not any(frame.f_code.co_filename.endswith("/transformers/trainer.py") for frame in source.frames()):
        return None
    edit = arguments_of("TrainingArguments", code)
    return edit._replace(line=(edit.file and source.call_line(edit.file, "TrainingArguments")) or edit.line)


def after_creating(module: torch.nn.Module, code: str) -> Edit:
    """`{model}` in the code becomes the program's own name for the module."""
    frames = source.user_frames()
    named = [
        (frame, expression, variables is frame.f_globals)
        for frame in frames
        for variables in (frame.f_locals, frame.f_globals)
        for expression in source.expressions_for(module, variables)
    ]
    for frame, expression, is_global in named:
        if lines := source.assignment_lines(frame, expression, is_global):
            first, last = lines
            indented = "" if first == last else f", indented like line {first}"
            code = _with_import(frame, code.format(model=expression))
            return Edit(frame.f_code.co_filename, last, "after", f"after this line{indented}, add", code)
    instruction = f"once, after the {type(module).__name__} is created and before it runs here, add"
    for frame, expression in [*(entry[:2] for entry in named), *((frame, "model") for frame in frames)]:
        return Edit(frame.f_code.co_filename, frame.f_lineno, "earlier", instruction, code.format(model=expression))
    return Edit(None, None, "earlier", instruction, code.format(model="model"))
