"""Advice on the precision and the alignment of matmuls."""

import pytest
from advice_cases import CONVOLUTION, CUTLASS, FP16, FP32, TF32, kernels, promises


@pytest.mark.parametrize(("rule", "fast", "us"), [("tf32", TF32, 1500), ("mixed-precision", FP16, 800)])
def test_fp32_matmuls(kept_promise, rule, fast, us):
    kept_promise(rule, lambda run, fixed: run.launch(*((fast, us) if fixed else (FP32, 8000))))


@pytest.mark.parametrize(
    ("gpu", "rules", "dtype"),
    [
        ("H100", {"tf32", "mixed-precision"}, "torch.bfloat16"),
        ("RTX 3090", {"mixed-precision"}, "torch.bfloat16"),
        ("T4", {"mixed-precision"}, "torch.float16"),
        ("GTX 1660", set(), None),
    ],
)
def test_precision_follows_the_gpu(simulate, gpu, rules, dtype):
    advice = simulate(kernels(FP32), gpu)
    assert advice.keys() == rules
    assert dtype is None or dtype in advice["mixed-precision"]["action"]


def test_tf32_is_not_advised_where_it_is_on(simulate):
    assert "tf32" not in simulate(kernels(TF32, FP32))
    on, off = (CONVOLUTION.format(types) for types in ["tf32f32_tf32f32_f32", "f32f32_f32f32_f32"])
    assert "tf32" not in simulate(kernels(on, off))
    assert "tf32" in promises(simulate(kernels(on, FP32)))


def test_faster_matmuls_do_not_help_a_launch_bound_step(simulate):
    def body(run, _step):
        for _ in range(40):
            run.think(40)
            run.launch(FP32, 30)

    assert not simulate(body).keys() & {"tf32", "mixed-precision"}


def test_matmuls_with_few_rows_get_no_promise(simulate):
    assert not promises(simulate(kernels("ampere_sgemm_32x32_sliced1x4_tn")))


def test_unaligned_dimensions(kept_promise):
    kept_promise("unaligned", lambda run, fixed: run.launch(CUTLASS + "18"[fixed], 2000 if fixed else 6000))
