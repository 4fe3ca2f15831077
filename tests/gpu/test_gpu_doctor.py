"""`kerntap doctor` on a real driver and a real CUPTI."""

import importlib.util
import json
import os
import sys
from collections.abc import Callable
from pathlib import Path

import pytest
from gpu_harness import KERNTAP, WITHOUT_CUPTI, Lab, require


def test_doctor_traces_with_the_wheels_cupti_and_samples_without(lab: Lab, figure: Callable[[str], None]) -> None:
    spec = importlib.util.find_spec("nvidia")
    roots = spec.submodule_search_locations if spec else None
    wheels = [path.resolve() for root in roots or [] for path in Path(root).glob("*/lib/libcupti.so.*")]
    if not wheels:
        pytest.skip("needs pip's libcupti")
    environment = {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    text = lab.start([KERNTAP, "doctor"], environment)
    text.finish()
    figure(f"kerntap doctor, in {text.seconds:.1f} s:\n{text.stdout}")

    runs = [lab.start([KERNTAP, "doctor", "--format", "json"], environment | extra) for extra in ({}, WITHOUT_CUPTI)]
    for run in runs:
        run.finish()
    usual, bare = ({row["id"]: row for row in json.loads(run.stdout)["rows"]} for run in runs)
    for name in ("driver", "gpu", "cupti", "tracing"):
        require(usual[name]["status"] == "ok", f"not ok: {usual[name]}")
    require(Path(usual["cupti"]["path"]).resolve() in wheels, f"{usual['cupti']} is none of {wheels}")
    require(bare["cupti"]["status"] == "missing", f"not missing: {bare['cupti']}")
    require("and sampling timed a trial kernel" in bare["tracing"]["message"], f"sampling failed: {bare['tracing']}")
