//! A dimension keeps a matmul off the fast tensor-core kernels.

use super::unfused_attention::score_ops;
use super::{Facts, GpuOp, KernelKind, Proposal};
use crate::Answer;
use crate::kernel::{Precision, Role};
use crate::ops::has_tensor_cores;

pub fn check(facts: &Facts) -> Option<Proposal> {
    let device = facts.device.filter(|device| has_tensor_cores(device, "float16") == Some(true))?;
    let has_bf16 = has_tensor_cores(device, "bfloat16") == Some(true);
    // A convolution's odd dimension is nearly always an image's three channels, which nobody can change.
    let is_slow = |op: &GpuOp| {
        let Some((class, id)) = op.class.zip(op.work.kernel()).filter(|(class, _)| class.role == Role::Matrix) else {
            return false;
        };
        // Without bfloat16 hardware, a 16-bit kernel may miss the tensor cores because of its type.
        let misses_them = has_bf16 && facts.profile.kernel(id).tensor_cores.answer == Answer::No;
        class.unaligned || misses_them && class.precision == Some(Precision::Half)
    };
    let cost =
        Some(facts.gpu_cost(|op| is_slow(op) || op.kind == KernelKind::MatmulPadding)).filter(|it| it.ns > 0.0)?;
    // Hopper's fast kernels need aligned rows, so the fallback is an older generation's. Earlier GPUs lose less.
    let (expected, worst) = if device.capability >= Some((9, 0)) { (0.7, 0.45) } else { (0.5, 0.25) };
    let saving = facts.saving(|replay, outlook| {
        replay.shorten_ops(|_, op| match op.kind {
            KernelKind::MatmulPadding => outlook.pick(1.0, 0.7),
            _ if is_slow(op) => outlook.pick(expected, worst) * (1.0 - 10_000.0 / op.duration_ns()).max(0.0),
            _ => 0.0,
        });
    });
    // In attention the odd dimension is the sequence's length, and if shapes vary it may be the data's own too.
    let in_linear = facts.gpu_cost(|op| is_slow(op) && facts.layer_class(op).contains("Linear"));
    let may_be_attention = in_linear.ns < cost.ns / 2.0 && score_ops(facts).contains(&true);
    Some(Proposal {
        id: "unaligned",
        finding: format!("slow kernels or padding for unaligned matmul dimensions take {}", facts.share(cost.ns)),
        action: "Make vocabulary, feature and batch sizes multiples of 8 (16 for int8 and fp8), or ideally of 64"
            .into(),
        saving: saving.certain_if(!facts.shapes_vary && !may_be_attention),
        line: cost.line,
    })
}
