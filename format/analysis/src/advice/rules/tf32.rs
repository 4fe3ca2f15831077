//! fp32 matmuls leave the tensor cores unused on a GPU where TF32 is faster.

use super::matmul_speed::{MIN_SPEEDUP, precision, saved_share};
use super::{Facts, Framework, GpuOp, Proposal};
use crate::kernel::{Precision, Role};
use crate::ops::tensor_speedup;

pub fn check(facts: &Facts) -> Option<Proposal> {
    let speedup = tensor_speedup(facts.device?, "float32").filter(|speedup| *speedup >= MIN_SPEEDUP)?;
    // cuDNN has a switch of its own, which also covers the matmuls inside its convolutions and recurrent layers.
    let is_cudnn = |op: &GpuOp| {
        let class = facts.layer_class(op);
        op.role() == Some(Role::Convolution)
            || class.starts_with("Conv") && class.ends_with('d')
            || ["LSTM", "GRU", "RNN"].contains(&class)
    };
    let is_on = |cudnn: bool| {
        let mut ops = facts.timeline.ops.iter().filter(|op| op.role() != Some(Role::Attention));
        ops.any(|op| precision(op) == Some(Precision::Tf32) && is_cudnn(op) == cudnn)
    };
    // Where TF32 is on already, the library had its reasons for the kernels that remain in fp32.
    let (matmul_is_on, cudnn_is_on) = (is_on(false), is_on(true));
    let gains =
        |op: &GpuOp| precision(op) == Some(Precision::Fp32) && !if is_cudnn(op) { cudnn_is_on } else { matmul_is_on };
    let cost = Some(facts.gpu_cost(gains)).filter(|cost| cost.ns > 0.0)?;
    let saving = facts.saving(|replay, outlook| {
        // cuDNN's switch is on by default, so its fp32 kernels may be its own choice.
        let counts = |op: &GpuOp| gains(op) && outlook.pick(true, !is_cudnn(op));
        replay.shorten_ops(|_, op| if counts(op) { saved_share(facts, op, speedup, outlook) } else { 0.0 });
    });
    let is_mostly_cudnn = facts.gpu_cost(|op| gains(op) && is_cudnn(op)).ns > cost.ns / 2.0;
    let action = match facts.framework {
        Framework::PyTorch if is_mostly_cudnn => {
            "Allow TF32 with torch.backends.cudnn.allow_tf32 = True and torch.set_float32_matmul_precision(\"high\")"
        }
        Framework::PyTorch => "Allow TF32 with torch.set_float32_matmul_precision(\"high\")",
        Framework::Jax => "Allow TF32 with jax.config.update(\"jax_default_matmul_precision\", \"tensorfloat32\")",
        Framework::TensorFlow => "Allow TF32 with tf.config.experimental.enable_tensor_float_32_execution(True)",
        Framework::OnnxRuntime => "Set the CUDA provider's option use_tf32",
        Framework::TensorRt => "Build the engine with BuilderFlag.TF32",
        Framework::CuPy => "If about three significant digits are enough for matmul inputs, set CUPY_TF32=1",
        Framework::Numba | Framework::Cuda => {
            "If about three significant digits are enough for matmul inputs, call cublasSetMathMode with \
             CUBLAS_TF32_TENSOR_OP_MATH"
        }
    };
    let what = if is_mostly_cudnn { "matmuls and convolutions" } else { "matmuls" };
    Some(Proposal {
        id: "tf32",
        finding: format!("fp32 {what} without tensor cores take {}", facts.share(cost.ns)),
        action: action.into(),
        saving: saving.certain_if(!matches!(facts.framework, Framework::Numba | Framework::Cuda)),
        line: cost.line,
    })
}
