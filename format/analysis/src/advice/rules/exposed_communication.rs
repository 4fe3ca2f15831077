//! Collectives run while the GPU computes nothing.

use super::{Driver, Facts, Framework, GpuOp, Proposal, Saving};
use crate::advice::facts::Cost;
use crate::kernel::Role;
use crate::profile::collectives::CollectiveOp;

/// Every distributed job ends its step with some communication that nothing can hide.
const MIN_PERCENT: f64 = 15.0;
/// Sending half the bytes, or half as often, saves at best this much. How much it does depends on the network.
const SAVED: f64 = 0.5;
/// The share of that time which must lie outside the backward pass, for the advice to be about overlap.
const MOST: f64 = 0.75;

fn is_collective(op: &GpuOp) -> bool {
    op.role() == Some(Role::Collective)
}

/// The time in which only these collectives run, less their share of the waiting for other ranks.
pub fn exposed_transfer(facts: &Facts, wanted: impl Fn(&GpuOp) -> bool) -> Cost {
    let collectives = || facts.timeline.ops.iter().filter(|op| is_collective(op));
    let all_ns = facts.cost(collectives().map(|op| (None, op.alone_ns))).ns;
    let exposed = facts.cost(collectives().filter(|op| wanted(op)).map(|op| (op.work.line, op.alone_ns)));
    // The time until the last rank arrives is not the network's.
    let own_rank = facts.selection.ranks().iter().find(|rank| std::ptr::eq(rank.process, facts.part.process));
    let transfer_ns = own_rank.and_then(|rank| rank.transfer_ns).map_or(all_ns, |ns| all_ns.min(ns as f64));
    Cost { ns: exposed.ns * transfer_ns / all_ns.max(1.0), ..exposed }
}

pub fn check(facts: &Facts) -> Option<Proposal> {
    let Cost { ns: transfer_ns, line, .. } = exposed_transfer(facts, |_| true);
    if facts.percent(transfer_ns) < MIN_PERCENT {
        return None;
    }
    let time_in = |name: &str| facts.gpu_cost(|op| is_collective(op) && facts.kernel_name(op).contains(name)).ns;
    let is_sharded = time_in("AllGather") + time_in("ReduceScatter") > time_in("AllReduce");
    let is_training = facts.timeline.ops.iter().any(|op| op.work.backward);
    let call = |op: &GpuOp| facts.part.process.collective(op.work).filter(|call| call.bytes.is_some());
    // Where sizes are known, `fp32-gradients` says whether fewer bits would help.
    let has_sizes = facts.timeline.ops.iter().any(|op| call(op).is_some());
    let is_after_backward = |op: &GpuOp| {
        let is_in_model = op.work.backward || facts.profile.layer(op.work.launched_by).model.is_some();
        !is_in_model && call(op).is_some_and(|call| call.op == Some(CollectiveOp::AllReduce))
    };
    let is_late = is_training && exposed_transfer(facts, is_after_backward).ns > MOST * transfer_ns;
    let action = match (facts.framework, facts.driver) {
        (Framework::PyTorch, _) if is_late => {
            "Start each all-reduce during the backward pass, as DistributedDataParallel does"
        }
        (Framework::PyTorch, _) if !is_training => {
            "Use fewer GPUs per replica, or keep each replica within one NVLink domain"
        }
        (Framework::PyTorch, _) if is_sharded && has_sizes && facts.memory_room.for_larger_batch => {
            "Set reshard_after_forward=False if memory allows, or prefetch more layers"
        }
        (Framework::PyTorch, _) if is_sharded && has_sizes => "Shard over fewer GPUs, or within each node (HSDP)",
        (Framework::PyTorch, _) if is_sharded && !facts.memory_room.for_larger_batch => {
            "Reduce gradients in 16 bits (reduce_dtype)"
        }
        (Framework::PyTorch, _) if is_sharded => {
            "Reduce gradients in 16 bits (reduce_dtype), or set reshard_after_forward=False if memory allows"
        }
        (_, Some(Driver::Lightning)) => "Raise the Trainer's accumulate_grad_batches",
        (_, Some(Driver::Trainer)) => "Raise gradient_accumulation_steps in TrainingArguments",
        (Framework::PyTorch, _) if has_sizes => "Accumulate gradients under no_sync()",
        (Framework::PyTorch, _) => "Accumulate gradients under no_sync(), or register DDP's fp16_compress_hook",
        (Framework::Jax, _) => "Choose a sharding that needs less communication",
        _ => {
            "Communicate less data or less often, or overlap collectives with independent kernels on a separate \
             stream"
        }
    };
    // A larger batch adds compute to the same exchange of gradients.
    let action = if is_training { facts.or_larger_batch(action) } else { action.into() };
    Some(Proposal {
        id: "exposed-communication",
        finding: format!("communication that is not overlapped with compute takes {}", facts.share(transfer_ns)),
        action: format!("{action}. NCCL_DEBUG=INFO shows which links are used"),
        saving: Saving::uncertain(SAVED * transfer_ns),
        line,
    })
}
