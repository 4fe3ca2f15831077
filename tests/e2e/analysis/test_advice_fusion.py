"""Advice on kernels that need not run: layout conversions, and work that could be fused."""

import contextlib

import pytest
from advice_cases import (
    CUTLASS,
    ELEMENTWISE,
    FP16,
    FUSED_ADAM,
    SOFTMAX,
    TF32,
    TO_NHWC,
    kernels,
    optimizer,
    promises,
)


def test_layout_conversion(kept_promise):
    kept_promise("layout-conversion", lambda run, fixed: kernels(FP16, *[TO_NHWC] * (not fixed), FP16)(run, 0))


def test_group_norm_defeats_channels_last(simulate):
    assert "layout-conversion" not in simulate(kernels(TO_NHWC, FP16, ELEMENTWISE.format("GroupNormKernelImpl"), FP16))


def test_hand_written_attention(kept_promise):
    def body(run, fixed):
        with run.module("Attention"):
            separate = [FP16, ELEMENTWISE.format("Mul"), SOFTMAX, FP16]
            kernels(*(["flash_fwd_kernel"] * 2 if fixed else separate))(run, 0)

    assert "scaled_dot_product_attention" in kept_promise("unfused-attention", body)["action"]


def balanced_attention(run, is_fused=False, is_captured=False, small_kernels=64):
    """The host takes 28 µs for each small kernel, which for 64 of them is as long as the GPU's work."""
    with run.module("Attention"):
        for name, us in [(FP16, 200), *[(SOFTMAX, 1200)] * (not is_fused), (FP16, 200)]:
            run.launch(name, us)
        for number in range(small_kernels):
            run.think(0 if is_captured else 20)
            run.launch(f"small_{number}", 2, call_us=0.1 if is_captured else 4)


def test_a_cost_that_the_launches_hide_is_advised_together_with_a_graph(simulate):
    advice, before = simulate(lambda run, _: balanced_attention(run)), simulate.step_ns
    row = advice["unfused-attention"]
    assert row["confidence"] == "low"
    assert "scaled_dot_product_attention" in row["action"]
    assert "torch.cuda.graph" in row["action"]
    for change in ["is_fused", "is_captured"]:
        simulate(lambda run, _, change=change: balanced_attention(run, **{change: True}))
        assert before - simulate.step_ns < 0.1 * before
    simulate(lambda run, _: balanced_attention(run, is_fused=True, is_captured=True))
    assert row["saving_ns"] == pytest.approx(before - simulate.step_ns, rel=0.2)


def test_a_graph_that_saves_more_than_the_kernels_would_is_advised_alone(simulate):
    assert set(simulate(lambda run, _: balanced_attention(run, small_kernels=400))) == {"launch-bound"}


def test_fused_attention_is_not_promised_against_tf32_matmuls(simulate):
    assert simulate(kernels(TF32, SOFTMAX, TF32))["unfused-attention"]["confidence"] == "low"


def test_alignment_is_not_promised_for_the_sequence_length(simulate):
    advice = simulate(kernels(CUTLASS + "1", SOFTMAX, CUTLASS + "1"))
    assert promises(advice) == {"unfused-attention"}
    assert "unaligned" in advice


def test_a_softmax_between_linear_layers_is_not_attention(simulate):
    def body(run, _step):
        with run.module("Router"):
            for name in [FP16, SOFTMAX, FP16]:
                with run.module("Linear") if name == FP16 else contextlib.nullcontext():
                    run.launch(name, 2000)

    assert "unfused-attention" not in simulate(body)


def pointwise_chain(run, fixed=False):
    with run.module("Net"):
        chain = ["triton_poi_fused_add_mul_relu_0"] if fixed else map(ELEMENTWISE.format, ["Add", "Mul", "Relu"])
        kernels(FP16, *chain, FP16)(run, 0)


def test_chains_of_pointwise_kernels(kept_promise):
    assert "torch.compile" in kept_promise("unfused-pointwise", pointwise_chain)["action"]


def test_a_chain_ends_where_the_host_reads_a_result(simulate):
    def body(run, _step):
        for op in ["Add", "Mul", "Relu"]:
            run.launch(ELEMENTWISE.format(op), 2000)
            run.item()

    assert "unfused-pointwise" not in simulate(body)


def test_compiling_is_not_promised_on_an_old_gpu(simulate):
    assert simulate(lambda run, _: pointwise_chain(run), "T4")["unfused-pointwise"]["confidence"] == "low"


UNFUSED = [ELEMENTWISE.format(op) for op in ["Lerp", "Sqrt", "Addcdiv"]] * 3


def test_an_unfused_optimizer(kept_promise):
    def body(run, fixed):
        run.launch(FP16, 4000)
        optimizer(run, "adam", [FUSED_ADAM] * 3 if fixed else UNFUSED)

    assert "fused=True" in kept_promise("unfused-optimizer", body)["action"]


def test_an_optimizer_without_a_fused_kernel(simulate):
    row = simulate(lambda run, _: (run.launch(FP16, 4000), optimizer(run, "rmsprop", UNFUSED)))["unfused-optimizer"]
    assert row["confidence"] == "low"
    assert "fused=True" not in row["action"]


def test_fusing_an_optimizer_does_not_save_its_long_work_on_the_host(simulate):
    def body(run, _step):
        for name in UNFUSED:
            run.think(20_000)
            optimizer(run, "adam", [name], us=20)

    assert simulate(body).keys() == {"host-work"}
