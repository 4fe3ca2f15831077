"""What the tests of advice share: kernel names, parts of a step, and fixtures that simulate a loop.

Each rule is tested on a loop with its fault, on the same loop fixed, and beside whatever would defeat the fix.
"""

import pytest
from foreign_files import write
from simulated_run import SimulatedRun

FP16 = "ampere_fp16_s16816gemm_fp16_128x128_ldg8_f2f_stages_32x5_nn"
FP32 = "ampere_sgemm_128x64_nn"
TF32 = "cutlass_80_tensorop_s1688gemm_128x128_32x3_nn_align4"
CUTLASS = "cutlass_80_tensorop_f16_s16816gemm_f16_128x128_32x4_tn_align"
CONVOLUTION = "sm80_xmma_fprop_implicit_gemm_{}_nhwckrsc_nhwc"
TO_NHWC = "void cudnn::engines_precompiled::nchwToNhwcKernel<__half, __half, float, false, true>"
ELEMENTWISE = "void at::native::vectorized_elementwise_kernel<4, at::native::{}<float>>(int)"
SOFTMAX = "void at::native::cunn_SoftMaxForward<8, c10::Half, SoftMaxForwardEpilogue>(int)"
FUSED_ADAM = "void at::native::multi_tensor_apply_kernel<at::native::FusedAdamMathFunctor<float>>"
ALL_REDUCE = "ncclDevKernel_AllReduce_Sum_f32_RING_LL"
CUDNN_ATTENTION = "cudnn_generated_fort_native_sdpa_sm90_flash_fprop_wgmma_f16"


def by_id(trace):
    rows = trace.rows("advice")
    assert all(row["finding"] and row["action"] for row in rows)
    assert rows == sorted(rows, key=lambda row: (row["confidence"], -row["saving_ns"]))
    return {row["id"]: row for row in rows}


def promises(advice):
    return {rule for rule, row in advice.items() if row["confidence"] == "high"}


@pytest.fixture
def simulate(kerntap):
    """Runs `body(run, step)` in a loop, and returns the advice by id. `step_ns` is then the time of a step."""

    def simulate(body, gpu="H100", steps=12):
        run = SimulatedRun(gpu)
        for step in range(steps):
            with run.step(step), run.line(1):
                body(run, step)
        simulate.step_ns = 1000 * (run.gpu - 1000) / steps
        return by_id(write(kerntap, run.trace()))

    return simulate


@pytest.fixture
def kept_promise(simulate):
    """Checks that `rule` is promised for `body(run, False)`, and is kept and gone in `body(run, True)`."""

    def check(rule, body):
        row, before = simulate(lambda run, _: body(run, False))[rule], simulate.step_ns
        assert rule not in simulate(lambda run, _: body(run, True))
        assert row["confidence"] == "high"
        assert 0.5 <= (before - simulate.step_ns) / row["saving_ns"] <= 2.5
        return row

    return check


def kernels(*names, us=2000):
    def body(run, _step):
        for name in names:
            run.launch(name, us)

    return body


def small_kernels(run, blocks=1, layer="Net"):
    with run.module(layer):
        for number in range(60):
            run.think(20)
            run.launch(f"small_{number}", 3, blocks)


def optimizer(run, file, names, us=300):
    with run.library(f"torch/optim/{file}.py", "step"):
        for name in names:
            run.launch(name, us)
