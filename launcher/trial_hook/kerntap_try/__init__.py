"""Applies the changes of one `kerntap try` run, as soon as the program has imported PyTorch.

This file runs in every Python process of the command, so it works on Python 3.6 and imports nothing new. A module that
it imported early would hide the program's own module of the same name.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType

OLDEST_PYTORCH = (2, 1)


def tell_launcher(json: str) -> None:
    """Appends one event to the launcher's file. One write keeps the events of several ranks apart."""
    try:
        with open(os.environ["KERNTAP_TRY_EVENTS"], "ab", buffering=0) as events:
            events.write(json.encode() + b"\n")
    except (KeyError, OSError):
        # The run is over, or this process has become another user. The program must not fail for that.
        pass


def apply_changes(torch: "ModuleType") -> None:
    is_supported = tuple(int(part) for part in torch.__version__.split(".")[:2]) >= OLDEST_PYTORCH
    tell_launcher('{"event": "pytorch"}' if is_supported else '{"event": "old-pytorch"}')
    for name in os.environ.get("KERNTAP_TRY_CHANGES", "").split() if is_supported else []:
        from importlib import import_module

        from .change import Change

        import_module(".changes." + name, __name__).apply(Change(name))


class TorchFinder:
    """Finds `torch` as the other finders do, and has its loader apply the changes after the import."""

    def find_spec(
        self, name: str, path: "Sequence[str] | None", target: "ModuleType | None" = None
    ) -> "ModuleSpec | None":
        if name != "torch":
            return None
        others = (finder for finder in sys.meta_path if finder is not self and hasattr(finder, "find_spec"))
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)
        if spec is None or spec.loader is None:
            return spec
        execute = spec.loader.exec_module

        def execute_and_apply(module: "ModuleType") -> None:
            execute(module)
            if module.__name__ == "torch" and hasattr(module, "__version__") and self in sys.meta_path:
                sys.meta_path.remove(self)
                apply_changes(module)

        spec.loader.exec_module = execute_and_apply  # type: ignore[method-assign]
        return spec


def start() -> None:
    tell_launcher('{"event": "python"}')
    if "torch" in sys.modules:
        apply_changes(sys.modules["torch"])
    else:
        sys.meta_path.insert(0, TorchFinder())
