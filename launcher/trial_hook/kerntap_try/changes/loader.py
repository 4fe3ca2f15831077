"""Give each DataLoader more workers, and pin its batches."""

from __future__ import annotations

import os
from typing import Any

from torch.utils.data import DataLoader, IterableDataset

from .. import edits, patches
from ..change import Change

SUGGESTED_BY_ADVICE = ["data-loader", "pageable-copy"]
CHANGES_NUMERICS = False
KEEPS_KERNELS = True
# The first batches are fetched ahead, and after that only one step for each round of the workers has to wait.
MIN_STEPS = 64
IF_NOT_APPLIED = "the program creates no DataLoader"

# Each worker holds its own batches, so more would mostly cost host memory.
USUAL_WORKERS = 8


def apply(change: Change) -> None:
    cores = len(os.sched_getaffinity(0)) // int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    # Lightning and Accelerate build a loader again from its own arguments, which must not raise the number twice.
    chosen: set[int] = set()

    def speed_up(arguments: dict[str, Any]) -> None:
        workers = arguments["num_workers"]
        # Each worker would go through the whole of an IterableDataset, unless that splits itself among them.
        if workers not in chosen and not isinstance(arguments["dataset"], IterableDataset):
            workers = max(workers, min(max(USUAL_WORKERS, 2 * workers), cores))
            chosen.add(workers)
        # persistent_workers stays as it is, as those workers would miss what the program changes in the dataset.
        wanted = {"num_workers": workers, "pin_memory": True}
        different = {name: value for name, value in wanted.items() if arguments[name] != value}
        if not different:
            change.skipped("the DataLoader already pins its batches, and has all the workers that it can use")
            return
        arguments.update(different)
        code = [f"{name}={value}" for name, value in different.items()]
        in_trainer = edits.trainer_arguments(", ".join(f"dataloader_{argument}" for argument in code))
        change.applied(in_trainer or edits.arguments_of(type(arguments["self"]).__name__, ", ".join(code)))

    patches.edit_arguments(DataLoader, "__init__", speed_up)
