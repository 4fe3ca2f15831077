//! Matmuls and convolutions run in 32 bits on a GPU that is faster in 16.

use super::matmul_speed::{MIN_SPEEDUP, precision, saved_share};
use super::{Driver, Facts, Framework, GpuOp, KernelKind, Proposal};
use crate::LayerId;
use crate::kernel::{Precision, Role};
use crate::ops::{has_tensor_cores, tensor_speedup};

/// Autocast adds two or three casts to each matmul. Each costs the host a launch, and the GPU a small kernel.
const CAST_HOST_NS: f64 = 7000.0;
const CAST_GPU_NS: f64 = 2000.0;
/// This much of a kernel's time does not depend on the bytes that it moves.
const MIN_KERNEL_NS: f64 = 5000.0;

pub fn check(facts: &Facts) -> Option<Proposal> {
    let device = facts.device?;
    let over_fp32 = tensor_speedup(device, "float16").filter(|speedup| *speedup >= MIN_SPEEDUP)?;
    let over_tf32 = over_fp32 / tensor_speedup(device, "float32").unwrap_or(over_fp32);
    let speedup = |op: &GpuOp| match precision(op)? {
        Precision::Fp32 => Some(over_fp32),
        Precision::Tf32 => Some(over_tf32),
        _ => None,
    };
    let cost = facts.gpu_cost(|op| speedup(op).is_some());
    let half = facts.gpu_cost(|op| precision(op) == Some(Precision::Half));
    // A program that mostly runs in 16 bits keeps the rest in 32 on purpose.
    if cost.ns <= half.ns || cost.count <= half.count {
        return None;
    }
    // Between convolutions, activations stay in 16 bits, so kernels that are bound by memory move half the bytes.
    let is_convolutional = facts.gpu_cost(|op| op.role() == Some(Role::Convolution)).ns > cost.ns / 2.0;
    let moves_activations = |op: &GpuOp| {
        let is_halved = matches!(op.kind, KernelKind::Pointwise | KernelKind::NchwBatchNorm);
        is_convolutional
            && op.work.layer != LayerId::OPTIMIZER
            && (is_halved || op.role() == Some(Role::LayoutConversion))
    };
    let saving = facts.saving(|replay, outlook| {
        let casts = if facts.framework == Framework::PyTorch { outlook.pick(2.0, 3.0) } else { 0.0 };
        let added = |op: &GpuOp| casts * CAST_GPU_NS / op.duration_ns().max(1.0) + outlook.pick(0.0, 0.05);
        replay.shorten_ops(|_, op| {
            speedup(op).map_or(0.0, |speedup| saved_share(facts, op, speedup, outlook) - added(op))
        });
        replay.shorten_ops(|_, op| {
            let share = if moves_activations(op) { outlook.pick(0.35, 0.15) } else { 0.0 };
            share * (1.0 - MIN_KERNEL_NS / op.duration_ns()).max(0.0)
        });
        replay.edit_calls(|_, call, times| {
            if matches!(facts.timeline.ops_of(call), [op] if speedup(op).is_some()) {
                times.before_ns += casts * CAST_HOST_NS;
            }
        });
    });
    let has_bf16 = has_tensor_cores(device, "bfloat16") == Some(true);
    let is_training = facts.timeline.ops.iter().any(|op| op.work.backward);
    let action = match (facts.framework, facts.driver, has_bf16) {
        (_, Some(Driver::Lightning), true) => "Pass precision=\"bf16-mixed\" to the Trainer",
        (_, Some(Driver::Lightning), false) => "Pass precision=\"16-mixed\" to the Trainer",
        (_, Some(Driver::Trainer), true) => "Set bf16=True in TrainingArguments",
        (_, Some(Driver::Trainer), false) => "Set fp16=True in TrainingArguments",
        (Framework::PyTorch, _, true) => "Run the forward pass under torch.autocast(\"cuda\", torch.bfloat16)",
        (Framework::PyTorch, _, false) if is_training => {
            "Run the forward pass under torch.autocast(\"cuda\", torch.float16), with a GradScaler"
        }
        (Framework::PyTorch, _, false) => "Run the forward pass under torch.autocast(\"cuda\", torch.float16)",
        (Framework::Jax, _, true) => {
            "Compute in jnp.bfloat16 (the layers' dtype in Flax), and keep parameters in float32"
        }
        (Framework::Jax, _, false) => "Compute in jnp.float16 with loss scaling, and keep parameters in float32",
        (Framework::TensorFlow, ..) => "Call keras.mixed_precision.set_global_policy(\"mixed_float16\")",
        (Framework::OnnxRuntime, ..) => "Export or convert the model to float16, and check its accuracy",
        (Framework::TensorRt, ..) => "Build the engine in FP16, and check its accuracy",
        (Framework::CuPy | Framework::Numba, ..) => "If the accuracy allows it, use float16 arrays in matmuls",
        (Framework::Cuda, ..) => "If the accuracy allows it, pass 16-bit operands to cublasGemmEx or cuDNN",
    };
    Some(Proposal {
        id: "mixed-precision",
        finding: format!("32-bit matmuls and convolutions take {}", facts.share(cost.ns)),
        action: action.into(),
        saving: saving.certain_if(facts.framework.runs_networks()),
        line: cost.line,
    })
}
