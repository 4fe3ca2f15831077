"""Advice on synchronizations and on copies from and to pageable memory."""

import pytest
from advice_cases import FP16, FUSED_ADAM, optimizer, promises
from simulated_run import SimulatedRun


def train(run):
    run.think(900)
    with run.module("Net"):
        run.launch(FP16, 3000)
    optimizer(run, "adam", [FUSED_ADAM])


def scaler_check(run):
    with run.library("torch/amp/grad_scaler.py", "_maybe_opt_step"):
        run.item()


def nonzero(run):
    run.launch("void at_cuda_detail::cub::DeviceReduceSingleTileKernel<at::native::NonZeroOp<bool>>(int)", 2)
    run.item()


@pytest.mark.parametrize(
    ("wait", "cause", "remedy"),
    [
        (SimulatedRun.item, ".item()", "loss.detach()"),
        (SimulatedRun.upload, "a blocking copy to the GPU", "non_blocking=True"),
        (scaler_check, "GradScaler", "fused=True"),
    ],
)
def test_a_sync_is_named_by_its_cause(kept_promise, wait, cause, remedy):
    def body(run, fixed):
        train(run)
        if not fixed:
            with run.line(7):
                wait(run)

    row = kept_promise("sync-in-step", body)
    assert cause in row["finding"]
    assert remedy in row["action"]
    assert row["line"] == 7


def test_a_sync_that_the_program_needs_gets_no_promise(simulate):
    row = simulate(lambda run, _: (train(run), nonzero(run)))["sync-in-step"]
    assert "nonzero" in row["finding"]
    assert row["confidence"] == "low"


def test_item_is_not_blamed_alone_if_the_host_would_wait_right_after_it(simulate):
    row = simulate(lambda run, _: (train(run), run.item(), run.upload()))["sync-in-step"]
    assert ".item()" in row["finding"]
    assert "blocking copy" in row["finding"]


def test_kernels_that_load_on_first_use_get_no_promise(simulate):
    advice = simulate(lambda run, _: (run.call("cuModuleLoadData", 9000), run.launch(FP16, 1000)))
    assert advice["code-loading"]["confidence"] == "low"


def test_a_rare_sync_gets_no_advice(simulate):
    assert simulate(lambda run, step: (train(run), step % 5 == 4 and run.item()), steps=30) == {}


def test_pageable_uploads(kept_promise):
    def body(run, fixed):
        run.copy(f"HtoD ({'Pinned' if fixed else 'Pageable'} -> Device)", 50 << 20, 1100 if fixed else 6000)
        run.launch(FP16, 4000)

    assert "non_blocking=True" in kept_promise("pageable-copy", body)["action"]


@pytest.mark.parametrize("sizes", [[8 << 20, 512], [512, 8 << 20]])
def test_pinning_a_batch_is_credited_with_the_wait_of_its_labels(simulate, sizes):
    def body(run, fixed):
        for size in sizes:
            if fixed:
                run.copy("HtoD (Pinned -> Device)", size, 2 + size // 50_000)
            else:
                run.upload(size, 2 + size // 12_000)
        with run.module("Net"):
            for _ in range(75):
                run.think(35)
                run.launch(FP16, 5)
            run.launch(FP16, 6000)

    row, before = simulate(lambda run, _: body(run, False))["pageable-copy"], simulate.step_ns
    simulate(lambda run, _: body(run, True))
    assert row["saving_ns"] == pytest.approx(before - simulate.step_ns, rel=0.2)


def test_pinning_a_batch_is_not_credited_with_the_waits_of_small_uploads(simulate):
    def body(run, _step):
        run.upload(1 << 20, 50)
        for _ in range(10):
            run.launch(FP16, 400)
            run.upload()
            run.think(300)

    assert simulate(body).keys() & {"pageable-copy", "sync-in-step"} == {"sync-in-step"}


def test_pinning_is_not_promised_for_a_batch_that_is_made_anew(simulate):
    def body(run, _step):
        run.think(4000)
        run.upload(50 << 20, 6000)
        run.launch(FP16, 4000)
        run.sync()

    assert "pageable-copy" not in promises(simulate(body))


@pytest.mark.parametrize(("size", "us", "rule"), [(50 << 20, 6000, "pageable-copy"), (4096, 5, "sync-in-step")])
def test_a_copy_to_the_host_is_never_made_non_blocking(simulate, size, us, rule):
    def body(run, _step):
        train(run)
        run.copy("DtoH (Device -> Pageable)", size, us)
        run.sync()

    advice = simulate(body)
    assert advice.keys() == {rule}
    assert not any("non_blocking" in row["action"] for row in advice.values())
