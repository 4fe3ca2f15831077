"""Finds the user's frames on the stack, and the statements and variables in the user's source. It only reads."""

from __future__ import annotations

import ast
import functools
import linecache
import os
import re
import sys
import traceback
from collections.abc import Iterator
from types import FrameType
from typing import Any

import torch

_NOT_USERS = (
    "<",
    *(os.path.dirname(file) + os.sep for file in (__file__, os.__file__, torch.__file__)),
    os.path.join(sys.prefix, "bin", ""),
)
_TORCH_OR_HOOK = (os.path.dirname(torch.__file__) + os.sep, os.path.dirname(__file__) + os.sep)
_BRANCHING = ("If", "Try", "Match", "For", "While")
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


def frames() -> Iterator[FrameType]:
    """The current thread's frames, innermost first."""
    return (frame for frame, _ in traceback.walk_stack(sys._getframe(1)))


def is_users(frame: FrameType) -> bool:
    file = frame.f_code.co_filename
    return not file.startswith(_NOT_USERS) and "/site-packages/" not in file and "/dist-packages/" not in file


def user_frames() -> list[FrameType]:
    return [frame for frame in frames() if is_users(frame)]


def caller() -> FrameType | None:
    """The frame that has called PyTorch, which is the user's or another library's."""
    return next((frame for frame in frames() if not frame.f_code.co_filename.startswith(_TORCH_OR_HOOK)), None)


@functools.lru_cache(maxsize=None)
def _tree(file: str) -> ast.Module:
    try:
        return ast.parse("".join(linecache.getlines(file)))
    except (SyntaxError, ValueError):
        # The file has been edited since Python read it.
        return ast.parse("")


def _contains(node: ast.stmt, line: int) -> bool:
    return node.lineno <= line <= (node.end_lineno or node.lineno)


def statement_lines(file: str, line: int) -> tuple[int, int]:
    """The first and last line of the innermost statement at this line that another can be put before or after."""

    def starts_its_line(node: ast.stmt) -> bool:
        text = linecache.getline(file, node.lineno)
        return not text[: node.col_offset].strip() and not text.lstrip().startswith("elif")

    nodes = (node for node in ast.walk(_tree(file)) if isinstance(node, ast.stmt) and _contains(node, line))
    spans = [(node.lineno, node.end_lineno or node.lineno) for node in nodes if starts_its_line(node)]
    return max(spans, default=(line, line))


def call_line(file: str, function: str) -> int | None:
    """The line of the file's last call of a function whose name ends with this."""
    calls = (node for node in ast.walk(_tree(file)) if isinstance(node, ast.Call))
    return max((call.lineno for call in calls if _text(file, call.func).endswith(function)), default=None)


def _text(file: str, node: ast.expr) -> str:
    return linecache.getline(file, node.lineno).encode()[node.col_offset : node.end_col_offset].decode(errors="replace")


def _own_nodes(scope: ast.AST) -> Iterator[ast.AST]:
    """Like `ast.walk`, without the insides of nested functions and classes."""
    for node in ast.iter_child_nodes(scope):
        yield node
        if not isinstance(node, _SCOPES):
            yield from _own_nodes(node)


def assignment_lines(frame: FrameType, expression: str, is_global: bool) -> tuple[int, int] | None:
    """The first and last line of the statement after which the expression has the value that it has in this frame."""
    file, line = frame.f_code.co_filename, frame.f_lineno
    tree = _tree(file)
    scopes = [node for node in ast.walk(tree) if isinstance(node, _SCOPES) and _contains(node, line)]
    if expression.startswith("self."):
        nodes = [node for scope in scopes if isinstance(scope, ast.ClassDef) for node in ast.walk(scope)]
    else:
        nodes = list(_own_nodes(tree if is_global or not scopes else scopes[-1]))
    targets = [
        (_text(file, target), node.lineno)
        for node in nodes
        if isinstance(node, (ast.Assign, ast.AnnAssign)) and node.value is not None
        for target in ast.walk(node)
        if isinstance(target, (ast.Name, ast.Attribute)) and isinstance(target.ctx, ast.Store)
    ]
    lines = [at for target, at in targets if re.match(re.escape(target) + r"($|[.\[])", expression)]
    last = max([at for at in lines if at < line] or [at for at in lines if at > line], default=None)
    if last is None:
        return None
    # Of several assignments, the last may be in a branch that did not run, as in `if ddp: model = DDP(model)`.
    branches = (node for node in nodes if type(node).__name__ in _BRANCHING and isinstance(node, ast.stmt))
    around = [node.lineno for node in branches if _contains(node, last) and not _contains(node, line)]
    return statement_lines(file, min(around) if around and len(lines) > 1 else last)


def expressions_for(module: torch.nn.Module, variables: dict[str, Any]) -> list[str]:
    """How code with these variables can name the module, the shortest first."""
    found = []
    owner = variables.get("self")
    attributes = {} if isinstance(owner, torch.nn.Module) else getattr(owner, "__dict__", {})
    for name, value in [*variables.items(), *((f"self.{name}", value) for name, value in attributes.items())]:
        # isinstance would ask the object for its class, which runs the code of a lazy proxy.
        if issubclass(type(value), torch.nn.Module):
            paths = (path for path, child in value.named_modules() if child is module)
            found += [re.sub(r"\.(\d+)", r"[\1]", f"{name}.{path}".rstrip(".")) for path in paths]
    return sorted(found, key=lambda expression: expression.count("."))
