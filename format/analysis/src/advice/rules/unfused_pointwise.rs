//! Chains of pointwise and norm kernels write tensors to memory only to read them back.

use super::unfused_attention::score_ops;
use super::{Driver, Facts, Framework, GpuOp, KernelKind, Proposal};
use crate::{CopyDirection, GpuOpKind, LayerId};

/// Every eager model has some such kernels. Compiling is worth its own cost only if it saves a good part of the step.
const MIN_PERCENT: f64 = 12.0;

pub fn check(facts: &Facts) -> Option<Proposal> {
    let ops = &facts.timeline.ops;
    // Optimizers and attention have better remedies of their own.
    let in_attention = score_ops(facts);
    let is_fusable = |index: usize| {
        ops[index].kind.is_fusable() && ops[index].work.layer != LayerId::OPTIMIZER && !in_attention[index]
    };
    // A chain also ends where the host reads a result.
    let is_link = |op: &GpuOp| {
        matches!(op.work.job, GpuOpKind::Kernel { .. } | GpuOpKind::Copy { direction: CopyDirection::DeviceToHost, .. })
    };
    let indices: Vec<usize> = (0..ops.len()).filter(|index| is_link(&ops[*index])).collect();
    // A fused chain still takes as long as its longest kernel, so only the others can go.
    let (mut is_chained, mut is_absorbed) = (vec![false; ops.len()], vec![false; ops.len()]);
    for chain in indices.chunk_by(|a, b| is_fusable(*a) && is_fusable(*b)).filter(|chain| chain.len() > 1) {
        let longest = chain.iter().max_by_key(|index| ops[**index].span.duration());
        for index in chain {
            (is_chained[*index], is_absorbed[*index]) = (true, Some(index) != longest);
        }
    }
    let chained = ops.iter().zip(&is_chained).filter(|(_, is_chained)| **is_chained);
    let cost = facts.cost(chained.map(|(op, _)| (op.work.line, op.duration_ns())));
    let is_compiled = facts.gpu_cost(|op| op.kind == KernelKind::Compiled).ns > cost.ns / 4.0;
    if facts.percent(cost.ns) < MIN_PERCENT || is_compiled {
        return None;
    }
    // The fused kernel still reads the other kernels' extra operands, and a norm needs a pass for its statistics.
    let saving = facts.saving(|replay, outlook| {
        replay.shorten_ops(|index, _| if is_absorbed[index] { outlook.pick(0.7, 0.35) } else { 0.0 });
    });
    let action = match (facts.framework, facts.driver) {
        (_, Some(Driver::LlmServer)) => return None,
        (_, Some(Driver::Trainer)) => "Set torch_compile=True in TrainingArguments",
        (Framework::PyTorch, _) if !facts.has_loop => return None,
        (Framework::PyTorch, _) if facts.shapes_vary => "Fuse them with torch.compile(model, dynamic=True)",
        (Framework::PyTorch, _) => "Fuse them with torch.compile, on the model or on the function that launches them",
        (Framework::CuPy, _) => "Fuse each expression into one kernel with cupy.fuse or an ElementwiseKernel",
        _ => "Fuse each chain into one kernel",
    };
    // Synchronizations split a compiled model, new shapes recompile it, and Triton needs Ampere or later.
    let compiles_well = facts.waits_in_model() == 0.0
        && !facts.shapes_vary
        && facts.device.is_some_and(|device| device.capability >= Some((8, 0)));
    let is_certain = facts.framework == Framework::PyTorch && compiles_well || facts.framework == Framework::CuPy;
    (facts.percent(saving.expected_ns) >= MIN_PERCENT).then(|| Proposal {
        id: "unfused-pointwise",
        finding: format!("chains of pointwise and norm kernels take {}", facts.share(cost.ns)),
        action: action.into(),
        saving: saving.certain_if(is_certain),
        line: cost.line,
    })
}
