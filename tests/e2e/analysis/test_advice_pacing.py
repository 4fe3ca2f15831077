"""Advice for a step whose pace is set from outside it: by other ranks, by data loaders, or by uneven work."""

import pytest
from advice_cases import ALL_REDUCE, FP16, FP32, by_id, kernels
from foreign_files import write
from simulated_run import SimulatedRun


def test_exposed_communication(simulate):
    row = simulate(kernels(FP16, ALL_REDUCE))["exposed-communication"]
    assert row["confidence"] == "low"
    assert simulate(lambda run, _: (run.launch(FP16, 8000), run.launch(ALL_REDUCE, 400))) == {}


@pytest.mark.parametrize(("cause", "confidence"), [("host", "high"), ("gpu", "low")])
def test_a_straggler_is_promised_only_if_its_host_is_late(kerntap, cause, confidence):
    for rank in range(2):
        run, late_us = SimulatedRun(), 5000 * rank
        for step in range(12):
            with run.step(step), run.line(1):
                run.think(late_us if cause == "host" else 0)
                run.launch(FP16, 4000 + (late_us if cause == "gpu" else 0))
                run.launch(ALL_REDUCE, 5200 - late_us)
                run.sync()
        data = run.trace() | {"distributedInfo": {"rank": rank, "world_size": 2}}
        write(kerntap, data, f"job/rank{rank}.json")
    row = by_id(kerntap.trace("job"))["straggler"]
    assert "rank 1" in row["finding"]
    assert row["confidence"] == confidence


def test_unstable_steps(simulate):
    lengths = [2000, 2000, 9000, 2000, 14_000, 2000, 6000]
    assert simulate(lambda run, step: run.launch(FP16, lengths[step % 7]), steps=28).keys() == {"unstable-steps"}
    assert simulate(lambda run, step: run.launch(FP16, 50_000 if step == 9 else 2000), steps=28) == {}


@pytest.mark.parametrize(("period", "rules"), [(2, {"data-loader"}), (1000, {"tf32", "mixed-precision"})])
def test_a_faster_step_does_not_help_while_workers_set_the_pace(simulate, period, rules):
    def body(run, step):
        with run.scope("user_annotation", "enumerate(DataLoader)#_MultiProcessingDataLoaderIter.__next__"):
            run.think(40_000 if step % period == 0 else 10)
        run.launch(FP32, 8000)
        run.sync()

    assert simulate(body, steps=30).keys() == rules


def test_workers_are_not_promised_if_the_handover_costs_as_much_as_the_loading(simulate):
    def loader(batch_bytes):
        def body(run, _step):
            with run.scope("user_annotation", "enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__"):
                run.think(20_000)
            run.copy("HtoD (Pinned -> Device)", batch_bytes, 500)
            run.launch(FP16, 2000)
            run.sync()

        return body

    assert simulate(loader(1 << 20))["data-loader"]["confidence"] == "high"
    assert simulate(loader(30 << 20))["data-loader"]["confidence"] == "low"
