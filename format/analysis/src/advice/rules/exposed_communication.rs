//! Collectives run while the GPU computes nothing.

use super::{Driver, Facts, Framework, GpuOp, Proposal, Saving};
use crate::kernel::Role;

/// Every distributed job ends its step with some communication that nothing can hide.
const MIN_PERCENT: f64 = 15.0;
/// Sending half the bytes, or half as often, saves at best this much. How much it does depends on the network.
const SAVED: f64 = 0.5;

pub fn check(facts: &Facts) -> Option<Proposal> {
    let is_collective = |op: &GpuOp| op.role() == Some(Role::Collective);
    let collectives = || facts.timeline.ops.iter().filter(|op| is_collective(op));
    let exposed = facts.cost(collectives().map(|op| (op.work.line, op.alone_ns)));
    // The time until the last rank arrives is not the network's.
    let own_rank = facts.selection.ranks().iter().find(|rank| std::ptr::eq(rank.process, facts.part.process));
    let transfer_ns = own_rank.and_then(|rank| rank.transfer_ns).map_or(exposed.ns, |ns| exposed.ns.min(ns as f64));
    if facts.percent(transfer_ns) < MIN_PERCENT {
        return None;
    }
    let time_in = |name: &str| facts.gpu_cost(|op| is_collective(op) && facts.kernel_name(op).contains(name)).ns;
    let is_sharded = time_in("AllGather") + time_in("ReduceScatter") > time_in("AllReduce");
    let is_training = facts.timeline.ops.iter().any(|op| op.work.backward);
    let action = match (facts.framework, facts.driver) {
        (Framework::PyTorch, _) if !is_training => "Use fewer GPUs for each replica, or keep each replica on NVLink",
        (Framework::PyTorch, _) if is_sharded && !facts.memory_room.for_larger_batch => {
            "Reduce gradients in 16 bits (reduce_dtype)"
        }
        (Framework::PyTorch, _) if is_sharded => {
            "Reduce gradients in 16 bits (reduce_dtype), or set reshard_after_forward=False if memory allows"
        }
        (_, Some(Driver::Lightning)) => "Raise the Trainer's accumulate_grad_batches",
        (_, Some(Driver::Trainer)) => "Raise gradient_accumulation_steps in TrainingArguments",
        (Framework::PyTorch, _) => "Accumulate gradients under no_sync(), or register DDP's fp16_compress_hook",
        (Framework::Jax, _) => "Choose a sharding that exchanges less",
        _ => "Send less or less often, or run collectives on their own stream beside independent kernels",
    };
    // A larger batch adds compute to the same exchange of gradients.
    let action = if is_training { facts.or_larger_batch(action) } else { action.into() };
    Some(Proposal {
        id: "exposed-communication",
        finding: format!("communication that no compute overlaps takes {}", facts.share(transfer_ns)),
        action: format!("{action}. NCCL_DEBUG=INFO shows which links are used"),
        saving: Saving::uncertain(SAVED * transfer_ns),
        line: exposed.line,
    })
}
