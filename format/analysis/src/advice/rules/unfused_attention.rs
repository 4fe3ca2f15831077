//! Attention is written out as a matmul, a softmax and a matmul, so its scores go through memory several times.

use foldhash::HashSet;

use super::{Facts, Framework, GpuOp, KernelKind, Proposal};
use crate::kernel::{Precision, Role};

/// Scaling, masks, casts and dropout may lie between the softmax and each matmul.
const MAX_OPS_BETWEEN: usize = 10;

/// Which of the timeline's operations handle the scores, and would disappear. The matmuls themselves stay.
pub fn score_ops(facts: &Facts) -> Vec<bool> {
    let ops = &facts.timeline.ops;
    let is_between = |op: &GpuOp| op.kind.is_fusable() || op.work.kernel().is_none();
    let mut marks = vec![false; ops.len()];
    let mut sites = HashSet::default();
    for (index, _) in ops.iter().enumerate().filter(|(_, op)| op.kind == KernelKind::Softmax && !op.work.backward) {
        let before = (0..index).rev().take(MAX_OPS_BETWEEN).find(|other| !is_between(&ops[*other]));
        let after = (index + 1..ops.len()).take(MAX_OPS_BETWEEN).find(|other| !is_between(&ops[*other]));
        let Some((first, last)) = before.zip(after) else { continue };
        // A classifier or a router also has a softmax between matmuls, but those belong to Linear layers.
        let is_bare_matmul = |op: &GpuOp| op.role() == Some(Role::Matrix) && !facts.layer_class(op).contains("Linear");
        let (scores, values) = (&ops[first], &ops[last]);
        if is_bare_matmul(scores) && is_bare_matmul(values) && scores.work.launched_by == values.work.launched_by {
            marks[first + 1..last].fill(true);
            sites.extend(ops[first + 1..last].iter().map(|op| (op.work.launched_by, op.work.line)));
        }
    }
    for (op, mark) in ops.iter().zip(&mut marks).filter(|(op, _)| op.work.backward && op.kind.is_fusable()) {
        *mark = op.work.line.is_some() && sites.contains(&(op.work.launched_by, op.work.line));
    }
    marks
}

pub fn check(facts: &Facts) -> Option<Proposal> {
    let marks = score_ops(facts);
    let marked = || facts.timeline.ops.iter().zip(&marks).filter(|(_, mark)| **mark).map(|(op, _)| op);
    let cost = Some(facts.cost(marked().map(|op| (op.work.line, op.duration_ns())))).filter(|cost| cost.ns > 0.0)?;
    // FlashAttention needs 16 bits and Ampere. The other fused kernel is slower than the matmuls that it replaces.
    let time_in = |wanted: fn(Precision) -> bool| {
        facts.gpu_cost(|op| op.class.and_then(|it| it.precision).is_some_and(wanted)).ns
    };
    let is_half = time_in(|precision| precision == Precision::Half) > time_in(|precision| precision != Precision::Half);
    let has_flash = is_half && facts.device.is_some_and(|device| device.capability >= Some((8, 0)));
    let (expected, worst) = if has_flash { (1.0, 0.7) } else { (0.8, 0.35) };
    // In 32 bits that kernel wins only against plain fp32 matmuls, and its backward pass is slow.
    let is_plain_fp32 =
        time_in(|precision| precision == Precision::Fp32) > time_in(|precision| precision == Precision::Tf32);
    let is_faster = is_half || is_plain_fp32 && !marked().any(|op| op.work.backward);
    let saving = facts.saving(|replay, outlook| {
        replay.shorten_ops(|index, _| if marks[index] { outlook.pick(expected, worst) } else { 0.0 });
        replay.edit_calls(|_, call, times| {
            if call.ops.len() == 1 && marks[call.ops.start] {
                times.own_ns *= outlook.pick(0.0, 1.0);
            }
        });
    });
    let first = facts.timeline.calls.iter().find(|call| call.ops.clone().any(|index| marks[index]))?;
    let (action, is_certain) = match facts.framework {
        Framework::PyTorch if facts.has_function(first.caller.stack, &["multi_head_attention_forward"]) => {
            ("Pass need_weights=False to MultiheadAttention", true)
        }
        // The fused call was made, and fell back to separate kernels.
        Framework::PyTorch if marked().any(|op| facts.kernel_name(op).contains("isneginf")) => (
            "scaled_dot_product_attention fell back to its math backend. Give it 4-D 16-bit inputs, and run it \
             under sdpa_kernel(SDPBackend.FLASH_ATTENTION) to see why",
            false,
        ),
        Framework::PyTorch if facts.has_file(first.caller.stack, &["/transformers/models/"]) => (
            "Load the model with attn_implementation=\"sdpa\"",
            facts.has_function(first.caller.stack, &["eager_attention_forward"]),
        ),
        Framework::PyTorch => ("Replace it with torch.nn.functional.scaled_dot_product_attention", true),
        Framework::Jax => ("Replace it with jax.nn.dot_product_attention(implementation=\"cudnn\")", false),
        Framework::OnnxRuntime => ("Fuse it with onnxruntime.transformers.optimizer", false),
        _ => ("Replace it with a fused kernel, such as cuDNN's attention or FlashAttention", false),
    };
    Some(Proposal {
        id: "unfused-attention",
        finding: format!("attention is unfused, and the kernels that process its scores take {}", facts.share(cost.ns)),
        action: action.into(),
        saving: saving.certain_if(is_certain && is_faster),
        line: cost.line,
    })
}
