//! cuDNN turns tensors to NHWC and back around each convolution.

use super::{Facts, Framework, GpuOp, KernelKind, Proposal};
use crate::kernel::{Precision, Role};

/// Norms that need NCHW copy a channels_last tensor both ways, which costs several times their own time. From this
/// share of the conversions' time on, the change only moves the conversions.
const MAX_NCHW_NORM_SHARE: f64 = 0.2;

pub fn check(facts: &Facts) -> Option<Proposal> {
    // PyTorch has no channels_last format for one-dimensional convolutions.
    let converts = |op: &GpuOp| op.role() == Some(Role::LayoutConversion) && !facts.layer_class(op).ends_with("1d");
    let cost = Some(facts.gpu_cost(converts)).filter(|cost| cost.ns > 0.0)?;
    let needs_nchw = |op: &GpuOp| {
        let class = facts.layer_class(op);
        op.kind == KernelKind::GroupNorm || class.contains("GroupNorm") || class.contains("InstanceNorm")
    };
    if facts.gpu_cost(needs_nchw).ns > MAX_NCHW_NORM_SHARE * cost.ns {
        return None;
    }
    let time_in = |precision| facts.gpu_cost(|op| op.class.is_some_and(|class| class.precision == Some(precision))).ns;
    // In 32 bits, cuDNN has fewer kernels for NHWC, and some layers get slower.
    let is_half = time_in(Precision::Half) > time_in(Precision::Tf32) + time_in(Precision::Fp32);
    let saving = facts.saving(|replay, outlook| {
        replay.shorten_ops(|_, op| match op.kind {
            _ if converts(op) => outlook.pick(1.0, if is_half { 0.8 } else { 0.25 }),
            KernelKind::NchwBatchNorm if is_half => outlook.pick(0.3, 0.0),
            _ => 0.0,
        });
        replay.edit_calls(|_, call, times| {
            if matches!(facts.timeline.ops_of(call), [op] if converts(op)) {
                times.own_ns *= outlook.pick(0.0, 1.0);
            }
        });
    });
    let is_3d = facts.gpu_cost(|op| converts(op) && facts.layer_class(op).ends_with("3d")).ns > cost.ns / 2.0;
    let action = match facts.framework {
        Framework::PyTorch if is_3d => "Convert the model and its input with .to(memory_format=torch.channels_last_3d)",
        Framework::PyTorch => "Convert the model and its input with .to(memory_format=torch.channels_last)",
        Framework::OnnxRuntime => "Set the CUDA provider's option prefer_nhwc",
        Framework::TensorRt => "Give the engine's inputs and outputs a channels-last format, such as TensorFormat.HWC8",
        Framework::Jax | Framework::TensorFlow => "Keep images in NHWC throughout the model",
        _ => "Keep tensors in NHWC, and describe them to cuDNN as CUDNN_TENSOR_NHWC",
    };
    Some(Proposal {
        id: "layout-conversion",
        finding: format!(
            "{:.0} kernels that only convert between NCHW and NHWC take {}",
            cost.count,
            facts.share(cost.ns)
        ),
        action: action.into(),
        saving: saving.certain_if(facts.framework == Framework::PyTorch),
        line: cost.line,
    })
}
