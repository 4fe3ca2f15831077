"""Compile each model with torch.compile, which fuses its pointwise kernels."""

from .. import edits, models
from ..change import Change

SUGGESTED_BY_ADVICE = ["unfused-pointwise", "unfused-attention", "launch-bound"]
CHANGES_NUMERICS = True
GROUP = "compile"
IF_NOT_APPLIED = "no nn.Module with parameters on the GPU was called outside compiled code"


def apply(change: Change) -> None:
    def compile_model(model: models.Model) -> None:
        if model.is_compiled():
            change.skipped("it is already on")
        else:
            model.compile()
            change.applied(edits.after_creating(model.module, "{model}.compile()"))

    models.on_first_call(compile_model)
