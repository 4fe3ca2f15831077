"""everyday_in_turn.py PROGRAM: sets up an everyday program, and runs its loop when it has the GPU to itself."""

import fcntl
import gc
import importlib
import sys
from pathlib import Path

import gpu_turns

sys.path.insert(0, str(Path(__file__).parent / "everyday"))
program = importlib.import_module(sys.argv[1])
# A full collection of the imported modules takes as long as many steps.
gc.freeze()
gpu_turns.gpu.set(fcntl.LOCK_EX)
program.main()
gpu_turns.gpu.set(fcntl.LOCK_UN)
# Ending a process holds up the GPU, so none ends before the last has had its turn.
gpu_turns.unfinished.set(fcntl.LOCK_EX)
gpu_turns.unfinished.set(fcntl.LOCK_UN)
