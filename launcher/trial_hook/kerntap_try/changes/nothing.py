"""Change nothing, to see how much two runs of the same program differ."""

from ..change import Change

CHANGES_NUMERICS = False
KEEPS_KERNELS = True
IF_NOT_APPLIED = "PyTorch was not imported"


def apply(change: Change) -> None:
    change.applied(None)
